//! Making room for an output, and making it visible once its chunks are written.

use itertools::Itertools;

use super::WritePlan;
use super::append::forget_killed_runs;
use crate::engine::job::Job;
use crate::error::{Result, bail};
use crate::format::Dataset;
use crate::format::zarr::{self, Document, Node, write_hierarchy};
use crate::store::{Earlier, Identity, Location, OutputRequest, OutputStore, Planned};

/// An output that is being written.
pub(crate) struct Begun<'a> {
    pub output: OutputStore,
    inputs: &'a [Location],
    /// If it can be resumed, that of the inputs as they were at the start.
    identity: Option<Identity>,
}

impl WritePlan {
    /// Refuses an output that is taken, or that overlaps one of `inputs`.
    pub fn begin<'a>(&self, job: &Job<'_>, location: &Location, inputs: &'a [Location]) -> Result<Begun<'a>> {
        let mut identity = None;
        let output = job.begin_output(location, || {
            identity = self.identity(job, inputs)?;
            let planned = identity.map(|identity| self.planned(identity));
            let earlier = planned.as_ref().map_or(Earlier::Clear, Earlier::Resume);
            job.on_threads(|| OutputStore::begin(location, self.request(inputs, earlier), &job.opener))
        })?;
        let store = output.store.writable()?;
        // Such a store shows nothing until its owner commits.
        if store.needs_metadata_first() {
            for node in self.nodes.iter().sorted_by_key(|node| &node.path) {
                node.write(store)?;
            }
        }
        Ok(Begun { output, inputs, identity })
    }

    /// Refuses what [`Self::begin`] would, and leaves nothing behind.
    pub fn try_output(&self, job: &Job<'_>, location: &Location, inputs: &[Location]) -> Result<()> {
        let begin = || OutputStore::begin(location, self.request(inputs, Earlier::Leave), &job.opener);
        job.begin_output(location, || job.on_threads(begin)).map(drop)
    }

    fn request<'a>(&self, inputs: &'a [Location], earlier: Earlier<'a>) -> OutputRequest<'a> {
        OutputRequest { kind: zarr::OUTPUT, inputs, overwrite: self.overwrites, earlier }
    }

    /// `None` unless it can be resumed.
    fn identity(&self, job: &Job<'_>, inputs: &[Location]) -> Result<Option<Identity>> {
        let Some(request) = &self.resumable_as else { return Ok(None) };
        let documents = self.nodes.iter().flat_map(Node::files).map(|(key, value)| (key, value.to_string()));
        let described = (request, documents.collect_vec());
        job.on_threads(|| Identity::of(described, inputs, &job.opener)).map(Some)
    }

    fn planned(&self, identity: Identity) -> Planned {
        let arrays = self.nodes.iter().filter(|node| node.is_array);
        Planned {
            identity,
            arrays: arrays.filter_map(|node| Some((node.path.clone(), node.chunk_keys()?))).collect(),
            other_files: self.other_files.iter().flat_map(|files| files.keys.clone()).collect(),
        }
    }

    /// Writes the metadata, which makes the output a store, and puts it in its place.
    pub fn publish(&self, job: &Job<'_>, dataset: &Dataset, begun: Begun<'_>) -> Result<()> {
        let Begun { mut output, inputs, identity } = begun;
        job.require_unchanged(dataset)?;
        if self.identity(job, inputs)? != identity {
            bail!(Refused, "an input changed while it was read, so the output could mix two versions of it");
        }
        job.proceed()?;
        output.require_held()?;
        let summaries = self.outdated_summaries(&output)?;
        job.on_workers_for(output.store.access(), move || {
            let store = output.store.writable()?;
            let consolidated = if store.needs_metadata_first() { &[][..] } else { &self.consolidated };
            write_hierarchy(self.nodes.clone(), consolidated, store)?;
            output.publish()?;
            for outermost in output.outdated_groups.iter().filter(|group| group.is_outermost) {
                forget_killed_runs(outermost)?;
            }
            summaries.iter().try_for_each(Document::write)
        })
    }

    /// The consolidated metadata around a store that is replaced, as it must then be.
    fn outdated_summaries(&self, output: &OutputStore) -> Result<Vec<Document>> {
        let mut outdated = Vec::new();
        for group in &output.outdated_groups {
            for mut summary in Document::summaries(&group.store, "")? {
                summary.replace(&group.path, &self.nodes);
                if summary.is_changed() {
                    outdated.push(summary);
                }
            }
        }
        Ok(outdated)
    }
}
