//! The reduction on the CPU. Its twin is `shaders/reduce.wgsl`.
//!
//! Cells are signed words, since that is what AVX2 compares. The loops are written once, without branches,
//! and compiled for each instruction set that `pulp` can choose at run time. That only reaches code
//! inlined into `with_simd`, hence the `inline(always)` throughout.

use std::ops::Range;

use bytemuck::{Pod, pod_read_unaligned};
use num_traits::{AsPrimitive, PrimInt};
use pulp::{Arch, Simd, WithSimd};

use crate::element::{Bits, Class, Judge, Measures, Steps, Summary};
use crate::geometry::{Region, Strided, unravel};

/// Searches test this much between two branches.
const SEARCH_BYTES: usize = 512;
/// Every pass over a piece after the first finds it in the first-level cache.
const PIECE_BYTES: usize = 16 << 10;

/// Summarises the cells of `view`, which has at least one.
pub(crate) fn reduce(bytes: &[u8], view: &Strided, judge: &Judge, measures: Measures) -> Summary {
    let Some(axis) = measures.steps else { return reduce_rows(bytes, view, judge, measures) };
    let mut summary = if view.strides[axis].abs() == 1 && view.shape[axis] > 1 {
        let mut summary = reduce_rows(bytes, view, judge, measures);
        if view.strides[axis] < 0
            && let Some(steps) = &mut summary.steps
        {
            steps.each.reverse();
        }
        summary
    } else {
        reduce_each_step(bytes, view, judge, measures, axis)
    };
    summary.steps.take_if(|_| !summary.has_data);
    summary
}

/// For steps that are whole rows. The twin of this and of [`Columns`] is `shaders/reduce_steps.wgsl`.
fn reduce_each_step(bytes: &[u8], view: &Strided, judge: &Judge, measures: Measures, axis: usize) -> Summary {
    let mut whole = Summary::NOTHING;
    let mut each = Vec::new();
    let mut ranges = Region::whole(&view.shape).ranges().to_vec();
    for position in 0..view.shape[axis] {
        ranges[axis] = position..position + 1;
        let step = Region::new(ranges.iter().cloned());
        let summary = reduce_rows(bytes, &view.window(&step), judge, Measures { steps: None, ..measures });
        each.push(measures.step(summary.valid.max(summary.has_data.into()), summary.extremes));
        whole.merge(summary.shifted(&step.start()));
    }
    Summary { steps: Some(Box::new(Steps::new(axis, 0, each))), ..whole }
}

/// If steps are measured, they are the columns of the rows in memory.
fn reduce_rows(bytes: &[u8], view: &Strided, judge: &Judge, measures: Measures) -> Summary {
    let (rows, reorder) = view.rows();
    let input = Input { bytes, rows: &rows, judge, measures };
    let summary = match (judge.data_type.size(), judge.data_type.class()) {
        (1, _) => input.reduce::<i8, false>(),
        (2, _) => input.reduce::<i16, false>(),
        (4, _) => input.reduce::<i32, false>(),
        (8, Class::Complex) => input.reduce::<i64, true>(),
        (8, _) => input.reduce::<i64, false>(),
        _ => input.reduce::<i128, true>(),
    };
    summary.reframed(|bounds| reorder.restore(bounds))
}

trait Word: PrimInt + Pod + AsPrimitive<i64> {
    const BYTES: usize = size_of::<Self>();

    #[inline(always)]
    fn of(bits: Bits) -> Self {
        pod_read_unaligned(&bits.to_le_bytes()[..Self::BYTES])
    }

    /// All ones or all zeros, as a vector comparison gives.
    #[inline(always)]
    fn mask(set: bool) -> Self {
        if set { !Self::zero() } else { Self::zero() }
    }
}

impl<W: PrimInt + Pod + AsPrimitive<i64>> Word for W {}

#[derive(Clone, Copy)]
struct Input<'a> {
    bytes: &'a [u8],
    rows: &'a Strided,
    judge: &'a Judge,
    measures: Measures,
}

