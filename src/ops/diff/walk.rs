//! Going through the stored chunks of two arrays. What is absent on both sides is settled by arithmetic.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;
use parking_lot::Mutex;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::DiffOptions;
use super::comparer::{Comparer, Comparison, Side};
use crate::backend::Arbiter;
use crate::codec::Scratch;
use crate::element::Difference;
use crate::engine::job::Job;
use crate::engine::retile::{Layer, Retile, Sink};
use crate::engine::share::{Partial, Share};
use crate::error::Result;
use crate::geometry::{ChunkGrid, Placement, Region, Strided};
use crate::limits::require_memory;
use crate::source::{ChunkReader, OpenShards, Source};
use crate::store::Access;

/// Two arrays of one shape and type.
pub(super) struct Pair {
    arrays: [Arc<dyn Source>; 2],
    region: Region,
    /// What is compared at a time: the chunks of both, or else of the second, made regular.
    tiles: ChunkGrid,
    any_nan: bool,
    max_mem: u64,
}

/// What differs in some tiles, and which tiles those are.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Compared {
    difference: Difference,
    tiles: Vec<u64>,
}

impl Partial for Compared {
    fn merge(&mut self, other: Self) {
        let origin = vec![0; other.difference.bounds.as_ref().map_or(0, |bounds| bounds.ranges().len())];
        self.difference.merge(other.difference, &origin);
        self.tiles.extend(other.tiles);
    }
}

impl Pair {
    pub fn new(arrays: [Arc<dyn Source>; 2], region: Region, options: &DiffOptions) -> Result<Self> {
        let [first, second] = [&arrays[0].chunks, &arrays[1].chunks];
        let tiles = if first == second { first.clone() } else { second.with_edges(&second.longest_edges()) };
        let pair = Self { arrays, region, tiles, any_nan: options.any_nan, max_mem: options.max_mem };
        require_memory(
            pair.max_mem,
            if pair.is_aligned() { pair.worker_bytes() } else { pair.retile().least_memory() },
        )?;
        Ok(pair)
    }

    pub fn path(&self) -> &str {
        &self.arrays[0].variable.path
    }

    pub fn accesses(&self) -> [Access; 2] {
        self.arrays.each_ref().map(|array| array.access)
    }

    pub fn is_aligned(&self) -> bool {
        self.arrays[0].chunks == self.arrays[1].chunks
    }

    pub fn worker_bytes(&self) -> u64 {
        self.arrays
            .iter()
            .map(|array| array.working_bytes() + array.open_object_bytes() + OpenShards::index_bytes(array))
            .sum()
    }

    pub fn decodable_bytes(&self) -> u64 {
        let sides = self.arrays.iter().filter(|array| array.chain.may_have_plan()).count() as u64;
        self.region.cells().saturating_mul(sides * self.arrays[0].data_type.size() as u64)
    }

    fn clip(&self, tile: u64) -> Region {
        self.tiles.region_of(tile).intersection(&self.region).unwrap_or_else(|| self.region.clone())
    }

