//! Finding the indices of coordinate values, without holding them all.

use std::cmp::Ordering;
use std::ops::Range;

use itertools::Itertools;

use super::Scale;
use crate::element::Scalar;
use crate::error::{Reason, Result, bail, error};

const FULL_CIRCLE: f64 = 360.0;

/// Gives the unpacked value at an index. Asking in order is cheap.
pub(crate) type Values<'a> = &'a mut dyn FnMut(u64) -> Result<Scalar>;

/// A coordinate that is known to rise or to fall.
pub(crate) struct Search<'a> {
    scale: &'a Scale,
    values: Values<'a>,
    /// An axis that was laid out in advance is missing at its ends, where nothing has been written yet.
    present: Range<u64>,
    rises: bool,
}

/// The keys to look for. Both ends are included, and `None` is open.
struct Bounds {
    low: Option<Scalar>,
    high: Option<Scalar>,
    /// Whether they were given from high to low.
    is_reversed: bool,
}

/// How often a coordinate goes one way, and where it first does.
#[derive(Default)]
struct Trend {
    count: u64,
    first: Option<u64>,
}

impl Trend {
    fn add(&mut self, index: u64) {
        self.count += 1;
        self.first.get_or_insert(index);
    }
}

impl<'a> Search<'a> {
    /// Goes through all the values once.
    pub fn new(scale: &'a Scale, length: u64, values: Values<'a>) -> Result<Self> {
        let mut present: Option<Range<u64>> = None;
        let mut previous = Scalar::NaT;
        let [mut rises, mut falls, mut holes] = <[Trend; 3]>::default();
        for index in 0..length {
            let key = scale.key(values(index)?);
            if key.as_f64().is_nan() {
                continue;
            }
            let present = present.get_or_insert(index..index);
            match key.compare(previous) {
                _ if present.end < index => holes.add(present.end),
                Some(Ordering::Greater) => rises.add(index),
                Some(Ordering::Less) => falls.add(index),
                _ => {}
            }
            present.end = index + 1;
            previous = key;
        }
        let Some(present) = present else { bail!(InvalidArgument, "{} has no values", scale.name) };
        let mut search = Self { scale, values, present, rises: rises.count >= falls.count };
        let against = if search.rises { falls.first } else { rises.first };
        if let Some(index) = against.into_iter().chain(holes.first).min() {
            let before = search.say(index - 1)?;
            let after = search.say(index)?;
            let name = &scale.name;
            let error =
                error!(InvalidArgument, "{name} neither rises nor falls: {after} follows {before} at index {index}");
            return Err(error.suggest("isel", Some("..."), "selects by index"));
        }
        Ok(search)
    }

    fn say(&mut self, index: u64) -> Result<String> {
        Ok(self.scale.say((self.values)(index)?))
    }

    fn extent(&mut self) -> Result<String> {
        let first = self.say(self.present.start)?;
        let last = self.say(self.present.end - 1)?;
        Ok(format!("{} runs from {first} to {last}", self.scale.name))
    }

    fn len(&self) -> u64 {
        self.present.end - self.present.start
    }

    /// A rank counts the values from the least up.
    fn index_of(&self, rank: u64) -> u64 {
        if self.rises { self.present.start + rank } else { self.present.end - 1 - rank }
    }

    fn key_of(&mut self, rank: u64) -> Result<Scalar> {
        let index = self.index_of(rank);
        Ok(self.scale.key((self.values)(index)?))
    }

    /// How many values compare with `key` in a way that passes `test`, which the least ones do.
    fn count(&mut self, key: Scalar, test: fn(Ordering) -> bool) -> Result<u64> {
        let mut open = 0..self.len();
        while !open.is_empty() {
            let middle = u64::midpoint(open.start, open.end);
            if self.key_of(middle)?.compare(key).is_some_and(test) {
                open.start = middle + 1;
            } else {
                open.end = middle;
            }
        }
        Ok(open.start)
    }

    /// The value of a packed float that a number misses only by rounding, and by far less than it misses any other.
    fn snap(&mut self, number: Scalar) -> Result<Scalar> {
        let Some(packing) = self.scale.float_packing() else { return Ok(number) };
        let rank = self.count(number, Ordering::is_lt)?;
        let mut near = Vec::new();
        for rank in rank.saturating_sub(2)..self.len().min(rank + 2) {
            near.push(self.key_of(rank)?);
        }
        near.dedup();
        let distance = |value: &Scalar| value.minus(number).abs();
        near.sort_by(|a, b| distance(a).total_cmp(&distance(b)));
        let reach = packing.rounding(number).min(near.get(1).map_or(f64::MAX, distance) / 10.0);
        Ok(if distance(&near[0]) <= reach { near[0] } else { number })
    }

    /// The least and the greatest key that a text covers.
    fn covered_by(&mut self, text: Option<&str>) -> Result<Option<[Scalar; 2]>> {
        match text.map(|text| self.scale.covered_by(text)) {
            None => Ok(None),
            Some(Ok([least, greatest])) => Ok(Some([self.snap(least)?, self.snap(greatest)?])),
            Some(Err(error)) => bail!(InvalidArgument, "{}; {}", error.cause(), self.extent()?),
        }
    }

