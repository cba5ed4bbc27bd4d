//! The surveys of one job while they run: their threads, the device, and the delivery of verdicts.

use std::sync::Arc;

use parking_lot::Mutex;
use rayon::prelude::*;

use super::cold::{self, Turns};
use super::sample::Population;
use super::subject::{Subject, Survey};
use super::verdict::{Finding, Judged, JudgedObject, Verdict};
use crate::backend::{Backend, Decodable};
use crate::element::{Question, Summary};
use crate::engine::executor::Share;
use crate::engine::job::{Job, Ticker, side_by_side};
use crate::engine::pipeline::{Answered, Assignment, Blank, Blanks, Pipeline, Volume};
use crate::error::{Error, Result};
use crate::geometry::Region;

/// Takes the position of a survey and some of its chunks, on any thread. An error from it ends that survey.
pub(crate) type Visit<'a> = &'a (dyn Fn(usize, Judged) -> Result<()> + Sync);

/// Shared by an object's chunks while they are on other threads or on the device. The last to let go delivers it.
pub(super) type Pending = Arc<Mutex<Judged>>;

pub(super) fn pending(object: Option<JudgedObject>, has_others: bool) -> Pending {
    Arc::new(Mutex::new(Judged { object, has_others, verdicts: Ok(Vec::new()) }))
}

/// Says which chunk an answer is for.
pub(super) struct Tag {
    pub survey: usize,
    pub object: Pending,
    pub chunk: u64,
    pub encoded_bytes: u64,
    /// Its stored bytes, if the next chunk with the same ones is to be recognised as empty too.
    pub encoded: Option<Vec<u8>>,
}

/// One survey while it runs.
pub(super) struct Running<'a> {
    pub position: usize,
    pub survey: &'a Survey<'a>,
    pub known_empty: Blanks<Summary>,
    pub ticker: Ticker<'a>,
    failure: Mutex<Option<Error>>,
}

/// All surveys of a job, which share its threads and one feeder of the device.
pub(super) struct Surveyor<'a> {
    pub job: &'a Job<'a>,
    all_running: Vec<Running<'a>>,
    pub share: Share,
    pub visit: Visit<'a>,
    pub pipeline: Pipeline<'a, Question, Tag>,
    /// Where more threads read than may compute.
    pub turns: Option<Turns>,
}

/// Surveys arrays side by side, and returns how each ended. It fails as a whole only if the job must end.
#[tracing::instrument(level = "debug", skip_all, fields(arrays = surveys.len()))]
pub(crate) fn survey(job: &Job<'_>, surveys: &[Survey<'_>], share: Share, visit: Visit<'_>) -> Result<Vec<Result<()>>> {
    let sources = || surveys.iter().filter_map(|survey| survey.subject.source());
    let hungriest = sources().map(|source| source.working_bytes()).max().unwrap_or(0);
    let workers = job.workers_for(sources().map(|source| source.access), hungriest);
    let readers = cold::readers(surveys).filter(|&readers| readers > workers);
    let surveyor = Surveyor {
        job,
        all_running: surveys.iter().enumerate().map(|(position, survey)| Running::new(job, position, survey)).collect(),
        share,
        visit,
        pipeline: Pipeline::new(job, volume(job, surveys, share)),
        turns: readers.map(|_| Turns::new(workers)),
    };
    job.on_workers(readers.unwrap_or(workers), || {
        side_by_side(&surveyor.all_running, |running| surveyor.run(running))?;
        surveyor.deliver(surveyor.pipeline.finish()?)
    })?;
    Ok(surveyor.all_running.iter().map(Running::outcome).collect())
}

fn volume(job: &Job<'_>, surveys: &[Survey<'_>], share: Share) -> Volume {
    /// No host takes as long over less as a device takes to open.
    const WORTH_A_SAMPLE: u64 = 1 << 30;
    let is_decodable = |survey: &&Survey<'_>| {
        !survey.may_probe() && survey.subject.source().is_some_and(|source| source.chain.may_have_plan())
    };
    let decodable = || surveys.iter().filter(is_decodable);
    let all = surveys.iter().map(Survey::most_bytes).fold(0, u64::saturating_add) / share.count;
    let most = decodable().map(Survey::most_bytes).fold(0, u64::saturating_add) / share.count;
    let mut likely = 0;
    if job.backends().backend == Backend::Auto && most >= WORTH_A_SAMPLE {
        likely = most.min(Population::of(decodable()).likely_bytes() / share.count);
    }
    Volume { all, decodable: Decodable { most, likely } }
}

