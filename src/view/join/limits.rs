//! The valid range of joined times. The first input's would make netCDF's readers mask the others.

use serde_json::{Map, Value, json};

use super::Inputs;
use crate::convention::{TimeCells, VALID_ATTRIBUTES, Variable};
use crate::element::{Class, Scalar};

/// Makes `attributes` allow all that any input allows, or takes the limits away where that cannot be said.
///
/// `own` says how each input counts its times, and `target` how the join does.
pub(super) fn widen(
    inputs: &Inputs<'_>,
    path: &str,
    own: &[TimeCells],
    target: &TimeCells,
    attributes: &mut Map<String, Value>,
) {
    let variables = inputs.variables(path);
    let limits = variables[0].valid_limits();
    let is_alike =
        |(variable, cells): (&&Variable, &TimeCells)| variable.valid_limits() == limits && cells.counts_like(target);
    if limits == [None, None] || variables.iter().zip(own).all(is_alike) {
        return;
    }
    let [range, least, greatest] = VALID_ATTRIBUTES;
    let [low, high] = [0, 1].map(|end| widest(&variables, own, target, end));
    let both = low.zip(high).map(|(low, high)| json!([low, high]));
    for (name, value) in [(range, both), (least, low.map(|low| json!(low))), (greatest, high.map(|high| json!(high)))] {
        match value {
            _ if !attributes.contains_key(name) => {}
            Some(value) => attributes[name] = value,
            None => {
                attributes.shift_remove(name);
                inputs.job.meter.warn(format!("{path} loses its {name}, since no limit holds for all the inputs"));
            }
        }
    }
}

/// The lower limit, for `end` 0, or the upper one, rounded outward to a cell of the join.
fn widest(variables: &[&Variable], own: &[TimeCells], target: &TimeCells, end: usize) -> Option<Scalar> {
    let mut instants = Vec::new();
    for (variable, cells) in variables.iter().zip(own) {
        if cells.is_packed() {
            return None;
        }
        let (_, limit) = variable.valid_limits()[end]?;
        instants.push(cells.clock.instant(limit)?);
    }
    let instant = if end == 0 { instants.into_iter().min()? } else { instants.into_iter().max()? };
    let data_type = target.data_type();
    if let Some(exact) = target.clock.exact_value(instant, data_type) {
        return Some(exact);
    }
    let count = target.clock.count_at(instant)?;
    let outward = Scalar::Float(if end == 0 { count.floor() } else { count.ceil() });
    let held = Scalar::from_bits(outward.to_bits(data_type)?, data_type);
    (data_type.class() != Class::Float || held == outward).then_some(held)
}
