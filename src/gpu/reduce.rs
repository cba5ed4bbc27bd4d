//! The host's side of `shaders/reduce.wgsl`.

use super::commands::{Commands, Read, Results, require_complete};
use super::device::{Gpu, Purpose};
use super::kernel::{CellKind, Kernel};
use super::memory::DeviceBytes;
use super::steps::StepReduction;
use super::table::{Origin, Parameters, Table, Tables, cut, extremes};
use crate::element::{Judge, Measures, Summary};
use crate::error::Result;
use crate::geometry::{CopyAxis, Reorder, Strided, Transfer};

const HAS_DATA: u32 = 1;
const NOT_ALL_FILL: u32 = 2;
const NOT_ALL_NAN: u32 = 4;
const FLAG_BITS: u32 = 3;
const VALID: usize = 2;
const LEAST: usize = 4;
const GREATEST: usize = 6;
const START: usize = 8;

const RECORD_WORDS: usize = 16;

/// A recorded reduction, waiting for its records.
pub(super) struct Reduction {
    tables: Vec<(Table<Origin>, Read)>,
    steps: Option<StepReduction>,
    reorders: Vec<Reorder>,
    measures: Measures,
}

fn record_words(measures: Measures) -> usize {
    if measures != Measures::FLAGS { RECORD_WORDS } else { 1 }
}

pub(super) fn kernel(judge: &Judge, measures: Measures) -> Kernel {
    Kernel::Reduce { cells: CellKind::judged(judge), measure: Measures { steps: None, ..measures } != Measures::FLAGS }
}

impl Gpu {
    /// Summarises each of `views` into `memory`. Each has at least one cell.
    pub fn reduce(
        &self,
        memory: &DeviceBytes,
        views: &[Strided],
        judge: &Judge,
        measures: Measures,
    ) -> Result<Vec<Summary>> {
        let (reduction, results) = self.run(|commands| Ok(commands.reduce(memory, views, judge, measures)))?;
        reduction.summaries(&results, judge)
    }
}

impl Commands<'_> {
    pub(super) fn reduce(
        &mut self,
        memory: &DeviceBytes,
        views: &[Strided],
        judge: &Judge,
        measures: Measures,
    ) -> Reduction {
        let steps = measures.steps.map(|axis| self.reduce_steps(memory, views, judge, measures, axis));
        let cell_bytes = judge.data_type.size();
        let measures = Measures { steps: None, ..measures };
        let mut tables = Tables::new(self);
        let mut reorders = Vec::with_capacity(views.len());
        for (view, strided) in views.iter().enumerate() {
            let (mut rows, reorder) = strided.rows();
            if measures == Measures::FLAGS {
                // With no box to find, contiguous axes can be one, and short rows then waste no loads.
                rows = Transfer::between(&rows, &rows).target().rows().0;
            }
            reorders.push(reorder);
            let mut steps: Vec<_> = rows
                .shape
                .iter()
                .zip(&rows.strides)
                .map(|(&n, &from)| CopyAxis { length: n as usize, from, to: 0 })
                .collect();
            cut(rows.offset, 0, &mut steps, [memory.window_bytes as usize / cell_bytes; 2], &mut |cut| {
                let walk = cut.walk.in_units(16 / cell_bytes as u32, cut.walk.input, cut.walk.input_strides);
                tables.push(cut.windows, walk, Origin::new(view, &cut));
            });
        }

        let mut recorded = Vec::new();
        for ((window, _), table, mut parameters) in tables.finish(Parameters::judging(judge)) {
            let words = &memory.windows[window];
            parameters.whole_vectors = (words.bytes / 16) as u32;
            // A binding must hold one element, even if it is never read.
            let vectors = if parameters.whole_vectors > 0 { words.clone() } else { self.borrow(Purpose::Storage, 16) };
            let records = self.zeros(u64::from(parameters.groups) * 4 * record_words(measures) as u64);
            self.dispatch(kernel(judge, measures), &parameters, &table.walks, &[&vectors, words, &records]);
            recorded.push((table, self.read(&records)));
        }
        Reduction { tables: recorded, steps, reorders, measures }
    }
}

impl Reduction {
    /// One summary per view, in their order.
    pub fn summaries(self, results: &Results, judge: &Judge) -> Result<Vec<Summary>> {
        let words = record_words(self.measures);
        let mut summaries = vec![Summary::NOTHING; self.reorders.len()];
        for (table, read) in &self.tables {
            for (walk, origin, records) in table.records(results.words(*read), words) {
                require_complete(records.clone().map(|record| u64::from(record[0] >> FLAG_BITS)).sum(), walk.items())?;
                summaries[origin.owner].merge(fold(records, origin, judge, self.measures));
            }
        }
        let restored = summaries.into_iter().zip(&self.reorders);
        let mut summaries: Vec<_> =
            restored.map(|(summary, reorder)| summary.reframed(|bounds| reorder.restore(bounds))).collect();
        if let Some(steps) = self.steps {
            for (summary, steps) in summaries.iter_mut().zip(steps.steps(results, judge)?) {
                summary.steps = summary.has_data.then(|| Box::new(steps));
            }
        }
        Ok(summaries)
    }
}

fn fold<'a>(
    records: impl Iterator<Item = &'a [u32]> + Clone,
    origin: &Origin,
    judge: &Judge,
    measures: Measures,
) -> Summary {
    let flags = records.clone().fold(0, |flags, record| flags | record[0]);
    let mut summary = Summary {
        has_data: flags & HAS_DATA != 0,
        all_fill: flags & NOT_ALL_FILL == 0 && judge.fill.is_some(),
        all_nan: flags & NOT_ALL_NAN == 0,
        ..Summary::NOTHING
    };
    if !summary.has_data || measures == Measures::FLAGS {
        return summary;
    }

    let mut corners = [0; 8];
    let mut keys = [0; 2];
    let mut valid = 0;
    for record in records {
        corners = std::array::from_fn(|word| corners[word].max(record[START + word]));
        let [least, greatest] =
            [LEAST, GREATEST].map(|word| u64::from(record[word]) << 32 | u64::from(record[word + 1]));
        keys = [keys[0].max(least), keys[1].max(greatest)];
        valid += u64::from(record[VALID]);
    }
    summary.bounds = measures.bounds.then(|| origin.bounds(corners));
    summary.valid = if measures.count { valid } else { 0 };
    summary.extremes = if measures.extremes { extremes(keys, judge) } else { None };
    summary
}
