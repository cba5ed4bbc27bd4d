//! Where the data is.

mod conclusion;
mod distribution;
mod driver;
#[cfg(feature = "cli")]
mod files;
mod keys;
#[cfg(feature = "map")]
mod map;
mod options;
mod passes;
mod profile;
mod ranks;
mod report;
mod statistics;
mod step_quantiles;
mod tally;

use std::sync::Arc;

pub(super) use driver::{scan_one, stored_domain};
use ndarray::{ArrayView, Dimension};
pub use options::ScanOptions;
pub use profile::Profile;
pub use report::{ArrayReport, ChunkSet, ScanReport};
pub use statistics::{Histogram, HistogramSpec, Quantiles};
pub(super) use tally::Tally;
use zarrs::array::Array;
use zarrs::storage::{ListableStorageTraits, ReadableStorageTraits};

use super::Scanner;
use crate::element::Element;
use crate::engine::host_cells::HostCells;
use crate::engine::job::Job;
use crate::engine::survey::Subject;
use crate::error::Result;
use crate::format::open_foreign;
use crate::geometry::Grid;
use crate::limits;
use crate::store::Location;

impl Scanner {
    /// Scans a Zarr array, or every array in and below a group.
    ///
    /// ```no_run
    /// use chunkscan::{Backend, ChunkSet, ScanOptions, Scanner};
    ///
    /// let report = Scanner::new(Backend::Auto)?.scan("ocean.zarr", &ScanOptions::default())?;
    /// for array in &report.arrays {
    ///     println!("{}: {:?}", array.path, array.indices(ChunkSet::Empty).collect::<Vec<_>>());
    /// }
    /// # Ok::<(), chunkscan::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is no such store, the device fails or the scan is cancelled.
    /// An array that cannot be read is in [`ScanReport::errors`], and the others are still scanned.
    #[tracing::instrument(skip_all)]
    pub fn scan(&self, store: impl Into<Location>, options: &ScanOptions) -> Result<ScanReport> {
        let job = Job::new(self, &options.hooks);
        let dataset = options.request().open_what_is_readable(&job, &store.into())?;
        driver::scan_dataset(&job, dataset, options).map(ScanReport::spelled_out)
    }

    /// Scans a zarrs array. Its store's listing is trusted: a key that it leaves out is an absent chunk.
    ///
    /// # Errors
    /// If the array's type or codecs are not supported, or a chunk cannot be read.
    #[tracing::instrument(skip_all)]
    pub fn scan_array<S>(&self, array: &Array<S>, options: &ScanOptions) -> Result<ScanReport>
    where
        S: ReadableStorageTraits + ListableStorageTraits + ?Sized + 'static,
    {
        let job = Job::new(self, &options.hooks);
        scan_one(&job, Subject::Stored(open_foreign(array, Some(Arc::new(array.storage())), &job.meter)?), options)
    }

    /// Scans a zarrs array whose store cannot be listed, by asking for every key of its grid.
    ///
    /// # Errors
    /// As [`Self::scan_array`], and if the grid has more than a million keys.
    #[tracing::instrument(skip_all)]
    pub fn scan_unlisted_array<S>(&self, array: &Array<S>, options: &ScanOptions) -> Result<ScanReport>
    where
        S: ReadableStorageTraits + ?Sized + 'static,
    {
        let job = Job::new(self, &options.hooks);
        scan_one(&job, Subject::Stored(open_foreign(array, None, &job.meter)?), options)
    }

    /// Scans an array in memory, with any strides, as if it were cut into the chunks of `grid`.
    ///
    /// # Errors
    /// If the grid does not fit the shape, the type cannot hold the fill value, or the device fails.
    #[tracing::instrument(skip_all)]
    pub fn scan_view<T: Element, D: Dimension>(
        &self,
        view: ArrayView<'_, T, D>,
        grid: &Grid,
        options: &ScanOptions,
    ) -> Result<ScanReport> {
        self.scan_cells(&HostCells::new(view), grid, options)
    }

    pub(crate) fn scan_cells(&self, cells: &HostCells<'_>, grid: &Grid, options: &ScanOptions) -> Result<ScanReport> {
        let grid = grid.over(&cells.shape)?;
        if cells.is_broadcast {
            limits::BROADCAST_BYTES.check_product([grid.cells(), cells.data_type.size() as u64])?;
            limits::BROADCAST_CHUNKS.check(grid.len())?;
        }
        scan_one(&Job::new(self, &options.hooks), Subject::Host(cells, grid), options)
    }
}
