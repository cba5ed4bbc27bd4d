//! Exact sums of floats whose exponents lie far apart: one bucket for each sign and exponent, and one step for each cell.

use num_traits::{AsPrimitive, One, Zero};

use super::band::Band;
use crate::cpu::portions::Word;
use crate::element::FloatForm;

/// A bucket holds up to 2^17 cells.
const ROOM_BITS: usize = 17;
/// So many zeros in a row are passed over at once.
const BLOCK_CELLS: usize = 8;

/// Sums of the fractions, which lack the leading one.
#[derive(Clone, Copy)]
struct Bucket<Wide> {
    /// The number of cells is kept above the sum, which saves an addition.
    count_and_sum: Wide,
    squares: Wide,
}

pub(super) struct Buckets<W: Word> {
    form: FloatForm,
    /// By the bits above the fraction. Empty until it is needed.
    buckets: Vec<Bucket<W::Wide>>,
    cells: usize,
}

impl<W: Word> Buckets<W> {
    pub fn new(form: FloatForm) -> Self {
        Self { form, buckets: Vec::new(), cells: 0 }
    }

    pub fn has_room_for(&self, cells: usize) -> bool {
        self.cells + cells <= 1 << ROOM_BITS
    }

    /// Every word is finite.
    #[inline(always)]
    pub fn add(&mut self, words: &[W]) {
        let empty = Bucket { count_and_sum: W::Wide::zero(), squares: W::Wide::zero() };
        self.buckets.resize(2 << self.form.exponent_bits, empty);
        self.cells += words.len();
        let fraction_bits = self.form.mantissa_bits as usize;
        let fraction_mask = (W::one() << fraction_bits) - W::one();
        let one_cell = W::Wide::one() << (fraction_bits + ROOM_BITS);
        let buckets = &mut self.buckets[..];
        let mut add = |word: W| {
            let fraction = W::Wide::from((word & fraction_mask).as_());
            let bucket = &mut buckets[(word >> fraction_bits).as_() as usize];
            bucket.count_and_sum = bucket.count_and_sum + (one_cell | fraction);
            bucket.squares = bucket.squares + fraction * fraction;
        };
        let (blocks, rest) = words.as_chunks::<BLOCK_CELLS>();
        for block in blocks {
            if block.iter().fold(W::zero(), |bits, &word| bits | word) != W::zero() {
                block.iter().copied().for_each(&mut add);
            }
        }
        rest.iter().copied().for_each(add);
    }

    /// Empties the buckets. Each comes as its level, and the sums of its mantissas.
    pub fn drain(&mut self) -> impl Iterator<Item = (u32, Band)> {
        self.cells = 0;
        let FloatForm { mantissa_bits, exponent_bits, .. } = self.form;
        let count_shift = mantissa_bits as usize + ROOM_BITS;
        let filled = self.buckets.drain(..).zip(0u32..).filter(|(bucket, _)| !bucket.count_and_sum.is_zero());
        filled.map(move |(bucket, bits)| {
            let exponent = bits % (1 << exponent_bits);
            let leading_one = u128::from(exponent > 0) << mantissa_bits;
            let count: u128 = (bucket.count_and_sum >> count_shift).as_();
            let fractions = bucket.count_and_sum.as_() - (count << count_shift);
            let sum = (fractions + count * leading_one) as i128;
            let squares = bucket.squares.as_() + (2 * fractions + count * leading_one) * leading_one;
            (exponent.saturating_sub(1), Band::of(if bits == exponent { sum } else { -sum }, squares))
        })
    }
}
