//! The pipeline as an application sees it: pieces of chunks, unpacking, warnings and spans.

use std::sync::{Arc, Mutex};

use chunkscan::{DataType, Depth, ErrorKind, Hooks, JoinOptions, ReadOptions, Region, ScanOptions, Scanner, Selection};
use serde_json::json;

use crate::support::model::{Model, any_region, whole};
use crate::support::stores::{Spec, blosc, zstd};
use crate::support::{backends, cpu, for_seeds, gpu, pick};

const SHAPE: [u64; 3] = [8, 64, 128];

fn set_attributes(store: &std::path::Path, attributes: serde_json::Value) {
    let path = store.join("zarr.json");
    let mut metadata: serde_json::Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    metadata["attributes"] = attributes;
    std::fs::write(path, metadata.to_string()).unwrap();
}

#[test]
fn any_region_of_large_chunks_is_that_of_the_whole() {
    let scanners = backends();
    for_seeds(25, |rng| {
        let folder = tempfile::tempdir().unwrap();
        let spec = Spec::any_like(rng, DataType::UInt32, &[9, 70, 150], &SHAPE);
        let model = spec.write_any(rng, folder.path(), &[]).model;
        for (position, scanner) in scanners.iter().enumerate().take(2) {
            let array = scanner.open(folder.path(), &ReadOptions::default(), pick(rng, &[0, 1 << 20])).unwrap();
            for _ in 0..4 {
                let region = any_region(rng, &spec.shape);
                let mut cells = array.read::<u32>(&region).unwrap();
                if position > 0 {
                    let resident = array.load(&region).unwrap();
                    cells = resident.read(&whole(resident.shape())).unwrap();
                }
                assert!(bytemuck::cast_slice::<u32, u8>(cells.as_slice().unwrap()) == model.bytes(&region), "{spec:?}");
            }
            assert_eq!(array.read::<u32>(&whole(&[10, 1, 1])).unwrap_err().kind(), ErrorKind::InvalidArgument);
        }
    });
}

#[test]
fn the_first_step_of_a_chunk_costs_less_than_half_of_it() {
    for compressor in [zstd(), blosc("lz4", "shuffle", 4, 1 << 16)] {
        let folder = tempfile::tempdir().unwrap();
        let shape = [16, 128, 512];
        let spec = Spec::plain(DataType::UInt32, &shape, &shape, &[compressor]);
        spec.write(
            folder.path(),
            &Model::patchy(&mut fastrand::Rng::with_seed(1), spec.data_type, &shape, 1, &[]),
            |_| true,
        );
        let first = ScanOptions::with_depth(Depth::Stats).selection(Selection::default().indices("0", 0..1));
        let decoded = cpu().scan(folder.path(), &first).unwrap().run.work.bytes_decoded;
        assert!(decoded < 4 * whole(&shape).cells() / 2, "{decoded} bytes of {spec:?}");
    }
}

#[test]
fn a_chunk_is_kept_once_that_pays_and_pieces_of_others_leave_it_in_the_cache() {
    const CHUNK_BYTES: u64 = 8 * 64 * 256 * 4;
    let folder = tempfile::tempdir().unwrap();
    let spec = Spec::plain(DataType::UInt32, &[8, 4 * 64, 256], &[8, 64, 256], &[zstd()]);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut model = Model::filled(spec.data_type, &spec.shape, 0);
    model.cells.fill_with(|| rng.u128(..5000));
    spec.write(folder.path(), &model, |_| true);
    let array = cpu().open(folder.path(), &ReadOptions::default(), 5 * CHUNK_BYTES / 2).unwrap();
    let decoded_for = |step: u64, chunk: u64| {
        let before = array.work().bytes_decoded;
        array.read::<u32>(&Region::new([step..step + 1, 64 * chunk..64 * chunk + 1, 0..1])).unwrap();
        array.work().bytes_decoded - before
    };

    // The last step takes all of a chunk anyway.
    assert_eq!(decoded_for(7, 0), CHUNK_BYTES);
    for chunk in 1..4 {
        assert!((1..CHUNK_BYTES / 2).contains(&decoded_for(0, chunk)));
    }
    assert_eq!(decoded_for(0, 3), CHUNK_BYTES);
    assert_eq!([decoded_for(3, 0), decoded_for(3, 3)], [0, 0]);
}

