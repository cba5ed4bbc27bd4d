//! Which steps of an array have a valid cell, at the cost of a plain scan.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;
use parking_lot::Mutex;

use super::{Finding, Judged, Shortcuts, Subject, Survey, refine, survey};
use crate::element::{EmptyRule, Measures, Question};
use crate::engine::executor::Share;
use crate::engine::job::Job;
use crate::error::Result;
use crate::geometry::{Region, Runs};
use crate::source::Source;

/// Some steps of an array.
pub(crate) struct AskedSteps {
    pub source: Arc<dyn Source>,
    pub steps: Range<u64>,
}

#[derive(Default)]
struct Seen {
    stored: Vec<u64>,
    /// The chunks of several steps that have a valid cell somewhere.
    probed: Vec<u64>,
    covered: Runs,
}

/// For each that is asked, those of its steps along `axis` that have a valid cell. An unreadable chunk is an error.
pub(crate) fn steps_with_valid_cells(job: &Job<'_>, asked: &[AskedSteps], axis: usize) -> Result<Vec<Result<Runs>>> {
    let mut surveys = Vec::new();
    for AskedSteps { source, steps } in asked {
        job.require_room(source.working_bytes())?;
        let judge = source.masking().judge(EmptyRule::Auto)?.without_background();
        let question = Arc::new(Question::new(judge, Measures { steps: Some(axis), ..Measures::FLAGS }));
        let region = Region::whole(source.shape()).with_range(axis, steps.clone());
        surveys.push(Survey { subject: Subject::Stored(source.clone()), question, region, shortcuts: Shortcuts::All });
    }
    let all_seen = surveys.iter().map(|_| Mutex::new(Seen::default())).collect_vec();
    let visit = |position: usize, judged: Judged| all_seen[position].lock().add(&surveys[position], axis, &judged);
    let outcomes = survey(job, &surveys, Share::ALL, &visit)?;

    let mut found = Vec::new();
    for (survey, seen, outcome) in itertools::izip!(&surveys, all_seen, outcomes) {
        found.push(outcome.and_then(|()| seen.into_inner().conclude(job, survey, axis)));
    }
    Ok(found)
}

impl Seen {
    fn add(&mut self, survey: &Survey<'_>, axis: usize, judged: &Judged) -> Result<()> {
        for verdict in judged.all_readable()? {
            self.stored.push(verdict.chunk);
            let steps = survey.clip(verdict.chunk).ranges()[axis].clone();
            match &verdict.finding {
                Finding::Measured(summary) => {
                    if let Some(steps) = &summary.steps {
                        steps.cover(&mut self.covered);
                    }
                }
                _ if steps.end - steps.start == 1 => self.covered.insert(steps),
                _ => self.probed.push(verdict.chunk),
            }
        }
        Ok(())
    }

    fn conclude(mut self, job: &Job<'_>, survey: &Survey<'_>, axis: usize) -> Result<Runs> {
        let judge = &survey.question.judge;
        if judge.is_valid(judge.absent_value()) {
            let absent = survey.absent_cells_by_step(axis, self.stored.into_iter());
            self.covered.extend(absent.into_iter().map(|(steps, _)| steps));
        }
        refine(job, survey, self.probed, &mut self.covered, &mut None)?;
        Ok(self.covered)
    }
}

impl Survey<'_> {
    /// Runs of steps that have cells outside the `stored` chunks, and how many each step has.
    pub fn absent_cells_by_step(&self, axis: usize, stored: impl Iterator<Item = u64>) -> Vec<(Range<u64>, u64)> {
        let per_step = |region: &Region| region.cells() / region.shape()[axis].max(1);
        let mut layers: BTreeMap<(u64, u64), u64> = BTreeMap::new();
        for clip in stored.map(|chunk| self.clip(chunk)) {
            *layers.entry((clip.ranges()[axis].start, clip.ranges()[axis].end)).or_default() += per_step(&clip);
        }
        let all = per_step(&self.region);
        let touched: Runs = layers.keys().map(|&(start, end)| start..end).collect();
        let untouched = touched.gaps(&self.region.ranges()[axis]).into_iter().map(|range| (range, all));
        let partly = layers.into_iter().map(|((start, end), cells)| (start..end, all - cells));
        untouched.chain(partly).filter(|&(_, cells)| cells > 0).collect()
    }
}
