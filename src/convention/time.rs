//! CF and NumPy times: from the numbers in an array to dates, and back.

use std::ops::Range;

use super::calendar::{Calendar, Date, FIRST_GREGORIAN_DAY};
use super::timestamp::{DAY, HOUR, MICROSECOND, MILLISECOND, MINUTE, Precision, SECOND, Timestamp};
use crate::element::{Class, DataType, Scalar};
use crate::error::{Result, error};

/// Nanoseconds from 1970-01-01 in UTC. Only those of clocks with the same calendar can be compared.
pub(crate) type Instant = i128;

/// Instants stay under this, so that the difference of two cannot overflow.
const FARTHEST: u128 = 1 << 120;

/// The length of each unit, its name, and its other spellings in the singular. Longest first.
const UNITS: [(i128, &str, &[&str]); 8] = [
    (7 * DAY, "weeks", &["week"]),
    (DAY, "days", &["day", "d"]),
    (HOUR, "hours", &["hour", "hr", "h"]),
    (MINUTE, "minutes", &["minute", "min"]),
    (SECOND, "seconds", &["second", "sec", "s"]),
    (MILLISECOND, "milliseconds", &["millisecond", "millisec", "msec", "ms"]),
    (MICROSECOND, "microseconds", &["microsecond", "microsec", "usec", "us", "µs", "μs"]),
    (1, "nanoseconds", &["nanosecond", "nanosec", "nsec", "ns"]),
];

/// What the numbers of an array count, from when, and in which calendar.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Clock {
    calendar: Calendar,
    reference: Instant,
    tick: Tick,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Tick {
    Nanoseconds(i128),
    /// NumPy's months, which differ in length and count from January 1970.
    Months(i128),
}

/// A stretch of a calendar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Period {
    Hour,
    Day,
    Month,
    Year,
}

impl Clock {
    /// From the attributes `units` and `calendar`, if they describe a CF time.
    pub fn parse(units: &str, calendar: Option<&str>) -> Option<Self> {
        let calendar = Calendar::parse(calendar.unwrap_or_default())?;
        let units = units.to_ascii_lowercase();
        let (unit, rest) = units.trim().split_once(char::is_whitespace)?;
        let (link, reference) = rest.trim_start().split_once(char::is_whitespace)?;
        if !["since", "after", "from", "ref", "@"].contains(&link) {
            return None;
        }
        let singular = unit.strip_suffix('s').unwrap_or(unit);
        let length = match (singular, calendar) {
            // Elsewhere these have no one length, and cftime refuses them.
            ("month", Calendar::Days360) => 30 * DAY,
            ("common_year", Calendar::NoLeap) => 365 * DAY,
            _ => UNITS.iter().find(|(.., names)| names.contains(&unit) || names.contains(&singular))?.0,
        };
        let Timestamp { date, time, .. } = Timestamp::parse(reference)?;
        Some(Self { calendar, reference: calendar.day_of(date)? * DAY + time, tick: Tick::Nanoseconds(length) })
    }

    /// From a type such as `<M8[10ms]`.
    pub fn of_numpy(numpy_type: &str) -> Option<Self> {
        let (code, unit) = numpy_type.trim_start_matches(['<', '>', '|', '=']).strip_suffix(']')?.split_once('[')?;
        if !["M8", "datetime64"].contains(&code) {
            return None;
        }
        let (count, unit) = unit.split_at(unit.bytes().take_while(u8::is_ascii_digit).count());
        let count = if count.is_empty() { 1 } else { i128::from(count.parse::<std::num::NonZeroU32>().ok()?.get()) };
        let tick = match unit {
            "Y" => Tick::Months(12 * count),
            "M" => Tick::Months(count),
            "W" => Tick::Nanoseconds(7 * DAY * count),
            "D" => Tick::Nanoseconds(DAY * count),
            "h" => Tick::Nanoseconds(HOUR * count),
            "m" => Tick::Nanoseconds(MINUTE * count),
            "s" => Tick::Nanoseconds(SECOND * count),
            "ms" => Tick::Nanoseconds(MILLISECOND * count),
            "us" | "μs" => Tick::Nanoseconds(MICROSECOND * count),
            "ns" => Tick::Nanoseconds(count),
            _ => return None,
        };
        Some(Self { calendar: Calendar::ProlepticGregorian, reference: 0, tick })
    }

