//! A box of an array in dates and coordinates.

use std::ops::Range;

use serde::Serialize;

use crate::convention::Variable;
use crate::element::Scalar;
use crate::engine::coordinates::Coordinates;
use crate::geometry::Region;

/// The values that a coordinate array gives the two ends of a box on one axis.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct CoordinateRange {
    /// The name of the dimension.
    pub dimension: String,
    /// The coordinate of the first cell of the box, unpacked.
    pub first: Scalar,
    /// The coordinate of the last cell, which is within the box.
    pub last: Scalar,
    /// The CF units of both, such as `days since 2000-01-01`.
    pub units: Option<String>,
    /// The CF calendar, for a time that names one.
    pub calendar: Option<String>,
    /// All of it as a person reads it.
    #[serde(skip)]
    pub(crate) in_words: String,
}

impl CoordinateRange {
    /// An axis whose coordinate cannot be read is left out.
    pub(super) fn all_of(coordinates: &Coordinates<'_>, variable: &Variable, region: Option<&Region>) -> Vec<Self> {
        let ranges = region.into_iter().flat_map(Region::ranges).enumerate();
        ranges.filter_map(|(axis, range)| Self::along(coordinates, variable, axis, range)).collect()
    }

    fn along(coordinates: &Coordinates<'_>, variable: &Variable, axis: usize, range: &Range<u64>) -> Option<Self> {
        let (scale, [first, last]) = coordinates.at(variable, axis, [range.start, range.end - 1]).ok()??;
        let mut in_words = format!("{} {}", scale.name, scale.say(first));
        if range.end - range.start > 1 {
            in_words += &format!(" to {}", scale.say(last));
        }
        if !scale.is_time()
            && let Some(unit) = scale.units.as_ref()
        {
            in_words += &format!(" {unit}");
        }
        Some(Self { dimension: scale.name, first, last, units: scale.units, calendar: scale.calendar, in_words })
    }
}
