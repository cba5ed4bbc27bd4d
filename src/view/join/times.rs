//! Saying the times of several inputs in common units, exactly.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use itertools::Itertools;
use serde_json::{Map, Value};

use super::Inputs;
use crate::convention::{Clock, Instant, Rounding, TimeCells, Variable};
use crate::element::{Bits, DataType};
use crate::error::{Result, bail, error};
use crate::limits;
use crate::source::{Buffers, ChunkReader, Decoded, Description, Mapped, Source, agreement};

/// A time or its bounds as the join has them.
pub(super) struct Restated {
    pub attributes: Map<String, Value>,
    /// One for each input. Their cells are restated as each chunk is read.
    pub sources: Vec<Arc<dyn Source>>,
}

/// A time or its bounds as the inputs have them.
struct Member {
    path: String,
    sources: Vec<Arc<dyn Source>>,
    cells: Vec<TimeCells>,
    /// Whether it is a coordinate or its bounds, where a fill value means nothing.
    is_axis: bool,
}

/// Every CF time among `arrays` that has the dimension, and their bounds, by path. `None` stands for one with a fault.
pub(super) fn restate_all(
    inputs: &Inputs<'_>,
    arrays: &[Variable],
    dimension: &str,
) -> Result<HashMap<String, Option<Restated>>> {
    let is_joined = |array: &Variable| array.is_numeric() && !array.axes_of(dimension).is_empty();
    let mut bounds_of = BTreeMap::new();
    for time in arrays.iter().filter(|array| is_joined(array) && holds_times(&inputs.having(&array.path), array)) {
        let mut bounds = bounds_in_any_input(&inputs.having(&time.path), &time.path)?;
        let is_beside_it = |path: &str| inputs.having(path).datasets.iter().all(|own| own.array(&time.path).is_some());
        let is_among_joined = |path: &str| arrays.iter().any(|array| array.path == path && is_joined(array));
        bounds.retain(|path| *path != time.path && is_among_joined(path) && is_beside_it(path));
        bounds_of.insert(&time.path, bounds);
    }
    let all_bounds: BTreeSet<&String> = bounds_of.values().flatten().collect();
    let mut restated = HashMap::new();
    for (&time, bounds) in bounds_of.iter().filter(|(time, _)| !all_bounds.contains(*time)) {
        match inputs.faults.catch(time, || restate(inputs, time, bounds))? {
            Some(members) => restated.extend(members.into_iter().map(|(path, member)| (path, Some(member)))),
            None => restated.extend(bounds.iter().chain([time]).map(|path| (path.clone(), None))),
        }
    }
    Ok(restated)
}

fn bounds_in_any_input(inputs: &Inputs<'_>, time: &str) -> Result<BTreeSet<String>> {
    let mut paths = BTreeSet::new();
    for (dataset, variable) in inputs.datasets.iter().zip(inputs.variables(time)) {
        paths.extend(dataset.bounds_of(variable)?.into_iter().map(|bounds| bounds.path.clone()));
    }
    Ok(paths)
}

/// By the first of `inputs`, which have the array.
fn holds_times(inputs: &Inputs<'_>, array: &Variable) -> bool {
    let is_numpys = || inputs.first().format.open(array).is_ok_and(|it| Clock::of_numpy(&it.numpy_type).is_some());
    array.clock().is_some() || array.text("units").is_none() && is_numpys()
}

/// That of a time, or of its bounds.
fn clock(array: &Description, time: &Variable) -> Option<Clock> {
    Clock::of_numpy(&array.numpy_type).or_else(|| array.variable.clock_as_bounds_of(time))
}

