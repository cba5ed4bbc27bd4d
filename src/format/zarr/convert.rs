//! Saying in v3's words what v2 metadata says. Reading goes through this too, so there is one parser.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value, json};

use super::codecs::codec_name;
use super::fill::{fill_to_json, marker_to_json};
use super::settings::normalise;
use super::{DIMENSIONS_ATTRIBUTE, Node, ZarrFormat, records};
use crate::element::{Class, DataType};
use crate::error::{Result, bail, error};

/// The numcodecs that work on typed arrays, and so come before v3's `bytes` codec.
const ARRAY_FILTERS: [&str; 6] = ["delta", "fixedscaleoffset", "astype", "bitround", "quantize", "packbits"];
/// The numcodecs that zarr-python takes after it.
const BYTE_CODECS: [&str; 13] = [
    "blosc",
    "zstd",
    "gzip",
    "zlib",
    "lz4",
    "bz2",
    "lzma",
    "shuffle",
    "crc32",
    "crc32c",
    "adler32",
    "fletcher32",
    "jenkins_lookup3",
];

/// The v3 document that reads the same objects as a v2 array's. A null fill stays null.
pub(super) fn v3_document(v2: &Value) -> Result<Value> {
    let dtype = v2["dtype"].as_str().map_or_else(|| records::byte_order(&v2["dtype"]), Ok)?;
    let codecs = codecs(&with_normal_codecs(v2), dtype)?;
    let mut document = v3_keys(v2);
    document["data_type"] =
        if v2["dtype"].is_array() { records::struct_type(&v2["dtype"])? } else { data_type(dtype, &codecs)? };
    document["fill_value"] = v2["fill_value"].clone();
    document["codecs"] = codecs.into();
    Ok(document)
}

/// A v2 array's document with its codecs' settings as every reader takes them.
pub(super) fn with_normal_codecs(v2: &Value) -> Value {
    let size_of = |dtype: &Value| dtype.as_str()?.parse().ok().map(DataType::size);
    let mut document = v2.clone();
    let mut type_size = size_of(&v2["dtype"]).unwrap_or(1);
    let mut tidy = |codec: &mut Value| {
        let id = codec["id"].as_str().unwrap_or_default().to_owned();
        if let Some(settings) = codec.as_object_mut() {
            normalise(&id, settings, type_size);
        }
        type_size = size_of(&codec["astype"]).or(size_of(&codec["encode_dtype"])).unwrap_or(type_size);
    };
    for filter in document.get_mut("filters").and_then(Value::as_array_mut).into_iter().flatten() {
        tidy(filter);
    }
    if let Some(compressor) = document.get_mut("compressor") {
        tidy(compressor);
    }
    document
}

/// The part of [`v3_document`] that says which keys there are.
pub(super) fn v3_keys(v2: &Value) -> Value {
    let separator = if v2["dimension_separator"].is_null() { &json!(".") } else { &v2["dimension_separator"] };
    json!({
        "zarr_format": 3,
        "node_type": "array",
        "shape": v2["shape"],
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": v2["chunks"]}},
        "chunk_key_encoding": {"name": "v2", "configuration": {"separator": separator}},
    })
}

pub(super) fn data_type(dtype: &str, codecs: &[Value]) -> Result<Value> {
    let unknown = || error!(Unsupported, "the data type {dtype} has no v3 form");
    let uses = |name: &str| codecs.iter().any(|codec| codec["name"] == name);
    let sized = |name: &str, count: &str, unit: u64| {
        let count: u32 = count.parse().map_err(|_| unknown())?;
        Ok(json!({"name": name, "configuration": {"length_bytes": u64::from(count) * unit}}))
    };
    match (dtype.parse::<DataType>(), dtype.trim_start_matches(['<', '>', '|', '=']).split_at_checked(1)) {
        (Ok(time), _) if time.class() == Class::Time => {
            let unit = dtype.split(['[', ']']).nth(1).unwrap_or("generic");
            let (factor, unit) = unit.split_at(unit.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(0));
            Ok(
                json!({"name": format!("numpy.{time}"), "configuration": {"unit": unit, "scale_factor": factor.parse().unwrap_or(1u32)}}),
            )
        }
        (Ok(numeric), _) => Ok(numeric.to_string().into()),
        (_, Some(("U", count))) => sized("fixed_length_utf32", count, 4),
        (_, Some(("S", count))) => sized("null_terminated_bytes", count, 1),
        (_, Some(("V", count))) => sized("raw_bytes", count, 1),
        (_, Some(("O", ""))) if uses("vlen-utf8") => Ok("string".into()),
        (_, Some(("O", ""))) if uses("vlen-bytes") => Ok("variable_length_bytes".into()),
        _ => Err(unknown()),
    }
}

