//! As much of a type as moving its cells takes: their width, their byte order and the fill value.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use crate::element::DataType;
use crate::error::{Result, bail, error};
use crate::format::zarr::fill::parse_fill;
use crate::format::zarr::{Node, ZarrFormat};
use crate::source::text::{self, TextKind as Kind};
use crate::{json, limits};

#[derive(Debug)]
pub(super) struct CellType {
    pub kind: Kind,
    /// `None` if each cell has its own length.
    pub field: Option<Field>,
}

/// A cell of a fixed width, or a part of one.
#[derive(Debug)]
pub(super) struct Field {
    pub bytes: usize,
    /// The size of its numbers if they are stored big-endian, and otherwise 1.
    swapped: usize,
    /// Those of a record. They repeat if it is a subarray.
    parts: Vec<Field>,
}

impl Field {
    fn new(bytes: u64, swapped: usize, parts: Vec<Self>) -> Result<Self> {
        Ok(Self { bytes: limits::TEXT_BYTES_AT_ONCE.check(bytes)? as usize, swapped, parts })
    }

    fn record(parts: Vec<Self>) -> Result<Self> {
        Self::new(parts.iter().map(|part| part.bytes as u64).sum(), 1, parts)
    }

    /// Turns a whole cell from its stored byte order to little-endian, or back.
    pub fn swap(&self, mut cell: &mut [u8]) {
        if self.swapped > 1 {
            cell.chunks_exact_mut(self.swapped).for_each(<[u8]>::reverse);
        }
        for part in self.parts.iter().cycle() {
            if cell.is_empty() {
                break;
            }
            let (bytes, rest) = std::mem::take(&mut cell).split_at_mut(part.bytes);
            part.swap(bytes);
            cell = rest;
        }
    }

    fn of_v2(dtype: &Value) -> Result<Self> {
        let unknown = || error!(Unsupported, "the data type {dtype} is not supported");
        if let Some(fields) = dtype.as_array() {
            let part = |field: &Value| -> Result<Self> {
                let one = Self::of_v2(&field[1])?;
                let repeats = if field[2].is_null() { Vec::new() } else { json::lengths(&field[2], "subarray")? };
                let bytes = limits::TEXT_BYTES_AT_ONCE.check_product(repeats.into_iter().chain([one.bytes as u64]))?;
                Ok(Self { bytes: bytes as usize, ..one })
            };
            return Self::record(fields.iter().map(part).collect::<Result<_>>()?);
        }
        let (letter, rest) = numpy_code(dtype).split_at_checked(1).ok_or_else(unknown)?;
        let count: u32 = rest.split('[').next().unwrap_or_default().parse().map_err(|_| unknown())?;
        let (bytes, number) = match letter {
            "U" => (4 * u64::from(count), 4),
            "S" | "V" => (count.into(), 1),
            "c" => (count.into(), count as usize / 2),
            "b" | "i" | "u" | "f" | "m" | "M" => (count.into(), count as usize),
            _ => return Err(unknown()),
        };
        let big_endian = dtype.as_str().is_some_and(|dtype| dtype.starts_with('>'));
        Self::new(bytes, if big_endian { number } else { 1 }, Vec::new())
    }

    fn of_v3(data_type: &Value, big_endian: bool) -> Result<Self> {
        let (name, settings) = json::named(data_type);
        let length = || json::length(&settings["length_bytes"], "length_bytes");
        let raw_bits = name.strip_prefix('r').and_then(|bits| bits.parse::<u64>().ok());
        let (bytes, number) = match (name, numeric(name), raw_bits) {
            ("struct" | "structured", ..) => {
                let parts = v3_fields(settings).map(|(_, data_type)| Self::of_v3(data_type, big_endian));
                return Self::record(parts.collect::<Result<_>>()?);
            }
            ("fixed_length_utf32", ..) => (length()?, 4),
            ("null_terminated_bytes" | "raw_bytes", ..) => (length()?, 1),
            (_, Some(numeric), _) => (numeric.size() as u64, numeric.part().size()),
            (_, _, Some(bits)) if bits.is_multiple_of(8) => (bits / 8, 1),
            _ => bail!(Unsupported, "the data type {data_type} is not supported"),
        };
        Self::new(bytes, if big_endian { number } else { 1 }, Vec::new())
    }

    fn padded(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        bytes.resize(self.bytes, 0);
        bytes
    }

    fn v3_fill(&self, data_type: &Value, fill: &Value) -> Option<Vec<u8>> {
        let (name, settings) = json::named(data_type);
        let bytes = match (numeric(name), fill) {
            (Some(numeric), _) => numeric.bytes_of(parse_fill(fill, numeric).ok()?.unwrap_or(0)),
            (_, Value::Object(_)) => {
                let fills =
                    v3_fields(settings).zip(&self.parts).map(|((name, it), part)| part.v3_fill(it, &fill[name]));
                fills.collect::<Option<Vec<_>>>()?.concat()
            }
            (_, Value::String(text)) if name == "fixed_length_utf32" => utf32(text),
            _ => plain_bytes(fill)?,
        };
        Some(self.padded(bytes))
    }
}

