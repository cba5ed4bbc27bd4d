//! All that a reduction needs besides the cells.

use std::sync::Arc;

use super::counting::Counting;
use super::{Digesting, Judge, Measures, Summary};
use crate::geometry::{Region, Strided};

#[derive(Clone)]
pub(crate) struct Question {
    pub judge: Judge,
    pub measures: Measures,
    /// Each of the next three is a pass of its own over the cells, which costs nothing unless it is asked for.
    pub wants_moments: bool,
    pub digesting: Option<Digesting>,
    /// Those of all cells come first, and then those of single steps, rising.
    pub countings: Vec<Arc<Counting>>,
    /// Where cells are counted beside a background, the judge of a pass that tells the missing ones from that.
    pub judge_of_missing: Option<Judge>,
}

impl Question {
    pub fn new(judge: Judge, measures: Measures) -> Self {
        let has_both = measures.count && judge.has_background && !judge.missing().is_empty();
        let judge_of_missing = has_both.then(|| judge.without_background());
        Self { judge, measures, wants_moments: false, digesting: None, countings: Vec::new(), judge_of_missing }
    }

    /// What the pass with [`Self::judge_of_missing`] finds.
    pub fn measures_of_missing(&self) -> Measures {
        Measures { count: true, steps: self.measures.steps, ..Measures::FLAGS }
    }

    /// With a digest, for each step if its measures have steps. Indices count from `start`.
    pub fn with_digests(self, start: Vec<u64>) -> Self {
        Self { digesting: Some(Digesting::new(&self.judge, start, self.measures.steps)), ..self }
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
        self.wants_moments || self.digesting.is_some() || !self.countings.is_empty()
    }

    /// Whether one valid cell of a chunk can never be enough to know.
    pub fn needs_every_cell(&self) -> bool {
        self.measures.needs_every_cell() || self.has_own_passes()
    }

    /// Whether the reduction says all there is to know of some cells, wherever in the array they are.
    pub fn is_settled_by(&self, summary: &Summary) -> bool {
        let missing_cells_count = self.digesting.as_ref().is_some_and(Digesting::counts_missing_cells);
        !summary.has_data && (summary.all_fill || !missing_cells_count)
    }
}
