//! The operations: one pipeline each.

#[cfg(feature = "cli")]
pub(crate) mod bench;
mod consolidate;
mod export;
pub(crate) mod host_cells;
mod job;
mod plan;
mod proxy;
mod prune;
mod rechunk;
mod repack;
mod report;
mod resident;
mod retile;
mod scan;
mod scanner;
pub(crate) mod share;

pub use consolidate::{ConsolidateOptions, ConsolidateReport, Fragment};
pub use export::{ExportOptions, ExportReport};
pub use job::{Hooks, Progress};
pub use plan::{ArrayPlan, ChunkSpec, Plan, PlanOptions, PlanReport};
pub use proxy::BlockProxy;
pub use prune::{ArrayPruned, Kept, KeptReason, PruneOptions, PruneReport};
pub use rechunk::{NewFill, RechunkOptions, RechunkReport};
pub use repack::{Blocks, RepackOptions};
pub use report::{Run, Skipped};
pub use resident::{Resident, ResidentBlocks};
pub use retile::ArrayWritten;
pub use scan::{ArrayReport, ChunkSet, CoordinateRange, ScanOptions, ScanReport};
pub use scanner::Scanner;