/// In the first input's units, or else in the longest finer ones that hold every time.
///
/// Where none holds them to the microsecond, floats stand for the round times that their type cannot tell from them.
fn restate(inputs: &Inputs<'_>, time: &str, bounds: &BTreeSet<String>) -> Result<Vec<(String, Restated)>> {
    let paths = [time].into_iter().chain(bounds.iter().map(String::as_str));
    let mut members: Vec<_> = paths.map(|path| Member::open(inputs, path, time, !bounds.is_empty())).try_collect()?;
    if members.iter().all(Member::is_spelled_alike) {
        return Ok(members.iter().map(|member| member.restated(inputs, None, &member.cells[0])).collect());
    }
    let own_clock = members[0].cells[0].clock;
    let own_units = members[0].sources[0].variable.text("units").map(str::to_owned);
    let mut spellings = vec![(own_units.clone().unwrap_or_default(), own_clock)];
    if own_units.is_some() && !inputs.grows() {
        spellings.extend(own_clock.finer_units());
    }
    let of_the_step = inputs.options.step.map(|step| Rounding::ForStep(step.as_nanos() as i128));
    for rounding in [Rounding::Microsecond, Rounding::Likely].into_iter().chain(of_the_step) {
        for cells in members.iter_mut().flat_map(|member| &mut member.cells) {
            *cells = cells.with_rounding(rounding);
        }
        for (units, clock) in &spellings {
            if first_misfit(inputs, &members, *clock)?.is_none() {
                let restated = |it: &Member| it.restated(inputs, Some(units), &it.cells[0].with_clock(*clock));
                return Ok(members.iter().map(restated).collect());
            }
        }
    }
    let Misfit { member, position } = first_misfit(inputs, &members, own_clock)?.unwrap_or_default();
    let member = &members[member];
    if inputs.grows() {
        let error = error!(Refused, "the cube's units and type cannot hold its times exactly");
        return Err(inputs.having(&member.path).blame(position, error.in_array(&member.path)));
    }
    bail!(
        Refused,
        "the inputs disagree on the units or the markers, and the first one's {} cannot hold all their times exactly{}",
        member.sources[0].data_type,
        if member.path == time { String::new() } else { format!(" in {}", member.path) }
    )
}

/// The positions of a member, and of one of the inputs that have it.
#[derive(Default)]
struct Misfit {
    member: usize,
    position: usize,
}

fn first_misfit(inputs: &Inputs<'_>, members: &[Member], clock: Clock) -> Result<Option<Misfit>> {
    for (number, member) in members.iter().enumerate() {
        let misfit = member.first_misfit(inputs, &member.cells[0].with_clock(clock));
        if let Some(position) = misfit.map_err(|error| error.in_array(&member.path))? {
            return Ok(Some(Misfit { member: number, position }));
        }
    }
    Ok(None)
}

/// A cell, and when it is unless it is missing.
#[derive(Clone, Copy)]
struct Step {
    bits: Bits,
    instant: Option<Instant>,
}

impl Step {
    /// Whether two cells that differ would become one, since an instant is a float rounded to microseconds.
    fn merges_with(self, next: Self) -> bool {
        self.bits != next.bits && self.instant.is_some() && self.instant == next.instant
    }
}

/// What going through one input's cells has shown.
#[derive(Default)]
struct Trial {
    fails: bool,
    first: Option<Step>,
    last: Option<Step>,
}

impl Member {
    fn open(inputs: &Inputs<'_>, path: &str, time: &str, has_bounds: bool) -> Result<Self> {
        let first_time = inputs.variables(time)[0];
        let first_clock = clock(&*inputs.having(time).first().format.open(first_time)?, first_time);
        let inputs = inputs.having(path);
        let sources = inputs.sources(path)?;
        let times = inputs.variables(time);
        let is_axis = has_bounds || first_time.is_coordinate();
        let cells = inputs.each(0, |position| {
            let variable = &sources[position].variable;
            let time = times[position];
            let Some(clock) = clock(&sources[position], time) else {
                let units = variable.text("units").or(time.text("units")).unwrap_or_default();
                bail!(Refused, "the inputs disagree on the units: this has {units:?}, which is no plain time")
            };
            if !first_clock.is_some_and(|first| clock.same_calendar(&first)) {
                let found = variable.text("calendar").or(time.text("calendar")).unwrap_or("standard");
                let expected = first_time.text("calendar").unwrap_or("standard");
                bail!(Refused, "the inputs disagree on the calendar: this has {found}, and the first has {expected}");
            }
            TimeCells::new(clock, variable, &sources[position].masking(), is_axis)
        });
        Ok(Self { path: path.to_owned(), cells: cells.map_err(|error| error.in_array(path))?, sources, is_axis })
    }

    fn is_spelled_alike(&self) -> bool {
        let spelling = |source: &Arc<dyn Source>| {
            (["units", "calendar"].map(|name| source.variable.attributes.get(name).cloned()), source.numpy_type.clone())
        };
        // Each format gives an axis of integers its own fill value.
        let is_marked_alike = |source: &Arc<dyn Source>| agreement::for_joining([&self.sources[0], source]).is_none();
        self.sources.iter().map(spelling).all_equal()
            && (!self.is_axis || self.sources.iter().all(is_marked_alike))
            && self.cells.iter().all(|cells| cells.counts_like(&self.cells[0]))
    }

