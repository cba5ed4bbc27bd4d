//! Whether an array holds the same in the steps that several inputs have.

use std::sync::Arc;

use super::Inputs;
use super::layout::Layout;
use super::steps::Steps;
use crate::buffer::zeroed;
use crate::element::{DataType, EmptyRule};
use crate::engine::pipeline;
use crate::error::{Result, error};
use crate::geometry::{Region, Runs, slabs};
use crate::source::Source;
use crate::view::runs::StepRun;

/// So many cells are compared at a time.
const SLAB_CELLS: u64 = 1 << 18;

/// One array of the inputs that have it.
pub(super) struct Repeats<'a> {
    pub inputs: &'a Inputs<'a>,
    pub path: &'a str,
    pub axis: usize,
    pub steps: &'a Steps,
    /// One for each input, with their times in common units. Text has none.
    pub sources: &'a [Arc<dyn Source>],
}

/// A step that two inputs give different cells.
pub(super) struct Conflict {
    pub position: usize,
    pub place: u64,
}

impl Repeats<'_> {
    /// Holds each step of these inputs to the first of them that has it.
    pub fn first_conflict(&self, positions: impl IntoIterator<Item = usize>) -> Result<Option<Conflict>> {
        let mut taken = Runs::default();
        let mut firsts: Vec<StepRun> = Vec::new();
        for position in positions {
            for run in self.steps.runs_of(self.inputs.ranks[position]) {
                let run = StepRun { origin: position, ..run.clone() };
                let has_repeats = taken.within(&run.places()).next().is_some();
                if has_repeats {
                    for first in firsts.iter() {
                        let shared = first.to.max(run.to)..first.places().end.min(run.places().end);
                        if !shared.is_empty()
                            && !self.are_equal(&first.part(shared.clone()), &run.part(shared.clone()))?
                        {
                            return Ok(Some(Conflict { position, place: shared.start }));
                        }
                    }
                }
                firsts.extend(taken.gaps(&run.places()).into_iter().map(|free| run.part(free)));
                taken.insert(run.places());
            }
        }
        Ok(None)
    }

    /// Where a cube's steps have other times than the inputs' same steps, its coordinate only counts.
    pub fn require_the_cubes_times(&self, made_or_blank: &Runs) -> Result<()> {
        for position in self.inputs.positions_but_the_cubes() {
            let cubes_length = self.sources[0].shape()[self.axis];
            let repeated: Runs = made_or_blank.gaps(&(0..cubes_length)).into_iter().collect();
            for run in self.steps.runs_of(self.inputs.ranks[position]) {
                for places in repeated.within(&run.places()) {
                    let own = StepRun { origin: position, ..run.part(places.clone()) };
                    if !self.are_equal(&StepRun { origin: 0, to: places.start, from: places.clone() }, &own)? {
                        let name = &self.steps.name;
                        let step = self.steps.say_place(places.start);
                        let error = error!(
                            Refused,
                            "it has another time than the cube at the {name} {step}; a cube that is made and grown with \
                             --drop {name} knows its steps by this time"
                        );
                        let error = error.suggest("overlap", Some("last"), "replaces the cube's step");
                        return Err(self.inputs.blame(position, error));
                    }
                }
            }
        }
        Ok(())
    }

    /// Those of the steps that `offered` gives in which the cube has a valid cell that the input does not.
    pub fn with_other_cells(&self, offered: &Layout, steps: &Runs) -> Result<Runs> {
        let judge = self.sources.first().map(|cube| cube.masking().judge(EmptyRule::Auto)).transpose()?;
        let judge = judge.map(|judge| judge.without_background());
        let agrees = |cubes: &[u8], inputs: &[u8]| match &judge {
            Some(judge) => {
                let size = judge.data_type.size();
                let mut pairs = cubes.chunks(size).zip(inputs.chunks(size));
                pairs.all(|(cubes, inputs)| cubes == inputs || !judge.is_valid(DataType::bits_in(cubes)))
            }
            None => cubes.is_empty() || cubes == inputs,
        };
        let mut found = Runs::default();
        for run in offered.within(steps) {
            for place in run.places() {
                let cubes = StepRun { origin: 0, from: place..place + 1, to: place };
                if !self.all_agree([&cubes, &run.part(cubes.places())], agrees)? {
                    found.insert(cubes.places());
                }
            }
        }
        Ok(found)
    }

    fn are_equal(&self, first: &StepRun, second: &StepRun) -> Result<bool> {
        self.all_agree([first, second], |ours, theirs| ours == theirs)
    }

    /// `agrees` gets one cell of text from each, or many numbers.
    fn all_agree(&self, [first, second]: [&StepRun; 2], agrees: impl Fn(&[u8], &[u8]) -> bool) -> Result<bool> {
        let shape = &self.inputs.variables(self.path)[first.origin].shape;
        let [first_cut, second_cut] = [first, second].map(|run| run.cut(shape, self.axis));
        for slab in slabs(&first_cut.shape(), SLAB_CELLS) {
            let ours = self.cells(first.origin, &slab.shifted(&first_cut.start()))?;
            let theirs = self.cells(second.origin, &slab.shifted(&second_cut.start()))?;
            if !ours.iter().zip(&theirs).all(|(ours, theirs)| agrees(ours, theirs)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn cells(&self, position: usize, region: &Region) -> Result<Vec<Vec<u8>>> {
        let inputs = self.inputs;
        let read = || match self.sources.get(position) {
            Some(source) => {
                let mut cells = zeroed(region.cells() as usize * source.data_type.size())?;
                pipeline::to_host(inputs.job, source, region, &mut cells)?;
                Ok(vec![cells])
            }
            None => {
                let text = inputs.datasets[position].format.text(inputs.variables(self.path)[position])?;
                Result::Ok(text.read(region)?.cells().map(<[u8]>::to_vec).collect())
            }
        };
        read().map_err(|error| inputs.blame(position, error))
    }
}
