//! Mutated Blosc chunks, shards and metadata: never a panic, and no shortcut ever calls a damaged chunk empty.

use std::cell::Cell;
use std::path::Path;

use chunkscan::DataType::{Float32, UInt16};
use chunkscan::{ChunkSet, ChunkSpec, Depth, ExportOptions, PruneOptions, RechunkOptions, ScanOptions};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::model::{Model, any_shape};
use crate::support::stores::{Spec, blosc, files, open, zstd};
use crate::support::{cpu, for_seeds, pick};

/// Mostly near the ends, where headers, offsets and indices are.
pub fn mutate(rng: &mut Rng, bytes: &mut Vec<u8>) {
    for _ in 0..rng.u8(1..3) {
        let length = bytes.len();
        let near = rng.usize(..bytes.len().clamp(1, 70));
        let Some(position) =
            length.checked_sub(1).map(|last| pick(&mut rng.clone(), &[near, near, last - near, rng.usize(..length)]))
        else {
            return;
        };
        match rng.u8(..10) {
            0 => bytes.truncate(position),
            1 => bytes.insert(position, rng.u8(..)),
            2..=4 => bytes[position] ^= 1 << rng.u8(..8),
            5..=6 => bytes[position] = pick(rng, &[0, 1, 0x7f, 0x80, 0xff]),
            _ => {
                let word = pick(rng, &[0, 1, 15, length as u64, i32::MAX as u64, u64::MAX - 1, u64::MAX]);
                let width = pick(rng, &[4, 8]);
                bytes[position / width * width..]
                    .iter_mut()
                    .zip(&word.to_le_bytes()[..width])
                    .for_each(|(byte, new)| *byte = *new);
            }
        }
    }
}

/// Damages one object again and again, and returns how often a full decode noticed.
fn torment(rng: &mut Rng, spec: &Spec) -> u32 {
    let folder = tempfile::tempdir().unwrap();
    spec.write(folder.path(), &Model::patchy(rng, spec.data_type, &spec.padded_shape(), spec.fill, &[1]), |_| true);
    let object = folder.path().join("c/0");
    let mut noticed = 0;
    let sound = std::fs::read(&object).unwrap();
    for _ in 0..25 {
        let mut bytes = sound.clone();
        mutate(rng, &mut bytes);
        std::fs::write(&object, &bytes).unwrap();
        let mut thorough = ScanOptions::default();
        thorough.no_shortcuts = true;
        let [quick, thorough] = [ScanOptions::default(), thorough]
            .map(|options| cpu().with_threads(1).scan(folder.path(), &options).unwrap());
        match (quick.arrays.first(), thorough.arrays.first()) {
            (Some(quick), Some(thorough)) => {
                assert!(quick.indices(ChunkSet::Empty).eq(thorough.indices(ChunkSet::Empty)), "{spec:?}")
            }
            (Some(quick), None) => assert!(quick.empty < quick.chunks, "damage was called empty in {spec:?}"),
            (None, Some(_)) => panic!("a probe refused what decodes: {:?} in {spec:?}", quick.errors),
            (None, None) => {
                cpu().with_threads(1).prune(folder.path(), &PruneOptions::default()).unwrap();
                assert!(std::fs::read(&object).unwrap() == bytes, "an unreadable object was changed");
            }
        }
        noticed += u32::from(thorough.arrays.is_empty());
    }
    noticed
}

#[test]
fn blosc_chunks() {
    let noticed = Cell::new(0);
    for_seeds(24, |rng| {
        let data_type = pick(rng, &[Float32, UInt16]);
        let cells = pick(rng, &[300, 70_000]);
        let codec = pick(rng, &["lz4", "lz4", "zstd", "blosclz"]);
        let shuffle = pick(rng, &["shuffle", "shuffle", "noshuffle", "bitshuffle"]);
        let spec = Spec::plain(
            data_type,
            &[cells],
            &[cells],
            &[blosc(codec, shuffle, data_type.size(), pick(rng, &[0, 4096]))],
        );
        noticed.set(noticed.get() + torment(rng, &spec));
    });
    assert!(noticed.get() > 200, "only {} mutations did damage", noticed.get());
}

#[test]
fn shards() {
    let noticed = Cell::new(0);
    for_seeds(24, |rng| {
        let spec = Spec::plain(UInt16, &[35], &[6], &pick(rng, &[vec![], vec![zstd()]]));
        let spec = if rng.bool() {
            spec.sharded(&[6], rng.bool(), false)
        } else {
            spec.sharded(&[2], rng.bool(), false).sharded(&[3], rng.bool(), false)
        };
        noticed.set(noticed.get() + torment(rng, &spec));
    });
    assert!(noticed.get() > 200, "only {} mutations did damage", noticed.get());
}

