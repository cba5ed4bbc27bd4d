//! Blosc 1 chunks.

mod block;
mod chunk;
mod header;
mod native;

pub(super) use block::{decode_block, decode_lz4_stream};
pub(super) use chunk::{decode, plan, stream_length};
pub(super) use header::{HEADER_BYTES, Header};
pub(crate) use native::Settings;