    /// When a cell's value is. NaN, NaT and absurdly large numbers are never.
    pub fn instant(&self, value: Scalar) -> Option<Instant> {
        let elapsed = match (self.tick, value) {
            (Tick::Nanoseconds(length), Scalar::Int(count)) => count.checked_mul(length)?,
            (Tick::Nanoseconds(length), Scalar::Float(count)) => rounded_nanoseconds(count, length)?,
            (Tick::Months(length), Scalar::Int(count)) => {
                let months = count.checked_mul(length)?;
                let date = Date { year: 1970 + months.div_euclid(12), month: months.rem_euclid(12) as u32 + 1, day: 1 };
                self.calendar.day_of(date)? * DAY
            }
            _ => return None,
        };
        self.reference.checked_add(elapsed).filter(|instant| instant.unsigned_abs() < FARTHEST)
    }

    /// Like [`Self::instant`], but a float is rounded to the coarsest of seconds and milliseconds that its type cannot tell from it.
    pub fn likely_instant(&self, value: Scalar, data_type: DataType) -> Option<Instant> {
        let finest = self.instant(value)?;
        let (Tick::Nanoseconds(length), Scalar::Float(count)) = (self.tick, value) else { return Some(finest) };
        let whole = self.reference + count as i128 * length;
        let fraction = count.fract() * length as f64;
        // A little over half the step to the next float, since the writer's arithmetic may have rounded twice.
        let reach = 0.51 * float_step(count, data_type) * length as f64;
        let rounded = [SECOND, MILLISECOND].map(|unit| (finest + unit / 2).div_euclid(unit) * unit);
        let is_alike = |instant: &Instant| ((instant - whole) as f64 - fraction).abs() <= reach;
        rounded.into_iter().find(is_alike).or(Some(finest))
    }

    /// The number of ticks at an instant, as nearly as a float64 holds it.
    pub fn count_at(&self, instant: Instant) -> Option<f64> {
        let Tick::Nanoseconds(length) = self.tick else { return None };
        let elapsed = instant.checked_sub(self.reference)?;
        Some((elapsed / length) as f64 + (elapsed % length) as f64 / length as f64)
    }

    /// As in ISO 8601, without the time at midnight, and with as many decimals as it takes.
    pub fn format(&self, instant: Instant) -> String {
        let date = self.calendar.date_of(instant.div_euclid(DAY));
        let time = instant.rem_euclid(DAY);
        if time == 0 {
            return date.to_string();
        }
        let fraction = format!(".{:09}", time % SECOND);
        let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
        format!("{date}T{:02}:{:02}:{:02}{fraction}", time / HOUR, time % HOUR / MINUTE, time % MINUTE / SECOND)
    }

    /// All that a date covers: the whole month for `2020-02`, and one minute for `2020-02-27T06:30`.
    pub fn period(&self, text: &str) -> Result<Range<Instant>> {
        let Timestamp { date, time, precision } = Timestamp::parse(text).ok_or_else(|| {
            error!(InvalidArgument, "{text:?} is not a date such as 2020, 2020-02, 2020-02-27 or 2020-02-27T06:30")
        })?;
        let calendar = self.calendar;
        let on = |date: Date| match calendar.day_of(date) {
            Some(day) => Ok(day * DAY + time),
            None => Err(error!(InvalidArgument, "there is no {} in the {calendar} calendar", text.trim())),
        };
        let start = on(date)?;
        let end = match precision {
            Precision::Year => on(calendar.next_month(Date { month: 12, ..date }))?,
            Precision::Month => on(calendar.next_month(date))?,
            Precision::Nanoseconds(length) => start + length,
        };
        Ok(start..end)
    }

