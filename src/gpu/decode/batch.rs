//! Joins the plans of a batch into the kernels' tables, with addresses that count from the start of each binding.

use std::ops::Range;

use super::rows::{
    ALL_AS_BEFORE, ANY_LENGTH, BlockRow, ChecksumRow, GOES_ON, HuffmanRow, IN_ENCODED, IN_LITERALS, NO_REPORT,
    ONE_BYTE, ShuffleRow, StreamRow,
};
use crate::decode_plan::{Block, DecodePlan, Literals, Parser, Shuffle, Stream, Sum, Summed};

/// A chunk to decode, from byte `from` of the input to byte `to` of the output, which is a multiple of 16.
pub(in crate::gpu) struct Encoded<'a> {
    pub plan: &'a DecodePlan,
    pub from: usize,
    pub to: usize,
}

/// One of the buffers that a chunk's bytes pass through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Target {
    Input,
    /// Working memory, from which a filter writes the output.
    Planes,
    Output,
}

/// A row of a table whose marks are read back.
pub(super) struct Marked<Row> {
    pub row: Row,
    pub chunk: usize,
    pub target: Target,
    /// Streams that share a word of their target are in different waves, so that the word has one owner at a time.
    pub wave: u32,
    /// The most bytes that it decodes or hashes.
    pub bytes: usize,
}

/// A checksum, and where its bytes start in their buffer.
pub(super) struct PlacedSum {
    pub sum: Sum,
    pub start: usize,
    pub chunk: usize,
    pub target: Target,
}

#[derive(Default)]
pub(super) struct Batch {
    pub huffman: Vec<HuffmanRow>,
    pub huffman_chunks: Vec<usize>,
    pub blocks: Vec<BlockRow>,
    /// Which of them each parser takes.
    pub zstd_blocks: Range<usize>,
    pub lz4_blocks: Range<usize>,
    pub deflate_blocks: Range<usize>,
    /// All three in the order of their targets, and the streams then by wave.
    pub streams: Vec<Marked<StreamRow>>,
    pub checksums: Vec<Marked<ChecksumRow>>,
    pub sums: Vec<PlacedSum>,
    pub shuffles: Vec<ShuffleRow>,
    pub shuffle_groups: usize,
    pub table_words: usize,
    pub records: usize,
    pub literal_bytes: usize,
    pub plane_bytes: usize,
    /// The rows of progress after those of the streams tell where checked frames lie.
    first_report: usize,
}

/// What is added to the addresses in a chunk's plan.
#[derive(Clone, Copy)]
struct Origin {
    chunk: usize,
    /// Where its streams are expanded to.
    target: Target,
    encoded: usize,
    expanded: usize,
    literals: usize,
    tables: usize,
}

/// Where the blocks of a chunk end that the unshuffle kernel can take a word at a time.
fn usual_bytes(Shuffle { of_bits, block_bytes, width }: Shuffle, bytes: usize) -> usize {
    let is_usual =
        |length: usize| !of_bits && matches!(width, 2 | 4 | 8 | 16) && length.is_multiple_of(4 * width.max(4));
    let short_block = bytes % block_bytes;
    match (is_usual(block_bytes), is_usual(short_block)) {
        (true, true) => bytes,
        (true, false) => bytes - short_block,
        (false, _) => 0,
    }
}

