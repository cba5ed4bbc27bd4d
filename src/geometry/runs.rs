//! A set of positions on an axis, as runs.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The end of each run by its start. No two touch.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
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

    /// The runs of `within` that it lacks. It has nothing outside.
    pub fn gaps(&self, within: &Range<u64>) -> Vec<Range<u64>> {
        let starts = [within.start].into_iter().chain(self.0.values().copied());
        let ends = self.0.keys().copied().chain([within.end]);
        starts.zip(ends).filter(|(start, end)| start < end).map(|(start, end)| start..end).collect()
    }
}
