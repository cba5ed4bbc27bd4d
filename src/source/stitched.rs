//! Parts that lie side by side, as one array whose chunks are theirs.
//!
//! Its grid follows the parts' own, so most chunks are handed on as they are stored, also to a device.
//! Only one that a part cuts, or stores in another shape, is put together from decoded cells.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;

use super::{ChunkReader, Description, Listed, OpenObject, OpenShards, Part, Source, StoredChunk, worked_out};
use crate::convention::Variable;
use crate::cpu;
use crate::error::{Error, Result, error};
use crate::geometry::{ChunkGrid, Grid, Overlaps, Region, Transfer};
use crate::limits;
use crate::store::Access;
use crate::work::Meter;

pub(crate) struct Stitched(Arc<Stitching>);

struct Stitching {
    description: Description,
    parts: Arc<[Part]>,
    windows: Overlaps,
    shards: OpenShards,
    meter: Arc<Meter>,
}

/// The cells of a part's array that one chunk of the whole has.
struct Share {
    part: Part,
    region: Region,
}

impl Stitched {
    /// The parts fill the variable's shape without overlapping. The first gives the type, the fill value and the codecs.
    pub fn of(variable: &Variable, parts: Arc<[Part]>, threads: usize, meter: &Arc<Meter>) -> Result<Arc<dyn Source>> {
        let model = &parts[0].array;
        let chunks = grid_of(&variable.shape, &parts)?;
        let accesses = parts.iter().map(|part| part.array.access);
        let slowest = accesses.max_by_key(|access| access.concurrency).unwrap_or(model.access);
        let reading_bytes = parts.iter().map(|part| part.array.working_bytes() + part.array.open_object_bytes());
        let description = Description {
            numpy_type: model.numpy_type.clone(),
            chain: model.chain.clone(),
            input_bytes: reading_bytes.max().unwrap_or(0),
            access: Access { lists: false, ..slowest },
            ..Description::plain(variable.clone(), model.data_type, model.fill, chunks)
        };
        let windows = Overlaps::new(parts.iter().map(Part::window).collect());
        let shards = OpenShards::for_workers(threads, parts.iter().map(|part| &part.array));
        Ok(Arc::new(Self(Arc::new(Stitching { description, parts, windows, shards, meter: meter.clone() }))))
    }
}

/// An axis that every part spans has the first part's chunks. Any other is cut wherever a part's chunk ends.
fn grid_of(shape: &[u64], parts: &[Part]) -> Result<ChunkGrid> {
    let mut axes = Vec::new();
    for (axis, &length) in shape.iter().enumerate() {
        let spans_it = |part: &Part| part.cut.ranges()[axis] == (0..length) && part.array.shape()[axis] == length;
        if length == 0 || parts.iter().all(spans_it) {
            axes.push(parts[0].array.chunks.axes()[axis].runs());
            continue;
        }
        let mut ends = BTreeSet::from([0, length]);
        for part in parts.iter().filter(|part| !part.cut.is_empty()) {
            let cut = &part.cut.ranges()[axis];
            let own = &part.array.chunks.axes()[axis];
            let chunks = own.chunk_at(cut.start)..own.chunk_at(cut.end - 1) + 1;
            limits::COORDINATE_VALUES.check(chunks.end - chunks.start)?;
            ends.extend(chunks.map(|chunk| own.range(chunk).end.min(cut.end) - cut.start + part.offset[axis]));
        }
        let edges = ends.into_iter().tuple_windows().map(|(start, end)| end - start);
        axes.push(edges.dedup_with_count().map(|(repeats, edge)| (edge, repeats as u64)).collect());
    }
    Grid::from_runs(axes).over(shape)
}

impl Share {
    fn blame(&self, error: Error) -> Error {
        match &self.part.input {
            Some(name) if !error.ends_job() => error.in_input(name),
            _ => error,
        }
    }

    /// The chunks of the part's array that hold its cells.
    fn chunks(&self) -> Vec<u64> {
        let grid = &self.part.array.chunks;
        grid.touching(&self.region).indices().map(|index| grid.number(&index)).collect()
    }

