//! Both backends against a naive loop, on arrays in memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use chunkscan::ndarray::{Array1, Array2, ArrayD, Axis, Slice};
use chunkscan::{ChunkSet, DataType, Depth, EmptyRule, ErrorKind, Grid, Hooks, Region, Scalar, ScanOptions};
use fastrand::Rng;

use crate::geometry::any_grid;
use crate::support::model::{Answer, DEPTHS, Model, RUST_TYPES, any_number, any_shape, nan, scalar};
use crate::support::{backends, cpu, for_seeds, pick, with_type};

/// The same cells with their axes in another order in memory, some flipped, and at times with gaps.
pub fn restrided<T: Clone>(rng: &mut Rng, array: &ArrayD<T>) -> ArrayD<T> {
    let Some(first) = array.first() else { return array.clone() };
    let mut order: Vec<usize> = (0..array.ndim()).collect();
    rng.shuffle(&mut order);
    let steps: Vec<isize> = order.iter().map(|_| pick(rng, &[1, 1, 1, 1, -1, -1, 2])).collect();
    let shape: Vec<usize> =
        order.iter().zip(&steps).map(|(&axis, step)| array.shape()[axis] * step.unsigned_abs()).collect();
    let mut spread = ArrayD::from_elem(shape, first.clone());
    spread.slice_each_axis_inplace(|axis| Slice::new(0, None, steps[axis.axis.index()]));
    let mut spread = spread.permuted_axes(
        (0..order.len()).map(|axis| order.iter().position(|&other| other == axis).unwrap()).collect::<Vec<_>>(),
    );
    spread.assign(array);
    spread
}

/// An array, a grid and a rule, with the right answer.
pub fn any_case(rng: &mut Rng) -> (Model, Grid, ScanOptions, Answer) {
    let data_type = pick(rng, RUST_TYPES);
    let most_cells = pick(rng, &[40, 600, 6000]);
    let shape = any_shape(rng, most_cells);
    let number = any_number(rng, data_type);
    let nan = nan(data_type);
    let fill = pick(rng, &[None, nan, Some(0), Some(number)]);
    let mut options = ScanOptions::default();
    let (rule, markers) = pick(
        rng,
        &[
            (EmptyRule::Auto, fill),
            (EmptyRule::Fill, fill),
            (EmptyRule::Nan, None),
            (EmptyRule::Value(scalar(data_type, number)), Some(number)),
        ],
    );
    (options.empty, options.fill_value) = (rule, fill.map(|bits| scalar(data_type, bits)));
    let background = pick(rng, &[fill, nan, markers]).unwrap_or(number);
    let model = Model::patchy(rng, data_type, &shape, background, &[number, nan.unwrap_or(0)]);
    let grid = any_grid(rng, &shape);
    let chunks: Vec<_> = grid.chunks(&shape).unwrap().map(|(index, region)| (index, region, true)).collect();
    let answer = match rule {
        EmptyRule::Auto => Answer::by_default(fill, |markers| model.answer(&chunks, markers, fill)),
        _ => model.answer(&chunks, markers.as_slice(), fill),
    };
    (model, grid, options, answer)
}

#[test]
fn every_backend_agrees_with_a_naive_loop() {
    let backends = backends();
    for_seeds(250, |rng| {
        let (model, grid, mut options, answer) = any_case(rng);
        with_type!(model.data_type, T => {
            let array = restrided(rng, &model.to_ndarray::<T>());
            for (scanner, depth) in itertools::iproduct!(&backends, DEPTHS) {
                options.depth = depth;
                answer.check(&scanner.scan_view(array.view(), &grid, &options).unwrap().arrays[0], (scanner, model.data_type, &grid));
            }
        });
    });
}

#[test]
fn a_lone_cell_is_found_either_side_of_every_vector_and_piece() {
    for scanner in backends() {
        for length in [1, 3, 4, 5, 127, 128, 129, 1023, 1025, 4096, 4097, 9000] {
            // One row for each of the places that a kernel could get wrong.
            let places: Vec<usize> = [0, 1, 3, 4, 127, 128, 255, 256, 4095, 4096, length - 1]
                .into_iter()
                .filter(|&place| place < length)
                .collect();
            for (row, &place) in places.iter().enumerate() {
                let array =
                    Array2::from_shape_fn(
                        (places.len(), length),
                        |cell| if cell == (row, place) { -0.0 } else { f32::NAN },
                    );
                let report = scanner
                    .scan_view(array.view(), &Grid::regular([2, length as u64]), &ScanOptions::with_depth(Depth::Stats))
                    .unwrap();
                let row = row as u64;
                let place = place as u64;
                assert_eq!(report.arrays[0].domain, Some(Region::new([row..row + 1, place..place + 1])), "{scanner:?}");
                assert_eq!(report.arrays[0].valid, Some(1));
            }
        }
    }
}

