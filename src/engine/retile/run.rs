//! Carrying a retile out: list, choose tiles, stage, and make each tile.

use std::collections::BTreeSet;
use std::path::Path;

use itertools::Itertools;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::assemble::{Assembly, Workspace};
use super::feed::{Feed, Input};
use super::layer::Layer;
use super::schedule::{Schedule, Tile};
use super::stage::Staging;
use super::tiling::Budget;
use super::{Retile, Sink};
use crate::buffer::Lender;
use crate::codec::Scratch;
use crate::cpu;
use crate::element::{Judge, Measures};
use crate::engine::executor::Share;
use crate::engine::job::{Job, side_by_side};
use crate::error::Result;
use crate::geometry::{Atlas, Region};
use crate::limits;
use crate::source::{ChunkReader, OpenShards};

impl Retile {
    /// The smallest `max_mem` that would do.
    pub fn least_memory(&self) -> u64 {
        Budget::least(self)
    }

    /// Whether all its cells, and a worker's needs, come to less than this.
    pub fn is_small(&self, bytes: u64) -> bool {
        let cell_bytes = self.chunks.cells().saturating_mul(self.first().data_type.size() as u64);
        cell_bytes.max(self.least_memory()) < bytes.min(8 << 20)
    }

    /// Fails if [`Self::run`] would refuse the job, so that it can be known before anything is written.
    pub fn check(&self) -> Result<()> {
        if self.writes_everywhere() {
            let only = self.only.as_ref().map(|only| self.chunks.touching(only).cells());
            limits::WRITTEN_CHUNKS.check(only.unwrap_or(self.chunks.len()))?;
        }
        limits::require_memory(self.max_mem, self.least_memory())
    }

    /// Makes a share of the output on at most `workers` threads, and returns the number of chunks that went to sinks.
    ///
    /// Each task gets a sink. They are made in turn, from the number of the task's first chunk, which only rises.
    pub fn run<S: Sink + Send>(
        &self,
        job: &Job<'_>,
        workers: usize,
        share: Share,
        scratch_folder: &Path,
        new_sink: impl Fn(u64) -> S + Sync,
    ) -> Result<u64> {
        let Some(own) = self.region_of(share) else { return Ok(0) };
        limits::require_memory(self.max_mem, self.least_memory())?;
        let workers = Budget::new(self, self.max_mem, workers).workers;
        let layers = Layer::all(&self.parts);
        let shards = OpenShards::for_workers(workers, self.parts.iter().map(|part| &part.array));
        let feeds = job.on_workers(workers, || side_by_side(&layers, |layer| Feed::open(job, layer, &own, &shards)))?;
        let feeds = feeds.into_iter().flatten().collect_vec();

        // Listing has read the chunk indexes of files, which take their part of the memory.
        let budget = Budget::new(self, job.meter.indexes.rest_of(self.max_mem), workers);
        let tiling = budget.tiling(self, &layers);
        let workspaces = Lender::default();
        job.on_workers(budget.workers, || {
            let drops = self.fill.is_some() && !self.keeps_missing;
            let staging = Staging::new(job, &tiling.tiles, drops, scratch_folder, &workspaces);
            let feeds = feeds.into_iter().map(Mutex::new).collect_vec();
            side_by_side(&feeds, |feed| {
                let feed = &mut *feed.lock();
                staging.stage(feed, &tiling.route(feed.layer))
            })?;
            let feeds = feeds.into_iter().map(Mutex::into_inner).collect_vec();
            let schedule = Schedule::new(self, &tiling.tiles, &feeds, &own);
            Retiling { retile: self, job, schedule, workspaces: &workspaces }.all_tasks(&new_sink)
        })
    }
}

struct Retiling<'a> {
    retile: &'a Retile,
    job: &'a Job<'a>,
    schedule: Schedule<'a>,
    workspaces: &'a Lender<Workspace>,
}

/// An output chunk that is one stored chunk of a part, in the same codecs.
struct Unchanged<'a> {
    number: u64,
    reader: &'a ChunkReader,
    source: u64,
}

