//! How an array is cut into chunks.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::{Region, ravel, slabs, unravel};
use crate::error::{Result, bail};
use crate::limits;

/// A way to cut an array into chunks, before its shape is known.
///
/// ```
/// use chunkscan::{Grid, Region};
///
/// let chunks: Vec<_> = Grid::irregular([vec![2, 1], vec![3]]).chunks(&[3, 3])?.collect();
/// assert_eq!(chunks[1], (vec![1, 0], Region::new([2..3, 0..3])));
/// # Ok::<(), chunkscan::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grid(Vec<Vec<(u64, u64)>>);

impl Grid {
    /// Chunks of one shape. Those at the far edges may be cut short.
    pub fn regular(chunk_shape: impl IntoIterator<Item = u64>) -> Self {
        Self(chunk_shape.into_iter().map(|edge| vec![(edge, u64::MAX)]).collect())
    }

    /// The edge of each chunk along each axis, as in Dask. The edges must reach the end of their axis.
    pub fn irregular<A: IntoIterator<Item = u64>>(edges: impl IntoIterator<Item = A>) -> Self {
        Self(edges.into_iter().map(|axis| axis.into_iter().map(|edge| (edge, 1)).collect()).collect())
    }

    /// Per axis, runs of (edge, repeats).
    pub(crate) fn from_runs(runs: Vec<Vec<(u64, u64)>>) -> Self {
        Self(runs)
    }

    /// The index and region of each chunk of an array of this shape, in C order.
    ///
    /// # Errors
    /// If the ranks differ, an edge is zero, the edges fall short of an axis, or the shape is past a limit.
    pub fn chunks(&self, shape: &[u64]) -> Result<impl Iterator<Item = (Vec<u64>, Region)> + use<>> {
        let grid = self.over(shape)?;
        Ok(Region::whole(grid.counts()).indices().map(move |index| {
            let region = grid.region(&index);
            (index, region)
        }))
    }

    pub(crate) fn over(&self, shape: &[u64]) -> Result<ChunkGrid> {
        limits::RANK.check(shape.len() as u64)?;
        limits::CELLS.check_product(shape.iter().map(|&length| length.max(1)))?;
        if self.0.len() != shape.len() {
            bail!(InvalidArgument, "the chunks have rank {}, but the shape has rank {}", self.0.len(), shape.len());
        }
        let axes: Arc<[Axis]> =
            self.0.iter().zip(shape).map(|(runs, &length)| Axis::new(runs, length)).collect::<Result<_>>()?;
        Ok(ChunkGrid { shape: shape.into(), counts: axes.iter().map(|axis| axis.chunks).collect(), axes })
    }
}

/// Neighbouring chunks of one edge.
#[derive(Clone, Debug, PartialEq, Eq)]
struct EqualChunks {
    first_cell: u64,
    first_chunk: u64,
    edge: u64,
}

/// The chunks along one axis. Runs keep its size independent of the number of chunks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Axis {
    runs: Vec<EqualChunks>,
    length: u64,
    chunks: u64,
}

impl Axis {
    fn new(edges: &[(u64, u64)], length: u64) -> Result<Self> {
        let mut runs = Vec::<EqualChunks>::new();
        let mut cells = 0u64;
        let mut chunks = 0;
        for &(edge, repeats) in edges {
            if edge == 0 && length > 0 {
                bail!(InvalidArgument, "a chunk edge is zero");
            }
            let edge = edge.max(1);
            let left = length.saturating_sub(cells);
            let used = repeats.min(left.div_ceil(edge));
            if runs.last().is_none_or(|last| last.edge != edge && used > 0) {
                runs.push(EqualChunks { first_cell: cells, first_chunk: chunks, edge });
            }
            cells = cells.saturating_add(edge.saturating_mul(used));
            chunks += used;
        }
        if cells < length {
            bail!(InvalidArgument, "the chunk edges add up to {cells}, short of an axis of {length}");
        }
        Ok(Self { runs, length, chunks })
    }

    fn run_of(&self, chunk: u64) -> &EqualChunks {
        &self.runs[self.runs.partition_point(|run| run.first_chunk <= chunk) - 1]
    }

    /// The cells of a chunk, without its overhang.
    pub fn range(&self, chunk: u64) -> Range<u64> {
        let run = self.run_of(chunk);
        let start = run.first_cell + (chunk - run.first_chunk) * run.edge;
        start..start.saturating_add(run.edge).min(self.length)
    }

    pub fn chunk_at(&self, cell: u64) -> u64 {
        let run = &self.runs[self.runs.partition_point(|run| run.first_cell <= cell) - 1];
        run.first_chunk + (cell - run.first_cell) / run.edge
    }

    /// Each edge with how many neighbouring chunks have it.
    pub fn runs(&self) -> Vec<(u64, u64)> {
        let ends = self.runs.iter().skip(1).map(|run| run.first_chunk).chain([self.chunks]);
        self.runs.iter().zip(ends).map(|(run, end)| (run.edge, end - run.first_chunk)).collect()
    }

    /// The edges that occur.
    pub fn edges(&self) -> impl Iterator<Item = u64> {
        self.runs.iter().map(|run| run.edge)
    }

    /// This axis with every chunk cut into chunks of `edge`, which must divide them all.
    fn refined(&self, edge: u64) -> Self {
        let runs = vec![EqualChunks { first_cell: 0, first_chunk: 0, edge }];
        Self { runs, length: self.length, chunks: self.length.div_ceil(edge) }
    }
}

