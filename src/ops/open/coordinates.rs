//! The values along the axes of an open array.

use super::OpenArray;
use crate::convention::{Coordinate, Variable};
use crate::element::{DataType, Scalar};
use crate::engine::coordinates;
use crate::engine::job::{Hooks, Job};
use crate::error::Result;
use crate::geometry::Region;

/// A 1-D coordinate of an open array, within its selection.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct OpenCoordinate {
    /// That of the dimension, or one that the array lists in its attribute `coordinates`.
    pub name: String,
    /// The axis that it lies along.
    pub axis: usize,
    /// One for each index.
    pub values: AxisValues,
}

/// The values of a coordinate.
#[derive(Clone, Debug, PartialEq)]
pub enum AxisValues {
    /// In physical units, with a type that holds them all. A missing one is NaN.
    Numbers(DataType, Vec<Scalar>),
    /// Nanoseconds from 1970 in the Gregorian calendar. A missing one is `None`.
    Times(Vec<Option<i128>>),
    /// Names, or the dates of another calendar as in ISO 8601.
    Text(Vec<String>),
}

impl OpenArray {
    /// Reads the coordinates of its dimensions, and the other 1-D ones that it lists.
    ///
    /// # Errors
    /// If one cannot be read.
    pub fn coordinates(&self) -> Result<Vec<OpenCoordinate>> {
        self.coordinates_with(&self.hooks)
    }

    pub(crate) fn coordinates_with(&self, hooks: &Hooks) -> Result<Vec<OpenCoordinate>> {
        let job = self.job(hooks);
        let found = self.read_coordinates(&job);
        self.lasting.close_files();
        found
    }

    fn read_coordinates(&self, job: &Job<'_>) -> Result<Vec<OpenCoordinate>> {
        let own = &self.source.variable;
        let listed = self.dataset.named_in(own, "coordinates")?;
        let mut all: Vec<OpenCoordinate> = Vec::new();
        for (axis, range) in self.region.ranges().iter().enumerate() {
            // The store may have grown since, and the coordinate with it.
            let lies_along = |other: &Variable| {
                matches!(other.shape[..], [length] if length >= own.shape[axis])
                    && own.name_of(axis).is_some_and(|name| other.name_of(0) == Some(name))
            };
            let nearest = self.dataset.nearest_coordinate(own, axis)?;
            for variable in nearest.iter().chain(&listed).filter(|variable| lies_along(variable)) {
                if all.iter().all(|known| known.name != variable.name) {
                    let values = self.values_of(job, variable, &Region::new([range.clone()]));
                    let values = values.map_err(|error| error.in_array(&variable.path))?;
                    all.push(OpenCoordinate { name: variable.name.clone(), axis, values });
                }
            }
        }
        Ok(all)
    }

    fn values_of(&self, job: &Job<'_>, variable: &Variable, within: &Region) -> Result<AxisValues> {
        if variable.is_numeric() {
            let source = self.dataset.format.open(variable)?;
            return Ok(numbers_or_dates(&coordinates::read_within(job, &source, within)?, within.cells()));
        }
        let source = self.dataset.format.text(variable)?;
        let kind = &source.description().kind;
        let text = source.read(within)?;
        Ok(AxisValues::Text(text.cells().map(|cell| String::from_utf8_lossy(&kind.as_utf8(cell)).into()).collect()))
    }
}

fn numbers_or_dates(coordinate: &Coordinate, length: u64) -> AxisValues {
    let scale = &coordinate.scale;
    let values: Vec<Scalar> = (0..length).map(|index| coordinate.value(index)).collect();
    let Some(clock) = scale.clock() else {
        let holds_all = values.iter().all(|value| value.to_bits(scale.value_type()).is_some());
        return AxisValues::Numbers(if holds_all { scale.value_type() } else { DataType::Float64 }, values);
    };
    let instants: Vec<_> = values.iter().map(|&value| scale.instant(value)).collect();
    if instants.iter().flatten().all(|&instant| clock.is_gregorian_at(instant)) {
        return AxisValues::Times(instants);
    }
    AxisValues::Text(values.into_iter().map(|value| scale.say(value)).collect())
}
