//! The headers of zstd's frames, blocks and sections (RFC 8878, section 3).
//!
//! Each reader moves its bytes past what it read. `None` means malformed, or a frame that needs a dictionary.
//! Where libzstd is stricter than the format, so are these.

use super::entropy::{Fse, Huffman};

const MOST_BLOCK_BYTES: usize = 128 << 10;

pub(super) fn take_number(bytes: &mut &[u8], length: usize) -> Option<usize> {
    Some(bytes.split_off(..length)?.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte)))
}

/// Moves past the skippable frames at the start of `bytes`, if there are any.
pub(super) fn pass_skippable_frames(bytes: &mut &[u8]) -> Option<()> {
    while matches!(**bytes, [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..]) {
        let length = take_number(bytes, 8)? >> 32;
        bytes.split_off(..length)?;
    }
    Some(())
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

pub(crate) enum LiteralsSection<'a> {
    Plain(&'a [u8]),
    /// Holds one byte.
    Repeated(&'a [u8]),
    Coded {
        /// `None` stands for the frame's last tree.
        tree: Option<Huffman>,
        /// One or four, none of them empty, each with its number of literals.
        streams: Vec<(&'a [u8], usize)>,
    },
}

impl<'a> LiteralsSection<'a> {
    /// The section and its number of literals.
    pub fn read(block: &mut &'a [u8]) -> Option<(Self, usize)> {
        let (kind, format) = (block.first()? & 3, usize::from(block.first()? >> 2 & 3));
        if kind < 2 {
            let count = take_number(block, [1, 2, 1, 3][format])? >> [3, 4, 3, 4][format];
            let bytes = block.split_off(..if kind == 0 { count } else { 1 })?;
            return Some((if kind == 0 { Self::Plain(bytes) } else { Self::Repeated(bytes) }, count));
        }
        let (sizes, width) = (take_number(block, [3, 3, 4, 5][format])? >> 4, [10, 10, 14, 18][format]);
        let (mut section, count) = (block.split_off(..sizes >> width)?, sizes % (1 << width));
        let tree = if kind == 2 { Some(Huffman::read(&mut section)?) } else { None };
        let (mut streams, mut left) = (Vec::with_capacity(4), count);
        if format > 0 {
            if count < 6 {
                return None;
            }
            let lengths = take_number(&mut section, 6)?;
            for shift in [0, 16, 32] {
                streams.push((section.split_off(..lengths >> shift & 0xffff)?, count.div_ceil(4)));
                left = left.checked_sub(count.div_ceil(4))?;
            }
        }
        streams.push((section, left));
        let sound = count > 0 && streams.iter().all(|(stream, _)| !stream.is_empty());
        sound.then_some((Self::Coded { tree, streams }, count))
    }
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
    let (direct, mut symbol) = (SYMBOLS - extra_bits.len(), 1);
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
    most_accuracy: u32,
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

/// The table that a block names for a code. All its symbols have a meaning.
pub(crate) enum Described {
    Predefined,
    Own(Fse),
    /// That of the frame's last block with sequences.
    AsBefore,
}

impl Code {
    pub fn predefined(&self) -> Fse {
        let shares = self.shares.iter().flat_map(|&(share, repeats)| std::iter::repeat_n(share, repeats));
        Fse::from_shares(shares.collect())
    }

    fn read_table(&self, mode: usize, section: &mut &[u8]) -> Option<Described> {
        let symbols = self.meanings.len();
        Some(match mode & 3 {
            0 => Described::Predefined,
            1 => Described::Own(Fse::constant(take_number(section, 1).filter(|&symbol| symbol < symbols)? as u8)),
            2 => Described::Own(Fse::read(section, self.most_accuracy, symbols)?),
            _ => Described::AsBefore,
        })
    }
}

pub(crate) fn sequence_count(section: &mut &[u8]) -> Option<usize> {
    Some(match take_number(section, 1)? {
        count @ ..128 => count,
        255 => take_number(section, 2)? + 0x7f00,
        high => ((high - 128) << 8) + take_number(section, 1)?,
    })
}

/// What follows a count that is not zero, in the order of [`CODES`].
pub(crate) fn sequence_tables(section: &mut &[u8]) -> Option<[Described; 3]> {
    const RESERVED: usize = 0b11;
    let modes = take_number(section, 1).filter(|modes| modes & RESERVED == 0)?;
    Some([
        CODES[0].read_table(modes >> 6, section)?,
        CODES[1].read_table(modes >> 4, section)?,
        CODES[2].read_table(modes >> 2, section)?,
    ])
}
