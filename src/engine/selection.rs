//! A part of each array, by index or by coordinate value.

use std::collections::HashMap;
use std::ops::{Bound, Range, RangeBounds};

use itertools::Itertools;

use super::coordinates::Coordinates;
use crate::convention::Variable;
use crate::error::{Result, bail, error};
use crate::geometry::Region;

/// Ranges along some dimensions. An array that has none of them is taken whole, and so is every array by default.
///
/// A dimension is a name, or the number of an axis.
///
/// ```
/// use chunkscan::Selection;
///
/// let typed = Selection::default().value("time", "2020-02").values("lat", Some("50"), Some("55")).indices("lon", 0..30);
/// assert_eq!(Selection::default().sel("time=2020-02,lat=50..55")?.isel("lon=0:30")?, typed);
/// # Ok::<(), chunkscan::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection(Vec<(String, Pick)>);

#[derive(Clone, Debug, PartialEq, Eq)]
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

    /// The region of an array that stands alone, with no coordinates.
    pub(crate) fn region_alone(&self, variable: &Variable) -> Result<Region> {
        self.0.iter().try_for_each(|(name, _)| require_dimension(name, std::slice::from_ref(variable)))?;
        self.region(variable, None)
    }

    /// The region of each array of a dataset. It fails as a whole if it selects nothing in any array that it applies to.
    pub(crate) fn regions(&self, coordinates: &Coordinates<'_>) -> Result<Regions> {
        let dataset = coordinates.dataset;
        // An unreadable array might have the dimension, but a typing error must never select everything.
        let with_unreadable = |error: crate::Error| {
            dataset.errors.iter().take(1).fold(error, |error, first| error.during(format_args!("{first}; and besides")))
        };
        self.0.iter().try_for_each(|(name, _)| require_dimension(name, &dataset.arrays)).map_err(with_unreadable)?;
        let applies = |array: &&Variable| self.0.iter().any(|(name, _)| !array.axes_of(name).is_empty());
        let regions = dataset
            .arrays
            .iter()
            .filter(applies)
            .map(|array| (array.path.clone(), self.region(array, Some(coordinates))))
            .collect_vec();
        match regions.first() {
            Some((_, Err(error))) if regions.iter().all(|(_, region)| region.is_err()) => Err(error.clone()),
            _ => Ok(Regions(regions.into_iter().collect())),
        }
    }

    fn region(&self, variable: &Variable, coordinates: Option<&Coordinates<'_>>) -> Result<Region> {
        let mut picked: Vec<Option<Range<u64>>> = vec![None; variable.shape.len()];
        for (name, pick) in &self.0 {
            for axis in variable.axes_of(name) {
                let range = match pick {
                    &Pick::Indices(start, stop) => index_range(name, variable.shape[axis], start, stop)?,
                    Pick::Values(ends) => match coordinates.map(|all| all.along(variable, axis)).transpose()?.flatten()
                    {
                        Some(coordinate) => coordinate.find(ends.each_ref().map(Option::as_deref))?,
                        None => {
                            let hint = if variable.path.is_empty() {
                                ", and only a group has coordinates beside its arrays"
                            } else {
                                ""
                            };
                            let error = error!(InvalidArgument, "the dimension {name} has no numeric coordinate{hint}");
                            return Err(error.suggest("isel", Some("..."), "selects by index"));
                        }
                    },
                };
                if picked[axis].replace(range).is_some() {
                    bail!(InvalidArgument, "the dimension {name} is selected twice");
                }
            }
        }
        Ok(Region::new(picked.into_iter().zip(&variable.shape).map(|(range, &length)| range.unwrap_or(0..length))))
    }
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

/// Fails, and says which there are, unless one of `arrays` has the dimension.
pub(crate) fn require_dimension(name: &str, arrays: &[Variable]) -> Result<()> {
    if arrays.iter().any(|array| !array.axes_of(name).is_empty()) {
        return Ok(());
    }
    let rank = arrays.iter().map(|array| array.shape.len()).max().unwrap_or(0);
    let numbers = (0..rank).join(", ");
    match arrays.iter().flat_map(Variable::dimensions).unique().join(", ") {
        none if none.is_empty() => bail!(
            InvalidArgument,
            "there is no dimension {name:?}; the axes have no names, only the numbers [{numbers}]"
        ),
        names => bail!(InvalidArgument, "there is no dimension {name:?}; the dimensions are [{names}]"),
    }
}

/// By the path of each array that a selection applies to.
pub(crate) struct Regions(HashMap<String, Result<Region>>);

impl Regions {
    pub fn of(&self, variable: &Variable) -> Result<Region> {
        self.0.get(&variable.path).cloned().unwrap_or_else(|| Ok(Region::whole(&variable.shape)))
    }
}
