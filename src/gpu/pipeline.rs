//! Reducing a stream of chunks from many threads: they fill one batch while the device works on others.
//!
//! A thread claims a range of a mapped slot and copies its chunk there. Whoever lets go of a full batch last starts
//! a thread that submits it and waits for it, so no reader ever waits for the device itself, only for a free slot.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use itertools::Itertools;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::bytes::Window;
use super::decode::{Encoded, Load};
use super::device::Purpose;
use super::{Commands, DeviceBytes, Gpu};
use crate::decode_plan::DecodePlan;
use crate::element::{Question, Summary};
use crate::error::{Error, Result};
use crate::geometry::{Strided, slabs};

/// One being filled, and three in flight.
const SLOTS: usize = 4;

/// A chunk's tag and its summary. `None` means that the device could not vouch for it, so the host must judge it.
pub(crate) type Reduced<T> = (T, Option<Summary>);

/// Shared by the parts of one chunk. Whoever lets go of it last delivers it.
type Ticket<T> = Arc<Mutex<Reduced<T>>>;

/// What a batch cost.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub decoded_bytes: u64,
    /// Recording it, and reading its results.
    pub host: Duration,
    /// From when the device was free for it.
    pub device: Duration,
}

struct Item<T> {
    ticket: Ticket<T>,
    question: Arc<Question>,
    /// Into its own bytes, once they are decoded.
    view: Strided,
    /// Where the view starts in its chunk.
    origin: Vec<u64>,
    plan: Option<DecodePlan>,
    /// What the items before it take, and so where its bytes are.
    after: Load,
    /// Where they end in the slot.
    end: usize,
}

/// Shared by the threads that write into it.
struct Batch<T> {
    slot: wgpu::Buffer,
    items: Mutex<Vec<Item<T>>>,
}

struct State<T> {
    /// With all that has been promised of it.
    open: Option<(Arc<Batch<T>>, Load)>,
    slots_taken: usize,
    delivered: Vec<Reduced<T>>,
    timings: Vec<Timing>,
    last_landing: Instant,
    panic: Option<Box<dyn Any + Send>>,
}

struct Shared<T> {
    gpu: Arc<Gpu>,
    slot_bytes: usize,
    state: Mutex<State<T>>,
    /// Told of each slot that is freed or opened.
    changed: Condvar,
    failure: OnceLock<Error>,
}

pub(crate) struct Pipeline<T: Send + 'static>(Arc<Shared<T>>);

