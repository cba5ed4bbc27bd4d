//! Scans of stores against a naive loop, with and without shortcuts.

use std::path::Path;

use chunkscan::DataType::{Float32, UInt16};
use chunkscan::{DataType, Depth, EmptyRule, ErrorKind, ScanOptions, Scanner};
use fastrand::Rng;
use serde_json::json;

use crate::support::model::{Answer, DEPTHS, Model, TYPES, any_number, any_shape, indices, scalar, whole};
use crate::support::stores::{Spec, Written, blosc, named, open, zstd};
use crate::support::{backends, cpu, for_seeds, pick};

/// Writes an array under one of the rules, and returns that with the markers that it stands for.
pub fn write_with_any_rule(rng: &mut Rng, mut spec: Spec, path: &Path) -> (Written, EmptyRule, Vec<u128>) {
    let data_type = spec.data_type;
    let count = if matches!(data_type, DataType::Complex64 | DataType::Complex128) { 0 } else { rng.usize(..5) };
    let named: Vec<u128> = (0..count).map(|_| any_number(rng, data_type)).collect();
    spec.attributes = json!({"missing_value": named.iter().map(|&bits| scalar(data_type, bits)).collect::<Vec<_>>()});
    let automatic = if named.is_empty() { vec![spec.fill] } else { named.clone() };
    let number = any_number(rng, data_type);
    let rules = [
        (EmptyRule::Auto, automatic),
        (EmptyRule::Fill, vec![spec.fill]),
        (EmptyRule::Nan, vec![]),
        (EmptyRule::Value(scalar(data_type, number)), vec![number]),
    ];
    let (rule, markers) = rules[pick(rng, &[0, 0, 1, 2, 3])].clone();
    (spec.write_any(rng, path, &markers), rule, markers)
}

fn check_every_way(rng: &mut Rng, spec: Spec, backends: &[Scanner]) {
    let folder = tempfile::tempdir().unwrap();
    let (written, rule, markers) = write_with_any_rule(rng, spec.clone(), folder.path());
    let declares_none = open(&written.path).attributes()["missing_value"] == json!([]);
    let answer = match rule {
        EmptyRule::Auto if declares_none => Answer::by_default(Some(spec.fill), |markers| written.answer(markers)),
        _ => written.answer(&markers),
    };
    for (scanner, depth, no_shortcuts) in itertools::iproduct!(backends, DEPTHS, [false, true]) {
        let mut options = ScanOptions::with_depth(depth);
        (options.empty, options.no_shortcuts) = (rule, no_shortcuts);
        let report = scanner.scan(&written.path, &options).unwrap();
        assert!(report.errors.is_empty(), "{:?} {spec:?}", report.errors);
        answer.check(&report.arrays[0], (scanner, no_shortcuts, rule, &spec));
        if no_shortcuts && report.run.adapter.is_some() {
            assert_eq!(report.run.work.chunks_reduced_on_gpu, answer.stored, "{spec:?}");
        }
    }
    let mut options = ScanOptions::with_depth(Depth::Stats);
    options.empty = rule;
    answer.check(&cpu().scan_array(&open(&written.path), &options).unwrap().arrays[0], "through zarrs");
    answer.check(&cpu().scan_unlisted_array(&open(&written.path), &options).unwrap().arrays[0], "unlisted");
}

#[test]
fn any_store_agrees_with_a_naive_loop() {
    let backends = backends();
    for_seeds(100, |rng| {
        let shape = any_shape(rng, 700);
        let spec = Spec::any(rng, &shape);
        check_every_way(rng, spec, &backends);
    });
}

#[test]
fn chunks_large_enough_to_probe_agree_with_a_naive_loop() {
    for_seeds(40, |rng| {
        let data_type = pick(rng, &TYPES);
        let chunks = [rng.u64(1..4), 140_000 / 90 / data_type.size() as u64 + rng.u64(..9), 90];
        let shape =
            [chunks[0].min(2), chunks[1] - rng.u64(..3), 90 + rng.u64(1..=90) * u64::from(data_type.size() > 2)];
        let spec = Spec::any_like(rng, data_type, &shape, &chunks);
        check_every_way(rng, spec, &[cpu()]);
    });
}

fn noisy(spec: &Spec) -> Model {
    let mut model = Model::filled(spec.data_type, &spec.padded_shape(), 0);
    let mut rng = Rng::with_seed(1);
    model
        .cells
        .fill_with(|| if spec.data_type == Float32 { (280.0 + rng.f32()).to_bits().into() } else { rng.u128(1..4000) });
    model
}

#[test]
fn a_probe_reads_and_decodes_little_of_a_chunk_with_data() {
    let gzip = named("gzip", json!({"level": 1}));
    let codecs = [
        vec![],
        vec![zstd()],
        vec![gzip],
        vec![blosc("lz4", "shuffle", 4, 0)],
        vec![blosc("zstd", "bitshuffle", 4, 1 << 16)],
    ];
    for (compressors, is_sharded) in itertools::iproduct!(codecs, [false, true]) {
        let folder = tempfile::tempdir().unwrap();
        let spec = Spec::plain(Float32, &[500_000], &[500_000], &compressors);
        let spec = if is_sharded { spec.sharded(&[1], false, true) } else { spec };
        spec.write(folder.path(), &noisy(&spec), |_| true);
        let report = cpu().scan(folder.path(), &ScanOptions::default()).unwrap();
        assert_eq!(report.arrays[0].empty, 0);
        assert!(report.run.work.bytes_read < report.arrays[0].stored_bytes / 8, "{spec:?} {:?}", report.run.work);
        assert!(report.run.work.bytes_decoded <= 256 << 10, "{spec:?} {:?}", report.run.work);
    }
}