impl Input<'_> {
    fn reduce<W: Word, const COMPLEX: bool>(self) -> Summary {
        let markers: Vec<W> = self.judge.markers.iter().map(|&bits| W::of(bits)).collect();
        // A length known to the compiler keeps the usual cases in registers.
        match markers[..] {
            [] => self.dispatch::<W, _, COMPLEX>([]),
            [first] => self.dispatch::<W, _, COMPLEX>([first, first]),
            [first, second] => self.dispatch::<W, _, COMPLEX>([first, second]),
            _ => self.dispatch::<W, _, COMPLEX>(markers),
        }
    }

    fn dispatch<W: Word, M: AsRef<[W]>, const COMPLEX: bool>(self, markers: M) -> Summary {
        let data_type = self.judge.data_type;
        let (mask, above) = data_type.nan_test();
        let upper_part = if COMPLEX { 4 * W::BYTES } else { 0 };
        let (flip, flip_negative) = match data_type.class() {
            Class::Unsigned => (data_type.sign_bit(), 0),
            Class::Float => (0, mask),
            _ => (0, 0),
        };
        Arch::new().dispatch(Kernel::<W, M, COMPLEX> {
            input: self,
            markers,
            nan_tests: [0, upper_part].map(|shift| (W::of(mask << shift), W::of(above << shift))),
            flip: W::of(flip),
            flip_negative: W::of(flip_negative),
        })
    }
}

struct Kernel<'a, W, M, const COMPLEX: bool> {
    input: Input<'a>,
    markers: M,
    nan_tests: [(W, W); 2],
    /// Turn a cell into a signed word that sorts as its value does.
    flip: W,
    flip_negative: W,
}

impl<W: Word, M: AsRef<[W]>, const COMPLEX: bool> WithSimd for Kernel<'_, W, M, COMPLEX> {
    type Output = Summary;

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) -> Summary {
        let Input { bytes, rows, judge, measures } = self.input;
        let mut summary = Summary { all_fill: judge.fill.is_some(), ..Summary::NOTHING };
        let outer_shape = &rows.shape[..rows.shape.len() - 1];
        let row_cells = rows.shape[rows.shape.len() - 1];
        let row_bytes = row_cells as usize * W::BYTES;
        let (run_cells, runs) = rows.runs();
        let piece_bytes = match measures {
            Measures::FLAGS => usize::MAX,
            _ => row_bytes * (PIECE_BYTES / row_bytes).max(1),
        };

        let mut bounds = Bounds { outer: vec![0..0; outer_shape.len()], columns: 0..0 };
        let mut least = W::max_value();
        let mut greatest = W::min_value();
        let mut columns = Columns::<W>::new(if measures.steps.is_some() { row_cells as usize } else { 0 });
        let mut done_bytes = 0;
        for start in runs {
            for piece in bytes[start * W::BYTES..][..run_cells * W::BYTES].chunks(piece_bytes) {
                let has_data = self.survey(piece, &mut summary);
                summary.has_data |= has_data;
                if measures == Measures::FLAGS && summary.has_data && !summary.all_fill {
                    return summary;
                }
                if has_data && measures.needs_every_cell() {
                    let (valid, low, high) = self.tally(piece);
                    least = least.min(low);
                    greatest = greatest.max(high);
                    summary.valid += if measures.count { valid } else { 0 };
                }
                if has_data && measures.bounds {
                    let mut index = unravel((done_bytes / row_bytes) as u64, outer_shape);
                    for row in piece.chunks_exact(row_bytes) {
                        self.widen(&mut bounds, row, &index);
                        advance(&mut index, outer_shape);
                    }
                }
                if has_data && measures.steps.is_some() {
                    for row in piece.chunks_exact(row_bytes) {
                        self.tally_columns(row, &mut columns);
                    }
                }
                done_bytes += piece.len();
            }
        }
        if summary.has_data && measures.bounds {
            summary.bounds = Some(Region::new(bounds.outer.into_iter().chain([bounds.columns])));
        }
        let unsigned = |key: W| (key.as_() as u64).wrapping_add(judge.data_type.sign_bit() as u64);
        let keys = |least, greatest| (!COMPLEX).then(|| (unsigned(least), unsigned(greatest)));
        if summary.has_data && measures.extremes {
            summary.extremes = keys(least, greatest);
        }
        if let Some(axis) = measures.steps {
            let steps = itertools::izip!(columns.valid, columns.least, columns.greatest);
            let each = steps.map(|(valid, least, greatest)| measures.step(valid, keys(least, greatest))).collect();
            summary.steps = Some(Box::new(Steps::new(axis, 0, each)));
        }
        summary
    }
}

