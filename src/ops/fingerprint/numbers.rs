//! The digests of arrays of numbers, in one survey of their stored chunks.

use std::sync::Arc;

use itertools::{Itertools, izip};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::report::Digested;
use crate::buffer::require_available;
use crate::element::{Digest, EmptyRule, Measures, Question, Summary};
use crate::engine::executor::{Partial, Share};
use crate::engine::job::Job;
use crate::engine::survey::{Finding, Shortcuts, Subject, Survey, survey};
use crate::error::Result;
use crate::geometry::Region;
use crate::source::{Description, Source};

/// While it is summed, in the report and in its JSON.
const STEP_BYTES: u64 = 64;

/// What some stored chunks add to each step, or without steps to the one digest.
#[derive(Default, Serialize, Deserialize)]
struct Sums(Vec<Digest>);

impl Partial for Sums {
    fn merge(&mut self, other: Self) {
        self.0.resize(self.0.len().max(other.0.len()), Digest::ZERO);
        self.add(0, &other.0);
    }
}

impl Sums {
    fn of_no_chunk(survey: &Survey<'_>) -> Self {
        let steps = survey.question.measures.steps.map_or(1, |axis| survey.region.shape()[axis]);
        Self(vec![Digest::ZERO; steps as usize])
    }

    fn add(&mut self, first: usize, digests: &[Digest]) {
        for (sum, &digest) in self.0[first..].iter_mut().zip(digests) {
            *sum += digest;
        }
    }

    fn take_in(&mut self, summary: &Summary, region: &Region) {
        match &summary.steps {
            Some(steps) => self.add((steps.first - region.ranges()[steps.axis].start) as usize, &steps.digests),
            None => self.add(0, &[summary.digest]),
        }
    }
}

pub(super) fn survey_of(source: Arc<dyn Source>, region: Region, steps: Option<usize>) -> Result<Survey<'static>> {
    require_available(steps.map_or(0, |axis| region.shape()[axis] * STEP_BYTES))?;
    let judge = source.masking().judge(EmptyRule::Auto)?;
    let question = Question::new(judge, Measures { steps, ..Measures::FLAGS }).with_digests(region.start());
    Ok(Survey {
        subject: Subject::Stored(source),
        question: Arc::new(question),
        region,
        shortcuts: Shortcuts::Likeness,
    })
}

pub(super) fn digest_all(job: &Job<'_>, surveys: &[Survey<'_>]) -> Result<Vec<Result<Digested>>> {
    let paths = surveys.iter().map(|survey| survey.subject.path()).collect_vec();
    let all_sums = job.shared(&paths, |share| sum_share(job, surveys, share))?;
    Ok(surveys.iter().zip(all_sums).map(|(survey, sums)| Ok(with_absent_chunks(survey, sums?))).collect())
}

fn sum_share(job: &Job<'_>, surveys: &[Survey<'_>], share: Share) -> Result<Vec<Result<Sums>>> {
    let all_sums = surveys.iter().map(|survey| Mutex::new(Sums::of_no_chunk(survey))).collect_vec();
    let outcomes = survey(job, surveys, share, &|position, judged| {
        let mut sums = all_sums[position].lock();
        for verdict in judged.all_readable()? {
            if let Finding::Measured(summary) = &verdict.finding {
                sums.take_in(summary, &surveys[position].region);
            }
        }
        Ok(())
    })?;
    let mut found = Vec::new();
    for (survey, outcome, sums) in izip!(surveys, outcomes, all_sums) {
        let is_unchanged =
            |source: &Arc<dyn Source>| source.require_same_encoding(std::slice::from_ref(&survey.region));
        let outcome = outcome.and_then(|()| survey.subject.source().map_or(Ok(()), is_unchanged));
        found.push(outcome.map(|()| sums.into_inner()));
    }
    Ok(found)
}

fn with_absent_chunks(survey: &Survey<'_>, stored: Sums) -> Digested {
    let mut sums = Sums::of_no_chunk(survey);
    if let Some(digesting) = &survey.question.digesting {
        sums.0.fill(digesting.if_all_absent(&survey.region.shape()));
    }
    sums.merge(stored);
    Digested {
        type_name: survey.subject.source().map(|source| type_name(source)).unwrap_or_default(),
        region: survey.region.clone(),
        axis: survey.question.measures.steps,
        digests: sums.0,
    }
}

/// NumPy's name of the type that the cells read as, which `_Unsigned` may change.
fn type_name(array: &Description) -> String {
    let read_as = array.masking().data_type;
    if read_as == array.data_type { array.type_name() } else { read_as.to_string() }
}
