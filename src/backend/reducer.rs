//! Reducing the chunks of one array, from many threads, on whichever backend applies.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use super::auto::Choice;
use super::{Backend, Engine, Workload};
use crate::cpu;
use crate::element::{Depth, Judge, Lz4Layout, Summary};
use crate::error::Result;
use crate::geometry::Strided;
use crate::gpu::{AdapterKind, Reduced, Uploads};
use crate::work::{Counter, Meter};

/// The caller's tag, and whether the device decodes the chunk.
type Tagged<T> = (T, bool);

/// The CPU answers at once. The device answers later, through [`Self::collect`], under the chunk's tag.
pub(crate) struct Reducer<'a, T> {
    engine: &'a Engine,
    meter: &'a Meter,
    judge: &'a Judge,
    depth: Depth,
    workload: Workload,
    host_bytes: Counter,
    /// Unset while `auto` is undecided.
    uploads: OnceLock<Option<Uploads<'a, Tagged<T>>>>,
}

impl<'a, T> Reducer<'a, T> {
    pub fn new(engine: &'a Engine, meter: &'a Meter, judge: &'a Judge, depth: Depth, workload: Workload) -> Self {
        Self { engine, meter, judge, depth, workload, host_bytes: Counter::default(), uploads: OnceLock::new() }
    }

    /// The summary, unless the cells went to the device.
    pub fn reduce(&self, bytes: &[u8], view: &Strided, tag: impl FnOnce() -> T) -> Option<Summary> {
        // Under `auto`, cells that the host has decoded stay there.
        let uploads = self.uploads().filter(|_| self.engine.backend == Backend::Gpu || self.is_eager());
        let Some(uploads) = uploads else {
            self.host_bytes.add((view.cells() * self.judge.data_type.size()) as u64);
            return Some(cpu::reduce(bytes, view, self.judge, self.depth));
        };
        uploads.push_cells((tag(), false), bytes, view);
        None
    }

    /// Sends a chunk to be decoded on the device, if there is one and it can. `layout` is only asked for then.
    pub fn try_encoded(
        &self,
        encoded: &[u8],
        view: &Strided,
        layout: impl FnOnce() -> Option<Lz4Layout>,
        tag: impl FnOnce() -> T,
    ) -> bool {
        let Some(uploads) = self.uploads() else { return false };
        let Some(layout) = layout().filter(|layout| uploads.can_decode(encoded.len(), layout)) else { return false };
        uploads.push_lz4((tag(), true), encoded, layout, view);
        true
    }

    /// What the device has finished. A chunk without a summary is for the host to judge.
    pub fn collect(&self) -> Result<Vec<Reduced<T>>> {
        let Some(Some(uploads)) = self.uploads.get() else { return Ok(Vec::new()) };
        // In this order, since a failure is set before its chunks are delivered.
        let delivered = uploads.take_delivered();
        match uploads.failure() {
            Some(error) if self.engine.backend == Backend::Gpu => return Err(error.clone()),
            Some(error) if !self.engine.abandoned.swap(true, Relaxed) => {
                self.meter.warn(format!("{error}; finishing on the CPU"))
            }
            _ => {}
        }
        let count = |((tag, decoded), summary): Reduced<Tagged<T>>| {
            if summary.is_some() {
                self.meter.chunks_reduced_on_gpu.add(1);
                self.meter.chunks_decoded_on_gpu.add(decoded.into());
            }
            (tag, summary)
        };
        Ok(delivered.into_iter().map(count).collect())
    }

    /// Waits for the rest. No other thread may be reducing.
    pub fn finish(&self) -> Result<Vec<Reduced<T>>> {
        if let Some(Some(uploads)) = self.uploads.get() {
            uploads.finish();
        }
        self.collect()
    }

    fn uploads(&self) -> Option<&Uploads<'a, Tagged<T>>> {
        let decided = match self.uploads.get() {
            Some(decided) => decided,
            None => match self.choose() {
                Choice::NotYet => return None,
                choice => self.uploads.get_or_init(|| self.act_on(&choice)),
            },
        };
        decided.as_ref().filter(|_| !self.engine.is_abandoned())
    }

    fn choose(&self) -> Choice {
        match self.engine.backend {
            Backend::Cpu => Choice::Host("asked for"),
            Backend::Auto if self.engine.is_abandoned() => Choice::Host("the device failed earlier"),
            Backend::Auto if !self.is_eager() => {
                self.workload.choose(self.host_bytes.get(), self.engine.open_device().is_some())
            }
            _ => Choice::Device,
        }
    }

    fn act_on(&self, choice: &Choice) -> Option<Uploads<'a, Tagged<T>>> {
        let device = match choice {
            Choice::Host(reason) => Err(reason.to_string()),
            _ => self.engine.device().map_err(|error| error.to_string()).and_then(|gpu| {
                // The estimate of a device's rate is for a card with its own memory.
                let is_fast =
                    self.engine.backend == Backend::Gpu || self.is_eager() || gpu.adapter.kind == AdapterKind::Discrete;
                if is_fast { Ok(gpu) } else { Err(format!("{} is not a discrete card", gpu.adapter.name)) }
            }),
        };
        let mut recorded = self.meter.choice.lock();
        match device {
            Ok(gpu) => {
                *recorded = Some("enough Blosc-LZ4 to repay decoding it on the device".into());
                Some(Uploads::new(gpu, self.judge, self.depth, self.workload.most_bytes))
            }
            Err(reason) => {
                recorded.get_or_insert(reason);
                None
            }
        }
    }

    fn is_eager(&self) -> bool {
        #[cfg(test)]
        return self.engine.eager;
        #[cfg(not(test))]
        false
    }
}
