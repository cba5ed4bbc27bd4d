//! The device's decoders against libzstd, liblz4 and zlib, byte for byte.

use std::io::Write;
use std::path::Path;

use chunkscan::DataType::{Float32, Float64, UInt8, UInt16};
use chunkscan::{Depth, ReadOptions, ScanOptions, Scanner};
use fastrand::Rng;
use serde_json::Value;

use crate::support::model::Model;
use crate::support::stores::{Spec, blosc, named, zstd};
use crate::support::{cpu, for_seeds, gpu, pick};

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
        let period = pick(rng, &[1, 1, 2, 3, 5, 7, 31, 33, 300]);
        let repeats = pick(rng, &[1, 2, 5, 20, 400]);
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

/// A store of one chunk of bytes, which is `frames`.
fn write_frames(path: &Path, frames: &[u8], decoded: usize) {
    let spec = Spec::plain(UInt8, &[decoded as u64], &[decoded as u64], &[zstd()]);
    std::fs::create_dir_all(path.join("c")).unwrap();
    std::fs::write(path.join("zarr.json"), spec.metadata(&spec.shape).to_string()).unwrap();
    std::fs::write(path.join("c/0"), frames).unwrap();
}

fn gzip() -> Value {
    named("gzip", serde_json::json!({"level": 1}))
}

/// A store of one chunk of bytes, which is `member`.
fn write_member(path: &Path, member: &[u8], decoded: usize) {
    let spec = Spec::plain(UInt8, &[decoded as u64], &[decoded as u64], &[gzip()]);
    std::fs::create_dir_all(path.join("c")).unwrap();
    std::fs::write(path.join("zarr.json"), spec.metadata(&spec.shape).to_string()).unwrap();
    std::fs::write(path.join("c/0"), member).unwrap();
}

/// Level 0 stores, and a flush ends a block, so that short ones with the fixed codes occur too.
fn any_member(rng: &mut Rng, bytes: &[u8]) -> Vec<u8> {
    let level = flate2::Compression::new(pick(rng, &[0, 1, 1, 4, 6, 9]));
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), level);
    for part in bytes.chunks(bytes.len().div_ceil(rng.usize(1..5))) {
        encoder.write_all(part).unwrap();
        if rng.bool() {
            encoder.flush().unwrap();
        }
    }
    encoder.finish().unwrap()
}

fn any_frame(rng: &mut Rng, bytes: &[u8]) -> Vec<u8> {
    let mut encoder = zstd::bulk::Compressor::new(pick(rng, &[-5, 1, 3, 9, 19])).unwrap();
    encoder.include_checksum(rng.u8(..4) == 0).unwrap();
    encoder.include_contentsize(rng.u8(..4) > 0).unwrap();
    encoder.compress(bytes).unwrap()
}

/// Text of few letters gets Huffman codes, and repeats get sequences.
fn mixed(rng: &mut Rng, length: usize) -> Vec<u8> {
    let mut bytes = repetitive(rng, length);
    let letters = pick(rng, &[2, 20, 255]);
    bytes[rng.usize(..=length)..].iter_mut().for_each(|byte| *byte = rng.u8(..=letters).min(rng.u8(..=letters)));
    bytes
}

fn loaded(scanner: &Scanner, path: &Path) -> Vec<u8> {
    scanner.read::<u8>(path, &ReadOptions::default()).unwrap().into_raw_vec_and_offset().0
}

fn assert_decodes_to(scanner: &Scanner, path: &Path, bytes: &[u8]) {
    assert_eq!(outcome(scanner, path).1, 1, "the chunk was left to the host");
    assert!(loaded(scanner, path) == bytes);
}

#[test]
fn zstd_frames_of_every_kind_give_their_bytes() {
    let Some(gpu) = gpu() else { return };
    let resuming =
        chunkscan::internal::tuned(&gpu, |tuning| (tuning.workgroup_size, tuning.decode_steps) = (16, 50)).unwrap();
    for_seeds(40, |rng| {
        let folder = tempfile::tempdir().unwrap();
        let length = rng.usize(200..pick(&mut rng.clone(), &[2000, 2000, 300_000]));
        let bytes = mixed(rng, length);
        let frames: Vec<u8> =
            bytes.chunks(length.div_ceil(rng.usize(1..4))).flat_map(|part| any_frame(rng, part)).collect();
        write_frames(folder.path(), &frames, length);
        assert_decodes_to(if length < 2000 { &resuming } else { &gpu }, folder.path(), &bytes);
    });
}

