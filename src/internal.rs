//! For this repository's command, Python package and benchmarks. **None of this is public API**: it may change in any release.

#![allow(missing_docs)]

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use ndarray::{ArrayView, ArrayView2, Dimension};

pub use crate::cli::{Lengths, main};
pub use crate::engine::executor::{Brief, Dispatch, Share};
use crate::engine::host_cells::HostCells;
use crate::engine::job::Job;
pub use crate::engine::pipeline::Slice;
use crate::engine::pipeline::Wanted;
use crate::error::Spelling;
pub use crate::gpu::{KernelSource, Tuning, has_loaded_drivers, usual_kernels};
pub use crate::ops::bench::{BenchReport, Measurement, median_seconds, ocean};
pub use crate::present::{Outcome, printable};
pub use crate::store::{Hosted, HostedError, HostedObject};
use crate::{
    ArrayReport, Batch, Batches, BlockLayout, DataType, Depth, Element, Error, Gathered, Grid, Hooks, Location,
    OpenArray, OpenCoordinate, PlanOptions, ReadOptions, Region, RepackOptions, Result, Scalar, ScanOptions,
    ScanReport, Scanner,
};

/// A scanner whose one operation is done by the workers that `dispatch` starts.
pub fn coordinator(scanner: &Scanner, dispatch: Dispatch) -> Scanner {
    scanner.coordinating(dispatch)
}

/// Does one share of an operation, and returns its record for the coordinator. It is safe to run again.
pub fn work(
    scanner: &Scanner,
    share: Share,
    brief: Brief,
    operation: impl FnOnce(&Scanner) -> Result<Outcome>,
) -> Result<String> {
    scanner.work(share, brief, operation)
}

/// With its option as a keyword of Python's.
pub fn message(error: &Error) -> String {
    crate::present::message(error, Spelling::Keyword)
}

/// From `0.9` or `90%`.
pub fn share(text: &str) -> Result<f64> {
    crate::ops::parse_share(text)
}

/// From `2d` and the like.
pub fn interval(text: &str) -> Result<Duration> {
    crate::convention::parse_interval(text)
}

pub fn depth(domain: bool, stats: bool) -> Depth {
    Depth::of_switches(domain, stats)
}

pub fn fastest_first(options: PlanOptions) -> PlanOptions {
    options.reversed()
}

/// A path within a store that the host language holds.
pub fn hosted(host: Arc<dyn Hosted>, path: &str) -> Location {
    Location::hosted(host, path)
}

/// An output with a server or a login of its own.
pub fn output_location(output: Location, endpoint: Option<&str>, profile: Option<&str>) -> Location {
    output.with_own(endpoint, profile)
}

/// A scan with `--map` and `--csv`.
pub fn scan_to_files(
    scanner: &Scanner,
    store: Location,
    options: &ScanOptions,
    picture: Option<&Path>,
    table: Option<&Path>,
) -> Result<ScanReport> {
    scanner.scan_to_files(store, options, picture, table)
}

/// What [`Scanner::read`] gives, whatever the type.
pub struct CellsRead {
    /// Aligned for any type.
    pub words: Vec<u64>,
    pub shape: Vec<u64>,
    pub numpy_type: String,
    pub warnings: Vec<String>,
}

pub fn read(scanner: &Scanner, store: &Location, options: &ReadOptions) -> Result<CellsRead> {
    let located = scanner.locate(store, options)?;
    let data_type = located.source.data_type;
    let bytes = located.region.cells() as usize * data_type.size();
    let mut words = crate::buffer::zeroed::<u64>(bytes.div_ceil(8))?;
    located.read_into(&mut bytemuck::cast_slice_mut(&mut words)[..bytes])?;
    let numpy_type = numpy_type_of(&located.source);
    let warnings = located.job.meter.warnings().iter().map(|warning| printable(warning)).collect();
    Ok(CellsRead { words, shape: located.region.shape(), numpy_type, warnings })
}

fn numpy_type_of(array: &std::sync::Arc<dyn crate::source::Source>) -> String {
    if array.data_type == DataType::BFloat16 { array.data_type.to_string() } else { array.numpy_type.clone() }
}

/// With the unit of a time.
pub fn numpy_type(array: &OpenArray) -> String {
    numpy_type_of(array.source())
}

/// The paths or URLs that a pattern stands for now. `None` for anything else.
pub fn matches(scanner: &Scanner, location: &Location, hooks: &Hooks) -> Result<Option<Vec<PathBuf>>> {
    let several = location.several(&Job::new(scanner, hooks).opener)?;
    Ok(several.map(|matches| matches.iter().map(|found| found.text().to_owned()).collect()))
}

