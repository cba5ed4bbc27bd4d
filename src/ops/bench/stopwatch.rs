//! Timing one job on both backends.

use std::time::{Duration, Instant};

use serde::Serialize;

use crate::error::{Result, bail};
use crate::gpu::{Account, Gpu};

/// One job on both backends, in GB/s of the array's decoded bytes.
#[derive(Clone, Debug, Serialize)]
pub struct Measurement {
    /// Which job.
    pub name: &'static str,
    /// By the host's clock, for the whole call.
    pub gpu_gb_per_s: f64,
    /// By the device's timestamps, where it has them.
    pub device_gb_per_s: Option<f64>,
    /// The CPU path on all its threads. For the upload, a copy in memory.
    pub cpu_gb_per_s: f64,
    /// Above 1, the GPU is faster.
    pub ratio: f64,
    /// What the device did in the run that took it the median time.
    #[serde(skip)]
    pub(super) account: Account,
}

/// The median of what `measure` gives in at least three runs and about `patience`, after one run to warm up.
fn median_of(patience: Duration, mut measure: impl FnMut() -> Result<f64>) -> Result<f64> {
    measure()?;
    let started = Instant::now();
    let mut values = Vec::new();
    while values.len() < 3 || started.elapsed() < patience {
        values.push(measure()?);
    }
    Ok(median(values))
}

pub(super) fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The median time of `work` over at least three runs and about `patience`, and its last result.
pub fn median_seconds<T>(patience: Duration, mut work: impl FnMut() -> Result<T>) -> Result<(f64, T)> {
    let mut last = None;
    let seconds = median_of(patience, || {
        let start = Instant::now();
        last = Some(work()?);
        Ok(start.elapsed().as_secs_f64())
    })?;
    Ok((seconds, last.map_or_else(work, Ok)?))
}

pub(super) struct Stopwatch {
    pub bytes: usize,
    pub patience: Duration,
}

pub(super) struct OnDevice<T> {
    /// The median by the host's clock.
    pub seconds: f64,
    pub account: Account,
    result: T,
}

impl Stopwatch {
    pub fn rate(&self, seconds: f64) -> f64 {
        self.bytes as f64 / seconds / 1e9
    }

    pub fn on_device<T>(&self, gpu: &Gpu, mut work: impl FnMut() -> Result<T>) -> Result<OnDevice<T>> {
        let mut accounts = Vec::new();
        let (seconds, result) = median_seconds(self.patience, || {
            *gpu.account.lock() = Account::default();
            let result = work()?;
            accounts.push(gpu.account.lock().clone());
            Ok(result)
        })?;
        accounts.sort_by_key(|account| account.device.busy);
        Ok(OnDevice { seconds, account: accounts.swap_remove((accounts.len() - 1) / 2), result })
    }

    /// Times both, and fails if their answers differ.
    pub fn compare<T: PartialEq>(
        &self,
        name: &'static str,
        gpu: &Gpu,
        on_gpu: impl FnMut() -> Result<T>,
        on_cpu: impl FnMut() -> Result<T>,
    ) -> Result<Measurement> {
        let OnDevice { seconds, account, result } = self.on_device(gpu, on_gpu)?;
        let (cpu_seconds, expected) = median_seconds(self.patience, on_cpu)?;
        if result != expected {
            bail!(Gpu, "mismatch: {} and the CPU disagree on {name}", gpu.adapter.name);
        }
        Ok(Measurement {
            name,
            gpu_gb_per_s: self.rate(seconds),
            device_gb_per_s: account.device.busy_seconds().map(|seconds| self.rate(seconds)),
            cpu_gb_per_s: self.rate(cpu_seconds),
            ratio: cpu_seconds / seconds,
            account,
        })
    }
}
