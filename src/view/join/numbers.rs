//! Joining one array of numbers: its inputs' cells, and those of the steps that none of them has.

use std::ops::Range;
use std::sync::Arc;

use super::Inputs;
use super::layout::Layout;
use super::markers::missing_cell;
use super::roles::{Placing, Role};
use super::steps::Steps;
use crate::convention::{PACKING_ATTRIBUTES, Variable};
use crate::element::{Class, DataType, Scalar};
use crate::error::{Result, error};
use crate::shared::Pool;
use crate::source::{Description, MadeUp, Part, Source, agreement};
use crate::view::runs::StepRun;
use crate::view::unpack::{float_for, holds_real_numbers, unpacked};

/// Refuses what other markers do not explain, with the option that would settle it.
pub(super) fn require_agreement(inputs: &Inputs<'_>, [first, other]: [&Description; 2]) -> Result<()> {
    let found = agreement::but_for_markers([first, other]);
    let what = found.as_ref().map(|found| found.what.clone()).unwrap_or_default();
    let Err(error) = agreement::require("inputs", found) else { return Ok(()) };
    let path = &first.variable.path;
    let is_in_the_cells = what == "type" || PACKING_ATTRIBUTES.contains(&what.as_str());
    let may_unpack = is_in_the_cells && holds_real_numbers(first) && holds_real_numbers(other);
    const PHYSICAL: &str = "gives physical values, with NaN for missing cells";
    Err(match what.as_str() {
        "units" | "calendar" => {
            error.suggest("take_first", Some(&format!("{path}:{what}")), "uses the first input's, and converts nothing")
        }
        _ if may_unpack && !inputs.grows() => error.suggest("unpack", Some("float32"), PHYSICAL),
        _ if may_unpack && takes_physical_values(first, other) => {
            error.suggest("unpack", Some(&first.data_type.to_string()), PHYSICAL)
        }
        _ if may_unpack && first.variable.packing().is_some() => {
            let effect =
                "makes a cube of physical values if it is given to `chunkscan rechunk`, and then grows that one";
            error.suggest("unpack", Some("float32"), effect)
        }
        _ if path.is_empty() || first.variable.is_coordinate() => error,
        _ => error.suggest("drop", Some(path), "leaves it out"),
    })
}

/// Whether a cube's array can hold the physical values of an input's.
fn takes_physical_values(cube: &Description, input: &Description) -> bool {
    [DataType::Float32, DataType::Float64].contains(&cube.data_type)
        && cube.variable.packing().is_none()
        && holds_real_numbers(cube)
        && holds_real_numbers(input)
        && float_for(input, cube.data_type) == cube.data_type
}

/// Makes floats of arrays that differ in their type or markers, and of integers that lack steps.
pub(super) fn unpacked_if_need_be(
    sources: Vec<Arc<dyn Source>>,
    lacks_steps: bool,
    asked: DataType,
    pool: &Pool,
) -> Result<Vec<Arc<dyn Source>>> {
    let first = &sources[0];
    let disagree = sources.iter().any(|other| agreement::for_joining([first, other]).is_some());
    let is_integer = first.data_type.class() != Class::Float;
    if !(disagree || is_integer && lacks_steps) || !sources.iter().all(|source| holds_real_numbers(source)) {
        return Ok(sources);
    }
    let are_all_float32 = sources.iter().all(|source| source.data_type == DataType::Float32);
    let needs_float64 = sources.iter().any(|source| float_for(source, asked) == DataType::Float64);
    let float = if needs_float64 && !are_all_float32 { DataType::Float64 } else { DataType::Float32 };
    sources.into_iter().map(|source| unpacked(source, float, pool)).collect()
}

/// Where a cube holds physical values, makes such of the other inputs' cells.
pub(super) fn unpacked_like_the_first(sources: Vec<Arc<dyn Source>>, pool: &Pool) -> Result<Vec<Arc<dyn Source>>> {
    let cube = sources[0].clone();
    let like_the_cube = |source: Arc<dyn Source>| {
        let stays = !takes_physical_values(&cube, &source) || agreement::for_joining([&cube, &source]).is_none();
        if stays { Ok(source) } else { unpacked(source, cube.data_type, pool) }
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
    pub fn parts(&self, layout: &Layout, placing: &Placing<'_>) -> Result<Vec<Part>> {
        let mut parts = Vec::new();
        for run in &layout.runs {
            let input = Some(self.inputs.name(run.origin).clone());
            parts.push(Part { input, ..self.part(&self.sources[run.origin], run) });
        }
        if parts.is_empty() {
            parts.push(self.part(&self.sources[0], &StepRun { origin: 0, from: 0..0, to: 0 }));
        }
        let mut holes = layout.holes();
        match (placing.role, placing.steps, placing.coordinate) {
            _ if holes.is_empty() => {}
            (Role::Coordinate, Some(steps), _) => parts.extend(self.made_times(&std::mem::take(&mut holes), steps)?),
            (Role::Bounds, Some(steps), Some(time)) => {
                for hole in std::mem::take(&mut holes) {
                    let made =
                        if steps.made.covers(&hole) { self.made_bounds(&hole, layout, steps, time)? } else { None };
                    match made {
                        Some(made) => parts.extend(made),
                        None => holes.push(hole),
                    }
                }
            }
            _ => {}
        }
        if !holes.is_empty() {
            parts.extend(self.missing_cells(&holes, placing.steps)?);
        }
        Ok(parts)
    }

    pub fn part(&self, source: &Arc<dyn Source>, run: &StepRun) -> Part {
        let shape = &self.joined.shape;
        Part::new(source, run.cut(shape, self.axis)).at(run.offset(shape.len(), self.axis))
    }

    fn missing_cells(&self, holes: &[Range<u64>], steps: Option<&Steps>) -> Result<Vec<Part>> {
        let model = &self.sources[0];
        let Some(marker) = missing_cell(model) else {
            let step = steps.map_or_else(|| holes[0].start.to_string(), |steps| steps.say_place(holes[0].start));
            let mut error = error!(Refused, "no input has its step {step}, and it has no marker for missing cells");
            if let Some(default) = model.data_type.netcdf_fill() {
                let marker = Scalar::from_bits(default, model.masking().data_type);
                error = error.suggest("missing", Some(&format!("{}={marker}", self.joined.path)), "declares one");
            }
            // A cube's array stays in it, whatever is dropped from the inputs.
            if !self.inputs.grows() {
                error = error.suggest("drop", Some(&self.joined.path), "leaves it out");
            }
            return Err(error);
        };
        let source = MadeUp::constant(model, &self.joined.shape, marker)?;
        let part = |hole: &Range<u64>| self.part(&source, &StepRun { origin: 0, from: hole.clone(), to: hole.start });
        Ok(holes.iter().map(part).collect())
    }
}