/// The count and the extreme keys so far, for each column.
struct Columns<W> {
    valid: Vec<u64>,
    least: Vec<W>,
    greatest: Vec<W>,
}

impl<W: Word> Columns<W> {
    fn new(count: usize) -> Self {
        Self { valid: vec![0; count], least: vec![W::max_value(); count], greatest: vec![W::min_value(); count] }
    }
}

/// The box so far. Its ranges are empty until a valid cell is found.
struct Bounds {
    outer: Vec<Range<u64>>,
    columns: Range<u64>,
}

impl<W: Word, M: AsRef<[W]>, const COMPLEX: bool> Kernel<'_, W, M, COMPLEX> {
    #[inline(always)]
    fn is_nan(&self, cell: W) -> bool {
        let [lower, upper] = self.nan_tests;
        (cell & lower.0 > lower.1) | (COMPLEX && cell & upper.0 > upper.1)
    }

    #[inline(always)]
    fn is_valid(&self, cell: W) -> bool {
        let mut missing = self.is_nan(cell);
        for &marker in self.markers.as_ref() {
            missing |= cell == marker;
        }
        !missing
    }

    /// Whether `cells` has a valid one. Each test goes on where the last one failed, so this is one pass at most.
    #[inline(always)]
    fn survey(&self, mut cells: &[u8], summary: &mut Summary) -> bool {
        if summary.all_fill {
            let fill = W::of(self.input.judge.absent_value());
            let other = first(
                cells,
                #[inline(always)]
                |cell: W| cell != fill,
            );
            summary.all_fill = other.is_none();
            if other != Some(0) {
                summary.all_nan &= self.is_nan(fill);
                if self.is_valid(fill) {
                    return true;
                }
            }
            cells = other.map_or(&[], |position| &cells[position * W::BYTES..]);
        }
        if summary.all_nan {
            let number = first(
                cells,
                #[inline(always)]
                |cell| !self.is_nan(cell),
            );
            summary.all_nan = number.is_none();
            cells = number.map_or(&[], |position| &cells[position * W::BYTES..]);
        }
        first(
            cells,
            #[inline(always)]
            |cell| self.is_valid(cell),
        )
        .is_some()
    }

    /// The count of valid cells, and their least and greatest key.
    #[inline(always)]
    fn tally(&self, cells: &[u8]) -> (u64, W, W) {
        let mut valid = 0;
        let mut least = W::max_value();
        let mut greatest = W::min_value();
        for piece in cells.chunks(PIECE_BYTES) {
            // A count as wide as the cells needs no repacking of vectors. A piece's fits in 16 bits.
            let mut narrow_count = 0u16;
            let mut count = W::zero();
            for cell in piece.chunks_exact(W::BYTES) {
                let cell: W = pod_read_unaligned(cell);

                let is_valid = self.is_valid(cell);
                if W::BYTES == 1 {
                    narrow_count += u16::from(is_valid)
                } else {
                    count = count - W::mask(is_valid)
                }
                (least, greatest) = self.widen_keys(cell, is_valid, least, greatest);
            }
            valid += u64::from(narrow_count) + count.as_() as u64;
        }
        (valid, least, greatest)
    }

    #[inline(always)]
    fn widen_keys(&self, cell: W, is_valid: bool, least: W, greatest: W) -> (W, W) {
        let key = cell ^ self.flip ^ (W::mask(cell < W::zero()) & self.flip_negative);
        // Clamping, where choosing between two values would keep the compiler from vectorising.
        let missing = W::mask(!is_valid);
        (least.min(key.max(missing ^ W::min_value())), greatest.max(key.min(missing ^ W::max_value())))
    }

    #[inline(always)]
    fn tally_columns(&self, row: &[u8], Columns { valid, least, greatest }: &mut Columns<W>) {
        for (cell, ((valid, least), greatest)) in
            row.chunks_exact(W::BYTES).zip(valid.iter_mut().zip(least).zip(greatest))
        {
            let cell: W = pod_read_unaligned(cell);
            let is_valid = self.is_valid(cell);
            *valid += u64::from(is_valid);
            (*least, *greatest) = self.widen_keys(cell, is_valid, *least, *greatest);
        }
    }

    /// Takes in one row, reading only the cells that could move the box.
    #[inline(always)]
    fn widen(&self, bounds: &mut Bounds, row: &[u8], index: &[u64]) {
        let inside = !bounds.columns.is_empty() && bounds.outer.iter().zip(index).all(|(range, n)| range.contains(n));
        let searched = if inside { &row[..bounds.columns.start as usize * W::BYTES] } else { row };
        match first(
            searched,
            #[inline(always)]
            |cell| self.is_valid(cell),
        ) {
            Some(column) => {
                include(&mut bounds.columns, column as u64);
                for (range, &position) in bounds.outer.iter_mut().zip(index) {
                    include(range, position);
                }
            }
            None if inside => {}
            None => return,
        }
        let beyond = &row[bounds.columns.end as usize * W::BYTES..];
        if let Some(position) = last(
            beyond,
            #[inline(always)]
            |cell| self.is_valid(cell),
        ) {
            bounds.columns.end += position as u64 + 1;
        }
    }
}

