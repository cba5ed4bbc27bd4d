//! Any array, presented as chunks of padded blocks that are read on demand.

use std::fmt;
use std::sync::Arc;

use ndarray::{ArrayView, Dimension};
use zarrs::array::Array;
use zarrs::storage::ReadableStorageTraits;

use crate::cache::Cache;
use crate::cpu;
use crate::element::{Element, new_cells, require_element};
use crate::engine::host_cells::HostCells;
use crate::error::{Error, Result, bail};
use crate::format::open_foreign;
use crate::geometry::{Atlas, BlockLayout, ChunkGrid, Grid, Placement, Region, Strided};
use crate::limits;
use crate::source::{Buffers, ChunkReader, Decoded};
use crate::work::Meter;

const DEFAULT_CACHE_BYTES: usize = 256 << 20;

/// A source chunk.
type Loaded = Arc<Decoded<'static>>;

enum Backing<'a> {
    InMemory(HostCells<'a>),
    Chunked { grid: ChunkGrid, load: Box<dyn Fn(u64) -> Result<Loaded> + Send + Sync + 'a>, cache: Cache<u64, Loaded> },
}

/// An array seen in a [`BlockLayout`] of the caller's choice, whatever its own chunks are.
///
/// Nothing is read until a block is asked for, and a block that is all padding reads nothing.
/// Recent source chunks are kept, so that each is not decoded once per block. Many threads can share one proxy.
///
/// ```
/// use chunkscan::{BlockLayout, BlockProxy, Grid, Region};
///
/// let layout = BlockLayout::new(&[10], &[6], &[4])?;
/// let count = |region: &Region| Ok::<_, std::io::Error>(region.ranges()[0].clone().collect());
/// let proxy = BlockProxy::<u64>::from_fn(layout, &Grid::regular([5]), count)?.with_pad(99);
/// assert_eq!(proxy.block(0, 1)?, [4, 5, 99, 99]);
/// # Ok::<(), chunkscan::Error>(())
/// ```
pub struct BlockProxy<'a, T> {
    layout: BlockLayout,
    source: Backing<'a>,
    pad: T,
}

