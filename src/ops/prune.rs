//! Removing the chunks whose absence changes no bit.

use std::collections::{BTreeMap, HashSet};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::job::{Hooks, Job};
use super::report::PerArray;
use super::scan::survey::{JudgedObject, Survey, Verdict};
use super::share::{Part, Partial};
use super::{Run, Scanner, Skipped};
use crate::element::{Class, Depth, EmptyRule, Judge, Scalar};
use crate::error::{Error, Result, Sent, bail};
use crate::store::{Location, Span, Stamp, Writable, coalesce};
use crate::zarr::{Listed, Node, ZarrArray, ZarrFormat};

/// What S3 deletes in one request. The metadata is checked again before each batch.
const REMOVAL_BATCH: usize = 1000;

/// What to prune.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PruneOptions {
    /// The paths of the arrays or groups to prune. With none, the whole store is.
    pub arrays: Vec<String>,
    /// What counts as missing. Whatever it is, only chunks of nothing but the fill value go.
    pub empty: EmptyRule,
    /// Reports the same numbers and changes nothing.
    pub dry_run: bool,
    /// Lets any real NaN match a NaN fill value. This is the one case where a prune may change bits.
    pub any_nan: bool,
    /// Progress and cancellation.
    pub hooks: Hooks,
}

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

/// Empty chunks that were kept for one reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Kept {
    /// The reason.
    pub reason: KeptReason,
    /// How many.
    pub chunks: u64,
    /// The reason in words, and what would free them. The wording may change.
    pub advice: String,
}

/// Why removing an empty chunk was not safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum KeptReason {
    /// It would read as another value.
    OtherFill,
    /// The array has no fill value, so readers may give anything for an absent chunk.
    NullFill,
    /// It holds NaN with other bits than the fill value's.
    OtherNan,
    /// Its object changed after it was judged.
    Changed,
    /// Its object is a symbolic link, is the target of one, or is reached through one.
    Linked,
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
        let job = Job::new(self, &options.hooks);
        let (store, hierarchy) = job.open(&store.into(), &options.arrays)?;
        let writable = store.writable()?;
        let mut failures = Vec::new();
        let mut outcome = PerArray::collect(&store, &hierarchy, |array| {
            array.node.require_one_meaning(&*store)?;
            let judge = job.judge(array, options.empty)?;
            let prune = Prune {
                array,
                judge: &judge,
                options,
                store: writable,
                count: Mutex::default(),
                doomed: Mutex::default(),
            };
            let mut count = job.shared(&array.node.path, None, |part| prune.run(&job, part))?;
            if !options.dry_run && !job.is_worker() {
                let tidied = writable.tidy(&array.node.path, &|folder| array.may_hold_chunks(folder));
                tidied.unwrap_or_else(|error| job.meter.warn(format!("cannot tidy {:?}: {error}", array.node.path)));
            }
            failures.extend(count.failure().map(|error| error.in_array(&array.node.path)));
            Ok(count.into_report(array))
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
    kept: BTreeMap<KeptReason, u64>,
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
        other.kept.into_iter().for_each(|(reason, chunks)| self.keep(reason, chunks));
        self.failures += other.failures;
        self.first_failure =
            self.first_failure.take().into_iter().chain(other.first_failure).min_by(|a, b| a.0.key().cmp(&b.0.key()));
    }
}

impl Count {
    fn keep(&mut self, reason: KeptReason, chunks: u64) {
        *self.kept.entry(reason).or_default() += chunks;
    }

    fn fail(&mut self, error: Error) {
        self.merge(Self { failures: 1, first_failure: Some(Sent(error)), ..Self::default() });
    }

