//! The host's side of `shaders/count.wgsl`.

use bytemuck::{Pod, Zeroable};

use super::commands::{Commands, Read, Results, require_complete};
use super::kernel::{CellKind, Kernel};
use super::memory::DeviceBytes;
use super::table::{Parameters, Tables};
use super::vector_pass::{add_rows, longest_rows};
use crate::element::{Bins, Counting, Judge, Stretch};
use crate::error::Result;
use crate::geometry::Strided;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct StretchRow {
    start: [u32; 2],
    first_bin: u32,
    shift_and_most: u32,
}

fn key_words(key: u64) -> [u32; 2] {
    [(key >> 32) as u32, key as u32]
}

/// The shader's bins count from one.
fn rows(bins: &Bins) -> Vec<StretchRow> {
    let row = |&Stretch { start, shift, first_bin, last_bin }| StretchRow {
        start: key_words(start - bins.stretches[0].start),
        first_bin: first_bin + 1,
        shift_and_most: shift + 64 * (last_bin - first_bin),
    };
    bins.stretches.iter().map(row).collect()
}

/// The words of the shader's `Guide`.
fn guide(Counting { bins, guide, guide_shift, .. }: &Counting) -> Vec<u32> {
    let first = bins.stretches[0].start;
    let mut words = [&key_words(first)[..], &key_words(bins.last_key - first), &[*guide_shift]].concat();
    for (run, &stretch) in guide.iter().enumerate() {
        let reaches_others = guide.get(run + 1).is_some_and(|&next| next != stretch);
        words.push(2 * stretch + u32::from(reaches_others));
    }
    words.resize(words.len().next_multiple_of(2), 0);
    words
}

pub(super) fn kernel(judge: &Judge) -> Kernel {
    Kernel::Count { cells: CellKind::judged(judge) }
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
        views: &[Strided],
        judge: &Judge,
        counting: &Counting,
    ) -> Self {
        let cell_bytes = judge.data_type.size();
        let mut tables = Tables::of_summed_vectors(commands, cell_bytes);
        for (owner, view) in views.iter().enumerate() {
            add_rows(&mut tables, memory, cell_bytes, owner, &longest_rows(view));
        }
        let guide = commands.table(bytemuck::cast_slice(&guide(counting)));
        let stretches = commands.table(bytemuck::cast_slice(&rows(&counting.bins)));
        let mut reads = Vec::new();
        for ((window, _), table, parameters) in tables.finish(Parameters::judging(judge)) {
            let counts = commands.zeros(4 * (1 + counting.bins.count() as u64));
            let others = [&guide, &stretches, &counts];
            commands.dispatch_vectors(kernel(judge), parameters, &table, &memory.windows[window], &others);
            reads.push(commands.read(&counts));
        }
        Self { reads, cells: views.iter().map(|view| view.cells() as u64).sum() }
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