/// The index is mutated and its checksum made right again, so that the entries themselves are what is checked.
#[test]
fn shard_indices_behind_a_valid_checksum() {
    let noticed = Cell::new(0);
    let passed = Cell::new(0);
    for_seeds(30, |rng| {
        let folder = tempfile::tempdir().unwrap();
        let at_start = rng.bool();
        let spec = Spec::plain(UInt16, &[36], &[6], &pick(rng, &[vec![], vec![zstd()]])).sharded(&[6], at_start, true);
        spec.write(folder.path(), &Model::patchy(rng, UInt16, &[36], spec.fill, &[2]), |_| true);
        let object = folder.path().join("c/0");
        let entries = 6 * 16;
        let sound = std::fs::read(&object).unwrap();
        let start = if at_start { 0 } else { sound.len() - entries - 4 };
        for _ in 0..25 {
            let mut bytes = sound.clone();
            let mut index = sound[start..][..entries].to_vec();
            if rng.bool() {
                mutate(rng, &mut index)
            } else {
                index.copy_within(16 * rng.usize(..3)..48, 48)
            }
            index.resize(entries, 0);
            index.extend(crc32c::crc32c(&index).to_le_bytes());
            bytes[start..][..entries + 4].copy_from_slice(&index);
            std::fs::write(&object, bytes).unwrap();
            let Some(array) = cpu().scan(folder.path(), &ScanOptions::default()).unwrap().arrays.pop() else {
                noticed.set(noticed.get() + 1);
                continue;
            };
            for chunk in array.indices(ChunkSet::Empty) {
                let range = 6 * chunk[0]..6 * chunk[0] + 6;
                let cells = open(folder.path()).retrieve_array_subset::<Vec<u16>>(&[range]).unwrap();
                assert_eq!(cells, [0; 6], "zarrs reads a valid cell in chunk {chunk:?}, which was called empty");
                passed.set(passed.get() + 1);
            }
        }
    });
    assert!(noticed.get() > 100 && passed.get() > 100, "{noticed:?} were refused, and {passed:?} chunks were empty");
}

fn replace_any(rng: &mut Rng, value: &mut Value) {
    let mut children: Vec<&mut Value> = match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(entries) => entries.values_mut().collect(),
        _ => Vec::new(),
    };
    if children.is_empty() {
        return;
    }
    let child = children.swap_remove(rng.usize(..children.len()));
    if rng.u8(..5) > 0
        && (child.as_array().is_some_and(|items| !items.is_empty())
            || child.as_object().is_some_and(|entries| !entries.is_empty()))
    {
        return replace_any(rng, child);
    }
    let numbers =
        [json!(0), json!(1), json!(3), json!(-1), json!(0.5), json!(1u64 << 40), json!(i64::MAX), json!(u64::MAX)];
    let others = [
        json!(null),
        json!([]),
        json!({}),
        json!(""),
        json!("é"),
        json!("bool"),
        json!("0xfffffffffffffffff"),
        json!([[1, u64::MAX]]),
        json!(true),
    ];
    *child = pick(&mut rng.clone(), if child.is_number() && rng.u8(..4) > 0 { &numbers } else { &others });
}

fn run_everything(source: &Path, folder: &Path, rank: usize) -> [bool; 3] {
    let scanned =
        cpu().scan(source, &ScanOptions::with_depth(Depth::Stats)).is_ok_and(|report| report.errors.is_empty());
    let rechunked =
        cpu().rechunk(source, folder.join("out.zarr"), &RechunkOptions::new(ChunkSpec::shape(vec![5; rank]))).is_ok();
    [scanned, rechunked, cpu().export(source, folder.join("out.b2nd"), &ExportOptions::default()).is_ok()]
}

#[test]
fn metadata() {
    let refused = Cell::new(0);
    for_seeds(150, |rng| {
        let folder = tempfile::tempdir().unwrap();
        let shape = any_shape(rng, 40);
        let spec = Spec::any(rng, &shape);
        let source = spec.write_any(rng, &folder.path().join("in.zarr"), &[]).path;
        let mut metadata = spec.metadata(&shape);
        replace_any(rng, &mut metadata);
        std::fs::write(source.join("zarr.json"), metadata.to_string()).unwrap();
        let before = files(&source);
        let [scanned, rechunked, exported] = run_everything(&source, folder.path(), shape.len());
        assert_eq!(files(&source), before);
        assert_eq!(
            folder.path().read_dir().unwrap().count(),
            1 + usize::from(rechunked) + usize::from(exported),
            "{metadata}"
        );
        refused.set(refused.get() + u32::from(!scanned));
    });
    assert!(refused.get() > 50, "only {} mutations were refused", refused.get());
}
