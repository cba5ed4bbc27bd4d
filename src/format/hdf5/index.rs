//! The addresses of a dataset's chunks, from each of the six kinds of index.

use std::mem::discriminant;

use hdf5_reader::btree_v2::BTreeV2Record;
use hdf5_reader::io::Cursor;
use hdf5_reader::messages::dataspace::UNLIMITED;
use hdf5_reader::messages::layout::ChunkIndexing;

use super::arrays::{self, Entry};
use super::header::tree_records;
use super::image::Reader;
use super::old_tree::{Kind, OldTree};
use crate::error::{Result, bail};
use crate::format::file::Address;
use crate::geometry::{ChunkGrid, Region};
use crate::limits;
use crate::shared::Identical;

/// What a job holds of each chunk: its address, and its place in a listing.
const BYTES_PER_CHUNK: u64 = 64;

/// Takes the first cell of a chunk, and where the chunk lies.
type Visit<'a> = &'a mut dyn FnMut(&[u64], Entry) -> Result<()>;

/// The index of a dataset that has cells. No edge is zero.
pub(super) struct Index {
    /// `None` for a version 1 B-tree.
    pub kind: Option<ChunkIndexing>,
    pub edges: Vec<u32>,
    pub extent: Vec<u64>,
    /// The shape that the dataset may grow to, by which arrays of chunks are numbered.
    pub most: Vec<u64>,
    pub grid: ChunkGrid,
    pub chunk_bytes: u64,
    pub is_filtered: bool,
    /// Whether chunks with an overhang pass through the filters too.
    pub filters_edges: bool,
}

impl Identical for Index {
    fn is_identical(&self, other: &Self) -> bool {
        let Self { kind, edges, extent, most, grid, chunk_bytes, is_filtered, filters_edges } = other;
        // Only that of a single chunk says more than its kind.
        let is_same_kind = self.kind.as_ref().map(discriminant) == kind.as_ref().map(discriminant)
            && !matches!(kind, Some(ChunkIndexing::SingleChunk { .. }));
        is_same_kind
            && self.edges == *edges
            && self.extent == *extent
            && self.most == *most
            && self.grid == *grid
            && self.chunk_bytes == *chunk_bytes
            && self.is_filtered == *is_filtered
            && self.filters_edges == *filters_edges
    }
}

impl Index {
    pub fn collect(&self, reader: &Reader<'_>, address: u64) -> Result<Vec<Address>> {
        let mut addresses = Vec::new();
        let walked = self.walk(reader, address, &mut |starts, entry| {
            addresses.extend(self.place(starts, &entry)?);
            limits::LISTED_CHUNKS.check(addresses.len() as u64)?;
            reader.image.file.meter.indexes.hold(BYTES_PER_CHUNK)
        });
        walked.map_err(|error| error.during("the chunk index"))?;
        addresses.shrink_to_fit();
        Ok(addresses)
    }

    /// `None` for a chunk that was left behind when the dataset shrank.
    fn place(&self, starts: &[u64], entry: &Entry) -> Result<Option<Address>> {
        let axes = || starts.iter().zip(&self.edges).map(|(&start, &edge)| (start, u64::from(edge)));
        let fits = axes().zip(&self.most).all(|((start, edge), &most)| start.is_multiple_of(edge) && start < most);
        if !fits || starts.len() != self.edges.len() {
            bail!(Damaged, "the index has a chunk at {starts:?}, where none can start");
        }
        if starts.iter().zip(&self.extent).any(|(start, end)| start >= end) {
            return Ok(None);
        }
        let index: Vec<u64> = axes().map(|(start, edge)| start / edge).collect();
        let has_overhang = axes().zip(&self.extent).any(|((start, edge), &end)| start + edge > end);
        let skipped = match self.is_filtered {
            false => 0,
            true if has_overhang && !self.filters_edges => u32::MAX,
            true => entry.filter_mask,
        };
        // Newer indexes keep no size where it is always the same.
        let length = if entry.size == 0 && !self.is_filtered { self.chunk_bytes } else { entry.size };
        Ok(Some(Address { number: self.grid.number(&index), offset: entry.address, length, skipped }))
    }

