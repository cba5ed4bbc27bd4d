//! The types of cells, and their bits.

use std::fmt;
use std::str::FromStr;

use half::{bf16, f16};
use num_complex::Complex;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, error};

/// The little-endian bytes of one cell, zero-extended. Cells are only ever compared in this form.
pub(crate) type Bits = u128;

/// The type of an array's cells.
///
/// It parses from a Zarr v3 name (`float32`) or a NumPy code (`f4`), and displays as the former.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DataType {
    /// `bool`.
    Bool,
    /// `i8`.
    Int8,
    /// `i16`.
    Int16,
    /// `i32`.
    Int32,
    /// `i64`.
    Int64,
    /// `u8`.
    UInt8,
    /// `u16`.
    UInt16,
    /// `u32`.
    UInt32,
    /// `u64`.
    UInt64,
    /// IEEE half precision.
    Float16,
    /// The upper half of an `f32`.
    BFloat16,
    /// `f32`.
    Float32,
    /// `f64`.
    Float64,
    /// Two `f32`.
    Complex64,
    /// Two `f64`.
    Complex128,
    /// NumPy's points in time: `i64`, with the least value as NaT.
    DateTime64,
    /// NumPy's durations: `i64`, with the least value as NaT.
    TimeDelta64,
}

/// What the bits of a type mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Unsigned,
    Signed,
    Time,
    Float,
    Complex,
}

/// The fields of a float. A finite one is its mantissa times two to the `least_exponent` plus its level.
///
/// The level is the exponent's field less one, and for a subnormal number zero.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FloatForm {
    /// Without the leading one.
    pub mantissa_bits: u32,
    pub exponent_bits: u32,
    pub least_exponent: i32,
}

/// Type, name, NumPy code, class and bytes, in the order of the enum.
const TYPES: [(DataType, &str, &str, Class, usize); 17] = [
    (DataType::Bool, "bool", "b1", Class::Unsigned, 1),
    (DataType::Int8, "int8", "i1", Class::Signed, 1),
    (DataType::Int16, "int16", "i2", Class::Signed, 2),
    (DataType::Int32, "int32", "i4", Class::Signed, 4),
    (DataType::Int64, "int64", "i8", Class::Signed, 8),
    (DataType::UInt8, "uint8", "u1", Class::Unsigned, 1),
    (DataType::UInt16, "uint16", "u2", Class::Unsigned, 2),
    (DataType::UInt32, "uint32", "u4", Class::Unsigned, 4),
    (DataType::UInt64, "uint64", "u8", Class::Unsigned, 8),
    (DataType::Float16, "float16", "f2", Class::Float, 2),
    (DataType::BFloat16, "bfloat16", "bfloat16", Class::Float, 2),
    (DataType::Float32, "float32", "f4", Class::Float, 4),
    (DataType::Float64, "float64", "f8", Class::Float, 8),
    (DataType::Complex64, "complex64", "c8", Class::Complex, 8),
    (DataType::Complex128, "complex128", "c16", Class::Complex, 16),
    (DataType::DateTime64, "datetime64", "M8", Class::Time, 8),
    (DataType::TimeDelta64, "timedelta64", "m8", Class::Time, 8),
];

impl DataType {
    /// The bytes in one cell.
    pub const fn size(self) -> usize {
        TYPES[self as usize].4
    }

    #[cfg(test)]
    pub(crate) fn all() -> impl Iterator<Item = Self> + Clone {
        TYPES.iter().map(|row| row.0)
    }

    pub(crate) fn class(self) -> Class {
        TYPES[self as usize].3
    }

