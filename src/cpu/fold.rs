//! Adding cells to the planes of a reduction. Its twin is `shaders/fold.wgsl`.
//!
//! A portion of a row goes through a few plain loops, each of which the compiler vectorises. All is inlined into one
//! function, so that `pulp` can compile it for each instruction set.

use std::ops::{BitAnd, BitOr, BitXor, Shl, Shr};

use itertools::izip;
use num_traits::{AsPrimitive, WrappingNeg};
use pulp::{Arch, Simd, WithSimd};

use crate::element::{Addition, Class, DataType, Judge, Planes, Scheme, Term};
use crate::geometry::{CopyAxis, Offsets, Transfer};

const PORTION: usize = 512;

/// What a cell's bits are widened to.
trait Lane:
    Copy
    + Default
    + PartialEq
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
    + Shl<u32, Output = Self>
    + Shr<u32, Output = Self>
    + From<bool>
    + WrappingNeg
    + AsPrimitive<u64>
{
    fn of(bits: u64) -> Self;
}

impl Lane for u32 {
    #[inline(always)]
    fn of(bits: u64) -> Self {
        bits as u32
    }
}

impl Lane for u64 {
    #[inline(always)]
    fn of(bits: u64) -> Self {
        bits
    }
}

/// Cells that lie at even steps, of which each `window` goes to one of `groups` places.
#[derive(Clone, Copy)]
struct Row {
    from: usize,
    from_stride: isize,
    to: usize,
    to_stride: usize,
    groups: usize,
    window: usize,
}

impl Row {
    fn cells(&self) -> usize {
        self.groups * self.window
    }
}

/// The rows of a fold, each of a portion at most. Those that go to the same places follow one another, while those are in the cache.
fn rows(fold: &Transfer) -> impl Iterator<Item = Row> {
    let single = CopyAxis { length: 1, from: 1, to: 1 };
    let mut outer = fold.steps.clone();
    let within = outer.pop_if(|step| step.to == 0);
    let follows =
        |step: &mut CopyAxis| within.is_none_or(|it| step.to != 0 && step.from == it.from * it.length as isize);
    let across = outer.pop_if(follows).unwrap_or(single);
    let from_stride = within.unwrap_or(across).from;
    let window = within.map_or(1, |step| step.length);
    let (repeats, places): (Vec<_>, Vec<_>) = outer.into_iter().partition(|step| step.to == 0);

    let whole = Row { from: 0, from_stride, to: 0, to_stride: across.to as usize, groups: across.length, window };
    let mut portions = Vec::new();
    let most_groups = (PORTION / window).max(1);
    for group in (0..whole.groups).step_by(most_groups) {
        for start in (0..window).step_by(PORTION) {
            portions.push(Row {
                from: ((group * window + start) as isize * from_stride) as usize,
                to: group * whole.to_stride,
                groups: most_groups.min(whole.groups - group),
                window: PORTION.min(window - start),
                ..whole
            });
        }
    }
    let repeats: Vec<usize> = Offsets::new(0, repeats.iter().map(|step| (step.length, step.from))).collect();
    let sources = Offsets::new(fold.from, places.iter().map(|step| (step.length, step.from)));
    let targets = Offsets::new(fold.to, places.iter().map(|step| (step.length, step.to)));
    let count = portions.len() * repeats.len();
    let each = sources.zip(targets).flat_map(move |starts| (0..count).map(move |number| (starts, number)));
    each.map(move |((from, to), number)| {
        let portion = portions[number / repeats.len()];
        Row { from: from + portion.from + repeats[number % repeats.len()], to: to + portion.to, ..portion }
    })
}

/// Adds one term for each cell of a row to its place, or keeps the greatest.
#[inline(always)]
fn gather(plane: &mut [i64], row: &Row, terms: impl Iterator<Item = i64>, held: &mut [i64; PORTION], term: Term) {
    if term.is_maximum() {
        gather_by(plane, row, terms, held, i64::max);
    } else {
        gather_by(plane, row, terms, held, i64::wrapping_add);
    }
}

