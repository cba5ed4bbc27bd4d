//! Joining each array that has the dimension, and checking that the others are the same.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use itertools::Itertools;
use serde_json::json;

use super::dimension::Dimension;
use super::growth::{Growing, Growth};
use super::layout::Layout;
use super::markers::marked_alike;
use super::numbers::{Numbers, require_agreement, unpacked_if_need_be, unpacked_like_the_first};
use super::repeats::{Conflict, Repeats};
use super::roles::{Placing, Role, Roles};
use super::steps::Steps;
use super::times::{self, Restated};
use super::{Inputs, Mode, constants, groups, images, text, warnings};
use crate::convention::{DOMAIN_ATTRIBUTE, Group, Holds, Provenance, Variable};
use crate::engine::coordinates::Coordinates;
use crate::error::{Result, error};
use crate::format::Dataset;
use crate::geometry::{Region, hull};
use crate::source::{Part, Source};
use crate::view::changes::{Cells, Changes};
use crate::view::unpack::may_be_unpacked;
use crate::view::{Overlap, attributes};

pub(super) struct Joined {
    pub dataset: Dataset,
    /// Where a cube grows, those of its arrays that have the dimension, by path.
    pub growths: BTreeMap<String, Growth>,
}

impl Inputs<'_> {
    /// Faults are noted, and the arrays that have one are left as they were. Such a dataset must not be used.
    pub(super) fn join(&self, dimension: &Dimension) -> Result<Joined> {
        let dimension = dimension.name.as_str();
        let steps = self.merged_steps(dimension)?;
        let inputs = self.earliest_first(&steps).adjusted()?;
        if !self.options.merges() {
            inputs.note_other_arrays();
        }
        let arrays = inputs.all_arrays();
        let groups = groups::join(&inputs)?;
        let mut joiner = Joiner {
            all: &inputs,
            dimension,
            steps,
            restated: times::restate_all(&inputs, &arrays, dimension)?,
            growths: BTreeMap::new(),
            uncorrected_groups: groups.uncorrected,
            changes: Changes { groups: groups.joined, arrays: arrays.clone(), cells: HashMap::new() },
        };
        // A cube's bounds are replaced where its data came late, so they are joined last.
        let supporting = if self.grows() { inputs.first().supporting_arrays()? } else { HashSet::new() };
        for (position, array) in arrays.iter().enumerate().sorted_by_key(|(_, array)| supporting.contains(&array.path))
        {
            self.faults.catch(&array.path, || joiner.add(position))?;
        }
        let mut changes = joiner.changes;
        // Only some formats say where a dimension is defined. Where they are mixed, names must do for all.
        if changes.arrays.iter().any(|array| array.dimension_paths.is_empty() && !array.shape.is_empty()) {
            for array in &mut changes.arrays {
                array.dimension_paths.clear();
            }
        }
        let shapes: HashMap<_, _> =
            changes.arrays.iter().map(|array| (array.path.clone(), array.shape.clone())).collect();
        let extent_of = |array: &Variable| Region::whole(&shapes[&array.path]);
        let coordinates = Coordinates::new(self.job, inputs.first());
        attributes::correct_georeference(self.job, &coordinates, &mut changes, extent_of)?;

        let mut joined = changes.over(self.job, inputs.datasets.clone());
        joined.joined_along = Some(dimension.to_owned());
        Ok(Joined { dataset: joined, growths: joiner.growths })
    }

    /// By the path of each coordinate of the dimension, if steps are placed by it. `None` stands for one with a fault.
    fn merged_steps(&self, dimension: &str) -> Result<HashMap<String, Option<Steps>>> {
        let mut steps = HashMap::new();
        for array in
            self.all_arrays().iter().filter(|array| array.name_of(0) == Some(dimension) && array.shape.len() == 1)
        {
            let having = self.having(&array.path);
            let coordinate = Roles::of(having.first())?.coordinate_of(array, 0)?;
            if !self.options.merges() || coordinate.is_none_or(|coordinate| coordinate.path != array.path) {
                continue;
            }
            match self.faults.catch(&array.path, || Steps::read(&having, &array.path))? {
                Some(None) => {}
                read => _ = steps.insert(array.path.clone(), read.flatten()),
            }
        }
        if steps.is_empty() && self.options.step.is_some() {
            return Err(error!(InvalidArgument, "a step needs times, and {dimension} has no coordinate"));
        }
        Ok(steps)
    }

    /// Those without a step come last.
    fn earliest_first(&self, steps: &HashMap<String, Option<Steps>>) -> Self {
        let outermost = steps.iter().min_by_key(|&(path, _)| (path.len(), path));
        if self.grows() {
            return self.clone();
        }
        let Some((_, Some(steps))) = outermost else { return self.clone() };
        let start = |&position: &usize| steps.runs_of(self.ranks[position]).first().map_or(u64::MAX, |run| run.to);
        self.at((0..self.datasets.len()).sorted_by_cached_key(start))
    }

    fn note_other_arrays(&self) {
        let first = self.first();
        let only_in = |own: &Dataset, other: &Dataset| {
            own.arrays.iter().map(|array| array.path.clone()).filter(|path| other.array(path).is_none()).collect_vec()
        };
        for (position, other) in self.datasets.iter().enumerate() {
            let [lacking, extra] = [only_in(first, other), only_in(other, first)];
            let error = match (lacking.first(), extra.first()) {
                (Some(path), _) => error!(Refused, "it lacks the array {path:?}, which the first input has"),
                (_, Some(path)) => error!(Refused, "it has the array {path:?}, which the first input lacks"),
                _ => continue,
            };
            let error = error.suggest("merge", None, "lets the inputs hold different arrays");
            self.blame(position, suggest_dropping(error, lacking.iter().chain(&extra)));
        }
    }
}

