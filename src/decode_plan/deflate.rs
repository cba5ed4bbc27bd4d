//! Plans deflate streams in the wrappers of zlib (RFC 1950) and gzip (RFC 1952). Only the device finds their blocks.

use std::ops::Range;

use super::bytes::{Headers, take_last};
use super::plan::{Block, DecodePlan, Literals, Parser};
use super::sum::{Sum, SumKind, Summed};

const DEFLATE: usize = 8;
/// The device counts a stream's bits in 30 bits.
const MOST_ENCODED_BYTES: usize = 1 << 26;

/// Adds a zlib stream, which must decode to just the bytes `decoded`.
pub(crate) fn add_zlib(
    plan: &mut DecodePlan,
    headers: &mut Headers<'_>,
    mut encoded: Range<usize>,
    decoded: Range<usize>,
) -> Option<()> {
    const NEEDS_DICTIONARY: usize = 0x20;
    let method = headers.number(&mut encoded, 1)?;
    let flags = headers.number(&mut encoded, 1)?;
    let is_deflate = method & 15 == DEFLATE && method >> 4 <= 7;
    if !is_deflate || !(method << 8 | flags).is_multiple_of(31) || flags & NEEDS_DICTIONARY != 0 {
        return None;
    }
    let mut trailer = take_last(&mut encoded, 4)?;
    let expected = (headers.number(&mut trailer, 4)? as u32).swap_bytes();
    add(plan, encoded, decoded, SumKind::Adler32, expected)
}

/// Adds one gzip member. If several follow one another, the device finds that the first ends early.
pub(crate) fn add_gzip(
    plan: &mut DecodePlan,
    headers: &mut Headers<'_>,
    mut encoded: Range<usize>,
    decoded: Range<usize>,
) -> Option<()> {
    const MAGIC: usize = 0x8b1f;
    const IS_TEXT: usize = 1;
    const HAS_NAME: usize = 8;
    const LONGEST_NAME: usize = 255;
    let start = headers.number(&mut encoded, 3)?;
    let flags = headers.number(&mut encoded, 1)?;
    let _time_and_system = headers.number(&mut encoded, 6)?;
    if start != DEFLATE << 16 | MAGIC || flags & !(IS_TEXT | HAS_NAME) != 0 {
        return None;
    }
    if flags & HAS_NAME != 0 {
        (0..=LONGEST_NAME).find(|_| headers.number(&mut encoded, 1) == Some(0))?;
    }
    let mut trailer = take_last(&mut encoded, 8)?;
    let expected = headers.number(&mut trailer, 4)? as u32;
    if headers.number(&mut trailer, 4)? != decoded.len() {
        return None;
    }
    add(plan, encoded, decoded, SumKind::Crc32, expected)
}

fn add(
    plan: &mut DecodePlan,
    encoded: Range<usize>,
    decoded: Range<usize>,
    kind: SumKind,
    expected: u32,
) -> Option<()> {
    plan.admit(&encoded, &decoded)?;
    if encoded.len() > MOST_ENCODED_BYTES {
        return None;
    }
    let literals = Literals::Coded(plan.reserve_literals(decoded.len()).start);
    let records = room_for_matches(encoded.len(), decoded.len()) + 1;
    plan.push_block(Block {
        sequences: encoded,
        records,
        most_bytes: decoded.len(),
        ..Block::of_literals(literals, 0)
    })?;
    plan.sums.push(Sum { kind, of: Summed::Expanded, range: decoded.clone(), expected: Some(expected) });
    plan.end_stream(Parser::Deflate, decoded);
    Some(())
}

/// A match gives at least 3 bytes, but room for that many would take five times the decoded size.
/// So this assumes that a match takes over 10 bits, unless it is a long one. A stream with more goes to the host.
fn room_for_matches(encoded_bytes: usize, decoded_bytes: usize) -> usize {
    const ALWAYS: usize = 1 << 12;
    let likely = ALWAYS + 3 * encoded_bytes / 4 + decoded_bytes / 64;
    likely.min(decoded_bytes / 3)
}
