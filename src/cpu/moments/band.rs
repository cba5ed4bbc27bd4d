//! Exact sums of whole numbers and of their squares, in loops that vectorise.

use num_bigint::BigInt;

use crate::cpu::portions::Word;
use crate::element::Moments;

/// Few enough that the sum of their 16-bit halves fits in 32 bits.
const BLOCK_CELLS: usize = 512;

pub(super) struct Signed<W> {
    pub magnitude: W,
    /// All ones or all zeros.
    pub negative: W,
}

/// A sum of up to 2^32 numbers of 64 bits, in two words that need no carries between them.
#[derive(Clone, Copy, Default)]
struct WideSum {
    wrapped: u64,
    high_halves: u64,
}

impl WideSum {
    #[inline(always)]
    fn add(&mut self, number: u64) {
        self.wrapped = self.wrapped.wrapping_add(number);
        self.high_halves += number >> 32;
    }

    #[inline(always)]
    fn total(self) -> u128 {
        let low_halves = self.wrapped.wrapping_sub(self.high_halves << 32);
        (u128::from(self.high_halves) << 32) + u128::from(low_halves)
    }
}

/// The sums of some whole numbers, whose squares are kept as the three products of their halves.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Band {
    sum: i128,
    products: [u128; 3],
}

impl Band {
    pub fn of(sum: i128, squares: u128) -> Self {
        Self { sum, products: [squares & u128::from(u64::MAX), 0, squares >> 64] }
    }

    /// Adds the numbers of another band, whose unit is so many levels higher.
    pub fn merge(&mut self, other: Self, levels: u32) {
        self.sum += other.sum << levels;
        for (product, more) in self.products.iter_mut().zip(other.products) {
            *product += more << (2 * levels);
        }
    }

    #[inline(always)]
    pub fn add<W: Word>(&mut self, words: &[W], split: impl Fn(W) -> Signed<W>) {
        let (blocks, words) = if W::BITS == 32 { words.as_chunks::<BLOCK_CELLS>() } else { (&[][..], words) };
        for block in blocks {
            #[expect(clippy::redundant_closure, reason = "a reference to the closure might not be inlined")]
            self.add_narrow(
                block,
                #[inline(always)]
                |word| split(word),
            );
        }
        let [mut all, mut negatives, mut lows, mut mixed, mut highs] = [WideSum::default(); 5];
        for &word in words {
            let Signed { magnitude, negative } = split(word);
            let whole: u64 = magnitude.as_();
            let low = whole & 0xffff_ffff;
            let high = whole >> 32;
            all.add(whole);
            negatives.add((magnitude & negative).as_());
            lows.add(low * low);
            mixed.add(low * high);
            highs.add(high * high);
        }
        self.sum += all.total() as i128 - 2 * negatives.total() as i128;
        for (product, more) in self.products.iter_mut().zip([lows, mixed, highs]) {
            *product += more.total();
        }
    }

    /// For words of 32 bits. With no wider number in the first loop, a vector holds twice as many of them.
    #[inline(always)]
    fn add_narrow<W: Word>(&mut self, words: &[W; BLOCK_CELLS], split: impl Fn(W) -> Signed<W>) {
        let mut pairs = [0u64; BLOCK_CELLS / 2];
        let mut low_halves = 0i32;
        let mut high_halves = 0i32;
        for (place, &word) in bytemuck::cast_slice_mut::<u64, u32>(&mut pairs).iter_mut().zip(words) {
            let Signed { magnitude, negative } = split(word);
            let sign = negative.as_() as i32;
            *place = magnitude.as_() as u32;
            low_halves = low_halves.wrapping_add(((*place & 0xffff) as i32 ^ sign).wrapping_sub(sign));
            high_halves = high_halves.wrapping_add(((*place >> 16) as i32 ^ sign).wrapping_sub(sign));
        }
        let mut squares = WideSum::default();
        for pair in pairs {
            squares.add((pair & 0xffff_ffff) * (pair & 0xffff_ffff));
            squares.add((pair >> 32) * (pair >> 32));
        }
        self.sum += (i128::from(high_halves) << 16) + i128::from(low_halves);
        self.products[0] += squares.total();
    }

    /// For up to 2^15 numbers whose magnitudes are below 2^31, which take the fewest steps of all.
    #[inline(always)]
    pub fn add_small(&mut self, numbers: &[i32]) {
        let mut wrapped = 0i32;
        let mut high_halves = 0i32;
        let mut squares = WideSum::default();
        for &number in numbers {
            wrapped = wrapped.wrapping_add(number);
            high_halves = high_halves.wrapping_add(number >> 16);
        }
        // A vector multiplies every other number, so they are taken in pairs. Four squares cannot overflow.
        let (pairs, odd) = numbers.as_chunks::<2>();
        let (front, back) = pairs.split_at(pairs.len() / 2);
        for (&first, &second) in front.iter().zip(back) {
            squares.add(sum_of_squares(first).wrapping_add(sum_of_squares(second)));
        }
        for &number in back[front.len()..].as_flattened().iter().chain(odd) {
            squares.add(sum_of_squares([number, 0]));
        }
        let low_halves = wrapped.wrapping_sub(high_halves << 16);
        self.sum += (i128::from(high_halves) << 16) + i128::from(low_halves);
        self.products[0] += squares.total();
    }

    pub fn add_to(self, moments: &mut Moments, exponent: i32) {
        if self != Self::default() {
            let [lows, mixed, highs] = self.products.map(BigInt::from);
            moments.add(self.sum.into(), lows + (mixed << 33) + (highs << 64), exponent);
        }
    }
}

#[inline(always)]
fn sum_of_squares(pair: [i32; 2]) -> u64 {
    let both: i64 = bytemuck::cast(pair);
    let low = i64::from(both as i32);
    let high = both >> 32;
    (low.wrapping_mul(low) as u64).wrapping_add(high.wrapping_mul(high) as u64)
}
