//! Reducing the chunks of a job, from many threads, on whichever backend applies.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::Balancer;
use crate::decode_plan::DecodePlan;
use crate::element::Question;
use crate::error::Result;
use crate::geometry::Strided;
use crate::gpu::{Pipeline, Reduced, STEP_RECORD_BYTES};

/// The caller's tag, and whether the device decodes the chunk.
type Tagged<T> = (T, bool);

/// Offers chunks to the device, which answers later, through [`Self::collect`], under the chunk's tag.
pub(crate) struct Reducer<'a, T: Send + 'static> {
    pipeline: OnceLock<Pipeline<Tagged<T>>>,
    pub balancer: Balancer<'a>,
    most_bytes: u64,
}

impl<'a, T: Send + 'static> Reducer<'a, T> {
    /// `most_bytes` bounds the cells of the whole job.
    pub fn new(balancer: Balancer<'a>, most_bytes: u64) -> Self {
        Self { pipeline: OnceLock::new(), balancer, most_bytes }
    }

    fn pipeline(&self) -> Option<&Pipeline<Tagged<T>>> {
        let gpu = self.balancer.device()?;
        Some(self.pipeline.get_or_init(|| Pipeline::new(gpu, self.most_bytes)))
    }

    /// Whether cells that the host holds go to the device. Under `auto` never: it reduces them faster than it could upload them.
    pub fn takes_cells(&self) -> bool {
        self.balancer.backends.copier().is_some()
    }

    /// True if the device has taken the cells.
    pub fn offer_cells(&self, question: &Arc<Question>, bytes: &[u8], view: &Strided, tag: impl FnOnce() -> T) -> bool {
        let pipeline = if self.takes_cells() && suits_device(question, view) { self.pipeline() } else { None };
        pipeline.map(|pipeline| pipeline.push_cells((tag(), false), question, bytes, view)).is_some()
    }

    /// True if the device has taken the chunk to decode it. `plan` is only asked for if it might.
    pub fn offer_encoded(
        &self,
        question: &Arc<Question>,
        encoded: &[u8],
        view: &Strided,
        plan: impl FnOnce() -> Option<DecodePlan>,
        tag: impl FnOnce() -> T,
    ) -> bool {
        let (Some(pipeline), true) = (self.pipeline(), suits_device(question, view)) else { return false };
        let (mut batch_limit, has_room) = (usize::MAX, pipeline.has_room());
        if self.balancer.is_auto() {
            // While the device is busy, this thread is better used decoding.
            let balance = self.balancer.balance.lock();
            if !has_room && !balance.is_worth_waiting((view.cells() * question.judge.data_type.size()) as u64) {
                return false;
            }
            batch_limit = balance.batch_limit();
        }
        let started = Instant::now();
        let Some(plan) = plan().filter(|plan| pipeline.can_decode(encoded.len(), plan)) else { return false };
        let decoded_bytes = plan.decoded_bytes as u64;
        pipeline.push_encoded((tag(), true), question, encoded, plan, view, batch_limit);
        // Time spent waiting for a slot is the device's, not the host's.
        if has_room {
            self.balancer.balance.lock().fed(decoded_bytes, started.elapsed());
        }
        true
    }

    /// What the device has finished. A chunk without a summary is for the host to judge.
    pub fn collect(&self) -> Result<Vec<Reduced<T>>> {
        let Some(pipeline) = self.pipeline.get() else { return Ok(Vec::new()) };
        // In this order, since a failure is set before its chunks are delivered.
        let (delivered, timings) = pipeline.take_delivered();
        pipeline.failure().map_or(Ok(()), |error| self.balancer.failed(error))?;
        for timing in timings {
            let mut balance = self.balancer.balance.lock();
            balance.landed(timing);
            self.balancer.judge(&balance);
        }
        let count = |((tag, decoded), summary): Reduced<Tagged<T>>| {
            if summary.is_some() {
                self.balancer.meter.chunks_reduced_on_gpu.add(1);
                self.balancer.meter.chunks_decoded_on_gpu.add(decoded.into());
            }
            (tag, summary)
        };
        Ok(delivered.into_iter().map(count).collect())
    }

    /// Waits for the rest. No other thread may be offering.
    pub fn finish(&self) -> Result<Vec<Reduced<T>>> {
        self.pipeline.get().inspect(|pipeline| pipeline.finish());
        self.collect()
    }
}

/// Steps of a few cells each would bring back more than went up.
fn suits_device(question: &Question, view: &Strided) -> bool {
    let steps = question.measures.steps.map_or(0, |axis| view.shape[axis] as usize);
    steps * STEP_RECORD_BYTES <= 4096.max(view.cells() * question.judge.data_type.size())
}
