//! Boxes that lie one after another in a buffer, and the copies that place cells in them and pad them.

use std::collections::HashMap;

use itertools::Either;

use super::{BlockLayout, ChunkGrid, Placement, Region, Strided, Transfer};

/// One box of a [`Atlas`].
pub(crate) struct AtlasEntry {
    /// Which chunk of the atlas's grid it lies in.
    pub number: u64,
    pub region: Region,
    pub placement: Placement,
    /// Where it starts in the buffer, in cells.
    pub start: usize,
}

impl AtlasEntry {
    /// The copies that write one value to `cells`, which lie within it.
    pub fn fill(&self, cells: &Region, transfers: &mut Vec<Transfer>) {
        self.placement.fills(&cells.relative_to(&self.region.start()), self.start, transfers);
    }
}

pub(crate) struct Atlas<'a> {
    pub entries: Vec<AtlasEntry>,
    /// Finds the entries that a region meets, where there are several.
    index: Option<(&'a ChunkGrid, HashMap<u64, usize>)>,
}

impl<'a> Atlas<'a> {
    /// Of one box, which may have no cell and so be all padding.
    pub fn single(region: Region, placement: Placement) -> Self {
        Self { entries: vec![AtlasEntry { number: 0, region, placement, start: 0 }], index: None }
    }

    /// Of boxes that each lie in another chunk of `grid`, from cell `start` of the buffer on.
    pub fn new(grid: &'a ChunkGrid, mut start: usize, boxes: impl Iterator<Item = (u64, Region, Placement)>) -> Self {
        let entry = |(number, region, placement): (u64, Region, Placement)| {
            let end = start + placement.cells();
            AtlasEntry { number, region, placement, start: std::mem::replace(&mut start, end) }
        };
        let entries: Vec<_> = boxes.map(entry).collect();
        let positions = entries.iter().enumerate().map(|(position, entry)| (entry.number, position)).collect();
        Self { entries, index: Some((grid, positions)) }
    }

    /// Of neighbouring chunks of a layout, at their places in the whole of it.
    pub fn of_chunks(layout: &'a BlockLayout, chunks: std::ops::Range<u64>) -> Self {
        let grid = layout.grid();
        let placement = layout.placement();
        let start = chunks.start as usize * placement.cells();
        Self::new(grid, start, chunks.map(|number| (number, grid.region_of(number), placement.clone())))
    }

    /// Where the last entry ends.
    pub fn cells(&self) -> usize {
        self.entries.last().map_or(0, |last| last.start + last.placement.cells())
    }

    /// Each entry that shares cells with `region`, and those cells.
    pub fn overlaps(&self, region: &Region) -> impl Iterator<Item = (&AtlasEntry, Region)> {
        let near = self.index.as_ref().map(|(grid, positions)| (grid, positions, grid.touching(region)));
        let entries = match near {
            Some((grid, positions, chunks)) if chunks.cells() < self.entries.len() as u64 => Either::Left(
                chunks.indices().filter_map(|index| Some(&self.entries[*positions.get(&grid.number(&index))?])),
            ),
            _ => Either::Right(self.entries.iter()),
        };
        entries.filter_map(|entry| Some((entry, entry.region.intersection(region)?)))
    }

    /// The copies that put `cells`, which are those of `region`, in their places.
    pub fn placing(&self, cells: &Strided, region: &Region) -> Vec<Transfer> {
        let mut transfers = Vec::new();
        for (entry, shared) in self.overlaps(region) {
            let source = cells.window(&shared.relative_to(&region.start()));
            entry.placement.transfers(&source, &shared.relative_to(&entry.region.start()), entry.start, &mut transfers);
        }
        transfers
    }

    /// The copies that undo [`Self::placing`].
    pub fn taking(&self, cells: &Strided, region: &Region) -> Vec<Transfer> {
        self.placing(cells, region).iter().map(Transfer::backwards).collect()
    }

    /// The copies that write one value to the cells of `region`.
    pub fn filling(&self, region: &Region) -> Vec<Transfer> {
        self.placing(&Strided::repeated(&region.shape()), region)
    }

    /// The copies that write one value to whatever lies beyond the entries' regions.
    pub fn padding(&self) -> Vec<Transfer> {
        let mut transfers = Vec::new();
        for entry in &self.entries {
            entry.placement.padding(&entry.region.shape(), entry.start, &mut transfers);
        }
        transfers
    }
}
