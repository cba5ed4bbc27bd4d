//! Where an array's chunks lie in a file.

use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use super::interleaved;
use crate::buffer::zeroed;
use crate::cache::Cache;
use crate::codec::{Scratch, Stage, Stages};
use crate::error::{Error, Result, bail};
use crate::geometry::{ChunkGrid, Grid, Region, Strided};
use crate::limits;
use crate::shared::{Identical, Shared};
use crate::store::Span;

/// The most in one chunk of an array that is stored in one piece.
const SLAB_BYTES: u64 = 4 << 20;

/// Past this many records, small ones share a chunk.
const MANY_RECORDS: u64 = 1 << 16;
/// The most of the file that the records of such a chunk lie in.
const RECORDS_BYTES: u64 = 1 << 20;

/// An entry of a chunk index.
pub(crate) struct Address {
    pub number: u64,
    pub offset: u64,
    pub length: u64,
    /// A bit for each filter that this chunk did not pass through.
    pub skipped: u32,
}

/// The error is boxed, since an archive has a great many of these.
type Addresses = Result<Vec<Address>, Box<Error>>;
type Collect = Box<dyn FnOnce() -> Addresses + Send>;
type Sizes<'a> = Box<dyn Iterator<Item = (Vec<u64>, u64)> + Send + 'a>;

pub(crate) enum Places {
    /// Nothing was written.
    Nowhere,
    /// Every cell lies in `bytes`, by these strides in bytes.
    Slabs { bytes: Span, strides: Vec<u64> },
    /// The addresses rise by number.
    Indexed { file: Span, addresses: LazyLock<Addresses, Collect> },
}

impl Places {
    /// `collect` runs once, when a chunk is first asked for.
    pub fn indexed(file: Span, collect: impl FnOnce() -> Result<Vec<Address>> + Send + 'static) -> Self {
        let size = file.len();
        let collect: Collect = Box::new(move || Ok(checked(collect()?, size)?));
        Self::Indexed { file, addresses: LazyLock::new(collect) }
    }
}

fn checked(mut addresses: Vec<Address>, file_bytes: u64) -> Result<Vec<Address>> {
    addresses.sort_unstable_by_key(|address| address.offset);
    let mut taken = 0;
    for &Address { offset, length, .. } in &addresses {
        let end = offset.saturating_add(length);
        if length == 0 || end > file_bytes {
            bail!(Damaged, "the index puts a chunk at bytes {offset}..{end} of a file of {file_bytes}");
        }
        if offset < taken {
            bail!(Damaged, "the index puts two chunks at byte {offset}");
        }
        taken = end;
    }
    addresses.sort_unstable_by_key(|address| address.number);
    if let Some(pair) = addresses.windows(2).find(|pair| pair[0].number == pair[1].number) {
        bail!(Damaged, "the index holds chunk number {} twice", pair[0].number);
    }
    Ok(addresses)
}

pub(crate) struct Layout {
    pub tiling: Shared<Tiling>,
    pub places: Places,
}

/// The part of a layout that the files of an archive mostly have in common.
#[derive(Clone)]
pub(crate) struct Tiling {
    pub grid: ChunkGrid,
    /// The shape that was written. Along an unlimited dimension of netCDF it can fall short of the grid's.
    pub extent: Vec<u64>,
    pub cell_bytes: usize,
    /// The stored bytes of one cell. `None` is zeros.
    pub fill: Option<Vec<u8>>,
    /// Whether `fill` holds only past the extent, and a chunk within it that was never written reads as zeros.
    pub holes_are_zeros: bool,
    /// In the order of encoding, at most 32.
    pub filters: Stages,
}

impl Identical for Tiling {
    fn is_identical(&self, other: &Self) -> bool {
        let Self { grid, extent, cell_bytes, fill, holes_are_zeros, filters } = other;
        self.grid == *grid
            && self.extent == *extent
            && self.cell_bytes == *cell_bytes
            && self.fill == *fill
            && self.holes_are_zeros == *holes_are_zeros
            && self.filters.encode_like(filters)
    }
}

impl Deref for Layout {
    type Target = Tiling;

    fn deref(&self) -> &Tiling {
        &self.tiling
    }
}

