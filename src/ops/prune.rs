//! Removing the chunks whose absence changes no bit.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::kept::{KeptCounts, obstacle};
use super::{Kept, KeptReason, Run, Scanner, Skipped};
use crate::element::{EmptyRule, Measures, Question};
use crate::engine::Selection;
use crate::engine::coordinates::Coordinates;
use crate::engine::job::{Hooks, Job};
use crate::engine::report::PerArray;
use crate::engine::share::{Partial, Share};
use crate::engine::survey::{Finding, Judged, Subject, Survey, side_by_side, survey};
use crate::error::{Error, ErrorKind, Result, Sent, bail};
use crate::format::zarr::ZarrArray;
use crate::setters::setters;
use crate::source::Source;
use crate::store::{Location, ReadOnly, Span, Stamp, Writable, coalesce};

/// What S3 deletes in one request. The metadata is checked again before each batch.
const REMOVAL_BATCH: usize = 1000;

/// What to prune.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PruneOptions {
    /// The paths of the arrays or groups to prune. With none, the whole store is.
    pub arrays: Vec<String>,
    /// The part of each array to prune. Only chunks that lie wholly inside it go.
    pub selection: Selection,
    /// What counts as missing. Whatever it is, only chunks of nothing but the fill value go.
    pub empty: EmptyRule,
    /// Reports the same numbers and changes nothing.
    pub dry_run: bool,
    /// Lets any real NaN match a NaN fill value. This is the one case where a prune may change bits.
    pub any_nan: bool,
    /// Progress and cancellation.
    pub hooks: Hooks,
}

setters!(PruneOptions {
    arrays: each(impl IntoIterator<Item = impl Into<String>>),
    selection: (Selection),
    empty: (EmptyRule),
    dry_run: (bool),
    any_nan: (bool),
    hooks: (Hooks),
});

/// The result of a prune. It serialises to the JSON of `chunkscan prune --json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PruneReport {
    /// The arrays that were pruned, also those with an object in `errors`.
    pub arrays: Vec<ArrayPruned>,
    /// The arrays whose type is not numeric.
    pub skipped: Vec<Skipped>,
    /// One for each array that could not be pruned in full.
    pub errors: Vec<Error>,
    /// Whether nothing was changed.
    pub dry_run: bool,
    /// The backend, the warnings and the cost.
    #[serde(flatten)]
    pub run: Run,
}

/// What a prune did to one array.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ArrayPruned {
    /// Its path in the store.
    pub path: String,
    /// The chunks removed.
    pub removed: u64,
    /// Their encoded size.
    pub removed_bytes: u64,
    /// The files or keys removed whole.
    pub removed_objects: u64,
    /// The shards replaced by smaller ones.
    pub rewritten_shards: u64,
    /// The chunks that are stored and empty, and were not removed.
    pub kept_empty: u64,
    /// Why those were kept.
    #[serde(skip_deserializing)]
    pub kept: Vec<Kept>,
}

