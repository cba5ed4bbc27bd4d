//! How large the blocks are. A chunk is decoded for each block that needs it, so patches that straddle chunks want large ones.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use itertools::Itertools;
use ndarray::ArrayView2;

use super::member::Member;

/// Blocks grow until so many times the needed bytes are decoded, or a step saves less than this share.
const ENOUGH: f64 = 1.1;
const LEAST_SAVING: f64 = 0.02;
/// The window has room for this many, so that a batch is never from one place alone.
const FEWEST_BLOCKS: f64 = 2.0;

#[derive(Clone)]
pub(super) struct Blocking {
    /// The homes in a block, along each axis.
    pub homes: Vec<u64>,
    /// The axis along which a block's layers follow one another.
    pub layers_along: Option<usize>,
}

/// What is known of the patches axis by axis. That is exact for those of a grid, and else an upper bound.
pub(super) struct Outline<'a> {
    members: &'a [Member],
    /// For each axis of the first array and each home along it, where its patches start.
    starts: Vec<BTreeMap<u64, RangeInclusive<i64>>>,
    /// The share of all patches that is in one batch.
    batch_share: f64,
}

/// Numbers of one array's chunks.
struct Load {
    needed: f64,
    decoded: f64,
    in_a_layer: f64,
}

fn hull(first: RangeInclusive<i64>, second: RangeInclusive<i64>) -> RangeInclusive<i64> {
    *first.start().min(second.start())..=*first.end().max(second.end())
}

impl Blocking {
    pub fn of_single_homes(rank: usize) -> Self {
        Self { homes: vec![1; rank], layers_along: None }
    }

    fn grown_along(&self, axis: usize) -> Self {
        let mut homes = self.homes.clone();
        homes[axis] += (homes[axis] / 3).max(1);
        Self { homes, layers_along: self.layers_along.or(Some(axis)) }
    }
}

impl<'a> Outline<'a> {
    pub fn new(members: &'a [Member], origins: ArrayView2<'_, i64>, batch_size: usize) -> Self {
        let mut starts = Vec::new();
        for (axis, column) in origins.columns().into_iter().enumerate() {
            let mut by_home = BTreeMap::new();
            for &start in column.iter().dedup() {
                let known = by_home.entry(members[0].home_along(axis, start)).or_insert(start..=start);
                *known = hull(known.clone(), start..=start);
            }
            starts.push(by_home);
        }
        Self { members, starts, batch_share: batch_size as f64 / origins.nrows().max(1) as f64 }
    }

    /// How many chunks an array's window may have. `None` if its cache has room for all that are needed.
    ///
    /// The rest of the cache is for the chunks that come next, and for those that join the window within a batch.
    pub fn window(&self, member: &Member) -> Option<f64> {
        let capacity = member.capacity() as f64;
        let needed = self.load(member, &Blocking::of_single_homes(self.starts.len())).needed;
        let joining = (needed * self.batch_share).clamp(capacity / 4.0, capacity / 2.0);
        (needed > capacity).then_some(capacity - joining)
    }

    pub fn best_blocking(&self) -> Blocking {
        let mut best = Blocking::of_single_homes(self.starts.len());
        while self.excess(&best) > ENOUGH {
            let to_beat = self.excess(&best) * (1.0 - LEAST_SAVING);
            let is_better = |grown: &Blocking| self.excess(grown) < to_beat;
            // A step can save nothing where a later one does, as when another array has chunks of many homes.
            let first_saving = |axis: usize| {
                let sizes = std::iter::successors(Some(best.grown_along(axis)), |last| Some(last.grown_along(axis)));
                sizes.take(4).take_while(|grown| self.fits(grown, &best)).find(is_better)
            };
            let candidates = (0..self.starts.len()).rev().filter_map(first_saving);
            match candidates.min_by(|first, second| self.excess(first).total_cmp(&self.excess(second))) {
                Some(grown) => best = grown,
                None => break,
            }
        }
        best
    }

    /// The bytes that are decoded for each that is needed.
    fn excess(&self, blocking: &Blocking) -> f64 {
        let mut needed = 0.0;
        let mut decoded = 0.0;
        for member in self.members {
            let load = self.load(member, blocking);
            let chunk_bytes = member.array.source.chunk_bytes() as f64;
            needed += chunk_bytes * load.needed;
            decoded += chunk_bytes * if load.needed > member.capacity() as f64 { load.decoded } else { load.needed };
        }
        if needed > 0.0 { decoded / needed } else { 1.0 }
    }

    fn fits(&self, grown: &Blocking, before: &Blocking) -> bool {
        self.members.iter().all(|member| {
            let [chunks, chunks_before] = [grown, before].map(|blocking| self.load(member, blocking).in_a_layer);
            chunks <= chunks_before || self.window(member).is_none_or(|window| FEWEST_BLOCKS * chunks <= window)
        })
    }

    /// Where the patches start in each block along an axis.
    fn starts_in_blocks(&self, axis: usize, homes: u64) -> Vec<RangeInclusive<i64>> {
        let blocks = self.starts[axis].iter().chunk_by(|&(home, _)| home / homes);
        blocks.into_iter().filter_map(|(_, within)| within.map(|(_, starts)| starts.clone()).reduce(hull)).collect()
    }

    fn load(&self, member: &Member, blocking: &Blocking) -> Load {
        let mut load = Load { needed: 1.0, decoded: 1.0, in_a_layer: 1.0 };
        let length = |chunks: &Range<u64>| (chunks.end - chunks.start) as f64;
        for (own, &axis) in member.axes.iter().enumerate() {
            let chunks_by = |homes: u64| {
                let starts = axis.map_or(vec![0..=0], |axis| self.starts_in_blocks(axis, homes));
                starts.into_iter().map(|starts| member.chunks_along(own, starts)).collect_vec()
            };
            let of_homes = chunks_by(1);
            let of_blocks = chunks_by(axis.map_or(1, |axis| blocking.homes[axis]));
            let of_layers = if axis == blocking.layers_along { &of_homes } else { &of_blocks };
            load.needed *= distinct(&of_homes) as f64;
            load.decoded *= of_blocks.iter().map(length).sum::<f64>();
            load.in_a_layer *= of_layers.iter().map(length).fold(0.0, f64::max);
        }
        for axis in (0..self.starts.len()).filter(|&axis| !member.axes.contains(&Some(axis))) {
            load.decoded *= self.starts_in_blocks(axis, blocking.homes[axis]).len() as f64;
        }
        load
    }
}

/// How many numbers lie in some rising ranges.
fn distinct(ranges: &[Range<u64>]) -> u64 {
    let mut count = 0;
    let mut end = 0;
    for range in ranges {
        count += range.end.saturating_sub(range.start.max(end));
        end = end.max(range.end);
    }
    count
}
