//! Chunks made of padded blocks: the Caterva / Blosc2 NDim layout.

use std::ops::Range;

use itertools::izip;

use super::{ChunkGrid, CopyAxis, Region, Strided, Transfer, ravel, unravel};
use crate::error::{Result, bail};
use crate::limits;

/// An array cut into chunks, and each chunk into blocks that are padded to their full size.
///
/// Chunks follow one another in C order, as do the blocks of a chunk and the cells of a block.
///
/// ```
/// use chunkscan::{BlockLayout, Region};
///
/// let layout = BlockLayout::new(&[10, 7], &[6, 5], &[4, 3])?;
/// assert_eq!(layout.extended_chunk_shape(), [8, 6]);
/// assert_eq!(layout.block_region(0, 1)?, Some(Region::new([0..4, 3..5])));
/// assert_eq!(layout.block_region(3, 3)?, None); // all padding
/// # Ok::<(), chunkscan::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BlockLayout {
    grid: ChunkGrid,
    chunk_shape: Vec<u64>,
    block_shape: Vec<u64>,
    block_counts: Vec<u64>,
}

impl BlockLayout {
    /// The layout of an array of `shape`. Blocks need not divide chunks, nor chunks the array.
    ///
    /// # Errors
    /// If the ranks differ, an edge is zero, a block is larger than its chunk, or the result is past a limit.
    pub fn new(shape: &[u64], chunk_shape: &[u64], block_shape: &[u64]) -> Result<Self> {
        let grid = ChunkGrid::regular(shape, chunk_shape)?;
        if block_shape.len() != shape.len() {
            bail!(
                InvalidArgument,
                "the blocks have rank {}, but the shape has rank {}",
                block_shape.len(),
                shape.len()
            );
        }
        if block_shape.contains(&0) {
            bail!(InvalidArgument, "a block edge is zero");
        }
        if block_shape.iter().zip(chunk_shape).any(|(block, chunk)| block > chunk) {
            bail!(InvalidArgument, "the block {block_shape:?} is larger than its chunk {chunk_shape:?}");
        }
        let block_counts: Vec<u64> =
            chunk_shape.iter().zip(block_shape).map(|(chunk, &block)| chunk.div_ceil(block)).collect();
        limits::CELLS.check_product(grid.counts().iter().chain(&block_counts).chain(block_shape).map(|&n| n.max(1)))?;
        Ok(Self { grid, chunk_shape: chunk_shape.to_vec(), block_shape: block_shape.to_vec(), block_counts })
    }

    /// The shape of the array.
    pub fn shape(&self) -> &[u64] {
        self.grid.shape()
    }

    /// The shape of a chunk.
    pub fn chunk_shape(&self) -> &[u64] {
        &self.chunk_shape
    }

    /// The shape of a block.
    pub fn block_shape(&self) -> &[u64] {
        &self.block_shape
    }

    /// The array's shape, rounded up to whole chunks.
    pub fn extended_shape(&self) -> Vec<u64> {
        self.grid.counts().iter().zip(&self.chunk_shape).map(|(count, edge)| count * edge).collect()
    }

    /// The chunk's shape, rounded up to whole blocks.
    pub fn extended_chunk_shape(&self) -> Vec<u64> {
        self.block_counts.iter().zip(&self.block_shape).map(|(count, edge)| count * edge).collect()
    }

    /// The number of chunks.
    pub fn chunks(&self) -> u64 {
        self.grid.len()
    }

    /// The number of blocks in every chunk.
    pub fn blocks_per_chunk(&self) -> u64 {
        self.block_counts.iter().product()
    }

    /// The number of cells in every block, padding included.
    pub fn cells_per_block(&self) -> u64 {
        self.block_shape.iter().product()
    }

    /// The position in C order of the chunk at `index`, if there is one.
    pub fn chunk_number(&self, index: &[u64]) -> Option<u64> {
        number_within(index, self.grid.counts())
    }

