//! Reductions and pyramids on every type and both backends, against rational arithmetic.

use std::collections::BTreeMap;
use std::path::Path;

use chunkscan::{
    ChunkSpec, DataType, EmptyRule, PyramidOptions, ReadOptions, RechunkOptions, ReduceOptions, Resampling, Scalar,
    Scanner, Statistic,
};
use fastrand::Rng;
use itertools::Itertools;
use num_bigint::BigInt;
use num_rational::BigRational;
use num_traits::{ToPrimitive, Zero};

use crate::support::model::{Model, TYPES, any_edges, indices, scalar, whole};
use crate::support::stores::{Spec, Written, zstd};
use crate::support::{backends, cpu, for_seeds, pick};

const STATISTICS: [Statistic; 8] = [
    Statistic::Count,
    Statistic::Sum,
    Statistic::Mean,
    Statistic::Std,
    Statistic::Min,
    Statistic::Max,
    Statistic::Median,
    Statistic::Percentile(10.0),
];

fn real_types() -> &'static [DataType] {
    &TYPES[..13]
}

fn exactly(value: Scalar) -> Option<BigRational> {
    match value {
        Scalar::Int(whole) => Some(BigInt::from(whole).into()),
        other => BigRational::from_float(other.as_f64()),
    }
}

/// The cells that go to each of the result, in C order. A window of 0 takes an axis whole.
fn groups(model: &Model, windows: &[u64]) -> Vec<Vec<u128>> {
    let mut groups = BTreeMap::<Vec<u64>, Vec<u128>>::new();
    for (index, &bits) in indices(&whole(&model.shape)).iter().zip(&model.cells) {
        let group = index.iter().zip(windows).map(|(position, &window)| position.checked_div(window).unwrap_or(0));
        groups.entry(group.collect()).or_default().push(bits);
    }
    groups.into_values().collect()
}

/// The finite ones that are not the marker, rising.
fn values(data_type: DataType, cells: &[u128], marker: Option<u128>) -> Vec<BigRational> {
    cells
        .iter()
        .filter(|&&bits| Some(bits) != marker)
        .filter_map(|&bits| exactly(scalar(data_type, bits)))
        .sorted()
        .collect()
}

fn mean(values: &[BigRational]) -> BigRational {
    values.iter().sum::<BigRational>() / BigInt::from(values.len())
}

fn read(path: &Path) -> (DataType, Vec<u128>) {
    let cells = chunkscan::internal::read(&cpu(), &path.into(), &ReadOptions::default()).unwrap();
    let data_type: DataType = cells.numpy_type.parse().unwrap();
    let bytes = bytemuck::cast_slice::<_, u8>(&cells.words).chunks(data_type.size());
    let bits = |cell: &[u8]| cell.iter().rev().fold(0, |bits, &byte| bits << 8 | u128::from(byte));
    (data_type, bytes.take(cells.shape.iter().product::<u64>() as usize).map(bits).collect())
}

/// By way of float64.
fn rounded(value: f64, data_type: DataType) -> f64 {
    if data_type == DataType::Float32 { f64::from(value as f32) } else { value }
}

fn check(statistic: Statistic, values: &[BigRational], found: Scalar, data_type: DataType, marker: Option<Scalar>) {
    let context = format!("{statistic} of {} as {data_type} is {found}", values.iter().format(" "));
    let float = |value: &BigRational| value.to_f64().unwrap();
    let is = |expected: f64| assert_eq!(found.as_f64(), rounded(expected, data_type), "{context}");
    match statistic {
        Statistic::Count => is(values.len() as f64),
        _ if values.is_empty() => assert!(found.as_f64().is_nan() || Some(found) == marker, "{context}"),
        Statistic::Sum => is(float(&values.iter().sum())),
        Statistic::Mean => is(float(&mean(values))),
        Statistic::Min => assert_eq!(exactly(found).as_ref(), values.first(), "{context}"),
        Statistic::Max => assert_eq!(exactly(found).as_ref(), values.last(), "{context}"),
        Statistic::Std => {
            let middle = mean(values);
            let variance = mean(&values.iter().map(|value| (value - &middle).pow(2)).collect_vec());
            // The neighbouring floats lie on either side of the root.
            let found = found.as_f64();
            let narrow = [(found as f32).next_down(), (found as f32).next_up()].map(f64::from);
            let [below, above] =
                if data_type == DataType::Float32 { narrow } else { [found.next_down(), found.next_up()] };
            let square = |root: f64| BigRational::from_float(root.max(0.0)).map(|root| root.pow(2));
            assert!(square(below).unwrap() <= variance && square(above).is_none_or(|it| variance < it), "{context}");
            assert!(found == 0.0 || !variance.is_zero(), "{context}");
        }
        _ => {
            let position = (values.len() - 1) as f64 * if statistic == Statistic::Median { 0.5 } else { 0.1 };
            let [lower, upper] = [position.floor(), position.ceil()].map(|rank| float(&values[rank as usize]));
            let expected = lower * (1.0 - position.fract()) + upper * position.fract();
            let slack = lower.abs().max(upper.abs()) * if data_type == DataType::Float32 { 2e-7 } else { 1e-15 };
            assert!((found.as_f64() - expected).abs() <= slack + 2e-45, "{context}");
        }
    }
}

