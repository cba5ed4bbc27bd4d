//! Going through the stored chunks of two arrays. What is absent on both sides is settled by arithmetic.

use std::sync::Arc;

use parking_lot::Mutex;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::DiffOptions;
use super::comparer::{Comparison, Comparisons};
use super::sameness::sameness;
use crate::codec::Scratch;
use crate::convention::Variable;
use crate::element::{Difference, Sameness};
use crate::engine::executor::{Partial, Share};
use crate::engine::job::Job;
use crate::engine::retile::{Retile, Sink};
use crate::error::Result;
use crate::geometry::{ChunkGrid, Placement, Region, Runs, Strided};
use crate::limits::require_memory;
use crate::source::{Chunk, ChunkReader, Decoded, OpenShards, Part, Source};
use crate::store::Access;

/// Two arrays that both hold a region.
pub(super) struct Pair {
    arrays: [Arc<dyn Source>; 2],
    region: Region,
    /// What is compared at a time: the chunks of the second, made regular unless they line up with the first's.
    tiles: ChunkGrid,
    /// Brings the first array into the tiles.
    retile: Retile,
    sameness: Sameness,
}

/// What differs in some tiles, and the numbers of those tiles.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Compared {
    difference: Difference,
    tiles: Runs,
}

impl Partial for Compared {
    fn merge(&mut self, other: Self) {
        let origin = vec![0; other.difference.bounds.as_ref().map_or(0, |bounds| bounds.ranges().len())];
        self.difference.merge(other.difference, &origin);
        for run in other.tiles.iter() {
            self.tiles.insert(run);
        }
    }
}

impl Pair {
    pub fn new(arrays: [Arc<dyn Source>; 2], region: Region, options: &DiffOptions) -> Result<Self> {
        let [first, second] = [&arrays[0].chunks, &arrays[1].chunks];
        let tiles =
            if first.lines_up_with(second) { second.clone() } else { second.with_edges(&second.longest_edges()) };
        let part = Part::new(&arrays[0], region.clone()).at(region.start());
        let retile = Retile::new(vec![part], &tiles, Placement::plain(Strided::dense(&tiles.longest_edges())))?;
        let sameness = sameness(&arrays, options)?;
        let mut pair = Self { arrays, region, tiles, retile, sameness };
        pair.retile.sink_bytes = pair.worker_bytes();
        pair.retile.max_mem = options.max_mem;
        require_memory(
            options.max_mem,
            if pair.is_aligned() { pair.worker_bytes() } else { pair.retile.least_memory() },
        )?;
        Ok(pair)
    }

    pub fn path(&self) -> &str {
        &self.arrays[0].variable.path
    }

    pub fn first(&self) -> &Variable {
        &self.arrays[0].variable
    }

    pub fn accesses(&self) -> [Access; 2] {
        self.arrays.each_ref().map(|array| array.access)
    }

    pub fn is_aligned(&self) -> bool {
        self.arrays[0].chunks.lines_up_with(&self.arrays[1].chunks)
    }

    pub fn worker_bytes(&self) -> u64 {
        let bytes = |array: &Arc<dyn Source>| {
            array.working_bytes() + array.open_object_bytes() + OpenShards::index_bytes(array)
        };
        self.arrays.iter().map(bytes).sum()
    }

    /// What the slots of the device's feeder may be sized for.
    pub fn most_upload(&self) -> u64 {
        let cell_bytes = self.bytes_in(self.arrays.iter());
        let two_chunks = self.arrays.iter().map(|array| array.chunk_bytes()).sum();
        // Cells of another grid are also kept on the host while the device has them.
        let most = if self.is_aligned() { u64::MAX } else { self.retile.max_mem / 32 };
        cell_bytes.min(most).max(two_chunks)
    }

    pub fn decodable_bytes(&self) -> u64 {
        self.bytes_in(self.arrays.iter().filter(|array| array.chain.may_have_plan()))
    }

