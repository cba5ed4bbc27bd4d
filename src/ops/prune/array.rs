//! Acting on the verdicts for one array: removing objects, and rewriting shards.

use std::collections::HashSet;
use std::sync::Arc;

use itertools::Itertools;
use parking_lot::Mutex;

use super::count::{Change, Count};
use super::{ArrayPruned, PruneOptions};
use crate::element::{Measures, Question};
use crate::engine::job::Job;
use crate::engine::survey::{Finding, Judged, Shortcuts, Subject, Survey, Verdict};
use crate::error::{Error, ErrorKind, Result};
use crate::format::zarr::ZarrArray;
use crate::geometry::Region;
use crate::ops::kept::{KeptReason, obstacle};
use crate::source::Source;
use crate::store::{Expected, Span, Writable, WriteLock, coalesce};

/// What S3 deletes in one request. The metadata is checked again before each batch.
const REMOVAL_BATCH: usize = 1000;

pub(super) struct ArrayPrune<'a> {
    array: Arc<ZarrArray>,
    pub survey: Survey<'a>,
    options: &'a PruneOptions,
    store: &'a dyn Writable,
    lock: &'a WriteLock,
    count: Mutex<Count>,
    /// Objects that are to be removed together.
    waiting: Mutex<Vec<Change>>,
}

impl<'a> ArrayPrune<'a> {
    pub fn new(
        job: &Job<'_>,
        array: Arc<ZarrArray>,
        region: Region,
        store: &'a dyn Writable,
        lock: &'a WriteLock,
        options: &'a PruneOptions,
    ) -> Result<Self> {
        array.node.require_one_meaning(&*array.store)?;
        let question = Question::new(job.judge(&array.masking(), options.empty)?, Measures::FLAGS);
        let survey = Survey {
            subject: Subject::Stored(array.clone()),
            question: Arc::new(question),
            region,
            shortcuts: Shortcuts::All,
        };
        Ok(Self { array, survey, options, store, lock, count: Mutex::default(), waiting: Mutex::default() })
    }

    pub fn path(&self) -> &str {
        &self.array.variable.path
    }

    /// Acts on the verdicts for one object.
    pub fn take(&self, judged: &Judged) -> Result<()> {
        let verdicts = match judged.all_readable() {
            Ok(verdicts) => verdicts,
            // An object with any damage is left alone.
            Err(error) => {
                self.count.lock().fail(error);
                return Ok(());
            }
        };
        let Some(object) = &judged.object else { return Ok(()) };
        let prunable = self.sort_out(verdicts);
        if prunable.is_empty() {
            return Ok(());
        }
        let change = Change {
            key: self.array.key(&object.index),
            stamp: object.stamp.clone(),
            chunks: prunable.len() as u64,
            bytes: prunable.iter().map(|verdict| verdict.encoded_bytes).sum(),
            is_whole: prunable.len() == verdicts.len() && !judged.has_others,
        };
        if self.store.is_linked(&change.key).map_err(|error| error.at(&change.key))? {
            self.count.lock().settle(&change, Some(KeptReason::Linked));
            return Ok(());
        }
        if self.options.dry_run && (change.is_whole || !self.array.shards_may_grow()) {
            self.count.lock().settle(&change, None);
            return Ok(());
        }
        if change.is_whole {
            return self.remove_in_turn(change);
        }
        self.shrink(&object.index, &change, &prunable.iter().map(|verdict| verdict.chunk).collect())
    }

