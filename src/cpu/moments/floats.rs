//! Sorting floats into bands of exponents.

use std::collections::BTreeMap;

use super::band::{Band, Signed};
use super::buckets::Buckets;
use crate::cpu::portions::Word;
use crate::element::{FloatForm, Moments};

/// A portion that spans more bands than this is quicker summed in buckets.
const MOST_PASSES: u32 = 3;
/// The levels of a band of float32 that [`Floats::add_by_scaling`] takes: its 24 bits, shifted by less, fit in 31.
const SCALED_LEVELS: u32 = 8;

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

pub(super) struct Floats<W: Word> {
    form: FloatForm,
    fields: Fields<W>,
    /// By their lowest levels. They may overlap, but each cell is in one.
    bands: BTreeMap<u32, Band>,
    buckets: Buckets<W>,
    infinite: u64,
    /// Room for a portion as whole numbers.
    scaled: Vec<i32>,
}

impl<W: Word> Floats<W> {
    pub fn new(form: FloatForm, cell_bytes: usize) -> Self {
        let fields = Fields {
            mantissa_bits: form.mantissa_bits as usize,
            sign_bit: W::one() << (8 * cell_bytes - 1),
            band_levels: W::BITS - form.mantissa_bits,
        };
        Self { form, fields, bands: BTreeMap::new(), buckets: Buckets::new(form), infinite: 0, scaled: Vec::new() }
    }

    /// No word may be a NaN.
    #[inline(always)]
    pub fn add(&mut self, words: &mut [W]) {
        let fields = self.fields;
        let Some([least, greatest]) = self.keep_finite(words) else { return };
        let lowest = fields.level_of(least);
        let more_levels = fields.level_of(greatest) - lowest;
        let passes = more_levels / fields.band_levels + 1;
        if more_levels < SCALED_LEVELS
            && let Some(scale) = self.scale_for(lowest)
        {
            // SAFETY: the words are finite, and they are zeros or lie in these levels.
            unsafe { self.add_by_scaling(lowest, scale, words) }
        } else if passes <= MOST_PASSES {
            for pass in 0..passes {
                self.add_to_band(lowest + pass * fields.band_levels, words);
            }
        } else {
            if !self.buckets.has_room_for(words.len()) {
                self.empty_buckets();
            }
            self.buckets.add(words);
        }
    }

    fn empty_buckets(&mut self) {
        let levels = self.fields.band_levels;
        for (level, bucket) in self.buckets.drain() {
            self.bands.entry(level - level % levels).or_default().merge(bucket, level % levels);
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

    /// For float32, the factor that turns the last bit of a level into 1, if that is a float32 too.
    fn scale_for(&self, level: u32) -> Option<f32> {
        let is_float32 = self.fields.mantissa_bits == 23;
        let exponent = -self.form.least_exponent - level as i32;
        (is_float32 && exponent <= 127).then(|| f32::from_bits(((exponent + 127) as u32) << 23))
    }

    /// The usual case. The processor takes the floats apart, and exactly, since the scale is a power of two.
    ///
    /// # Safety
    ///
    /// Each word must be a zero, or a float32 in the [`SCALED_LEVELS`] from `lowest` on.
    #[inline(always)]
    unsafe fn add_by_scaling(&mut self, lowest: u32, scale: f32, words: &[W]) {
        self.scaled.resize(words.len(), 0);
        for (number, word) in self.scaled.iter_mut().zip(words) {
            let whole = f32::from_bits(word.as_() as u32) * scale;
            // SAFETY: its magnitude is below 2^31. A cast that checks this does not vectorise.
            *number = unsafe { whole.to_int_unchecked() };
        }
        self.bands.entry(lowest).or_default().add_small(&self.scaled);
    }

    /// Counts the infinities and turns them into zeros. Returns the [`Self::extremes`] of what is left.
    #[inline(always)]
    fn keep_finite(&mut self, words: &mut [W]) -> Option<[W; 2]> {
        let infinity = W::of((1 << self.form.exponent_bits) - 1) << self.fields.mantissa_bits;
        let extremes = self.extremes(words)?;
        if extremes[1] < infinity {
            return Some(extremes);
        }
        for word in words.iter_mut().filter(|word| self.fields.absolute(**word) >= infinity) {
            self.infinite += 1;
            *word = W::zero();
        }
        self.extremes(words)
    }

    /// The least and the greatest magnitude that is not zero.
    #[inline(always)]
    fn extremes(&self, words: &[W]) -> Option<[W; 2]> {
        let mut below_least = W::max_value();
        let mut greatest = W::zero();
        for &word in words {
            let absolute = self.fields.absolute(word);
            below_least = below_least.min(absolute.wrapping_sub(&W::one()));
            greatest = greatest.max(absolute);
        }
        (greatest != W::zero()).then(|| [below_least + W::one(), greatest])
    }

    pub fn add_to(mut self, moments: &mut Moments) {
        self.empty_buckets();
        moments.infinite += self.infinite;
        for (lowest, band) in self.bands {
            band.add_to(moments, self.form.least_exponent + lowest as i32);
        }
    }
}
