//! Exact values of cells, and their conversion to and from bits.

use std::fmt;
use std::str::FromStr;

use half::{bf16, f16};
use serde::{Serialize, Serializer};

use super::{Bits, Class, DataType};
use crate::error::{Error, Result, error};

/// A value that any cell can be held in exactly.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Scalar {
    /// An integer, a boolean as 0 or 1, or a time in its array's unit.
    Int(i128),
    /// A float of any width.
    Float(f64),
    /// The real and the imaginary part.
    Complex(f64, f64),
    /// NumPy's "not a time".
    NaT,
}

impl Scalar {
    /// The nearest `f64`: the real part of a complex number, and NaN for NaT.
    pub fn as_f64(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Float(value) | Self::Complex(value, _) => value,
            Self::NaT => f64::NAN,
        }
    }

    /// Exact for integers, which may be too large for a float to tell apart.
    pub(crate) fn compare(self, other: Self) -> Option<std::cmp::Ordering> {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => Some(a.cmp(&b)),
            _ => self.as_f64().partial_cmp(&other.as_f64()),
        }
    }

    /// Integers are subtracted before they are rounded.
    pub(crate) fn minus(self, other: Self) -> f64 {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => (a - b) as f64,
            _ => self.as_f64() - other.as_f64(),
        }
    }

    /// With no more digits than a cell of this type has.
    pub(crate) fn text_as(self, data_type: DataType) -> String {
        match self {
            Self::Float(float) if float.is_finite() && data_type.size() < 8 => format!("{:?}", float as f32),
            other => other.to_string(),
        }
    }

    /// Of a value that was unpacked from this type, without the noise in its last digits.
    pub(crate) fn unpacked_text(self, stored: DataType) -> String {
        let digits = if stored.size() <= 2 { 6 } else { 11 };
        format!("{:.digits$e}", self.as_f64()).parse().map_or(self, Self::Float).to_string()
    }

    pub(crate) fn from_bits(bits: Bits, data_type: DataType) -> Self {
        let unused = 128 - 8 * data_type.size();
        let float = |bits: Bits| match data_type.part() {
            DataType::Float16 => f16::from_bits(bits as u16).to_f64(),
            DataType::BFloat16 => bf16::from_bits(bits as u16).to_f64(),
            DataType::Float32 => f32::from_bits(bits as u32).into(),
            _ => f64::from_bits(bits as u64),
        };
        match data_type.class() {
            Class::Unsigned => Self::Int(bits as i128),
            Class::Time if bits == data_type.sign_bit() => Self::NaT,
            Class::Signed | Class::Time => Self::Int((bits << unused) as i128 >> unused),
            Class::Float => Self::Float(float(bits)),
            Class::Complex => Self::Complex(float(bits), float(bits >> (4 * data_type.size()))),
        }
    }

    /// This value in a type. A float type rounds to nearest, but not to infinity. Any other must hold it exactly.
    pub(crate) fn to_bits(self, data_type: DataType) -> Option<Bits> {
        let infinite = |value: Self| match value {
            Self::Complex(real, imaginary) => [real.is_infinite(), imaginary.is_infinite()],
            real => [real.as_f64().is_infinite(), false],
        };
        self.to_nearest_bits(data_type).filter(|&bits| infinite(Self::from_bits(bits, data_type)) == infinite(self))
    }

    /// Like [`Self::to_bits`], but a number too large for a float type becomes infinite, as in NumPy's casts.
    pub(crate) fn to_nearest_bits(self, data_type: DataType) -> Option<Bits> {
        let float = |value: f64| match data_type.part() {
            DataType::Float16 => Bits::from(f16::from_f32(round_to_odd(value)).to_bits()),
            DataType::BFloat16 => bf16::from_f32(round_to_odd(value)).to_bits().into(),
            DataType::Float32 => (value as f32).to_bits().into(),
            _ => value.to_bits().into(),
        };
        match (data_type.class(), self) {
            (Class::Time, Self::NaT) => Some(data_type.sign_bit()),
            (_, Self::NaT) => None,
            (Class::Complex, Self::Complex(real, imaginary)) => {
                Some(float(real) | float(imaginary) << (4 * data_type.size()))
            }
            (_, Self::Complex(..)) => None,
            (Class::Float | Class::Complex, real) => Some(float(real.as_f64())),
            (_, Self::Float(value)) if value.fract() == 0.0 => Self::Int(value as i128).to_bits(data_type),
            (_, Self::Float(_)) => None,
            (class, Self::Int(value)) => {
                let half = data_type.sign_bit() as i128;
                let range = match class {
                    _ if data_type == DataType::Bool => 0..2,
                    Class::Unsigned => 0..2 * half,
                    _ => -half..half,
                };
                range.contains(&value).then(|| value as Bits & data_type.all_bits())
            }
        }
    }
}

