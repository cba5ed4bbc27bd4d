//! The arrays that an array refers to: its coordinates, their bounds, and the like.

use super::Dataset;
use crate::convention::Variable;
use crate::convention::meaning::{self, Disagreement};
use crate::error::Result;
use crate::store::{groups_above, join, names, split};

impl Dataset {
    /// The array that a name in an attribute stands for.
    ///
    /// A path counts from the root or from the variable's group. A bare name is in that group, or else in the nearest above.
    pub fn named_by(&self, variable: &Variable, name: &str) -> Result<Option<Variable>> {
        if name.contains('/') {
            let group = if name.starts_with('/') { "" } else { split(&variable.path).0 };
            return followed(group, name).map_or(Ok(None), |path| self.find(&path));
        }
        for path in groups_above(&variable.path).filter_map(|group| followed(group, name)) {
            if let Some(found) = self.find(&path)? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// The arrays that the words of an attribute name. A word may end in a colon, as in `crs: lat lon`.
    pub fn named_in(&self, variable: &Variable, attribute: &str) -> Result<Vec<Variable>> {
        let mut found = Vec::new();
        for word in variable.text(attribute).unwrap_or_default().split_whitespace() {
            found.extend(self.named_by(variable, word.trim_end_matches(':'))?);
        }
        Ok(found)
    }

    /// The arrays that hold the edges of a coordinate's cells.
    pub fn bounds_of(&self, coordinate: &Variable) -> Result<Vec<Variable>> {
        Ok([self.named_in(coordinate, "bounds")?, self.named_in(coordinate, "climatology")?].concat())
    }

    /// The paths of the arrays that only say where and when the cells of others are: coordinates, bounds and mappings.
    pub fn supporting_arrays(&self) -> Result<std::collections::HashSet<String>> {
        let mut paths = std::collections::HashSet::new();
        for variable in &self.arrays {
            if variable.is_coordinate() {
                paths.insert(variable.path.clone());
            }
            for attribute in ["coordinates", "bounds", "climatology", "grid_mapping"] {
                paths.extend(self.named_in(variable, attribute)?.into_iter().map(|named| named.path.clone()));
            }
        }
        Ok(paths)
    }

    /// The grid mappings that an array names. Its attribute may also list coordinates, as in `crs: lat lon`.
    pub fn grid_mappings(&self, variable: &Variable) -> Result<Vec<Variable>> {
        let words = variable.text("grid_mapping").unwrap_or_default();
        let mut found = Vec::new();
        for word in words.split_whitespace().filter(|word| word.ends_with(':') || !words.contains(':')) {
            found.extend(self.named_by(variable, word.trim_end_matches(':'))?);
        }
        Ok(found)
    }

    /// What an array stands for otherwise in another dataset, by its own attributes or its grid mapping's.
    ///
    /// Each comes with the path of the array that has the attribute.
    pub fn legend_disagreements(&self, other: &Self, arrays: [&Variable; 2]) -> Result<Vec<(String, Disagreement)>> {
        let mut found = Vec::new();
        for disagreement in meaning::legend_disagreements(arrays) {
            found.push((arrays[0].shown().to_owned(), disagreement));
        }
        for (ours, theirs) in self.grid_mappings(arrays[0])?.iter().zip(&other.grid_mappings(arrays[1])?) {
            for disagreement in meaning::attribute_disagreements([ours, theirs]) {
                found.push((ours.path.clone(), disagreement));
            }
        }
        Ok(found)
    }

    /// The coordinate array of an axis, of numbers or of text.
    pub fn coordinate_of(&self, variable: &Variable, axis: usize) -> Result<Option<Variable>> {
        Ok(self.nearest_coordinate(variable, axis)?.filter(|found| found.shape == [variable.shape[axis]]))
    }

    /// The same, even if it has another length than the axis.
    pub fn nearest_coordinate(&self, variable: &Variable, axis: usize) -> Result<Option<Variable>> {
        if variable.is_coordinate() {
            return Ok(Some(variable.clone()));
        }
        let Some(name) = variable.name_of(axis).filter(|name| !name.contains('/')) else { return Ok(None) };
        let dimension = variable.dimension_path(axis);
        let in_reach = groups_above(&variable.path).filter_map(|group| followed(group, name));
        // An HDF5 scale may lie in any group.
        for path in in_reach.chain(dimension.map(str::to_owned)) {
            let Some(found) = self.find(&path)? else { continue };
            if found.is_coordinate() && found.dimension_path(0) == dimension {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }
}

/// Where a relative path leads from a group, unless that is outside the dataset or hidden.
fn followed(group: &str, relative: &str) -> Option<String> {
    let mut path = group.to_owned();
    for name in names(relative) {
        path = match name {
            ".." if !path.is_empty() => split(&path).0.to_owned(),
            _ if name.starts_with('.') || name.contains('\\') => return None,
            _ => join(&path, name),
        };
    }
    Some(path).filter(|path| path != group)
}
