//! The first bytes of a zstd frame (RFC 8878, section 3), without the rest of their block.
//!
//! libzstd decodes a block of 128 KiB before it shows any of it, and a probe mostly needs one cell.
//! `None` means that this gives up, on a malformed frame or one that it has no short way through.

use std::ops::Range;

use super::entropy::{Backward, Fse, Huffman};

/// The longest frame header and the first block's header.
pub(super) const HEADERS_BYTES: u64 = 21;
/// After this many, libzstd's speed wins.
const MOST_SEQUENCES: usize = 300;
const MOST_LITERALS: usize = 4096;

const LITERAL_EXTRA_BITS: [u32; 20] = [1, 1, 1, 1, 2, 2, 3, 3, 4, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16];
const MATCH_EXTRA_BITS: [u32; 21] = [1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16];
/// For literal lengths, offsets and match lengths: the most accuracy, and the predefined shares as (share, repeats).
const CODES: [(u32, &[(i16, usize)]); 3] = [
    (9, &[(4, 1), (3, 1), (2, 11), (1, 3), (2, 9), (3, 1), (2, 1), (1, 5), (-1, 4)]),
    (8, &[(1, 6), (2, 3), (1, 15), (-1, 5)]),
    (9, &[(1, 1), (4, 1), (3, 1), (2, 6), (1, 37), (-1, 7)]),
];

fn take_number(bytes: &mut &[u8], length: usize) -> Option<usize> {
    Some(bytes.split_off(..length)?.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte)))
}

/// Where the first block of a frame is, if it is compressed and the frame's length allows for it.
pub(super) fn first_block(headers: &[u8], frame_bytes: u64) -> Option<Range<u64>> {
    let (&descriptor, mut rest) = headers.strip_prefix(b"\x28\xb5\x2f\xfd")?.split_first()?;
    let (single_segment, checksum_bytes, needs_dictionary) =
        (usize::from(descriptor & 0x20 != 0), u64::from(descriptor & 4), descriptor & 3 != 0);
    rest.split_off(..1 - single_segment + [single_segment, 2, 4, 8][usize::from(descriptor >> 6)])?;
    let header = take_number(&mut rest, 3)?;
    let start = (headers.len() - rest.len()) as u64;
    let end = start + (header >> 3) as u64;
    let fits = if header & 1 == 1 { end + checksum_bytes == frame_bytes } else { end < frame_bytes };
    (fits && header >> 1 & 3 == 2 && !needs_dictionary).then_some(start..end)
}

enum Literals<'a> {
    Plain(&'a [u8]),
    Repeated(u8),
    Coded(Huffman, Backward<'a>),
}

impl<'a> Literals<'a> {
    /// Moves `block` past the section. Returns how many can be read: of four streams, only the first is.
    fn read(block: &mut &'a [u8]) -> Option<(Self, usize)> {
        let (kind, format) = (block.first()? & 3, usize::from(block.first()? >> 2 & 3));
        if kind < 2 {
            let count = take_number(block, [1, 2, 1, 3][format])? >> [3, 4, 3, 4][format];
            return Some((
                if kind == 0 {
                    Self::Plain(block.split_off(..count)?)
                } else {
                    Self::Repeated(*block.split_off_first()?)
                },
                count,
            ));
        }
        let (sizes, width) = (take_number(block, [3, 3, 4, 5][format])? >> 4, [10, 10, 14, 18][format]);
        // The other kind reuses the tree of an earlier block.
        let mut section = block.split_off(..sizes >> width).filter(|_| kind == 2)?;
        let (tree, mut count) = (Huffman::read(&mut section)?, sizes % (1 << width));
        if format > 0 {
            let first_stream = take_number(&mut section, 6)? & 0xffff;
            (section, count) = (section.get(..first_stream)?, count.div_ceil(4));
        }
        Some((Self::Coded(tree, Backward::new(section)?), count))
    }

    fn next(&mut self) -> Option<u8> {
        match self {
            Self::Plain(bytes) => bytes.split_off_first().copied(),
            Self::Repeated(byte) => Some(*byte),
            Self::Coded(tree, stream) => tree.symbol(stream),
        }
    }
}

struct Sequences<'a> {
    /// Of literal lengths, offsets and match lengths.
    tables: [Fse; 3],
    states: [usize; 3],
    stream: Backward<'a>,
    recent_offsets: [usize; 3],
    left: usize,
}

