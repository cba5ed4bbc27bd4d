//! One file in a zip file. Nothing of it is fetched before the first read.

use std::collections::HashSet;
use std::io::Read;
use std::sync::Arc;

use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use rawzip::CompressionMethod;

use super::directory::{Entry, HEADER_BYTES};
use crate::buffer::zeroed;
use crate::error::{Result, bail, error};
use crate::limits;
use crate::store::{Access, Object, Span, Stamp};

/// Deflate cannot make more of one byte.
const HIGHEST_RATIO: u64 = 1032;

/// A stored entry is checked this much at a time.
const PIECE_BYTES: u64 = 4 << 20;

/// What the members of one zip file share.
pub(super) struct Archive {
    pub file: Arc<dyn Object>,
    pub access: Access,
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

struct Body {
    /// Where the zipped bytes start in the file.
    start: u64,
    /// All that was inflated, or as many of the stored bytes as came with the header.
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

    /// Holds the header and all the bytes to what the directory says.
    pub fn check(&self, proceed: &dyn Fn() -> Result<()>) -> Result<()> {
        let (start, size) = (self.load(0)?.start, self.entry.size);
        if self.entry.method != CompressionMethod::STORE {
            return Ok(());
        }
        let (mut crc, mut buffer) = (flate2::Crc::new(), zeroed(size.min(PIECE_BYTES) as usize)?);
        for offset in (0..size).step_by(PIECE_BYTES as usize) {
            let piece = &mut buffer[..(size - offset).min(PIECE_BYTES) as usize];
            proceed().and_then(|()| self.archive.file.read(start + offset, piece))?;
            crc.update(piece);
        }
        self.require_crc(&crc)
    }

    fn require_crc(&self, crc: &flate2::Crc) -> Result<()> {
        if crc.sum() != self.entry.crc {
            bail!(Damaged, "the CRC of the zip entry does not match");
        }
        Ok(())
    }

    fn require_intact(&self, bytes: &[u8]) -> Result<()> {
        let mut crc = flate2::Crc::new();
        crc.update(bytes);
        self.require_crc(&crc)
    }

    /// Reads the header with the data that is wanted at first, which is `wanted` bytes if the entry is stored.
    fn load(&self, wanted: u64) -> Result<Body> {
        let Entry { offset, room, zipped_bytes, method, .. } = self.entry;
        let (place, is_stored) =
            (Span::whole(self.archive.file.clone()).part(offset..offset + room)?, method == CompressionMethod::STORE);
        // Only the header and a few bytes after the data share the room, unless a writer left a gap.
        let overhead = (room - zipped_bytes).min(HEADER_BYTES + 2 * u64::from(u16::MAX));
        let mut bytes =
            place.part(0..overhead + if is_stored { wanted.min(zipped_bytes) } else { zipped_bytes })?.to_vec()?;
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
        let held = if is_stored {
            bytes.split_off(header_bytes as usize)
        } else {
            self.inflate(&bytes[header_bytes as usize..])?
        };
        Ok(Body { start: offset + header_bytes, held })
    }

    fn inflate(&self, zipped: &[u8]) -> Result<Vec<u8>> {
        let mut bytes: Vec<u8> = zeroed(self.entry.size as usize)?;
        let mut decoder = flate2::bufread::DeflateDecoder::new(zipped);
        let more = decoder.read_exact(&mut bytes).and_then(|()| decoder.read(&mut [0]));
        if more.map_err(|cause| error!(Damaged, "cannot inflate the zip entry: {cause}"))? > 0 {
            bail!(Damaged, "the zip entry inflates to more than its {} bytes", bytes.len());
        }
        self.require_intact(&bytes).map(|()| bytes)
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
        let Archive { file, access, shown, checked } = &*self.archive;
        let (is_stored, is_whole) =
            (self.entry.method == CompressionMethod::STORE, offset == 0 && end == self.entry.size);
        if is_whole || !is_stored {
            checked.lock().insert(self.entry.offset);
        }
        // A copy in memory pays only where it spares a request.
        let shares_request = !access.is_local && offset == 0 && end <= 16 * access.granule;
        let body = self
            .body
            .get_or_try_init(|| self.load(if shares_request { end } else { 0 }))
            .map_err(|error| error.during(shown))?;
        match body.held.get(offset as usize..end as usize) {
            Some(held) => bytes.copy_from_slice(held),
            None => file.read(body.start + offset, bytes)?,
        }
        if is_stored && is_whole {
            self.require_intact(bytes).map_err(|error| error.during(shown))?;
        }
        Ok(())
    }
}