impl<T: Send + 'static> Pipeline<T> {
    /// `most_bytes` bounds what will be pushed, so that a small job gets small buffers.
    pub fn new(gpu: &Arc<Gpu>, most_bytes: u64) -> Self {
        let slot_bytes = gpu.tuning.batch_bytes.min(most_bytes.saturating_mul(2).max(1 << 16)).next_power_of_two();
        let (delivered, timings, last_landing) = (Vec::new(), Vec::new(), Instant::now());
        Self(Arc::new(Shared {
            gpu: gpu.clone(),
            slot_bytes: slot_bytes as usize,
            state: Mutex::new(State { open: None, slots_taken: 0, delivered, timings, last_landing, panic: None }),
            changed: Condvar::new(),
            failure: OnceLock::new(),
        }))
    }

    /// Why the device cannot go on. Every chunk is still delivered, without a summary.
    pub fn failure(&self) -> Option<&Error> {
        self.0.failure.get()
    }

    /// The chunks and the batches that are done since the last call.
    pub fn take_delivered(&self) -> (Vec<Reduced<T>>, Vec<Timing>) {
        let mut state = self.0.state.lock();
        if let Some(panic) = state.panic.take() {
            resume_unwind(panic);
        }
        (std::mem::take(&mut state.delivered), std::mem::take(&mut state.timings))
    }

    /// Whether a push can be expected not to wait.
    pub fn has_room(&self) -> bool {
        self.0.state.lock().slots_taken < SLOTS
    }

    /// Sends the cells of `view`, split if they are more than a batch holds. Overhang stays behind.
    pub fn push_cells(&self, tag: T, question: &Arc<Question>, bytes: &[u8], view: &Strided) {
        let cell_bytes = question.judge.data_type.size();
        let ticket = Arc::new(Mutex::new((tag, Some(Summary::NOTHING))));
        for slab in slabs(&view.shape, (self.0.slot_bytes / cell_bytes) as u64) {
            let part = view.window(&slab);
            let (run_cells, starts) = part.rows().0.runs();
            let runs = starts.map(|start| &bytes[start * cell_bytes..][..run_cells * cell_bytes]);
            let item = Item::new(&ticket, question, part.packed(), slab.start(), None);
            self.push(item, part.cells() * cell_bytes, runs, usize::MAX);
        }
        self.0.release(ticket);
    }

    /// Whether a chunk can go to [`Self::push_encoded`].
    pub fn can_decode(&self, encoded_bytes: usize, plan: &DecodePlan) -> bool {
        let load = Load::of(encoded_bytes, Some(plan));
        self.0.gpu.tuning.decodes && load.uploaded <= self.0.slot_bytes && load.fits(&self.0.gpu.tuning)
    }

    /// Sends compressed bytes. `view` is into what they decode to. A batch is full at `batch_limit` decoded bytes.
    pub fn push_encoded(
        &self,
        tag: T,
        question: &Arc<Question>,
        encoded: &[u8],
        plan: DecodePlan,
        view: &Strided,
        batch_limit: usize,
    ) {
        let ticket = Arc::new(Mutex::new((tag, Some(Summary::NOTHING))));
        let item = Item::new(&ticket, question, view.clone(), vec![0; view.shape.len()], Some(plan));
        self.push(item, encoded.len(), [encoded].into_iter(), batch_limit);
        self.0.release(ticket);
    }

    /// Waits for everything. No other thread may be pushing.
    pub fn finish(&self) {
        let open = self.0.state.lock().open.take();
        open.into_iter().for_each(|(batch, _)| self.let_go(batch));
        self.0.changed.wait_while(&mut self.0.state.lock(), |state| state.slots_taken > 0);
    }

    fn push<'b>(&self, mut item: Item<T>, bytes: usize, runs: impl Iterator<Item = &'b [u8]>, batch_limit: usize) {
        let (batch, after) = match self.claim(Load::of(bytes, item.plan.as_ref()), batch_limit) {
            Ok(claimed) => claimed,
            Err(error) => return self.0.fail(error, [item]),
        };
        (item.after, item.end) = (after, after.uploaded + bytes.next_multiple_of(16));
        let gpu = &self.0.gpu;
        match gpu.guarded(|| gpu.fill(&batch.slot, after.uploaded as u64, bytes, runs)) {
            Ok(()) => batch.items.lock().push(item),
            Err(error) => self.0.fail(error, [item]),
        }
        self.let_go(batch);
    }

    /// Finds room in the open batch, or opens another once a slot is free. Waiting for one gives up the lock.
    fn claim(&self, load: Load, batch_limit: usize) -> Result<(Arc<Batch<T>>, Load)> {
        let Shared { gpu, slot_bytes, state, changed, failure } = &*self.0;
        let mut state = state.lock();
        loop {
            failure.get().cloned().map_or(Ok(()), Err)?;
            match state.open.take() {
                Some((batch, used)) => {
                    let both = used.and(load);
                    let has_room = both.uploaded <= *slot_bytes && both.fits(&gpu.tuning) && used.decoded < batch_limit;
                    if has_room || used.uploaded == 0 {
                        state.open = Some((batch.clone(), both));
                        return Ok((batch, used));
                    }
                    MutexGuard::unlocked(&mut state, || self.let_go(batch));
                }
                None if state.slots_taken < SLOTS => {
                    let slot = gpu.guarded(|| Ok(gpu.take(Purpose::Upload, *slot_bytes as u64)))?;
                    state.slots_taken += 1;
                    state.open = Some((Arc::new(Batch { slot, items: Mutex::default() }), Load::default()));
                    changed.notify_all();
                }
                None => changed.wait(&mut state),
            }
        }
    }

    fn let_go(&self, batch: Arc<Batch<T>>) {
        let Some(Batch { slot, items }) = Arc::into_inner(batch) else { return };
        let shared = self.0.clone();
        std::thread::spawn(move || {
            let panic = catch_unwind(AssertUnwindSafe(|| shared.fly(slot, items.into_inner()))).err();
            let mut state = shared.state.lock();
            state.panic = state.panic.take().or(panic);
            state.slots_taken -= 1;
            shared.changed.notify_all();
        });
    }
}

impl<T: Send + 'static> Drop for Pipeline<T> {
    /// A job that ends early leaves its open batch unsent, but no thread at work on the device.
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.slots_taken -= usize::from(state.open.take().is_some());
        if !std::thread::panicking() {
            self.0.changed.wait_while(&mut state, |state| state.slots_taken > 0);
        }
    }
}

impl<T> Item<T> {
    fn new(
        ticket: &Ticket<T>,
        question: &Arc<Question>,
        view: Strided,
        origin: Vec<u64>,
        plan: Option<DecodePlan>,
    ) -> Self {
        Self { ticket: ticket.clone(), question: question.clone(), view, origin, plan, after: Load::default(), end: 0 }
    }

