//! Blosc 1 chunks.

mod chunk;
mod native;

pub(super) use chunk::{HEADER_BYTES, Header, decode, decode_lz4_stream, plan, stream_length};
pub(crate) use native::Settings;
