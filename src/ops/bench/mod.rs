//! Telling a user whether their GPU helps: first that it is right, then how fast it is beside the CPU.

mod check;
mod data;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

pub(crate) use check::check_kernels;
pub use data::ocean;
pub(crate) use data::{device_codecs, stored_with};
use ndarray::Array3;
use rayon::prelude::*;
use serde::Serialize;

use super::{RepackOptions, ScanOptions, ScanReport, Scanner};
use crate::backend::{Backend, Backends};
use crate::element::Depth;
use crate::engine::host_cells::HostCells;
use crate::engine::job::{Hooks, Job};
use crate::engine::survey::Subject;
use crate::error::{Result, bail};
use crate::geometry::{BlockLayout, Grid};
use crate::gpu::{AdapterKind, Gpu};
use crate::source::Source;
use crate::store::Location;

const CHUNK: [u64; 3] = [4, 512, 512];
const BLOCK: [u64; 3] = [1, 128, 128];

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
}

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
}

/// The median time of `work` over at least three runs and about `patience`, after one run to warm up.
pub fn median_seconds<T>(patience: Duration, mut work: impl FnMut() -> Result<T>) -> Result<(f64, T)> {
    let (mut result, mut times, started) = (work()?, Vec::new(), Instant::now());
    while times.len() < 3 || started.elapsed() < patience {
        let start = Instant::now();
        result = work()?;
        times.push(start.elapsed().as_secs_f64());
    }
    times.sort_by(f64::total_cmp);
    Ok((times[times.len() / 2], result))
}

struct Stopwatch {
    bytes: usize,
    patience: Duration,
}

impl Stopwatch {
    fn rate(&self, seconds: f64) -> f64 {
        self.bytes as f64 / seconds / 1e9
    }

    /// The median time by the host's clock, and by the device's if it has one.
    fn on_device<T>(&self, gpu: &Gpu, mut work: impl FnMut() -> Result<T>) -> Result<(f64, Option<f64>, T)> {
        let mut busy = Vec::new();
        let (seconds, result) = median_seconds(self.patience, || {
            let before = gpu.busy_nanoseconds.load(Relaxed);
            work().inspect(|_| busy.push(gpu.busy_nanoseconds.load(Relaxed) - before))
        })?;
        busy.sort_unstable();
        Ok((seconds, Some(busy[busy.len() / 2] as f64 / 1e9).filter(|&seconds| seconds > 0.0), result))
    }

    /// Times both, and fails if their answers differ.
    fn compare<T: PartialEq>(
        &self,
        name: &'static str,
        gpu: &Gpu,
        on_gpu: impl FnMut() -> Result<T>,
        on_cpu: impl FnMut() -> Result<T>,
    ) -> Result<Measurement> {
        let (gpu_seconds, device_seconds, found) = self.on_device(gpu, on_gpu)?;
        let (cpu_seconds, expected) = median_seconds(self.patience, on_cpu)?;
        if found != expected {
            bail!(Gpu, "mismatch: {} and the CPU disagree on {name}", gpu.adapter.name);
        }
        let device_gb_per_s = device_seconds.map(|seconds| self.rate(seconds));
        Ok(Measurement {
            name,
            gpu_gb_per_s: self.rate(gpu_seconds),
            device_gb_per_s,
            cpu_gb_per_s: self.rate(cpu_seconds),
            ratio: cpu_seconds / gpu_seconds,
        })
    }
}

fn answer(report: ScanReport) -> serde_json::Value {
    serde_json::json!(report.arrays)
}

impl Scanner {
    pub(crate) fn bench(&self, store: Option<Location>, quick: bool) -> Result<BenchReport> {
        let checks = Job::new(self, &Hooks::default()).on_threads(|| check_kernels(self.backends.device()?))?;
        let timed = self.tuned(|tuning| tuning.timestamps = true)?;
        let (cpu, gpu) = (Self::new(Backend::Cpu)?.with_threads(self.threads), timed.backends.device()?);
        let patience = Duration::from_millis(if quick { 50 } else { 1000 });
        let (bytes, measurements) = match store {
            Some(store) => timed.time_store(&cpu, &store, patience)?,
            None => timed.time_kernels(&cpu, quick, patience)?,
        };
        let watch =
            Stopwatch { bytes: if gpu.adapter.kind == AdapterKind::Discrete { 1 << 30 } else { 16 << 20 }, patience };
        let (source, target) = (gpu.allocate(watch.bytes)?, gpu.allocate(watch.bytes)?);
        let (by_host, by_device, ()) = watch.on_device(gpu, || gpu.duplicate(&source, &target))?;
        let (adapter, adapter_kind, copy_gb_per_s) =
            (gpu.adapter.name.clone(), gpu.adapter.kind, 2.0 * watch.rate(by_device.unwrap_or(by_host)));
        Ok(BenchReport { adapter, adapter_kind, threads: self.threads, bytes, checks, copy_gb_per_s, measurements })
    }

    pub(crate) fn scan_source(&self, source: &Arc<dyn Source>, options: &ScanOptions) -> Result<ScanReport> {
        super::scan::scan_one(&Job::new(self, &options.hooks), Subject::Stored(source.clone()), options)
    }

