//! The one way by which chunks reach the device: many threads fill one batch while it works on others.
//!
//! A thread claims a range of a mapped slot and reads its chunk straight into it. Whoever lets go of a full batch last
//! hands it to the feeder's own two threads, of which one submits and one waits. So a reader waits only for a free slot.

mod batch;
mod idle;
mod inbox;
mod order;
mod slots;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use cpu_time::ThreadTime;
use parking_lot::Mutex;

pub(crate) use self::batch::Timing;
use self::batch::{Batch, Item, Outcomes};
pub(crate) use self::idle::IdleFeeders;
pub(crate) use self::inbox::{Delivery, Inbox};
pub(crate) use self::order::{Input, Order, Placed, Task};
use self::slots::Slots;
use super::decode::Load;
use super::device::{Gpu, Purpose};
use super::kernel::Kernel;
use super::pass::Pass;
use crate::error::{Error, ErrorKind, Result};

pub(crate) struct Feeder<K: Task, T: Send + 'static> {
    gpu: Arc<Gpu>,
    slots: Slots<K, T>,
    outcomes: Arc<Outcomes>,
    is_compiling: AtomicBool,
    /// After the slots, so that the threads have been told to end by the time that they are awaited.
    threads: Threads,
}

#[derive(Default)]
struct Threads(Mutex<Vec<JoinHandle<()>>>);

impl Threads {
    fn spawn(&self, gpu: &Arc<Gpu>, work: impl FnOnce(&Gpu) + Send + 'static) {
        let gpu = gpu.clone();
        let mut threads = self.0.lock();
        threads.retain(|thread| !thread.is_finished());
        threads.push(std::thread::spawn(move || work(&gpu)));
    }
}

/// Counts the processor time of a step of the feeder's threads.
fn accounted<R>(gpu: &Gpu, step: impl FnOnce() -> R) -> R {
    let started = ThreadTime::now();
    let result = step();
    gpu.account.lock().feeding += started.elapsed();
    result
}

/// `most_bytes` bounds what will be pushed, so that a small job gets small buffers.
fn slot_bytes(gpu: &Gpu, most_bytes: u64) -> usize {
    gpu.tuning.batch_bytes.min(most_bytes.saturating_mul(2).max(1 << 16)).next_power_of_two() as usize
}

impl Gpu {
    /// Makes the slots of a job ahead of it, since each takes as long as filling it many times.
    pub fn prepare_slots(&self, most_bytes: u64) {
        let bytes = slot_bytes(self, most_bytes).min(self.batch_bytes() as usize) as u64;
        // An error shows again where a slot is needed.
        let slots: Vec<_> =
            (0..slots::SLOTS).map_while(|_| self.guarded(|| Ok(self.take(Purpose::Upload, bytes))).ok()).collect();
        for slot in slots {
            self.give_back(Purpose::Upload, slot);
        }
    }
}

impl Drop for Threads {
    /// A job that ends early leaves its open batch unsent, but no thread at work on the device.
    fn drop(&mut self) {
        for thread in self.0.get_mut().drain(..) {
            _ = thread.join();
        }
    }
}

