//! One way to mark the missing cells of an array, where its inputs have several, or none.

use std::sync::Arc;

use itertools::Itertools;

use super::Inputs;
use crate::element::{Bits, Class, Conversion, Forbidden, Scalar, Values};
use crate::engine::survey::holds_cell;
use crate::error::{Error, Result, error};
use crate::geometry::Region;
use crate::source::{ChunkReader, Converted, Description, OpenShards, Restyled, Source, agreement};
use crate::view::markers::with_marker;
use crate::view::unpack::holds_real_numbers;

/// What a missing cell of the join holds: its CF marker, else NaN, else NaT.
pub(super) fn missing_cell(array: &Description) -> Option<Bits> {
    array.own_marker().or(array.not_a_number())
}

/// The sources of one array, which agree in all else, with the markers of the first. That may get one.
pub(super) fn marked_alike(
    inputs: &Inputs<'_>,
    sources: &[Arc<dyn Source>],
    lacks_steps: bool,
) -> Result<Vec<Arc<dyn Source>>> {
    let first = &sources[0];
    let Some(marker) = marker_to_declare(inputs, sources, lacks_steps)? else {
        return inputs.each(0, |position| marked_like(inputs, first, &sources[position]));
    };
    let model = Restyled::of(first.clone(), &with_marker(first, marker), &inputs.job.opener.pool);
    inputs.each(0, |position| {
        let is_safe = first.masking().automatic.contains(&marker) || inputs.grows();
        if position == 0 && is_safe { Ok(model.clone()) } else { marked_like(inputs, &model, &sources[position]) }
    })
}

/// Integers need a declared marker if they lack steps, or if a later input declares one. No other reader would know it.
fn marker_to_declare(inputs: &Inputs<'_>, sources: &[Arc<dyn Source>], lacks_steps: bool) -> Result<Option<Bits>> {
    let first = &sources[0];
    let is_integer = matches!(first.data_type.class(), Class::Signed | Class::Unsigned);
    if !is_integer || missing_cell(first).is_some() || first.variable.is_coordinate() {
        return Ok(None);
    }
    let declared_later = sources.iter().find_map(|source| source.own_marker());
    if !lacks_steps && declared_later.is_none() {
        return Ok(None);
    }
    if let Some(&own) = first.masking().automatic.first() {
        return Ok(Some(own));
    }
    let default = if lacks_steps { first.data_type.netcdf_marker() } else { None };
    if !inputs.grows() {
        return Ok(declared_later.or(default));
    }
    // The cube's cells are not read again, so they are checked now.
    match default {
        Some(default) if !holds_cell(inputs.job, first, default)? => Ok(Some(default)),
        _ => Ok(None),
    }
}

/// What would become missing, or cannot be said to be, is refused once its chunk is read.
pub(super) fn marked_like(
    inputs: &Inputs<'_>,
    model: &Description,
    source: &Arc<dyn Source>,
) -> Result<Arc<dyn Source>> {
    if agreement::on_missing_cells([model, source]).is_none() {
        return Ok(source.clone());
    }
    let data_type = model.data_type;
    let [wanted, own] = [model, source].map(|array| array.masking().automatic);
    let only_in = |these: &[Bits], those: &[Bits]| {
        these.iter().copied().filter(|bits| !data_type.is_nan(*bits) && !those.contains(bits)).unique().collect_vec()
    };
    let mut markers = only_in(&own, &wanted);
    let mut forbidden = Vec::new();
    for cell in only_in(&wanted, &own) {
        forbidden.push(Forbidden { cell, error: valid_would_go_missing(inputs, model, cell) });
    }
    let missing = missing_cell(model).or(wanted.first().copied());
    if missing.is_none() {
        forbidden.extend(markers.drain(..).map(|cell| Forbidden { cell, error: nothing_marks_it(model, cell) }));
    }
    let others = Values::Kept { forbidden };
    let conversion = Conversion::new([data_type; 2], markers, missing.unwrap_or(0), others);
    let absent = match conversion.of_cell(source.absent_value()) {
        Err(refusal) if has_absent_chunks(inputs, source)? => return Err(refusal),
        converted => converted.unwrap_or(model.absent_value()),
    };
    // In Zarr v2 a fill value is also a marker, so a null one must not become zero.
    let stays_null = source.fill.is_none() && absent == source.absent_value();
    let fill = if stays_null { None } else { Some(absent) };
    Ok(Converted::of(source.clone(), conversion, model.variable.clone(), fill, &inputs.job.opener.pool))
}

fn has_absent_chunks(inputs: &Inputs<'_>, source: &Arc<dyn Source>) -> Result<bool> {
    let whole = Region::whole(source.shape());
    let shards = OpenShards::for_workers(1, [source]);
    let stored = ChunkReader::listed(source, &whole, &shards, &inputs.job.opener.stop)?.stored_within(&whole)?;
    Ok((stored.len() as u64) < source.chunks.len())
}

fn say(array: &Description, cell: Bits) -> String {
    Scalar::from_bits(cell, array.masking().data_type).text_as(array.data_type)
}

fn valid_would_go_missing(inputs: &Inputs<'_>, model: &Description, cell: Bits) -> Error {
    let whole = if inputs.grows() { "cube" } else { "join" };
    let error =
        error!(Refused, "it holds {} as a valid cell, which marks missing ones in the {whole}", say(model, cell));
    if !inputs.grows() && holds_real_numbers(model) {
        return error.suggest("unpack", Some("float32"), "gives physical values, with NaN for missing cells");
    }
    error.suggest("drop", Some(&model.variable.path), "leaves it out")
}

fn nothing_marks_it(model: &Description, cell: Bits) -> Error {
    let marker = say(model, cell);
    let error = error!(Refused, "it has missing cells, marked by {marker}, and the array that it joins has no marker");
    error.suggest("missing", Some(&format!("{}={marker}", model.variable.path)), "declares one")
}
