//! The values along a dimension: finding some by number or by date, and saying them.

use std::cmp::Ordering;
use std::ops::Range;

use itertools::Itertools;

use super::{Clock, Packing, Variable};
use crate::element::{Bits, Class, DataType, EmptyRule, Judge, Masking, Scalar};
use crate::error::{Result, bail, error};

/// A step this many times the usual one is a jump.
const JUMP: f64 = 1.5;

/// How the cells of a coordinate array read.
#[derive(Clone, Debug)]
pub(crate) struct Scale {
    pub name: String,
    pub units: Option<String>,
    pub calendar: Option<String>,
    judge: Judge,
    markers: Vec<Bits>,
    packing: Option<Packing>,
    clock: Option<Clock>,
}

impl Scale {
    pub fn new(variable: &Variable, masking: &Masking, numpy_type: &str) -> Result<Self> {
        let (units, calendar) = (variable.text("units"), variable.text("calendar"));
        Ok(Self {
            name: variable.name.clone(),
            units: numpy_units(numpy_type).or(units.map(str::to_owned)),
            calendar: calendar.map(str::to_owned),
            judge: masking.judge(EmptyRule::Nan)?,
            // A marker of zero is a common default, and zero a common coordinate.
            markers: masking.masked.iter().copied().filter(|&bits| bits != 0).collect(),
            packing: variable.packing(),
            clock: Clock::of_numpy(numpy_type).or_else(|| Clock::parse(units?, calendar)),
        })
    }

    /// A cell, unpacked.
    pub fn value(&self, cell: &[u8]) -> Scalar {
        let bits = DataType::bits_in(cell);
        if self.markers.contains(&bits) {
            return if self.is_time() { Scalar::NaT } else { Scalar::Float(f64::NAN) };
        }
        let stored = self.judge.value(bits);
        self.packing.map_or(stored, |packing| packing.unpack(stored))
    }

    pub fn is_time(&self) -> bool {
        self.clock.is_some()
    }

    /// A date, or a number with no more digits than its type has.
    pub fn say(&self, value: Scalar) -> String {
        match self.clock.and_then(|clock| Some(clock.format(clock.instant(value)?))) {
            Some(date) => date,
            None if self.packing.is_some() => value.unpacked_text(self.judge.data_type),
            None => value.text_as(self.judge.data_type),
        }
    }

    /// What is compared: the instant of a time, or else the number.
    fn key(&self, value: Scalar) -> Scalar {
        self.clock.map_or(value, |clock| clock.instant(value).map_or(Scalar::NaT, Scalar::Int))
    }

    /// The least and the greatest key that a text covers.
    fn covered_by(&self, text: &str) -> Result<[Scalar; 2]> {
        if let Some(clock) = self.clock {
            return clock.period(text).map(|period| [period.start, period.end - 1].map(Scalar::Int));
        }
        let number: Scalar =
            text.parse().map_err(|_| match self.units.as_ref().filter(|units| units.contains("since")) {
                Some(units) => error!(
                    InvalidArgument,
                    "{text:?} is not a number, and the units {units:?} give no dates in the calendar {:?}",
                    self.calendar.as_deref().unwrap_or("standard")
                ),
                None => error!(InvalidArgument, "{text:?} is not a number"),
            })?;
        let data_type = self.judge.data_type;
        let own = match (self.packing, data_type.class()) {
            (Some(packing), _) => packing.snap(number, data_type),
            (None, Class::Float) => number.to_bits(data_type).map_or(number, |bits| Scalar::from_bits(bits, data_type)),
            (None, _) => number,
        };
        Ok([own; 2])
    }
}

/// The unit of a NumPy time, in CF's words.
fn numpy_units(numpy_type: &str) -> Option<String> {
    let unit = match numpy_type.split(['[', ']']).nth(1)? {
        "D" => "days",
        "h" => "hours",
        "m" => "minutes",
        "s" => "seconds",
        "ms" => "milliseconds",
        "us" => "microseconds",
        "ns" => "nanoseconds",
        other => other,
    };
    Some(if numpy_type.contains("M8") { format!("{unit} since 1970-01-01") } else { unit.to_owned() })
}

fn order(a: Scalar, b: Scalar) -> Option<Ordering> {
    match (a, b) {
        (Scalar::Int(a), Scalar::Int(b)) => Some(a.cmp(&b)),
        _ => a.as_f64().partial_cmp(&b.as_f64()),
    }
}

/// Exact for integers, which may be too large for a float to tell apart.
fn difference(a: Scalar, b: Scalar) -> f64 {
    match (a, b) {
        (Scalar::Int(a), Scalar::Int(b)) => (a - b) as f64,
        _ => a.as_f64() - b.as_f64(),
    }
}

/// All cells of a coordinate array.
#[derive(Debug)]
pub(crate) struct Coordinate {
    pub scale: Scale,
    pub cells: Vec<u8>,
}

impl Coordinate {
    fn len(&self) -> u64 {
        (self.cells.len() / self.scale.judge.data_type.size()) as u64
    }