    /// Items with the same one share a dispatch.
    fn kind(&self) -> (bool, *const Question) {
        (self.plan.is_some(), Arc::as_ptr(&self.question))
    }

    /// Where its cells are in the slot, or in the decoded bytes of its batch.
    fn cells(&self) -> Strided {
        let start = if self.plan.is_some() { self.after.decoded } else { self.after.uploaded };
        self.view.clone().at(start / self.question.judge.data_type.size())
    }
}

impl<T> Shared<T> {
    /// Submits a batch, waits for it and delivers its chunks.
    fn fly(&self, slot: wgpu::Buffer, mut items: Vec<Item<T>>) {
        items.sort_by_key(|item| (item.kind(), item.after.uploaded));
        match self.reduce(slot, &items) {
            Ok(summaries) => items.into_iter().zip(summaries).for_each(|(item, summary)| self.settle(item, summary)),
            Err(error) => self.fail(error, items),
        }
    }

    fn reduce(&self, slot: wgpu::Buffer, items: &[Item<T>]) -> Result<Vec<Option<Summary>>> {
        let (gpu, started) = (&self.gpu, Instant::now());
        let encoded: Vec<_> = items
            .iter()
            .filter_map(|item| {
                Some(Encoded { plan: item.plan.as_ref()?, from: item.after.uploaded, to: item.after.decoded })
            })
            .sorted_by_key(|chunk| chunk.to)
            .collect();
        let decoded_bytes = encoded.last().map_or(0, |last| last.to + last.plan.decoded_bytes.next_multiple_of(16));
        let kinds = || items.chunk_by(|a, b| a.kind() == b.kind());
        let ((decoding, reductions), submitted) = gpu.start(|commands| {
            let input = self.on_device(commands, slot, items);
            let decoded = commands.scratch(decoded_bytes);
            let decoding = commands.decode(&input, &encoded, &decoded);
            let uploaded = DeviceBytes { windows: vec![input], window_bytes: gpu.tuning.window_bytes };
            let reduce = |same: &[Item<T>]| {
                let (Question { judge, measures }, views) =
                    (&*same[0].question, same.iter().map(Item::cells).collect_vec());
                commands.reduce(if same[0].plan.is_some() { &decoded } else { &uploaded }, &views, judge, *measures)
            };
            Ok((decoding, kinds().map(reduce).collect_vec()))
        })?;
        let sent = Instant::now();
        let results = gpu.wait(submitted)?;
        let landed = Instant::now();

        let sound = decoding.sound(&results);
        let is_sound =
            |item: &Item<T>| item.plan.is_none() || sound[encoded.partition_point(|it| it.to < item.after.decoded)];
        let mut summaries = Vec::with_capacity(items.len());
        for (same, reduction) in kinds().zip(reductions) {
            let found = reduction.summaries(&results, &same[0].question.judge)?;
            summaries.extend(same.iter().zip(found).map(|(item, summary)| is_sound(item).then_some(summary)));
        }
        let mut state = self.state.lock();
        let device = landed.saturating_duration_since(std::mem::replace(&mut state.last_landing, landed).max(sent));
        state.timings.push(Timing {
            decoded_bytes: decoded_bytes as u64,
            host: sent - started + landed.elapsed(),
            device,
        });
        Ok(summaries)
    }

    fn on_device(&self, commands: &mut Commands<'_>, slot: wgpu::Buffer, items: &[Item<T>]) -> Window {
        let bytes = items.iter().map(|item| item.end).max().unwrap_or(16) as u64;
        commands.hand_over(slot.clone());
        if self.gpu.tuning.direct_upload {
            return Window::of(&slot, bytes);
        }
        let copy = commands.borrow(Purpose::Storage, bytes);
        commands.encoder.copy_buffer_to_buffer(&slot, 0, &copy.buffer, 0, bytes);
        copy
    }

    fn fail(&self, error: Error, items: impl IntoIterator<Item = Item<T>>) {
        _ = self.failure.set(error);
        items.into_iter().for_each(|item| self.settle(item, None));
    }

    fn settle(&self, Item { ticket, origin, .. }: Item<T>, part: Option<Summary>) {
        {
            let whole = &mut ticket.lock().1;
            *whole = [whole.take(), part.map(|summary| summary.shifted(&origin))].into_iter().collect();
        }
        self.release(ticket);
    }

    fn release(&self, ticket: Ticket<T>) {
        if let Some(reduced) = Arc::into_inner(ticket) {
            self.state.lock().delivered.push(reduced.into_inner());
        }
    }
}
