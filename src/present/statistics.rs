//! Means, quantiles and histograms.

use std::fmt::{self, Formatter};

use itertools::Itertools;

use super::table::{Table, printable};
use super::values::{count, name};
use crate::{ArrayReport, Histogram, Profile};

const BAR_WIDTH: u64 = 40;
/// More bins than this are drawn several to a line. The JSON has them all.
const MOST_LINES: usize = 40;
const MOST_STEPS: usize = 32;

/// The JSON has every digit.
pub(super) fn rounded(value: f64, digits: usize) -> String {
    let value: f64 = format!("{value:.*e}", digits - 1).parse().unwrap_or(value);
    format!("{value:?}")
}

fn with_levels(levels: &[f64], values: &[f64]) -> String {
    levels.iter().zip(values).map(|(level, &value)| format!("{level}: {}", rounded(value, 7))).join(", ")
}

/// A row for each step, if they are few and their quantiles were asked for.
pub(super) fn of_steps(f: &mut Formatter<'_>, array: &ArrayReport, profile: &Profile) -> fmt::Result {
    let Some(quantiles) = profile.quantiles.as_ref().filter(|each| each.len() <= MOST_STEPS) else { return Ok(()) };
    let mut rows = Vec::new();
    for (position, (step, quantiles)) in profile.steps.clone().zip(quantiles).enumerate() {
        let extremes = profile.extremes(step).map(<[_; 2]>::from);
        let [min, max] = extremes.map(|both| both.map(|it| profile.text(it, array.data_type))).unwrap_or_default();
        let [mean, std] = [&profile.mean, &profile.std].map(|each| each.as_ref().and_then(|each| each[position]));
        let [mean, std] = [mean, std].map(|value| value.map(|value| rounded(value, 7)).unwrap_or_default());
        rows.push([
            profile.label(step).unwrap_or_else(|| step.to_string()),
            profile.step(step).map(|step| count(step.valid)).unwrap_or_default(),
            min,
            max,
            mean,
            std,
            quantiles.as_ref().map(|values| with_levels(&profile.levels, values)).unwrap_or_default(),
        ]);
    }
    write!(f, "\n{}", Table::new(["step", ">valid", ">min", ">max", ">mean", ">std", "quantiles"], rows))
}

pub(super) fn write<'a>(f: &mut Formatter<'_>, arrays: impl Iterator<Item = &'a ArrayReport> + Clone) -> fmt::Result {
    let mut rows = Vec::new();
    for array in arrays.clone().filter(|array| array.infinite.is_some() || array.quantiles.is_some()) {
        let [mean, std] = [array.mean, array.std].map(|value| value.map(|value| rounded(value, 7)).unwrap_or_default());
        let infinite = array.infinite.filter(|&cells| cells > 0).map(count).unwrap_or_default();
        let quantiles = array.quantiles.as_ref().map(|own| with_levels(&own.levels, &own.values));
        rows.push([name(&array.path).to_owned(), mean, std, infinite, quantiles.unwrap_or_default()]);
    }
    if !rows.is_empty() {
        write!(f, "\n{}", Table::new(["array", ">mean", ">std", ">infinite", "quantiles"], rows))?;
    }
    for array in arrays {
        if let Some(histogram) = &array.histogram {
            write!(f, "\nHistogram of {}\n{}", printable(name(&array.path)), drawn(histogram))?;
        }
    }
    Ok(())
}

fn drawn(histogram: &Histogram) -> Table<4> {
    let Histogram { edges, counts, below, above } = histogram;
    let per_line = counts.len().div_ceil(MOST_LINES);
    let lines = counts.chunks(per_line).map(|counts| counts.iter().sum::<u64>()).collect_vec();
    let most = lines.iter().copied().max().unwrap_or(0).max(1);
    // As few digits as tell neighbouring edges apart.
    let differ = |&digits: &usize| edges.iter().step_by(per_line).map(|&edge| rounded(edge, digits)).all_unique();
    let digits = (5..17).find(differ).unwrap_or(17);
    let edge = |number: usize| rounded(edges[number.min(counts.len())], digits);

    let mut rows = Vec::new();
    if *below > 0 {
        rows.push(["below".to_owned(), edge(0), count(*below), String::new()]);
    }
    for (line, &cells) in lines.iter().enumerate() {
        let marks = (u128::from(cells) * u128::from(BAR_WIDTH)).div_ceil(most.into());
        rows.push([edge(line * per_line), edge((line + 1) * per_line), count(cells), "#".repeat(marks as usize)]);
    }
    if *above > 0 {
        rows.push(["above".to_owned(), edge(counts.len()), count(*above), String::new()]);
    }
    Table::new([">from", ">to", ">cells", ""], rows)
}
