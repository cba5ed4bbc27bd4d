//! Dates in the names of files.

use chrono::format::{Fixed, Item, Numeric, Pad, Parsed, StrftimeItems, parse_and_remainder};

use super::Instant;
use super::timestamp::SECOND;
use crate::error::{Result, error};

/// A format of `strptime`, such as `%Y%m%d`.
pub(crate) struct NameFormat<'a>(Vec<Item<'a>>);

impl<'a> NameFormat<'a> {
    pub fn parse(format: &'a str) -> Result<Self> {
        let items = StrftimeItems::new(format).parse().ok().filter(|_| format.contains('%'));
        items.map(Self).ok_or_else(|| error!(InvalidArgument, "{format:?} is no format of a date, such as %Y%m%d"))
    }

    pub fn has_fraction(&self) -> bool {
        self.0.iter().any(|item| {
            use Fixed::{Nanosecond, Nanosecond3, Nanosecond6, Nanosecond9};
            matches!(item, Item::Numeric(Numeric::Nanosecond, _))
                || matches!(item, Item::Fixed(Nanosecond | Nanosecond3 | Nanosecond6 | Nanosecond9))
        })
    }

    /// The first match in a name that does not start within a number.
    pub fn instant_in(&self, name: &str) -> Option<Instant> {
        let starts_with_a_number = matches!(self.0.first(), Some(Item::Numeric(..)));
        let is_within_a_number = |start: usize| starts_with_a_number && name[..start].ends_with(is_digit);
        let mut starts = name.char_indices().map(|(start, _)| start).filter(|&start| !is_within_a_number(start));
        starts.find_map(|start| self.instant_at_the_start(&name[start..]))
    }

    fn instant_at_the_start(&self, mut text: &str) -> Option<Instant> {
        let mut parsed = Parsed::new();
        for item in &self.0 {
            text = take(item, text, &mut parsed)?;
        }
        if let (Some(year), None) = (parsed.year_mod_100(), parsed.year_div_100()) {
            // As in POSIX, where 69 is 1969.
            parsed.set_year_div_100(if year >= 69 { 19 } else { 20 }).ok()?;
        }
        if parsed.timestamp().is_none() {
            // What the format leaves out is the start of its period. A field that is set already refuses another value.
            if parsed.ordinal().is_none() && parsed.weekday().is_none() {
                _ = parsed.set_month(1);
                _ = parsed.set_day(1);
            }
            if parsed.hour_mod_12().is_none() {
                _ = parsed.set_hour(0);
            }
            _ = parsed.set_minute(0);
        }
        _ = parsed.set_offset(0);
        let time = parsed.to_datetime().ok()?;
        Some(Instant::from(time.timestamp()) * SECOND + Instant::from(time.timestamp_subsec_nanos()))
    }
}

fn is_digit(letter: char) -> bool {
    letter.is_ascii_digit()
}

/// Reads one item, and returns the rest. chrono alone would take fewer digits, a sign, and `%f` as a count.
fn take<'a>(item: &Item<'_>, text: &'a str, parsed: &mut Parsed) -> Option<&'a str> {
    let digits = text.len() - text.trim_start_matches(is_digit).len();
    match item {
        Item::Numeric(Numeric::Nanosecond, _) if digits > 0 => {
            let (fraction, rest) = text.split_at(digits.min(9));
            parsed.set_nanosecond(format!("{fraction:0<9}").parse().ok()?).ok()?;
            Some(rest)
        }
        Item::Numeric(field, pad) if digits < least_digits(field, *pad) => None,
        _ => parse_and_remainder(parsed, text, [item].into_iter()).ok(),
    }
}

fn least_digits(field: &Numeric, pad: Pad) -> usize {
    match field {
        _ if pad != Pad::Zero => 1,
        Numeric::Year | Numeric::IsoYear => 4,
        Numeric::Ordinal => 3,
        Numeric::Nanosecond => 1,
        _ => 2,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::convention::Clock;

    #[test]
    fn the_date_is_the_first_whole_match() {
        let clock = Clock::of_numpy("<M8[s]").unwrap();
        for (format, name, date) in [
            ("%Y%m%d", "job675312_v2_20240301.nc", Some("2024-03-01")),
            ("%Y%m%d", "120240301.nc", None),
            ("%Y-%m-%d", "2024-3-1.nc", None),
            ("%Y-%-m-%-d", "2024-3-1.nc", Some("2024-03-01")),
            ("_%Y", "v2_1999.nc", Some("1999-01-01")),
            ("%Y-%m", "h0.0001-02.nc", Some("0001-02-01")),
            ("%y%j", "a68060", Some("2068-02-29")),
            ("%y%j", "a69060", Some("1969-03-01")),
            ("%Y%m%dT%H%z", "20240301T01+0230", Some("2024-02-29T22:30:00")),
            ("%Y%m%d%H%M%S.%f", "20240301000001.25.nc", Some("2024-03-01T00:00:01.25")),
            ("%s", "at86400.nc", Some("1970-01-02")),
        ] {
            let found = NameFormat::parse(format).unwrap().instant_in(name);
            assert_eq!(found.map(|instant| clock.format(instant)).as_deref(), date, "{format} in {name}");
        }
    }
}
