//! The types of the cells and attributes in a file.

use serde_json::Value;

use crate::codec::swap_bytes;
use crate::element::{Bits, Class, DataType};
use crate::error::Result;

/// Visits the string that each of some stored cells points at.
type Follow = dyn Fn(&[u8], &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> + Send + Sync;

pub(crate) enum Cells {
    Numbers(Numbers),
    /// Strings of one length, which for netCDF's characters is 1, filled up with `padding`.
    FixedText {
        padding: u8,
        /// Whether what follows a zero byte is no part of the string.
        is_terminated: bool,
    },
    /// Strings that lie elsewhere in the file.
    Text(Box<Follow>),
    /// By the name of the type.
    Other(&'static str),
}

impl Cells {
    pub fn reason_to_skip(&self) -> Option<String> {
        let name = match self {
            Self::Numbers(_) => return None,
            Self::FixedText { .. } | Self::Text(_) => "string",
            Self::Other(name) => name,
        };
        Some(format!("the data type {name} is not a supported numeric type"))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Numbers {
    pub data_type: DataType,
    pub big_endian: bool,
}

impl Numbers {
    /// Reads a cell from exactly its stored bytes.
    pub fn bits(self, stored: &[u8]) -> Bits {
        DataType::bits_in(&self.swapped(stored.to_vec()))
    }

    pub fn stored(self, bits: Bits) -> Vec<u8> {
        self.swapped(self.data_type.bytes_of(bits))
    }

    fn swapped(self, mut cell: Vec<u8>) -> Vec<u8> {
        if self.big_endian {
            swap_bytes(&mut cell, self.data_type);
        }
        cell
    }

    /// What netCDF reads where nothing was written and no fill value was given.
    pub fn netcdf_fill(self) -> Bits {
        let data_type = self.data_type;
        match (data_type, data_type.class()) {
            (DataType::Float32, _) => 0x7cf0_0000,
            (DataType::Float64, _) => 0x479e << 48,
            (DataType::Int64, _) => data_type.sign_bit() + 2,
            (DataType::UInt64, _) => data_type.all_bits() - 1,
            (_, Class::Signed) => data_type.sign_bit() + 1,
            (_, Class::Unsigned) if data_type != DataType::Bool => data_type.all_bits(),
            _ => 0,
        }
    }
}

/// An attribute as netCDF's readers give it: a single value is no list.
pub(crate) fn one_or_many(values: Vec<Value>) -> Value {
    match <[Value; 1]>::try_from(values) {
        Ok([value]) => value,
        Err(values) => Value::Array(values),
    }
}