#[inline(always)]
fn include(range: &mut Range<u64>, position: u64) {
    *range =
        if range.is_empty() { position..position + 1 } else { range.start.min(position)..range.end.max(position + 1) };
}

#[inline(always)]
fn advance(index: &mut [u64], shape: &[u64]) {
    for (position, &length) in index.iter_mut().zip(shape).rev() {
        *position += 1;
        if *position < length {
            return;
        }
        *position = 0;
    }
}

#[inline(always)]
fn any<W: Word>(cells: &[u8], test: &impl Fn(W) -> bool) -> bool {
    // A plain bool: with a mask of words, compilers leave the test for markers scalar.
    let mut found = false;
    for cell in cells.chunks_exact(W::BYTES) {
        found |= test(pod_read_unaligned(cell));
    }
    found
}

#[inline(always)]
fn first<W: Word>(cells: &[u8], test: impl Fn(W) -> bool) -> Option<usize> {
    let (blocks, rest) = cells.as_chunks::<SEARCH_BYTES>();
    let mut skipped = 0;
    while skipped < blocks.len() && !any(&blocks[skipped], &test) {
        skipped += 1;
    }
    if skipped == blocks.len() && !any(rest, &test) {
        return None;
    }
    let start = skipped * SEARCH_BYTES;
    let position = cells[start..].chunks_exact(W::BYTES).position(|cell| test(pod_read_unaligned(cell)))?;
    Some(start / W::BYTES + position)
}

#[inline(always)]
fn last<W: Word>(cells: &[u8], test: impl Fn(W) -> bool) -> Option<usize> {
    let (rest, blocks) = cells.as_rchunks::<SEARCH_BYTES>();
    let mut left = blocks.len();
    while left > 0 && !any(&blocks[left - 1], &test) {
        left -= 1;
    }
    if left == 0 && !any(rest, &test) {
        return None;
    }
    cells[..rest.len() + left * SEARCH_BYTES].chunks_exact(W::BYTES).rposition(|cell| test(pod_read_unaligned(cell)))
}