/// What is still to be written of a sequence.
#[derive(Default)]
struct Sequence {
    literals: usize,
    offset: usize,
    matched: usize,
}

impl<'a> Sequences<'a> {
    fn read(mut section: &'a [u8]) -> Option<Self> {
        let count = match take_number(&mut section, 1)? {
            count @ ..128 => count,
            255 => take_number(&mut section, 2)? + 0x7f00,
            high => ((high - 128) << 8) + take_number(&mut section, 1)?,
        };
        let modes = *section.split_off_first()?;
        let mut table = |code: usize| match modes >> (6 - 2 * code) & 3 {
            0 => Some(Fse::from_shares(
                &CODES[code]
                    .1
                    .iter()
                    .flat_map(|&(share, repeats)| std::iter::repeat_n(share, repeats))
                    .collect::<Vec<_>>(),
            )),
            1 => section.split_off_first().map(|&symbol| Fse::constant(symbol)),
            2 => Fse::read(&mut section, CODES[code].0),
            _ => None,
        };
        let (tables, mut stream) = ([table(0)?, table(1)?, table(2)?], Backward::new(section)?);
        let states = [
            tables[0].first_state(&mut stream)?,
            tables[1].first_state(&mut stream)?,
            tables[2].first_state(&mut stream)?,
        ];
        Some(Self { tables, states, stream, recent_offsets: [1, 4, 8], left: count.min(MOST_SEQUENCES) })
    }

    /// The first `direct` codes are their own value. Each later one starts where the one before it ends.
    fn length(&mut self, code: u8, direct: usize, extra_bits: &[u32]) -> Option<usize> {
        let Some(rank) = usize::from(code).checked_sub(direct) else { return Some(code.into()) };
        let extra = self.stream.take(*extra_bits.get(rank)?)?;
        Some(direct + extra_bits[..rank].iter().map(|bits| 1 << bits).sum::<usize>() + extra)
    }

    fn next(&mut self) -> Option<Sequence> {
        self.left = self.left.checked_sub(1)?;
        let [literal_code, offset_code, match_code] = [0, 1, 2].map(|code| self.tables[code].symbol(self.states[code]));
        let offset_value = self.stream.take(Some(offset_code.into()).filter(|&bits| bits < 32)?)? + (1 << offset_code);
        let matched = self.length(match_code, 32, &MATCH_EXTRA_BITS)? + 3;
        let literals = self.length(literal_code, 16, &LITERAL_EXTRA_BITS)?;
        for code in [0, 2, 1].into_iter().filter(|_| self.left > 0) {
            self.states[code] = self.tables[code].next_state(self.states[code], &mut self.stream)?;
        }

        let [first, second, third] = self.recent_offsets;
        self.recent_offsets = match offset_value + usize::from(literals == 0) {
            _ if offset_value > 3 => [offset_value - 3, first, second],
            1 => [first, second, third],
            2 => [second, first, third],
            3 => [third, first, second],
            _ => [first.checked_sub(1)?, first, second],
        };
        Some(Sequence { literals, offset: self.recent_offsets[0], matched })
    }
}

/// The first block of a frame, decoded as far as it is asked for.
pub(super) struct BlockStart<'a> {
    literals: Literals<'a>,
    literals_left: usize,
    sequences: Sequences<'a>,
    current: Sequence,
    decoded: Vec<u8>,
}

