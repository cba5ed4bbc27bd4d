//! Writing the chunks of an array that [`super::Target`] described.

use std::io::Write;
use std::ops::Range;

use super::ZarrArray;
use crate::codec::Scratch;
use crate::error::{Error, Result, error};
use crate::source::Source;
use crate::store::{Draft, Expected, Writable};

/// One thread's writer. The chunks of a shard must come one after another, and all to the same writer.
pub(crate) struct ChunkWriter<'a> {
    array: &'a ZarrArray,
    store: &'a dyn Writable,
    shard: Option<OpenShard>,
}

struct OpenShard {
    index: Vec<u64>,
    draft: Box<dyn Draft>,
    stored: Vec<(usize, Range<u64>)>,
    /// The chunks, where they must wait for an index that comes first.
    held: Option<Vec<u8>>,
}

impl<'a> ChunkWriter<'a> {
    pub fn new(array: &'a ZarrArray, store: &'a dyn Writable) -> Self {
        Self { array, store, shard: None }
    }

    /// `cells` is the whole stored chunk, laid out as the array's codecs expect.
    pub fn write(&mut self, chunk: u64, cells: &[u8], scratch: &mut Scratch) -> Result<()> {
        let array = self.array;
        let (shape, region, layout) = array.chunk_layout(chunk);
        let encoded =
            array.chain.encode(cells, &shape, scratch).map_err(|error| (array as &dyn Source).blame(chunk, error))?;
        if !array.chain.is_lossless() {
            let mut second = Scratch::default();
            let read_back = array.chain.decode(encoded, &shape, &mut second)?;
            let size = array.data_type.size();
            let (run_cells, mut runs) = layout.rows().0.runs();
            if runs
                .any(|start| cells[start * size..][..run_cells * size] != read_back[start * size..][..run_cells * size])
            {
                let error = error!(
                    Refused,
                    "its filters would change the values in {region} when they are encoded in the new chunks"
                );
                return Err(error.suggest("compressor", Some("zstd"), "writes them without the filters"));
            }
        }
        self.write_encoded(chunk, encoded)
    }

    pub fn write_encoded(&mut self, chunk: u64, encoded: &[u8]) -> Result<()> {
        let Self { array, store, .. } = *self;
        let index = array.object_of(chunk);
        let key = array.key(&index);
        let Some(sharding) = array.shardings.first() else { return store.put(&key, encoded) };
        if self.shard.as_ref().is_some_and(|shard| shard.index != index) {
            self.close_shard()?;
        }
        let slots = sharding.slots(&array.objects.stored_shape(&index));
        let slot = itertools::izip!(array.chunks.index(chunk), &slots.shape, &slots.strides)
            .map(|(n, count, &stride)| (n % count) as usize * stride as usize)
            .sum();
        let shard = match &mut self.shard {
            Some(shard) => shard,
            none => none.insert(OpenShard {
                index,
                draft: store.draft(&key, Expected::Anything).map_err(|error| error.at(&key))?,
                stored: Vec::new(),
                held: sharding.index_at_start.then(Vec::new),
            }),
        };
        let start = shard.stored.last().map_or(0, |(_, range)| range.end);
        shard.stored.push((slot, start..start + encoded.len() as u64));
        if let Some(held) = &mut shard.held {
            held.extend_from_slice(encoded);
            return Ok(());
        }
        shard.draft.write_all(encoded).map_err(|cause| Error::from(cause).at(key))
    }

    /// Completes the shard that is open.
    pub fn close_shard(&mut self) -> Result<()> {
        let (Some(mut shard), Some(sharding)) = (self.shard.take(), self.array.shardings.first()) else {
            return Ok(());
        };
        let slots = sharding.slots(&self.array.objects.stored_shape(&shard.index)).cells();
        let complete = || {
            shard.draft.write_all(&sharding.index(slots, shard.stored.into_iter())?)?;
            shard.draft.write_all(&shard.held.unwrap_or_default())?;
            shard.draft.commit()
        };
        complete().map(drop).map_err(|error| error.at(self.array.key(&shard.index)))
    }
}
