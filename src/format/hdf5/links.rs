//! The members of a group, in each of the three ways that HDF5 stores them.

use std::collections::BTreeMap;

use hdf5_reader::btree_v1::collect_btree_v1_leaves_storage;
use hdf5_reader::io::Cursor;
use hdf5_reader::local_heap::LocalHeap;
use hdf5_reader::messages::link::{self, LinkTarget};
use hdf5_reader::messages::{MSG_LINK, MSG_LINK_INFO, MSG_SYMBOL_TABLE, link_info, symbol_table_msg};
use hdf5_reader::symbol_table::SymbolTableNode;

use super::header::{Header, parse};
use super::heap::dense_messages;
use super::image::Reader;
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
    let (table, (offset_size, length_size)) = (parse(reader, message, symbol_table_msg::parse)?, reader.sizes());
    let heap = LocalHeap::parse_at_storage(reader, table.heap_address, offset_size, length_size)?;
    let names = reader.bytes(heap.data_segment_address, heap.data_segment_size)?;
    let text_at = |offset: u64| -> Result<String> {
        let text = Cursor::new(&names).at_offset(offset)?.read_null_terminated_string()?;
        reader.spend(text.len() as u64)?;
        Ok(text)
    };
    let leaves =
        collect_btree_v1_leaves_storage(reader, table.btree_address, offset_size, length_size, None, &[], None)?;
    for (_, address) in leaves {
        let start = reader.bytes(address, 8)?;
        let count = u64::from(u16::from_le_bytes([start[6], start[7]]));
        let node = reader.bytes(address, 8 + count * (2 * u64::from(offset_size) + 24))?;
        for entry in SymbolTableNode::parse(&mut Cursor::new(&node), offset_size, length_size)?.entries {
            let target = match entry.cache_type {
                SOFT_LINK => {
                    text_at(Cursor::new(&entry.scratch).read_u32_le()?.into()).map(|path| LinkTarget::Soft { path })
                }
                _ => Ok(LinkTarget::Hard { address: entry.object_header_address }),
            };
            links.add(target.and_then(|target| Ok((text_at(entry.link_name_offset)?, target))))?;
        }
    }
    Ok(())
}