impl<K: Task, T: Send + 'static> Feeder<K, T> {
    fn new(gpu: &Arc<Gpu>, most_bytes: u64) -> Self {
        let (to_submit, full) = mpsc::channel::<Batch<K, T>>();
        let (to_await, in_flight) = mpsc::channel();
        let outcomes = Arc::new(Outcomes::default());
        let threads = Threads::default();

        let of_submitting = outcomes.clone();
        threads.spawn(gpu, move |gpu| {
            for batch in full {
                if let Some(flight) = accounted(gpu, || batch.submit(gpu, &of_submitting)) {
                    _ = to_await.send(flight);
                }
            }
        });
        let of_landing = outcomes.clone();
        threads.spawn(gpu, move |gpu| {
            for flight in in_flight {
                accounted(gpu, || flight.land(gpu, &of_landing));
            }
            gpu.keep_pipelines();
        });
        let slots = Slots::new(gpu, slot_bytes(gpu, most_bytes), to_submit);
        Self { gpu: gpu.clone(), slots, outcomes, is_compiling: AtomicBool::new(false), threads }
    }

    /// For the next job.
    fn make_ready(&self) {
        self.take_timings();
        self.is_compiling.store(false, Relaxed);
        self.gpu.keep_pipelines();
    }

    /// Why the device cannot go on. Every order is still delivered, without an answer, and only after this is set.
    pub fn failure(&self) -> Option<&Error> {
        self.outcomes.failure()
    }

    /// What the batches cost that have landed since the last call.
    pub fn take_timings(&self) -> Vec<Timing> {
        self.outcomes.take_timings()
    }

    /// Whether a push can be expected not to wait.
    pub fn has_room(&self) -> bool {
        self.slots.has_free()
    }

    /// Whether the inputs of one order may take this much.
    pub fn fits(&self, load: Load) -> bool {
        self.slots.holds(load) && (self.gpu.tuning.decodes || load.decoded == 0)
    }

    /// The most cells in each of so many inputs of one order.
    pub fn most_cells(&self, inputs: usize, cell_bytes: usize) -> u64 {
        (self.slots.present_bytes() / inputs / cell_bytes) as u64
    }

    /// Sends an order that [`Self::fits`]. A batch is full at `batch_limit` decoded bytes.
    ///
    /// If an input cannot be read, the order comes back without an answer, and the host finds out why.
    /// Returns the thread's processor time in getting a slot, which says nothing of how fast one fills.
    pub fn push(&self, inbox: &Inbox<K::Answer, T>, order: Order<'_, K, T>, batch_limit: usize) -> Duration {
        self.compile_ahead(&order);
        let mut setting_up = Duration::ZERO;
        let claim = match self.failure() {
            Some(error) => Err(error.clone()),
            None => self.slots.claim(order.load(), batch_limit, &mut setting_up),
        };
        let filled = claim.and_then(|claim| Ok((claim.fill(&self.gpu, &order)?, claim)));
        match filled {
            Ok((placements, claim)) => claim.add(Item::new(order, placements, inbox)),
            Err(error) => {
                if error.kind() == ErrorKind::Gpu {
                    self.outcomes.fail(error);
                }
                drop(inbox.receipt(order.tag));
            }
        }
        setting_up
    }

    /// Sends the open batch, and waits for all that `inbox` is owed. No other thread may be pushing for that inbox.
    pub fn finish(&self, inbox: &Inbox<K::Answer, T>) -> Vec<Delivery<K::Answer, T>> {
        if inbox.is_owed_any() {
            self.slots.close();
        }
        inbox.take_all()
    }

    /// Compiles the first order's kernels side by side, while its batch fills.
    fn compile_ahead(&self, order: &Order<'_, K, T>) {
        if self.is_compiling.swap(true, Relaxed) {
            return;
        }
        let is_needed = |pass: &Pass| order.inputs.iter().filter_map(Input::plan).any(|plan| pass.is_needed_by(plan));
        let mut kernels = order.task.kernels();
        kernels.extend(Pass::ALL.into_iter().filter(is_needed).map(Kernel::Decode));
        for kernel in kernels {
            if !self.gpu.has_pipeline(kernel) {
                // An error shows again where the kernel is used.
                self.threads.spawn(&self.gpu, move |gpu| _ = gpu.guarded(|| Ok(gpu.pipeline(kernel))));
            }
        }
    }
}

impl<K: Task> Feeder<K, ()> {
    /// The answer to one order, or `None` if the device cannot vouch for it.
    pub fn answer(gpu: &Arc<Gpu>, order: Order<'_, K, ()>) -> Result<Option<K::Answer>> {
        let feeder = Self::new(gpu, order.load().uploaded as u64);
        let inbox = Inbox::default();
        feeder.push(&inbox, order, usize::MAX);
        let answer = feeder.finish(&inbox).pop().and_then(|delivery| delivery.answer);
        feeder.failure().cloned().map_or(Ok(answer), Err)
    }
}
