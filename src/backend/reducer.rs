//! Reducing the chunks of a job on the device, from many threads.

use std::sync::Arc;

use parking_lot::Mutex;

use super::balancer::Balancer;
use super::offload::{Admission, Offload};
use crate::decode_plan::{DecodePlan, EncodedBytes};
use crate::element::{Question, Summary};
use crate::error::Result;
use crate::geometry::{Strided, slabs};
use crate::gpu::{Delivery, Inbox, Input, Order, bytes_per_step};

pub(crate) struct Reduced<T> {
    pub tag: T,
    /// `None` means that the device could not vouch for the chunk, so the host must judge it.
    pub summary: Option<Summary>,
}

/// A chunk on the device. One that is larger than a slot goes in several parts.
struct Whole<T> {
    reduced: Option<Reduced<T>>,
    parts_left: usize,
}

pub(crate) struct Part<T> {
    whole: Arc<Mutex<Whole<T>>>,
    /// Where it starts in its chunk.
    origin: Vec<u64>,
}

fn whole<T>(tag: T, parts_left: usize) -> Arc<Mutex<Whole<T>>> {
    Arc::new(Mutex::new(Whole { reduced: Some(Reduced { tag, summary: Some(Summary::NOTHING) }), parts_left }))
}

/// Offers chunks to the device, which answers later, through [`Self::collect`], under the chunk's tag.
pub(crate) struct Reducer<'a, T: Send + 'static> {
    pub offload: Offload<'a, Question, Part<T>>,
    inbox: Inbox<Summary, Part<T>>,
}

/// Leave to send one chunk.
pub(crate) struct Offer<'a, T: Send + 'static> {
    admission: Admission<'a, Question, Part<T>>,
    inbox: &'a Inbox<Summary, Part<T>>,
    question: &'a Arc<Question>,
    view: &'a Strided,
    origin: &'a [u64],
}

impl<'a, T: Send + 'static> Reducer<'a, T> {
    /// `most_bytes` bounds the cells of the whole job.
    pub fn new(balancer: Balancer<'a>, most_bytes: u64) -> Self {
        Self { offload: Offload::new(balancer, most_bytes), inbox: Inbox::default() }
    }

    /// `None` if the host should reduce the cells of `view` itself. They start at `origin` in their array.
    pub fn offer<'o>(
        &'o self,
        question: &'o Arc<Question>,
        view: &'o Strided,
        origin: &'o [u64],
    ) -> Option<Offer<'o, T>> {
        let bytes = view.cells() * question.judge.data_type.size();
        // Steps of a few cells each would bring back more than went up.
        let steps = question.measures.steps.map_or(0, |axis| view.shape[axis] as usize);
        if steps * bytes_per_step(question) > bytes.max(if question.has_own_passes() { 32 << 10 } else { 4 << 10 }) {
            return None;
        }
        Some(Offer { admission: self.offload.admit(bytes as u64)?, inbox: &self.inbox, question, view, origin })
    }

    /// Like [`Self::offer`] and [`Offer::send_cells`] in one. True if the device has taken them.
    pub fn offer_cells(
        &self,
        question: &Arc<Question>,
        bytes: &[u8],
        view: &Strided,
        origin: &[u64],
        tag: impl FnOnce() -> T,
    ) -> Result<bool> {
        let offer = if self.offload.takes_cells() { self.offer(question, view, origin) } else { None };
        let Some(offer) = offer else { return Ok(false) };
        offer.send_cells(bytes, tag())?;
        Ok(true)
    }

    /// What the device has finished.
    pub fn collect(&self) -> Result<Vec<Reduced<T>>> {
        Ok(self.join(self.offload.collect(&self.inbox)?))
    }

    /// Waits for the rest. No other thread may be offering.
    pub fn finish(&self) -> Result<Vec<Reduced<T>>> {
        Ok(self.join(self.offload.finish(&self.inbox)?))
    }

    /// The chunks that these parts complete.
    fn join(&self, parts: Vec<Delivery<Summary, Part<T>>>) -> Vec<Reduced<T>> {
        let mut complete = Vec::new();
        for Delivery { tag: part, answer, .. } in parts {
            let mut whole = part.whole.lock();
            let Some(reduced) = &mut whole.reduced else { continue };
            match (&mut reduced.summary, answer) {
                (Some(summary), Some(answer)) => summary.merge(answer.shifted(&part.origin)),
                _ => reduced.summary = None,
            }
            whole.parts_left -= 1;
            if whole.parts_left == 0 {
                complete.extend(whole.reduced.take());
            }
        }
        let vouched = complete.iter().filter(|reduced| reduced.summary.is_some()).count();
        self.offload.balancer.meter.chunks_reduced_on_gpu.add(vouched as u64);
        complete
    }
}

impl<T: Send + 'static> Offer<'_, T> {
    fn order<'i>(&self, input: Input<'i>, part: Part<T>) -> Order<'i, Question, Part<T>> {
        let detail = self.origin.iter().zip(&part.origin).map(|(start, along)| start + along).collect();
        Order { task: self.question.clone(), inputs: vec![input], detail, tag: part }
    }

    fn send_cells(self, bytes: &[u8], tag: T) -> Result<()> {
        let most_cells = self.admission.feeder.most_cells(1, self.question.judge.data_type.size());
        let slabs: Vec<_> = slabs(&self.view.shape, most_cells).collect();
        let whole = whole(tag, slabs.len());
        for slab in slabs {
            let input = Input::Cells { bytes, view: self.view.window(&slab) };
            self.admission.send(self.inbox, self.order(input, Part { whole: whole.clone(), origin: slab.start() }))?;
        }
        Ok(())
    }

    /// False if the chunk is too large for the device to decode.
    pub fn send_encoded(self, bytes: &dyn EncodedBytes, plan: DecodePlan, tag: T) -> Result<bool> {
        let input = Input::Encoded { bytes, plan, view: self.view.clone() };
        let order = self.order(input, Part { whole: whole(tag, 1), origin: vec![0; self.view.shape.len()] });
        if !self.admission.feeder.fits(order.load()) {
            return Ok(false);
        }
        self.admission.send(self.inbox, order)?;
        Ok(true)
    }
}