    /// The index of chunk `number`, if there is one.
    pub fn chunk_index(&self, number: u64) -> Option<Vec<u64>> {
        (number < self.chunks()).then(|| self.grid.index(number))
    }

    /// The position within its chunk of the block at `index`, if there is one.
    pub fn block_number(&self, index: &[u64]) -> Option<u64> {
        number_within(index, &self.block_counts)
    }

    /// The index within its chunk of block `number`, if there is one.
    pub fn block_index(&self, number: u64) -> Option<Vec<u64>> {
        (number < self.blocks_per_chunk()).then(|| unravel(number, &self.block_counts))
    }

    /// The cells of the array that a block covers, or `None` if it is all padding.
    ///
    /// # Errors
    /// If there is no such chunk or block.
    pub fn block_region(&self, chunk: u64, block: u64) -> Result<Option<Region>> {
        let chunk = self.chunk_region(chunk)?;
        let Some(index) = self.block_index(block) else {
            bail!(InvalidArgument, "there is no block {block} among the {} of a chunk", self.blocks_per_chunk());
        };
        let padded = izip!(chunk.ranges(), index, &self.block_shape).map(|(range, n, &edge)| {
            let start = range.start + n * edge;
            start..start.saturating_add(edge)
        });
        Ok(Region::new(padded).intersection(&chunk))
    }

    pub(crate) fn chunk_region(&self, chunk: u64) -> Result<Region> {
        match self.chunk_index(chunk) {
            Some(index) => Ok(self.grid.region(&index)),
            None => bail!(InvalidArgument, "there is no chunk {chunk} among the {} of the array", self.chunks()),
        }
    }

    pub(crate) fn require_shape(&self, shape: &[u64]) -> Result<()> {
        if shape != self.shape() {
            bail!(InvalidArgument, "the array has the shape {shape:?}, but the layout is for {:?}", self.shape());
        }
        Ok(())
    }

    pub(crate) fn grid(&self) -> &ChunkGrid {
        &self.grid
    }

    pub(crate) fn placement(&self) -> Placement {
        Placement::new(&self.block_counts, Strided::dense(&self.block_shape))
    }

    /// The output in equal parts for threads: where the cells of one go, and how many there are in a chunk.
    ///
    /// A part is a chunk, or, if that leaves at least `least_cells` in each, one layer of its blocks.
    pub(crate) fn bands(&self, least_cells: u64) -> (Placement, u64) {
        let mut counts = self.block_counts.clone();
        let layer_cells = counts.iter().skip(1).product::<u64>() * self.cells_per_block();
        let bands = match counts.first_mut() {
            Some(layers) if layer_cells >= least_cells => std::mem::replace(layers, 1),
            _ => 1,
        };
        (Placement::new(&counts, Strided::dense(&self.block_shape)), bands)
    }

    /// The cells of the array in part `number` of [`Self::bands`]. It has none if the part is all padding.
    pub(crate) fn band_region(&self, number: u64, bands: u64) -> Region {
        let mut ranges = self.grid.region_of(number / bands).ranges().to_vec();
        if bands > 1 {
            ranges[0].start += number % bands * self.block_shape[0];
            ranges[0].end = ranges[0].end.min(ranges[0].start + self.block_shape[0]);
        }
        Region::new(ranges)
    }

    /// The size of the whole array in this layout.
    pub(crate) fn bytes(&self, cell_bytes: usize) -> Result<usize> {
        let factors = [self.chunks(), self.blocks_per_chunk(), self.cells_per_block(), cell_bytes as u64];
        Ok(limits::MEMORY_BYTES.check_product(factors)? as usize)
    }
}

fn number_within(index: &[u64], counts: &[u64]) -> Option<u64> {
    let inside = index.len() == counts.len() && index.iter().zip(counts).all(|(position, count)| position < count);
    inside.then(|| ravel(index, counts))
}

