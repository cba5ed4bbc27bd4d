//! The digest of a box of cells on the CPU. Its twin is `shaders/digest.wgsl`.
//!
//! The cells of a row are multiplied by the keys of their columns, in vectors, and its sum by the key of the row.

use itertools::Itertools;

use super::portions::{Word, vectorised};
use crate::element::{BoxKeys, Class, Digest, Digesting};
use crate::geometry::{Offsets, Strided};

/// Few enough that every pass finds their keys in the first-level cache.
const PORTION_CELLS: usize = 1024;
/// Shorter rows are joined where they follow one another.
const SHORT_ROW: usize = 256;
const LOW_HALF: u64 = 0xffff_ffff;

/// Of each step of a view, or without an axis of all of it. `keys` are those of the view.
pub(super) fn digests(
    bytes: &[u8],
    view: &Strided,
    axis: Option<usize>,
    keys: &BoxKeys,
    digesting: &Digesting,
) -> Vec<Digest> {
    let rows = Rows::new(view, keys);
    let digest = match digesting.judge.data_type.size() {
        1 => Rows::digest::<1>,
        2 => Rows::digest::<2>,
        4 => Rows::digest::<4>,
        8 => Rows::digest::<8>,
        _ => Rows::digest::<16>,
    };
    view.steps(axis).map(|step| digest(&rows, bytes, step.offset, digesting) - keys.if_absent).collect()
}

/// One step, in the order of memory.
struct Rows {
    /// The length and the stride of each axis that is not along a row.
    outer: Vec<(usize, isize)>,
    row_keys: Vec<Digest>,
    column_keys: Vec<Digest>,
    column_stride: isize,
}

/// The keys of two axes as those of one.
fn joined(outer: &[Digest], inner: &[Digest]) -> Vec<Digest> {
    outer.iter().flat_map(|&first| inner.iter().map(move |&second| first * second)).collect()
}

impl Rows {
    fn new(view: &Strided, keys: &BoxKeys) -> Self {
        let in_memory = |&axis: &usize| (keys.axes[axis].len() == 1, view.strides[axis].unsigned_abs());
        let mut fastest_first = (0..view.shape.len()).sorted_by_key(in_memory);
        let mut rows =
            Self { outer: Vec::new(), row_keys: vec![Digest::ONE], column_keys: vec![Digest::ONE], column_stride: 1 };
        if let Some(axis) = fastest_first.next() {
            rows.column_keys = keys.axes[axis].clone();
            rows.column_stride = view.strides[axis];
        }
        for axis in fastest_first {
            let own = &keys.axes[axis];
            let columns = rows.column_keys.len();
            let follows = view.strides[axis] == rows.column_stride * columns as isize;
            let is_worth_it = columns < SHORT_ROW && columns * own.len() <= 4 * PORTION_CELLS;
            if rows.outer.is_empty() && follows && is_worth_it {
                rows.column_keys = joined(own, &rows.column_keys);
            } else {
                rows.outer.insert(0, (own.len(), view.strides[axis]));
                rows.row_keys = joined(own, &rows.row_keys);
            }
        }
        rows
    }

    fn digest<const BYTES: usize>(&self, bytes: &[u8], offset: usize, digesting: &Digesting) -> Digest {
        let (cells, _) = bytes.as_chunks::<BYTES>();
        let mut kernel = Kernel::<BYTES>::new(digesting, self.column_keys.len().min(PORTION_CELLS));
        let mut gathered = Vec::new();
        vectorised(
            #[inline(always)]
            || {
                for (start, &row_key) in Offsets::new(offset, self.outer.iter().copied()).zip(&self.row_keys) {
                    for (number, keys) in self.column_keys.chunks(PORTION_CELLS).enumerate() {
                        let place = |column: usize| start.wrapping_add_signed(column as isize * self.column_stride);
                        let first = number * PORTION_CELLS;
                        if self.column_stride == 1 {
                            kernel.add(&cells[place(first)..][..keys.len()], keys, row_key);
                        } else {
                            gathered.clear();
                            gathered.extend((first..first + keys.len()).map(|column| cells[place(column)]));
                            kernel.add(&gathered, keys, row_key);
                        }
                    }
                }
                kernel.sums.iter().zip(&digesting.word_keys).map(|(&sum, &key)| sum * key).sum()
            },
        )
    }
}

