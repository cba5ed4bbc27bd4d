//! Chunks that are not in the page cache. Many threads then wait for the disk, and as few as ever compute.

use parking_lot::{Condvar, Mutex};

use super::sample::Population;
use super::subject::Survey;

const READS_IN_FLIGHT: u64 = 32;
/// What all those threads may hold. Larger chunks keep a disk busy with fewer.
const WAITING_BYTES: u64 = 32 << 20;
/// With fewer chunks than this, starting the threads costs more than they save.
const FEWEST_CHUNKS: u64 = 256;

/// How many threads should read, if a sample of the chunks is cold.
pub(super) fn readers(surveys: &[Survey<'_>]) -> Option<usize> {
    let hungriest = surveys.iter().filter_map(|survey| Some(survey.subject.source()?.working_bytes().max(1))).max()?;
    // The small chunks of a shard are read together anyway.
    let is_unsharded = |survey: &&Survey<'_>| survey.subject.source().is_some_and(|source| !source.is_sharded);
    let population = Population::of(surveys.iter().filter(is_unsharded));
    if population.objects < FEWEST_CHUNKS {
        return None;
    }
    let found: Vec<bool> = population.sample().filter_map(|(_, chunks)| Some(chunks.first()?.span.is_cold())).collect();
    let cold = found.iter().filter(|&&is_cold| is_cold).count();
    (4 * cold > found.len()).then_some(READS_IN_FLIGHT.min(WAITING_BYTES / hungriest) as usize)
}

/// Lets only so many threads compute at once.
pub(super) struct Turns {
    free: Mutex<usize>,
    freed: Condvar,
}

pub(super) struct Turn<'a>(&'a Turns);

impl Turns {
    pub fn new(threads: usize) -> Self {
        Self { free: Mutex::new(threads), freed: Condvar::new() }
    }

    pub fn take(&self) -> Turn<'_> {
        let mut free = self.free.lock();
        self.freed.wait_while(&mut free, |free| *free == 0);
        *free -= 1;
        Turn(self)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        *self.0.free.lock() += 1;
        self.0.freed.notify_one();
    }
}
