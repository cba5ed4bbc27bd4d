//! Reports as short tables.

use std::fmt::{self, Formatter};
use std::io;

use itertools::Itertools;

use super::Outcome;
use super::table::{Table, printable};
use super::values::{count, counted, name, shape, size};
use crate::ops::bench::BenchReport;
use crate::{
    Adapter, AdapterKind, ArrayReport, ArrayWritten, ChunkSet, Depth, ExportReport, Plan, PruneReport, Run, ScanReport,
    Skipped,
};

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scan(report) => scan(f, report)?,
            Self::Prune(report) => prune(f, report)?,
            Self::Verify(report) => super::checks::verify(f, report)?,
            Self::Diff(report) => super::checks::diff(f, report)?,
            Self::PlanShape(plan) => plans(f, &[("", plan, None)])?,
            Self::PlanStore(report) => {
                plans(f, &report.arrays.iter().map(|array| (name(&array.path), &array.plan, None)).collect_vec())?;
                left_out(f, "Unchanged", &report.skipped)?;
            }
            Self::Rechunk(report) if report.dry_run => {
                plans(f, &report.arrays.iter().map(|array| (name(&array.path), &array.plan, None)).collect_vec())?;
                left_out(f, "To copy", &report.copied)?;
                writeln!(f, "This was a dry run: nothing was written.")?;
            }
            Self::Rechunk(report) => {
                plans(f, &report.arrays.iter().map(written).collect_vec())?;
                left_out(f, "Copied", &report.copied)?;
            }
            Self::Append(crate::AppendReport { dimension, appended, kept, replaced, length, dry_run, .. }) => {
                let dimension = super::printable(dimension);
                writeln!(
                    f,
                    "Steps of {dimension}: {appended} appended, {kept} kept, {replaced} replaced, {length} in all."
                )?;
                if *dry_run {
                    writeln!(f, "This was a dry run: nothing was written.")?;
                }
            }
            Self::Consolidate(report) => {
                plans(f, &[("", &report.array.plan, Some(report.array.stored))])?;
                writeln!(
                    f,
                    "Written: {}",
                    report.non_empty_domain.as_ref().map_or("nothing".into(), ToString::to_string)
                )?;
            }
            Self::Export(report) => export(f, report)?,
            Self::Adapters { adapters: list } => adapters(f, list)?,
            Self::Bench(report) => bench(f, report)?,
            Self::Completions { script } => f.write_str(script)?,
        }
        self.run().map_or(Ok(()), |account| run(f, account))
    }
}

/// Data variables first, then scalars, then coordinates.
fn in_reading_order(report: &ScanReport) -> impl Iterator<Item = &ArrayReport> + Clone {
    report.arrays.iter().sorted_by_key(|array| (array.is_coordinate, array.shape.is_empty()))
}