impl Layout {
    /// Cuts cells that lie in C order from the start of `bytes` along the leading axes.
    ///
    /// With a `record_stride`, that many bytes lie from each step along the first axis to the next.
    pub fn slabs(
        shape: &[u64],
        cell_bytes: usize,
        bytes: Option<Span>,
        record_stride: Option<u64>,
        fill: Option<Vec<u8>>,
    ) -> Result<Self> {
        limits::CHUNK_BYTES.check(cell_bytes as u64)?;
        limits::CELLS.check_product(shape.iter().map(|&length| length.max(1)).chain([cell_bytes as u64]))?;
        let mut runs = vec![Vec::new(); shape.len()];
        let mut strides = vec![0; shape.len()];
        let mut stride = cell_bytes as u64;
        for (axis, &length) in shape.iter().enumerate().rev() {
            let length = length.max(1);
            let record_stride = record_stride.filter(|_| axis == 0);
            let longest = match record_stride {
                Some(record_stride) if length > MANY_RECORDS => (RECORDS_BYTES / record_stride.max(1)).max(1),
                Some(_) => 1,
                None => (SLAB_BYTES / stride).max(1),
            };
            let edge = length.div_ceil(length.div_ceil(longest));
            // The file has no bytes for an overhang, so the last chunk is shorter.
            runs[axis] = vec![(edge, length / edge), ((length % edge).max(1), 1)];
            strides[axis] = record_stride.unwrap_or(stride);
            stride *= length;
        }
        let grid = Grid::from_runs(runs).over(shape)?;
        let bytes = if grid.cells() > 0 { bytes } else { None };
        let places = match bytes {
            None => Places::Nowhere,
            Some(bytes) => {
                let steps = shape.iter().zip(&strides).map(|(&length, &stride)| (length - 1).saturating_mul(stride));
                let needed = steps.fold(cell_bytes as u64, u64::saturating_add);
                if needed > bytes.len() {
                    bail!(Damaged, "the cells span {needed} bytes, but are cut short after {}", bytes.len());
                }
                Places::Slabs { bytes, strides }
            }
        };
        let extent = shape.to_vec();
        let tiling = Tiling { grid, extent, cell_bytes, fill, holes_are_zeros: false, filters: Stages::default() };
        Ok(Self { tiling: tiling.into(), places })
    }

    fn slab_bytes(&self, index: &[u64]) -> u64 {
        self.grid.region(index).cells() * self.cell_bytes as u64
    }

    /// The index and the stored size of each chunk whose index lies in `within`.
    pub(super) fn stored<'a>(&'a self, within: &'a Region) -> Result<Sizes<'a>> {
        if self.holes_are_zeros {
            return self.all_within_extent(within);
        }
        match &self.places {
            Places::Slabs { .. } => Ok(Box::new(within.indices().map(move |index| {
                let size = self.slab_bytes(&index);
                (index, size)
            }))),
            Places::Indexed { addresses, .. } if !within.is_empty() => {
                let addresses = LazyLock::force(addresses).as_ref().map_err(|error| Error::clone(error))?;
                let last: Vec<u64> = within.ranges().iter().map(|range| range.end - 1).collect();
                let [first, last] = [within.start(), last].map(|index| self.grid.number(&index));
                let between = addresses[addresses.partition_point(|address| address.number < first)..]
                    .iter()
                    .take_while(move |address| address.number <= last)
                    .map(move |address| (self.grid.index(address.number), address.length));
                Ok(Box::new(between.filter(move |(index, _)| within.holds(index))))
            }
            _ => Ok(Box::new(std::iter::empty())),
        }
    }

