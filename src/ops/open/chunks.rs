//! The decoded chunks of an open array, of which the most recent are kept.

use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;

use crate::buffer::{Buffer, Lender};
use crate::codec::Scratch;
use crate::error::Result;
use crate::source::{ChunkReader, OpenShards, Source, StoredChunk};
use crate::work::Meter;

/// What an entry takes besides its cells, so that absent chunks count too.
const ENTRY_BYTES: u64 = 96;
/// Compressed, a chunk of one repeated value mostly shrinks by more than this.
const BLANK_RATIO: u64 = 100;

/// A whole chunk as its codecs lay it out, or `None` if it is absent.
type Cells = Option<Arc<[u8]>>;

pub(super) struct Chunks {
    reader: ChunkReader,
    pub shards: OpenShards,
    buffers: Lender<(Buffer, Scratch)>,
    most_bytes: u64,
    kept: Mutex<Kept>,
    last_blank: Mutex<Option<Blank>>,
}

struct Blank {
    encoded: Vec<u8>,
    shape: Vec<u64>,
    cells: Arc<[u8]>,
}

struct Kept {
    by_number: LruCache<u64, Cells>,
    bytes: u64,
}

fn bytes_of(cells: &Cells) -> u64 {
    ENTRY_BYTES + cells.as_ref().map_or(0, |bytes| bytes.len() as u64)
}

impl Chunks {
    pub fn new(source: &Arc<dyn Source>, most_bytes: u64) -> Self {
        let shards = OpenShards::for_many_reads(source);
        Self {
            reader: ChunkReader::sharing(source, &shards),
            shards,
            buffers: Lender::default(),
            most_bytes,
            kept: Mutex::new(Kept { by_number: LruCache::unbounded(), bytes: 0 }),
            last_blank: Mutex::new(None),
        }
    }

    /// Shows `look` a chunk's cells, or `None` if it is absent.
    pub fn with<R>(&self, number: u64, meter: &Meter, look: impl FnOnce(Option<&[u8]>) -> Result<R>) -> Result<R> {
        let kept = self.kept.lock().by_number.get(&number).cloned();
        if let Some(cells) = kept {
            return look(cells.as_deref());
        }
        let Some(stored) = self.reader.find_to_read(number)? else {
            self.keep(number, None);
            return look(None);
        };
        self.buffers.lend(|(encoded, scratch)| {
            self.reader.fetch(&stored, encoded)?;
            if let Some(cells) = self.blank_cells(&stored, encoded, scratch, meter)? {
                self.keep(number, Some(cells.clone()));
                return look(Some(&cells));
            }
            let bytes = self.reader.decode(&stored, encoded, scratch, meter)?.bytes;
            if ENTRY_BYTES + bytes.len() as u64 <= self.most_bytes {
                self.keep(number, Some(bytes.into()));
            }
            look(Some(bytes))
        })
    }

    /// A chunk that shrank to almost nothing is likely land or cloud, and one of many with the same bytes.
    fn blank_cells(&self, chunk: &StoredChunk, encoded: &[u8], scratch: &mut Scratch, meter: &Meter) -> Result<Cells> {
        let array = &self.reader.array;
        if chunk.own_chain.is_some() || encoded.len() as u64 * BLANK_RATIO > array.chunk_bytes() {
            return Ok(None);
        }
        let shape = array.stored_shape(chunk.number);
        if let Some(blank) = &*self.last_blank.lock()
            && blank.encoded == encoded
            && blank.shape == shape
        {
            return Ok(Some(blank.cells.clone()));
        }
        let cells: Arc<[u8]> = self.reader.decode(chunk, encoded, scratch, meter)?.bytes.into();
        *self.last_blank.lock() = Some(Blank { encoded: encoded.to_vec(), shape, cells: cells.clone() });
        Ok(Some(cells))
    }

    fn keep(&self, number: u64, cells: Cells) {
        let bytes = bytes_of(&cells);
        if bytes > self.most_bytes {
            return;
        }
        let kept = &mut *self.kept.lock();
        if kept.by_number.put(number, cells).is_none() {
            kept.bytes += bytes;
        }
        while kept.bytes > self.most_bytes
            && let Some((_, oldest)) = kept.by_number.pop_lru()
        {
            kept.bytes = kept.bytes.saturating_sub(bytes_of(&oldest));
        }
    }
}
