//! The host's side of `shaders/compare/values.wgsl`.

use std::slice::ChunksExact;

use bytemuck::{Pod, Zeroable};

use super::moments;
use crate::element::{Class, DataType, Errors, Physical, Tolerance};
use crate::limits;

const ONE_SIDED: usize = 0;
const VALID_ON_BOTH: usize = 1;
const GREATEST: usize = 2;
pub(super) const RECORD_WORDS: usize = 4;
/// The type whose moments are taken.
pub(super) const ERROR_TYPE: DataType = DataType::Float64;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SideRow {
    cell_bytes: u32,
    exponent_bits: u32,
    is_signed: u32,
    is_packed: u32,
    scale: f64,
    offset: f64,
    marker_count: u32,
    padding: u32,
    markers: [u64; limits::MARKERS.max as usize],
}

impl SideRow {
    fn new(side: &Physical) -> Self {
        let data_type = side.judge.data_type;
        let mut row = Self {
            cell_bytes: data_type.size() as u32,
            exponent_bits: moments::exponent_bits(data_type).into(),
            is_signed: (data_type.class() != Class::Unsigned).into(),
            is_packed: side.is_packed().into(),
            scale: side.scale,
            offset: side.offset,
            marker_count: side.judge.markers.len() as u32,
            ..Self::zeroed()
        };
        for (slot, &marker) in row.markers.iter_mut().zip(&side.judge.markers) {
            *slot = marker as u64;
        }
        row
    }
}

/// Whether the shader gives what the host does. There, infinity times a scale of zero is missing.
pub(super) fn can_compare(tolerance: &Tolerance) -> bool {
    tolerance.sides.iter().all(|side| side.is_plain() && side.scale != 0.0)
}

/// The shader's `Tolerance`.
pub(super) fn table(tolerance: &Tolerance) -> Vec<u8> {
    let sides = tolerance.sides.each_ref().map(SideRow::new);
    [bytemuck::bytes_of(&[tolerance.absolute, tolerance.relative]), bytemuck::bytes_of(&sides)].concat()
}

pub(super) fn errors(records: ChunksExact<'_, u32>, moment_records: ChunksExact<'_, u32>) -> Errors {
    let mut errors = Errors::default();
    for record in records {
        errors.missing_on_one_side += u64::from(record[ONE_SIDED]);
        errors.valid_on_both += u64::from(record[VALID_ON_BOTH]);
        errors.greatest = errors.greatest.max(u64::from(record[GREATEST]) | u64::from(record[GREATEST + 1]) << 32);
    }
    moments::add_records(&mut errors.moments, moment_records, ERROR_TYPE);
    errors
}

#[cfg(feature = "cli")]
#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::cpu;
    use crate::element::{Judge, Sameness};
    use crate::geometry::Strided;
    use crate::gpu::{Compare, Feeder, Input, Order};

    /// With runs of equal bits, which make ties and long carries, and often an exponent at either end.
    fn awkward(rng: &mut fastrand::Rng) -> u64 {
        let mantissa = (rng.u64(..) << rng.u32(..53)).wrapping_sub(rng.u64(..2)) % (1 << 52);
        let exponents = [rng.u64(..3), rng.u64(2044..2048), rng.u64(990..1060), rng.u64(..2047)];
        (rng.u64(..2) << 63) | (exponents[rng.usize(..4)] << 52) | mantissa
    }

    /// The moments are exact, so they show one wrong bit of one error.
    #[test]
    fn the_shaders_float64_rounds_as_the_hosts_does() {
        const CELLS: usize = 3000;
        let Some(gpu) = crate::tests::new_device().map(Arc::new) else { return };
        let mut rng = fastrand::Rng::with_seed(0);
        for round in 0..30 {
            let mut finite = || std::iter::repeat_with(|| f64::from_bits(awkward(&mut rng))).find(|it| it.is_normal());
            let [scale, offset] = [[1.0, 0.0], [finite().unwrap(), 0.0], [0.1, finite().unwrap()]][round % 3];
            let side = Physical { judge: Judge::with_markers(ERROR_TYPE, Vec::new()), scale, offset };
            let tolerance = Tolerance { absolute: 1e-310, relative: 1e-12, sides: [side.clone(), side] };
            let sameness = Sameness::Within(tolerance);

            let first: Vec<u64> = (0..CELLS).map(|_| awkward(&mut rng)).collect();
            let near = |&bits: &u64| if rng.bool() { bits ^ (rng.u64(..) >> rng.u32(..64)) } else { awkward(&mut rng) };
            let second: Vec<u64> = first.iter().map(near).collect();
            let sides = [&first, &second].map(|cells| bytemuck::cast_slice::<u64, u8>(cells));
            let view = Strided::dense(&[CELLS as u64]);
            let inputs = sides.map(|bytes| Input::Cells { bytes: bytes.into(), view: view.clone() }).into();
            let task = Arc::new(Compare::new(&sameness).unwrap());
            let found = Feeder::answer(&gpu, Order { task, inputs, detail: (), tag: () }).unwrap();
            assert!(found == Some(cpu::compare(&sameness, (sides[0], &view), (sides[1], &view))), "round {round}");
        }
    }
}