impl Scanner {
    /// Removes every stored chunk that is empty and holds nothing but the fill value, so every read gives the same bits.
    ///
    /// Nobody else may write to the store meanwhile. If the prune is killed, the store reads the same, and a second one finishes the job.
    ///
    /// # Errors
    /// If there is no such store, it is read-only, the device fails or the prune is cancelled.
    /// An unreadable object is left alone and is in [`PruneReport::errors`].
    pub fn prune(&self, store: impl Into<Location>, options: &PruneOptions) -> Result<PruneReport> {
        let (job, location) = (Job::new(self, &options.hooks), store.into());
        let dataset = job.open(&location, &options.arrays)?;
        if !dataset.format.is_zarr() {
            bail!(
                Refused,
                "{location} is a file, which is never changed; `chunkscan rechunk` writes a Zarr store without the empty chunks"
            );
        }
        let (hierarchy, regions) =
            (dataset.format.as_zarr()?, options.selection.regions(&Coordinates::new(&job, &dataset))?);
        let store = match hierarchy.store.writable() {
            Err(refusal) if options.dry_run && hierarchy.store.access().lists => {
                job.meter.warn(format!("a real prune would be refused: {refusal}"));
                &ReadOnly
            }
            store => store?,
        };
        let prunes = PerArray::each(&job, &dataset, |variable| {
            let array = Arc::new(hierarchy.array(&variable.path)?);
            array.node.require_one_meaning(&*array.store)?;
            let question =
                Arc::new(Question { judge: job.judge(&array.masking(), options.empty)?, measures: Measures::FLAGS });
            let survey = Survey {
                subject: Subject::Stored(array.clone()),
                question,
                region: regions.of(variable)?,
                shortcuts: true,
            };
            Ok(Prune { array, survey, options, store, count: Mutex::default(), doomed: Mutex::default() })
        })?;
        let mut failures = Vec::new();
        let mut outcome = prunes.then(|prunes| {
            let paths: Vec<_> = prunes.iter().map(|prune| prune.survey.subject.path()).collect();
            let counts = job.shared_each(&paths, None, |share| run_all(&job, &prunes, share))?;
            let report = |(Prune { array, .. }, count): (&Prune<'_>, Result<Count>)| {
                let (path, mut count) =
                    (&array.variable.path, count.map_err(|error| error.in_array(&array.variable.path))?);
                if !options.dry_run && !job.is_worker() {
                    let tidied = store.tidy(path, &|folder| array.may_hold_chunks(folder));
                    tidied.unwrap_or_else(|error| job.meter.warn(format!("cannot tidy {path:?}: {error}")));
                }
                failures.extend(count.failure().map(|error| error.in_array(path)));
                let kept = count.kept.explained(&job, &(array.clone() as Arc<dyn Source>));
                Ok(ArrayPruned {
                    path: path.clone(),
                    kept_empty: kept.iter().map(|it| it.chunks).sum(),
                    kept,
                    ..count.done
                })
            };
            Ok(prunes.iter().zip(counts).map(report).collect())
        })?;
        outcome.errors.extend(failures);
        Ok(PruneReport {
            arrays: outcome.arrays,
            skipped: outcome.skipped,
            errors: outcome.errors,
            dry_run: options.dry_run,
            run: job.finish(),
        })
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Count {
    done: ArrayPruned,
    kept: KeptCounts,
    /// How many objects failed, and the first failure by key.
    failures: u64,
    first_failure: Option<Sent>,
}

impl Partial for Count {
    fn merge(&mut self, other: Self) {
        self.done.removed += other.done.removed;
        self.done.removed_bytes += other.done.removed_bytes;
        self.done.removed_objects += other.done.removed_objects;
        self.done.rewritten_shards += other.done.rewritten_shards;
        self.kept.merge(other.kept);
        self.failures += other.failures;
        self.first_failure =
            self.first_failure.take().into_iter().chain(other.first_failure).min_by(|a, b| a.0.key().cmp(&b.0.key()));
    }
}

impl Count {
    fn fail(&mut self, error: Error) {
        self.merge(Self { failures: 1, first_failure: Some(Sent(error)), ..Self::default() });
    }

    /// Counts a change that was made, or that was given up for a reason.
    fn settle(&mut self, change: &Change, obstacle: Option<KeptReason>) {
        if let Some(reason) = obstacle {
            return self.kept.add(reason, change.chunks);
        }
        self.done.removed += change.chunks;
        self.done.removed_bytes += change.bytes;
        *if change.is_whole { &mut self.done.removed_objects } else { &mut self.done.rewritten_shards } += 1;
    }

    fn failure(&mut self) -> Option<Error> {
        let error = self.first_failure.take()?.0;
        Some(if self.failures > 1 {
            error.during(format_args!("the first of {} failures", self.failures))
        } else {
            error
        })
    }
}

/// The removal of some or all chunks of one object.
struct Change {
    key: String,
    stamp: Stamp,
    chunks: u64,
    bytes: u64,
    is_whole: bool,
}

struct Prune<'a> {
    array: Arc<ZarrArray>,
    survey: Survey<'a>,
    options: &'a PruneOptions,
    store: &'a dyn Writable,
    count: Mutex<Count>,
    /// Objects waiting to be removed together.
    doomed: Mutex<Vec<Change>>,
}

fn run_all(job: &Job<'_>, prunes: &[Prune<'_>], share: Share) -> Result<Vec<Result<Count>>> {
    let surveys: Vec<_> = prunes.iter().map(|prune| prune.survey.clone()).collect();
    let outcomes = survey(job, &surveys, share, &|position, judged| prunes[position].object(judged))?;
    let ended: Vec<_> = prunes.iter().zip(outcomes).collect();
    job.on_workers(job.workers_for(prunes.iter().map(|prune| prune.array.access), 0), || {
        side_by_side(&ended, |(prune, outcome)| {
            match outcome.clone().and_then(|()| prune.remove(std::mem::take(&mut prune.doomed.lock()))) {
                // What was removed before it stopped is still reported.
                Err(error) if !error.ends_job() => prune.count.lock().fail(error),
                other => return other,
            }
            Ok(())
        })
    })?;
    Ok(prunes.iter().map(|prune| Ok(std::mem::take(&mut *prune.count.lock()))).collect())
}

