//! Records of one variable that lie between those of others, read as if they lay together.

use std::sync::Arc;

use crate::error::Result;
use crate::store::{Object, Span, Stamp};

struct Interleaved {
    /// From the start of the first record on.
    file: Span,
    record_bytes: u64,
    stride: u64,
    stamp: Stamp,
}

/// The first `length` bytes of the records that start every `stride` bytes of `file`.
pub(super) fn records(file: Span, record_bytes: u64, stride: u64, length: u64) -> Span {
    Span::whole(Arc::new(Interleaved { file, record_bytes, stride, stamp: Stamp::new(length, None) }))
}

impl Interleaved {
    fn place_of(&self, offset: u64) -> u64 {
        offset / self.record_bytes * self.stride + offset % self.record_bytes
    }
}

impl Object for Interleaved {
    fn stamp(&self) -> &Stamp {
        &self.stamp
    }

    /// One read takes the records with all that lies between them.
    fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let Some(last) = bytes.len().checked_sub(1) else { return Ok(()) };
        let start = self.place_of(offset);
        let stretch = self.file.part(start..self.place_of(offset + last as u64) + 1)?.to_vec()?;
        let mut done = 0;
        while done < bytes.len() {
            let position = offset + done as u64;
            let length = ((self.record_bytes - position % self.record_bytes) as usize).min(bytes.len() - done);
            let from = (self.place_of(position) - start) as usize;
            bytes[done..][..length].copy_from_slice(&stretch[from..][..length]);
            done += length;
        }
        Ok(())
    }
}
