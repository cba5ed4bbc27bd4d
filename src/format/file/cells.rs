//! The types of the cells and attributes in a file.

use std::sync::Arc;

use serde_json::Value;

use crate::codec::swap_bytes;
use crate::convention::Holds;
use crate::element::{Bits, DataType, Scalar};
use crate::error::Result;
use crate::format::zarr::{fill_to_json, marker_to_json};
use crate::json;

/// Visits the string that each of some stored cells points at.
type Follow = dyn Fn(&[u8], &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> + Send + Sync;

#[derive(Clone)]
pub(crate) enum Cells {
    Numbers(Numbers),
    /// Strings of one length, which for netCDF's characters is 1, filled up with `padding`.
    FixedText {
        padding: u8,
        /// Whether what follows a zero byte is no part of the string.
        is_terminated: bool,
    },
    /// Strings that lie elsewhere in the file.
    Text(Arc<Follow>),
    /// By the name of the type.
    Other(&'static str),
}

impl Cells {
    pub fn holds(&self) -> Holds {
        match self {
            Self::Numbers(_) => Holds::Numbers,
            _ => Holds::Other(self.type_name().into()),
        }
    }

    pub fn type_name(&self) -> String {
        match self {
            Self::Numbers(numbers) => numbers.data_type.to_string(),
            Self::FixedText { .. } | Self::Text(_) => "string".into(),
            Self::Other(name) => (*name).into(),
        }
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

    /// A cell of an attribute.
    pub fn to_json(self, stored: &[u8], is_marker: bool) -> Value {
        let bits = self.bits(stored);
        match Scalar::from_bits(bits, self.data_type) {
            Scalar::Float(value) => json::float(value),
            // A pair of plain numbers would be two markers.
            Scalar::Complex(..) if is_marker => marker_to_json(bits, self.data_type),
            _ => fill_to_json(bits, self.data_type),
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
