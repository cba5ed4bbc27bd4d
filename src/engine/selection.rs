//! A part of each array, by index or by coordinate value.

use std::collections::BTreeMap;
use std::ops::{Bound, Range, RangeBounds};

use super::coordinates::{Along, Coordinates, require_dimension};
use crate::convention::Variable;
use crate::error::{Error, Result, bail, error};
use crate::geometry::Region;

/// Ranges along some dimensions. An array that has none of them is taken whole, and so is every array by default.
///
/// A dimension is a name, the number of an axis, or a 1-D variable that a `coordinates` attribute lists.
///
/// ```
/// use chunkscan::Selection;
///
/// let typed = Selection::default().value("time", "2020-02").values("lat", Some("50"), Some("55")).indices("lon", 0..30);
/// assert_eq!(Selection::default().sel("time=2020-02,lat=50..55")?.isel("lon=0:30")?, typed);
/// # Ok::<(), chunkscan::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selection(Vec<(String, Pick)>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Pick {
    /// Half-open. Below zero counts from the end.
    Indices(Option<i64>, Option<i64>),
    Values([Option<String>; 2]),
}

/// `name=value` items with commas between them.
fn items(text: &str) -> impl Iterator<Item = Result<(&str, &str)>> {
    text.split(',').map(|item| match item.rsplit_once('=').map(|(name, value)| (name.trim(), value.trim())) {
        Some((name, value)) if !name.is_empty() && !value.is_empty() => Ok((name, value)),
        _ => bail!(InvalidArgument, "{item:?} is not of the form DIMENSION=RANGE"),
    })
}

fn end(text: &str) -> Option<&str> {
    Some(text.trim()).filter(|text| !text.is_empty())
}

impl Selection {
    /// Also these indices of a dimension. As in NumPy, those below zero count from the end.
    #[must_use]
    pub fn indices(self, dimension: impl Into<String>, range: impl RangeBounds<i64>) -> Self {
        // After the last index comes the end, not index 0.
        let after = |&index: &i64| index.checked_add(1).filter(|&next| next != 0);
        let start = match range.start_bound() {
            Bound::Excluded(index) => after(index).or(Some(i64::MAX)),
            Bound::Included(&index) => Some(index),
            Bound::Unbounded => None,
        };
        let end = match range.end_bound() {
            Bound::Included(index) => after(index),
            Bound::Excluded(&index) => Some(index),
            Bound::Unbounded => None,
        };
        self.with(dimension, Pick::Indices(start, end))
    }

    /// Also the coordinate that equals this number, or those within this date, such as `2020-02`.
    #[must_use]
    pub fn value(self, dimension: impl Into<String>, value: &str) -> Self {
        self.values(dimension, Some(value), Some(value))
    }

    /// Also the coordinates between two numbers or dates, both included, in either order. An open end is by value.
    #[must_use]
    pub fn values(self, dimension: impl Into<String>, low: Option<&str>, high: Option<&str>) -> Self {
        self.with(dimension, Pick::Values([low, high].map(|text| text.map(str::to_owned))))
    }

    /// Also the indices in a text such as `time=10:20,lat=5,lon=:30`.
    ///
    /// # Errors
    /// If the text has another form.
    pub fn isel(self, text: &str) -> Result<Self> {
        let index = |text: &str| {
            text.parse::<i64>().map_err(|_| {
                error!(InvalidArgument, "{text:?} is no index: give one such as 5, or a range such as 10:20")
            })
        };
        items(text).try_fold(self, |selection, item| {
            let (name, value) = item?;
            Ok(match value.split_once(':') {
                Some((start, stop)) => selection
                    .with(name, Pick::Indices(end(start).map(index).transpose()?, end(stop).map(index).transpose()?)),
                None => selection.indices(name, index(value)?..=index(value)?),
            })
        })
    }

    /// Also the coordinate values in a text such as `time=2020-02,lat=50..55,lon=3..`.
    ///
    /// # Errors
    /// If the text has another form.
    pub fn sel(self, text: &str) -> Result<Self> {
        items(text).try_fold(self, |selection, item| {
            let (name, value) = item?;
            let (low, high) = value.split_once("..").unwrap_or((value, value));
            Ok(selection.values(name, end(low), end(high)))
        })
    }

    fn with(mut self, dimension: impl Into<String>, pick: Pick) -> Self {
        self.0.push((dimension.into(), pick));
        self
    }

    pub(crate) fn is_all(&self) -> bool {
        self.0.is_empty()
    }

    /// The dimensions that are selected once, and between two finite numbers.
    pub(crate) fn closed_ranges(&self) -> Vec<(&str, [f64; 2])> {
        let number = |text: &Option<String>| text.as_ref()?.parse().ok().filter(|number: &f64| number.is_finite());
        let mut ranges = Vec::new();
        for (name, pick) in &self.0 {
            if let Pick::Values([low, high]) = pick
                && let (Some(low), Some(high)) = (number(low), number(high))
                && self.0.iter().filter(|(other, _)| other == name).count() == 1
            {
                ranges.push((name.as_str(), [low, high]));
            }
        }
        ranges
    }