/// [`Scanner::open`], with the cells that the selection came to in another process.
pub fn open(
    scanner: &Scanner,
    store: &Location,
    options: &ReadOptions,
    cache_bytes: u64,
    pinned: Option<Vec<[u64; 2]>>,
) -> Result<OpenArray> {
    scanner.open_pinned(store, options, cache_bytes, pinned.map(Region::from))
}

/// The cells that its selection came to.
pub fn region(array: &OpenArray) -> Vec<[u64; 2]> {
    array.region().ranges().iter().map(|range| [range.start, range.end]).collect()
}

/// Whatever its selection.
pub fn whole_shape(array: &OpenArray) -> &[u64] {
    array.source().shape()
}

/// Whether reading it never waits for a server.
pub fn is_local(array: &OpenArray) -> bool {
    array.source().access.is_local
}

/// Fails if a batch may not have so many patches, so that their origins need not be converted to find out.
pub fn require_patches(count: u64) -> Result<()> {
    crate::limits::PATCHES.check(count).map(drop)
}

/// A read of an open array that is within the limits, so that the caller may allocate its result.
pub struct CheckedRead<'a> {
    array: &'a OpenArray,
    wanted: Wanted,
}

impl<'a> CheckedRead<'a> {
    /// One for each axis, within the array's shape.
    pub fn slices(array: &'a OpenArray, slices: Vec<Slice>) -> Result<Self> {
        Ok(Self { array, wanted: array.slices(slices)? })
    }

    /// As in [`OpenArray::gather`].
    pub fn batch(
        array: &'a OpenArray,
        origins: ArrayView2<'_, i64>,
        shape: &[u64],
        pad: Option<Scalar>,
    ) -> Result<Self> {
        Ok(Self { array, wanted: array.batch(origins, shape, pad)? })
    }

    pub fn shape(&self) -> Vec<u64> {
        self.wanted.shape()
    }

    pub fn fill(&self, hooks: &Hooks, target: &mut [u8]) -> Result<()> {
        self.array.fill(&self.wanted, hooks, target)
    }
}

/// [`OpenArray::patches`] with hooks of its own.
pub fn patches(
    array: &OpenArray,
    shape: &[u64],
    stride: Option<&[u64]>,
    min_valid: f64,
    hooks: &Hooks,
) -> Result<ndarray::Array2<i64>> {
    array.patches_with(shape, stride, min_valid, hooks)
}

/// [`OpenArray::coordinates`] with hooks of its own.
pub fn coordinates(array: &OpenArray, hooks: &Hooks) -> Result<Vec<OpenCoordinate>> {
    array.coordinates_with(hooks)
}

/// The next batch, if it comes so soon.
pub fn next_batch(batches: &mut Batches<Gathered>, patience: Duration) -> Poll<Option<Result<Batch<Gathered>>>> {
    batches.next_within(patience)
}

/// The bytes of its cells, rounded up.
pub fn words(cells: &mut Gathered) -> &mut [u64] {
    &mut cells.words.item
}

/// The bytes of some values, which the type holds.
pub fn bytes_of(values: &[Scalar], data_type: DataType) -> Vec<u8> {
    values.iter().flat_map(|value| data_type.bytes_of(value.to_nearest_bits(data_type).unwrap_or(0))).collect()
}

/// The chunks along each axis.
pub fn chunk_counts(array: &ArrayReport) -> &[u64] {
    &array.counts
}

/// What a profile knows besides its JSON.
#[derive(serde::Serialize)]
pub struct ProfileDetails {
    steps: [u64; 2],
    values: Option<Vec<Scalar>>,
    units: Option<String>,
    calendar: Option<String>,
    /// In physical units.
    extremes: Vec<Option<(Scalar, Scalar)>>,
}

pub fn profile_details(array: &ArrayReport) -> Result<Option<ProfileDetails>> {
    let Some(profile) = &array.profile else { return Ok(None) };
    let steps = profile.steps.clone();
    let coordinate = profile.coordinate.as_deref();
    crate::limits::STEPS.check(steps.end - steps.start)?;
    Ok(Some(ProfileDetails {
        steps: [steps.start, steps.end],
        values: coordinate.map(|it| steps.clone().map(|step| it.value(step)).collect()),
        units: coordinate.and_then(|it| it.scale.units.clone()),
        calendar: coordinate.and_then(|it| it.scale.calendar.clone()),
        extremes: steps.map(|step| profile.extremes(step)).collect(),
    }))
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
    scanner.bench(None, quick)
}

/// Fails if the report's JSON would be too large to hold in memory.
pub fn require_listable(outcome: &Outcome) -> Result<()> {
    if let Outcome::Scan(report) = outcome { report.require_listable() } else { Ok(()) }
}
