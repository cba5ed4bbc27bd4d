//! The one way from stored chunks to what a verb does with their cells, on either backend.
//!
//! A *piece* is a box of one chunk. A verb says which pieces it needs, and an [`Operation`] says what to do with each.
//! The pipeline fetches and decodes no more than that, chooses the backend, and does again what the device declines.

mod blanks;
mod keeper;
mod lasting;
mod operation;
mod place;
mod sending;
mod shelf;
mod supply;
mod wanted;

use std::sync::Arc;

use rayon::prelude::*;

pub(crate) use self::blanks::{Blank, Blanks, Likeness, only_cell};
pub(crate) use self::keeper::{Keeper, Sharing};
pub(crate) use self::lasting::{Held, Lasting};
pub(crate) use self::operation::Operation;
pub(crate) use self::place::{Destination, place, to_device, to_host};
use self::sending::{Again, Sent};
pub(crate) use self::shelf::{Shelf, Shelved};
pub(crate) use self::supply::{BLANK_RATIO, BlankCells, Reading, Supply};
pub use self::wanted::Slice;
pub(crate) use self::wanted::{Patches, Wanted};
use super::job::Job;
use crate::backend::{Balancer, Decodable, Offload};
use crate::buffer::Lender;
use crate::error::{Result, error};
use crate::geometry::Region;
use crate::gpu::{Delivery, Inbox};
use crate::source::{Buffers, Chunk, Decoded};
use crate::work::Counter;

/// One operation on one piece.
pub(crate) struct Assignment<K: Operation, T> {
    pub operation: Arc<K>,
    /// In the array's own indices.
    pub piece: Region,
    pub detail: K::Detail,
    /// The verb's, which comes back with the answer.
    pub tag: T,
}

pub(crate) struct Answered<K: Operation, T> {
    pub tag: T,
    pub answer: Result<K::Answer>,
}

/// Many threads may run work on it at once. What the device takes is answered later, by [`Self::collect`].
pub(crate) struct Pipeline<'a, K: Operation, T: Send + 'static> {
    job: &'a Job<'a>,
    device: Arc<Offload<'a, K, Sent<K, T>>>,
    inbox: Inbox<K::Answer, Sent<K, T>>,
    pub buffers: Arc<Lender<Buffers>>,
    /// Where the pieces are counted that the device has done, if they are.
    counter: Option<&'a Counter>,
}

/// Bounds on what a whole job reads, in decoded bytes.
#[derive(Clone, Copy)]
pub(crate) struct Volume {
    pub all: u64,
    pub decodable: Decodable,
}

