//! A standard deviation from only the leading bits of its sums, where those settle it.
//!
//! Values of every size, such as rain, have sums that only long integers hold. So the least and the greatest result are
//! worked out that the other bits could give, and mostly those round alike.

use super::exact::Exact;

/// The count times the sum of squares is cut to so many bits.
const KEPT_BITS: i32 = 124;

/// A multiple of a power of two.
#[derive(Clone, Copy)]
pub(super) struct Summand {
    pub multiple: i64,
    pub exponent: i32,
}

/// The whole numbers between which a sum lies.
struct Bracket {
    low: i128,
    high: i128,
}

impl Summand {
    /// Its magnitude is under two to this.
    fn top(self) -> Option<i32> {
        Some(self.multiple.unsigned_abs().checked_ilog2()? as i32 + 1 + self.exponent)
    }
}

impl Bracket {
    /// In units of two to `unit`. `None` if it would not fit.
    fn of(summands: impl Iterator<Item = Summand>, unit: i32) -> Option<Self> {
        let mut bracket = Self { low: 0, high: 0 };
        for summand in summands {
            let Some(top) = summand.top() else { continue };
            if top - unit > KEPT_BITS {
                return None;
            }
            let multiple = i128::from(summand.multiple);
            let shift = summand.exponent - unit;
            let floor = if shift >= 0 { multiple << shift } else { multiple >> (-shift).min(64) };
            let is_cut = (summand.multiple.trailing_zeros() as i32) < -shift;
            bracket.low = bracket.low.checked_add(floor)?;
            bracket.high = bracket.high.checked_add(floor + i128::from(is_cut))?;
        }
        Some(bracket)
    }

    fn squared(&self) -> Option<Self> {
        let of_low = self.low.checked_mul(self.low)?;
        let of_high = self.high.checked_mul(self.high)?;
        let holds_zero = self.low < 0 && self.high > 0;
        Some(Self { low: if holds_zero { 0 } else { of_low.min(of_high) }, high: of_low.max(of_high) })
    }
}

/// Of `count` values, bit for bit as exact arithmetic gives it. `None` if it takes that.
pub(super) fn deviation(
    sum: impl Iterator<Item = Summand>,
    squares: impl Iterator<Item = Summand> + Clone,
    count: u64,
) -> Option<f64> {
    let top = squares.clone().filter_map(Summand::top).max()? + count.ilog2() as i32 + 1;
    let unit = (top - KEPT_BITS + 1).div_euclid(2);
    let squared_sum = Bracket::of(sum, unit)?.squared()?;
    let squares = Bracket::of(squares, 2 * unit)?;

    let least = squares.low.checked_mul(count.into())?.checked_sub(squared_sum.high)?.max(0);
    let greatest = squares.high.checked_mul(count.into())?.checked_sub(squared_sum.low)?;
    let [least, greatest] =
        [least, greatest].map(|spread| Exact::new(spread, 2 * unit).root_over(u128::from(count).pow(2)));
    (least == greatest).then_some(least)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn total(summands: &[Summand]) -> Exact {
        summands.iter().fold(Exact::ZERO, |sum, it| sum.plus(&Exact::new(it.multiple.into(), it.exponent)))
    }

    #[test]
    fn it_settles_most_deviations_and_each_as_exact_arithmetic_does() {
        const CASES: usize = 20_000;
        let mut rng = fastrand::Rng::with_seed(0);
        let mut settled = 0;
        for _ in 0..CASES {
            let middle = rng.choice([0, 0, -1050, 900]).unwrap();
            let reach = rng.choice([1, 10, 60]).unwrap();
            // With this, the values hardly differ.
            let common = rng.choice([0, 0, 0, 1 << 29]).unwrap();
            let mut values = Vec::new();
            for _ in 0..rng.usize(1..40) {
                let multiple = common + (rng.i64(-1 << 24..1 << 24) >> rng.u32(..26));
                values.push(Summand { multiple, exponent: middle + rng.i32(0..reach) });
            }
            let square = |value: &Summand| Summand { multiple: value.multiple.pow(2), exponent: 2 * value.exponent };
            let squares: Vec<_> = values.iter().map(square).collect();
            let count = values.len() as u64;

            let Some(found) = deviation(values.iter().copied(), squares.iter().copied(), count) else { continue };
            let sum = total(&values);
            let spread = total(&squares).times(&Exact::of(count)).plus(&sum.times(&sum).times(&Exact::of(-1)));
            assert_eq!(found.to_bits(), spread.root_over(u128::from(count).pow(2)).to_bits());
            settled += 1;
        }
        assert!((CASES * 8 / 10..CASES).contains(&settled), "{settled} were settled");
    }
}
