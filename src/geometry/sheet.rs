//! Boxes that lie one after another in a buffer, and the copies that place cells in them and pad them.

use std::collections::HashMap;

use itertools::Either;

use super::{BlockLayout, ChunkGrid, Placement, Region, Strided, Transfer};

/// One box of a [`Sheet`].
pub(crate) struct Berth {
    /// Which chunk of the sheet's grid it lies in.
    pub number: u64,
    pub region: Region,
    pub placement: Placement,
    /// Where it starts in the buffer, in cells.
    pub start: usize,
}

impl Berth {
    /// The copies that write one value to `cells`, which lie within it.
    pub fn fill(&self, cells: &Region, transfers: &mut Vec<Transfer>) {
        self.placement.fills(&cells.relative_to(&self.region.start()), self.start, transfers);
    }
}

pub(crate) struct Sheet<'a> {
    pub berths: Vec<Berth>,
    /// Finds the berths that a region meets, where there are several.
    index: Option<(&'a ChunkGrid, HashMap<u64, usize>)>,
}

impl<'a> Sheet<'a> {
    /// Of one box, which may have no cell and so be all padding.
    pub fn single(region: Region, placement: Placement) -> Self {
        Self { berths: vec![Berth { number: 0, region, placement, start: 0 }], index: None }
    }

    /// Of boxes that each lie in another chunk of `grid`, from cell `start` of the buffer on.
    pub fn new(grid: &'a ChunkGrid, mut start: usize, boxes: impl Iterator<Item = (u64, Region, Placement)>) -> Self {
        let berth = |(number, region, placement): (u64, Region, Placement)| {
            let end = start + placement.cells();
            Berth { number, region, placement, start: std::mem::replace(&mut start, end) }
        };
        let berths: Vec<_> = boxes.map(berth).collect();
        let positions = berths.iter().enumerate().map(|(position, berth)| (berth.number, position)).collect();
        Self { berths, index: Some((grid, positions)) }
    }

    /// Of neighbouring chunks of a layout, at their places in the whole of it.
    pub fn of_chunks(layout: &'a BlockLayout, chunks: std::ops::Range<u64>) -> Self {
        let (grid, placement) = (layout.grid(), layout.placement());
        let start = chunks.start as usize * placement.cells();
        Self::new(grid, start, chunks.map(|number| (number, grid.region_of(number), placement.clone())))
    }

    /// Where the last berth ends.
    pub fn cells(&self) -> usize {
        self.berths.last().map_or(0, |last| last.start + last.placement.cells())
    }

    /// Each berth that shares cells with `region`, and those cells.
    pub fn overlaps(&self, region: &Region) -> impl Iterator<Item = (&Berth, Region)> {
        let near = self.index.as_ref().map(|(grid, positions)| (grid, positions, grid.touching(region)));
        let berths = match near {
            Some((grid, positions, chunks)) if chunks.cells() < self.berths.len() as u64 => Either::Left(
                chunks.indices().filter_map(|index| Some(&self.berths[*positions.get(&grid.number(&index))?])),
            ),
            _ => Either::Right(self.berths.iter()),
        };
        berths.filter_map(|berth| Some((berth, berth.region.intersection(region)?)))
    }

    /// The copies that put `cells`, which are those of `region`, in their places.
    pub fn placing(&self, cells: &Strided, region: &Region) -> Vec<Transfer> {
        let mut transfers = Vec::new();
        for (berth, shared) in self.overlaps(region) {
            let source = cells.window(&shared.relative_to(&region.start()));
            berth.placement.transfers(&source, &shared.relative_to(&berth.region.start()), berth.start, &mut transfers);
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

    /// The copies that write one value to whatever lies beyond the berths' regions.
    pub fn padding(&self) -> Vec<Transfer> {
        let mut transfers = Vec::new();
        for berth in &self.berths {
            berth.placement.padding(&berth.region.shape(), berth.start, &mut transfers);
        }
        transfers
    }
}
