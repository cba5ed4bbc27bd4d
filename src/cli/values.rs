//! Numbers, sizes and dates as a person reads them.

use chrono::{NaiveDate, NaiveTime, TimeDelta};
use itertools::Itertools;

use crate::{CoordinateRange, DataType, Scalar};

pub(super) fn count(number: u64) -> String {
    number.to_string().as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).join(",")
}

/// "1 chunk", "2 chunks".
pub(super) fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

pub(super) fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}

pub(super) fn shape(lengths: &[u64]) -> String {
    if lengths.is_empty() { "scalar".into() } else { lengths.iter().join("x") }
}

/// With no more digits than its type has.
pub(super) fn value(value: Scalar, data_type: DataType) -> String {
    match value {
        Scalar::Float(float) if float.is_finite() && data_type.size() < 8 => format!("{:?}", float as f32),
        other => other.to_string(),
    }
}

pub(super) fn coordinates(range: &CoordinateRange) -> String {
    let CoordinateRange { dimension, first, last, units, calendar, data_type } = range;
    let is_ordinary =
        calendar.as_deref().is_none_or(|name| ["standard", "gregorian", "proleptic_gregorian"].contains(&name));
    if let Some([Some(first), Some(last)]) =
        units.as_deref().filter(|_| is_ordinary).map(|units| [first, last].map(|value| date(*value, units)))
    {
        return format!("{dimension} {first} to {last}");
    }
    let [first, last] = [first, last].map(|&number| value(number, *data_type));
    format!("{dimension} {first} to {last} {}", units.as_deref().unwrap_or_default()).trim_end().to_owned()
}

/// A CF time, such as 3 "days since 2000-01-01". `None` for any form that could be misread.
fn date(value: Scalar, units: &str) -> Option<String> {
    let (unit, origin) = units.split_once(" since ")?;
    let seconds = match unit.trim_end_matches('s') {
        "day" => 86_400.0,
        "hour" => 3_600.0,
        "minute" => 60.0,
        "second" => 1.0,
        "millisecond" => 1e-3,
        "microsecond" => 1e-6,
        "nanosecond" => 1e-9,
        _ => return None,
    };
    let (day, time) = origin.split_once([' ', 'T']).unwrap_or((origin, "0:0:0"));
    let time =
        NaiveTime::parse_from_str(time.trim_end_matches("+00:00").trim_end_matches(['Z', ' ']), "%H:%M:%S%.f").ok()?;
    // The standard calendar is Julian before October 1582.
    let day = day.parse::<NaiveDate>().ok().filter(|day| Some(*day) >= NaiveDate::from_ymd_opt(1582, 10, 15))?;
    let offset = Some((value.as_f64() * seconds).round()).filter(|seconds| seconds.is_finite())?;
    let moment = day.and_time(time).checked_add_signed(TimeDelta::try_seconds(offset as i64)?)?;
    Some(moment.format("%Y-%m-%dT%H:%M:%S").to_string().trim_end_matches("T00:00:00").to_owned())
}