    pub(crate) fn numpy_code(self) -> &'static str {
        TYPES[self as usize].2
    }

    /// The type of either half of a complex number. Any other type is its own part.
    pub(crate) fn part(self) -> Self {
        match self {
            Self::Complex64 => Self::Float32,
            Self::Complex128 => Self::Float64,
            other => other,
        }
    }

    /// The integer type of the same size and the other sign.
    pub(crate) fn with_other_sign(self) -> Option<Self> {
        let class = match self.class() {
            Class::Signed => Class::Unsigned,
            Class::Unsigned if self != Self::Bool => Class::Signed,
            _ => return None,
        };
        Self::sized(class, self.size())
    }

    /// The ordinary type of this class and size, if there is one.
    pub(crate) fn sized(class: Class, size: usize) -> Option<Self> {
        TYPES[1..].iter().find(|row| (row.3, row.4) == (class, size)).map(|row| row.0)
    }

    /// What a cell reads as where there is no fill value, as in zarr-python: zero, or NaT.
    pub(crate) fn unset(self) -> Bits {
        if self.class() == Class::Time { self.sign_bit() } else { 0 }
    }

    /// What netCDF reads where nothing was written and no fill value was given. Other types are not netCDF's.
    pub(crate) fn netcdf_fill(self) -> Option<Bits> {
        match (self, self.class()) {
            (Self::Float32, _) => Some(0x7cf0_0000),
            (Self::Float64, _) => Some(0x479e << 48),
            (Self::Int64, _) => Some(self.sign_bit() + 2),
            (Self::UInt64, _) => Some(self.all_bits() - 1),
            (_, Class::Signed) => Some(self.sign_bit() + 1),
            (_, Class::Unsigned) if self != Self::Bool => Some(self.all_bits()),
            _ => None,
        }
    }

    /// The same, where it also marks a cell as missing. A byte has too few values to spare one.
    pub(crate) fn netcdf_marker(self) -> Option<Bits> {
        self.netcdf_fill().filter(|_| self.size() > 1)
    }

    pub(crate) fn sign_bit(self) -> Bits {
        1 << (8 * self.size() - 1)
    }

    pub(crate) fn all_bits(self) -> Bits {
        Bits::MAX >> (128 - 8 * self.size())
    }

    /// A part is NaN if `part & mask > above`. For a type without NaN, that never holds.
    pub(crate) fn nan_test(self) -> (Bits, Bits) {
        let infinity = match self.part() {
            Self::Float16 => 0x7c00,
            Self::BFloat16 => 0x7f80,
            Self::Float32 => 0x7f80_0000,
            Self::Float64 => 0x7ff0 << 48,
            _ => return (0, 0),
        };
        (self.part().sign_bit() - 1, infinity)
    }

    pub(crate) fn float_form(self) -> Option<FloatForm> {
        let (_, infinity) = Some(self).filter(|own| own.class() == Class::Float)?.nan_test();
        let mantissa_bits = infinity.trailing_zeros();
        let exponent_bits = infinity.count_ones();
        let least_exponent = 2 - (1 << (exponent_bits - 1)) - mantissa_bits as i32;
        Some(FloatForm { mantissa_bits, exponent_bits, least_exponent })
    }

    /// The sort keys of its finite values. Complex numbers and times have no statistics, and so none.
    pub(crate) fn finite_keys(self) -> Option<std::ops::RangeInclusive<u64>> {
        match self.class() {
            Class::Complex | Class::Time => None,
            Class::Signed | Class::Unsigned => Some(0..=self.all_bits() as u64),
            Class::Float => {
                let largest = self.nan_test().1 - 1;
                Some(self.sort_key(largest | self.sign_bit())?..=self.sort_key(largest)?)
            }
        }
    }

    pub(crate) fn is_nan(self, bits: Bits) -> bool {
        let (mask, above) = self.nan_test();
        bits & mask > above || (bits >> (8 * self.part().size())) & mask > above
    }

    /// Whether a part is a NaN with other bits than the one that `NaN` in a text stands for.
    pub(crate) fn is_odd_nan(self, bits: Bits) -> bool {
        let part = self.part();
        let usual = super::Scalar::Float(f64::NAN).to_bits(part);
        [bits & part.all_bits(), bits >> (8 * part.size())].into_iter().any(|it| part.is_nan(it) && Some(it) != usual)
    }

    /// An unsigned number that sorts as the value does, with -0.0 below 0.0. Complex numbers have none.
    pub(crate) fn sort_key(self, bits: Bits) -> Option<u64> {
        let key = match self.class() {
            Class::Complex => return None,
            Class::Unsigned => bits,
            Class::Float if bits & self.sign_bit() != 0 => bits ^ self.all_bits(),
            Class::Float | Class::Signed | Class::Time => bits ^ self.sign_bit(),
        };
        Some(key as u64)
    }

    /// The inverse of [`Self::sort_key`].
    pub(crate) fn bits_of_key(self, key: u64) -> Bits {
        let key = Bits::from(key);
        match self.class() {
            Class::Unsigned | Class::Complex => key,
            Class::Float if key & self.sign_bit() == 0 => key ^ self.all_bits(),
            Class::Float | Class::Signed | Class::Time => key ^ self.sign_bit(),
        }
    }

    pub(crate) fn bytes_of(self, bits: Bits) -> Vec<u8> {
        bits.to_le_bytes()[..self.size()].to_vec()
    }

    /// Reads a cell from exactly its bytes.
    #[inline]
    pub(crate) fn bits_in(cell: &[u8]) -> Bits {
        let mut bytes = [0; 16];
        bytes[..cell.len()].copy_from_slice(cell);
        Bits::from_le_bytes(bytes)
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(TYPES[*self as usize].1)
    }
}

