//! Holding a store's fingerprints to those of a manifest.

use std::collections::HashSet;
use std::ops::Range;

use itertools::Itertools;

use super::manifest::Manifest;
use super::report::{ArrayFingerprint, Changed, Fingerprint, FingerprintReport};
use crate::convention::meaning::{Disagreement, packing_disagreements, unit_disagreements};
use crate::convention::{Declaration, Variable};
use crate::engine::Skipped;
use crate::error::{Error, Result, bail};
use crate::geometry::Runs;
use crate::store::{is_within, tidy};

pub(super) fn hold_to(report: &mut FingerprintReport, manifest: &Manifest) -> Result<()> {
    for array in &mut report.arrays {
        let Some(recorded) = manifest.array(&array.path) else {
            report.only_in_store.push(array.path.clone());
            continue;
        };
        array.changed = Some(changes(recorded, array)?);
        for disagreement in disagreements(recorded, array) {
            let Disagreement { what, first, other } = &disagreement;
            let reason = format!("the {what} is {first} in the manifest and {other} in the store");
            if disagreement.is_only_unsaid([&meaning(recorded), &meaning(array)]) {
                report.run.warnings.push(format!("{}: {reason}", array.path));
            } else {
                report.mismatched.push(Skipped { path: array.path.clone(), reason });
            }
        }
    }
    for Skipped { path, reason } in &report.skipped {
        report.mismatched.push(Skipped { path: path.clone(), reason: format!("not compared: {reason}") });
    }
    report.only_in_manifest = lost_arrays(report, manifest);

    let has_changed = report.arrays.iter().any(|array| array.changed.as_ref().is_some_and(Changed::is_any));
    let has_the_arrays = report.only_in_manifest.is_empty() && report.only_in_store.is_empty();
    report.same = Some(has_the_arrays && !has_changed && report.mismatched.is_empty() && report.errors.is_empty());
    Ok(())
}

/// Those that were asked for, and of which the report says nothing.
fn lost_arrays(report: &FingerprintReport, manifest: &Manifest) -> Vec<String> {
    let chosen = report.chosen.iter().map(|path| tidy(path)).collect_vec();
    let found = report.arrays.iter().map(|array| &array.path);
    let found: HashSet<_> = found.chain(report.skipped.iter().map(|array| &array.path)).collect();
    let mut lost = Vec::new();
    for ArrayFingerprint { path, .. } in manifest.arrays() {
        let is_chosen = chosen.is_empty() || chosen.iter().any(|chosen| is_within(path, chosen));
        let has_failed = report.errors.iter().filter_map(Error::array).any(|failed| is_within(path, failed));
        if is_chosen && !found.contains(path) && !has_failed {
            lost.push(path.clone());
        }
    }
    lost
}

fn changes(recorded: &ArrayFingerprint, array: &ArrayFingerprint) -> Result<Changed> {
    let (Some(old), Some(new)) = (&recorded.steps, &array.steps) else {
        return Ok(Changed::Whole(recorded.fingerprint != array.fingerprint));
    };
    let first = array.first_step.unwrap_or(0);
    let is_selected = (new.len() as u64) < array.all_steps;
    // A selection of fewer steps than the manifest has asks for those alone. Any other stands for the whole store.
    let (old_first, checked) = if is_selected && new.len() < old.len() {
        let old_first = recorded.first_step.unwrap_or(0);
        (old_first, first.max(old_first)..(first + new.len() as u64).min(old_first + old.len() as u64))
    } else {
        (first, first..first + old.len() as u64)
    };
    if checked.is_empty() && !old.is_empty() {
        bail!(InvalidArgument, "the manifest has none of the selected steps of {:?}", array.path);
    }
    Ok(Changed::Steps(unequal_runs(checked, |step| {
        [old.get((step - old_first) as usize), new.get((step - first) as usize)]
    })))
}

fn unequal_runs<'a>(steps: Range<u64>, both: impl Fn(u64) -> [Option<&'a Fingerprint>; 2]) -> Vec<Range<u64>> {
    let mut runs = Runs::default();
    for step in steps {
        let [old, new] = both(step);
        if old != new {
            runs.insert(step..step + 1);
        }
    }
    runs.iter().collect()
}

fn disagreements(recorded: &ArrayFingerprint, array: &ArrayFingerprint) -> Vec<Disagreement> {
    let mut found = Vec::from_iter(Disagreement::on("type", [&recorded.dtype, &array.dtype], ToString::to_string));
    let is_fixed = |&(axis, _): &(usize, &u64)| Some(axis) != recorded.axis;
    let [old, new] = [recorded, array].map(|array| array.shape.iter().enumerate().filter(is_fixed).collect_vec());
    if old != new || recorded.shape.len() != array.shape.len() {
        found.extend(Disagreement::on("shape", [&recorded.shape, &array.shape], |shape| format!("{shape:?}")));
    }
    let meanings = [&meaning(recorded), &meaning(array)];
    found.extend(packing_disagreements(meanings));
    found.extend(unit_disagreements(meanings));
    found
}

/// A variable that has nothing but the recorded attributes.
fn meaning(array: &ArrayFingerprint) -> Variable {
    let recorded = [
        ("scale_factor", &array.scale_factor),
        ("add_offset", &array.add_offset),
        ("units", &array.units),
        ("calendar", &array.calendar),
    ];
    let attributes = recorded.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value.clone()?))).collect();
    Variable::from(Declaration { attributes, ..Declaration::default() })
}
