//! Each kernel on both backends, beside a plain read or copy of the same memory: `cargo bench --bench kernels`.
//!
//! Every answer is checked against a plain loop. The CPU rows are run on one thread and on all.

use std::hint::black_box;
use std::time::Duration;

use chunkscan::internal::{Cells, median_seconds, ocean};
use chunkscan::ndarray::{Array3, ArrayView3};
use chunkscan::{
    AdapterKind, Backend, BlockLayout, DataType, Depth, EmptyRule, Grid, RepackOptions, Result, ScanOptions,
    ScanReport, Scanner,
};
use rayon::prelude::*;

/// 512 MiB of float32, which is larger than any cache.
const SHAPE: [usize; 3] = [32, 2048, 2048];
/// A software adapter is only there to be checked, and gets less.
const SOFTWARE_SHAPE: [usize; 3] = [4, 2048, 2048];
/// Contiguous, as decoded chunks are.
const SCAN_CHUNK: [u64; 3] = [1, 512, 2048];
const REPACK_CHUNK: [u64; 3] = [4, 512, 512];
const REPACKS: [(&str, [u64; 3]); 3] = [
    ("repack, rows of 256 B", [1, 64, 64]),
    ("repack, rows of 1 KiB", [2, 128, 256]),
    ("repack, 416 B, padded", [1, 104, 104]),
];
const ROUNDS: usize = 9;

/// The rate of `work`, and its ratio to `baseline`. They take turns, so that both meet the same machine.
fn beside(
    name: &str,
    bytes: usize,
    mut baseline: impl FnMut() -> Result<()>,
    mut work: impl FnMut() -> Result<()>,
) -> Result<()> {
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        rounds.push((median_seconds(Duration::ZERO, &mut baseline)?.0, median_seconds(Duration::ZERO, &mut work)?.0));
    }
    rounds.sort_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)));
    let (baseline, work) = rounds[ROUNDS / 2];
    let rate = |seconds| bytes as f64 / seconds / 1e9;
    println!("  {name:<28} {:>7.2} GB/s  {:>4.0}% of {:.2} GB/s", rate(work), 100.0 * baseline / work, rate(baseline));
    Ok(())
}

/// Touches every byte with the widest vectors that the processor has.
fn read(cells: &[f32]) -> Result<()> {
    let fold = |part: &[f32]| {
        pulp::Arch::new().dispatch(
            #[inline(always)]
            || part.iter().fold(0, |sum, cell| sum | cell.to_bits()),
        )
    };
    black_box(cells.par_chunks(1 << 20).map(fold).reduce(|| 0, |a, b| a | b));
    Ok(())
}

fn copy(source: &[f32], target: &mut [f32]) -> Result<()> {
    target
        .par_chunks_mut(1 << 20)
        .zip(source.par_chunks(1 << 20))
        .for_each(|(target, source)| target.copy_from_slice(source));
    Ok(())
}

/// Fails unless a report has the valid count and the extremes of `field`.
fn checker(field: &Array3<f32>) -> impl Fn(ScanReport) {
    let values = || field.iter().copied().filter(|cell| !cell.is_nan());
    let valid = values().count() as u64;
    let min = values().reduce(f32::min);
    let max = values().reduce(f32::max);
    move |report| {
        let found = &report.arrays[0];
        assert_eq!(found.empty == found.chunks, valid == 0);
        if found.depth == Depth::Stats {
            let extremes = [found.min, found.max].map(|extreme| extreme.map(|value| value.as_f64() as f32));
            assert_eq!((found.valid, extremes), (Some(valid), [min, max]));
        }
    }
}

fn check_blocks(field: ArrayView3<'_, f32>, layout: &BlockLayout, blocks: &[f32]) -> Result<()> {
    for (number, block) in (0..).zip(blocks.chunks(layout.cells_per_block() as usize)).step_by(37) {
        let region = layout.block_region(number / layout.blocks_per_chunk(), number % layout.blocks_per_chunk())?;
        let cells =
            itertools::iproduct!(0..layout.block_shape()[0], 0..layout.block_shape()[1], 0..layout.block_shape()[2])
                .map(|(t, y, x)| {
                    let ranges = region.as_ref()?.ranges();
                    let [t, y, x] =
                        [(0, t), (1, y), (2, x)].map(|(axis, step)| ranges[axis].clone().nth(step as usize));
                    Some(field[[t? as usize, y? as usize, x? as usize]])
                });
        assert!(
            cells.zip(block).all(|(expected, found)| expected.unwrap_or(0.0).to_bits() == found.to_bits()),
            "block {number}"
        );
    }
    Ok(())
}

