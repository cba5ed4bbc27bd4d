//! All that a question asks of some cells on the device: the reduction, and then its other passes.

use itertools::{Itertools, izip};

use super::cell_pass::{CellPass, Cells};
use super::commands::{Commands, Results};
use super::count::{self, Counts};
use super::device::Gpu;
use super::feeder::{Placed, Task};
use super::kernel::Kernel;
use super::memory::DeviceBytes;
use super::reduce::{self, Reduction};
use super::steps::STEP_RECORD_BYTES;
use super::{digest, moments};
use crate::element::{Measures, Question, Summary};
use crate::error::Result;
use crate::geometry::Strided;

/// A recorded question, waiting for its records.
pub(crate) struct Asked {
    reduction: Reduction,
    shapes: Vec<Vec<u64>>,
    present: Option<Reduction>,
    /// Only where the reduction could not take the sums itself.
    sums_of_steps: Option<Reduction>,
    digests: Option<CellPass>,
    /// With the position of their counting.
    counts: Vec<(usize, Counts)>,
}

/// The least that the device sends back for each step of a view.
pub(crate) fn bytes_per_step(question: &Question) -> usize {
    let moment_words =
        if question.wants_moments { reduce::RECORD_WORDS + moments::record_words(question.judge.data_type) } else { 0 };
    let digest_words = if question.digest_strides.is_some() { digest::RECORD_WORDS } else { 0 };
    let reductions = 1 + usize::from(question.judge_of_missing.is_some());
    reductions * STEP_RECORD_BYTES + 4 * (moment_words + digest_words)
}

/// Summarising the one input of each order.
impl Task for Question {
    /// Where the input starts in its array.
    type Detail = Vec<u64>;
    type Recorded = Asked;
    type Answer = Summary;

    fn cell_bytes(&self) -> usize {
        self.judge.data_type.size()
    }

    fn kernels(&self) -> Vec<Kernel> {
        let mut kernels = Vec::new();
        if !self.sums_as_it_reduces() {
            kernels.push(reduce::kernel(&self.judge, self.measures));
        }
        if let Some(judge) = &self.judge_of_missing {
            kernels.push(reduce::kernel(judge, self.measures_of_missing()));
        }
        if self.wants_moments {
            kernels.push(reduce::summing_kernel(&self.judge));
        }
        if self.digest_strides.is_some() {
            kernels.push(digest::kernel(&self.judge));
        }
        if !self.countings.is_empty() {
            kernels.push(count::kernel(&self.judge));
        }
        kernels
    }

    fn pools_orders(&self) -> bool {
        !self.countings.is_empty()
    }

    fn record(&self, commands: &mut Commands<'_>, memory: &DeviceBytes, orders: &[Placed<'_, Vec<u64>>]) -> Asked {
        let Self { judge, measures, .. } = self;
        let views: Vec<_> = orders.iter().map(|order| order.views[0].clone()).collect();
        let mut counts = Vec::new();
        let counted = orders.iter().flat_map(|order| self.counted_in(&order.views[0], order.detail));
        for (position, views) in counted.into_group_map() {
            counts.push((position, Counts::record(commands, memory, &views, judge, &self.countings[position])));
        }
        let reduction = if self.sums_as_it_reduces() {
            commands.reduce_and_sum(memory, &views, judge)
        } else {
            commands.reduce(memory, &views, judge, *measures)
        };
        let sums_of_steps = (self.wants_moments && !self.sums_as_it_reduces()).then(|| {
            let steps: Vec<_> = views.iter().flat_map(|view| view.steps(measures.steps)).collect();
            commands.reduce_and_sum(memory, &steps, judge)
        });
        let count_present = |judge| commands.reduce(memory, &views, judge, self.measures_of_missing());
        Asked {
            present: self.judge_of_missing.as_ref().map(count_present),
            reduction,
            shapes: views.iter().map(|view| view.shape.clone()).collect(),
            sums_of_steps,
            digests: self
                .digest_strides
                .as_ref()
                .map(|_| digest::record(commands, memory, &self.steps_of(orders), judge)),
            counts,
        }
    }

    fn answers(&self, asked: Asked, results: &Results) -> Result<Vec<Summary>> {
        let summed = asked.sums_of_steps.as_ref().unwrap_or(&asked.reduction);
        let moments = self.wants_moments.then(|| summed.moments(results, &self.judge));
        if let Some(reduction) = asked.sums_of_steps {
            // Only for its proof that no loop was cut short.
            reduction.summaries(results, &self.judge)?;
        }
        let mut summaries = asked.reduction.summaries(results, &self.judge)?;
        if let (Some(reduction), Some(judge)) = (asked.present, &self.judge_of_missing) {
            for (summary, present, shape) in izip!(&mut summaries, reduction.summaries(results, judge)?, &asked.shapes)
            {
                summary.set_missing(present, shape, self.measures.steps);
            }
        }
        let steps_in = |shape: &Vec<u64>| self.measures.steps.map_or(1, |axis| shape[axis] as usize);
        let step_counts: Vec<_> = asked.shapes.iter().map(steps_in).collect();
        let all_steps = step_counts.iter().sum();
        if let Some(moments) = moments {
            let mut each = moments.into_iter();
            for (summary, &steps) in summaries.iter_mut().zip(&step_counts) {
                summary.set_moments(each.by_ref().take(steps).collect());
            }
        }
        if let (Some(pass), Some(axis)) = (&asked.digests, self.measures.steps) {
            let mut each = digest::read(pass, results, all_steps)?.into_iter();
            for (summary, &steps) in summaries.iter_mut().zip(&step_counts) {
                summary.set_digests(axis, each.by_ref().take(steps).collect());
            }
        }
        // Counts cannot be taken back, so they are added only once nothing can fail.
        for (_, counts) in &asked.counts {
            counts.require_complete(results)?;
        }
        for (position, counts) in &asked.counts {
            counts.add_to(&self.countings[*position], results);
        }
        Ok(summaries)
    }
}

impl Question {
    fn sums_as_it_reduces(&self) -> bool {
        self.wants_moments && self.measures == Measures::STATS
    }

    fn steps_of(&self, orders: &[Placed<'_, Vec<u64>>]) -> Vec<Cells> {
        let mut steps = Vec::new();
        for Placed { views, detail: origin } in orders {
            let places = self.places(&views[0].shape, origin);
            for view in views[0].steps(self.measures.steps) {
                let places = places.as_ref().map(|places| Strided { shape: view.shape.clone(), ..places.clone() });
                steps.push(Cells { view, places });
            }
        }
        steps
    }
}

impl Gpu {
    /// Answers for each view into `memory`, which has at least one cell and comes with its origin in the array.
    pub fn answer(
        &self,
        memory: &DeviceBytes,
        views: &[(Strided, Vec<u64>)],
        question: &Question,
    ) -> Result<Vec<Summary>> {
        let orders: Vec<_> =
            views.iter().map(|(view, origin)| Placed { views: vec![view.clone()], detail: origin }).collect();
        let (asked, results) = self.run(|commands| Ok(question.record(commands, memory, &orders)))?;
        question.answers(asked, &results)
    }
}
