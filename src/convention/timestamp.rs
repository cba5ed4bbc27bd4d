//! Dates as people and files write them, whole or in part, before any calendar has judged them.

use super::calendar::Date;

/// Lengths of time, in nanoseconds.
pub(super) const MICROSECOND: i128 = 1000;
pub(super) const MILLISECOND: i128 = 1000 * MICROSECOND;
pub(super) const SECOND: i128 = 1000 * MILLISECOND;
pub(super) const MINUTE: i128 = 60 * SECOND;
pub(super) const HOUR: i128 = 60 * MINUTE;
pub(super) const DAY: i128 = 24 * HOUR;

/// What the last field that was written counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Precision {
    Year,
    Month,
    Nanoseconds(i128),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Timestamp {
    pub date: Date,
    /// Nanoseconds from the date's midnight in UTC. A zone can put them outside the day.
    pub time: i128,
    pub precision: Precision,
}

impl Timestamp {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_ascii_lowercase();
        let mut rest = Rest(&text);
        let (date, mut precision) = rest.date()?;
        let mut time = 0;
        let has_time = precision == Precision::Nanoseconds(DAY) && rest.take_time_separator();
        if has_time {
            let length;
            (time, length) = rest.time()?;
            precision = Precision::Nanoseconds(length);
        }
        time -= rest.zone(has_time)?;
        rest.0.is_empty().then_some(Self { date, time, precision })
    }
}

/// The text that is still to be read, in lower case.
struct Rest<'a>(&'a str);

impl<'a> Rest<'a> {
    fn take(&mut self, prefix: &str) -> bool {
        let rest = self.0.strip_prefix(prefix);
        self.0 = rest.unwrap_or(self.0);
        rest.is_some()
    }

    fn take_sign(&mut self) -> Option<i128> {
        if self.take("-") { Some(-1) } else { self.take("+").then_some(1) }
    }

    fn take_time_separator(&mut self) -> bool {
        let rest = self.0.strip_prefix(['t', '_', ',']).unwrap_or(self.0).trim_start();
        let has_time = rest.starts_with(|next: char| next.is_ascii_digit());
        if has_time {
            self.0 = rest;
        }
        has_time
    }

    fn digits(&mut self) -> &'a str {
        let digits;
        (digits, self.0) = self.0.split_at(self.0.bytes().take_while(u8::is_ascii_digit).count());
        digits
    }

    /// Up to `most` fields of one or two digits between colons, or of two digits with nothing between them.
    fn clock_fields(&mut self, most: usize) -> Option<Vec<i128>> {
        let first = self.digits();
        let mut fields = vec![first];
        if first.len() > 2 {
            // The hour of "-600" has one digit.
            let ends = (2 - first.len() % 2..=first.len()).step_by(2);
            fields = ends.take(most + 1).map(|end| &first[end.saturating_sub(2)..end]).collect();
        } else {
            while fields.len() < most && self.take(":") {
                fields.push(self.digits());
            }
        }
        let in_range = |(field, end): (&str, i128)| field.parse::<i128>().ok().filter(|&number| number < end);
        (fields.len() <= most).then(|| fields.into_iter().zip([24, 60, 60]).map(in_range).collect())?
    }

    fn date(&mut self) -> Option<(Date, Precision)> {
        let sign = self.take_sign().unwrap_or(1);
        let digits = self.digits();
        let number = i128::from(digits.parse::<i64>().ok()?);
        let mut date = Date { year: sign * number, month: 1, day: 1 };
        let separator = if self.0.starts_with('/') { "/" } else { "-" };
        // In 01/02/2000, either could be the month.
        if separator == "/" && digits.len() != 4 {
            return None;
        }
        if !self.take(separator) {
            if digits.len() != 8 {
                return (digits.len() < 8).then_some((date, Precision::Year));
            }
            // ISO 8601's basic form, 20200227.
            let month = (number / 100 % 100) as u32;
            let day = (number % 100) as u32;
            return Some((Date { year: sign * (number / 10_000), month, day }, Precision::Nanoseconds(DAY)));
        }
        date.month = self.digits().parse().ok()?;
        if !self.take(separator) {
            return Some((date, Precision::Month));
        }
        date.day = self.digits().parse().ok()?;
        Some((date, Precision::Nanoseconds(DAY)))
    }

    /// The time of day, and the length of its last field.
    fn time(&mut self) -> Option<(i128, i128)> {
        let mut time = 0;
        let mut length = DAY;
        for (field, unit) in self.clock_fields(3)?.into_iter().zip([HOUR, MINUTE, SECOND]) {
            time += field * unit;
            length = unit;
        }
        if length == SECOND && self.take(".") {
            for digit in self.digits().bytes().take(9) {
                length /= 10;
                time += i128::from(digit - b'0') * length;
            }
        }
        Some((time, length))
    }

    fn take_utc(&mut self) {
        self.0 = self.0.trim_start();
        self.0 = ["utc", "(utc)", "gmt", "z"].iter().find_map(|name| self.0.strip_prefix(*name)).unwrap_or(self.0);
    }

    /// How far the zone is ahead of UTC.
    fn zone(&mut self, follows_time: bool) -> Option<i128> {
        self.take_utc();
        let sign = self.take_sign();
        // UDUNITS takes an offset without a sign, as in "00:00:00 0:00".
        if sign.is_none() && (self.0.is_empty() || !follows_time) {
            return Some(0);
        }
        let offset: i128 =
            self.clock_fields(2)?.into_iter().zip([HOUR, MINUTE]).map(|(field, unit)| field * unit).sum();
        self.take_utc();
        Some(sign.unwrap_or(1) * offset)
    }
}
