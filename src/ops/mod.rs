//! The verbs: one file or folder each.

mod append;
#[cfg(feature = "cli")]
pub(crate) mod bench;
mod concat;
mod consolidate;
mod diff;
mod export;
mod kept;
mod open;
mod plan;
mod proxy;
mod prune;
mod read;
mod rechunk;
mod repack;
mod resident;
mod scan;
mod verify;

pub use append::{AppendOptions, AppendReport};
pub use consolidate::{ConsolidateOptions, ConsolidateReport, Fragment};
pub use diff::{ArrayDiff, DiffOptions, DiffReport};
pub use export::{ExportOptions, ExportReport};
pub use kept::{Kept, KeptReason};
pub use open::{AxisValues, Batch, BatchOptions, Batches, Epoch, Gathered, OpenArray, OpenCoordinate};
pub use plan::{ArrayPlan, PlanReport};
pub use proxy::BlockProxy;
pub use prune::{ArrayPruned, PruneOptions, PruneReport};
pub use read::ReadOptions;
pub use repack::{Blocks, RepackOptions};
pub use resident::{Resident, ResidentBlocks};
pub use scan::{
    ArrayReport, ChunkSet, CoordinateRange, Histogram, HistogramSpec, Profile, Quantiles, ScanOptions, ScanReport,
};
#[cfg(feature = "cli")]
pub(crate) use verify::parse_share;
pub use verify::{ArrayVerified, Breach, DamagedChunk, Rule, ValueRange, VerifyOptions, VerifyReport};

use crate::engine::{Run, Scanner, Skipped};
