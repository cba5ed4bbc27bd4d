//! Plans zstd frames: finds their blocks and bit streams, and makes room for their entropy tables.

use std::ops::Range;

use super::bytes::{Headers, take_first};
use super::plan::{Block, DecodePlan, FrameEnd, HuffmanStream, Literals, Parser, SequenceTables, Tree};
use super::zstd_headers::{self, BlockHeader, BlockKind, CODES, FrameHeader, LiteralsHeader, LiteralsKind, Mode};

const SHORTEST_MATCH: usize = 3;
/// Two entries to a word, for codes of up to 11 bits.
const HUFFMAN_WORDS: usize = 1 << 10;

/// Adds the frames in `encoded`, which together must decode to just the bytes `decoded`.
///
/// A frame that tells its length is a stream of its own. After one that does not, only decoding shows where the next
/// starts, so it makes one stream with all that follow.
pub(crate) fn add(
    plan: &mut DecodePlan,
    headers: &mut Headers<'_>,
    encoded: Range<usize>,
    decoded: Range<usize>,
) -> Option<()> {
    plan.admit(&encoded, &decoded)?;
    let mut rest = encoded;
    let mut start = decoded.start;
    let mut place_is_known = true;
    while !rest.is_empty() {
        if let Some(length) = headers.parse(&mut rest, zstd_headers::skippable_frame) {
            take_first(&mut rest, length)?;
            continue;
        }
        let header = headers.parse(&mut rest, FrameHeader::read)?;
        Frame { plan, headers, header: &header, tree: None, tables: [None; 3] }.add_blocks(&mut rest)?;
        match header.content_bytes {
            Some(bytes) if place_is_known => {
                let end = start.checked_add(bytes).filter(|&end| end <= decoded.end)?;
                plan.end_stream(Parser::Zstd, start..end);
                start = end;
            }
            _ => place_is_known = false,
        }
    }
    if !place_is_known {
        plan.end_stream(Parser::Zstd, start..decoded.end);
    }
    (plan.planned_bytes() == decoded.end).then_some(())
}

/// A frame being planned, with the tables that its later blocks may use again.
struct Frame<'a, 'b> {
    plan: &'a mut DecodePlan,
    headers: &'a mut Headers<'b>,
    header: &'a FrameHeader,
    tree: Option<usize>,
    tables: [Option<usize>; 3],
}

impl Frame<'_, '_> {
    /// Moves `rest` from the first block to the end of the frame.
    fn add_blocks(mut self, rest: &mut Range<usize>) -> Option<()> {
        loop {
            let BlockHeader { is_last, kind, size } = self.headers.parse(rest, BlockHeader::read)?;
            if size > self.header.most_block_bytes {
                return None;
            }
            let content = take_first(rest, if kind == BlockKind::Repeated { 1 } else { size })?;
            let mut block = match kind {
                BlockKind::Plain => Block::of_literals(Literals::Plain(content.start), size),
                BlockKind::Repeated => Block::of_literals(Literals::Repeated(content.start), size),
                BlockKind::Compressed => self.compressed_block(content)?,
            };
            if is_last {
                block.frame_end = Some(self.end(rest)?);
                return self.plan.push_block(block);
            }
            self.plan.push_block(block)?;
        }
    }

    fn end(&mut self, rest: &mut Range<usize>) -> Option<FrameEnd> {
        let checksum = if self.header.has_checksum { Some(self.headers.number(rest, 4)? as u32) } else { None };
        let content_bytes = self.header.content_bytes;
        let fits = content_bytes.is_none_or(|bytes| bytes <= self.plan.decoded_bytes);
        fits.then_some(FrameEnd { content_bytes, checksum })
    }

    fn compressed_block(&mut self, mut content: Range<usize>) -> Option<Block> {
        let literals = self.headers.parse(&mut content, LiteralsHeader::read)?;
        let section = take_first(&mut content, literals.section_bytes)?;
        let mut block = self.block_of_literals(&literals, section)?;
        let sequences = self.headers.parse(&mut content, zstd_headers::sequence_count)?;
        // This also bounds the loops of the kernels that parse a block in one dispatch.
        if literals.count + SHORTEST_MATCH * sequences > self.header.most_block_bytes {
            return None;
        }
        if sequences == 0 {
            return content.is_empty().then_some(block);
        }
        let modes = self.headers.number(&mut content, 1)? as u8;
        block.tables = Some(self.sequence_tables(modes)?);
        block.sequences = content;
        block.records = sequences + 1;
        block.most_bytes = self.header.most_block_bytes;
        Some(block)
    }

    fn block_of_literals(&mut self, literals: &LiteralsHeader, mut section: Range<usize>) -> Option<Block> {
        let count = literals.count;
        let (has_tree, is_split) = match literals.kind {
            LiteralsKind::Plain => return Some(Block::of_literals(Literals::Plain(section.start), count)),
            LiteralsKind::Repeated => return Some(Block::of_literals(Literals::Repeated(section.start), count)),
            LiteralsKind::Coded { has_tree, is_split } => (has_tree, is_split),
        };
        let mut block = Block::of_literals(Literals::Coded(self.plan.literal_bytes), count);
        if has_tree {
            let first_byte = self.headers.number(&mut section.clone(), 1)?;
            let description = take_first(&mut section, zstd_headers::tree_bytes(first_byte))?;
            let table = self.plan.reserve_table(HUFFMAN_WORDS);
            block.tree = Some(Tree { description, table });
            self.tree = Some(table);
        }
        let mut left = count;
        if is_split {
            let lengths = self.headers.number(&mut section, 6)?;
            for shift in [0, 16, 32] {
                let stream = take_first(&mut section, lengths >> shift & 0xffff)?;
                self.add_huffman_stream(stream, count.div_ceil(4))?;
                left = left.checked_sub(count.div_ceil(4))?;
            }
        }
        self.add_huffman_stream(section, left)?;
        Some(block)
    }

    fn add_huffman_stream(&mut self, encoded: Range<usize>, count: usize) -> Option<()> {
        if encoded.is_empty() {
            return None;
        }
        let literals = self.plan.reserve_literals(count);
        self.plan.huffman_streams.push(HuffmanStream { encoded, literals, table: self.tree? });
        Some(())
    }

    fn sequence_tables(&mut self, modes: u8) -> Option<SequenceTables> {
        let mut starts = [0; 3];
        for (code, mode) in Mode::of_each(modes)?.into_iter().enumerate() {
            let entries = match mode {
                Mode::Predefined => Some(1 << 6),
                Mode::Constant => Some(1),
                Mode::Described => Some(1 << CODES[code].most_accuracy),
                Mode::AsBefore => None,
            };
            if let Some(entries) = entries {
                self.tables[code] = Some(self.plan.reserve_table(entries));
            }
            starts[code] = self.tables[code]?;
        }
        Some(SequenceTables { modes, starts })
    }
}
