//! Blosc-LZ4 on the device against the CPU's decoder.

use std::path::Path;

use chunkscan::DataType::{Float32, Float64, UInt8, UInt16};
use chunkscan::{Depth, ScanOptions, Scanner};
use fastrand::Rng;
use serde_json::Value;

use crate::support::model::Model;
use crate::support::stores::{Spec, blosc, zstd};
use crate::support::{cpu, cramped_gpu, for_seeds, gpu, pick};

/// The report or the error, and how many chunks the device decoded.
fn outcome(scanner: &Scanner, path: &Path) -> (Value, u64) {
    let mut options = ScanOptions::with_depth(Depth::Stats);
    options.no_shortcuts = true;
    let report = scanner.scan(path, &options).unwrap();
    (serde_json::json!([report.arrays, report.errors]), report.run.work.chunks_decoded_on_gpu)
}

/// Noise, runs and repeats of every short period, so that matches overlap themselves in every way.
fn repetitive(rng: &mut Rng, length: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while bytes.len() < length {
        let (period, repeats) = (pick(rng, &[1, 1, 2, 3, 5, 7, 31, 33, 300]), pick(rng, &[1, 2, 5, 20, 400]));
        let pattern: Vec<u8> = (0..period).map(|_| rng.u8(1..)).collect();
        bytes.extend(pattern.repeat(repeats).iter().take(length / 4 + 1));
    }
    bytes.truncate(length);
    bytes
}

/// A store of one chunk of bytes, with `stream` as its only LZ4 stream.
fn write_stream(path: &Path, stream: &[u8], decoded: usize) {
    let spec = Spec::plain(UInt8, &[decoded as u64], &[decoded as u64], &[blosc("lz4", "noshuffle", 1, 0)]);
    let sizes = [decoded, decoded, 24 + stream.len(), 20, stream.len()].map(|size| (size as u32).to_le_bytes());
    std::fs::create_dir_all(path.join("c")).unwrap();
    std::fs::write(path.join("zarr.json"), spec.metadata(&spec.shape).to_string()).unwrap();
    std::fs::write(path.join("c/0"), [&[2, 1, 0x30, 1], sizes.as_flattened(), stream].concat()).unwrap();
}

/// Statistics alone would miss a misplaced byte, so this looks for each of some values in turn.
fn assert_decodes_to(scanner: &Scanner, path: &Path, bytes: &[u8]) {
    for &value in
        [bytes[0], bytes[bytes.len() / 2], bytes[bytes.len() - 1]].iter().take(if bytes.len() > 50_000 { 1 } else { 3 })
    {
        let mut options = ScanOptions::with_depth(Depth::Stats);
        options.empty = chunkscan::EmptyRule::Value(i64::from(value).into());
        let report = scanner.scan(path, &options).unwrap();
        assert_eq!(report.run.work.chunks_decoded_on_gpu, 1);
        assert_eq!(report.arrays[0].valid, Some(bytes.iter().filter(|&&byte| byte != value).count() as u64));
    }
}

#[test]
fn streams_of_up_to_a_mebibyte_outlast_the_cap_on_loops() {
    let (Some(gpu), folder, mut rng) = (gpu(), tempfile::tempdir().unwrap(), Rng::with_seed(3)) else { return };
    // Sequences of a few bytes each, far more of them than one dispatch takes.
    let busy: Vec<u8> = (0..1 << 20).map(|_| rng.u8(1..5)).collect();
    for bytes in [busy, vec![9; 1 << 20], repetitive(&mut rng, (1 << 20) - 3)] {
        write_stream(folder.path(), &lz4_flex::compress(&bytes), bytes.len());
        assert_decodes_to(&gpu, folder.path(), &bytes);
    }
}

#[test]
fn overlapping_matches_decode_with_any_number_of_lanes() {
    let (Some(gpu), Some(cramped)) = (gpu(), cramped_gpu()) else { return };
    let wide = chunkscan::internal::tuned(&gpu, |tuning| tuning.lanes_per_stream = 32).unwrap();
    for_seeds(30, |rng| {
        let (folder, length) = (tempfile::tempdir().unwrap(), rng.usize(1..950));
        let bytes = repetitive(rng, length);
        let stream = Some(lz4_flex::compress(&bytes)).filter(|stream| stream.len() < length).unwrap_or(bytes.clone());
        write_stream(folder.path(), &stream, length);
        [&gpu, &cramped, &wide].into_iter().for_each(|scanner| assert_decodes_to(scanner, folder.path(), &bytes));
    });
}

#[test]
fn a_mutated_stream_gives_the_same_error_or_the_same_answer() {
    let (Some(gpu), refused) = (gpu(), std::cell::Cell::new(0)) else { return };
    for_seeds(300, |rng| {
        let (folder, length) = (tempfile::tempdir().unwrap(), rng.usize(50..3000));
        let mut stream = lz4_flex::compress(&repetitive(rng, length));
        crate::fuzz::mutate(rng, &mut stream);
        write_stream(folder.path(), &stream, length);
        let ((expected, _), (found, decoded)) = (outcome(&cpu(), folder.path()), outcome(&gpu, folder.path()));
        assert_eq!(found, expected);
        let is_damaged = !expected[1][0].is_null();
        assert!(!(is_damaged && decoded > 0), "the device vouched for a damaged stream");
        refused.set(refused.get() + u32::from(is_damaged));
    });
    assert!(refused.get() > 50, "only {} mutations did damage", refused.get());
}

#[test]
fn real_chunks_decode_beside_other_codecs_in_one_run() {
    let (Some(gpu), folder, mut rng) = (gpu(), tempfile::tempdir().unwrap(), Rng::with_seed(5)) else { return };
    let mut on_device = 0;
    for (number, (data_type, shuffle, block_bytes)) in
        itertools::iproduct!([UInt16, Float32, Float64], ["shuffle", "noshuffle"], [0, 1000]).enumerate()
    {
        let codec = if number == 0 { zstd() } else { blosc("lz4", shuffle, data_type.size(), block_bytes) };
        let spec = Spec::plain(data_type, &[2, 20_001], &[1, 20_003], &[codec]);
        spec.write(
            &folder.path().join(number.to_string()),
            &Model::patchy(&mut rng, data_type, &spec.padded_shape(), spec.fill, &[1, 2]),
            |_| true,
        );
        on_device += if number == 0 { 0 } else { 2 };
    }
    assert_eq!(outcome(&gpu, folder.path()), (outcome(&cpu(), folder.path()).0, on_device));
}

#[test]
fn a_match_too_near_the_end_is_refused_by_both() {
    let (Some(gpu), folder) = (gpu(), tempfile::tempdir().unwrap()) else { return };
    // One literal, a run of 38, and a last literal where the format demands five.
    write_stream(folder.path(), &[0x1f, 7, 1, 0, 19, 0x10, 7], 40);
    let (expected, _) = outcome(&cpu(), folder.path());
    assert_eq!((&expected[1][0]["kind"], outcome(&gpu, folder.path())), (&"damaged".into(), (expected.clone(), 0)));
}
