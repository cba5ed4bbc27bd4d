//! Fixed and extensible arrays of chunk addresses, a block at a time.
//!
//! Every block's checksum is checked, since damage to one could pass for chunks that were never written.

use hdf5_reader::io::Cursor;

use super::image::Reader;
use crate::error::{Result, bail};

/// Where a chunk lies. An unfiltered one has the size 0.
pub(super) struct Entry {
    pub address: u64,
    pub size: u64,
    pub filter_mask: u32,
}

/// Takes the position of an entry in its array, and the entry.
pub(super) type Visit<'a> = &'a mut dyn FnMut(u64, Entry) -> Result<()>;

/// What the blocks of one array share.
struct Blocks<'a> {
    reader: &'a Reader<'a>,
    /// The bytes of a data block before its content.
    prefix: u64,
    entry_bytes: u64,
    page_entries: u64,
    visit: Visit<'a>,
}

/// Which pages have been written: a bit for each, from `first_bit` on.
struct Written<'a> {
    bitmap: &'a [u8],
    first_bit: u64,
}

impl<'a> Blocks<'a> {
    fn new(reader: &'a Reader<'a>, prefix: u64, entry_bytes: u8, page_bits: u8, visit: Visit<'a>) -> Result<Self> {
        // After its address, the entry of a filtered chunk has a size of up to 8 bytes and a mask of 4.
        let after_address = entry_bytes.checked_sub(reader.image.offset_size);
        if !matches!(after_address, Some(0 | 5..=12)) || !(1..=32).contains(&page_bits) {
            bail!(Damaged, "entries of {entry_bytes} bytes in pages of 2^{page_bits} make no sense");
        }
        Ok(Self { reader, prefix, entry_bytes: entry_bytes.into(), page_entries: 1 << page_bits, visit })
    }

    /// None, for a data block that is in one piece.
    fn pages(&self, entries: u64) -> u64 {
        if entries > self.page_entries { entries.div_ceil(self.page_entries) } else { 0 }
    }

    /// `first` is the position of the first of them.
    fn entries(&mut self, bytes: &[u8], first: u64) -> Result<()> {
        let image = self.reader.image;
        for (position, stored) in (0..).zip(bytes.chunks_exact(self.entry_bytes as usize)) {
            let mut stored = Cursor::new(stored);
            let Some(address) = image.defined(stored.read_offset(image.offset_size)?) else { continue };
            let mut entry = Entry { address, size: 0, filter_mask: 0 };
            if let Some(size_bytes) = stored.remaining().checked_sub(4) {
                entry.size = stored.read_uvar(size_bytes as usize)?;
                entry.filter_mask = stored.read_u32_le()?;
            }
            (self.visit)(first.saturating_add(position), entry)?;
        }
        Ok(())
    }

    fn unpaged(&mut self, address: u64, entries: u64, first: u64) -> Result<()> {
        let length = entries.saturating_mul(self.entry_bytes).saturating_add(self.prefix);
        let block = self.reader.checked_bytes(address, length)?;
        self.entries(&block[self.prefix as usize..], first)
    }

    fn paged(&mut self, start: u64, entries: u64, first: u64, written: &Written<'_>) -> Result<()> {
        for page in 0..self.pages(entries) {
            let bit = written.first_bit + page;
            if written.bitmap.get((bit / 8) as usize).is_none_or(|byte| byte & (0x80 >> (bit % 8)) == 0) {
                continue;
            }
            let address = start.saturating_add(page.saturating_mul(self.page_entries * self.entry_bytes + 4));
            let before = page * self.page_entries;
            let bytes =
                self.reader.checked_bytes(address, self.page_entries.min(entries - before) * self.entry_bytes)?;
            self.entries(&bytes, first.saturating_add(before))?;
        }
        Ok(())
    }

    fn addresses(&self, bytes: &[u8]) -> Result<Vec<Option<u64>>> {
        let image = self.reader.image;
        let cells = bytes.chunks(image.offset_size.into());
        cells.map(|cell| Ok(image.defined(Cursor::new(cell).read_offset(image.offset_size)?))).collect()
    }

