//! Which input gives each step of one array.

use std::ops::Range;

use itertools::Itertools;

use super::Inputs;
use super::steps::Steps;
use crate::error::{Error, Result, error};
use crate::geometry::Runs;
use crate::limits;
use crate::view::Overlap;
use crate::view::runs::StepRun;

pub(super) struct Layout {
    pub length: u64,
    /// In the order of their places. The `origin` of each is the position of an input.
    pub runs: Vec<StepRun>,
}

impl Layout {
    /// Each input's steps after those of the one before.
    pub fn in_turn(lengths: impl IntoIterator<Item = u64>) -> Result<Self> {
        let mut layout = Self { length: 0, runs: Vec::new() };
        for (origin, length) in lengths.into_iter().enumerate() {
            layout.runs.push(StepRun { origin, from: 0..length, to: layout.length });
            layout.length = limits::CELLS.check(layout.length + length)?;
        }
        Ok(layout)
    }

    /// Gives each place to one step of one of `inputs`, which have these lengths. A cube that grows gets none.
    pub fn placed(steps: &Steps, inputs: &Inputs<'_>, lengths: &[u64], overlap: Option<Overlap>) -> Result<Self> {
        let mut offers = Vec::new();
        let mut failure = None;
        for position in inputs.positions_but_the_cubes().sorted_by_key(|&position| inputs.ranks[position]) {
            let own = steps.runs_of(inputs.ranks[position]);
            if own.iter().map(|run| run.from.end - run.from.start).sum::<u64>() != lengths[position] {
                let error = error!(Refused, "it has no coordinate {} of its length, to place it by", steps.name);
                failure = Some(inputs.blame(position, error));
                continue;
            }
            let in_own_order = own.iter().sorted_by_key(|run| run.from.start);
            offers.extend(in_own_order.map(|run| StepRun { origin: position, ..run.clone() }));
        }
        if overlap == Some(Overlap::Last) {
            offers.reverse();
        }

        let mut layout = Self { length: steps.len(), runs: Vec::new() };
        let mut taken = Runs::default();
        let mut last_blamed = None;
        for offer in offers {
            let repeated = taken.within(&offer.places()).next();
            if let (Some(repeated), None) = (repeated, overlap)
                && last_blamed.replace(offer.origin) != Some(offer.origin)
            {
                failure = Some(inputs.blame(offer.origin, layout.clash(steps, inputs, repeated.start)));
            }
            layout.runs.extend(taken.gaps(&offer.places()).into_iter().map(|free| offer.part(free)));
            taken.insert(offer.places());
        }
        layout.runs.sort_by_key(|run| run.to);
        failure.map_or(Ok(layout), Err)
    }

    pub fn clash(&self, steps: &Steps, inputs: &Inputs<'_>, place: u64) -> Error {
        let earlier = self.runs.iter().rfind(|run| run.places().contains(&place));
        let earlier = earlier.map_or("an input", |run| &inputs.datasets[run.origin].shown);
        error!(Refused, "it has the step {}, which {earlier} has already", steps.say_place(place))
            .suggest("overlap", Some("first"), "keeps a step of the input that is given first")
            .suggest("overlap", Some("last"), "keeps that of the last")
    }

    /// The steps that some input gives.
    pub fn given(&self) -> Runs {
        self.runs.iter().map(StepRun::places).collect()
    }

    /// The steps that no input gives.
    pub fn holes(&self) -> Vec<Range<u64>> {
        self.given().gaps(&(0..self.length))
    }

    /// Its runs, cut to some places.
    pub fn within<'a>(&'a self, places: &'a Runs) -> impl Iterator<Item = StepRun> + 'a {
        self.runs.iter().flat_map(|run| places.within(&run.places()).map(|shared| run.part(shared)))
    }
}
