//! The verbs: one file or folder each.

mod append;
#[cfg(feature = "cli")]
pub(crate) mod bench;
mod concat;
mod consolidate;
mod coordinate_range;
mod diff;
mod export;
mod fingerprint;
#[cfg(feature = "map")]
mod image;
mod kept;
mod open;
#[cfg(feature = "map")]
mod picture;
mod plan;
mod proxy;
mod prune;
mod pyramid;
mod read;
mod rechunk;
mod reduce;
mod repack;
mod resident;
mod scan;
mod verify;

pub use append::{AppendOptions, AppendReport};
pub use consolidate::{ConsolidateOptions, ConsolidateReport, Fragment};
pub use coordinate_range::CoordinateRange;
pub use diff::{ArrayDiff, DiffOptions, DiffReport};
pub use export::{ExportOptions, ExportReport};
pub use fingerprint::{ArrayFingerprint, Changed, Fingerprint, FingerprintOptions, FingerprintReport, Manifest};
pub use kept::{Kept, KeptReason};
pub use open::{AxisValues, Batch, BatchOptions, Batches, Epoch, Gathered, OpenArray, OpenCoordinate};
pub use plan::{ArrayPlan, PlanReport, StorePlanOptions, Trial};
pub use proxy::BlockProxy;
pub use prune::{ArrayPruned, PruneOptions, PruneReport};
pub use pyramid::PyramidOptions;
pub use read::ReadOptions;
pub use reduce::ReduceOptions;
pub use repack::{Blocks, RepackOptions};
pub use resident::{Resident, ResidentBlocks};
pub use scan::{ArrayReport, ChunkSet, Histogram, HistogramSpec, Profile, Quantiles, ScanOptions, ScanReport};
#[cfg(feature = "cli")]
pub(crate) use verify::parse_share;
pub use verify::{ArrayVerified, Breach, DamagedChunk, Rule, ValueRange, VerifyOptions, VerifyReport};

use crate::engine::{Run, Scanner, Skipped};
