//! The reports of `verify` and `diff`.

use std::collections::HashSet;
use std::fmt::{self, Formatter};

use itertools::Itertools;

use super::statistics::rounded;
use super::table::{Table, printable};
use super::text::{left_out, only_in};
use super::values::{count, counted, name};
use crate::{DiffReport, VerifyReport};

/// The JSON has them all.
const MOST_BREACHES: usize = 100;

/// What is wrong comes first.
pub(super) fn verify(f: &mut Formatter<'_>, report: &VerifyReport) -> fmt::Result {
    let mut damaged = Vec::new();
    for chunk in report.arrays.iter().flat_map(|array| &array.damaged) {
        let index = chunk.index.as_ref().map_or("all".into(), |index| index.iter().join(","));
        damaged.push([chunk.key.clone(), index, chunk.reason.clone()]);
    }
    if !damaged.is_empty() {
        writeln!(f, "{}", Table::new(["damaged", "chunk", "reason"], damaged))?;
    }
    if !report.breaches.is_empty() {
        let shown = report.breaches.iter().take(MOST_BREACHES);
        let rows = shown.map(|breach| [name(&breach.path).into(), breach.rule.to_string(), breach.reason.clone()]);
        write!(f, "{}", Table::new(["array", "rule", "breach"], rows))?;
        if report.breaches.len() > MOST_BREACHES {
            writeln!(f, "and {} more, which the JSON has", count((report.breaches.len() - MOST_BREACHES) as u64))?;
        }
        writeln!(f)?;
    }
    let rows = report.arrays.iter().map(|array| {
        let checksum = if array.has_checksum { "yes" } else { "no" };
        [name(&array.path).into(), count(array.checked), count(array.damaged.len() as u64), checksum.into()]
    });
    writeln!(f, "{}", Table::new(["array", ">chunks checked", ">damaged", "checksum"], rows))?;
    if report.is_sound() {
        let rules = if report.has_rules { ", and no rule is breached" } else { "" };
        match (&report.arrays[..], &report.skipped[..]) {
            ([], _) => writeln!(f, "Nothing was checked.")?,
            (_, []) => writeln!(f, "No damage was found{rules}.")?,
            _ => writeln!(f, "No damage was found in the arrays above{rules}.")?,
        }
    }
    let unguarded = report.arrays.iter().filter(|array| !array.has_checksum).map(|array| name(&array.path)).join(", ");
    if !unguarded.is_empty() {
        writeln!(
            f,
            "There is no checksum in {}, so a flipped bit that still decodes cannot be seen there.",
            printable(&unguarded)
        )?;
    }
    left_out(f, "Did not check", &report.skipped)
}

pub(super) fn diff(f: &mut Formatter<'_>, report: &DiffReport) -> fmt::Result {
    let rows = report.arrays.iter().map(|array| {
        [
            name(&array.path).into(),
            count(array.differing),
            array.missing_on_one_side.map(count).unwrap_or_default(),
            array.max_error.map(|error| rounded(error, 3)).unwrap_or_default(),
            array.rms_error.map(|error| rounded(error, 3)).unwrap_or_default(),
            array.differing_region.as_ref().map(ToString::to_string).unwrap_or_default(),
        ]
    });
    let headings = ["array", ">differing cells", ">missing in one", ">max error", ">rms error", "within"];
    writeln!(f, "{}", Table::new(headings, rows))?;
    for array in report.arrays.iter().filter(|array| !array.differing_coordinates.is_empty()) {
        let ranges = array.differing_coordinates.iter().map(|range| &range.in_words).join(", ");
        writeln!(f, "{}", printable(&format!("{} differs within {ranges}.", name(&array.path))))?;
    }
    only_in(f, "first", &report.only_in_first)?;
    only_in(f, "second", &report.only_in_second)?;
    left_out(f, "Mismatched", &report.mismatched)?;
    let mismatched: HashSet<_> = report.mismatched.iter().map(|array| &array.path).collect();
    let equal = report.skipped.iter().filter(|array| !mismatched.contains(&array.path)).cloned().collect_vec();
    left_out(f, "Found equal without comparing numbers", &equal)?;
    let differing = report.arrays.iter().map(|array| array.differing).fold(0, u64::saturating_add);
    match (report.same, differing) {
        (true, _) if report.arrays.iter().any(|array| array.max_error > Some(0.0)) => {
            writeln!(f, "They are the same within the tolerance.")
        }
        (true, _) => writeln!(f, "They are the same."),
        _ if !report.shows_a_difference() => writeln!(f, "Not all could be compared."),
        (false, 0) => writeln!(f, "They differ."),
        (false, cells) => writeln!(f, "They differ, in {}.", counted(cells, "cell")),
    }
}
