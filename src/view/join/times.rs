//! Saying the times of several inputs in common units, exactly.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use itertools::Itertools;
use serde_json::{Map, Value};

use super::Inputs;
use crate::buffer::Buffer;
use crate::codec::Scratch;
use crate::convention::{Clock, Instant, TimeCells, Variable};
use crate::element::{Bits, DataType};
use crate::error::{Result, bail, error};
use crate::geometry::Strided;
use crate::limits;
use crate::source::{ChunkReader, Mapped, Source, agreement};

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
    let is_joined = |array: &Variable| array.reason_to_skip.is_none() && !array.axes_of(dimension).is_empty();
    let mut bounds_of = BTreeMap::new();
    for time in arrays.iter().filter(|array| is_joined(array) && clock(array, array).is_some()) {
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
        for attribute in ["bounds", "climatology"] {
            paths.extend(dataset.named_in(variable, attribute)?.into_iter().map(|bounds| bounds.path.clone()));
        }
    }
    Ok(paths)
}

/// Bounds take the units and the calendar of their time, unless they have their own.
fn clock(array: &Variable, time: &Variable) -> Option<Clock> {
    let text = |name| array.text(name).or(time.text(name));
    Clock::parse(text("units")?, text("calendar"))
}

/// In the first input's units, or else in the longest finer ones that hold every time.
fn restate(inputs: &Inputs<'_>, time: &str, bounds: &BTreeSet<String>) -> Result<Vec<(String, Restated)>> {
    let paths = [time].into_iter().chain(bounds.iter().map(String::as_str));
    let members: Vec<Member> = paths.map(|path| Member::open(inputs, path, time, !bounds.is_empty())).try_collect()?;
    let first = &members[0].cells[0];
    if members.iter().all(Member::is_spelled_alike) {
        return Ok(members.iter().map(|member| member.restated(inputs, None, &member.cells[0])).collect());
    }
    let own_units = members[0].sources[0].variable.text("units").unwrap_or_default().to_owned();
    let mut too_narrow = &members[0];
    let finer_units = first.clock.finer_units().filter(|_| !inputs.grows());
    for (units, clock) in [(own_units, first.clock)].into_iter().chain(finer_units) {
        let targets = members.iter().map(|member| member.cells[0].with_clock(clock)).collect_vec();
        let mut all_fit = true;
        for (member, target) in members.iter().zip(&targets) {
            if !member.fits(inputs, target).map_err(|error| error.in_array(&member.path))? {
                all_fit = false;
                if clock == first.clock {
                    too_narrow = member;
                }
                break;
            }
        }
        if all_fit {
            return Ok(members
                .iter()
                .zip(&targets)
                .map(|(member, target)| member.restated(inputs, Some(&units), target))
                .collect());
        }
    }
    bail!(
        Refused,
        "the inputs disagree on the units or the markers, and the first one's {} cannot hold all their times exactly{}",
        too_narrow.sources[0].data_type,
        if too_narrow.path == time { String::new() } else { format!(" in {}", too_narrow.path) }
    )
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
        let first_clock = clock(first_time, first_time);
        let inputs = inputs.having(path);
        let sources = inputs.sources(path)?;
        let times = inputs.variables(time);
        let is_axis = has_bounds || first_time.is_coordinate();
        let cells = inputs.each(0, |position| {
            let variable = &sources[position].variable;
            let time = times[position];
            let Some(clock) = clock(variable, time) else {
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
            (["units", "calendar"].map(|name| source.variable.attributes.get(name).cloned()), source.data_type)
        };
        // Each format gives an axis of integers its own fill value.
        let is_marked_alike = |source: &Arc<dyn Source>| agreement::for_joining([&self.sources[0], source]).is_none();
        self.sources.iter().map(spelling).all_equal()
            && (!self.is_axis || self.sources.iter().all(is_marked_alike))
            && self.cells.iter().all(|cells| cells.counts_like(&self.cells[0]))
    }

    /// Whether `target` can say every time of every input, and keeps neighbouring steps apart.
    fn fits(&self, inputs: &Inputs<'_>, target: &TimeCells) -> Result<bool> {
        let inputs = &inputs.having(&self.path);
        let bytes = self.sources.iter().map(|source| source.working_bytes() + source.open_object_bytes()).max();
        let trials = inputs.each(bytes.unwrap_or(0), |position| self.trial(inputs, position, target))?;
        if inputs.grows() {
            inputs.each(0, |position| match trials[position].fails {
                true => bail!(Refused, "the cube's units and type cannot hold its times exactly"),
                false => Ok(()),
            })?;
        }
        let with_steps = trials.iter().zip(&self.cells).filter(|(trial, _)| trial.first.is_some());
        for ((trial, cells), (next_trial, next_cells)) in with_steps.tuple_windows() {
            let is_rounded_alike = cells.counts_like(next_cells) && !cells.counts_like(target);
            if is_rounded_alike && trial.last.zip(next_trial.first).is_some_and(|(last, next)| last.merges_with(next)) {
                return Ok(false);
            }
        }
        Ok(trials.iter().all(|trial| !trial.fails))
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
    let absent = source.data_type.bytes_of(source.absent_value());
    let mut encoded = Buffer::default();
    let mut scratch = Scratch::default();
    for chunk in 0..source.chunks.len() {
        inputs.job.proceed()?;
        let (bytes, cells) = match reader.read(chunk, &mut encoded, &mut scratch, &inputs.job.meter)? {
            Some(decoded) => (decoded.bytes, decoded.cells),
            // One cell speaks for an absent chunk.
            None => (&absent[..], Strided::dense(&[])),
        };
        for offset in cells.offsets() {
            if !take(DataType::bits_in(&bytes[offset * size..][..size]))? {
                return Ok(());
            }
        }
    }
    Ok(())
}
