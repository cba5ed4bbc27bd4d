//! Which cells count as missing.

use std::str::FromStr;

use itertools::Itertools;

use super::{Bits, Class, DataType, Scalar};
use crate::error::{Error, Result, bail, error};
use crate::limits;

/// What counts as missing besides NaN and NaT, which always do.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum EmptyRule {
    /// The CF attributes `_FillValue` and `missing_value`. Also the Zarr fill value, except in a v3 array
    /// that has one of those attributes or is a coordinate.
    #[default]
    Auto,
    /// Nothing else.
    Nan,
    /// The Zarr fill value.
    Fill,
    /// This number, converted to the array's type and compared by bits.
    Value(Scalar),
}

impl FromStr for EmptyRule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "auto" => Ok(Self::Auto),
            "nan" => Ok(Self::Nan),
            "fill" => Ok(Self::Fill),
            number => number
                .parse()
                .map(Self::Value)
                .map_err(|_| error!(InvalidArgument, "expected auto, nan, fill or a number")),
        }
    }
}

/// A rule worked out for one array: all that a kernel needs to judge its cells.
#[derive(Clone, Debug)]
pub(crate) struct Judge {
    pub data_type: DataType,
    /// Distinct, and none of them NaN. NaT is one of them.
    pub markers: Vec<Bits>,
    pub fill: Option<Bits>,
}

impl Judge {
    pub fn new(data_type: DataType, markers: impl IntoIterator<Item = Bits>, fill: Option<Bits>) -> Result<Self> {
        let not_a_time = (data_type.class() == Class::Time).then(|| data_type.sign_bit());
        let markers: Vec<_> =
            not_a_time.into_iter().chain(markers).filter(|&bits| !data_type.is_nan(bits)).unique().collect();
        limits::MARKERS.check(markers.len() as u64)?;
        Ok(Self { data_type, markers, fill })
    }

    /// `automatic` holds the markers that [`EmptyRule::Auto`] stands for in this array.
    pub fn for_rule(rule: EmptyRule, data_type: DataType, fill: Option<Bits>, automatic: &[Bits]) -> Result<Self> {
        let markers = match rule {
            EmptyRule::Auto => automatic.to_vec(),
            EmptyRule::Nan => Vec::new(),
            EmptyRule::Fill => Vec::from_iter(fill),
            // No cell can equal a number that the type cannot hold. The report shows that it was left out.
            EmptyRule::Value(value) => Vec::from_iter(value.to_bits(data_type)),
        };
        Self::new(data_type, markers, fill)
    }

    pub fn is_valid(&self, bits: Bits) -> bool {
        !self.data_type.is_nan(bits) && !self.markers.contains(&bits)
    }

    /// What an absent chunk reads as.
    pub fn background(&self) -> Bits {
        self.fill.unwrap_or(0)
    }

    /// What is missing, for a report.
    pub fn missing(&self) -> Vec<Scalar> {
        let nan = matches!(self.data_type.class(), Class::Float | Class::Complex).then_some(Scalar::Float(f64::NAN));
        nan.into_iter().chain(self.markers.iter().map(|&bits| Scalar::from_bits(bits, self.data_type))).collect()
    }
}

/// A value that the caller gave for cells of this type.
pub(crate) fn exact_bits(value: Scalar, data_type: DataType) -> Result<Bits> {
    match value.to_bits(data_type) {
        Some(bits) => Ok(bits),
        None => bail!(InvalidArgument, "{data_type} cannot hold {value}"),
    }
}
