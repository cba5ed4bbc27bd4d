//! Blosc's byte shuffle: plane j holds byte j of every element. The twin of `unshuffle` is `shaders/unshuffle.wgsl`.

use pulp::{Arch, Simd, WithSimd};

/// Bytes after the last whole element stay as they are.
pub(crate) fn shuffle(width: usize, cells: &[u8], planes: &mut [u8]) {
    Arch::new().dispatch(Transpose::<true> { width, source: cells, target: planes });
}

pub(crate) fn unshuffle(width: usize, planes: &[u8], cells: &mut [u8]) {
    Arch::new().dispatch(Transpose::<false> { width, source: planes, target: cells });
}

struct Transpose<'a, const TO_PLANES: bool> {
    width: usize,
    source: &'a [u8],
    target: &'a mut [u8],
}

impl<const TO_PLANES: bool> WithSimd for Transpose<'_, TO_PLANES> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        let Self { width, source, target } = self;
        let elements = source.len() / width;
        let (source, tail) = source.split_at(elements * width);
        let (target, target_tail) = target.split_at_mut(elements * width);
        target_tail.copy_from_slice(tail);
        match width {
            1 => target.copy_from_slice(source),
            2 => fixed::<2, TO_PLANES>(source, target),
            4 => fixed::<4, TO_PLANES>(source, target),
            8 => fixed::<8, TO_PLANES>(source, target),
            _ => {
                for (element, plane) in itertools::iproduct!(0..elements, 0..width) {
                    let in_cells = element * width + plane;
                    let in_planes = plane * elements + element;
                    if TO_PLANES { target[in_planes] = source[in_cells] } else { target[in_cells] = source[in_planes] }
                }
            }
        }
    }
}

/// Works on whole elements as integers, which compilers turn into vector packing and widening.
#[inline(always)]
fn fixed<const WIDTH: usize, const TO_PLANES: bool>(source: &[u8], target: &mut [u8]) {
    let elements = source.len() / WIDTH;
    if TO_PLANES {
        for plane in 0..WIDTH {
            for (byte, cell) in target[plane * elements..][..elements].iter_mut().zip(source.as_chunks::<WIDTH>().0) {
                *byte = if WIDTH <= 4 {
                    (u32::from_le_bytes(std::array::from_fn(|n| if n < WIDTH { cell[n] } else { 0 })) >> (8 * plane))
                        as u8
                } else {
                    cell[plane]
                };
            }
        }
    } else {
        let planes: [&[u8]; WIDTH] = std::array::from_fn(|plane| &source[plane * elements..][..elements]);
        for (element, cell) in target.as_chunks_mut::<WIDTH>().0[..elements].iter_mut().enumerate() {
            let mut word = 0;
            for (number, plane) in planes.iter().enumerate() {
                word |= u64::from(plane[element]) << (8 * number);
            }
            cell.copy_from_slice(&word.to_le_bytes()[..WIDTH]);
        }
    }
}