fn any_store(rng: &mut Rng, path: &Path, data_type: DataType) -> Written {
    let shape = (0..rng.usize(1..4)).map(|_| rng.u64(1..15)).collect_vec();
    let chunks = any_edges(rng, &shape);
    let mut spec = Spec::any_like(rng, data_type, &shape, &chunks);
    spec.left_out = spec.fill;
    spec.write_any(rng, path, &[])
}

/// The least budget that the job takes, which leaves no room for anything to wait in memory.
fn least_memory(scanner: &Scanner, input: &Path, output: &Path, options: &ReduceOptions) -> u64 {
    let refusal =
        scanner.reduce(input, output, &options.clone().rechunk(options.rechunk.clone().max_mem(1))).unwrap_err();
    let message = refusal.to_string();
    message.rsplit_once(" bytes)").unwrap().0.rsplit_once('(').unwrap().1.parse().unwrap()
}

#[test]
fn every_statistic_is_that_of_rational_arithmetic() {
    let scanners = backends();
    for_seeds(5, |rng| {
        for &data_type in real_types() {
            let folder = tempfile::tempdir().unwrap();
            let input = folder.path().join("in.zarr");
            let Written { model, fill, .. } = any_store(rng, &input, data_type);
            let mut windows = model.shape.iter().map(|_| pick(rng, &[0, 1, 1, 2, 3, 7])).collect_vec();
            windows[0] = if windows.iter().all(|&window| window == 1) { 0 } else { windows[0] };
            let span = |(axis, window): (usize, &u64)| {
                if *window == 0 { format!("{axis}") } else { format!("{axis}={window}") }
            };
            let over = windows.iter().enumerate().map(span).join(",");
            let (rule, marker) = pick(rng, &[(EmptyRule::Nan, None), (EmptyRule::Fill, Some(fill))]);
            let statistics = &STATISTICS[..pick(rng, &[6, 6, 8])];
            let options = ReduceOptions::new(over.parse().unwrap(), statistics.iter().copied()).empty(rule);

            let mut results = Vec::new();
            for (number, scanner) in scanners.iter().enumerate() {
                let output = folder.path().join(format!("{number}.zarr"));
                let mut options = options.clone();
                let shape = model.shape.iter().zip(&windows).filter(|(_, window)| **window > 0);
                options.rechunk = RechunkOptions::new(ChunkSpec::shape(shape.map(|_| rng.u64(1..6))));
                if windows.iter().all(|&window| window == 0) {
                    options.rechunk = RechunkOptions::new(ChunkSpec::keep());
                }
                options.rechunk.verify = rng.u8(..4) == 0;
                if rng.bool() {
                    options.rechunk.max_mem = least_memory(scanner, &input, &output, &options);
                }
                scanner.reduce(input.as_path(), output.as_path(), &options).unwrap();
                results
                    .push(statistics.iter().map(|statistic| read(&output.join(statistic.to_string()))).collect_vec());
            }
            assert!(results.iter().all_equal(), "{data_type} over {over}");
            for (&statistic, (found_type, found)) in statistics.iter().zip(&results[0]) {
                for (cells, &bits) in groups(&model, &windows).iter().zip_eq(found) {
                    let values = values(data_type, cells, marker);
                    check(
                        statistic,
                        &values,
                        scalar(*found_type, bits),
                        *found_type,
                        marker.map(|it| scalar(data_type, it)),
                    );
                }
            }
        }
    });
}

