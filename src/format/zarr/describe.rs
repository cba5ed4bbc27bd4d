//! Zarr v3 metadata for what was never Zarr, such that xarray reads it as it reads the file.

use std::collections::HashMap;

use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::array::{FILL_IS_MARKER, OWN_FIELD};
use super::{DIMENSIONS_ATTRIBUTE, Node, ZarrFormat, fill_to_json, marker_to_json};
use crate::convention::{FillRole, Group, PHONY_DIMENSION, PhonyNames, Variable};
use crate::element::{Class, DataType};
use crate::error::{Result, bail};
use crate::json;
use crate::source::Description;
use crate::source::text::{TextDescription, TextKind};
use crate::work::Meter;

impl Node {
    pub fn for_group(group: &Group, format: ZarrFormat) -> Self {
        let document = match format {
            ZarrFormat::V2 => json!({"zarr_format": 2}),
            ZarrFormat::V3 => json!({"zarr_format": 3, "node_type": "group"}),
        };
        let Group { path, name, attributes } = group.clone();
        Self { path, name, format, is_array: false, document, attributes, stamp: None }
    }

    /// In the chunks of `cells`, with zstd. The marker becomes the fill value, which leaves masked chunks out.
    pub fn for_numbers(variable: &Variable, cells: &Description, meter: &Meter) -> Result<Self> {
        let data_type = cells.data_type;
        if data_type.class() == Class::Time {
            bail!(Unsupported, "cells of the type {} cannot be stacked or added", cells.type_name());
        }
        let marker = variable.cf_markers(data_type).first().copied();
        let masking = cells.masking();
        // Nothing but the fill value says that netCDF's default is missing.
        let fill = masking.unwritten.or(marker).or(masking.named_fill).unwrap_or(cells.absent_value());
        let serializer = json!({"name": "bytes", "configuration": {"endian": "little"}});
        let edges = cells.chunks.longest_edges();
        let mut node =
            array(variable, data_type.to_string().into(), &edges, fill_to_json(fill, data_type), serializer)?;
        if matches!(variable.fill_role, FillRole::NoMarker | FillRole::Chosen) && marker.is_none() {
            let is_marker = variable.fill_role == FillRole::Chosen;
            node.document[OWN_FIELD] = json!({"must_understand": false, FILL_IS_MARKER: is_marker});
        }
        respell_marker(&mut node.attributes, variable, data_type, meter);
        Ok(node)
    }

    pub fn for_text(variable: &Variable, cells: &TextDescription) -> Result<Self> {
        let (data_type, serializer) = match cells.kind {
            TextKind::VariableText => (json!("string"), json!({"name": "vlen-utf8", "configuration": {}})),
            TextKind::VariableBytes => {
                (json!("variable_length_bytes"), json!({"name": "vlen-bytes", "configuration": {}}))
            }
            TextKind::FixedText => (
                json!({"name": "fixed_length_utf32", "configuration": {"length_bytes": cells.width}}),
                json!({"name": "bytes", "configuration": {"endian": "little"}}),
            ),
            TextKind::Record(_) => bail!(Unsupported, "records cannot be stacked or added"),
            TextKind::FixedBytes => (
                json!({"name": "null_terminated_bytes", "configuration": {"length_bytes": cells.width}}),
                json!({"name": "bytes"}),
            ),
        };
        let pieces = TextDescription::usual_pieces(&variable.shape, cells.width)?;
        array(variable, data_type, &pieces.longest_edges(), "".into(), serializer)
    }
}

fn array(variable: &Variable, data_type: Value, chunk_shape: &[u64], fill: Value, serializer: Value) -> Result<Node> {
    let mut document = json!({
        "zarr_format": 3,
        "node_type": "array",
        "shape": variable.shape,
        "data_type": data_type,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk_shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": fill,
        "codecs": [serializer, {"name": "zstd", "configuration": {"level": 0, "checksum": false}}],
    });
    match (&variable.phony_names, &variable.dimension_names) {
        (Some(names), _) => document["dimension_names"] = json!(names),
        (None, Some(names)) => document["dimension_names"] = json!(names),
        (None, None) => {}
    }
    Ok(Node {
        path: variable.path.clone(),
        name: variable.name.clone(),
        format: ZarrFormat::V3,
        is_array: true,
        document,
        attributes: variable.attributes.clone(),
        stamp: None,
    })
}

/// Says `_FillValue` as xarray expects it in v3.
fn respell_marker(attributes: &mut Map<String, Value>, variable: &Variable, data_type: DataType, meter: &Meter) {
    let Some(marker) = attributes.get_mut("_FillValue") else { return };
    if let Some(bits) = json::number(marker).and_then(|number| number.to_bits(data_type)) {
        *marker = marker_to_json(bits, data_type);
    } else if variable.markers_in("_FillValue", data_type).is_empty() {
        // It masks nothing in the file, but xarray would round it, or refuse the whole store.
        let marker = attributes.shift_remove("_FillValue").unwrap_or_default();
        let fate = if attributes.contains_key("missing_value") { "is left out" } else { "becomes its missing_value" };
        let shown = String::from_utf8_lossy(&json::to_bytes(&marker)).trim().to_owned();
        meter.warn(format!("the _FillValue {shown} of /{} {fate}, since {data_type} cannot hold it", variable.path));
        // Without any marker, the fill value would count as missing.
        attributes.entry("missing_value").or_insert(marker);
    }
}

/// Renames the axes that shared a name only by their length, where a cut or a join has changed that of some.
pub(crate) fn separate_phony_dimensions(nodes: &mut [Node]) {
    let arrays = nodes.iter_mut().filter(|node| node.is_array).collect_vec();
    let variables = arrays.iter().map(|node| node.variable()).collect_vec();
    let mut fresh = PhonyNames::beside(variables.iter().flat_map(Variable::dimensions));
    let mut lengths = HashMap::new();
    let mut renamed = HashMap::new();
    for (node, variable) in arrays.into_iter().zip(&variables) {
        for (axis, &length) in variable.shape.iter().enumerate() {
            let Some(name) = variable.name_of(axis).filter(|name| name.starts_with(PHONY_DIMENSION)) else { continue };
            if *lengths.entry(name).or_insert(length) != length {
                let name = renamed.entry((name, length)).or_insert_with(|| fresh.take());
                let names = match node.format {
                    ZarrFormat::V2 => &mut node.attributes[DIMENSIONS_ATTRIBUTE],
                    ZarrFormat::V3 => &mut node.document["dimension_names"],
                };
                names[axis] = name.as_str().into();
            }
        }
    }
}
