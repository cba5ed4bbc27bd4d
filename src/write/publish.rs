//! Making room for an output, and making it visible once its chunks are written.

use itertools::Itertools;

use super::WritePlan;
use crate::engine::job::Job;
use crate::error::Result;
use crate::format::Dataset;
use crate::format::zarr::{self, Node, write_hierarchy};
use crate::store::{Earlier, Fingerprint, Location, OutputRequest, OutputStore};

impl WritePlan {
    /// Refuses an output that is taken, or that overlaps one of `inputs`.
    pub fn begin(&self, job: &Job<'_>, output: &Location, inputs: &[Location]) -> Result<OutputStore> {
        let output = job.begin_output(output, || {
            let Some(request) = &self.resumable_as else { return Ok(self.request(inputs, Earlier::Clear)) };
            let documents = self.nodes.iter().flat_map(Node::files).map(|(key, value)| (key, value.to_string()));
            let described = (request, documents.collect_vec());
            let fingerprint = job.on_threads(|| Fingerprint::of(described, inputs, &job.opener))?;
            Ok(self.request(inputs, Earlier::Resume(fingerprint)))
        })?;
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
        job.begin_output(output, || Ok(self.request(inputs, Earlier::Leave))).map(drop)
    }

    fn request<'a>(&self, inputs: &'a [Location], earlier: Earlier) -> OutputRequest<'a> {
        OutputRequest { kind: zarr::OUTPUT, inputs, overwrite: self.overwrites, earlier }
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
