//! For this repository's command, Python package and benchmarks. **None of this is public API**: it may change in any release.

#![allow(missing_docs)]

use std::path::PathBuf;
use std::sync::Arc;

use ndarray::{ArrayView, Dimension};

pub use crate::cli::{Outcome, Request, main, printable};
pub use crate::gpu::Tuning;
pub use crate::ops::bench::{BenchReport, Measurement, median_seconds, ocean};
use crate::ops::host_cells::HostCells;
use crate::ops::share::Role;
pub use crate::ops::share::{Dispatch, Part};
use crate::{BlockLayout, DataType, Element, Grid, Hooks, RepackOptions, Result, ScanOptions, ScanReport, Scanner};

/// Runs a request as the coordinator of workers, which `dispatch` starts.
pub fn coordinate(request: &Request, hooks: Hooks, dispatch: Dispatch) -> Result<Outcome> {
    request.execute(hooks, Some(Arc::new(Role::Coordinator { dispatch, records: Default::default() })))
}

/// Runs one part of a request, and returns its record for the coordinator. It is safe to run again.
pub fn work(request: &Request, hooks: Hooks, part: Part, staging: Option<PathBuf>) -> Result<String> {
    let role = Arc::new(Role::Worker { part, staging, record: Default::default() });
    let outcome = request.execute(hooks, Some(role.clone()))?;
    Ok(role.record(outcome.run()))
}

/// Cells in memory that are read as another type of the same size, such as times held as integers.
pub struct Cells<'a>(HostCells<'a>);

impl<'a> Cells<'a> {
    pub fn new<T: Element, D: Dimension>(view: ArrayView<'a, T, D>, data_type: DataType) -> Result<Self> {
        HostCells::new(view).read_as(data_type).map(Self)
    }

    pub fn scan(&self, scanner: &Scanner, grid: &Grid, options: &ScanOptions) -> Result<ScanReport> {
        scanner.scan_cells(&self.0, grid, options)
    }

    /// Repacks into memory that the caller owns. `options.fastest_first` is for the caller to apply.
    pub fn repack_into(
        &self,
        scanner: &Scanner,
        layout: &BlockLayout,
        options: &RepackOptions,
        target: &mut [u8],
    ) -> Result<Option<Vec<bool>>> {
        scanner.repack_cells(&self.0, layout, options, target)
    }
}

/// Unpacks into memory that the caller owns.
pub fn unpack_into(
    scanner: &Scanner,
    data_type: DataType,
    blocks: &[u8],
    layout: &BlockLayout,
    target: &mut [u8],
) -> Result<()> {
    scanner.unpack_bytes(data_type, blocks, layout, target)
}

/// The GPU backend on the same device, with other choices.
pub fn tuned(scanner: &Scanner, change: impl FnOnce(&mut Tuning)) -> Result<Scanner> {
    scanner.tuned(change)
}

/// What `chunkscan bench` does.
pub fn bench(scanner: &Scanner, quick: bool) -> Result<BenchReport> {
    scanner.bench(quick)
}

/// Fails if the report's JSON would be too large to hold in memory.
pub fn require_listable(outcome: &Outcome) -> Result<()> {
    if let Outcome::Scan(report) = outcome { report.require_listable() } else { Ok(()) }
}
