//! An array whose cells are worked out from another's, as each chunk is read.

use std::sync::Arc;

use super::{Buffers, ChunkReader, Decoded, Description, Listed, OpenObject, Source, worked_out};
use crate::convention::Variable;
use crate::element::{Bits, DataType};
use crate::error::Result;
use crate::geometry::Region;
use crate::work::Meter;

/// From a cell of the input to one of the result.
pub(crate) type CellMap = Box<dyn Fn(Bits) -> Result<Bits> + Send + Sync>;

/// It has its input's chunks, and every one counts as stored, since an absent one may stand for another value now.
pub(crate) struct Mapped(Arc<Mapping>);

struct Mapping {
    description: Description,
    input: ChunkReader,
    map: CellMap,
    meter: Arc<Meter>,
}

impl Mapped {
    /// The new cells have the type and the fill value of `model`, and mean what `variable` says.
    pub fn new(
        input: &Arc<dyn Source>,
        model: &Description,
        variable: &Variable,
        map: CellMap,
        meter: &Arc<Meter>,
    ) -> Self {
        let description = Description {
            numpy_type: model.numpy_type.clone(),
            input_bytes: input.working_bytes() + input.open_object_bytes(),
            access: input.access,
            ..Description::plain(variable.clone(), model.data_type, model.fill, input.chunks.clone())
        };
        Self(Arc::new(Mapping { description, input: ChunkReader::on_demand(input), map, meter: meter.clone() }))
    }
}

impl Mapping {
    /// Fills `target` with a whole chunk, in C order.
    fn work_out(&self, chunk: u64, target: &mut [u8]) -> Result<()> {
        let input = &self.input.array;
        let (_, _, places) = self.description.chunk_layout(chunk);
        let mut buffers = Buffers::default();
        let mut stored = self.input.open(chunk, &mut buffers)?;
        let Decoded { bytes, cells, .. } = stored.decode_all(&self.meter)?;

        let [input_size, size] = [input.data_type, self.description.data_type].map(DataType::size);
        target.fill(0);
        // Neighbours are often equal.
        let mut last = None;
        for (from, to) in cells.offsets().zip(places.offsets()) {
            let old = DataType::bits_in(&bytes[from * input_size..][..input_size]);
            let new = match last {
                Some((before, new)) if before == old => new,
                _ => (self.map)(old)?,
            };
            last = Some((old, new));
            target[to * size..][..size].copy_from_slice(&new.to_le_bytes()[..size]);
        }
        Ok(())
    }
}

impl Source for Mapped {
    fn description(&self) -> &Description {
        &self.0.description
    }

    fn list(&self, within: &Region, visit: &(dyn Fn(Listed) -> Result<()> + Sync)) -> Result<()> {
        worked_out::list_all(within, visit)
    }

    fn open(&self, Listed { index, .. }: &Listed) -> Result<Option<OpenObject>> {
        let mapping = self.0.clone();
        let number = mapping.description.chunks.number(index);
        let stored_size = mapping.input.find(number)?.map_or(0, |chunk| chunk.span.stored_len());
        let work_out = move |target: &mut [u8]| mapping.work_out(number, target);
        let chunk = worked_out::chunk(self.description(), number, stored_size, work_out);
        Ok(Some(worked_out::alone(chunk)))
    }

    fn key(&self, object: &[u64]) -> String {
        let input = &self.0.input.array;
        input.key(&input.object_of(input.chunks.number(object)))
    }

    fn forget_shards(&self) {
        self.0.input.forget_shards();
    }

    fn require_same_encoding(&self, read: &[Region]) -> Result<()> {
        self.0.input.array.require_same_encoding(read)
    }
}
