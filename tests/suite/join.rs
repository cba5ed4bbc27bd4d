//! Joins, growing cubes and their verification, on random series.

use std::path::{Path, PathBuf};
use std::time::Duration;

use chunkscan::ndarray::{Array2, ArrayD, Axis};
use chunkscan::{
    AppendOptions, DiffOptions, ErrorKind, JoinOptions, Overlap, ReadOptions, RechunkOptions, VerifyOptions,
};
use fastrand::Rng;
use serde_json::json;

use crate::support::stores::{files, little_endian, zstd};
use crate::support::{backends, cpu, for_seeds};

const WIDTH: usize = 5;

fn write_array(path: &Path, dimensions: &[&str], chunks: &[u64], attributes: serde_json::Value, cells: ArrayD<f64>) {
    let metadata = json!({
        "zarr_format": 3, "node_type": "array", "shape": cells.shape(), "data_type": "float64", "fill_value": "NaN",
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunks}},
        "chunk_key_encoding": {"name": "default"}, "dimension_names": dimensions, "attributes": attributes,
        "codecs": [little_endian(), zstd(), {"name": "crc32c"}],
    });
    std::fs::create_dir_all(path).unwrap();
    std::fs::write(path.join("zarr.json"), metadata.to_string()).unwrap();
    let array = crate::support::stores::open(path);
    array.store_array_subset(&array.subset_all(), cells.as_slice().unwrap()).unwrap();
}

/// What the series has on these days. `version` tells apart two inputs that have one day.
fn cells_of(days: &[u32], version: u32) -> ArrayD<f64> {
    Array2::from_shape_fn((days.len(), WIDTH), |(step, x)| f64::from(1000 * version + 10 * days[step] + x as u32))
        .into_dyn()
}

