//! The decoded chunks of an open array, of which the most recent are kept.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use lru::LruCache;
use parking_lot::Mutex;

use crate::buffer::{Buffer, Lender};
use crate::codec::Scratch;
use crate::error::{ErrorKind, Reason, Result, error};
use crate::geometry::Region;
use crate::source::{ChunkReader, OpenShards, Source, StoredChunk};
use crate::store::OpenFiles;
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
    files: OpenFiles,
    buffers: Lender<(Buffer, Scratch)>,
    most_bytes: u64,
    kept: Mutex<Kept>,
    last_blank: Mutex<Option<Blank>>,
    /// By its server's clock, the array was still the same at this time. A chunk that is no newer is its own.
    same_at: Mutex<Option<SystemTime>>,
}

struct Blank {
    encoded: Vec<u8>,
    shape: Vec<u64>,
    cells: Arc<[u8]>,
}

struct Kept {
    by_number: LruCache<u64, Entry>,
    bytes: u64,
}

#[derive(Clone)]
struct Entry {
    cells: Cells,
    /// Whether the array was still the same after this was fetched. Until then it may be another store's, or absent with its store.
    is_confirmed: Arc<AtomicBool>,
}

/// One read of the array, with the chunks that it has yet to confirm.
pub(super) struct Reading<'a> {
    chunks: &'a Chunks,
    unconfirmed: Mutex<Vec<(u64, Arc<AtomicBool>)>>,
    /// When the newest of those was written.
    newest: Mutex<Option<SystemTime>>,
}

fn bytes_of(cells: &Cells) -> u64 {
    ENTRY_BYTES + cells.as_ref().map_or(0, |bytes| bytes.len() as u64)
}

impl Chunks {
    pub fn new(source: &Arc<dyn Source>, most_bytes: u64, files: OpenFiles) -> Self {
        files.close_all();
        let shards = OpenShards::for_many_reads(source);
        Self {
            reader: ChunkReader::sharing(source, &shards),
            shards,
            files,
            buffers: Lender::default(),
            most_bytes,
            kept: Mutex::new(Kept { by_number: LruCache::unbounded(), bytes: 0 }),
            last_blank: Mutex::new(None),
            // A web server's files keep their times when they are moved.
            same_at: source.described_at().filter(|_| source.access.lists).into(),
        }
    }

    /// Runs a read, and fails unless what it has fetched is still of the array that was opened.
    ///
    /// `listed` is the region whose absent chunks the read has taken from a listing.
    pub fn read<T>(&self, listed: Option<&Region>, mut work: impl FnMut(&Reading<'_>) -> Result<T>) -> Result<T> {
        let reading = Reading { chunks: self, unconfirmed: Mutex::default(), newest: Mutex::default() };
        let mut outcome = work(&reading);
        // An append or a prune has replaced a shard whose index was kept.
        if outcome.as_ref().is_err_and(|error| error.reason == Some(Reason::ObjectChanged)) {
            self.reader.forget_shards();
            outcome = work(&reading);
        }
        let confirmed = match &outcome {
            Err(error) if error.ends_job() || error.is_callers => Ok(()),
            _ => self.confirm(reading, listed),
        };
        self.files.close_all();
        confirmed.and(outcome)
    }

    fn confirm(&self, reading: Reading<'_>, listed: Option<&Region>) -> Result<()> {
        let mut unconfirmed = reading.unconfirmed.into_inner();
        unconfirmed.retain(|(_, is_confirmed)| !is_confirmed.load(Relaxed));
        let array = &self.reader.array;
        let fetched = unconfirmed.iter().map(|(number, _)| array.chunks.region_of(*number));
        let regions: Vec<_> = listed.cloned().into_iter().chain(fetched).collect();
        if regions.is_empty() {
            return Ok(());
        }
        if let Err(failure) = array.require_same_encoding(&regions) {
            *self.kept.lock() = Kept { by_number: LruCache::unbounded(), bytes: 0 };
            self.reader.forget_shards();
            let is_changed = failure.kind() == ErrorKind::Refused;
            let changed = error!(Io, "the array has gone or has changed since it was opened, so open it again");
            return Err(if is_changed { changed.in_array(&array.variable.path) } else { failure });
        }
        for (_, is_confirmed) in unconfirmed {
            is_confirmed.store(true, Relaxed);
        }
        if let (Some(same_at), Some(newest)) = (&mut *self.same_at.lock(), reading.newest.into_inner()) {
            *same_at = newest.max(*same_at);
        }
        Ok(())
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

    fn keep(&self, number: u64, entry: Entry) {
        let bytes = bytes_of(&entry.cells);
        if bytes > self.most_bytes {
            return;
        }
        let kept = &mut *self.kept.lock();
        if kept.by_number.put(number, entry).is_none() {
            kept.bytes += bytes;
        }
        while kept.bytes > self.most_bytes
            && let Some((_, oldest)) = kept.by_number.pop_lru()
        {
            kept.bytes = kept.bytes.saturating_sub(bytes_of(&oldest.cells));
        }
    }
}

impl Reading<'_> {
    /// Shows `look` a chunk's cells, or `None` if it is absent.
    pub fn with<R>(&self, number: u64, meter: &Meter, look: impl FnOnce(Option<&[u8]>) -> Result<R>) -> Result<R> {
        let chunks = self.chunks;
        let kept = chunks.kept.lock().by_number.get(&number).cloned();
        let is_confirmed = kept.as_ref().map(|entry| entry.is_confirmed.clone()).unwrap_or_default();
        if !is_confirmed.load(Relaxed) {
            self.unconfirmed.lock().push((number, is_confirmed.clone()));
        }
        if let Some(entry) = kept {
            return look(entry.cells.as_deref());
        }
        let keep = |cells: Cells| chunks.keep(number, Entry { cells, is_confirmed: is_confirmed.clone() });
        let Some(stored) = chunks.reader.find_to_read(number)? else {
            keep(None);
            return look(None);
        };
        match (stored.span.written(), *chunks.same_at.lock()) {
            (Some(written), Some(same_at)) if written <= same_at => is_confirmed.store(true, Relaxed),
            (written, _) => {
                let mut newest = self.newest.lock();
                *newest = written.max(*newest);
            }
        }
        chunks.buffers.lend(|(encoded, scratch)| {
            chunks.reader.fetch(&stored, encoded)?;
            if let Some(cells) = chunks.blank_cells(&stored, encoded, scratch, meter)? {
                keep(Some(cells.clone()));
                return look(Some(&cells));
            }
            let bytes = chunks.reader.decode(&stored, encoded, scratch, meter)?.bytes;
            if ENTRY_BYTES + bytes.len() as u64 <= chunks.most_bytes {
                keep(Some(bytes.into()));
            }
            look(Some(bytes))
        })
    }
}
