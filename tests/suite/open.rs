//! An open array, against a naive loop.

use chunkscan::ndarray::{Array2, ArrayD, Dimension, indices};
use chunkscan::{DataType, ErrorKind, ReadOptions, Scalar};
use fastrand::Rng;

use crate::support::model::whole;
use crate::support::stores::{Spec, zstd};
use crate::support::{backends, cpu, for_seeds, gpu};

const PAD: f32 = -7.0;

/// A stored array with islands of data in NaN, and its cells.
fn any_store(rng: &mut Rng, path: &std::path::Path) -> ArrayD<f32> {
    let shape: Vec<u64> = (0..rng.usize(1..4)).map(|_| rng.u64(1..14)).collect();
    let chunks: Vec<u64> = shape.iter().map(|&length| rng.u64(1..=length)).collect();
    let mut spec = Spec::any_like(rng, DataType::Float32, &shape, &chunks);
    spec.fill = f32::NAN.to_bits().into();
    spec.left_out = spec.fill;
    spec.write_any(rng, path, &[]).model.to_ndarray()
}

fn batch_of(cells: &ArrayD<f32>, origins: &Array2<i64>, shape: &[u64], pad: f32) -> ArrayD<f32> {
    let batch_shape: Vec<usize> =
        [origins.nrows()].into_iter().chain(shape.iter().map(|&edge| edge as usize)).collect();
    ArrayD::from_shape_fn(batch_shape, |index| {
        let origin = origins.row(index[0]);
        let place =
            origin.iter().zip(&index.slice()[1..]).map(|(&start, &step)| usize::try_from(start + step as i64).ok());
        let place: Option<Vec<usize>> = place.collect();
        place.and_then(|place| cells.get(&place[..]).copied()).unwrap_or(pad)
    })
}

fn bits(cells: &ArrayD<f32>) -> ArrayD<u32> {
    cells.mapv(f32::to_bits)
}

#[test]
fn a_batch_agrees_with_a_naive_loop_on_the_host_and_on_the_device() {
    let scanners = backends();
    for_seeds(30, |rng| {
        let folder = tempfile::tempdir().unwrap();
        let cells = any_store(rng, folder.path());
        let shape: Vec<u64> = (0..cells.ndim()).map(|_| rng.u64(1..7)).collect();
        let origins = Array2::from_shape_fn((rng.usize(1..9), cells.ndim()), |_| rng.i64(-6..14));
        let expected = bits(&batch_of(&cells, &origins, &shape, PAD));
        let pad = Some(Scalar::Float(PAD.into()));
        for (position, scanner) in scanners.iter().enumerate() {
            let array = scanner.open(folder.path(), &ReadOptions::default(), rng.u64(..4000)).unwrap();
            assert_eq!(bits(&array.gather(origins.view(), &shape, pad).unwrap()), expected);
            if position > 0 {
                let resident = array.gather_resident(origins.view(), &shape, pad).unwrap();
                assert_eq!(bits(&resident.read(&whole(resident.shape())).unwrap()), expected);
            }
        }
    });
}

#[test]
fn the_patches_with_data_agree_with_a_naive_loop() {
    let scanners = backends();
    for_seeds(30, |rng| {
        let folder = tempfile::tempdir().unwrap();
        let cells = any_store(rng, folder.path());
        let shape: Vec<u64> = (0..cells.ndim()).map(|_| rng.u64(1..7)).collect();
        let stride: Vec<u64> = (0..cells.ndim()).map(|_| rng.u64(2..7)).collect();
        let least = f64::from(rng.u8(..3)) / 2.0;

        let counts = cells.shape().iter().zip(&stride).map(|(&length, &stride)| length.div_ceil(stride as usize));
        let mut expected = Array2::zeros((0, cells.ndim()));
        for index in indices(counts.collect::<Vec<_>>()) {
            let origin = Array2::from_shape_fn((1, cells.ndim()), |(_, axis)| index[axis] as i64 * stride[axis] as i64);
            let patch = batch_of(&cells, &origin, &shape, f32::NAN);
            let valid = patch.iter().filter(|cell| !cell.is_nan()).count();
            if valid > 0 && valid as f64 >= least * patch.len() as f64 {
                expected.push_row(origin.row(0)).unwrap();
            }
        }
        for scanner in &scanners {
            let array = scanner.open(folder.path(), &ReadOptions::default(), 0).unwrap();
            assert_eq!(array.patches(&shape, Some(&stride), least).unwrap(), expected);
        }
    });
}

#[test]
fn a_batch_needs_the_right_type_and_a_resident_one_a_device() {
    let folder = tempfile::tempdir().unwrap();
    Spec::plain(DataType::Float32, &[8], &[4], &[zstd()]).write_any(&mut Rng::with_seed(1), folder.path(), &[]);
    let origins = Array2::zeros((3, 1));
    let open = |scanner: chunkscan::Scanner| scanner.open(folder.path(), &ReadOptions::default(), 0).unwrap();
    assert_eq!(open(cpu()).gather::<f64>(origins.view(), &[4], None).unwrap_err().kind(), ErrorKind::InvalidArgument);
    assert!(open(cpu()).gather_resident(origins.view(), &[4], None).is_err());
    if let Some(scanner) = gpu() {
        let batch = open(scanner).gather_resident(origins.view(), &[4], None).unwrap();
        assert_eq!(batch.shape(), [3, 4]);
    }
}
