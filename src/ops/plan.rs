//! The chunks and shards that a request would give each array of a store.

use serde::Serialize;

use super::{Scanner, Skipped};
use crate::convention::Variable;
use crate::engine::job::{Hooks, Job};
use crate::engine::report::PerArray;
use crate::error::{Error, Result};
use crate::store::Location;
use crate::write::{Plan, PlanOptions};

/// The plan for one array of a store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ArrayPlan {
    /// Its path in the store.
    pub path: String,
    /// The shape of its chunks now.
    pub present_chunk_shape: Vec<u64>,
    /// What a rechunk with the same options would give it.
    #[serde(flatten)]
    pub plan: Plan,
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
    /// Plans chunks and shards for each array of a store, from its metadata alone.
    ///
    /// # Errors
    /// If there is no such store, or the request has a dimension or a rank that no array has.
    #[tracing::instrument(skip_all)]
    pub fn plan(&self, store: impl Into<Location>, options: &PlanOptions) -> Result<PlanReport> {
        self.plan_with_hooks(&store.into(), options, &Hooks::default())
    }

    pub(crate) fn plan_with_hooks(&self, store: &Location, options: &PlanOptions, hooks: &Hooks) -> Result<PlanReport> {
        let job = Job::new(self, hooks);
        let mut dataset = job.open(store, &[])?;
        if dataset.errors.is_empty() {
            options.require_match(&dataset.arrays)?;
        }
        let leaves = |array: &Variable| {
            Some(Skipped { path: array.path.clone(), reason: options.reason_to_leave(array)?.into() })
        };
        let left = dataset.arrays.iter().filter_map(leaves).collect();
        dataset.arrays.retain(|array| leaves(array).is_none());
        let outcome = PerArray::open(&job, &dataset, |array| {
            Ok(ArrayPlan {
                path: array.variable.path.clone(),
                present_chunk_shape: array.chunks.longest_edges(),
                plan: Plan::like(&array.variable, &array, options)?,
            })
        })?;
        Ok(PlanReport {
            arrays: outcome.arrays,
            skipped: [outcome.skipped, left].concat(),
            errors: outcome.errors,
            warnings: job.meter.warnings(),
        })
    }
}