impl Prune<'_> {
    fn object(&self, judged: Judged) -> Result<()> {
        // An object with any damage is left alone.
        let (Ok(verdicts), Some((index, stamp))) =
            (judged.all_readable().map_err(|error| self.count.lock().fail(error)), judged.object.clone())
        else {
            return Ok(());
        };
        let mut prunable = Vec::new();
        for verdict in verdicts {
            let Finding::Measured(summary) = &verdict.finding else { continue };
            match obstacle(&self.survey, verdict.chunk, summary) {
                _ if summary.has_data => {}
                Some(KeptReason::OtherNan) if self.options.any_nan => prunable.push(verdict),
                Some(reason) => self.count.lock().kept.add_chunk(reason, verdict.chunk),
                None => prunable.push(verdict),
            }
        }
        if prunable.is_empty() {
            return Ok(());
        }
        let bytes = prunable.iter().map(|verdict| verdict.encoded_bytes).sum();
        let change = Change {
            key: self.array.key(&index),
            stamp,
            chunks: prunable.len() as u64,
            bytes,
            is_whole: prunable.len() == verdicts.len() && !judged.has_others,
        };
        if self.store.is_linked(&change.key).map_err(|error| error.at(&change.key))? {
            self.count.lock().kept.add(KeptReason::Linked, change.chunks);
        } else if self.options.dry_run && (change.is_whole || !self.array.shards_may_grow()) {
            self.count.lock().settle(&change, None);
        } else if change.is_whole {
            let mut doomed = self.doomed.lock();
            doomed.push(change);
            let batch = if doomed.len() >= REMOVAL_BATCH { std::mem::take(&mut *doomed) } else { Vec::new() };
            drop(doomed);
            self.remove(batch)?;
        } else {
            let dropped = prunable.iter().map(|verdict| verdict.chunk).collect();
            let is_local_to_it = |error: &Error| !error.ends_job() && error.kind() != ErrorKind::Refused;
            let mut outcome = self.rewrite(&index, &change, &dropped);
            if outcome.as_ref().is_err_and(is_local_to_it) {
                // On a full disk, the objects that wait to go may make room for it.
                let waiting = std::mem::take(&mut *self.doomed.lock());
                if !waiting.is_empty() {
                    self.remove(waiting)?;
                    outcome = self.rewrite(&index, &change, &dropped);
                }
            }
            match outcome {
                Ok(obstacle) => self.count.lock().settle(&change, obstacle),
                Err(error) if is_local_to_it(&error) => self.count.lock().fail(error.at(&change.key)),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn remove(&self, batch: Vec<Change>) -> Result<()> {
        if !batch.is_empty() {
            self.require_same_metadata()?;
            let removed = self
                .store
                .remove(&batch.iter().map(|change| (change.key.as_str(), &change.stamp)).collect::<Vec<_>>())?;
            for (change, outcome) in batch.iter().zip(removed) {
                match outcome {
                    Ok(is_gone) => self.count.lock().settle(change, (!is_gone).then_some(KeptReason::Changed)),
                    Err(error) => self.count.lock().fail(error),
                }
            }
        }
        Ok(())
    }

    /// Replaces a shard by one without `dropped`. Returns why not, if it does not.
    fn rewrite(&self, index: &[u64], change: &Change, dropped: &HashSet<u64>) -> Result<Option<KeptReason>> {
        // A bucket's reads are held to the stamp, and a file has its own once it is open.
        let held_to = (!self.array.store.access().is_local).then(|| change.stamp.clone());
        let object = self.array.store.open(&change.key, held_to)?;
        let Some(object) = object.filter(|object| *object.stamp() == change.stamp) else {
            return Ok(Some(KeptReason::Changed));
        };
        let Some(parts) = self
            .array
            .walk_shard(index, Span::whole(object), &mut |chunk, span| (!dropped.contains(&chunk)).then_some(span))?
        else {
            return Ok(Some(KeptReason::Changed));
        };
        if parts.iter().map(Span::len).sum::<u64>() > change.stamp.size {
            return Ok(Some(KeptReason::NoGain));
        }
        if self.options.dry_run {
            return Ok(None);
        }
        let mut draft = self.store.draft(&change.key, Some(&change.stamp))?;
        for group in coalesce(&parts, |part| part, u64::MAX, self.array.store.access().granule) {
            Span::fetch_together(group.iter())?.iter().try_for_each(|part| part.copy_to(&mut draft))?;
        }
        self.require_same_metadata()?;
        Ok((!draft.commit()?).then_some(KeptReason::Changed))
    }

    /// An append turns overhang into cells, and a new fill value changes what absence means.
    fn require_same_metadata(&self) -> Result<()> {
        self.array.node.require_unchanged(&*self.array.store)
    }
}
