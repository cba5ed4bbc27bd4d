//! What an array that stays open keeps between reads, and making sure that its store is still the same.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use parking_lot::Mutex;

use super::shelf::{Shelf, Shelved};
use crate::buffer::{Buffer, Lender, Loan};
use crate::cache::Cache;
use crate::error::{ErrorKind, Result, error};
use crate::geometry::{Region, Strided};
use crate::gpu::Gpu;
use crate::source::{Chunk, ChunkReader, Decoded, Description, Source};
use crate::store::OpenFiles;
use crate::work::Meter;

/// What an entry takes besides its cells.
const ENTRY_BYTES: u64 = 320;
/// A chunk is decoded whole and kept once pieces of it have been read so often. Those of a seekable one cost less.
const READS_TO_KEEP: u8 = 2;
const SEEKING_READS_TO_KEEP: u8 = 8;
/// The device has this much besides the cache, for chunks that are not kept.
const SPARE_BYTES: u64 = 64 << 20;

/// Whether the array was still the same after a chunk was fetched. Until then that may be another store's.
pub(super) type Confirmed = Arc<AtomicBool>;

/// Chunks by number, which stay for as long as their holder likes, whatever the cache drops.
pub(crate) type Held = HashMap<u64, Arc<KeptChunk>>;

pub(crate) struct Lasting {
    /// `None` if no chunk fits.
    cache: Option<Cache<u64, Arc<KeptChunk>>>,
    /// How often pieces of a chunk were read. It is as long as the cache, so one is only kept if it would be found again.
    reads: Cache<u64, u8>,
    /// How many chunks fit, on the host and the device together.
    pub capacity: usize,
    pub spare_slots: usize,
    chunk_bytes: u64,
    /// Fresh memory costs as much as decoding, so that of a dropped chunk goes to the next.
    buffers: Arc<Lender<Buffer>>,
    /// Made when the device first takes a chunk.
    shelf: OnceLock<Option<Arc<Shelf>>>,
    /// Whether no chunk ever has to make room, so that each is decoded once at most.
    pub has_room_for_all: bool,
    is_local: bool,
    files: OpenFiles,
    /// By its server's clock, the array was still the same at this time. A chunk that is no newer is its own.
    same_at: Mutex<Option<SystemTime>>,
}

pub(crate) struct KeptChunk {
    cells: KeptCells,
    is_confirmed: Confirmed,
}

pub(super) enum KeptCells {
    Host { bytes: Loan<Buffer>, region: Region, cells: Strided },
    Device(Shelved),
}

impl KeptChunk {
    pub(super) fn new(cells: KeptCells, is_confirmed: Confirmed) -> Arc<Self> {
        Arc::new(Self { cells, is_confirmed })
    }

