//! A full slot on its way: decoded, handed to its tasks, awaited and answered.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use cpu_time::ThreadTime;
use itertools::Itertools;
use parking_lot::Mutex;

use super::inbox::{Inbox, Receipt};
use super::order::{Order, Placed, Task};
use crate::decode_plan::DecodePlan;
use crate::error::{Error, Result};
use crate::geometry::Strided;
use crate::gpu::commands::{Commands, Results, Submitted};
use crate::gpu::decode::{Converting, Decoding, Encoded, Load};
use crate::gpu::device::{Gpu, Purpose};
use crate::gpu::memory::{DeviceBytes, Window};

/// What a batch cost.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub decoded_bytes: u64,
    /// The processor time of recording it, and of reading its results.
    pub host: Duration,
    /// From when the device was free for it.
    pub device: Duration,
}

/// What the feeder's threads tell its users, besides the answers.
#[derive(Default)]
pub(super) struct Outcomes {
    failure: OnceLock<Error>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    timings: Mutex<Vec<Timing>>,
    last_landing: Mutex<Option<Instant>>,
}

impl Outcomes {
    /// A panic of the feeder's threads goes on in the caller's.
    pub fn failure(&self) -> Option<&Error> {
        if let Some(panic) = self.panic.lock().take() {
            resume_unwind(panic);
        }
        self.failure.get()
    }

    pub fn has_failed(&self) -> bool {
        self.failure.get().is_some() || self.panic.lock().is_some()
    }

    pub fn fail(&self, error: Error) {
        _ = self.failure.set(error);
    }

    pub fn take_timings(&self) -> Vec<Timing> {
        std::mem::take(&mut self.timings.lock())
    }

    fn catch<R>(&self, work: impl FnOnce() -> Result<R>) -> Option<R> {
        match catch_unwind(AssertUnwindSafe(work)) {
            Ok(Ok(result)) => return Some(result),
            Ok(Err(error)) => self.fail(error),
            Err(panic) => *self.panic.lock() = Some(panic),
        }
        None
    }
}

/// An input that is in a slot.
struct Sent {
    /// Into its own bytes, once they are decoded.
    view: Strided,
    plan: Option<DecodePlan>,
    /// What the inputs before it take, and so where its bytes are.
    after: Load,
}

pub(super) struct Item<K: Task, T> {
    task: Arc<K>,
    detail: K::Detail,
    inputs: Vec<Sent>,
    /// Where its bytes end in the slot.
    end: usize,
    receipt: Receipt<K::Answer, T>,
}

impl<K: Task, T> Item<K, T> {
    pub fn new(order: Order<'_, K, T>, placements: Vec<Load>, inbox: &Inbox<K::Answer, T>) -> Self {
        let end = placements[0].uploaded + order.load().uploaded;
        let mut inputs = Vec::new();
        for (input, after) in order.inputs.into_iter().zip(placements) {
            let (view, plan) = input.into_sent();
            inputs.push(Sent { view, plan, after });
        }
        Self { task: order.task, detail: order.detail, inputs, end, receipt: inbox.receipt(order.tag) }
    }

    /// The windows of a batch's addresses are the slot, the decoded bytes and the converted ones.
    fn placed(&self, window_bytes: usize) -> Placed<'_, K::Detail> {
        let view = |(number, input): (usize, &Sent)| {
            let start = match &input.plan {
                None => input.after.uploaded,
                Some(DecodePlan { lookup: None, .. }) => window_bytes + input.after.decoded,
                Some(DecodePlan { lookup: Some(_), .. }) => 2 * window_bytes + input.after.converted,
            };
            input.view.clone().at(start / self.task.cell_bytes(number))
        };
        Placed { views: self.inputs.iter().enumerate().map(view).collect(), detail: &self.detail }
    }

    /// Items with the same one share their dispatches. Those that cannot fail to decode are kept apart.
    fn kind(&self) -> (*const K, bool) {
        (Arc::as_ptr(&self.task), self.encoded().next().is_some())
    }

    fn encoded(&self) -> impl Iterator<Item = Encoded<'_>> {
        self.inputs.iter().filter_map(|input| {
            Some(Encoded { plan: input.plan.as_ref()?, from: input.after.uploaded, to: input.after.decoded })
        })
    }

    fn converting(&self) -> impl Iterator<Item = Converting<'_>> {
        self.inputs.iter().filter_map(|input| {
            let lookup = input.plan.as_ref()?.lookup.as_ref()?;
            Some(Converting { lookup, from: input.after.decoded, to: input.after.converted })
        })
    }
}

fn by_task<K: Task, T>(items: &[Item<K, T>]) -> impl Iterator<Item = &[Item<K, T>]> {
    items.chunk_by(|first, second| first.kind() == second.kind())
}

pub(super) struct Batch<K: Task, T> {
    slot: wgpu::Buffer,
    /// Counts the slot as taken.
    turn: Box<dyn Send>,
    items: Vec<Item<K, T>>,
}

struct Recorded<K: Task> {
    decoding: Decoding,
    decoded_bytes: usize,
    tasks: Vec<K::Recorded>,
}

/// A batch that the device has been given.
pub(super) struct Flight<K: Task, T> {
    batch: Batch<K, T>,
    recorded: Recorded<K>,
    submitted: Submitted,
    recording: Duration,
    sent: Instant,
}

impl<K: Task, T> Batch<K, T> {
    pub fn new(slot: wgpu::Buffer, turn: Box<dyn Send>) -> Self {
        Self { slot, turn, items: Vec::new() }
    }

