//! The batches of an epoch, against `gather`.

use std::collections::HashSet;
use std::path::Path;

use chunkscan::ndarray::{Array2, ArrayD, Axis, concatenate, indices};
use chunkscan::{BatchOptions, DataType, Epoch, ErrorKind, OpenArray, ReadOptions, Scanner};
use fastrand::Rng;
use itertools::Itertools;

use crate::support::model::{Model, any_edges, whole};
use crate::support::stores::{Spec, zstd};
use crate::support::{backends, cpu, for_seeds, gpu};

fn open(scanner: &Scanner, path: &Path, cache_bytes: u64) -> OpenArray {
    scanner.open(path, &ReadOptions::default(), cache_bytes).unwrap()
}

fn rows(origins: &Array2<i64>) -> Vec<Vec<i64>> {
    origins.rows().into_iter().map(|row| row.to_vec()).collect()
}

#[test]
fn batches_are_what_gather_gives_and_the_workers_have_each_origin_once() {
    let scanners = backends();
    for_seeds(25, |rng| {
        let folder = tempfile::tempdir().unwrap();
        let lengths = (0..rng.usize(1..4)).map(|_| rng.u64(1..14)).collect_vec();
        let paths = ["a", "b"].map(|name| folder.path().join(name));
        for (path, data_type) in paths.iter().zip([DataType::UInt32, DataType::UInt8]) {
            let chunks = any_edges(rng, &lengths);
            Spec::any_like(rng, data_type, &lengths, &chunks).write_any(rng, path, &[]);
        }
        let shape = lengths.iter().map(|_| rng.u64(1..6)).collect_vec();
        let origins = Array2::from_shape_fn((rng.usize(..40), lengths.len()), |_| rng.i64(-4..14));
        let mut options = BatchOptions::new(rng.usize(1..12)).workers(rng.usize(1..4)).pad(7);
        options.seed = rng.bool().then(|| rng.u64(..));
        let cache_bytes = rng.u64(..6000);
        let [wide, narrow] = paths.each_ref().map(|path| open(&cpu(), path, 0));

        let mut orders = Vec::new();
        for (position, scanner) in scanners.iter().enumerate() {
            let arrays = paths.each_ref().map(|path| open(scanner, path, cache_bytes));
            let mut order = Vec::new();
            for worker in 0..options.workers {
                let options = options.clone().worker(worker);
                let epoch = Epoch::new(&arrays.each_ref(), origins.view(), &shape, &options).unwrap();
                let batches = epoch.batches().map(Result::unwrap).collect_vec();
                assert_eq!(batches.len(), epoch.len());
                assert!(batches.iter().rev().skip(1).all(|batch| batch.origins.nrows() == options.size));
                for batch in &batches {
                    let at = batch.origins.view();
                    assert_eq!(
                        batch.cells[0].view::<u32>().unwrap(),
                        wide.gather::<u32>(at, &shape, options.pad).unwrap()
                    );
                    assert_eq!(
                        batch.cells[1].view::<u8>().unwrap(),
                        narrow.gather::<u8>(at, &shape, options.pad).unwrap()
                    );
                    order.extend(rows(&batch.origins));
                }
                for (resident, batch) in epoch.resident_batches().zip(&batches).filter(|_| position > 0) {
                    let cells = &resident.unwrap().cells[1];
                    assert_eq!(cells.read::<u8>(&whole(cells.shape())).unwrap(), batch.cells[1].view::<u8>().unwrap());
                }
            }
            orders.push(order);
        }
        assert!(orders.iter().all_equal());
        assert_eq!(orders[0].iter().counts(), rows(&origins).iter().counts());
        assert!(options.seed.is_some() || orders[0] == rows(&origins));
    });
}

const CHUNK_BYTES: u64 = 2 * 16 * 16 * 4;

/// 8 x 12 x 12 chunks of 2 x 16 x 16 cells, none of them blank.
fn write_cube(path: &Path) -> u64 {
    let spec = Spec::plain(DataType::UInt32, &[16, 192, 192], &[2, 16, 16], &[zstd()]);
    let mut model = Model::filled(DataType::UInt32, &spec.shape, 0);
    let mut rng = Rng::with_seed(0);
    model.cells.fill_with(|| rng.u128(1..100));
    spec.write(path, &model, |_| true);
    4 * model.cells.len() as u64
}

fn grid(counts: [usize; 3], strides: [i64; 3]) -> Array2<i64> {
    let all = indices(counts).into_iter().map(|(t, y, x)| [t, y, x].map(|index| index as i64)).collect_vec();
    Array2::from_shape_fn((all.len(), 3), |(row, axis)| all[row][axis] * strides[axis])
}