fn codecs(v2: &Value, dtype: &str) -> Result<Vec<Value>> {
    let mut codecs = Vec::new();
    let rank = v2["shape"].as_array().map_or(0, Vec::len);
    match v2["order"].as_str() {
        Some("F") if rank > 1 => {
            codecs.push(json!({"name": "transpose", "configuration": {"order": (0..rank).rev().collect::<Vec<_>>()}}))
        }
        Some("C" | "F") | None => {}
        Some(other) => bail!(InvalidMetadata, "the order is {other:?}, not \"C\" or \"F\""),
    }
    let filters = match &v2["filters"] {
        Value::Null => &[][..],
        Value::Array(filters) => filters,
        other => bail!(InvalidMetadata, "the filters are {other}, not a list"),
    };
    // The type of the bytes so far, until a codec makes them plain bytes.
    let mut typed = Some(dtype.to_owned());
    let serializer = |dtype: &str| json!({"name": "bytes", "configuration": {"endian": if dtype.starts_with('>') { "big" } else { "little" }}});
    for codec in filters.iter().chain([&v2["compressor"]]).filter(|codec| !codec.is_null()) {
        let (Some(id), Some(mut configuration)) = (codec["id"].as_str(), codec.as_object().cloned()) else {
            bail!(InvalidMetadata, "the codec {codec} has no id");
        };
        configuration.shift_remove("id");
        match typed.take() {
            Some(current) if ARRAY_FILTERS.contains(&id) => {
                let named =
                    |keys: [&str; 2]| keys.iter().find_map(|&key| codec[key].as_str()).unwrap_or(&current).to_owned();
                let decoded = named(["dtype", "decode_dtype"]);
                if decoded.starts_with('>') != current.starts_with('>') {
                    bail!(Unsupported, "the codec {id} reads {current} cells as {decoded}");
                }
                typed = Some(named(["astype", "encode_dtype"]));
                // In v3 the byte order is the serializer's alone, and a filter gets native cells.
                let native = |dtype: &str| dtype.replacen('>', "<", 1);
                for value in configuration.values_mut() {
                    *value = value.as_str().map_or_else(|| value.clone(), |text| native(text).into());
                }
                let decoded = native(&decoded);
                // zarr-python's v3 form of quantize keeps the type, so a narrowing becomes a step of its own.
                let narrowed = (id == "quantize")
                    .then(|| configuration.shift_remove("astype"))
                    .flatten()
                    .filter(|to| *to != decoded);
                codecs.push(json!({"name": format!("numcodecs.{id}"), "configuration": configuration}));
                codecs.extend(narrowed.map(|to| json!({"name": "numcodecs.astype", "configuration": {"encode_dtype": to, "decode_dtype": decoded}})));
            }
            // It takes numbers and gives bytes, so it stands where the `bytes` codec would.
            Some(current) if id == "pcodec" && !current.starts_with('>') => {
                codecs.push(json!({"name": "numcodecs.pcodec", "configuration": configuration}))
            }
            Some(_) if id.starts_with("vlen-") => codecs.push(json!({"name": id, "configuration": {}})),
            current => {
                codecs.extend(current.as_deref().map(serializer));
                let type_size = current.and_then(|dtype| dtype.parse::<DataType>().ok()).map_or(1, DataType::size);
                codecs.push(bytes_codec(id, configuration, type_size));
            }
        }
    }
    codecs.extend(typed.as_deref().map(serializer));
    Ok(codecs)
}

