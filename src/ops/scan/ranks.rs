//! Finding the keys of the cells at some ranks, by counting a few more bits of them in each pass.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::element::{Bins, Stretch};
use crate::error::{Result, bail};

/// A table of this many bits' counts stays in a processor's second-level cache.
const MOST_BITS: u32 = 16;

/// Keys among which a rank is known to lie.
#[derive(Clone, PartialEq)]
struct Window {
    keys: RangeInclusive<u64>,
    /// The cells with lower keys, and those with these.
    below: u64,
    cells: u64,
}

impl Window {
    fn is_settled(&self) -> bool {
        self.keys.start() == self.keys.end()
    }

    /// The bin of `stretch` that holds a rank.
    fn narrowed(&self, rank: u64, stretch: Stretch, counts: &[u64]) -> Result<Self> {
        let own = &counts[stretch.first_bin as usize..=stretch.last_bin as usize];
        if own.iter().sum::<u64>() != self.cells {
            bail!(Refused, "the array changed between two passes over it; nobody may write meanwhile");
        }
        let mut below = self.below;
        let mut bin = 0;
        while below + own[bin] <= rank {
            below += own[bin];
            bin += 1;
        }
        let start = stretch.start + ((bin as u64) << stretch.shift);
        let end = start.saturating_add((1 << stretch.shift) - 1).min(*self.keys.end());
        Ok(Self { keys: start..=end, below, cells: own[bin] })
    }
}

pub(super) struct RankSearch {
    windows: BTreeMap<u64, Window>,
}

/// The bits to count in each of some windows, if they share so many bins.
fn bits_for(windows: usize, most_bins: usize) -> u32 {
    (most_bins / windows).max(16).ilog2().min(MOST_BITS)
}

/// The bins of the first pass, which also tells how many cells there are.
pub(super) fn census(keys: &RangeInclusive<u64>, most_bins: usize) -> Bins {
    let mut bins = Bins::up_to(*keys.end());
    bins.push_many(keys, bits_for(1, most_bins));
    bins
}

impl RankSearch {
    /// From the counts of a [`census`]. Ranks count from zero, and no key lies outside `extremes`.
    pub fn new(ranks: &[u64], census: &Bins, counts: &[u64], extremes: &RangeInclusive<u64>) -> Result<Self> {
        let stretch = census.stretches[0];
        let all = Window { keys: stretch.start..=census.last_key, below: 0, cells: counts.iter().sum() };
        let mut windows = BTreeMap::new();
        for &rank in ranks {
            let mut window = all.narrowed(rank, stretch, counts)?;
            window.keys = *window.keys.start().max(extremes.start())..=*window.keys.end().min(extremes.end());
            windows.insert(rank, window);
        }
        Ok(Self { windows })
    }

    pub fn key_at(&self, rank: u64) -> Option<u64> {
        self.windows.get(&rank).filter(|window| window.is_settled()).map(|window| *window.keys.start())
    }

    /// Those of the next pass, or `None` once every rank has its key.
    pub fn next_bins(&self, most_bins: usize) -> Option<Bins> {
        let mut open: Vec<_> = self.windows.values().filter(|window| !window.is_settled()).collect();
        open.dedup();
        let last_key = *open.last()?.keys.end();
        let mut bins = Bins::up_to(last_key);
        for window in &open {
            bins.push_many(&window.keys, bits_for(open.len(), most_bins));
            // For the keys between two windows.
            if *window.keys.end() < last_key {
                bins.push_one(window.keys.end() + 1);
            }
        }
        Some(bins)
    }

    pub fn narrow(&mut self, bins: &Bins, counts: &[u64]) -> Result<()> {
        for (&rank, window) in self.windows.iter_mut().filter(|(_, window)| !window.is_settled()) {
            let own = bins.stretches.partition_point(|stretch| stretch.start <= *window.keys.start()) - 1;
            *window = window.narrowed(rank, bins.stretches[own], counts)?;
        }
        Ok(())
    }
}
