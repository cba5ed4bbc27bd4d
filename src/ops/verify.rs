//! Finding every damaged chunk.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Run, Scanner, Skipped};
use crate::element::{EmptyRule, Measures, Question};
use crate::engine::Selection;
use crate::engine::coordinates::Coordinates;
use crate::engine::executor::{Partial, Share};
use crate::engine::job::{Hooks, Job};
use crate::engine::report::PerArray;
use crate::engine::survey::{Finding, Judged, Subject, Survey, survey};
use crate::error::{Error, Result};
use crate::format::Dataset;
use crate::setters::setters;
use crate::source::Source;
use crate::store::{Location, is_within};

/// What to verify.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct VerifyOptions {
    /// The paths of the arrays or groups to verify. With none, the whole store is.
    pub arrays: Vec<String>,
    /// Only the chunks that overlap it are read.
    pub selection: Selection,
    /// Progress and cancellation.
    pub hooks: Hooks,
}

setters!(VerifyOptions { arrays: each(impl IntoIterator<Item = impl Into<String>>), selection: (Selection), hooks: (Hooks) });

/// The result of a verification. It serialises to the JSON of `chunkscan verify --json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct VerifyReport {
    /// The arrays that were read, damaged or not.
    pub arrays: Vec<ArrayVerified>,
    /// The arrays whose cells cannot be decoded, such as text.
    pub skipped: Vec<Skipped>,
    /// One for each array whose metadata or listing failed, and for each damaged entry of a zip file that is no chunk.
    pub errors: Vec<Error>,
    /// The backend, the warnings and the cost.
    #[serde(flatten)]
    pub run: Run,
}

impl VerifyReport {
    /// Whether no chunk is damaged and no array failed.
    pub fn is_sound(&self) -> bool {
        self.errors.is_empty() && self.arrays.iter().all(|array| array.damaged.is_empty())
    }
}

/// What a verification found in one array.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ArrayVerified {
    /// Its path in the store.
    pub path: String,
    /// The stored chunks that were tried, the damaged too. A shard that is unreadable as a whole counts as one.
    pub checked: u64,
    /// Without a checksum, a flipped bit that still decodes goes unnoticed.
    pub has_checksum: bool,
    /// In C order.
    pub damaged: Vec<DamagedChunk>,
}

/// A chunk or a shard that cannot be read or decoded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DamagedChunk {
    /// The object that holds it, relative to the store.
    pub key: String,
    /// Its index in the grid of chunks, or `None` if a whole shard is unreadable.
    pub index: Option<Vec<u64>>,
    /// What is wrong with it. The wording may change.
    pub reason: String,
}

#[derive(Default, Serialize, Deserialize)]
struct Checks {
    checked: u64,
    /// Each with the number of its first chunk.
    damaged: Vec<(u64, DamagedChunk)>,
}

impl Partial for Checks {
    fn merge(&mut self, other: Self) {
        self.checked += other.checked;
        self.damaged.extend(other.damaged);
    }
}

impl Checks {
    fn of(source: &dyn Source, Judged { object, verdicts, .. }: Judged) -> Self {
        let object = object.map(|object| object.index).unwrap_or_default();
        let damaged =
            |index, error: Error| DamagedChunk { key: source.key(&object), index, reason: error.cause().to_owned() };
        match verdicts {
            Ok(verdicts) => Self {
                checked: verdicts.len() as u64,
                damaged: Vec::from_iter(verdicts.into_iter().filter_map(|verdict| match verdict.finding {
                    Finding::Unreadable(error) => {
                        Some((verdict.chunk, damaged(Some(source.chunks.index(verdict.chunk)), *error)))
                    }
                    _ => None,
                })),
            },
            Err(error) => {
                let first = source.chunks.touching(&source.objects.region(&object)).start();
                Self {
                    checked: 1,
                    damaged: vec![(
                        source.chunks.number(&first),
                        damaged((!source.is_sharded).then_some(first), error),
                    )],
                }
            }
        }
    }
}

impl Scanner {
    /// Decodes every stored chunk, and goes on past damage.
    ///
    /// # Errors
    /// If there is no such store, the selection fits no array, the device fails or the job is cancelled.
    /// Damage is no error: see [`VerifyReport::is_sound`].
    pub fn verify(&self, store: impl Into<Location>, options: &VerifyOptions) -> Result<VerifyReport> {
        let job = Job::new(self, &options.hooks);
        let dataset = job.open(&store.into(), &options.arrays)?;
        let regions = options.selection.regions(&Coordinates::new(&job, &dataset))?;
        let mut surveys = PerArray::open(&job, &dataset, |source| {
            // A count needs every cell, which rules out probes.
            let question = Question {
                judge: source.masking().judge(EmptyRule::Fill)?,
                measures: Measures { count: true, ..Measures::FLAGS },
            };
            let region = regions.of(&source.variable)?;
            Ok((
                source.clone(),
                Survey { subject: Subject::Stored(source), question: Arc::new(question), region, shortcuts: true },
            ))
        })?;
        surveys.skip_undecodable(&dataset);
        let PerArray { arrays, skipped, mut errors } = surveys.then(|arrays| {
            let (sources, surveys): (Vec<_>, Vec<_>) = arrays.into_iter().unzip();
            let paths: Vec<_> = surveys.iter().map(|survey| survey.subject.path()).collect();
            let checks = job.shared(&paths, |share| check(&job, &sources, &surveys, share))?;
            let report = |(source, checks): (&Arc<dyn Source>, Result<Checks>)| {
                let Checks { checked, mut damaged } = checks.map_err(|error| error.in_array(&source.variable.path))?;
                damaged.sort_by_key(|(number, _)| *number);
                let damaged = damaged.into_iter().map(|(_, chunk)| chunk).collect();
                Ok(ArrayVerified {
                    path: source.variable.path.clone(),
                    checked,
                    has_checksum: source.has_checksum(),
                    damaged,
                })
            };
            Ok(sources.iter().zip(checks).map(report).collect())
        })?;
        if options.arrays.is_empty() && options.selection.is_all() {
            errors.extend(audit(&job, &dataset)?);
        }
        Ok(VerifyReport { arrays, skipped, errors, run: job.finish() })
    }
}

fn audit(job: &Job<'_>, dataset: &Dataset) -> Result<Vec<Error>> {
    let errors = job.on_workers_for(dataset.access, || dataset.format.audit(&|| job.proceed()))?;
    let in_its_array = |error: Error| {
        let owner = dataset.arrays.iter().find(|array| error.key().is_some_and(|key| is_within(key, &array.path)));
        error.in_array(owner.map_or("", |array| &array.path))
    };
    Ok(errors.into_iter().map(in_its_array).collect())
}

fn check(
    job: &Job<'_>,
    sources: &[Arc<dyn Source>],
    surveys: &[Survey<'_>],
    share: Share,
) -> Result<Vec<Result<Checks>>> {
    let checks: Vec<_> = surveys.iter().map(|_| Mutex::new(Checks::default())).collect();
    let outcomes = survey(job, surveys, share, &|position, judged| {
        let part = Checks::of(&*sources[position], judged);
        checks[position].lock().merge(part);
        Ok(())
    })?;
    Ok(outcomes.into_iter().zip(checks).map(|(outcome, checks)| outcome.map(|()| checks.into_inner())).collect())
}
