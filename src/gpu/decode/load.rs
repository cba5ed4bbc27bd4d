//! What chunks take of a batch: of its slot, and of the device's memory while they are decoded.

use std::iter::Sum;
use std::ops::Add;

use super::rows::{BlockRow, HuffmanRow, PROGRESS_WORDS, RECORD_BYTES, ShuffleRow};
use crate::decode_plan::{DecodePlan, Lookup, Tallied};
use crate::gpu::device::Gpu;

const MOST_STREAMS: usize = 1 << 16;
/// How much larger than its upload a batch may grow. Decoding needs thousands of streams at once.
const EXPANSION: usize = 4;

/// Bytes, by binding.
#[derive(Clone, Copy, Default)]
pub(crate) struct Load {
    pub uploaded: usize,
    pub decoded: usize,
    pub converted: usize,
    records: usize,
    literals: usize,
    tables: usize,
    /// Decoded bytes that are still shuffled.
    planes: usize,
    /// No other binding is larger than this, and all of them together are under four times as large.
    rows: usize,
    streams: usize,
    /// In steps, of the longest stream.
    chain: usize,
}

impl Load {
    /// Of cells, or with a plan of the bytes that decode to them.
    pub fn of(bytes: usize, plan: Option<&DecodePlan>) -> Self {
        let uploaded = bytes.next_multiple_of(16);
        let Some(plan) = plan else { return Self { uploaded, streams: 1, ..Self::default() } };
        // A block ends at most one stream and one frame, and each of those has a row of progress.
        let per_block = size_of::<BlockRow>().max(2 * 4 * PROGRESS_WORDS);
        let rows = plan.blocks.len() * per_block
            + plan.huffman_streams.len() * size_of::<HuffmanRow>()
            + plan.sums.len() * size_of::<Tallied>()
            + size_of::<ShuffleRow>();
        let lookup = plan.lookup.as_ref();
        let decoded = plan.decoded_bytes.next_multiple_of(16);
        Self {
            uploaded,
            decoded,
            converted: lookup.map_or(0, |lookup| lookup.converted_bytes().next_multiple_of(16)),
            records: plan.records * RECORD_BYTES,
            literals: plan.literal_bytes,
            tables: 4 * plan.table_words + lookup.map_or(0, Lookup::table_bytes),
            planes: if plan.filter.is_some() { decoded } else { 0 },
            rows,
            streams: plan.streams.len(),
            chain: plan.longest_chain(),
        }
    }

    /// Whether one batch holds it. That bounds the device's memory too.
    pub fn fits(self, gpu: &Gpu) -> bool {
        let tuning = &gpu.tuning;
        let batch_bytes = gpu.batch_bytes();
        let window = tuning.window_bytes as usize;
        let room = window.min(EXPANSION * batch_bytes as usize);
        let others = [self.decoded, self.converted, self.literals, self.tables, self.planes, self.rows];
        let total = self.records + others.iter().sum::<usize>() + 3 * self.rows;
        self.uploaded as u64 <= batch_bytes
            && self.chain <= tuning.longest_chain
            && self.streams <= MOST_STREAMS
            // Room for records is mostly a bound that no stream comes near.
            && self.records <= window.min(2 * room)
            && others.iter().all(|&bytes| bytes <= room)
            && total <= 3 * room
    }
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            uploaded: self.uploaded + other.uploaded,
            decoded: self.decoded + other.decoded,
            converted: self.converted + other.converted,
            records: self.records + other.records,
            literals: self.literals + other.literals,
            tables: self.tables + other.tables,
            planes: self.planes + other.planes,
            rows: self.rows + other.rows,
            streams: self.streams + other.streams,
            chain: self.chain.max(other.chain),
        }
    }
}

impl Sum for Load {
    fn sum<I: Iterator<Item = Self>>(loads: I) -> Self {
        loads.fold(Self::default(), Add::add)
    }
}
