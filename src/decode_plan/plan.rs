//! What a decode plan holds.

use std::ops::Range;

use super::lookup::Lookup;
use super::sum::Sum;

/// The longest chunk, encoded or decoded. Lengths within it can be added in 32 bits.
const MOST_BYTES: usize = 1 << 30;

/// How to decode one chunk. Addresses count from the start of the chunk, encoded or decoded.
#[derive(Clone, Debug, Default)]
pub(crate) struct DecodePlan {
    pub decoded_bytes: usize,
    /// What to undo once the streams are decoded.
    pub filter: Option<Shuffle>,
    /// What is done last, to the cells.
    pub lookup: Option<Lookup>,
    /// Each starts where the one before it ends, and all can be decoded side by side.
    pub streams: Vec<Stream>,
    pub blocks: Vec<Block>,
    pub huffman_streams: Vec<HuffmanStream>,
    /// The checksums that must match, besides those of zstd's frames.
    pub sums: Vec<Sum>,
    /// The room for the entropy tables that the device builds.
    pub table_words: usize,
    /// The room for the literals that come out of Huffman codes.
    pub literal_bytes: usize,
    /// The sum of the blocks' `records`.
    pub records: usize,
}

/// A shuffle of each block of a chunk. The last block may be short, and bytes after a block's last element stay put.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shuffle {
    /// Blosc's bit shuffle, which leaves out a block whose number of elements is no multiple of 8.
    pub of_bits: bool,
    pub block_bytes: usize,
    /// The bytes of an element.
    pub width: usize,
}

/// The kernel that turns a stream into records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Parser {
    /// It also takes stored bytes, as a block without sequences.
    Zstd,
    Lz4,
    Deflate,
}

/// Blocks that must be expanded in turn.
#[derive(Clone, Debug)]
pub(crate) struct Stream {
    pub parser: Parser,
    pub decoded: Range<usize>,
    /// In the plan's `blocks`. Never empty.
    pub blocks: Range<usize>,
}

/// What is parsed in one piece: a zstd block, an LZ4 or deflate stream, or stored bytes.
#[derive(Clone, Debug)]
pub(crate) struct Block {
    /// The encoded bytes of its sequences. For zstd they start with the descriptions of its own tables.
    pub sequences: Range<usize>,
    /// One for each sequence, and one for the last literals. For LZ4 and deflate, the most that there is room for.
    pub records: usize,
    pub literals: Literals,
    /// Zero for LZ4 and deflate, which do not tell.
    pub literal_count: usize,
    pub tree: Option<Tree>,
    pub tables: Option<SequenceTables>,
    /// The most that it may decode to. An LZ4 or deflate stream must decode to just that.
    pub most_bytes: usize,
    pub frame_end: Option<FrameEnd>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Literals {
    /// From this address of the encoded chunk on.
    Plain(usize),
    /// The byte at this address of the encoded chunk.
    Repeated(usize),
    /// From this one of the plan's `literal_bytes` on.
    Coded(usize),
}

/// The Huffman code that a zstd block describes.
#[derive(Clone, Debug)]
pub(crate) struct Tree {
    pub description: Range<usize>,
    /// Among the plan's `table_words`.
    pub table: usize,
}

/// The tables of a zstd block with sequences.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SequenceTables {
    /// The block's byte that says how it gives each.
    pub modes: u8,
    /// Among the plan's `table_words`: for literal lengths, offsets and match lengths.
    pub starts: [usize; 3],
}

/// What must hold for the frame that a block ends. No later match reaches into that frame.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FrameEnd {
    pub content_bytes: Option<usize>,
    pub checksum: Option<u32>,
}

#[derive(Clone, Debug)]
pub(crate) struct HuffmanStream {
    /// Never empty.
    pub encoded: Range<usize>,
    /// Among the plan's `literal_bytes`.
    pub literals: Range<usize>,
    /// Among the plan's `table_words`.
    pub table: usize,
}

impl DecodePlan {
    /// A plan without streams yet.
    pub fn new(decoded_bytes: usize, filter: Option<Shuffle>) -> Option<Self> {
        let is_odd = |shuffle: Shuffle| shuffle.block_bytes == 0 || !(1..=MOST_BYTES).contains(&shuffle.width);
        if !(1..=MOST_BYTES).contains(&decoded_bytes) || filter.is_some_and(is_odd) {
            return None;
        }
        let filter = filter
            .filter(|shuffle| shuffle.of_bits || shuffle.width > 1)
            .map(|shuffle| Shuffle { block_bytes: shuffle.block_bytes.min(decoded_bytes), ..shuffle });
        Some(Self { decoded_bytes, filter, ..Self::default() })
    }

    /// Whether the streams give every decoded byte.
    pub fn is_complete(&self) -> bool {
        self.planned_bytes() == self.decoded_bytes
    }

    /// About how many steps of one lane must follow one another to decode it. A watchdog times those.
    pub fn longest_chain(&self) -> usize {
        const LZ4_BYTES_PER_STEP: usize = 6;
        /// A tile of 2 KiB takes as long as six steps of a parser.
        const EXPANDED_BYTES_PER_STEP: usize = 340;
        let chain = |stream: &Stream| {
            let parsed =
                if stream.parser == Parser::Lz4 { self.blocks[stream.blocks.start].sequences.len() } else { 0 };
            (parsed / LZ4_BYTES_PER_STEP).max(stream.decoded.len() / EXPANDED_BYTES_PER_STEP)
        };
        self.streams.iter().map(chain).max().unwrap_or(0)
    }

    pub(super) fn planned_bytes(&self) -> usize {
        self.streams.last().map_or(0, |stream| stream.decoded.end)
    }

    /// Whether the ranges that a planner is given are in order.
    pub(super) fn admit(&self, encoded: &Range<usize>, decoded: &Range<usize>) -> Option<()> {
        let follows = decoded.start == self.planned_bytes() && !decoded.is_empty() && decoded.end <= self.decoded_bytes;
        (follows && !encoded.is_empty() && encoded.end <= MOST_BYTES).then_some(())
    }

    /// A few bytes of headers can ask for kilobytes of tables, so this gives up on what is out of all proportion.
    pub(super) fn push_block(&mut self, block: Block) -> Option<()> {
        self.records += block.records;
        self.blocks.push(block);
        let is_modest = self.blocks.len() <= 64 + self.decoded_bytes / 64
            && self.table_words <= (1 << 15) + self.decoded_bytes / 2
            && self.records <= self.blocks.len() + self.decoded_bytes / 3
            && self.literal_bytes <= self.decoded_bytes;
        is_modest.then_some(())
    }

    /// Makes a stream of the blocks that are in none yet.
    pub(super) fn end_stream(&mut self, parser: Parser, decoded: Range<usize>) {
        let blocks = self.streams.last().map_or(0, |stream| stream.blocks.end)..self.blocks.len();
        self.streams.push(Stream { parser, decoded, blocks });
    }

    /// Room for a table, after a word for the log of its size.
    pub(super) fn reserve_table(&mut self, words: usize) -> usize {
        let start = self.table_words;
        self.table_words += 1 + words;
        start
    }

    pub(super) fn reserve_literals(&mut self, count: usize) -> Range<usize> {
        let start = self.literal_bytes;
        self.literal_bytes += count;
        start..self.literal_bytes
    }
}

impl Block {
    pub(super) fn of_literals(literals: Literals, count: usize) -> Self {
        Self {
            sequences: 0..0,
            records: 1,
            literals,
            literal_count: count,
            tree: None,
            tables: None,
            most_bytes: count,
            frame_end: None,
        }
    }
}