impl<'a, K: Operation, T: Send + 'static> Pipeline<'a, K, T> {
    /// On the scanner's backend.
    pub fn new(job: &'a Job<'a>, volume: Volume) -> Self {
        Self::with(job, Balancer::new(job.backends(), &job.meter, volume.decodable, job.scanner.threads), volume.all)
    }

    fn with(job: &'a Job<'a>, balancer: Balancer<'a>, most_bytes: u64) -> Self {
        let device = Arc::new(Offload::new(balancer, most_bytes));
        Self { job, device, inbox: Inbox::default(), buffers: Arc::default(), counter: Some(K::counter(&job.meter)) }
    }

    /// One that shares its batches on the device, and whose answers come apart.
    pub fn branch(&self) -> Self {
        Self { device: self.device.clone(), inbox: Inbox::default(), buffers: self.buffers.clone(), ..*self }
    }

    /// For one that only fills a shelf, which is no result.
    pub fn uncounted(self) -> Self {
        Self { counter: None, ..self }
    }

    pub fn balancer(&self) -> &Balancer<'a> {
        &self.device.balancer
    }

    pub fn uses_device(&self) -> bool {
        self.device.balancer.device().is_some()
    }

    /// Whether even cells that the host has decoded go to the device.
    pub fn takes_cells(&self) -> bool {
        self.device.takes_cells()
    }

    /// `inputs` are the chunks that hold the piece, one for each array. `None` means that the device has the work.
    pub fn run(&self, inputs: &mut [Chunk<'_>], work: Assignment<K, T>) -> Option<Answered<K, T>> {
        let decodable_bytes = inputs.iter().map(decodable_bytes).sum();
        let work = match self.send(inputs, decodable_bytes, work) {
            Ok(declined) => declined?,
            Err(failed) => return Some(failed),
        };
        let answer = self.device.balancer.on_host(decodable_bytes, || self.on_host(inputs, &work));
        Some(Answered { tag: work.tag, answer })
    }

    /// Like [`Self::run`] for any number of pieces of one chunk, which is decoded once.
    pub fn run_each(&self, chunk: &mut Chunk<'_>, mut all: Vec<Assignment<K, T>>) -> Result<Vec<Answered<K, T>>> {
        if all.len() == 1 {
            return Ok(Vec::from_iter(self.run(std::slice::from_mut(chunk), all.remove(0))));
        }
        let pieces: Vec<_> = all.iter().map(|work| work.piece.clone()).collect();
        let mut decoded = [Chunk::Decoded(chunk.decode(&pieces, &self.job.meter)?)];
        let mut answers = Vec::new();
        for work in all {
            self.job.proceed()?;
            answers.extend(self.run(&mut decoded, work));
        }
        Ok(answers)
    }

    /// What the device has finished, or the host in its place.
    pub fn collect(&self) -> Result<Vec<Answered<K, T>>> {
        self.take_in(self.device.collect(&self.inbox)?)
    }

    /// Waits for the rest. No other thread may be running work on it.
    pub fn finish(&self) -> Result<Vec<Answered<K, T>>> {
        let mut answers = Vec::new();
        // What the host has decoded again may have gone back to the device.
        loop {
            let deliveries = self.device.finish(&self.inbox)?;
            if deliveries.is_empty() {
                return Ok(answers);
            }
            answers.extend(self.take_in(deliveries)?);
        }
    }

    fn decode<'c>(&self, inputs: &'c mut [Chunk<'_>], piece: &Region) -> Result<Vec<Decoded<'c>>> {
        inputs.iter_mut().map(|chunk| chunk.decode(std::slice::from_ref(piece), &self.job.meter)).collect()
    }

    fn on_host(&self, inputs: &mut [Chunk<'_>], work: &Assignment<K, T>) -> Result<K::Answer> {
        let answer = work.operation.on_host(&self.decode(inputs, &work.piece)?, &work.piece);
        answer.ok_or_else(|| error!(Gpu, "the device did not take every chunk"))
    }

    fn take_in(&self, deliveries: Vec<Delivery<K::Answer, Sent<K, T>>>) -> Result<Vec<Answered<K, T>>> {
        let mut answers = Vec::new();
        let mut declined = Vec::new();
        for Delivery { tag: sent, answer, .. } in deliveries {
            match (sent, answer) {
                (Sent::Encoded(again), None) => declined.push(*again),
                (Sent::Encoded(again), Some(answer)) => {
                    answers.push(Answered { tag: again.work.tag, answer: Ok(answer) })
                }
                (Sent::Slab(slab), answer) => answers.extend(slab.complete(answer)),
            }
        }
        if let Some(counter) = self.counter {
            counter.add(answers.len() as u64);
        }
        if !declined.is_empty() {
            let redo = || Ok(declined.into_par_iter().filter_map(|again| self.again(again)).collect::<Vec<_>>());
            answers.extend(self.job.on_threads(redo)?);
        }
        Ok(answers)
    }

    /// The host's decoder has the last word on what the device could not vouch for.
    fn again(&self, Again { work, inputs }: Again<K, T>) -> Option<Answered<K, T>> {
        let decoded = inputs.into_iter().map(|input| input.decode(&work.piece, &self.buffers, &self.job.meter));
        let decoded: Vec<_> = match decoded.collect() {
            Ok(decoded) => decoded,
            Err(error) => return Some(Answered { tag: work.tag, answer: Err(error) }),
        };
        match work.operation.on_host(&decoded, &work.piece) {
            Some(answer) => Some(Answered { tag: work.tag, answer: Ok(answer) }),
            None => self.run(&mut decoded.into_iter().map(Chunk::Decoded).collect::<Vec<_>>(), work),
        }
    }
}

/// The decoded size of a chunk that the device could decode, and else zero.
pub(crate) fn decodable_bytes(chunk: &Chunk<'_>) -> u64 {
    match chunk {
        Chunk::Encoded(encoded) if encoded.chain().may_have_plan() => encoded.decoded_bytes(),
        _ => 0,
    }
}
