//! All that a question asks of some cells on the device: the reduction, and then its other passes.

use itertools::{Itertools, izip};

use super::commands::{Commands, Results};
use super::count::{self, Counts};
use super::device::Gpu;
use super::digest::{self, Digests};
use super::feeder::{Placed, Task};
use super::kernel::Kernel;
use super::memory::DeviceBytes;
use super::moments;
use super::reduce::{self, Reduction};
use super::steps::STEP_RECORD_BYTES;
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
    digests: Option<Digests>,
    /// With the position of their counting.
    counts: Vec<(usize, Counts)>,
}

/// The least that the device sends back for each step of a view.
pub(crate) fn bytes_per_step(question: &Question) -> usize {
    let moment_words =
        if question.wants_moments { reduce::RECORD_WORDS + moments::record_words(question.judge.data_type) } else { 0 };
    let digest_words = if question.digesting.is_some() { digest::RECORD_WORDS } else { 0 };
    let reductions = 1 + usize::from(question.judge_of_missing.is_some());
    reductions * STEP_RECORD_BYTES + 4 * (moment_words + digest_words)
}

/// Summarising the one input of each order.
impl Task for Question {
    /// Where the input starts in its array.
    type Detail = Vec<u64>;
    type Recorded = Asked;
    type Answer = Summary;

    fn cell_bytes(&self, _: usize) -> usize {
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
        kernels.extend(self.digesting.as_ref().map(digest::kernel));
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
        let digests = self.digesting.as_ref().map(|it| Digests::record(commands, memory, orders, measures.steps, it));
        let count_present = |judge| commands.reduce(memory, &views, judge, self.measures_of_missing());
        Asked {
            present: self.judge_of_missing.as_ref().map(count_present),
            reduction,
            shapes: views.iter().map(|view| view.shape.clone()).collect(),
            sums_of_steps,
            digests,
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
        if let Some(moments) = moments {
            let mut each = moments.into_iter();
            for (summary, &steps) in summaries.iter_mut().zip(&step_counts) {
                summary.set_moments(each.by_ref().take(steps).collect());
            }
        }
        if let Some(digests) = &asked.digests {
            let mut each = digests.read(results)?.into_iter();
            for (summary, &steps) in summaries.iter_mut().zip(&step_counts) {
                summary.set_digests(self.measures.steps, each.by_ref().take(steps).collect());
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
