//! Dates in the names of files.

use chrono::format::{Item, Parsed, StrftimeItems, parse_and_remainder};
use chrono::{Datelike, NaiveDateTime};

use crate::error::{Result, error};

/// A format of `strptime`, such as `%Y%m%d`.
pub(crate) struct NameFormat<'a>(Vec<Item<'a>>);

impl<'a> NameFormat<'a> {
    pub fn parse(format: &'a str) -> Result<Self> {
        let items = StrftimeItems::new(format).parse().ok().filter(|_| format.contains('%'));
        items.map(Self).ok_or_else(|| error!(InvalidArgument, "{format:?} is no format of a date, such as %Y%m%d"))
    }

    /// The first match in a name, in seconds since 1970.
    pub fn seconds_in(&self, name: &str) -> Option<i64> {
        let time = name.char_indices().find_map(|(start, _)| self.time_at_the_start(&name[start..]))?;
        Some(time.and_utc().timestamp())
    }

    fn time_at_the_start(&self, text: &str) -> Option<NaiveDateTime> {
        let mut parsed = Parsed::new();
        parse_and_remainder(&mut parsed, text, self.0.iter()).ok()?;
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
        let time = parsed.to_naive_datetime_with_offset(0).ok()?;
        // A year has four digits, so that the 2 of `v2_1999.nc` is none.
        (1000..=9999).contains(&time.year()).then_some(time)
    }
}
