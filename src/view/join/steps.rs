//! Where the steps of each input go.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use itertools::Itertools;

use super::Inputs;
use crate::convention::{Instant, Scale, Variable, say_interval};
use crate::element::Scalar;
use crate::engine::coordinates;
use crate::error::{Error, Result, bail, error};
use crate::limits;
use crate::view::Overlap;
use crate::view::runs::{Run, push_step};

/// The steps of one array in the join.
pub(super) struct Layout {
    pub length: u64,
    /// The `origin` of each is the position of an input.
    pub runs: Vec<Run>,
    /// How many steps the first input has.
    pub first_length: u64,
    /// Where a cube grows, those of its steps that an input has too.
    pub repeated: Vec<u64>,
}

impl Layout {
    /// Each input's steps after those of the one before.
    pub fn in_turn(lengths: impl IntoIterator<Item = u64>) -> Result<Self> {
        let mut layout = Self { length: 0, runs: Vec::new(), first_length: 0, repeated: Vec::new() };
        for (origin, length) in lengths.into_iter().enumerate() {
            layout.runs.push(Run { origin, from: 0..length, to: layout.length });
            layout.length = limits::CELLS.check(layout.length + length)?;
        }
        layout.first_length = layout.runs.first().map_or(0, |first| first.from.end);
        Ok(layout)
    }

    /// The steps that no input gives.
    pub fn holes(&self) -> Vec<Range<u64>> {
        let ends = self.runs.iter().map(|run| run.to + (run.from.end - run.from.start));
        let starts = self.runs.iter().map(|run| run.to).chain([self.length]);
        [0].into_iter().chain(ends).zip(starts).map(|(start, end)| start..end).filter(|hole| !hole.is_empty()).collect()
    }
}

/// The merged steps of one coordinate.
pub(super) struct Steps {
    scale: Scale,
    /// Rising: the instants of a time, or else the numbers.
    keys: Vec<Scalar>,
    /// By an input's rank, the place of each of its steps.
    places: HashMap<usize, Vec<u64>>,
}

fn order(first: &Scalar, second: &Scalar) -> Ordering {
    first.compare(*second).unwrap_or(Ordering::Equal)
}

impl Steps {
    /// `inputs` are those that have the coordinate.
    pub fn read(inputs: &Inputs<'_>, path: &str) -> Result<Self> {
        let sources = inputs.sources(path)?;
        let scale = coordinates::scale(&*sources[0])?;
        let bytes = sources.iter().map(|source| source.working_bytes()).max().unwrap_or(0);
        let own_keys = inputs.each(bytes, |position| {
            let coordinate = coordinates::read(inputs.job, &sources[position])?;
            let key = |index| coordinate.scale.key(coordinate.value(index));
            let keys = (0..sources[position].shape()[0]).map(key).collect_vec();
            match keys.iter().position(|&key| key == Scalar::NaT || key.compare(key).is_none()) {
                Some(index) => bail!(Refused, "its step {index} has no value, and so no place"),
                None => Ok(keys),
            }
        })?;
        limits::COORDINATE_VALUES.check(own_keys.iter().map(|keys| keys.len() as u64).sum())?;

        let mut keys = own_keys.concat();
        keys.sort_by(order);
        keys.dedup_by(|first, second| order(first, second).is_eq());
        let mut steps = Self { scale, keys, places: HashMap::new() };
        if inputs.grows {
            steps.require_none_inserted(inputs, &own_keys)?;
        }
        if let Some(step) = inputs.options.step {
            // A cube's grid starts at its last step.
            let start = if inputs.grows { own_keys[0].len().saturating_sub(1) } else { 0 };
            let grid = steps.grid(inputs, &own_keys, start, step)?;
            steps.keys.splice(start.., grid);
        }
        for (&rank, own) in inputs.ranks.iter().zip(&own_keys) {
            let place = |key| steps.keys.partition_point(|other| order(other, key).is_lt()) as u64;
            steps.places.insert(rank, own.iter().map(place).collect());
        }
        Ok(steps)
    }

    /// A cube's steps keep their places, so every other must come after them.
    fn require_none_inserted(&self, inputs: &Inputs<'_>, own_keys: &[Vec<Scalar>]) -> Result<()> {
        let old = &own_keys[0];
        if let Some((_, &key)) = old.iter().tuple_windows().find(|(before, key)| order(before, key).is_ge()) {
            return Err(inputs.blame(0, error!(Refused, "it does not rise at {}, so it cannot grow", self.say(key))));
        }
        inputs.each(0, |position| {
            let is_inserted = |key: &&Scalar| old.binary_search_by(|it| order(it, key)).is_err_and(|at| at < old.len());
            let Some(&key) = own_keys[position].iter().find(is_inserted) else { return Ok(()) };
            let error = error!(Refused, "its step {} lies before the cube's end, and the cube lacks it", self.say(key));
            Err(error.suggest("step", Some("..."), "keeps a place for such steps, when a cube is made or grows"))
        })?;
        Ok(())
    }

