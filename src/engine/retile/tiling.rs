//! Choosing the tiles, and which layers to stage, within the memory budget.

use itertools::Itertools;
use num_integer::gcd;

use super::Retile;
use super::layer::Layer;
use crate::geometry::ChunkGrid;
use crate::source::{OpenShards, Part};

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

/// The tile shapes of a layer's staging passes. With none, it is read directly.
pub(super) type Route = Vec<Vec<u64>>;

/// What one worker holds, in bytes.
struct Needs {
    /// For decoding a source chunk and encoding one of the output.
    buffers: u64,
    smallest_tile: u64,
    /// Keeping missing values takes a mark for each cell of a tile.
    tile_copies: u64,
    /// Shards that are decoded whole.
    open_objects: u64,
    /// What does not depend on chunks or tiles, with `open_objects`.
    overhead: u64,
}

impl Needs {
    fn of(retile: &Retile) -> Self {
        let most = |bytes: fn(&Part) -> u64| retile.parts.iter().map(bytes).max().unwrap_or(0);
        let open_objects = most(|part| part.array.open_object_bytes());
        Self {
            buffers: most(|part| part.array.working_bytes() + OpenShards::index_bytes(&part.array)) + retile.sink_bytes,
            smallest_tile: most(|part| part.array.chunk_bytes()).max(retile.chunk_bytes()),
            tile_copies: 1 + u64::from(retile.keeps_missing),
            open_objects,
            overhead: THREAD_BYTES + retile.sink_overhead + open_objects,
        }
    }

    fn with_smallest_tile(&self) -> u64 {
        self.buffers + (self.smallest_tile + self.smallest_tile / 4) * self.tile_copies
    }
}

pub(super) struct Budget {
    pub workers: usize,
    tile_bytes: u64,
}

pub(super) struct Tiling {
    pub tiles: ChunkGrid,
    /// A tile of more cells than this is large.
    large_cells: u64,
    /// The cells that a staged piece should have, and the most that a tile may.
    piece_cells: u64,
    most_cells: u64,
}

impl Budget {
    pub fn least(retile: &Retile) -> u64 {
        let needs = Needs::of(retile);
        // A lone worker lets go of the object that it kept before it opens the next.
        needs.with_smallest_tile() + (needs.overhead - needs.open_objects / 3).saturating_sub(ALLOWANCE)
    }

    /// There is always one worker with the smallest tile.
    pub fn new(retile: &Retile, max_mem: u64, most_workers: usize) -> Self {
        let needs = Needs::of(retile);
        let least = needs.with_smallest_tile();
        let fitting = (max_mem / least).min(max_mem.saturating_add(ALLOWANCE) / (least + needs.overhead));
        let workers = fitting.min(most_workers as u64).max(1);
        let overheads = (workers * needs.overhead).saturating_sub(ALLOWANCE);
        let each = (max_mem.saturating_sub(overheads) / workers).max(least);
        // A fifth is left for reading a staged piece.
        let room = (each - needs.buffers) / 5 * 4;
        Self { workers: workers as usize, tile_bytes: room / needs.tile_copies }
    }

