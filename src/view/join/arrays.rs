//! Joining each array that has the dimension, and checking that the others are the same.

use std::collections::HashMap;

use itertools::Itertools;
use serde_json::json;

use super::times::{self, Restated};
use super::{Inputs, constants, text, warnings};
use crate::convention::{DOMAIN_ATTRIBUTE, Variable};
use crate::engine::coordinates::{Coordinates, require_dimension};
use crate::error::{Result, error};
use crate::format::Dataset;
use crate::geometry::{Region, hull};
use crate::limits;
use crate::source::{Part, agreement};
use crate::view::attributes;
use crate::view::changes::{Cells, Changes};

impl Inputs<'_> {
    /// In their order. The metadata is the first input's, and CF times are put in common units.
    pub fn join(self, dimension: &str) -> Result<Dataset> {
        let first = self.first();
        require_dimension(dimension, &first.arrays)?;
        let mut joiner = Joiner {
            inputs: &self,
            dimension,
            restated: times::restate_all(&self, dimension)?,
            changes: Changes::to(first)?,
        };
        for position in 0..first.arrays.len() {
            joiner.add(position).map_err(|error| error.in_array(&first.arrays[position].path))?;
        }
        let mut changes = joiner.changes;
        let shapes: HashMap<_, _> =
            changes.arrays.iter().map(|array| (array.path.clone(), array.shape.clone())).collect();
        let extent_of = |array: &Variable| Region::whole(&shapes[&array.path]);
        attributes::correct_georeference(self.job, &Coordinates::new(self.job, first), &mut changes, extent_of)?;

        let mut joined = changes.over(self.datasets);
        joined.joined_along = Some(dimension.to_owned());
        Ok(joined)
    }
}

struct Joiner<'a> {
    inputs: &'a Inputs<'a>,
    dimension: &'a str,
    /// By path.
    restated: HashMap<String, Restated>,
    changes: Changes,
}

impl Joiner<'_> {
    /// Takes in the array at this position of each input.
    fn add(&mut self, position: usize) -> Result<()> {
        let inputs = self.inputs;
        let variable = &inputs.first().arrays[position];
        let axis = variable.axes_of(self.dimension).into_iter().at_most_one();
        let axis = axis.map_err(|_| error!(Unsupported, "it has the dimension {} twice", self.dimension))?;
        let windows = self.windows(&variable.path, axis)?;
        warnings::warn_of_other_meanings(inputs, &variable.path)?;
        let Some(axis) = axis else { return constants::require_equal(inputs, variable) };

        let mut joined = variable.clone();
        joined.shape[axis] = windows.last().map_or(0, |last| last.ranges()[axis].end);
        let cells = match variable.reason_to_skip {
            Some(_) => Cells::Text(text::join(inputs, &joined, &windows)?),
            None => Cells::Numbers(self.numbers(&mut joined, &windows)?),
        };
        if joined.attributes.contains_key(DOMAIN_ATTRIBUTE) {
            joined.attributes.insert(DOMAIN_ATTRIBUTE.into(), json!(self.written(&variable.path, &windows)?));
        }
        attributes::warn_of_extents(inputs.job, variable, &self.changes.groups);
        warnings::warn_of_joined_image(inputs, &self.changes.groups, variable, axis)?;
        self.changes.cells.insert(joined.path.clone(), cells);
        self.changes.arrays[position] = joined;
        Ok(())
    }

    /// Where each input's cells lie, given that they agree on the other axes.
    fn windows(&self, path: &str, axis: Option<usize>) -> Result<Vec<Region>> {
        let variables = self.inputs.variables(path);
        let mut windows = Vec::new();
        let mut offset = vec![0; variables[0].shape.len()];
        for (position, variable) in variables.iter().enumerate() {
            require_same_outline(variables[0], variable, axis).map_err(|error| self.inputs.blame(position, error))?;
            windows.push(Region::whole(&variable.shape).shifted(&offset));
            if let Some(axis) = axis {
                offset[axis] = limits::CELLS.check(offset[axis] + variable.shape[axis])?;
            }
        }
        Ok(windows)
    }

    /// Gives `joined` the attributes that hold for restated times.
    fn numbers(&mut self, joined: &mut Variable, windows: &[Region]) -> Result<Vec<Part>> {
        let sources = match self.restated.remove(&joined.path) {
            Some(Restated { attributes, sources }) => {
                joined.attributes = attributes;
                sources
            }
            None => self.inputs.sources(&joined.path)?,
        };
        self.inputs.each(0, |position| {
            agreement::require("inputs", agreement::for_joining([&sources[0], &sources[position]]))
        })?;
        if joined.is_coordinate() {
            warnings::warn_unless_rising(self.inputs, &sources)?;
        }
        Ok(sources.iter().zip(windows).map(|(source, window)| Part::whole(source).at(window.start())).collect())
    }

    /// The hull of what each input records as written. One that records nothing is written throughout.
    fn written(&self, path: &str, windows: &[Region]) -> Result<Option<Region>> {
        let mut written = None;
        for (variable, window) in self.inputs.variables(path).into_iter().zip(windows) {
            let own = variable.recorded_domain()?.unwrap_or_else(|| Some(Region::whole(&variable.shape)));
            written = hull(written, own.filter(|own| !own.is_empty()).map(|own| own.shifted(&window.start())));
        }
        Ok(written)
    }
}

fn require_same_outline(first: &Variable, other: &Variable, joined_axis: Option<usize>) -> Result<()> {
    let is_same_length = |axis: usize| Some(axis) == joined_axis || first.shape[axis] == other.shape[axis];
    let is_same = first.real_names() == other.real_names()
        && (0..first.shape.len()).all(is_same_length)
        && first.reason_to_skip.is_some() == other.reason_to_skip.is_some();
    if is_same {
        return Ok(());
    }
    let [first, other] = [first, other].map(|variable| {
        let kind = if variable.reason_to_skip.is_some() { "; not numeric" } else { "" };
        format!("{:?} ({}{kind})", variable.shape, variable.dimensions().join(", "))
    });
    Err(error!(
        Refused,
        "the inputs disagree on the shape, the dimensions or the type: this has {other}, and the first has {first}"
    ))
}
