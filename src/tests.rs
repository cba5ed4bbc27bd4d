//! What only the inside of the crate can show: injected faults, poisoned device memory, and the bytes read back.

#[path = "../tests/suite/support/adapter.rs"]
mod adapter;

use std::sync::Arc;

use ndarray::Array2;

use crate::backend::Backends;
use crate::engine::host_cells::HostCells;
use crate::gpu::Gpu;
use crate::ops::bench::{check_kernels, ocean};
use crate::{
    Backend, BlockLayout, Depth, ErrorKind, Grid, Hooks, RepackOptions, Result, ScanOptions, ScanReport, Scanner,
};

fn new_device() -> Option<Gpu> {
    adapter::or_left_out(Gpu::open(None, true))
}

fn on(gpu: Gpu) -> Scanner {
    Scanner::from_backends(Backends::with_device(Backend::Gpu, gpu))
}

#[test]
fn the_check_of_the_kernels_rejects_a_wrong_one() {
    let Some(gpu) = new_device() else { return };
    for (right, wrong, culprit) in [
        ("> parameters.nan_above", ">= parameters.nan_above", "Reduce"),
        ("atomicAnd(&output[word], ~bits.y);", "", "Copy"),
        ("state.match_start - state.match_offset + along", "state.match_start - vec4(1u)", "Decode"),
    ] {
        let sabotaged = gpu.tuned(|tuning| tuning.sabotage = Some((right, wrong)));
        let message = check_kernels(&sabotaged).unwrap_err().to_string();
        assert!(message.contains("mismatch") && (culprit == "Reduce" || message.contains(culprit)), "{message}");
    }
    let sabotaged = gpu.tuned(|tuning| tuning.sabotage = Some(("valid += 1u;", "valid += 2u;")));
    assert!(on(sabotaged).bench(true).unwrap_err().to_string().contains("mismatch"));
}

#[test]
fn a_loop_that_ends_early_is_an_error_and_not_a_verdict() {
    let Some(gpu) = new_device() else { return };
    let scanner = on(gpu.tuned(|tuning| tuning.sabotage = Some(("items < parameters.passes", "items < 1u"))));
    let error =
        scanner.scan_view(ocean([1, 64, 64]).view(), &Grid::regular([1, 64, 64]), &ScanOptions::default()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Gpu);
    assert!(error.to_string().contains("a shader saw"), "{error}");
}

#[test]
fn a_resident_scan_reads_back_under_a_hundredth_of_the_array() {
    let Some(scanner) = new_device().map(on) else { return };
    let field = ocean([4, 256, 512]);
    let resident = scanner.upload(field.view()).unwrap();
    let read_back = || scanner.backends.device().unwrap().bytes_read_back.load(std::sync::atomic::Ordering::Relaxed);
    for (depth, chunk_shape) in
        [(Depth::Emptiness, [1, 16, 16]), (Depth::Emptiness, [4, 256, 512]), (Depth::Stats, [1, 128, 128])]
    {
        let before = read_back();
        let report = resident.scan(&Grid::regular(chunk_shape), &ScanOptions::with_depth(depth)).unwrap();
        assert!(report.arrays[0].empty < report.arrays[0].chunks);
        assert!(
            (1..4 * field.len() as u64 / 100).contains(&(read_back() - before)),
            "{} bytes at {depth:?}",
            read_back() - before
        );
    }
}

#[test]
fn a_repack_on_the_device_writes_every_byte_of_poisoned_memory() {
    let Some(gpu) = new_device() else { return };
    let (scanner, cpu) = (on(gpu.tuned(|tuning| tuning.window_bytes = 1024)), Scanner::new(Backend::Cpu).unwrap());
    let gpu = scanner.backends.device().unwrap();
    let mut rng = fastrand::Rng::with_seed(0);
    for data_type in crate::DataType::all().cycle().take(60) {
        let shape = [0; 3].map(|_| rng.u64(1..12));
        let chunks = shape.map(|length| rng.u64(1..length + 3));
        let layout = BlockLayout::new(&shape, &chunks, &chunks.map(|edge| rng.u64(1..=edge))).unwrap();
        let bytes: Vec<u8> = (0..layout.grid().cells() as usize * data_type.size()).map(|_| rng.u8(..)).collect();
        let cells = HostCells::contiguous(data_type, &bytes, crate::geometry::Strided::dense(&shape));
        let mut found = vec![0xa5; layout.bytes(data_type.size()).unwrap()];
        let (mut expected, target) = (vec![0; found.len()], gpu.allocate(found.len()).unwrap());
        gpu.write(&target, &found).unwrap();
        scanner.upload_cells(&cells).unwrap().repack_into(&layout, &RepackOptions::default(), &target).unwrap();
        gpu.read(&target, &mut found).unwrap();
        cpu.repack_cells(&cells, &layout, &RepackOptions::default(), &mut expected).unwrap();
        assert!(found == expected, "{data_type} {layout:?}");
    }
}

type Scan = fn(&Scanner, &ScanOptions) -> Result<ScanReport>;