    /// Counts a change that was made, or that was given up because the object had changed.
    fn settle(&mut self, change: &Change, is_made: bool) {
        if !is_made {
            return self.keep(KeptReason::Changed, change.chunks);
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

    fn into_report(self, array: &ZarrArray) -> ArrayPruned {
        let kept =
            self.kept.iter().map(|(&reason, &chunks)| Kept { reason, chunks, advice: advice(reason, array) }).collect();
        ArrayPruned { path: array.node.path.clone(), kept_empty: self.kept.values().sum(), kept, ..self.done }
    }
}

fn advice(reason: KeptReason, array: &ZarrArray) -> String {
    let convert = if array.node.format == ZarrFormat::V2 { "--zarr-format 3 " } else { "" };
    let new_fill = if array.node.cf_markers(array.data_type).is_empty() { "VALUE" } else { "masked" };
    let rechunk = format!("`chunkscan rechunk {convert}--fill-value {new_fill}` writes a copy without them");
    match reason {
        KeptReason::OtherFill => format!(
            "they would read as the fill value {}; {rechunk}",
            Scalar::from_bits(array.fill.unwrap_or(0), array.data_type)
        ),
        KeptReason::NullFill => format!("the fill value is null, so an absent chunk is undefined; {rechunk}"),
        KeptReason::OtherNan => "they hold a NaN with other bits than the fill value's; --any-nan removes them".into(),
        KeptReason::Changed => "they changed after they were judged; prune again when nobody is writing".into(),
        KeptReason::Linked => {
            "symbolic links share them with other places; prune those directly, or rechunk into a copy without links"
                .into()
        }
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
    array: &'a ZarrArray,
    judge: &'a Judge,
    options: &'a PruneOptions,
    store: &'a dyn Writable,
    count: Mutex<Count>,
    /// Objects waiting to be removed together.
    doomed: Mutex<Vec<Change>>,
}

impl Prune<'_> {
    fn run(&self, job: &Job<'_>, part: Part) -> Result<Count> {
        let survey =
            Survey { job, array: self.array, judge: self.judge, depth: Depth::Emptiness, shortcuts: true, part };
        let outcome = survey
            .run(&|object| self.object(object))
            .and_then(|()| self.remove(std::mem::take(&mut self.doomed.lock())));
        let mut count = std::mem::take(&mut *self.count.lock());
        match outcome {
            Err(error) if error.ends_job() => return Err(error),
            // What was removed before it stopped is still reported.
            Err(error) => count.fail(error),
            Ok(()) => {}
        }
        Ok(count)
    }

    /// Why an empty chunk must stay, if it must.
    fn obstacle(&self, verdict: &Verdict) -> Option<KeptReason> {
        let data_type = self.array.data_type;
        match self.array.fill {
            _ if verdict.summary.all_fill => None,
            None => Some(KeptReason::NullFill),
            Some(fill) if verdict.summary.all_nan && data_type.class() == Class::Float && data_type.is_nan(fill) => {
                Some(KeptReason::OtherNan).filter(|_| !self.options.any_nan)
            }
            Some(_) => Some(KeptReason::OtherFill),
        }
    }

    fn object(&self, JudgedObject { index, stamp, verdicts }: JudgedObject) -> Result<()> {
        let verdicts = verdicts.map_err(|error| self.count.lock().fail(error)).unwrap_or_default();
        let mut prunable = Vec::new();
        for verdict in verdicts.iter().filter(|verdict| !verdict.summary.has_data) {
            match self.obstacle(verdict) {
                Some(reason) => self.count.lock().keep(reason, 1),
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
            is_whole: prunable.len() == verdicts.len(),
        };
        if self.store.is_linked(&change.key).map_err(|error| error.at(&change.key))? {
            self.count.lock().keep(KeptReason::Linked, change.chunks);
        } else if self.options.dry_run {
            self.count.lock().settle(&change, true);
        } else if change.is_whole {
            let mut doomed = self.doomed.lock();
            doomed.push(change);
            let batch = if doomed.len() >= REMOVAL_BATCH { std::mem::take(&mut *doomed) } else { Vec::new() };
            drop(doomed);
            self.remove(batch)?;
        } else {
            let is_made = self.rewrite(index, &change, &prunable.iter().map(|verdict| verdict.chunk).collect());
            let is_made = is_made.map_err(|error| error.at(&change.key))?;
            self.count.lock().settle(&change, is_made);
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
                    Ok(is_made) => self.count.lock().settle(change, is_made),
                    Err(error) => self.count.lock().fail(error),
                }
            }
        }
        Ok(())
    }

    /// Replaces a shard by one without `dropped`. False if it has changed since it was judged.
    fn rewrite(&self, index: Vec<u64>, change: &Change, dropped: &HashSet<u64>) -> Result<bool> {
        let listed = Listed { index, stamp: Some(change.stamp.clone()) };
        let Some(object) = self.array.open_listed(&listed)?.filter(|object| *object.stamp() == change.stamp) else {
            return Ok(false);
        };
        let Some(parts) = self.array.shard_without(&listed.index, object, &|chunk| !dropped.contains(&chunk))? else {
            return Ok(false);
        };
        let mut draft = self.store.draft(&change.key, Some(&change.stamp))?;
        for group in coalesce(&parts, |part| part, u64::MAX, self.array.store.access().granule) {
            Span::fetch_together(group.iter())?.iter().try_for_each(|part| part.copy_to(&mut draft))?;
        }
        self.require_same_metadata()?;
        draft.commit()
    }

    /// An append turns overhang into cells, and a new fill value changes what absence means.
    fn require_same_metadata(&self) -> Result<()> {
        let node = &self.array.node;
        if Node::read(&*self.array.store, &node.path)?.as_ref() != Some(node) {
            bail!(
                Refused,
                "the array's metadata changed during the prune, which has stopped; nobody may write meanwhile"
            );
        }
        Ok(())
    }
}
