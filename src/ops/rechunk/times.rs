//! Saying the times of several inputs in common units, exactly.

use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;

use super::concat::Inputs;
use crate::convention::{Clock, Instant, Variable};
use crate::element::{Bits, DataType, EmptyRule};
use crate::engine::coordinates;
use crate::error::{Result, bail, error};
use crate::source::{Held, Source};

/// The same times for each input, in `units`.
pub(super) struct Restated {
    pub path: String,
    pub units: String,
    pub parts: Vec<Arc<dyn Source>>,
}

/// The times of one input.
struct Times {
    clock: Clock,
    data_type: DataType,
    /// Each as it is stored, and when that is unless it is missing.
    cells: Vec<(Bits, Option<Instant>)>,
}

impl Times {
    fn are_stored_as(&self, clock: &Clock, data_type: DataType) -> bool {
        self.data_type == data_type && self.clock.counts_like(clock)
    }
}

fn clock(variable: &Variable) -> Option<Clock> {
    if variable.packing().is_some() { None } else { Clock::parse(variable.text("units")?, variable.text("calendar")) }
}

/// A CF time and its bounds in the first input's units or in finer ones. Nothing if they are no times, or agree already.
pub(super) fn restate(inputs: &Inputs<'_>, time: &Variable, bounds: Option<&Variable>) -> Result<Vec<Restated>> {
    let (Some(first_clock), None) = (clock(time), &time.reason_to_skip) else { return Ok(Vec::new()) };
    let members: Vec<_> = [time].into_iter().chain(bounds).map(|member| inputs.sources(&member.path)).try_collect()?;
    let spelling = |part: &Arc<dyn Source>| {
        (["units", "calendar"].map(|name| part.variable.attributes.get(name).cloned()), part.data_type)
    };
    if members.iter().all(|parts| parts.iter().map(spelling).all_equal()) {
        return Ok(Vec::new());
    }
    let read = |parts: &Vec<Arc<dyn Source>>| {
        let each = |(position, part): (usize, &Arc<dyn Source>)| {
            // Bounds take the units of their coordinate, unless they have their own.
            let owner = if part.variable.text("units").is_some() { part } else { &members[0][position] };
            instants(inputs, part, &owner.variable, (time, &first_clock))
                .map_err(|error| inputs.blame(position, error.in_array(&part.variable.path)))
        };
        inputs.on_workers(|| parts.par_iter().enumerate().map(each).collect::<Result<Vec<_>>>())
    };
    let cells: Vec<_> = members.iter().map(read).try_collect()?;
    let own_units = time.text("units").unwrap_or_default().to_owned();
    for (units, clock) in [(own_units, first_clock)].into_iter().chain(first_clock.finer_units()) {
        let restated = |(parts, cells): (&Vec<Arc<dyn Source>>, &Vec<Times>)| {
            if parts[0].shape().len() == 1 && merges_neighbours(cells, &clock) {
                return None;
            }
            let each = |(part, cells): (&Arc<dyn Source>, &Times)| {
                Held::like(&parts[0], part.shape(), encode(cells, &clock, &parts[0])?).ok()
            };
            let parts: Vec<_> = parts.iter().zip(cells).map(each).collect::<Option<_>>()?;
            Some(Restated { path: parts[0].variable.path.clone(), units: units.clone(), parts })
        };
        if let Some(all) = members.iter().zip(&cells).map(restated).collect() {
            return Ok(all);
        }
    }
    let data_type = members[0][0].data_type;
    Err(error!(
        Refused,
        "the inputs disagree on the units, and the first one's {data_type} cannot hold all their times exactly"
    )
    .in_array(&time.path))
}

fn instants(
    inputs: &Inputs<'_>,
    part: &Arc<dyn Source>,
    owner: &Variable,
    (first, first_clock): (&Variable, &Clock),
) -> Result<Times> {
    let Some(clock) = clock(owner) else {
        bail!(
            Refused,
            "the inputs disagree on the units: this has {:?}, which is no plain time",
            owner.text("units").unwrap_or_default()
        )
    };
    if !clock.same_calendar(first_clock) {
        let [found, expected] = [owner, first].map(|variable| variable.text("calendar").unwrap_or("standard"));
        bail!(Refused, "the inputs disagree on the calendar: this has {found}, and the first has {expected}");
    }
    let judge = part.masking().judge(if part.variable.is_coordinate() { EmptyRule::Auto } else { EmptyRule::Cf })?;
    let cell = |bits: Bits| match (judge.is_valid(bits), judge.value(bits)) {
        (false, _) => Ok((bits, None)),
        (true, value) => {
            Ok((bits, Some(clock.instant(value).ok_or_else(|| error!(Refused, "{value} is no time in its units"))?)))
        }
    };
    let stored = coordinates::read(inputs.job, part)?.cells;
    let cells = stored.chunks_exact(part.data_type.size()).map(DataType::bits_in).map(cell).collect::<Result<_>>()?;
    Ok(Times { clock, data_type: part.data_type, cells })
}

/// Whether two steps that differ would become one, since an instant is a float rounded to microseconds.
fn merges_neighbours(inputs: &[Times], clock: &Clock) -> bool {
    let steps = inputs.iter().flat_map(|times| times.cells.iter().map(move |&(bits, instant)| (times, bits, instant)));
    steps.tuple_windows().any(|((times, bits, instant), (next_times, next_bits, next_instant))| {
        let differ = bits != next_bits && next_times.are_stored_as(&times.clock, times.data_type);
        differ && instant.is_some() && instant == next_instant && !times.are_stored_as(clock, inputs[0].data_type)
    })
}

/// `None` unless the cells of `first` can say each of them, and say nothing else by it.
fn encode(times: &Times, clock: &Clock, first: &Arc<dyn Source>) -> Option<Vec<u8>> {
    let (judge, is_same_type) = (first.masking().judge(EmptyRule::Cf).ok()?, times.data_type == first.data_type);
    // An instant is rounded, so what needs no change is left.
    let keeps_bits = times.are_stored_as(clock, first.data_type);
    let bits = |&(bits, instant): &(Bits, Option<Instant>)| match instant {
        Some(_) if keeps_bits => Some(bits).filter(|&bits| judge.is_valid(bits)),
        Some(instant) => {
            clock.exact_value(instant, judge.data_type)?.to_bits(judge.data_type).filter(|&bits| judge.is_valid(bits))
        }
        None if is_same_type && !judge.is_valid(bits) => Some(bits),
        None => first.own_marker(),
    };
    let all: Vec<Bits> = times.cells.iter().map(bits).collect::<Option<_>>()?;
    Some(all.into_iter().flat_map(|bits| first.data_type.bytes_of(bits)).collect())
}
