//! One file in a zip file. Nothing of it is fetched before the first read.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::sync::Arc;

use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use rawzip::CompressionMethod;

use super::directory::{Entry, HEADER_BYTES};
use crate::buffer::zeroed;
use crate::error::{Error, Result, bail, error};
use crate::limits;
use crate::store::{Object, OpenedFile, Span, Stamp, read_at};

/// Deflate cannot make more of one byte.
const HIGHEST_RATIO: u64 = 1032;

/// An entry is read this much at a time. A deflated one up to this size is held in memory.
const PIECE_BYTES: u64 = 1 << 20;

/// What the members of one zip file share.
pub(super) struct Archive {
    pub file: OpenedFile,
    /// Its name in messages.
    pub shown: String,
    /// The offsets of the entries that have been read whole, or tried.
    pub checked: Mutex<HashSet<u64>>,
}

pub(super) struct Member {
    archive: Arc<Archive>,
    entry: Entry,
    stamp: Stamp,
    body: OnceCell<Body>,
}

/// Where the unzipped bytes can be read from.
enum Body {
    Stored(Zipped),
    Inflated(Vec<u8>),
    /// In a temporary file, since a large shard is read by ranges and deflate has none.
    Spilled(File),
}

/// An entry's bytes as they lie in the zip file.
struct Zipped {
    start: u64,
    /// As many of them as came with the header.
    held: Vec<u8>,
}

impl Member {
    pub fn new(archive: Arc<Archive>, entry: Entry) -> Result<Self> {
        let Entry { size, zipped_bytes, method, .. } = entry;
        if entry.is_encrypted {
            bail!(Unsupported, "an encrypted zip entry is not supported");
        }
        let is_possible = if method == CompressionMethod::STORE {
            size == zipped_bytes
        } else if method == CompressionMethod::DEFLATE {
            limits::INFLATED_BYTES.check(size.max(zipped_bytes))? <= zipped_bytes * HIGHEST_RATIO
        } else {
            bail!(Unsupported, "the zip method {method} is not supported, only stored and deflated entries are")
        };
        if !is_possible {
            bail!(Damaged, "a zip entry of {zipped_bytes} bytes cannot unzip to {size}");
        }
        Ok(Self { archive, entry, stamp: entry.stamp(), body: OnceCell::new() })
    }

    fn is_stored(&self) -> bool {
        self.entry.method == CompressionMethod::STORE
    }

    /// Holds the header and all the bytes to what the directory says.
    pub fn check(&self, proceed: &dyn Fn() -> Result<()>) -> Result<()> {
        self.unzip(&mut |_| proceed())
    }

    fn require_crc(&self, found: u32) -> Result<()> {
        if found != self.entry.crc {
            bail!(Damaged, "the CRC of the zip entry does not match");
        }
        Ok(())
    }

    /// Reads the header, and with the same request up to `wanted` bytes after it.
    fn locate(&self, wanted: u64) -> Result<Zipped> {
        let Entry { offset, room, zipped_bytes, .. } = self.entry;
        let place = Span::whole(self.archive.file.object.clone()).part(offset..offset + room)?;
        // Only the header and a few bytes after the data share the room, unless a writer left a gap.
        let overhead = (room - zipped_bytes).min(HEADER_BYTES + 2 * u64::from(u16::MAX));
        let mut bytes = place.part(0..overhead + wanted.min(zipped_bytes))?.to_vec()?;
        let length_at = |position: usize| u64::from(u16::from_le_bytes([bytes[position], bytes[position + 1]]));
        let header_bytes = HEADER_BYTES + length_at(26) + length_at(28);
        if !bytes.starts_with(b"PK\x03\x04") || header_bytes > overhead {
            bail!(Damaged, "the header of the zip entry is malformed");
        }
        let name = &bytes[HEADER_BYTES as usize..][..length_at(26) as usize];
        if crc32c::crc32c(name) != self.entry.name_crc {
            let name = String::from_utf8_lossy(name);
            bail!(Damaged, "the zip entry calls itself {name:?}, and the directory has another name for it");
        }
        bytes.truncate((header_bytes + zipped_bytes) as usize);
        Ok(Zipped { start: offset + header_bytes, held: bytes.split_off(header_bytes as usize) })
    }