#[test]
fn a_chunk_shared_among_threads_counts_once() {
    let mut array = Array1::from_elem(3_000_000, 7u16);
    (array[2_999_998], array[2_200_000]) = (9, 8);
    let mut options = ScanOptions::with_depth(Depth::Stats);
    options.fill_value = Some(7.into());
    for scanner in backends().iter().take(2) {
        let report = scanner.scan_view(array.view(), &Grid::regular([5_000_000]), &options).unwrap();
        let found = &report.arrays[0];
        assert_eq!((found.valid, found.min, found.max), (Some(2), Some(8.into()), Some(9.into())));
        assert_eq!(found.domain.as_ref().unwrap().to_string(), "[2200000:2999999]");
        assert_eq!(report.run.work.chunks_reduced_on_gpu, u64::from(report.run.adapter.is_some()));
    }
}

#[test]
fn broadcast_views_and_rank_32_work() {
    let row = Array1::from_vec(vec![f64::NAN, 2.0, f64::NAN]);
    let mut deep = ArrayD::from_elem([&[1; 24][..], &[2; 8]].concat(), f32::NAN);
    *deep.index_axis_mut(Axis(30), 1).last_mut().unwrap() = 1.0;
    for scanner in backends() {
        let report =
            scanner.scan_view(row.broadcast((4, 3)).unwrap(), &Grid::regular([4, 1]), &ScanOptions::default()).unwrap();
        assert_eq!(report.arrays[0].indices(ChunkSet::Data).collect::<Vec<_>>(), [[0, 1]]);
        let report =
            scanner.scan_view(deep.view(), &Grid::regular([2; 32]), &ScanOptions::with_depth(Depth::Domain)).unwrap();
        assert_eq!(report.arrays[0].domain, Some(Region::new((0..32).map(|axis| if axis < 24 { 0..1 } else { 1..2 }))));
    }
}

#[test]
fn a_marker_is_rounded_once_and_one_that_cannot_be_held_is_ignored() {
    let missing = |data_type, value: f64| {
        let mut options = ScanOptions::default();
        options.empty = EmptyRule::Value(value.into());
        with_type!(data_type, T => {
            let array = Model::filled(data_type, &[1], 0).to_ndarray::<T>();
            cpu().scan_view(array.view(), &Grid::regular([1]), &options).unwrap().arrays[0].missing.last().copied()
        })
    };
    // Just above halfway between two halves. Rounding to f32 first would land on the tie, and go down.
    assert_eq!(
        missing(DataType::Float16, 1.0 + 2f64.powi(-11) + 2f64.powi(-40)),
        Some(Scalar::Float(1.0 + 2f64.powi(-10)))
    );
    assert_eq!(missing(DataType::Int16, -9999.0), Some(Scalar::Int(-9999)));
    assert_eq!(
        [missing(DataType::Int16, 0.5), missing(DataType::UInt8, 256.0), missing(DataType::UInt8, -1.0)],
        [None; 3]
    );
}

#[test]
fn hooks_see_progress_and_can_cancel() {
    let array = Array1::<f32>::zeros(1000);
    let grid = Grid::regular([10]);
    let seen = Arc::new(AtomicU64::new(0));
    let mut options = ScanOptions::default();
    let watcher = seen.clone();
    options.hooks = Hooks::default()
        .on_progress(move |progress| _ = watcher.fetch_max(progress.done * 1000 + progress.total, Relaxed));
    cpu().scan_view(array.view(), &grid, &options).unwrap();
    assert_eq!(seen.swap(0, Relaxed), 100_100);
    options.hooks = options.hooks.cancel_when(move || seen.load(Relaxed) > 0);
    assert_eq!(cpu().scan_view(array.view(), &grid, &options).unwrap_err().kind(), ErrorKind::Cancelled);
}
