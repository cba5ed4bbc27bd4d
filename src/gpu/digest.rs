//! The host's side of `shaders/digest.wgsl`.

use itertools::Itertools;

use super::commands::{Commands, Read, Results, require_complete};
use super::feeder::Placed;
use super::kernel::{CellKind, Kernel};
use super::memory::DeviceBytes;
use super::table::{Cut, Parameters, Table, Tables, Walk, cut, in_memory_order};
use crate::element::{BoxKeys, Digest, Digesting};
use crate::error::Result;
use crate::geometry::Strided;

pub(super) const RECORD_WORDS: usize = 5;

pub(super) fn kernel(digesting: &Digesting) -> Kernel {
    Kernel::Digest { cells: CellKind::judged(&digesting.judge).with_any_markers() }
}

/// What the host knows of a walk.
struct Note {
    /// Among the steps of all orders.
    step: usize,
    /// The keys that all its cells share.
    factor: Digest,
}

/// Recorded digests, waiting for their records.
pub(super) struct Digests {
    tables: Vec<(Table<Note>, Read)>,
    /// For each step, what it would give if it were absent.
    if_absent: Vec<Digest>,
}

/// The shader's `keys`.
struct KeyTable {
    keys: Vec<u64>,
    /// Where the key is of an axis that a walk does not use.
    one: u32,
}

/// The keys of one order, and where those of each axis are in the table.
struct PlacedKeys {
    keys: BoxKeys,
    starts: Vec<u32>,
}

impl KeyTable {
    fn new(digesting: &Digesting) -> Self {
        let keys = digesting.word_keys.iter().chain([&Digest::ONE]).map(|key| key.number()).collect_vec();
        Self { one: keys.len() as u32 - 1, keys }
    }

    fn place(&mut self, keys: BoxKeys) -> PlacedKeys {
        let mut starts = Vec::new();
        for along in &keys.axes {
            starts.push(self.keys.len() as u32);
            self.keys.extend(along.iter().map(|key| key.number()));
        }
        PlacedKeys { keys, starts }
    }

    /// The walk of a cut, and the product of the keys of the axes that it leaves out. `order` has the box's axes as they were cut.
    fn walk_of(&self, cut: &Cut<'_>, order: &[usize], placed: &PlacedKeys) -> (Walk, Digest) {
        let mut walk = Walk { output_strides: [self.one; 4], ..cut.walk };
        let mut factor = Digest::ONE;
        for (position, &axis) in order.iter().enumerate() {
            let first = cut.origin[position];
            match cut.axes.iter().position(|&walked| walked == Some(position)) {
                Some(slot) => walk.output_strides[slot] = placed.starts[axis] + first as u32,
                None => factor = factor * placed.keys.axes[axis][first as usize],
            }
        }
        (walk, factor)
    }
}

impl Digests {
    /// Of each step of each order, whose detail is its origin. No stride is negative.
    pub fn record(
        commands: &mut Commands<'_>,
        memory: &DeviceBytes,
        orders: &[Placed<'_, Vec<u64>>],
        axis: Option<usize>,
        digesting: &Digesting,
    ) -> Self {
        let window_cells = [memory.window_bytes as usize / digesting.judge.data_type.size(), usize::MAX];
        let of_word = if let [only] = digesting.word_keys[..] { only } else { Digest::ONE };
        let mut key_table = KeyTable::new(digesting);
        let mut tables = Tables::new(commands);
        let mut recorded = Self { tables: Vec::new(), if_absent: Vec::new() };
        for Placed { views, detail: origin } in orders {
            let placed = key_table.place(digesting.keys_of(origin, &views[0].shape));
            for view in views[0].steps(axis) {
                let step = recorded.if_absent.len();
                let (order, mut axes) = in_memory_order(&view, &Strided::repeated(&view.shape));
                cut(view.offset, 0, &mut axes, window_cells, &mut |cut| {
                    let (walk, factor) = key_table.walk_of(&cut, &order, &placed);
                    tables.push(cut.windows, walk, Note { step, factor: factor * of_word });
                });
                recorded.if_absent.push(placed.keys.if_absent);
            }
        }
        let keys = commands.table(bytemuck::cast_slice(&key_table.keys));
        for ((window, _), table, parameters) in tables.finish(Parameters::judging(&digesting.judge)) {
            let records = commands.zeros(u64::from(parameters.groups) * 4 * RECORD_WORDS as u64);
            let bindings = [&memory.windows[window], &keys, &records];
            commands.dispatch(kernel(digesting), &parameters, &table.walks, &bindings);
            recorded.tables.push((table, commands.read(&records)));
        }
        recorded
    }

    pub fn read(&self, results: &Results) -> Result<Vec<Digest>> {
        let mut digests = self.if_absent.iter().map(|&if_absent| Digest::ZERO - if_absent).collect_vec();
        for (table, read) in &self.tables {
            for (walk, note, records) in table.records(results.words(*read), RECORD_WORDS) {
                let total = |word: usize| records.clone().map(|record| u64::from(record[word])).sum::<u64>();
                require_complete(total(0), walk.items())?;
                let sum = (0..4).map(|quarter| u128::from(total(1 + quarter)) << (16 * quarter)).sum();
                digests[note.step] += Digest::of(sum) * note.factor;
            }
        }
        Ok(digests)
    }
}
