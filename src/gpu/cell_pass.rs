//! Passes that take a cell as an item, and know its place.

use std::cmp::Reverse;

use itertools::Itertools;

use super::commands::{Commands, Read, Results, require_complete};
use super::kernel::Kernel;
use super::memory::DeviceBytes;
use super::table::{Parameters, Table, Tables, cut};
use crate::element::Judge;
use crate::error::Result;
use crate::geometry::{CopyAxis, Strided};

/// A box of cells. If it has places, the kernel is told each cell's as the walk's output.
pub(super) struct Cells {
    pub view: Strided,
    pub places: Option<Strided>,
}

/// The walks of some boxes, each with the number of its box.
fn tables(commands: &Commands<'_>, memory: &DeviceBytes, boxes: &[Cells], judge: &Judge) -> Tables<usize> {
    let window_cells = [memory.window_bytes as usize / judge.data_type.size(), usize::MAX];
    let mut tables = Tables::with_large_records(commands);
    for (number, Cells { view, places }) in boxes.iter().enumerate() {
        let in_memory = |&axis: &usize| Reverse((view.shape[axis] == 1, view.strides[axis].abs()));
        let along = |axis: usize| CopyAxis {
            length: view.shape[axis] as usize,
            from: view.strides[axis].abs(),
            to: places.as_ref().map_or(0, |places| places.strides[axis]),
        };
        let mut axes = (0..view.shape.len()).sorted_by_key(in_memory).map(along).collect_vec();
        // A scalar has no axis, and a walk needs one.
        axes.resize(axes.len().max(1), CopyAxis { length: 1, from: 0, to: 0 });
        let first_place = places.as_ref().map_or(0, |places| places.offset);
        cut(view.rows().0.offset, first_place, &mut axes, window_cells, &mut |cut| {
            tables.push(cut.windows, cut.walk, number);
        });
    }
    tables
}

/// A recorded pass whose workgroups each write a record that starts with the cells seen.
pub(super) struct CellPass {
    tables: Vec<(Table<usize>, Read)>,
    record_words: usize,
}

impl CellPass {
    pub fn record(
        commands: &mut Commands<'_>,
        kernel: Kernel,
        record_words: usize,
        memory: &DeviceBytes,
        boxes: &[Cells],
        judge: &Judge,
    ) -> Self {
        let mut recorded = Vec::new();
        for ((window, _), table, parameters) in
            tables(commands, memory, boxes, judge).finish(Parameters::judging(judge))
        {
            let records = commands.zeros(u64::from(parameters.groups) * 4 * record_words as u64);
            commands.dispatch(kernel, &parameters, &table.walks, &[&memory.windows[window], &records]);
            recorded.push((table, commands.read(&records)));
        }
        Self { tables: recorded, record_words }
    }

    /// Shows `visit` the number of each walk's box, and the walk's records.
    pub fn visit(
        &self,
        results: &Results,
        mut visit: impl FnMut(usize, std::slice::ChunksExact<'_, u32>),
    ) -> Result<()> {
        for (table, read) in &self.tables {
            for (walk, &number, records) in table.records(results.words(*read), self.record_words) {
                require_complete(records.clone().map(|record| u64::from(record[0])).sum(), walk.items())?;
                visit(number, records);
            }
        }
        Ok(())
    }
}