pub(super) fn suggest_dropping<'a>(
    mut error: crate::Error,
    paths: impl IntoIterator<Item = &'a String>,
) -> crate::Error {
    for path in paths {
        error = error.suggest("drop", Some(path), "leaves it out");
    }
    error
}

struct Joiner<'a> {
    all: &'a Inputs<'a>,
    dimension: &'a str,
    /// These two are by path. `None` stands for an array whose fault has been noted.
    steps: HashMap<String, Option<Steps>>,
    restated: HashMap<String, Option<Restated>>,
    growths: BTreeMap<String, Growth>,
    uncorrected_groups: Vec<Group>,
    changes: Changes,
}

impl Joiner<'_> {
    /// Takes in the array at this position, from the inputs that have it.
    fn add(&mut self, position: usize) -> Result<()> {
        let mut joined = self.changes.arrays[position].clone();
        let path = joined.path.clone();
        let inputs = &self.all.having(&path);
        let axis = joined.axes_of(self.dimension).into_iter().at_most_one();
        let axis = axis.map_err(|_| error!(Unsupported, "it has the dimension {} twice", self.dimension))?;
        let is_the_firsts = inputs.ranks[0] == self.all.ranks[0];
        let Some(axis) = axis else {
            if !inputs.takes_first(&path) {
                constants::require_equal(inputs, &joined)?;
            }
            if !is_the_firsts {
                self.changes.cells.insert(path, constants::cells(inputs.first(), &joined)?);
                self.changes.arrays[position].provenance = Provenance::Remade;
            }
            return Ok(());
        };
        let variables = inputs.variables(&path);
        inputs.each(0, |position| require_same_outline(variables[0], variables[position], Some(axis)))?;
        warnings::warn_of_other_meanings(inputs, &path)?;
        let roles = Roles::of(inputs.first())?;
        let coordinate = roles.coordinate_of(&joined, axis)?.filter(|found| found.shape == [joined.shape[axis]]);
        let steps = match coordinate.as_ref().and_then(|coordinate| self.steps.get(&coordinate.path)) {
            Some(None) => return Ok(()),
            found => found.and_then(Option::as_ref),
        };
        let role = roles.role_of(&joined, coordinate.as_ref())?;
        let placing = Placing { axis, role, coordinate: coordinate.as_ref(), steps };
        let sources = match self.restated.remove(&path) {
            Some(None) => return Ok(()),
            Some(Some(Restated { attributes, sources })) => {
                joined.attributes = attributes;
                sources
            }
            None if !joined.is_numeric() => Vec::new(),
            None => inputs.sources(&path)?,
        };

        let mut layout = self.layout(inputs, &joined, &placing, &sources)?;
        if let Mode::Append(cube) = inputs.mode {
            let growing =
                Growing { inputs, cube, variable: &joined, placing, sources: &sources, others: &self.growths };
            let growth;
            (layout, growth) = growing.take(&layout)?;
            self.growths.insert(path.clone(), growth);
        }
        joined.shape[axis] = layout.length;
        let cells = match joined.holds {
            Holds::Other(_) => Cells::Text(text::join(inputs, &joined, &layout.runs, axis)?),
            Holds::Numbers => {
                // Bounds count as their time does, which may have got other units.
                let time = coordinate.as_ref().and_then(|time| self.time_as_joined(time));
                let placing = Placing { coordinate: time.as_ref(), ..placing };
                Cells::Numbers(numbers(inputs, &mut joined, sources, &layout, &placing)?.into())
            }
        };
        if !is_the_firsts {
            joined.provenance = Provenance::Remade;
        }
        if joined.attributes.contains_key(DOMAIN_ATTRIBUTE) {
            joined.attributes.insert(DOMAIN_ATTRIBUTE.into(), json!(written(&variables, &layout, axis)?));
        }
        attributes::warn_of_extents(inputs.job, &joined, &self.uncorrected_groups);
        images::correct(inputs, &mut self.changes.groups, &joined, axis, &layout)?;
        self.changes.cells.insert(path, cells);
        self.changes.arrays[position] = joined;
        Ok(())
    }

    fn time_as_joined(&self, time: &Variable) -> Option<Variable> {
        let mut joined = self.changes.arrays.iter().find(|array| array.path == time.path)?.clone();
        if let Some(Some(restated)) = self.restated.get(&time.path) {
            joined.attributes = restated.attributes.clone();
        }
        Some(joined)
    }

    /// That of the inputs' steps, without those of a cube that grows.
    fn layout(
        &self,
        inputs: &Inputs<'_>,
        variable: &Variable,
        placing: &Placing<'_>,
        sources: &[Arc<dyn Source>],
    ) -> Result<Layout> {
        let Placing { axis, role, steps, .. } = *placing;
        let lengths = inputs.variables(&variable.path).iter().map(|own| own.shape[axis]).collect_vec();
        if let Some(steps) = steps {
            let overlap = match (role, inputs.options.overlap) {
                (Role::Coordinate | Role::Bounds | Role::Listed, None) => Some(Overlap::First),
                (_, asked) => asked,
            };
            let layout = Layout::placed(steps, inputs, &lengths, overlap)?;
            if role == Role::Listed && inputs.options.overlap.is_none() {
                let repeats = Repeats { inputs, path: &variable.path, axis, steps, sources };
                let in_given_order = inputs.positions_but_the_cubes().sorted_by_key(|&position| inputs.ranks[position]);
                if let Some(Conflict { position, place }) = repeats.first_conflict(in_given_order)? {
                    let mut error = layout.clash(steps, inputs, place);
                    if variable.clock().is_some() && variable.shape.len() == 1 && !inputs.grows() {
                        let coordinate = placing.coordinate.map(|coordinate| coordinate.path.as_str());
                        error = error.suggest("drop", coordinate, format_args!("places steps by {}", variable.name));
                    }
                    return Err(inputs.blame(position, error));
                }
            }
            return Ok(layout);
        }
        let mut layout =
            Layout::in_turn(self.all.datasets.iter().map(|input| self.steps_in(input, inputs, variable, axis)))?;
        layout.runs.retain(|run| self.all.datasets[run.origin].array(&variable.path).is_some());
        for (origin, run) in layout.runs.iter_mut().enumerate() {
            run.origin = origin;
        }
        layout.runs.retain(|run| inputs.positions_but_the_cubes().contains(&run.origin));
        Ok(layout)
    }

    /// An input that lacks an array without a coordinate still takes up the steps of the arrays that go with it.
    fn steps_in(&self, input: &Dataset, having: &Inputs<'_>, variable: &Variable, axis: usize) -> u64 {
        if let Some(own) = input.array(&variable.path) {
            return own.shape[axis];
        }
        let length_of = |array: &Variable| Some(array.shape[*array.axes_of(self.dimension).first()?]);
        let goes_with_it = |array: &&Variable| {
            having.first().array(&array.path).and_then(length_of).is_none_or(|length| length == variable.shape[axis])
        };
        input.arrays.iter().filter(goes_with_it).filter_map(length_of).max().unwrap_or(0)
    }
}

