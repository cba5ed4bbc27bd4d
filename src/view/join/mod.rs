//! Datasets along a dimension: one after another, or with each step in the place that its coordinate gives it.
//!
//! Each input is opened and *prepared* alone. Then each array is joined from the inputs that have it.
//! What is wrong is noted as a *fault* of some input, and the work goes on, so that one run can name them all.

mod arrays;
mod constants;
mod cube;
mod cube_text;
mod dimension;
mod faults;
mod groups;
mod growth;
mod images;
mod inputs;
mod keys;
mod late;
mod layout;
mod limits;
mod made_steps;
mod markers;
mod named_time;
mod numbers;
mod prepare;
mod reading;
mod repeats;
mod roles;
mod steps;
mod text;
mod times;
mod warnings;

pub(crate) use self::cube::Unfinished;
pub(crate) use self::growth::{Addition, Grown, Growth, grow};
use self::inputs::{Inputs, Mode};
use super::Request;
use crate::engine::job::Job;
use crate::error::Result;
use crate::format::Dataset;
use crate::store::Location;

/// What to do about an input that cannot be read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unreadable {
    Refuse,
    /// Go on without it, and put it among the dataset's errors.
    Report,
}

/// The metadata is the first input's, and CF times are put in common units.
pub(super) fn join(
    job: &Job<'_>,
    locations: &[Location],
    request: Request<'_>,
    unreadable: Unreadable,
) -> Result<Dataset> {
    let opened = Inputs::open(job, locations, request)?;
    let dimension = dimension::find(&opened).map_err(|error| opened.faults.refusal_with(error))?;
    let mut inputs = opened.prepared(&dimension, None)?;
    let mut left_out = Vec::new();
    loop {
        let outcome = inputs.join(&dimension).map(|joined| joined.dataset);
        if let Err(error) = &outcome
            && error.ends_job()
        {
            return outcome;
        }
        if unreadable == Unreadable::Report {
            let damaged = inputs.faults.take_unreadable();
            let rest = inputs.retaining(|rank| !damaged.contains_key(&rank));
            left_out.extend(damaged.into_values());
            if rest.datasets.is_empty() {
                return Err(left_out.swap_remove(0));
            }
            // What the others were found to disagree with may have been the damage.
            if rest.datasets.len() < inputs.datasets.len() {
                inputs.faults.forget_those_of_joining();
                inputs = rest;
                continue;
            }
        }
        let mut joined = outcome.map_err(|error| inputs.faults.refusal_with(error))?;
        inputs.faults.require_none()?;
        joined.errors.extend(left_out);
        return Ok(joined);
    }
}
