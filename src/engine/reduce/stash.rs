//! Bytes that wait: in memory while there is room, and else in temporary files, which have no name.

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::buffer::Buffer;
use crate::error::Result;
use crate::geometry::Strided;
use crate::store::read_at;
use crate::work::Meter;

/// A file is freed once nothing in it is needed. So a new one is begun after this much, or a sixteenth of all so far.
const FILE_BYTES: u64 = 256 << 20;
/// Reading across a gap of this size costs less than another read.
const GAP_BYTES: usize = 8 << 10;

/// Some of the memory that waiting bytes and planes share. It is given back when this is dropped.
pub(super) struct Claim {
    free: Arc<AtomicI64>,
    bytes: i64,
}

impl Claim {
    /// False if more is now claimed than there is.
    pub fn resize(&mut self, bytes: u64) -> bool {
        let more = bytes as i64 - std::mem::replace(&mut self.bytes, bytes as i64);
        more == 0 || self.free.fetch_sub(more, Relaxed) >= more
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.resize(0);
    }
}

pub(super) enum Stashed {
    InMemory { bytes: Vec<u8>, _claim: Claim },
    InFile { file: Arc<File>, offset: u64, length: usize },
}

#[derive(Default)]
struct Files {
    current: Option<Arc<File>>,
    in_current: u64,
    in_all: u64,
}

pub(super) struct Stash<'a> {
    free: Arc<AtomicI64>,
    folder: &'a Path,
    meter: &'a Meter,
    files: Mutex<Files>,
}

impl<'a> Stash<'a> {
    pub fn new(memory_bytes: u64, folder: &'a Path, meter: &'a Meter) -> Self {
        Self {
            free: Arc::new(AtomicI64::new(memory_bytes.min(1 << 62) as i64)),
            folder,
            meter,
            files: Mutex::default(),
        }
    }

    pub fn claim(&self) -> Claim {
        Claim { free: self.free.clone(), bytes: 0 }
    }

    pub fn put(&self, bytes: Vec<u8>) -> Result<Stashed> {
        let mut claim = self.claim();
        if claim.resize(bytes.len() as u64) {
            Ok(Stashed::InMemory { bytes, _claim: claim })
        } else {
            self.put_in_file(&bytes)
        }
    }

    pub fn put_in_file(&self, bytes: &[u8]) -> Result<Stashed> {
        let mut files = self.files.lock();
        let file = match files.current.clone() {
            Some(file) if files.in_current < FILE_BYTES.max(files.in_all / 16) => file,
            _ => {
                files.in_current = 0;
                files.current.insert(Arc::new(tempfile::tempfile_in(self.folder)?)).clone()
            }
        };
        let offset = (&*file).seek(SeekFrom::End(0))?;
        (&*file).write_all(bytes)?;
        files.in_current += bytes.len() as u64;
        files.in_all += bytes.len() as u64;
        self.meter.bytes_staged.add(bytes.len() as u64);
        Ok(Stashed::InFile { file, offset, length: bytes.len() })
    }
}

impl Stashed {
    pub fn all<'b>(&'b self, buffer: &'b mut Buffer) -> Result<&'b [u8]> {
        match self {
            Self::InMemory { bytes, .. } => Ok(bytes),
            &Self::InFile { length, .. } => self.cells([Strided::dense(&[length as u64])], 1, buffer),
        }
    }

    /// Its bytes, of which only the cells of `views` are sure to be right.
    pub fn cells<'b>(
        &'b self,
        views: impl IntoIterator<Item = Strided>,
        cell_bytes: usize,
        buffer: &'b mut Buffer,
    ) -> Result<&'b [u8]> {
        match self {
            Self::InMemory { bytes, .. } => Ok(bytes),
            Self::InFile { file, offset, length } => {
                let bytes = buffer.reset(*length)?;
                for cells in views.into_iter().flat_map(|view| view.stretches(GAP_BYTES / cell_bytes)) {
                    let range = cells.start * cell_bytes..cells.end * cell_bytes;
                    read_at(file, offset + range.start as u64, &mut bytes[range])?;
                }
                Ok(bytes)
            }
        }
    }
}