    /// A hole counts as stored in no bytes, since it does not read as the fill value.
    fn all_within_extent<'a>(&'a self, within: &Region) -> Result<Sizes<'a>> {
        let Some(wanted) = self.grid.touching(&Region::whole(&self.extent)).intersection(within) else {
            return Ok(Box::new(std::iter::empty()));
        };
        limits::LISTED_CHUNKS.check(wanted.cells())?;
        // An unreadable index fails here.
        self.find(&wanted.start())?;
        Ok(Box::new(wanted.indices().map(move |index| {
            let size = self.find(&index).ok().flatten().map_or(0, |(span, _)| span.len());
            (index, size)
        })))
    }

    /// The cells of an absent chunk, if they are not all the fill value.
    pub(super) fn hole(&self, index: &[u64]) -> Result<Option<Vec<u8>>> {
        if !self.holes_are_zeros || !Region::whole(&self.extent).holds(&self.grid.region(index).start()) {
            return Ok(None);
        }
        let mut cells = zeroed(self.grid.stored_shape(index).iter().product::<u64>() as usize * self.cell_bytes)?;
        self.clear_past_extent(index, &mut cells);
        Ok(Some(cells))
    }

    /// A chunk's bytes and the filters that it skipped, or `None` if it is absent.
    pub(super) fn find(&self, index: &[u64]) -> Result<Option<(Span, u32)>> {
        match &self.places {
            Places::Nowhere => Ok(None),
            Places::Slabs { bytes, strides } => {
                let region = self.grid.region(index);
                let start: u64 = region.start().iter().zip(strides).map(|(cell, step)| cell * step).sum();
                let length = self.slab_bytes(index);
                let records = region.shape().first().copied().unwrap_or(1);
                if records > 1 && strides[0] != length / records {
                    let rest = bytes.part(start..bytes.len())?;
                    return Ok(Some((interleaved::records(rest, length / records, strides[0], length), 0)));
                }
                Ok(Some((bytes.part(start..start + length)?, 0)))
            }
            Places::Indexed { file, addresses } => {
                let addresses = LazyLock::force(addresses).as_ref().map_err(|error| Error::clone(error))?;
                let Ok(position) = addresses.binary_search_by_key(&self.grid.number(index), |it| it.number) else {
                    return Ok(None);
                };
                let Address { offset, length, skipped, .. } = addresses[position];
                Ok(Some((file.part(offset..offset + length)?, skipped)))
            }
        }
    }

    pub(super) fn stages(&self, skipped: u32) -> Stages {
        let applied = self.filters.0.iter().enumerate().filter(|(position, _)| (skipped >> position) & 1 == 0);
        Stages(applied.map(|(_, stage)| stage.clone()).filter(|stage| !matches!(stage, Stage::Shuffle(1))).collect())
    }

    /// Whether a chunk holds cells of the array that lie past the extent, and whose bytes mean nothing.
    pub(super) fn passes_extent(&self, index: &[u64]) -> bool {
        self.extent != self.grid.shape()
            && self.grid.region(index).ranges().iter().zip(&self.extent).any(|(range, &end)| range.end > end)
    }

    fn clear(&self, cells: &mut [u8]) {
        match &self.fill {
            Some(fill) => {
                for cell in cells.chunks_exact_mut(self.cell_bytes) {
                    cell.copy_from_slice(fill);
                }
            }
            None => cells.fill(0),
        }
    }

    /// A chunk's cells in their stored byte order, with the fill value past the extent.
    pub(super) fn unfiltered(&self, index: &[u64], span: &Span, skipped: u32) -> Result<Vec<u8>> {
        let expected = self.grid.stored_shape(index).iter().product::<u64>() as usize * self.cell_bytes;
        let stages = self.stages(skipped);
        if span.len() > stages.most_encoded(expected) as u64 {
            bail!(Damaged, "a chunk has {} bytes, more than its cells could need", span.len());
        }
        let encoded = span.to_vec()?;
        let mut scratch = Scratch::default();
        let mut cells = stages.decode(&encoded, expected, &mut scratch)?.to_vec();
        if cells.len() != expected {
            bail!(Damaged, "decoded {} bytes, expected {expected}", cells.len());
        }
        self.clear_past_extent(index, &mut cells);
        Ok(cells)
    }

    fn clear_past_extent(&self, index: &[u64], cells: &mut [u8]) {
        let origin = self.grid.region(index).start();
        let mut block_bytes = cells.len();
        for (edge, start, &end) in itertools::izip!(self.grid.stored_shape(index), origin, &self.extent) {
            let step_bytes = block_bytes / edge as usize;
            let written = end.saturating_sub(start).min(edge) as usize;
            for block in cells.chunks_exact_mut(block_bytes) {
                self.clear(&mut block[written * step_bytes..]);
            }
            block_bytes = step_bytes;
        }
    }

    /// The stored bytes of the cells of a region, in C order. `unfiltered` holds the chunks that were read last.
    pub(super) fn cells_in(&self, region: &Region, unfiltered: &Cache<u64, Arc<Vec<u8>>>) -> Result<Vec<u8>> {
        let size = self.cell_bytes;
        let mut cells = zeroed(region.cells() as usize * size)?;
        if self.fill.is_some() {
            self.clear(&mut cells);
        }
        let touching = self.grid.touching(region);
        for (index, _) in self.stored(&touching)? {
            let Some((span, skipped)) = self.find(&index)? else { continue };
            let own = self.grid.region(&index);
            let Some(shared) = own.intersection(region) else { continue };
            let load = || self.unfiltered(&index, &span, skipped).map(Arc::new);
            let chunk = unfiltered.get_or_load(self.grid.number(&index), load)?;
            let from = Strided::dense(&self.grid.stored_shape(&index)).window(&shared.relative_to(&own.start()));
            let to = Strided::dense(&region.shape()).window(&shared.relative_to(&region.start()));
            for (from, to) in from.offsets().zip(to.offsets()) {
                cells[to * size..][..size].copy_from_slice(&chunk[from * size..][..size]);
            }
        }
        Ok(cells)
    }
}
