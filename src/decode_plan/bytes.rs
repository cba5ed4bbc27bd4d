//! A chunk's stored bytes, of which a planner reads only the headers.

use std::ops::Range;

use crate::error::{Result, error};

/// No parser is shown more than this at once.
const LONGEST_HEADER: usize = 24;
/// Reading this much costs no more than reading one byte, and often brings the next header along.
const READ_BYTES: usize = 256;

/// Stored bytes that need not be in memory.
pub(crate) trait EncodedBytes {
    fn length(&self) -> usize;

    /// Fills `target` from `position` on. It only writes to `target`, which may be the memory of a device.
    fn read(&self, position: usize, target: &mut [u8]) -> Result<()>;
}

impl EncodedBytes for &[u8] {
    fn length(&self) -> usize {
        self.len()
    }

    fn read(&self, position: usize, target: &mut [u8]) -> Result<()> {
        let bytes = self.get(position..position + target.len());
        target.copy_from_slice(bytes.ok_or_else(|| error!(Damaged, "the chunk ends early"))?);
        Ok(())
    }
}

/// Reads a few bytes here and there. `None` means that they are not there, or could not be read.
pub(crate) struct Headers<'a> {
    chunk: &'a dyn EncodedBytes,
    held: Range<usize>,
    bytes: [u8; READ_BYTES],
}

impl<'a> Headers<'a> {
    pub fn new(chunk: &'a dyn EncodedBytes) -> Self {
        Self { chunk, held: 0..0, bytes: [0; READ_BYTES] }
    }

    /// Shows `parser` the start of `rest`, and moves `rest` as far as the parser moves its bytes.
    pub fn parse<T>(&mut self, rest: &mut Range<usize>, parser: impl FnOnce(&mut &[u8]) -> Option<T>) -> Option<T> {
        let shown = rest.start..rest.end.min(rest.start + LONGEST_HEADER);
        if shown.start > shown.end || shown.end > self.chunk.length() {
            return None;
        }
        if shown.start < self.held.start || shown.end > self.held.end {
            let fresh = shown.start..self.chunk.length().min(shown.start + READ_BYTES);
            self.held = 0..0;
            self.chunk.read(fresh.start, &mut self.bytes[..fresh.len()]).ok()?;
            self.held = fresh;
        }
        let mut bytes = &self.bytes[shown.start - self.held.start..][..shown.len()];
        let parsed = parser(&mut bytes)?;
        rest.start = shown.end - bytes.len();
        Some(parsed)
    }

    /// Takes a little-endian number from the start of `rest`.
    pub fn number(&mut self, rest: &mut Range<usize>, length: usize) -> Option<usize> {
        self.parse(rest, |bytes| take_number(bytes, length))
    }

    /// For what is longer than a header.
    pub fn to_vec(&self, range: Range<usize>) -> Option<Vec<u8>> {
        if range.end > self.chunk.length() {
            return None;
        }
        let mut bytes = vec![0; range.len()];
        self.chunk.read(range.start, &mut bytes).ok()?;
        Some(bytes)
    }
}

/// Takes a little-endian number from the start of `bytes`.
pub(super) fn take_number(bytes: &mut &[u8], length: usize) -> Option<usize> {
    Some(bytes.split_off(..length)?.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte)))
}

pub(crate) fn take_first(rest: &mut Range<usize>, length: usize) -> Option<Range<usize>> {
    let taken = (length <= rest.len()).then(|| rest.start..rest.start + length)?;
    rest.start = taken.end;
    Some(taken)
}

pub(crate) fn take_last(rest: &mut Range<usize>, length: usize) -> Option<Range<usize>> {
    let taken = (length <= rest.len()).then(|| rest.end - length..rest.end)?;
    rest.end = taken.start;
    Some(taken)
}
