//! The host's side of `shaders/fold.wgsl`.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use bytemuck::{Pod, Zeroable};

use super::commands::{Commands, Read, Results, require_complete};
use super::device::Gpu;
use super::kernel::{CellKind, Kernel};
use super::memory::DeviceBytes;
use super::table::{Parameters, Table, Tables, cut};
use crate::element::{Addition, Judge, Planes, Scheme, Term};
use crate::error::Result;
use crate::geometry::{CopyAxis, Transfer};

const COUNT: u32 = 0;
const SEEN: u32 = 1;
const SUM: u32 = 2;
const LEVELS: u32 = 3;
const HIGH_KEYS: u32 = 4;
const LOW_KEYS: u32 = 5;

/// What one dispatch adds.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Request {
    kind: u32,
    exponent_bits: u32,
    power: u32,
    first: u32,
    second: u32,
    half: u32,
    bias: u32,
    span: u32,
}

impl Request {
    fn of_kind(kind: u32, judge: &Judge) -> Self {
        Self {
            kind,
            exponent_bits: judge.data_type.float_form().map_or(0, |form| form.exponent_bits),
            ..Self::zeroed()
        }
    }

    fn of_addition(addition: &Addition, judge: &Judge) -> Self {
        let &Addition { power, limb, bias, span, .. } = addition;
        let [first, second] = [limb.first, limb.second.unwrap_or(2)].map(|word| word as u32);
        Self { power, first, second, half: limb.half, bias: bias as u32, span, ..Self::of_kind(SUM, judge) }
    }

    /// For a term that is no sum.
    fn all_for(term: Term, judge: &Judge) -> Vec<Self> {
        let kinds: &[u32] = match term {
            Term::Count => &[COUNT],
            Term::Seen => &[SEEN],
            _ if judge.data_type.size() == 8 => &[HIGH_KEYS, LOW_KEYS],
            _ => &[HIGH_KEYS],
        };
        let bias = if term == Term::Least { u32::MAX } else { 0 };
        kinds.iter().map(|&kind| Self { bias, ..Self::of_kind(kind, judge) }).collect()
    }
}

/// The tables of some folds, which every plane shares.
struct Walks<'a> {
    memory: &'a DeviceBytes,
    kernel: Kernel,
    tables: Vec<((usize, usize), Table<()>, Parameters)>,
    places: usize,
}

/// A recorded plane.
struct Filled {
    windows: Vec<Read>,
    seen: Read,
    items: u64,
}

impl<'a> Walks<'a> {
    fn new(commands: &Commands<'_>, memory: &'a DeviceBytes, folds: &[Transfer], places: usize, judge: &Judge) -> Self {
        let window_cells = [judge.data_type.size(), 8].map(|bytes| memory.window_bytes as usize / bytes);
        let mut tables = Tables::new(commands);
        for fold in folds {
            cut(fold.from, fold.to, &mut fold.steps.clone(), window_cells, &mut |cut| {
                tables.push(cut.windows, cut.walk, ())
            });
        }
        let kernel = Kernel::Fold { cells: CellKind::judged(judge).with_any_markers() };
        Self { memory, kernel, tables: tables.finish(Parameters::judging(judge)).collect(), places }
    }

    fn fill(&self, commands: &mut Commands<'_>, requests: &[Request]) -> Filled {
        let plane = DeviceBytes::assemble(self.memory.window_bytes, 8 * self.places as u64, |bytes| {
            commands.zeros(bytes).buffer
        });
        let seen = commands.zeros(4);
        let mut items = 0;
        for request in requests {
            let request = commands.table(bytemuck::bytes_of(request));
            for ((input, output), table, parameters) in &self.tables {
                let bindings = [&self.memory.windows[*input], &plane.windows[*output], &seen, &request];
                commands.dispatch(self.kernel, parameters, &table.walks, &bindings);
                items += table.walks.iter().map(|walk| walk.items()).sum::<u64>();
            }
        }
        let windows = plane.windows.iter().map(|window| commands.read(window)).collect();
        Filled { windows, seen: commands.read(&seen), items }
    }
}

impl Filled {
    fn places(&self, results: &Results) -> Result<Vec<u64>> {
        require_complete(results.words(self.seen)[0].into(), u64::from(self.items as u32))?;
        let pairs = self.windows.iter().flat_map(|&read| results.rows::<[u32; 2]>(read));
        Ok(pairs.map(|&[low, high]| u64::from(high) << 32 | u64::from(low)).collect())
    }
}

impl Gpu {
    /// What [`crate::cpu::fold`] adds to new planes of so many cells.
    pub fn fold(&self, memory: &DeviceBytes, folds: &[Transfer], cells: usize, scheme: &Scheme) -> Result<Planes> {
        let judge = &scheme.judge;
        let mut requests: BTreeMap<Term, Vec<Request>> =
            scheme.terms.iter().map(|&term| (term, Request::all_for(term, judge))).collect();
        let mut additions = Vec::new();
        if let Some(levels) = self.levels(memory, folds, scheme)? {
            scheme.additions(levels, &mut additions);
        }
        for addition in &additions {
            requests.entry(addition.term()).or_default().push(Request::of_addition(addition, judge));
        }
        let (filled, results) = self.run(|commands| {
            let walks = Walks::new(commands, memory, folds, cells, judge);
            Ok(requests.values().map(|requests| walks.fill(commands, requests)).collect::<Vec<_>>())
        })?;

        let unused = 64 - 8 * judge.data_type.size() as u32;
        let mut planes = Planes::new(cells);
        for (&term, filled) in requests.keys().zip(filled) {
            // A shader's keys are aligned to the left.
            let as_on_the_host = |total: u64| if term.is_maximum() { total >> unused ^ 1 << 63 } else { total } as i64;
            planes.all.insert(term, filled.places(&results)?.into_iter().map(as_on_the_host).collect());
        }
        Ok(planes)
    }

    /// Those of the values that are not zero, if there are any and they are to be summed.
    fn levels(&self, memory: &DeviceBytes, folds: &[Transfer], scheme: &Scheme) -> Result<Option<RangeInclusive<i32>>> {
        let judge = &scheme.judge;
        if scheme.powers == 0 || judge.data_type.float_form().is_none() {
            return Ok((scheme.powers > 0).then_some(0..=0));
        }
        let to_one_place = |fold: &Transfer| {
            let steps = fold.steps.iter().map(|&step| CopyAxis { to: 0, ..step }).collect();
            Transfer { from: fold.from, to: 0, steps }.in_source_order()
        };
        let folds: Vec<_> = folds.iter().map(to_one_place).collect();
        let (filled, results) = self.run(|commands| {
            Ok(Walks::new(commands, memory, &folds, 1, judge).fill(commands, &[Request::of_kind(LEVELS, judge)]))
        })?;
        let both = filled.places(&results)?[0];
        Ok((both != 0).then(|| !(both >> 32) as i32..=both as i32 - 1))
    }
}
