//! The structs that the host shares with `shaders/decode`, where their fields are explained.

use bytemuck::{Pod, Zeroable};

use crate::decode_plan::zstd_headers::{CODES, Meaning};

pub(super) const DONE: u32 = 6;

pub(super) const IN_ENCODED: u32 = 0;
pub(super) const IN_LITERALS: u32 = 1;
pub(super) const ONE_BYTE: u32 = 2;

pub(super) const GOES_ON: u32 = u32::MAX;
pub(super) const ANY_LENGTH: u32 = u32::MAX - 1;
pub(super) const NO_REPORT: u32 = u32::MAX;
/// The modes of a block that has no table to build.
pub(super) const ALL_AS_BEFORE: u32 = 0xfc;

/// The sizes of `Record` and `Parsed`, which never leave the device.
pub(super) const RECORD_BYTES: usize = 16;
pub(super) const PARSED_BYTES: usize = 48;

/// The words of what comes back: a Huffman stream's mark, `Progress` and `Digest`. Each starts with its phase.
pub(super) const MARK_WORDS: usize = 2;
pub(super) const PROGRESS_WORDS: usize = 12;
pub(super) const DIGEST_WORDS: usize = 10;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Launch {
    pub first: u32,
    pub end: u32,
    pub steps: u32,
    pub groups: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct HuffmanRow {
    pub start: u32,
    pub end: u32,
    pub output: u32,
    pub count: u32,
    pub table: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct BlockRow {
    pub start: u32,
    pub end: u32,
    pub first_record: u32,
    pub records: u32,
    pub literal_source: u32,
    pub literal_start: u32,
    pub literal_count: u32,
    pub most_bytes: u32,
    pub tree_start: u32,
    pub tree_end: u32,
    pub tree_table: u32,
    pub modes: u32,
    pub tables: [u32; 3],
    pub frame_bytes: u32,
    pub report: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct StreamRow {
    pub first_block: u32,
    pub end_block: u32,
    pub start: u32,
    pub end: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct ChecksumRow {
    pub report: u32,
    pub expected: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct ShuffleRow {
    pub first_group: u32,
    pub input: u32,
    pub output: u32,
    pub bytes: u32,
    pub block_bytes: u32,
    pub width: u32,
    pub of_bits: u32,
    pub usual_bytes: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct ConvertRow {
    pub first_group: u32,
    pub input: u32,
    pub output: u32,
    pub table: u32,
    pub cells: u32,
    pub input_bytes: u32,
    pub output_words: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct SumRow {
    pub first_group: u32,
    pub start: u32,
    pub bytes: u32,
    pub constant: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Inflating {
    /// What only the kernel needs, to go on in the next dispatch.
    place: [u32; 8],
    pub chain: u32,
    pub symbols: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct SymbolRow {
    meaning: u32,
    predefined_share: i32,
}

impl SymbolRow {
    /// Those of literal lengths, offsets and match lengths.
    pub fn all() -> [[Self; 64]; 3] {
        let mut all = [[Self::zeroed(); 64]; 3];
        for (rows, code) in all.iter_mut().zip(&CODES) {
            for (row, &Meaning { base, extra_bits }) in rows.iter_mut().zip(code.meanings) {
                // Large bases are a power of two and a little, and only that little has room.
                let rest = if extra_bits >= 7 { base - (1 << extra_bits) } else { base };
                row.meaning = extra_bits | (rest as u32) << 18;
            }
            for (row, share) in rows.iter_mut().zip(code.predefined_shares()) {
                row.predefined_share = share.into();
            }
        }
        all
    }
}
