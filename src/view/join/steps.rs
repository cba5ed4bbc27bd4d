//! The steps of all inputs in one order, and the *place* that this gives each.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use itertools::Itertools;

use super::keys::{Key, Keys};
use super::reading::Reading;
use super::{Inputs, Mode};
use crate::convention::{Instant, say_interval, usual_distance};
use crate::engine::coordinates::CoordinateReader;
use crate::error::{Error, Result, bail, error};
use crate::geometry::Runs;
use crate::limits;
use crate::store::split;
use crate::view::runs::{StepRun, push_step};

/// A new step that lies over so many usual distances past the one before is taken for a wrong date.
const FARTHEST_IN_USUAL_DISTANCES: f64 = 100.0;
/// About what a run takes here, and as a part of an array.
const RUN_BYTES: u64 = 512;

/// The merged steps of one coordinate.
pub(super) struct Steps {
    pub name: String,
    /// The places of the steps that only the grid gives.
    pub made: Runs,
    reading: Reading,
    /// By place.
    keys: Keys,
    /// By an input's rank, where its steps go.
    runs: HashMap<usize, Vec<StepRun>>,
}

/// A step of an input. They sort by key, and then as they were given.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct InputStep {
    key: Key,
    position: usize,
    index: u64,
}

/// The steps while they are merged.
struct Merger<'a> {
    inputs: &'a Inputs<'a>,
    reading: &'a Reading,
    /// The key of the last step of a cube that grows.
    cubes_end: Option<Key>,
    /// How far a new step of such a cube may lie past the one before.
    farthest: Option<Key>,
    grid: Option<Duration>,
    keys: Keys,
    made: Runs,
    made_steps: u64,
}

impl Steps {
    /// `inputs` are those that have the coordinate. `None` for a listed time that does not tell its own steps apart.
    pub fn read(inputs: &Inputs<'_>, path: &str) -> Result<Option<Self>> {
        let is_listed = !inputs.variables(path)[0].is_coordinate();
        if is_listed && !rises_in_each(inputs, path)? {
            return Ok(None);
        }
        let (reading, own_keys) = Reading::of(inputs, path)?;
        let mut merger = Merger::new(inputs, &reading, &own_keys)?;
        let mut runs = vec![Vec::new(); own_keys.len()];
        let mut faults = BTreeMap::new();
        for step in in_order(inputs, &own_keys)? {
            match merger.fault_of(step) {
                Some(fault) => _ = faults.entry(step.position).or_insert(fault),
                None => push_step(&mut runs[step.position], 0, step.index, merger.place(step.key)?),
            }
        }
        let blamed = faults.into_iter().map(|(position, fault)| inputs.blame(position, fault)).collect_vec();
        if let Some(first) = blamed.into_iter().next() {
            return Err(first);
        }
        inputs.job.hold(RUN_BYTES * runs.iter().map(|own| own.len().saturating_sub(1) as u64).sum::<u64>())?;
        let Merger { keys, made, .. } = merger;
        let runs = inputs.ranks.iter().copied().zip(runs).collect();
        Ok(Some(Self { name: split(path).1.to_owned(), made, reading, keys, runs }))
    }

    pub fn len(&self) -> u64 {
        self.keys.len()
    }

    /// In the order of their places.
    pub fn runs_of(&self, rank: usize) -> &[StepRun] {
        self.runs.get(&rank).map_or(&[], Vec::as_slice)
    }

    /// A date, or a number.
    pub fn say_place(&self, place: u64) -> String {
        self.reading.say(self.keys.get(place))
    }

    pub fn instant_at(&self, place: u64) -> Option<Instant> {
        matches!(self.reading, Reading::Times(_)).then(|| self.keys.get(place))
    }
}

/// Soundings may share a time, or lack one.
fn rises_in_each(inputs: &Inputs<'_>, path: &str) -> Result<bool> {
    let sources = inputs.sources(path)?;
    let bytes = sources.iter().map(|source| source.working_bytes()).max().unwrap_or(0);
    let rises = inputs.each(bytes, |position| {
        let mut reader = CoordinateReader::in_order(inputs.job, &sources[position])?;
        let mut before = None;
        for index in 0..sources[position].shape()[0] {
            let value = reader.value(index)?;
            let instant = reader.scale.instant(value);
            if instant <= before {
                return Ok(false);
            }
            before = instant;
        }
        Ok(true)
    })?;
    Ok(!rises.contains(&false))
}

