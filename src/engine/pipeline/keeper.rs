//! Decoding whole chunks in order to keep them, on the device where it takes them and else on the host.

use std::sync::Arc;
use std::time::Instant;

use rayon::prelude::*;

use super::lasting::{Held, KeptCells, KeptChunk, Lasting};
use super::shelf::Shelved;
use super::supply::Reading;
use super::{Answered, Pipeline, decodable_bytes};
use crate::backend::Balancer;
use crate::engine::job::Job;
use crate::error::{ErrorKind, Result};
use crate::gpu::Place;
use crate::source::Chunk;

/// Who has a chunk besides the one that asked for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sharing {
    InCache,
    Apart,
}

pub(crate) struct Keeper<'a> {
    job: &'a Job<'a>,
    lasting: &'a Lasting,
    /// Its tags are the numbers of chunks.
    pipeline: Pipeline<'a, Place, u64>,
}

impl<'a> Keeper<'a> {
    pub fn new(job: &'a Job<'a>, lasting: &'a Lasting, balancer: Balancer<'a>) -> Self {
        Self { job, lasting, pipeline: Pipeline::with(job, balancer, lasting.shelf_bytes()).uncounted() }
    }

    pub fn balancer(&self) -> &Balancer<'a> {
        self.pipeline.balancer()
    }

    /// These chunks, decoded. Those that the cache lacks are fetched side by side.
    pub fn hold(&self, reading: &Reading<'_>, numbers: &[u64], sharing: Sharing) -> Result<Held> {
        // Those in the cache are taken first, so that none of them makes room for another.
        let mut held = Held::new();
        let mut lacking = Vec::new();
        for &number in numbers {
            match reading.kept(number) {
                Some(kept) => _ = held.insert(number, kept),
                None => lacking.push(number),
            }
        }
        if lacking.is_empty() {
            return Ok(held);
        }
        for (number, kept) in self.load_all(reading, &lacking)? {
            if sharing == Sharing::InCache {
                self.lasting.keep(number, kept.clone());
            }
            held.insert(number, kept);
        }
        Ok(held)
    }

    fn load_all(&self, reading: &Reading<'_>, numbers: &[u64]) -> Result<Held> {
        let array = &reading.supply.reader.array;
        let workers = self.job.workers_for([array.access], array.working_bytes());
        let load = |&number: &u64| Ok((number, self.load(reading, number, Self::shelve_or_decode)?));
        let outcomes: Vec<Result<_>> =
            self.job.on_workers(workers, || Ok(numbers.par_iter().with_max_len(1).map(load).collect()))?;

        // Also after a failure, since no slot may be freed while the device is yet to fill it.
        let waiting = Instant::now();
        let answers = self.pipeline.finish();
        self.balancer().waited(waiting.elapsed());

        let mut loaded: Held = outcomes.into_iter().collect::<Result<_>>()?;
        for Answered { tag: number, answer } in answers? {
            match answer {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::Gpu && self.balancer().is_auto() => {
                    loaded.insert(number, self.load(reading, number, Self::decode)?);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(loaded)
    }

    fn load(
        &self,
        reading: &Reading<'_>,
        number: u64,
        cells_of: fn(&Self, &mut Chunk<'_>) -> Result<KeptCells>,
    ) -> Result<Arc<KeptChunk>> {
        self.job.proceed()?;
        reading.fetch(number, |chunk, is_confirmed| Ok(KeptChunk::new(cells_of(self, chunk)?, is_confirmed)))
    }

    fn shelve_or_decode(&self, chunk: &mut Chunk<'_>) -> Result<KeptCells> {
        match self.shelve(chunk)? {
            Some(shelved) => Ok(KeptCells::Device(shelved)),
            None => self.decode(chunk),
        }
    }

    /// The slot that the device is going to fill, if it takes the chunk.
    fn shelve(&self, chunk: &mut Chunk<'_>) -> Result<Option<Shelved>> {
        let (Chunk::Encoded(encoded), Some(gpu)) = (&*chunk, self.balancer().device()) else { return Ok(None) };
        let Some(shelved) = self.lasting.slot(gpu, encoded.array, &encoded.region) else { return Ok(None) };
        let number = encoded.number;
        Ok(self.pipeline.shelve(chunk, &shelved, number)?.then_some(shelved))
    }

    fn decode(&self, chunk: &mut Chunk<'_>) -> Result<KeptCells> {
        let decodable_bytes = decodable_bytes(chunk);
        self.balancer().on_host(decodable_bytes, || self.lasting.decode(chunk, &self.job.meter))
    }
}