/// Narrows so that a second rounding, to 16 bits, gives what one rounding from `f64` would.
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if !nearest.is_finite() || f64::from(nearest) == value {
        return nearest;
    }
    let toward_zero = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
    f32::from_bits(toward_zero | 1)
}

macro_rules! conversions {
    ($variant:ident: $($number:ty),*) => {$(
        impl From<$number> for Scalar {
            fn from(value: $number) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

conversions!(Int: bool, i8, i16, i32, i64, u8, u16, u32, u64);
conversions!(Float: f16, bf16, f32, f64);

impl FromStr for Scalar {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match (text.parse(), text.parse()) {
            (Ok(integer), _) => Ok(Self::Int(integer)),
            (_, Ok(float)) => Ok(Self::Float(float)),
            _ if text == "NaT" => Ok(Self::NaT),
            _ => parse_complex(text).ok_or_else(|| error!(InvalidArgument, "{text:?} is not a number")),
        }
    }
}

/// As Python writes it. `num_complex` would lose the sign of an imaginary zero, and bits matter here.
fn parse_complex(text: &str) -> Option<Scalar> {
    let text = text.trim_matches(['(', ')']).strip_suffix('j')?;
    let in_two = |(sign, _)| Some(Scalar::Complex(text[..sign].parse().ok()?, text[sign..].parse().ok()?));
    text.rmatch_indices(['+', '-']).find_map(in_two).or_else(|| Some(Scalar::Complex(0.0, text.parse().ok()?)))
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(f64::INFINITY) => f.write_str("Infinity"),
            Self::Float(f64::NEG_INFINITY) => f.write_str("-Infinity"),
            Self::Float(value) => write!(f, "{value:?}"),
            // Rust gives a NaN no sign.
            Self::Complex(real, imaginary) if imaginary.is_nan() => write!(f, "({real}+NaNj)"),
            Self::Complex(real, imaginary) => write!(f, "({real}{imaginary:+}j)"),
            Self::NaT => f.write_str("NaT"),
        }
    }
}

/// As in Zarr metadata: numbers where JSON has them, `"NaN"`, `"Infinity"`, `"-Infinity"` and `"NaT"` otherwise,
/// and a pair for a complex number.
impl Serialize for Scalar {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Int(value) => serializer.serialize_i128(value),
            Self::Float(value) if value.is_finite() => serializer.serialize_f64(value),
            Self::Complex(real, imaginary) => [Self::Float(real), Self::Float(imaginary)].serialize(serializer),
            Self::Float(_) | Self::NaT => serializer.collect_str(self),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn complex_numbers_parse_with_their_signs_and_exponents() {
        for (text, shown) in [("-0.0-0.0j", "(-0-0j)"), ("(1e-1+2e+1j)", "(0.1+20j)"), ("-2e-1j", "(0-0.2j)")] {
            assert_eq!(text.parse::<Scalar>().unwrap().to_string(), shown);
        }
    }
}
