//! Plans bytes that were stored as they are.

use std::ops::Range;

use super::{Block, Codec, DecodePlan, Literals};

/// One workgroup copies a stream, so long ones are cut.
const STREAM_BYTES: usize = 128 << 10;

/// Adds a copy of the bytes `encoded`, which must be as many as `decoded`.
pub(crate) fn add(plan: &mut DecodePlan, chunk: &[u8], encoded: Range<usize>, decoded: Range<usize>) -> Option<()> {
    let bytes = plan.admit(chunk, &encoded, &decoded).filter(|bytes| bytes.len() == decoded.len())?;
    for along in (0..bytes.len()).step_by(STREAM_BYTES) {
        let (from, to, count) = (encoded.start + along, decoded.start + along, STREAM_BYTES.min(bytes.len() - along));
        plan.push_block(Block::of_literals(Literals::Plain(from), count))?;
        plan.end_stream(Codec::Stored, from..from + count, to..to + count);
    }
    Some(())
}
