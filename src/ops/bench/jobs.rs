//! The jobs that are timed: those on made-up data, and the statistics of a user's store.

use std::sync::Arc;
use std::time::Duration;

use ndarray::Array3;
use rayon::prelude::*;

use super::data::{DeviceCodec, device_codecs, ocean, stored_with};
use super::stopwatch::{Measurement, Stopwatch};
use crate::backend::{Backend, Backends};
use crate::cpu;
use crate::element::{DataType, Depth, Judge, Planes, Scheme, Term};
use crate::engine::Scanner;
use crate::engine::host_cells::HostCells;
use crate::engine::job::{Hooks, Job};
use crate::engine::survey::Subject;
use crate::error::{Result, bail};
use crate::geometry::{BlockLayout, Grid, Grouping, Groups, Region, Strided, Transfer, slabs};
use crate::gpu::{AdapterKind, DeviceBytes, Gpu};
use crate::ops::{HistogramSpec, RepackOptions, Resident, ScanOptions, ScanReport, scan};
use crate::source::Source;
use crate::store::Location;

const CHUNK: [u64; 3] = [4, 512, 512];
const BLOCK: [u64; 3] = [1, 128, 128];

pub(super) struct Timed {
    /// The decoded size of what each job works on.
    pub bytes: usize,
    pub measurements: Vec<Measurement>,
}

fn answer(report: ScanReport) -> serde_json::Value {
    serde_json::json!(report.arrays)
}

fn every_cell() -> ScanOptions {
    ScanOptions::with_depth(Depth::Stats).no_shortcuts(true)
}

impl Scanner {
    pub(crate) fn scan_source(&self, source: &Arc<dyn Source>, options: &ScanOptions) -> Result<ScanReport> {
        scan::scan_one(&Job::new(self, &options.hooks), Subject::Stored(source.clone()), options)
    }
}

/// The statistics of a user's own data, as `--backend gpu` and `auto` find them on an open device.
pub(super) fn of_store(timed: &Scanner, cpu: &Scanner, store: &Location, patience: Duration) -> Result<Timed> {
    let scan = |scanner: &Scanner| {
        let report = scanner.scan(store.clone(), &ScanOptions::with_depth(Depth::Stats))?;
        report.errors.first().cloned().map_or(Ok(report), Err)
    };
    let watch = Stopwatch { bytes: scan(cpu)?.run.work.bytes_decoded as usize, patience };
    let auto = Backends::with_device(Backend::Auto, timed.backends.device()?.tuned(|_| {}));
    let auto = Scanner::from_backends(auto).with_threads(timed.threads);
    let mut measurements = Vec::new();
    for (name, scanner) in [("statistics, gpu", timed), ("statistics, auto", &auto)] {
        let gpu = scanner.backends.device()?;
        measurements.push(watch.compare(name, gpu, || scan(scanner).map(answer), || scan(cpu).map(answer))?);
    }
    Ok(Timed { bytes: watch.bytes, measurements })
}

pub(super) fn of_made_up_data(timed: &Scanner, cpu: &Scanner, quick: bool, patience: Duration) -> Result<Timed> {
    let gpu = timed.backends.device()?;
    let shape = match (gpu.adapter.kind, quick) {
        (AdapterKind::Software, true) => [4, 512, 512],
        (AdapterKind::Software, false) => [4, 1024, 1024],
        // Fewer than 256 chunks would leave most of a large card idle.
        (AdapterKind::Discrete, _) => [32, 2048, 4096],
        _ => [32, 2048, 2048],
    };
    let field = ocean(shape);
    let watch = Stopwatch { bytes: 4 * field.len(), patience };
    let jobs = Jobs { timed, cpu, gpu, field: &field, cells: HostCells::new(field.view()), watch };
    let mut measurements = vec![jobs.resident_emptiness()?];
    measurements.extend(jobs.on_a_resident_field()?);
    let codecs = device_codecs();
    measurements.push(jobs.stored_statistics("statistics, host decoding", &codecs[0], false)?);
    for codec in &codecs {
        measurements.push(jobs.stored_statistics(codec.row, codec, true)?);
    }
    Ok(Timed { bytes: jobs.watch.bytes, measurements })
}

struct Jobs<'a> {
    timed: &'a Scanner,
    cpu: &'a Scanner,
    gpu: &'a Gpu,
    field: &'a Array3<f32>,
    cells: HostCells<'a>,
    watch: Stopwatch,
}