    /// The period that holds an instant.
    pub fn period_at(&self, period: Period, instant: Instant) -> Option<Range<Instant>> {
        let calendar = self.calendar;
        let date = calendar.date_of(instant.div_euclid(DAY));
        let of_length =
            |length: i128| instant - instant.rem_euclid(length)..instant - instant.rem_euclid(length) + length;
        let of_months = |first: u32, last: u32| {
            let start = calendar.day_of(Date { month: first, day: 1, ..date })?;
            Some(start * DAY..calendar.day_of(calendar.next_month(Date { month: last, ..date }))? * DAY)
        };
        match period {
            Period::Hour => Some(of_length(HOUR)),
            Period::Day => Some(of_length(DAY)),
            Period::Month => of_months(date.month, date.month),
            Period::Year => of_months(1, 12),
        }
    }

    /// From 1.
    pub fn month_of_year(&self, instant: Instant) -> u64 {
        self.calendar.date_of(instant.div_euclid(DAY)).month.into()
    }

    /// From 1.
    pub fn day_of_year(&self, instant: Instant) -> u64 {
        self.period_at(Period::Year, instant).map_or(0, |year| ((instant - year.start) / DAY) as u64) + 1
    }

    /// What a day and time of the real world are called in this calendar. A date that it lacks is the one before.
    pub fn at_the_date_of(&self, real: Instant) -> Option<Instant> {
        if matches!(self.calendar, Calendar::Standard | Calendar::ProlepticGregorian | Calendar::Julian) {
            return Some(real);
        }
        let date = Calendar::ProlepticGregorian.date_of(real.div_euclid(DAY));
        let day = (1..=date.day).rev().find_map(|day| self.calendar.day_of(Date { day, ..date }))?;
        Some(day * DAY + real.rem_euclid(DAY))
    }

    /// Whether instants mean the same on both. As in xarray, `standard` and `proleptic_gregorian` are one calendar
    /// when both clocks start after the reform of 1582.
    pub fn same_calendar(&self, other: &Self) -> bool {
        let is_gregorian = |clock: &Self| {
            matches!(clock.calendar, Calendar::Standard | Calendar::ProlepticGregorian)
                && clock.reference >= FIRST_GREGORIAN_DAY * DAY
        };
        self.calendar == other.calendar || is_gregorian(self) && is_gregorian(other)
    }

    /// Whether an instant has the date here that NumPy would give it.
    pub fn is_gregorian_at(&self, instant: Instant) -> bool {
        match self.calendar {
            Calendar::ProlepticGregorian | Calendar::Tai => true,
            Calendar::Standard => instant >= FIRST_GREGORIAN_DAY * DAY,
            _ => false,
        }
    }

    /// Whether a number is the same instant on both.
    pub fn counts_like(&self, other: &Self) -> bool {
        (self.reference, self.tick) == (other.reference, other.tick)
    }

    /// The value of a cell of this type that [`Self::instant`] turns into exactly `instant`, if there is one.
    pub fn exact_value(&self, instant: Instant, data_type: DataType) -> Option<Scalar> {
        let elapsed = instant.checked_sub(self.reference)?;
        let value = match self.tick {
            Tick::Nanoseconds(_) if data_type.class() == Class::Float => Scalar::Float(self.count_at(instant)?),
            Tick::Nanoseconds(length) => Scalar::Int(elapsed / length),
            Tick::Months(length) => {
                let date = self.calendar.date_of(instant.div_euclid(DAY));
                Scalar::Int((12 * (date.year - 1970) + i128::from(date.month - 1)) / length)
            }
        };
        let bits = value.to_bits(data_type)?;
        let is_nat = data_type == DataType::Int64 && bits == data_type.sign_bit();
        Some(Scalar::from_bits(bits, data_type)).filter(|&held| !is_nat && self.instant(held) == Some(instant))
    }

    /// The `units` and the clock of each shorter unit from hours on, with the same reference date. Longest first.
    pub fn finer_units(&self) -> impl Iterator<Item = (String, Self)> + use<> {
        let clock = *self;
        let reference = self.format(self.reference).replace('T', " ");
        let own_length = match self.tick {
            Tick::Nanoseconds(length) => length,
            Tick::Months(_) => DAY,
        };
        UNITS.into_iter().filter(move |(length, ..)| *length < own_length.min(DAY)).map(move |(length, name, _)| {
            (format!("{name} since {reference}"), Self { tick: Tick::Nanoseconds(length), ..clock })
        })
    }
}

