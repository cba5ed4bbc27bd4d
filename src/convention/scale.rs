//! How the cells of a coordinate read: as numbers or as dates.

use super::{Clock, Instant, Packing, Variable};
use crate::element::{Bits, Class, DataType, EmptyRule, Judge, Masking, Scalar};
use crate::error::{Result, error};

#[derive(Clone, Debug)]
pub(crate) struct Scale {
    pub name: String,
    pub units: Option<String>,
    pub calendar: Option<String>,
    pub is_longitude: bool,
    judge: Judge,
    markers: Vec<Bits>,
    packing: Option<Packing>,
    clock: Option<Clock>,
}

impl Scale {
    pub fn new(variable: &Variable, masking: &Masking, numpy_type: &str) -> Result<Self> {
        let units = variable.text("units");
        let calendar = variable.text("calendar");
        let mut markers = masking.automatic.clone();
        // A marker of zero is a common default, and zero a common coordinate.
        markers.retain(|&bits| bits != 0);
        // The end that netCDF never wrote is no coordinate, whatever other marker there is.
        markers.extend(masking.data_type.netcdf_marker().filter(|&bits| masking.named_fill == Some(bits)));
        Ok(Self {
            name: variable.name.clone(),
            units: numpy_units(numpy_type).or(units.map(str::to_owned)),
            calendar: calendar.map(str::to_owned),
            is_longitude: is_longitude(variable),
            judge: masking.judge(EmptyRule::Nan)?,
            markers,
            packing: variable.packing(),
            clock: Clock::of_numpy(numpy_type).or_else(|| Clock::parse(units?, calendar)),
        })
    }

    pub fn cell_bytes(&self) -> usize {
        self.judge.data_type.size()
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

    pub fn clock(&self) -> Option<Clock> {
        self.clock
    }

    pub fn is_time(&self) -> bool {
        self.clock.is_some()
    }

    /// Its units, if they count from a date and yet give no dates.
    pub(super) fn unread_time_units(&self) -> Option<&str> {
        let counts_since = |units: &&str| units.split_whitespace().any(|word| word.eq_ignore_ascii_case("since"));
        self.units.as_deref().filter(|_| !self.is_time()).filter(counts_since)
    }

    /// The packing of a float that is no time. Its values may miss a round number by the rounding of the scale.
    pub(super) fn float_packing(&self) -> Option<Packing> {
        self.packing.filter(|_| !self.is_time() && self.judge.data_type.class() == Class::Float)
    }

    /// The type that a value has once it is unpacked.
    pub fn value_type(&self) -> DataType {
        if self.packing.is_some() { DataType::Float64 } else { self.judge.data_type }
    }

    pub fn instant(&self, value: Scalar) -> Option<Instant> {
        self.clock?.likely_instant(value, self.value_type())
    }

    /// A date, or a number with no more digits than its type has.
    pub fn say(&self, value: Scalar) -> String {
        match (self.clock, self.instant(value)) {
            (Some(clock), Some(instant)) => clock.format(instant),
            _ if self.packing.is_some() => value.unpacked_text(self.judge.data_type),
            _ => value.text_as(self.judge.data_type),
        }
    }

    /// What is compared: the instant of a time, or else the number.
    pub fn key(&self, value: Scalar) -> Scalar {
        if self.is_time() { self.instant(value).map_or(Scalar::NaT, Scalar::Int) } else { value }
    }

    /// False beside a missing value.
    pub fn rises(&self, before: Scalar, after: Scalar) -> bool {
        self.key(after).compare(self.key(before)) == Some(std::cmp::Ordering::Greater)
    }

    /// The instant that a float cell would read as, had it been written for this one.
    fn as_stored(&self, clock: Clock, instant: Instant) -> Option<Instant> {
        let data_type = Some(self.value_type()).filter(|data_type| data_type.class() == Class::Float)?;
        let bits = Scalar::Float(clock.count_at(instant)?).to_bits(data_type)?;
        self.instant(Scalar::from_bits(bits, data_type))
    }

    /// The least and the greatest key that a text covers.
    pub(super) fn covered_by(&self, text: &str) -> Result<[Scalar; 2]> {
        if let Some(clock) = self.clock {
            let period = clock.period(text)?;
            let start = self.as_stored(clock, period.start).unwrap_or(period.start);
            let end = self.as_stored(clock, period.end).unwrap_or(period.end);
            return Ok([start, start.max(end - 1)].map(Scalar::Int));
        }
        let number: Scalar = text.parse().map_err(|_| match self.unread_time_units() {
            Some(units) => error!(
                InvalidArgument,
                "{text:?} is not a number, and the units {units:?} give no dates in the calendar {:?}",
                self.calendar_name()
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

    pub(super) fn calendar_name(&self) -> &str {
        self.calendar.as_deref().unwrap_or("standard")
    }
}

/// By CF's units or standard name, or by the usual names where the units say no more than degrees.
fn is_longitude(variable: &Variable) -> bool {
    let units = variable.text("units").unwrap_or_default().to_ascii_lowercase();
    let direction = units.trim_start_matches("degrees").trim_start_matches("degree").trim_start_matches(['_', ' ']);
    let has_usual_name = ["lon", "longitude"].iter().any(|name| variable.name.eq_ignore_ascii_case(name));
    units.starts_with("degree") && ["east", "e"].contains(&direction)
        || variable.text("standard_name") == Some("longitude")
        || has_usual_name && direction.is_empty()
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