#[inline(always)]
fn gather_by(
    plane: &mut [i64],
    row: &Row,
    terms: impl Iterator<Item = i64>,
    held: &mut [i64; PORTION],
    join: impl Fn(i64, i64) -> i64,
) {
    let places = &mut plane[row.to..];
    if (row.window, row.to_stride) == (1, 1) {
        for (place, term) in places.iter_mut().zip(terms) {
            *place = join(*place, term);
        }
        return;
    }
    for (place, term) in held.iter_mut().zip(terms) {
        *place = term;
    }
    let held = &held[..row.cells()];
    if (row.window, row.to_stride) == (2, 1) {
        for (place, &[first, second]) in places.iter_mut().zip(held.as_chunks().0) {
            *place = join(*place, join(first, second));
        }
        return;
    }
    for (group, window) in held.chunks_exact(row.window).enumerate() {
        let mut total = places[group * row.to_stride];
        for &term in window {
            total = join(total, term);
        }
        places[group * row.to_stride] = total;
    }
}

/// The cells of a row, taken apart.
struct Portion<L> {
    bits: [L; PORTION],
    /// All ones for a finite valid cell, and else zero.
    valid: [u32; PORTION],
    /// The low and the high word of each magnitude, which is zero unless the cell is valid.
    words: [[u32; PORTION]; 2],
    /// All ones for a negative cell.
    signs: [i32; PORTION],
    levels: [i32; PORTION],
    limbs: [u32; PORTION],
    terms: [i64; PORTION],
}

impl<L: Lane> Portion<L> {
    fn new() -> Self {
        Self {
            bits: [L::default(); PORTION],
            valid: [0; PORTION],
            words: [[0; PORTION]; 2],
            signs: [0; PORTION],
            levels: [0; PORTION],
            limbs: [0; PORTION],
            terms: [0; PORTION],
        }
    }

    /// False if no cell is valid.
    #[inline(always)]
    fn read<const N: usize>(&mut self, cells: &[[u8; N]], row: &Row, judge: &Judge) -> bool {
        let widened = |cell: &[u8; N]| {
            let mut bytes = [0; 8];
            bytes[..N].copy_from_slice(cell);
            L::of(u64::from_le_bytes(bytes))
        };
        let bits = &mut self.bits[..row.cells()];
        if row.from_stride == 1 {
            for (bits, cell) in bits.iter_mut().zip(&cells[row.from..][..row.cells()]) {
                *bits = widened(cell);
            }
        } else {
            for (position, bits) in bits.iter_mut().enumerate() {
                *bits = widened(&cells[row.from + position * row.from_stride as usize]);
            }
        }
        // No integer has a mask, so none equals this one.
        let mask = L::of(judge.data_type.nan_test().1 as u64);
        let not_finite = if mask == L::default() { L::from(true) } else { mask };
        for (valid, &bits) in self.valid.iter_mut().zip(&*bits) {
            *valid = if bits & mask == not_finite { 0 } else { u32::MAX };
        }
        for &marker in &judge.markers {
            let marker = L::of(marker as u64);
            for (valid, &bits) in self.valid.iter_mut().zip(&*bits) {
                *valid = if bits == marker { 0 } else { *valid };
            }
        }
        let mut any = 0;
        for &valid in &self.valid[..row.cells()] {
            any |= valid;
        }
        any != 0
    }

    /// Finds the magnitudes, and gives the least and the greatest level of those that are not zero.
    #[inline(always)]
    fn split<const N: usize>(&mut self, length: usize, data_type: DataType) -> (i32, i32) {
        let zero = L::default();
        let sign_bit = if data_type.class() == Class::Unsigned { zero } else { L::of(data_type.sign_bit() as u64) };
        let all_bits = L::of(data_type.all_bits() as u64);
        let is_float = data_type.class() == Class::Float;
        let mantissa_bits = data_type.float_form().map_or(0, |form| form.mantissa_bits);
        let mantissa_mask = L::of((1 << mantissa_bits) - 1);
        let exponent_mask = L::of(data_type.nan_test().1 as u64);

        let mut least = i32::MAX;
        let mut greatest = i32::MIN;
        let [lows, highs] = &mut self.words;
        for cell in 0..length.min(PORTION) {
            let bits = self.bits[cell];
            let is_negative = bits & sign_bit != zero;
            let field = ((bits & exponent_mask) >> mantissa_bits).as_() as i32;
            let of_float = bits & mantissa_mask | L::from(field != 0) << mantissa_bits;
            let of_integer = if is_negative { bits.wrapping_neg() & all_bits } else { bits };
            let magnitude = if is_float { of_float } else { of_integer };
            let magnitude = if self.valid[cell] == 0 { zero } else { magnitude };
            lows[cell] = magnitude.as_() as u32;
            if N == 8 {
                highs[cell] = (magnitude.as_() >> 32) as u32;
            }
            let level = (field - 1).max(0);
            self.signs[cell] = -i32::from(is_negative);
            self.levels[cell] = level;
            least = least.min(if magnitude == zero { i32::MAX } else { level });
            greatest = greatest.max(if magnitude == zero { i32::MIN } else { level });
        }
        (least, greatest)
    }

