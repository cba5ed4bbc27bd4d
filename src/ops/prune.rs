//! Removing the chunks whose absence changes no bit.

use std::collections::{BTreeMap, HashSet};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::job::{Hooks, Job};
use super::rechunk::own_marker;
use super::report::PerArray;
use super::scan::survey::{JudgedObject, Survey, Verdict};
use super::share::{Part, Partial};
use super::{Run, Scanner, Skipped};
use crate::buffer::Buffer;
use crate::cpu;
use crate::element::{Class, DataType, Depth, EmptyRule, Judge, Scalar};
use crate::error::{Error, ErrorKind, Result, Sent};
use crate::store::{Location, Span, Stamp, Writable, coalesce};
use crate::zarr::codec::Scratch;
use crate::zarr::{ChunkReader, ZarrArray, ZarrFormat};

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
    /// Its shard would be larger without it.
    NoGain,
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
            let judge = job.judge(&array.masking(), options.empty)?;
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
            Ok(count.into_report(&job, array))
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
    /// The first chunk that only another fill value would free.
    example: Option<u64>,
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
        self.example = self.example.into_iter().chain(other.example).min();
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

    /// Counts a change that was made, or that was given up for a reason.
    fn settle(&mut self, change: &Change, obstacle: Option<KeptReason>) {
        if let Some(reason) = obstacle {
            return self.keep(reason, change.chunks);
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

    fn into_report(self, job: &Job<'_>, array: &ZarrArray) -> ArrayPruned {
        let remedy = self.example.map(|chunk| remedy(job, array, chunk)).unwrap_or_default();
        let kept = |(&reason, &chunks)| Kept { reason, chunks, advice: advice(reason, array, &remedy) };
        let kept = self.kept.iter().map(kept).collect();
        ArrayPruned { path: array.node.path.clone(), kept_empty: self.kept.values().sum(), kept, ..self.done }
    }
}

/// The command that frees chunks like `example`, which depends on what they really hold.
fn remedy(job: &Job<'_>, array: &ZarrArray, example: u64) -> String {
    let (mut encoded, mut scratch) = (Buffer::default(), Scratch::default());
    let decoded = ChunkReader::on_demand(array).read_stored(example, &mut encoded, &mut scratch, &job.meter);
    let uniform = decoded.ok().and_then(|chunk| {
        let first = DataType::bits_in(&chunk.bytes[..array.data_type.size()]);
        let judge = Judge::new(array.data_type, [first], Some(first)).ok()?;
        cpu::reduce(chunk.bytes, &chunk.cells, &judge, Depth::Emptiness).all_fill.then_some(first)
    });
    let masking = array.masking();
    let convert = if array.node.format == ZarrFormat::V2 { "--zarr-format 3 " } else { "" };
    let is_masked = |bits| !array.node.cf_markers(array.data_type).is_empty() && own_marker(array) == Some(bits);
    match uniform.map(|bits| (bits, Scalar::from_bits(bits, masking.data_type))) {
        Some((bits, _)) if is_masked(bits) && !array.node.is_coordinate() => {
            format!("`chunkscan rechunk {convert}--fill-value masked` writes a copy without them")
        }
        Some((bits, value)) if masking.bits(value) == Some(bits) && !array.data_type.is_odd_nan(bits) => {
            let value = value.to_string().replace(['(', ')'], "");
            format!(
                "`chunkscan rechunk {convert}--fill-value {value}`, with this array as its store, writes a copy without them"
            )
        }
        _ => "no fill value can stand for what they hold".into(),
    }
}

fn advice(reason: KeptReason, array: &ZarrArray, rechunk: &str) -> String {
    match reason {
        KeptReason::OtherFill => format!(
            "they would read as the fill value {}; {rechunk}",
            Scalar::from_bits(array.background(), array.masking().data_type)
        ),
        KeptReason::NullFill => format!("the fill value is null, so an absent chunk is undefined; {rechunk}"),
        KeptReason::OtherNan => "they hold a NaN with other bits than the fill value's; --any-nan removes them".into(),
        KeptReason::Changed => "they changed after they were judged; prune again when nobody is writing".into(),
        KeptReason::Linked => {
            "symbolic links share them with other places; `chunkscan rechunk` writes a copy without them".into()
        }
        KeptReason::NoGain => {
            "their shard would grow without them; `chunkscan rechunk` writes a copy without them".into()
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
        if let Err(error) = &verdicts
            && error.ends_job()
        {
            return Err(error.clone());
        }
        let verdicts = verdicts.map_err(|error| self.count.lock().fail(error)).unwrap_or_default();
        let mut prunable = Vec::new();
        for verdict in verdicts.iter().filter(|verdict| !verdict.summary.has_data) {
            match self.obstacle(verdict) {
                Some(reason) => {
                    let needs_new_fill = matches!(reason, KeptReason::OtherFill | KeptReason::NullFill);
                    let example = needs_new_fill.then_some(verdict.chunk);
                    self.count.lock().merge(Count { kept: [(reason, 1)].into(), example, ..Count::default() });
                }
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
        let Some(parts) = self.array.shard_without(index, object, &|chunk| !dropped.contains(&chunk))? else {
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
