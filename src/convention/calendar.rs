//! The CF calendars: which dates they have, and the number of each day.

use std::fmt;

use chrono::{Datelike, NaiveDate};

/// Days count from 1970-01-01. For the three real calendars that is the Gregorian date, so they share their numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Calendar {
    /// Julian up to 1582-10-04, and Gregorian from the next day, 1582-10-15.
    Standard,
    ProlepticGregorian,
    /// Gregorian dates of atomic time, which has no leap seconds. Those of `utc` are not known here.
    Tai,
    Julian,
    NoLeap,
    AllLeap,
    Days360,
}

/// As it is written: in a calendar without a year 0, the year before 1 is -1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Date {
    pub year: i128,
    pub month: u32,
    pub day: u32,
}

/// The number of 1582-10-15.
pub(super) const FIRST_GREGORIAN_DAY: i128 = -141_427;
const FIRST_GREGORIAN_DATE: Date = Date { year: 1582, month: 10, day: 15 };
/// Days from 0000-01-01 to the day that has the number 0.
const GREGORIAN_ORIGIN: i128 = 719_528;
const JULIAN_ORIGIN: i128 = 719_530;
/// The Gregorian calendar repeats after 400 years, which carries chrono past its own range.
const DAYS_IN_400_YEARS: i128 = 146_097;
/// chrono gives 0001-01-01 the number 1, and the year before it has 366 days.
const CHRONO_ORIGIN: i32 = 365;

impl Calendar {
    pub fn parse(name: &str) -> Option<Self> {
        Some(match name.trim().to_ascii_lowercase().as_str() {
            "" | "standard" | "gregorian" => Self::Standard,
            "proleptic_gregorian" => Self::ProlepticGregorian,
            "tai" => Self::Tai,
            "julian" => Self::Julian,
            "noleap" | "no_leap" | "365_day" => Self::NoLeap,
            "all_leap" | "366_day" => Self::AllLeap,
            "360_day" => Self::Days360,
            _ => return None,
        })
    }

    fn has_year_zero(self) -> bool {
        !matches!(self, Self::Standard | Self::Julian)
    }

    /// The number of a day, if this calendar has that date.
    pub fn day_of(self, date: Date) -> Option<i128> {
        let Date { year, month, day } = date;
        if !(1..=12).contains(&month) || !(1..=31).contains(&day) || i64::try_from(year).is_err() {
            return None;
        }
        let year = year + i128::from(year < 0 && !self.has_year_zero());
        let number = match self {
            Self::Standard if date >= FIRST_GREGORIAN_DATE => gregorian_day(year, month, day)?,
            Self::ProlepticGregorian | Self::Tai => gregorian_day(year, month, day)?,
            Self::Standard | Self::Julian => {
                let leap_days = (year + 3).div_euclid(4);
                365 * year + leap_days + day_in_year(month, day, year % 4 == 0)? - JULIAN_ORIGIN
            }
            Self::NoLeap => 365 * (year - 1970) + day_in_year(month, day, false)?,
            Self::AllLeap => 366 * (year - 1970) + day_in_year(month, day, true)?,
            Self::Days360 => 360 * (year - 1970) + i128::from(30 * (month - 1) + day - 1),
        };
        // A year 0, a day of the reform's gap and a 31st of 30 all come back as another date.
        (self.date_of(number) == date).then_some(number)
    }

    /// The date of the day that holds any instant.
    pub fn date_of(self, number: i128) -> Date {
        let in_years_of = |days: i128| (1970 + number.div_euclid(days), number.rem_euclid(days));
        let date = match self {
            Self::Standard if number >= FIRST_GREGORIAN_DAY => gregorian_date(number),
            Self::ProlepticGregorian | Self::Tai => gregorian_date(number),
            Self::Standard | Self::Julian => {
                let days = number + JULIAN_ORIGIN;
                // Four Julian years run as the Gregorian years 0 to 3 do.
                let date = chrono_date(days.rem_euclid(1461));
                Date { year: 4 * days.div_euclid(1461) + date.year, ..date }
            }
            Self::NoLeap => {
                let (year, day) = in_years_of(365);
                Date { year, ..chrono_date(366 + day) }
            }
            Self::AllLeap => {
                let (year, day) = in_years_of(366);
                Date { year, ..chrono_date(day) }
            }
            Self::Days360 => {
                let (year, day) = in_years_of(360);
                Date { year, month: day as u32 / 30 + 1, day: day as u32 % 30 + 1 }
            }
        };
        Date { year: date.year - i128::from(date.year <= 0 && !self.has_year_zero()), ..date }
    }

