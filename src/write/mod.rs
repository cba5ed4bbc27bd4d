//! Writing any dataset as Zarr, in three steps.
//!
//! *Planning* settles what will be written, from where and in how much memory, and touches no output.
//! *Executing* writes the chunks, on threads or Dask workers. Only *publishing* makes anything visible.

mod append;
mod chunking;
mod execute;
mod metadata;
mod options;
mod plan;
mod publish;
mod reducing;

pub(crate) use append::{AppendPlan, LockedCube};
pub use chunking::{ChunkSpec, Plan, PlanOptions};
pub use options::{ArrayWritten, NewFill, RechunkOptions, RechunkReport};
pub(crate) use plan::WritePlan;

use crate::engine::job::Job;
use crate::error::Result;
use crate::format::Dataset;
use crate::store::Location;
use crate::view::Computed;

/// All three steps. `inputs` are where the dataset lies, which the output must keep clear of.
pub(crate) fn write(
    job: &Job<'_>,
    dataset: &Dataset,
    computed: Computed,
    inputs: &[Location],
    output: &Location,
    options: &RechunkOptions,
) -> Result<RechunkReport> {
    let plan = WritePlan::computing(job, dataset, computed, output, options)?;
    if plan.loses_shards {
        job.meter.warn("the source has shards and the output has none; --shards keep keeps them");
    }
    if options.dry_run {
        plan.try_output(job, output, inputs)?;
        return Ok(RechunkReport { arrays: plan.unwritten(), copied: plan.copied(), dry_run: true, run: job.finish() });
    }
    let begun = plan.begin(job, output, inputs)?;
    let written = plan.execute(job, &begun.output)?;
    plan.publish(job, dataset, begun)?;
    Ok(RechunkReport { arrays: written, copied: plan.copied(), dry_run: false, run: job.finish() })
}