/// A [`Grid`] laid over a shape. Chunks are numbered in C order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ChunkGrid {
    axes: Arc<[Axis]>,
    shape: Arc<[u64]>,
    counts: Arc<[u64]>,
}

impl ChunkGrid {
    pub fn regular(shape: &[u64], chunk_shape: &[u64]) -> Result<Self> {
        Grid::regular(chunk_shape.iter().copied()).over(shape)
    }

    /// A regular grid over the same shape. No edge may be zero.
    pub fn with_edges(&self, edges: &[u64]) -> Self {
        let axes: Arc<[Axis]> = self.axes.iter().zip(edges).map(|(axis, &edge)| axis.refined(edge)).collect();
        Self { shape: self.shape.clone(), counts: axes.iter().map(|axis| axis.chunks).collect(), axes }
    }

    /// With a new first axis of one cell. Every chunk keeps its number.
    pub fn with_leading_axis(&self) -> Self {
        let axis = Axis { runs: vec![EqualChunks { first_cell: 0, first_chunk: 0, edge: 1 }], length: 1, chunks: 1 };
        Self {
            shape: [&[1], &self.shape[..]].concat().into(),
            counts: [&[1], &self.counts[..]].concat().into(),
            axes: [&[axis], &self.axes[..]].concat().into(),
        }
    }

    pub fn axes(&self) -> &[Axis] {
        &self.axes
    }

    pub fn shape(&self) -> &[u64] {
        &self.shape
    }

    /// Chunks along each axis.
    pub fn counts(&self) -> &[u64] {
        &self.counts
    }

    pub fn len(&self) -> u64 {
        self.counts.iter().product()
    }

    pub fn cells(&self) -> u64 {
        self.shape.iter().product()
    }

    pub fn holds(&self, index: &[u64]) -> bool {
        index.len() == self.counts.len() && index.iter().zip(self.counts()).all(|(position, count)| position < count)
    }

    pub fn number(&self, index: &[u64]) -> u64 {
        ravel(index, &self.counts)
    }

    pub fn index(&self, number: u64) -> Vec<u64> {
        unravel(number, &self.counts)
    }

    /// The cells of a chunk, without its overhang.
    pub fn region(&self, index: &[u64]) -> Region {
        Region::new(self.axes.iter().zip(index).map(|(axis, &chunk)| axis.range(chunk)))
    }

    pub fn region_of(&self, number: u64) -> Region {
        self.region(&self.index(number))
    }

    /// The shape of a chunk with its overhang.
    pub fn stored_shape(&self, index: &[u64]) -> Vec<u64> {
        self.axes.iter().zip(index).map(|(axis, &chunk)| axis.run_of(chunk).edge).collect()
    }

    /// The longest edge on each axis: the chunk shape, if the grid is regular.
    pub fn longest_edges(&self) -> Vec<u64> {
        self.axes.iter().map(|axis| axis.edges().max().unwrap_or(1)).collect()
    }

    /// Whether a chunk of one index starts at the same cell and has the same stored shape in both.
    pub fn lines_up_with(&self, other: &Self) -> bool {
        self.axes.iter().map(|axis| &axis.runs).eq(other.axes.iter().map(|axis| &axis.runs))
    }

    /// Cuts `region` into boxes of up to this many chunks, so that no chunk lies in two.
    pub fn batches<'a>(&'a self, region: &'a Region, chunks: u64) -> impl Iterator<Item = Region> + Send + 'a {
        let touching = self.touching(region);
        let first = touching.start();
        slabs(&touching.shape(), chunks).filter_map(move |slab| {
            let indices = slab.shifted(&first);
            let cells =
                |(axis, range): (&Axis, &Range<u64>)| axis.range(range.start).start..axis.range(range.end - 1).end;
            Region::new(self.axes.iter().zip(indices.ranges()).map(cells)).intersection(region)
        })
    }

    /// The hull of the cells of `region` that lie in none of the distinct `chunks`, which all overlap it.
    ///
    /// On each axis it leaves out the outer layers that those chunks fill.
    pub fn hull_without(&self, region: &Region, chunks: impl Iterator<Item = u64>) -> Option<Region> {
        let touching = self.touching(region);
        let mut layers = vec![HashMap::<u64, u64>::new(); self.axes.len()];
        let mut count = 0;
        for number in chunks {
            for (layers, position) in layers.iter_mut().zip(self.index(number)) {
                *layers.entry(position).or_default() += 1;
            }
            count += 1;
        }
        if count >= touching.cells() {
            return None;
        }
        let ranges = itertools::izip!(self.axes(), touching.ranges(), layers).map(|(axis, positions, layers)| {
            let per_layer = touching.cells() / (positions.end - positions.start);
            let is_open = |position: &u64| layers.get(position).is_none_or(|&chunks| chunks < per_layer);
            let first = positions.clone().find(is_open)?;
            let last = positions.clone().rfind(is_open)?;
            Some(axis.range(first).start..axis.range(last).end)
        });
        Region::new(ranges.collect::<Option<Vec<_>>>()?).intersection(region)
    }

    /// The indices of the chunks that hold a cell of `region`, which must lie inside the shape.
    pub fn touching(&self, region: &Region) -> Region {
        let chunks = |(axis, range): (&Axis, &Range<u64>)| match range.is_empty() {
            true => 0..0,
            false => axis.chunk_at(range.start)..axis.chunk_at(range.end - 1) + 1,
        };
        Region::new(self.axes.iter().zip(region.ranges()).map(chunks))
    }
}
