//! One job's use of the device: always, never, or under `auto` for as long as it pays.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::auto::{Balance, Decodable};
use super::choice::{Backend, Backends};
use crate::error::{Error, Result};
use crate::gpu::{Gpu, Timing};
use crate::work::Meter;

pub(crate) struct Balancer<'a> {
    pub(super) backends: &'a Arc<Backends>,
    pub(super) meter: &'a Meter,
    pub(super) balance: Mutex<Balance>,
    /// Set once the job wants the device, with the thread that opens it while the CPU goes on.
    opening: OnceLock<Option<JoinHandle<()>>>,
    /// Set once that thread is done.
    is_ready: Arc<AtomicBool>,
    is_auto: bool,
}

impl<'a> Balancer<'a> {
    pub fn new(backends: &'a Arc<Backends>, meter: &'a Meter, decodable: Decodable, threads: usize) -> Self {
        let balance = Mutex::new(Balance::new(decodable, threads, backends.injected));
        let is_auto = backends.backend == Backend::Auto;
        Self { backends, meter, balance, opening: OnceLock::new(), is_ready: Arc::default(), is_auto }
    }

    /// For cells that must end up on the device, which is open.
    pub fn always(backends: &'a Arc<Backends>, meter: &'a Meter) -> Self {
        let mut balancer = Self::new(backends, meter, Decodable::default(), 1);
        balancer.is_auto = false;
        balancer
    }

    pub fn is_auto(&self) -> bool {
        self.is_auto
    }

    /// The device, if it is to be used now.
    pub fn device(&self) -> Option<&'a Arc<Gpu>> {
        if !self.is_auto() {
            return self.backends.open_device();
        }
        if !self.is_ready.load(Relaxed) || self.backends.abandoned.load(Relaxed) || self.balance.lock().is_paused() {
            return None;
        }
        match self.backends.device.get()? {
            Ok(gpu) => Some(gpu),
            Err(error) => {
                *self.meter.choice.lock() = Some(error.to_string());
                self.is_ready.store(false, Relaxed);
                None
            }
        }
    }

    /// Times the host on chunks that the device could have decoded, and starts the device if enough of them are left.
    pub fn on_host<R>(&self, decoded_bytes: u64, work: impl FnOnce() -> R) -> R {
        if !self.is_auto() || decoded_bytes == 0 {
            return work();
        }
        let started = Instant::now();
        let result = work();
        let elapsed = started.elapsed();
        let is_open = self.backends.device.get().is_some();
        let mut balance = self.balance.lock();
        balance.did_on_host(decoded_bytes, elapsed);
        if self.opening.get().is_none() && balance.repays_starting(is_open) {
            self.opening.get_or_init(|| self.start(is_open, balance.decodable.most));
        }
        result
    }

    /// Counts against the device a time in which all the host's threads stood still for it.
    pub fn waited(&self, time: Duration) {
        if self.device().is_some() {
            self.balance.lock().waited(time);
        }
    }

    /// The host works on while a thread opens the device and makes its slots.
    fn start(&self, is_open: bool, most_bytes: u64) -> Option<JoinHandle<()>> {
        if is_open {
            self.is_ready.store(true, Relaxed);
            return None;
        }
        let backends = self.backends.clone();
        let is_ready = self.is_ready.clone();
        Some(std::thread::spawn(move || {
            if let Ok(gpu) = backends.device() {
                gpu.prepare_slots(most_bytes);
            }
            is_ready.store(true, Relaxed);
        }))
    }

    /// Lets the device go for a while if the measurements so far speak against it.
    pub(super) fn landed(&self, timing: Timing) {
        let mut balance = self.balance.lock();
        balance.landed(timing);
        if !self.is_auto() {
            return;
        }
        if let Some(objection) = balance.objection() {
            *self.meter.choice.lock() = Some(format!("the device was let go: {objection}"));
            balance.pause();
        } else if balance.has_a_verdict() {
            *self.meter.choice.lock() = None;
        }
    }

    /// An error under `gpu`. Under `auto` it is a warning, and the scanner leaves the device alone from then on.
    pub fn failed(&self, error: &Error) -> Result<()> {
        if !self.is_auto() {
            return Err(error.clone());
        }
        if !self.backends.abandoned.swap(true, Relaxed) {
            self.meter.warn(format!("{error}; finishing on the CPU"));
        }
        Ok(())
    }
}

impl Drop for Balancer<'_> {
    /// A process must not end while a driver is starting.
    fn drop(&mut self) {
        if let Some(Some(thread)) = self.opening.take() {
            _ = thread.join();
        }
    }
}
