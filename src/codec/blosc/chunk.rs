//! A whole Blosc 1 chunk: decoding it, or planning that for a device.

use std::ops::Range;

use super::block::decode_block;
use super::header::{HEADER_BYTES, Header, LZ4, ZLIB, ZSTD, word};
use super::native;
use crate::buffer::Buffer;
use crate::decode_plan::{self, DecodePlan, Headers, Planner, Shuffle, take_first};
use crate::error::{Result, bail, error};

/// Below the largest that c-blosc reads.
const LARGEST_PLANNED_BLOCK: usize = 512 << 20;

/// The length that the four bytes before a stream give it.
pub(crate) fn stream_length(prefix: &[u8]) -> Result<usize> {
    word(prefix, 0).ok_or_else(|| error!(Damaged, "a Blosc stream starts outside its chunk"))
}

/// One compressed run of bytes. It is stored plain if both ranges have the same length.
struct Stream {
    encoded: Range<usize>,
    decoded: Range<usize>,
}

/// The streams of the chunk at `chunk`, in the order of their decoded bytes. None crosses a block.
fn streams(header: &Header, headers: &mut Headers<'_>, chunk: Range<usize>) -> Result<Vec<Stream>> {
    let shifted = |range: Range<usize>, by: usize| range.start + by..range.end + by;
    let mut streams = Vec::new();
    if header.is_plain() {
        for block in header.blocks() {
            streams.push(Stream { encoded: shifted(block.clone(), chunk.start + HEADER_BYTES), decoded: block });
        }
        return Ok(streams);
    }
    let starts_outside = || error!(Damaged, "a Blosc stream starts outside its chunk");
    let table = headers.to_vec(shifted(header.table(), chunk.start)).ok_or_else(starts_outside)?;
    for (block, offset) in header.blocks().zip(header.offsets(&table)?) {
        let count = header.streams_in(block.len());
        let stream_bytes = block.len() / count;
        let mut rest = chunk.start + offset..chunk.end;
        for start in block.clone().step_by(stream_bytes) {
            let length = headers.number(&mut rest, 4).ok_or_else(starts_outside)?;
            let Some(encoded) = take_first(&mut rest, length).filter(|_| block.len().is_multiple_of(count)) else {
                bail!(Damaged, "a Blosc stream ends outside its chunk or block");
            };
            streams.push(Stream { encoded, decoded: start..start + stream_bytes });
        }
    }
    Ok(streams)
}

/// How a device would decode the chunk at `chunk`, if its streams are LZ4, zlib or zstd.
pub(crate) fn plan(headers: &mut Headers<'_>, chunk: Range<usize>, decoded_bytes: usize) -> Option<DecodePlan> {
    let parse = |bytes: &mut &[u8]| Header::parse(bytes, chunk.len() as u64, decoded_bytes).ok();
    let header = headers.parse(&mut chunk.clone(), parse)?;
    if header.decoded_bytes != decoded_bytes || header.block_bytes > LARGEST_PLANNED_BLOCK {
        return None;
    }
    let add_compressed: Planner = match header.codec()? {
        LZ4 => decode_plan::lz4::add,
        ZLIB => decode_plan::deflate::add_zlib,
        ZSTD => decode_plan::zstd::add,
        _ => return None,
    };
    let of_bits = header.shuffle() == 1 && header.shuffles_bits();
    let width = if of_bits { header.type_size() } else { header.shuffle() };
    let mut plan = DecodePlan::new(decoded_bytes, Some(Shuffle { of_bits, block_bytes: header.block_bytes, width }))?;
    for Stream { encoded, decoded } in streams(&header, headers, chunk).ok()? {
        let add = if encoded.len() == decoded.len() { decode_plan::stored::add } else { add_compressed };
        add(&mut plan, headers, encoded, decoded)?;
    }
    Some(plan)
}

/// Decodes a chunk of at most `most_decoded` bytes. `planes` is working memory.
pub(crate) fn decode(chunk: &[u8], most_decoded: usize, decoded: &mut Buffer, planes: &mut Buffer) -> Result<()> {
    let header = Header::parse(chunk, chunk.len() as u64, most_decoded)?;
    let decoded = decoded.reset(header.decoded_bytes)?;
    if !header.is_simple_lz4() || header.is_plain() {
        return native::decode(chunk, decoded);
    }
    for (block, offset) in header.blocks().zip(header.offsets(&chunk[header.table()])?) {
        decode_block(&header, &chunk[offset..], 0..block.len(), &mut decoded[block], planes)?;
    }
    Ok(())
}
