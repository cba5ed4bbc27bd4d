//! Codec settings as other writers spell them.

use serde_json::{Map, Value};

use super::codecs::codec_name;
use crate::format::zarr::node::is_optional;

/// Those that chunkscan applies, even where it is allowed not to.
const KNOWN: [&str; 26] = [
    "adler32",
    "astype",
    "bitround",
    "blosc",
    "bytes",
    "bz2",
    "cast_value",
    "crc32",
    "crc32c",
    "delta",
    "endian",
    "fixedscaleoffset",
    "fletcher32",
    "gzip",
    "jenkins_lookup3",
    "lz4",
    "lzma",
    "packbits",
    "pcodec",
    "quantize",
    "scale_offset",
    "sharding_indexed",
    "shuffle",
    "transpose",
    "zlib",
    "zstd",
];

/// Turns settings written as text, as GDAL and netCDF write them, into the values that they mean.
///
/// `type_size` is that of the elements that the codec receives.
pub(super) fn normalise(name: &str, settings: &mut Map<String, Value>, type_size: usize) {
    for (key, value) in settings.iter_mut() {
        let Some(text) = value.as_str().map(|text| text.trim().to_ascii_lowercase()) else { continue };
        *value = match (key.as_str(), text.as_str()) {
            ("checksum", "yes" | "true" | "on" | "1") => true.into(),
            ("checksum", "no" | "false" | "off" | "0") => false.into(),
            ("shuffle", "none" | "no") => 0.into(),
            ("shuffle", "byte" | "yes") => 1.into(),
            ("shuffle", "bit") => 2.into(),
            ("cname", _) => text.into(),
            _ => text.parse::<serde_json::Number>().map_or_else(|_| value.clone(), Value::Number),
        };
    }
    // netCDF leaves the size to the type.
    if name == "shuffle" && settings.get("elementsize").is_some_and(|size| size == 0) {
        settings.insert("elementsize".into(), type_size.into());
    }
}

/// A v3 chain with its settings normalised, and without the unknown codecs that a reader may ignore.
pub(super) fn understood(codecs: &[Value], type_size: usize) -> Vec<Value> {
    let applies = |codec: &&Value| !is_optional(codec) || KNOWN.contains(&codec_name(codec).0);
    let normalised = |given: &Value| {
        let mut codec = given.clone();
        if let Some(settings) = codec.get_mut("configuration").and_then(Value::as_object_mut) {
            normalise(codec_name(given).0, settings, type_size);
            for chain in ["codecs", "index_codecs"] {
                if let Some(Value::Array(inner)) = settings.get_mut(chain) {
                    *inner = understood(inner, type_size);
                }
            }
        }
        codec
    };
    codecs.iter().filter(applies).map(normalised).collect()
}
