//! Checking a Blosc 1 chunk, finding its streams, and decoding it.

use std::ops::Range;

use super::native;
use crate::buffer::Buffer;
use crate::codec::shuffle::unshuffle;
use crate::decode_plan::{self, DecodePlan, Shuffle};
use crate::error::{Result, bail, error};

pub(crate) const HEADER_BYTES: usize = 16;
const BYTE_SHUFFLE: u8 = 0x01;
const PLAIN: u8 = 0x02;
const BIT_SHUFFLE: u8 = 0x04;
const RESERVED: u8 = 0x08;
const NOT_SPLIT: u8 = 0x10;
const LZ4: u8 = 1;
const ZSTD: u8 = 4;
/// Below the largest that c-blosc reads.
const LARGEST_PLANNED_BLOCK: usize = 512 << 20;

/// A header that agrees with the length of its chunk.
#[derive(Clone, Debug)]
pub(crate) struct Header {
    start: [u8; 4],
    pub decoded_bytes: usize,
    pub block_bytes: usize,
    encoded_bytes: usize,
}

fn word(bytes: &[u8], position: usize) -> Option<usize> {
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

    /// Whether the streams are LZ4 and the only filter is the byte shuffle or none.
    pub fn is_simple_lz4(&self) -> bool {
        self.start[1] == 1 && self.start[2] >> 5 == LZ4 && (self.is_plain() || !self.has(BIT_SHUFFLE))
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

    /// Makes `chunk` a chunk of one whole block, whose streams are `streams`.
    pub fn around_block(&self, streams: &[u8], chunk: &mut Buffer) -> Result<()> {
        let first_stream = HEADER_BYTES + 4;
        let sizes = [self.block_bytes, self.block_bytes, first_stream + streams.len(), first_stream]
            .map(|size| (size as u32).to_le_bytes());
        chunk.set(&[&self.start, sizes.as_flattened(), streams].concat())
    }
}

/// The length that the four bytes before a stream give it.
pub(crate) fn stream_length(prefix: &[u8]) -> Result<usize> {
    word(prefix, 0).ok_or_else(|| error!(Damaged, "a Blosc stream starts outside its chunk"))
}

/// One compressed run of bytes. It is stored plain if both ranges have the same length.
struct Stream {
    encoded: Range<usize>,
    decoded: Range<usize>,
}

/// In the order of their decoded bytes. None crosses a block.
fn streams(header: &Header, chunk: &[u8]) -> Result<Vec<Stream>> {
    if header.is_plain() {
        let plain = |block: Range<usize>| Stream {
            encoded: HEADER_BYTES + block.start..HEADER_BYTES + block.end,
            decoded: block,
        };
        return Ok(header.blocks().map(plain).collect());
    }
    let mut streams = Vec::new();
    for (block, mut position) in header.blocks().zip(header.offsets(&chunk[header.table()])?) {
        let count = header.streams_in(block.len());
        for start in block.clone().step_by(block.len() / count) {
            let encoded = position + 4..position + 4 + stream_length(&chunk[position..])?;
            if encoded.end > chunk.len() || !block.len().is_multiple_of(count) {
                bail!(Damaged, "a Blosc stream ends outside its chunk or block");
            }
            position = encoded.end;
            streams.push(Stream { encoded, decoded: start..start + block.len() / count });
        }
    }
    Ok(streams)
}

/// How a device would decode a chunk of LZ4 or zstd streams.
pub(crate) fn plan(chunk: &[u8], decoded_bytes: usize) -> Option<DecodePlan> {
    let header = Header::parse(chunk, chunk.len() as u64, decoded_bytes).ok()?;
    if header.decoded_bytes != decoded_bytes || header.start[1] != 1 || header.block_bytes > LARGEST_PLANNED_BLOCK {
        return None;
    }
    let add = match header.start[2] >> 5 {
        LZ4 => decode_plan::lz4::add,
        ZSTD => decode_plan::zstd::add,
        _ => return None,
    };
    let of_bits = header.shuffle() == 1 && header.has(BIT_SHUFFLE) && !header.is_plain();
    let width = if of_bits { header.type_size() } else { header.shuffle() };
    let mut plan = DecodePlan::new(decoded_bytes, Some(Shuffle { of_bits, block_bytes: header.block_bytes, width }))?;
    for Stream { encoded, decoded } in streams(&header, chunk).ok()? {
        let add = if encoded.len() == decoded.len() { decode_plan::stored::add } else { add };
        add(&mut plan, chunk, encoded, decoded)?;
    }
    Some(plan)
}

/// Fills `decoded` from one stream.
pub(crate) fn decode_lz4_stream(stream: &[u8], decoded: &mut [u8]) -> Result<()> {
    if stream.len() == decoded.len() {
        decoded.copy_from_slice(stream);
        return Ok(());
    }
    match lz4::block::decompress_to_buffer(stream, Some(decoded.len() as i32), decoded) {
        Ok(written) if written == decoded.len() => Ok(()),
        Ok(written) => bail!(Damaged, "an LZ4 stream gave {written} bytes, expected {}", decoded.len()),
        Err(_) => bail!(Damaged, "an LZ4 stream is damaged"),
    }
}

/// Decodes a chunk of at most `most_decoded` bytes. `planes` is working memory.
pub(crate) fn decode(chunk: &[u8], most_decoded: usize, decoded: &mut Buffer, planes: &mut Buffer) -> Result<()> {
    let header = Header::parse(chunk, chunk.len() as u64, most_decoded)?;
    let decoded = decoded.reset(header.decoded_bytes)?;
    if !header.is_simple_lz4() {
        return native::decode(chunk, decoded);
    }
    let (mut streams, width) = (streams(&header, chunk)?.into_iter().peekable(), header.shuffle());
    for block in header.blocks() {
        let target = if width > 1 { planes.reset(block.len())? } else { &mut decoded[block.clone()] };
        while let Some(stream) = streams.next_if(|stream| stream.decoded.end <= block.end) {
            decode_lz4_stream(
                &chunk[stream.encoded.clone()],
                &mut target[stream.decoded.start - block.start..][..stream.decoded.len()],
            )?;
        }
        if width > 1 {
            unshuffle(width, planes, &mut decoded[block]);
        }
    }
    Ok(())
}
