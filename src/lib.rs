//! Finds the data in large chunked arrays, drops what is empty, and re-tiles the rest, without changing a bit.
//!
//! A [`Scanner`] does everything, on the GPU or on the CPU, with the same results from both.
//!
//! | To | Use |
//! |---|---|
//! | find empty chunks, the domain or statistics | [`Scanner::scan`], [`Scanner::scan_array`], [`Scanner::scan_view`] |
//! | find missing steps, in a [`Selection`] or in all | [`ScanOptions::by`], [`Profile`] |
//! | find damage, or compare two copies | [`Scanner::verify`], [`Scanner::diff`] |
//! | prove that a copy is the same without the original | [`Scanner::fingerprint`] |
//! | get the cells, on the host or on the device | [`Scanner::read`], [`Scanner::load`] |
//! | feed a model with shuffled patches | [`Scanner::open`], [`Epoch`] |
//! | remove chunks that hold nothing | [`Scanner::prune`] |
//! | change the chunks or the codecs, or convert a file | [`Scanner::plan`], [`Scanner::rechunk`] |
//! | take means or maxima along dimensions, or make coarser levels | [`Scanner::reduce`], [`Scanner::pyramid`] |
//! | join stores or files | [`Scanner::concat`], [`Scanner::consolidate`] |
//! | cut chunks into padded blocks | [`Scanner::repack`], [`BlockProxy`], [`Scanner::export`] |
//! | keep an array on the device | [`Scanner::on_device`], [`Scanner::wrap_buffer`], [`Scanner::upload`] |
//!
//! ```
//! use chunkscan::{Backend, ChunkSet, Depth, Grid, ScanOptions, Scanner, ndarray::{Array3, s}};
//!
//! let mut cube = Array3::from_elem((4, 500, 500), f32::NAN);
//! cube.slice_mut(s![1, 100..180, 300..310]).fill(21.5);
//!
//! let scanner = Scanner::new(Backend::Auto)?;
//! let report = scanner.scan_view(cube.view(), &Grid::regular([1, 250, 250]), &ScanOptions::with_depth(Depth::Stats))?;
//! let array = &report.arrays[0];
//! assert_eq!((array.empty, array.valid), (15, Some(800)));
//! assert_eq!(array.indices(ChunkSet::Data).collect::<Vec<_>>(), [[1, 0, 1]]);
//! # Ok::<(), chunkscan::Error>(())
//! ```
//!
//! # Features
//!
//! All are on by default. `remote` adds S3, GCS, Azure and HTTP, `map` adds occupancy pictures, and `cli` builds the command.

#![warn(missing_docs)]
// Without the command, what only it and the Python package call is unused.
#![cfg_attr(not(feature = "cli"), allow(dead_code))]

#[cfg(not(all(target_endian = "little", target_pointer_width = "64")))]
compile_error!("chunkscan needs a little-endian 64-bit target");

mod backend;
mod buffer;
mod cache;
mod caught;
#[cfg(feature = "cli")]
mod cli;
mod codec;
mod convention;
mod cpu;
mod decode_plan;
mod element;
mod engine;
mod error;
mod format;
mod geometry;
mod gpu;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod internal;
mod json;
mod limits;
mod ops;
#[cfg(feature = "cli")]
mod present;
mod setters;
mod shared;
mod source;
mod store;
#[cfg(all(test, feature = "cli"))]
mod tests;
mod view;
mod work;
mod write;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/rust.md")]
#[doc = include_str!("../docs/patches.md")]
struct Manual;

pub use backend::Backend;
pub use element::{DataType, Depth, Element, EmptyRule, Scalar, Statistic};
pub use engine::{Hooks, Progress, Run, Scanner, Selection, Skipped};
pub use error::{Error, ErrorKind, Result};
pub use format::{Compressor, ZarrFormat};
pub use geometry::{BlockLayout, Grid, Region, ShardFit};
pub use gpu::{Adapter, AdapterKind, adapters};
#[cfg(feature = "remote")]
pub use object_store;
pub use ops::{
    AppendOptions, AppendReport, ArrayDiff, ArrayFingerprint, ArrayPlan, ArrayPruned, ArrayReport, ArrayVerified,
    AxisValues, Batch, BatchOptions, Batches, BlockProxy, Blocks, Breach, Changed, ChunkSet, ConsolidateOptions,
    ConsolidateReport, CoordinateRange, DamagedChunk, DiffOptions, DiffReport, Epoch, ExportOptions, ExportReport,
    Fingerprint, FingerprintOptions, FingerprintReport, Fragment, Gathered, Histogram, HistogramSpec, Kept, KeptReason,
    Manifest, OpenArray, OpenCoordinate, PlanReport, Profile, PruneOptions, PruneReport, PyramidOptions, Quantiles,
    ReadOptions, ReduceOptions, RepackOptions, Resident, ResidentBlocks, Rule, ScanOptions, ScanReport,
    StorePlanOptions, Trial, ValueRange, VerifyOptions, VerifyReport,
};
pub use store::Location;
pub use view::{JoinOptions, Missing, Over, Overlap, Resampling};
pub use work::Work;
pub use write::{ArrayWritten, ChunkSpec, NewFill, Plan, PlanOptions, RechunkOptions, RechunkReport};

pub use {half, ndarray, num_complex, wgpu, zarrs};
