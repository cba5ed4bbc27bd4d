//! The first bytes of a zstd frame (RFC 8878, section 3), without the rest of their block.
//!
//! libzstd decodes a block of 128 KiB before it shows any of it, and a probe mostly needs one cell.
//! `None` means that this gives up, on a malformed frame or one that it has no short way through.

use std::ops::Range;

use crate::decode_plan::entropy::{Backward, Fse, Huffman};
use crate::decode_plan::zstd_headers::{
    self, BlockHeader, BlockKind, CODES, FrameHeader, LiteralsHeader, LiteralsKind, Mode,
};

/// The longest frame header and the first block's header.
pub(super) const HEADERS_BYTES: u64 = 21;
/// After this many, libzstd's speed wins.
const MOST_SEQUENCES: usize = 300;
const MOST_LITERALS: usize = 4096;

/// Where the first block of a frame is, if it is compressed and the frame's length allows for it.
pub(super) fn first_block(headers: &[u8], frame_bytes: u64) -> Option<Range<u64>> {
    let mut rest = headers;
    let checksum_bytes = 4 * u64::from(FrameHeader::read(&mut rest)?.has_checksum);
    let block = BlockHeader::read(&mut rest)?;
    let start = (headers.len() - rest.len()) as u64;
    let end = start + block.size as u64;
    let fits = if block.is_last { end + checksum_bytes == frame_bytes } else { end < frame_bytes };
    (fits && block.kind == BlockKind::Compressed).then_some(start..end)
}

enum Literals<'a> {
    Plain(&'a [u8]),
    Repeated(u8),
    Coded(Huffman, Backward<'a>),
}

impl<'a> Literals<'a> {
    /// Moves `block` past the section. Returns how many can be read: of four streams, only the first is.
    fn read(block: &mut &'a [u8]) -> Option<(Self, usize)> {
        let LiteralsHeader { kind, count, section_bytes } = LiteralsHeader::read(block)?;
        let mut section = block.split_off(..section_bytes)?;
        match kind {
            LiteralsKind::Plain => Some((Self::Plain(section), count)),
            LiteralsKind::Repeated => Some((Self::Repeated(*section.first()?), count)),
            LiteralsKind::Coded { has_tree: false, .. } => None,
            LiteralsKind::Coded { is_split: false, .. } => {
                let tree = Huffman::read(&mut section)?;
                Some((Self::Coded(tree, Backward::new(section)?), count))
            }
            LiteralsKind::Coded { is_split: true, .. } => {
                let tree = Huffman::read(&mut section)?;
                let lengths = section.split_off(..6)?;
                let first = section.get(..u16::from_le_bytes([lengths[0], lengths[1]]).into())?;
                Some((Self::Coded(tree, Backward::new(first)?), count.div_ceil(4)))
            }
        }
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
        let count = zstd_headers::sequence_count(&mut section)?;
        let modes = Mode::of_each(*section.split_off_first()?)?;
        let mut table = |code: usize| CODES[code].read_table(modes[code], &mut section);
        let tables = [table(0)?, table(1)?, table(2)?];
        let mut stream = Backward::new(section)?;
        let states = [
            tables[0].first_state(&mut stream)?,
            tables[1].first_state(&mut stream)?,
            tables[2].first_state(&mut stream)?,
        ];
        Some(Self { tables, states, stream, recent_offsets: [1, 4, 8], left: count.min(MOST_SEQUENCES) })
    }

    fn value(&mut self, code: usize) -> Option<usize> {
        let meaning = CODES[code].meanings.get(usize::from(self.tables[code].symbol(self.states[code])))?;
        Some(meaning.base + self.stream.take(meaning.extra_bits)?)
    }

    fn next(&mut self) -> Option<Sequence> {
        self.left = self.left.checked_sub(1)?;
        let offset_value = self.value(1)?;
        let matched = self.value(2)?;
        let literals = self.value(0)?;
        let advancing: &[usize] = if self.left > 0 { &[0, 2, 1] } else { &[] };
        for &code in advancing {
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
            *literals -= 1;
            self.literals_left = self.literals_left.checked_sub(1)?;
            self.decoded.push(self.literals.next()?);
        } else if *matched > 0 {
            let start = self.decoded.len().checked_sub(std::num::NonZero::new(*offset)?.get())?;
            let count = wanted.min(*matched);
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
        let letters = rng.u8(1..);
        let length = [60, 700, 9000, 200_000][rng.usize(..4)];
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
        let cases = 400 * std::env::var("CHUNKSCAN_CASES").map_or(1, |factor| factor.parse().unwrap());
        let mut served = 0;
        for seed in 0..cases {
            let mut rng = Rng::with_seed(seed);
            let text = any_text(&mut rng);
            let level = [-5, 1, 3, 3, 7, 13][rng.usize(..6)];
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