impl Jobs<'_> {
    fn resident_emptiness(&self) -> Result<Measurement> {
        // All NaN, so that the CPU cannot stop early.
        let nothing = Array3::from_elem(self.field.raw_dim(), f32::NAN);
        let resident = self.timed.upload(nothing.view())?;
        let grid = Grid::regular(CHUNK);
        let options = ScanOptions::default();
        let on_gpu = || resident.scan(&grid, &options).map(answer);
        let on_cpu = || self.cpu.scan_view(nothing.view(), &grid, &options).map(answer);
        self.watch.compare("resident emptiness", self.gpu, on_gpu, on_cpu)
    }

    fn on_a_resident_field(&self) -> Result<Vec<Measurement>> {
        let resident = self.timed.upload(self.field.view())?;
        let spare = self.gpu.allocate(self.watch.bytes)?;
        let histogram = HistogramSpec::bins(256).between(280.0, 300.0);
        Ok(vec![
            self.resident_scan("resident statistics", &resident, &every_cell())?,
            self.resident_scan("resident mean", &resident, &every_cell().mean(true))?,
            self.resident_scan("resident histogram", &resident, &every_cell().histogram(histogram))?,
            self.resident_scan("resident quantiles", &resident, &every_cell().quantiles([0.02, 0.5, 0.98]))?,
            self.resident_fold("resident mean over time", &resident, 1, [u64::MAX, 1, 1])?,
            self.resident_fold("resident std of each map", &resident, 2, [1, u64::MAX, u64::MAX])?,
            self.resident_fold("resident pyramid level", &resident, 1, [1, 2, 2])?,
            self.resident_repack(&resident, &spare)?,
            self.upload(&spare)?,
        ])
    }

    fn resident_scan(&self, name: &'static str, resident: &Resident, options: &ScanOptions) -> Result<Measurement> {
        let grid = Grid::regular(CHUNK);
        let on_gpu = || resident.scan(&grid, options).map(answer);
        let on_cpu = || self.cpu.scan_cells(&self.cells, &grid, options).map(answer);
        self.watch.compare(name, self.gpu, on_gpu, on_cpu)
    }

    /// The exact sums of windows, in boxes of the result that are small enough to come back together.
    fn resident_fold(
        &self,
        name: &'static str,
        resident: &Resident,
        powers: u32,
        windows: [u64; 3],
    ) -> Result<Measurement> {
        const MOST_INPUT_CELLS: u64 = 1 << 20;
        let shape = self.cells.shape.clone();
        let axes =
            shape.iter().zip(windows).map(|(&length, window)| Grouping::Windows(window.min(length).min(1 << 10)));
        let groups = Groups { axes: axes.collect(), shape };
        let scheme = Scheme::new(Judge::new(DataType::Float32, [], None)?, vec![Term::Count], powers, groups.largest());
        let whole = Region::whole(&groups.shape);
        let folds_to =
            |part: Region| (groups.folds(&whole, &Strided::dense(&groups.shape), &part), part.cells() as usize);
        let parts: Vec<_> = slabs(&groups.reduced_shape(), MOST_INPUT_CELLS / groups.largest()).map(folds_to).collect();

        let bytes: &[u8] = bytemuck::cast_slice(self.field.as_slice().unwrap_or_default());
        let job = Job::new(self.cpu, &Hooks::default());
        let on_host = |(folds, cells): &(Vec<Transfer>, usize)| {
            let mut planes = Planes::new(*cells);
            cpu::fold(bytes, folds, &scheme, &mut planes);
            Ok(planes.part(0..*cells).all)
        };
        let on_device = |(folds, cells): &(Vec<Transfer>, usize)| {
            Ok(self.gpu.fold(&resident.memory, folds, *cells, &scheme)?.part(0..*cells).all)
        };
        let on_gpu = || job.on_threads(|| parts.par_iter().map(on_device).collect::<Result<Vec<_>>>());
        let on_cpu = || job.on_threads(|| parts.par_iter().map(on_host).collect::<Result<Vec<_>>>());
        self.watch.compare(name, self.gpu, on_gpu, on_cpu)
    }

    fn resident_repack(&self, resident: &Resident, target: &DeviceBytes) -> Result<Measurement> {
        // The blocks divide the array, so the output is as large as the input.
        let layout = BlockLayout::new(&self.cells.shape, &CHUNK, &BLOCK)?;
        let options = RepackOptions::default();
        let mut expected = vec![0; self.watch.bytes];
        let on_gpu = || resident.repack_into(&layout, &options, target);
        let on_cpu = || self.cpu.repack_cells(&self.cells, &layout, &options, &mut expected);
        let measurement = self.watch.compare("resident repack", self.gpu, on_gpu, on_cpu)?;
        let mut found = vec![0; self.watch.bytes];
        self.gpu.read(target, &mut found)?;
        if found != expected {
            bail!(Gpu, "mismatch: {} and the CPU disagree on resident repack", self.gpu.adapter.name);
        }
        Ok(measurement)
    }

    fn upload(&self, target: &DeviceBytes) -> Result<Measurement> {
        let bytes: &[u8] = bytemuck::cast_slice(self.field.as_slice().unwrap_or_default());
        let mut copy = vec![0; bytes.len()];
        let job = Job::new(self.cpu, &Hooks::default());
        let on_gpu = || job.on_threads(|| self.gpu.write(target, bytes));
        let on_cpu = || {
            job.on_threads(|| {
                let parts = copy.par_chunks_mut(1 << 20).zip(bytes.par_chunks(1 << 20));
                parts.for_each(|(target, source)| target.copy_from_slice(source));
                Ok(())
            })
        };
        self.watch.compare("upload", self.gpu, on_gpu, on_cpu)
    }

    fn stored_statistics(&self, name: &'static str, codec: &DeviceCodec, decodes: bool) -> Result<Measurement> {
        let stored = Job::new(self.cpu, &Hooks::default()).on_threads(|| stored_with(&self.cells, &CHUNK, codec))?;
        let scanner = self.timed.tuned(|tuning| tuning.decodes = decodes)?;
        let on_gpu = || {
            // The host redoes what the device cannot vouch for, and that must not pass as the device's work.
            let report = scanner.scan_source(&stored, &every_cell())?;
            if decodes && report.run.work.chunks_decoded_on_gpu != report.arrays[0].chunks {
                bail!(Gpu, "mismatch: {} could not decode every sound chunk", self.gpu.adapter.name);
            }
            Ok(answer(report))
        };
        let on_cpu = || self.cpu.scan_source(&stored, &every_cell()).map(answer);
        self.watch.compare(name, scanner.backends.device()?, on_gpu, on_cpu)
    }
}
