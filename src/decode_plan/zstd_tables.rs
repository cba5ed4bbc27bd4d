//! Packs zstd's entropy tables as `shaders/decode/huffman.wgsl` and `zstd_sequences.wgsl` read them.

use super::entropy::{Fse, Huffman};
use super::zstd_headers::{CODES, Meaning};
use super::{DecodePlan, Table};

impl DecodePlan {
    /// Entries of 16 bits, so that the tables of more streams fit in the device's nearest cache.
    pub(super) fn push_huffman_table(&mut self, tree: &Huffman) -> Table {
        let pack = |(symbol, length): (u8, u8)| u32::from(symbol) | u32::from(length) << 8;
        let entries = tree.entries();
        let table = Table { start: self.tables.len(), log: entries.len().ilog2() };
        let (pairs, _) = entries.as_chunks::<2>();
        self.tables.extend(pairs.iter().map(|&[first, second]| pack(first) | pack(second) << 16));
        table
    }

    /// An entry holds its symbol's meaning too, which saves the kernel a second look-up.
    pub(super) fn push_sequence_table(&mut self, code: usize, fse: &Fse) -> Table {
        let mut meanings = [0u32; 256];
        for (packed, &Meaning { base, extra_bits }) in meanings.iter_mut().zip(CODES[code].meanings) {
            // Large bases are a power of two and a little, and only that little has room.
            let rest = if extra_bits >= 7 { base - (1 << extra_bits) } else { base };
            *packed = extra_bits | (rest as u32) << 18;
        }
        let states = fse.states();
        let table = Table { start: self.tables.len(), log: states.len().ilog2() };
        self.tables.extend(states.iter().map(|state| {
            meanings[usize::from(state.symbol)] | u32::from(state.bits) << 5 | u32::from(state.base) << 9
        }));
        table
    }

    pub(super) fn predefined_table(&mut self, code: usize) -> Table {
        if let Some(table) = self.predefined[code] {
            return table;
        }
        let table = self.push_sequence_table(code, &CODES[code].predefined());
        self.predefined[code] = Some(table);
        table
    }
}