impl Surveyor<'_> {
    fn run(&self, running: &Running<'_>) -> Result<()> {
        let outcome = match &running.survey.subject {
            Subject::Stored(source) => self.stored(running, source),
            Subject::Host(cells, _) => self.on_host(running, cells),
            Subject::Device(gpu, bytes, cells, ..) => self.on_device(running, gpu, bytes, cells),
        };
        running.known_empty.forget();
        running.absorb(outcome)
    }

    /// Takes in what the device has finished, and fails if the survey is over.
    pub fn tick(&self, running: &Running<'_>) -> Result<()> {
        self.deliver(self.pipeline.collect()?)?;
        running.ticker.advance(1)?;
        running.failure.lock().clone().map_or(Ok(()), Err)
    }

    fn deliver(&self, answers: Vec<Answered<Question, Tag>>) -> Result<()> {
        if answers.is_empty() {
            return Ok(());
        }
        answers.into_par_iter().try_for_each(|answered| {
            let running = &self.all_running[answered.tag.survey];
            running.absorb(self.take_in(running, answered))
        })
    }

    pub fn take_in(&self, running: &Running<'_>, Answered { tag, answer }: Answered<Question, Tag>) -> Result<()> {
        if let (Some(encoded), Ok(summary)) = (tag.encoded, &answer) {
            running.learn(tag.chunk, encoded, summary);
        }
        running.record(&tag.object, tag.chunk, tag.encoded_bytes, answer.map(Finding::from))?;
        self.release(running, tag.object)
    }

    pub fn release(&self, running: &Running<'_>, object: Pending) -> Result<()> {
        let Some(mut judged) = Arc::into_inner(object).map(Mutex::into_inner) else { return Ok(()) };
        if let Ok(verdicts) = &mut judged.verdicts {
            verdicts.sort_unstable_by_key(|verdict| verdict.chunk);
        }
        (self.visit)(running.position, judged)
    }
}

impl<'a> Running<'a> {
    fn new(job: &'a Job<'a>, position: usize, survey: &'a Survey<'a>) -> Self {
        let chunks = survey.subject.grid().touching(&survey.region).cells();
        let ticker = job.ticker(survey.subject.path(), chunks);
        Self { position, survey, known_empty: Blanks::default(), ticker, failure: Mutex::default() }
    }

    /// Asking the survey's question of a chunk's judged cells.
    pub fn work(&self, object: &Pending, chunk: u64, piece: Region, encoded_bytes: u64) -> Assignment<Question, Tag> {
        let tag = Tag { survey: self.position, object: object.clone(), chunk, encoded_bytes, encoded: None };
        Assignment { operation: self.survey.question.clone(), detail: piece.start(), piece, tag }
    }

    /// Remembers a chunk if it is empty.
    fn learn(&self, chunk: u64, encoded: Vec<u8>, summary: &Summary) {
        if !self.survey.question.is_settled_by(summary) {
            return;
        }
        let Some(source) = self.survey.subject.source() else { return };
        let (stored_shape, region, _) = source.chunk_layout(chunk);
        let piece = self.survey.clip(chunk).relative_to(&region.start());
        let finding = summary.clone();
        self.known_empty.learn(Blank { encoded, stored_shape, piece, is_uniform: summary.all_fill, finding });
    }

    /// Keeps a failure to its own array, unless it ends the job.
    fn absorb(&self, outcome: Result<()>) -> Result<()> {
        match outcome {
            Err(error) if !error.ends_job() => {
                self.failure.lock().get_or_insert(error);
                Ok(())
            }
            other => other,
        }
    }

    fn outcome(&self) -> Result<()> {
        match self.failure.lock().take() {
            Some(error) => Err(error.in_array(self.survey.subject.path())),
            None => Ok(()),
        }
    }

    /// A summary counts from the first cell of the chunk that is judged.
    pub fn record(&self, object: &Pending, chunk: u64, encoded_bytes: u64, finding: Result<Finding>) -> Result<()> {
        let finding = match finding {
            Ok(Finding::Measured(summary)) if summary.bounds.is_some() || summary.steps.is_some() => {
                Arc::unwrap_or_clone(summary).shifted(&self.survey.clip(chunk).start()).into()
            }
            Ok(finding) => finding,
            Err(error) => self.unreadable(chunk, error)?,
        };
        object.lock().add(Verdict { chunk, encoded_bytes, finding });
        Ok(())
    }

    /// Fails if the error is not the chunk's.
    fn unreadable(&self, chunk: u64, error: Error) -> Result<Finding> {
        match self.survey.subject.source() {
            _ if error.ends_job() => Err(error),
            Some(source) if error.is_callers => Err(source.blame(chunk, error)),
            Some(source) if error.key().is_none() => Ok(Finding::Unreadable(source.blame(chunk, error).into())),
            _ => Ok(Finding::Unreadable(error.into())),
        }
    }
}
