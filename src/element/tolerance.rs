//! Comparing the physical values of two arrays, whatever their types and packing.

use serde::{Deserialize, Serialize};

use super::{Bits, Class, Conversion, DataType, Judge, Moments, Scalar, Values};

/// How the cells of one array become physical values.
#[derive(Clone, Debug)]
pub(crate) struct Physical {
    /// It has no background.
    pub judge: Judge,
    /// Both are finite.
    pub scale: f64,
    pub offset: f64,
}

/// A physical value that one float64 may not hold.
#[derive(Clone, Copy)]
struct Wide {
    real: f64,
    /// What a long integer has beyond `real`.
    rest: f64,
    imaginary: f64,
}

impl Physical {
    pub fn is_packed(&self) -> bool {
        self.scale != 1.0 || self.offset != 0.0
    }

    /// Whether each value is one float64. Complex numbers and integers of 64 bits are not.
    pub fn is_plain(&self) -> bool {
        match self.judge.data_type.class() {
            Class::Float => true,
            Class::Complex => false,
            _ => self.judge.data_type.size() < 8,
        }
    }

    /// To float64, with NaN for what is missing.
    pub fn conversion(&self) -> Conversion {
        let values = Values::Scaled { scale: self.scale, offset: self.offset };
        let types = [self.judge.data_type, DataType::Float64];
        Conversion::new(types, self.judge.markers.clone(), f64::NAN.to_bits().into(), values)
    }

    fn wide(&self, bits: Bits) -> Wide {
        let unpacked = |value: f64| Wide { real: value * self.scale + self.offset, rest: 0.0, imaginary: 0.0 };
        match Scalar::from_bits(bits, self.judge.data_type) {
            _ if !self.judge.is_valid(bits) => unpacked(f64::NAN),
            Scalar::Complex(real, imaginary) => Wide { imaginary: imaginary * self.scale, ..unpacked(real) },
            Scalar::Int(whole) if !self.is_packed() => {
                Wide { rest: (whole - whole as f64 as i128) as f64, ..unpacked(whole as f64) }
            }
            other => unpacked(other.as_f64()),
        }
    }
}

/// Two valid cells `a` and `b` are the same if `|a - b| <= absolute + relative * |b|`, in float64.
#[derive(Clone, Debug)]
pub(crate) struct Tolerance {
    pub absolute: f64,
    pub relative: f64,
    pub sides: [Physical; 2],
}

/// What is found of one cell on each side.
#[derive(Clone, Copy)]
pub(crate) struct Gap {
    /// NaN unless both are valid.
    pub error: f64,
    pub differs: bool,
}

/// Equal infinities are none apart.
#[inline(always)]
fn change(first: f64, second: f64) -> f64 {
    if first == second { 0.0 } else { first - second }
}

impl Tolerance {
    /// NaN stands for a missing cell.
    #[inline(always)]
    pub fn gap(&self, first: f64, second: f64) -> Gap {
        self.judged(change(first, second).abs(), second.abs(), first.is_nan() != second.is_nan())
    }

    /// The same for any type, and much slower.
    pub fn gap_of_cells(&self, first: Bits, second: Bits) -> Gap {
        let first = self.sides[0].wide(first);
        let second = self.sides[1].wide(second);
        let real = change(first.real, second.real) + (first.rest - second.rest);
        let error = if real.is_nan() { real } else { real.hypot(change(first.imaginary, second.imaginary)) };
        self.judged(error, second.real.hypot(second.imaginary), first.real.is_nan() != second.real.is_nan())
    }

    #[inline(always)]
    fn judged(&self, error: f64, size: f64, is_one_sided: bool) -> Gap {
        let is_too_far = (error > self.absolute + self.relative * size) | (error == f64::INFINITY);
        Gap { error, differs: is_too_far | is_one_sided }
    }
}

/// How far apart some cells are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Errors {
    pub missing_on_one_side: u64,
    pub valid_on_both: u64,
    /// The bits of a float64. They sort as the errors do.
    pub greatest: u64,
    pub moments: Moments,
}

impl Errors {
    pub fn of_repeated(gap: Gap, cells: u64) -> Self {
        if gap.error.is_nan() {
            return Self { missing_on_one_side: cells * u64::from(gap.differs), ..Self::default() };
        }
        let greatest = gap.error.to_bits();
        let moments = Moments::of_repeated(DataType::Float64, greatest.into(), cells);
        Self { missing_on_one_side: 0, valid_on_both: cells, greatest, moments }
    }

    pub fn merge(&mut self, other: Self) {
        self.missing_on_one_side += other.missing_on_one_side;
        self.valid_on_both += other.valid_on_both;
        self.greatest = self.greatest.max(other.greatest);
        self.moments.merge(other.moments);
    }

    pub fn max(&self) -> Option<f64> {
        (self.valid_on_both > 0).then(|| f64::from_bits(self.greatest))
    }

    pub fn root_mean_square(&self) -> Option<f64> {
        (self.valid_on_both > 0).then(|| self.moments.root_mean_square(self.valid_on_both))
    }
}
