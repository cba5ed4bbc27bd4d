//! The host's side of `shaders/decode/convert.wgsl`.

use super::rows::{ConvertRow, Launch};
use crate::decode_plan::Lookup;
use crate::gpu::commands::Commands;
use crate::gpu::memory::Window;
use crate::gpu::pass::Pass;

/// The cells that an invocation converts, which share its search for the chunk.
const STEPS: u32 = 16;

/// A decoded chunk to convert, from byte `from` of the input to byte `to` of the output. Both are multiples of 16.
pub(in crate::gpu) struct Converting<'a> {
    pub lookup: &'a Lookup,
    pub from: usize,
    pub to: usize,
}

impl Commands<'_> {
    pub(in crate::gpu) fn convert(&mut self, input: &Window, chunks: &[Converting<'_>], output: &Window) {
        let group_cells = STEPS * self.lanes(Pass::Convert);
        let mut tables = Vec::new();
        let mut table_starts: Vec<(&Lookup, usize)> = Vec::new();
        let mut rows = Vec::new();
        let mut groups = 0;
        for Converting { lookup, from, to } in chunks {
            let known = table_starts.iter().find(|(other, _)| other.conversions == lookup.conversions);
            let table_start = known.map_or(tables.len(), |(_, start)| *start);
            if table_start == tables.len() {
                table_starts.push((lookup, table_start));
                tables.extend(lookup.table());
            }
            let [input_bytes, output_bytes] = lookup.cell_bytes;
            rows.push(ConvertRow {
                first_group: groups,
                input: *from as u32,
                output: (to / 4) as u32,
                table: (table_start / 4) as u32,
                cells: lookup.cells as u32,
                input_bytes: input_bytes as u32,
                output_words: (output_bytes / 4) as u32,
            });
            groups += (lookup.cells as u32).div_ceil(group_cells);
        }
        let launch = Launch { first: 0, end: rows.len() as u32, steps: STEPS, groups };
        let bindings = [&self.rows(&rows), &self.table(&tables), input, output];
        self.run_pass(Pass::Convert, launch, &bindings, 1);
    }
}
