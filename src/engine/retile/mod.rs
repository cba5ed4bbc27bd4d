//! Copying regions between layouts and dropping what is empty: the engine of rechunk, consolidate and export.
//!
//! The output is made one tile of chunks at a time. A source whose chunks cut across many tiles
//! is first sorted into them through temporary files.

mod assemble;
mod feed;
mod spill;
mod stage;
mod tiling;
mod to_zarr;
mod unchanged;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use std::sync::Arc;

use assemble::{Assembly, Workspace};
use feed::Feed;
use itertools::Itertools;
use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use rayon::prelude::*;
use stage::Staging;
use tiling::Budget;

pub(crate) use to_zarr::{Written, ZarrOutput};

use super::job::Job;
use super::share::Share;
use super::survey::side_by_side;
use crate::buffer::Lender;
use crate::codec::Scratch;
use crate::element::{Bits, Judge};
use crate::error::Result;
use crate::geometry::{ChunkGrid, Overlaps, Placement, Region, Sheet};
use crate::limits;
use crate::source::{ChunkReader, Description, OpenShards, Source};

pub(crate) const DEFAULT_MAX_MEM: u64 = 1 << 30;

/// A box of a source array at its place in the output.
#[derive(Clone)]
pub(crate) struct Layer {
    pub array: Arc<dyn Source>,
    /// The cells of the source that are taken.
    pub cut: Region,
    /// Where the first of them lies in the output.
    pub offset: Vec<u64>,
    /// With a judge, only its valid cells are written.
    pub only_valid: Option<Judge>,
    /// Whether its stored chunks can stand in the output, where they line up with its chunks.
    pub is_encoded_alike: bool,
}

impl Layer {
    /// At the origin of the output.
    pub fn new(array: &Arc<dyn Source>, cut: Region) -> Self {
        Self {
            array: array.clone(),
            offset: vec![0; cut.ranges().len()],
            cut,
            only_valid: None,
            is_encoded_alike: false,
        }
    }

    pub fn whole(array: &Arc<dyn Source>) -> Self {
        Self::new(array, Region::whole(array.shape()))
    }

    /// The cells of the output that it writes.
    pub fn window(&self) -> Region {
        Region::whole(&self.cut.shape()).shifted(&self.offset)
    }

    /// Where those cells of `region` that are taken lie in the output.
    fn to_output(&self, region: &Region) -> Option<Region> {
        Some(region.intersection(&self.cut)?.relative_to(&self.cut.start()).shifted(&self.offset))
    }

    /// `region` lies within its window.
    fn to_source(&self, region: &Region) -> Region {
        region.relative_to(&self.offset).shifted(&self.cut.start())
    }
}

/// Takes finished chunks on one thread. The chunks of an object come one after another.
pub(crate) trait Sink {
    fn put(&mut self, chunk: u64, cells: &[u8], scratch: &mut Scratch) -> Result<()>;

    /// Like [`Self::put`], for a chunk that is already encoded as the output's are.
    fn put_unchanged(&mut self, chunk: u64, cells: &[u8], _encoded: &[u8]) -> Result<()> {
        self.put(chunk, cells, &mut Scratch::default())
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

pub(crate) struct Retile<'a> {
    /// Oldest first. They share their type, and there is at least one.
    pub layers: Vec<Layer>,
    pub chunks: &'a ChunkGrid,
    pub objects: &'a ChunkGrid,
    /// Where the cells of a chunk go, and what lies beyond them.
    pub placement: Placement,
    pub pad: Bits,
    /// A chunk of nothing but this is left out. With none, every chunk that overlaps a stored one is written.
    pub fill: Option<Bits>,
    /// Writes every chunk of the grid.
    pub keep_empty: bool,
    /// Whether a cell that is valid in no sparse layer keeps its oldest stored value, because the fill value would be data.
    pub keeps_missing: bool,
    /// What a sink needs to encode one chunk.
    pub sink_bytes: u64,
    /// What it holds besides chunks: a compressor's tables, and a bucket's unsent bytes.
    pub sink_overhead: u64,
    pub max_mem: u64,
}

/// The part of the output that a worker makes at once.
struct Tile<'a> {
    number: u64,
    region: &'a Region,
    writes_everywhere: bool,
}

