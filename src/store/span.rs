//! Ranges of objects, read in as few requests as makes sense.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use super::{Access, Object, Stamp};
use crate::buffer::{Buffer, zeroed};
use crate::decode_plan::EncodedBytes;
use crate::error::{Result, bail};

/// The most that one read of neighbouring spans, or one step of a copy, holds in memory.
const READ_BYTES: u64 = 4 << 20;
/// A long read of a local file goes through a window that stays in the processor's cache.
const WINDOW_BYTES: u64 = 128 << 10;

/// From this length on, reading a local chunk's headers apart costs less than copying it once more.
pub(crate) const DIRECT_BYTES: u64 = 64 << 10;

struct InMemory {
    stamp: Stamp,
    bytes: Buffer,
}

impl Object for InMemory {
    fn stamp(&self) -> &Stamp {
        &self.stamp
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        bytes.copy_from_slice(&self.bytes[offset as usize..][..bytes.len()]);
        Ok(())
    }
}

/// Bytes that lie within an object.
#[derive(Clone)]
pub(crate) struct Span {
    object: Arc<dyn Object>,
    range: Range<u64>,
}

impl Span {
    pub fn whole(object: Arc<dyn Object>) -> Self {
        Self { range: 0..object.stamp().size, object }
    }

    pub fn in_memory(bytes: impl Into<Buffer>) -> Self {
        let bytes = bytes.into();
        Self::whole(Arc::new(InMemory { stamp: Stamp::new(bytes.len() as u64, None), bytes }))
    }

    pub fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// What a report gives as its size.
    pub fn stored_len(&self) -> u64 {
        self.object.stored_size().unwrap_or(self.len())
    }

    /// Where it starts in its object.
    pub fn offset(&self) -> u64 {
        self.range.start
    }

    /// When its object was written, if a server tells.
    pub fn written(&self) -> Option<SystemTime> {
        self.object.stamp().written()
    }

    pub fn is_cold(&self) -> bool {
        self.object.is_cold(self.range.start)
    }

    pub fn will_read(&self) {
        self.object.will_read(&self.range);
    }

    /// Grows to cover `other`, if that starts within it in the same object. Returns where `other` then starts in it.
    pub fn absorb(&mut self, other: &Self) -> Option<u64> {
        let overlaps = Arc::ptr_eq(&self.object, &other.object) && self.range.contains(&other.range.start);
        overlaps.then(|| {
            self.range.end = self.range.end.max(other.range.end);
            other.range.start - self.range.start
        })
    }

    /// `range` counts from the start of this span.
    pub fn part(&self, range: Range<u64>) -> Result<Self> {
        if range.start > range.end || range.end > self.len() {
            bail!(Damaged, "bytes {range:?} are asked for, but there are only {}", self.len());
        }
        Ok(Self { object: self.object.clone(), range: self.range.start + range.start..self.range.start + range.end })
    }

    /// Fills `bytes` from `offset` on, which counts from the start of this span.
    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let part = self.part(offset..offset + bytes.len() as u64)?;
        self.object.read(part.range.start, bytes)
    }

    pub fn to_vec(&self) -> Result<Vec<u8>> {
        let mut bytes = zeroed(self.len() as usize)?;
        self.object.read(self.range.start, &mut bytes)?;
        Ok(bytes)
    }

    pub fn copy_to(&self, target: &mut dyn Write) -> Result<()> {
        for start in (0..self.len()).step_by(READ_BYTES as usize) {
            target.write_all(&self.part(start..self.len().min(start + READ_BYTES))?.to_vec()?)?;
        }
        Ok(())
    }

    /// The same bytes as each of a group from [`coalesce`], fetched with one read.
    pub fn fetch_together<'a>(group: impl Iterator<Item = &'a Span> + Clone) -> Result<Vec<Span>> {
        let mut spans = group.clone();
        let (Some(first), Some(_)) = (spans.next(), spans.next()) else { return Ok(group.cloned().collect()) };
        let start = first.range.start;
        let end = group.clone().map(|span| span.range.end).max().unwrap_or(0);
        let fetched = Self::in_memory(Self { object: first.object.clone(), range: start..end }.to_vec()?);
        group.map(|span| fetched.part(span.range.start - start..span.range.end - start)).collect()
    }
}

