//! Neighbouring steps that move together along one axis.

use std::ops::Range;

use crate::geometry::Region;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct StepRun {
    /// Which of several arrays the steps come from.
    pub origin: usize,
    /// The steps in that array.
    pub from: Range<u64>,
    /// Where the first of them goes.
    pub to: u64,
}

impl StepRun {
    /// Where its steps go.
    pub fn places(&self) -> Range<u64> {
        self.to..self.to + (self.from.end - self.from.start)
    }

    /// Those of its steps that go to `places`, which lie within its own.
    pub fn part(&self, places: Range<u64>) -> Self {
        let start = self.from.start + (places.start - self.to);
        Self { origin: self.origin, from: start..start + (places.end - places.start), to: places.start }
    }

    /// The cells that it takes from an array of this shape.
    pub fn cut(&self, shape: &[u64], axis: usize) -> Region {
        Region::whole(shape).with_range(axis, self.from.clone())
    }

    /// Where the first of those cells goes.
    pub fn offset(&self, rank: usize, axis: usize) -> Vec<u64> {
        let mut offset = vec![0; rank];
        offset[axis] = self.to;
        offset
    }

    /// The cells of the whole that it covers.
    pub fn window(&self, shape: &[u64], axis: usize) -> Region {
        Region::whole(&self.cut(shape, axis).shape()).shifted(&self.offset(shape.len(), axis))
    }
}

/// Adds a step that goes after all of `runs`.
pub(super) fn push_step(runs: &mut Vec<StepRun>, origin: usize, from: u64, to: u64) {
    match runs.last_mut() {
        Some(last) if (last.origin, last.from.end, last.to + from) == (origin, from, to + last.from.start) => {
            last.from.end += 1;
        }
        _ => runs.push(StepRun { origin, from: from..from + 1, to }),
    }
}
