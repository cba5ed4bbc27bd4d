//! What is to be retiled, into what, and where the chunks go.

use std::collections::HashSet;
use std::sync::Arc;

use crate::codec::{Chain, Scratch};
use crate::element::{Bits, EmptyRule, Judge};
use crate::engine::executor::Share;
use crate::error::Result;
use crate::geometry::{ChunkGrid, Placement, Region};
use crate::source::{Description, Part};

pub(crate) const DEFAULT_MAX_MEM: u64 = 1 << 30;

/// Takes finished chunks on one thread. The chunks of an object come one after another.
pub(crate) trait Sink {
    fn put(&mut self, chunk: u64, cells: &[u8], scratch: &mut Scratch) -> Result<()>;

    /// Like [`Self::put`], for a chunk that is already encoded as the output's are.
    fn put_unchanged(&mut self, chunk: u64, cells: &[u8], _encoded: &[u8]) -> Result<()> {
        self.put(chunk, cells, &mut Scratch::default())
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

#[derive(Clone)]
pub(crate) struct Retile {
    /// Oldest first. They share their type, and there is at least one.
    pub parts: Vec<Part>,
    pub chunks: ChunkGrid,
    pub objects: ChunkGrid,
    /// Where the cells of a chunk go, and what lies beyond them.
    pub placement: Placement,
    pub pad: Bits,
    /// A chunk of nothing but this is left out. With none, every chunk that overlaps a stored one is written.
    pub fill: Option<Bits>,
    /// What a chunk that is not written stands for, also without a `fill`.
    pub unwritten: Bits,
    /// Writes every chunk of the grid.
    pub keep_empty: bool,
    /// The output's codecs, if a stored chunk that has the same may stand in it as it is.
    pub reuses: Option<Chain>,
    /// What a sink needs to encode one chunk.
    pub sink_bytes: u64,
    /// What it holds besides chunks: a compressor's tables, and a bucket's unsent bytes.
    pub sink_overhead: u64,
    pub max_mem: u64,
    /// The whole objects to make, where that is not all of them. It is not shared among workers.
    pub only: Option<Region>,
    /// The numbers of the objects that an earlier run has finished.
    pub finished: Arc<HashSet<u64>>,
    /// Whether a cell that is valid in no sparse part keeps its oldest stored value, because the fill value would be data.
    pub(super) keeps_missing: bool,
}

impl Retile {
    /// Into chunks that are each an object, and are padded with zeros.
    pub fn new(parts: Vec<Part>, chunks: &ChunkGrid, placement: Placement) -> Result<Self> {
        let calls_fill_valid = |judge: &Judge| judge.is_valid(judge.absent_value());
        let mut keeps_missing = false;
        for part in &parts {
            if let Some(judge) = &part.only_valid {
                keeps_missing |=
                    calls_fill_valid(judge) || calls_fill_valid(&part.array.masking().judge(EmptyRule::Auto)?);
            }
        }
        Ok(Self {
            unwritten: parts[0].array.absent_value(),
            parts,
            chunks: chunks.clone(),
            objects: chunks.clone(),
            placement,
            pad: 0,
            fill: None,
            keep_empty: false,
            reuses: None,
            sink_bytes: 0,
            sink_overhead: 0,
            max_mem: DEFAULT_MAX_MEM,
            only: None,
            finished: Arc::default(),
            keeps_missing,
        })
    }

    pub fn keeps_missing(&self) -> bool {
        self.keeps_missing
    }

    pub(super) fn first(&self) -> &Description {
        &self.parts[0].array
    }

    /// The decoded size of an output chunk.
    pub(super) fn chunk_bytes(&self) -> u64 {
        (self.placement.cells() * self.first().data_type.size()) as u64
    }

    /// Whether even chunks that no part touches are written. It looks at every part, so a run asks once.
    pub(super) fn writes_everywhere(&self) -> bool {
        self.keep_empty || self.parts.iter().any(|part| part.array.absent_value() != self.unwritten)
    }

    /// The whole objects that a share writes. Only the geometry decides, so workers with other budgets or threads agree.
    pub fn region_of(&self, share: Share) -> Option<Region> {
        if self.only.is_some() {
            return self.only.clone().filter(|only| !only.is_empty());
        }
        let counts = self.objects.counts();
        let source_counts = self.first().chunks.counts();
        let mut ranges = Region::whole(self.chunks.shape()).ranges().to_vec();
        // Along an axis with objects for every share, and there one that cuts through the fewest source chunks.
        match (0..counts.len()).rev().max_by_key(|&axis| (counts[axis].min(share.count), source_counts[axis])) {
            Some(axis) => {
                let objects = &self.objects.axes()[axis];
                let own = Some(share.of(counts[axis])).filter(|own| !own.is_empty())?;
                ranges[axis] = objects.range(own.start).start..objects.range(own.end - 1).end;
            }
            None if share.index > 0 => return None,
            None => {}
        }
        Some(Region::new(ranges)).filter(|own| !own.is_empty())
    }
}
