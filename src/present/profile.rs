//! What lies along a dimension, in dates or values.

use std::fmt::{self, Formatter};
use std::ops::Range;

use itertools::Itertools;

use super::table::printable;
use super::values::{count, counted};
use crate::Profile;

const BAR_WIDTH: u64 = 60;
/// The JSON and the CSV file have them all.
const MOST_LINES: usize = 20;

/// One mark for each stretch of steps: all, some or none of them have data.
fn coverage(profile: &Profile) -> String {
    let start = profile.steps.start;
    let length = profile.steps.end - profile.steps.start;
    let marks = length.min(BAR_WIDTH);
    let bound = |mark: u64| start + (u128::from(length) * u128::from(mark) / u128::from(marks)) as u64;
    let mark = |(from, to): (u64, u64)| match profile.gaps.get(profile.gaps.partition_point(|gap| gap.end <= from)) {
        Some(gap) if gap.start <= from && to <= gap.end => '.',
        Some(gap) if gap.start < to => '+',
        _ => '#',
    };
    (0..=marks).map(bound).tuple_windows().map(mark).collect()
}

pub(super) fn write(f: &mut Formatter<'_>, name: &str, profile: &Profile) -> fmt::Result {
    let Profile { dimension, steps, gaps, jumps, disorder, .. } = profile;
    let label = |step: u64| profile.label(step).unwrap_or_else(|| step.to_string());
    let length = |run: &Range<u64>| run.end - run.start;
    let covered = length(steps) - gaps.iter().map(length).sum::<u64>();
    writeln!(
        f,
        "\n{} has data in {} of {} along {}",
        printable(name),
        count(covered),
        counted(length(steps), "step"),
        printable(dimension)
    )?;
    if steps.is_empty() {
        return Ok(());
    }
    writeln!(f, "  {} [{}] {}", label(steps.start), coverage(profile), label(steps.end - 1))?;
    for gap in gaps.iter().take(MOST_LINES) {
        let ends = [gap.start, gap.end - 1].into_iter().dedup().map(label).join(" to ");
        writeln!(f, "  no data  {ends} ({})", counted(length(gap), "step"))?;
    }
    for &step in jumps.iter().take(MOST_LINES) {
        writeln!(f, "  jump     from {} to {}", label(step - 1), label(step))?;
    }
    for &step in disorder.iter().take(MOST_LINES) {
        match [label(step - 1), label(step)] {
            [before, own] if before == own => writeln!(f, "  disorder {own} repeats at index {step}")?,
            [before, own] => writeln!(f, "  disorder {own} follows {before} at index {step}")?,
        }
    }
    let [gaps, jumps, disorder] =
        [gaps.len(), jumps.len(), disorder.len()].map(|all| all.saturating_sub(MOST_LINES) as u64);
    if gaps + jumps > 0 {
        writeln!(f, "  and {} and {} more, which the JSON has", counted(gaps, "gap"), counted(jumps, "jump"))?;
    }
    if disorder > 0 {
        writeln!(f, "  and {} more in disorder, which the JSON has", counted(disorder, "step"))?;
    }
    Ok(())
}
