//! Arithmetic without rounding, on whole numbers times powers of two.

use num_bigint::BigInt;
use num_rational::Ratio;
use num_traits::{Float, ToPrimitive};

use super::Scalar;

/// A whole number of any length times a power of two.
#[derive(Clone)]
pub(super) struct Dyadic {
    pub mantissa: BigInt,
    pub exponent: i32,
}

impl Dyadic {
    pub fn of(value: f64) -> Self {
        let (mantissa, exponent, sign) = value.integer_decode();
        Self { mantissa: BigInt::from(mantissa) * sign, exponent: exponent.into() }
    }

    pub fn plus(self, other: Self) -> Self {
        let exponent = self.exponent.min(other.exponent);
        let mantissa = (self.mantissa << (self.exponent - exponent)) + (other.mantissa << (other.exponent - exponent));
        Self { mantissa, exponent }
    }

    /// The nearest float64.
    pub fn over(self, count: impl Into<BigInt>) -> f64 {
        let numerator = self.mantissa << self.exponent.max(0);
        let denominator = count.into() << (-self.exponent).max(0);
        Ratio::new_raw(numerator, denominator).to_f64().unwrap_or(f64::NAN)
    }
}

/// The same, but without allocating while it fits 128 bits. There is one for every cell of a reduction.
#[derive(Clone)]
pub(super) enum Exact {
    /// The mantissa is odd or zero.
    Short {
        mantissa: i128,
        exponent: i32,
    },
    Long(Dyadic),
}

/// Two to a power from -1022 to 1023.
pub(super) fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

impl Exact {
    pub const ZERO: Self = Self::Short { mantissa: 0, exponent: 0 };

    #[inline]
    pub fn new(mantissa: i128, exponent: i32) -> Self {
        if mantissa == 0 {
            return Self::ZERO;
        }
        let zeros = mantissa.trailing_zeros();
        Self::Short { mantissa: mantissa >> zeros, exponent: exponent + zeros as i32 }
    }

    /// Of an integer or a finite float.
    pub fn of(value: impl Into<Scalar>) -> Self {
        match value.into() {
            Scalar::Int(whole) => Self::new(whole, 0),
            other => {
                let (mantissa, exponent, sign) = other.as_f64().integer_decode();
                Self::new(i128::from(mantissa) * i128::from(sign), exponent.into())
            }
        }
    }

    fn long(&self) -> Dyadic {
        match self {
            &Self::Short { mantissa, exponent } => Dyadic { mantissa: mantissa.into(), exponent },
            Self::Long(long) => long.clone(),
        }
    }

    #[inline]
    pub fn plus(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Short { mantissa: 0, .. }, only) | (only, Self::Short { mantissa: 0, .. }) => return only.clone(),
            (&Self::Short { mantissa: first, exponent: own }, &Self::Short { mantissa: second, exponent: others }) => {
                let exponent = own.min(others);
                let shifted = |mantissa: i128, by: i32| {
                    (by + 2 <= mantissa.unsigned_abs().leading_zeros() as i32).then(|| mantissa << by)
                };
                if let (Some(first), Some(second)) =
                    (shifted(first, own - exponent), shifted(second, others - exponent))
                {
                    return Self::new(first + second, exponent);
                }
            }
            _ => {}
        }
        Self::Long(self.long().plus(other.long()))
    }

    #[inline]
    pub fn times(&self, other: &Self) -> Self {
        if let (&Self::Short { mantissa: first, exponent: own }, &Self::Short { mantissa: second, exponent: others }) =
            (self, other)
            && let Some(product) = first.checked_mul(second)
        {
            return Self::new(product, own + others);
        }
        let [first, second] = [self, other].map(Self::long);
        Self::Long(Dyadic { mantissa: first.mantissa * second.mantissa, exponent: first.exponent + second.exponent })
    }

    /// The float64 that is nearest to it divided by `divisor`, which is not zero.
    #[inline]
    pub fn over(&self, divisor: u128) -> f64 {
        // Within these, scaling by a power of two rounds nothing.
        let &Self::Short { mantissa, exponent: exponent @ -800..=800 } = self else { return self.long().over(divisor) };
        let magnitude = mantissa.unsigned_abs();
        if magnitude | divisor < 1 << 53 {
            return mantissa as i64 as f64 / divisor as i64 as f64 * power_of_two(exponent);
        }
        if divisor >= 1 << 70 || mantissa == 0 {
            return self.long().over(divisor);
        }
        // The quotient has over 55 bits, so its last can stand for a remainder.
        let shift = magnitude.leading_zeros();
        let quotient = (magnitude << shift) / divisor;
        let has_remainder = quotient * divisor != magnitude << shift;
        let rounded = (quotient | u128::from(has_remainder)) as f64 * power_of_two(exponent - shift as i32);
        if mantissa < 0 { -rounded } else { rounded }
    }

    /// The root of what [`Self::over`] gives, also where that would be past the range of a float64. It is not negative.
    pub fn root_over(&self, divisor: u128) -> f64 {
        let bits = match self {
            Self::Short { mantissa, exponent } => 128 - mantissa.leading_zeros() as i32 + exponent,
            Self::Long(long) if long.mantissa.bits() == 0 => return 0.0,
            Self::Long(long) => long.mantissa.bits() as i32 + long.exponent,
        };
        let quarter = bits.div_euclid(4);
        self.times(&Self::new(1, -4 * quarter)).over(divisor).sqrt() * power_of_two(quarter) * power_of_two(quarter)
    }

    /// For a whole number: the integer that is nearest to it divided by `divisor`, and the even one of two.
    pub fn rounded_over(&self, divisor: u64) -> i128 {
        let whole = match self {
            Self::Short { mantissa, exponent } => mantissa << exponent,
            Self::Long(long) => (&long.mantissa << long.exponent).to_i128().unwrap_or_default(),
        };
        let divisor = i128::from(divisor);
        let floor = whole.div_euclid(divisor);
        let twice_the_rest = 2 * (whole - floor * divisor);
        floor + i128::from(twice_the_rest > divisor || (twice_the_rest == divisor && floor % 2 != 0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_short_form_rounds_as_the_long_one_does() {
        let mut rng = fastrand::Rng::with_seed(0);
        for _ in 0..20_000 {
            let [first, second] = [(); 2].map(|()| Exact::new(rng.i128(..) >> rng.u32(..128), rng.i32(-60..60)));
            let far = Exact::new(1, rng.choice([0, 0, 0, -1100, 900]).unwrap());
            let divisor = (rng.u128(..) >> rng.u32(40..128)).max(1);
            let found = first.plus(&second).times(&far).over(divisor);
            let expected = Exact::Long(first.long().plus(second.long())).times(&far).over(divisor);
            assert_eq!(found.to_bits(), expected.to_bits());
        }
    }
}
