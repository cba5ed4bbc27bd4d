//! Retiling into a new Zarr store: what rechunk and consolidate share.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Layer, Retile, Sink};
use crate::error::Result;
use crate::geometry::Placement;
use crate::ops::Plan;
use crate::ops::job::Job;
use crate::ops::share::Partial;
use crate::store::{Location, OutputStore, Store};
use crate::zarr::codec::Scratch;
use crate::zarr::{ChunkWriter, Node, ZarrArray, write_hierarchy};

/// An array that was written in new chunks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ArrayWritten {
    /// Its path in the output.
    pub path: String,
    /// Its shapes and counts.
    #[serde(flatten)]
    pub plan: Plan,
    /// The chunks that were stored. The others hold nothing but the fill value.
    pub stored: u64,
}

/// A count that workers add up.
#[derive(Default, Serialize, Deserialize)]
pub(in crate::ops) struct Written(pub u64);

impl Partial for Written {
    fn merge(&mut self, other: Self) {
        self.0 += other.0;
    }
}

impl Sink for ChunkWriter<'_> {
    fn put(&mut self, chunk: u64, cells: &[u8], scratch: &mut Scratch) -> Result<()> {
        self.write(chunk, cells, scratch)
    }

    fn finish(&mut self) -> Result<()> {
        self.close_shard()
    }
}

impl<'a> Retile<'a> {
    /// Into the chunks of `target`, whose store is not touched.
    pub fn to_zarr(layers: Vec<Layer<'a>>, target: &'a ZarrArray, keep_empty: bool, max_mem: u64) -> Self {
        let chunk_shape = target.chunks.longest_edges();
        Self {
            layers,
            chunks: &target.chunks,
            objects: &target.objects,
            placement: Placement::plain(target.chain.layout(&chunk_shape)),
            pad: target.background(),
            fill: target.fill,
            keep_empty,
            keeps_missing: false,
            sink_bytes: target.chain.working_bytes(&chunk_shape)
                + target.chain.encoder_bytes(&chunk_shape)
                + 72 * target.slots(),
            max_mem,
        }
    }
}

/// A store being written, by this process alone or with others.
pub(in crate::ops) struct ZarrOutput {
    pub store: Arc<dyn Store>,
    pub staging: Option<PathBuf>,
    /// A worker has none: it only adds objects.
    owned: Option<OutputStore>,
}

impl ZarrOutput {
    pub fn begin(job: &Job<'_>, output: &Location, inputs: &[&Location], overwrite: bool) -> Result<Self> {
        if job.is_worker() {
            let staging = job.given_staging().map(PathBuf::from);
            let store =
                staging.as_ref().map_or_else(|| output.clone(), |folder| output.moved_to(folder)).open(&job.opener)?;
            return Ok(Self { store, staging, owned: None });
        }
        let owned = OutputStore::begin(output, inputs, overwrite, &job.opener)?;
        Ok(Self { store: owned.store.clone(), staging: owned.staging_folder(), owned: Some(owned) })
    }

    /// Writes the chunks of the array that `node` describes, and returns how many were stored.
    pub fn write(&self, job: &Job<'_>, retile: &Retile<'_>, node: &Node) -> Result<u64> {
        let target = ZarrArray::open(&self.store, node)?;
        let stores = retile.layers.iter().map(|layer| &layer.array.store).chain([&self.store]);
        let workers = job.workers_for(stores, 0);
        let scratch_folder = self.staging.clone().unwrap_or_else(std::env::temp_dir);
        let run = |part| retile.run(job, workers, part, &scratch_folder, || ChunkWriter::new(&target)).map(Written);
        job.shared(&node.path, self.staging.as_deref(), run)
            .map(|written| written.0)
            .map_err(|error| error.in_array(&node.path))
    }

    /// Writes the metadata, which makes it a store, and puts it in its place.
    pub fn publish(self, job: &Job<'_>, nodes: Vec<Node>, consolidated: &[String]) -> Result<()> {
        let Some(owned) = self.owned else { return Ok(()) };
        job.proceed()?;
        job.on_workers(job.workers_for([&self.store], 0), || {
            if job.scanner.role.is_some() {
                // A worker that was killed has left its draft behind.
                self.store.writable()?.tidy("", &|_| true)?;
            }
            write_hierarchy(nodes, consolidated, self.store.writable()?)?;
            owned.publish()
        })
    }
}
