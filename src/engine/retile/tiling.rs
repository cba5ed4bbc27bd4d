//! Choosing the tiles, and which sources to stage, within the memory budget.

use num_integer::gcd;

use super::{Layer, Retile};
use crate::error::Result;
use crate::limits::require_memory;
use crate::source::OpenShards;

/// Decoding each source chunk this many times on average is as good as once.
const GOOD_REREADS: f64 = 1.2;
/// Beyond this, writing the cells out and reading them back is cheaper than decoding them again.
const MOST_REREADS: f64 = 2.5;
/// The fresh pages of a large tile cost about as much as staging does, so it must save more to be worth them.
const LARGE_TILE_BYTES: u64 = 64 << 20;
const MOST_REREADS_OF_LARGE_TILES: f64 = 1.5;
/// A tile of this size stays in the processor's cache, and is still worth a task of its own.
const SMALL_TILE_BYTES: u64 = 8 << 20;
const PIECE_BYTES: u64 = 64 << 10;
/// Bounds the index of staged pieces, as far as the budget lets pieces grow.
const MOST_PIECES: u64 = 1 << 18;
/// Bounds the bookkeeping of a tile, which outweighs its cells if chunks are tiny.
const MOST_CHUNKS_IN_TILE: u64 = 1 << 14;

/// Likewise its inputs: what is noted of each chunk that a tile is made from or into.
const BYTES_PER_CHUNK: u64 = 512;
/// A thread's stack, its decoders and the slack of its allocator.
const THREAD_BYTES: u64 = 1 << 20;
/// How much of all workers' overheads counts toward the fixed amount beside `max_mem`, so that a tiny budget still works.
const ALLOWANCE: u64 = 24 << 20;

/// The shapes of a layer's staging passes. With none, it is read directly.
pub(super) type Route = Vec<Vec<u64>>;

pub(super) struct Budget {
    pub workers: usize,
    tile_bytes: u64,
}

impl Budget {
    /// What a worker needs besides its tile, and the smallest tile.
    fn needs(retile: &Retile<'_>) -> (u64, u64) {
        let sources = retile.layers.iter().map(|layer| &layer.array);
        let decoding =
            sources.clone().map(|array| array.working_bytes() + OpenShards::index_bytes(array)).max().unwrap_or(0);
        let tile = sources.map(|array| array.chunk_bytes()).fold(chunk_bytes(retile), u64::max);
        (decoding + retile.sink_bytes, tile)
    }

    /// What a worker holds whatever its chunks and its tile.
    fn overhead(retile: &Retile<'_>) -> u64 {
        THREAD_BYTES + retile.sink_overhead + Self::open_objects(retile)
    }

    fn open_objects(retile: &Retile<'_>) -> u64 {
        retile.layers.iter().map(|layer| layer.array.open_object_bytes()).max().unwrap_or(0)
    }

    /// The buffers of a worker with the smallest tile.
    fn least_buffers(retile: &Retile<'_>) -> u64 {
        let (fixed, tile) = Self::needs(retile);
        fixed + (tile + tile / 4) * Self::copies(retile)
    }

    pub fn least(retile: &Retile<'_>) -> u64 {
        // A lone worker lets go of the object that it kept before it opens the next.
        Self::least_buffers(retile)
            + (Self::overhead(retile) - Self::open_objects(retile) / 3).saturating_sub(ALLOWANCE)
    }

    /// Keeping missing values takes a mark for each cell of a tile.
    fn copies(retile: &Retile<'_>) -> u64 {
        1 + u64::from(retile.keeps_missing)
    }

    pub fn new(retile: &Retile<'_>, most_workers: usize) -> Result<Self> {
        require_memory(retile.max_mem, Self::least(retile))?;
        let (buffers, overhead) = (Self::least_buffers(retile), Self::overhead(retile));
        let fitting = (retile.max_mem / buffers).min(retile.max_mem.saturating_add(ALLOWANCE) / (buffers + overhead));
        let workers = fitting.min(most_workers as u64).max(1);
        let each =
            (retile.max_mem.saturating_sub((workers * overhead).saturating_sub(ALLOWANCE)) / workers).max(buffers);
        // A fifth is left for reading a staged piece.
        let room = (each - Self::needs(retile).0) / 5 * 4;
        Ok(Self { workers: workers as usize, tile_bytes: room / Self::copies(retile) })
    }

