//! The checksums in fixed and extensible arrays of chunk addresses.
//!
//! The parser checks only their headers, so damage to a block could pass for chunks that were never written.

use hdf5_reader::io::Cursor;

use super::image::Reader;
use crate::error::{Result, bail};

/// What the blocks of one array share.
struct Blocks<'a> {
    reader: &'a Reader<'a>,
    /// The bytes of a data block before its content.
    prefix: u64,
    entry_bytes: u64,
    page_entries: u64,
}

impl<'a> Blocks<'a> {
    fn new(reader: &'a Reader<'a>, prefix: u64, entry_bytes: u8, page_bits: u8) -> Result<Self> {
        // The parser reserves memory by the count of entries, which only their bytes bound.
        if entry_bytes < reader.image.offset_size || !(1..=32).contains(&page_bits) {
            bail!(Damaged, "entries of {entry_bytes} bytes in pages of 2^{page_bits} make no sense");
        }
        Ok(Self { reader, prefix, entry_bytes: entry_bytes.into(), page_entries: 1 << page_bits })
    }

    /// None, for a data block that is in one piece.
    fn pages(&self, entries: u64) -> u64 {
        if entries > self.page_entries { entries.div_ceil(self.page_entries) } else { 0 }
    }

    fn verify_unpaged(&self, address: u64, entries: u64) -> Result<()> {
        self.reader.checked_bytes(address, self.prefix + entries * self.entry_bytes).map(drop)
    }

    /// Only pages whose bit is set have been written. Those of this block start at `first_bit`.
    fn verify_pages(&self, start: u64, entries: u64, bitmap: &[u8], first_bit: u64) -> Result<()> {
        let is_set = |bit: u64| bitmap.get((bit / 8) as usize).is_some_and(|byte| byte & (0x80 >> (bit % 8)) != 0);
        for page in (0..self.pages(entries)).filter(|page| is_set(first_bit + page)) {
            let address = start.saturating_add(page.saturating_mul(self.page_entries * self.entry_bytes + 4));
            let held = self.page_entries.min(entries - page * self.page_entries);
            self.reader.checked_bytes(address, held * self.entry_bytes)?;
        }
        Ok(())
    }

    fn addresses(&self, bytes: &[u8]) -> Result<Vec<Option<u64>>> {
        let image = self.reader.image;
        let cells = bytes.chunks(image.offset_size.into());
        cells.map(|cell| Ok(image.defined(Cursor::new(cell).read_offset(image.offset_size)?))).collect()
    }
}

pub(super) fn verify_fixed_array(reader: &Reader<'_>, address: u64) -> Result<()> {
    let (offset_size, length_size) = reader.sizes();
    let header = reader.checked_bytes(address, 8 + u64::from(length_size + offset_size))?;
    let blocks = Blocks::new(reader, 6 + u64::from(offset_size), header[6], header[7])?;
    let mut rest = Cursor::new(&header[8..]);
    let entries = rest.read_length(length_size)?;
    let Some(block) = reader.image.defined(rest.read_offset(offset_size)?) else { return Ok(()) };
    match blocks.pages(entries) {
        0 => blocks.verify_unpaged(block, entries),
        pages => {
            let start = reader.checked_bytes(block, blocks.prefix + pages.div_ceil(8))?;
            blocks.verify_pages(block + start.len() as u64 + 4, entries, &start[blocks.prefix as usize..], 0)
        }
    }
}

pub(super) fn verify_extensible_array(reader: &Reader<'_>, address: u64) -> Result<()> {
    let (offset_size, length_size) = reader.sizes();
    let (offset_bytes, statistics_end) = (u64::from(offset_size), 12 + 6 * usize::from(length_size));
    let header = reader.checked_bytes(address, statistics_end as u64 + offset_bytes)?;
    let [index_bits, inline_entries, least_entries, least_blocks] = [header[7], header[8], header[9], header[10]];
    if index_bits > 64 || !least_entries.is_power_of_two() || !least_blocks.is_power_of_two() {
        bail!(Damaged, "the sizes of the extensible array's blocks make no sense");
    }
    let blocks = Blocks::new(reader, 6 + offset_bytes + u64::from(index_bits.div_ceil(8)), header[6], header[11])?;
    let Some(root) = blocks.addresses(&header[statistics_end..])?[0] else { return Ok(()) };

    // Each level doubles either the number of data blocks or their size. The root points at those of the first levels.
    let levels = (u32::from(index_bits) + 1).saturating_sub(least_entries.ilog2());
    let (direct_levels, direct_blocks) = (2 * least_blocks.ilog2(), 2 * (u64::from(least_blocks) - 1));
    let pointers_start = 6 + offset_bytes + u64::from(inline_entries) * blocks.entry_bytes;
    let pointer_count = direct_blocks + u64::from(levels.saturating_sub(direct_levels));
    let root = reader.checked_bytes(root, pointers_start + pointer_count * offset_bytes)?;
    let mut pointers = blocks.addresses(&root[pointers_start as usize..])?.into_iter();
    for level in 0..levels {
        let (count, entries) = (1u64 << (level / 2), u64::from(least_entries) << level.div_ceil(2));
        if level < direct_levels {
            for block in pointers.by_ref().take(count as usize).flatten() {
                blocks.verify_unpaged(block, entries)?;
            }
        } else if let Some(Some(secondary)) = pointers.next() {
            verify_secondary_block(&blocks, secondary, count, entries)?;
        }
    }
    Ok(())
}

/// With the `count` data blocks that it points at, which have `entries` each.
fn verify_secondary_block(blocks: &Blocks<'_>, address: u64, count: u64, entries: u64) -> Result<()> {
    let (reader, pages) = (blocks.reader, blocks.pages(entries));
    let bitmap_bytes = count.saturating_mul(pages.div_ceil(8));
    let pointer_bytes = count * u64::from(reader.image.offset_size);
    let secondary = reader.checked_bytes(address, bitmap_bytes.saturating_add(blocks.prefix + pointer_bytes))?;
    let (bitmap, pointers) = secondary[blocks.prefix as usize..].split_at(bitmap_bytes as usize);
    for (position, block) in blocks.addresses(pointers)?.into_iter().enumerate() {
        match block {
            None => {}
            Some(block) if pages == 0 => blocks.verify_unpaged(block, entries)?,
            Some(block) => {
                blocks.verify_unpaged(block, 0)?;
                blocks.verify_pages(block + blocks.prefix + 4, entries, bitmap, position as u64 * pages)?;
            }
        }
    }
    Ok(())
}