    #[inline(always)]
    fn add(&mut self, plane: &mut [i64], row: &Row, addition: &Addition) {
        let &Addition { power, limb, bias, span, .. } = addition;
        let length = row.cells();
        let mut limbs = &self.words[limb.first][..length];
        if let Some(second) = limb.second {
            for (own, &first, &second) in izip!(&mut self.limbs, limbs, &self.words[second]) {
                *own = ((u64::from(first) * u64::from(second)) >> (32 * limb.half)) as u32;
            }
            limbs = &self.limbs[..length];
        }
        let keeps_sign = if power == 1 { -1 } else { 0 };
        let terms = limbs.iter().zip(&self.levels).zip(&self.signs).map(
            #[inline(always)]
            |((&limb, &level), &sign)| {
                let shift = ((level << (power - 1)) + bias) as u32;
                let magnitude = (u64::from(if shift < span { limb } else { 0 }) << (shift & 63)) as i64;
                let sign = i64::from(sign & keeps_sign);
                (magnitude ^ sign) - sign
            },
        );
        gather_by(plane, row, terms, &mut self.terms, i64::wrapping_add);
    }

    #[inline(always)]
    fn keep_extremes(&mut self, plane: &mut [i64], row: &Row, term: Term, data_type: DataType) {
        let key_of = sort_keys::<L>(data_type);
        let flips = 1 << 63 ^ if term == Term::Least { data_type.all_bits() as u64 } else { 0 };
        let terms = self.bits[..row.cells()].iter().zip(&self.valid).map(
            #[inline(always)]
            |(&bits, &valid)| if valid == 0 { i64::MIN } else { (key_of(bits) ^ flips) as i64 },
        );
        gather_by(plane, row, terms, &mut self.terms, i64::max);
    }
}

/// As [`DataType::sort_key`].
#[inline(always)]
fn sort_keys<L: Lane>(data_type: DataType) -> impl Fn(L) -> u64 {
    let sign_bit = L::of(data_type.sign_bit() as u64);
    let of_others = if data_type.class() == Class::Unsigned { L::default() } else { sign_bit };
    let of_negatives = if data_type.class() == Class::Float { L::of(data_type.all_bits() as u64) } else { of_others };
    #[inline(always)]
    move |bits: L| (bits ^ if bits & sign_bit == L::default() { of_others } else { of_negatives }).as_()
}

/// What is done with the rows of some folds.
enum Work<'a> {
    Add(&'a Scheme, &'a mut Planes),
    ListKeys(&'a Judge, &'a mut KeyLists),
}

struct Pass<'a> {
    bytes: &'a [u8],
    folds: &'a [Transfer],
    work: Work<'a>,
}

impl WithSimd for Pass<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        let judge = match self.work {
            Work::Add(scheme, _) => &scheme.judge,
            Work::ListKeys(judge, _) => judge,
        };
        match judge.data_type.size() {
            1 => self.run::<1, u32>(),
            2 => self.run::<2, u32>(),
            4 => self.run::<4, u32>(),
            _ => self.run::<8, u64>(),
        }
    }
}

impl Pass<'_> {
    #[inline(always)]
    fn run<const N: usize, L: Lane>(mut self) {
        let cells = self.bytes.as_chunks::<N>().0;
        let mut portion = Portion::<L>::new();
        let mut additions = Vec::new();
        for row in self.folds.iter().flat_map(rows) {
            match &mut self.work {
                Work::Add(scheme, planes) => add_row(&mut portion, cells, &row, scheme, planes, &mut additions),
                Work::ListKeys(judge, lists) => list_row(&mut portion, cells, &row, judge, lists),
            }
        }
    }
}

