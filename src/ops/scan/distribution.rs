//! One array's histogram and quantiles: what to count in each pass over it, until both are known.

use std::ops::RangeInclusive;

use super::keys::{Keys, equal_edges};
use super::ranks::{RankSearch, census};
use super::statistics::{Histogram, HistogramSpec, Quantiles};
use crate::element::{Between, Bins};
use crate::error::Result;

/// What a set of bins is counted for.
enum Purpose {
    Census,
    Ranks,
    Histogram { edges: Vec<f64> },
}

pub(super) struct Distribution {
    keys: Keys,
    spec: Option<HistogramSpec>,
    levels: Vec<f64>,
    /// What the search for ranks may take in one pass.
    most_bins: usize,
    /// What the current pass counts.
    asked: Vec<(Purpose, Bins)>,
    /// Of the valid cells, infinite ones too.
    extremes: Option<RangeInclusive<u64>>,
    finite_cells: Option<u64>,
    search: Option<RankSearch>,
    histogram: Option<Histogram>,
}

impl Distribution {
    /// Ready for the first pass, which is the scan's own.
    pub fn new(keys: Keys, spec: Option<HistogramSpec>, levels: &[f64], most_bins: usize) -> Self {
        let mut asked = Vec::new();
        let census = census(&keys.finite, most_bins);
        // Where every key has a bin of its own, any histogram follows from those.
        let settles_histogram = spec.is_some_and(|spec| spec.ends.is_none()) && census.stretches[0].shift == 0;
        if !levels.is_empty() || settles_histogram {
            asked.push((Purpose::Census, census));
        }
        let levels = levels.to_vec();
        let mut distribution = Self {
            keys,
            spec,
            levels,
            most_bins,
            asked,
            extremes: None,
            finite_cells: None,
            search: None,
            histogram: None,
        };
        distribution.ask_for_histogram();
        distribution
    }

    /// Empty once nothing more is needed.
    pub fn bins(&self) -> Vec<Bins> {
        self.asked.iter().map(|(_, bins)| bins.clone()).collect()
    }

    /// Takes in the counts of [`Self::bins`], and the least and the greatest valid key.
    pub fn take_in(&mut self, counts: Vec<Vec<u64>>, extremes: Option<(u64, u64)>) -> Result<()> {
        let asked = std::mem::take(&mut self.asked);
        let Some((least, greatest)) = extremes else { return Ok(()) };
        self.extremes = Some(least..=greatest);
        for ((purpose, bins), counts) in asked.into_iter().zip(counts) {
            match (purpose, &mut self.search) {
                (Purpose::Ranks, Some(search)) => search.narrow(&bins, &counts)?,
                (Purpose::Histogram { edges }, _) => self.set_histogram(edges, counts),
                _ => self.take_census(&bins, &counts, &(least..=greatest))?,
            }
        }
        if self.finite_cells == Some(0) {
            return Ok(());
        }
        match &self.search {
            Some(search) => self.asked.extend(search.next_bins(self.most_bins).map(|bins| (Purpose::Ranks, bins))),
            None if self.searches_for_ends() => {
                self.asked.push((Purpose::Census, census(&self.keys.finite, self.most_bins)))
            }
            None => {}
        }
        self.ask_for_histogram();
        Ok(())
    }

    /// Whether the histogram lies between the finite extremes, and infinite cells hide those.
    fn searches_for_ends(&self) -> bool {
        let is_finite = |key: &u64| self.keys.finite.contains(key);
        let has_infinite =
            self.extremes.as_ref().is_some_and(|keys| !is_finite(keys.start()) || !is_finite(keys.end()));
        has_infinite && self.spec.is_some_and(|spec| spec.ends.is_none())
    }

    /// A rank among the values as one among the keys.
    fn key_rank(&self, rank: u64, cells: u64) -> u64 {
        if self.keys.are_reversed() { cells - 1 - rank } else { rank }
    }

    fn take_census(&mut self, census: &Bins, counts: &[u64], extremes: &RangeInclusive<u64>) -> Result<()> {
        let cells = counts.iter().sum();
        self.finite_cells = Some(cells);
        if cells == 0 {
            return Ok(());
        }
        let mut ranks = if self.searches_for_ends() { vec![0, cells - 1] } else { Vec::new() };
        for &level in &self.levels {
            ranks.extend(Between::new(level, cells).ranks.map(|rank| self.key_rank(rank, cells)));
        }
        self.search = Some(RankSearch::new(&ranks, census, counts, extremes)?);

        let keys = census.stretches[0];
        if keys.shift == 0
            && let Some(edges) = self.edges()
        {
            let bins = self.keys.bins_between(&edges);
            let mut totals = vec![0; bins.count()];
            for (key, &count) in (keys.start..).zip(counts).filter(|&(_, &count)| count > 0) {
                totals[bins.bin_of(key).unwrap_or_default()] += count;
            }
            self.set_histogram(edges, totals);
        }
        Ok(())
    }

    fn set_histogram(&mut self, edges: Vec<f64>, counts: Vec<u64>) {
        self.finite_cells = Some(counts.iter().sum());
        self.histogram = Some(self.keys.histogram(edges, counts));
    }

    /// Those of the histogram, if one is asked for and its ends are known.
    fn edges(&self) -> Option<Vec<f64>> {
        let spec = self.spec?;
        Some(equal_edges(spec.ends.or_else(|| self.finite_extremes())?, spec.bins))
    }

    fn finite_extremes(&self) -> Option<[f64; 2]> {
        let keys = if self.searches_for_ends() {
            let search = self.search.as_ref()?;
            [search.key_at(0)?, search.key_at(self.finite_cells? - 1)?]
        } else {
            self.extremes.clone()?.into_inner().into()
        };
        let [first, last] = keys.map(|key| self.keys.value(key));
        Some([first.min(last), first.max(last)])
    }

    fn ask_for_histogram(&mut self) {
        if self.histogram.is_none()
            && let Some(edges) = self.edges()
        {
            let bins = self.keys.bins_between(&edges);
            self.asked.push((Purpose::Histogram { edges }, bins));
        }
    }

    /// `None` if there is no finite cell.
    pub fn histogram(&self) -> Option<Histogram> {
        self.histogram.clone().filter(|_| self.finite_cells != Some(0))
    }

    /// `None` if there is no finite cell.
    pub fn quantiles(&self) -> Option<Quantiles> {
        if self.levels.is_empty() {
            return None;
        }
        let search = self.search.as_ref()?;
        let cells = self.finite_cells?;
        let mut values = Vec::new();
        for &level in &self.levels {
            let between = Between::new(level, cells);
            let [lower, upper] = between.ranks.map(|rank| search.key_at(self.key_rank(rank, cells)));
            values.push(between.value([self.keys.value(lower?), self.keys.value(upper?)]));
        }
        Some(Quantiles { levels: self.levels.clone(), values })
    }
}
