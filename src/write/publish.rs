//! Making room for an output, and making it visible once its chunks are written.

use itertools::Itertools;

use super::WritePlan;
use crate::engine::job::Job;
use crate::error::Result;
use crate::format::Dataset;
use crate::format::zarr::{self, write_hierarchy};
use crate::store::{Location, OutputStore};

impl WritePlan {
    /// Refuses an output that is taken, or that overlaps one of `inputs`.
    pub fn begin(&self, job: &Job<'_>, output: &Location, inputs: &[Location]) -> Result<OutputStore> {
        let output = job.begin_output(zarr::OUTPUT, output, inputs, self.overwrites)?;
        let store = output.store.writable()?;
        // Such a store shows nothing until its owner commits.
        if store.needs_metadata_first() {
            for node in self.nodes.iter().sorted_by_key(|node| &node.path) {
                node.write(store)?;
            }
        }
        Ok(output)
    }

    /// Refuses what [`Self::begin`] would, and leaves nothing behind.
    pub fn try_output(&self, job: &Job<'_>, output: &Location, inputs: &[Location]) -> Result<()> {
        job.begin_output(zarr::OUTPUT, output, inputs, self.overwrites).map(drop)
    }

    /// Writes the metadata, which makes the output a store, and puts it in its place.
    pub fn publish(&self, job: &Job<'_>, dataset: &Dataset, output: OutputStore) -> Result<()> {
        job.require_unchanged(dataset)?;
        job.proceed()?;
        job.on_workers_for(output.store.access(), || {
            let store = output.store.writable()?;
            let consolidated = if store.needs_metadata_first() { &[][..] } else { &self.consolidated };
            write_hierarchy(self.nodes.clone(), consolidated, store)?;
            output.publish()
        })
    }
}
