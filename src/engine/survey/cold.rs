//! Chunks that are not in the page cache. Many threads then wait for the disk, and as few as ever compute.

use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

use super::subject::Survey;
use crate::geometry::{Region, unravel};
use crate::source::{Listed, Source};

const READS_IN_FLIGHT: u64 = 32;
/// What all those threads may hold. Larger chunks keep a disk busy with fewer.
const WAITING_BYTES: u64 = 32 << 20;
/// With fewer chunks than this, starting the threads costs more than they save.
const FEWEST_CHUNKS: u64 = 256;
const SAMPLES: u64 = 16;

/// How many threads should read, if a sample of the chunks is cold.
pub(super) fn readers(surveys: &[Survey<'_>]) -> Option<usize> {
    let stored = || surveys.iter().filter_map(|survey| Some((survey.subject.source()?, &survey.region)));
    let readers = READS_IN_FLIGHT.min(WAITING_BYTES / stored().map(|(source, _)| source.working_bytes().max(1)).max()?);
    // The small chunks of a shard are read together anyway.
    let candidates = stored().filter(|(source, _)| source.access.is_local && !source.is_sharded);
    let arrays: Vec<_> = candidates.map(|(source, region)| (source, source.objects.touching(region))).collect();
    let total = arrays.iter().map(|(_, objects)| objects.cells()).fold(0, u64::saturating_add);
    if total < FEWEST_CHUNKS {
        return None;
    }
    let is_cold = |sample: u64| {
        // Multiples of the golden ratio spread evenly, and fall in with no pattern of the grid.
        let number = ((u128::from(sample.wrapping_mul(0x9e37_79b9_7f4a_7c15)) * u128::from(total)) >> 64) as u64;
        let (source, index) = nth_object(&arrays, number)?;
        Some(source.open(&Listed::new(index, None)).ok()??.chunks.first()?.span.is_cold())
    };
    let found: Vec<bool> = (1..=SAMPLES).filter_map(is_cold).collect();
    (4 * found.iter().filter(|&&is_cold| is_cold).count() > found.len()).then_some(readers as usize)
}

/// Counts through the objects of one array after another.
fn nth_object<'a>(
    arrays: &[(&'a Arc<dyn Source>, Region)],
    mut number: u64,
) -> Option<(&'a Arc<dyn Source>, Vec<u64>)> {
    for (source, objects) in arrays {
        if number < objects.cells() {
            let from_the_start = unravel(number, &objects.shape());
            return Some((
                source,
                from_the_start.iter().zip(objects.start()).map(|(along, start)| start + along).collect(),
            ));
        }
        number -= objects.cells();
    }
    None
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