/// Several batches each, from memory and from Blosc-LZ4 chunks.
const SCANS: [Scan; 2] = [
    |scanner, options| scanner.scan_view(ocean([8, 128, 128]).view(), &Grid::regular([1, 32, 64]), options),
    |scanner, options| {
        let stored = crate::ops::bench::as_blosc_lz4(&HostCells::new(ocean([8, 128, 128]).view()), &[1, 32, 64])?;
        scanner.scan_array(&stored, options)
    },
];

/// Scans with a device that is destroyed after 48 of the 64 chunks.
fn losing_the_device(backend: Backend, scan: Scan) -> Option<(Scanner, Result<ScanReport>)> {
    let gpu = new_device()?.tuned(|tuning| tuning.batch_bytes = 16 << 10);
    let device = gpu.device.clone();
    let mut backends = Backends::with_device(backend, gpu);
    backends.eager = true;
    let destroy = move |progress: crate::Progress<'_>| {
        if progress.done == 48 {
            device.destroy();
        }
    };
    let options = ScanOptions {
        no_shortcuts: true,
        hooks: Hooks::default().on_progress(destroy),
        ..ScanOptions::with_depth(Depth::Stats)
    };
    let scanner = Scanner::from_backends(backends).with_threads(1);
    let report = scan(&scanner, &options);
    Some((scanner, report))
}

#[test]
fn a_lost_device_is_an_error_under_gpu() {
    for (_, report) in SCANS.into_iter().filter_map(|scan| losing_the_device(Backend::Gpu, scan)) {
        let error = report.unwrap_err();
        assert!(error.kind() == ErrorKind::Gpu && error.to_string().contains("lost"), "{error}");
    }
}

#[test]
fn a_lost_device_is_a_warning_under_auto() {
    for scan in SCANS {
        let Some((scanner, report)) = losing_the_device(Backend::Auto, scan) else { return };
        let (report, stats) = (report.unwrap(), ScanOptions::with_depth(Depth::Stats));
        let expected = serde_json::json!(scan(&Scanner::new(Backend::Cpu).unwrap(), &stats).unwrap().arrays);
        assert_eq!(serde_json::json!(report.arrays), expected);
        assert!(report.run.warnings[0].contains("finishing on the CPU"), "{:?}", report.run);
        assert!((1..48).contains(&report.run.work.chunks_reduced_on_gpu), "{:?}", report.run);

        let again = scan(&scanner, &stats).unwrap();
        assert_eq!((again.run.backend, serde_json::json!(again.arrays)), (Backend::Cpu, expected));
    }
}

#[test]
fn a_buffer_that_the_device_cannot_give_is_a_warning_under_auto() {
    let Some(mut gpu) = new_device() else { return };
    // Past the device's own limit, which is the one refusal of memory that every adapter gives on demand.
    gpu.tuning.batch_bytes = 2 * gpu.device.limits().max_buffer_size.next_power_of_two();
    let (judge, meter) = (
        crate::element::Judge::new(crate::DataType::UInt8, [], None).unwrap(),
        Arc::new(crate::work::Meter::default()),
    );
    let workload = crate::backend::Workload {
        most_bytes: gpu.tuning.batch_bytes,
        chunk_bytes: 4,
        decodes_on_device: false,
        threads: 1,
    };
    let mut backends = Backends::with_device(Backend::Auto, gpu);
    backends.eager = true;
    let (reducer, view) = (
        crate::backend::Reducer::new(&backends, &meter, &judge, Depth::Emptiness, workload),
        crate::geometry::Strided::dense(&[4]),
    );
    assert_eq!(reducer.reduce(&[1; 4], &view, || "first"), None);
    assert_eq!(reducer.finish().unwrap(), [("first", None)], "the chunk comes back for the host to judge");
    assert!(reducer.reduce(&[1; 4], &view, || "second").is_some_and(|summary| summary.has_data));
    assert_eq!(meter.warnings().len(), 1);
}

#[test]
fn auto_opens_no_device_for_a_small_job_and_never_takes_a_software_one() {
    let scanner = Scanner::new(Backend::Auto).unwrap();
    assert_eq!(SCANS[1](&scanner, &ScanOptions::with_depth(Depth::Stats)).unwrap().run.backend, Backend::Cpu);
    assert!(scanner.backends.open_device().is_none());
    let has_hardware = crate::adapters().iter().any(|adapter| adapter.kind != crate::AdapterKind::Software);
    assert_eq!(scanner.upload(Array2::<u8>::zeros((2, 2)).view()).is_ok(), has_hardware);
}

#[test]
fn a_panic_of_the_host_is_no_failure_of_the_device() {
    let Some(gpu) = new_device() else { return };
    let panics = |gpu: &Gpu| {
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| gpu.guarded::<()>(|| panic!("a bug on the host"))))
    };
    assert_eq!(panics(&gpu).unwrap_err().downcast_ref(), Some(&"a bug on the host"));

    // On a caller's device no callback of ours tells of the loss.
    let borrowed = Gpu::on_device(gpu.device.clone(), gpu.queue.clone());
    gpu.device.destroy();
    assert_eq!(panics(&borrowed).unwrap().unwrap_err().kind(), ErrorKind::Gpu);
}