    pub(crate) fn without(&self, dimension: &str) -> Self {
        Self(self.0.iter().filter(|(name, _)| name != dimension).cloned().collect())
    }

    pub(crate) fn only(&self, dimension: &str) -> Self {
        Self(self.0.iter().filter(|(name, _)| name == dimension).cloned().collect())
    }

    /// The region of an array that stands alone, with no coordinates.
    pub(crate) fn region_alone(&self, variable: &Variable) -> Result<Region> {
        for (name, _) in &self.0 {
            require_dimension(name, std::slice::from_ref(variable))?;
        }
        Ok(self.region(variable, None)?.unwrap_or_else(|| Region::whole(&variable.shape)))
    }

    /// The region of each array of a dataset. It fails as a whole if it selects nothing in any array that it applies to.
    pub(crate) fn regions(&self, coordinates: &Coordinates<'_>) -> Result<Regions> {
        let dataset = coordinates.dataset;
        for (name, _) in &self.0 {
            // An unreadable array might have the dimension, but a typing error must never select everything.
            coordinates.require_axis(name).map_err(|error| match dataset.errors.first() {
                Some(unreadable) => error.during(format_args!("{unreadable}; and besides")),
                None => error,
            })?;
        }
        let mut regions = BTreeMap::new();
        for array in &dataset.arrays {
            if let Some(region) = self.region(array, Some(coordinates)).transpose() {
                regions.insert(array.path.clone(), region);
            }
        }
        match regions.values().next() {
            Some(Err(error)) if regions.values().all(Result::is_err) => Err(error.clone()),
            _ => Ok(Regions(regions)),
        }
    }

    /// `None` if the array has none of the dimensions.
    pub(crate) fn region(&self, variable: &Variable, coordinates: Option<&Coordinates<'_>>) -> Result<Option<Region>> {
        let mut picked: Vec<Option<Range<u64>>> = vec![None; variable.shape.len()];
        for (name, pick) in &self.0 {
            let axes = match coordinates {
                Some(coordinates) => coordinates.axes(variable, name)?,
                None => Along::all_named(variable, name),
            };
            for along in axes {
                let range = match (pick, coordinates) {
                    (&Pick::Indices(start, stop), _) => {
                        Some(index_range(name, variable.shape[along.axis], start, stop)?)
                    }
                    (Pick::Values(ends), Some(coordinates)) => coordinates.find(variable, &along, ends)?,
                    (Pick::Values(_), None) => None,
                };
                let range = range.ok_or_else(|| no_coordinate(variable, name))?;
                if picked[along.axis].replace(range).is_some() {
                    bail!(InvalidArgument, "the dimension {name} is selected twice");
                }
            }
        }
        if picked.iter().all(Option::is_none) {
            return Ok(None);
        }
        let ranges = picked.into_iter().zip(&variable.shape).map(|(range, &length)| range.unwrap_or(0..length));
        Ok(Some(Region::new(ranges)))
    }
}

fn no_coordinate(variable: &Variable, dimension: &str) -> Error {
    let hint = if variable.path.is_empty() { ", and only a group has coordinates beside its arrays" } else { "" };
    let error = error!(InvalidArgument, "the dimension {dimension} has no numeric coordinate{hint}");
    error.suggest("isel", Some("..."), "selects by index")
}

fn index_range(name: &str, length: u64, start: Option<i64>, stop: Option<i64>) -> Result<Range<u64>> {
    let position = |index: i64| if index < 0 { length.saturating_add_signed(index) } else { length.min(index as u64) };
    let range = start.map_or(0, position)..stop.map_or(length, position);
    if range.is_empty() {
        let text = |index: Option<i64>| index.map(|index| index.to_string()).unwrap_or_default();
        let is_one = start.zip(stop).is_some_and(|(start, stop)| start.checked_add(1) == Some(stop));
        let asked = if is_one { text(start) } else { format!("{}:{}", text(start), text(stop)) };
        bail!(InvalidArgument, "{name}={asked} selects nothing: {name} has {length} steps, which are 0:{length}");
    }
    Ok(range)
}

/// By the path of each array that a selection applies to.
pub(crate) struct Regions(BTreeMap<String, Result<Region>>);

impl Regions {
    pub fn set(&mut self, variable: &Variable, region: Region) {
        self.0.insert(variable.path.clone(), Ok(region));
    }

    pub fn of(&self, variable: &Variable) -> Result<Region> {
        self.0.get(&variable.path).cloned().unwrap_or_else(|| Ok(Region::whole(&variable.shape)))
    }
}