    /// The position of the first input with a time that `target` cannot say, or cannot keep apart from its neighbour.
    fn first_misfit(&self, inputs: &Inputs<'_>, target: &TimeCells) -> Result<Option<usize>> {
        let inputs = &inputs.having(&self.path);
        let bytes = self.sources.iter().map(|source| source.working_bytes() + source.open_object_bytes()).max();
        let trials = inputs.each(bytes.unwrap_or(0), |position| self.trial(inputs, position, target))?;
        let with_steps = (0..trials.len()).filter(|&position| trials[position].first.is_some());
        for (before, after) in with_steps.tuple_windows() {
            let cells = &self.cells[before];
            let is_rounded_alike = cells.counts_like(&self.cells[after]) && !cells.counts_like(target);
            let neighbours = trials[before].last.zip(trials[after].first);
            if is_rounded_alike && neighbours.is_some_and(|(last, next)| last.merges_with(next)) {
                return Ok(Some(after));
            }
        }
        Ok(trials.iter().position(|trial| trial.fails))
    }

    fn trial(&self, inputs: &Inputs<'_>, position: usize, target: &TimeCells) -> Result<Trial> {
        let source = &self.sources[position];
        let cells = &self.cells[position];
        limits::RESTATED_CELLS.check(source.chunks.cells())?;
        let has_steps = source.shape().len() == 1 && !cells.counts_like(target);
        let mut trial = Trial::default();
        let mut previous = None;
        each_cell(inputs, source, &mut |bits| {
            if previous.replace(bits) != Some(bits) {
                trial.fails |= cells.restate(bits, target)?.is_none();
            }
            if has_steps {
                let step = Step { bits, instant: cells.instant(bits)? };
                trial.fails |= trial.last.replace(step).is_some_and(|last| last.merges_with(step));
                trial.first.get_or_insert(step);
            }
            Ok(!trial.fails)
        })?;
        Ok(trial)
    }

    /// With `units`, every input is put in those, which `target` counts in.
    fn restated(&self, inputs: &Inputs<'_>, units: Option<&str>, target: &TimeCells) -> (String, Restated) {
        let model = &self.sources[0];
        let mut variable = model.variable.clone();
        let mut sources = self.sources.clone();
        if let Some(units) = units {
            if let Some(own) = variable.attributes.get_mut("units") {
                *own = units.into();
            }
            let is_model_right = variable.attributes == model.variable.attributes && self.cells[0].counts_like(target);
            for (source, cells) in sources.iter_mut().zip(&self.cells) {
                let is_right =
                    is_model_right && cells.counts_like(target) && agreement::for_joining([model, source]).is_none();
                if !is_right {
                    let map = restating(cells.clone(), target.clone());
                    *source = Arc::new(Mapped::new(source, model, &variable, Box::new(map), &inputs.job.meter));
                }
            }
        }
        super::limits::widen(&inputs.having(&self.path), &self.path, &self.cells, target, &mut variable.attributes);
        (self.path.clone(), Restated { attributes: variable.attributes.clone(), sources })
    }
}

fn restating(own: TimeCells, target: TimeCells) -> impl Fn(Bits) -> Result<Bits> {
    move |bits| own.restate(bits, &target)?.ok_or_else(|| error!(Refused, "the times changed while they were read"))
}

/// Hands on the cells, chunk by chunk, for as long as `take` returns true.
fn each_cell(inputs: &Inputs<'_>, source: &Arc<dyn Source>, take: &mut dyn FnMut(Bits) -> Result<bool>) -> Result<()> {
    let reader = ChunkReader::on_demand(source);
    let size = source.data_type.size();
    let mut buffers = Buffers::default();
    for number in 0..source.chunks.len() {
        inputs.job.proceed()?;
        let mut chunk = reader.open(number, &mut buffers)?;
        let Decoded { bytes, cells, .. } = chunk.decode_all(&inputs.job.meter)?;
        // One cell speaks for an absent chunk.
        for offset in cells.offsets().take(bytes.len() / size) {
            if !take(DataType::bits_in(&bytes[offset * size..][..size]))? {
                return Ok(());
            }
        }
    }
    Ok(())
}
