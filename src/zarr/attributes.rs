//! What metadata says about the meaning of cells: fill values, CF markers, dimension names and written domains.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::{Node, ZarrFormat, json};
use crate::element::{Bits, Class, DataType, Masking, Scalar};
use crate::error::{Result, bail, error};
use crate::geometry::Region;

pub(crate) const MARKER_ATTRIBUTES: [&str; 2] = ["_FillValue", "missing_value"];
pub(crate) const PACKING_ATTRIBUTES: [&str; 3] = ["scale_factor", "add_offset", "_Unsigned"];
pub(crate) const DOMAIN_ATTRIBUTE: &str = "non_empty_domain";
pub(super) const DIMENSIONS_ATTRIBUTE: &str = "_ARRAY_DIMENSIONS";

/// A fill value in any spelling that writers use, such as `-9999.0` for an integer. Null is `None`.
pub(super) fn parse_fill(value: &Value, data_type: DataType) -> Result<Option<Bits>> {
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
pub(super) fn fill_to_json(bits: Bits, data_type: DataType) -> Value {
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
pub(super) fn marker_to_json(bits: Bits, data_type: DataType) -> Value {
    let encode = |value: f64| Value::from(BASE64_STANDARD.encode(value.to_le_bytes()));
    match Scalar::from_bits(bits, data_type) {
        Scalar::Float(value) => encode(value),
        Scalar::Complex(real, imaginary) => [real, imaginary].map(encode).into(),
        _ => fill_to_json(bits, data_type),
    }
}

fn parse_marker(value: &Value) -> Option<Scalar> {
    let decode =
        || Some(Scalar::Float(f64::from_le_bytes(BASE64_STANDARD.decode(value.as_str()?).ok()?.try_into().ok()?)));
    decode().or_else(|| json::number(value))
}

impl Node {
    /// The type that cells of `stored` read as, if `_Unsigned` has a say.
    pub(super) fn signedness(&self, stored: DataType) -> Option<DataType> {
        let is_unsigned = match self.attributes.get("_Unsigned")? {
            Value::String(text) => text.trim().to_ascii_lowercase().parse().ok()?,
            other => other.as_bool()?,
        };
        let other = stored.with_other_sign()?;
        Some(if (stored.class() == Class::Unsigned) == is_unsigned { stored } else { other })
    }

    /// The fill value, which under `_Unsigned` may be spelled with either sign.
    pub(super) fn fill(&self, data_type: DataType) -> Result<Option<Bits>> {
        let value = &self.document["fill_value"];
        match self.signedness(data_type).and(data_type.with_other_sign()) {
            Some(other) => parse_fill(value, data_type).or_else(|_| parse_fill(value, other)),
            None => parse_fill(value, data_type),
        }
    }

    /// Whether the units are those of a CF time, or of a duration as xarray writes it.
    fn counts_time(&self) -> bool {
        const DURATIONS: [&str; 7] =
            ["days", "hours", "minutes", "seconds", "milliseconds", "microseconds", "nanoseconds"];
        let units = self.attributes.get("units").and_then(Value::as_str).unwrap_or_default();
        DURATIONS.contains(&units)
            || units.split_whitespace().nth(1).is_some_and(|word| word.eq_ignore_ascii_case("since"))
    }

    /// The values that the CF attributes name, as far as the type can hold them.
    pub fn cf_markers(&self, data_type: DataType) -> Vec<Bits> {
        let spelling = self.unmasked(data_type, None);
        let values = MARKER_ATTRIBUTES.iter().filter_map(|name| self.attributes.get(*name));
        let markers = values.flat_map(|value| {
            let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            match (items.iter().filter_map(parse_marker).collect::<Vec<_>>(), items) {
                (parts, [Value::String(_), Value::String(_)])
                    if data_type.class() == Class::Complex && parts.len() == 2 =>
                {
                    vec![Scalar::Complex(parts[0].as_f64(), parts[1].as_f64())]
                }
                (markers, _) => markers,
            }
        });
        markers.filter_map(|marker| spelling.bits(marker)).collect()
    }

    fn unmasked(&self, stored: DataType, fill: Option<Bits>) -> Masking {
        let read_as = self.signedness(stored);
        let plain = Masking::plain(read_as.unwrap_or(stored), fill);
        let has_nat = plain.has_nat || plain.data_type == DataType::Int64 && self.counts_time();
        Masking { takes_either_sign: read_as.is_some(), has_nat, ..plain }
    }

    pub(super) fn masking(&self, stored: DataType, fill: Option<Bits>) -> Masking {
        let names_one = |name: &&str| {
            self.attributes.get(*name).is_some_and(|value| !value.is_null() && *value != Value::Array(Vec::new()))
        };
        let (unmasked, is_numpy_time) = (self.unmasked(stored, fill), stored.class() == Class::Time);
        let mut masked = self.cf_markers(stored);
        if self.format == ZarrFormat::V2 {
            masked.extend(fill);
        }
        let mut automatic = masked.clone();
        // The fill value of CF times is their reference date.
        let is_cf_time = unmasked.has_nat && !is_numpy_time;
        if !(MARKER_ATTRIBUTES.iter().any(names_one) || self.is_coordinate() || is_cf_time) {
            automatic.extend(fill);
        }
        // xarray masks nothing in an array of NumPy's times.
        Masking { masked: if is_numpy_time { Vec::new() } else { masked }, automatic, ..unmasked }
    }

    /// One entry per axis, if the array names its dimensions.
    pub fn dimension_names(&self) -> Option<Vec<Option<String>>> {
        let names = match self.format {
            ZarrFormat::V2 => self.attributes.get(DIMENSIONS_ATTRIBUTE)?,
            ZarrFormat::V3 => &self.document["dimension_names"],
        };
        let names =
            names.as_array().filter(|names| Some(names.len()) == self.document["shape"].as_array().map(Vec::len))?;
        Some(names.iter().map(|name| name.as_str().map(str::to_owned)).collect())
    }

    /// Whether xarray takes the fill value as the mask, as it does in v2.
    pub fn masks_by_fill(&self) -> bool {
        self.format == ZarrFormat::V2 && self.dimension_names().is_some()
    }

    /// Whether it is 1-D and named after its dimension.
    pub fn is_coordinate(&self) -> bool {
        self.dimension_names().is_some_and(|names| matches!(&names[..], [Some(name)] if *name == self.name))
    }

    /// What a consolidation recorded: nothing at all, that nothing was written, or the box that was.
    pub fn recorded_domain(&self, shape: &[u64]) -> Result<Option<Option<Region>>> {
        let Some(value) = self.attributes.get(DOMAIN_ATTRIBUTE) else { return Ok(None) };
        let pairs = serde_json::from_value::<Option<Vec<[u64; 2]>>>(value.clone());
        match pairs
            .ok()
            .filter(|pairs| pairs.iter().flatten().all(|[start, end]| start <= end))
            .map(|pairs| pairs.map(Region::from))
        {
            Some(domain) if domain.as_ref().is_none_or(|domain| Region::whole(shape).contains(domain)) => {
                Ok(Some(domain.filter(|domain| !domain.is_empty())))
            }
            _ => bail!(
                InvalidMetadata,
                "the attribute {DOMAIN_ATTRIBUTE} is {value}, which is not a box within the shape {shape:?}"
            ),
        }
    }
}
