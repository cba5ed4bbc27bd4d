//! What each array with the dimension is to the steps, and which one tells them apart.

use std::collections::HashSet;
use std::ops::Range;

use super::layout::Layout;
use super::steps::Steps;
use crate::convention::Variable;
use crate::error::Result;
use crate::format::Dataset;
use crate::store::{groups_above, split};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// It tells the steps apart.
    Coordinate,
    Bounds,
    /// Another that some array lists in `coordinates`, or its bounds.
    Listed,
    Data,
}

/// How one array gets its steps.
#[derive(Clone, Copy)]
pub(super) struct Placing<'a> {
    pub axis: usize,
    pub role: Role,
    pub coordinate: Option<&'a Variable>,
    /// Without them its inputs follow one another.
    pub steps: Option<&'a Steps>,
}

impl Placing<'_> {
    /// Whether some of its steps must be marked as missing.
    pub fn lacks_steps(&self, layout: &Layout) -> bool {
        let is_made = |hole: &Range<u64>| self.steps.is_some_and(|steps| steps.made.covers(hole));
        match self.role {
            Role::Coordinate => false,
            Role::Bounds => !layout.holes().iter().all(is_made),
            Role::Listed | Role::Data => !layout.holes().is_empty(),
        }
    }
}

/// What the arrays of one dataset say of one another.
pub(super) struct Roles<'a> {
    dataset: &'a Dataset,
    /// The paths in any `coordinates`.
    listed: HashSet<String>,
}

impl<'a> Roles<'a> {
    pub fn of(dataset: &'a Dataset) -> Result<Self> {
        let mut listed = HashSet::new();
        for array in &dataset.arrays {
            listed.extend(dataset.named_in(array, "coordinates")?.into_iter().map(|named| named.path.clone()));
        }
        Ok(Self { dataset, listed })
    }

    /// Whether it is a 1-D CF time that some array lists, as WRF's `XTIME` is.
    pub fn is_listed_time(&self, array: &Variable) -> bool {
        array.shape.len() == 1 && self.listed.contains(&array.path) && array.clock().is_some()
    }

    /// The array by which the steps along an axis are known: its coordinate, or else the nearest listed time.
    ///
    /// It may have another length than the axis.
    pub fn coordinate_of(&self, variable: &Variable, axis: usize) -> Result<Option<Variable>> {
        let dataset = self.dataset;
        let is_kept = |found: &Variable| dataset.array(&found.path).is_some();
        if let Some(coordinate) = dataset.nearest_coordinate(variable, axis)?.filter(is_kept) {
            return Ok(Some(coordinate));
        }
        let Some(name) = variable.name_of(axis) else { return Ok(None) };
        let is_along_it = |time: &&Variable| {
            self.is_listed_time(time)
                && time.name_of(0) == Some(name)
                && time.dimension_path(0) == variable.dimension_path(axis)
        };
        let in_group = |group| dataset.arrays.iter().filter(is_along_it).find(|time| split(&time.path).0 == group);
        Ok(groups_above(&variable.path).find_map(in_group).cloned())
    }

    pub fn role_of(&self, variable: &Variable, coordinate: Option<&Variable>) -> Result<Role> {
        let Some(coordinate) = coordinate else { return Ok(Role::Data) };
        if coordinate.path == variable.path {
            return Ok(Role::Coordinate);
        }
        if self.is_bounds_of(coordinate, variable)? {
            return Ok(Role::Bounds);
        }
        for listed in self.listed.iter().filter_map(|path| self.dataset.array(path)) {
            if listed.path == variable.path || self.is_bounds_of(listed, variable)? {
                return Ok(Role::Listed);
            }
        }
        Ok(Role::Data)
    }

    fn is_bounds_of(&self, coordinate: &Variable, array: &Variable) -> Result<bool> {
        Ok(self.dataset.bounds_of(coordinate)?.iter().any(|bounds| bounds.path == array.path))
    }
}