    /// Returns the chunks that can go, and counts the empty ones that must stay.
    fn sort_out<'v>(&self, verdicts: &'v [Verdict]) -> Vec<&'v Verdict> {
        let mut prunable = Vec::new();
        for verdict in verdicts {
            let Finding::Measured(summary) = &verdict.finding else { continue };
            if summary.has_data {
                continue;
            }
            match obstacle(&self.survey, verdict.chunk, summary) {
                None => prunable.push(verdict),
                Some(KeptReason::OtherNan) if self.options.any_nan => prunable.push(verdict),
                Some(reason) => self.count.lock().kept.add_chunk(reason, verdict.chunk),
            }
        }
        prunable
    }

    fn remove_in_turn(&self, change: Change) -> Result<()> {
        let mut waiting = self.waiting.lock();
        waiting.push(change);
        if waiting.len() < REMOVAL_BATCH {
            return Ok(());
        }
        let batch = std::mem::take(&mut *waiting);
        drop(waiting);
        self.remove(&batch)
    }

    fn take_waiting(&self) -> Vec<Change> {
        std::mem::take(&mut *self.waiting.lock())
    }

    fn remove(&self, batch: &[Change]) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        self.require_same_metadata()?;
        let objects = batch.iter().map(|change| (change.key.as_str(), &change.stamp)).collect_vec();
        for (change, outcome) in batch.iter().zip(self.store.remove(&objects)?) {
            match outcome {
                Ok(true) => self.count.lock().settle(change, None),
                Ok(false) => self.count.lock().settle(change, Some(KeptReason::Changed)),
                Err(error) => self.count.lock().fail(error),
            }
        }
        Ok(())
    }

    /// Takes the chunks `dropped` out of a shard. Most failures are of that shard alone.
    fn shrink(&self, index: &[u64], change: &Change, dropped: &HashSet<u64>) -> Result<()> {
        let is_its_own = |error: &Error| !error.ends_job() && error.kind() != ErrorKind::Refused;
        let mut outcome = self.rewrite(index, change, dropped);
        if outcome.as_ref().is_err_and(is_its_own) {
            // On a full disk, the objects that wait to go may make room for it.
            let waiting = self.take_waiting();
            if !waiting.is_empty() {
                self.remove(&waiting)?;
                outcome = self.rewrite(index, change, dropped);
            }
        }
        match outcome {
            Ok(obstacle) => self.count.lock().settle(change, obstacle),
            Err(error) if is_its_own(&error) => self.count.lock().fail(error.at(&change.key)),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Replaces a shard by one without `dropped`. Returns why not, if it does not.
    fn rewrite(&self, index: &[u64], change: &Change, dropped: &HashSet<u64>) -> Result<Option<KeptReason>> {
        let access = self.array.store.access();
        // A bucket's reads are held to the stamp, and a file has its own once it is open.
        let held_to = (!access.is_local).then(|| change.stamp.clone());
        let Some(object) = self.array.store.open(&change.key, held_to)? else { return Ok(Some(KeptReason::Changed)) };
        if !object.stamp().agrees_with(&change.stamp) {
            return Ok(Some(KeptReason::Changed));
        }
        let mut unless_dropped = |chunk, span| (!dropped.contains(&chunk)).then_some(span);
        let Some(parts) = self.array.walk_shard(index, Span::whole(object), &mut unless_dropped)? else {
            return Ok(Some(KeptReason::Changed));
        };
        if parts.iter().map(Span::len).sum::<u64>() > change.stamp.size {
            return Ok(Some(KeptReason::NoGain));
        }
        if self.options.dry_run {
            return Ok(None);
        }
        let mut draft = self.store.draft(&change.key, Expected::Still(change.stamp.clone()))?;
        for group in coalesce(&parts, |part| part, u64::MAX, access.granule) {
            for part in Span::fetch_together(group.iter())? {
                part.copy_to(&mut draft)?;
            }
        }
        self.require_same_metadata()?;
        let is_replaced = draft.commit()?;
        Ok((!is_replaced).then_some(KeptReason::Changed))
    }

    /// An append turns overhang into cells, and a new fill value changes what absence means.
    fn require_same_metadata(&self) -> Result<()> {
        self.array.node.require_unchanged(&*self.array.store)?;
        self.lock.require_held()
    }

    /// Removes what still waits, unless the survey failed. What was removed before a failure is still counted.
    pub fn finish(&self, survey: Result<()>) -> Result<Count> {
        match survey.and_then(|()| self.remove(&self.take_waiting())) {
            Ok(()) => {}
            Err(error) if error.ends_job() => return Err(error),
            Err(error) => self.count.lock().fail(error),
        }
        Ok(std::mem::take(&mut *self.count.lock()))
    }

    /// Clears the folders that are now empty, and says what was done in all.
    pub fn conclude(&self, job: &Job<'_>, count: Count) -> ArrayPruned {
        let path = self.path();
        if !self.options.dry_run
            && let Err(error) = self.store.tidy(path, &|folder| self.array.may_hold_chunks(folder))
        {
            job.meter.warn(format!("cannot tidy {path:?}: {error}"));
        }
        let kept = count.kept.explained(job, &(self.array.clone() as Arc<dyn Source>));
        ArrayPruned { path: path.to_owned(), kept_empty: kept.iter().map(|kept| kept.chunks).sum(), kept, ..count.done }
    }
}