#[test]
fn the_device_unpacks_to_the_bits_of_the_host() {
    let Some(gpu) = gpu() else { return };
    for_seeds(8, |rng| {
        let folder = tempfile::tempdir().unwrap();
        let stored = pick(rng, &[DataType::Int16, DataType::UInt16, DataType::Int8, DataType::UInt8]);
        let spec = Spec::plain(stored, &[5, 33, 41], &[2, 15, 17], &[zstd()]);
        spec.write(folder.path(), &Model::patchy(rng, stored, &spec.padded_shape(), 7, &[]), |_| true);
        set_attributes(folder.path(), json!({"scale_factor": rng.f64(), "add_offset": 273.15, "missing_value": 7}));
        let [narrow, wide] = [DataType::Float32, DataType::Float64].map(|float| JoinOptions::default().unpack(float));
        let bits = |scanner: &Scanner| {
            let narrow = scanner.read::<f32>(folder.path(), &ReadOptions::default().join(narrow.clone())).unwrap();
            let wide = scanner.read::<f64>(folder.path(), &ReadOptions::default().join(wide.clone())).unwrap();
            (narrow.mapv(f32::to_bits), wide.mapv(f64::to_bits))
        };
        assert!(bits(&gpu) == bits(&cpu()));
        let options = ScanOptions::with_depth(Depth::Stats).join(wide).no_shortcuts(true);
        assert!(gpu.scan(folder.path(), &options).unwrap().run.work.chunks_decoded_on_gpu > 0);
    });
}

#[test]
fn a_job_tells_each_warning_once() {
    let folder = tempfile::tempdir().unwrap();
    let spec = Spec::plain(DataType::UInt8, &[4], &[2], &[]);
    spec.write(folder.path(), &Model::filled(spec.data_type, &[4], 1), |_| true);
    let heard = Arc::new(Mutex::new(Vec::new()));
    let hooks = Hooks::default().on_warning({
        let heard = heard.clone();
        move |warning| heard.lock().unwrap().push(warning.to_owned())
    });
    let options = ScanOptions::default().empty("-1".parse().unwrap()).hooks(hooks);
    let report = cpu().scan(folder.path(), &options).unwrap();
    assert_eq!(report.run.warnings.len(), 1);
    assert_eq!(*heard.lock().unwrap(), report.run.warnings);
}

#[test]
fn a_resident_gives_its_buffers_and_says_where_its_cells_are() {
    let Some(gpu) = gpu() else { return };
    let cells = chunkscan::ndarray::Array2::<u32>::ones((4, 8));
    assert_eq!(gpu.upload(cells.view()).unwrap().strides(), [8, 1]);
    let transposed = gpu.upload(cells.t()).unwrap();
    assert_eq!(transposed.strides(), [1, 8]);
    assert_eq!(Vec::from_iter(transposed.buffers().map(chunkscan::wgpu::Buffer::size)), [128]);
    assert_eq!(transposed.read::<u32>(&Region::new([0..8, 0..4])).unwrap().sum(), 32);
}

/// Notes the name of each span.
struct Spans(Arc<Mutex<Vec<&'static str>>>);

impl tracing::Subscriber for Spans {
    fn enabled(&self, _: &tracing::Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, span: &tracing::span::Attributes<'_>) -> tracing::Id {
        self.0.lock().unwrap().push(span.metadata().name());
        tracing::Id::from_u64(1)
    }

    fn record(&self, _: &tracing::Id, _: &tracing::span::Record<'_>) {}
    fn record_follows_from(&self, _: &tracing::Id, _: &tracing::Id) {}
    fn event(&self, _: &tracing::Event<'_>) {}
    fn enter(&self, _: &tracing::Id) {}
    fn exit(&self, _: &tracing::Id) {}
}

#[test]
fn a_verb_and_its_steps_are_spans() {
    let names = Arc::new(Mutex::new(Vec::new()));
    // A subscriber for one thread would race with other tests for the cached interest in each span.
    tracing::subscriber::set_global_default(Spans(names.clone())).unwrap();
    cpu().scan(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/sample.zarr"), &ScanOptions::default()).unwrap();
    let names = names.lock().unwrap();
    assert!(["scan", "metadata", "survey"].iter().all(|name| names.contains(name)), "{names:?}");
}
