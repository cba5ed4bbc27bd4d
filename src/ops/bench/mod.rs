//! Telling a user whether their GPU helps: first that it is right, then how fast it is, and where the time goes.

mod check;
mod data;
mod host;
mod jobs;
mod stopwatch;

use std::collections::BTreeMap;
use std::time::Duration;

pub(crate) use check::check_kernels;
pub use data::ocean;
#[cfg(test)]
pub(crate) use data::{device_codecs, stored_with};
use host::HostShare;
use serde::Serialize;
use stopwatch::Stopwatch;
pub use stopwatch::{Measurement, median_seconds};

use super::Scanner;
use crate::backend::Backend;
use crate::engine::job::{Hooks, Job};
use crate::error::Result;
use crate::gpu::{AdapterKind, Gpu};
use crate::store::Location;

/// The result of `chunkscan bench`.
#[derive(Clone, Debug, Serialize)]
pub struct BenchReport {
    /// The adapter's name.
    pub adapter: String,
    /// The figures of a software adapter say nothing of any GPU.
    pub adapter_kind: AdapterKind,
    /// The threads of the CPU path.
    pub threads: usize,
    /// The decoded size of what was timed.
    pub bytes: usize,
    /// The comparisons with the CPU that passed beforehand.
    pub checks: usize,
    /// The adapter's own buffer copy, in GB/s read plus written, by its timestamps where it has them.
    pub copy_gb_per_s: f64,
    /// One for each job.
    pub measurements: Vec<Measurement>,
    /// Only for a store.
    pub host: Option<HostShare>,
    /// The longest first. There are none on a device without timestamps.
    pub kernels: Vec<KernelTime>,
    /// Only if the device parsed any deflate.
    pub deflate: Option<DeflateSteps>,
}

/// The device's time in one kernel: for a store in one scan of it, and otherwise in one run of every job.
#[derive(Clone, Debug, Serialize)]
pub struct KernelTime {
    /// That of its shader.
    pub name: &'static str,
    /// By the device's timestamps.
    pub seconds: f64,
}

/// How well the lanes that parse a deflate stream work together, summed over the streams.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct DeflateSteps {
    /// Literals and matches. One invocation would take a step for each.
    pub symbols: u64,
    /// The steps that had to follow one another.
    pub longest_chain: u64,
}

impl Scanner {
    pub(crate) fn bench(&self, store: Option<Location>, quick: bool) -> Result<BenchReport> {
        let checks = Job::new(self, &Hooks::default()).on_threads(|| check_kernels(self.backends.device()?))?;
        let timed = self.tuned(|tuning| tuning.timestamps = true)?;
        let cpu = Self::new(Backend::Cpu)?.with_threads(self.threads);
        let gpu = timed.backends.device()?;
        let patience = Duration::from_millis(if quick { 50 } else { 1000 });
        let jobs::Timed { bytes, measurements } = match &store {
            Some(store) => jobs::of_store(&timed, &cpu, store, patience)?,
            None => jobs::of_made_up_data(&timed, &cpu, quick, patience)?,
        };
        // Under `auto` the device takes whatever share it gets, which says nothing of its kernels.
        let on_device = if store.is_some() { &measurements[..1] } else { &measurements };
        Ok(BenchReport {
            adapter: gpu.adapter.name.clone(),
            adapter_kind: gpu.adapter.kind,
            threads: self.threads,
            bytes,
            checks,
            copy_gb_per_s: copy_rate(gpu, patience)?,
            host: store.map(|store| host::measure(self, &store, patience)).transpose()?.flatten(),
            kernels: kernel_times(on_device),
            deflate: deflate_steps(on_device),
            measurements,
        })
    }
}

fn copy_rate(gpu: &Gpu, patience: Duration) -> Result<f64> {
    let bytes = if gpu.adapter.kind == AdapterKind::Discrete { 1 << 30 } else { 16 << 20 };
    let watch = Stopwatch { bytes, patience };
    let source = gpu.allocate(bytes)?;
    let target = gpu.allocate(bytes)?;
    let copied = watch.on_device(gpu, || gpu.duplicate(&source, &target))?;
    Ok(2.0 * watch.rate(copied.account.device.busy_seconds().unwrap_or(copied.seconds)))
}

fn kernel_times(measurements: &[Measurement]) -> Vec<KernelTime> {
    let mut nanoseconds = BTreeMap::new();
    for (&name, &own) in measurements.iter().flat_map(|job| &job.account.device.by_kernel) {
        *nanoseconds.entry(name).or_insert(0) += own;
    }
    let mut kernels: Vec<_> = nanoseconds
        .into_iter()
        .map(|(name, nanoseconds)| KernelTime { name, seconds: nanoseconds as f64 / 1e9 })
        .collect();
    kernels.sort_by(|first, second| second.seconds.total_cmp(&first.seconds));
    kernels
}

fn deflate_steps(measurements: &[Measurement]) -> Option<DeflateSteps> {
    let mut steps = DeflateSteps::default();
    for job in measurements {
        steps.symbols += job.account.deflate_symbols;
        steps.longest_chain += job.account.deflate_chain;
    }
    (steps.symbols > 0).then_some(steps)
}
