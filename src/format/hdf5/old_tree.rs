//! Version 1 B-trees, which index the chunks of netCDF-4 and the members of old groups. They have no checksum.

use hdf5_reader::io::Cursor;

use super::image::Reader;
use crate::error::{Result, bail};

/// What a tree indexes, by the number that its nodes carry.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Members = 0,
    Chunks = 1,
}

/// Takes the key before a leaf's pointer, and the address that it points at.
type Visit<'a> = &'a mut dyn FnMut(&[u8], u64) -> Result<()>;

pub(super) struct OldTree<'a> {
    pub reader: &'a Reader<'a>,
    pub kind: Kind,
    pub key_bytes: usize,
}

impl OldTree<'_> {
    /// Holds one node of each level at a time.
    pub fn walk(&self, root: u64, visit: Visit<'_>) -> Result<()> {
        self.node(root, None, visit)
    }

    /// Only the root's `level` is not known beforehand. Levels fall, so a walk cannot run in a circle.
    fn node(&self, address: u64, level: Option<u8>, visit: Visit<'_>) -> Result<()> {
        let offset_size = self.reader.image.offset_size;
        let head = self.reader.bytes(address, 8 + 2 * u64::from(offset_size))?;
        if !head.starts_with(b"TREE") || head[4] != self.kind as u8 || level.is_some_and(|level| level != head[5]) {
            bail!(Damaged, "there is no node of the B-tree at byte {address}");
        }
        let count = u16::from_le_bytes([head[6], head[7]]);
        // A node that was zeroed would pass for one without chunks.
        let has_siblings = head[8..].iter().any(|&byte| byte != 0xff);
        if level.is_none() && (has_siblings || head[5] > 0 && count == 0) {
            bail!(Damaged, "the root of the B-tree has siblings, or no children");
        }
        if level.is_some() && count == 0 {
            bail!(Damaged, "the node of the B-tree at byte {address} has no children");
        }
        let entry_bytes = self.key_bytes + usize::from(offset_size);
        let entries = self.reader.bytes(address + head.len() as u64, u64::from(count) * entry_bytes as u64)?;
        for entry in entries.chunks_exact(entry_bytes) {
            let (key, child) = entry.split_at(self.key_bytes);
            let child = Cursor::new(child).read_offset(offset_size)?;
            match head[5].checked_sub(1) {
                Some(below) => self.node(child, Some(below), visit)?,
                None => visit(key, child)?,
            }
        }
        Ok(())
    }
}
