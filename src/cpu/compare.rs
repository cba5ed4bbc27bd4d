//! Comparing cells by their bits on the CPU. Its twin is `shaders/compare/bits.wgsl`.

use std::cmp::Reverse;

use itertools::Itertools;

use super::nearness::compare_values;
use crate::element::{DataType, Difference, Equality, Sameness};
use crate::geometry::{Offsets, Region, Strided, hull, unravel};

/// Cells, and where a box lies in them. No stride is negative.
pub(super) type Side<'a> = (&'a [u8], &'a Strided);

/// Where two boxes of one shape differ.
pub(crate) fn compare(sameness: &Sameness, first: Side<'_>, second: Side<'_>) -> Difference {
    match sameness {
        Sameness::Bits(equality) => compare_bits(equality, first, second),
        Sameness::Within(tolerance) => compare_values(tolerance, [first, second]),
    }
}

fn compare_bits(equality: &Equality, first: Side<'_>, second: Side<'_>) -> Difference {
    let compare = match equality.data_type.size() {
        1 => compare_cells::<1>,
        2 => compare_cells::<2>,
        4 => compare_cells::<4>,
        8 => compare_cells::<8>,
        _ => compare_cells::<16>,
    };
    compare(equality, first, second)
}

fn compare_cells<const N: usize>(equality: &Equality, (a, first): Side<'_>, (b, second): Side<'_>) -> Difference {
    let a = a.as_chunks::<N>().0;
    let b = b.as_chunks::<N>().0;
    let shape = &first.shape;
    // In the order of memory, as far as both sides have one.
    let axes = (0..shape.len()).filter(|&axis| shape[axis] > 1);
    let mut outer = axes.sorted_by_key(|&axis| Reverse((first.strides[axis], second.strides[axis]))).collect_vec();
    let inner = outer.pop();
    let (length, a_stride, b_stride) = inner
        .map_or((1, 1, 1), |axis| (shape[axis] as usize, first.strides[axis] as usize, second.strides[axis] as usize));
    let starts = |view: &Strided| {
        Offsets::new(view.offset, outer.iter().map(|&axis| (shape[axis] as usize, view.strides[axis])))
    };
    let outer_shape = outer.iter().map(|&axis| shape[axis]).collect_vec();

    // Without early exit, so that it is vectorised.
    let repeats = |row: &[[u8; N]], cell: [u8; N]| row.iter().fold(true, |all, other| all & (*other == cell));
    let holds = |row: &[[u8; N]], cell: [u8; N]| row.iter().fold(false, |any, other| any | (*other == cell));
    let one_sided: Vec<[u8; N]> =
        equality.one_sided.iter().map(|bits| std::array::from_fn(|byte| bits.to_le_bytes()[byte])).collect();
    let mut difference = Difference::default();
    for (row, (from_a, from_b)) in starts(first).zip(starts(second)).enumerate() {
        let is_same = match (a_stride, b_stride) {
            (1, 1) => a[from_a..][..length] == b[from_b..][..length],
            (1, 0) => repeats(&a[from_a..][..length], b[from_b]),
            (0, 1) => repeats(&b[from_b..][..length], a[from_a]),
            _ => false,
        };
        let own_cells = || &a[from_a..][..if a_stride == 0 { 1 } else { length }];
        let is_same = is_same && !one_sided.iter().any(|&marker| holds(own_cells(), marker));
        let differs = |&column: &usize| {
            let a = &a[from_a + column * a_stride];
            let b = &b[from_b + column * b_stride];
            (a != b || !one_sided.is_empty()) && !equality.holds(DataType::bits_in(a), DataType::bits_in(b))
        };
        let Some(start) = (if is_same { None } else { (0..length).find(differs) }) else { continue };
        let end = (start..length).rfind(differs).unwrap_or(start) + 1;
        difference.cells += (start..end).filter(differs).count() as u64;
        let mut ranges = vec![0..1; shape.len()];
        for (&axis, position) in outer.iter().zip(unravel(row as u64, &outer_shape)) {
            ranges[axis] = position..position + 1;
        }
        if let Some(axis) = inner {
            ranges[axis] = start as u64..end as u64;
        }
        difference.bounds = hull(difference.bounds, Some(Region::new(ranges)));
    }
    difference
}