impl Retile<'_> {
    fn first(&self) -> &Description {
        &self.layers[0].array
    }

    /// Whether even chunks that no source touches are written. It looks at every layer, so a run asks once.
    fn writes_everywhere(&self) -> bool {
        let unwritten = self.fill.unwrap_or(self.first().background());
        self.keep_empty || self.layers.iter().any(|layer| layer.array.background() != unwritten)
    }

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
            limits::WRITTEN_CHUNKS.check(self.chunks.len())?;
        }
        Budget::new(self, 1).map(drop)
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
        let budget = Budget::new(self, workers)?;
        let (tile_shape, routes) = budget.tiling(self);
        let tiles = self.chunks.with_edges(&tile_shape);
        // A task is a tile of whole objects, or one shard that takes several tiles.
        let task_shape: Vec<u64> =
            tile_shape.iter().zip(self.objects.longest_edges()).map(|(&tile, object)| tile.max(object)).collect();
        let tasks = self.chunks.with_edges(&task_shape);
        let (workspace, writes_everywhere) = (Lender::default(), self.writes_everywhere());

        job.on_workers(budget.workers, || {
            let (shards, spill) = (
                OpenShards::for_workers(budget.workers, self.layers.iter().map(|layer| &layer.array)),
                OnceCell::new(),
            );
            let staging = Staging {
                tiles: &tiles,
                drops: self.fill.is_some() && !self.keeps_missing,
                folder: scratch_folder,
                spill: &spill,
                workspace: &workspace,
            };
            let layers =
                self.layers.iter().zip(&routes).map(|(layer, route)| (layer, route, Mutex::new(None))).collect_vec();
            side_by_side(&layers, |(layer, route, ready)| {
                let Some(window) = layer.window().intersection(&own) else { return Ok(()) };
                let reader = ChunkReader::listed(&layer.array, &layer.to_source(&window), &shards, &job.opener.stop)?;
                ready.lock().insert(Feed::new(layer, window, reader)).stage(job, route, &staging)
            })?;
            let feeds = layers.into_iter().filter_map(|(.., ready)| ready.into_inner()).collect_vec();

            // Which feeds have something to read for each tile, by task.
            let mut touched: BTreeMap<u64, BTreeMap<u64, Vec<usize>>> = BTreeMap::new();
            for (position, feed) in feeds.iter().enumerate() {
                for tile in feed.touched(&tiles) {
                    let task = tasks.number(&tasks.touching(&tiles.region_of(tile)).start());
                    let readers = touched.entry(task).or_default().entry(tile).or_default();
                    readers.extend((readers.last() != Some(&position)).then_some(position));
                }
            }
            let (count, numbers): (_, Box<dyn Iterator<Item = u64> + Send>) = if writes_everywhere {
                let all = tasks.touching(&own);
                (all.cells(), Box::new(all.indices().map(|index| tasks.number(&index))))
            } else {
                (touched.len() as u64, Box::new(touched.keys().copied()))
            };
            // A dense layer also overwrites where it stores nothing.
            let dense: Vec<_> =
                (0..feeds.len()).filter(|&position| feeds[position].layer.only_valid.is_none()).collect();
            let windows = Overlaps::new(dense.iter().map(|&position| feeds[position].window.clone()).collect());
            let ticker = job.ticker(&self.first().variable.path, count);
            let first_chunk = |task: u64| self.chunks.number(&self.chunks.touching(&tasks.region_of(task)).start());
            let task = |(number, mut sink): (u64, S)| {
                let (mut written, touched) = (0, touched.get(&number));
                let numbers: Vec<u64> = match writes_everywhere {
                    true => {
                        tiles.touching(&tasks.region_of(number)).indices().map(|tile| tiles.number(&tile)).collect()
                    }
                    false => touched.into_iter().flat_map(BTreeMap::keys).copied().collect(),
                };
                for tile in numbers {
                    let Some(region) = tiles.region_of(tile).intersection(&own) else { continue };
                    let readers = touched.and_then(|touched| touched.get(&tile)).into_iter().flatten().copied();
                    let positions = readers.merge(windows.with(&region).map(|position| dense[position])).dedup();
                    let feeds: Vec<_> = positions.map(|position| &feeds[position]).collect();
                    let tile = Tile { number: tile, region: &region, writes_everywhere };
                    written += workspace.lend(|workspace| self.tile(job, &feeds, tile, workspace, &mut sink))?;
                }
                sink.finish()?;
                ticker.advance(1).map(|()| written)
            };
            numbers
                .map(|number| (number, new_sink(first_chunk(number))))
                .par_bridge()
                .map(task)
                .try_reduce(|| 0, |a, b| Ok(a + b))
        })
    }

    /// The whole objects that a part writes. Only the geometry decides, so workers with other budgets or threads agree.
    pub fn region_of(&self, share: Share) -> Option<Region> {
        let (counts, source) = (self.objects.counts(), self.first().chunks.counts());
        let mut ranges = Region::whole(self.chunks.shape()).ranges().to_vec();
        // Along an axis with objects for every part, and there one that cuts through the fewest source chunks.
        match (0..counts.len()).rev().max_by_key(|&axis| (counts[axis].min(share.count), source[axis])) {
            Some(axis) => {
                let (objects, own) =
                    (&self.objects.axes()[axis], Some(share.of(counts[axis])).filter(|own| !own.is_empty())?);
                ranges[axis] = objects.range(own.start).start..objects.range(own.end - 1).end;
            }
            None if share.index > 0 => return None,
            None => {}
        }
        Some(Region::new(ranges)).filter(|own| !own.is_empty())
    }

    fn tile(
        &self,
        job: &Job<'_>,
        feeds: &[&Feed<'_>],
        Tile { number, region, writes_everywhere }: Tile<'_>,
        workspace: &mut Workspace,
        sink: &mut impl Sink,
    ) -> Result<u64> {
        let inputs: Vec<_> = feeds.iter().map(|feed| feed.inputs(number, region)).collect::<Result<_>>()?;
        // Under a null fill it matters exactly which chunks are stored, and staged pieces are coarser than that.
        let stored = self
            .fill
            .is_none()
            .then(|| feeds.iter().map(|feed| feed.stored(region)).collect::<Result<Vec<_>>>())
            .transpose()?;
        let wanted = stored.as_ref().unwrap_or(&inputs).iter().flatten().map(|input| &input.wanted);
        let touching: Vec<&Region> = if writes_everywhere { vec![region] } else { wanted.collect() };
        let mut chunks: HashMap<u64, Region> = HashMap::new();
        for index in touching.iter().flat_map(|wanted| self.chunks.touching(wanted).indices()) {
            chunks.entry(self.chunks.number(&index)).or_insert_with(|| self.chunks.region(&index));
        }
        let by_object = chunks
            .into_iter()
            .sorted_by_cached_key(|(number, region)| (self.objects.touching(region).start(), *number));
        let by_object = by_object.collect_vec();
        if !writes_everywhere && let Some(unchanged) = self.unchanged(job, feeds, &by_object) {
            return self.pass_on(job, unchanged, workspace, sink);
        }
        let assembly = Assembly {
            sheet: Sheet::new(
                self.chunks,
                0,
                by_object.into_iter().map(|(number, region)| (number, region, self.placement.clone())),
            ),
            pad: self.pad,

            data_type: self.first().data_type,
            keeps_missing: self.keeps_missing,
        };
        let dropped = if self.keep_empty { None } else { self.fill };
        let kept = assembly.assemble(
            job,
            feeds.iter().zip(&inputs).map(|(&feed, inputs)| (feed, &inputs[..], feed.layer.only_valid.as_ref())),
            dropped,
            workspace,
        )?;
        if job.backends().copier().is_some() && !self.keeps_missing {
            job.meter.chunks_repacked_on_gpu.add(assembly.sheet.berths.len() as u64);
        }
        for (berth, bytes) in &kept {
            job.proceed()?;
            sink.put(berth.number, &workspace.sheet[bytes.clone()], &mut workspace.scratch)?;
        }
        Ok(kept.len() as u64)
    }
}
