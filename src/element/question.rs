//! All that a reduction needs besides the cells.

use std::sync::Arc;

use super::counting::Counting;
use super::{Judge, Measures};
use crate::geometry::{Region, Strided};

#[derive(Clone)]
pub(crate) struct Question {
    pub judge: Judge,
    pub measures: Measures,
    /// Each of the next three is a pass of its own over the cells, which costs nothing unless it is asked for.
    pub wants_moments: bool,
    /// If each step gets a digest of its cells, what an index on each axis adds to a cell's place in its step.
    pub digest_strides: Option<Vec<u32>>,
    /// Those of all cells come first, and then those of single steps, rising.
    pub countings: Vec<Arc<Counting>>,
    /// Where cells are counted beside a background, the judge of a pass that tells the missing ones from that.
    pub judge_of_missing: Option<Judge>,
}

impl Question {
    pub fn new(judge: Judge, measures: Measures) -> Self {
        let has_both = measures.count && judge.has_background && !judge.missing().is_empty();
        let judge_of_missing = has_both.then(|| judge.without_background());
        Self { judge, measures, wants_moments: false, digest_strides: None, countings: Vec::new(), judge_of_missing }
    }

    /// What the pass with [`Self::judge_of_missing`] finds.
    pub fn measures_of_missing(&self) -> Measures {
        Measures { count: true, steps: self.measures.steps, ..Measures::FLAGS }
    }

    /// With a digest for each step of an array of this shape. Its measures have steps.
    pub fn with_digests(self, shape: &[u64]) -> Self {
        let mut strides = vec![0; shape.len()];
        let mut stride = 1u32;
        for axis in (0..shape.len()).rev().filter(|&axis| Some(axis) != self.measures.steps) {
            strides[axis] = stride;
            stride = stride.wrapping_mul(shape[axis] as u32);
        }
        Self { digest_strides: Some(strides), ..self }
    }

    /// For a digest, the place in its step of each cell of a box. Only the low 32 bits of a place count.
    pub fn places(&self, shape: &[u64], origin: &[u64]) -> Option<Strided> {
        let strides = self.digest_strides.as_ref()?;
        let parts = origin.iter().zip(strides).map(|(&index, &stride)| (index as u32).wrapping_mul(stride));
        let offset = parts.fold(0, u32::wrapping_add) as usize;
        Some(Strided {
            offset,
            shape: shape.to_vec(),
            strides: strides.iter().map(|&stride| stride as isize).collect(),
        })
    }

    /// The position of each counting that has cells of a view, with those cells. `origin` is where it starts in its array.
    pub fn counted_in(&self, view: &Strided, origin: &[u64]) -> Vec<(usize, Strided)> {
        let of_all = self.countings.partition_point(|counting| counting.bins.step.is_none());
        let mut counted: Vec<_> = (0..of_all).map(|position| (position, view.clone())).collect();
        let is_before = |counting: &Arc<Counting>| counting.bins.step.is_none_or(|(axis, step)| step < origin[axis]);
        for position in self.countings.partition_point(is_before)..self.countings.len() {
            let within = |&(axis, step): &(usize, u64)| step < origin[axis] + view.shape[axis];
            let Some((axis, step)) = self.countings[position].bins.step.filter(within) else { break };
            let own = Region::whole(&view.shape).with_range(axis, step - origin[axis]..step - origin[axis] + 1);
            counted.push((position, view.window(&own)));
        }
        counted
    }

    pub fn has_own_passes(&self) -> bool {
        self.wants_moments || self.digest_strides.is_some() || !self.countings.is_empty()
    }

    /// Whether one valid cell of a chunk can never be enough to know.
    pub fn needs_every_cell(&self) -> bool {
        self.measures.needs_every_cell() || self.has_own_passes()
    }

    /// Absent chunks add nothing to a digest. So where they read as valid cells, missing ones must add something.
    pub fn digests_missing_cells(&self) -> bool {
        self.digest_strides.is_some() && self.judge.is_valid(self.judge.absent_value())
    }
}