    pub fn tiling(&self, retile: &Retile, layers: &[Layer<'_>]) -> Tiling {
        let cell_bytes = retile.first().data_type.size() as u64;
        let total_bytes = retile.chunks.len().saturating_mul(retile.chunk_bytes());
        let piece_bytes = PIECE_BYTES.max(total_bytes / MOST_PIECES).min(self.tile_bytes / 16).max(cell_bytes);
        let with_tiles_of = |preferred_bytes: u64| Tiling {
            tiles: retile.chunks.with_edges(&self.output_tile(retile, preferred_bytes)),
            large_cells: LARGE_TILE_BYTES.max(2 * retile.chunk_bytes()) / cell_bytes,
            piece_cells: piece_bytes / cell_bytes,
            most_cells: self.tile_bytes / cell_bytes,
        };
        // No worker should be left without a tile.
        let direct = with_tiles_of((total_bytes / self.workers as u64).max(SMALL_TILE_BYTES));
        if layers.iter().any(|layer| direct.is_direct(layer)) {
            return direct;
        }
        with_tiles_of(SMALL_TILE_BYTES.max(64 * piece_bytes))
    }

    /// Whole objects if one fits, and otherwise an even part of a shard, grown until sources are read about once.
    fn output_tile(&self, retile: &Retile, preferred_bytes: u64) -> Vec<u64> {
        let chunk = retile.chunks.longest_edges();
        let object = retile.objects.longest_edges();
        let source = retile.first().chunks.longest_edges();
        let all_sources = retile.parts.iter().map(|part| part.array.chunks.longest_edges()).unique().collect_vec();
        let shape = retile.chunks.shape();
        let count_in = |tile: &[u64], edges: &[u64]| {
            let counts =
                itertools::izip!(tile, edges, shape).map(|(&tile, &edge, &length)| tile.min(length).div_ceil(edge));
            counts.fold(1, u64::saturating_mul)
        };
        let most_chunks = (self.tile_bytes.min(preferred_bytes) / retile.chunk_bytes()).clamp(1, MOST_CHUNKS_IN_TILE);
        let most_notes = (self.tile_bytes / 4 / BYTES_PER_CHUNK).max(1 << 11);
        let fits = |tile: &[u64]| {
            let chunks = count_in(tile, &chunk);
            let inputs = all_sources.iter().map(|edges| count_in(tile, edges)).max().unwrap_or(0);
            chunks <= most_chunks && chunks.saturating_add(inputs) <= most_notes
        };
        let cost = |tile: &[u64]| mean_rereads(&retile.parts, tile);

        if !fits(&object) {
            let fitting = slabs_of_shard(&chunk, &object).take_while(|tile| fits(tile));
            let best = fitting.min_by(|a, b| cost(a).max(GOOD_REREADS).total_cmp(&cost(b).max(GOOD_REREADS)));
            return best.unwrap_or_else(|| chunk.clone());
        }
        let larger = |axis: usize, edge: u64| {
            let aligned = (edge / gcd(edge, source[axis])).saturating_mul(source[axis]);
            [edge.saturating_mul(2), aligned].map(|edge| edge.min(shape[axis].next_multiple_of(object[axis]))).to_vec()
        };
        grow(object.clone(), larger, fits, cost, GOOD_REREADS)
    }
}

/// The even parts of a shard that are slabs in C order, smallest first.
///
/// A shard's chunks are then in the same order whatever the threads and the budget.
fn slabs_of_shard<'a>(chunk: &'a [u64], shard: &'a [u64]) -> impl Iterator<Item = Vec<u64>> + 'a {
    (0..chunk.len()).rev().flat_map(move |axis| {
        let edges = (chunk[axis]..=shard[axis]).step_by(chunk[axis] as usize);
        let even = edges.filter(move |&edge| shard[axis].is_multiple_of(edge));
        even.map(move |edge| [&chunk[..axis], &[edge], &shard[axis + 1..]].concat())
    })
}

impl Tiling {
    fn is_direct(&self, layer: &Layer<'_>) -> bool {
        let tile = self.tiles.longest_edges();
        let edges = tile.iter().zip(self.tiles.shape()).map(|(&edge, &length)| edge.min(length));
        let is_large = edges.fold(1, u64::saturating_mul) > self.large_cells;
        mean_rereads(layer.parts.iter().copied(), &tile)
            <= if is_large { MOST_REREADS_OF_LARGE_TILES } else { MOST_REREADS }
    }

    pub fn route(&self, layer: &Layer<'_>) -> Route {
        if self.is_direct(layer) {
            return Route::new();
        }
        route(layer, &self.tiles.longest_edges(), self.piece_cells, self.most_cells)
    }
}

/// Each part weighs as much as it has cells.
fn mean_rereads<'a>(parts: impl IntoIterator<Item = &'a Part>, tile: &[u64]) -> f64 {
    let mut cells = 0.0;
    let mut decoded = 0.0;
    for part in parts {
        cells += part.cut.cells() as f64;
        decoded += part.cut.cells() as f64 * rereads(part, tile);
    }
    decoded / cells
}

/// About how often each chunk of a part is decoded: once more for each border of a tile that cuts through it.
fn rereads(part: &Part, tile: &[u64]) -> f64 {
    let mut product = 1.0;
    for (axis, &start, cut, &tile) in itertools::izip!(part.array.chunks.axes(), &part.offset, part.cut.ranges(), tile)
    {
        let length = (cut.end - cut.start).max(1);
        let borders = (start + length - 1) / tile - start / tile;
        let edge = axis.edges().max().unwrap_or(1);
        let is_one_chunk = cut.end <= edge && axis.edges().all(|own| own == edge);
        let can_line_up = !is_one_chunk && start.abs_diff(cut.start).is_multiple_of(gcd(tile, edge));
        let share_that_cut = if can_line_up { 1.0 - axis.edges().fold(tile, gcd) as f64 / edge as f64 } else { 1.0 };
        product *= 1.0 + borders as f64 * share_that_cut * edge.min(length) as f64 / length as f64;
    }
    product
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
fn route(layer: &Layer<'_>, last: &[u64], piece_cells: u64, most_cells: u64) -> Route {
    fn between(from: &[u64], to: &[u64], too_small: &dyn Fn(&[u64], &[u64]) -> bool, depth: u32, route: &mut Route) {
        let mean: Vec<u64> =
            from.iter().zip(to).map(|(&a, &b)| (u128::from(a) * u128::from(b)).isqrt() as u64).collect();
        if depth > 0 && too_small(from, to) && mean != from && mean != to {
            between(from, &mean, too_small, depth - 1, route);
            route.push(mean.clone());
            between(&mean, to, too_small, depth - 1, route);
        }
    }
    let shape = layer.own_shape();
    let within = |tile: &[u64]| tile.iter().zip(&shape).map(|(&edge, &length)| edge.min(length)).collect::<Vec<_>>();
    let cells = |tile: &[u64]| within(tile).iter().product::<u64>();
    let piece = |a: &[u64], b: &[u64]| cells(&a.iter().zip(b).map(|(&a, &b)| a.min(b)).collect::<Vec<_>>());
    let doubled = |_, edge: u64| vec![edge.saturating_mul(2)];
    let first = grow(
        layer.longest_edges.clone(),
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
