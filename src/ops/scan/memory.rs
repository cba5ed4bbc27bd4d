//! Scanning an array in the host's memory.

use ndarray::{ArrayView, Dimension};
use parking_lot::Mutex;
use rayon::prelude::*;

use super::tally::Tally;
use super::{ScanOptions, ScanReport};
use crate::backend::{Reducer, Workload};
use crate::cpu;
use crate::element::{Depth, Element, Judge, Summary};
use crate::error::Result;
use crate::geometry::{ChunkGrid, Grid, Region, slabs};
use crate::gpu::Reduced;
use crate::ops::Scanner;
use crate::ops::host_cells::HostCells;
use crate::ops::job::Job;

/// Chunks are judged this many at a time, which bounds the memory for their summaries.
const BATCH_CHUNKS: u64 = 1 << 16;
/// A larger chunk is shared among the threads.
const SLAB_BYTES: u64 = 4 << 20;

/// A chunk, and a part of it counted from its start.
type Slab = (u64, Region);

impl Scanner {
    /// Scans an array in memory, with any strides, as if it were cut into the chunks of `grid`.
    ///
    /// # Errors
    /// If the grid does not fit the shape, the type cannot hold [`ScanOptions::fill_value`], or the device fails.
    pub fn scan_view<T: Element, D: Dimension>(
        &self,
        view: ArrayView<'_, T, D>,
        grid: &Grid,
        options: &ScanOptions,
    ) -> Result<ScanReport> {
        self.scan_cells(&HostCells::new(view), grid, options)
    }

    pub(crate) fn scan_cells(&self, cells: &HostCells<'_>, grid: &Grid, options: &ScanOptions) -> Result<ScanReport> {
        let job = Job::new(self, &options.hooks);
        let (grid, judge) = (grid.over(&cells.shape)?, options.judge_in_memory(&job, cells.data_type)?);
        if cells.is_broadcast {
            crate::limits::BROADCAST_BYTES.check_product([grid.cells(), cells.data_type.size() as u64])?;
            crate::limits::BROADCAST_CHUNKS.check(grid.len())?;
        }
        let tally = job.on_threads(|| tally(&job, cells, &grid, &judge, options))?;
        Ok(ScanReport::of_one(tally.into_report(&grid, &judge, options), &job))
    }
}

fn tally(
    job: &Job<'_>,
    cells: &HostCells<'_>,
    grid: &ChunkGrid,
    judge: &Judge,
    options: &ScanOptions,
) -> Result<Tally> {
    let (depth, cell_bytes) = (options.depth, cells.data_type.size() as u64);
    let workload = Workload {
        most_bytes: grid.cells().saturating_mul(cell_bytes),
        chunk_bytes: 0,
        decodes_on_device: false,
        threads: job.scanner.threads,
    };
    let reducer = Reducer::<Slab>::new(job.engine(), &job.meter, judge, depth, workload);
    // The device splits a chunk by itself, and counts it once.
    let slab_cells = if job.engine().copier().is_some() { u64::MAX } else { SLAB_BYTES / cell_bytes };
    let stops_early = depth == Depth::Emptiness && !options.no_shortcuts;
    let (mut tally, ticker) = (Tally::default(), job.ticker("", grid.len()));

    for first in (0..grid.len()).step_by(BATCH_CHUNKS as usize) {
        let numbers = first..grid.len().min(first + BATCH_CHUNKS);
        let summaries: Vec<_> = numbers.clone().map(|_| Mutex::new(Summary::NOTHING)).collect();
        let summary_of = |chunk: u64| summaries[(chunk - first) as usize].lock();
        let record = |chunk: u64, slab: &Region, summary: Summary| {
            summary_of(chunk).merge(summary.reframed(|bounds| bounds.shifted(&slab.start())))
        };
        let deliver = |reduced: Vec<Reduced<Slab>>| {
            reduced.into_iter().try_for_each(|((chunk, slab), summary)| {
                let region = slab.shifted(&grid.region_of(chunk).start());
                let on_host = || cells.with_region(&region, |bytes, view| Ok(cpu::reduce(bytes, view, judge, depth)));
                summary.map_or_else(on_host, Ok).map(|summary| record(chunk, &slab, summary))
            })
        };
        numbers.clone().into_par_iter().try_for_each(|chunk| {
            let region = grid.region_of(chunk);
            let (origin, slabs) = (region.start(), slabs(&region.shape(), slab_cells).collect::<Vec<_>>());
            slabs.par_iter().filter(|_| !(stops_early && summary_of(chunk).has_data)).try_for_each(|slab| {
                cells.with_region(&slab.shifted(&origin), |bytes, view| {
                    reducer
                        .reduce(bytes, view, || (chunk, slab.clone()))
                        .into_iter()
                        .for_each(|summary| record(chunk, slab, summary));
                    job.proceed()
                })
            })?;
            deliver(reducer.collect()?)?;
            ticker.advance(1)
        })?;
        deliver(reducer.finish()?)?;
        numbers.zip(summaries).for_each(|(chunk, summary)| {
            tally.add_in_memory(chunk, &grid.region_of(chunk), judge, summary.into_inner())
        });
    }
    Ok(tally)
}