#[test]
fn empty_chunks_with_the_same_bytes_are_decoded_once() {
    let folder = tempfile::tempdir().unwrap();
    let spec = Spec::plain(UInt16, &[5000], &[100], &[zstd()]);
    spec.write(folder.path(), &Model::filled(UInt16, &[5000], 0), |_| true);
    let report = cpu().with_threads(1).scan(folder.path(), &ScanOptions::with_depth(Depth::Stats)).unwrap();
    assert_eq!((report.arrays[0].prunable, report.run.work.bytes_decoded), (50, 200));
}

#[test]
fn an_empty_edge_chunk_does_not_speak_for_a_whole_one_with_its_bytes() {
    // Every chunk is [fill, 7]. In the last column the 7 is overhang.
    let folder = tempfile::tempdir().unwrap();
    let spec = Spec::plain(UInt16, &[40, 3], &[1, 2], &[zstd()]);
    let written =
        spec.write(folder.path(), &Model { data_type: UInt16, shape: vec![40, 4], cells: [0, 7].repeat(80) }, |_| true);
    let report = cpu().scan(folder.path(), &ScanOptions::default()).unwrap();
    written.answer(&[0]).check(&report.arrays[0], "twins");
    assert_eq!(report.arrays[0].prunable, 40);
}

#[test]
fn the_domain_decodes_only_chunks_that_can_widen_it() {
    let folder = tempfile::tempdir().unwrap();
    let spec = Spec::plain(Float32, &[60, 60], &[10, 10], &[]);
    spec.write(folder.path(), &noisy(&spec), |_| true);
    let report = cpu().with_threads(1).scan(folder.path(), &ScanOptions::with_depth(Depth::Domain)).unwrap();
    assert_eq!(report.arrays[0].domain, Some(whole(&[60, 60])));
    assert!(report.run.work.bytes_decoded <= 3 * 400, "{:?}", report.run.work);
}

#[test]
fn a_scalar_that_a_probe_found_valid_has_a_domain() {
    let folder = tempfile::tempdir().unwrap();
    let spec = Spec::plain(UInt16, &[], &[], &[]);
    spec.write(folder.path(), &Model::filled(UInt16, &[], 7), |_| true);
    assert_eq!(
        cpu().scan(folder.path(), &ScanOptions::with_depth(Depth::Domain)).unwrap().arrays[0].domain,
        Some(whole(&[]))
    );
}

#[test]
fn damage_after_the_first_valid_cell_needs_stats_or_no_shortcuts_to_be_seen() {
    let checked = named("zstd", json!({"level": 1, "checksum": true}));
    let folder = tempfile::tempdir().unwrap();
    let spec = Spec::plain(Float32, &[200_000], &[200_000], &[checked]);
    spec.write(folder.path(), &noisy(&spec), |_| true);
    let mut bytes = std::fs::read(folder.path().join("c/0")).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(folder.path().join("c/0"), bytes).unwrap();
    let mut thorough = ScanOptions::default();
    assert!(cpu().scan(folder.path(), &thorough).unwrap().errors.is_empty());
    thorough.no_shortcuts = true;
    for options in [thorough, ScanOptions::with_depth(Depth::Stats)] {
        let error = &cpu().scan(folder.path(), &options).unwrap().errors[0];
        assert_eq!((error.kind(), error.array(), error.key()), (ErrorKind::Damaged, Some(""), Some("c/0")));
    }
}

#[test]
fn absent_chunks_with_a_valid_fill_count_by_arithmetic() {
    let folder = tempfile::tempdir().unwrap();
    let mut spec = Spec::plain(UInt16, &[2, 2], &[1, 1], &[]);
    spec.attributes = json!({"_FillValue": 9});
    spec.write(folder.path(), &Model::filled(UInt16, &[2, 2], 9), |index| {
        indices(&whole(&[1, 2])).iter().any(|stored| stored == index)
    });
    std::fs::write(folder.path().join("zarr.json"), spec.metadata(&[1 << 60, 2]).to_string()).unwrap();
    let found = cpu().scan(folder.path(), &ScanOptions::with_depth(Depth::Stats)).unwrap().arrays.remove(0);
    assert_eq!((found.empty, found.valid, found.min), (2, Some((1 << 61) - 2), Some(0.into())));
    assert_eq!(found.domain.unwrap().ranges(), [1..1 << 60, 0..2]);
}

#[test]
fn an_option_that_cannot_apply_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let spec = Spec::plain(UInt16, &[1], &[1], &[]);
    let mut options = ScanOptions::default();
    let array = spec.write(folder.path(), &Model::filled(UInt16, &[1], 7), |_| true).model.to_ndarray::<u16>();
    options.fill_value = Some(7.into());
    assert_eq!(cpu().scan_array(&open(folder.path()), &options).unwrap_err().kind(), ErrorKind::InvalidArgument);
    options.arrays.push("sst".into());
    assert_eq!(
        cpu().scan_view(array.view(), &chunkscan::Grid::regular([1]), &options).unwrap_err().kind(),
        ErrorKind::InvalidArgument
    );
}
