//! Putting the results of blocks together into the chunks of an output.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;

use super::Level;
use super::stash::Stashed;
use crate::buffer::Buffer;
use crate::codec::Scratch;
use crate::cpu;
use crate::element::{Bits, Judge, Measures};
use crate::engine::retile::Sink;
use crate::error::Result;
use crate::geometry::{ChunkGrid, Region, Strided, Transfer};
use crate::source::Description;
use crate::work::Counter;

/// An output, and which of its objects are to be written.
pub(crate) struct Target<'a> {
    pub array: &'a Description,
    /// Whole objects. `None` if this process has none.
    pub own: Option<Region>,
    /// The numbers of those that an earlier run has finished.
    pub finished: HashSet<u64>,
    pub keeps_empty: bool,
}

/// An object that waits for blocks.
#[derive(Default)]
pub(super) struct Pending {
    waiting: u64,
    /// By the number of each block that has come.
    results: HashMap<u64, Arc<Stashed>>,
}

#[derive(Default)]
pub(super) struct Writing {
    chunk: Buffer,
    pub stashed: Buffer,
    scratch: Scratch,
}

pub(super) struct Objects<'a> {
    level: &'a Level,
    target: &'a Target<'a>,
    /// What a cell is where there is no block.
    blank: Bits,
    pending: Mutex<HashMap<u64, Pending>>,
    pub chunks_written: Counter,
}

impl<'a> Objects<'a> {
    pub fn new(level: &'a Level, target: &'a Target<'a>, blank: Bits) -> Self {
        Self { level, target, blank, pending: Mutex::default(), chunks_written: Counter::default() }
    }

    /// Those among the objects to be written that have a cell of `region`, which is in the output's own axes.
    fn wanted_in(&self, region: &Region) -> impl Iterator<Item = u64> + Send + use<'_> {
        let Target { array, own, finished, .. } = self.target;
        let shared = own.as_ref().and_then(|own| own.intersection(region));
        let indices = shared.into_iter().flat_map(|shared| array.objects.touching(&shared).indices());
        indices.map(|index| array.objects.number(&index)).filter(|number| !finished.contains(number))
    }

    fn needing(&self, block: &Region) -> Vec<u64> {
        self.wanted_in(&Region::new(self.level.narrowed(block.ranges()))).collect()
    }

    /// Notes that a block will come. False if no object needs it.
    pub fn expect(&mut self, block: &Region) -> bool {
        let objects = self.needing(block);
        for &object in &objects {
            self.pending.get_mut().entry(object).or_default().waiting += 1;
        }
        !objects.is_empty()
    }

    fn writes_everywhere(&self) -> bool {
        self.target.keeps_empty || self.target.array.absent_value() != self.blank
    }

    /// The objects that no block reaches and that must yet be written. Ask before any block has come.
    pub fn unreached(&self) -> Vec<u64> {
        if !self.writes_everywhere() {
            return Vec::new();
        }
        let pending = self.pending.lock();
        let wanted = self.target.own.iter().flat_map(|own| self.wanted_in(own));
        wanted.filter(|object| !pending.contains_key(object)).collect()
    }

    /// Takes in the results of a block, and gives the objects that are then complete.
    pub fn deliver(&self, number: u64, block: &Region, results: Stashed) -> Vec<(u64, Pending)> {
        let results = Arc::new(results);
        let objects = self.needing(block);
        let mut pending = self.pending.lock();
        let mut complete = Vec::new();
        for object in objects {
            let own = pending.entry(object).or_default();
            own.results.insert(number, results.clone());
            own.waiting -= 1;
            if own.waiting == 0 {
                complete.extend(pending.remove_entry(&object));
            }
        }
        complete
    }

    pub fn write(
        &self,
        object: u64,
        Pending { results, .. }: &Pending,
        blocks: &ChunkGrid,
        mut sink: impl Sink,
        writing: &mut Writing,
    ) -> Result<()> {
        let array = self.target.array;
        let cell_bytes = array.data_type.size();
        let is_fill = Judge::new(array.data_type, array.fill, array.fill)?;
        for index in array.chunks.touching(&array.objects.region_of(object)).indices() {
            let chunk = array.chunks.number(&index);
            let (stored_shape, region, cells) = array.chunk_layout(chunk);
            let wide = self.level.widened(&region);
            let of_block = |index: Vec<u64>| {
                let block = blocks.region(&index);
                Some((results.get(&blocks.number(&index))?, block.intersection(&wide)?, block))
            };
            let parts: Vec<_> = blocks.touching(&wide).indices().filter_map(of_block).collect();
            if parts.is_empty() && !self.writes_everywhere() {
                continue;
            }

            let bytes = writing.chunk.reset(array.stored_bytes(chunk) as usize)?;
            let mut fill = |cell: Bits, place: &Strided| {
                let everywhere = Transfer::between(&Strided::repeated(&place.shape), place);
                cpu::copy(cell_bytes, &array.data_type.bytes_of(cell), &[everywhere], bytes);
            };
            if stored_shape != region.shape() {
                fill(array.absent_value(), &Strided::dense(&stored_shape));
            }
            if parts.iter().map(|(_, shared, _)| shared.cells()).sum::<u64>() < region.cells() {
                fill(self.blank, &cells);
            }
            for (stashed, shared, block) in parts {
                let [shared, block] = [shared, block].map(|region| Region::new(self.level.narrowed(region.ranges())));
                let source = Strided::dense(&block.shape()).window(&shared.relative_to(&block.start()));
                let transfer = Transfer::between(&source, &cells.window(&shared.relative_to(&region.start())));
                cpu::copy(cell_bytes, stashed.cells([source], cell_bytes, &mut writing.stashed)?, &[transfer], bytes);
            }
            let may_be_left_out = array.fill.is_some() && !self.target.keeps_empty;
            if !(may_be_left_out && cpu::reduce(bytes, &cells, &is_fill, Measures::FLAGS).all_fill) {
                sink.put(chunk, bytes, &mut writing.scratch)?;
                self.chunks_written.add(1);
            }
        }
        sink.finish()
    }
}