    fn walk(&self, reader: &Reader<'_>, address: u64, visit: Visit<'_>) -> Result<()> {
        match self.kind {
            None => self.old_tree(reader, address, visit),
            Some(ChunkIndexing::BTreeV2) => self.new_tree(reader, address, visit),
            Some(ChunkIndexing::SingleChunk { filtered_size, filters }) => {
                visit(&vec![0; self.edges.len()], Entry { address, size: filtered_size, filter_mask: filters })
            }
            Some(ChunkIndexing::Implicit) => self.implicit(reader, address, visit),
            Some(ChunkIndexing::FixedArray { .. }) => {
                arrays::walk_fixed(reader, address, &mut |position, entry| visit(&self.starts_at(position), entry))
            }
            Some(ChunkIndexing::ExtensibleArray { .. }) => {
                arrays::walk_extensible(reader, address, &mut |position, entry| visit(&self.starts_at(position), entry))
            }
        }
    }

    /// The chunks along an axis of the largest shape.
    fn most_chunks(&self, axis: usize) -> u64 {
        self.most[axis].div_ceil(self.edges[axis].into())
    }

    /// Arrays number the chunks of the largest shape in C order, but with an unlimited axis slowest.
    fn starts_at(&self, mut position: u64) -> Vec<u64> {
        let slowest = self.most.iter().position(|&most| most == UNLIMITED).unwrap_or(0);
        let mut starts = vec![0; self.edges.len()];
        for axis in (0..starts.len()).rev().filter(|&axis| axis != slowest) {
            starts[axis] = position % self.most_chunks(axis) * u64::from(self.edges[axis]);
            position /= self.most_chunks(axis);
        }
        if let Some(start) = starts.get_mut(slowest) {
            *start = position.saturating_mul(self.edges[slowest].into());
        }
        starts
    }

    /// Every chunk of the largest shape is stored, one after another.
    fn implicit(&self, reader: &Reader<'_>, address: u64, visit: Visit<'_>) -> Result<()> {
        let written = self.grid.touching(&Region::whole(&self.extent));
        if written.cells().saturating_mul(self.chunk_bytes) > reader.image.bytes.len() {
            bail!(Damaged, "the chunks take more bytes than the file has");
        }
        for index in written.indices() {
            let mut position = 0_u64;
            for (axis, &chunk) in index.iter().enumerate() {
                position = position.saturating_mul(self.most_chunks(axis)).saturating_add(chunk);
            }
            let address = address.saturating_add(position.saturating_mul(self.chunk_bytes));
            visit(&self.grid.region(&index).start(), Entry { address, size: 0, filter_mask: 0 })?;
        }
        Ok(())
    }

    fn old_tree(&self, reader: &Reader<'_>, address: u64, visit: Visit<'_>) -> Result<()> {
        let rank = self.edges.len();
        // A key has a size, a mask, the first cell's index, and a last offset within that cell.
        let tree = OldTree { reader, kind: Kind::Chunks, key_bytes: 8 + 8 * (rank + 1) };
        tree.walk(address, &mut |key, address| {
            let mut key = Cursor::new(key);
            let entry = Entry { address, size: key.read_u32_le()?.into(), filter_mask: key.read_u32_le()? };
            let starts: Vec<u64> = (0..rank).map(|_| key.read_u64_le()).collect::<Result<_, _>>()?;
            visit(&starts, entry)
        })
    }

    fn new_tree(&self, reader: &Reader<'_>, address: u64, visit: Visit<'_>) -> Result<()> {
        for record in tree_records(reader, address, &self.edges)? {
            match record {
                BTreeV2Record::ChunkedNonFiltered { address, offsets } => {
                    visit(&offsets, Entry { address, size: 0, filter_mask: 0 })?;
                }
                BTreeV2Record::ChunkedFiltered { address, chunk_size, filter_mask, offsets } => {
                    visit(&offsets, Entry { address, size: chunk_size, filter_mask })?;
                }
                _ => bail!(Damaged, "the B-tree is no index of chunks"),
            }
        }
        Ok(())
    }
}