fn scan(f: &mut Formatter<'_>, report: &ScanReport) -> fmt::Result {
    let arrays = in_reading_order(report);
    let counts = arrays.clone().map(|array| {
        let missing = array.missing.iter().map(|&marker| marker.text_as(array.data_type)).join(", ");
        let [chunks, stored, empty, prunable] = [array.chunks, array.stored, array.empty, array.prunable].map(count);
        let missing = if missing.is_empty() { "-".into() } else { missing };
        [
            name(&array.path).into(),
            shape(&array.shape),
            array.data_type.to_string(),
            chunks,
            stored,
            empty,
            prunable,
            missing,
        ]
    });
    write!(
        f,
        "{}",
        Table::new(["array", "shape", "type", ">chunks", ">stored", ">empty", ">prunable", "missing"], counts)
    )?;

    if report.arrays.iter().any(|array| array.depth > Depth::Emptiness) {
        let found = arrays.clone().map(|array| {
            let [min, max] = match array.is_packed {
                true => {
                    [array.unpacked_min, array.unpacked_max].map(|it| it.map(|it| it.unpacked_text(array.data_type)))
                }
                false => [array.min, array.max].map(|it| it.map(|it| it.text_as(array.data_type))),
            }
            .map(Option::unwrap_or_default);
            let domain = array.domain.as_ref().map_or("none".into(), ToString::to_string);
            let place = array.domain_coordinates.iter().map(|range| &range.in_words).join(", ");
            [name(&array.path).into(), array.valid.map(count).unwrap_or_default(), min, max, domain, place]
        });
        write!(f, "\n{}", Table::new(["array", ">valid", ">min", ">max", "domain", "coordinates"], found))?;
    }

    super::statistics::write(f, arrays.clone())?;

    let without_zeros = arrays.clone().filter(|array| array.depth == Depth::Stats && array.leaves_out_zeros);
    let without_zeros = without_zeros.map(|array| name(&array.path)).join(", ");
    if !without_zeros.is_empty() {
        let names = printable(&without_zeros);
        writeln!(f, "\nZeros are left out of {names} only because 0 is the fill value; --empty cf counts them.")?;
    }

    let profiles = arrays.clone().filter_map(|array| Some((array, array.profile.as_ref()?))).collect_vec();
    // A coordinate's own profile would only repeat the jumps of the others.
    for (array, profile) in
        profiles.iter().filter(|(array, it)| !array.is_coordinate || !it.gaps.is_empty() || profiles.len() == 1)
    {
        super::profile::write(f, name(&array.path), profile)?;
    }

    let total = |field: fn(&ArrayReport) -> u64| report.arrays.iter().map(field).sum::<u64>();
    match total(|array| array.prunable) {
        _ if report.arrays.is_empty() => {}
        chunks if chunks > 0 && report.arrays.iter().any(|array| array.objects > 0 && !array.can_be_pruned) => {
            let freed = format!("{} ({})", counted(chunks, "empty chunk"), size(total(|array| array.prunable_bytes)));
            writeln!(f, "\nThis cannot be pruned in place; `chunkscan rechunk` writes a copy without its {freed}.")?;
        }
        0 => writeln!(f, "\nA prune would free nothing.")?,
        chunks => {
            let objects = format!(
                "{} of {}",
                count(total(|array| array.prunable_objects)),
                counted(total(|array| array.objects), "object")
            );
            let bytes =
                format!("{} of {}", size(total(|array| array.prunable_bytes)), size(total(|array| array.stored_bytes)));
            // An array in memory has no objects.
            let objects = if total(|array| array.objects) > 0 { objects + ", " } else { String::new() };
            writeln!(f, "\nA prune would free {}: {objects}{bytes}.", counted(chunks, "chunk"))?;
        }
    }
    for (array, kept) in arrays.flat_map(|array| array.kept.iter().map(move |kept| (array, kept))) {
        writeln!(
            f,
            "{} of {} would stay: {}.",
            counted(kept.chunks, "empty chunk"),
            printable(name(&array.path)),
            kept.advice
        )?;
    }
    left_out(f, "Skipped", &report.skipped)
}

/// One line per chunk. There can be any number, so they are written as they are made.
pub(crate) fn list(out: &mut impl io::Write, report: &ScanReport, set: ChunkSet) -> io::Result<()> {
    writeln!(out, "\n{set:?} chunks:")?;
    for array in in_reading_order(report) {
        let name = printable(name(&array.path));
        array.indices(set).try_for_each(|index| writeln!(out, "{name}\t{}", index.iter().format(",")))?;
    }
    Ok(())
}

fn prune(f: &mut Formatter<'_>, report: &PruneReport) -> fmt::Result {
    let rows = report.arrays.iter().map(|array| {
        let rewritten = if report.arrays.iter().any(|array| array.rewritten_shards > 0) {
            count(array.rewritten_shards)
        } else {
            String::new()
        };
        [
            name(&array.path).into(),
            count(array.removed),
            count(array.removed_objects),
            size(array.removed_bytes),
            rewritten,
            count(array.kept_empty),
        ]
    });
    write!(
        f,
        "{}",
        Table::new(
            ["array", ">chunks removed", ">objects removed", ">bytes freed", ">shards rewritten", ">empty but kept"],
            rows
        )
    )?;
    writeln!(f)?;
    for (array, kept) in report.arrays.iter().flat_map(|array| array.kept.iter().map(move |kept| (array, kept))) {
        writeln!(
            f,
            "Kept {} of {}: {}.",
            counted(kept.chunks, "empty chunk"),
            printable(name(&array.path)),
            kept.advice
        )?;
    }
    if report.dry_run {
        writeln!(f, "This was a dry run: nothing was changed.")?;
    }
    left_out(f, "Skipped", &report.skipped)
}

/// A name, its plan, and the number of chunks stored if it was carried out.
type PlanRow<'a> = (&'a str, &'a Plan, Option<u64>);

fn written(array: &ArrayWritten) -> PlanRow<'_> {
    (name(&array.path), &array.plan, Some(array.stored))
}