    /// The shape of the output's tiles, and the route of each layer to them.
    pub fn tiling(&self, retile: &Retile<'_>) -> (Vec<u64>, Vec<Route>) {
        let cell_bytes = retile.first().data_type.size() as u64;
        let total_bytes = retile.chunks.len().saturating_mul(chunk_bytes(retile));
        let piece_bytes = PIECE_BYTES.max(total_bytes / MOST_PIECES).min(self.tile_bytes / 16).max(cell_bytes);

        // No worker should be left without a tile.
        let direct = self.output_tile(retile, (total_bytes / self.workers as u64).max(SMALL_TILE_BYTES));
        let is_direct = |layer: &Layer, tile: &[u64]| {
            let edges = tile.iter().zip(retile.chunks.shape()).map(|(&edge, &length)| edge.min(length));
            let is_large = edges.fold(cell_bytes, u64::saturating_mul) > LARGE_TILE_BYTES.max(2 * chunk_bytes(retile));
            rereads(layer, tile) <= if is_large { MOST_REREADS_OF_LARGE_TILES } else { MOST_REREADS }
        };
        let tile = match retile.layers.iter().any(|layer| is_direct(layer, &direct)) {
            true => direct,
            false => self.output_tile(retile, SMALL_TILE_BYTES.max(64 * piece_bytes)),
        };
        let route = |layer| {
            if is_direct(layer, &tile) {
                Route::new()
            } else {
                route(layer, &tile, piece_bytes / cell_bytes, self.tile_bytes / cell_bytes)
            }
        };
        let routes = retile.layers.iter().map(route).collect();
        (tile, routes)
    }

    /// Whole objects if one fits, and otherwise an even part of a shard, grown until sources are read about once.
    fn output_tile(&self, retile: &Retile<'_>, preferred_bytes: u64) -> Vec<u64> {
        let (chunk, object, shape) =
            (retile.chunks.longest_edges(), retile.objects.longest_edges(), retile.chunks.shape());
        let chunks_in = |tile: &[u64]| {
            itertools::izip!(tile, &chunk, shape)
                .map(|(&tile, &edge, &length)| tile.min(length).div_ceil(edge))
                .fold(1, u64::saturating_mul)
        };
        let most_chunks = (self.tile_bytes.min(preferred_bytes) / chunk_bytes(retile)).clamp(1, MOST_CHUNKS_IN_TILE);
        let source = retile.first().chunks.longest_edges();
        let inputs_in = |tile: &[u64]| {
            itertools::izip!(tile, &source, shape)
                .map(|(&tile, &edge, &length)| tile.min(length).div_ceil(edge))
                .fold(1, u64::saturating_mul)
        };
        let most_notes = (self.tile_bytes / 4 / BYTES_PER_CHUNK).max(1 << 11);
        let fits = |tile: &[u64]| {
            chunks_in(tile) <= most_chunks && chunks_in(tile).saturating_add(inputs_in(tile)) <= most_notes
        };
        let weight = |layer: &Layer| layer.cut.cells() as f64;
        let mean_rereads = |tile: &[u64]| {
            retile.layers.iter().map(|layer| weight(layer) * rereads(layer, tile)).sum::<f64>()
                / retile.layers.iter().map(weight).sum::<f64>()
        };

        if !fits(&object) {
            // Slabs in C order, so that a shard's chunks are in the same order whatever the threads and the budget.
            let slab = |axis: usize, edge: u64| [&chunk[..axis], &[edge], &object[axis + 1..]].concat();
            let edges =
                |axis: usize| (chunk[axis]..=object[axis]).step_by(chunk[axis] as usize).map(move |edge| (axis, edge));
            let slabs =
                (0..chunk.len()).rev().flat_map(edges).filter(|&(axis, edge)| object[axis].is_multiple_of(edge));
            let fitting = slabs.map(|(axis, edge)| slab(axis, edge)).take_while(|tile| fits(tile));
            let cost = |tile: &[u64]| mean_rereads(tile).max(GOOD_REREADS);
            return fitting.min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap_or_else(|| chunk.clone());
        }
        let larger = |axis: usize, edge: u64| {
            let aligned = (edge / gcd(edge, source[axis])).saturating_mul(source[axis]);
            [edge.saturating_mul(2), aligned].map(|edge| edge.min(shape[axis].next_multiple_of(object[axis]))).to_vec()
        };
        grow(object.clone(), larger, fits, mean_rereads, GOOD_REREADS)
    }
}