/// Gives `joined` the attributes that hold for unpacked cells, and any marker that it needs.
fn numbers(
    inputs: &Inputs<'_>,
    joined: &mut Variable,
    mut sources: Vec<Arc<dyn Source>>,
    layout: &Layout,
    placing: &Placing<'_>,
) -> Result<Vec<Part>> {
    let lacks_steps = inputs.options.merges() && placing.lacks_steps(layout);
    let holds_times = placing.role == Role::Bounds && placing.coordinate.is_some_and(|time| time.clock().is_some());
    if may_be_unpacked(joined)
        && !holds_times
        && let Some(asked) = inputs.options.unpack
    {
        let pool = &inputs.job.opener.pool;
        sources = match inputs.mode {
            Mode::Append(_) => unpacked_like_the_first(sources, pool)?,
            Mode::Join => unpacked_if_need_be(sources, lacks_steps, asked, pool)?,
        };
        *joined = sources[0].variable.clone().with_shape(&joined.shape);
    }
    inputs.each(0, |position| require_agreement(inputs, [&sources[0], &sources[position]]))?;
    let sources = marked_alike(inputs, &sources, lacks_steps)?;
    if let Some(marker) = sources[0].variable.attributes.get("missing_value") {
        joined.attributes.insert("missing_value".into(), marker.clone());
    }
    if joined.is_coordinate() && placing.steps.is_none() {
        warnings::warn_unless_rising(inputs, &sources)?;
    }
    // Without merging, an input that lacks the array is a fault already.
    if !inputs.options.merges() && !layout.holes().is_empty() {
        return Ok(sources.iter().map(Part::whole).collect());
    }
    Numbers { inputs, joined, axis: placing.axis, sources: &sources }.parts(layout, placing)
}

