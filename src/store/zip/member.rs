//! One file in a zip file. Nothing of it is fetched before the first read.

use std::io::Read;
use std::sync::Arc;

use once_cell::sync::OnceCell;
use rawzip::CompressionMethod;

use super::directory::{Entry, HEADER_BYTES};
use crate::buffer::zeroed;
use crate::error::{Result, bail, error};
use crate::limits;
use crate::store::{Access, Object, Span, Stamp};

/// Deflate cannot make more of one byte.
const HIGHEST_RATIO: u64 = 1032;

pub(super) struct Member {
    file: Arc<dyn Object>,
    access: Access,
    entry: Entry,
    stamp: Stamp,
    body: OnceCell<Body>,
    /// The name of the zip file in messages.
    archive: Arc<str>,
}

struct Body {
    /// Where the zipped bytes start in the file.
    start: u64,
    /// All that was inflated, or as many of the stored bytes as came with the header.
    held: Vec<u8>,
}

impl Member {
    pub fn new(file: Arc<dyn Object>, access: Access, entry: Entry, archive: Arc<str>) -> Result<Self> {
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
        Ok(Self { file, access, entry, stamp: entry.stamp(), body: OnceCell::new(), archive })
    }

    /// Reads the header with the data that is wanted at first, which is `wanted` bytes if the entry is stored.
    fn load(&self, wanted: u64) -> Result<Body> {
        let Entry { offset, room, zipped_bytes, method, .. } = self.entry;
        let (place, is_stored) =
            (Span::whole(self.file.clone()).part(offset..offset + room)?, method == CompressionMethod::STORE);
        // Only the header and a few bytes after the data share the room, unless a writer left a gap.
        let overhead = (room - zipped_bytes).min(HEADER_BYTES + 2 * u64::from(u16::MAX));
        let mut bytes =
            place.part(0..overhead + if is_stored { wanted.min(zipped_bytes) } else { zipped_bytes })?.to_vec()?;
        let length_at = |position: usize| u64::from(u16::from_le_bytes([bytes[position], bytes[position + 1]]));
        let header_bytes = HEADER_BYTES + length_at(26) + length_at(28);
        if !bytes.starts_with(b"PK\x03\x04") || header_bytes > overhead {
            bail!(Damaged, "the header of the zip entry is malformed");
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
        let mut crc = flate2::Crc::new();
        crc.update(&bytes);
        if crc.sum() != self.entry.crc {
            bail!(Damaged, "the CRC of the zip entry does not match");
        }
        Ok(bytes)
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
        // A copy in memory pays only where it spares a request.
        let shares_request = !self.access.is_local && offset == 0 && end <= 16 * self.access.granule;
        let body = self
            .body
            .get_or_try_init(|| self.load(if shares_request { end } else { 0 }))
            .map_err(|error| error.during(&self.archive))?;
        match body.held.get(offset as usize..end as usize) {
            Some(held) => bytes.copy_from_slice(held),
            None => self.file.read(body.start + offset, bytes)?,
        }
        Ok(())
    }
}
