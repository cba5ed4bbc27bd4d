//! A set of positions on an axis, as runs.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The end of each run by its start. No two touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Runs(BTreeMap<u64, u64>);

impl Runs {
    pub fn insert(&mut self, Range { mut start, mut end }: Range<u64>) {
        if start >= end {
            return;
        }
        while let Some((&other_start, &other_end)) = self.0.range(..=end).next_back().filter(|(_, end)| **end >= start)
        {
            self.0.remove(&other_start);
            start = start.min(other_start);
            end = end.max(other_end);
        }
        self.0.insert(start, end);
    }

    pub fn covers(&self, range: &Range<u64>) -> bool {
        self.0.range(..=range.start).next_back().is_some_and(|(_, &end)| end >= range.end)
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().map(|(&start, &end)| start..end)
    }

    /// How many positions it has.
    pub fn count(&self) -> u64 {
        self.iter().map(|run| run.end - run.start).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The runs of `range` that it has.
    pub fn within(&self, range: &Range<u64>) -> impl Iterator<Item = Range<u64>> + use<'_> {
        let Range { start, end } = *range;
        let first = self.0.range(..=start).next_back().map_or(start, |(&first, _)| first);
        let touching = self.0.range(first..).take_while(move |(own, _)| **own < end);
        touching.map(move |(&own, &own_end)| own.max(start)..own_end.min(end)).filter(|run| !run.is_empty())
    }

    /// The runs of `range` that it lacks.
    pub fn gaps(&self, range: &Range<u64>) -> Vec<Range<u64>> {
        let starts = [range.start].into_iter().chain(self.within(range).map(|run| run.end));
        let ends = self.within(range).map(|run| run.start).chain([range.end]);
        starts.zip(ends).filter(|(start, end)| start < end).map(|(start, end)| start..end).collect()
    }

    pub fn without(&self, other: &Self) -> Self {
        self.iter().flat_map(|run| other.gaps(&run)).collect()
    }
}

impl Extend<Range<u64>> for Runs {
    fn extend<I: IntoIterator<Item = Range<u64>>>(&mut self, ranges: I) {
        for range in ranges {
            self.insert(range);
        }
    }
}

impl FromIterator<Range<u64>> for Runs {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Self {
        let mut runs = Self::default();
        runs.extend(ranges);
        runs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_split_into_what_it_has_and_what_it_lacks() {
        let mut rng = fastrand::Rng::with_seed(0);
        for _ in 0..200 {
            let mut range = || {
                let start = rng.u64(..30);
                start..start + rng.u64(..8)
            };
            let inserted = [range(), range(), range(), range()];
            let asked = range();
            let runs = Runs::from_iter(inserted.clone());
            let is_in = |position: &u64| inserted.iter().any(|range| range.contains(position));
            assert!(runs.within(&asked).flatten().eq(asked.clone().filter(is_in)));
            assert!(runs.gaps(&asked).into_iter().flatten().eq(asked.filter(|position| !is_in(position))));
        }
    }
}