    pub(super) fn on_host(&self) -> Option<Chunk<'_>> {
        let KeptCells::Host { bytes, region, cells } = &self.cells else { return None };
        Some(Chunk::Decoded(Decoded { bytes: (*bytes.item).into(), region: region.clone(), cells: cells.clone() }))
    }

    pub fn on_device(&self) -> Option<&Shelved> {
        if let KeptCells::Device(shelved) = &self.cells { Some(shelved) } else { None }
    }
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
            reads: Cache::new(entries as usize),
            capacity: entries.min(source.chunks.len()) as usize,
            spare_slots: SPARE_BYTES.div_ceil(source.chunk_bytes() + ENTRY_BYTES) as usize,
            chunk_bytes: source.chunk_bytes(),
            buffers: Arc::default(),
            shelf: OnceLock::new(),
            has_room_for_all: entries >= source.chunks.len(),
            is_local: source.access.is_local,
            files,
            // A web server's files keep their times when they are moved.
            same_at: source.described_at().filter(|_| source.access.lists).into(),
        }
    }

    /// The most that it takes of a device.
    pub(super) fn shelf_bytes(&self) -> u64 {
        let spare_slots = if self.has_room_for_all { 0 } else { self.spare_slots };
        (self.capacity + spare_slots) as u64 * self.chunk_bytes
    }

    /// A place on the device for a chunk, for which the oldest in the cache make room. `None` if all are in use.
    pub(super) fn slot(&self, gpu: &Arc<Gpu>, array: &Description, region: &Region) -> Option<Shelved> {
        let slots = (self.shelf_bytes() / self.chunk_bytes).min(array.chunks.len());
        let shelf = self.shelf.get_or_init(|| Shelf::new(gpu, array, slots as usize).map(Arc::new)).as_ref()?;
        loop {
            let shelved = shelf.take(region);
            if shelved.is_some() || self.has_room_for_all || !self.cache.as_ref()?.drop_oldest() {
                return shelved;
            }
        }
    }

    pub(super) fn decode(&self, chunk: &mut Chunk<'_>, meter: &Meter) -> Result<KeptCells> {
        match chunk {
            Chunk::Decoded(Decoded { bytes, region, cells }) => Ok(KeptCells::Host {
                bytes: Buffer::from(bytes.to_vec()).into(),
                region: region.clone(),
                cells: cells.clone(),
            }),
            Chunk::Encoded(encoded) => {
                let mut bytes = self.buffers.loan();
                encoded.decode_into(&mut bytes.item, meter)?;
                Ok(KeptCells::Host { bytes, region: encoded.region.clone(), cells: encoded.cells.clone() })
            }
        }
    }

    pub(super) fn keep(&self, number: u64, kept: Arc<KeptChunk>) {
        if let Some(cache) = &self.cache {
            cache.put(number, kept);
        }
    }

    pub fn empty_cache(&self) {
        if let Some(cache) = &self.cache {
            cache.clear();
        }
    }

    pub(super) fn kept(&self, number: u64, fetched: &Fetched) -> Option<Arc<KeptChunk>> {
        let kept = self.cache.as_ref()?.get(&number)?;
        if !kept.is_confirmed.load(Relaxed) {
            fetched.unconfirmed.lock().push((number, kept.is_confirmed.clone()));
        }
        Some(kept)
    }

    /// For a chunk that has just been found, or found absent.
    pub(super) fn note(&self, number: u64, written: Option<SystemTime>, fetched: &Fetched) -> Confirmed {
        let is_known = written.zip(*self.same_at.lock()).is_some_and(|(written, same_at)| written <= same_at);
        let is_confirmed = Arc::new(AtomicBool::new(is_known));
        if !is_known {
            fetched.unconfirmed.lock().push((number, is_confirmed.clone()));
            let mut newest = fetched.newest.lock();
            *newest = written.max(*newest);
        }
        is_confirmed
    }

    pub(super) fn keep_if_it_pays(
        &self,
        number: u64,
        chunk: &mut Chunk<'_>,
        pieces: &[Region],
        is_confirmed: Confirmed,
        meter: &Meter,
    ) -> Result<Option<Arc<KeptChunk>>> {
        if self.cache.is_none() {
            return Ok(None);
        }
        // A request costs more than any decoding.
        let keeps_all = self.has_room_for_all || !self.is_local;
        match chunk {
            _ if keeps_all => {}
            // An absent or blank chunk is found again at once.
            Chunk::Decoded(_) => return Ok(None),
            Chunk::Encoded(encoded) if encoded.saves_much_by(pieces) => {
                let times = self.reads.get(&number).unwrap_or(0) + 1;
                if times < if encoded.chain().is_seekable() { SEEKING_READS_TO_KEEP } else { READS_TO_KEEP } {
                    self.reads.put(number, times);
                    return Ok(None);
                }
                self.reads.put(number, 0);
            }
            Chunk::Encoded(_) => {}
        }
        let kept = KeptChunk::new(self.decode(chunk, meter)?, is_confirmed);
        self.keep(number, kept.clone());
        Ok(Some(kept))
    }

    pub(super) fn confirm(&self, reader: &ChunkReader, fetched: Fetched, listed: Option<&Region>) -> Result<()> {
        let mut unconfirmed = fetched.unconfirmed.into_inner();
        unconfirmed.retain(|(_, is_confirmed)| !is_confirmed.load(Relaxed));
        let array = &reader.array;
        let chunks = unconfirmed.iter().map(|(number, _)| array.chunks.region_of(*number));
        let regions: Vec<_> = listed.cloned().into_iter().chain(chunks).collect();
        if regions.is_empty() {
            return Ok(());
        }
        if let Err(failure) = array.require_same_encoding(&regions) {
            self.empty_cache();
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
