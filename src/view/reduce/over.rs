//! Along which dimensions to reduce, and into what groups.

use std::str::FromStr;
use std::sync::Arc;

use itertools::Itertools;

use crate::convention::{Clock, Coordinate, Instant, Period};
use crate::error::{Error, Result, bail, error};
use crate::geometry::Grouping;
use crate::limits;

/// Which cells each cell of a reduction stands for.
///
/// It parses from dimensions with commas between them: `time` for the whole of it, `time=4` for four steps at a time,
/// `time=hour`, `day`, `month` or `year` for such periods, and `time=month-of-year` or `day-of-year` for those of all years.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Over(pub(super) Vec<(String, Span)>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Span {
    Whole,
    Steps(u64),
    Period(Period),
    MonthOfYear,
    DayOfYear,
}

const NAMED: [(&str, Span); 6] = [
    ("hour", Span::Period(Period::Hour)),
    ("day", Span::Period(Period::Day)),
    ("month", Span::Period(Period::Month)),
    ("year", Span::Period(Period::Year)),
    ("month-of-year", Span::MonthOfYear),
    ("day-of-year", Span::DayOfYear),
];

impl Span {
    fn parse(text: &str) -> Result<Self> {
        let named = NAMED.iter().find(|(name, _)| *name == text).map(|&(_, span)| span);
        named.or_else(|| text.parse().ok().filter(|&steps| steps > 0).map(Self::Steps)).ok_or_else(|| {
            let names = NAMED.iter().map(|(name, _)| name).join(", ");
            error!(InvalidArgument, "{text:?} is no window: give a number of steps above zero, or one of {names}")
        })
    }

    fn text(self) -> String {
        match self {
            Self::Steps(steps) => steps.to_string(),
            _ => NAMED.iter().find(|(_, span)| *span == self).map_or("", |(name, _)| name).to_owned(),
        }
    }
}

impl FromStr for Over {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut spans = Vec::new();
        for item in text.split(',').map(str::trim) {
            let (name, span) = match item.rsplit_once('=') {
                Some((name, span)) => (name.trim(), Span::parse(span.trim())?),
                None => (item, Span::Whole),
            };
            if name.is_empty() {
                bail!(InvalidArgument, "{item:?} names no dimension: give one as in time, time=4 or time=month");
            }
            if spans.iter().any(|(other, _)| other == name) {
                bail!(InvalidArgument, "the dimension {name:?} is named twice");
            }
            spans.push((name.to_owned(), span));
        }
        Ok(Self(spans))
    }
}

impl std::fmt::Display for Over {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let item = |(name, span): &(String, Span)| {
            if *span == Span::Whole { name.clone() } else { format!("{name}={}", span.text()) }
        };
        write!(f, "{}", self.0.iter().map(item).format(","))
    }
}

/// What becomes of one axis.
#[derive(Clone)]
pub(super) struct Coarse {
    pub grouping: Grouping,
    pub becomes: Becomes,
}

#[derive(Clone)]
pub(super) enum Becomes {
    Nothing,
    /// Each step stands for so many.
    Windows(u64),
    /// `edges` has each one's start, and the end of the last. `time` is the path of the coordinate that they come from.
    Periods {
        time: String,
        clock: Clock,
        edges: Arc<[Instant]>,
    },
    /// Another dimension, with these numbers as its coordinate.
    Cycle {
        time: String,
        name: &'static str,
        numbers: Arc<[u64]>,
    },
}

impl Coarse {
    pub const KEPT: Self = Self::windows(1);

    pub const fn windows(steps: u64) -> Self {
        Self { grouping: Grouping::Windows(steps), becomes: Becomes::Windows(steps) }
    }

    pub fn whole(length: u64) -> Self {
        Self { grouping: Grouping::whole(length), becomes: Becomes::Nothing }
    }

    pub fn is_kept(&self) -> bool {
        self.grouping.is_kept()
    }

    pub fn window(&self) -> Option<u64> {
        if let Becomes::Windows(steps) = self.becomes { Some(steps) } else { None }
    }

    /// For a span of the calendar. `time` is the path of the coordinate.
    pub fn by_dates(span: Span, time: &str, coordinate: &Coordinate, clock: Clock, length: u64) -> Result<Self> {
        let instant = |step: u64| {
            let found = coordinate.scale.instant(coordinate.value(step));
            found.ok_or_else(|| error!(Refused, "step {step} of {time} has no date, so it lies in no period"))
        };
        let instants: Vec<Instant> = (0..length).map(instant).try_collect()?;
        let time = time.to_owned();
        let (name, number_of): (_, fn(&Clock, Instant) -> u64) = match span {
            Span::Period(period) => {
                let edges = edges_of(period, clock, &instants)?;
                let groups = instants.iter().map(|instant| edges.partition_point(|edge| edge <= instant) as u64 - 1);
                let grouping = Grouping::listed(groups, edges.len().saturating_sub(1) as u64);
                return Ok(Self { grouping, becomes: Becomes::Periods { time, clock, edges: edges.into() } });
            }
            Span::MonthOfYear => ("month", Clock::month_of_year),
            _ => ("dayofyear", Clock::day_of_year),
        };
        let of_steps = instants.iter().map(|&instant| number_of(&clock, instant)).collect_vec();
        let numbers: Arc<[u64]> = of_steps.iter().copied().unique().sorted().collect();
        let groups = of_steps.iter().map(|own| numbers.partition_point(|number| number < own) as u64);
        Ok(Self {
            grouping: Grouping::listed(groups, numbers.len() as u64),
            becomes: Becomes::Cycle { time, name, numbers },
        })
    }
}

/// Of the periods from the earliest instant's to the latest's.
fn edges_of(period: Period, clock: Clock, instants: &[Instant]) -> Result<Vec<Instant>> {
    let Some((&earliest, &latest)) = instants.iter().minmax().into_option() else { return Ok(Vec::new()) };
    let period_at = |instant: Instant| {
        clock
            .period_at(period, instant)
            .ok_or_else(|| error!(Refused, "the calendar has no period at {}", clock.format(instant)))
    };
    let first = period_at(earliest)?;
    let about = u64::try_from((latest - earliest) / (first.end - first.start)).unwrap_or(u64::MAX);
    limits::MADE_STEPS.check(about.saturating_sub(instants.len() as u64))?;
    let mut edges = vec![first.start];
    let mut end = first.end;
    while end <= latest {
        edges.push(end);
        end = period_at(end)?.end;
    }
    edges.push(end);
    Ok(edges)
}
