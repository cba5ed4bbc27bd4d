//! Physical values, with NaN for the cells that are missing.

use std::sync::Arc;

use serde_json::{Value, json};

use super::changes::Changes;
use crate::convention::{
    FillRole, MARKER_ATTRIBUTES, PACKING_ATTRIBUTES, Packing, Provenance, VALID_ATTRIBUTES, Variable,
};
use crate::element::{BACKGROUND, Class, Conversion, DataType, EmptyRule, Masking, Scalar, Values};
use crate::engine::job::Job;
use crate::error::{Result, bail};
use crate::format::Dataset;
use crate::json;
use crate::shared::Pool;
use crate::source::{Converted, Description, Source};

/// Times stay as they are, since a float would round them.
pub(super) fn may_be_unpacked(variable: &Variable) -> bool {
    variable.is_numeric() && variable.clock().is_none()
}

pub(super) fn holds_real_numbers(array: &Description) -> bool {
    matches!(array.data_type.class(), Class::Signed | Class::Unsigned | Class::Float)
        && array.data_type != DataType::Bool
        && may_be_unpacked(&array.variable)
}

/// Without a `target` type it stays as it is.
pub(super) fn unpack(job: &Job<'_>, dataset: Dataset, target: Option<DataType>) -> Result<Dataset> {
    Ok(match unpacking(job, &dataset, target)? {
        Some(changes) => changes.over(job, [dataset]),
        None => dataset,
    })
}

/// `None` if there is nothing to unpack.
pub(super) fn unpacking(job: &Job<'_>, dataset: &Dataset, target: Option<DataType>) -> Result<Option<Changes>> {
    let is_packed = |variable: &&Variable| variable.packing().is_some() && may_be_unpacked(variable);
    if !dataset.arrays.iter().any(|variable| is_packed(&variable)) {
        return Ok(None);
    }
    let Some(target) = target else {
        return Ok(None);
    };
    let mut changes = Changes::to(dataset)?;
    for variable in dataset.arrays.iter().filter(is_packed) {
        let in_array = |error: crate::Error| error.in_array(&variable.path);
        let stored = dataset.format.open(variable).map_err(in_array)?;
        let float = float_for(&stored, target);
        changes.put(&unpacked(stored, float, &job.opener.pool).map_err(in_array)?);
    }
    Ok(Some(changes))
}

/// For whoever gets the cells themselves: any real numbers as floats, whether they are packed or not.
pub(crate) fn as_floats(
    source: Arc<dyn Source>,
    asked: DataType,
    rule: EmptyRule,
    pool: &Pool,
) -> Result<Arc<dyn Source>> {
    let float = float_for(&source, asked);
    let is_so_already =
        source.data_type == float && source.masking().judge(rule)?.without_background().markers.is_empty();
    if is_so_already || !holds_real_numbers(&source) { Ok(source) } else { unpacked_by(source, float, rule, pool) }
}

/// The type that was asked for, unless that could round a number that is stored as it is meant.
pub(super) fn float_for(array: &Description, asked: DataType) -> DataType {
    let fits_float32 = array.data_type.size() <= 2 || array.data_type == DataType::Float32;
    if fits_float32 || scaling(&array.variable).is_some() { asked } else { DataType::Float64 }
}

/// Its packing, unless that changes no number.
fn scaling(variable: &Variable) -> Option<Packing> {
    variable.packing().filter(|packing| *packing != Packing::NONE)
}

/// `float` is float32 or float64, and no narrower than [`float_for`] allows.
pub(super) fn unpacked(input: Arc<dyn Source>, float: DataType, pool: &Pool) -> Result<Arc<dyn Source>> {
    unpacked_by(input, float, EmptyRule::Auto, pool)
}

fn unpacked_by(input: Arc<dyn Source>, float: DataType, rule: EmptyRule, pool: &Pool) -> Result<Arc<dyn Source>> {
    let masking = input.masking();
    let (Class::Signed | Class::Unsigned | Class::Float, Some(missing)) =
        (masking.data_type.class(), Scalar::Float(f64::NAN).to_bits(float))
    else {
        bail!(Unsupported, "cells of the type {} cannot be unpacked", input.type_name());
    };
    let markers = masking.judge(rule)?.without_background().markers;
    let others = match scaling(&input.variable) {
        Some(Packing { scale, offset }) => Values::Scaled { scale, offset },
        None => Values::Exact,
    };
    let conversion = Conversion::new([masking.data_type, float], markers, missing, others);
    let fill = conversion.of_cell(input.absent_value())?;

    let mut variable = input.variable.clone();
    variable.provenance = Provenance::Remade;
    variable.labels.clear();
    variable.forget_booleans();
    let keeps_background = masking.has_background && fill == BACKGROUND;
    variable.fill_role = if float.is_nan(fill) || keeps_background { FillRole::Usual } else { FillRole::NoMarker };
    restate_limits(&mut variable, &masking, float);
    for name in MARKER_ATTRIBUTES.into_iter().chain(PACKING_ATTRIBUTES) {
        variable.attributes.shift_remove(name);
    }
    Ok(Converted::of(input, conversion, variable, Some(fill), pool))
}

/// Says `valid_range` and its kin in physical units, rounded as the cells are.
fn restate_limits(variable: &mut Variable, masking: &Masking, float: DataType) {
    let stored = masking.data_type;
    let packing = variable.packing().unwrap_or(Packing::NONE);
    let restated = |limit: &Value| {
        // netCDF's rule: beside packed integers, a limit that is a float is physical already.
        let limit = json::number(limit).filter(|it| stored.class() == Class::Float || matches!(it, Scalar::Int(_)))?;
        let as_cell = masking.bits(limit).map_or(limit, |bits| Scalar::from_bits(bits, stored));
        Some(json!(Scalar::from_bits(packing.unpack(as_cell).to_bits(float)?, float)))
    };
    let [range, least, greatest] = VALID_ATTRIBUTES;
    let is_reversed = packing.scale < 0.0;
    let old = variable.attributes.clone();
    if let Some([Some(low), Some(high)]) = old.get(range).map(|both| [0, 1].map(|end| restated(&both[end]))) {
        variable.attributes[range] = if is_reversed { json!([high, low]) } else { json!([low, high]) };
    }
    let mut ends = Vec::new();
    for (name, opposite) in [(least, greatest), (greatest, least)] {
        if let Some(limit) = old.get(name).and_then(restated) {
            variable.attributes.shift_remove(name);
            ends.push(((if is_reversed { opposite } else { name }).to_owned(), limit));
        }
    }
    variable.attributes.extend(ends);
}
