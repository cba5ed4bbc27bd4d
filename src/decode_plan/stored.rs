//! Plans bytes that were stored as they are.

use std::ops::Range;

use super::bytes::Headers;
use super::plan::{Block, DecodePlan, Literals, Parser};

/// One workgroup copies a stream, so long ones are cut.
const STREAM_BYTES: usize = 128 << 10;

/// Adds a copy of the bytes `encoded`, which must be as many as `decoded`.
pub(crate) fn add(
    plan: &mut DecodePlan,
    _: &mut Headers<'_>,
    encoded: Range<usize>,
    decoded: Range<usize>,
) -> Option<()> {
    plan.admit(&encoded, &decoded)?;
    if encoded.len() != decoded.len() {
        return None;
    }
    for along in (0..encoded.len()).step_by(STREAM_BYTES) {
        let count = STREAM_BYTES.min(encoded.len() - along);
        let start = decoded.start + along;
        plan.push_block(Block::of_literals(Literals::Plain(encoded.start + along), count))?;
        plan.end_stream(Parser::Zstd, start..start + count);
    }
    Some(())
}
