//! Appending chunks by number, whichever thread is done first, so that the same job gives the same file.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::path::Path;

use crate::error::Result;
use crate::format::b2nd::FrameWriter;
use crate::store::read_at;

/// Chunks that wait for an earlier one go to a temporary file beyond this.
const MOST_HELD_BYTES: usize = 32 << 20;

enum Waiting {
    Held(Vec<u8>),
    Spilled { offset: u64, length: usize },
}

pub(super) struct InOrder<'a> {
    writer: FrameWriter<'a>,
    /// The first chunk of each task that is running, and of the last to begin. No lower chunk can still come.
    running: BTreeSet<u64>,
    latest: u64,
    waiting: BTreeMap<u64, Waiting>,
    held_bytes: usize,
    spill: File,
    spares: Vec<Vec<u8>>,
}

impl<'a> InOrder<'a> {
    pub fn new(writer: FrameWriter<'a>, scratch_folder: &Path) -> Result<Self> {
        let (running, waiting, spares) = Default::default();
        Ok(Self {
            writer,
            running,
            latest: 0,
            waiting,
            held_bytes: 0,
            spill: tempfile::tempfile_in(scratch_folder)?,
            spares,
        })
    }

    /// A buffer to encode into, whose pages may be in memory already.
    pub fn spare(&mut self) -> Vec<u8> {
        self.spares.pop().unwrap_or_default()
    }

    pub fn begin_task(&mut self, first_chunk: u64) {
        self.running.insert(first_chunk);
        self.latest = first_chunk;
    }

    pub fn add(&mut self, chunk: u64, encoded: Vec<u8>) -> Result<()> {
        if self.held_bytes + encoded.capacity() <= MOST_HELD_BYTES || self.waiting.is_empty() {
            self.held_bytes += encoded.capacity();
            self.waiting.insert(chunk, Waiting::Held(encoded));
        } else {
            let offset = self.spill.seek(SeekFrom::End(0))?;
            self.spill.write_all(&encoded)?;
            self.waiting.insert(chunk, Waiting::Spilled { offset, length: encoded.len() });
            self.spares.push(encoded);
        }
        Ok(())
    }

    pub fn end_task(&mut self, first_chunk: u64) -> Result<()> {
        self.running.remove(&first_chunk);
        self.append_below(self.running.first().copied().unwrap_or(self.latest + 1))
    }

    pub fn finish(mut self) -> Result<FrameWriter<'a>> {
        self.append_below(u64::MAX).map(|()| self.writer)
    }

    fn append_below(&mut self, end: u64) -> Result<()> {
        while let Some(first) = self.waiting.first_entry().filter(|first| *first.key() < end) {
            let (chunk, encoded) = match first.remove_entry() {
                (chunk, Waiting::Held(encoded)) => {
                    self.held_bytes -= encoded.capacity();
                    (chunk, encoded)
                }
                (chunk, Waiting::Spilled { offset, length }) => {
                    let mut encoded = self.spare();
                    encoded.resize(length, 0);
                    read_at(&self.spill, offset, &mut encoded)?;
                    (chunk, encoded)
                }
            };
            self.writer.append(chunk, &encoded)?;
            self.spares.push(encoded);
        }
        Ok(())
    }
}
