//! Plans zstd frames: finds their blocks and bit streams, and builds their entropy tables.

use std::ops::Range;

use super::zstd_headers::{self, BlockHeader, BlockKind, Described, FrameHeader, LiteralsSection};
use super::{Block, Codec, DecodePlan, FrameEnd, HuffmanStream, Literals, Table};

const SHORTEST_MATCH: usize = 3;

/// Adds the frames in `encoded`, which together must decode to just the bytes `decoded`.
///
/// A frame that tells its length is a stream of its own. After one that does not, only decoding shows where the next
/// starts, so it makes one stream with all that follow.
pub(crate) fn add(plan: &mut DecodePlan, chunk: &[u8], encoded: Range<usize>, decoded: Range<usize>) -> Option<()> {
    let mut rest = plan.admit(chunk, &encoded, &decoded)?;
    let (mut from, mut to, mut place_is_known) = (encoded.start, decoded.start, true);
    loop {
        zstd_headers::pass_skippable_frames(&mut rest)?;
        if rest.is_empty() {
            break;
        }
        let header = FrameHeader::read(&mut rest)?;
        Frame { plan: &mut *plan, chunk, header: &header, tree: None, tables: [None; 3] }.add_blocks(&mut rest)?;
        match header.content_bytes {
            Some(bytes) if place_is_known => {
                let ends = (encoded.end - rest.len(), to.checked_add(bytes).filter(|&end| end <= decoded.end)?);
                plan.end_stream(Codec::Zstd, from..ends.0, to..ends.1);
                (from, to) = ends;
            }
            _ => place_is_known = false,
        }
    }
    if !place_is_known {
        plan.end_stream(Codec::Zstd, from..encoded.end, to..decoded.end);
    }
    (plan.planned_bytes() == decoded.end).then_some(())
}

/// A frame being planned, with the tables that its later blocks may use again.
struct Frame<'a> {
    plan: &'a mut DecodePlan,
    chunk: &'a [u8],
    header: &'a FrameHeader,
    tree: Option<Table>,
    tables: [Option<Table>; 3],
}

impl Frame<'_> {
    /// Where a part of the chunk lies in it.
    fn range_of(&self, part: &[u8]) -> Range<usize> {
        let start = part.as_ptr().addr() - self.chunk.as_ptr().addr();
        start..start + part.len()
    }

    /// Moves `rest` from the first block to the end of the frame.
    fn add_blocks(mut self, rest: &mut &[u8]) -> Option<()> {
        loop {
            let BlockHeader { is_last, kind, size } =
                BlockHeader::read(rest).filter(|block| block.size <= self.header.most_block_bytes)?;
            let content = rest.split_off(..if kind == BlockKind::Repeated { 1 } else { size })?;
            let mut block = match kind {
                BlockKind::Plain => Block::of_literals(Literals::Plain(self.range_of(content).start), size),
                BlockKind::Repeated => Block::of_literals(Literals::Repeated(self.range_of(content).start), size),
                BlockKind::Compressed => self.compressed_block(content)?,
            };
            if is_last {
                let checksum =
                    if self.header.has_checksum { Some(zstd_headers::take_number(rest, 4)? as u32) } else { None };
                let content_bytes = self.header.content_bytes;
                if content_bytes.is_some_and(|bytes| bytes > self.plan.decoded_bytes) {
                    return None;
                }
                block.frame_end = Some(FrameEnd { content_bytes, checksum });
                return self.plan.push_block(block);
            }
            self.plan.push_block(block)?;
        }
    }

    fn compressed_block(&mut self, mut content: &[u8]) -> Option<Block> {
        let (section, literal_count) = LiteralsSection::read(&mut content)?;
        let sequences = zstd_headers::sequence_count(&mut content)?;
        // This also bounds the loops of the kernels that parse a block in one dispatch.
        if literal_count + SHORTEST_MATCH * sequences > self.header.most_block_bytes {
            return None;
        }
        let block = Block::of_literals(self.add_literals(section)?, literal_count);
        if sequences == 0 {
            return content.is_empty().then_some(block);
        }
        let [literals, offsets, matches] = zstd_headers::sequence_tables(&mut content)?;
        let tables = [self.table(0, literals)?, self.table(1, offsets)?, self.table(2, matches)?];
        (!content.is_empty()).then_some(Block {
            sequences: self.range_of(content),
            records: sequences + 1,
            tables,
            most_bytes: self.header.most_block_bytes,
            ..block
        })
    }

    fn add_literals(&mut self, section: LiteralsSection<'_>) -> Option<Literals> {
        let (tree, streams) = match section {
            LiteralsSection::Plain(bytes) => return Some(Literals::Plain(self.range_of(bytes).start)),
            LiteralsSection::Repeated(byte) => return Some(Literals::Repeated(self.range_of(byte).start)),
            LiteralsSection::Coded { tree, streams } => (tree, streams),
        };
        if let Some(tree) = tree {
            self.tree = Some(self.plan.push_huffman_table(&tree));
        }
        let (table, first) = (self.tree?, self.plan.literal_bytes);
        for (stream, count) in streams {
            let (encoded, start) = (self.range_of(stream), self.plan.literal_bytes);
            self.plan.huffman_streams.push(HuffmanStream { encoded, literals: start..start + count, table });
            self.plan.literal_bytes += count;
        }
        Some(Literals::Coded(first))
    }

    fn table(&mut self, code: usize, described: Described) -> Option<Table> {
        match described {
            Described::Predefined => self.tables[code] = Some(self.plan.predefined_table(code)),
            Described::Own(fse) => self.tables[code] = Some(self.plan.push_sequence_table(code, &fse)),
            Described::AsBefore => {}
        }
        self.tables[code]
    }
}