fn numpy_code(dtype: &Value) -> &str {
    dtype.as_str().unwrap_or_default().trim_start_matches(['<', '>', '|', '='])
}

fn numeric(name: &str) -> Option<DataType> {
    name.trim_start_matches("numpy.").parse().ok()
}

/// The name and the type of each field. The older `structured` has them as pairs.
fn v3_fields(settings: &Value) -> impl Iterator<Item = (&str, &Value)> {
    settings["fields"].as_array().into_iter().flatten().map(|field| match field {
        Value::Array(_) => (field[0].as_str().unwrap_or_default(), &field[1]),
        _ => (field["name"].as_str().unwrap_or_default(), &field["data_type"]),
    })
}

fn utf32(text: &str) -> Vec<u8> {
    text.chars().flat_map(|letter| u32::from(letter).to_le_bytes()).collect()
}

fn plain_bytes(fill: &Value) -> Option<Vec<u8>> {
    match fill {
        Value::Null => Some(Vec::new()),
        Value::String(text) => BASE64_STANDARD.decode(text).ok(),
        _ => serde_json::from_value(fill.clone()).ok(),
    }
}

impl CellType {
    /// `big_endian` is what v3's `bytes` codec says. A v2 type says it itself.
    pub fn of(node: &Node, big_endian: bool) -> Result<Self> {
        let described = node.type_json();
        let is_v2 = node.format == ZarrFormat::V2;
        let name = if is_v2 { numpy_code(described) } else { json::named(described).0 };
        let variable = |kind| -> Result<Self> { Ok(Self { kind, field: None }) };
        let field = match name {
            "O" if is_v2 => match node.document["filters"][0]["id"].as_str().unwrap_or_default() {
                "vlen-utf8" => return variable(Kind::VariableText),
                "vlen-bytes" => return variable(Kind::VariableBytes),
                other => bail!(Unsupported, "an array of objects with the codec {other:?} cannot be cut or joined"),
            },
            _ if is_v2 => Field::of_v2(described)?,
            "string" => return variable(Kind::VariableText),
            "bytes" | "variable_length_bytes" => return variable(Kind::VariableBytes),
            _ => Field::of_v3(described, big_endian)?,
        };
        let kind = match name {
            _ if field.bytes == 0 => bail!(Unsupported, "the data type {described} has no bytes"),
            _ if name == "fixed_length_utf32" || name.starts_with('U') => Kind::FixedText,
            _ if name == "null_terminated_bytes" || name.starts_with('S') => Kind::FixedBytes,
            _ => {
                Kind::Record(super::super::to_v3(node).map_or_else(|_| described.clone(), |v3| v3.type_json().clone()))
            }
        };
        Ok(Self { kind, field: Some(field) })
    }

    /// The codec that turns such cells into bytes.
    pub fn serializer(&self) -> &'static str {
        match self.kind {
            Kind::VariableText => "vlen-utf8",
            Kind::VariableBytes => "vlen-bytes",
            _ => "bytes",
        }
    }

    /// A stored cell as [`text::Text`] holds it. One of fixed width is turned round in `spare`.
    pub fn held<'a>(&self, stored: &'a [u8], spare: &'a mut Vec<u8>) -> &'a [u8] {
        let Some(field) = &self.field else { return stored };
        stored.clone_into(spare);
        field.swap(spare);
        text::without_padding(spare)
    }

    /// The fill value as a cell is held. `None` where there is none, or only the 0 that v2 gives objects by default.
    pub fn fill(&self, node: &Node) -> Result<Option<Vec<u8>>> {
        let fill = &node.document["fill_value"];
        if fill.is_null() || fill.is_number() {
            return Ok(None);
        }
        let bytes = match (&self.field, &self.kind) {
            (None, Kind::VariableText) => fill.as_str().map(|text| text.as_bytes().to_vec()),
            (None, _) => plain_bytes(fill),
            (Some(field), Kind::FixedText) => fill.as_str().map(|text| without_padding(field.padded(utf32(text)))),
            (Some(field), _) if node.format == ZarrFormat::V2 => {
                plain_bytes(fill).map(|stored| self.held(&field.padded(stored), &mut Vec::new()).to_vec())
            }
            (Some(field), _) => field.v3_fill(node.type_json(), fill).map(without_padding),
        };
        bytes
            .map(Some)
            .ok_or_else(|| error!(InvalidMetadata, "the fill value {fill} does not fit {}", node.type_json()))
    }
}

fn without_padding(cell: Vec<u8>) -> Vec<u8> {
    text::without_padding(&cell).to_vec()
}
