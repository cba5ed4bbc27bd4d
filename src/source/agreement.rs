//! What arrays must share for their cells to stand side by side.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::Description;
use crate::convention::PACKING_ATTRIBUTES;
use crate::convention::meaning::{Disagreement, packing_disagreements, unit_disagreements};
use crate::element::{Bits, Masking};
use crate::error::{Error, error};

type Pair<'a> = [&'a Description; 2];

pub(crate) fn on_type(arrays: Pair<'_>) -> Option<Disagreement> {
    let [first, other] = arrays.map(Description::type_name);
    let types = arrays.map(|array| (array.data_type, &array.numpy_type));
    (types[0] != types[1]).then(|| Disagreement { what: "type".into(), first, other })
}

fn on_fill(arrays: Pair<'_>) -> Option<Disagreement> {
    let show = |fill: &Option<Bits>| fill.map_or_else(|| "null".into(), |fill| arrays[0].show(fill));
    Disagreement::on("fill value", arrays.map(|array| array.fill), show)
}

fn on_markers(arrays: Pair<'_>, markers: fn(Masking) -> Vec<Bits>) -> Option<Disagreement> {
    let numbers = |array: &Description| -> BTreeSet<Bits> {
        markers(array.masking()).into_iter().filter(|&bits| !array.data_type.is_nan(bits)).collect()
    };
    let show = |all: &BTreeSet<Bits>| format!("[{}]", all.iter().map(|&bits| arrays[0].show(bits)).join(", "));
    Disagreement::on("markers (_FillValue, missing_value)", arrays.map(numbers), show)
}

pub(crate) fn on_attributes(arrays: Pair<'_>) -> impl Iterator<Item = Disagreement> {
    let variables = arrays.map(|array| &array.variable);
    let [.., sign] = PACKING_ATTRIBUTES;
    let types = arrays.map(|array| array.masking().data_type);
    let on_sign = Disagreement::on_attribute(sign, variables).filter(|_| types[0] != types[1]);
    itertools::chain!(packing_disagreements(variables), on_sign, unit_disagreements(variables))
}

/// The first thing that keeps two arrays from being laid over one another.
pub(crate) fn for_overlaying(arrays: Pair<'_>) -> Option<Disagreement> {
    on_layout(arrays).or_else(|| on_fill(arrays)).or_else(|| on_meaning(arrays))
}

/// For arrays that do not overlap. Their fill values may differ where that makes no other cell missing.
pub(crate) fn for_joining(arrays: Pair<'_>) -> Option<Disagreement> {
    on_layout(arrays).or_else(|| on_meaning(arrays))
}

/// The same, for a join that gives all its inputs the same markers.
pub(crate) fn but_for_markers(arrays: Pair<'_>) -> Option<Disagreement> {
    on_layout(arrays).or_else(|| on_names(arrays)).or_else(|| on_attributes(arrays).next())
}

/// Whether xarray gives the same values for the same bits.
pub(crate) fn read_alike(arrays: Pair<'_>) -> bool {
    on_type(arrays).is_none()
        && on_markers(arrays, |masking| masking.masked).is_none()
        && on_attributes(arrays).next().is_none()
}

fn on_layout(arrays: Pair<'_>) -> Option<Disagreement> {
    on_type(arrays).or_else(|| Disagreement::on("rank", arrays.map(|array| array.shape().len()), usize::to_string))
}

fn on_meaning(arrays: Pair<'_>) -> Option<Disagreement> {
    on_names(arrays).or_else(|| on_missing_cells(arrays)).or_else(|| on_attributes(arrays).next())
}

fn on_names(arrays: Pair<'_>) -> Option<Disagreement> {
    Disagreement::on_dimension_names(arrays.map(|array| &array.variable))
}

/// Formats differ in whether a fill value is a marker. That alone is no disagreement, since xarray reads both alike.
pub(crate) fn on_missing_cells(arrays: Pair<'_>) -> Option<Disagreement> {
    // Only the names of its axes make xarray open an array of Zarr v2, and so mask it by its fill value.
    let by_attributes = arrays.map(|array| array.variable.cf_markers(array.data_type));
    let is_unnamed = arrays.iter().all(|array| !array.variable.masks_by_fill());
    let have_one_mask =
        on_markers(arrays, |masking| masking.masked).is_none() || is_unnamed && by_attributes[0] == by_attributes[1];
    let are_read_alike = on_fill(arrays).is_none() && have_one_mask;
    if are_read_alike { None } else { on_markers(arrays, |masking| masking.automatic) }
}

/// Fails if there is a disagreement. `subject` is what the arrays are to the user, in the plural.
pub(crate) fn require(subject: &str, found: Option<Disagreement>) -> Result<(), Error> {
    let Some(Disagreement { what, first, other }) = found else { return Ok(()) };
    Err(error!(Refused, "the {subject} disagree on the {what}: this has {other}, and the first has {first}"))
}
