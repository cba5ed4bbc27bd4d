//! A file's groups and arrays as Zarr v3 metadata, which xarray reads as it reads the file.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::text::Text;
use super::{Array, Cells, File, Numbers, Selection, is_fatal, phony};
use crate::codec::{Scratch, Stage, Stages};
use crate::convention::Variable;
use crate::error::{Result, error};
use crate::format::zarr::{Contents, Hierarchy, Node, fill_to_json, marker_to_json};
use crate::json;
use crate::store::{MemoryStore, is_within, join, split};

type Objects = BTreeMap<String, Vec<u8>>;

pub(super) fn hierarchy(selection: &Selection) -> Result<Hierarchy> {
    let Selection { file, contents: found, paths } = selection;
    let mut contents =
        Contents { errors: found.errors.clone(), consolidated: vec![String::new()], ..Contents::default() };
    let mut objects = Objects::new();
    let is_wanted = |path: &str| selection.holds(path) || paths.iter().any(|selected| is_within(selected, path));
    for (path, attributes) in found.groups.iter().filter(|(path, _)| is_wanted(path)) {
        contents.groups.push(node(path, "group", Value::Null, attributes.clone())?);
    }
    let names = phony::dimension_names(found.arrays.values().map(|array| &array.variable));
    for array in selection.arrays() {
        let converted = match array.cells {
            Cells::Numbers(numbers) => numeric_node(file, array, numbers),
            Cells::Other(kind) => {
                let error =
                    error!(Unsupported, "the data type {kind} is not supported, and cannot be copied from a file");
                Err(error.suggest("arrays", Some("..."), "chooses the other arrays"))
            }
            _ => text_node(array, &mut objects),
        };
        let converted = converted.map(|mut node| {
            if !array.variable.shape.is_empty() {
                node.document["dimension_names"] = json!(names[node.path.as_str()]);
            }
            node
        });
        match converted.map_err(|error| file.blame(error).in_array(&array.variable.path)) {
            Ok(node) => contents.arrays.push(Arc::new(node)),
            Err(error) if is_fatal(&error) => return Err(error),
            Err(error) => contents.errors.push(error),
        }
    }
    contents.errors.sort_by(|a, b| a.array().cmp(&b.array()));
    for (path, name) in found.lost_attributes.iter().filter(|(path, _)| is_wanted(path)) {
        file.warn(format_args!("the attribute {name:?} of /{path} is left out, since JSON cannot hold its type"));
    }
    let documents = contents.groups.iter().chain(contents.arrays.iter().map(Arc::as_ref)).flat_map(Node::files);
    objects.extend(documents.map(|(key, document)| (key, json::to_bytes(&document))));
    Ok(Hierarchy { store: Arc::new(MemoryStore::new(objects)), contents })
}

fn node(path: &str, node_type: &str, fields: Value, attributes: Map<String, Value>) -> Result<Node> {
    let mut document = Map::new();
    document.insert("zarr_format".into(), 3.into());
    document.insert("node_type".into(), node_type.into());
    if let Value::Object(fields) = fields {
        document.extend(fields);
    }
    document.insert("attributes".into(), Value::Object(attributes));
    Node::new(path, split(path).1.to_owned(), document)
}

fn array_fields(variable: &Variable, data_type: Value, chunk_shape: &[u64], fill: Value, serializer: Value) -> Value {
    json!({
        "shape": variable.shape,
        "data_type": data_type,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk_shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": fill,
        "codecs": [serializer, {"name": "zstd", "configuration": {"level": 0, "checksum": false}}],
    })
}

fn numeric_node(file: &File, array: &Array, numbers: Numbers) -> Result<Node> {
    let (variable, layout, data_type) = (&array.variable, array.layout.clone()?, numbers.data_type);
    let own_fill = layout.fill.as_deref().map_or(0, |fill| numbers.bits(fill));
    let named_fill = variable.masking(data_type, Some(own_fill)).named_fill;
    let fill = variable.cf_markers(data_type).first().copied().or(named_fill).unwrap_or(own_fill);
    let mut attributes = variable.attributes.clone();
    if let Some(marker) = attributes.get_mut("_FillValue")
        && let Some(bits) = json::number(marker).and_then(|number| number.to_bits(data_type))
    {
        *marker = marker_to_json(bits, data_type);
    } else if attributes.contains_key("_FillValue") && variable.markers_in("_FillValue", data_type).is_empty() {
        // It masks nothing in the file, but xarray would round it, or refuse the whole store.
        let marker = attributes.shift_remove("_FillValue").unwrap_or_default();
        let fate = if attributes.contains_key("missing_value") { "is left out" } else { "becomes its missing_value" };
        let (path, shown) = (&variable.path, json::to_bytes(&marker));
        let shown = String::from_utf8_lossy(&shown);
        file.warn(format_args!("the _FillValue {} of /{path} {fate}, since {data_type} cannot hold it", shown.trim()));
        // Without any marker, the fill value would count as missing.
        attributes.entry("missing_value").or_insert(marker);
    }
    let fields = array_fields(
        variable,
        data_type.to_string().into(),
        &layout.grid.longest_edges(),
        fill_to_json(fill, data_type),
        json!({"name": "bytes", "configuration": {"endian": "little"}}),
    );
    node(&variable.path, "array", fields, attributes)
}

/// Also adds the array's chunk to `objects`.
fn text_node(array: &Array, objects: &mut Objects) -> Result<Node> {
    let (variable, Text { data_type, serializer, chunk }) = (&array.variable, Text::read(array)?);
    if !variable.shape.contains(&0) {
        let (zstd, mut scratch) = (Stages(vec![Stage::Zstd { level: 0, checksum: false }]), Scratch::default());
        let key = join(&variable.path, &format!("c{}", "/0".repeat(variable.shape.len())));
        objects.insert(key, zstd.encode(&chunk, &mut scratch)?.to_vec());
    }
    let chunk_shape: Vec<u64> = variable.shape.iter().map(|&length| length.max(1)).collect();
    let fields = array_fields(variable, data_type, &chunk_shape, "".into(), serializer);
    node(&variable.path, "array", fields, variable.attributes.clone())
}
