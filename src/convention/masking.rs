//! Which cells the CF attributes call missing.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::{MARKER_ATTRIBUTES, Variable};
use crate::element::{Bits, Class, DataType, Masking, Scalar};
use crate::json;

fn parse_marker(value: &Value) -> Option<Scalar> {
    let decode =
        || Some(Scalar::Float(f64::from_le_bytes(BASE64_STANDARD.decode(value.as_str()?).ok()?.try_into().ok()?)));
    decode().or_else(|| json::number(value))
}

impl Variable {
    /// The type that cells of `stored` read as, if `_Unsigned` has a say.
    pub fn signedness(&self, stored: DataType) -> Option<DataType> {
        let is_unsigned = match self.attributes.get("_Unsigned")? {
            Value::String(text) => text.trim().to_ascii_lowercase().parse().ok()?,
            other => other.as_bool()?,
        };
        let other = stored.with_other_sign()?;
        Some(if (stored.class() == Class::Unsigned) == is_unsigned { stored } else { other })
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
        MARKER_ATTRIBUTES.iter().flat_map(|name| self.markers_in(name, data_type)).collect()
    }

    pub fn markers_in(&self, attribute: &str, data_type: DataType) -> Vec<Bits> {
        let spelling = self.unmasked(data_type, None);
        let markers = self.attributes.get(attribute).into_iter().flat_map(|value| {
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

    pub fn masking(&self, stored: DataType, fill: Option<Bits>) -> Masking {
        let names_one = |name: &&str| {
            self.attributes.get(*name).is_some_and(|value| !value.is_null() && *value != Value::Array(Vec::new()))
        };
        let (unmasked, is_numpy_time) = (self.unmasked(stored, fill), stored.class() == Class::Time);
        let mut masked = self.cf_markers(stored);
        if self.fill_masks {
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
}