struct Kernel<const BYTES: usize> {
    markers: Vec<[u8; BYTES]>,
    nan_mask: i64,
    nans_above: i64,
    is_complex: bool,
    /// Those of a portion, with zero for a missing cell.
    valid_keys: Vec<u64>,
    /// One for each word of a cell.
    sums: [Digest; 4],
}

/// Up to `LENGTH` bytes of a cell as a number.
#[inline(always)]
fn number_at<const LENGTH: usize>(cell: &[u8], start: usize) -> u64 {
    let length = LENGTH.min(cell.len() - start);
    let mut bytes = [0; 8];
    bytes[..length].copy_from_slice(&cell[start..start + length]);
    u64::from_le_bytes(bytes)
}

impl<const BYTES: usize> Kernel<BYTES> {
    fn new(Digesting { judge, .. }: &Digesting, most_cells: usize) -> Self {
        let (nan_mask, nans_above) = judge.data_type.nan_test();
        Self {
            markers: judge.markers.iter().map(|bits| std::array::from_fn(|byte| bits.to_le_bytes()[byte])).collect(),
            nan_mask: nan_mask as i64,
            nans_above: nans_above as i64,
            is_complex: judge.data_type.class() == Class::Complex,
            valid_keys: vec![0; most_cells],
            sums: [Digest::ZERO; 4],
        }
    }

    #[inline(always)]
    fn add(&mut self, cells: &[[u8; BYTES]], keys: &[Digest], row_key: Digest) {
        let Self { nan_mask, nans_above, .. } = *self;
        let is_number = |bits: u64| bits as i64 & nan_mask <= nans_above;
        let valid_keys = &mut self.valid_keys[..cells.len()];
        for ((valid_key, key), cell) in valid_keys.iter_mut().zip(keys).zip(cells) {
            *valid_key = key.number() & u64::mask(is_number(number_at::<8>(cell, 0)));
        }
        if self.is_complex {
            for (valid_key, cell) in valid_keys.iter_mut().zip(cells) {
                *valid_key &= u64::mask(is_number(number_at::<8>(cell, BYTES / 2)));
            }
        }
        for &marker in &self.markers {
            // Hidden from the compiler, which would else use masked stores. Those are very slow on AMD's processors.
            let all_bits = std::hint::black_box(u64::MAX);
            for (valid_key, &cell) in valid_keys.iter_mut().zip(cells) {
                *valid_key &= !(u64::mask(cell == marker) & all_bits);
            }
        }
        self.sums[0] += weighted_sum::<BYTES, 0>(cells, valid_keys) * row_key;
        if BYTES >= 8 {
            self.sums[1] += weighted_sum::<BYTES, 1>(cells, valid_keys) * row_key;
        }
        if BYTES == 16 {
            self.sums[2] += weighted_sum::<BYTES, 2>(cells, valid_keys) * row_key;
            self.sums[3] += weighted_sum::<BYTES, 3>(cells, valid_keys) * row_key;
        }
    }
}

/// A sum of 64-bit numbers, in two of 64 bits that need no carry.
#[derive(Default)]
struct LongSum {
    wrapped: u64,
    high_halves: u64,
}

impl LongSum {
    #[inline(always)]
    fn add(&mut self, number: u64) {
        self.wrapped = self.wrapped.wrapping_add(number);
        self.high_halves = self.high_halves.wrapping_add(number >> 32);
    }

    #[inline(always)]
    fn total(&self) -> u128 {
        let low_halves = self.wrapped.wrapping_sub(self.high_halves << 32);
        (u128::from(self.high_halves) << 32) + u128::from(low_halves)
    }
}

/// Of one word of each cell, plus one, times its key. Vectors multiply 32 bits by 32, so a key goes in halves.
#[inline(always)]
fn weighted_sum<const BYTES: usize, const WORD: usize>(cells: &[[u8; BYTES]], keys: &[u64]) -> Digest {
    let mut low = LongSum::default();
    let mut high = LongSum::default();
    for (cell, &key) in cells.iter().zip(keys) {
        let word = number_at::<4>(cell, (4 * WORD).min(BYTES));
        low.add((word * (key & LOW_HALF)).wrapping_add(key & LOW_HALF));
        high.add((word * (key >> 32)).wrapping_add(key >> 32));
    }
    Digest::of(low.total() + (high.total() << 32))
}
