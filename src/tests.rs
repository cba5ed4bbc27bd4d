//! What only the inside of the crate can show: injected faults, poisoned device memory, and the bytes read back.

#[path = "../tests/suite/support/adapter.rs"]
mod adapter;

use std::sync::Arc;

use ndarray::Array2;

use crate::backend::{Backends, Injected};
use crate::engine::host_cells::HostCells;
use crate::gpu::Gpu;
use crate::ops::bench::{check_kernels, device_codecs, ocean, stored_with};
use crate::{
    Backend, BlockLayout, Depth, ErrorKind, Grid, Hooks, RepackOptions, Result, ScanOptions, ScanReport, Scanner,
};

pub(crate) fn new_device() -> Option<Gpu> {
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
        ("words - select(vec4(0u), offset, copies);", "words - 1u;", "Decode"),
        ("3u + size, size < 8u", "4u + size, size < 8u", "Decode"),
        ("> ~total.x);", "> total.x);", "Fold"),
        ("keys[own.w]), keys[own.z]", "keys[own.w]), keys[own.y]", "OwnPasses"),
        ("> 0x400u;", "> 0x500u;", "CompareValues"),
        ("second + carried", "second", "Decode"),
    ] {
        let sabotaged = gpu.tuned(|tuning| tuning.sabotage = Some((right, wrong)));
        let message = check_kernels(&Arc::new(sabotaged)).unwrap_err().to_string();
        assert!(message.contains("mismatch") && (culprit == "Reduce" || message.contains(culprit)), "{message}");
    }
    let sabotaged = gpu.tuned(|tuning| tuning.sabotage = Some(("valid += cells;", "valid += 2u;")));
    assert!(on(sabotaged).bench(None, true).unwrap_err().to_string().contains("mismatch"));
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
    let read_back = || scanner.backends.device().unwrap().account.lock().bytes_read_back;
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
    let scanner = on(gpu.tuned(|tuning| tuning.window_bytes = 1024));
    let cpu = Scanner::new(Backend::Cpu).unwrap();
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
        let [codec, ..] = device_codecs();
        scanner.scan_source(&stored_with(&HostCells::new(ocean([8, 128, 128]).view()), &[1, 32, 64], &codec)?, options)
    },
];

/// Seconds for each byte. The host seems slow enough for any job to start the device.
const FAST_DEVICE: Injected = Injected { host: 1e-3, feeding: 1e-9, device: 1e-9 };

fn with_rates(backend: Backend, gpu: Gpu, injected: Injected, threads: usize) -> Scanner {
    let mut backends = Backends::with_device(backend, gpu);
    backends.injected = Some(injected);
    Scanner::from_backends(backends).with_threads(threads)
}

fn every_cell() -> ScanOptions {
    ScanOptions::with_depth(Depth::Stats).no_shortcuts(true)
}

fn on_the_cpu(scan: Scan) -> serde_json::Value {
    serde_json::json!(scan(&Scanner::new(Backend::Cpu).unwrap(), &every_cell()).unwrap().arrays)
}

/// Scans with a device that is lost after some of the 64 chunks.
fn losing_the_device(
    backend: Backend,
    scan: Scan,
    threads: usize,
    after: u64,
) -> Option<(Scanner, Result<ScanReport>)> {
    let scanner =
        with_rates(backend, new_device()?.tuned(|tuning| tuning.batch_bytes = 16 << 10), FAST_DEVICE, threads);
    let gpu = scanner.backends.device().unwrap().clone();
    let lose = move |progress: crate::Progress<'_>| {
        if progress.done == after {
            while threads == 1 && gpu.account.lock().bytes_read_back == 0 {
                std::thread::yield_now();
            }
            let _unused = gpu.in_use.write();
            gpu.device.destroy();
        }
    };
    let report = scan(&scanner, &every_cell().hooks(Hooks::default().on_progress(lose)));
    Some((scanner, report))
}

#[test]
fn a_lost_device_is_an_error_under_gpu() {
    for (scan, (threads, after)) in itertools::iproduct!(SCANS, [(1, 48), (16, 3), (16, 20), (32, 9)]) {
        let Some((_, report)) = losing_the_device(Backend::Gpu, scan, threads, after) else { return };
        let error = report.unwrap_err();
        assert!(error.kind() == ErrorKind::Gpu && error.to_string().contains("lost"), "{error}");
    }
}

