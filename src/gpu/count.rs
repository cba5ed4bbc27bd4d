//! The host's side of `shaders/count.wgsl`.

use bytemuck::{Pod, Zeroable};

use super::cell_pass::{Cells, tables};
use super::commands::{Commands, Read, Results, require_complete};
use super::kernel::{CellKind, Kernel};
use super::memory::DeviceBytes;
use super::table::Parameters;
use crate::element::{Bins, Counting, Judge, Stretch};
use crate::error::Result;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct StretchRow {
    start: [u32; 2],
    shift: u32,
    first_bin: u32,
    last_bin: u32,
    padding: u32,
}

/// The shader's bins count from one. Its bin 0 takes the keys before and after them.
fn rows(bins: &Bins) -> Vec<StretchRow> {
    let uncounted = |start: u64| StretchRow { start: [(start >> 32) as u32, start as u32], ..StretchRow::zeroed() };
    let mut rows = vec![uncounted(0)];
    for &Stretch { start, shift, first_bin, last_bin } in &bins.stretches {
        rows.push(StretchRow { shift, first_bin: first_bin + 1, last_bin: last_bin + 1, ..uncounted(start) });
    }
    rows.extend(bins.last_key.checked_add(1).map(uncounted));
    rows
}

pub(super) fn kernel(judge: &Judge) -> Kernel {
    Kernel::Count { cells: CellKind::judged(judge).with_any_markers() }
}

/// Recorded counting. Each dispatch has bins of its own, which its cells are too few to overflow.
pub(super) struct Counts {
    reads: Vec<Read>,
    cells: u64,
}

impl Counts {
    pub fn record(
        commands: &mut Commands<'_>,
        memory: &DeviceBytes,
        boxes: &[Cells],
        judge: &Judge,
        bins: &Bins,
    ) -> Self {
        let stretches = commands.table(bytemuck::cast_slice(&rows(bins)));
        let mut reads = Vec::new();
        for ((window, _), table, parameters) in
            tables(commands, memory, boxes, judge).finish(Parameters::judging(judge))
        {
            let counts = commands.zeros(4 * (1 + bins.count() as u64));
            commands.dispatch(
                kernel(judge),
                &parameters,
                &table.walks,
                &[&memory.windows[window], &stretches, &counts],
            );
            reads.push(commands.read(&counts));
        }
        Self { reads, cells: boxes.iter().map(|cells| cells.view.cells() as u64).sum() }
    }

    pub fn require_complete(&self, results: &Results) -> Result<()> {
        let counts = self.reads.iter().flat_map(|&read| results.words(read));
        require_complete(counts.map(|&count| u64::from(count)).sum(), self.cells)
    }

    pub fn add_to(&self, counting: &Counting, results: &Results) {
        counting.with_counts(|totals| {
            for &read in &self.reads {
                for (total, &count) in totals.iter_mut().zip(&results.words(read)[1..]) {
                    *total += u64::from(count);
                }
            }
        });
    }
}
