//! Reducing an array to others, each of whose cells stands for a group of its own. Every stored chunk is decoded once.
//!
//! A *level* is one grouping, of which a pyramid has several. Its cells are cut into *blocks*. A block gathers the pieces
//! of chunks that reach it, and is finished when the last has come. Its results then wait for the other blocks of their
//! output's object, and its totals go on to the next level. What does not fit in memory meanwhile is *stashed* in a file.

mod block;
mod inputs;
mod ledger;
mod objects;
mod on_device;
mod percentiles;
mod run;
mod stash;

use itertools::Itertools;

pub(crate) use self::objects::Target;
pub(crate) use self::run::Means;
use crate::element::{Bits, Judge, Outcome, Scheme, Term};
use crate::error::Result;
use crate::geometry::{ChunkGrid, Grouping, Groups, Region};
use crate::source::Part;

/// The planes of a block of so many cells stay in a processor's second-level cache.
const BLOCK_CELLS: u64 = 1 << 14;
const FEWEST_BLOCK_CELLS: u64 = 1 << 8;

pub(crate) struct Reduction {
    /// They fill its input without overlapping.
    pub parts: Vec<Part>,
    /// Without a background.
    pub judge: Judge,
    /// The finest first.
    pub levels: Vec<Level>,
}

pub(crate) struct Level {
    /// Of the input's cells.
    pub groups: Groups,
    /// Of the cells of the level before, if it is made from that one's totals and not from the input.
    pub of_previous: Option<Groups>,
    pub method: Method,
    /// For each axis, whether the outputs have it.
    pub has_axis: Vec<bool>,
    /// The path of each output.
    pub paths: Vec<String>,
}

pub(crate) enum Method {
    /// One for each output.
    Statistics(Vec<Outcome>),
    /// The one output has the first cell of each group.
    First,
}

impl Level {
    fn outcomes(&self) -> &[Outcome] {
        if let Method::Statistics(outcomes) = &self.method { outcomes } else { &[] }
    }

    fn has_percentiles(&self) -> bool {
        self.outcomes().iter().any(|outcome| outcome.statistic.level().is_some())
    }

    /// Without what belongs to the axes that the outputs lack.
    pub fn narrowed<T: Clone>(&self, of_each_axis: &[T]) -> Vec<T> {
        of_each_axis.iter().zip(&self.has_axis).filter(|(_, has_it)| **has_it).map(|(own, _)| own.clone()).collect()
    }

    /// A region of an output, with those axes put back.
    fn widened(&self, region: &Region) -> Region {
        let mut ranges = region.ranges().iter().cloned();
        Region::new(self.has_axis.iter().map(|&has_it| has_it.then(|| ranges.next()).flatten().unwrap_or(0..1)))
    }
}

impl Reduction {
    /// What the absent chunks of most parts read as. Those that read otherwise are gone through like stored ones.
    pub fn absent_value(&self) -> Bits {
        let cells_by_value = self.parts.iter().map(|part| (part.array.absent_value(), part.cut.cells()));
        let totals = cells_by_value.into_grouping_map().sum();
        totals.into_iter().max_by_key(|&(value, cells)| (cells, value)).map_or(0, |(value, _)| value)
    }

    /// A cell, if it counts in a statistic.
    fn if_counted(&self, cell: Bits) -> Option<Bits> {
        let data_type = self.judge.data_type;
        let is_finite =
            data_type.finite_keys().zip(data_type.sort_key(cell)).is_some_and(|(all, key)| all.contains(&key));
        (is_finite && self.judge.is_valid(cell)).then_some(cell)
    }

    /// For each output of a level, the cell of a group of so many that are all absent.
    fn blanks_of(&self, level: &Level, absent: Bits, size: u64) -> Vec<Bits> {
        match &level.method {
            Method::First => vec![absent],
            Method::Statistics(outcomes) => {
                outcomes.iter().map(|outcome| outcome.of_repeated(&self.judge, self.if_counted(absent), size)).collect()
            }
        }
    }

    /// The same for a group of the usual size. An output has this wherever no block is made.
    pub fn blanks(&self, level: &Level) -> Vec<Bits> {
        self.blanks_of(level, self.absent_value(), level.groups.largest())
    }

    /// `counts_absent` says that some chunks are absent, and that their cells count.
    fn scheme(&self, counts_absent: bool) -> Scheme {
        let outcomes = || self.levels.iter().flat_map(Level::outcomes);
        let mut terms = Vec::new();
        if !self.judge.missing().is_empty() {
            terms.push(Term::Count);
        }
        if counts_absent {
            terms.push(Term::Seen);
        }
        terms.extend(outcomes().filter_map(Outcome::extreme).sorted().dedup());
        let powers = outcomes().map(Outcome::powers).max().unwrap_or(0);
        let most_cells = self.levels.iter().map(|level| level.groups.largest()).max().unwrap_or(1);
        Scheme::new(self.judge.clone(), terms, powers, most_cells)
    }

    /// The blocks of each level. They line up with the input's chunks where they can, so that few wait for a neighbour.
    fn block_grids(&self) -> Result<Vec<ChunkGrid>> {
        let chunk = self.parts[0].array.chunks.longest_edges();
        let mut grids: Vec<ChunkGrid> = Vec::new();
        for level in &self.levels {
            let edges = match grids.last() {
                Some(previous) if level.of_previous.is_some() => previous.longest_edges(),
                _ => block_edges(&level.groups, &chunk),
            };
            grids.push(ChunkGrid::regular(&level.groups.reduced_shape(), &edges)?);
        }
        Ok(grids)
    }

    /// What one worker needs, besides an output's chunk and its encoding.
    fn working_bytes(&self) -> u64 {
        // Some planes, and what is made of them.
        const BLOCK_BYTES: u64 = 128 * BLOCK_CELLS;
        let reading = self.parts.iter().map(|part| part.array.working_bytes() + part.array.open_object_bytes()).max();
        let sorting = self.levels.iter().filter(|level| level.has_percentiles()).map(percentiles::working_bytes).max();
        (reading.unwrap_or(0) + BLOCK_BYTES).saturating_add(sorting.unwrap_or(0))
    }

    /// The smallest `max_mem` that would do. `writing` is what a chunk of an output takes.
    pub fn least_memory(&self, writing: u64) -> u64 {
        self.working_bytes().saturating_add(writing)
    }
}

fn block_edges(groups: &Groups, chunk: &[u64]) -> Vec<u64> {
    let shape = groups.reduced_shape();
    let from_one_chunk = |(axis, grouping): (usize, &Grouping)| {
        let size = grouping.largest(groups.shape[axis]).max(1);
        (chunk[axis] / size).min(shape[axis]).max(1)
    };
    let mut edges = groups.axes.iter().enumerate().map(from_one_chunk).collect_vec();
    let cells = |edges: &[u64]| edges.iter().product::<u64>();
    for axis in 0..edges.len() {
        while cells(&edges) > BLOCK_CELLS && edges[axis] > 1 {
            edges[axis] = edges[axis].div_ceil(2);
        }
    }
    for axis in (0..edges.len()).rev() {
        while cells(&edges) < FEWEST_BLOCK_CELLS && edges[axis] < shape[axis] {
            edges[axis] *= 2;
        }
    }
    edges
}
