//! What a reduction finds for each step along one axis.

use serde::{Deserialize, Serialize};

use super::{Digest, Moments};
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
    /// These three are as long as `each`, or empty if they are not measured.
    pub moments: Vec<Moments>,
    pub digests: Vec<Digest>,
    pub missing: Vec<u64>,
}

/// How one list of steps is laid over another.
#[derive(Clone, Copy)]
struct Overlay {
    /// The steps to put before ours.
    lead: usize,
    /// Where theirs then start, and the length of the whole.
    start: usize,
    length: usize,
}

impl Overlay {
    fn merge<T: Clone>(self, ours: &mut Vec<T>, theirs: Vec<T>, nothing: T, merge: fn(&mut T, T)) {
        if ours.is_empty() && theirs.is_empty() {
            return;
        }
        if self.lead > 0 {
            ours.splice(..0, std::iter::repeat_n(nothing.clone(), self.lead));
        }
        ours.resize(self.length, nothing);
        for (own, other) in ours[self.start..].iter_mut().zip(theirs) {
            merge(own, other);
        }
    }
}

impl Steps {
    pub fn new(axis: usize, first: u64, each: Vec<Step>) -> Self {
        Self { axis, first, each, moments: Vec::new(), digests: Vec::new(), missing: Vec::new() }
    }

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
        self.first -= lead as u64;
        let start = (other.first - self.first) as usize;
        let overlay = Overlay { lead, start, length: (lead + self.each.len()).max(start + other.each.len()) };
        overlay.merge(&mut self.each, other.each, Step::NOTHING, Step::merge);
        overlay.merge(&mut self.moments, other.moments, Moments::default(), Moments::merge);
        overlay.merge(&mut self.digests, other.digests, Digest::ZERO, |ours, theirs| *ours += theirs);
        overlay.merge(&mut self.missing, other.missing, 0, |ours, theirs| *ours += theirs);
    }
}
