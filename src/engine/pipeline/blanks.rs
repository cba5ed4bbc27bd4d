//! Recognising a blank chunk, such as land or cloud, by its exact bytes, after one like it was decoded.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::RwLock;

use crate::cpu;
use crate::element::{Bits, DataType, Judge, Measures};
use crate::error::Result;
use crate::geometry::Region;
use crate::source::{Decoded, Encoded};
use crate::work::Counter;

/// An array has one kind of blank chunk for each combination of edges, and seldom more.
const MOST_KINDS: usize = 64;
const MOST_BYTES: usize = 64 << 20;

/// A chunk, and what was found in a piece of it.
pub(crate) struct Blank<F> {
    pub encoded: Vec<u8>,
    pub stored_shape: Vec<u64>,
    /// Counted from the chunk's start.
    pub piece: Region,
    /// Whether the piece is one cell over and over, so that the finding holds for any part of it.
    pub is_uniform: bool,
    pub finding: F,
}

impl<F> Blank<F> {
    fn speaks_for(&self, length: u64, stored_shape: &[u64], piece: &Region) -> bool {
        self.encoded.len() as u64 == length
            && self.stored_shape == stored_shape
            && (self.piece == *piece || self.is_uniform && self.piece.contains(piece))
    }
}

struct Known<F> {
    blank: Blank<F>,
    hits: Counter,
}

/// How much of a chunk equals a blank one.
pub(crate) enum Likeness<F> {
    Whole(F),
    /// Only this many bytes from its start.
    Start(u64),
}

/// The cell that a chunk holds over and over, if it does.
pub(crate) fn only_cell(chunk: &Decoded<'_>, data_type: DataType) -> Result<Option<Bits>> {
    let first = DataType::bits_in(&chunk.bytes[chunk.cells.offset * data_type.size()..][..data_type.size()]);
    let judge = Judge::new(data_type, [first], Some(first))?;
    Ok(cpu::reduce(&chunk.bytes, &chunk.cells, &judge, Measures::FLAGS).all_fill.then_some(first))
}

/// The blank chunks seen so far in one array.
pub(crate) struct Blanks<F> {
    known: RwLock<Vec<Arc<Known<F>>>>,
    is_forgotten: AtomicBool,
}

impl<F> Default for Blanks<F> {
    fn default() -> Self {
        Self { known: RwLock::default(), is_forgotten: AtomicBool::new(false) }
    }
}

impl<F: Clone> Blanks<F> {
    /// Frees them for good, once the array has been read. A job may have thousands of arrays.
    pub fn forget(&self) {
        self.is_forgotten.store(true, Relaxed);
        self.known.write().clear();
    }

    /// Reads only as far as the chunk agrees with a known one. `piece` counts from the chunk's start.
    pub fn recognise(&self, chunk: &mut Encoded<'_>, piece: &Region) -> Result<Likeness<F>> {
        let length = chunk.bytes.len();
        let may_be_it = |known: &&Arc<Known<F>>| known.blank.speaks_for(length, &chunk.stored_shape, piece);
        let mut candidates: Vec<_> = self.known.read().iter().filter(may_be_it).cloned().collect();
        let mut position = 0;
        while position < length && !candidates.is_empty() {
            let bytes = chunk.bytes.onward(position, 1).map_err(|error| chunk.array.blame(chunk.number, error))?;
            candidates.retain(|known| known.blank.encoded[position as usize..][..bytes.len()] == *bytes);
            position += if candidates.is_empty() { 0 } else { bytes.len() as u64 };
        }
        let Some(known) = candidates.first() else { return Ok(Likeness::Start(position)) };
        known.hits.add(1);
        Ok(Likeness::Whole(known.blank.finding.clone()))
    }

    /// When memory is short, the one that has served least makes room.
    pub fn learn(&self, blank: Blank<F>) {
        let length = blank.encoded.len();
        if self.is_forgotten.load(Relaxed) || length > MOST_BYTES {
            return;
        }
        let mut all = self.known.write();
        let is_the_same = |other: &Blank<F>| {
            other.speaks_for(length as u64, &blank.stored_shape, &blank.piece) && other.encoded == blank.encoded
        };
        if all.iter().any(|known| is_the_same(&known.blank)) {
            return;
        }
        all.sort_by_cached_key(|known| std::cmp::Reverse(known.hits.get()));
        let bytes_of = |all: &[Arc<Known<F>>]| all.iter().map(|known| known.blank.encoded.len()).sum::<usize>();
        while all.len() >= MOST_KINDS || bytes_of(&all) + length > MOST_BYTES {
            all.pop();
        }
        all.push(Arc::new(Known { blank, hits: Counter::default() }));
    }
}
