//! The exact sum of some finite cells and of their squares. No order of adding them can change a bit.

use num_bigint::BigInt;
use num_traits::Zero;
use serde::{Deserialize, Serialize};

use super::exact::{Dyadic, Exact};
use super::{Bits, DataType, Scalar};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Moments {
    /// In units of two to the `exponent`, and of the square of that. The exponent is as high as it can be.
    #[serde(with = "as_text")]
    sum: BigInt,
    #[serde(with = "as_text")]
    squares: BigInt,
    exponent: i32,
    /// The valid cells that are not in the sums.
    pub infinite: u64,
}

/// A mean and the standard deviation of the population around it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Spread {
    pub mean: f64,
    pub std: f64,
}

impl Moments {
    /// Of `count` valid cells with the same bits.
    pub fn of_repeated(data_type: DataType, bits: Bits, count: u64) -> Self {
        let value = match Scalar::from_bits(bits, data_type) {
            Scalar::Int(value) => Dyadic { mantissa: value.into(), exponent: 0 },
            Scalar::Float(value) if value.is_finite() => Dyadic::of(value),
            _ => return Self { infinite: count, ..Self::default() },
        };
        let mut moments = Self::default();
        moments.add(&value.mantissa * count, value.mantissa.pow(2) * count, value.exponent);
        moments
    }

    /// Takes in cells whose sums are in units of two to the `exponent`, and of the square of that.
    pub fn add(&mut self, sum: BigInt, squares: BigInt, exponent: i32) {
        if squares.is_zero() {
            return;
        }
        let own_exponent = if self.squares.is_zero() { exponent } else { self.exponent };
        let common = own_exponent.min(exponent);
        self.sum = (&self.sum << (own_exponent - common)) + (sum << (exponent - common));
        self.squares = (&self.squares << (2 * (own_exponent - common))) + (squares << (2 * (exponent - common)));

        // One spelling for each pair of sums, so that equal ones compare equal.
        let spare_in_squares = self.squares.trailing_zeros().unwrap_or(0) / 2;
        let spare = self.sum.trailing_zeros().map_or(spare_in_squares, |zeros| zeros.min(spare_in_squares));
        self.sum >>= spare;
        self.squares >>= 2 * spare;
        self.exponent = common + spare as i32;
    }

    pub fn merge(&mut self, other: Self) {
        self.infinite += other.infinite;
        self.add(other.sum, other.squares, other.exponent);
    }

    /// Of `valid` cells, which are at least one.
    pub fn root_mean_square(&self, valid: u64) -> f64 {
        let squares = Exact::Long(Dyadic { mantissa: self.squares.clone(), exponent: 2 * self.exponent });
        if self.infinite > 0 { f64::INFINITY } else { squares.root_over(valid.into()) }
    }

    /// Of `valid` cells, each times `scale` plus `offset`. `None` if none of them is finite.
    pub fn spread(&self, valid: u64, scale: f64, offset: f64) -> Option<Spread> {
        // Kept below the root's binary point, so that cutting it off there moves no bit of a float64.
        const GUARD_BITS: i32 = 96;
        let count = valid - self.infinite;
        if count == 0 || !scale.is_finite() || !offset.is_finite() {
            return None;
        }
        let scale = Dyadic::of(scale);
        let offset = Dyadic::of(offset);
        let exponent = self.exponent + scale.exponent;
        let total = Dyadic { mantissa: &self.sum * &scale.mantissa, exponent };
        let mean = total.plus(Dyadic { mantissa: offset.mantissa * count, ..offset }).over(count);

        // The variance times the square of the count.
        let deviations = (&self.squares * count - self.sum.pow(2)) * scale.mantissa.pow(2);
        let root = (deviations.magnitude() << (2 * GUARD_BITS)).sqrt();
        Some(Spread { mean, std: Dyadic { mantissa: root.into(), exponent: exponent - GUARD_BITS }.over(count) })
    }
}

/// JSON has no numbers of this length.
mod as_text {
    use num_bigint::BigInt;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(number: &BigInt, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(number)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BigInt, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}
