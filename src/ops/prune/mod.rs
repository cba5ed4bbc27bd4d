//! Removing the chunks whose absence changes no bit.

mod array;
mod count;

use std::sync::Arc;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use self::array::ArrayPrune;
use self::count::Count;
use super::{Kept, Run, Scanner, Skipped};
use crate::element::EmptyRule;
use crate::engine::Selection;
use crate::engine::coordinates::Coordinates;
use crate::engine::executor::Share;
use crate::engine::job::{Hooks, Job, side_by_side};
use crate::engine::report::PerArray;
use crate::engine::survey::survey;
use crate::error::{Error, Result, bail};
use crate::format::zarr::Hierarchy;
use crate::setters::setters;
use crate::store::{Location, ReadOnly, WriteLock};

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
    /// It keeps out other runs of chunkscan, and no other program may write meanwhile. If the prune is killed, the store reads the same, and a second one finishes the job.
    ///
    /// # Errors
    /// If there is no such store, it is read-only, another run is writing to it, the device fails or the prune is cancelled.
    /// An unreadable object is left alone and is in [`PruneReport::errors`].
    #[tracing::instrument(skip_all)]
    pub fn prune(&self, store: impl Into<Location>, options: &PruneOptions) -> Result<PruneReport> {
        let job = Job::new(self, &options.hooks);
        let location = store.into();
        let dataset = job.open(&location, &options.arrays)?;
        let Some(hierarchy) = dataset.format.zarr() else {
            bail!(
                Refused,
                "{location} is a file, which is never changed; `chunkscan rechunk` writes a Zarr store without the empty chunks"
            );
        };
        let regions = options.selection.regions(&Coordinates::new(&job, &dataset))?;
        let store = match hierarchy.store.writable() {
            Err(refusal) if options.dry_run && hierarchy.store.access().lists => {
                job.meter.warn(format!("a real prune would be refused: {refusal}"));
                &ReadOnly
            }
            store => store?,
        };
        let lock = if options.dry_run { WriteLock::default() } else { job.lock(|| lock(&job, &location, hierarchy))? };
        let prunes = PerArray::each(&job, &dataset, |variable| {
            let array = Arc::new(hierarchy.array(&variable.path)?);
            ArrayPrune::new(&job, array, regions.of(variable)?, store, &lock, options)
        })?;
        let mut failures = Vec::new();
        let mut outcome = prunes.then(|prunes| {
            let paths = prunes.iter().map(ArrayPrune::path).collect_vec();
            let counts = job.shared(&paths, |share| prune_share(&job, &prunes, share))?;
            let mut reports = Vec::new();
            for (prune, count) in prunes.iter().zip(counts) {
                let in_array = |error: Error| error.in_array(prune.path());
                reports.push(count.map_err(in_array).map(|mut count| {
                    failures.extend(count.failure().map(in_array));
                    prune.conclude(&job, count)
                }));
            }
            Ok(reports)
        })?;
        outcome.errors.extend(failures);
        if !options.dry_run {
            for group in &hierarchy.groups {
                if let Err(error) = store.tidy(&group.path, &|_| false) {
                    job.meter.warn(format!("cannot tidy {:?}: {error}", group.path));
                }
            }
        }
        // Letting it go takes a request, which the report counts.
        drop(lock);
        Ok(PruneReport {
            arrays: outcome.arrays,
            skipped: outcome.skipped,
            errors: outcome.errors,
            dry_run: options.dry_run,
            run: job.finish(),
        })
    }
}

fn lock(job: &Job<'_>, location: &Location, hierarchy: &Hierarchy) -> Result<WriteLock> {
    let lock = WriteLock::take(location, &location.enclosing(&job.opener)?, &job.opener)?;
    job.require_no_writer_below(location, hierarchy)?;
    Ok(lock)
}

fn prune_share(job: &Job<'_>, prunes: &[ArrayPrune<'_>], share: Share) -> Result<Vec<Result<Count>>> {
    let surveys = prunes.iter().map(|prune| prune.survey.clone()).collect_vec();
    let outcomes = survey(job, &surveys, share, &|position, judged| prunes[position].take(&judged))?;
    let ended = prunes.iter().zip(outcomes).collect_vec();
    let workers = job.workers_for(surveys.iter().filter_map(|survey| Some(survey.subject.source()?.access)), 0);
    let counts = job.on_workers(workers, || side_by_side(&ended, |(prune, outcome)| prune.finish(outcome.clone())))?;
    Ok(counts.into_iter().map(Ok).collect())
}