    pub fn value(&self, index: u64) -> Scalar {
        let size = self.scale.judge.data_type.size();
        self.scale.value(&self.cells[index as usize * size..][..size])
    }

    pub fn say(&self, index: u64) -> String {
        self.scale.say(self.value(index))
    }

    fn key(&self, index: u64) -> Scalar {
        self.scale.key(self.value(index))
    }

    /// The first index whose value is not above the one before it.
    pub fn first_not_rising(&self) -> Option<u64> {
        (1..self.len()).find(|&index| order(self.key(index), self.key(index - 1)) != Some(Ordering::Greater))
    }

    /// The value of a packed float that a number misses only by rounding, and by far less than it misses any other.
    fn snap(&self, number: Scalar, present: Range<u64>) -> Scalar {
        let is_packed_float = !self.scale.is_time() && self.scale.judge.data_type.class() == Class::Float;
        let Some(packing) = self.scale.packing.filter(|_| is_packed_float) else { return number };
        let values = present.map(|index| self.value(index).as_f64()).dedup();
        let distance = |value: f64| (value - number.as_f64()).abs();
        let mut closest = values.k_smallest_by(2, |&a, &b| distance(a).total_cmp(&distance(b)));
        let (nearest, next) = (closest.next(), closest.next().map_or(f64::MAX, distance));
        nearest.filter(|&it| distance(it) <= packing.rounding(number).min(next / 10.0)).map_or(number, Scalar::Float)
    }

    /// The indices of the values from one text to another, both included and in either order. An open end is by value.
    pub fn find(&self, ends: [Option<&str>; 2]) -> Result<Range<u64>> {
        let name = &self.scale.name;
        // An axis that was laid out in advance is missing where nothing has been written yet.
        let has_value = |&index: &u64| !self.key(index).as_f64().is_nan();
        let Some((start, last)) = (0..self.len()).find(has_value).zip((0..self.len()).rfind(has_value)) else {
            bail!(InvalidArgument, "{name} has no values")
        };
        let present = || start..last + 1;
        let extent = format!("{name} runs from {} to {}", self.say(start), self.say(last));
        let against = order(self.key(start), self.key(last)).unwrap_or(Ordering::Equal).then(Ordering::Less).reverse();
        let is_astray = |&index: &u64| order(self.key(index - 1), self.key(index)).is_none_or(|step| step == against);
        if let Some(index) = present().skip(1).find(is_astray) {
            let (before, after) = (self.say(index - 1), self.say(index));
            let error =
                error!(InvalidArgument, "{name} neither rises nor falls: {after} follows {before} at index {index}");
            return Err(error.suggest("isel", Some("..."), "selects by index"));
        }

        let covered = |text| self.scale.covered_by(text).map(|keys| keys.map(|key| self.snap(key, present())));
        let [first, second] = ends.map(|text| text.map(covered).transpose());
        let unreadable = |error: crate::Error| error!(InvalidArgument, "{}; {extent}", error.cause());
        let (low, high) = match (first.map_err(unreadable)?, second.map_err(unreadable)?) {
            (Some(a), Some(b)) => {
                let pick = |a, b, wanted| if order(a, b) == Some(wanted) { a } else { b };
                (Some(pick(a[0], b[0], Ordering::Less)), Some(pick(a[1], b[1], Ordering::Greater)))
            }
            (low, high) => (low.map(|covered| covered[0]), high.map(|covered| covered[1])),
        };
        let is_inside = |&index: &u64| {
            let is = |bound: Option<Scalar>, test: fn(Ordering) -> bool| {
                bound.is_none_or(|it| order(self.key(index), it).is_some_and(test))
            };
            is(low, Ordering::is_ge) && is(high, Ordering::is_le)
        };
        if let (Some(start), Some(end)) = (present().find(is_inside), present().rfind(is_inside)) {
            return Ok(start..end + 1);
        }
        let distance = |&index: &u64| {
            low.into_iter().chain(high).map(|it| difference(self.key(index), it).abs()).fold(f64::MAX, f64::min)
        };
        let nearest = present().min_by(|a, b| distance(a).total_cmp(&distance(b))).unwrap_or(start);
        let asked = ends.iter().map(|end| end.unwrap_or_default()).dedup().join("..");
        bail!(
            InvalidArgument,
            "{name}={asked} selects nothing: {extent}, and the nearest value is {}",
            self.say(nearest)
        )
    }

    /// The steps within `range` that lie well over the usual distance after the one before.
    pub fn jumps(&self, range: &Range<u64>) -> Vec<u64> {
        let step = |index: u64| difference(self.value(index), self.value(index - 1));
        let later = range.start + 1..range.end;
        let steps = later.clone().map(step).filter(|step| !step.is_nan()).sorted_by(f64::total_cmp).collect_vec();
        let Some(upper) = steps.get(steps.len() / 2) else { return Vec::new() };
        let median = f64::midpoint(steps[(steps.len() - 1) / 2], *upper);
        later.filter(|&index| median != 0.0 && step(index) / median > JUMP).collect()
    }
}
