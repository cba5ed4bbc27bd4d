//! The one pass of a verification, which goes on past damage.

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::report::DamagedChunk;
use crate::engine::executor::{Partial, Share};
use crate::engine::job::Job;
use crate::engine::survey::{Finding, Judged, Survey, survey};
use crate::error::{Error, Result};
use crate::geometry::{Region, Runs};
use crate::ops::scan::Tally;
use crate::source::Source;

/// What is known of some stored chunks of one array.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Checks {
    pub checked: u64,
    /// Each with the number of its first chunk.
    pub damaged: Vec<(u64, DamagedChunk)>,
    /// The steps that have a cell in one of those.
    pub damaged_steps: Runs,
    /// Only filled where a rule needs it.
    pub tally: Tally,
}

impl Partial for Checks {
    fn merge(&mut self, other: Self) {
        self.checked += other.checked;
        self.damaged.extend(other.damaged);
        for steps in other.damaged_steps.iter() {
            self.damaged_steps.insert(steps);
        }
        self.tally.merge(other.tally);
    }
}

impl Checks {
    fn of(survey: &Survey<'_>, source: &dyn Source, judged: Judged) -> Self {
        let object = judged.object.as_ref().map(|object| object.index.clone()).unwrap_or_default();
        let damaged =
            |index, error: &Error| DamagedChunk { key: source.key(&object), index, reason: error.cause().to_owned() };
        let mut checks = Self::default();
        let mut lost_cells = 0;
        match &judged.verdicts {
            Ok(verdicts) => {
                checks.checked = verdicts.len() as u64;
                for verdict in verdicts {
                    if let Finding::Unreadable(error) = &verdict.finding {
                        checks.damaged.push((verdict.chunk, damaged(Some(source.chunks.index(verdict.chunk)), error)));
                        checks.mark_steps(survey, &survey.clip(verdict.chunk));
                    }
                }
            }
            Err(error) => {
                let cells = source.objects.region(&object);
                let first = source.chunks.touching(&cells).start();
                checks.checked = 1;
                checks
                    .damaged
                    .push((source.chunks.number(&first), damaged((!source.is_sharded).then_some(first), error)));
                checks.mark_steps(survey, &cells);
                lost_cells = cells.intersection(&survey.region).map_or(0, |cells| cells.cells());
            }
        }
        if survey.question.measures.extremes {
            checks.tally = Tally::of(survey, judged);
            checks.tally.add_lost_cells(lost_cells);
        }
        checks
    }

    fn mark_steps(&mut self, survey: &Survey<'_>, cells: &Region) {
        if let Some(axis) = survey.question.measures.steps {
            self.damaged_steps.insert(cells.ranges()[axis].clone());
        }
    }
}

/// The surveys are of stored arrays.
pub(super) fn check(job: &Job<'_>, surveys: &[Survey<'_>], share: Share) -> Result<Vec<Result<Checks>>> {
    let empty = |survey| Mutex::new(Checks { tally: Tally::for_all_of(survey), ..Checks::default() });
    let checks: Vec<_> = surveys.iter().map(empty).collect();
    let outcomes = survey(job, surveys, share, &|position, judged| {
        if let Some(source) = surveys[position].subject.source() {
            let part = Checks::of(&surveys[position], &**source, judged);
            checks[position].lock().merge(part);
        }
        Ok(())
    })?;
    Ok(outcomes.into_iter().zip(checks).map(|(outcome, checks)| outcome.map(|()| checks.into_inner())).collect())
}