    /// The statistics of a user's own data, as `--backend gpu` and `auto` find them on an open device.
    fn time_store(&self, cpu: &Self, store: &Location, patience: Duration) -> Result<(usize, Vec<Measurement>)> {
        let scan = |scanner: &Self| {
            let report = scanner.scan(store.clone(), &ScanOptions::with_depth(Depth::Stats))?;
            report.errors.first().cloned().map_or(Ok(report), Err)
        };
        let watch = Stopwatch { bytes: scan(cpu)?.run.work.bytes_decoded as usize, patience };
        let auto = Self::from_backends(Backends::with_device(Backend::Auto, self.backends.device()?.tuned(|_| {})))
            .with_threads(self.threads);
        let measure = |(name, scanner): (_, &Self)| {
            watch.compare(name, scanner.backends.device()?, || scan(scanner).map(answer), || scan(cpu).map(answer))
        };
        Ok((
            watch.bytes,
            [("statistics, gpu", self), ("statistics, auto", &auto)].into_iter().map(measure).collect::<Result<_>>()?,
        ))
    }

    fn time_kernels(&self, cpu: &Self, quick: bool, patience: Duration) -> Result<(usize, Vec<Measurement>)> {
        let gpu = self.backends.device()?;
        let shape = match (gpu.adapter.kind, quick) {
            (AdapterKind::Software, true) => [4, 512, 512],
            (AdapterKind::Software, false) => [4, 1024, 1024],
            (AdapterKind::Discrete, false) => [32, 2048, 4096],
            _ => [8, 2048, 2048],
        };
        let (field, grid) = (ocean(shape), Grid::regular(CHUNK));
        let cells = HostCells::new(field.view());
        let bytes: &[u8] = bytemuck::cast_slice(field.as_slice().unwrap_or_default());
        let watch = Stopwatch { bytes: bytes.len(), patience };
        let mut measurements = Vec::new();

        // All NaN, so that the CPU cannot stop early.
        let (nothing, plain) = (Array3::from_elem(shape, f32::NAN), ScanOptions::default());
        let resident = self.upload(nothing.view())?;
        measurements.push(watch.compare(
            "resident emptiness",
            gpu,
            || resident.scan(&grid, &plain).map(answer),
            || cpu.scan_view(nothing.view(), &grid, &plain).map(answer),
        )?);
        let (spare, resident) = (resident.memory, self.upload(field.view())?);
        let stats = ScanOptions { no_shortcuts: true, ..ScanOptions::with_depth(Depth::Stats) };
        measurements.push(watch.compare(
            "resident statistics",
            gpu,
            || resident.scan(&grid, &stats).map(answer),
            || cpu.scan_cells(&cells, &grid, &stats).map(answer),
        )?);

        // The blocks divide the array, so the output is as large as the input.
        let (layout, options) = (BlockLayout::new(&cells.shape, &CHUNK, &BLOCK)?, RepackOptions::default());
        let (mut expected, mut found) = (nothing.into_raw_vec_and_offset().0, vec![0; bytes.len()]);
        let expected: &mut [u8] = bytemuck::cast_slice_mut(&mut expected);
        measurements.push(watch.compare(
            "resident repack",
            gpu,
            || resident.repack_into(&layout, &options, &spare),
            || cpu.repack_cells(&cells, &layout, &options, expected),
        )?);
        gpu.read(&spare, &mut found)?;
        if found != expected {
            bail!(Gpu, "mismatch: {} and the CPU disagree on resident repack", gpu.adapter.name);
        }

        let job = Job::new(cpu, &Hooks::default());
        let mut copy = || {
            job.on_threads(|| {
                found
                    .par_chunks_mut(1 << 20)
                    .zip(bytes.par_chunks(1 << 20))
                    .for_each(|(target, source)| target.copy_from_slice(source));
                Ok(())
            })
        };
        measurements.push(watch.compare("upload", gpu, || job.on_threads(|| gpu.write(&spare, bytes)), &mut copy)?);

        drop((resident, spare, found));

        let codecs = device_codecs();
        let on_device = codecs.iter().map(|codec| (codec.0, true, codec));
        for (name, decodes, (_, stage, metadata)) in
            [("statistics, host decoding", false, &codecs[0])].into_iter().chain(on_device)
        {
            let stored = job.on_threads(|| stored_with(&cells, &CHUNK, stage, metadata))?;
            let scanner = self.tuned(|tuning| tuning.decodes = decodes)?;
            let on_gpu = || {
                // The host redoes what the device cannot vouch for, and that must not pass as the device's work.
                let report = scanner.scan_source(&stored, &stats)?;
                if decodes && report.run.work.chunks_decoded_on_gpu != report.arrays[0].chunks {
                    bail!(Gpu, "mismatch: {} could not decode every sound chunk", gpu.adapter.name);
                }
                Ok(answer(report))
            };
            measurements.push(
                watch.compare(name, scanner.backends.device()?, on_gpu, || {
                    cpu.scan_source(&stored, &stats).map(answer)
                })?,
            );
        }
        Ok((bytes.len(), measurements))
    }
}
