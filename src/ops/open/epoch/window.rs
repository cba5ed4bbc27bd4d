//! The chunks of one array that an epoch holds, decoded ahead of the batches that need them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use super::batches::Gathered;
use super::member::Member;
use super::order::Stay;
use crate::backend::{Balancer, Decodable};
use crate::buffer::Lender;
use crate::cpu::SharedTarget;
use crate::engine::job::Job;
use crate::engine::pipeline::{Destination, Held, Keeper, Sharing, Wanted, place};
use crate::error::{ErrorKind, Result};
use crate::ops::{OpenArray, Resident};

/// How many chunks each thread decodes before they are needed, as far as the cache has room.
const AHEAD: usize = 8;

/// Where the batches end up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Host,
    Device,
}

pub(super) struct Window<'a> {
    array: &'a OpenArray,
    job: &'a Job<'a>,
    keeper: Keeper<'a>,
    sharing: Sharing,
    /// Those that have not begun.
    stays: &'a [Stay],
    held: Held,
    /// The last batch that needs each of those.
    needed_until: HashMap<u64, usize>,
    has_chunks_on_device: bool,
    batch_memory: Arc<Lender<Vec<u64>>>,
}

impl<'a> Window<'a> {
    pub fn new(job: &'a Job<'a>, member: &'a Member, stays: &'a [Stay], side: Side) -> Result<Self> {
        let array = &member.array;
        let source = &array.source;
        let balancer = match side {
            Side::Host => {
                let decodable_stays = if source.chain.may_have_plan() { stays.len() as u64 } else { 0 };
                let decodable = Decodable { most: decodable_stays.saturating_mul(source.chunk_bytes()), likely: 0 };
                Balancer::new(job.backends(), &job.meter, decodable, job.scanner.threads)
            }
            Side::Device => {
                job.backends().device()?;
                Balancer::always(job.backends(), &job.meter)
            }
        };
        // If all fit, the next epoch finds them in the cache. Otherwise the window takes the cache's memory.
        let chunks: HashSet<u64> = stays.iter().map(|stay| stay.chunk).collect();
        let sharing = if chunks.len() <= member.capacity() { Sharing::InCache } else { Sharing::Apart };
        if sharing == Sharing::Apart {
            array.lasting.empty_cache();
        }
        Ok(Self {
            array,
            job,
            keeper: Keeper::new(job, &array.lasting, balancer),
            sharing,
            stays,
            held: Held::new(),
            needed_until: HashMap::new(),
            has_chunks_on_device: false,
            batch_memory: Arc::default(),
        })
    }

    /// A chunk that one batch alone needs is left to that, which decodes only its pieces. A request is better made ahead.
    fn is_worth_holding(&self, stay: &Stay) -> bool {
        let serves_several = stay.first < stay.last && stay.patches > 1;
        serves_several || self.array.lasting.has_room_for_all || !self.array.source.access.is_local
    }

    /// Once a chunk is due, lets go of those that are done with, and decodes the next ones side by side.
    pub fn advance_to(&mut self, batch: usize) -> Result<()> {
        if self.stays.first().is_none_or(|stay| stay.first > batch) {
            return Ok(());
        }
        self.needed_until.retain(|_, last| *last >= batch);
        self.held.retain(|chunk, _| self.needed_until.contains_key(chunk));

        let numbers = self.begin_stays(batch);
        let supply = &self.array.supply;
        let fresh = supply.read(&self.job.meter, None, |reading| self.keeper.hold(reading, &numbers, self.sharing))?;
        self.held.extend(fresh);
        self.has_chunks_on_device = self.held.values().any(|kept| kept.on_device().is_some());
        Ok(())
    }

    /// Gives the chunks that are not held yet.
    fn begin_stays(&mut self, batch: usize) -> Vec<u64> {
        let source = &self.array.source;
        // A card needs many chunks at once to be of use.
        let most_ahead = match self.keeper.balancer().device() {
            Some(_) => usize::MAX,
            None => AHEAD * self.job.workers_for([source.access], source.working_bytes()),
        };
        let mut numbers = Vec::new();
        while let [stay, later @ ..] = self.stays
            && self.needed_until.len() < self.array.lasting.capacity
            && (stay.first <= batch || numbers.len() < most_ahead)
        {
            self.stays = later;
            let is_wanted = stay.last >= batch && self.is_worth_holding(stay);
            if is_wanted && self.needed_until.insert(stay.chunk, stay.last).is_none() {
                numbers.push(stay.chunk);
            }
        }
        numbers
    }

    pub fn resident(&self, wanted: &Wanted) -> Result<Resident> {
        self.array.to_resident(self.job, Some(&self.held), wanted)
    }

    pub fn gathered(&self, wanted: &Wanted) -> Result<Gathered> {
        Gathered::new(self.batch_memory.loan(), self.array.data_type(), wanted.shape(), |target| {
            if self.has_chunks_on_device || self.job.backends().copier().is_some() {
                let started = Instant::now();
                let outcome = self.resident(wanted).and_then(|resident| resident.read_whole(target));
                self.keeper.balancer().waited(started.elapsed());
                match outcome {
                    Err(error) if error.kind() == ErrorKind::Gpu => self.keeper.balancer().failed(&error)?,
                    done => return done,
                }
            }
            let destination = Destination::Host(SharedTarget::new(target));
            place(self.job, &self.array.supply, Some(&self.held), wanted, &destination)
        })
    }
}
