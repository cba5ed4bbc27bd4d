//! The mapped buffers that readers fill, and who may write where in them.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use cpu_time::ThreadTime;
use parking_lot::{Condvar, Mutex};

use super::batch::{Batch, Item};
use super::order::{Order, Task};
use crate::error::Result;
use crate::gpu::decode::Load;
use crate::gpu::device::{Gpu, Purpose, lost};

/// One being filled, and three in flight.
pub(super) const SLOTS: usize = 4;

pub(super) struct Slots<K: Task, T> {
    gpu: Arc<Gpu>,
    pub bytes: usize,
    /// Locked before `free`, and held while waiting for that, since nobody can claim anything meanwhile.
    open: Mutex<Option<Open<K, T>>>,
    free: Arc<Free>,
    to_submit: mpsc::Sender<Batch<K, T>>,
}

struct Open<K: Task, T> {
    filling: Arc<Filling<K, T>>,
    /// All that has been promised of it.
    promised: Load,
}

/// Shared by the threads that write into a slot. The last to let go sends it.
struct Filling<K: Task, T> {
    slot: wgpu::Buffer,
    batch: Mutex<Option<Batch<K, T>>>,
    to_submit: mpsc::Sender<Batch<K, T>>,
}

impl<K: Task, T> Drop for Filling<K, T> {
    fn drop(&mut self) {
        if let Some(batch) = self.batch.get_mut().take() {
            _ = self.to_submit.send(batch);
        }
    }
}

struct Free {
    count: Mutex<usize>,
    raised: Condvar,
}

impl Free {
    /// Waits for one. What it returns frees that again when it is dropped.
    fn take(self: &Arc<Self>) -> Box<dyn Send> {
        struct Taken(Arc<Free>);

        impl Drop for Taken {
            fn drop(&mut self) {
                *self.0.count.lock() += 1;
                self.0.raised.notify_one();
            }
        }

        let mut count = self.count.lock();
        self.raised.wait_while(&mut count, |count| *count == 0);
        *count -= 1;
        Box::new(Taken(self.clone()))
    }
}

/// The right to write a range of a slot.
pub(super) struct Claim<K: Task, T> {
    filling: Arc<Filling<K, T>>,
    /// What the orders before it take.
    after: Load,
}

impl<K: Task, T> Slots<K, T> {
    pub fn new(gpu: &Arc<Gpu>, bytes: usize, to_submit: mpsc::Sender<Batch<K, T>>) -> Self {
        let free = Arc::new(Free { count: Mutex::new(SLOTS), raised: Condvar::new() });
        Self { gpu: gpu.clone(), bytes, open: Mutex::new(None), free, to_submit }
    }

    pub fn has_free(&self) -> bool {
        *self.free.count.lock() > 0
    }

    pub fn are_all_free(&self) -> bool {
        *self.free.count.lock() == SLOTS
    }

    pub fn holds(&self, load: Load) -> bool {
        load.uploaded <= self.bytes && load.fits(&self.gpu)
    }

    /// Less than `bytes` once the device has run out of memory.
    pub fn present_bytes(&self) -> usize {
        self.bytes.min(self.gpu.batch_bytes() as usize)
    }

    /// Finds room in the open batch, or opens another once a slot is free.
    pub fn claim(&self, load: Load, batch_limit: usize, setting_up: &mut Duration) -> Result<Claim<K, T>> {
        let mut open = self.open.lock();
        let has_room = |open: &Open<K, T>| self.holds(open.promised + load) && open.promised.decoded < batch_limit;
        let Open { filling, promised } = match open.take().filter(has_room) {
            Some(open) => open,
            None => {
                let started = ThreadTime::now();
                let next = self.open_next(load)?;
                *setting_up = started.elapsed();
                next
            }
        };
        *open = Some(Open { filling: filling.clone(), promised: promised + load });
        Ok(Claim { filling, after: promised })
    }

    /// For a load that may have been admitted before the batches shrank.
    fn new_slot(&self, load: Load) -> Result<wgpu::Buffer> {
        loop {
            let bytes = self.present_bytes().max(load.uploaded) as u64;
            match self.gpu.guarded(|| Ok(self.gpu.take(Purpose::Upload, bytes))) {
                Err(error) if bytes > load.uploaded as u64 => self.gpu.shrink_batches(error, bytes)?,
                outcome => return outcome,
            }
        }
    }

    fn open_next(&self, load: Load) -> Result<Open<K, T>> {
        let turn = self.free.take();
        let slot = self.new_slot(load)?;
        let batch = Mutex::new(Some(Batch::new(slot.clone(), turn)));
        let filling = Arc::new(Filling { slot, batch, to_submit: self.to_submit.clone() });
        Ok(Open { filling, promised: Load::default() })
    }

    /// The open batch leaves as soon as nobody writes into it.
    pub fn close(&self) {
        *self.open.lock() = None;
    }
}

impl<K: Task, T> Drop for Slots<K, T> {
    fn drop(&mut self) {
        if let Some(open) = self.open.get_mut() {
            *open.filling.batch.lock() = None;
        }
    }
}

impl<K: Task, T> Claim<K, T> {
    /// Writes an order's inputs. Returns for each what those before it take of the batch, and so where it is.
    pub fn fill(&self, gpu: &Gpu, order: &Order<'_, K, T>) -> Result<Vec<Load>> {
        #[cfg(test)]
        let _in_use = gpu.in_use.read_recursive();
        let mut placements = Vec::new();
        let mut before = self.after;
        for (number, input) in order.inputs.iter().enumerate() {
            let cell_bytes = order.task.cell_bytes(number);
            let after = before + input.load(cell_bytes);
            let range = before.uploaded as u64..after.uploaded as u64;
            let mut mapped = gpu.guarded(|| self.filling.slot.get_mapped_range_mut(range).map_err(lost))?;
            let mut own = mapped.slice(..input.uploaded_bytes(cell_bytes));
            // SAFETY: `mapped` keeps these initialised bytes alive and to this thread. They may be write-combining
            // memory, where loads are slow and atomics unsound, and `Input::write` uses neither.
            input.write(cell_bytes, unsafe { own.as_raw_ptr().as_mut() })?;
            placements.push(before);
            before = after;
        }
        Ok(placements)
    }

    pub fn add(self, item: Item<K, T>) {
        if let Some(batch) = &mut *self.filling.batch.lock() {
            batch.add(item);
        }
    }
}
