//! What may be wrong with a join, though every cell keeps its bits.

use std::collections::HashSet;
use std::sync::Arc;

use super::Inputs;
use crate::convention::meaning::Disagreement;
use crate::element::Scalar;
use crate::engine::coordinates::{CoordinateReader, scale};
use crate::error::Result;
use crate::source::Source;

/// One warning for each attribute, which names the first input that differs in it.
pub(super) fn warn_of_other_meanings(inputs: &Inputs<'_>, path: &str) -> Result<()> {
    let variables = inputs.variables(path);
    let mut told = HashSet::new();
    for (dataset, variable) in inputs.datasets.iter().zip(&variables).skip(1) {
        for (holder, Disagreement { what, first, other }) in
            inputs.first().legend_disagreements(dataset, [variables[0], variable])?
        {
            if told.insert((holder.clone(), what.clone())) {
                inputs.job.meter.warn(format!(
                    "{holder} has the {what} {other} in {}, but {first} in the first input and so in the output",
                    dataset.shown
                ));
            }
        }
    }
    Ok(())
}

/// A value that is not above the one before it.
#[derive(Clone, Copy)]
struct Descent {
    index: u64,
    before: Scalar,
    value: Scalar,
}

/// How one input's part of a coordinate runs.
struct Course {
    first: Scalar,
    last: Scalar,
    descent: Option<Descent>,
}

fn course(inputs: &Inputs<'_>, source: &Arc<dyn Source>) -> Result<Option<Course>> {
    if source.shape() == [0] {
        return Ok(None);
    }
    let mut reader = CoordinateReader::in_order(inputs.job, source)?;
    let first = reader.value(0)?;
    let mut course = Course { first, last: first, descent: None };
    for index in 1..source.shape()[0] {
        let value = reader.value(index)?;
        if !reader.scale.rises(course.last, value) {
            course.descent = Some(Descent { index, before: course.last, value });
            break;
        }
        course.last = value;
    }
    Ok(Some(course))
}

/// `sources` are the parts of a coordinate, in common units.
pub(super) fn warn_unless_rising(inputs: &Inputs<'_>, sources: &[Arc<dyn Source>]) -> Result<()> {
    let bytes = sources.iter().map(|source| source.working_bytes() + source.chunk_bytes()).max().unwrap_or(0);
    let courses = inputs.each(bytes, |position| course(inputs, &sources[position]))?;
    let scale = scale(&*sources[0])?;
    let mut last = None;
    let mut start = 0;
    for (course, source) in courses.iter().zip(sources) {
        let Some(course) = course else { continue };
        let at_border = last.filter(|&before| !scale.rises(before, course.first));
        let at_border = at_border.map(|before| Descent { index: 0, before, value: course.first });
        if let Some(Descent { index, before, value }) = at_border.or(course.descent) {
            let [before, value] = [before, value].map(|value| scale.say(value));
            inputs.job.meter.warn(format!(
                "{} does not rise: {value} follows {before} at index {}; are the inputs in order?",
                scale.name,
                start + index
            ));
            break;
        }
        last = Some(course.last);
        start += source.shape()[0];
    }
    Ok(())
}
