//! The host's side of `shaders/reduce.wgsl`.

use super::commands::{Commands, Read, Results, require_complete};
use super::device::Gpu;
use super::kernel::{CellKind, Kernel};
use super::memory::DeviceBytes;
use super::moments;
use super::steps::StepReduction;
use super::table::{Origin, Parameters, Table, Tables, extremes};
use super::vector_pass::{add_rows, longest_rows};
use crate::element::{Judge, Measures, Moments, Summary};
use crate::error::Result;
use crate::geometry::{Reorder, Strided};

const HAS_DATA: u32 = 1;
const NOT_ALL_FILL: u32 = 2;
const NOT_ALL_NAN: u32 = 4;
const FLAG_BITS: u32 = 3;
const VALID: usize = 2;
const LEAST: usize = 4;
const GREATEST: usize = 6;
const START: usize = 8;

pub(super) const RECORD_WORDS: usize = 16;

/// A recorded reduction, waiting for its records.
pub(super) struct Reduction {
    tables: Vec<(Table<Origin>, Read)>,
    /// For each table, if it takes sums.
    sums: Vec<Read>,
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

pub(super) fn summing_kernel(judge: &Judge) -> Kernel {
    Kernel::Moments { cells: CellKind::judged(judge), exponent_bits: moments::exponent_bits(judge.data_type) }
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
        let measures = Measures { steps: None, ..measures };
        Reduction { steps, ..self.run_reduction(kernel(judge, measures), memory, views, judge, measures) }
    }

    /// All statistics of each view, and its [`Reduction::moments`], in one pass.
    pub(super) fn reduce_and_sum(&mut self, memory: &DeviceBytes, views: &[Strided], judge: &Judge) -> Reduction {
        self.run_reduction(summing_kernel(judge), memory, views, judge, Measures::STATS)
    }

    fn run_reduction(
        &mut self,
        kernel: Kernel,
        memory: &DeviceBytes,
        views: &[Strided],
        judge: &Judge,
        measures: Measures,
    ) -> Reduction {
        let cell_bytes = judge.data_type.size();
        let takes_sums = matches!(kernel, Kernel::Moments { .. });
        let mut tables = if takes_sums { Tables::of_summed_vectors(self, cell_bytes) } else { Tables::new(self) };
        let mut reduction =
            Reduction { tables: Vec::new(), sums: Vec::new(), steps: None, reorders: Vec::new(), measures };
        for (owner, view) in views.iter().enumerate() {
            let (rows, reorder) = view.rows();
            let rows = if measures == Measures::FLAGS { longest_rows(view) } else { rows };
            add_rows(&mut tables, memory, cell_bytes, owner, &rows);
            reduction.reorders.push(reorder);
        }
        for ((window, _), table, parameters) in tables.finish(Parameters::judging(judge)) {
            let mut for_each_group = |words: usize| self.zeros(u64::from(parameters.groups) * 4 * words as u64);
            let records = for_each_group(record_words(measures));
            let sums = takes_sums.then(|| for_each_group(moments::record_words(judge.data_type)));
            let others: Vec<_> = [&records].into_iter().chain(&sums).collect();
            self.dispatch_vectors(kernel, parameters, &table, &memory.windows[window], &others);
            reduction.tables.push((table, self.read(&records)));
            reduction.sums.extend(sums.map(|sums| self.read(&sums)));
        }
        reduction
    }
}

impl Reduction {
    /// One for each view. They only count once [`Self::summaries`] has found the pass complete.
    pub fn moments(&self, results: &Results, judge: &Judge) -> Vec<Moments> {
        let words = moments::record_words(judge.data_type);
        let mut all = vec![Moments::default(); self.reorders.len()];
        for ((table, _), &read) in self.tables.iter().zip(&self.sums) {
            for (_, origin, records) in table.records(results.words(read), words) {
                moments::add_records(&mut all[origin.owner], records, judge.data_type);
            }
        }
        all
    }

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