/// With a device, the array is resident there. The baselines are the CPU's, on the threads of the current pool.
fn kernels(scanner: &Scanner, shape: [usize; 3], on_device: bool) -> Result<()> {
    let nothing = Array3::from_elem(shape, f32::NAN);
    let patchy = ocean(shape);
    let grid = Grid::regular(SCAN_CHUNK);
    let full = patchy.mapv(|cell| cell.max(0.0));
    let bytes = 4 * patchy.len();
    let scans = [
        ("emptiness, all NaN", &nothing, Depth::Emptiness),
        ("statistics, all NaN", &nothing, Depth::Stats),
        ("statistics, half NaN", &patchy, Depth::Stats),
        ("statistics, no NaN", &full, Depth::Stats),
    ];
    let scan = |name: &str, field: &Array3<f32>, options: &ScanOptions, check: &dyn Fn(ScanReport)| {
        let resident = on_device.then(|| scanner.upload(field.view())).transpose()?;
        let run = || {
            resident.as_ref().map_or_else(
                || scanner.scan_view(field.view(), &grid, options),
                |resident| resident.scan(&grid, options),
            )
        };
        beside(name, bytes, || read(field.as_slice().unwrap()), || run().map(check))
    };
    for (name, field, depth) in scans {
        scan(name, field, &ScanOptions::with_depth(depth), &checker(field))?;
    }
    let marked = Array3::from_elem(shape, -9999.0f32);
    let mut options = ScanOptions::default();
    options.empty = EmptyRule::Value((-9999).into());
    scan("emptiness, all a marker", &marked, &options, &checker(&nothing))?;

    let (cells, options, mut copied) =
        (Cells::new(patchy.view(), DataType::Float32)?, RepackOptions::default(), vec![0.0; patchy.len()]);
    let resident = on_device.then(|| scanner.upload(patchy.view())).transpose()?;
    for (name, block_shape) in REPACKS {
        let layout = BlockLayout::new(&shape.map(|length| length as u64), &REPACK_CHUNK, &block_shape)?;
        let mut blocks = vec![1.0; (layout.chunks() * layout.blocks_per_chunk() * layout.cells_per_block()) as usize];
        let repack = || match &resident {
            Some(resident) => resident.repack(&layout, &options).map(drop),
            None => cells.repack_into(scanner, &layout, &options, bytemuck::cast_slice_mut(&mut blocks)).map(drop),
        };
        beside(name, bytes, || copy(patchy.as_slice().unwrap(), &mut copied), repack)?;
        let blocks = resident.as_ref().map_or(Ok(blocks), |resident| resident.repack(&layout, &options)?.read())?;
        check_blocks(patchy.view(), &layout, &blocks)?;
    }
    Ok(())
}

fn main() -> Result<()> {
    println!("GB/s of the array's bytes. Scans stand beside a plain read, and repacks beside memcpy.");
    for threads in itertools::Itertools::dedup([1, rayon::current_num_threads()].into_iter()) {
        println!("CPU, threads: {threads}");
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| kernels(&Scanner::new(Backend::Cpu)?.with_threads(threads), SHAPE, false))?;
    }
    let Some(adapter) = chunkscan::adapters().into_iter().next() else {
        println!("No adapter, so no GPU rows.");
        return Ok(());
    };
    let is_software = adapter.kind == AdapterKind::Software;
    println!(
        "{}, resident{}",
        adapter.name,
        if is_software { " (a software adapter: this says nothing about any GPU)" } else { "" }
    );
    kernels(&Scanner::new(Backend::Gpu)?, if is_software { SOFTWARE_SHAPE } else { SHAPE }, true)
}
