//! Exact sums on the CPU. Its twin is `shaders/moments.wgsl`.
//!
//! Floats whose exponents lie in one narrow band are whole multiples of one power of two, and sum as integers.
//! Most pieces span one band or two, and each is a pass without branches.

use std::collections::BTreeMap;

use num_bigint::BigInt;

use super::pieces::{Pieces, Word, vectorised};
use crate::element::{Class, FloatForm, Judge, Moments};
use crate::geometry::Strided;

/// A piece that spans more bands than this is quicker summed cell by cell.
const MOST_PASSES: u32 = 6;
/// Few enough that the sum of their 16-bit halves fits in 32 bits.
const BLOCK_CELLS: usize = 512;

/// Of the valid cells of a view. They are real numbers.
pub(super) fn moments(bytes: &[u8], view: &Strided, judge: &Judge) -> Moments {
    let is_wide = judge.data_type.size() == 8;
    vectorised(
        #[inline(always)]
        || if is_wide { sum_words::<u64>(bytes, view, judge) } else { sum_words::<u32>(bytes, view, judge) },
    )
}

#[inline(always)]
fn sum_words<W: Word>(bytes: &[u8], view: &Strided, judge: &Judge) -> Moments {
    let data_type = judge.data_type;
    let mut floats = data_type.float_form().map(|form| Floats::<W>::new(form, data_type.size()));
    let mut integers = Band::default();
    let sign_bit = if data_type.class() == Class::Signed { W::of_bits(data_type.sign_bit()) } else { W::zero() };
    let mut pieces = Pieces::<W>::new(bytes, view, data_type.size());
    while let Some(words) = pieces.next_piece() {
        // A zero adds nothing to either sum.
        for &marker in &judge.markers {
            let marker = W::of_bits(marker);
            for word in words.iter_mut() {
                *word = *word & W::mask(*word != marker);
            }
        }
        match &mut floats {
            Some(floats) => floats.add(words),
            None => integers.add(
                words,
                #[inline(always)]
                |word| signed_magnitude(word, sign_bit),
            ),
        }
    }
    let mut moments = Moments::default();
    match floats {
        Some(floats) => floats.add_to(&mut moments),
        None => integers.add_to(&mut moments, 0),
    }
    moments
}

#[inline(always)]
fn signed_magnitude<W: Word>(word: W, sign_bit: W) -> Signed<W> {
    let extended = (word ^ sign_bit).wrapping_sub(&sign_bit);
    let negative = W::mask(word & sign_bit != W::zero());
    Signed { magnitude: (extended ^ negative).wrapping_sub(&negative), negative }
}

struct Signed<W> {
    magnitude: W,
    /// All ones or all zeros.
    negative: W,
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
struct Band {
    sum: i128,
    products: [u128; 3],
}

impl Band {
    #[inline(always)]
    fn add<W: Word>(&mut self, words: &[W], split: impl Fn(W) -> Signed<W>) {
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

    fn add_to(self, moments: &mut Moments, exponent: i32) {
        if self != Self::default() {
            let [lows, mixed, highs] = self.products.map(BigInt::from);
            moments.add(self.sum.into(), lows + (mixed << 33) + (highs << 64), exponent);
        }
    }
}

/// How to take a float apart. The levels are those of [`FloatForm`].
#[derive(Clone, Copy)]
struct Fields<W> {
    mantissa_bits: usize,
    sign_bit: W,
    /// So many levels make a band: a mantissa that is shifted by less still fits a word.
    band_levels: u32,
}

impl<W: Word> Fields<W> {
    #[inline(always)]
    fn absolute(self, word: W) -> W {
        word & (self.sign_bit - W::one())
    }

    #[inline(always)]
    fn level(self, absolute: W) -> W {
        (absolute >> self.mantissa_bits).max(W::one()) - W::one()
    }

    fn level_of(self, word: W) -> u32 {
        self.level(self.absolute(word)).as_() as u32
    }

    /// In units of the band's lowest level, or zero if it lies in another band.
    #[inline(always)]
    fn within(self, word: W, first_level: W) -> Signed<W> {
        let absolute = self.absolute(word);
        let level = self.level(absolute);
        // What is left of the exponent's field is the leading one.
        let mantissa = absolute - (level << self.mantissa_bits);
        let shift = level.wrapping_sub(&first_level);
        let is_within = shift < W::of(self.band_levels.into());
        let shifted = mantissa << (shift.as_() as usize % W::BITS as usize);
        Signed { magnitude: shifted & W::mask(is_within), negative: W::mask(word != absolute) }
    }
}

struct Floats<W> {
    form: FloatForm,
    fields: Fields<W>,
    /// By their lowest levels. They may overlap, but each cell is in one.
    bands: BTreeMap<u32, Band>,
    infinite: u64,
}

impl<W: Word> Floats<W> {
    fn new(form: FloatForm, cell_bytes: usize) -> Self {
        let fields = Fields {
            mantissa_bits: form.mantissa_bits as usize,
            sign_bit: W::one() << (8 * cell_bytes - 1),
            band_levels: W::BITS - form.mantissa_bits,
        };
        Self { form, fields, bands: BTreeMap::new(), infinite: 0 }
    }

