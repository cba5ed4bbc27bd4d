//! The chunks and shards that a request would give each array of a store.

mod trials;

use serde::Serialize;
pub use trials::Trial;

use super::{Scanner, Skipped};
use crate::convention::Variable;
use crate::engine::Selection;
use crate::engine::job::{Hooks, Job};
use crate::engine::report::PerArray;
use crate::error::{Error, Result};
use crate::format::Compressor;
use crate::setters::setters;
use crate::store::Location;
use crate::view::{self, JoinOptions, Request};
use crate::write::{Plan, PlanOptions};

/// What to plan of a store. A reference to [`PlanOptions`] converts to it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct StorePlanOptions {
    /// The chunks and shards.
    pub plan: PlanOptions,
    /// The paths of the arrays or groups. With none, all are planned.
    pub arrays: Vec<String>,
    /// The part of each array that would be written.
    pub selection: Selection,
    /// The compressors to try on a sample of the planned chunks. Without any, only metadata is read.
    pub trials: Vec<Compressor>,
    /// How a pattern or a list becomes one dataset, and what is unpacked or dropped.
    pub join: JoinOptions,
    /// Progress and cancellation.
    pub hooks: Hooks,
}

setters!(StorePlanOptions {
    plan: (PlanOptions),
    arrays: each(impl IntoIterator<Item = impl Into<String>>),
    selection: (Selection),
    trials: each(impl IntoIterator<Item = Compressor>),
    join: (JoinOptions),
    hooks: (Hooks),
});

impl From<&PlanOptions> for StorePlanOptions {
    fn from(plan: &PlanOptions) -> Self {
        Self::default().plan(plan.clone())
    }
}

impl From<&Self> for StorePlanOptions {
    fn from(options: &Self) -> Self {
        options.clone()
    }
}

/// The plan for one array of a store.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ArrayPlan {
    /// Its path in the store.
    pub path: String,
    /// The shape of its chunks now.
    pub present_chunk_shape: Vec<u64>,
    /// What a rechunk with the same options would give it.
    #[serde(flatten)]
    pub plan: Plan,
    /// One for each compressor that was tried.
    pub trials: Vec<Trial>,
}

/// The plans for a store. It serialises to the JSON of `chunkscan plan STORE --json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PlanReport {
    /// The arrays that a rechunk would change.
    pub arrays: Vec<ArrayPlan>,
    /// The arrays that it would copy as they are.
    pub skipped: Vec<Skipped>,
    /// One for each array that could not be planned.
    pub errors: Vec<Error>,
    /// What the caller should know, though nothing failed.
    pub warnings: Vec<String>,
}

impl Scanner {
    /// Plans chunks and shards for each array of a store, and tries compressors on them.
    ///
    /// # Errors
    /// If there is no such store, or the request has a dimension or a rank that no array has.
    #[tracing::instrument(skip_all)]
    pub fn plan(&self, store: impl Into<Location>, options: impl Into<StorePlanOptions>) -> Result<PlanReport> {
        let StorePlanOptions { plan: options, arrays, selection, trials, join, hooks } = &options.into();
        let job = Job::new(self, hooks);
        let dataset = Request { arrays, options: join }.open_what_is_readable(&job, &store.into())?;
        let mut dataset = view::cut(&job, dataset, selection)?;
        if dataset.errors.is_empty() {
            options.require_match(&dataset.arrays)?;
        }
        let leaves = |array: &Variable| {
            Some(Skipped { path: array.path.clone(), reason: options.reason_to_leave(array)?.into() })
        };
        let left = dataset.arrays.iter().filter_map(leaves).collect();
        dataset.arrays.retain(|array| leaves(array).is_none());
        let planned =
            PerArray::open(&job, &dataset, |array| Ok((Plan::like(&array.variable, &array, options)?, array)))?;
        // One array at a time, so that each has the memory and the clock to itself.
        let outcome = planned.then(|planned| {
            let mut arrays = Vec::new();
            for (plan, array) in planned {
                let path = array.variable.path.clone();
                let trials = trials::run(&job, &array, &plan, trials).map_err(|error| error.in_array(&path));
                let present_chunk_shape = array.chunks.longest_edges();
                arrays.push(trials.map(|trials| ArrayPlan { path, present_chunk_shape, plan, trials }));
            }
            Ok(arrays)
        })?;
        Ok(PlanReport {
            arrays: outcome.arrays,
            skipped: [outcome.skipped, left].concat(),
            errors: outcome.errors,
            warnings: job.meter.warnings(),
        })
    }
}
