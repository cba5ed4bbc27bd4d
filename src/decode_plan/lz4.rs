//! Plans LZ4 blocks, which have no header.

use std::ops::Range;

use super::bytes::Headers;
use super::plan::{Block, DecodePlan, Literals, Parser};

/// Adds one LZ4 block, which must decode to just the bytes `decoded`.
pub(crate) fn add(
    plan: &mut DecodePlan,
    _: &mut Headers<'_>,
    encoded: Range<usize>,
    decoded: Range<usize>,
) -> Option<()> {
    plan.admit(&encoded, &decoded)?;
    // Each sequence but the last takes at least 3 bytes and gives at least 4.
    let records = ((encoded.len() - 1) / 3).min(decoded.len() / 4) + 1;
    let block = Block::of_literals(Literals::Plain(encoded.start), 0);
    plan.push_block(Block { sequences: encoded, records, most_bytes: decoded.len(), ..block })?;
    plan.end_stream(Parser::Lz4, decoded);
    Some(())
}

/// The same after four bytes that give its decoded length, as numcodecs writes it.
pub(crate) fn add_with_length(
    plan: &mut DecodePlan,
    headers: &mut Headers<'_>,
    mut encoded: Range<usize>,
    decoded: Range<usize>,
) -> Option<()> {
    if headers.number(&mut encoded, 4)? != decoded.len() {
        return None;
    }
    add(plan, headers, encoded, decoded)
}
