//! One job's use of the device: always, never, or under `auto` for as long as it pays.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::Instant;

use parking_lot::Mutex;

use super::auto::Balance;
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
    is_let_go: AtomicBool,
    is_auto: bool,
}

impl<'a> Balancer<'a> {
    /// `decodable_bytes` bounds the decoded size of the chunks that the device could decode.
    pub fn new(backends: &'a Arc<Backends>, meter: &'a Meter, decodable_bytes: u64, threads: usize) -> Self {
        let balance = Mutex::new(Balance::new(decodable_bytes, threads, backends.injected));
        let is_auto = backends.backend == Backend::Auto;
        Self { backends, meter, balance, opening: OnceLock::new(), is_let_go: AtomicBool::new(false), is_auto }
    }

    /// For cells that must end up on the device, which is open.
    pub fn always(backends: &'a Arc<Backends>, meter: &'a Meter) -> Self {
        let mut balancer = Self::new(backends, meter, 0, 1);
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
        if self.opening.get().is_none() || self.is_let_go.load(Relaxed) || self.backends.abandoned.load(Relaxed) {
            return None;
        }
        match self.backends.device.get()? {
            Ok(gpu) => Some(gpu),
            Err(error) => {
                self.let_go(error.to_string());
                None
            }
        }
    }

    /// Times the host on chunks that the device could have decoded, and starts the device if enough of them are left.
    pub fn on_host<R>(&self, decoded_bytes: u64, work: impl FnOnce() -> R) -> R {
        if !self.is_auto() {
            return work();
        }
        let started = Instant::now();
        let result = work();
        let elapsed = started.elapsed();
        let is_open = self.backends.device.get().is_some();
        let mut balance = self.balance.lock();
        balance.did_on_host(decoded_bytes, elapsed);
        if self.opening.get().is_none() && balance.repays_starting(is_open) {
            let backends = self.backends.clone();
            self.opening.get_or_init(|| (!is_open).then(|| std::thread::spawn(move || _ = backends.device())));
        }
        result
    }

    /// Lets the device go if the measurements so far speak against it.
    pub(super) fn landed(&self, timing: Timing) {
        let mut balance = self.balance.lock();
        balance.landed(timing);
        if self.is_auto()
            && let Some(objection) = balance.objection()
        {
            self.let_go(format!("the device was let go: {objection}"));
        }
    }

    fn let_go(&self, reason: String) {
        if !self.is_let_go.swap(true, Relaxed) {
            *self.meter.choice.lock() = Some(reason);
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
