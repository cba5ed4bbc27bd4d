//! The host's side of `shaders/compare.wgsl`.

use std::cmp::Reverse;

use itertools::Itertools;

use super::commands::{Commands, Read, Results, require_complete};
use super::feeder::{Placed, Task};
use super::kernel::{CellKind, Kernel};
use super::memory::DeviceBytes;
use super::table::{Origin, Parameters, Table, Tables, cut};
use crate::element::{Difference, Equality, Judge};
use crate::error::Result;
use crate::geometry::{CopyAxis, Region, Strided};
use crate::limits;

const SEEN: usize = 0;
const DIFFERING: usize = 1;
const START: usize = 2;
const RECORD_WORDS: usize = 10;

/// Finding where the two inputs of an order differ. They have one shape, and no stride is negative.
pub(crate) struct Compare {
    pub equality: Equality,
    /// Its markers are the one-sided ones.
    judge: Judge,
}

/// Recorded comparisons, waiting for their records.
pub(crate) struct Comparisons {
    tables: Vec<(Table<Origin>, Read)>,
    /// For each pair, its axes in the order of memory.
    orders: Vec<Vec<usize>>,
}

impl Compare {
    pub fn new(equality: &Equality) -> Result<Self> {
        let markers = equality.one_sided.clone();
        limits::MARKERS.check(markers.len() as u64)?;
        Ok(Self { judge: Judge { markers, ..Judge::new(equality.data_type, [], None)? }, equality: equality.clone() })
    }

    fn kernel(&self) -> Kernel {
        Kernel::Compare { cells: CellKind::judged(&self.judge).with_any_markers() }
    }
}

fn memory_order(first: &Strided, second: &Strided) -> Vec<usize> {
    let key = |&axis: &usize| Reverse((first.shape[axis] == 1, first.strides[axis], second.strides[axis]));
    (0..first.shape.len()).sorted_by_key(key).collect()
}

fn axes_in(order: &[usize], first: &Strided, second: &Strided) -> Vec<CopyAxis> {
    let mut axes = Vec::new();
    for &axis in order {
        axes.push(CopyAxis { length: first.shape[axis] as usize, from: first.strides[axis], to: second.strides[axis] });
    }
    // A scalar has no axis, and a walk needs one.
    if axes.is_empty() {
        axes.push(CopyAxis { length: 1, from: 0, to: 0 });
    }
    axes
}

impl Task for Compare {
    type Detail = ();
    type Recorded = Comparisons;
    type Answer = Difference;

    fn cell_bytes(&self) -> usize {
        self.judge.data_type.size()
    }

    fn kernels(&self) -> Vec<Kernel> {
        vec![self.kernel()]
    }

    fn record(&self, commands: &mut Commands<'_>, cells: &DeviceBytes, pairs: &[Placed<'_, ()>]) -> Comparisons {
        let window_cells = [cells.window_bytes as usize / self.cell_bytes(); 2];
        let mut recorded = Comparisons { tables: Vec::new(), orders: Vec::new() };
        let mut tables = Tables::new(commands);
        for (number, Placed { views, .. }) in pairs.iter().enumerate() {
            let order = memory_order(&views[0], &views[1]);
            let mut axes = axes_in(&order, &views[0], &views[1]);
            cut(views[0].offset, views[1].offset, &mut axes, window_cells, &mut |cut| {
                tables.push(cut.windows, cut.walk, Origin::new(number, &cut));
            });
            recorded.orders.push(order);
        }
        let judging = Parameters::judging(&self.judge);
        let template = if self.equality.any_nan { judging } else { judging.ignoring_nan() };
        for ((first, second), table, parameters) in tables.finish(template) {
            let records = commands.zeros(u64::from(parameters.groups) * 4 * RECORD_WORDS as u64);
            let bindings = [&cells.windows[first], &cells.windows[second], &records];
            commands.dispatch(self.kernel(), &parameters, &table.walks, &bindings);
            recorded.tables.push((table, commands.read(&records)));
        }
        recorded
    }

    fn answers(&self, recorded: Comparisons, results: &Results) -> Result<Vec<Difference>> {
        let mut differences = vec![Difference::default(); recorded.orders.len()];
        for (table, read) in &recorded.tables {
            for (walk, origin, records) in table.records(results.words(*read), RECORD_WORDS) {
                let column = |word: usize| records.clone().map(move |record| record[word]);
                require_complete(column(SEEN).map(u64::from).sum(), walk.items())?;
                let cells = column(DIFFERING).map(u64::from).sum();
                if cells == 0 {
                    continue;
                }
                let corners = std::array::from_fn(|word| column(START + word).max().unwrap_or(0));
                let order = &recorded.orders[origin.owner];
                let mut ranges = vec![0..0; order.len()];
                for (&axis, range) in order.iter().zip(origin.bounds(corners).ranges()) {
                    ranges[axis] = range.clone();
                }
                let part = Difference { cells, bounds: Some(Region::new(ranges)) };
                differences[origin.owner].merge(part, &vec![0; order.len()]);
            }
        }
        Ok(differences)
    }
}
