//! Which cells count as missing.

use std::str::FromStr;

use itertools::Itertools;

use super::{Bits, Class, DataType, Scalar};
use crate::error::{Error, Result, bail, error};
use crate::limits;

/// Zero or false, which writers take as the fill value when nobody chooses one.
pub(crate) const BACKGROUND: Bits = 0;

/// What counts as missing besides NaN and NaT, which always do.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum EmptyRule {
    /// The CF attributes `_FillValue` and `missing_value`, netCDF's default for unwritten cells, and else the fill value.
    ///
    /// A fill value of zero that nothing declares missing is *background*: such cells are valid, but they are no data.
    #[default]
    Auto,
    /// Nothing else.
    Nan,
    /// The Zarr fill value.
    Fill,
    /// This number, converted to the array's type and compared by bits.
    Value(Scalar),
    /// Exactly what xarray masks: as [`Self::Auto`], but a v3 array's fill value is never missing by itself.
    Cf,
}

impl EmptyRule {
    /// What it parses from.
    pub(crate) fn text(self) -> String {
        match self {
            Self::Auto => "auto".into(),
            Self::Cf => "cf".into(),
            Self::Nan => "nan".into(),
            Self::Fill => "fill".into(),
            Self::Value(value) => value.to_string(),
        }
    }
}

impl FromStr for EmptyRule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "auto" => Ok(Self::Auto),
            "cf" => Ok(Self::Cf),
            "nan" => Ok(Self::Nan),
            "fill" => Ok(Self::Fill),
            number => number
                .parse()
                .map(Self::Value)
                .map_err(|_| error!(InvalidArgument, "expected auto, cf, nan, fill or a number")),
        }
    }
}

/// What an array's metadata says of its cells, from which a rule makes a [`Judge`].
#[derive(Clone, Debug)]
pub(crate) struct Masking {
    /// The type that the cells read as.
    pub data_type: DataType,
    /// Whether a number may also be spelled as in the type of the other sign.
    pub takes_either_sign: bool,
    /// Whether they are times, though the type may be `int64`.
    pub has_nat: bool,
    /// What an absent chunk reads as, where that is defined.
    pub fill: Option<Bits>,
    /// What [`EmptyRule::Fill`] takes as missing. It differs in a file whose fill value nobody set.
    pub named_fill: Option<Bits>,
    /// What xarray masks.
    pub masked: Vec<Bits>,
    /// What [`EmptyRule::Auto`] takes as missing.
    pub automatic: Vec<Bits>,
    /// netCDF's default, if it is among those only because it is the fill value.
    pub unwritten: Option<Bits>,
    /// Whether it takes zeros as valid cells that are no data.
    pub has_background: bool,
}

impl Masking {
    /// Of cells with no metadata but a fill value.
    pub fn plain(data_type: DataType, fill: Option<Bits>) -> Self {
        Self {
            data_type,
            takes_either_sign: false,
            has_nat: data_type.class() == Class::Time,
            fill,
            named_fill: fill,
            masked: Vec::new(),
            automatic: Vec::from_iter(fill.filter(|&fill| fill != BACKGROUND)),
            unwritten: None,
            has_background: fill == Some(BACKGROUND),
        }
    }

    /// The cell that a number stands for, if there is one.
    pub fn bits(&self, value: Scalar) -> Option<Bits> {
        if value == Scalar::NaT {
            return self.has_nat.then(|| self.data_type.sign_bit());
        }
        let other = if self.takes_either_sign { self.data_type.with_other_sign() } else { None };
        value.to_bits(self.data_type).or_else(|| value.to_bits(other?))
    }

    pub fn judge(&self, rule: EmptyRule) -> Result<Judge> {
        let markers = match rule {
            EmptyRule::Auto => self.automatic.clone(),
            EmptyRule::Cf => self.masked.clone(),
            EmptyRule::Nan => Vec::new(),
            EmptyRule::Fill => Vec::from_iter(self.named_fill),
            // No cell can equal a number that the type cannot hold. The report shows that it was left out.
            EmptyRule::Value(value) => Vec::from_iter(self.bits(value)),
        };
        let not_a_time = self.bits(Scalar::NaT);
        let has_background = self.has_background && rule == EmptyRule::Auto;
        let markers = not_a_time.into_iter().chain(markers).chain(has_background.then_some(BACKGROUND));
        Ok(Judge { has_nat: self.has_nat, has_background, ..Judge::new(self.data_type, markers, self.fill)? })
    }
}

/// A rule worked out for one array: all that a kernel needs to judge its cells.
///
/// A kernel passes over background as over a marker. Whoever counts cells adds it afterwards, by arithmetic.
#[derive(Clone, Debug)]
pub(crate) struct Judge {
    pub data_type: DataType,
    /// Distinct, and none of them NaN. NaT and the background are among them.
    pub markers: Vec<Bits>,
    pub fill: Option<Bits>,
    pub has_nat: bool,
    pub has_background: bool,
}

impl Judge {
    pub fn new(data_type: DataType, markers: impl IntoIterator<Item = Bits>, fill: Option<Bits>) -> Result<Self> {
        let has_nat = data_type.class() == Class::Time;
        let not_a_time = has_nat.then(|| data_type.sign_bit());
        let markers: Vec<_> =
            not_a_time.into_iter().chain(markers).filter(|&bits| !data_type.is_nan(bits)).unique().collect();
        limits::MARKERS.check(markers.len() as u64)?;
        Ok(Self { data_type, markers, fill, has_nat, has_background: false })
    }

    /// Of cells that are not stored, and so have no fill value. The markers are few and distinct, and none is NaN.
    pub fn with_markers(data_type: DataType, markers: Vec<Bits>) -> Self {
        Self { data_type, markers, fill: None, has_nat: false, has_background: false }
    }

    /// The judge to which the background is a value like any other.
    pub fn without_background(&self) -> Self {
        let mut markers = self.markers.clone();
        if self.has_background {
            markers.retain(|&bits| bits != BACKGROUND);
        }
        Self { markers, has_background: false, ..*self }
    }

    /// A cell as a number.
    pub fn value(&self, bits: Bits) -> Scalar {
        if self.has_nat && bits == self.data_type.sign_bit() {
            Scalar::NaT
        } else {
            Scalar::from_bits(bits, self.data_type)
        }
    }

    /// The cells that two sort keys stand for.
    pub fn values(&self, (least, greatest): (u64, u64)) -> (Scalar, Scalar) {
        [least, greatest].map(|key| self.value(self.data_type.bits_of_key(key))).into()
    }

    pub fn is_valid(&self, bits: Bits) -> bool {
        !self.data_type.is_nan(bits) && !self.markers.contains(&bits)
    }

    /// What an absent chunk reads as.
    pub fn absent_value(&self) -> Bits {
        self.fill.unwrap_or(self.data_type.unset())
    }

    /// What is missing, for a report.
    pub fn missing(&self) -> Vec<Scalar> {
        let nan = matches!(self.data_type.class(), Class::Float | Class::Complex).then_some(Scalar::Float(f64::NAN));
        let markers = self.without_background().markers;
        nan.into_iter().chain(markers.into_iter().map(|bits| self.value(bits))).collect()
    }

    /// Likewise the background.
    pub fn background(&self) -> Option<Scalar> {
        self.has_background.then(|| self.value(BACKGROUND))
    }
}

/// A value that the caller gave for cells of this type.
pub(crate) fn exact_bits(value: Scalar, data_type: DataType) -> Result<Bits> {
    match value.to_bits(data_type) {
        Some(bits) => Ok(bits),
        None => bail!(InvalidArgument, "{data_type} cannot hold {value}"),
    }
}
