//! Joins the plans of a batch into the kernels' tables, with addresses that count from the start of each binding.

use super::Encoded;
use super::rows::{
    ANY_LENGTH, BlockRow, ChecksumRow, GOES_ON, HuffmanRow, IN_ENCODED, IN_LITERALS, NO_REPORT, ONE_BYTE, ShuffleRow,
    StreamRow,
};
use crate::decode_plan::{Block, Codec, Literals, Stream, Table};

/// Where a chunk's streams are expanded to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Target {
    Output,
    /// Footprint memory, from which a filter writes the output.
    Planes,
}

/// A row of a table whose marks are read back.
pub(super) struct Task<Row> {
    pub row: Row,
    pub chunk: usize,
    pub target: Target,
    /// Streams that share a word of their target are in different waves, so that the word has one owner at a time.
    pub wave: u32,
    /// The most bytes that it decodes or hashes.
    pub bytes: usize,
}

#[derive(Default)]
pub(super) struct Batch {
    pub huffman: Vec<HuffmanRow>,
    pub huffman_chunks: Vec<usize>,
    /// Those of LZ4 come last, from `first_lz4_block` on.
    pub blocks: Vec<BlockRow>,
    pub first_lz4_block: usize,
    /// In encoded bytes.
    pub longest_lz4_stream: usize,
    /// Both in the order of target and wave.
    pub streams: Vec<Task<StreamRow>>,
    pub checksums: Vec<Task<ChecksumRow>>,
    pub shuffles: Vec<ShuffleRow>,
    pub shuffle_groups: usize,
    pub tables: Vec<u32>,
    pub records: usize,
    pub literal_bytes: usize,
    pub plane_bytes: usize,
}

/// What is added to the addresses in a chunk's plan.
#[derive(Clone, Copy)]
struct Origin {
    chunk: usize,
    target: Target,
    encoded: usize,
    decoded: usize,
    literals: usize,
    tables: usize,
}

impl Origin {
    fn table(&self, table: Table) -> u32 {
        (16 * (self.tables + table.start)) as u32 | table.log
    }
}

impl Batch {
    /// A workgroup of the unshuffle kernel writes `shuffle_group_bytes`.
    pub fn new(chunks: &[Encoded<'_>], shuffle_group_bytes: usize) -> Self {
        let mut batch = Self::default();
        batch.tables.reserve(chunks.iter().map(|chunk| chunk.plan.tables.len()).sum());
        let origins: Vec<_> = chunks
            .iter()
            .enumerate()
            .map(|(number, chunk)| batch.add_chunk(number, chunk, shuffle_group_bytes))
            .collect();
        let first_report: usize = chunks.iter().map(|chunk| chunk.plan.streams.len()).sum();
        for of_lz4 in [false, true] {
            batch.first_lz4_block = batch.blocks.len();
            for (Encoded { plan, .. }, origin) in chunks.iter().zip(&origins) {
                let mut wave = 0;
                for stream in &plan.streams {
                    // Streams that share a word follow each other, and are at most four. An empty one writes nothing.
                    if !stream.decoded.is_empty() {
                        wave = if stream.decoded.start.is_multiple_of(4) { 0 } else { (wave + 1) % 4 };
                    }
                    if (stream.codec == Codec::Lz4) == of_lz4 {
                        batch.add_stream(stream, &plan.blocks[stream.blocks.clone()], origin, wave, first_report);
                    }
                }
            }
        }
        batch.streams.sort_by_key(|task| (task.target, task.wave));
        batch.checksums.sort_by_key(|task| task.target);
        batch
    }

    fn add_chunk(&mut self, number: usize, chunk: &Encoded<'_>, shuffle_group_bytes: usize) -> Origin {
        let plan = chunk.plan;
        let mut origin = Origin {
            chunk: number,
            target: Target::Output,
            encoded: chunk.from,
            decoded: chunk.to,
            literals: self.literal_bytes,
            tables: self.tables.len(),
        };
        if let Some(shuffle) = plan.filter {
            (origin.target, origin.decoded) = (Target::Planes, self.plane_bytes);
            self.shuffles.push(ShuffleRow {
                first_group: self.shuffle_groups as u32,
                input: self.plane_bytes as u32,
                output: chunk.to as u32,
                bytes: plan.decoded_bytes as u32,
                block_bytes: shuffle.block_bytes as u32,
                width: shuffle.width as u32,
                of_bits: shuffle.of_bits.into(),
            });
            self.shuffle_groups += plan.decoded_bytes.div_ceil(shuffle_group_bytes);
            self.plane_bytes += plan.decoded_bytes.next_multiple_of(16);
        }
        for stream in &plan.huffman_streams {
            self.huffman.push(HuffmanRow {
                start: (origin.encoded + stream.encoded.start) as u32,
                end: (origin.encoded + stream.encoded.end) as u32,
                output: (origin.literals + stream.literals.start) as u32,
                count: stream.literals.len() as u32,
                table: origin.table(stream.table),
            });
            self.huffman_chunks.push(number);
        }
        self.literal_bytes += plan.literal_bytes;
        self.tables.extend_from_slice(&plan.tables);
        origin
    }

    fn add_stream(&mut self, stream: &Stream, blocks: &[Block], origin: &Origin, wave: u32, first_report: usize) {
        let (chunk, target, bytes) = (origin.chunk, origin.target, stream.decoded.len());
        let row = StreamRow {
            first_block: self.blocks.len() as u32,
            end_block: (self.blocks.len() + blocks.len()) as u32,
            start: (origin.decoded + stream.decoded.start) as u32,
            end: (origin.decoded + stream.decoded.end) as u32,
        };
        self.streams.push(Task { row, chunk, target, wave, bytes });
        if stream.codec == Codec::Lz4 {
            self.longest_lz4_stream = self.longest_lz4_stream.max(stream.encoded.len());
        }
        for block in blocks {
            let mut report = NO_REPORT;
            if let Some(expected) = block.frame_end.and_then(|end| end.checksum) {
                report = (first_report + self.checksums.len()) as u32;
                self.checksums.push(Task { row: ChecksumRow { report, expected }, chunk, target, wave: 0, bytes });
            }
            self.add_block(block, origin, report);
        }
    }

    fn add_block(&mut self, block: &Block, origin: &Origin, report: u32) {
        let (literal_source, literal_start) = match block.literals {
            Literals::Plain(start) => (IN_ENCODED, origin.encoded + start),
            Literals::Repeated(start) => (ONE_BYTE, origin.encoded + start),
            Literals::Coded(start) => (IN_LITERALS, origin.literals + start),
        };
        self.blocks.push(BlockRow {
            start: (origin.encoded + block.sequences.start) as u32,
            end: (origin.encoded + block.sequences.end) as u32,
            first_record: self.records as u32,
            records: block.records as u32,
            literal_source,
            literal_start: literal_start as u32,
            literal_count: block.literal_count as u32,
            most_bytes: block.most_bytes as u32,
            tables: block.tables.map(|table| origin.table(table)),
            frame_bytes: block
                .frame_end
                .map_or(GOES_ON, |end| end.content_bytes.map_or(ANY_LENGTH, |bytes| bytes as u32)),
            report,
        });
        self.records += block.records;
    }
}