    /// Hands `take` all the unzipped bytes, a piece at a time, and then checks their CRC.
    fn unzip(&self, take: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let Entry { size, zipped_bytes, .. } = self.entry;
        let Zipped { start, held } = self.locate(PIECE_BYTES)?;
        let rest =
            Span::whole(self.archive.file.object.clone()).part(start + held.len() as u64..start + zipped_bytes)?;
        let rest = BufReader::with_capacity(rest.len().min(4 * PIECE_BYTES) as usize, InOrder(rest));
        let zipped = held.as_slice().chain(rest);
        let mut unzipped: Box<dyn Read> =
            if self.is_stored() { Box::new(zipped) } else { Box::new(flate2::bufread::DeflateDecoder::new(zipped)) };

        let mut crc = crc32fast::Hasher::new();
        let mut buffer = zeroed(size.min(PIECE_BYTES) as usize)?;
        for offset in (0..size).step_by(PIECE_BYTES as usize) {
            let piece = &mut buffer[..(size - offset).min(PIECE_BYTES) as usize];
            unzipped.read_exact(piece).map_err(not_inflated)?;
            crc.update(piece);
            take(piece)?;
        }
        if unzipped.read(&mut [0]).map_err(not_inflated)? > 0 {
            bail!(Damaged, "the zip entry inflates to more than its {size} bytes");
        }
        self.require_crc(crc.finalize())
    }

    fn unzip_to(&self, mut target: impl Write) -> Result<()> {
        self.unzip(&mut |piece| Ok(target.write_all(piece)?))
    }

    /// `wanted` bytes from the start of a stored entry come with its header.
    fn load(&self, wanted: u64) -> Result<Body> {
        if self.is_stored() {
            return self.locate(wanted).map(Body::Stored);
        }
        if self.entry.size <= PIECE_BYTES {
            let mut bytes = Vec::with_capacity(self.entry.size as usize);
            self.unzip_to(&mut bytes)?;
            return Ok(Body::Inflated(bytes));
        }
        let file = tempfile::tempfile().map_err(|cause| Error::from(cause).during("cannot make a temporary file"))?;
        self.unzip_to(&file)?;
        Ok(Body::Spilled(file))
    }

    fn read_within(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let OpenedFile { object, access, .. } = &self.archive.file;
        let end = offset + bytes.len() as u64;
        let is_whole = offset == 0 && end == self.entry.size;
        if is_whole || !self.is_stored() {
            self.archive.checked.lock().insert(self.entry.offset);
        }
        if is_whole && !self.is_stored() && self.body.get().is_none() {
            return self.unzip_to(bytes);
        }
        // A copy in memory pays only where it spares a request.
        let shares_request = !access.is_local && offset == 0 && end <= 16 * access.granule;
        let range = offset as usize..end as usize;
        match self.body.get_or_try_init(|| self.load(if shares_request { end } else { 0 }))? {
            Body::Inflated(held) => bytes.copy_from_slice(&held[range]),
            Body::Spilled(file) => read_at(file, offset, bytes)?,
            Body::Stored(Zipped { held, .. }) if range.end <= held.len() => bytes.copy_from_slice(&held[range]),
            Body::Stored(Zipped { start, .. }) => object.read(start + offset, bytes)?,
        }
        if is_whole && self.is_stored() {
            self.require_crc(crc32fast::hash(bytes))?;
        }
        Ok(())
    }
}

/// An error of the store passes through the decoder as it is. Any other is the decoder's own.
fn not_inflated(cause: io::Error) -> Error {
    cause.downcast().unwrap_or_else(|cause| error!(Damaged, "cannot inflate the zip entry: {cause}"))
}

/// Reads a span from its start to its end.
struct InOrder(Span);

impl Read for InOrder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.len().min(buffer.len() as u64);
        if length > 0 {
            self.0.read(0, &mut buffer[..length as usize]).map_err(io::Error::other)?;
            self.0 = self.0.part(length..self.0.len()).map_err(io::Error::other)?;
        }
        Ok(length as usize)
    }
}

impl Object for Member {
    fn stamp(&self) -> &Stamp {
        &self.stamp
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let end = offset.saturating_add(bytes.len() as u64);
        if end > self.entry.size {
            bail!(Damaged, "bytes {offset}..{end} are asked for, but there are only {}", self.entry.size);
        }
        self.read_within(offset, bytes).map_err(|error| error.within(&self.archive.shown))
    }
}
