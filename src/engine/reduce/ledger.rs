//! Which blocks are to be made, and what each waits for.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use parking_lot::Mutex;

use super::block::Block;
use super::inputs::Inputs;
use super::objects::Objects;
use super::{Level, Reduction};
use crate::error::Result;
use crate::geometry::{ChunkGrid, Groups, Region};
use crate::limits;

pub(super) struct Ledger<'a> {
    pub level: &'a Level,
    pub grid: ChunkGrid,
    /// By number.
    pub blocks: HashMap<u64, Mutex<Block>>,
    /// The blocks that wait for nothing.
    pub unreached: Vec<u64>,
    /// One for each output.
    pub outputs: Vec<Objects<'a>>,
}

impl<'a> Ledger<'a> {
    /// One for each level. A block is left out unless an object that is to be written needs it.
    pub fn all(reduction: &'a Reduction, inputs: &Inputs<'_>, outputs: Vec<Vec<Objects<'a>>>) -> Result<Vec<Self>> {
        let grids = reduction.block_grids()?;
        let mut waits: Vec<HashMap<u64, u64>> = Vec::new();
        for (position, (level, grid)) in reduction.levels.iter().zip(&grids).enumerate() {
            let mut own = HashMap::new();
            let mut note = |groups: &Groups, piece: Region| {
                for block in groups.boxes_reached(&piece, grid) {
                    *own.entry(block).or_default() += 1;
                }
            };
            match &level.of_previous {
                None => {
                    for &input in &inputs.all {
                        note(&level.groups, inputs.piece(input));
                    }
                }
                Some(groups) => {
                    for &block in waits[position - 1].keys() {
                        note(groups, grids[position - 1].region_of(block));
                    }
                }
            }
            for block in odd_blocks(reduction, level, grid)? {
                own.entry(block).or_default();
            }
            waits.push(own);
        }

        // From the coarsest on, since a block is also needed if the next level needs it.
        let mut ledgers: Vec<Self> = Vec::new();
        for (level, grid, waits, mut outputs) in itertools::izip!(&reduction.levels, grids, waits, outputs).rev() {
            let mut blocks = HashMap::new();
            let mut unreached = Vec::new();
            for (number, waiting) in waits {
                let region = grid.region_of(number);
                let mut is_needed = ledgers.last().is_some_and(|next| !next.reached_by_previous(&region).is_empty());
                for output in &mut outputs {
                    is_needed |= output.expect(&region);
                }
                if is_needed {
                    blocks.insert(number, Mutex::new(Block::new(waiting)));
                    unreached.extend((waiting == 0).then_some(number));
                }
            }
            ledgers.push(Self { level, grid, blocks, unreached, outputs });
        }
        ledgers.reverse();
        Ok(ledgers)
    }

    /// Its blocks that get cells of a piece of the input.
    pub fn reached_by_input(&self, piece: &Region) -> Vec<u64> {
        if self.level.of_previous.is_some() { Vec::new() } else { self.reached(&self.level.groups, piece) }
    }

    /// Its blocks that get cells of a block of the level before.
    pub fn reached_by_previous(&self, block: &Region) -> Vec<u64> {
        self.level.of_previous.as_ref().map_or_else(Vec::new, |groups| self.reached(groups, block))
    }

    fn reached(&self, groups: &Groups, piece: &Region) -> Vec<u64> {
        let mut numbers = groups.boxes_reached(piece, &self.grid);
        numbers.retain(|number| self.blocks.contains_key(number));
        numbers
    }
}

/// The blocks with a group whose size gives another result than the usual one, even if all its cells are absent.
fn odd_blocks(reduction: &Reduction, level: &Level, grid: &ChunkGrid) -> Result<HashSet<u64>> {
    let Groups { shape, axes } = &level.groups;
    let absent = reduction.absent_value();
    let usual = reduction.blanks(level);
    let mut blocks = HashSet::new();
    for (axis, grouping) in axes.iter().enumerate() {
        let mut is_odd_size = HashMap::new();
        let is_odd = |&group: &u64| {
            let size = grouping.size(shape[axis], group);
            let cells = level.groups.largest() / grouping.largest(shape[axis]) * size;
            *is_odd_size.entry(size).or_insert_with(|| reduction.blanks_of(level, absent, cells) != usual)
        };
        for position in
            grouping.smaller(shape[axis]).filter(is_odd).map(|group| grid.axes()[axis].chunk_at(group)).dedup()
        {
            let layer = Region::whole(grid.counts()).with_range(axis, position..position + 1);
            limits::LISTED_CHUNKS.check(layer.cells().saturating_add(blocks.len() as u64))?;
            blocks.extend(layer.indices().map(|index| grid.number(&index)));
        }
    }
    Ok(blocks)
}