impl Retiling<'_> {
    fn all_tasks<S: Sink + Send>(&self, new_sink: impl Fn(u64) -> S + Sync) -> Result<u64> {
        let chunks = &self.retile.chunks;
        let ticker = self.job.ticker(&self.retile.first().variable.path, self.schedule.task_count());
        let first_chunk = |task: u64| chunks.number(&chunks.touching(&self.schedule.tasks.region_of(task)).start());
        let with_sinks = self.schedule.task_numbers().map(|task| (task, new_sink(first_chunk(task))));
        let written = with_sinks.par_bridge().map(|(task, sink)| {
            let written = self.task(task, sink)?;
            ticker.advance(1)?;
            Ok(written)
        });
        written.try_reduce(|| 0, |a, b| Ok(a + b))
    }

    fn task(&self, task: u64, mut sink: impl Sink) -> Result<u64> {
        let mut written = 0;
        for tile in self.schedule.tiles_of(task) {
            written += self.workspaces.lend(|workspace| self.tile(&tile, workspace, &mut sink))?;
        }
        sink.finish()?;
        Ok(written)
    }

    fn tile(&self, tile: &Tile<'_>, workspace: &mut Workspace, sink: &mut impl Sink) -> Result<u64> {
        let Self { retile, job, .. } = *self;
        let inputs: Vec<_> = tile.feeds.iter().map(|feed| feed.inputs(tile.number, &tile.region)).try_collect()?;
        let mut chunks = self.chunks_to_make(tile, &inputs)?;
        if !retile.finished.is_empty() {
            let object_of = |chunk| retile.objects.touching(&retile.chunks.region_of(chunk)).start();
            chunks.retain(|&chunk| !retile.finished.contains(&retile.objects.number(&object_of(chunk))));
        }
        if let Some(unchanged) = chunks.iter().map(|&chunk| self.unchanged(tile, chunk)).collect() {
            return self.pass_on(unchanged, workspace, sink);
        }

        let boxes = chunks.iter().map(|&chunk| (chunk, retile.chunks.region_of(chunk), retile.placement.clone()));
        let assembly = Assembly {
            job,
            atlas: Atlas::new(&retile.chunks, 0, boxes),
            pad: retile.pad,
            data_type: retile.first().data_type,
            keeps_missing: retile.keeps_missing,
        };
        let layers = tile.feeds.iter().zip(&inputs).map(|(&feed, inputs)| feed.laid_with(inputs));
        let left_out = if retile.keep_empty { None } else { retile.fill };
        let kept = assembly.assemble(layers, left_out, workspace)?;
        if job.backends().copier().is_some() && !retile.keeps_missing {
            job.meter.chunks_repacked_on_gpu.add(chunks.len() as u64);
        }
        for entry in &kept {
            job.proceed()?;
            sink.put(entry.number, &workspace.atlas[assembly.bytes_of(entry)], &mut workspace.buffers.scratch)?;
        }
        Ok(kept.len() as u64)
    }

    /// The numbers of the output chunks of a tile that may have to be stored, object by object.
    fn chunks_to_make(&self, tile: &Tile<'_>, inputs: &[Vec<Input<'_>>]) -> Result<Vec<u64>> {
        let Retile { chunks, objects, fill, .. } = self.retile;
        let mut numbers = BTreeSet::new();
        let mut add = |region: &Region| numbers.extend(chunks.touching(region).indices().map(|it| chunks.number(&it)));
        if self.schedule.writes_everywhere {
            add(&tile.region);
        } else {
            for (feed, inputs) in tile.feeds.iter().zip(inputs) {
                // Under a null fill it matters exactly which chunks are stored, and staged pieces are coarser than that.
                let is_too_coarse = fill.is_none() && feed.staged.is_some();
                let stored = if is_too_coarse { Some(feed.stored(&tile.region)?) } else { None };
                for input in stored.as_ref().unwrap_or(inputs) {
                    add(&input.wanted);
                }
            }
        }
        Ok(numbers
            .into_iter()
            .sorted_by_cached_key(|&chunk| objects.touching(&chunks.region_of(chunk)).start())
            .collect())
    }

    fn unchanged<'t>(&self, tile: &Tile<'t>, number: u64) -> Option<Unchanged<'t>> {
        let [feed] = tile.feeds[..] else { return None };
        let is_plain = feed.layer.only_valid().is_none() && feed.staged.is_none();
        if !is_plain || self.schedule.writes_everywhere || self.job.backends().copier().is_some() {
            return None;
        }
        let region = self.retile.chunks.region_of(number);
        let listed = feed.parts_in(&region).find(|listed| listed.window.contains(&region))?;
        let array = &listed.part.array;
        let cells = listed.part.to_source(&region);
        let index = array.chunks.touching(&cells).start();
        let is_same = array.chunks.region(&index) == cells
            && array.chunks.stored_shape(&index) == self.retile.chunks.longest_edges()
            && array.chain.encodes_like(self.retile.reuses.as_ref()?);
        is_same.then(|| Unchanged { number, reader: &listed.reader, source: array.chunks.number(&index) })
    }

    /// Such chunks are decoded, to find damage and nothing but fill, but not encoded again.
    fn pass_on(&self, chunks: Vec<Unchanged<'_>>, workspace: &mut Workspace, sink: &mut impl Sink) -> Result<u64> {
        let fill = self.retile.fill;
        let judge = Judge::new(self.retile.first().data_type, fill, fill)?;
        let mut written = 0;
        for Unchanged { number, reader, source } in chunks {
            self.job.proceed()?;
            let mut stored = reader.open_stored(source, &mut workspace.buffers)?;
            let keeps_its_bytes = stored.has_the_arrays_codecs();
            let decoded = stored.decode_all(&self.job.meter)?;
            if fill.is_some() && cpu::reduce(&decoded.bytes, &decoded.cells, &judge, Measures::FLAGS).all_fill {
                continue;
            }
            if keeps_its_bytes {
                let (cells, encoded) = stored.decoded_and_stored()?;
                sink.put_unchanged(number, cells, encoded)?;
            } else {
                sink.put(number, &decoded.bytes, &mut Scratch::default())?;
            }
            written += 1;
        }
        Ok(written)
    }
}
