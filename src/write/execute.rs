//! Writing the chunks of a plan. None of them shows until the output is published.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use itertools::Itertools;

use super::plan::{Content, Copied, Rewrite};
use super::{ArrayWritten, WritePlan};
use crate::codec::Scratch;
use crate::cpu;
use crate::element::Sameness;
use crate::engine::executor::Share;
use crate::engine::job::{Job, side_by_side};
use crate::engine::retile::{Retile, Sink};
use crate::error::{Result, bail, error};
use crate::format::Objects;
use crate::format::zarr::{ChunkWriter, Node, TextWriter, ZarrArray};
use crate::geometry::Region;
use crate::source::text::TextSource;
use crate::source::{Buffers, Chunk, ChunkReader, OpenShards, Source};
use crate::store::{OutputStore, Stamp, Store, join, split};

impl WritePlan {
    /// Returns the arrays of numbers, with how many chunks each has stored.
    pub fn execute(&self, job: &Job<'_>, output: &OutputStore) -> Result<Vec<ArrayWritten>> {
        let rewritten = self.rewrites.iter().map(|rewrite| rewrite.node.path.as_str());
        let paths = rewritten.chain(self.kept.iter().map(|kept| kept.node.path.as_str())).collect_vec();
        let counts = job.shared_writing(output, &paths, |share| {
            let scratch_folder = output.unpublished_folder().map_or_else(std::env::temp_dir, PathBuf::from);
            let writer = Writer { job, plan: self, store: &output.store, scratch_folder, share };
            let reduced = writer.reduce_all()?;
            let mut counts = writer.rewrite_all(&reduced)?;
            writer.keep_all()?;
            counts.resize(paths.len(), 0);
            Ok(counts.into_iter().map(Ok).collect())
        })?;
        let mut written = self.unwritten();
        for (position, count) in counts.into_iter().enumerate() {
            let stored = count?;
            if let Some(array) = written.get_mut(position) {
                array.stored = stored;
            }
        }
        Ok(written)
    }
}

#[derive(Default)]
pub(super) struct Finished {
    pub objects: HashSet<u64>,
    pub chunks: u64,
}

/// Writes one share of a plan's objects.
pub(super) struct Writer<'a> {
    pub job: &'a Job<'a>,
    pub plan: &'a WritePlan,
    pub store: &'a Arc<dyn Store>,
    pub scratch_folder: PathBuf,
    pub share: Share,
}

