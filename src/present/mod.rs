//! Reports as people read them, for the command and for Python alike.

mod bench;
mod checks;
mod fingerprints;
mod plans;
mod profile;
mod scan;
mod statistics;
mod table;
mod text;
mod values;

pub(crate) use scan::list;
use serde::Serialize;
pub use table::printable;

use crate::ops::bench::BenchReport;
use crate::{
    Adapter, AppendReport, ConsolidateReport, DiffReport, Error, ExportReport, FingerprintReport, Plan, PlanReport,
    PruneReport, RechunkReport, Run, ScanReport, VerifyReport,
};

/// The report of any command. It serialises to the command's JSON, and displays as its table.
#[derive(Debug, Serialize)]
#[serde(untagged)]
#[allow(missing_docs)]
pub enum Outcome {
    Scan(ScanReport),
    Prune(PruneReport),
    Verify(VerifyReport),
    Diff(DiffReport),
    Fingerprint(FingerprintReport),
    PlanShape(Plan),
    PlanStore(PlanReport),
    Rechunk(RechunkReport),
    Append(AppendReport),
    Consolidate(ConsolidateReport),
    Export(ExportReport),
    Adapters { adapters: Vec<Adapter> },
    Bench(BenchReport),
    Completions { script: String },
}

impl Outcome {
    pub(crate) fn run(&self) -> Option<&Run> {
        match self {
            Self::Scan(ScanReport { run, .. })
            | Self::Prune(PruneReport { run, .. })
            | Self::Verify(VerifyReport { run, .. })
            | Self::Diff(DiffReport { run, .. })
            | Self::Fingerprint(FingerprintReport { run, .. })
            | Self::Rechunk(RechunkReport { run, .. })
            | Self::Append(AppendReport { run, .. })
            | Self::Consolidate(ConsolidateReport { run, .. })
            | Self::Export(ExportReport { run, .. }) => Some(run),
            _ => None,
        }
    }

    /// Whether nothing failed, nothing is damaged and nothing differs.
    pub(crate) fn is_success(&self) -> bool {
        match self {
            Self::Verify(report) => report.is_sound(),
            Self::Diff(report) => report.same,
            Self::Fingerprint(FingerprintReport { same: Some(same), .. }) => *same,
            other => other.errors().is_empty(),
        }
    }

    /// What the user should know, though nothing failed.
    pub fn warnings(&self) -> &[String] {
        match self {
            Self::PlanStore(report) => &report.warnings,
            other => other.run().map_or(&[], |run| &run.warnings),
        }
    }

    /// The arrays that failed while others did not.
    pub fn errors(&self) -> &[Error] {
        match self {
            Self::Scan(ScanReport { errors, .. })
            | Self::Prune(PruneReport { errors, .. })
            | Self::Verify(VerifyReport { errors, .. })
            | Self::Diff(DiffReport { errors, .. })
            | Self::Fingerprint(FingerprintReport { errors, .. })
            | Self::PlanStore(PlanReport { errors, .. }) => errors,
            _ => &[],
        }
    }
}

/// An error as a front prints it. Only a list of faults has several lines.
pub(crate) fn message(error: &Error, spelling: crate::error::Spelling) -> String {
    let text = error.clone().spelled(spelling).to_string();
    if error.is_list { text.split('\n').map(printable).collect::<Vec<_>>().join("\n") } else { printable(&text) }
}
