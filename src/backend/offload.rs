//! Handing a job's chunks to the device's feeder for as long as the balancer agrees.

use std::sync::OnceLock;

use cpu_time::ThreadTime;

use super::balancer::Balancer;
use crate::error::Result;
use crate::gpu::{Delivery, Feeder, Inbox, Order, Task};

pub(crate) struct Offload<'a, K: Task, T: Send + 'static> {
    feeder: OnceLock<Feeder<K, T>>,
    pub balancer: Balancer<'a>,
    most_bytes: u64,
}

/// Leave to send the orders of one chunk. What its thread does until then counts as feeding.
pub(crate) struct Admission<'a, K: Task, T: Send + 'static> {
    pub feeder: &'a Feeder<K, T>,
    balancer: &'a Balancer<'a>,
    batch_limit: usize,
    /// By the thread's own clock, which stands still while it waits or another has its core. Only under `auto`.
    started: Option<ThreadTime>,
}

impl<'a, K: Task, T: Send + 'static> Offload<'a, K, T> {
    /// `most_bytes` bounds what the whole job uploads.
    pub fn new(balancer: Balancer<'a>, most_bytes: u64) -> Self {
        Self { feeder: OnceLock::new(), balancer, most_bytes }
    }

    /// Whether cells that the host holds go to the device. Under `auto` never: it is done with them sooner than it
    /// could upload them.
    pub fn takes_cells(&self) -> bool {
        !self.balancer.is_auto() && self.balancer.device().is_some()
    }

    /// `None` if this thread should decode so many bytes itself.
    pub fn admit(&self, decoded_bytes: u64) -> Option<Admission<'_, K, T>> {
        let gpu = self.balancer.device()?;
        let feeder = self.feeder.get_or_init(|| self.balancer.backends.feeders.take(gpu, self.most_bytes));
        let mut batch_limit = usize::MAX;
        if self.balancer.is_auto() {
            let balance = self.balancer.balance.lock();
            if !feeder.has_room() && !balance.is_worth_waiting(decoded_bytes) {
                return None;
            }
            batch_limit = balance.batch_limit();
        }
        Some(Admission {
            feeder,
            balancer: &self.balancer,
            batch_limit,
            started: self.balancer.is_auto().then(ThreadTime::now),
        })
    }

    /// What the device has finished. An order without an answer is for the host to do.
    pub fn collect(&self, inbox: &Inbox<K::Answer, T>) -> Result<Vec<Delivery<K::Answer, T>>> {
        let Some(feeder) = self.feeder.get() else { return Ok(Vec::new()) };
        self.account_for(feeder, inbox.take())
    }

    /// Waits for the rest. No other thread may be sending for this inbox.
    pub fn finish(&self, inbox: &Inbox<K::Answer, T>) -> Result<Vec<Delivery<K::Answer, T>>> {
        let Some(feeder) = self.feeder.get() else { return Ok(Vec::new()) };
        self.account_for(feeder, feeder.finish(inbox))
    }

    fn account_for(
        &self,
        feeder: &Feeder<K, T>,
        deliveries: Vec<Delivery<K::Answer, T>>,
    ) -> Result<Vec<Delivery<K::Answer, T>>> {
        if let Some(error) = feeder.failure() {
            self.balancer.failed(error)?;
        }
        for timing in feeder.take_timings() {
            self.balancer.landed(timing);
        }
        for delivery in &deliveries {
            self.balancer.meter.chunks_decoded_on_gpu.add(delivery.decoded_inputs);
        }
        Ok(deliveries)
    }
}

impl<K: Task, T: Send + 'static> Drop for Offload<'_, K, T> {
    fn drop(&mut self) {
        if let Some(feeder) = self.feeder.take() {
            self.balancer.backends.feeders.give_back(feeder);
        }
    }
}

impl<K: Task, T: Send + 'static> Admission<'_, K, T> {
    pub fn send(&self, inbox: &Inbox<K::Answer, T>, order: Order<'_, K, T>) {
        let decoded_bytes = order.load().decoded as u64;
        let setting_up = self.feeder.push(inbox, order, self.batch_limit);
        if let Some(started) = self.started {
            self.balancer.balance.lock().fed(decoded_bytes, started.elapsed().saturating_sub(setting_up));
        }
    }
}