    /// The `count` data blocks that a secondary block points at, which have `entries` each.
    fn secondary(&mut self, address: u64, count: u64, entries: u64, first: u64) -> Result<()> {
        let pages = self.pages(entries);
        let bitmap_bytes = count.saturating_mul(pages.div_ceil(8));
        let pointer_bytes = count * u64::from(self.reader.image.offset_size);
        let secondary = self.reader.checked_bytes(address, bitmap_bytes.saturating_add(self.prefix + pointer_bytes))?;
        let (bitmap, pointers) = secondary[self.prefix as usize..].split_at(bitmap_bytes as usize);
        for (position, block) in (0_u64..).zip(self.addresses(pointers)?) {
            let Some(block) = block else { continue };
            let first = first.saturating_add(position.saturating_mul(entries));
            if pages == 0 {
                self.unpaged(block, entries, first)?;
            } else {
                self.unpaged(block, 0, first)?;
                self.paged(block + self.prefix + 4, entries, first, &Written { bitmap, first_bit: position * pages })?;
            }
        }
        Ok(())
    }
}

fn read_header(reader: &Reader<'_>, address: u64, length: u64, signature: &[u8]) -> Result<Vec<u8>> {
    let header = reader.checked_bytes(address, length)?;
    if !header.starts_with(signature) {
        bail!(Damaged, "there is no array of chunks at byte {address}");
    }
    Ok(header)
}

pub(super) fn walk_fixed(reader: &Reader<'_>, address: u64, visit: Visit<'_>) -> Result<()> {
    let (offset_size, length_size) = reader.sizes();
    let header = read_header(reader, address, 8 + u64::from(length_size + offset_size), b"FAHD")?;
    let mut blocks = Blocks::new(reader, 6 + u64::from(offset_size), header[6], header[7], visit)?;
    let mut rest = Cursor::new(&header[8..]);
    let entries = rest.read_length(length_size)?;
    let Some(block) = reader.image.defined(rest.read_offset(offset_size)?) else { return Ok(()) };
    let pages = blocks.pages(entries);
    if pages == 0 {
        return blocks.unpaged(block, entries, 0);
    }
    let start = reader.checked_bytes(block, blocks.prefix + pages.div_ceil(8))?;
    let written = Written { bitmap: &start[blocks.prefix as usize..], first_bit: 0 };
    blocks.paged(block + start.len() as u64 + 4, entries, 0, &written)
}

pub(super) fn walk_extensible(reader: &Reader<'_>, address: u64, visit: Visit<'_>) -> Result<()> {
    let offset_bytes = u64::from(reader.image.offset_size);
    let statistics_end = 12 + 6 * usize::from(reader.image.length_size);
    let header = read_header(reader, address, statistics_end as u64 + offset_bytes, b"EAHD")?;
    let [index_bits, inline_entries, least_entries, least_blocks] = [header[7], header[8], header[9], header[10]];
    if index_bits > 64 || !least_entries.is_power_of_two() || !least_blocks.is_power_of_two() {
        bail!(Damaged, "the sizes of the extensible array's blocks make no sense");
    }
    let prefix = 6 + offset_bytes + u64::from(index_bits.div_ceil(8));
    let mut blocks = Blocks::new(reader, prefix, header[6], header[11], visit)?;
    let Some(root) = blocks.addresses(&header[statistics_end..])?[0] else { return Ok(()) };

    // Each level doubles either the number of data blocks or their size. The root points at those of the first levels.
    let levels = (u32::from(index_bits) + 1).saturating_sub(least_entries.ilog2());
    let direct_levels = 2 * least_blocks.ilog2();
    let pointer_count = 2 * (u64::from(least_blocks) - 1) + u64::from(levels.saturating_sub(direct_levels));
    let pointers_start = 6 + offset_bytes + u64::from(inline_entries) * blocks.entry_bytes;
    let root = reader.checked_bytes(root, pointers_start + pointer_count * offset_bytes)?;
    blocks.entries(&root[6 + offset_bytes as usize..pointers_start as usize], 0)?;
    let mut pointers = blocks.addresses(&root[pointers_start as usize..])?.into_iter();
    let mut first = u64::from(inline_entries);
    for level in 0..levels {
        let count = 1_u64 << (level / 2);
        let entries = u64::from(least_entries) << level.div_ceil(2);
        if level < direct_levels {
            for position in 0..count {
                if let Some(block) = pointers.next().flatten() {
                    blocks.unpaged(block, entries, first + position * entries)?;
                }
            }
        } else if let Some(secondary) = pointers.next().flatten() {
            blocks.secondary(secondary, count, entries, first)?;
        }
        first = first.saturating_add(count.saturating_mul(entries));
    }
    Ok(())
}