#[test]
fn sums_of_more_cells_than_a_plane_has_room_for_carry() {
    const CELLS: u64 = 5 << 19;
    let folder = tempfile::tempdir().unwrap();
    let cases = [(DataType::UInt64, u128::from(u64::MAX - 1)), (DataType::Float32, (-f32::MAX / 4e6).to_bits().into())];
    for (number, ((data_type, bits), chunk)) in cases.into_iter().zip([CELLS, 300_000]).enumerate() {
        let input = folder.path().join(number.to_string());
        let mut model = Model::filled(data_type, &[CELLS], bits);
        for (position, cell) in model.cells.iter_mut().enumerate().step_by(2) {
            *cell -= position as u128 % 1000;
        }
        let spec = Spec::plain(data_type, &[CELLS], &[chunk], &[zstd()]);
        model.cells.resize(spec.padded_shape()[0] as usize, bits);
        spec.write(&input, &Model { shape: spec.padded_shape(), ..model.clone() }, |_| true);
        let counted = model.cells[..CELLS as usize].iter().counts();
        let weighted = |power: i32| -> BigRational {
            let term = |(&&bits, &count): (&&u128, &usize)| {
                exactly(scalar(data_type, bits)).unwrap().pow(power) * BigInt::from(count)
            };
            counted.iter().map(term).sum::<BigRational>() / BigInt::from(CELLS)
        };
        let expected = [weighted(1).to_f64().unwrap(), (weighted(2) - weighted(1).pow(2)).to_f64().unwrap().sqrt()];
        for (position, scanner) in backends().iter().take(2).enumerate() {
            let output = folder.path().join(format!("{number}-{position}"));
            let options = ReduceOptions::new("0".parse().unwrap(), [Statistic::Mean, Statistic::Std]);
            scanner.reduce(input.as_path(), output.as_path(), &options).unwrap();
            for (name, expected) in ["mean", "std"].into_iter().zip(expected) {
                let (found_type, found) = read(&output.join(name));
                assert_eq!(
                    scalar(found_type, found[0]).as_f64(),
                    rounded(expected, found_type),
                    "{name} of {data_type}"
                );
            }
        }
    }
}

#[test]
fn every_level_of_a_pyramid_is_worked_out_from_the_finest() {
    let scanners = backends();
    for_seeds(3, |rng| {
        for &data_type in real_types() {
            let folder = tempfile::tempdir().unwrap();
            let input = folder.path().join("in.zarr");
            let Written { model, fill, .. } = any_store(rng, &input, data_type);
            let marker = Some(fill).filter(|&fill| fill != 0);
            let resampling = pick(rng, &[Resampling::Mean, Resampling::Mean, Resampling::Max, Resampling::Nearest]);
            let mut options = PyramidOptions::default().levels(9u32).resampling(resampling);
            // Then the finest level is no copy of the objects.
            options.rechunk.checksum = rng.bool();
            let rank = model.shape.len();
            let longest = model.shape.iter().rev().take(2).max().unwrap();

            for (number, scanner) in scanners.iter().enumerate() {
                let output = folder.path().join(format!("{number}.zarr"));
                scanner.pyramid(input.as_path(), output.as_path(), &options).unwrap();
                assert_eq!(read(&output.join("0/data")), (data_type, model.cells.clone()));
                for level in 1..=longest.next_power_of_two().ilog2() {
                    let windows = (0..rank).map(|axis| if axis + 2 >= rank { 1 << level } else { 1 }).collect_vec();
                    let (_, found) = read(&output.join(format!("{level}/data")));
                    for (cells, &bits) in groups(&model, &windows).iter().zip_eq(&found) {
                        check_cell(resampling, data_type, cells, marker, bits);
                    }
                }
            }
        }
    });
}

fn check_cell(resampling: Resampling, data_type: DataType, cells: &[u128], marker: Option<u128>, bits: u128) {
    let context = format!("{resampling:?} of {cells:x?} as {data_type} is {bits:x}, beside {marker:x?}");
    let all = values(data_type, cells, marker);
    let found = values(data_type, &[bits], marker).pop();
    match resampling {
        Resampling::Nearest => assert_eq!(bits, cells[0], "{context}"),
        Resampling::Max => assert_eq!(found.as_ref(), all.last(), "{context}"),
        _ if all.is_empty() => assert_eq!(found, None, "{context}"),
        _ => {
            // No neighbour that is valid lies nearer, and an odd integer is never as near as another.
            let exact = mean(&all);
            let distance = |value: BigRational| (value - &exact).pow(2);
            let own = distance(found.expect(&context));
            let mask = if data_type == DataType::Bool { 1 } else { u128::MAX >> (128 - 8 * data_type.size()) };
            let neighbours = [bits.wrapping_sub(1) & mask, (bits + 1) & mask];
            let is_float = matches!(scalar(data_type, bits), Scalar::Float(_));
            let is_beside_the_marker = neighbours.iter().any(|&bits| Some(bits) == marker);
            for other in values(data_type, &neighbours, marker).into_iter().map(distance) {
                // A float is rounded twice, which may miss by far less than its last bit.
                let is_as_near = if is_float {
                    own <= other * BigRational::new(1001.into(), 1000.into())
                } else {
                    own < other || own == other && bits.is_multiple_of(2)
                };
                assert!(is_as_near || is_beside_the_marker, "{context}");
            }
        }
    }
}
