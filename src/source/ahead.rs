//! Asking the disk for listed chunks before they are read, so that a few threads keep many reads in flight.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Description, Listed, Source};

const MOST_OBJECTS: u64 = 64;
/// Larger chunks keep a disk busy with fewer.
const BATCH_BYTES: u64 = 4 << 20;

/// The objects of a listing in batches, each of which is asked for once.
pub(super) struct ReadAhead {
    batch_objects: usize,
    is_asked: Vec<AtomicBool>,
}

impl ReadAhead {
    /// `None` where it would not help. The small chunks of a shard lie together anyway.
    pub fn new(array: &Description, objects: usize) -> Option<Self> {
        let batch_objects = MOST_OBJECTS.min(BATCH_BYTES / array.chunk_bytes().max(1)) as usize;
        let helps = array.access.is_local && !array.is_sharded && (2..objects).contains(&batch_objects);
        let batches = || (0..objects.div_ceil(batch_objects)).map(|_| AtomicBool::new(false)).collect();
        helps.then(|| Self { batch_objects, is_asked: batches() })
    }

    /// Before the object at `position` of the listing is read. A batch whose last object is in the page cache costs one look.
    pub fn approach<T>(&self, array: &dyn Source, listing: &[(u64, T)], position: usize) {
        let batches = listing.chunks(self.batch_objects).zip(&self.is_asked).skip(position / self.batch_objects);
        // What cannot be opened is for the read itself to report.
        let open = |&(number, _): &(u64, T)| {
            let object = array.open(&Listed::new(array.objects.index(number), None)).ok()??;
            Some(object.chunks.into_iter().next()?.span)
        };
        for (batch, is_asked) in batches.take(2) {
            if !is_asked.swap(true, Relaxed) && batch.last().and_then(open).is_some_and(|span| span.is_cold()) {
                for span in batch.iter().filter_map(open) {
                    span.will_read();
                }
            }
        }
    }
}
