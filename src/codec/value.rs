//! Zarr v3's `scale_offset` and `cast_value`. Unlike numcodecs' filters, they fail on a value that they cannot keep.

use std::cmp::Ordering;

use crate::buffer::Buffer;
use crate::element::{Bits, Class, DataType, Scalar};
use crate::error::{Result, error};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Rounding {
    NearestEven,
    NearestAway,
    TowardsZero,
    TowardsPositive,
    TowardsNegative,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum OutOfRange {
    Fail,
    Clamp,
    Wrap,
}

/// Values with the cells that they become, whatever the other rules say.
pub(crate) type ScalarMap = Vec<(Scalar, Bits)>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ValueCodec {
    /// Both are values of the cells' type, and the scale is not zero.
    ScaleOffset {
        scale: Scalar,
        offset: Scalar,
    },
    Cast {
        rounding: Rounding,
        out_of_range: OutOfRange,
        encoding: ScalarMap,
        decoding: ScalarMap,
    },
}

impl ValueCodec {
    pub(super) fn decode(&self, encoded: &[u8], from: DataType, decoded: &mut Buffer, to: DataType) -> Result<()> {
        let target = decoded.reset(encoded.len() / from.size() * to.size())?;
        let outcome = match *self {
            Self::ScaleOffset { scale: Scalar::Int(scale), offset: Scalar::Int(offset) } => {
                convert(encoded, from, target, to, |value| match value {
                    Scalar::Int(value) if value % scale == 0 => Scalar::Int(value / scale + offset).to_bits(to),
                    _ => None,
                })
            }
            // The usual case, at the speed of memory.
            Self::ScaleOffset { scale, offset } if to == DataType::Float32 => {
                let scale = scale.as_f64() as f32;
                let offset = offset.as_f64() as f32;
                for (source, target) in encoded.as_chunks::<4>().0.iter().zip(target.as_chunks_mut::<4>().0) {
                    *target = (f32::from_le_bytes(*source) / scale + offset).to_le_bytes();
                }
                Ok(())
            }
            Self::ScaleOffset { scale, offset } => convert(encoded, from, target, to, |value| {
                Scalar::Float(nearest(value.as_f64() / scale.as_f64(), to)? + offset.as_f64()).to_nearest_bits(to)
            }),
            Self::Cast { rounding, out_of_range, ref decoding, .. } => {
                convert(encoded, from, target, to, |value| cast(value, to, decoding, rounding, out_of_range))
            }
        };
        outcome.map_err(|value| error!(Damaged, "cannot decode {}: {value} gives no value of type {to}", self.name()))
    }

    pub(super) fn encode(&self, decoded: &[u8], from: DataType, encoded: &mut Buffer, to: DataType) -> Result<()> {
        let target = encoded.reset(decoded.len() / from.size() * to.size())?;
        let outcome = convert(decoded, from, target, to, |value| match (self, value) {
            (&Self::ScaleOffset { scale: Scalar::Int(scale), offset: Scalar::Int(offset) }, Scalar::Int(value)) => {
                Scalar::Int((value - offset).checked_mul(scale)?).to_bits(to)
            }
            (Self::ScaleOffset { scale, offset }, _) => {
                Scalar::Float(nearest(value.as_f64() - offset.as_f64(), to)? * scale.as_f64()).to_nearest_bits(to)
            }
            (Self::Cast { rounding, out_of_range, encoding, .. }, _) => {
                cast(value, to, encoding, *rounding, *out_of_range)
            }
        });
        outcome.map_err(|value| error!(Refused, "cannot encode {}: {value} gives no value of type {to}", self.name()))
    }

    fn name(&self) -> &'static str {
        match self {
            Self::ScaleOffset { .. } => "scale_offset",
            Self::Cast { .. } => "cast_value",
        }
    }
}

/// Fails with the first value that gives nothing.
fn convert(
    source: &[u8],
    from: DataType,
    target: &mut [u8],
    to: DataType,
    step: impl Fn(Scalar) -> Option<Bits>,
) -> Result<(), Scalar> {
    for (source, target) in source.chunks_exact(from.size()).zip(target.chunks_exact_mut(to.size())) {
        let value = Scalar::from_bits(DataType::bits_in(source), from);
        target.copy_from_slice(&step(value).ok_or(value)?.to_le_bytes()[..to.size()]);
    }
    Ok(())
}

/// Each float operation is done in the type of the cells.
fn nearest(value: f64, within: DataType) -> Option<f64> {
    Some(Scalar::from_bits(Scalar::Float(value).to_nearest_bits(within)?, within).as_f64())
}

fn cast(value: Scalar, to: DataType, map: &[(Scalar, Bits)], rounding: Rounding, beyond: OutOfRange) -> Option<Bits> {
    let is_nan = |value: Scalar| matches!(value, Scalar::Float(float) if float.is_nan());
    if let Some(&(_, bits)) = map.iter().find(|&&(key, _)| key == value || is_nan(key) && is_nan(value)) {
        return Some(bits);
    }
    match value {
        // Packed integers, which need no rounding.
        Scalar::Int(small @ -0xffff..=0xffff) if to == DataType::Float32 => {
            Some((small as i32 as f32).to_bits().into())
        }
        Scalar::Float(float) if !float.is_finite() => value.to_nearest_bits(to),
        _ if to.class() == Class::Float => {
            let bits = rounded_float(value, to, rounding)?;
            // A float's range is clamped at infinity.
            (beyond == OutOfRange::Clamp || Scalar::from_bits(bits, to).as_f64().is_finite()).then_some(bits)
        }
        _ => rounded_integer(value, to, rounding, beyond),
    }
}