#[test]
fn a_chunk_is_decoded_about_once_and_every_batch_is_mixed() {
    let folder = tempfile::tempdir().unwrap();
    let bytes = write_cube(folder.path());
    let cases = [
        ("within chunks", grid([16, 24, 24], [1, 8, 8]), [1, 8, 8], 64, 1.0),
        ("in batches as large as the window", grid([16, 12, 12], [1, 16, 16]), [1, 16, 16], 200, 1.0),
        ("across two axes", grid([16, 37, 37], [1, 5, 5]), [1, 8, 8], 64, 1.25),
        ("across three axes", grid([15, 37, 37], [1, 5, 5]), [2, 8, 8], 64, 1.9),
    ];
    for (case, origins, shape, size, most) in cases {
        let array = open(&cpu(), folder.path(), 100 * CHUNK_BYTES);
        let epoch = Epoch::new(&[&array], origins.view(), &shape, &BatchOptions::new(size).seed(1)).unwrap();
        for batch in epoch.batches().map(Result::unwrap).filter(|batch| batch.origins.nrows() == size) {
            let homes: HashSet<_> = rows(&batch.origins).iter().map(|at| (at[0] / 2, at[1] / 16, at[2] / 16)).collect();
            assert!(homes.len() >= 4, "{case}: {homes:?}");
        }
        let times = array.work().bytes_decoded as f64 / bytes as f64;
        assert!((1.0..=most).contains(&times), "{case}: {times}");
    }
}

#[test]
fn workers_decode_only_their_shares_and_a_second_epoch_finds_what_fits_the_cache() {
    let folder = tempfile::tempdir().unwrap();
    let bytes = write_cube(folder.path());
    let origins = grid([16, 24, 24], [1, 8, 8]);
    let array = open(&cpu(), folder.path(), bytes / 2);
    let options = BatchOptions::new(8).seed(0).worker(1).workers(4);
    for _ in 0..2 {
        let epoch = Epoch::new(&[&array], origins.view(), &[1, 8, 8], &options).unwrap();
        assert_eq!(epoch.batches().map(Result::unwrap).count(), origins.nrows() / 32);
        assert_eq!(array.work().bytes_decoded, bytes / 4);
    }
}

#[test]
fn the_device_decodes_each_chunk_once_and_keeps_it() {
    let Some(scanner) = gpu() else { return };
    let folder = tempfile::tempdir().unwrap();
    write_cube(folder.path());
    let origins = grid([4, 6, 6], [1, 8, 8]);
    let expected: ArrayD<u32> = open(&cpu(), folder.path(), 0).gather(origins.view(), &[1, 8, 8], None).unwrap();
    for (cache_chunks, decoded_by_a_second_pass) in [(0, 18), (100, 0)] {
        let array = open(&scanner, folder.path(), cache_chunks * CHUNK_BYTES);
        assert_eq!(array.gather::<u32>(origins.view(), &[1, 8, 8], None).unwrap(), expected);
        assert_eq!(array.work().chunks_decoded_on_gpu, 18);
        let epoch = Epoch::new(&[&array], origins.view(), &[1, 8, 8], &BatchOptions::new(72)).unwrap();
        let resident = epoch.resident_batches().map(|batch| batch.unwrap().cells.remove(0)).collect_vec();
        assert!(resident.iter().all(|cells| cells.buffers().count() == 1));
        let parts = resident.iter().map(|cells| cells.read::<u32>(&whole(cells.shape())).unwrap()).collect_vec();
        assert_eq!(concatenate(Axis(0), &parts.iter().map(|part| part.view()).collect_vec()).unwrap(), expected);
        assert_eq!(array.work().chunks_decoded_on_gpu, 18 + decoded_by_a_second_pass);
    }
}

#[test]
fn damage_ends_the_batches_with_an_error() {
    let folder = tempfile::tempdir().unwrap();
    Spec::plain(DataType::UInt32, &[64], &[8], &[zstd()]).write(
        folder.path(),
        &Model::filled(DataType::UInt32, &[64], 3),
        |_| true,
    );
    std::fs::write(folder.path().join("c/5"), b"torn").unwrap();
    let origins = Array2::from_shape_fn((32, 1), |(row, _)| 2 * row as i64);
    for (scanner, cache_bytes) in backends().iter().cartesian_product([0, 1 << 20]) {
        let array = open(scanner, folder.path(), cache_bytes);
        let epoch = Epoch::new(&[&array], origins.view(), &[2], &BatchOptions::new(3).seed(0)).unwrap();
        assert_eq!(epoch.batches().last().unwrap().unwrap_err().kind(), ErrorKind::Damaged);
    }
}
