//! The sum behind a fingerprint. `docs/fingerprints.md` defines it, and manifests are kept for good, so it must never change.
//!
//! Each word of a valid cell, plus one, is multiplied by a key for each of its indices, and all are added modulo a prime.
//! So pieces add up in any order, and a box of equal cells is a product of sums of keys.

use std::iter::{Product, Sum};
use std::ops::{Add, AddAssign, Mul, Range, Sub};

use serde::{Deserialize, Serialize};

use super::{Bits, Judge};

/// 2^64 is `WRAP` modulo this prime, and 2^96 is -1, so no product needs a division.
const PRIME: u64 = 0xffff_ffff_0000_0001;
const WRAP: u64 = 0xffff_ffff;
/// An index has four digits, and its key is the product of theirs. So the keys of any length of axis sum quickly.
const DIGIT_BITS: u32 = 16;
const DIGITS: u32 = 4;

/// A number modulo the prime.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Digest(u64);

impl Digest {
    pub const ZERO: Self = Self(0);
    pub const ONE: Self = Self(1);

    #[inline(always)]
    pub fn of(number: u128) -> Self {
        let high = (number >> 64) as u64;
        let reduced = |number: u64| Self(if number >= PRIME { number - PRIME } else { number });
        reduced(number as u64) + Self((high & WRAP) * WRAP) - Self(high >> 32)
    }

    pub fn number(self) -> u64 {
        self.0
    }

    /// With a text stirred in. No two digests give the same for one text.
    pub fn sealed(self, text: &str) -> u64 {
        text.bytes().fold(self.0, |state, byte| mix(state ^ u64::from(byte)))
    }
}

impl Add for Digest {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        self - Self(PRIME - other.0)
    }
}

impl Sub for Digest {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        let (difference, has_borrowed) = self.0.overflowing_sub(other.0);
        Self(difference.wrapping_sub(if has_borrowed { WRAP } else { 0 }))
    }
}

impl Mul for Digest {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Self::of(u128::from(self.0) * u128::from(other.0))
    }
}

impl AddAssign for Digest {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sum for Digest {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.fold(Self::ZERO, Add::add)
    }
}

impl Product for Digest {
    fn product<I: Iterator<Item = Self>>(factors: I) -> Self {
        factors.fold(Self::ONE, Mul::mul)
    }
}

