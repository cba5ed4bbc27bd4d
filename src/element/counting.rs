//! Counting valid cells by their sort keys, which serves histograms and quantiles alike.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::buffer::Lender;

/// Keys from `start` to the next stretch's, in bins of two to the `shift` keys. The last bin takes all that remain.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Stretch {
    pub start: u64,
    pub shift: u32,
    pub first_bin: u32,
    pub last_bin: u32,
}

impl Stretch {
    #[inline(always)]
    pub fn bin_of(&self, key: u64) -> usize {
        let along = (key - self.start) >> self.shift;
        (u64::from(self.first_bin) + along.min((self.last_bin - self.first_bin).into())) as usize
    }

    /// The first key of one of its bins.
    pub fn start_of(&self, bin: usize) -> u64 {
        self.start + ((bin as u64 - u64::from(self.first_bin)) << self.shift)
    }
}

/// Bins for the keys from the first stretch's start to `last_key`. Other keys are not counted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Bins {
    /// Never empty. Their starts never fall.
    pub stretches: Vec<Stretch>,
    pub last_key: u64,
    /// An axis and an index on it, if only the cells of that step are counted.
    pub step: Option<(usize, u64)>,
}

impl Bins {
    /// Without a stretch yet.
    pub fn up_to(last_key: u64) -> Self {
        Self { stretches: Vec::new(), last_key, step: None }
    }

    pub fn count(&self) -> usize {
        self.stretches.last().map_or(0, |stretch| stretch.last_bin as usize + 1)
    }

    /// Adds one bin for all keys from `start` on.
    pub fn push_one(&mut self, start: u64) {
        let bin = self.count() as u32;
        self.stretches.push(Stretch { start, shift: 0, first_bin: bin, last_bin: bin });
    }

    /// Cuts `keys` into at most two to the `bits` bins.
    pub fn push_many(&mut self, keys: &RangeInclusive<u64>, bits: u32) -> Stretch {
        let span = keys.end() - keys.start();
        let shift = (u64::BITS - span.leading_zeros()).saturating_sub(bits);
        let first_bin = self.count() as u32;
        let stretch = Stretch { start: *keys.start(), shift, first_bin, last_bin: first_bin + (span >> shift) as u32 };
        self.stretches.push(stretch);
        stretch
    }

    /// `keys` all have a bin.
    pub fn stretches_reaching(&self, keys: &RangeInclusive<u64>) -> &[Stretch] {
        let begun_by = |key: u64| self.stretches.partition_point(|stretch| stretch.start <= key);
        &self.stretches[begun_by(*keys.start()) - 1..begun_by(*keys.end())]
    }

    pub fn bin_of(&self, key: u64) -> Option<usize> {
        let stretch = self.stretches.partition_point(|stretch| stretch.start <= key).checked_sub(1)?;
        (key <= self.last_key).then(|| self.stretches[stretch].bin_of(key))
    }
}

/// Bins with their counts so far. Those are not in a chunk's summary, since a table may be larger than many chunks.
pub(crate) struct Counting {
    pub bins: Bins,
    /// For each run of two to the `guide_shift` keys, the stretch of its first key. That spares most searches.
    pub guide: Vec<u32>,
    pub guide_shift: u32,
    tables: Lender<Vec<u64>>,
}

impl Counting {
    pub fn new(bins: Bins) -> Self {
        let stretches = &bins.stretches;
        let guide_bits = if stretches.len() == 1 { 1 } else { (256 * stretches.len()).ilog2().min(16) };
        let runs = Bins::up_to(bins.last_key).push_many(&(stretches[0].start..=bins.last_key), guide_bits);
        let mut guide = Vec::new();
        for run in 0..=u64::from(runs.last_bin) {
            let key = runs.start + (run << runs.shift);
            guide.push(stretches.partition_point(|stretch| stretch.start <= key) as u32 - 1);
        }
        guide.push(stretches.len() as u32 - 1);
        Self { bins, guide, guide_shift: runs.shift, tables: Lender::default() }
    }

    /// Lends one count for each bin, which no other thread has meanwhile.
    pub fn with_counts<R>(&self, count: impl FnOnce(&mut [u64]) -> R) -> R {
        self.tables.lend(|table| {
            table.resize(self.bins.count(), 0);
            count(table)
        })
    }

    /// All that has been counted.
    pub fn take(&self) -> Vec<u64> {
        let mut totals = vec![0; self.bins.count()];
        for table in self.tables.take_all() {
            for (total, count) in totals.iter_mut().zip(table) {
                *total += count;
            }
        }
        totals
    }
}
