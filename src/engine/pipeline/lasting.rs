//! What an array that stays open keeps between reads, and making sure that its store is still the same.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use parking_lot::Mutex;

use crate::cache::Cache;
use crate::error::{ErrorKind, Result, error};
use crate::geometry::Region;
use crate::source::{Chunk, ChunkReader, Decoded, Source};
use crate::store::OpenFiles;
use crate::work::Meter;

/// What an entry takes besides its cells.
const ENTRY_BYTES: u64 = 320;
/// A chunk is decoded whole and kept once pieces of it have been read so often. Those of a seekable one cost less.
const READS_TO_KEEP: u8 = 2;
const SEEKING_READS_TO_KEEP: u8 = 8;

/// Whether the array was still the same after a chunk was fetched. Until then that may be another store's.
type Confirmed = Arc<AtomicBool>;

pub(super) struct Lasting {
    /// `None` if no chunk fits.
    cache: Option<Cache<u64, Entry>>,
    /// Whether no chunk ever has to make room, so that each is decoded once at most.
    has_room_for_all: bool,
    is_local: bool,
    files: OpenFiles,
    /// By its server's clock, the array was still the same at this time. A chunk that is no newer is its own.
    same_at: Mutex<Option<SystemTime>>,
}

/// Either kind takes the room of a chunk. So one is only kept if it would have been found again.
#[derive(Clone)]
enum Entry {
    Kept(Arc<KeptChunk>),
    ReadInPieces { times: u8 },
}

pub(super) struct KeptChunk {
    pub cells: Decoded<'static>,
    is_confirmed: Confirmed,
}

/// The chunks that one read has yet to confirm.
#[derive(Default)]
pub(super) struct Fetched {
    unconfirmed: Mutex<Vec<(u64, Confirmed)>>,
    /// When the newest of those was written.
    newest: Mutex<Option<SystemTime>>,
}

impl Lasting {
    pub fn new(source: &Arc<dyn Source>, cache_bytes: u64, files: OpenFiles) -> Self {
        files.close_all();
        let entries = cache_bytes / (source.chunk_bytes() + ENTRY_BYTES);
        Self {
            cache: (entries > 0).then(|| Cache::new(entries as usize)),
            has_room_for_all: entries >= source.chunks.len(),
            is_local: source.access.is_local,
            files,
            // A web server's files keep their times when they are moved.
            same_at: source.described_at().filter(|_| source.access.lists).into(),
        }
    }

    pub fn kept(&self, number: u64, fetched: &Fetched) -> Option<Arc<KeptChunk>> {
        let Entry::Kept(kept) = self.cache.as_ref()?.get(&number)? else { return None };
        if !kept.is_confirmed.load(Relaxed) {
            fetched.unconfirmed.lock().push((number, kept.is_confirmed.clone()));
        }
        Some(kept)
    }

    /// For a chunk that has just been found, or found absent.
    pub fn note(&self, number: u64, written: Option<SystemTime>, fetched: &Fetched) -> Confirmed {
        let is_known = written.zip(*self.same_at.lock()).is_some_and(|(written, same_at)| written <= same_at);
        let is_confirmed = Arc::new(AtomicBool::new(is_known));
        if !is_known {
            fetched.unconfirmed.lock().push((number, is_confirmed.clone()));
            let mut newest = fetched.newest.lock();
            *newest = written.max(*newest);
        }
        is_confirmed
    }

    pub fn keep_if_it_pays(
        &self,
        number: u64,
        chunk: &mut Chunk<'_>,
        pieces: &[Region],
        is_confirmed: Confirmed,
        meter: &Meter,
    ) -> Result<Option<Arc<KeptChunk>>> {
        let Some(cache) = &self.cache else { return Ok(None) };
        // A request costs more than any decoding.
        let keeps_all = self.has_room_for_all || !self.is_local;
        match chunk {
            _ if keeps_all => {}
            // An absent or blank chunk is found again at once.
            Chunk::Decoded(_) => return Ok(None),
            Chunk::Encoded(encoded) if encoded.saves_by(pieces) => {
                let times = if let Some(Entry::ReadInPieces { times }) = cache.get(&number) { times + 1 } else { 1 };
                if times < if encoded.chain().is_seekable() { SEEKING_READS_TO_KEEP } else { READS_TO_KEEP } {
                    cache.put(number, Entry::ReadInPieces { times });
                    return Ok(None);
                }
            }
            Chunk::Encoded(_) => {}
        }
        let cells = chunk.decode_all(meter)?.into_owned();
        let kept = Arc::new(KeptChunk { cells, is_confirmed });
        cache.put(number, Entry::Kept(kept.clone()));
        Ok(Some(kept))
    }

    pub fn confirm(&self, reader: &ChunkReader, fetched: Fetched, listed: Option<&Region>) -> Result<()> {
        let mut unconfirmed = fetched.unconfirmed.into_inner();
        unconfirmed.retain(|(_, is_confirmed)| !is_confirmed.load(Relaxed));
        let array = &reader.array;
        let chunks = unconfirmed.iter().map(|(number, _)| array.chunks.region_of(*number));
        let regions: Vec<_> = listed.cloned().into_iter().chain(chunks).collect();
        if regions.is_empty() {
            return Ok(());
        }
        if let Err(failure) = array.require_same_encoding(&regions) {
            if let Some(cache) = &self.cache {
                cache.clear();
            }
            reader.forget_shards();
            let changed = error!(Io, "the array has gone or has changed since it was opened, so open it again");
            return Err(if failure.kind() == ErrorKind::Refused { changed } else { failure });
        }
        for (_, is_confirmed) in unconfirmed {
            is_confirmed.store(true, Relaxed);
        }
        if let (Some(same_at), Some(newest)) = (&mut *self.same_at.lock(), fetched.newest.into_inner()) {
            *same_at = newest.max(*same_at);
        }
        Ok(())
    }

    pub fn close_files(&self) {
        self.files.close_all();
    }
}