impl Batch {
    /// A workgroup of the unshuffle kernel writes `shuffle_group_bytes`.
    pub fn new(chunks: &[Encoded<'_>], shuffle_group_bytes: usize) -> Self {
        let first_report = chunks.iter().map(|chunk| chunk.plan.streams.len()).sum();
        let mut batch = Self { first_report, ..Self::default() };
        let mut origins = Vec::new();
        for (number, chunk) in chunks.iter().enumerate() {
            origins.push(batch.add_chunk(number, chunk, shuffle_group_bytes));
        }
        batch.zstd_blocks = batch.add_streams(Parser::Zstd, chunks, &origins);
        batch.lz4_blocks = batch.add_streams(Parser::Lz4, chunks, &origins);
        batch.deflate_blocks = batch.add_streams(Parser::Deflate, chunks, &origins);
        batch.streams.sort_by_key(|stream| (stream.target, stream.wave));
        batch.checksums.sort_by_key(|checksum| checksum.target);
        batch.sums.sort_by_key(|sum| sum.target);
        batch
    }

    /// In encoded bytes.
    pub fn longest_of(&self, blocks: &Range<usize>) -> usize {
        self.blocks[blocks.clone()].iter().map(|block| (block.end - block.start) as usize).max().unwrap_or(0)
    }

    fn add_chunk(&mut self, number: usize, chunk: &Encoded<'_>, shuffle_group_bytes: usize) -> Origin {
        let plan = chunk.plan;
        let mut origin = Origin {
            chunk: number,
            target: Target::Output,
            encoded: chunk.from,
            expanded: chunk.to,
            literals: self.literal_bytes,
            tables: self.table_words,
        };
        if let Some(shuffle) = plan.filter {
            origin.target = Target::Planes;
            origin.expanded = self.plane_bytes;
            self.add_shuffle(shuffle, chunk, shuffle_group_bytes);
        }
        for stream in &plan.huffman_streams {
            self.huffman.push(HuffmanRow {
                start: (origin.encoded + stream.encoded.start) as u32,
                end: (origin.encoded + stream.encoded.end) as u32,
                output: (origin.literals + stream.literals.start) as u32,
                count: stream.literals.len() as u32,
                table: (origin.tables + stream.table) as u32,
            });
            self.huffman_chunks.push(number);
        }
        for sum in &plan.sums {
            let (target, base) = match sum.of {
                Summed::Encoded => (Target::Input, origin.encoded),
                Summed::Expanded => (origin.target, origin.expanded),
                Summed::Decoded => (Target::Output, chunk.to),
            };
            self.sums.push(PlacedSum { sum: sum.clone(), start: base + sum.range.start, chunk: number, target });
        }
        self.literal_bytes += plan.literal_bytes;
        self.table_words += plan.table_words;
        origin
    }

    fn add_shuffle(&mut self, shuffle: Shuffle, chunk: &Encoded<'_>, group_bytes: usize) {
        let bytes = chunk.plan.decoded_bytes;
        self.shuffles.push(ShuffleRow {
            first_group: self.shuffle_groups as u32,
            input: self.plane_bytes as u32,
            output: chunk.to as u32,
            bytes: bytes as u32,
            block_bytes: shuffle.block_bytes as u32,
            width: shuffle.width as u32,
            of_bits: shuffle.of_bits.into(),
            usual_bytes: usual_bytes(shuffle, bytes) as u32,
        });
        self.shuffle_groups += bytes.div_ceil(group_bytes);
        self.plane_bytes += bytes.next_multiple_of(16);
    }

    /// Adds all that one parser takes, and returns the numbers of their blocks.
    fn add_streams(&mut self, parser: Parser, chunks: &[Encoded<'_>], origins: &[Origin]) -> Range<usize> {
        let first_block = self.blocks.len();
        for (Encoded { plan, .. }, origin) in chunks.iter().zip(origins) {
            let mut wave = 0;
            for stream in &plan.streams {
                // Streams that share a word follow each other, and are at most four. An empty one writes nothing.
                if !stream.decoded.is_empty() {
                    wave = if stream.decoded.start.is_multiple_of(4) { 0 } else { (wave + 1) % 4 };
                }
                if stream.parser == parser {
                    self.add_stream(stream, &plan.blocks[stream.blocks.clone()], origin, wave);
                }
            }
        }
        first_block..self.blocks.len()
    }

    fn add_stream(&mut self, stream: &Stream, blocks: &[Block], origin: &Origin, wave: u32) {
        let Origin { chunk, target, .. } = *origin;
        let bytes = stream.decoded.len();
        let row = StreamRow {
            first_block: self.blocks.len() as u32,
            end_block: (self.blocks.len() + blocks.len()) as u32,
            start: (origin.expanded + stream.decoded.start) as u32,
            end: (origin.expanded + stream.decoded.end) as u32,
        };
        self.streams.push(Marked { row, chunk, target, wave, bytes });
        for block in blocks {
            let mut report = NO_REPORT;
            if let Some(expected) = block.frame_end.and_then(|end| end.checksum) {
                report = (self.first_report + self.checksums.len()) as u32;
                self.checksums.push(Marked { row: ChecksumRow { report, expected }, chunk, target, wave: 0, bytes });
            }
            self.add_block(block, origin, report);
        }
    }

    fn add_block(&mut self, block: &Block, origin: &Origin, report: u32) {
        let encoded = |address: usize| (origin.encoded + address) as u32;
        let table = |word: usize| (origin.tables + word) as u32;
        let (literal_source, literal_start) = match block.literals {
            Literals::Plain(start) => (IN_ENCODED, encoded(start)),
            Literals::Repeated(start) => (ONE_BYTE, encoded(start)),
            Literals::Coded(start) => (IN_LITERALS, (origin.literals + start) as u32),
        };
        let frame_bytes = match block.frame_end {
            Some(end) => end.content_bytes.map_or(ANY_LENGTH, |bytes| bytes as u32),
            None => GOES_ON,
        };
        let tree = block.tree.as_ref();
        self.blocks.push(BlockRow {
            start: encoded(block.sequences.start),
            end: encoded(block.sequences.end),
            first_record: self.records as u32,
            records: block.records as u32,
            literal_source,
            literal_start,
            literal_count: block.literal_count as u32,
            most_bytes: block.most_bytes as u32,
            tree_start: tree.map_or(0, |tree| encoded(tree.description.start)),
            tree_end: tree.map_or(0, |tree| encoded(tree.description.end)),
            tree_table: tree.map_or(0, |tree| table(tree.table)),
            modes: block.tables.map_or(ALL_AS_BEFORE, |tables| tables.modes.into()),
            tables: block.tables.map_or([0; 3], |tables| tables.starts.map(table)),
            frame_bytes,
            report,
        });
        self.records += block.records;
    }
}
