//! The host's side of `shaders/compare.wgsl`.

use super::commands::{Commands, Read, Results, require_complete};
use super::feeder::{Placed, Task};
use super::kernel::{CellKind, Kernel};
use super::memory::{DeviceBytes, Window};
use super::table::{Origin, Parameters, Table, Tables, cut, in_memory_order};
use super::{moments, nearness};
use crate::element::{Difference, Errors, Judge, Sameness};
use crate::error::Result;
use crate::geometry::Region;
use crate::limits;

const SEEN: usize = 0;
const DIFFERING: usize = 1;
const START: usize = 2;
const RECORD_WORDS: usize = 10;

/// Finding where the two inputs of an order differ. They have one shape, and no stride is negative.
pub(crate) struct Compare {
    pub sameness: Sameness,
    /// For bits, its markers are the one-sided ones. With a tolerance, it is that of the errors.
    judge: Judge,
}

/// Recorded comparisons, waiting for their records.
pub(crate) struct Comparisons {
    dispatches: Vec<Dispatch>,
    /// For each pair, its axes in the order of memory.
    orders: Vec<Vec<usize>>,
}

struct Dispatch {
    table: Table<Origin>,
    records: Read,
    /// With a tolerance, the records of the errors and those of their moments.
    errors: Option<[Read; 2]>,
}

impl Compare {
    pub fn new(sameness: &Sameness) -> Result<Self> {
        let judge = match sameness {
            Sameness::Bits(equality) => Judge::with_markers(equality.data_type, equality.one_sided.clone()),
            Sameness::Within(_) => Judge::with_markers(nearness::ERROR_TYPE, Vec::new()),
        };
        limits::MARKERS.check(judge.markers.len() as u64)?;
        Ok(Self { sameness: sameness.clone(), judge })
    }

    pub fn has_a_kernel(&self) -> bool {
        match &self.sameness {
            Sameness::Bits(_) => true,
            Sameness::Within(tolerance) => nearness::can_compare(tolerance),
        }
    }

    fn kernel(&self) -> Kernel {
        match self.sameness {
            Sameness::Bits(_) => Kernel::Compare { cells: CellKind::judged(&self.judge).with_any_markers() },
            Sameness::Within(_) => Kernel::CompareValues,
        }
    }

    fn parameters(&self) -> Parameters {
        match &self.sameness {
            Sameness::Bits(equality) if !equality.any_nan => Parameters::judging(&self.judge).ignoring_nan(),
            _ => Parameters::judging(&self.judge),
        }
    }

    fn dispatch(
        &self,
        commands: &mut Commands<'_>,
        [first, second]: [&Window; 2],
        table: Table<Origin>,
        parameters: &Parameters,
    ) -> Dispatch {
        let bytes_of = |words: usize| u64::from(parameters.groups) * 4 * words as u64;
        let records = commands.zeros(bytes_of(RECORD_WORDS));
        let Sameness::Within(tolerance) = &self.sameness else {
            commands.dispatch(self.kernel(), parameters, &table.walks, &[first, second, &records]);
            return Dispatch { table, records: commands.read(&records), errors: None };
        };
        let sums = commands.zeros(bytes_of(moments::record_words(nearness::ERROR_TYPE)));
        let tolerance = commands.table(&nearness::table(tolerance));
        let errors = commands.zeros(bytes_of(nearness::RECORD_WORDS));
        commands.dispatch(
            self.kernel(),
            parameters,
            &table.walks,
            &[first, second, &records, &sums, &tolerance, &errors],
        );
        Dispatch {
            table,
            records: commands.read(&records),
            errors: Some([commands.read(&errors), commands.read(&sums)]),
        }
    }
}

impl Dispatch {
    /// Those of each walk.
    fn errors(&self, results: &Results) -> Vec<Errors> {
        let Some([errors, sums]) = self.errors else { return vec![Errors::default(); self.table.walks.len()] };
        let errors = self.table.records(results.words(errors), nearness::RECORD_WORDS);
        let sums = self.table.records(results.words(sums), moments::record_words(nearness::ERROR_TYPE));
        errors.zip(sums).map(|((.., errors), (.., sums))| nearness::errors(errors, sums)).collect()
    }
}

impl Task for Compare {
    type Detail = ();
    type Recorded = Comparisons;
    type Answer = Difference;

    fn cell_bytes(&self, input: usize) -> usize {
        self.sameness.cell_bytes(input)
    }

    fn kernels(&self) -> Vec<Kernel> {
        vec![self.kernel()]
    }

    fn record(&self, commands: &mut Commands<'_>, cells: &DeviceBytes, pairs: &[Placed<'_, ()>]) -> Comparisons {
        let window_cells = [0, 1].map(|input| cells.window_bytes as usize / self.cell_bytes(input));
        let mut recorded = Comparisons { dispatches: Vec::new(), orders: Vec::new() };
        let mut tables = match self.sameness {
            Sameness::Bits(_) => Tables::new(commands),
            Sameness::Within(_) => Tables::of_summed_cells(commands),
        };
        for (number, Placed { views, .. }) in pairs.iter().enumerate() {
            let (order, mut axes) = in_memory_order(&views[0], &views[1]);
            cut(views[0].offset, views[1].offset, &mut axes, window_cells, &mut |cut| {
                tables.push(cut.windows, cut.walk, Origin::new(number, &cut));
            });
            recorded.orders.push(order);
        }
        for ((first, second), table, parameters) in tables.finish(self.parameters()) {
            let windows = [&cells.windows[first], &cells.windows[second]];
            recorded.dispatches.push(self.dispatch(commands, windows, table, &parameters));
        }
        recorded
    }

    fn answers(&self, recorded: Comparisons, results: &Results) -> Result<Vec<Difference>> {
        let mut differences = vec![Difference::default(); recorded.orders.len()];
        for dispatch in &recorded.dispatches {
            let walks = dispatch.table.records(results.words(dispatch.records), RECORD_WORDS);
            for ((walk, origin, records), errors) in walks.zip(dispatch.errors(results)) {
                differences[origin.owner].errors.merge(errors);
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
                let part = Difference { cells, bounds: Some(Region::new(ranges)), ..Difference::default() };
                differences[origin.owner].merge(part, &vec![0; order.len()]);
            }
        }
        Ok(differences)
    }
}