fn write_days(folder: &Path, name: &str, days: &[u32], version: u32, steps_per_chunk: u64) -> PathBuf {
    let path = folder.join(format!("{name}.zarr"));
    let times = chunkscan::ndarray::Array1::from_iter(days.iter().map(|&day| f64::from(day))).into_dyn();
    write_array(&path.join("time"), &["time"], &[4], json!({"units": "days since 2020-01-01"}), times);
    write_array(&path.join("v"), &["time", "x"], &[steps_per_chunk, 3], json!({}), cells_of(days, version));
    std::fs::write(path.join("zarr.json"), r#"{"zarr_format": 3, "node_type": "group"}"#).unwrap();
    path
}

/// The days from 0 on, cut into inputs with chunks of their own.
fn any_inputs(rng: &mut Rng, folder: &Path) -> (Vec<u32>, Vec<PathBuf>) {
    let mut days = Vec::new();
    let mut inputs = Vec::new();
    for number in 0..rng.usize(2..6) {
        let own: Vec<u32> = (days.len() as u32..).take(rng.usize(1..5)).collect();
        inputs.push(write_days(folder, &format!("in{number}"), &own, 0, rng.u64(1..4)));
        days.extend(own);
    }
    (days, inputs)
}

fn values(store: &Path) -> ArrayD<f64> {
    let array = crate::support::stores::open(&store.join("v"));
    let shape: Vec<usize> = array.shape().iter().map(|&length| length as usize).collect();
    ArrayD::from_shape_vec(shape, array.retrieve_array_subset::<Vec<f64>>(&array.subset_all()).unwrap()).unwrap()
}

fn merging(join: JoinOptions) -> RechunkOptions {
    RechunkOptions::new("time=3".parse().unwrap()).join(join.merge(true))
}

#[test]
fn a_merge_orders_its_inputs_and_equals_the_view_of_them() {
    let scanners = backends();
    for_seeds(6, |rng| {
        let folder = tempfile::tempdir().unwrap();
        let (days, mut inputs) = any_inputs(rng, folder.path());
        rng.shuffle(&mut inputs);
        let pattern = folder.path().join("in*.zarr");
        for (number, scanner) in scanners.iter().enumerate() {
            let output = folder.path().join(format!("out{number}.zarr"));
            scanner.concat(&inputs, "time", &output, &merging(JoinOptions::default())).unwrap();
            assert_eq!(values(&output), cells_of(&days, 0));
            assert_eq!(scanner.read::<f64>(&pattern, &ReadOptions::default().array("v")).unwrap(), cells_of(&days, 0));
            assert!(scanner.diff(&pattern, &output, &DiffOptions::default()).unwrap().same);
        }
    });
}

#[test]
fn a_step_in_two_inputs_is_refused_until_one_is_chosen() {
    let folder = tempfile::tempdir().unwrap();
    let inputs = [write_days(folder.path(), "a", &[0, 1], 1, 2), write_days(folder.path(), "b", &[1, 2], 2, 2)];
    let output = folder.path().join("out.zarr");
    let refusal = cpu().concat(&inputs, "time", &output, &merging(JoinOptions::default())).unwrap_err();
    assert!(refusal.kind() == ErrorKind::Refused && !output.exists(), "{refusal}");
    for (overlap, shared_day) in [(Overlap::First, 1010.0), (Overlap::Last, 2010.0)] {
        let options = merging(JoinOptions::default().overlap(overlap)).overwrite(true);
        cpu().concat(&inputs, "time", &output, &options).unwrap();
        assert_eq!(
            values(&output).index_axis(Axis(1), 0).to_owned().into_raw_vec_and_offset().0,
            [1000.0, shared_day, 2020.0]
        );
    }
}

#[test]
fn a_cube_that_grew_input_by_input_holds_them_all_and_a_rerun_writes_nothing() {
    for_seeds(6, |rng| {
        let folder = tempfile::tempdir().unwrap();
        let (days, inputs) = any_inputs(rng, folder.path());
        let cube = &inputs[0];
        let mut appended = values(cube).shape()[0] as u64;
        for input in &inputs[1..] {
            appended += cpu().append(cube, [input], &AppendOptions::default()).unwrap().appended;
        }
        assert_eq!((appended, values(cube)), (days.len() as u64, cells_of(&days, 0)));
        let before = files(cube);
        assert_eq!(cpu().append(cube, &inputs[1..], &AppendOptions::default()).unwrap().appended, 0);
        assert!(files(cube) == before);
    });
}

#[test]
fn a_lost_day_breaches_a_rule_until_it_arrives_late() {
    let folder = tempfile::tempdir().unwrap();
    let cube = write_days(folder.path(), "cube", &[0, 1], 0, 2);
    let daily = AppendOptions::default().join(JoinOptions::default().step(Duration::from_secs(86_400)));
    cpu().append(&cube, [write_days(folder.path(), "after", &[3], 0, 1)], &daily).unwrap();
    let complete = VerifyOptions::default().arrays(["v"]).by("time").min_valid(1.0);
    let breaches = cpu().verify(&cube, &complete).unwrap().breaches;
    assert_eq!(Vec::from_iter(breaches.iter().map(|breach| breach.steps.clone())), [Some(2..3)]);

    assert_eq!(cpu().append(&cube, [write_days(folder.path(), "late", &[2], 0, 1)], &daily).unwrap().filled, 1);
    assert!(cpu().verify(&cube, &complete).unwrap().breaches.is_empty());
    assert_eq!(values(&cube), cells_of(&[0, 1, 2, 3], 0));
}

#[test]
fn verify_names_the_one_chunk_in_which_a_bit_has_flipped() {
    let scanners = backends();
    for_seeds(6, |rng| {
        let folder = tempfile::tempdir().unwrap();
        let store = write_days(folder.path(), "cube", &[0, 1, 2, 3], 0, 2).join("v");
        let index = vec![rng.u64(..2), rng.u64(..2)];
        let chunk = store.join(format!("c/{}/{}", index[0], index[1]));
        let mut bytes = std::fs::read(&chunk).unwrap();
        let position = rng.usize(..bytes.len());
        bytes[position] ^= 1 << rng.u8(..8);
        std::fs::write(chunk, bytes).unwrap();
        for scanner in &scanners {
            let report = scanner.verify(&store, &VerifyOptions::default()).unwrap();
            assert_eq!(
                Vec::from_iter(report.arrays[0].damaged.iter().map(|it| it.index.clone())),
                [Some(index.clone())]
            );
        }
    });
}
