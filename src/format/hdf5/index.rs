//! The addresses of a dataset's chunks, from each of the six kinds of index.

use hdf5_reader::btree_v1::{BTreeV1Key, collect_btree_v1_leaves_storage};
use hdf5_reader::btree_v2::BTreeV2Record;
use hdf5_reader::chunk_index::{ChunkEntry, collect_implicit_chunk_entries, single_chunk_entry};
use hdf5_reader::extensible_array::collect_extensible_array_chunk_entries_storage;
use hdf5_reader::fixed_array::collect_fixed_array_chunk_entries_storage;
use hdf5_reader::messages::layout::ChunkIndexing;

use super::checksums;
use super::header::tree_records;
use super::image::Reader;
use crate::error::{Result, bail};
use crate::format::file::Address;
use crate::geometry::ChunkGrid;
use crate::limits;

/// The index of a dataset that has cells. No edge is zero.
pub(super) struct Index {
    pub address: u64,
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

impl Index {
    pub fn collect(&self, reader: &Reader<'_>) -> Result<Vec<Address>> {
        let entries = self.entries(reader).map_err(|error| error.during("the chunk index"))?;
        limits::LISTED_CHUNKS.check(entries.len() as u64)?;
        entries.iter().filter_map(|entry| self.place(entry).transpose()).collect()
    }

    /// `None` for a chunk that was left behind when the dataset shrank.
    fn place(&self, entry: &ChunkEntry) -> Result<Option<Address>> {
        let starts = &entry.offsets;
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

    fn entries(&self, reader: &Reader<'_>) -> Result<Vec<ChunkEntry>> {
        let (address, edges, (offset_size, length_size)) = (self.address, &self.edges[..], reader.sizes());
        Ok(match self.kind {
            None => self.old_tree(reader)?,
            Some(ChunkIndexing::BTreeV2) => self.new_tree(reader)?,
            Some(ChunkIndexing::SingleChunk { filtered_size, filters }) => {
                vec![single_chunk_entry(address, filtered_size, filters, edges.len())]
            }
            Some(ChunkIndexing::Implicit) => {
                let first = vec![0; edges.len()];
                let last: Vec<u64> =
                    self.extent.iter().zip(edges).map(|(end, &edge)| (end - 1) / u64::from(edge)).collect();
                limits::LISTED_CHUNKS.check_product(last.iter().map(|position| position + 1))?;
                let cell_bytes = self.chunk_bytes / edges.iter().map(|&edge| u64::from(edge)).product::<u64>();
                let (bounds, file_bytes) = (Some((&first[..], &last[..])), reader.image.bytes.len());
                collect_implicit_chunk_entries(address, &self.most, edges, cell_bytes as usize, bounds, file_bytes)?
            }
            Some(ChunkIndexing::FixedArray { .. }) => {
                checksums::verify_fixed_array(reader, address)?;
                collect_fixed_array_chunk_entries_storage(
                    reader,
                    address,
                    offset_size,
                    length_size,
                    &self.most,
                    edges,
                    None,
                )?
            }
            Some(ChunkIndexing::ExtensibleArray { .. }) => {
                checksums::verify_extensible_array(reader, address)?;
                let (extent, most) = (&self.extent[..], Some(&self.most[..]));
                collect_extensible_array_chunk_entries_storage(
                    reader,
                    address,
                    offset_size,
                    length_size,
                    extent,
                    most,
                    edges,
                    None,
                )?
            }
        })
    }

    fn old_tree(&self, reader: &Reader<'_>) -> Result<Vec<ChunkEntry>> {
        let (rank, (offset_size, length_size)) = (Some(self.edges.len() as u32), reader.sizes());
        // This kind has no checksum, and a root that was zeroed would pass for one without chunks.
        let root = reader.bytes(self.address, 8 + 2 * u64::from(offset_size))?;
        if root[8..].iter().any(|&byte| byte != 0xff) || root[5] > 0 && root[6..8] == [0, 0] {
            bail!(Damaged, "the root of the B-tree has siblings, or no children");
        }
        let leaves =
            collect_btree_v1_leaves_storage(reader, self.address, offset_size, length_size, rank, &self.edges, None)?;
        let entry = |(key, address): (BTreeV1Key, u64)| -> Result<ChunkEntry> {
            let BTreeV1Key::RawData { chunk_size, filter_mask, mut offsets } = key else {
                bail!(Damaged, "the B-tree is that of a group")
            };
            // The last offset is within a cell.
            offsets.pop();
            Ok(ChunkEntry { address, size: chunk_size.into(), filter_mask, offsets })
        };
        leaves.into_iter().map(entry).collect()
    }

    fn new_tree(&self, reader: &Reader<'_>) -> Result<Vec<ChunkEntry>> {
        let entry = |record: BTreeV2Record| -> Result<ChunkEntry> {
            match record {
                BTreeV2Record::ChunkedNonFiltered { address, offsets } => {
                    Ok(ChunkEntry { address, size: 0, filter_mask: 0, offsets })
                }
                BTreeV2Record::ChunkedFiltered { address, chunk_size, filter_mask, offsets } => {
                    Ok(ChunkEntry { address, size: chunk_size, filter_mask, offsets })
                }
                _ => bail!(Damaged, "the B-tree is no index of chunks"),
            }
        };
        tree_records(reader, self.address, &self.edges)?.into_iter().map(entry).collect()
    }
}
