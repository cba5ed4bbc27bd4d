//! Comparing physical values within a tolerance on the CPU. Its twin is `shaders/compare/values.wgsl`.

use itertools::izip;

use super::compare::Side;
use super::copy::copy;
use super::moments::moments;
use super::portions::vectorised;
use super::reduce::reduce;
use crate::element::{DataType, Difference, Errors, Gap, Judge, Measures, Physical, Tolerance};
use crate::geometry::{Region, Strided, Transfer, slabs};

/// Few enough that every pass over a slab finds it in the second-level cache.
const SLAB_CELLS: u64 = 8 << 10;

/// One side of a slab, in C order.
#[derive(Default)]
struct Operand {
    cells: Vec<u8>,
    values: Vec<f64>,
}

/// The gaps of a slab, in C order.
#[derive(Default)]
struct Gaps {
    errors: Vec<f64>,
    differing: Vec<u8>,
}

pub(super) fn compare_values(tolerance: &Tolerance, sides: [Side<'_>; 2]) -> Difference {
    let mut operands = [Operand::default(), Operand::default()];
    let mut gaps = Gaps::default();
    let mut difference = Difference::default();
    for slab in slabs(&sides[0].1.shape, SLAB_CELLS) {
        for (operand, side, physical) in izip!(&mut operands, sides, &tolerance.sides) {
            operand.gather(side, &slab, physical);
        }
        gaps.find(tolerance, &operands, slab.cells() as usize);
        difference.merge(gaps.summarise(&slab.shape()), &slab.start());
    }
    difference
}

impl Operand {
    fn gather(&mut self, (bytes, view): Side<'_>, slab: &Region, physical: &Physical) {
        let dense = Strided::dense(&slab.shape());
        let cell_bytes = physical.judge.data_type.size();
        self.cells.resize(dense.cells() * cell_bytes, 0);
        copy(cell_bytes, bytes, &[Transfer::between(&view.window(slab), &dense)], &mut self.cells);
        if physical.is_plain() {
            self.values.resize(dense.cells(), 0.0);
            let converted = physical.conversion().apply(&self.cells, bytemuck::cast_slice_mut(&mut self.values));
            debug_assert!(converted.is_ok(), "scaling refuses no cell");
        }
    }
}

impl Gaps {
    fn find(&mut self, tolerance: &Tolerance, [first, second]: &[Operand; 2], cells: usize) {
        self.errors.resize(cells, 0.0);
        self.differing.resize(cells, 0);
        if tolerance.sides.iter().all(Physical::is_plain) {
            let gaps = first.values.iter().zip(&second.values).map(|(&first, &second)| tolerance.gap(first, second));
            vectorised(
                #[inline(always)]
                || self.store(gaps),
            );
        } else {
            let [first, second] = [first, second].map(|side| side.cells.chunks_exact(side.cells.len() / cells));
            let pairs = first.map(DataType::bits_in).zip(second.map(DataType::bits_in));
            self.store(pairs.map(|(first, second)| tolerance.gap_of_cells(first, second)));
        }
    }

    #[inline(always)]
    fn store(&mut self, gaps: impl Iterator<Item = Gap>) {
        for ((error, differs), gap) in self.errors.iter_mut().zip(&mut self.differing).zip(gaps) {
            *error = gap.error;
            *differs = gap.differs.into();
        }
    }

    fn summarise(&self, shape: &[u64]) -> Difference {
        let view = Strided::dense(shape);
        let flags = Judge::with_markers(DataType::UInt8, vec![0]);
        let differing = reduce(&self.differing, &view, &flags, Measures { count: true, ..Measures::BOUNDS });

        let floats = Judge::with_markers(DataType::Float64, Vec::new());
        let bytes = bytemuck::cast_slice(&self.errors);
        let measured = reduce(bytes, &view, &floats, Measures { bounds: false, ..Measures::STATS });
        let greatest = measured.extremes.map_or(0, |(_, key)| DataType::Float64.bits_of_key(key) as u64);
        let is_one_sided = |(error, &differs): (&f64, &u8)| u64::from(error.is_nan() & (differs != 0));
        let count_one_sided = || self.errors.iter().zip(&self.differing).map(is_one_sided).sum();
        let errors = Errors {
            missing_on_one_side: if differing.has_data { count_one_sided() } else { 0 },
            valid_on_both: measured.valid,
            greatest,
            moments: if greatest > 0 { moments(bytes, &view, &floats) } else { Default::default() },
        };
        Difference { cells: differing.valid, bounds: differing.bounds, errors }
    }
}
