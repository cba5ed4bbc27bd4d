//! The report of `fingerprint`.

use std::fmt::{self, Formatter};
use std::ops::Range;

use super::table::{Table, printable};
use super::text::{left_out, only_in};
use super::values::{count, counted, name, shape};
use crate::{ArrayFingerprint, Changed, FingerprintReport};

/// Of each array. The JSON has them all.
const MOST_RUNS: usize = 20;

pub(super) fn write(f: &mut Formatter<'_>, report: &FingerprintReport) -> fmt::Result {
    let rows = report.arrays.iter().map(|array| {
        [
            name(&array.path).into(),
            shape(&array.shape),
            array.dtype.clone(),
            array.fingerprint.to_string(),
            changed(array),
        ]
    });
    writeln!(f, "{}", Table::new(["array", "shape", "type", "fingerprint", "changed"], rows))?;
    let Some(is_same) = report.same else {
        if report.arrays.iter().any(|array| array.steps.is_some()) {
            writeln!(f, "The JSON has a fingerprint for each step.")?;
        }
        return left_out(f, "Skipped", &report.skipped);
    };
    for array in &report.arrays {
        let Some(Changed::Steps(runs)) = &array.changed else { continue };
        for run in runs.iter().take(MOST_RUNS) {
            let held_end = run.clone().find(|&step| array.has_lost(step)).unwrap_or(run.end);
            write_run(f, array, "changed in", run.start..held_end)?;
            write_run(f, array, "has lost", held_end..run.end)?;
        }
        if runs.len() > MOST_RUNS {
            writeln!(f, "and in {} more, which the JSON has", count((runs.len() - MOST_RUNS) as u64))?;
        }
    }
    only_in(f, "manifest", &report.only_in_manifest)?;
    only_in(f, "store", &report.only_in_store)?;
    left_out(f, "Mismatched", &report.mismatched)?;
    writeln!(f, "{}", if is_same { "It has the cells of the manifest." } else { "It does not match the manifest." })
}

fn changed(array: &ArrayFingerprint) -> String {
    match &array.changed {
        None => String::new(),
        Some(changed) if !changed.is_any() => "no".into(),
        Some(Changed::Whole(_)) => "yes".into(),
        Some(Changed::Steps(runs)) => counted(runs.iter().map(|run| run.end - run.start).sum(), "step"),
    }
}

fn write_run(f: &mut Formatter<'_>, array: &ArrayFingerprint, verb: &str, run: Range<u64>) -> fmt::Result {
    let label = |step: u64| array.label(step).unwrap_or_else(|| format!("step {step}"));
    let steps = match run.end - run.start {
        0 => return Ok(()),
        1 => label(run.start),
        length => format!("{} to {} ({})", label(run.start), label(run.end - 1), counted(length, "step")),
    };
    writeln!(f, "{}", printable(&format!("{} {verb} {steps}", name(&array.path))))
}