impl Writer<'_> {
    fn workers_for<'r>(&self, retiles: impl IntoIterator<Item = &'r Retile>) -> usize {
        let sources = retiles.into_iter().flat_map(|retile| &retile.parts).map(|part| part.array.access);
        self.job.workers_for(sources.chain([self.store.access()]), 0)
    }

    /// Small arrays share the threads and the budget. A large one has them to itself. Those in `done` have their counts there.
    fn rewrite_all(&self, done: &HashMap<&str, u64>) -> Result<Vec<u64>> {
        let rewrites = &self.plan.rewrites;
        let workers = self.workers_for(rewrites.iter().map(|rewrite| &rewrite.retile));
        let write_if_small = |rewrite: &Rewrite| {
            if let Some(&count) = done.get(rewrite.node.path.as_str()) {
                return Ok(Some(count));
            }
            let max_mem = rewrite.retile.max_mem / workers as u64;
            if !rewrite.retile.is_small(max_mem / workers as u64) {
                return Ok(None);
            }
            let mut retile = rewrite.retile.clone();
            retile.max_mem = max_mem;
            self.rewrite(&rewrite.node, &retile).map(Some)
        };
        let small_counts = self.job.on_workers(workers, || side_by_side(rewrites, write_if_small))?;
        let mut counts = Vec::new();
        for (rewrite, small_count) in rewrites.iter().zip(small_counts) {
            counts.push(match small_count {
                Some(count) => count,
                None => self.rewrite(&rewrite.node, &rewrite.retile)?,
            });
        }
        Ok(counts)
    }

    /// Returns how many chunks were stored.
    #[tracing::instrument(level = "debug", skip_all, fields(array = node.path))]
    fn rewrite(&self, node: &Node, retile: &Retile) -> Result<u64> {
        let target = Arc::new(ZarrArray::open(self.store, node)?);
        let workers = self.workers_for([retile]);
        let mut rest = retile.clone();
        let found = self.finished(retile, target.clone(), workers).map_err(|error| error.in_array(&node.path))?;
        rest.finished = Arc::new(found.objects);
        let store = self.store.writable()?;
        let new_sink = |_| ChunkWriter::new(&target, store);
        let stored = rest.run(self.job, workers, self.share, &self.scratch_folder, new_sink);
        let stored = found.chunks + stored.map_err(|error| error.in_array(&node.path))?;
        // Without a chunk there is nothing to read back, and not yet a folder to list.
        if self.plan.verifies && stored > 0 {
            let verified = self.verify(retile, target, workers);
            verified.map_err(|error| error.during("verifying the output").in_array(&node.path))?;
        }
        Ok(stored)
    }

    /// What an earlier run has written of this share.
    pub fn finished(&self, retile: &Retile, target: Arc<dyn Source>, workers: usize) -> Result<Finished> {
        if self.plan.resumable_as.is_none() {
            return Ok(Finished::default());
        }
        let Some(own) = retile.region_of(self.share) else {
            return Ok(Finished::default());
        };
        let path = &target.variable.path;
        let (parent, name) = split(path);
        // An array has no folder to list before its first chunk.
        let has_folder = self.store.folder(parent).is_ok_and(|found| found.folders.iter().any(|it| it == name));
        if !path.is_empty() && !has_folder {
            return Ok(Finished::default());
        }
        let chunks = self.list_written(&target, &own, workers)?.stored_within(&own)?;
        let objects = chunks.iter().map(|&chunk| target.objects.number(&target.object_of(chunk))).collect();
        Ok(Finished { objects, chunks: chunks.len() as u64 })
    }

    fn verify(&self, retile: &Retile, target: Arc<dyn Source>, workers: usize) -> Result<()> {
        let Some(own) = retile.region_of(self.share) else { return Ok(()) };
        let written = self.list_written(&target, &own, workers)?;
        let new_sink = |_| Verifier::new(self.job, &written);
        require_chunks(&written, &own, retile.run(self.job, workers, self.share, &self.scratch_folder, new_sink)?)
    }

    pub fn list_written(&self, target: &Arc<dyn Source>, own: &Region, workers: usize) -> Result<ChunkReader> {
        let shards = OpenShards::for_workers(workers, [target]);
        self.job.on_workers(workers, || ChunkReader::listed(target, own, &shards, &self.job.opener.stop))
    }

    fn keep_all(&self) -> Result<()> {
        let mut stores = vec![self.store.access()];
        let mut hungriest = 0;
        for kept in &self.plan.kept {
            match &kept.content {
                Content::Objects(objects) => stores.push(objects.store.access()),
                Content::Text(text) => {
                    stores.push(text.description().access);
                    hungriest = text.description().working_bytes().max(hungriest);
                }
            }
        }
        let keep = |Copied { node, content, .. }: &Copied| {
            let kept = match content {
                Content::Objects(objects) => self.copy_objects(objects, &node.path),
                Content::Text(text) => self.write_text(node, &**text),
            };
            kept.map_err(|error| error.in_array(&node.path))
        };
        self.job.on_workers(self.job.workers_for(stores, hungriest), || side_by_side(&self.plan.kept, keep))?;
        if let Some(files) = &self.plan.other_files {
            for key in &files.keys {
                self.copy_object(&*files.store, key, None, key)?;
            }
        }
        Ok(())
    }

    fn write_text(&self, node: &Node, text: &dyn TextSource) -> Result<()> {
        let writer = TextWriter::new(node)?;
        let chunks = (0..writer.chunks().len()).filter(|&chunk| self.share.holds(chunk)).collect_vec();
        side_by_side(&chunks, |&chunk| {
            self.job.proceed()?;
            writer.write(chunk, text, self.store.writable()?).map(drop)
        })?;
        Ok(())
    }

    fn copy_objects(&self, objects: &Objects, path: &str) -> Result<()> {
        objects.list(&|key, stamp| {
            let name =
                if self.plan.renames_objects { objects.standard_name(key)? } else { Some(objects.name_of(key).into()) };
            match name {
                Some(name) => self.copy_object(&*objects.store, key, stamp, &join(path, &name)),
                None => Ok(()),
            }
        })
    }

    fn copy_object(&self, source: &dyn Store, key: &str, stamp: Option<Stamp>, new_key: &str) -> Result<()> {
        self.job.proceed()?;
        if !self.share.holds_key(key) || self.plan.resumable_as.is_some() && self.store.open(new_key, None)?.is_some() {
            return Ok(());
        }
        if !source.copy(key, stamp, self.store.writable()?, new_key)? && source.access().lists {
            return Err(error!(Io, "the object vanished after it was listed").at(key));
        }
        Ok(())
    }
}

pub(super) fn require_chunks(written: &ChunkReader, own: &Region, expected: u64) -> Result<()> {
    let found = written.stored_within(own)?.len() as u64;
    if found != expected {
        bail!(Damaged, "it has {found} chunks, where its source gives {expected}");
    }
    Ok(())
}

impl Sink for ChunkWriter<'_> {
    fn put(&mut self, chunk: u64, cells: &[u8], scratch: &mut Scratch) -> Result<()> {
        self.write(chunk, cells, scratch)
    }

    fn put_unchanged(&mut self, chunk: u64, _: &[u8], encoded: &[u8]) -> Result<()> {
        self.write_encoded(chunk, encoded)
    }

    fn finish(&mut self) -> Result<()> {
        self.close_shard()
    }
}

/// Holds each chunk that would be written to the one that was.
pub(super) struct Verifier<'a> {
    job: &'a Job<'a>,
    written: &'a ChunkReader,
    buffers: Buffers,
}

impl<'a> Verifier<'a> {
    pub fn new(job: &'a Job<'a>, written: &'a ChunkReader) -> Self {
        Self { job, written, buffers: Buffers::default() }
    }
}

impl Sink for Verifier<'_> {
    fn put(&mut self, chunk: u64, cells: &[u8], _: &mut Scratch) -> Result<()> {
        let array = &self.written.array;
        let is_same = match self.written.open(chunk, &mut self.buffers)? {
            Chunk::Decoded(_) => false,
            Chunk::Encoded(mut stored) => {
                let found = stored.decode_all(&self.job.meter)?;
                let sameness = Sameness::of_bits(array.data_type);
                cpu::compare(&sameness, (cells, &found.cells), (&found.bytes, &found.cells)).cells == 0
            }
        };
        if !is_same {
            return Err(array.blame(chunk, error!(Damaged, "it does not read back as the cells that it was made from")));
        }
        Ok(())
    }
}
