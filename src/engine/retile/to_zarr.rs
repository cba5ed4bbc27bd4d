//! Retiling into a new Zarr store: what rechunk and consolidate share.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Layer, Retile, Sink};
use crate::buffer::Buffer;
use crate::cpu;
use crate::error::{Result, error};
use crate::geometry::{Placement, Region};

use crate::codec::Scratch;
use crate::engine::job::Job;
use crate::engine::share::Partial;
use crate::format::zarr;
use crate::format::zarr::{ChunkWriter, Node, ZarrArray, write_hierarchy};
use crate::source::{ChunkReader, Description, OpenShards, Source};
use crate::store::{Location, OutputStore, Store};

/// A count that workers add up.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Written(pub u64);

impl Partial for Written {
    fn merge(&mut self, other: Self) {
        self.0 += other.0;
    }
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
struct Verifier<'a> {
    job: &'a Job<'a>,
    written: &'a ChunkReader,
    encoded: Buffer,
}

impl Sink for Verifier<'_> {
    fn put(&mut self, chunk: u64, cells: &[u8], scratch: &mut Scratch) -> Result<()> {
        let array = &self.written.array;
        match self.written.read(chunk, &mut self.encoded, scratch, &self.job.meter)? {
            Some(found)
                if cpu::compare(array.data_type, false, (cells, &found.cells), (found.bytes, &found.cells)).cells
                    == 0 =>
            {
                Ok(())
            }
            _ => Err(array.blame(chunk, error!(Damaged, "it does not read back as the cells that it was made from"))),
        }
    }
}

impl<'a> Retile<'a> {
    /// Into the chunks of `target`, whose store is not touched.
    pub fn to_zarr(
        layers: Vec<Layer>,
        target: &'a Description,
        output: &Location,
        keep_empty: bool,
        max_mem: u64,
    ) -> Self {
        let chunk_shape = target.chunks.longest_edges();
        let unsent = output.unsent_bytes(target.chunk_bytes().saturating_mul(target.slots().max(1)));
        Self {
            layers,
            chunks: &target.chunks,
            objects: &target.objects,
            placement: Placement::plain(target.chain.layout(&chunk_shape)),
            pad: target.background(),
            fill: target.fill,
            keep_empty,
            keeps_missing: false,
            sink_bytes: target.chain.working_bytes(&chunk_shape) + 72 * target.slots(),
            sink_overhead: target.chain.encoder_bytes(&chunk_shape) + unsent,
            max_mem,
        }
    }
}

/// A store being written, by this process alone or with others.
pub(crate) struct ZarrOutput {
    pub store: Arc<dyn Store>,
    pub unpublished: Option<PathBuf>,
    /// A worker has none: it only adds objects.
    owned: Option<OutputStore>,
}

impl ZarrOutput {
    pub fn begin(job: &Job<'_>, output: &Location, inputs: &[&Location], overwrite: bool) -> Result<Self> {
        if job.is_worker() {
            let unpublished = job.given_unpublished().map(PathBuf::from);
            let store = unpublished
                .as_ref()
                .map_or_else(|| output.clone(), |folder| output.moved_to(folder))
                .open_folder(&job.opener)?;
            return Ok(Self { store, unpublished, owned: None });
        }
        let owned = OutputStore::begin(zarr::OUTPUT, output, inputs, overwrite, &job.opener)?;
        Ok(Self { store: owned.store.clone(), unpublished: owned.unpublished_folder(), owned: Some(owned) })
    }

    /// Writes the chunks of the array that `node` describes, and returns how many were stored.
    pub fn write(&self, job: &Job<'_>, retile: &Retile<'_>, node: &Node, verifies: bool) -> Result<u64> {
        let target = Arc::new(ZarrArray::open(&self.store, node)?);
        let stores = retile.layers.iter().map(|layer| layer.array.access).chain([self.store.access()]);
        let workers = job.workers_for(stores, 0);
        let scratch_folder = self.unpublished.clone().unwrap_or_else(std::env::temp_dir);
        let verify = |share, own: Region| {
            let source: Arc<dyn Source> = target.clone();
            let shards = OpenShards::for_workers(workers, [&source]);
            let written = job.on_workers(workers, || ChunkReader::listed(&source, &own, &shards, &job.opener.stop))?;
            let expected = retile.run(job, workers, share, &scratch_folder, |_| Verifier {
                job,
                written: &written,
                encoded: Buffer::default(),
            })?;
            match written.stored_within(&own)?.len() as u64 {
                found if found == expected => Ok(()),
                found => Err(error!(Damaged, "it has {found} chunks, where its source gives {expected}")),
            }
        };
        let run = |share| {
            let count = retile.run(job, workers, share, &scratch_folder, |_| ChunkWriter::new(&target))?;
            // Without a chunk there is nothing to read back, and not yet a folder to list.
            if let (true, Some(own)) = (verifies && count > 0, retile.region_of(share)) {
                verify(share, own).map_err(|error| error.during("verifying the output"))?;
            }
            Ok(Written(count))
        };
        job.shared(&node.path, self.unpublished.as_deref(), run)
            .map(|written| written.0)
            .map_err(|error| error.in_array(&node.path))
    }

    /// Writes the metadata, which makes it a store, and puts it in its place.
    pub fn publish(self, job: &Job<'_>, nodes: Vec<Node>, consolidated: &[String]) -> Result<()> {
        let Some(owned) = self.owned else { return Ok(()) };
        job.proceed()?;
        job.on_workers(job.workers_for([self.store.access()], 0), || {
            if job.scanner.role.is_some() {
                // A worker that was killed has left its draft behind.
                self.store.writable()?.tidy("", &|_| true)?;
            }
            write_hierarchy(nodes, consolidated, self.store.writable()?)?;
            owned.publish()
        })
    }
}