/// How far a float of this type lies from the next one away from zero.
fn float_step(value: f64, data_type: DataType) -> f64 {
    let bits = Scalar::Float(value.abs()).to_bits(data_type);
    bits.map_or(0.0, |bits| Scalar::from_bits(bits + 1, data_type).as_f64() - value.abs())
}

/// As cftime rounds: to microseconds, and to the whole second from under one microsecond away.
fn rounded_nanoseconds(count: f64, length: i128) -> Option<i128> {
    if !count.is_finite() || count.abs() >= FARTHEST as f64 {
        return None;
    }
    let resolution = if length > MICROSECOND { MICROSECOND } else { 1 };
    // The whole ticks stay out of the float product, which has too few digits for them.
    let whole = (count as i128).checked_mul(length)?;
    let part = count.fract() * (length / resolution) as f64;
    let with = |part: f64| whole.checked_add(part as i128 * resolution);
    let nearest = with(part.round_ties_even())?;
    match nearest.rem_euclid(SECOND) / MICROSECOND {
        1 if length >= SECOND => with(part.floor()),
        999_999 if length >= SECOND => with(part.ceil()),
        _ => Some(nearest),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::ErrorKind;

    fn clock(units: &str, calendar: &str) -> Clock {
        Clock::parse(units, Some(calendar)).unwrap_or_else(|| panic!("{units} in {calendar}"))
    }

    fn shown(clock: Clock, value: impl Into<Scalar>) -> String {
        clock.format(clock.instant(value.into()).unwrap())
    }

    #[test]
    fn dates_are_those_of_cftime() {
        for (units, calendar, value, date) in [
            ("days since 2020-02-10", "standard", 30.0, "2020-03-11"),
            ("d since 2020-02-10", "NOLEAP", 30.0, "2020-03-12"),
            ("Day Since 2020-2-10", "360_day", 30.0, "2020-03-10"),
            ("days since 2021-02-10", "366_day", 19.0, "2021-02-29"),
            ("days since 1900-02-28", "julian", 1.0, "1900-02-29"),
            ("days since 2000-01-01", "standard", 0.041_666_666_667, "2000-01-01T01:00:00"),
            ("days since 2000-01-01", "standard", -0.041_666_666_66, "1999-12-31T23:00:00"),
            ("hours since 1-1-1 00:00:0.0", "gregorian", 17_067_072.0, "1948-01-01"),
            ("hours since 1-1-1 00:00:0.0", "proleptic_gregorian", 17_067_072.0, "1948-01-03"),
            ("days since 1582-10-04", "standard", 1.0, "1582-10-15"),
            ("days since 0001-01-01", "standard", -1.0, "-0001-12-31"),
            ("days since 0001-01-01", "proleptic_gregorian", -1.0, "0000-12-31"),
            ("days since 0000-01-01", "365_day", 674_885.5, "1849-01-01T12:00:00"),
            ("days since -4713-01-01 12:00", "julian", 2_451_545.0, "1999-12-19T12:00:00"),
            ("months since 1850-01-01", "360_day", 13.5, "1851-02-16"),
            ("common_years since 0001-01-01", "noleap", 99.0, "0100-01-01"),
            ("secs since 1970-01-01T00:00:00Z", "standard", 1_582_264_800.25, "2020-02-21T06:00:00.25"),
            ("min since 2000-01-01 00:00:00 +01:00", "standard", 30.0, "1999-12-31T23:30:00"),
            ("ms since 2000-01-01 00:00:00.5 -0600", "standard", 1.0, "2000-01-01T06:00:00.501"),
            ("hrs since 2000-01-01 00:00:00 UTC", "all_leap", -0.5, "1999-12-31T23:30:00"),
        ] {
            assert_eq!(shown(clock(units, calendar), value), date, "{value} {units} in {calendar}");
        }
    }

    #[test]
    fn spellings_of_udunits_are_taken() {
        let plain = Some(clock("hours since 1992-10-08 21:00:00", "standard"));
        for date in ["1992-10-8 15 -6", "1992-10-08T15:00-600", "19921008T2100Z", "1992-10-08  21:0:0.0 0:00"] {
            assert_eq!(Clock::parse(&format!(" Hr  after {date} "), None), plain, "{date}");
        }
        for units in ["days", "m since 2000", "months since 2000-1-1", "days since 0-1-1", "d since 2000-1-1 noon"] {
            assert_eq!(Clock::parse(units, None), None, "{units}");
        }
    }

    #[test]
    fn numpy_units() {
        let types = ["<M8[Y]", "<M8[5M]", ">M8[W]", "<M8[m]", "<M8[10ms]"];
        let dates = ["1967-01-01", "1968-10-01", "1969-12-11", "1969-12-31T23:57:00", "1969-12-31T23:59:59.97"];
        for (numpy_type, date) in types.into_iter().zip(dates) {
            let clock = Clock::of_numpy(numpy_type).unwrap();
            assert_eq!(shown(clock, -3), date);
            assert_eq!(clock.exact_value(clock.period(date).unwrap().start, DataType::DateTime64), Some((-3).into()));
        }
        assert_eq!(["<m8[s]", "<M8", "<M8[0s]", "<M8[ps]"].map(Clock::of_numpy), [None; 4]);
    }

    #[test]
    fn a_partial_date_covers_its_period() {
        for (calendar, text, start, end) in [
            ("standard", "2020", "2020-01-01", "2021-01-01"),
            ("julian", "-1", "-0001-01-01", "0001-01-01"),
            ("360_day", "2020-12", "2020-12-01", "2021-01-01"),
            ("360_day", "2020-02-30", "2020-02-30", "2020-03-01"),
            ("standard", "1582-10-04", "1582-10-04", "1582-10-15"),
            ("noleap", "2020-02-28T23Z", "2020-02-28T23:00:00", "2020-03-01"),
            ("standard", "2020-02-27 06:30+01:00", "2020-02-27T05:30:00", "2020-02-27T05:31:00"),
            ("standard", "2020-02-27T06:30:01.25", "2020-02-27T06:30:01.25", "2020-02-27T06:30:01.26"),
        ] {
            let clock = clock("days since 2000-01-01", calendar);
            let period = clock.period(text).unwrap();
            assert_eq!([clock.format(period.start), clock.format(period.end)], [start, end]);
        }
        for (calendar, text) in [("noleap", "2020-02-29"), ("360_day", "2020-01-31"), ("standard", "1582-10-10")] {
            let error = clock("days since 2000-01-01", calendar).period(text).unwrap_err();
            assert!(error.kind() == ErrorKind::InvalidArgument && error.cause().contains(calendar));
        }
    }

    #[test]
    fn values_are_exact_or_refused() {
        let days = clock("days since 2000-01-01 12:00", "noleap");
        let instant = days.period("2020-01-01T13").unwrap().start;
        assert_eq!([DataType::Int64, DataType::Float32].map(|it| days.exact_value(instant, it)), [None; 2]);
        assert_eq!(days.exact_value(instant, DataType::Float64), Some(Scalar::Float(7300.0 + 1.0 / 24.0)));
        let (units, hours) = days.finer_units().next().unwrap();
        assert_eq!(units, "hours since 2000-01-01 12:00:00");
        assert_eq!(hours.exact_value(instant, DataType::Int32), Some(Scalar::Int(175_201)));
        assert_eq!(hours.exact_value(instant, DataType::Int16), None);
        assert_eq!(hours.finer_units().filter(|(units, finer)| clock(units, "noleap") == *finer).count(), 5);
    }

    #[test]
    fn extreme_input_is_no_panic() {
        let far = clock("weeks since -9223372036854775807-01-01", "julian");
        for clock in [far, Clock::of_numpy("<M8[4294967295Y]").unwrap()] {
            for value in [Scalar::Int(i128::MIN), f64::MAX.into(), f64::NAN.into(), 1e35.into(), Scalar::NaT] {
                assert_eq!(clock.instant(value), None);
            }
            for instant in [i128::MIN, i128::MAX] {
                assert!(!clock.format(instant).is_empty() && clock.exact_value(instant, DataType::Int64).is_none());
            }
            for text in ["", "-", "é", "2020-", "2020-13", "2020-01-01T24", "2020-01-01T00000000", "2020-1-1 1:2:3:4"]
            {
                assert!(clock.period(text).is_err(), "{text}");
            }
        }
    }
}
