//! Blosc 1 chunks.

mod chunk;
mod header;
mod native;

pub(super) use chunk::{decode, decode_lz4_stream, plan, stream_length};
pub(super) use header::{HEADER_BYTES, Header};
pub(crate) use native::Settings;