/// The hull of what each input records as written. One that records nothing is written throughout.
fn written(variables: &[&Variable], layout: &Layout, axis: usize) -> Result<Option<Region>> {
    let mut written = None;
    for run in &layout.runs {
        let shape = &variables[run.origin].shape;
        let own = variables[run.origin].recorded_domain()?.unwrap_or_else(|| Some(Region::whole(shape)));
        let cut = run.cut(shape, axis);
        let taken = own.and_then(|own| own.intersection(&cut)).filter(|taken| !taken.is_empty());
        let moved = taken.map(|taken| taken.relative_to(&cut.start()).shifted(&run.offset(shape.len(), axis)));
        written = hull(written, moved);
    }
    Ok(written)
}

pub(super) fn require_same_outline(first: &Variable, other: &Variable, joined_axis: Option<usize>) -> Result<()> {
    let is_same_length = |axis: usize| Some(axis) == joined_axis || first.shape[axis] == other.shape[axis];
    let is_same = first.real_names() == other.real_names()
        && (0..first.shape.len()).all(is_same_length)
        && first.is_numeric() == other.is_numeric();
    if is_same {
        return Ok(());
    }
    let path = &first.path;
    let [first, other] = [first, other].map(|variable| {
        let kind = if variable.is_numeric() { "" } else { "; not numeric" };
        format!("{:?} ({}{kind})", variable.shape, variable.dimensions().join(", "))
    });
    let error = error!(
        Refused,
        "the inputs disagree on the shape, the dimensions or the type: this has {other}, and the first has {first}"
    );
    Err(if path.is_empty() { error } else { error.suggest("drop", Some(path), "leaves it out") })
}
