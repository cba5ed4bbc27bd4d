//! Reports as short tables.

use itertools::Itertools;
use std::fmt::{self, Formatter};

use super::Outcome;
use super::plans::{self, PlanRow};
use super::table::{Table, printable};
use super::values::{count, counted, name, shape, size};
use crate::{Adapter, AppendReport, ConsolidateReport, ExportReport, PruneReport, RechunkReport, Run, Skipped};

const NOTHING_WRITTEN: &str = "This was a dry run: nothing was written.";

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scan(report) => super::scan::write(f, report)?,
            Self::Prune(report) => prune(f, report)?,
            Self::Verify(report) => super::checks::verify(f, report)?,
            Self::Diff(report) => super::checks::diff(f, report)?,
            Self::Fingerprint(report) => super::fingerprints::write(f, report)?,
            Self::PlanShape(plan) => plans::write(f, [PlanRow { name: "", plan, stored: None }])?,
            Self::PlanStore(report) => {
                let arrays = report.arrays.iter();
                plans::write(
                    f,
                    arrays.map(|array| PlanRow { name: name(&array.path), plan: &array.plan, stored: None }),
                )?;
                plans::trials(f, &report.arrays)?;
                left_out(f, "Unchanged", &report.skipped)?;
            }
            Self::Rechunk(report) => rechunk(f, report)?,
            Self::Append(report) => append(f, report)?,
            Self::Consolidate(report) => consolidate(f, report)?,
            Self::Export(report) => export(f, report)?,
            Self::Adapters { adapters: list } => adapters(f, list)?,
            Self::Bench(report) => super::bench::write(f, report)?,
            Self::Completions { script } => f.write_str(script)?,
        }
        self.run().map_or(Ok(()), |account| run(f, account))
    }
}

fn rechunk(f: &mut Formatter<'_>, report: &RechunkReport) -> fmt::Result {
    let rows = report.arrays.iter().map(|array| PlanRow {
        name: name(&array.path),
        plan: &array.plan,
        stored: (!report.dry_run).then_some(array.stored),
    });
    plans::write(f, rows)?;
    if !report.dry_run {
        return left_out(f, "Copied", &report.copied);
    }
    left_out(f, "To copy", &report.copied)?;
    writeln!(f, "{NOTHING_WRITTEN}")
}

fn append(f: &mut Formatter<'_>, report: &AppendReport) -> fmt::Result {
    let AppendReport { appended, filled, kept, replaced, length, .. } = report;
    let dimension = printable(&report.dimension);
    let changed = format!("{appended} appended, {filled} filled");
    writeln!(f, "Steps of {dimension}: {changed}, {kept} kept, {replaced} replaced, {length} in all.")?;
    if report.dry_run {
        writeln!(f, "{NOTHING_WRITTEN}")?;
    }
    Ok(())
}

fn consolidate(f: &mut Formatter<'_>, report: &ConsolidateReport) -> fmt::Result {
    plans::write(f, [PlanRow { name: "", plan: &report.array.plan, stored: Some(report.array.stored) }])?;
    match &report.non_empty_domain {
        Some(domain) => writeln!(f, "Written: {domain}"),
        None => writeln!(f, "Written: nothing"),
    }
}

fn prune(f: &mut Formatter<'_>, report: &PruneReport) -> fmt::Result {
    let has_rewritten = report.arrays.iter().any(|array| array.rewritten_shards > 0);
    let rows = report.arrays.iter().map(|array| {
        [
            name(&array.path).into(),
            count(array.removed),
            count(array.removed_objects),
            size(array.removed_bytes),
            if has_rewritten { count(array.rewritten_shards) } else { String::new() },
            count(array.kept_empty),
        ]
    });
    let headings =
        ["array", ">chunks removed", ">objects removed", ">bytes freed", ">shards rewritten", ">empty but kept"];
    writeln!(f, "{}", Table::new(headings, rows))?;
    for array in &report.arrays {
        for kept in &array.kept {
            let chunks = counted(kept.chunks, "empty chunk");
            writeln!(f, "Kept {chunks} of {}: {}.", printable(name(&array.path)), kept.advice)?;
        }
    }
    if report.dry_run {
        writeln!(f, "This was a dry run: nothing was changed.")?;
    }
    left_out(f, "Skipped", &report.skipped)
}

fn export(f: &mut Formatter<'_>, report: &ExportReport) -> fmt::Result {
    let row = [
        shape(&report.shape),
        shape(&report.chunk_shape),
        shape(&report.block_shape),
        count(report.chunks),
        count(report.stored),
        size(report.file_bytes),
    ];
    write!(f, "{}", Table::new(["shape", "chunk", "block", ">chunks", ">with payload", ">file size"], [row]))
}

/// The arrays that only one of two has.
pub(super) fn only_in(f: &mut Formatter<'_>, side: &str, paths: &[String]) -> fmt::Result {
    if paths.is_empty() {
        return Ok(());
    }
    writeln!(f, "Only in the {side}: {}.", printable(&paths.iter().map(|path| name(path)).join(", ")))
}

pub(super) fn left_out(f: &mut Formatter<'_>, verb: &str, arrays: &[Skipped]) -> fmt::Result {
    for reason in arrays.iter().map(|array| &array.reason).unique() {
        let names = arrays.iter().filter(|array| array.reason == *reason).map(|array| name(&array.path)).join(", ");
        writeln!(f, "{}", printable(&format!("{verb} {names}: {reason}.")))?;
    }
    Ok(())
}

fn run(f: &mut Formatter<'_>, Run { backend, adapter, backend_reason, work, .. }: &Run) -> fmt::Result {
    let detail = adapter.iter().chain(backend_reason.iter().filter(|reason| *reason != Run::NO_NEWS)).join("; ");
    write!(f, "Backend: {backend}")?;
    if !detail.is_empty() {
        write!(f, " ({})", printable(&detail))?;
    }
    let mut costs = Vec::new();
    for (verb, bytes) in [("read", work.bytes_read), ("staged", work.bytes_staged), ("written", work.bytes_written)] {
        if bytes > 0 {
            costs.push(format!("{} {verb}", size(bytes)));
        }
    }
    if work.requests > 0 {
        costs.push(counted(work.requests, "request"));
    }
    if !costs.is_empty() {
        write!(f, ". {}", costs.join(", "))?;
    }
    writeln!(f, ".")
}

fn adapters(f: &mut Formatter<'_>, adapters: &[Adapter]) -> fmt::Result {
    if adapters.is_empty() {
        return writeln!(f, "No adapter was found. Everything but --backend gpu and bench works without one.");
    }
    let rows = adapters.iter().enumerate().map(|(number, found)| {
        [number.to_string(), found.name.clone(), found.kind.to_string(), found.api.clone(), found.driver.clone()]
    });
    write!(f, "{}", Table::new([">number", "name", "kind", "api", "driver"], rows))
}