fn rounded_integer(value: Scalar, to: DataType, rounding: Rounding, beyond: OutOfRange) -> Option<Bits> {
    let integer = match value {
        Scalar::Float(float) => {
            let whole = match rounding {
                Rounding::NearestEven => float.round_ties_even(),
                Rounding::NearestAway => float.round(),
                Rounding::TowardsZero => float.trunc(),
                Rounding::TowardsPositive => float.ceil(),
                Rounding::TowardsNegative => float.floor(),
            };
            // `as` would clamp a huge float before it could wrap.
            (if beyond == OutOfRange::Wrap { whole % (1u128 << 64) as f64 } else { whole }) as i128
        }
        Scalar::Int(integer) => integer,
        _ => return None,
    };
    let least = if to.class() == Class::Unsigned { 0 } else { -(to.sign_bit() as i128) };
    let clamped = integer.clamp(least, least + to.all_bits() as i128);
    match beyond {
        OutOfRange::Fail if clamped != integer => None,
        OutOfRange::Wrap => Some(integer as Bits & to.all_bits()),
        _ => Some(clamped as Bits & to.all_bits()),
    }
}

/// One of the two floats around a finite value. Neighbouring floats have neighbouring sort keys.
fn rounded_float(value: Scalar, to: DataType, rounding: Rounding) -> Option<Bits> {
    let is_positive = value.as_f64() > 0.0;
    let float = |key: u64| Scalar::from_bits(to.bits_of_key(key), to).as_f64();
    // Infinity rounds as if it were the next step after the largest float.
    let place = |key: u64| match float(key) {
        f64::INFINITY => 2.0 * float(key - 1) - float(key - 2),
        f64::NEG_INFINITY => 2.0 * float(key + 1) - float(key + 2),
        finite => finite,
    };
    let side_of_middle = |low: u64, high: u64| match value {
        Scalar::Int(integer) => Some((2 * integer).cmp(&(place(low) as i128 + place(high) as i128))),
        _ => (2.0 * value.as_f64()).partial_cmp(&(place(low) + place(high))),
    };
    let bits = value.to_nearest_bits(to)?;
    let near = to.sort_key(bits)?;
    let (low, high) = match side_of_middle(near, near)? {
        Ordering::Less if float(near) != f64::NEG_INFINITY => (near - 1, near),
        Ordering::Greater if float(near) != f64::INFINITY => (near, near + 1),
        _ => return Some(bits),
    };
    let goes_up = match (rounding, side_of_middle(low, high)?) {
        (Rounding::TowardsPositive, _) => true,
        (Rounding::TowardsNegative, _) => false,
        (Rounding::TowardsZero, _) => !is_positive,
        (Rounding::NearestAway, Ordering::Equal) => is_positive,
        (Rounding::NearestEven, Ordering::Equal) => to.bits_of_key(high) & 1 == 0,
        (_, side) => side == Ordering::Greater,
    };
    Some(to.bits_of_key(if goes_up { high } else { low }))
}

#[cfg(test)]
mod tests {
    use super::Rounding::*;
    use super::*;

    fn result(value: impl Into<Scalar>, to: DataType, rounding: Rounding, beyond: OutOfRange) -> Option<f64> {
        cast(value.into(), to, &[], rounding, beyond).map(|bits| Scalar::from_bits(bits, to).as_f64())
    }

    /// The expected values are zarr-python's.
    #[test]
    fn every_rounding() {
        let all = |value: Scalar, to| {
            [NearestEven, NearestAway, TowardsZero, TowardsPositive, TowardsNegative]
                .map(|rounding| result(value, to, rounding, OutOfRange::Fail))
        };
        assert_eq!(all(Scalar::Float(-2.5), DataType::Int8), [-2.0, -3.0, -2.0, -2.0, -3.0].map(Some));
        for (power, to) in [(1_i64 << 24, DataType::Float32), (1 << 53, DataType::Float64)] {
            assert_eq!(all((power + 1).into(), to), [0, 2, 0, 2, 0].map(|above| Some((power + above) as f64)));
        }
        let largest = Some(65504.0);
        assert_eq!(all(Scalar::Float(65510.0), DataType::Float16), [largest, largest, largest, None, largest]);
        assert_eq!(all(Scalar::Float(1e300), DataType::Float32), [None; 5]);
        assert_eq!(all(Scalar::Float(-1e-60), DataType::Float32)[4], Some(-f64::from(f32::from_bits(1))));
    }

    #[test]
    fn values_out_of_range() {
        let all = |value: f64, to| {
            [OutOfRange::Fail, OutOfRange::Clamp, OutOfRange::Wrap].map(|beyond| result(value, to, NearestEven, beyond))
        };
        assert_eq!(all(300.0, DataType::UInt8), [None, Some(255.0), Some(44.0)]);
        assert_eq!(all(-1.0, DataType::UInt8), [None, Some(0.0), Some(255.0)]);
        assert_eq!(all(1e300, DataType::Int32), [None, Some(f64::from(i32::MAX)), Some(0.0)]);
        assert_eq!(all(1e5, DataType::Float16), [None, Some(f64::INFINITY), None]);
        assert_eq!([f64::NAN, f64::INFINITY].map(|value| all(value, DataType::UInt8)), [[None; 3]; 2]);
    }
}