    /// The first day of the month after that of `date`.
    pub fn next_month(self, date: Date) -> Date {
        match date {
            Date { year: -1, month: 12, .. } if !self.has_year_zero() => Date { year: 1, month: 1, day: 1 },
            Date { year, month: 12, .. } => Date { year: year + 1, month: 1, day: 1 },
            Date { year, month, .. } => Date { year, month: month + 1, day: 1 },
        }
    }
}

/// Counted from 0.
fn day_in_year(month: u32, day: u32, is_leap: bool) -> Option<i128> {
    Some(NaiveDate::from_ymd_opt(if is_leap { 0 } else { 1 }, month, day)?.ordinal0().into())
}

fn gregorian_day(year: i128, month: u32, day: u32) -> Option<i128> {
    let in_cycle = NaiveDate::from_ymd_opt(year.rem_euclid(400) as i32, month, day)?.num_days_from_ce() + CHRONO_ORIGIN;
    Some(year.div_euclid(400) * DAYS_IN_400_YEARS + i128::from(in_cycle) - GREGORIAN_ORIGIN)
}

fn gregorian_date(number: i128) -> Date {
    let days = number + GREGORIAN_ORIGIN;
    let date = chrono_date(days.rem_euclid(DAYS_IN_400_YEARS));
    Date { year: 400 * days.div_euclid(DAYS_IN_400_YEARS) + date.year, ..date }
}

/// The Gregorian date that is so many days, under 400 years, after 0000-01-01.
fn chrono_date(days: i128) -> Date {
    let date = NaiveDate::from_num_days_from_ce_opt(days as i32 - CHRONO_ORIGIN).unwrap_or_default();
    Date { year: date.year().into(), month: date.month(), day: date.day() }
}

impl fmt::Display for Calendar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Standard => "standard",
            Self::ProlepticGregorian => "proleptic_gregorian",
            Self::Tai => "tai",
            Self::Julian => "julian",
            Self::NoLeap => "noleap",
            Self::AllLeap => "all_leap",
            Self::Days360 => "360_day",
        })
    }
}

impl fmt::Display for Date {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.year < 0 { "-" } else { "" };
        write!(f, "{sign}{:04}-{:02}-{:02}", self.year.unsigned_abs(), self.month, self.day)
    }
}

#[cfg(test)]
mod tests {
    use super::Calendar::*;
    use super::*;

    #[test]
    fn every_day_has_one_date_and_dates_rise() {
        for calendar in [Standard, ProlepticGregorian, Julian, NoLeap, AllLeap, Days360] {
            for around in [0, FIRST_GREGORIAN_DAY, -GREGORIAN_ORIGIN, -360 * 1970, -1 << 60, 1 << 60] {
                for number in around - 2000..around + 2000 {
                    let date = calendar.date_of(number);
                    assert_eq!(calendar.day_of(date), Some(number), "{calendar} {date}");
                    assert!(date < calendar.date_of(number + 1));
                }
            }
        }
    }

    #[test]
    fn the_real_calendars_share_their_days() {
        let dates = |number| [Standard, ProlepticGregorian, Julian].map(|it| it.date_of(number).to_string());
        assert_eq!(dates(0), ["1970-01-01", "1970-01-01", "1969-12-19"]);
        assert_eq!(dates(FIRST_GREGORIAN_DAY), ["1582-10-15", "1582-10-15", "1582-10-05"]);
        assert_eq!(dates(FIRST_GREGORIAN_DAY - 1), ["1582-10-04", "1582-10-14", "1582-10-04"]);
    }
}