/// Where the cells of one chunk go in memory. A plain chunk is one block.
#[derive(Clone, Debug)]
pub(crate) struct Placement {
    /// The grid of blocks, with strides in blocks.
    blocks: Strided,
    block: Strided,
}

/// Along one axis: `blocks` neighbouring blocks with `length` cells each, from cell `start` on.
#[derive(Clone, Copy)]
struct Segment {
    start: u64,
    blocks: u64,
    length: u64,
}

impl Placement {
    fn new(block_counts: &[u64], block: Strided) -> Self {
        Self { blocks: Strided::dense(block_counts), block }
    }

    /// A chunk that is laid out as `cells` says.
    pub fn plain(cells: Strided) -> Self {
        Self::new(&vec![1; cells.shape.len()], cells)
    }

    /// The cells of the chunk, padding included.
    pub fn cells(&self) -> usize {
        self.blocks.cells() * self.block.cells()
    }

    /// The copies that put `source` at `part` of a chunk that starts at cell `base` of the target.
    ///
    /// Whole blocks go together, so there are few copies however small the blocks are.
    pub(super) fn transfers(&self, source: &Strided, part: &Region, base: usize, transfers: &mut Vec<Transfer>) {
        let segments: Vec<_> =
            part.ranges().iter().zip(&self.block.shape).map(|(range, &edge)| cut(range, edge)).collect();
        let block_cells = self.block.cells() as isize;
        for choice in Region::new(segments.iter().map(|axis| 0..axis.len() as u64)).indices() {
            let mut from = source.offset;
            let mut to = base;
            let mut steps = Vec::with_capacity(2 * choice.len());
            for (axis, &chosen) in choice.iter().enumerate() {
                let Segment { start, blocks, length } = segments[axis][chosen as usize];
                let edge = self.block.shape[axis];
                let stride = source.strides[axis];
                let cell_stride = self.block.strides[axis];
                let block_stride = self.blocks.strides[axis] * block_cells;
                from = from.wrapping_add_signed((start - part.ranges()[axis].start) as isize * stride);
                to += ((start / edge) as isize * block_stride + (start % edge) as isize * cell_stride) as usize;
                steps.push(CopyAxis { length: blocks as usize, from: stride * edge as isize, to: block_stride });
                steps.push(CopyAxis { length: length as usize, from: stride, to: cell_stride });
            }
            transfers.push(Transfer::new(from, to, steps));
        }
    }

    /// The copies that write one value to `part`.
    pub(super) fn fills(&self, part: &Region, base: usize, transfers: &mut Vec<Transfer>) {
        self.transfers(&Strided::repeated(&part.shape()), part, base, transfers);
    }

    /// The copies that write one value to every cell beyond `extent`.
    pub(super) fn padding(&self, extent: &[u64], base: usize, transfers: &mut Vec<Transfer>) {
        let mut ranges: Vec<_> = self.blocks.shape.iter().zip(&self.block.shape).map(|(n, edge)| 0..n * edge).collect();
        for (axis, &length) in extent.iter().enumerate() {
            ranges[axis].start = length;
            if !ranges[axis].is_empty() {
                self.fills(&Region::new(ranges.iter().cloned()), base, transfers);
            }
            ranges[axis] = 0..length;
        }
    }
}

/// Cuts a range into a partial block, whole blocks and a partial block, leaving out what is not there.
fn cut(range: &Range<u64>, edge: u64) -> Vec<Segment> {
    let whole_start = range.start.next_multiple_of(edge).min(range.end);
    let whole = (range.end - whole_start) / edge;
    let whole_end = whole_start + whole * edge;
    [(range.start, 1, whole_start - range.start), (whole_start, whole, edge), (whole_end, 1, range.end - whole_end)]
        .into_iter()
        .filter(|&(_, blocks, length)| blocks > 0 && length > 0)
        .map(|(start, blocks, length)| Segment { start, blocks, length })
        .collect()
}