impl FromStr for DataType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bare = text.trim_start_matches(['<', '>', '|', '=']);
        let without_unit = bare.split_once('[').map_or(bare, |(code, _)| code);
        let row = TYPES.iter().find(|(_, name, code, ..)| [*name, *code].contains(&without_unit));
        row.map(|row| row.0).ok_or_else(|| error!(Unsupported, "the data type {text} is not a supported numeric type"))
    }
}

mod sealed {
    pub trait Sealed: bytemuck::NoUninit + bytemuck::Zeroable + bytemuck::CheckedBitPattern {
        /// Lets `write` put any bytes into the cells. Not public API.
        #[doc(hidden)]
        fn write_bytes<R>(cells: &mut [Self], write: impl FnOnce(&mut [u8]) -> R) -> R;
    }

    impl Sealed for bool {
        fn write_bytes<R>(cells: &mut [Self], write: impl FnOnce(&mut [u8]) -> R) -> R {
            let mut bytes = vec![0; cells.len()];
            let result = write(&mut bytes);
            for (cell, byte) in cells.iter_mut().zip(bytes) {
                *cell = byte != 0;
            }
            result
        }
    }
}

/// A Rust type that cells can have: `bool`, the integers up to 64 bits, `f32` and `f64`,
/// [`half::f16`], [`half::bf16`], and [`num_complex::Complex`] of `f32` or `f64`. It is sealed.
pub trait Element: sealed::Sealed + Copy + Send + Sync + 'static {
    /// The matching [`DataType`].
    const DATA_TYPE: DataType;
}

impl Element for bool {
    const DATA_TYPE: DataType = DataType::Bool;
}

/// New cells, whose bytes `write` fills in.
pub(crate) fn new_cells<T: Element, R>(
    count: usize,
    write: impl FnOnce(&mut [u8]) -> Result<R>,
) -> Result<(Vec<T>, R)> {
    let mut cells = crate::buffer::zeroed(count)?;
    let result = T::write_bytes(&mut cells, write)?;
    Ok((cells, result))
}

/// Fails unless `T` is how Rust holds cells of `found`. Times are `i64`.
pub(crate) fn require_element<T: Element>(found: DataType) -> Result<()> {
    if T::DATA_TYPE != if found.class() == Class::Time { DataType::Int64 } else { found } {
        return Err(error!(InvalidArgument, "the cells are {found}, not {}", T::DATA_TYPE));
    }
    Ok(())
}

macro_rules! elements {
    ($($rust:ty => $name:ident),*) => {$(
        impl sealed::Sealed for $rust {
            fn write_bytes<R>(cells: &mut [Self], write: impl FnOnce(&mut [u8]) -> R) -> R {
                write(bytemuck::cast_slice_mut(cells))
            }
        }
        impl Element for $rust {
            const DATA_TYPE: DataType = DataType::$name;
        }
    )*};
}

elements!(
    i8 => Int8, i16 => Int16, i32 => Int32, i64 => Int64,
    u8 => UInt8, u16 => UInt16, u32 => UInt32, u64 => UInt64,
    f16 => Float16, bf16 => BFloat16, f32 => Float32, f64 => Float64,
    Complex<f32> => Complex64, Complex<f64> => Complex128
);