    /// Every instant from the key at `start` to the last, a step apart.
    fn grid(&self, inputs: &Inputs<'_>, own_keys: &[Vec<Scalar>], start: usize, step: Duration) -> Result<Vec<Scalar>> {
        let interval = say_interval(step);
        if !self.scale.is_time() {
            bail!(InvalidArgument, "it holds no times, so it has no steps of {interval}");
        }
        let (Some(&Scalar::Int(first)), Some(&Scalar::Int(last))) = (self.keys.get(start), self.keys.last()) else {
            return Ok(Vec::new());
        };
        let step = step.as_nanos() as Instant;
        inputs.each(0, |position| {
            let is_off = |key: &&Scalar| matches!(**key, Scalar::Int(at) if at > first && (at - first) % step != 0);
            let Some(&key) = own_keys[position].iter().find(is_off) else { return Ok(()) };
            let [date, start] = [key, Scalar::Int(first)].map(|key| self.say(key));
            bail!(Refused, "{date} is not a whole number of steps of {interval} after {start}")
        })?;
        let count = u64::try_from((last - first) / step + 1).unwrap_or(u64::MAX);
        limits::COORDINATE_VALUES.check(count)?;
        Ok((0..count).map(|index| Scalar::Int(first + Instant::from(index) * step)).collect())
    }

    fn say(&self, key: Scalar) -> String {
        match (self.scale.clock(), key) {
            (Some(clock), Scalar::Int(instant)) => clock.format(instant),
            _ => self.scale.say(key),
        }
    }

    /// A date, or a number.
    pub fn say_place(&self, place: u64) -> String {
        self.say(self.keys[place as usize])
    }

    pub fn instant_at(&self, place: u64) -> Option<Instant> {
        match self.keys[place as usize] {
            Scalar::Int(instant) if self.scale.is_time() => Some(instant),
            _ => None,
        }
    }

    /// The place of an input's earliest step.
    pub fn start_of(&self, rank: usize) -> Option<u64> {
        self.places.get(&rank)?.iter().min().copied()
    }

    /// Gives each place to one step of one of `variables`, which are those of `inputs`.
    pub fn layout(
        &self,
        inputs: &Inputs<'_>,
        variables: &[&Variable],
        axis: usize,
        overlap: Option<Overlap>,
    ) -> Result<Layout> {
        let mut givers: Vec<Option<Giver>> = vec![None; self.keys.len()];
        let mut failure = None;
        let first_length = variables[0].shape[axis];
        let old_length = if inputs.grows { first_length } else { 0 };
        let mut repeated = Vec::new();
        for index in 0..old_length {
            givers[index as usize] = Some(Giver { position: 0, index });
        }
        for position in (usize::from(inputs.grows)..variables.len()).sorted_by_key(|&position| inputs.ranks[position]) {
            let places = self.places.get(&inputs.ranks[position]);
            let Some(places) = places.filter(|places| places.len() as u64 == variables[position].shape[axis]) else {
                let error = error!(Refused, "it has no coordinate {} of its length, to place it by", self.scale.name);
                failure = Some(inputs.blame(position, error));
                continue;
            };
            let mut clash = None;
            for (index, &place) in (0..).zip(places) {
                if place < old_length {
                    repeated.push(place);
                }
                match (givers[place as usize], overlap) {
                    (None, _) | (_, Some(Overlap::Last)) => givers[place as usize] = Some(Giver { position, index }),
                    (Some(_), Some(Overlap::First)) => {}
                    (Some(_), None) if place < old_length => {}
                    (Some(earlier), None) => _ = clash.get_or_insert((place, earlier.position)),
                }
            }
            if let Some((place, earlier)) = clash {
                failure = Some(inputs.blame(position, self.clash(place, &inputs.datasets[earlier].shown)));
            }
        }
        if let Some(error) = failure {
            return Err(error);
        }
        let mut runs = Vec::new();
        for (place, giver) in (0..).zip(givers) {
            if let Some(Giver { position, index }) = giver {
                push_step(&mut runs, position, index, place);
            }
        }
        Ok(Layout { length: self.keys.len() as u64, runs, first_length, repeated })
    }

    fn clash(&self, place: u64, earlier: &str) -> Error {
        error!(Refused, "it has the step {}, which {earlier} has already", self.say_place(place))
            .suggest("overlap", Some("first"), "keeps a step of the input that is given first")
            .suggest("overlap", Some("last"), "keeps that of the last")
    }
}

/// A step of an input.
#[derive(Clone, Copy)]
struct Giver {
    position: usize,
    index: u64,
}