impl<'a> BlockStart<'a> {
    pub fn new(mut block: &'a [u8]) -> Option<Self> {
        let (literals, count) = Literals::read(&mut block)?;
        let sequences = Sequences::read(block)?;
        Some(Self {
            literals,
            literals_left: count.min(MOST_LITERALS),
            sequences,
            current: Sequence::default(),
            decoded: Vec::with_capacity(1024),
        })
    }

    /// The first `length` bytes, or fewer if it gives up on the way. After that it must not be asked again.
    pub fn first(&mut self, length: usize) -> &[u8] {
        while self.decoded.len() < length && self.step(length - self.decoded.len()).is_some() {}
        &self.decoded
    }

    fn step(&mut self, wanted: usize) -> Option<()> {
        let Sequence { literals, offset, matched } = &mut self.current;
        if *literals > 0 {
            (*literals, self.literals_left) = (*literals - 1, self.literals_left.checked_sub(1)?);
            self.decoded.push(self.literals.next()?);
        } else if *matched > 0 {
            let (start, count) =
                (self.decoded.len().checked_sub(*offset).filter(|_| *offset > 0)?, wanted.min(*matched));
            let end = self.decoded.len() + count;
            // An overlapping match repeats, so each copy may be as long as all before it.
            while self.decoded.len() < end {
                self.decoded.extend_from_within(start..self.decoded.len().min(start + end - self.decoded.len()));
            }
            *matched -= count;
        } else {
            self.current = self.sequences.next()?;
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    /// Words from a vocabulary of any size, with runs between them, so that every kind of table and section occurs.
    fn any_text(rng: &mut Rng) -> Vec<u8> {
        let (letters, length) = (rng.u8(1..), [60, 700, 9000, 200_000][rng.usize(..4)]);
        let words: Vec<Vec<u8>> = (0..1 << rng.u8(..13))
            .map(|_| (0..rng.u8(1..9)).map(|_| rng.u8(..=letters).min(rng.u8(..=letters))).collect())
            .collect();
        let mut text = Vec::new();
        while text.len() < length {
            text.extend(words[rng.usize(..words.len())].repeat(if rng.u8(..200) == 0 { rng.usize(..3000) } else { 1 }));
        }
        text
    }

    fn start_of(frame: &[u8], steps: &[usize]) -> Option<Vec<u8>> {
        let block = first_block(&frame[..frame.len().min(HEADERS_BYTES as usize)], frame.len() as u64)?;
        let mut start = BlockStart::new(&frame[block.start as usize..block.end as usize])?;
        _ = steps.iter().all(|&length| start.first(length).len() == length);
        Some(start.decoded)
    }

    #[test]
    fn gives_the_same_bytes_as_libzstd_and_never_panics_on_a_mutated_frame() {
        let (cases, mut served) =
            (400 * std::env::var("CHUNKSCAN_CASES").map_or(1, |factor| factor.parse().unwrap()), 0);
        for seed in 0..cases {
            let mut rng = Rng::with_seed(seed);
            let (text, level) = (any_text(&mut rng), [-5, 1, 3, 3, 7, 13][rng.usize(..6)]);
            let mut frame =
                if rng.bool() { zstd::bulk::compress(&text, level) } else { zstd::encode_all(&text[..], level) }
                    .unwrap();
            let start = start_of(&frame, &[3, 64, 1000, 128 << 10]).unwrap_or_default();
            assert!(text.starts_with(&start), "seed {seed}");
            served += u64::from(start.len() >= 16);

            for _ in 0..20 {
                let position = if rng.bool() { rng.usize(..frame.len().min(80)) } else { rng.usize(..frame.len()) };
                let old = std::mem::replace(&mut frame[position], rng.u8(..));
                if let (Some(start), Ok(whole)) = (start_of(&frame, &[5000]), zstd::bulk::decompress(&frame, 1 << 20)) {
                    assert!(whole.starts_with(&start), "seed {seed}, byte {position}");
                }
                frame[position] = old;
            }
        }
        assert!(served > cases * 2 / 3, "only {served} of {cases} frames had a short way");
    }
}
