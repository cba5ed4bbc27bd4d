//! The v3 form of NumPy's record types.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::convert::data_type;
use super::fill::fill_to_json;
use crate::codec::swap_bytes;
use crate::element::DataType;
use crate::error::{Result, bail, error};

/// The name and the type of each field.
fn fields(record: &Value) -> Result<Vec<(&str, &Value)>> {
    let fields = record.as_array().into_iter().flatten().map(|field| match field.as_array().map(Vec::as_slice) {
        Some([Value::String(name), kind]) if !name.is_empty() => Ok((name.as_str(), kind)),
        _ => Err(error!(Unsupported, "the field {field} of a record has no v3 form: v3 has no padding or subarrays")),
    });
    fields.collect()
}

fn leaves(record: &Value) -> Result<Vec<&str>> {
    let below = |(_, kind)| Value::as_str(kind).map_or_else(|| leaves(kind), |leaf| Ok(vec![leaf]));
    fields(record)?.into_iter().map(below).flatten_ok().collect()
}

/// `<` or `>`, which v3 has once for all fields.
pub(super) fn byte_order(record: &Value) -> Result<&'static str> {
    let leaves = leaves(record)?;
    match ["<", ">"].map(|order| leaves.iter().any(|leaf| leaf.starts_with(order))) {
        [true, true] => bail!(Unsupported, "a record with fields of both byte orders has no v3 form"),
        [_, true] => Ok(">"),
        _ => Ok("<"),
    }
}

pub(super) fn struct_type(record: &Value) -> Result<Value> {
    let field = |(name, kind): (&str, &Value)| {
        let kind = kind.as_str().map_or_else(|| struct_type(kind), |leaf| data_type(leaf, &[]))?;
        Ok(json!({"name": name, "data_type": kind}))
    };
    let fields: Vec<_> = fields(record)?.into_iter().map(field).collect::<Result<_>>()?;
    Ok(json!({"name": "struct", "configuration": {"fields": fields}}))
}

/// v2 has the bytes of the fill value in base64, and v3 a value for each field.
pub(super) fn struct_fill(record: &Value, fill: &Value) -> Result<Value> {
    let bytes = fill.as_str().map(|text| BASE64_STANDARD.decode(text)).transpose();
    let bytes = bytes.map_err(|_| error!(InvalidMetadata, "the fill value {fill} of a record is not base64"))?;
    take_fill(record, &mut bytes.unwrap_or_default().into_iter().chain(std::iter::repeat(0)))
}

fn take_fill(kind: &Value, bytes: &mut dyn Iterator<Item = u8>) -> Result<Value> {
    let Some(leaf) = kind.as_str() else {
        let values = fields(kind)?.into_iter().map(|(name, kind)| Ok((name.to_owned(), take_fill(kind, bytes)?)));
        return values.collect::<Result<Map<_, _>>>().map(Value::Object);
    };
    let numeric = leaf.parse::<DataType>().ok();
    let described = data_type(leaf, &[])?;
    let length =
        numeric.map_or(described["configuration"]["length_bytes"].as_u64().unwrap_or(0), |it| it.size() as u64);
    let mut cell: Vec<u8> = bytes.take(crate::limits::METADATA_BYTES.check(length)? as usize).collect();
    let is_text = described["name"] == "fixed_length_utf32";
    if leaf.starts_with('>') {
        swap_bytes(&mut cell, numeric.unwrap_or(if is_text { DataType::UInt32 } else { DataType::UInt8 }));
    }
    Ok(match numeric {
        Some(numeric) => fill_to_json(DataType::bits_in(&cell), numeric),
        None if is_text => {
            let letters = cell.as_chunks().0.iter().filter_map(|&code| char::from_u32(u32::from_le_bytes(code)));
            letters.collect::<String>().trim_end_matches('\0').into()
        }
        None => BASE64_STANDARD.encode(cell).into(),
    })
}
