//! The host's side of `shaders/reduce_steps.wgsl`.

use std::cmp::Reverse;

use itertools::Itertools;

use super::commands::{Commands, Read, Results, require_complete};
use super::kernel::{CellKind, Kernel};
use super::memory::DeviceBytes;
use super::table::{Parameters, Tables, cut, extremes};
use crate::element::{Class, Judge, Measures, Steps};
use crate::error::Result;
use crate::geometry::{CopyAxis, Strided};

const SEEN: usize = 0;
const VALID: usize = 1;
const LEAST: usize = 2;
const GREATEST: usize = 4;
pub(super) const STEP_RECORD_BYTES: usize = 24;
/// Every workgroup size is a multiple of it, so an invocation stays in one column of a strip this wide.
const STRIP_CELLS: usize = 16;

/// A recorded reduction of steps, waiting for its records.
pub(super) struct StepReduction {
    records: Vec<Read>,
    views: Vec<Strided>,
    measures: Measures,
    axis: usize,
    dispatches: u64,
}

/// The boxes that take the cells of a view to the records of its steps, each with its start on either side.
fn boxes(view: &Strided, axis: usize) -> Vec<(usize, usize, Vec<CopyAxis>)> {
    let along = |own: usize| CopyAxis {
        length: view.shape[own] as usize,
        from: view.strides[own].abs(),
        to: (own == axis).into(),
    };
    let mut axes =
        (0..view.shape.len()).map(along).sorted_by_key(|it| Reverse((it.length == 1, it.from))).collect_vec();
    let from = view.rows().0.offset;
    let last = axes.len() - 1;
    let row = axes[last];
    let strips = row.length / STRIP_CELLS;
    if row.to == 0 || strips == 0 || view.cells() / row.length < 64 {
        return vec![(from, 0, axes)];
    }
    let done = strips * STRIP_CELLS;
    let mut rest = axes.clone();
    rest[last].length = row.length - done;
    axes[last].length = STRIP_CELLS;
    axes.insert(0, CopyAxis { length: strips, from: row.from * STRIP_CELLS as isize, to: STRIP_CELLS as isize });
    let rest = (done < row.length).then(|| (from + done * row.from as usize, done, rest));
    [(from, 0, axes)].into_iter().chain(rest).collect()
}

impl Commands<'_> {
    pub(super) fn reduce_steps(
        &mut self,
        memory: &DeviceBytes,
        views: &[Strided],
        judge: &Judge,
        measures: Measures,
        axis: usize,
    ) -> StepReduction {
        let window = [judge.data_type.size(), STEP_RECORD_BYTES].map(|bytes| memory.window_bytes as usize / bytes);
        let mut tables = Tables::new(self);
        let mut steps = 0;
        for view in views {
            for (from, to, mut axes) in boxes(view, axis) {
                cut(from, steps + to, &mut axes, window, &mut |cut| tables.push(cut.windows, cut.walk, ()));
            }
            steps += view.shape[axis] as usize;
        }
        let lengths = (0..steps).step_by(window[1]).map(|start| window[1].min(steps - start) * STEP_RECORD_BYTES);
        let records = lengths.map(|bytes| self.zeros(bytes as u64)).collect_vec();
        let has_low_words =
            measures.extremes && judge.data_type.size() == 8 && judge.data_type.class() != Class::Complex;
        let rounds = if has_low_words { &[false, true][..] } else { &[false] };
        let tables = tables.finish(Parameters::judging(judge)).collect_vec();
        for (&low_words, ((input, output), table, parameters)) in rounds.iter().cartesian_product(&tables) {
            let kernel = Kernel::ReduceSteps { cells: CellKind::judged(judge).with_any_markers(), low_words };
            self.dispatch(kernel, parameters, &table.walks, &[&memory.windows[*input], &records[*output]]);
        }
        let records = records.iter().map(|window| self.read(window)).collect();
        StepReduction { records, views: views.to_vec(), measures, axis, dispatches: rounds.len() as u64 }
    }
}

impl StepReduction {
    /// Those of each view, in their order.
    pub fn steps(self, results: &Results, judge: &Judge) -> Result<Vec<Steps>> {
        let Self { measures, axis, dispatches, .. } = self;
        let mut records = self.records.iter().flat_map(|&read| results.words(read).chunks_exact(STEP_RECORD_BYTES / 4));
        let steps_of = |view: &Strided| {
            let step = |record: &[u32]| {
                require_complete(record[SEEN].into(), dispatches * view.cells() as u64 / view.shape[axis])?;
                let keys = [LEAST, GREATEST].map(|word| u64::from(record[word]) << 32 | u64::from(record[word + 1]));
                Ok(measures.step(record[VALID].into(), extremes(keys, judge)))
            };
            let mut each: Vec<_> = records.by_ref().take(view.shape[axis] as usize).map(step).collect::<Result<_>>()?;
            if view.strides[axis] < 0 {
                each.reverse();
            }
            Ok(Steps::new(axis, 0, each))
        };
        self.views.iter().map(steps_of).collect()
    }
}
