//! Fill values and markers as Zarr metadata spells them.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use crate::element::{Bits, Class, DataType, Scalar};
use crate::error::{Result, error};
use crate::json;

/// A fill value in any spelling that writers use, such as `-9999.0` for an integer. Null is `None`.
pub(crate) fn parse_fill(value: &Value, data_type: DataType) -> Result<Option<Bits>> {
    let part = |value: &Value| match value.as_str().and_then(|text| text.strip_prefix("0x")) {
        Some(hex) => Bits::from_str_radix(hex, 16).ok().filter(|&bits| bits <= data_type.part().all_bits()),
        None => json::number(value)?.to_nearest_bits(data_type.part()),
    };
    let bits = match (value, data_type.class()) {
        (Value::Null, _) => return Ok(None),
        (Value::Array(pair), Class::Complex) if pair.len() == 2 => {
            part(&pair[0]).zip(part(&pair[1])).map(|(real, imaginary)| real | imaginary << (4 * data_type.size()))
        }
        _ => part(value),
    };
    bits.map(Some).ok_or_else(|| error!(InvalidMetadata, "the fill value {value} is not a value of type {data_type}"))
}

/// A fill value as v3 writes it, with every bit kept.
pub(crate) fn fill_to_json(bits: Bits, data_type: DataType) -> Value {
    let part = data_type.part();
    match (Scalar::from_bits(bits, data_type), data_type) {
        (Scalar::Complex(..), _) => {
            [bits & part.all_bits(), bits >> (8 * part.size())].map(|bits| fill_to_json(bits, part)).into()
        }
        (_, DataType::Bool) => (bits != 0).into(),
        (Scalar::NaT, _) => i64::MIN.into(),
        _ if part.is_odd_nan(bits) => format!("0x{bits:0width$x}", width = 2 * part.size()).into(),
        (value, _) => serde_json::json!(value),
    }
}

/// `_FillValue` as xarray writes it in v3: floats of every width as the base64 of a little-endian float64.
pub(crate) fn marker_to_json(bits: Bits, data_type: DataType) -> Value {
    let encode = |value: f64| Value::from(BASE64_STANDARD.encode(value.to_le_bytes()));
    match Scalar::from_bits(bits, data_type) {
        Scalar::Float(value) => encode(value),
        Scalar::Complex(real, imaginary) => [real, imaginary].map(encode).into(),
        _ => fill_to_json(bits, data_type),
    }
}