impl<'a, T: Element> BlockProxy<'a, T> {
    /// Over a zarrs array. Its absent chunks read as its fill value.
    ///
    /// # Errors
    /// If the shape is not the layout's, `T` is not the array's type, or its codecs are not supported.
    pub fn from_array<S: ReadableStorageTraits + ?Sized + 'static>(
        array: &Array<S>,
        layout: BlockLayout,
    ) -> Result<Self> {
        let meter = Arc::new(Meter::default());
        let array = open_foreign(array, None, &meter)?;
        require_element::<T>(array.data_type)?;
        let grid = array.chunks.clone();
        let reader = ChunkReader::on_demand(&array);
        Self::chunked(layout, grid, move |chunk| {
            let in_array = |error: Error| error.in_array(&reader.array.variable.path);
            let mut buffers = Buffers::default();
            let mut chunk = reader.open(chunk, &mut buffers).map_err(in_array)?;
            Ok(Arc::new(chunk.decode_all(&meter).map_err(in_array)?.into_owned()))
        })
    }

    /// Over an array in memory, with any strides.
    ///
    /// # Errors
    /// If the shape is not the layout's.
    pub fn from_view<D: Dimension>(view: ArrayView<'a, T, D>, layout: BlockLayout) -> Result<Self> {
        let cells = HostCells::new(view);
        Self::new(layout, &cells.shape.clone(), Backing::InMemory(cells))
    }

    /// Over a function that gives a region's cells in C order. It is asked for whole chunks of `source_grid`.
    ///
    /// Its errors come back as the [`std::error::Error::source`] of the proxy's.
    ///
    /// # Errors
    /// If `source_grid` does not fit the layout's shape.
    pub fn from_fn<E>(
        layout: BlockLayout,
        source_grid: &Grid,
        read: impl Fn(&Region) -> Result<Vec<T>, E> + Send + Sync + 'a,
    ) -> Result<Self>
    where
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        let grid = source_grid.over(layout.shape())?;
        Self::chunked(layout, grid.clone(), move |chunk| {
            let region = grid.region_of(chunk);
            let cells = read(&region).map_err(|cause| Error::from_caller(cause.into()))?;
            if cells.len() as u64 != region.cells() {
                bail!(
                    InvalidArgument,
                    "the source gave {} cells for {region}, which has {}",
                    cells.len(),
                    region.cells()
                );
            }
            let bytes = bytemuck::cast_slice(&cells).to_vec().into();
            Ok(Arc::new(Decoded { bytes, cells: Strided::dense(&region.shape()), region }))
        })
    }

    fn chunked(
        layout: BlockLayout,
        grid: ChunkGrid,
        load: impl Fn(u64) -> Result<Loaded> + Send + Sync + 'a,
    ) -> Result<Self> {
        let shape = grid.shape().to_vec();
        let cache = cache_for::<T>(&grid, DEFAULT_CACHE_BYTES);
        Self::new(layout, &shape, Backing::Chunked { grid, load: Box::new(load), cache })
    }

    fn new(layout: BlockLayout, shape: &[u64], source: Backing<'a>) -> Result<Self> {
        layout.require_shape(shape)?;
        limits::CHUNK_BYTES.check_product([
            layout.blocks_per_chunk(),
            layout.cells_per_block(),
            size_of::<T>() as u64,
        ])?;
        Ok(Self { layout, source, pad: T::zeroed() })
    }

    /// Pads with this value instead of zero.
    #[must_use]
    pub fn with_pad(self, pad: T) -> Self {
        Self { pad, ..self }
    }

    /// Keeps this many bytes of source chunks instead of 256 MiB, and always at least one chunk.
    #[must_use]
    pub fn with_cache_bytes(mut self, bytes: usize) -> Self {
        if let Backing::Chunked { grid, cache, .. } = &mut self.source {
            *cache = cache_for::<T>(grid, bytes);
        }
        self
    }

    /// The layout that it presents.
    pub fn layout(&self) -> &BlockLayout {
        &self.layout
    }

    /// The cells of one block in C order, with its padding.
    ///
    /// # Errors
    /// If there is no such block, or the source fails.
    pub fn block(&self, chunk: u64, block: u64) -> Result<Vec<T>> {
        let placement = Placement::plain(Strided::dense(self.layout.block_shape()));
        match self.layout.block_region(chunk, block)? {
            Some(region) => self.gather(&region, &placement),
            None => self.gather(&Region::new(self.layout.shape().iter().map(|_| 0..0)), &placement),
        }
    }

    /// All blocks of one chunk in turn.
    ///
    /// # Errors
    /// If there is no such chunk, or the source fails.
    pub fn chunk(&self, chunk: u64) -> Result<Vec<T>> {
        self.gather(&self.layout.chunk_region(chunk)?, &self.layout.placement())
    }

    fn gather(&self, region: &Region, placement: &Placement) -> Result<Vec<T>> {
        let fill = |target: &mut [u8]| {
            let atlas = Atlas::single(region.clone(), placement.clone());
            cpu::copy(size_of::<T>(), bytemuck::bytes_of(&self.pad), &atlas.padding(), target);
            let mut place = |bytes: &[u8], cells: &Strided, part: &Region| {
                cpu::copy(size_of::<T>(), bytes, &atlas.placing(cells, part), target);
                Ok(())
            };
            match &self.source {
                _ if region.is_empty() => Ok(()),
                Backing::InMemory(source) => source.with_region(region, |bytes, cells| place(bytes, cells, region)),
                Backing::Chunked { grid, load, cache } => grid.touching(region).indices().try_for_each(|index| {
                    let number = grid.number(&index);
                    let loaded = cache.get_or_load(number, || load(number))?;
                    place(&loaded.bytes, &loaded.cells, &loaded.region)
                }),
            }
        };
        new_cells(placement.cells(), fill).map(|(cells, ())| cells)
    }
}

fn cache_for<T>(grid: &ChunkGrid, bytes: usize) -> Cache<u64, Loaded> {
    // An entry costs more than its cells, which matters when those are few.
    const ENTRY_BYTES: u64 = 256;
    let chunk_bytes = Region::whole(&grid.longest_edges()).cells().saturating_mul(size_of::<T>() as u64);
    Cache::for_foreign_loads((bytes as u64 / chunk_bytes.saturating_add(ENTRY_BYTES)) as usize)
}

impl<T> fmt::Debug for BlockProxy<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BlockProxy").field("layout", &self.layout).finish_non_exhaustive()
    }
}