/// What the device vouches for, the library decodes to the same bytes. Whatever else happens, both backends agree.
fn assert_agree_on_mutant(gpu: &Scanner, path: &Path) -> [bool; 2] {
    let (expected, _) = outcome(&cpu(), path);
    let (found, decoded) = outcome(gpu, path);
    assert_eq!(found, expected);
    let is_damaged = !expected[1][0].is_null();
    assert!(!(is_damaged && decoded > 0), "the device vouched for a damaged stream");
    assert!(decoded == 0 || loaded(gpu, path) == loaded(&cpu(), path));
    [is_damaged, decoded > 0]
}

#[test]
fn a_mutated_zstd_frame_gives_the_same_error_or_the_same_bytes() {
    let (Some(gpu), seen) = (gpu(), std::cell::RefCell::new(Vec::new())) else { return };
    for_seeds(500, |rng| {
        let folder = tempfile::tempdir().unwrap();
        let length = rng.usize(50..5000);
        let bytes = mixed(rng, length);
        let mut frame = any_frame(rng, &bytes);
        crate::fuzz::mutate(rng, &mut frame);
        write_frames(folder.path(), &frame, length);
        seen.borrow_mut().push(assert_agree_on_mutant(&gpu, folder.path()));
    });
    let [refused, vouched] = [0, 1].map(|kind| seen.borrow().iter().filter(|outcome| outcome[kind]).count());
    assert!(refused > 100 && vouched > 30, "{refused} were refused, and the device vouched for {vouched}");
}

#[test]
fn deflate_blocks_of_every_kind_give_their_bytes_with_any_number_of_lanes() {
    let Some(gpu) = gpu() else { return };
    let narrow = chunkscan::internal::tuned(&gpu, |tuning| tuning.inflate_lanes = 16).unwrap();
    for_seeds(30, |rng| {
        let folder = tempfile::tempdir().unwrap();
        let longest = pick(rng, &[300, 3000, 200_000]);
        let length = rng.usize(100..longest);
        let bytes = mixed(rng, length);
        write_member(folder.path(), &any_member(rng, &bytes), length);
        for scanner in [&gpu, &narrow] {
            assert_decodes_to(scanner, folder.path(), &bytes);
        }
    });
}

#[test]
fn a_mutated_gzip_member_gives_the_same_error_or_the_same_bytes() {
    let (Some(gpu), refused) = (gpu(), std::cell::Cell::new(0)) else { return };
    for_seeds(300, |rng| {
        let folder = tempfile::tempdir().unwrap();
        let length = rng.usize(50..5000);
        let bytes = mixed(rng, length);
        let mut member = any_member(rng, &bytes);
        crate::fuzz::mutate(rng, &mut member);
        write_member(folder.path(), &member, length);
        let [is_damaged, _] = assert_agree_on_mutant(&gpu, folder.path());
        refused.set(refused.get() + u32::from(is_damaged));
    });
    assert!(refused.get() > 100, "only {} mutations did damage", refused.get());
}

#[test]
fn streams_of_up_to_a_mebibyte_outlast_the_cap_on_loops() {
    let (Some(gpu), folder, mut rng) = (gpu(), tempfile::tempdir().unwrap(), Rng::with_seed(3)) else { return };
    // Sequences of a few bytes each, far more of them than one dispatch takes.
    let busy: Vec<u8> = (0..1 << 20).map(|_| rng.u8(1..5)).collect();
    for bytes in [busy, vec![9; 1 << 20], repetitive(&mut rng, (1 << 20) - 3)] {
        write_stream(folder.path(), &lz4_flex::compress(&bytes), bytes.len());
        assert_decodes_to(&gpu, folder.path(), &bytes);
        write_frames(folder.path(), &any_frame(&mut rng, &bytes), bytes.len());
        assert_decodes_to(&gpu, folder.path(), &bytes);
    }
}

#[test]
fn overlapping_matches_decode_with_any_number_of_lanes() {
    let Some(gpu) = gpu() else { return };
    let [cramped, wide] = [(16, 50), (256, 1000)].map(|choice| {
        chunkscan::internal::tuned(&gpu, |tuning| (tuning.workgroup_size, tuning.decode_steps) = choice).unwrap()
    });
    for_seeds(30, |rng| {
        let folder = tempfile::tempdir().unwrap();
        let length = rng.usize(1..950);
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
        let folder = tempfile::tempdir().unwrap();
        let length = rng.usize(50..3000);
        let mut stream = lz4_flex::compress(&repetitive(rng, length));
        crate::fuzz::mutate(rng, &mut stream);
        write_stream(folder.path(), &stream, length);
        let [is_damaged, _] = assert_agree_on_mutant(&gpu, folder.path());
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
        let codec = match number {
            0 => blosc("blosclz", shuffle, data_type.size(), block_bytes),
            1 => gzip(),
            _ => blosc(["lz4", "zstd"][number % 3 / 2], shuffle, data_type.size(), block_bytes),
        };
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
