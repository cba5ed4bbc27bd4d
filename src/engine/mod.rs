//! What the operations share: jobs, the pipeline that reads, the survey of chunks, and retiling.

pub(crate) mod coordinates;
pub(crate) mod executor;
pub(crate) mod host_cells;
pub(crate) mod job;
pub(crate) mod pipeline;
pub(crate) mod reduce;
pub(crate) mod report;
pub(crate) mod retile;
mod scanner;
pub(crate) mod selection;
pub(crate) mod survey;

pub use job::{Hooks, Progress};
pub use report::{Run, Skipped};
pub use scanner::Scanner;
pub use selection::Selection;
