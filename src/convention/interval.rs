//! Lengths of time as users write them.

use std::time::Duration;

use crate::error::{Result, error};

/// Longest first, with their seconds.
const UNITS: [(&str, u64); 4] = [("d", 86_400), ("h", 3600), ("min", 60), ("s", 1)];

/// From a number above zero and a unit, as in `2d` or `1.5h`.
pub(crate) fn parse_interval(text: &str) -> Result<Duration> {
    let in_unit = |(unit, seconds): (&str, u64)| {
        let count: f64 = text.trim().strip_suffix(unit)?.trim_end().parse().ok()?;
        Duration::try_from_secs_f64(count * seconds as f64).ok().filter(|interval| !interval.is_zero())
    };
    let interval = UNITS.into_iter().find_map(in_unit);
    interval.ok_or_else(|| error!(InvalidArgument, "expected a number above zero and s, min, h or d, as in 2d"))
}

/// In the longest unit that it has whole.
pub(crate) fn say_interval(interval: Duration) -> String {
    let is_whole =
        |&(_, seconds): &(&str, u64)| interval.subsec_nanos() == 0 && interval.as_secs().is_multiple_of(seconds);
    match UNITS.into_iter().find(is_whole) {
        Some((unit, seconds)) => format!("{}{unit}", interval.as_secs() / seconds),
        None => format!("{}s", interval.as_secs_f64()),
    }
}