    /// Brings the first array into the tiles.
    fn retile(&self) -> Retile<'_> {
        Retile {
            layers: vec![Layer { offset: self.region.start(), ..Layer::new(&self.arrays[0], self.region.clone()) }],
            chunks: &self.tiles,
            objects: &self.tiles,
            placement: Placement::plain(Strided::dense(&self.tiles.longest_edges())),
            pad: 0,
            fill: None,
            keep_empty: false,
            keeps_missing: false,
            sink_bytes: self.worker_bytes(),
            sink_overhead: 0,
            max_mem: self.max_mem,
        }
    }

    /// Compares the tiles in which either side stores something.
    pub fn compare(&self, job: &Job<'_>, arbiter: &Arbiter<'_>, share: Share) -> Result<Compared> {
        let workers = job.workers_for(self.accesses(), 0);
        let Some(own) = self.retile().region_of(share).and_then(|own| own.intersection(&self.region)) else {
            return Ok(Compared::default());
        };
        let shards = OpenShards::for_workers(2 * workers, &self.arrays);
        let listed = |side: usize| {
            job.on_workers(workers, || ChunkReader::listed(&self.arrays[side], &own, &shards, &job.opener.stop))
        };
        let first = if self.is_aligned() { listed(0)? } else { ChunkReader::on_demand(&self.arrays[0]) };
        let batch_bytes = self.max_mem / workers as u64 / 2;
        let comparison = Comparison::new(job, arbiter, [first, listed(1)?], self.any_nan, batch_bytes);

        let done = Mutex::new(BTreeSet::new());
        if !self.is_aligned() {
            let new_sink = |_| TileSink { pair: self, comparer: comparison.comparer(), done: &done };
            self.retile().run(job, workers, share, &std::env::temp_dir(), new_sink)?;
        }
        let mut done = done.into_inner();
        let affordable = (self.max_mem / self.worker_bytes()).max(1) as usize;
        job.on_workers(workers.min(affordable), || {
            let mut rest = Vec::new();
            for reader in &comparison.readers[usize::from(!self.is_aligned())..] {
                for chunk in reader.stored_within(&own)? {
                    let Some(cells) = reader.array.chunks.region_of(chunk).intersection(&own) else { continue };
                    rest.extend(
                        self.tiles
                            .touching(&cells)
                            .indices()
                            .map(|index| self.tiles.number(&index))
                            .filter(|&tile| done.insert(tile)),
                    );
                }
            }
            let ticker = job.ticker(self.path(), rest.len() as u64);
            rest.par_chunks(comparison.chunks_per_task(rest.len())).try_for_each(|tiles| {
                let mut comparer = comparison.comparer();
                for &tile in tiles {
                    let first = if self.is_aligned() { comparison.side(0, tile)? } else { Side::Fill };
                    self.against_second(&mut comparer, &first, tile)?;
                    ticker.advance(1)?;
                }
                comparer.flush()
            })
        })?;
        self.arrays.iter().try_for_each(|array| array.require_same_encoding())?;
        Ok(Compared { difference: comparison.into_difference(), tiles: done.into_iter().collect() })
    }

    fn against_second(&self, comparer: &mut Comparer<'_>, first: &Side<'_>, tile: u64) -> Result<()> {
        let (grid, cells) = (&self.arrays[1].chunks, self.clip(tile));
        grid.touching(&cells).indices().try_for_each(|index| {
            let Some(shared) = grid.region(&index).intersection(&cells) else { return Ok(()) };
            comparer.push([first, &comparer.comparison.side(1, grid.number(&index))?], shared)
        })
    }

    /// Adds the tiles that neither side stores, where the two fill values decide.
    pub fn with_the_rest(&self, Compared { mut difference, tiles }: Compared) -> Difference {
        let (data_type, fills) = (self.arrays[0].data_type, self.arrays.each_ref().map(|array| array.background()));
        if !(fills.iter().all_equal() || self.any_nan && fills.iter().all(|&fill| data_type.is_nan(fill))) {
            let cells = self.region.cells() - tiles.iter().map(|&tile| self.clip(tile).cells()).sum::<u64>();
            let bounds = self.tiles.hull_without(&self.region, tiles.into_iter());
            difference.merge(Difference { cells, bounds }, &vec![0; self.region.ranges().len()]);
        }
        difference
    }
}

struct TileSink<'a> {
    pair: &'a Pair,
    comparer: Comparer<'a>,
    done: &'a Mutex<BTreeSet<u64>>,
}

impl Sink for TileSink<'_> {
    fn put(&mut self, tile: u64, bytes: &[u8], _: &mut Scratch) -> Result<()> {
        let tiles = &self.pair.tiles;
        self.done.lock().insert(tile);
        let first =
            Side::Cells { bytes, cells: Strided::dense(&tiles.longest_edges()), origin: tiles.region_of(tile).start() };
        self.pair.against_second(&mut self.comparer, &first, tile)
    }

    fn finish(&mut self) -> Result<()> {
        self.comparer.flush()
    }
}