    fn bounds(&mut self, ends: [Option<&str>; 2]) -> Result<Bounds> {
        let first = self.covered_by(ends[0])?;
        let second = self.covered_by(ends[1])?;
        let (Some(first), Some(second)) = (first, second) else {
            return Ok(Bounds { low: first.map(|keys| keys[0]), high: second.map(|keys| keys[1]), is_reversed: false });
        };
        let is_reversed = first[0].compare(second[0]) == Some(Ordering::Greater);
        let first_ends_last = first[1].compare(second[1]) == Some(Ordering::Greater);
        Ok(Bounds {
            low: Some(if is_reversed { second[0] } else { first[0] }),
            high: Some(if first_ends_last { first[1] } else { second[1] }),
            is_reversed,
        })
    }

    /// The ranks of the values within the bounds.
    fn ranks(&mut self, low: Option<Scalar>, high: Option<Scalar>) -> Result<Range<u64>> {
        if low.iter().chain(&high).any(|bound| bound.as_f64().is_nan()) {
            return Ok(0..0);
        }
        let start = low.map(|low| self.count(low, Ordering::is_lt)).transpose()?;
        let end = high.map(|high| self.count(high, Ordering::is_le)).transpose()?;
        Ok(start.unwrap_or(0)..end.unwrap_or(self.len()))
    }

    fn indices(&self, ranks: &Range<u64>) -> Range<u64> {
        let first = self.index_of(ranks.start);
        let last = self.index_of(ranks.end - 1);
        first.min(last)..first.max(last) + 1
    }

    /// The values from one text to another, both included and in either order. An open end is by value.
    pub fn find(&mut self, ends: [Option<&str>; 2]) -> Result<Range<u64>> {
        let bounds = self.bounds(ends)?;
        let ranks = self.ranks(bounds.low, bounds.high)?;
        let asked =
            format!("{}={}", self.scale.name, ends.iter().map(|end| end.unwrap_or_default()).dedup().join(".."));
        self.require_one_meaning(ends, &bounds, &ranks).map_err(|error| error.during(&asked))?;
        if ranks.is_empty() {
            let nearest = self.nearest(&bounds, ranks.start)?;
            let extent = self.extent()?;
            let error =
                error!(InvalidArgument, "{asked} selects nothing: {extent}, and the nearest value is {nearest}");
            return Err(error.because(Reason::NoValueSelected));
        }
        Ok(self.indices(&ranks))
    }

    /// The value beside bounds that hold none, and that lie just before `rank`.
    fn nearest(&mut self, bounds: &Bounds, rank: u64) -> Result<String> {
        let mut candidates = Vec::new();
        for rank in rank.saturating_sub(1)..self.len().min(rank + 1) {
            let key = self.key_of(rank)?;
            let distances = bounds.low.iter().chain(&bounds.high).map(|&bound| key.minus(bound).abs());
            candidates.push((distances.fold(f64::MAX, f64::min), self.index_of(rank)));
        }
        candidates.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        self.say(candidates[0].1)
    }

    /// Whether it is a longitude that goes all the way round.
    fn is_global(&mut self) -> Result<bool> {
        if !self.scale.is_longitude || self.len() < 2 {
            return Ok(false);
        }
        let span = self.key_of(self.len() - 1)?.minus(self.key_of(0)?);
        let step = span / (self.len() - 1) as f64;
        Ok(span + 1.5 * step >= FULL_CIRCLE)
    }

    fn require_one_meaning(&mut self, ends: [Option<&str>; 2], bounds: &Bounds, ranks: &Range<u64>) -> Result<()> {
        let is_like_a_year = |text: &&str| text.len() == 4 && text.bytes().all(|byte| byte.is_ascii_digit());
        if let (Some(units), Some(year)) =
            (self.scale.unread_time_units(), ends.into_iter().flatten().find(is_like_a_year))
        {
            let calendar = self.scale.calendar_name();
            let as_number =
                |end: Option<&str>| end.map(|end| if is_like_a_year(&end) { format!("{end}.0") } else { end.into() });
            let [low, high] = ends.map(|end| as_number(end).unwrap_or_default());
            let numbers = if low == high { low } else { format!("{low}..{high}") };
            bail!(
                InvalidArgument,
                "the units {units:?} give no dates in the calendar {calendar:?}, so {year} cannot be a year; \
                 for the stored number, write {numbers}"
            );
        }
        let (Some(low), Some(high)) = (bounds.low, bounds.high) else { return Ok(()) };
        if !self.is_global()? {
            return Ok(());
        }
        let [low, high] = [low, high].map(Scalar::as_f64);
        if bounds.is_reversed && high - low > FULL_CIRCLE / 2.0 {
            let [west, east] = ends.map(Option::unwrap_or_default);
            let past_the_seam = east.parse().unwrap_or(low) + FULL_CIRCLE;
            bail!(
                InvalidArgument,
                "this may mean two things; write {east}..{west} for the long way round, or {west}..{past_the_seam} for the short one"
            );
        }
        for turn in [-FULL_CIRCLE, FULL_CIRCLE] {
            let beyond = self.ranks(Some(Scalar::Float(low + turn)), Some(Scalar::Float(high + turn)))?;
            if !beyond.is_empty() && (beyond.start < ranks.start || beyond.end > ranks.end) {
                bail!(
                    InvalidArgument,
                    "this reaches past the seam, which cannot be crossed here; give each side on its own: {}",
                    self.extent()?
                );
            }
        }
        Ok(())
    }
}
