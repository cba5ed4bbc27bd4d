//! The links or attributes that are too many for a header, and lie in a fractal heap with an index of their names.

use hdf5_reader::btree_v2::BTreeV2Record;
use hdf5_reader::fractal_heap::{FractalHeap, FractalHeapDirectBlockCache};
use hdf5_reader::io::Cursor;

use super::header::{IS_SHARED, shared_table, tree_records};
use super::image::Reader;
use crate::error::{Result, bail};

/// Set in the first byte of an ID that holds no offset into the heap's blocks.
const IS_HUGE_OR_TINY: u8 = 0x30;

pub(super) fn dense_messages(reader: &Reader<'_>, heap: u64, names: u64) -> Result<Vec<Vec<u8>>> {
    let Some(heap) = reader.image.defined(heap) else { return Ok(Vec::new()) };
    let (offset_size, length_size) = reader.sizes();
    let heap = FractalHeap::parse_at_storage(reader, heap, offset_size, length_size)?;
    // The parser would inflate as much as the file asks for.
    if heap.io_filters_len > 0 {
        bail!(Unsupported, "compressed links and attributes are not supported");
    }
    let mut blocks = FractalHeapDirectBlockCache::default();
    let mut messages = Vec::new();
    for record in tree_records(reader, names, &[])? {
        let (order, mut id) = match record {
            BTreeV2Record::LinkNameHash { heap_id, .. } => (0, heap_id),
            BTreeV2Record::AttributeNameHash { flags, .. } if flags & IS_SHARED != 0 => return Err(shared_table()),
            BTreeV2Record::AttributeNameHash { creation_order, heap_id, .. } => (creation_order, heap_id),
            _ => bail!(Damaged, "the B-tree at byte {names} is no index of names"),
        };
        let heap = innermost(reader, &heap, &mut id)?;
        let message = heap.get_object_storage_cached(&id, reader, offset_size, length_size, &mut blocks)?;
        reader.spend(message.len() as u64)?;
        messages.push((order, message));
    }
    messages.sort_by_key(|(order, _)| *order);
    Ok(messages.into_iter().map(|(_, message)| message).collect())
}

/// The part of a heap whose root table holds an object's block itself, with `id` counted from there.
///
/// Past about 512 KiB, tables nest, and the parser forgets where a nested one starts.
fn innermost(reader: &Reader<'_>, heap: &FractalHeap, id: &mut [u8]) -> Result<FractalHeap> {
    let (mut heap, offset_bytes) = (heap.clone(), usize::from(heap.max_heap_size.div_ceil(8)));
    let width = u64::from(heap.table_width);
    let first_size = heap.starting_block_size;
    let is_in_table =
        heap.current_rows_in_root_indirect > 0 && id.first().is_some_and(|kind| kind & IS_HUGE_OR_TINY == 0);
    let (Some(place), Some(first_row @ 1..), true) =
        (id.get_mut(1..=offset_bytes), width.checked_mul(first_size), is_in_table && offset_bytes <= 8)
    else {
        return Ok(heap);
    };
    let mut offset = Cursor::new(place).read_uvar(offset_bytes)?;
    let address_bytes = u64::from(reader.image.offset_size);
    // Rows 0 and 1 have blocks of the first size, and each later row's are twice as large.
    while let Some(doublings) = (offset / first_row).checked_ilog2()
        && let size = first_size << doublings
        && size > heap.max_direct_block_size
    {
        let row = u64::from(doublings) + 1;
        let within = offset - (first_row << doublings);
        let entry = 5 + address_bytes + offset_bytes as u64 + (row * width + within / size) * address_bytes;
        let child = reader.bytes(heap.root_block_address.saturating_add(entry), address_bytes)?;
        heap.root_block_address = Cursor::new(&child).read_offset(reader.image.offset_size)?;
        heap.current_rows_in_root_indirect = (size / first_row).checked_ilog2().map_or(1, |more| more as u16 + 1);
        offset = within % size;
    }
    place.copy_from_slice(&offset.to_le_bytes()[..offset_bytes]);
    Ok(heap)
}
