//! The decoded chunks of an open array, of which the most recent are kept.

use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;

use crate::buffer::{Buffer, Lender};
use crate::codec::Scratch;
use crate::error::Result;
use crate::source::{ChunkReader, OpenShards, Source};
use crate::work::Meter;

/// What an entry takes besides its cells, so that absent chunks count too.
const ENTRY_BYTES: u64 = 96;

/// A whole chunk as its codecs lay it out, or `None` if it is absent.
pub(super) type Cells = Option<Arc<[u8]>>;

pub(super) struct Chunks {
    reader: ChunkReader,
    pub shards: OpenShards,
    buffers: Lender<(Buffer, Scratch)>,
    most_bytes: u64,
    kept: Mutex<Kept>,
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
        }
    }

    pub fn get(&self, number: u64, meter: &Meter) -> Result<Cells> {
        if let Some(cells) = self.kept.lock().by_number.get(&number) {
            return Ok(cells.clone());
        }
        let cells: Cells = self.buffers.lend(|(encoded, scratch)| {
            self.reader.read(number, encoded, scratch, meter).map(|found| found.map(|decoded| decoded.bytes.into()))
        })?;
        if bytes_of(&cells) <= self.most_bytes {
            self.keep(number, &cells);
        }
        Ok(cells)
    }

    fn keep(&self, number: u64, cells: &Cells) {
        let kept = &mut *self.kept.lock();
        if kept.by_number.put(number, cells.clone()).is_none() {
            kept.bytes += bytes_of(cells);
        }
        while kept.bytes > self.most_bytes
            && let Some((_, oldest)) = kept.by_number.pop_lru()
        {
            kept.bytes = kept.bytes.saturating_sub(bytes_of(&oldest));
        }
    }
}
