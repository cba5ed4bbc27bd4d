//! Where the data is.

mod coordinates;
mod domain;
#[cfg(feature = "map")]
mod map;
mod memory;
mod report;
pub(super) mod survey;
pub(super) mod tally;
mod twins;

use std::sync::Arc;

use parking_lot::Mutex;
pub use report::{ArrayReport, ChunkSet, CoordinateRange, ScanReport};
use survey::Survey;
use tally::Tally;
use zarrs::array::Array;
use zarrs::storage::{ListableStorageTraits, ReadableStorageTraits};

use super::Scanner;
use super::job::{Hooks, Job};
use super::report::PerArray;
use super::share::{Part, Partial};
use crate::element::{DataType, Depth, EmptyRule, Judge, Masking, Scalar, exact_bits};
use crate::error::{Result, bail, error};
use crate::store::{Foreign, Location, Store, split};
use crate::work::Meter;
use crate::zarr::{Node, ZarrArray};

/// What a scan looks for, and how.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ScanOptions {
    /// The paths of the arrays or groups to scan. With none, the whole store is.
    pub arrays: Vec<String>,
    /// What counts as missing.
    pub empty: EmptyRule,
    /// How much to find out.
    pub depth: Depth,
    /// Decodes every stored chunk in full and sends it through the backend, which also checks all of its bytes.
    pub no_shortcuts: bool,
    /// The chunks to include as `listed` when the report is serialised. [`ArrayReport::indices`] has them all anyway.
    pub list: Option<ChunkSet>,
    /// The fill value of an array in memory or on the device. A Zarr array has its own.
    pub fill_value: Option<Scalar>,
    /// Progress and cancellation.
    pub hooks: Hooks,
}

impl ScanOptions {
    /// The default options at this depth.
    pub fn with_depth(depth: Depth) -> Self {
        Self { depth, ..Self::default() }
    }

    /// The rule for an array whose only metadata is what these options say of its fill value.
    pub(super) fn judge_in_memory(&self, job: &Job<'_>, data_type: DataType) -> Result<Judge> {
        if !self.arrays.is_empty() {
            bail!(InvalidArgument, "only a store has arrays to choose from");
        }

        let fill = self.fill_value.map(|value| exact_bits(value, data_type)).transpose()?;
        job.judge(&Masking::plain(data_type, fill), self.empty)
    }
}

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
    pub fn scan(&self, store: impl Into<Location>, options: &ScanOptions) -> Result<ScanReport> {
        let job = Job::new(self, &options.hooks);
        let (store, hierarchy) = job.open(&store.into(), &options.arrays)?;
        let mut outcome = PerArray::collect(&store, &hierarchy, |array| {
            let report = scan_zarr(&job, array, options)?;
            array.node.require_same_encoding(&*store).map(|()| report)
        })?;
        if !job.is_worker() {
            coordinates::label(&job, &store, &hierarchy, &mut outcome.arrays);
        }
        Ok(ScanReport { arrays: outcome.arrays, skipped: outcome.skipped, errors: outcome.errors, run: job.finish() })
    }

    /// Scans a zarrs array. Its store's listing is trusted: a key that it leaves out is an absent chunk.
    ///
    /// # Errors
    /// If the array's type or codecs are not supported, or a chunk cannot be read.
    pub fn scan_array<S>(&self, array: &Array<S>, options: &ScanOptions) -> Result<ScanReport>
    where
        S: ReadableStorageTraits + ListableStorageTraits + ?Sized + 'static,
    {
        let job = Job::new(self, &options.hooks);
        let report = scan_zarr(&job, &open_foreign(array, Some(Arc::new(array.storage())), &job.meter)?, options)?;
        Ok(ScanReport::of_one(report, &job))
    }

    /// Scans a zarrs array whose store cannot be listed, by asking for every key of its grid.
    ///
    /// # Errors
    /// As [`Self::scan_array`], and if the grid has more than a million keys.
    pub fn scan_unlisted_array<S>(&self, array: &Array<S>, options: &ScanOptions) -> Result<ScanReport>
    where
        S: ReadableStorageTraits + ?Sized + 'static,
    {
        let job = Job::new(self, &options.hooks);
        let report = scan_zarr(&job, &open_foreign(array, None, &job.meter)?, options)?;
        Ok(ScanReport::of_one(report, &job))
    }
}

