//! The messages that describe an object. Each is parsed when it is needed, so an odd one hides no other.

use std::collections::HashSet;

use hdf5_reader::btree_v2::{BTreeV2Header, BTreeV2Record, collect_btree_v2_records_storage};
use hdf5_reader::io::Cursor;
use hdf5_reader::messages::shared::{self, SharedMessage};
use hdf5_reader::messages::{MSG_CONTINUATION, MSG_NIL};

use super::image::Reader;
use crate::error::{Error, Result, bail, error};

/// The message is only the place of another.
pub(super) const IS_SHARED: u8 = 0x02;
const HAS_CREATION_ORDER: u8 = 0x04;
const HAS_STORAGE_LIMITS: u8 = 0x10;
const HAS_TIMES: u8 = 0x20;

/// A record of a B-tree as the parser holds it, and what is then made of it.
const BYTES_PER_RECORD: u64 = 160;

/// The signature of the parser's functions for each kind of message.
type Parse<T> = fn(&mut Cursor<'_>, u8, u8, usize) -> hdf5_reader::error::Result<T>;

pub(super) fn parse<T>(reader: &Reader<'_>, message: &[u8], parser: Parse<T>) -> Result<T> {
    let (offset_size, length_size) = reader.sizes();
    Ok(parser(&mut Cursor::new(message), offset_size, length_size, message.len())?)
}

struct Message {
    kind: u16,
    is_shared: bool,
    bytes: Vec<u8>,
}

pub(super) struct Header(Vec<Message>);

impl Header {
    pub fn read(reader: &Reader<'_>, address: u64) -> Result<Self> {
        let mut header = Self::read_own(reader, address)?;
        for message in header.0.iter_mut().filter(|message| message.is_shared) {
            message.bytes = shared_message(reader, message.kind, &message.bytes)?;
        }
        Ok(header)
    }

    fn read_own(reader: &Reader<'_>, address: u64) -> Result<Self> {
        let (flags, first) = first_block(reader, address)?;
        let mut blocks = vec![first];
        let mut seen = HashSet::new();
        let mut messages = Vec::new();
        while let Some(block) = blocks.pop() {
            for message in split_block(&block, flags)? {
                if message.kind != MSG_CONTINUATION {
                    messages.push(message);
                    continue;
                }
                let mut place = Cursor::new(&message.bytes);
                let (offset_size, length_size) = reader.sizes();
                let next = place.read_offset(offset_size)?;
                let length = place.read_length(length_size)?;
                if !seen.insert(next) {
                    bail!(Damaged, "the object header at byte {address} runs in a circle");
                }
                blocks.push(match flags {
                    None => reader.bytes(next, length)?,
                    Some(_) => match reader.checked_bytes(next, length.saturating_sub(4))?.strip_prefix(b"OCHK") {
                        Some(block) => block.to_vec(),
                        None => bail!(Damaged, "no object header goes on at byte {next}"),
                    },
                });
            }
        }
        Ok(Self(messages))
    }

    pub fn all(&self, kind: u16) -> impl Iterator<Item = &[u8]> {
        self.0.iter().filter(move |message| message.kind == kind).map(|message| &message.bytes[..])
    }

    pub fn first(&self, kind: u16) -> Option<&[u8]> {
        self.all(kind).next()
    }

    pub fn has(&self, kind: u16) -> bool {
        self.first(kind).is_some()
    }

    /// `what` names it in the error.
    pub fn required(&self, kind: u16, what: &str) -> Result<&[u8]> {
        self.first(kind).ok_or_else(|| error!(Damaged, "the dataset has no {what}"))
    }
}

/// The header's flags, which version 1 lacks, and its first messages.
fn first_block(reader: &Reader<'_>, address: u64) -> Result<(Option<u8>, Vec<u8>)> {
    let start = reader.bytes(address, 6)?;
    let number_at = |offset: u64, width: u64| -> Result<u64> {
        Ok(Cursor::new(&reader.bytes(address + offset, width)?).read_uvar(width as usize)?)
    };
    match start[..] {
        [1, ..] => Ok((None, reader.bytes(address + 16, number_at(8, 4)?)?)),
        [b'O', b'H', b'D', b'R', 2, flags] => {
            let optional = |flag: u8, bytes: u64| if flags & flag == 0 { 0 } else { bytes };
            let offset = 6 + optional(HAS_TIMES, 16) + optional(HAS_STORAGE_LIMITS, 4);
            let width = 1u64 << (flags & 3);
            let mut block = reader.checked_bytes(address, number_at(offset, width)?.saturating_add(offset + width))?;
            Ok((Some(flags), block.split_off((offset + width) as usize)))
        }
        _ => bail!(Damaged, "there is no object header at byte {address}"),
    }
}

fn split_block(block: &[u8], header_flags: Option<u8>) -> Result<Vec<Message>> {
    let (kind_bytes, unused_bytes): (usize, usize) = match header_flags {
        None => (2, 3),
        Some(flags) => (1, if flags & HAS_CREATION_ORDER == 0 { 0 } else { 2 }),
    };
    let mut block = Cursor::new(block);
    let mut messages = Vec::new();
    while block.remaining() >= (kind_bytes + 3 + unused_bytes) as u64 {
        let kind = block.read_uvar(kind_bytes)? as u16;
        let length = block.read_u16_le()?;
        let flags = block.read_u8()?;
        block.skip(unused_bytes)?;
        let bytes = block.read_bytes(length.into())?;
        if kind != MSG_NIL {
            messages.push(Message { kind, is_shared: flags & IS_SHARED != 0, bytes: bytes.to_vec() });
        }
    }
    Ok(messages)
}

pub(super) fn shared_table() -> Error {
    error!(Unsupported, "a table of shared object header messages is not supported; h5repack rewrites the file")
}

/// The message that `place` points at, such as a named type.
pub(super) fn shared_message(reader: &Reader<'_>, kind: u16, place: &[u8]) -> Result<Vec<u8>> {
    let (offset_size, length_size) = reader.sizes();
    let place = shared::parse(&mut Cursor::new(place), kind, offset_size, length_size, place.len())?;
    let SharedMessage::SharedInOhdr { address, .. } = place else { return Err(shared_table()) };
    match Header::read_own(reader, address)?.0.into_iter().find(|message| message.kind == kind && !message.is_shared) {
        Some(message) => Ok(message.bytes),
        None => bail!(Damaged, "the object at byte {address} lacks the message that another shares with it"),
    }
}

/// Every record of a version 2 B-tree. `edges` are those of a chunk, if it indexes chunks.
pub(super) fn tree_records(reader: &Reader<'_>, address: u64, edges: &[u32]) -> Result<Vec<BTreeV2Record>> {
    let (offset_size, length_size) = reader.sizes();
    let tree = BTreeV2Header::parse_at_storage(reader, address, offset_size, length_size)?;
    // Records of no bytes would take memory without spending the budget.
    if tree.record_size < 8 {
        bail!(Damaged, "the B-tree at byte {address} has records of {} bytes", tree.record_size);
    }
    // The parser gives all the records at once.
    reader.image.file.meter.indexes.require_room(tree.total_records.saturating_mul(BYTES_PER_RECORD))?;
    let records = collect_btree_v2_records_storage(reader, &tree, offset_size, length_size, None, edges, None)?;
    if records.len() as u64 != tree.total_records {
        bail!(Damaged, "the B-tree at byte {address} has {} records of {}", records.len(), tree.total_records);
    }
    Ok(records)
}
