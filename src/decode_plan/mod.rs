//! Decode plans: what a device needs to know to decode a chunk, read from the chunk's headers alone.
//!
//! A planner adds streams in the order of their decoded bytes. `None` means that the host must decode the chunk,
//! because it is malformed or needs something that the device lacks. The plan is then of no use.

pub(crate) mod entropy;
pub(crate) mod lz4;
pub(crate) mod stored;
pub(crate) mod zstd;
pub(crate) mod zstd_headers;
mod zstd_tables;

use std::ops::Range;

/// The longest chunk, encoded or decoded. Lengths within it can be added in 32 bits.
const MOST_BYTES: usize = 1 << 30;

/// How to decode one chunk. Addresses count from the start of the chunk, encoded or decoded.
#[derive(Clone, Debug, Default)]
pub(crate) struct DecodePlan {
    pub decoded_bytes: usize,
    /// What to undo once the streams are decoded.
    pub filter: Option<Shuffle>,
    /// Each starts where the one before it ends, and all can be decoded side by side.
    pub streams: Vec<Stream>,
    pub blocks: Vec<Block>,
    pub huffman_streams: Vec<HuffmanStream>,
    /// The entropy tables, packed as the kernels read them.
    pub tables: Vec<u32>,
    /// The literals that come out of all Huffman streams.
    pub literal_bytes: usize,
    /// The sum of the blocks' `records`.
    pub records: usize,
    /// zstd's predefined tables, once a block has used them.
    predefined: [Option<Table>; 3],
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Codec {
    Stored,
    Lz4,
    Zstd,
}

/// Blocks that must be expanded in turn.
#[derive(Clone, Debug)]
pub(crate) struct Stream {
    pub codec: Codec,
    pub encoded: Range<usize>,
    pub decoded: Range<usize>,
    /// In the plan's `blocks`. Never empty.
    pub blocks: Range<usize>,
}

/// What is parsed in one piece: a zstd block, an LZ4 stream, or stored bytes.
#[derive(Clone, Debug)]
pub(crate) struct Block {
    /// The encoded bytes of its sequences.
    pub sequences: Range<usize>,
    /// One for each sequence, and one for the last literals. For LZ4, the most that there can be.
    pub records: usize,
    pub literals: Literals,
    /// Zero for LZ4, which does not tell.
    pub literal_count: usize,
    /// For literal lengths, offsets and match lengths.
    pub tables: [Table; 3],
    /// The most that it may decode to. An LZ4 stream must decode to just that.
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
    pub table: Table,
}

/// A table of `1 << log` entries, from the word `start` of the plan's `tables` on.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Table {
    pub start: usize,
    pub log: u32,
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

    fn planned_bytes(&self) -> usize {
        self.streams.last().map_or(0, |stream| stream.decoded.end)
    }

    /// The encoded bytes of what a planner is given, if both its ranges are in order.
    fn admit<'a>(&self, chunk: &'a [u8], encoded: &Range<usize>, decoded: &Range<usize>) -> Option<&'a [u8]> {
        let follows = decoded.start == self.planned_bytes() && !decoded.is_empty() && decoded.end <= self.decoded_bytes;
        if follows && chunk.len() <= MOST_BYTES { chunk.get(encoded.clone()) } else { None }
    }

    /// A few bytes of headers can ask for kilobytes of tables, so this gives up on what is out of all proportion.
    fn push_block(&mut self, block: Block) -> Option<()> {
        self.records += block.records;
        self.blocks.push(block);
        let is_modest = self.blocks.len() <= 64 + self.decoded_bytes / 64
            && self.tables.len() <= (1 << 14) + self.decoded_bytes / 2
            && self.records <= self.blocks.len() + self.decoded_bytes / 3
            && self.literal_bytes <= self.decoded_bytes;
        is_modest.then_some(())
    }

    /// Makes a stream of the blocks that are in none yet.
    fn end_stream(&mut self, codec: Codec, encoded: Range<usize>, decoded: Range<usize>) {
        let blocks = self.streams.last().map_or(0, |stream| stream.blocks.end)..self.blocks.len();
        self.streams.push(Stream { codec, encoded, decoded, blocks });
    }
}

impl Block {
    fn of_literals(literals: Literals, count: usize) -> Self {
        Self {
            sequences: 0..0,
            records: 1,
            literals,
            literal_count: count,
            tables: Default::default(),
            most_bytes: count,
            frame_end: None,
        }
    }
}