/// That output of SplitMix64, counted from zero, with a seed of zero.
fn mix(number: u64) -> u64 {
    let state = number.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let state = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let state = (state ^ state >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    state ^ state >> 31
}

fn digit_of(index: u64, place: u32) -> u64 {
    (index >> (DIGIT_BITS * place)) % (1 << DIGIT_BITS)
}

fn digit_key(axis: usize, place: u32, digit: u64) -> Digest {
    Digest::of(mix((axis as u64) << 18 | u64::from(place) << DIGIT_BITS | digit).into())
}

/// Those of some indices along an axis. The words of a cell lie along one more axis, after the array's last.
pub(crate) fn keys(axis: usize, indices: Range<u64>) -> Vec<Digest> {
    let mut keys = Vec::with_capacity((indices.end - indices.start) as usize);
    let mut of_higher_digits = Digest::ONE;
    for index in indices {
        if keys.is_empty() || digit_of(index, 0) == 0 {
            of_higher_digits = (1..DIGITS).map(|place| digit_key(axis, place, digit_of(index, place))).product();
        }
        keys.push(digit_key(axis, 0, digit_of(index, 0)) * of_higher_digits);
    }
    keys
}

/// Of the indices below `length`.
fn sum_of_keys(axis: usize, length: u64) -> Digest {
    // Of the lower places alone: the indices that they put below the length, and all.
    let mut below = Digest::ZERO;
    let mut all = Digest::ONE;
    for place in 0..DIGITS {
        let sum_up_to = |end: u64| (0..end).map(|digit| digit_key(axis, place, digit)).sum::<Digest>();
        let digit = digit_of(length, place);
        below = sum_up_to(digit) * all + digit_key(axis, place, digit) * below;
        if length >> (DIGIT_BITS * place) >> DIGIT_BITS > 0 {
            all = all * sum_up_to(1 << DIGIT_BITS);
        }
    }
    below
}

/// How the cells of one array are digested.
///
/// What is found for a box is less what it would give if it were absent. So absent chunks are never visited.
#[derive(Clone)]
pub(crate) struct Digesting {
    /// It has no background.
    pub judge: Judge,
    /// Where indices count from.
    start: Vec<u64>,
    /// The axis that gets no keys, since each step has a digest of its own.
    steps: Option<usize>,
    pub word_keys: Vec<Digest>,
    /// What a cell of an absent chunk adds, before the keys of its place.
    absent: Digest,
}

/// The keys of a box, or of each of its steps alike.
pub(crate) struct BoxKeys {
    pub axes: Vec<Vec<Digest>>,
    pub if_absent: Digest,
}

impl Digesting {
    pub fn new(judge: &Judge, start: Vec<u64>, steps: Option<usize>) -> Self {
        let judge = judge.without_background();
        let word_keys = keys(start.len(), 0..judge.data_type.size().div_ceil(4) as u64);
        let mut absent = Digest::ZERO;
        if judge.is_valid(judge.absent_value()) {
            for (number, &key) in word_keys.iter().enumerate() {
                let word = (judge.absent_value() >> (32 * number)) as u32;
                absent += Digest::of(Bits::from(word) + 1) * key;
            }
        }
        Self { judge, start, steps, word_keys, absent }
    }

    /// Whether a box without data can have a digest: where absent chunks are valid, its missing cells take something away.
    pub fn counts_missing_cells(&self) -> bool {
        self.absent != Digest::ZERO
    }

    /// `origin` is where the box starts in its array.
    pub fn keys_of(&self, origin: &[u64], shape: &[u64]) -> BoxKeys {
        let mut axes = Vec::new();
        for (axis, &length) in shape.iter().enumerate() {
            let first = origin[axis] - self.start[axis];
            axes.push(if Some(axis) == self.steps { vec![Digest::ONE] } else { keys(axis, first..first + length) });
        }
        let sums = axes.iter().map(|keys| keys.iter().copied().sum::<Digest>());
        let if_absent = if self.counts_missing_cells() { self.absent * sums.product() } else { Digest::ZERO };
        BoxKeys { axes, if_absent }
    }

    /// What must be added to the digests of all stored chunks, for the whole shape or for each of its steps.
    pub fn if_all_absent(&self, shape: &[u64]) -> Digest {
        let keyed = (0..shape.len()).filter(|&axis| Some(axis) != self.steps && self.counts_missing_cells());
        self.absent * keyed.map(|axis| sum_of_keys(axis, shape[axis])).product()
    }
}

#[cfg(test)]
mod tests {
    use itertools::iproduct;

    use super::*;

    #[test]
    fn the_arithmetic_is_that_of_remainders() {
        let prime = u128::from(PRIME);
        let mut rng = fastrand::Rng::with_seed(0);
        let mut numbers = vec![0, 1, WRAP - 1, WRAP, WRAP + 1, 1 << 63, PRIME - 2, PRIME - 1];
        numbers.extend(std::iter::repeat_with(|| rng.u64(..PRIME)).take(50));
        for (&a, &b) in iproduct!(&numbers, &numbers) {
            let found = [Digest(a) + Digest(b), Digest(a) - Digest(b), Digest(a) * Digest(b)];
            let [a, b] = [a, b].map(u128::from);
            assert_eq!(found.map(|it| u128::from(it.0)), [(a + b) % prime, (a + prime - b) % prime, a * b % prime]);
        }
        assert_eq!(u128::from(Digest::of(u128::MAX).0), u128::MAX % prime);
    }

    /// So no cell is ever left out, and a change to one word always shows.
    #[test]
    fn no_key_is_zero() {
        for (axis, place) in iproduct!(0..=crate::limits::RANK.max as usize, 0..DIGITS) {
            assert!((0..1 << DIGIT_BITS).all(|digit| digit_key(axis, place, digit) != Digest::ZERO));
        }
    }

    #[test]
    fn keys_sum_without_being_listed() {
        for length in [0, 1, 7, 65_535, 65_536, 65_537, 200_000] {
            assert_eq!(sum_of_keys(2, length), keys(2, 0..length).into_iter().sum());
        }
        for start in [(1 << 32) - 5, (3 << 48) - 70_000] {
            let between = sum_of_keys(1, start + 100_000) - sum_of_keys(1, start);
            assert_eq!(between, keys(1, start..start + 100_000).into_iter().sum());
        }
    }
}
