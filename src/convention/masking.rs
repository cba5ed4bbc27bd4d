//! Which cells the CF attributes call missing.

use std::cmp::Ordering;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::{MARKER_ATTRIBUTES, Variable};
use crate::element::{BACKGROUND, Bits, Class, DataType, Masking, Scalar};
use crate::json;

/// They mask nothing, as in xarray.
pub(crate) const VALID_ATTRIBUTES: [&str; 3] = ["valid_range", "valid_min", "valid_max"];

/// What an array's fill value says of its cells.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum FillRole {
    /// It is taken as a marker unless something speaks against that, as in Zarr v3.
    #[default]
    Usual,
    /// Somebody chose it, as in HDF5, so even a zero is a marker.
    Chosen,
    /// It is xarray's mask, as in Zarr v2 with `_ARRAY_DIMENSIONS`.
    Mask,
    /// Any other of Zarr v2. xarray would mask by it, but nothing says that a zero is meant so.
    UndeclaredMask,
    /// It is a value like any other, as for netCDF's bytes.
    NoMarker,
    /// Nobody set it, so what absent chunks read as says nothing. In netCDF another value stands in.
    Unset { stand_in: Option<Bits> },
}

/// A limit of the valid cells that the extremes pass.
pub(crate) struct Excess {
    pub attribute: &'static str,
    pub limit: Scalar,
    pub found: Scalar,
}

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

    /// For cells that are no longer just 0 or 1. xarray notes booleans in an attribute, and would read all others as true.
    pub fn forget_booleans(&mut self) {
        if self.text("dtype") == Some("bool") {
            self.attributes.shift_remove("dtype");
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

    /// The markers of an array of text. An empty one is what writers put where they mean none.
    pub fn text_markers(&self) -> Vec<Value> {
        let markers = MARKER_ATTRIBUTES.iter().filter_map(|name| self.attributes.get(*name));
        let mut markers: Vec<Value> = markers.filter(|marker| !marker.is_null() && *marker != "").cloned().collect();
        markers.dedup();
        markers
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
        let unmasked = self.unmasked(stored, fill);
        let is_numpy_time = stored.class() == Class::Time;
        let named_fill = match self.fill_role {
            FillRole::Unset { stand_in } => stand_in,
            _ => fill,
        };
        let mut masked = self.cf_markers(stored);
        if matches!(self.fill_role, FillRole::Mask | FillRole::UndeclaredMask) {
            masked.extend(fill);
        }

        // The fill value of a coordinate or of CF times is mostly a zero that nobody chose, and a real value.
        let zero_is_real = self.is_coordinate() || unmasked.has_nat && !is_numpy_time;
        let is_declared = MARKER_ATTRIBUTES.iter().any(names_one);
        let is_unwritten = named_fill == stored.netcdf_marker() && !names_one(&"_FillValue");
        let mut automatic = masked.clone();
        if self.fill_role != FillRole::NoMarker && (is_unwritten || !is_declared && !zero_is_real) {
            automatic.extend(named_fill);
        }
        let unwritten = named_fill.filter(|fill| is_unwritten && automatic.contains(fill) && !masked.contains(fill));
        let may_be_a_default = matches!(self.fill_role, FillRole::Usual | FillRole::UndeclaredMask);
        let has_background = automatic.contains(&BACKGROUND) && !is_declared && may_be_a_default;
        if has_background {
            automatic.clear();
        }
        // xarray masks nothing in an array of NumPy's times.
        if is_numpy_time {
            masked.clear();
        }
        Masking { masked, automatic, unwritten, has_background, named_fill, ..unmasked }
    }

    /// The attribute and the value that give the least valid cell, and those that give the greatest.
    pub fn valid_limits(&self) -> [Option<(&'static str, Scalar)>; 2] {
        let [range, least, greatest] = VALID_ATTRIBUTES;
        let limit = |end: usize, own: &'static str| {
            let in_range = self.attributes.get(range).and_then(|both| json::number(&both[end]));
            let alone = self.attributes.get(own).and_then(json::number);
            in_range.map(|limit| (range, limit)).or(alone.map(|limit| (own, limit)))
        };
        [limit(0, least), limit(1, greatest)]
    }

    /// Where the least or the greatest stored cell lies outside the valid range.
    pub fn excesses(&self, masking: &Masking, extremes: (Scalar, Scalar)) -> Vec<Excess> {
        let mut excesses = Vec::new();
        for (limit, beyond) in self.valid_limits().into_iter().zip([Ordering::Less, Ordering::Greater]) {
            let Some((attribute, limit)) = limit else { continue };
            // netCDF's rule: a limit in the type of the unpacked values is in their units.
            let is_physical = matches!((limit, extremes.0), (Scalar::Float(_), Scalar::Int(_)));
            let (own_limit, (least, greatest)) = match self.packing() {
                Some(packing) if is_physical => {
                    (packing.snap(limit, masking.data_type), packing.unpack_extremes(extremes.0, extremes.1))
                }
                _ => (masking.bits(limit).map_or(limit, |bits| Scalar::from_bits(bits, masking.data_type)), extremes),
            };
            let found = if beyond == Ordering::Less { least } else { greatest };
            if found.compare(own_limit) == Some(beyond) {
                excesses.push(Excess { attribute, limit: own_limit, found });
            }
        }
        excesses
    }
}
