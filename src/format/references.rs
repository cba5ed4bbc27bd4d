//! The arrays that an array refers to: its coordinates, their bounds, and the like.

use super::Dataset;
use crate::convention::Variable;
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

    /// The coordinate array of an axis, of numbers or of text.
    pub fn coordinate_of(&self, variable: &Variable, axis: usize) -> Result<Option<Variable>> {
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
                return Ok(Some(found).filter(|found| found.shape == [variable.shape[axis]]));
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