#[inline(always)]
fn add_row<const N: usize, L: Lane>(
    portion: &mut Portion<L>,
    cells: &[[u8; N]],
    row: &Row,
    scheme: &Scheme,
    planes: &mut Planes,
    additions: &mut Vec<Addition>,
) {
    let data_type = scheme.judge.data_type;
    let has_valid = portion.read(cells, row, &scheme.judge);
    for &term in &scheme.terms {
        match term {
            Term::Seen => {
                let ones = std::iter::repeat_n(1, row.cells());
                gather_by(planes.plane(term), row, ones, &mut portion.terms, i64::wrapping_add);
            }
            _ if !has_valid => {}
            Term::Count => {
                let terms = portion.valid[..row.cells()].iter().map(|&valid| i64::from(valid & 1));
                gather_by(planes.plane(term), row, terms, &mut portion.terms, i64::wrapping_add);
            }
            _ => portion.keep_extremes(planes.plane(term), row, term, data_type),
        }
    }
    if !has_valid || scheme.powers == 0 {
        return;
    }
    let (least, greatest) = portion.split::<N>(row.cells(), data_type);
    if least <= greatest {
        scheme.additions(least..=greatest, additions);
        for addition in additions.iter() {
            portion.add(planes.plane(addition.term()), row, addition);
        }
    }
}

/// The sort keys of the finite valid cells of each group in a box.
#[derive(Default)]
pub(crate) struct KeyLists {
    keys: Vec<u64>,
    /// The room that each group has in `keys`.
    room: usize,
    lengths: Vec<usize>,
}

impl KeyLists {
    pub fn reset(&mut self, groups: usize, room: usize) {
        // An odd number of cache lines, so that the groups' ends do not compete for one place in the cache.
        self.room = if room < 64 { room } else { (room.div_ceil(8) | 1) * 8 };
        self.keys.resize(self.keys.len().max(groups * self.room), 0);
        self.lengths.clear();
        self.lengths.resize(groups, 0);
    }

    pub fn of_group(&mut self, group: usize) -> &mut [u64] {
        &mut self.keys[group * self.room..][..self.lengths[group]]
    }
}

#[inline(always)]
fn list_row<const N: usize, L: Lane>(
    portion: &mut Portion<L>,
    cells: &[[u8; N]],
    row: &Row,
    judge: &Judge,
    lists: &mut KeyLists,
) {
    if !portion.read(cells, row, judge) {
        return;
    }
    let key_of = sort_keys::<L>(judge.data_type);
    for position in 0..row.groups {
        let group = row.to + position * row.to_stride;
        let mut length = lists.lengths[group];
        for cell in position * row.window..(position + 1) * row.window {
            // A missing cell's key is written too, and then written over. That spares a branch.
            lists.keys[group * lists.room + length] = key_of(portion.bits[cell]);
            length += portion.valid[cell] as usize & 1;
        }
        lists.lengths[group] = length;
    }
}

/// No stride of the folds is negative, and the planes have room for their cells.
pub(crate) fn fold(bytes: &[u8], folds: &[Transfer], scheme: &Scheme, planes: &mut Planes) {
    Arch::new().dispatch(Pass { bytes, folds, work: Work::Add(scheme, planes) });
}

pub(crate) fn list_keys(bytes: &[u8], folds: &[Transfer], judge: &Judge, lists: &mut KeyLists) {
    Arch::new().dispatch(Pass { bytes, folds, work: Work::ListKeys(judge, lists) });
}

/// Like [`fold`], from the planes of another box.
pub(crate) fn fold_planes(source: &Planes, folds: &[Transfer], target: &mut Planes) {
    let mut held = [0; PORTION];
    for (&term, from) in &source.all {
        let plane = target.plane(term);
        for row in folds.iter().flat_map(rows) {
            let terms = &from[row.from..];
            match row.from_stride {
                1 => gather(plane, &row, terms[..row.cells()].iter().copied(), &mut held, term),
                stride => {
                    let terms = terms.iter().copied().step_by(stride as usize).take(row.cells());
                    gather(plane, &row, terms, &mut held, term);
                }
            }
        }
    }
}