/// Groups neighbours that one read should fetch: each at most `largest` long, and at most `gap` after the last.
pub(crate) fn coalesce<T>(items: &[T], span: impl Fn(&T) -> &Span, largest: u64, gap: u64) -> Vec<&[T]> {
    let mut group_start = items.first().map_or(0, |first| span(first).range.start);
    let mut joins = |a: &T, b: &T| {
        let a = span(a);
        let b = span(b);
        let joined = Arc::ptr_eq(&a.object, &b.object)
            && a.len().max(b.len()) <= largest
            && (a.range.start..=a.range.end + gap).contains(&b.range.start)
            && b.range.end - group_start <= READ_BYTES;
        if !joined {
            group_start = b.range.start;
        }
        joined
    };
    items.chunk_by(|a, b| joins(a, b)).collect()
}

/// Reads parts of a span on demand. Reading on from what it holds keeps that, so a probe's bytes serve the decode.
pub(crate) struct SpanReader<'a> {
    span: Span,
    access: Access,
    start: u64,
    held: &'a mut Buffer,
}

impl<'a> SpanReader<'a> {
    pub fn new(span: Span, access: Access, held: &'a mut Buffer) -> Self {
        held.truncate(0);
        Self { span, access, start: 0, held }
    }

    pub fn len(&self) -> u64 {
        self.span.len()
    }

    pub fn span(&self) -> &Span {
        &self.span
    }

    pub fn get(&mut self, range: Range<u64>) -> Result<&[u8]> {
        self.span.part(range.clone())?;
        if !(self.start..=self.start + self.held.len() as u64).contains(&range.start) {
            self.forget_before(range.start);
        }
        let held = self.held.len();
        let end = self.start + self.held.len() as u64;
        if range.end > end {
            let new_end = range.end.max(end + self.access.granule).min(self.len());
            let fresh = &mut self.held.resize((new_end - self.start) as usize)?[held..];
            self.span.object.read(self.span.range.start + end, fresh).inspect_err(|_| self.held.truncate(held))?;
        }
        Ok(&self.held[(range.start - self.start) as usize..(range.end - self.start) as usize])
    }

    /// All that is held from `position` on, after fetching `at_least` bytes or what is left.
    ///
    /// Each fetch is half of what is held, so a long search takes few requests.
    pub fn onward(&mut self, position: u64, at_least: u64) -> Result<&[u8]> {
        let held_end = self.start + self.held.len() as u64;
        let end = match position < self.start || position + at_least > held_end {
            true if self.access.is_local && position >= held_end && position >= WINDOW_BYTES => {
                self.forget_before(position);
                position + at_least.max(WINDOW_BYTES)
            }
            true => position + at_least.max(position / 2),
            false => held_end,
        };
        self.get(position..end.min(self.len()))
    }

    /// Without holding what it has to fetch.
    pub fn read_into(&self, position: u64, target: &mut [u8]) -> Result<()> {
        let start = position.checked_sub(self.start).map(|start| start as usize);
        match start.and_then(|start| self.held.get(start..start + target.len())) {
            Some(held) => target.copy_from_slice(held),
            None => self.span.read(position, target)?,
        }
        Ok(())
    }

    fn forget_before(&mut self, position: u64) {
        self.start = position;
        self.held.truncate(0);
    }

    pub fn all(&mut self) -> Result<&[u8]> {
        self.get(0..self.len())
    }

    /// Call it before using this as [`EncodedBytes`]. A long local span stays unread, to go straight to its place.
    pub fn hold_unless_direct(&mut self) -> Result<()> {
        if !self.access.is_local || self.len() < DIRECT_BYTES {
            self.all()?;
        }
        Ok(())
    }
}

impl EncodedBytes for SpanReader<'_> {
    fn length(&self) -> usize {
        self.len() as usize
    }

    fn read(&self, position: usize, target: &mut [u8]) -> Result<()> {
        self.read_into(position as u64, target)
    }
}
