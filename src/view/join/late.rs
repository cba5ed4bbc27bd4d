//! Late data: the old steps in which an array of the cube has no valid cell, and an input has some.

use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;

use super::Inputs;
use super::layout::Layout;
use crate::engine::survey::{AskedSteps, steps_with_valid_cells};
use crate::error::Result;
use crate::geometry::{Region, Runs};
use crate::source::text::TextSource;

/// Steps that lie far apart are looked at in so many pieces at most, since each takes a listing.
const MOST_PIECES: usize = 16;

/// One array of the cube and of the inputs that have it.
pub(super) struct Late<'a> {
    pub inputs: &'a Inputs<'a>,
    pub path: &'a str,
    pub axis: usize,
}

impl Late<'_> {
    /// `repeated` are the old steps that `offered` gives. Those in `half_filled` are known to have been blank.
    pub fn steps(&self, offered: &Layout, repeated: &Runs, half_filled: &Runs) -> Result<Runs> {
        let doubtful = repeated.without(half_filled);
        let in_the_cube = self.with_valid_cells(pieces(&doubtful).into_iter().map(|steps| (0, steps)).collect())?;
        let blank = repeated.without(&in_the_cube.iter().flat_map(Runs::iter).collect::<Runs>().without(half_filled));

        let candidates = offered.within(&blank).collect_vec();
        let found = self.with_valid_cells(candidates.iter().map(|run| (run.origin, run.from.clone())).collect())?;
        let mut late = Runs::default();
        for (run, valid) in candidates.iter().zip(found) {
            let place_of = |index: u64| run.to + (index - run.from.start);
            late.extend(valid.within(&run.from).map(|steps| place_of(steps.start)..place_of(steps.end)));
        }
        Ok(late)
    }

    /// For some steps of the input at each of some positions, those that have a valid cell.
    fn with_valid_cells(&self, asked: Vec<(usize, Range<u64>)>) -> Result<Vec<Runs>> {
        let inputs = self.inputs;
        let variables = inputs.variables(self.path);
        let positions = asked.iter().map(|(position, _)| *position).collect_vec();
        let mut found = Vec::new();
        if !variables[0].is_numeric() {
            for (position, steps) in asked {
                let region = Region::whole(&variables[position].shape).with_range(self.axis, steps);
                let text = inputs.datasets[position].format.text(variables[position]);
                found.push(text.and_then(|text| self.steps_with_text(&text, &region)));
            }
        } else {
            let mut surveyed = Vec::new();
            for (position, steps) in asked {
                let source = inputs.datasets[position].format.open(variables[position]);
                surveyed.push(AskedSteps { source: source.map_err(|error| inputs.blame(position, error))?, steps });
            }
            found = steps_with_valid_cells(inputs.job, &surveyed, self.axis)?;
        }
        let blamed = |(position, steps): (usize, Result<Runs>)| steps.map_err(|error| inputs.blame(position, error));
        positions.into_iter().zip(found).map(blamed).collect()
    }

    fn steps_with_text(&self, text: &Arc<dyn TextSource>, region: &Region) -> Result<Runs> {
        let pieces = &text.description().pieces;
        self.inputs.job.require_room(text.description().working_bytes())?;
        let mut found = Runs::default();
        for piece in pieces.touching(region).indices().filter_map(|index| pieces.region(&index).intersection(region)) {
            self.inputs.job.proceed()?;
            let cells = text.read(&piece)?;
            for step in piece.ranges()[self.axis].clone() {
                let mut positions = cells.positions(&piece.clone().with_range(self.axis, step..step + 1));
                if positions.any(|position| !cells.get(position).is_empty()) {
                    found.insert(step..step + 1);
                }
            }
        }
        Ok(found)
    }
}

/// A few ranges that hold all the steps, and leave out the widest gaps between them.
fn pieces(steps: &Runs) -> Vec<Range<u64>> {
    let runs = steps.iter().collect_vec();
    let (Some(first), Some(last)) = (runs.first(), runs.last()) else { return Vec::new() };
    let hull = first.start..last.end;
    let widest = steps.gaps(&hull).into_iter().k_largest_by_key(MOST_PIECES - 1, |gap| gap.end - gap.start);
    widest.collect::<Runs>().gaps(&hull)
}