fn plans(f: &mut Formatter<'_>, plans: &[PlanRow<'_>]) -> fmt::Result {
    let rows = plans.iter().map(|&(name, plan, stored)| {
        let shards = plan.shard_shape.as_deref().map(shape).unwrap_or_default();
        let objects = if stored.is_none() || plan.shard_shape.is_some() { count(plan.objects) } else { String::new() };
        [
            name.into(),
            shape(&plan.shape),
            shape(&plan.chunk_shape),
            size(plan.chunk_bytes),
            count(plan.chunks),
            stored.map(count).unwrap_or_default(),
            shards,
            objects,
        ]
    });
    write!(
        f,
        "{}",
        Table::new(["array", "shape", "chunk", ">chunk size", ">chunks", ">stored", "shard", ">objects"], rows)
    )?;
    for (name, adjustment) in
        plans.iter().flat_map(|&(name, plan, _)| plan.adjustments.iter().map(move |adjustment| (name, adjustment)))
    {
        writeln!(f, "{}: {adjustment}.", printable(format!("Adjusted {name}").trim_end()))?;
    }
    Ok(())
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

pub(super) fn left_out(f: &mut Formatter<'_>, verb: &str, arrays: &[Skipped]) -> fmt::Result {
    for reason in arrays.iter().map(|array| &array.reason).unique() {
        let names = arrays.iter().filter(|array| array.reason == *reason).map(|array| name(&array.path)).join(", ");
        writeln!(f, "{}", printable(&format!("{verb} {names}: {reason}.")))?;
    }
    Ok(())
}

fn run(f: &mut Formatter<'_>, Run { backend, adapter, backend_reason, work, .. }: &Run) -> fmt::Result {
    let detail = adapter.iter().chain(backend_reason.iter().filter(|reason| *reason != Run::NO_NEWS)).join("; ");
    write!(f, "Backend: {backend}{}.", if detail.is_empty() { detail } else { printable(&format!(" ({detail})")) })?;
    let amounts = [("read", work.bytes_read), ("staged", work.bytes_staged), ("written", work.bytes_written)];
    let amounts =
        amounts.into_iter().filter(|&(_, bytes)| bytes > 0).map(|(verb, bytes)| format!("{} {verb}", size(bytes)));
    match amounts.chain((work.requests > 0).then(|| counted(work.requests, "request"))).join(", ") {
        nothing if nothing.is_empty() => writeln!(f),
        cost => writeln!(f, " {cost}."),
    }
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

fn bench(f: &mut Formatter<'_>, report: &BenchReport) -> fmt::Result {
    writeln!(
        f,
        "{} ({}) agrees with the CPU in all {} checks.",
        printable(&report.adapter),
        report.adapter_kind,
        report.checks
    )?;
    writeln!(
        f,
        "GB/s on {} of cells, beside the CPU path on {}:\n",
        size(report.bytes as u64),
        counted(report.threads as u64, "thread")
    )?;
    let rate = |rate: f64| format!("{rate:.*}", if rate < 1.0 { 3 } else { 1 });
    let rows = report.measurements.iter().map(|job| {
        [
            job.name.into(),
            rate(job.gpu_gb_per_s),
            job.device_gb_per_s.map(rate).unwrap_or_default(),
            rate(job.cpu_gb_per_s),
            rate(job.ratio) + "x",
        ]
    });
    write!(f, "{}", Table::new(["job", ">adapter", ">device time only", ">cpu", ">ratio"], rows))?;
    if !report.kernels.is_empty() {
        let total: f64 = report.kernels.iter().map(|kernel| kernel.seconds).sum();
        let rows = report.kernels.iter().map(|kernel| {
            [
                kernel.name.into(),
                format!("{:.3}", 1e3 * kernel.seconds),
                format!("{:.0}%", 100.0 * kernel.seconds / total),
            ]
        });
        write!(f, "\n{}", Table::new(["kernel", ">ms", ">share"], rows))?;
    }
    writeln!(f, "\nThe adapter's own copy moves {} GB/s, read plus written.", rate(report.copy_gb_per_s))?;
    if let Some(host) = report.host {
        let [read, feed, decode] = [host.read_gb_per_s, host.feed_gb_per_s, host.decode_gb_per_s].map(rate);
        writeln!(f, "One thread reads {read} GB/s, feeds the device {feed}, and decodes {decode} itself.")?;
    }
    if let Some(deflate) = report.deflate {
        let ratio = deflate.symbols as f64 / deflate.longest_chain as f64;
        writeln!(f, "Deflate took one dependent step for every {ratio:.1} symbols.")?;
    }
    if report.adapter_kind == AdapterKind::Software {
        writeln!(f, "This is a software adapter: its figures say nothing about any GPU.")?;
    }
    Ok(())
}