#[test]
fn a_lost_device_is_a_warning_under_auto() {
    for (threads, after) in [(1, 48), (16, 20), (32, 9)] {
        let Some((scanner, report)) = losing_the_device(Backend::Auto, SCANS[1], threads, after) else { return };
        let report = report.unwrap();
        let expected = on_the_cpu(SCANS[1]);
        assert_eq!(serde_json::json!(report.arrays), expected);
        // Many threads may have done all on the host before the first of them gave the device a thought.
        if threads == 1 {
            assert!(report.run.warnings[0].contains("finishing on the CPU"), "{:?}", report.run);
            assert!((1..48).contains(&report.run.work.chunks_reduced_on_gpu), "{:?}", report.run);
        }
        let again = SCANS[1](&scanner, &every_cell()).unwrap();
        assert_eq!((again.run.backend, serde_json::json!(again.arrays)), (Backend::Cpu, expected));
    }
}

#[test]
fn auto_gives_a_fast_device_most_of_the_work_and_lets_a_slow_one_go() {
    let Some(gpu) = new_device() else { return };
    let run = |injected| {
        // A batch has at most four chunks, and at most seven are begun before the third has landed.
        let scanner = with_rates(Backend::Auto, gpu.tuned(|tuning| tuning.batch_bytes = 8 << 10), injected, 1);
        let report = SCANS[1](&scanner, &every_cell()).unwrap();
        assert_eq!(serde_json::json!(report.arrays), on_the_cpu(SCANS[1]));
        (report.run.work.chunks_decoded_on_gpu, report.run.backend_reason.unwrap())
    };
    let (on_device, reason) = run(FAST_DEVICE);
    assert!(on_device > 48 && !reason.contains("let go"), "{on_device}: {reason}");
    for slow in [Injected { device: 100.0, ..FAST_DEVICE }, Injected { feeding: 1.0, ..FAST_DEVICE }] {
        let (on_device, reason) = run(slow);
        assert!((1..=28).contains(&on_device) && reason.contains("let go"), "{on_device}: {reason}");
    }
    assert_eq!(run(Injected { host: 1e-12, ..FAST_DEVICE }).0, 0, "the job is too short to start a device for");
}