    /// That of the stored chunks whose first cell in the whole it has, so that each counts once. One is `known`.
    fn stored_size(&self, reader: &ChunkReader, known: &StoredChunk) -> Result<u64> {
        let mut size = 0;
        for chunk in self.chunks().into_iter().filter(|&chunk| chunk >= known.number) {
            let taken = self.part.array.chunks.region_of(chunk).intersection(&self.part.cut);
            if taken.is_some_and(|taken| self.region.holds(&taken.start())) {
                let stored = if chunk == known.number { Some(known.clone()) } else { reader.find(chunk)? };
                size += stored.map_or(0, |stored| stored.span.stored_len());
            }
        }
        Ok(size)
    }
}

impl Stitching {
    fn share(&self, index: &[u64]) -> Result<Share> {
        let region = self.description.chunks.region(index);
        let position = self.windows.with(&region).find(|&position| self.parts[position].window().contains(&region));
        let part = &self.parts[position.ok_or_else(|| error!(InvalidMetadata, "no input covers {region}"))?];
        Ok(Share { region: part.to_source(&region), part: part.clone() })
    }

    fn open(self: &Arc<Self>, number: u64, share: &Share) -> Result<Option<StoredChunk>> {
        let whole = &self.description;
        let array = &share.part.array;
        let reader = ChunkReader::sharing(array, &self.shards);
        let touched = share.chunks();
        let found = touched.iter().filter_map(|&chunk| reader.find(chunk).transpose()).next().transpose()?;
        let Some(stored) = found else {
            let is_absent = array.absent_value() == whole.absent_value();
            return Ok((!is_absent).then(|| self.put_together(number, 0)));
        };
        let is_the_same_chunk = array.chunks.region_of(stored.number) == share.region
            && array.stored_shape(stored.number) == whole.stored_shape(number)
            && array.chain.order == whole.chain.order;
        if !is_the_same_chunk {
            return Ok(Some(self.put_together(number, share.stored_size(&reader, &stored)?)));
        }
        let other_chain = || (!array.chain.decodes_like(&whole.chain)).then(|| Arc::new(array.chain.clone()));
        Ok(Some(StoredChunk { number, span: stored.span, own_chain: stored.own_chain.or_else(other_chain) }))
    }

    fn put_together(self: &Arc<Self>, number: u64, stored_size: u64) -> StoredChunk {
        let stitching = self.clone();
        worked_out::chunk(&self.description, number, stored_size, move |target| {
            let share = stitching.share(&stitching.description.chunks.index(number))?;
            stitching.copy(number, &share, target).map_err(|error| share.blame(error))
        })
    }

    fn copy(&self, number: u64, share: &Share, target: &mut [u8]) -> Result<()> {
        let array = &share.part.array;
        let reader = ChunkReader::sharing(array, &self.shards);
        let (_, _, places) = self.description.chunk_layout(number);
        let size = array.data_type.size();
        target.fill(0);
        reader.each_piece(&share.region, &self.meter, |shared, decoded| {
            let place = places.window(&shared.relative_to(&share.region.start()));
            cpu::copy(size, &decoded.bytes, &[Transfer::between(&decoded.window(shared), &place)], target);
            Ok(())
        })
    }
}

impl Source for Stitched {
    fn description(&self) -> &Description {
        &self.0.description
    }

    fn list(&self, within: &Region, visit: &(dyn Fn(Listed) -> Result<()> + Sync)) -> Result<()> {
        worked_out::list_all(within, visit)
    }

    fn open(&self, object: &Listed) -> Result<Option<OpenObject>> {
        let share = self.0.share(&object.index)?;
        let chunk = self.0.open(self.0.description.chunks.number(&object.index), &share);
        Ok(chunk.map_err(|error| share.blame(error))?.map(worked_out::alone))
    }

    fn key(&self, object: &[u64]) -> String {
        let Ok(Share { part, region }) = self.0.share(object) else { return self.0.description.variable.path.clone() };
        let key = part.array.key(&part.array.objects.touching(&region).start());
        match &part.input {
            Some(name) => format!("{name}/{key}"),
            None => key,
        }
    }

    fn has_checksum(&self) -> bool {
        self.0.parts.iter().all(|part| part.array.has_checksum())
    }

    fn forget_shards(&self) {
        self.0.shards.clear();
    }

    fn require_same_encoding(&self, read: &[Region]) -> Result<()> {
        let touched = read.iter().flat_map(|region| self.0.windows.with(region)).unique().collect_vec();
        for part in touched.into_iter().map(|position| &self.0.parts[position]) {
            part.array.require_same_encoding(std::slice::from_ref(&part.cut))?;
        }
        Ok(())
    }
}