    fn bytes_in<'a>(&self, arrays: impl Iterator<Item = &'a Arc<dyn Source>>) -> u64 {
        self.region.cells().saturating_mul(arrays.map(|array| array.data_type.size() as u64).sum())
    }

    fn clip(&self, tile: u64) -> Region {
        self.tiles.region_of(tile).intersection(&self.region).unwrap_or_else(|| self.region.clone())
    }

    /// Compares the tiles in which either side stores something.
    pub fn compare(&self, job: &Job<'_>, pipeline: &Comparisons<'_>, share: Share) -> Result<Compared> {
        let workers = job.workers_for(self.accesses(), 0);
        let Some(own) = self.retile.region_of(share).and_then(|own| own.intersection(&self.region)) else {
            return Ok(Compared::default());
        };
        let shards = OpenShards::for_workers(2 * workers, &self.arrays);
        let listed = |side: usize| {
            job.on_workers(workers, || ChunkReader::listed(&self.arrays[side], &own, &shards, &job.opener.stop))
        };
        let first = if self.is_aligned() { listed(0)? } else { ChunkReader::on_demand(&self.arrays[0]) };
        let comparison = Comparison::new(pipeline.branch(), [first, listed(1)?], &self.sameness)?;

        let done = Mutex::new(Runs::default());
        if !self.is_aligned() {
            let new_sink = |_| TileSink { pair: self, comparison: &comparison, done: &done };
            self.retile.run(job, workers, share, &std::env::temp_dir(), new_sink)?;
        }
        let mut done = done.into_inner();
        job.on_workers(job.workers_for(self.accesses(), self.worker_bytes()), || {
            let rest = self.tiles_left(&comparison, &own, &mut done)?;
            self.compare_tiles(job, &comparison, &rest)
        })?;
        let difference = comparison.finish()?;
        for array in &self.arrays {
            array.require_same_encoding(&[Region::whole(array.shape())])?;
        }
        Ok(Compared { difference, tiles: done })
    }

    /// The tiles within `own` that have a stored chunk and are not `done`, shard by shard. They then count as done.
    fn tiles_left(&self, comparison: &Comparison<'_>, own: &Region, done: &mut Runs) -> Result<Vec<u64>> {
        let mut left = Vec::new();
        // A retile has gone through all that the first stores.
        for reader in &comparison.readers[usize::from(!self.is_aligned())..] {
            for chunk in reader.stored_within(own)? {
                let Some(cells) = reader.array.chunks.region_of(chunk).intersection(own) else { continue };
                for tile in self.tiles.touching(&cells).indices().map(|index| self.tiles.number(&index)) {
                    if !done.covers(&(tile..tile + 1)) {
                        done.insert(tile..tile + 1);
                        left.push(tile);
                    }
                }
            }
        }
        Ok(left)
    }

    fn compare_tiles(&self, job: &Job<'_>, comparison: &Comparison<'_>, tiles: &[u64]) -> Result<()> {
        let ticker = job.ticker(self.path(), tiles.len() as u64);
        tiles.par_iter().try_for_each(|&tile| {
            let cells = self.clip(tile);
            if self.is_aligned() {
                let [first, second] = self.arrays.each_ref().map(|array| array.chunks.number(&self.tiles.index(tile)));
                let compare =
                    |buffers: &mut _| comparison.compare(comparison.readers[0].open(first, buffers)?, second, cells);
                comparison.pipeline.buffers.lend(compare)?;
            } else {
                let first = &self.arrays[0];
                self.against_second(comparison, &Decoded::repeated(first, first.absent_value(), cells), tile)?;
            }
            ticker.advance(1)
        })
    }

    fn against_second(&self, comparison: &Comparison<'_>, first: &Decoded<'_>, tile: u64) -> Result<()> {
        let grid = &self.arrays[1].chunks;
        let cells = self.clip(tile);
        for index in grid.touching(&cells).indices() {
            if let Some(shared) = grid.region(&index).intersection(&cells) {
                comparison.compare(Chunk::Decoded(first.borrowed()), grid.number(&index), shared)?;
            }
        }
        Ok(())
    }

    /// Adds the tiles that neither side stores, where the two fill values decide.
    pub fn with_the_rest(&self, Compared { mut difference, tiles }: Compared) -> Difference {
        let cells = self.region.cells() - tiles.iter().flatten().map(|tile| self.clip(tile).cells()).sum::<u64>();
        if cells > 0 {
            let mut rest = self.sameness.of_repeated(self.arrays.each_ref().map(|array| array.absent_value()), cells);
            if rest.cells > 0 {
                rest.bounds = self.tiles.hull_without(&self.region, tiles.iter().flatten());
            }
            difference.merge(rest, &vec![0; self.region.ranges().len()]);
        }
        difference
    }
}

struct TileSink<'a> {
    pair: &'a Pair,
    comparison: &'a Comparison<'a>,
    done: &'a Mutex<Runs>,
}

impl Sink for TileSink<'_> {
    fn put(&mut self, tile: u64, bytes: &[u8], _: &mut Scratch) -> Result<()> {
        let tiles = &self.pair.tiles;
        self.done.lock().insert(tile..tile + 1);
        let region = tiles.region_of(tile);
        let cells = Strided { shape: region.shape(), ..Strided::dense(&tiles.longest_edges()) };
        let first = Decoded { bytes: bytes.into(), region, cells };
        self.pair.against_second(self.comparison, &first, tile)
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}