#[test]
fn auto_gives_an_epoch_to_a_fast_device_and_survives_its_loss() {
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("copy.zarr");
    let recode =
        crate::RechunkOptions::new("time=1,lat=16,lon=16".parse().unwrap()).compressor("zstd".parse().unwrap());
    let cpu = Scanner::new(Backend::Cpu).unwrap();
    cpu.rechunk(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/sample.zarr"), &copy, &recode).unwrap();
    let open = |scanner: &Scanner| scanner.open(&copy, &crate::ReadOptions::default().array("sst"), 12 << 10).unwrap();
    let reference = open(&cpu);
    let origins = reference.patches(&[1, 4, 4], None, 0.0).unwrap();
    for (injected, is_lost) in
        [(FAST_DEVICE, false), (FAST_DEVICE, true), (Injected { host: 1e-12, ..FAST_DEVICE }, false)]
    {
        let Some(gpu) = new_device() else { return };
        let scanner = with_rates(Backend::Auto, gpu, injected, 1);
        let array = open(&scanner);
        assert_eq!(array.patches(&[1, 4, 4], None, 0.0).unwrap(), origins);
        let in_patches = array.work().chunks_decoded_on_gpu;
        let options = crate::BatchOptions::new(16).seed(0);
        for batch in crate::Epoch::new(&[&array], origins.view(), &[1, 4, 4], &options).unwrap().batches() {
            let batch = batch.unwrap();
            let expected = reference.gather::<f32>(batch.origins.view(), &[1, 4, 4], None).unwrap();
            assert_eq!(batch.cells[0].view::<f32>().unwrap().mapv(f32::to_bits), expected.mapv(f32::to_bits));
            if is_lost && array.work().chunks_decoded_on_gpu > in_patches {
                let gpu = scanner.backends.device().unwrap();
                let _unused = gpu.in_use.write();
                gpu.device.destroy();
            }
        }
        let in_the_epoch = array.work().chunks_decoded_on_gpu - in_patches;
        assert_eq!([in_patches > 0, in_the_epoch > 0], [injected.host > 1e-6; 2]);
    }
}

#[test]
fn a_device_that_runs_out_of_memory_gets_smaller_batches_and_stays() {
    let Some(gpu) = new_device() else { return };
    let scanner = on(gpu.tuned(|tuning| (tuning.batch_bytes, tuning.most_slot_bytes) = (64 << 10, 16 << 10)));
    let on_device = || {
        let report = SCANS[1](&scanner, &every_cell()).unwrap();
        assert_eq!(serde_json::json!(report.arrays), on_the_cpu(SCANS[1]));
        report.run.work.chunks_decoded_on_gpu
    };
    assert!(on_device() < 64, "the host takes over the batch that had no room");
    on_device();
    assert_eq!(on_device(), 64);
}

#[test]
fn a_stream_with_too_long_a_chain_is_decoded_by_the_host() {
    let Some(gpu) = new_device() else { return };
    for (longest_chain, on_device) in [(1, 0), (50_000, 64)] {
        let report = SCANS[1](&on(gpu.tuned(|tuning| tuning.longest_chain = longest_chain)), &every_cell()).unwrap();
        assert_eq!(report.run.work.chunks_decoded_on_gpu, on_device);
        assert_eq!(serde_json::json!(report.arrays), on_the_cpu(SCANS[1]));
    }
}

#[test]
fn a_store_is_loaded_with_next_to_nothing_read_back() {
    let (Some(scanner), folder) = (new_device().map(on), tempfile::tempdir().unwrap()) else { return };
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/sample.zarr");
    let copy = folder.path().join("copy.zarr");
    let recode =
        crate::RechunkOptions::new("time=-1,lat=-1,lon=-1".parse().unwrap()).compressor("zstd".parse().unwrap());
    let cpu = Scanner::new(Backend::Cpu).unwrap();
    cpu.rechunk(sample, &copy, &recode).unwrap();
    let resident = scanner.load(&copy, &crate::ReadOptions::default().array("sst")).unwrap();
    let expected = cpu.read::<f32>(&copy, &crate::ReadOptions::default().array("sst")).unwrap();
    let read_back = scanner.backends.device().unwrap().account.lock().bytes_read_back;
    assert!((1..4 * expected.len() as u64 / 100).contains(&read_back), "{read_back} bytes");
    let mut found = vec![0; 4 * expected.len()];
    resident.read_whole(&mut found).unwrap();
    assert!(found == bytemuck::cast_slice::<f32, u8>(expected.as_slice().unwrap()));
}

#[test]
fn a_buffer_that_the_device_cannot_give_is_a_warning_under_auto() {
    use crate::backend::{Balancer, Decodable, Offload};
    use crate::gpu::{Inbox, Input, Order};
    let Some(mut gpu) = new_device() else { return };
    // Past the device's own limit, which is the one refusal of memory that every adapter gives on demand.
    gpu.tuning.batch_bytes = 2 * gpu.device.limits().max_buffer_size.next_power_of_two();
    let most_bytes = gpu.tuning.batch_bytes;
    let meter = crate::work::Meter::default();
    let scanner = with_rates(Backend::Auto, gpu, FAST_DEVICE, 1);
    let offload = Offload::new(
        Balancer::new(&scanner.backends, &meter, Decodable { most: most_bytes, likely: 0 }, 1),
        most_bytes,
    );
    offload.balancer.on_host(1000, || ());
    let judge = crate::element::Judge::new(crate::DataType::UInt8, [], None).unwrap();
    let task = Arc::new(crate::element::Question::new(judge, Depth::Stats.into()));
    let input = Input::Cells { bytes: [1u8; 4][..].into(), view: crate::geometry::Strided::dense(&[4]) };
    let inbox = Inbox::default();
    offload.admit(4).unwrap().send(&inbox, Order { task, inputs: vec![input], detail: vec![0], tag: "first" });
    let delivery = offload.finish(&inbox).unwrap().pop().unwrap();
    assert_eq!((delivery.tag, delivery.answer), ("first", None), "the chunk comes back for the host to judge");
    assert!(offload.admit(4).is_none());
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
