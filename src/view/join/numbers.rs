//! Joining one array of numbers: its inputs' cells, and those of the steps that none of them has.

use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;

use super::Inputs;
use super::layout::Layout;
use super::steps::Steps;
use crate::convention::meaning::Disagreement;
use crate::convention::{PACKING_ATTRIBUTES, TimeCells, Variable};
use crate::element::{Bits, Class, DataType};
use crate::engine::coordinates::scale;
use crate::error::{Error, Result, error};
use crate::shared::Pool;
use crate::source::{Description, MadeUp, Part, Source, Unpacked, agreement};
use crate::view::runs::Run;
use crate::view::unpack::may_be_unpacked;

/// What the time of a step that no input has takes while it is made, and then.
const MADE_STEP_BYTES: u64 = 32;

/// The refusal of a disagreement, with the option that would settle it.
pub(super) fn require_agreement(variable: &Variable, found: Option<Disagreement>) -> Result<()> {
    let what = found.as_ref().map(|found| found.what.clone()).unwrap_or_default();
    agreement::require("inputs", found).map_err(|error| {
        let is_in_the_cells = PACKING_ATTRIBUTES.contains(&what.as_str())
            || ["type", "fill value", "markers"].iter().any(|start| what.starts_with(start));
        match what.as_str() {
            "units" | "calendar" => {
                let name = format!("{}:{what}", variable.path);
                error.suggest("take_first", Some(&name), "uses the first input's, and converts nothing")
            }
            _ if is_in_the_cells && may_be_unpacked(variable) => suggest_unpacking(error),
            _ => error,
        }
    })
}

fn suggest_unpacking(error: Error) -> Error {
    error.suggest("unpack", Some("float32"), "gives physical values, with NaN for missing cells")
}

/// Makes floats of arrays that could not be joined as they are, or cannot say that a step is missing.
pub(super) fn unpacked_if_need_be(
    sources: Vec<Arc<dyn Source>>,
    layout: &Layout,
    target: DataType,
    pool: &Pool,
) -> Result<Vec<Arc<dyn Source>>> {
    let first = &sources[0];
    let is_integer = |source: &Arc<dyn Source>| matches!(source.data_type.class(), Class::Signed | Class::Unsigned);
    let disagree = sources.iter().any(|other| agreement::for_joining([first, other]).is_some());
    let lacks_steps = is_integer(first) && !layout.holes().is_empty() && !first.variable.is_coordinate();
    let is_plain_float =
        |source: &Arc<dyn Source>| source.data_type.class() == Class::Float && !source.variable.is_remade;
    let is_one_type = sources.iter().map(|source| source.data_type).all_equal();
    // Floats of two types stay refused, since only rounding could make them one.
    let is_settled = is_one_type || !sources.iter().all(is_plain_float);
    if !(disagree && is_settled || lacks_steps) || !may_be_unpacked(&first.variable) {
        return Ok(sources);
    }
    let keeps_type = is_one_type && [DataType::Float32, DataType::Float64].contains(&first.data_type);
    let target = if keeps_type { first.data_type } else { target };
    sources.into_iter().map(|source| Unpacked::of(source, target, pool)).collect()
}

/// Where a cube holds physical values, makes such of the integers and the markers of the other inputs.
pub(super) fn unpacked_like_the_first(sources: Vec<Arc<dyn Source>>, pool: &Pool) -> Result<Vec<Arc<dyn Source>>> {
    let cube = sources[0].clone();
    let is_physical = [DataType::Float32, DataType::Float64].contains(&cube.data_type)
        && cube.variable.packing().is_none()
        && may_be_unpacked(&cube.variable);
    let like_the_cube = |source: Arc<dyn Source>| {
        let is_another_float = source.data_type.class() == Class::Float && source.data_type != cube.data_type;
        let stays = !is_physical || is_another_float || agreement::for_joining([&cube, &source]).is_none();
        if stays { Ok(source) } else { Unpacked::of(source, cube.data_type, pool) }
    };
    sources.into_iter().map(like_the_cube).collect()
}

/// An array of the join, with one source for each of the inputs that have it.
pub(super) struct Numbers<'a> {
    pub inputs: &'a Inputs<'a>,
    pub joined: &'a Variable,
    pub axis: usize,
    pub sources: &'a [Arc<dyn Source>],
}

impl Numbers<'_> {
    /// `steps` are there if the array was placed by a coordinate.
    pub fn parts(&self, layout: &Layout, steps: Option<&Steps>) -> Result<Vec<Part>> {
        let mut parts = Vec::new();
        for run in &layout.runs {
            let input = Some(self.inputs.name(run.origin).clone());
            parts.push(Part { input, ..self.part(&self.sources[run.origin], run) });
        }
        if parts.is_empty() {
            parts.push(self.part(&self.sources[0], &Run { origin: 0, from: 0..0, to: 0 }));
        }
        let holes = layout.holes();
        match steps {
            _ if holes.is_empty() => {}
            Some(steps) if self.joined.is_coordinate() => parts.extend(self.missing_times(&holes, steps)?),
            _ => parts.extend(self.missing_cells(&holes, steps)?),
        }
        Ok(parts)
    }

    fn part(&self, source: &Arc<dyn Source>, run: &Run) -> Part {
        let shape = &self.joined.shape;
        Part::new(source, run.cut(shape, self.axis)).at(run.offset(shape.len(), self.axis))
    }

    fn missing_times(&self, holes: &[Range<u64>], steps: &Steps) -> Result<Vec<Part>> {
        let model = &self.sources[0];
        let clock = scale(&**model)?.clock().ok_or_else(|| error!(Refused, "it holds no times"))?;
        let times = TimeCells::new(clock, &model.variable, &model.masking(), true)?;
        let count: u64 = holes.iter().map(|hole| hole.end - hole.start).sum();
        self.inputs.job.hold(count * MADE_STEP_BYTES)?;
        let mut cells = Vec::with_capacity(count as usize);
        let mut runs = Vec::new();
        for hole in holes {
            let start = cells.len() as u64;
            for place in hole.clone() {
                cells.push(steps.instant_at(place).and_then(|instant| times.cell_for(instant)).ok_or_else(|| {
                    error!(Refused, "its type and units cannot hold the missing step {}", steps.say_place(place))
                })?);
            }
            runs.push(Run { origin: 0, from: start..cells.len() as u64, to: hole.start });
        }
        let source = MadeUp::listing(model, &cells)?;
        Ok(runs.iter().map(|run| self.part(&source, run)).collect())
    }

    fn missing_cells(&self, holes: &[Range<u64>], steps: Option<&Steps>) -> Result<Vec<Part>> {
        let model = &self.sources[0];
        let Some(marker) = missing_cell(model) else {
            let step = steps.map_or_else(|| holes[0].start.to_string(), |steps| steps.say_place(holes[0].start));
            let mut error = error!(Refused, "no input has its step {step}, and it has no marker for missing cells");
            if may_be_unpacked(self.joined) {
                error = suggest_unpacking(error);
            }
            return Err(error.suggest("drop", Some(&self.joined.path), "leaves it out"));
        };
        let source = MadeUp::constant(model, &self.joined.shape, marker)?;
        let part = |hole: &Range<u64>| self.part(&source, &Run { origin: 0, from: hole.clone(), to: hole.start });
        Ok(holes.iter().map(part).collect())
    }
}

/// Its CF marker, else NaN, else NaT.
fn missing_cell(array: &Description) -> Option<Bits> {
    array.own_marker().or(array.not_a_number())
}
