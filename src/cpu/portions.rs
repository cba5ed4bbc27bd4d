//! The cells of a view as unsigned words, a portion at a time, for passes to which their order does not matter.

use num_traits::{AsPrimitive, PrimInt, WrappingNeg, WrappingSub};

use crate::element::Bits;
use crate::geometry::{Offsets, Strided};

/// Few enough that every pass over a portion finds it in the first-level cache.
const PORTION_CELLS: usize = 2048;

/// `u32` for cells of up to four bytes, and `u64` for those of eight.
pub(super) trait Word: PrimInt + WrappingNeg + WrappingSub + AsPrimitive<u64> {
    const BITS: u32;
    /// Twice as many bits.
    type Wide: PrimInt + From<u64> + AsPrimitive<u128>;

    fn of(bits: u64) -> Self;

    #[inline(always)]
    fn of_bits(bits: Bits) -> Self {
        Self::of(bits as u64)
    }

    /// All ones or all zeros, as a vector comparison gives.
    #[inline(always)]
    fn mask(is_set: bool) -> Self {
        if is_set { Self::max_value() } else { Self::zero() }
    }
}

impl Word for u32 {
    const BITS: u32 = 32;
    type Wide = u64;

    #[inline(always)]
    fn of(bits: u64) -> Self {
        bits as Self
    }
}

impl Word for u64 {
    const BITS: u32 = 64;
    type Wide = u128;

    #[inline(always)]
    fn of(bits: u64) -> Self {
        bits
    }
}

/// Runs a pass with the widest vectors that the processor has. All that it calls must be inlined.
///
/// The bound matters: a closure that could be called twice would run behind a shim, with the narrowest.
pub(super) fn vectorised<R>(pass: impl FnOnce() -> R) -> R {
    pulp::Arch::new().dispatch(pass)
}

pub(super) struct Portions<'a, W> {
    bytes: &'a [u8],
    cell_bytes: usize,
    run_bytes: usize,
    starts: Offsets,
    /// What is left of the current run.
    rest: &'a [u8],
    words: Vec<W>,
}

impl<'a, W: Word> Portions<'a, W> {
    pub fn new(bytes: &'a [u8], view: &Strided, cell_bytes: usize) -> Self {
        let (run_cells, starts) = view.rows().0.runs();
        let words = vec![W::zero(); view.cells().min(PORTION_CELLS)];
        Self { bytes, cell_bytes, run_bytes: run_cells * cell_bytes, starts, rest: &[], words }
    }

    /// A copy with `change` made to each word, which the caller may change further.
    #[inline(always)]
    pub fn next_portion(&mut self, change: impl Fn(W) -> W + Copy) -> Option<&mut [W]> {
        let mut filled = 0;
        while filled < self.words.len() {
            if self.rest.is_empty() {
                let Some(start) = self.starts.next() else { break };
                self.rest = &self.bytes[start * self.cell_bytes..][..self.run_bytes];
            }
            let words = &mut self.words[filled..];
            let count = match self.cell_bytes {
                1 => widen::<W, 1>(self.rest, words, change),
                2 => widen::<W, 2>(self.rest, words, change),
                4 => widen::<W, 4>(self.rest, words, change),
                _ => widen::<W, 8>(self.rest, words, change),
            };
            self.rest = &self.rest[count * self.cell_bytes..];
            filled += count;
        }
        (filled > 0).then(|| &mut self.words[..filled])
    }
}

/// Returns how many cells there was room for.
#[inline(always)]
fn widen<W: Word, const BYTES: usize>(cells: &[u8], words: &mut [W], change: impl Fn(W) -> W) -> usize {
    let (cells, _) = cells.as_chunks::<BYTES>();
    for (word, cell) in words.iter_mut().zip(cells) {
        let mut bytes = [0; 8];
        bytes[..BYTES].copy_from_slice(cell);
        *word = change(W::of(u64::from_le_bytes(bytes)));
    }
    cells.len().min(words.len())
}

#[inline(always)]
pub(super) fn replace<W: Word>(words: &mut [W], old: W, new: W) {
    // Hidden from the compiler, which would else use masked stores. Those are very slow on AMD's processors.
    let difference = std::hint::black_box(old ^ new);
    for word in words {
        *word = *word ^ (W::mask(*word == old) & difference);
    }
}