/// Merges the stretches in which each input rises. Most inputs are one.
fn in_order<'a>(inputs: &Inputs<'_>, own_keys: &'a [Keys]) -> Result<impl Iterator<Item = InputStep> + use<'a>> {
    let mut stretches = Vec::new();
    for (position, keys) in own_keys.iter().enumerate() {
        inputs.job.hold(RUN_BYTES * keys.descents().count() as u64)?;
        let borders = [0].into_iter().chain(keys.descents()).chain([keys.len()]);
        for (start, end) in borders.tuple_windows() {
            stretches.push((start..end).map(move |index| InputStep { key: keys.get(index), position, index }));
        }
    }
    Ok(stretches.into_iter().kmerge())
}

impl<'a> Merger<'a> {
    fn new(inputs: &'a Inputs<'a>, reading: &'a Reading, own_keys: &[Keys]) -> Result<Self> {
        let grid = inputs.options.step;
        let holds_times = matches!(reading, Reading::Times(_));
        if let (Some(step), false) = (grid, holds_times) {
            bail!(InvalidArgument, "it holds no times, so it has no steps of {}", say_interval(step));
        }
        let mut merger = Self {
            inputs,
            reading,
            cubes_end: None,
            farthest: None,
            grid,
            keys: Keys::default(),
            made: Runs::default(),
            made_steps: 0,
        };
        let Mode::Append(cube) = inputs.mode else { return Ok(merger) };
        if let Some(index) = own_keys[0].descents().next() {
            let step = reading.say(own_keys[0].get(index));
            return Err(inputs.blame(0, error!(Refused, "it does not rise at {step}, so it cannot grow")));
        }
        merger.cubes_end = own_keys[0].last();
        merger.farthest = match cube.max_gap {
            _ if !holds_times => None,
            Some(max_gap) => Some(max_gap.as_nanos() as Key),
            None => merger.usual_distance(own_keys)?.map(|usual| (FARTHEST_IN_USUAL_DISTANCES * usual) as Key),
        };
        Ok(merger)
    }

    /// The cube's, or the grid's if that is longer. For a cube of one step without a grid, that of all the steps.
    fn usual_distance(&self, own_keys: &[Keys]) -> Result<Option<f64>> {
        let of_the_grid = self.grid.map(|step| step.as_nanos() as f64);
        let known = usual_distance(own_keys[0].distances()).into_iter().chain(of_the_grid).reduce(f64::max);
        if known.is_some() {
            return Ok(known);
        }
        let mut all = Keys::default();
        for key in in_order(self.inputs, own_keys)?.map(|step| step.key).dedup() {
            all.push(self.inputs.job, key)?;
        }
        Ok(usual_distance(all.distances()))
    }

    /// Why the next step can have no place.
    fn fault_of(&self, InputStep { key, position, .. }: InputStep) -> Option<Error> {
        let is_the_cubes = self.cubes_end.is_some() && position == 0;
        if is_the_cubes || self.keys.last() == Some(key) {
            return None;
        }
        let step = || self.reading.say(key);
        if self.cubes_end.is_some_and(|end| key < end) {
            return Some(error!(
                Refused,
                "its step {} lies before the cube's end, and the cube lacks it; a cube that is made and grown with \
                 --step keeps a place for such steps",
                step()
            ));
        }
        let last = self.keys.last()?;
        if let Some(grid) = self.grid
            && (key - last) % grid.as_nanos() as Key != 0
        {
            let start = self.reading.say(self.cubes_end.unwrap_or(self.keys.get(0)));
            let interval = say_interval(grid);
            return Some(error!(Refused, "{} is not a whole number of steps of {interval} after {start}", step()));
        }
        if self.farthest.is_some_and(|farthest| key - last > farthest) {
            const DAY: u128 = Duration::from_secs(86_400).as_nanos();
            let before = self.reading.say(last);
            let error =
                error!(Refused, "its step {} lies so far past {before} that it is taken for a wrong date", step());
            let days = (key - last).unsigned_abs().div_ceil(DAY);
            return Some(error.suggest("max_gap", Some(&format!("{days}d")), "takes it"));
        }
        None
    }

    /// That of the next key. A grid makes the steps before it that no input has, but none within a cube.
    fn place(&mut self, key: Key) -> Result<u64> {
        let job = self.inputs.job;
        match (self.keys.last(), self.grid) {
            (Some(last), _) if last == key => {}
            (Some(last), Some(grid)) if self.cubes_end.is_none_or(|end| key > end) => {
                let stride = grid.as_nanos() as Key;
                let count = u64::try_from((key - last) / stride).unwrap_or(u64::MAX);
                self.made_steps = limits::MADE_STEPS.check(self.made_steps.saturating_add(count - 1))?;
                self.made.insert(self.keys.len()..self.keys.len() + count - 1);
                self.keys.continue_by(job, stride, count)?;
            }
            _ => self.keys.push(job, key)?,
        }
        Ok(self.keys.len() - 1)
    }
}
