//! From the values of a coordinate to the keys of its steps, and from a key back to words.

use std::sync::Arc;

use super::Inputs;
use super::keys::{Key, Keys};
use crate::convention::{Clock, Scale};
use crate::element::{Class, DataType, Scalar};
use crate::engine::coordinates::{CoordinateReader, scale};
use crate::error::{Result, error};
use crate::limits;
use crate::source::Source;

/// What the keys of a coordinate stand for.
pub(super) enum Reading {
    /// Instants.
    Times(Clock),
    Integers,
    /// The bits of a float64, in an order that is its own.
    Floats(Box<Scale>),
}

impl Reading {
    /// With the keys of each of `inputs`, which have the coordinate.
    pub fn of(inputs: &Inputs<'_>, path: &str) -> Result<(Self, Vec<Keys>)> {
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
        let keys = inputs.each(bytes, |position| reading.keys_of(inputs, &sources[position]))?;
        Ok((reading, keys))
    }

    fn keys_of(&self, inputs: &Inputs<'_>, source: &Arc<dyn Source>) -> Result<Keys> {
        let mut reader = CoordinateReader::in_order(inputs.job, source)?;
        let mut keys = Keys::default();
        for index in 0..source.shape()[0] {
            let value = reader.value(index)?;
            let key = self.key(reader.scale.key(value));
            keys.push(
                inputs.job,
                key.ok_or_else(|| error!(Refused, "its step {index} has no value, and so no place"))?,
            )?;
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

    /// A date, or a number.
    pub fn say(&self, key: Key) -> String {
        match self {
            Self::Times(clock) => clock.format(key),
            Self::Integers => key.to_string(),
            Self::Floats(scale) => {
                scale.say(Scalar::from_bits(DataType::Float64.bits_of_key(key as u64), DataType::Float64))
            }
        }
    }
}