    #[inline(always)]
    fn add(&mut self, words: &mut [W]) {
        let fields = self.fields;
        let Some([least, greatest]) = self.keep_finite(words) else { return };
        let lowest = fields.level_of(least);
        let passes = (fields.level_of(greatest) - lowest) / fields.band_levels + 1;
        if passes <= MOST_PASSES {
            for pass in 0..passes {
                self.add_to_band(lowest + pass * fields.band_levels, words);
            }
        } else {
            for &word in words.iter() {
                let level = fields.level_of(word);
                self.add_to_band(level - level % fields.band_levels, &[word]);
            }
        }
    }

    #[inline(always)]
    fn add_to_band(&mut self, lowest: u32, words: &[W]) {
        let fields = self.fields;
        let first_level = W::of(lowest.into());
        self.bands.entry(lowest).or_default().add(
            words,
            #[inline(always)]
            |word| fields.within(word, first_level),
        );
    }

    /// Turns NaNs and infinities into zeros. Returns the least and the greatest magnitude that is not zero.
    #[inline(always)]
    fn keep_finite(&mut self, words: &mut [W]) -> Option<[W; 2]> {
        let infinity = W::of((1 << self.form.exponent_bits) - 1) << self.fields.mantissa_bits;
        let mut infinite = W::zero();
        let mut below_least = W::max_value();
        let mut greatest = W::zero();
        for word in words {
            let absolute = self.fields.absolute(*word);
            let finite = W::mask(absolute < infinity);
            infinite = infinite.wrapping_sub(&W::mask(absolute == infinity));
            *word = *word & finite;
            below_least = below_least.min((absolute & finite).wrapping_sub(&W::one()));
            greatest = greatest.max(absolute & finite);
        }
        self.infinite += infinite.as_();
        (greatest != W::zero()).then(|| [below_least + W::one(), greatest])
    }

    fn add_to(self, moments: &mut Moments) {
        moments.infinite += self.infinite;
        for (lowest, band) in self.bands {
            band.add_to(moments, self.form.least_exponent + lowest as i32);
        }
    }
}

#[cfg(test)]
mod tests {
    use num_rational::BigRational;
    use num_traits::ToPrimitive;

    use super::*;
    use crate::element::{Bits, DataType, Scalar};

    fn exact(bits: Bits, data_type: DataType) -> Option<BigRational> {
        match Scalar::from_bits(bits, data_type) {
            Scalar::Int(value) => Some(BigRational::from_integer(value.into())),
            other => BigRational::from_float(other.as_f64()),
        }
    }

    #[test]
    fn sums_are_those_of_rational_arithmetic_for_every_type() {
        let mut rng = fastrand::Rng::with_seed(1);
        for data_type in DataType::all().filter(|it| it.finite_keys().is_some()).cycle().take(130) {
            // Few bits vary in some runs, so that they span one band, several, or all.
            let varying = data_type.all_bits() >> rng.usize(..8).min(7) | data_type.sign_bit();
            let base = rng.u128(..);
            let count = rng.usize(1..if data_type.size() == 8 { 150 } else { 2500 });
            let cells: Vec<Bits> =
                (0..count).map(|_| (base ^ (rng.u128(..) & varying)) & data_type.all_bits()).collect();
            let judge = Judge::new(data_type, [cells[0]], None).unwrap();
            let bytes: Vec<u8> = cells.iter().flat_map(|&bits| data_type.bytes_of(bits)).collect();
            let found = moments(&bytes, &Strided::dense(&[count as u64]), &judge);

            let valid: Vec<Bits> = cells.into_iter().filter(|&bits| judge.is_valid(bits)).collect();
            let mut one_by_one = Moments::default();
            for &bits in &valid {
                one_by_one.merge(Moments::of_repeated(data_type, bits, 1));
            }
            assert_eq!(found, one_by_one, "{data_type}");

            let values: Vec<_> = valid.iter().filter_map(|&bits| exact(bits, data_type)).collect();
            let Some(spread) = found.spread(valid.len() as u64, 1.0, 0.0) else {
                assert!(values.is_empty());
                continue;
            };
            let length = BigRational::from_integer(values.len().into());
            let mean = values.iter().sum::<BigRational>() / &length;
            assert_eq!(Some(spread.mean), mean.to_f64(), "{data_type}");
            let variance = values.iter().map(|value| value * value).sum::<BigRational>() / length - &mean * &mean;
            let squared = |std: f64| BigRational::from_float(std.max(0.0)).unwrap().pow(2);
            assert!(
                (squared(spread.std.next_down())..=squared(spread.std.next_up())).contains(&variance),
                "{data_type}"
            );
        }
    }
}
