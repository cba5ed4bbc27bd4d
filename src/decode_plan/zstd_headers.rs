//! The headers of zstd's frames, blocks and sections (RFC 8878, section 3).
//!
//! Each reader moves its bytes past what it read. `None` means malformed, or a frame that needs a dictionary.
//! Where libzstd is stricter than the format, so are these.

use super::bytes::take_number;
use super::entropy::Fse;

const MOST_BLOCK_BYTES: usize = 128 << 10;

/// The length of a skippable frame's content, if `bytes` start with such a frame.
pub(super) fn skippable_frame(bytes: &mut &[u8]) -> Option<usize> {
    const MAGIC: usize = 0x184d_2a50;
    take_number(bytes, 4).filter(|magic| magic & !15 == MAGIC)?;
    take_number(bytes, 4)
}

pub(crate) struct FrameHeader {
    pub content_bytes: Option<usize>,
    /// The most in one block, encoded or decoded.
    pub most_block_bytes: usize,
    pub has_checksum: bool,
}

impl FrameHeader {
    pub fn read(bytes: &mut &[u8]) -> Option<Self> {
        const MAGIC: usize = 0xfd2f_b528;
        const DICTIONARY_OR_RESERVED: usize = 0b1011;
        take_number(bytes, 4).filter(|&magic| magic == MAGIC)?;
        let descriptor = take_number(bytes, 1).filter(|descriptor| descriptor & DICTIONARY_OR_RESERVED == 0)?;
        let single_segment = descriptor & 0x20 != 0;
        let window = if single_segment {
            None
        } else {
            let code = take_number(bytes, 1)?;
            let log = Some(10 + (code >> 3)).filter(|&log| log <= 31)?;
            Some((8 + (code & 7)) << (log - 3))
        };
        let content_bytes = match [usize::from(single_segment), 2, 4, 8][descriptor >> 6] {
            0 => None,
            2 => Some(take_number(bytes, 2)? + 256),
            length => Some(take_number(bytes, length)?),
        };
        let most_block_bytes = MOST_BLOCK_BYTES.min(window.or(content_bytes)?);
        Some(Self { content_bytes, most_block_bytes, has_checksum: descriptor & 4 != 0 })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BlockKind {
    Plain,
    Repeated,
    Compressed,
}

pub(crate) struct BlockHeader {
    pub is_last: bool,
    pub kind: BlockKind,
    /// The bytes that follow, or how often the one byte that follows is repeated.
    pub size: usize,
}

impl BlockHeader {
    pub fn read(bytes: &mut &[u8]) -> Option<Self> {
        let header = take_number(bytes, 3)?;
        let kind = *[BlockKind::Plain, BlockKind::Repeated, BlockKind::Compressed].get(header >> 1 & 3)?;
        Some(Self { is_last: header & 1 == 1, kind, size: header >> 3 })
    }
}

#[derive(Clone, Copy)]
pub(crate) enum LiteralsKind {
    Plain,
    /// The section is one byte.
    Repeated,
    Coded {
        /// Whether the section starts with a tree. If not, the frame's last tree serves.
        has_tree: bool,
        /// Whether there are four streams, after the lengths of three.
        is_split: bool,
    },
}

pub(crate) struct LiteralsHeader {
    pub kind: LiteralsKind,
    pub count: usize,
    /// What follows the header.
    pub section_bytes: usize,
}

impl LiteralsHeader {
    pub fn read(block: &mut &[u8]) -> Option<Self> {
        let kind = block.first()? & 3;
        let format = usize::from(block.first()? >> 2 & 3);
        if kind < 2 {
            let count = take_number(block, [1, 2, 1, 3][format])? >> [3, 4, 3, 4][format];
            return Some(match kind {
                0 => Self { kind: LiteralsKind::Plain, count, section_bytes: count },
                _ => Self { kind: LiteralsKind::Repeated, count, section_bytes: 1 },
            });
        }
        let sizes = take_number(block, [3, 3, 4, 5][format])? >> 4;
        let width = [10, 10, 14, 18][format];
        let count = sizes % (1 << width);
        let is_split = format > 0;
        let kind = LiteralsKind::Coded { has_tree: kind == 2, is_split };
        let fewest = if is_split { 6 } else { 1 };
        (count >= fewest).then_some(Self { kind, count, section_bytes: sizes >> width })
    }
}

/// The length of a tree's description, with the first byte that tells it.
pub(super) fn tree_bytes(first_byte: usize) -> usize {
    1 + if first_byte < 128 { first_byte } else { (first_byte - 127).div_ceil(2) }
}

/// A symbol stands for `base` plus the number in so many more bits of the stream.
#[derive(Clone, Copy)]
pub(crate) struct Meaning {
    pub base: usize,
    pub extra_bits: u32,
}

/// `extra_bits` are those of the last symbols, and the others have none. Each starts where the one before it ends.
const fn meanings<const SYMBOLS: usize>(least: usize, extra_bits: &[u32]) -> [Meaning; SYMBOLS] {
    let mut all = [Meaning { base: least, extra_bits: 0 }; SYMBOLS];
    let direct = SYMBOLS - extra_bits.len();
    let mut symbol = 1;
    while symbol < SYMBOLS {
        all[symbol].base = all[symbol - 1].base + (1 << all[symbol - 1].extra_bits);
        if symbol >= direct {
            all[symbol].extra_bits = extra_bits[symbol - direct];
        }
        symbol += 1;
    }
    all
}

const LITERAL_LENGTHS: [Meaning; 36] =
    meanings(0, &[1, 1, 1, 1, 2, 2, 3, 3, 4, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16]);
const OFFSETS: [Meaning; 32] = meanings(
    1,
    &[
        1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30,
        31,
    ],
);
const MATCH_LENGTHS: [Meaning; 53] =
    meanings(3, &[1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16]);

/// How one of the three numbers of a sequence is coded.
pub(crate) struct Code {
    pub meanings: &'static [Meaning],
    pub most_accuracy: u32,
    /// Those of the predefined table, as (share, repeats).
    shares: &'static [(i16, usize)],
}

/// For literal lengths, offsets and match lengths.
pub(crate) static CODES: [Code; 3] = [
    Code {
        meanings: &LITERAL_LENGTHS,
        most_accuracy: 9,
        shares: &[(4, 1), (3, 1), (2, 11), (1, 3), (2, 9), (3, 1), (2, 1), (1, 5), (-1, 4)],
    },
    Code { meanings: &OFFSETS, most_accuracy: 8, shares: &[(1, 6), (2, 3), (1, 15), (-1, 5)] },
    Code { meanings: &MATCH_LENGTHS, most_accuracy: 9, shares: &[(1, 1), (4, 1), (3, 1), (2, 6), (1, 37), (-1, 7)] },
];

/// How a block gives the table of a code.
#[derive(Clone, Copy)]
pub(crate) enum Mode {
    Predefined,
    /// One symbol, which a byte names.
    Constant,
    Described,
    /// That of the frame's last block with sequences.
    AsBefore,
}

impl Mode {
    /// From the byte after a count of sequences that is not zero, in the order of [`CODES`].
    pub fn of_each(modes: u8) -> Option<[Self; 3]> {
        const RESERVED: u8 = 0b11;
        let all = [Self::Predefined, Self::Constant, Self::Described, Self::AsBefore];
        (modes & RESERVED == 0).then(|| [6, 4, 2].map(|shift| all[usize::from(modes >> shift & 3)]))
    }
}

impl Code {
    pub fn predefined_shares(&self) -> Vec<i16> {
        self.shares.iter().flat_map(|&(share, repeats)| std::iter::repeat_n(share, repeats)).collect()
    }

    /// A table of a frame's first block. All its symbols have a meaning.
    pub fn read_table(&self, mode: Mode, section: &mut &[u8]) -> Option<Fse> {
        let symbols = self.meanings.len();
        match mode {
            Mode::Predefined => Some(Fse::from_shares(self.predefined_shares())),
            Mode::Constant => Some(Fse::constant(take_number(section, 1).filter(|&symbol| symbol < symbols)? as u8)),
            Mode::Described => Fse::read(section, self.most_accuracy, symbols),
            Mode::AsBefore => None,
        }
    }
}

pub(crate) fn sequence_count(section: &mut &[u8]) -> Option<usize> {
    Some(match take_number(section, 1)? {
        count @ ..128 => count,
        255 => take_number(section, 2)? + 0x7f00,
        high => ((high - 128) << 8) + take_number(section, 1)?,
    })
}
