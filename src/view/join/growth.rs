//! A cube with the steps of some inputs added, and which of its steps that changes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;

use super::arrays::Joined;
use super::steps::Layout;
use super::{Inputs, dimension};
use crate::convention::Variable;
use crate::engine::Selection;
use crate::engine::coordinates::require_dimension;
use crate::engine::job::Job;
use crate::error::{Result, bail, error};
use crate::format::Dataset;
use crate::geometry::Region;
use crate::store::{Location, join, split};
use crate::view::changes::Changes;
use crate::view::cut::{cells_within, describe_cut};
use crate::view::{Request, cut};

/// What happens to one array that has the dimension.
pub(crate) struct Growth {
    pub axis: usize,
    pub old_length: u64,
    /// The steps that are new or replaced, rising.
    pub changed: Vec<Range<u64>>,
    /// The old steps that an input has too, rising.
    pub repeated: Vec<u64>,
}

pub(crate) struct Grown {
    pub dataset: Dataset,
    pub dimension: String,
    /// By path.
    pub growths: BTreeMap<String, Growth>,
}

/// The inputs are cut to `selection`, merged, and held to the cube as to a first input.
pub(crate) fn grow(
    job: &Job<'_>,
    cube: Dataset,
    locations: &[Location],
    request: Request<'_>,
    selection: &Selection,
) -> Result<Grown> {
    request.options.check()?;
    let options = request.options.clone().merge(true);
    let opened = Inputs::open(job, locations, Request { options: &options, ..request })?;
    let dimension = dimension::find(&opened).map_err(|error| opened.faults.refusal_with(error))?;
    require_dimension(&dimension.name, &cube.arrays).map_err(|error| error.during(&cube.shown))?;
    let cube = at_its_length(job, cube, &dimension.name)?;

    let prepared = opened.prepared(&dimension)?;
    let faults = prepared.faults.clone();
    let joined = prepared.after(cube, selection, &dimension.name).and_then(|inputs| inputs.join(&dimension));
    let Joined { dataset, layouts } = joined.map_err(|error| faults.refusal_with(error))?;
    faults.require_none()?;
    let growths = layouts.into_iter().map(|(path, (axis, layout))| (path, Growth::of(axis, layout))).collect();
    Ok(Grown { dataset, dimension: dimension.name, growths })
}

impl Growth {
    fn of(axis: usize, mut layout: Layout) -> Self {
        layout.runs.retain(|run| run.origin == 0);
        // What the cube's own runs leave open is what changes.
        let changed = layout.holes();
        let old_length = layout.first_length;
        Self { axis, old_length, changed, repeated: layout.repeated.into_iter().sorted().dedup().collect() }
    }
}

/// Without what a killed run left beyond the end of its coordinate, or of its shortest array.
fn at_its_length(job: &Job<'_>, cube: Dataset, dimension: &str) -> Result<Dataset> {
    let lengths = cube.arrays.iter().filter_map(|array| Some(array.shape[*array.axes_of(dimension).first()?]));
    let shortest = lengths.min().unwrap_or(0);
    let mut changes = Changes::to(&cube)?;
    for variable in &mut changes.arrays {
        let Some(&axis) = variable.axes_of(dimension).first() else { continue };
        let is_coordinate = |array: &&Variable| array.is_coordinate() && array.name == dimension;
        let beside = join(split(&variable.path).0, dimension);
        let coordinate = cube.array(&beside).or(cube.array(dimension)).filter(is_coordinate);
        let length = coordinate.map_or(shortest, |coordinate| coordinate.shape[0]);
        let own = variable.shape[axis];
        if own < length {
            bail!(Refused, "{} has {own} steps in {}, but {dimension} has {length}", variable.path, cube.shown);
        }
        if own > length {
            job.meter.warn(format!("{} has {own} steps, of which only the cube's {length} count", variable.shown()));
            let mut ranges = Region::whole(&variable.shape).ranges().to_vec();
            ranges[axis] = 0..length;
            let region = Region::new(ranges);
            changes.cells.insert(variable.path.clone(), cells_within(&cube, variable, &region)?);
            describe_cut(variable, &region)?;
        }
    }
    Ok(changes.over(job, [cube]))
}

/// The cube was most likely made with a selection, which its inputs need too.
fn require_no_larger(input: &Dataset, cube: &Dataset, dimension: &str) -> Result<()> {
    for own in input.arrays.iter().filter(|array| array.is_coordinate() && array.name != dimension) {
        let Some(cubes) = cube.array(&own.path).filter(|cubes| cubes.is_coordinate()) else { continue };
        if own.shape[0] > cubes.shape[0] {
            let error =
                error!(Refused, "its {} has {} values, but the cube's has {}", own.path, own.shape[0], cubes.shape[0]);
            return Err(error.suggest("sel", None, "cuts the inputs to the cube's region"));
        }
    }
    Ok(())
}

impl Inputs<'_> {
    /// The cube, and then each input cut to the selection.
    fn after(self, cube: Dataset, selection: &Selection, dimension: &str) -> Result<Self> {
        let mut datasets = self.each(0, |position| {
            let input = &self.datasets[position];
            if let Some(array) = input.arrays.iter().find(|array| cube.array(&array.path).is_none()) {
                let error = error!(Refused, "it has the array {:?}, which the cube lacks", array.path);
                return Err(error.suggest("drop", Some(&array.path), "leaves it out"));
            }
            let mut input = input.clone();
            if !selection.is_all() {
                let whole = Changes::to(&input)?.over(self.job, [input]);
                input = Arc::new(cut(self.job, whole, selection)?);
            }
            require_no_larger(&input, &cube, dimension)?;
            Ok(input)
        })?;
        let names = self.names.iter().cloned().chain([cube.shown.as_str().into()]).collect();
        let ranks = [self.names.len()].into_iter().chain(self.ranks.iter().copied()).collect();
        datasets.insert(0, Arc::new(cube));
        Ok(Self { datasets, ranks, names, grows: true, ..self })
    }
}