    pub fn add(&mut self, item: Item<K, T>) {
        self.items.push(item);
    }

    /// `None` if there is nothing to wait for. Its orders are then delivered without an answer.
    #[tracing::instrument(level = "trace", skip_all, fields(orders = self.items.len()))]
    pub fn submit(mut self, gpu: &Gpu, outcomes: &Outcomes) -> Option<Flight<K, T>> {
        if self.items.is_empty() {
            return None;
        }
        self.items.sort_by_key(|item| (item.kind(), item.end));
        let started = ThreadTime::now();
        let (recorded, submitted) = outcomes.catch(|| self.start(gpu))??;
        Some(Flight { batch: self, recorded, submitted, recording: started.elapsed(), sent: Instant::now() })
    }

    /// `None` if the device has no memory for it, and the host can take it over. Later batches are then smaller.
    fn start(&self, gpu: &Gpu) -> Result<Option<(Recorded<K>, Submitted)>> {
        let started = gpu.start(|commands| {
            #[cfg(test)]
            if self.slot.size() > gpu.tuning.most_slot_bytes {
                return Err(gpu.out_of_memory());
            }
            Ok(self.record(commands))
        });
        match started {
            Err(error) if self.items.iter().all(|item| item.encoded().next().is_some()) => {
                gpu.shrink_batches(error, self.slot.size()).map(|()| None)
            }
            started => started.map(Some),
        }
    }

    fn record(&self, commands: &mut Commands<'_>) -> Recorded<K> {
        let encoded = self.items.iter().flat_map(Item::encoded).collect_vec();
        let ends = encoded.iter().map(|chunk| chunk.to + chunk.plan.decoded_bytes.next_multiple_of(16));
        let decoded_bytes = ends.max().unwrap_or(0);
        let uploaded = self.upload(commands);
        let decoded = commands.borrow(Purpose::Storage, decoded_bytes.max(16) as u64);
        let decoding = commands.decode(&uploaded, &encoded, &decoded);

        let window_bytes = commands.gpu.tuning.window_bytes;
        let converted = self.convert(commands, &decoded);
        let cells = DeviceBytes { windows: [uploaded, decoded].into_iter().chain(converted).collect(), window_bytes };
        let mut tasks = Vec::new();
        for items in by_task(&self.items) {
            let orders = items.iter().map(|item| item.placed(window_bytes as usize)).collect_vec();
            tasks.push(items[0].task.record(commands, &cells, &orders));
        }
        Recorded { decoding, decoded_bytes, tasks }
    }

    fn convert(&self, commands: &mut Commands<'_>, decoded: &Window) -> Option<Window> {
        let chunks = self.items.iter().flat_map(Item::converting).collect_vec();
        let bytes = chunks.iter().map(|chunk| chunk.to + chunk.lookup.converted_bytes().next_multiple_of(16)).max()?;
        let converted = commands.borrow(Purpose::Storage, bytes as u64);
        commands.convert(decoded, &chunks, &converted);
        Some(converted)
    }

    fn upload(&self, commands: &mut Commands<'_>) -> Window {
        let bytes = self.items.iter().map(|item| item.end).max().unwrap_or(16) as u64;
        commands.hand_over(self.slot.clone());
        if commands.gpu.tuning.direct_upload {
            return Window::of(&self.slot, bytes);
        }
        let copy = commands.borrow(Purpose::Storage, bytes);
        commands.encoder.copy_buffer_to_buffer(&self.slot, 0, &copy.buffer, 0, bytes);
        copy
    }

    /// One for each item, and `None` where an input did not decode.
    fn answers(&self, gpu: &Gpu, recorded: Recorded<K>, results: &Results) -> Result<Vec<Option<K::Answer>>> {
        let mut sound = recorded.decoding.sound(gpu, results).into_iter();
        let mut answers = Vec::new();
        for (items, recorded) in by_task(&self.items).zip(recorded.tasks) {
            let mut decoded = Vec::new();
            for item in items {
                let own = sound.by_ref().take(item.encoded().count()).collect_vec();
                decoded.push(!own.contains(&false));
            }
            let task = &items[0].task;
            if task.pools_orders() && decoded.contains(&false) {
                answers.extend(items.iter().map(|_| None));
                continue;
            }
            for (answer, is_decoded) in task.answers(recorded, results)?.into_iter().zip(decoded) {
                answers.push(is_decoded.then_some(answer));
            }
        }
        Ok(answers)
    }
}

impl<K: Task, T> Flight<K, T> {
    /// Waits for the device, and delivers the orders.
    pub fn land(self, gpu: &Gpu, outcomes: &Outcomes) {
        let Self { batch, recorded, submitted, recording, sent } = self;
        let decoded_bytes = recorded.decoded_bytes as u64;
        let Some(results) = outcomes.catch(|| gpu.wait(submitted)) else { return };
        let landed = Instant::now();
        let reading = ThreadTime::now();
        let Some(answers) = outcomes.catch(|| batch.answers(gpu, recorded, &results)) else { return };

        let free_since = outcomes.last_landing.lock().replace(landed).map_or(sent, |last| last.max(sent));
        let timing = Timing { decoded_bytes, host: recording + reading.elapsed(), device: landed - free_since };
        outcomes.timings.lock().push(timing);
        // Whoever has its last answer finds the feeder idle.
        drop(batch.turn);
        for (item, answer) in batch.items.into_iter().zip(answers) {
            if let Some(answer) = answer {
                let decoded_inputs = item.encoded().count() as u64;
                item.receipt.answer(answer, decoded_inputs);
            }
        }
    }
}
