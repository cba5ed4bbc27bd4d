//! The members of a group, in each of the three ways that HDF5 stores them.

use std::collections::BTreeMap;

use hdf5_reader::io::Cursor;
use hdf5_reader::local_heap::LocalHeap;
use hdf5_reader::messages::link::{self, LinkTarget};
use hdf5_reader::messages::{MSG_LINK, MSG_LINK_INFO, MSG_SYMBOL_TABLE, link_info, symbol_table_msg};

use super::header::{Header, parse};
use super::heap::dense_messages;
use super::image::Reader;
use super::old_tree::{Kind, OldTree};
use crate::error::{Error, ErrorKind, Result, bail};

/// The kind of a symbol table's entry whose scratch space holds the place of a path.
const SOFT_LINK: u32 = 2;

#[derive(Default)]
pub(super) struct Links {
    pub named: BTreeMap<String, LinkTarget>,
    /// Why some are missing, such as a name that is not UTF-8.
    pub unnamed: Option<Error>,
}

impl Links {
    fn add(&mut self, link: Result<(String, LinkTarget)>) -> Result<()> {
        match link {
            Ok((name, _)) if name.is_empty() || name.contains('/') || self.named.contains_key(&name) => {
                bail!(Damaged, "the name {name:?} of a member is malformed, or is there twice")
            }
            Ok((name, target)) => _ = self.named.insert(name, target),
            Err(error) if error.kind() == ErrorKind::Unsupported => self.unnamed = Some(error),
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

pub(super) fn is_group(header: &Header) -> bool {
    header.has(MSG_SYMBOL_TABLE) || header.has(MSG_LINK_INFO)
}

pub(super) fn read(reader: &Reader<'_>, header: &Header) -> Result<Links> {
    let mut links = Links::default();
    if let Some(table) = header.first(MSG_SYMBOL_TABLE) {
        read_symbol_table(reader, table, &mut links)?;
    }
    let dense = match header.first(MSG_LINK_INFO) {
        Some(info) => {
            let info = parse(reader, info, link_info::parse)?;
            dense_messages(reader, info.fractal_heap_address, info.btree_name_index_address)?
        }
        None => Vec::new(),
    };
    for message in header.all(MSG_LINK).chain(dense.iter().map(Vec::as_slice)) {
        links.add(parse(reader, message, link::parse).map(|link| (link.name, link.target)))?;
    }
    Ok(links)
}

fn read_symbol_table(reader: &Reader<'_>, message: &[u8], links: &mut Links) -> Result<()> {
    let table = parse(reader, message, symbol_table_msg::parse)?;
    let (offset_size, length_size) = reader.sizes();
    let heap = LocalHeap::parse_at_storage(reader, table.heap_address, offset_size, length_size)?;
    let names = reader.bytes(heap.data_segment_address, heap.data_segment_size)?;
    let text_at = |offset: u64| -> Result<String> {
        let text = Cursor::new(&names).at_offset(offset)?.read_null_terminated_string()?;
        reader.spend(text.len() as u64)?;
        Ok(text)
    };
    let entry_bytes = usize::from(length_size + offset_size) + 24;
    let tree = OldTree { reader, kind: Kind::Members, key_bytes: length_size.into() };
    tree.walk(table.btree_address, &mut |_, address| {
        let head = reader.bytes(address, 8)?;
        if !head.starts_with(b"SNOD\x01") {
            bail!(Damaged, "there is no table of members at byte {address}");
        }
        let count = u64::from(u16::from_le_bytes([head[6], head[7]]));
        for entry in reader.bytes(address + 8, count * entry_bytes as u64)?.chunks_exact(entry_bytes) {
            let mut entry = Cursor::new(entry);
            let name = entry.read_length(length_size)?;
            let address = entry.read_offset(offset_size)?;
            let is_soft = entry.read_u32_le()? == SOFT_LINK;
            entry.skip(4)?;
            let target = match is_soft {
                true => text_at(entry.read_u32_le()?.into()).map(|path| LinkTarget::Soft { path }),
                false => Ok(LinkTarget::Hard { address }),
            };
            links.add(target.and_then(|target| Ok((text_at(name)?, target))))?;
        }
        Ok(())
    })
}
