//! The host's side of `shaders/reduce.wgsl`.

use super::commands::{Read, Results, require_complete};
use super::device::Purpose;
use super::kernel::{CellKind, Kernel};
use super::table::{Job, Table, Tables, cut};
use super::{Commands, Gpu, Memory};
use crate::element::{Class, Depth, Judge, Summary};
use crate::error::Result;
use crate::geometry::{Region, Reorder, Step, Strided, Transfer};

const HAS_DATA: u32 = 1;
const NOT_ALL_FILL: u32 = 2;
const NOT_ALL_NAN: u32 = 4;
const FLAG_BITS: u32 = 3;
const VALID: usize = 2;
const LEAST: usize = 4;
const GREATEST: usize = 6;
const START: usize = 8;
const END: usize = 12;
const RECORD_WORDS: usize = 16;

/// Where a piece lies in the view that it was cut from.
struct Origin {
    view: usize,
    start: Vec<u64>,
    axes: [Option<usize>; 4],
}

/// A recorded reduction, waiting for its records.
pub(super) struct Reduction {
    tables: Vec<(Table<Origin>, Job, Read)>,
    reorders: Vec<Reorder>,
    depth: Depth,
}

fn record_words(depth: Depth) -> usize {
    if depth > Depth::Emptiness { RECORD_WORDS } else { 1 }
}

impl Gpu {
    /// Summarises each of `views` into `memory`. Each has at least one cell.
    pub fn reduce(&self, memory: &Memory, views: &[Strided], judge: &Judge, depth: Depth) -> Result<Vec<Summary>> {
        let (reduction, results) = self.run(|commands| Ok(commands.reduce(memory, views, judge, depth)))?;
        reduction.summaries(&results, judge)
    }
}

impl Commands<'_> {
    pub(super) fn reduce(&mut self, memory: &Memory, views: &[Strided], judge: &Judge, depth: Depth) -> Reduction {
        let cell_bytes = judge.data_type.size();
        let mut tables = Tables::new(self);
        let mut reorders = Vec::with_capacity(views.len());
        for (view, strided) in views.iter().enumerate() {
            let (mut rows, reorder) = strided.rows();
            if depth == Depth::Emptiness {
                // With no box to find, contiguous axes can be one, and short rows then waste no loads.
                rows = Transfer::between(&rows, &rows).target().rows().0;
            }
            reorders.push(reorder);
            let mut steps: Vec<_> = rows
                .shape
                .iter()
                .zip(&rows.strides)
                .map(|(&n, &from)| Step { length: n as usize, from, to: 0 })
                .collect();
            cut(rows.offset, 0, &mut steps, memory.window_bytes as usize / cell_bytes, &mut |cut| {
                let piece = cut.piece.in_units(16 / cell_bytes as u32, cut.piece.input, cut.piece.input_strides);
                tables.push(cut.windows, piece, Origin { view, start: cut.origin.to_vec(), axes: cut.axes });
            });
        }

        let kernel = Kernel::Reduce { cells: CellKind::judged(judge), measure: depth > Depth::Emptiness };
        let dispatch = |((window, _), table, mut job): ((usize, usize), Table<Origin>, Job)| {
            let words = &memory.windows[window];
            job.whole_vectors = (words.bytes / 16) as u32;
            // A binding must hold one element, even if it is never read.
            let vectors = if job.whole_vectors > 0 { words.clone() } else { self.borrow(Purpose::Storage, 16) };
            let records = self.zeros(u64::from(job.groups) * 4 * record_words(depth) as u64);
            self.dispatch(kernel, &job, &table.pieces, &[&vectors, words, &records], 1);
            (table, job, self.read(&records.buffer, 0, records.bytes))
        };
        Reduction { tables: tables.finish(Job::judging(judge)).map(dispatch).collect(), reorders, depth }
    }
}

impl Reduction {
    /// One summary per view, in their order.
    pub fn summaries(self, results: &Results, judge: &Judge) -> Result<Vec<Summary>> {
        let words = record_words(self.depth);
        let mut summaries = vec![Summary::NOTHING; self.reorders.len()];
        for (table, job, read) in &self.tables {
            let ends = table.pieces.iter().skip(1).map(|piece| piece.first_group).chain([job.groups]);
            for (piece, end, origin) in itertools::izip!(&table.pieces, ends, &table.notes) {
                let records =
                    results.words(*read)[piece.first_group as usize * words..end as usize * words].chunks_exact(words);
                require_complete(records.clone().map(|record| u64::from(record[0] >> FLAG_BITS)).sum(), piece.items())?;
                summaries[origin.view].merge(fold(records, origin, judge, self.depth));
            }
        }
        let restored = summaries.into_iter().zip(&self.reorders);
        Ok(restored.map(|(summary, reorder)| summary.reframed(|bounds| reorder.restore(bounds))).collect())
    }
}

fn fold<'a>(records: impl Iterator<Item = &'a [u32]> + Clone, origin: &Origin, judge: &Judge, depth: Depth) -> Summary {
    let flags = records.clone().fold(0, |flags, record| flags | record[0]);
    let mut summary = Summary {
        has_data: flags & HAS_DATA != 0,
        all_fill: flags & NOT_ALL_FILL == 0 && judge.fill.is_some(),
        all_nan: flags & NOT_ALL_NAN == 0,
        ..Summary::NOTHING
    };
    if !summary.has_data || depth == Depth::Emptiness {
        return summary;
    }

    let (mut corners, mut keys, mut valid) = ([0; 8], [0; 2], 0);
    for record in records {
        corners = std::array::from_fn(|word| corners[word].max(record[START + word]));
        let [least, greatest] =
            [LEAST, GREATEST].map(|word| u64::from(record[word]) << 32 | u64::from(record[word + 1]));
        keys = [keys[0].max(least), keys[1].max(greatest)];
        valid += u64::from(record[VALID]);
    }
    let mut ranges: Vec<_> = origin.start.iter().map(|&start| start..start + 1).collect();
    for (slot, axis) in origin.axes.iter().enumerate() {
        if let &Some(axis) = axis {
            let start = origin.start[axis];
            ranges[axis] = start + u64::from(!corners[slot])..start + u64::from(corners[END - START + slot]);
        }
    }
    summary.bounds = Some(Region::new(ranges));
    if depth == Depth::Stats {
        summary.valid = valid;
        if judge.data_type.class() != Class::Complex {
            let unused = 64 - 8 * judge.data_type.size();
            summary.extremes = Some((!keys[0] >> unused, keys[1] >> unused));
        }
    }
    summary
}
