//! A digest of cells and their places on the CPU. Its twin is `shaders/digest.wgsl`.

use crate::element::{Bits, DataType, Digest, Judge};
use crate::geometry::{Offsets, Strided};

const SEEDS: [u32; 2] = [0x243f_6a88, 0xb7e1_5162];

/// One to one, and each bit of the result depends on every bit.
#[inline(always)]
fn mix(mut state: u32) -> u32 {
    state = (state ^ state >> 16).wrapping_mul(0x85eb_ca6b);
    state = (state ^ state >> 13).wrapping_mul(0xc2b2_ae35);
    state ^ state >> 16
}

/// As a shader has a cell: its words from the most significant on, aligned to the left.
#[inline(always)]
fn hash<const BYTES: usize>(place: u32, cell: Option<Bits>) -> u32 {
    let Some(bits) = cell else { return place };
    let aligned = bits << (128 - 8 * BYTES);
    let mut state = place;
    for word in 0..BYTES.div_ceil(4) {
        state = mix(state ^ (aligned >> (96 - 32 * word)) as u32);
    }
    state
}

/// `places` says where in its step each cell of `view` is. A cell that reads as an absent chunk's adds nothing.
pub(super) fn digest(bytes: &[u8], view: &Strided, places: &Strided, judge: &Judge) -> Digest {
    match judge.data_type.size() {
        1 => digest_cells::<1>(bytes, view, places, judge),
        2 => digest_cells::<2>(bytes, view, places, judge),
        4 => digest_cells::<4>(bytes, view, places, judge),
        8 => digest_cells::<8>(bytes, view, places, judge),
        _ => digest_cells::<16>(bytes, view, places, judge),
    }
}

fn digest_cells<const BYTES: usize>(bytes: &[u8], view: &Strided, places: &Strided, judge: &Judge) -> Digest {
    let (cells, _) = bytes.as_chunks::<BYTES>();
    let (nan_mask, nan_above) = judge.data_type.nan_test();
    let part_bits = 8 * judge.data_type.part().size();
    let if_valid = |bits: Bits| {
        let is_nan = bits & nan_mask > nan_above || (bits >> part_bits) & nan_mask > nan_above;
        (!is_nan && !judge.markers.contains(&bits)).then_some(bits)
    };
    let absent = if_valid(judge.absent_value());

    // Rows along the axis that lies closest in memory.
    let long_axes = (0..view.shape.len()).filter(|&axis| view.shape[axis] > 1);
    let inner = long_axes.min_by_key(|&axis| view.strides[axis].unsigned_abs()).unwrap_or(0);
    let row_starts = |of: &Strided| {
        let outer = (0..of.shape.len()).filter(|&axis| axis != inner);
        Offsets::new(of.offset, outer.map(|axis| (of.shape[axis] as usize, of.strides[axis])))
    };
    let mut digest = Digest::default();
    for (start, first_place) in row_starts(view).zip(row_starts(places)) {
        for along in 0..view.shape[inner] as isize {
            let cell = if_valid(DataType::bits_in(&cells[start.wrapping_add_signed(along * view.strides[inner])]));
            if cell != absent {
                let place = first_place.wrapping_add_signed(along * places.strides[inner]) as u32;
                let seeded = SEEDS.map(|seed| mix(place.wrapping_add(seed)));
                digest.merge(Digest(seeded.map(|it| hash::<BYTES>(it, cell).wrapping_sub(hash::<BYTES>(it, absent)))));
            }
        }
    }
    digest
}