/// Reads a zarrs array's metadata again, so that it takes the same way as any other.
pub(super) fn open_foreign<S>(
    array: &Array<S>,
    listing: Option<Arc<dyn ListableStorageTraits>>,
    meter: &Arc<Meter>,
) -> Result<ZarrArray>
where
    S: ReadableStorageTraits + ?Sized + 'static,
{
    let store: Arc<dyn Store> = Arc::new(Foreign { storage: Arc::new(array.storage()), listing, meter: meter.clone() });
    let path = array.path().as_str().trim_matches('/');
    let document = serde_json::to_value(array.metadata()).and_then(serde_json::from_value::<serde_json::Map<_, _>>);
    let mut document = document.map_err(|cause| error!(InvalidMetadata, "{cause}"))?;
    document.insert("node_type".into(), "array".into());
    ZarrArray::open(&store, &Node::new(path, split(path).1.to_owned(), document)?)
}

pub(super) fn scan_zarr(job: &Job<'_>, array: &ZarrArray, options: &ScanOptions) -> Result<ArrayReport> {
    let scan = || {
        if options.fill_value.is_some() {
            bail!(InvalidArgument, "a Zarr array has its own fill value, so none can be given");
        }
        let judge = job.judge(&array.masking(), options.empty)?;
        let tally = job.shared(&array.node.path, None, |part| tally_objects(job, array, &judge, options, part))?;
        let report = tally.into_report(&array.chunks, &judge, options);
        if report.absent_is_data && report.stored < report.chunks && !job.is_worker() {
            job.meter.warn(format!(
                "{} of the {} chunks of {} are absent and read as {}, which counts as valid; they may never have been written",
                report.chunks - report.stored,
                report.chunks,
                if array.node.path.is_empty() { "the array" } else { &array.node.path },
                judge.value(judge.background()),
            ));
        }
        Result::<_>::Ok(ArrayReport {
            data_type: array.data_type,
            path: array.node.path.clone(),
            shard_shape: array.is_sharded().then(|| array.objects.longest_edges()),
            dimension_names: array.node.dimension_names(),
            is_coordinate: array.node.is_coordinate(),
            ..report
        })
    };
    scan().map_err(|error| error.in_array(&array.node.path))
}

/// The smallest region that holds the valid cells of the stored chunks.
pub(super) fn stored_domain(job: &Job<'_>, array: &ZarrArray, judge: &Judge) -> Result<Option<crate::Region>> {
    Ok(tally_objects(job, array, judge, &ScanOptions::with_depth(Depth::Domain), Part::ALL)?.summary.bounds)
}

fn tally_objects(job: &Job<'_>, array: &ZarrArray, judge: &Judge, options: &ScanOptions, part: Part) -> Result<Tally> {
    let (tally, unmeasured) = (Mutex::new(Tally::default()), Mutex::new(Vec::new()));
    let survey = Survey { job, array, judge, depth: options.depth, shortcuts: !options.no_shortcuts, part };
    survey.run(&|object| {
        let verdicts = object.verdicts?;
        if options.depth == Depth::Domain {
            unmeasured.lock().extend(verdicts.iter().filter(|verdict| verdict.is_probed).map(|verdict| verdict.chunk));
        }
        let part = Tally::of_object(&array.chunks, verdicts, object.stamp.size);
        tally.lock().merge(part);
        Ok(())
    })?;
    let mut tally = tally.into_inner();
    tally.summary.bounds = domain::widen(job, array, judge, tally.summary.bounds.take(), unmeasured.into_inner())?;
    Ok(tally)
}
