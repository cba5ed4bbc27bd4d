//! The times and the bounds of the steps that no input has.

use std::ops::Range;
use std::sync::Arc;

use super::layout::Layout;
use super::numbers::Numbers;
use super::reading::rounding_of;
use super::steps::Steps;
use crate::buffer::zeroed;
use crate::convention::{Clock, Instant, TimeCells, Variable};
use crate::element::{Bits, DataType};
use crate::engine::coordinates::scale;
use crate::engine::pipeline;
use crate::error::{Result, error};
use crate::source::{MadeUp, Part, Source};
use crate::view::runs::StepRun;

/// What a cell of such a step takes while it is made, and then.
const MADE_CELL_BYTES: u64 = 32;

impl Numbers<'_> {
    /// For the coordinate.
    pub fn made_times(&self, holes: &[Range<u64>], steps: &Steps) -> Result<Vec<Part>> {
        let clock = scale(&*self.sources[0])?.clock().ok_or_else(|| error!(Refused, "it holds no times"))?;
        let times = self.time_cells(clock)?;
        self.hold(holes, 1)?;
        let mut cells = Vec::new();
        for place in holes.iter().cloned().flatten() {
            let cell = steps.instant_at(place).and_then(|instant| times.cell_for(instant));
            let step = || steps.say_place(place);
            cells.push(
                cell.ok_or_else(|| error!(Refused, "its type and units cannot hold the missing step {}", step()))?,
            );
        }
        self.listed_in(holes, &cells)
    }

    /// Each lies around its time as the bounds of the step before its hole do. `None` where that cannot be said.
    pub fn made_bounds(
        &self,
        hole: &Range<u64>,
        layout: &Layout,
        steps: &Steps,
        time: &Variable,
    ) -> Result<Option<Vec<Part>>> {
        let model = &self.sources[0];
        let clock = Clock::of_numpy(&model.numpy_type).or(self.joined.clock_as_bounds_of(time));
        let before = layout.runs.iter().find(|run| run.places().end == hole.start);
        let (Some(clock), Some(before), 0) = (clock, before, self.axis) else { return Ok(None) };
        let times = self.time_cells(clock)?;
        let known = hole.start - 1;
        let Some(edges) = self.instants_of(&before.part(known..hole.start), &times)? else { return Ok(None) };
        self.hold(std::slice::from_ref(hole), edges.len() as u64)?;
        let mut cells = Vec::new();
        for place in hole.clone() {
            let shift = steps.instant_at(place).zip(steps.instant_at(known)).map(|(own, known)| own - known);
            for &edge in &edges {
                let Some(cell) = shift.and_then(|shift| times.cell_for(edge + shift)) else { return Ok(None) };
                cells.push(cell);
            }
        }
        self.listed_in(std::slice::from_ref(hole), &cells).map(Some)
    }

    fn time_cells(&self, clock: Clock) -> Result<TimeCells> {
        let model = &self.sources[0];
        Ok(TimeCells::new(clock, &model.variable, &model.masking(), true)?.with_rounding(rounding_of(self.inputs)))
    }

    fn hold(&self, holes: &[Range<u64>], cells_per_step: u64) -> Result<()> {
        let steps: u64 = holes.iter().map(|hole| hole.end - hole.start).sum();
        self.inputs.job.hold(steps.saturating_mul(cells_per_step * MADE_CELL_BYTES))
    }

    /// `None` if one of them is missing.
    fn instants_of(&self, run: &StepRun, times: &TimeCells) -> Result<Option<Vec<Instant>>> {
        let source = &self.sources[run.origin];
        let region = run.cut(&self.joined.shape, self.axis);
        let size = source.data_type.size();
        let mut cells = zeroed(region.cells() as usize * size)?;
        pipeline::to_host(self.inputs.job, source, &region, &mut cells)?;
        cells.chunks(size).map(|cell| times.instant(DataType::bits_in(cell))).collect()
    }

    /// `cells` are those of all the holes, along the first axis.
    fn listed_in(&self, holes: &[Range<u64>], cells: &[Bits]) -> Result<Vec<Part>> {
        let mut shape = self.joined.shape.clone();
        shape[0] = holes.iter().map(|hole| hole.end - hole.start).sum();
        let source: Arc<dyn Source> = MadeUp::listing(&self.sources[0], &shape, cells)?;
        let mut parts = Vec::new();
        let mut start = 0;
        for hole in holes {
            let end = start + (hole.end - hole.start);
            parts.push(self.part(&source, &StepRun { origin: 0, from: start..end, to: hole.start }));
            start = end;
        }
        Ok(parts)
    }
}
