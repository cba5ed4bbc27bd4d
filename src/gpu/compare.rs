//! The host's side of `shaders/compare.wgsl`.

use std::cmp::Reverse;

use itertools::Itertools;

use super::commands::require_complete;
use super::kernel::{CellKind, Kernel};
use super::table::{Origin, Parameters, Tables, cut};
use super::{Gpu, Operand};
use crate::element::{DataType, Difference, Judge};
use crate::error::Result;
use crate::geometry::{CopyAxis, Region, Strided};

const SEEN: usize = 0;
const DIFFERING: usize = 1;
const START: usize = 2;
const RECORD_WORDS: usize = 10;

/// The axes of two boxes of one shape in the order of memory. No stride is negative.
fn memory_order(first: &Strided, second: &Strided) -> Vec<usize> {
    let key = |&axis: &usize| Reverse((first.shape[axis] == 1, first.strides[axis], second.strides[axis]));
    (0..first.shape.len()).sorted_by_key(key).collect()
}

impl Gpu {
    /// Where the boxes of each pair differ, or `None` if the device cannot vouch for both.
    pub fn compare(
        &self,
        data_type: DataType,
        any_nan: bool,
        pairs: &[[(Operand, Strided); 2]],
    ) -> Result<Vec<Option<Difference>>> {
        let (judge, cell_bytes) = (Judge::new(data_type, [], None)?, data_type.size());
        let kernel = Kernel::Compare { cells: CellKind::judged(&judge).with_any_markers() };
        let parameters = if any_nan { Parameters::judging(&judge) } else { Parameters::without_nan() };
        let orders = pairs.iter().map(|[(_, first), (_, second)]| memory_order(first, second)).collect_vec();
        let ((gathered, tables), results) = self.run(|commands| {
            let gathered = commands.gather(&pairs.iter().flatten().map(|(operand, _)| operand).collect_vec())?;
            let (mut tables, cells) = (Tables::new(commands), &gathered.cells);
            for (pair, ([(_, first), (_, second)], order)) in pairs.iter().zip(&orders).enumerate() {
                let along = |&axis: &usize| CopyAxis {
                    length: first.shape[axis] as usize,
                    from: first.strides[axis],
                    to: second.strides[axis],
                };
                // A scalar has no axis, and a piece needs one.
                let mut axes =
                    order.iter().map(along).pad_using(1, |_| CopyAxis { length: 1, from: 0, to: 0 }).collect_vec();
                let [from, to] = [(0, first), (1, second)]
                    .map(|(side, view)| view.offset + gathered.starts[2 * pair + side] / cell_bytes);
                let window = [cells.window_bytes as usize / cell_bytes; 2];
                cut(from, to, &mut axes, window, &mut |cut| {
                    tables.push(cut.windows, cut.piece, Origin::new(pair, &cut))
                });
            }
            let mut recorded = Vec::new();
            for ((first, second), table, parameters) in tables.finish(parameters) {
                let records = commands.zeros(u64::from(parameters.groups) * 4 * RECORD_WORDS as u64);
                commands.dispatch(
                    kernel,
                    &parameters,
                    &table.pieces,
                    &[&cells.windows[first], &cells.windows[second], &records],
                );
                recorded.push((table, commands.read(&records.buffer, 0, records.bytes)));
            }
            Ok((gathered, recorded))
        })?;

        let mut differences = vec![Difference::default(); pairs.len()];
        for (piece, origin, records) in
            tables.iter().flat_map(|(table, read)| table.records(results.words(*read), RECORD_WORDS))
        {
            let sum = |word: usize| records.clone().map(|record| u64::from(record[word])).sum::<u64>();
            require_complete(sum(SEEN), piece.items())?;
            if sum(DIFFERING) > 0 {
                let corners =
                    std::array::from_fn(|word| records.clone().map(|record| record[START + word]).max().unwrap_or(0));
                let (found, order) = (origin.bounds(corners), &orders[origin.owner]);
                let ranges =
                    order.iter().zip(found.ranges()).sorted_by_key(|(axis, _)| **axis).map(|(_, range)| range.clone());
                let part = Difference { cells: sum(DIFFERING), bounds: Some(Region::new(ranges)) };
                differences[origin.owner].merge(part, &vec![0; order.len()]);
            }
        }
        let sound = gathered.sound(&results);
        Ok(differences
            .into_iter()
            .zip(sound.chunks(2))
            .map(|(difference, sound)| (sound == [true; 2]).then_some(difference))
            .collect())
    }
}
