//! From the values of a coordinate to the keys of its steps, and from a key back to words.

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;

use super::Inputs;
use super::keys::{Key, Keys};
use crate::convention::{Clock, Rounding, Scale};
use crate::element::{Class, DataType, Scalar};
use crate::engine::coordinates::{CoordinateReader, scale};
use crate::error::{Result, error};
use crate::geometry::Region;
use crate::limits;
use crate::source::Source;

/// About what a step that is known by its name takes.
const NAME_BYTES: u64 = 192;

/// What the keys of a coordinate stand for.
pub(super) enum Reading {
    /// Instants.
    Times(Clock),
    Integers,
    /// The bits of a float64, in an order that is its own.
    Floats(Box<Scale>),
    /// The negatives of the keys of numbers that fall in every input, as the rows of an image do.
    Falling(Box<Self>),
    /// Positions in this list.
    Names(Vec<String>),
}

/// How the floats of a time are read when steps are placed.
pub(super) fn rounding_of(inputs: &Inputs<'_>) -> Rounding {
    inputs.options.step.map_or(Rounding::Likely, |step| Rounding::ForStep(step.as_nanos() as i128))
}

impl Reading {
    /// With the keys of each of `inputs`, which have the coordinate.
    pub fn of(inputs: &Inputs<'_>, path: &str) -> Result<(Self, Vec<Keys>)> {
        if !inputs.variables(path)[0].is_numeric() {
            return Self::of_text(inputs, path);
        }
        let sources = inputs.sources(path)?;
        limits::COORDINATE_VALUES.check(sources.iter().map(|source| source.chunks.cells()).sum())?;
        let first = scale(&*sources[0])?;
        let has_floats =
            |source: &Arc<dyn Source>| source.data_type.class() == Class::Float || source.variable.packing().is_some();
        let reading = match first.clock() {
            Some(clock) => Self::Times(clock),
            None if sources.iter().any(has_floats) => Self::Floats(Box::new(first)),
            None => Self::Integers,
        };
        let bytes = sources.iter().map(|source| source.working_bytes()).max().unwrap_or(0);
        let mut keys = inputs.each(bytes, |position| reading.keys_of(inputs, &sources[position]))?;
        let falls = keys.iter().any(|own| own.len() > 1) && keys.iter().all(Keys::fall);
        if !falls || matches!(reading, Self::Times(_)) {
            return Ok((reading, keys));
        }
        for own in &mut keys {
            own.negate();
        }
        Ok((Self::Falling(Box::new(reading)), keys))
    }

    /// Names keep the order in which they first come. Only where every input is sorted, the join is too.
    fn of_text(inputs: &Inputs<'_>, path: &str) -> Result<(Self, Vec<Keys>)> {
        let variables = inputs.variables(path);
        let count = limits::TEXT_CELLS_AT_ONCE.check(variables.iter().map(|variable| variable.shape[0]).sum())?;
        inputs.job.hold(count * NAME_BYTES)?;
        let lists = inputs.each(0, |position| {
            let text = inputs.datasets[position].format.text(variables[position])?;
            let cells = text.read(&Region::whole(&variables[position].shape))?;
            let kind = &text.description().kind;
            Ok(cells.cells().map(|cell| String::from_utf8_lossy(&kind.as_utf8(cell)).into_owned()).collect_vec())
        })?;
        let mut names = lists.iter().flatten().unique().cloned().collect_vec();
        let is_sorted = |list: &Vec<String>| list.is_sorted_by(|a, b| alphanumeric_sort::compare_str(a, b).is_le());
        if !inputs.grows() && lists.iter().all(is_sorted) {
            alphanumeric_sort::sort_str_slice(&mut names);
        }
        let key_of: HashMap<&String, Key> = names.iter().zip(0..).collect();
        let mut all_keys = Vec::new();
        for list in &lists {
            let mut keys = Keys::default();
            for name in list {
                keys.push(inputs.job, key_of[name])?;
            }
            all_keys.push(keys);
        }
        Ok((Self::Names(names), all_keys))
    }

    fn keys_of(&self, inputs: &Inputs<'_>, source: &Arc<dyn Source>) -> Result<Keys> {
        let mut reader = CoordinateReader::in_order(inputs.job, source)?;
        let rounding = rounding_of(inputs);
        let mut keys = Keys::default();
        for index in 0..source.shape()[0] {
            let value = reader.value(index)?;
            let key = match reader.scale.clock() {
                Some(clock) => rounding.instant(clock, value, reader.scale.value_type()),
                None => self.key(value),
            };
            let has_no_place = || error!(InvalidMetadata, "its step {index} has no value, and so no place");
            keys.push(inputs.job, key.ok_or_else(has_no_place)?)?;
        }
        Ok(keys)
    }

    fn key(&self, value: Scalar) -> Option<Key> {
        match (self, value) {
            (Self::Times(_) | Self::Integers, Scalar::Int(key)) => Some(key),
            _ if value.as_f64().is_nan() => None,
            // Adding zero makes -0 the same as 0.
            _ => DataType::Float64.sort_key((value.as_f64() + 0.0).to_bits().into()).map(Key::from),
        }
    }

    /// A date, a number or a name.
    pub fn say(&self, key: Key) -> String {
        match self {
            Self::Times(clock) => clock.format(key),
            Self::Integers => key.to_string(),
            Self::Falling(rising) => rising.say(-key),
            Self::Names(names) => format!("{:?}", names[key as usize]),
            Self::Floats(scale) => {
                scale.say(Scalar::from_bits(DataType::Float64.bits_of_key(key as u64), DataType::Float64))
            }
        }
    }
}