fn chunk_bytes(retile: &Retile<'_>) -> u64 {
    (retile.placement.cells() * retile.first().data_type.size()) as u64
}

/// About how often each chunk of a layer is decoded: once more for each border of a tile that cuts through it.
fn rereads(layer: &Layer, tile: &[u64]) -> f64 {
    let window = layer.window();
    let along = itertools::izip!(layer.array.chunks.axes(), window.ranges(), layer.cut.ranges(), tile).map(
        |(axis, window, cut, &tile)| {
            let offset = window.start.abs_diff(cut.start);
            let length = (window.end - window.start).max(1);
            let borders = (window.start + length - 1) / tile - window.start / tile;
            let edge = axis.edges().max().unwrap_or(1);
            let missed = match offset.is_multiple_of(gcd(tile, edge)) {
                // Within one chunk, every border cuts.
                _ if cut.end <= edge && axis.edges().all(|own| own == edge) => 1.0,
                true => 1.0 - axis.edges().fold(tile, gcd) as f64 / edge as f64,
                false => 1.0,
            };
            1.0 + borders as f64 * missed * edge.min(length) as f64 / length as f64
        },
    );
    along.product()
}

/// Takes the step from `larger` that lowers `cost` most, until that is at `goal` or no step fits and helps.
fn grow(
    mut shape: Vec<u64>,
    larger: impl Fn(usize, u64) -> Vec<u64>,
    fits: impl Fn(&[u64]) -> bool,
    cost: impl Fn(&[u64]) -> f64,
    goal: f64,
) -> Vec<u64> {
    while cost(&shape) > goal {
        // Last axes first, so that a tie makes rows longer.
        let steps =
            (0..shape.len()).rev().flat_map(|axis| larger(axis, shape[axis]).into_iter().map(move |edge| (axis, edge)));
        let grown = steps.map(|(axis, edge)| [&shape[..axis], &[edge], &shape[axis + 1..]].concat());
        match grown.filter(|grown| fits(grown) && cost(grown) < cost(&shape)).min_by(|a, b| cost(a).total_cmp(&cost(b)))
        {
            Some(best) => shape = best,
            None => break,
        }
    }
    shape
}

/// Tiles of whole source chunks first, then as many in between as keep the pieces from getting small.
///
/// A piece is where a tile meets the next pass's, so one pass between very different shapes makes a number of
/// pieces that grows with the square of the data. Their geometric mean takes the root of that.
fn route(layer: &Layer, last: &[u64], piece_cells: u64, most_cells: u64) -> Route {
    fn between(from: &[u64], to: &[u64], too_small: &dyn Fn(&[u64], &[u64]) -> bool, depth: u32, route: &mut Route) {
        let mean: Vec<u64> =
            from.iter().zip(to).map(|(&a, &b)| (u128::from(a) * u128::from(b)).isqrt() as u64).collect();
        if depth > 0 && too_small(from, to) && mean != from && mean != to {
            between(from, &mean, too_small, depth - 1, route);
            route.push(mean.clone());
            between(&mean, to, too_small, depth - 1, route);
        }
    }
    let shape = layer.array.shape();
    let within = |tile: &[u64]| tile.iter().zip(shape).map(|(&edge, &length)| edge.min(length)).collect::<Vec<_>>();
    let cells = |tile: &[u64]| within(tile).iter().product::<u64>();
    let piece = |a: &[u64], b: &[u64]| cells(&a.iter().zip(b).map(|(&a, &b)| a.min(b)).collect::<Vec<_>>());
    let doubled = |_, edge: u64| vec![edge.saturating_mul(2)];
    let first = grow(
        layer.array.chunks.longest_edges(),
        doubled,
        |tile| cells(tile) <= most_cells,
        |tile| piece_cells as f64 / piece(tile, last) as f64,
        1.0,
    );

    let too_small = |a: &[u64], b: &[u64]| 16 * piece(a, b) < piece_cells.min(cells(a)).min(cells(b));
    let mut route = vec![first.clone()];
    between(&within(&first), &within(last), &too_small, 2, &mut route);
    route
}
