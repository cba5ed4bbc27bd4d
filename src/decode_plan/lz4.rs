//! Plans LZ4 blocks, which have no header.

use std::ops::Range;

use super::{Block, Codec, DecodePlan, Literals};

/// Adds one LZ4 block, which must decode to just the bytes `decoded`.
pub(crate) fn add(plan: &mut DecodePlan, chunk: &[u8], encoded: Range<usize>, decoded: Range<usize>) -> Option<()> {
    let without_last_token = plan.admit(chunk, &encoded, &decoded)?.len().checked_sub(1)?;
    // Each sequence but the last takes at least 3 bytes and gives at least 4.
    let records = (without_last_token / 3).min(decoded.len() / 4) + 1;
    plan.push_block(Block {
        sequences: encoded.clone(),
        records,
        most_bytes: decoded.len(),
        ..Block::of_literals(Literals::Plain(encoded.start), 0)
    })?;
    plan.end_stream(Codec::Lz4, encoded, decoded);
    Some(())
}
