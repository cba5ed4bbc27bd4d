//! What a reduction finds for each step along one axis.

use serde::{Deserialize, Serialize};

use crate::geometry::Runs;

/// The valid cells of one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Step {
    /// Their count, or where that is not measured, 1 if there are any.
    pub valid: u64,
    /// The least and the greatest sort key. Where there are none, the first is above the second.
    pub keys: (u64, u64),
}

impl Step {
    pub const NOTHING: Self = Self::new(0, None);

    pub const fn new(valid: u64, extremes: Option<(u64, u64)>) -> Self {
        Self { valid, keys: if let Some(keys) = extremes { keys } else { (u64::MAX, 0) } }
    }

    pub fn extremes(self) -> Option<(u64, u64)> {
        (self.keys.0 <= self.keys.1).then_some(self.keys)
    }

    pub fn merge(&mut self, other: Self) {
        self.valid += other.valid;
        self.keys = (self.keys.0.min(other.keys.0), self.keys.1.max(other.keys.1));
    }
}

/// Neighbouring steps.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Steps {
    pub axis: usize,
    pub first: u64,
    pub each: Vec<Step>,
}

impl Steps {
    /// Adds those with a valid cell to a set.
    pub fn cover(&self, covered: &mut Runs) {
        let mut start = self.first;
        for run in self.each.chunk_by(|a, b| (a.valid > 0) == (b.valid > 0)) {
            let end = start + run.len() as u64;
            covered.insert(if run[0].valid > 0 { start..end } else { 0..0 });
            start = end;
        }
    }

    /// Grows to cover both.
    pub fn merge(&mut self, other: Self) {
        let lead = self.first.saturating_sub(other.first) as usize;
        if lead > 0 {
            self.each.splice(..0, std::iter::repeat_n(Step::NOTHING, lead));
        }
        self.first -= lead as u64;
        let start = (other.first - self.first) as usize;
        self.each.resize(self.each.len().max(start + other.each.len()), Step::NOTHING);
        self.each[start..].iter_mut().zip(other.each).for_each(|(step, other)| step.merge(other));
    }
}
