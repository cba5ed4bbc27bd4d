//! Recognising an empty chunk by its exact bytes, after one like it was decoded in full.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::RwLock;

use crate::element::Summary;
use crate::error::Result;
use crate::geometry::Region;
use crate::store::SpanReader;
use crate::work::Counter;

/// An array has one kind of empty chunk for each combination of edges, and seldom more.
const MOST_KINDS: usize = 64;
const MOST_BYTES: usize = 64 << 20;

struct EmptyChunk {
    encoded: Vec<u8>,
    stored_shape: Vec<u64>,
    /// The cells that were judged, counted from the chunk's start.
    judged: Region,
    summary: Summary,
    hits: Counter,
}

impl EmptyChunk {
    /// Fewer cells are empty too. But they may be all fill where more were not, so then only the same cells will do.
    fn speaks_for(&self, length: u64, stored_shape: &[u64], judged: &Region) -> bool {
        self.encoded.len() as u64 == length
            && self.stored_shape == stored_shape
            && (self.judged == *judged || self.summary.all_fill && self.judged.contains(judged))
    }
}

/// How much of a chunk equals an empty one.
pub(super) enum Likeness {
    Whole(Summary),
    /// Only this many bytes from its start.
    Start(u64),
}

/// Compares an uncompressed chunk with one of nothing but `cell`, which needs no chunk to be seen first.
///
/// Returns the number of bytes from its start that are known to agree.
pub(super) fn repeats(reader: &mut SpanReader<'_>, cell: &[u8]) -> Result<u64> {
    let mut position = 0;
    while position < reader.len() {
        let bytes = reader.onward(position, cell.len() as u64)?;
        let cells = &bytes[..bytes.len() - bytes.len() % cell.len()];
        if !cells.starts_with(cell) || cells[cell.len()..] != cells[..cells.len() - cell.len()] {
            break;
        }
        position += cells.len() as u64;
    }
    Ok(position)
}

/// The empty chunks seen so far in one array.
#[derive(Default)]
pub(super) struct KnownEmpty {
    chunks: RwLock<Vec<Arc<EmptyChunk>>>,
    is_forgotten: AtomicBool,
}

impl KnownEmpty {
    /// Frees them for good, once the array has been read. A job may have thousands of arrays.
    pub fn forget(&self) {
        self.is_forgotten.store(true, Relaxed);
        self.chunks.write().clear();
    }

    /// Reads only as far as the chunk agrees with a known one.
    pub fn recognise(&self, reader: &mut SpanReader<'_>, stored_shape: &[u64], judged: &Region) -> Result<Likeness> {
        let mut candidates: Vec<_> = self
            .chunks
            .read()
            .iter()
            .filter(|known| known.speaks_for(reader.len(), stored_shape, judged))
            .cloned()
            .collect();
        let mut position = 0;
        while position < reader.len() && !candidates.is_empty() {
            let bytes = reader.onward(position, 1)?;
            candidates.retain(|known| known.encoded[position as usize..][..bytes.len()] == *bytes);
            position += if candidates.is_empty() { 0 } else { bytes.len() as u64 };
        }
        let known = candidates.first().inspect(|known| _ = known.hits.add(1));
        Ok(known.map_or(Likeness::Start(position), |known| Likeness::Whole(known.summary.clone())))
    }

    /// Keeps the chunk if it is empty. When memory is short, the one that has served least makes room.
    pub fn learn(&self, encoded: &[u8], stored_shape: Vec<u64>, judged: Region, summary: &Summary) {
        if summary.has_data || self.is_forgotten.load(Relaxed) || encoded.len() > MOST_BYTES {
            return;
        }
        let mut known_empty = self.chunks.write();
        if known_empty
            .iter()
            .any(|known| known.speaks_for(encoded.len() as u64, &stored_shape, &judged) && known.encoded == encoded)
        {
            return;
        }
        known_empty.sort_by_cached_key(|known| std::cmp::Reverse(known.hits.get()));
        while known_empty.len() >= MOST_KINDS
            || known_empty.iter().map(|known| known.encoded.len()).sum::<usize>() + encoded.len() > MOST_BYTES
        {
            known_empty.pop();
        }
        known_empty.push(Arc::new(EmptyChunk {
            encoded: encoded.to_vec(),
            stored_shape,
            judged,
            summary: summary.clone(),
            hits: Counter::default(),
        }));
    }
}
