//! One block of a Blosc 1 chunk, or a part of it.

use std::ops::Range;

use super::chunk::stream_length;
use super::header::Header;
use super::native;
use crate::buffer::Buffer;
use crate::codec::lz4;
use crate::codec::shuffle::unshuffle;
use crate::error::{Result, bail, error};

/// Writes at least the `wanted` bytes of `target`, which is as long as the block, and says how many it has decoded.
///
/// `encoded` starts with the block's streams. `planes` is working memory.
pub(crate) fn decode_block(
    header: &Header,
    encoded: &[u8],
    wanted: Range<usize>,
    target: &mut [u8],
    planes: &mut Buffer,
) -> Result<usize> {
    if !header.is_simple_lz4() {
        header.around_block(encoded, target.len(), planes)?;
        native::decode(planes, target)?;
        return Ok(target.len());
    }
    let width = header.shuffle();
    let streams = streams_of(encoded, header.streams_in(target.len()), target.len())?;
    let stream_bytes = target.len() / streams.len();
    if width == 1 || streams.len() != width {
        let shuffled = if width > 1 { planes.reset(target.len())? } else { &mut *target };
        for (stream, decoded) in streams.into_iter().zip(shuffled.chunks_exact_mut(stream_bytes)) {
            decode_lz4_stream(stream, decoded)?;
        }
        if width > 1 {
            unshuffle(width, planes, target);
        }
        return Ok(target.len());
    }

    // Each stream is one byte of every element. Their wanted parts are put side by side.
    let elements = wanted.start / width..wanted.end.div_ceil(width);
    let planes = planes.reset(target.len())?;
    for (number, stream) in streams.into_iter().enumerate() {
        let plane = &mut planes[number * elements.len()..];
        if stream.len() == stream_bytes {
            plane[..elements.len()].copy_from_slice(&stream[elements.clone()]);
        } else if elements.len() == stream_bytes {
            lz4::decode(stream, &mut plane[..stream_bytes])?;
        } else {
            lz4::decode_start(stream, &mut plane[..elements.end])?;
            plane.copy_within(elements.clone(), 0);
        }
    }
    unshuffle(width, &planes[..width * elements.len()], &mut target[width * elements.start..width * elements.end]);
    Ok(width * elements.end)
}

fn streams_of(mut encoded: &[u8], count: usize, block_bytes: usize) -> Result<Vec<&[u8]>> {
    if !block_bytes.is_multiple_of(count) {
        bail!(Damaged, "a Blosc stream ends outside its chunk or block");
    }
    let mut streams = Vec::new();
    for _ in 0..count {
        let length = stream_length(encoded)?;
        let stream = encoded.split_off(..4 + length);
        streams.push(&stream.ok_or_else(|| error!(Damaged, "a Blosc stream ends outside its chunk or block"))?[4..]);
    }
    Ok(streams)
}

/// Fills `decoded` from one stream, which is stored as it is if it is no shorter.
pub(crate) fn decode_lz4_stream(stream: &[u8], decoded: &mut [u8]) -> Result<()> {
    if stream.len() != decoded.len() {
        return lz4::decode(stream, decoded);
    }
    decoded.copy_from_slice(stream);
    Ok(())
}
