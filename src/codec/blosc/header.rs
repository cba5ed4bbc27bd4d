//! The header of a Blosc 1 chunk.

use std::ops::Range;

use crate::buffer::Buffer;
use crate::error::{Result, bail, error};

pub(crate) const HEADER_BYTES: usize = 16;
const BYTE_SHUFFLE: u8 = 0x01;
const PLAIN: u8 = 0x02;
const BIT_SHUFFLE: u8 = 0x04;
const RESERVED: u8 = 0x08;
const NOT_SPLIT: u8 = 0x10;
pub(super) const LZ4: u8 = 1;
pub(super) const ZLIB: u8 = 3;
pub(super) const ZSTD: u8 = 4;

/// A header that agrees with the length of its chunk.
#[derive(Clone, Debug)]
pub(crate) struct Header {
    start: [u8; 4],
    pub decoded_bytes: usize,
    pub block_bytes: usize,
    encoded_bytes: usize,
}

pub(super) fn word(bytes: &[u8], position: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(position..)?.first_chunk()?) as usize)
}

impl Header {
    /// Reads the header from the first bytes of a chunk of `length` bytes that may decode to at most `most_decoded`.
    pub fn parse(first_bytes: &[u8], length: u64, most_decoded: usize) -> Result<Self> {
        let (Some(&start), [Some(decoded_bytes), Some(block_bytes), Some(encoded_bytes)]) =
            (first_bytes.first_chunk(), [4, 8, 12].map(|position| word(first_bytes, position)))
        else {
            bail!(Damaged, "{length} bytes are too few for a Blosc header");
        };
        let header = Self { start, decoded_bytes, block_bytes, encoded_bytes };
        if start[0] != 2 || header.has(RESERVED) {
            bail!(Damaged, "not a Blosc 1 chunk: its version is {} and its flags are {:#04x}", start[0], start[2]);
        }
        if encoded_bytes as u64 != length || length > i32::MAX as u64 {
            bail!(Damaged, "the Blosc header promises {encoded_bytes} bytes, but there are {length}");
        }
        if decoded_bytes > most_decoded.min(i32::MAX as usize) {
            bail!(Damaged, "the Blosc header promises {decoded_bytes} decoded bytes, expected {most_decoded}");
        }
        let sound = header.type_size() > 0
            && (1..=decoded_bytes).contains(&block_bytes)
            && if header.is_plain() {
                encoded_bytes == HEADER_BYTES + decoded_bytes
            } else {
                header.table().end <= encoded_bytes
            };
        if !sound {
            bail!(Damaged, "the sizes in the Blosc header contradict each other");
        }
        // A plain chunk has no real blocks, so a tiny size in its header must not make millions of them.
        Ok(if header.is_plain() { Self { block_bytes: 64 << 10, ..header } } else { header })
    }

    fn has(&self, flag: u8) -> bool {
        self.start[2] & flag != 0
    }

    pub fn type_size(&self) -> usize {
        self.start[3].into()
    }

    /// Whether the decoded bytes simply follow the header.
    pub fn is_plain(&self) -> bool {
        self.has(PLAIN)
    }

    /// The number of its codec, if the codec's format has the one version that there is.
    pub(super) fn codec(&self) -> Option<u8> {
        (self.start[1] == 1).then_some(self.start[2] >> 5)
    }

    pub(super) fn shuffles_bits(&self) -> bool {
        self.has(BIT_SHUFFLE) && !self.is_plain()
    }

    /// Whether the streams are LZ4 and the only filter is the byte shuffle or none.
    pub fn is_simple_lz4(&self) -> bool {
        self.codec() == Some(LZ4) && !self.shuffles_bits()
    }

    /// The width of the byte shuffle, 1 for none.
    pub fn shuffle(&self) -> usize {
        if self.has(BYTE_SHUFFLE) && !self.is_plain() { self.type_size() } else { 1 }
    }

    /// The decoded bytes of each block.
    pub fn blocks(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let Self { decoded_bytes, block_bytes, .. } = *self;
        (0..decoded_bytes).step_by(block_bytes).map(move |start| start..decoded_bytes.min(start + block_bytes))
    }

    /// Where the offsets of the blocks are.
    pub fn table(&self) -> Range<usize> {
        HEADER_BYTES..HEADER_BYTES + 4 * self.decoded_bytes.div_ceil(self.block_bytes)
    }

    /// Where each block starts, from the bytes at [`Self::table`]. They need not rise.
    pub fn offsets(&self, table: &[u8]) -> Result<Vec<usize>> {
        let inside = self.table().end..self.encoded_bytes;
        let offset = |bytes: &[u8]| word(bytes, 0).filter(|offset| inside.contains(offset));
        table
            .chunks_exact(4)
            .map(offset)
            .collect::<Option<_>>()
            .ok_or_else(|| error!(Damaged, "a Blosc block starts outside its chunk"))
    }

    /// The number of streams in a block of this decoded length.
    pub fn streams_in(&self, block_bytes: usize) -> usize {
        let type_size = self.type_size();
        let split = !self.has(NOT_SPLIT)
            && type_size <= 16
            && block_bytes / type_size >= 128
            && block_bytes == self.block_bytes;
        if split { type_size } else { 1 }
    }

    /// The stored bytes of each block, from [`Self::offsets`]. One ends where the next in the chunk starts.
    pub fn extents(&self, offsets: &[usize]) -> Vec<Range<usize>> {
        let mut starts = offsets.to_vec();
        starts.sort_unstable();
        let end_of = |start: usize| starts.get(starts.partition_point(|&other| other <= start)).copied();
        offsets.iter().map(|&start| start..end_of(start).unwrap_or(self.encoded_bytes)).collect()
    }

    /// Makes `chunk` a chunk of one block of this decoded length, whose streams are `streams`.
    pub(super) fn around_block(&self, streams: &[u8], block_bytes: usize, chunk: &mut Buffer) -> Result<()> {
        let first_stream = HEADER_BYTES + 4;
        let mut start = self.start;
        if self.streams_in(block_bytes) == 1 {
            start[2] |= NOT_SPLIT;
        }
        let sizes = [block_bytes, block_bytes, first_stream + streams.len(), first_stream];
        let bytes = chunk.reset(first_stream + streams.len())?;
        bytes[..4].copy_from_slice(&start);
        bytes[4..first_stream].copy_from_slice(sizes.map(|size| (size as u32).to_le_bytes()).as_flattened());
        bytes[first_stream..].copy_from_slice(streams);
        Ok(())
    }
}
