//! The device memory that decoding takes, besides its input and output.

use std::ops::Add;

use super::rows::{BlockRow, DIGEST_WORDS, HuffmanRow, PROGRESS_WORDS, RECORD_BYTES, ShuffleRow};
use crate::decode_plan::DecodePlan;

/// Bytes, by binding. A batch takes the sum over its plans.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Footprint {
    pub records: u64,
    pub literals: u64,
    /// The entropy tables, which the host uploads.
    pub tables: u64,
    /// Decoded bytes that are still shuffled.
    pub planes: u64,
    /// No other binding is larger than this, and all of them together are under four times as large.
    pub rows: u64,
}

impl Footprint {
    pub fn of(plan: &DecodePlan) -> Self {
        // A block ends at most one stream and one frame, and each of those has a row of progress.
        let per_block = size_of::<BlockRow>().max(4 * DIGEST_WORDS).max(2 * 4 * PROGRESS_WORDS);
        let huffman = plan.huffman_streams.len() * size_of::<HuffmanRow>();
        Self {
            records: (plan.records * RECORD_BYTES) as u64,
            literals: plan.literal_bytes as u64,
            tables: 4 * plan.tables.len() as u64,
            planes: plan.filter.map_or(0, |_| plan.decoded_bytes.next_multiple_of(16) as u64),
            rows: (plan.blocks.len() * per_block + huffman + size_of::<ShuffleRow>()) as u64,
        }
    }

    pub fn total(self) -> u64 {
        self.records + self.literals + self.tables + self.planes + 4 * self.rows
    }

    /// What a binding must be able to hold.
    pub fn largest(self) -> u64 {
        self.records.max(self.literals).max(self.tables).max(self.planes).max(self.rows)
    }
}

impl Add for Footprint {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            records: self.records + other.records,
            literals: self.literals + other.literals,
            tables: self.tables + other.tables,
            planes: self.planes + other.planes,
            rows: self.rows + other.rows,
        }
    }
}