/// v3's own name for a compressor where it has one, since more readers know those.
fn bytes_codec(id: &str, configuration: Map<String, Value>, type_size: usize) -> Value {
    let setting =
        |key: &str, default: Value| configuration.get(key).filter(|value| !value.is_null()).cloned().unwrap_or(default);
    match id {
        "blosc" => {
            let shuffle = match setting("shuffle", 1.into()).as_i64() {
                Some(0) => "noshuffle",
                Some(2) => "bitshuffle",
                Some(-1) if type_size == 1 => "bitshuffle",
                _ => "shuffle",
            };
            let configuration = json!({
                "cname": setting("cname", "lz4".into()),
                "clevel": setting("clevel", 5.into()),
                "shuffle": shuffle,
                "typesize": setting("typesize", type_size.into()),
                "blocksize": setting("blocksize", 0.into()),
            });
            json!({"name": id, "configuration": configuration})
        }
        "zstd" => {
            json!({"name": id, "configuration": {"level": setting("level", 0.into()), "checksum": setting("checksum", false.into())}})
        }
        "gzip" => json!({"name": id, "configuration": {"level": setting("level", 1.into()).as_u64().unwrap_or(6)}}),
        _ => json!({"name": format!("numcodecs.{id}"), "configuration": configuration}),
    }
}

/// One codec that zarr-python cannot build makes it refuse the whole group.
fn require_portable(codecs: &Value) -> Result<()> {
    let names = codecs.as_array().into_iter().flatten().map(|codec| codec_name(codec).0);
    let mut after_serializer = names.skip_while(|name| *name == "transpose" || ARRAY_FILTERS.contains(name)).skip(1);
    match after_serializer.find(|name| !BYTE_CODECS.contains(name)) {
        Some(name) => bail!(Unsupported, "the codec {name} has no v3 form at its place in the chain"),
        None => Ok(()),
    }
}

/// The v3 node that xarray reads as it reads this one, over the same objects. A null fill becomes zero.
pub(crate) fn to_v3(node: &Node) -> Result<Node> {
    let mut converted = Node { format: ZarrFormat::V3, ..node.clone() };
    if node.format == ZarrFormat::V3 {
        return Ok(converted);
    }
    if !node.is_array {
        return Ok(Node { document: json!({"zarr_format": 3, "node_type": "group"}), ..converted });
    }
    converted.document = v3_document(&node.document)?;
    require_portable(&converted.document["codecs"])?;
    let fill = &node.document["fill_value"];
    let (v3_fill, marker) = match node.data_type() {
        Some(data_type) => {
            let bits = node.fill(data_type)?;
            // NaT is missing without being named, and xarray cannot read it as an attribute.
            let marker =
                if data_type.class() == Class::Time { None } else { bits.map(|bits| marker_to_json(bits, data_type)) };
            (fill_to_json(bits.unwrap_or(data_type.unset()), data_type), marker)
        }
        None if node.document["dtype"].is_array() => (records::struct_fill(&node.document["dtype"], fill)?, None),
        None => {
            // The fill of fixed-length bytes is base64, but xarray reads the attribute as the text itself.
            let is_bytes = converted.document["data_type"]["name"] == "null_terminated_bytes";
            let as_text = |fill: &str| {
                if is_bytes {
                    String::from_utf8(BASE64_STANDARD.decode(fill).ok()?).ok()
                } else {
                    Some(fill.to_owned())
                }
            };
            (fill.as_str().unwrap_or_default().into(), fill.as_str().and_then(as_text).map(Value::from))
        }
    };
    converted.document["fill_value"] = v3_fill;
    if let Some(names) = node.dimension_names() {
        converted.attributes.shift_remove(DIMENSIONS_ATTRIBUTE);
        converted.document["dimension_names"] = names.into();
        // In v2, xarray takes the fill value over an attribute of this name.
        converted.attributes.extend(marker.map(|marker| ("_FillValue".to_owned(), marker)));
    }
    Ok(converted)
}
