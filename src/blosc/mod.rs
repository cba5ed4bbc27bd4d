//! Blosc 1 chunks, as Zarr stores them, and Blosc2 frames, as `.b2nd` files hold them.

mod chunk;
mod frame;
mod native;
mod shuffle;

pub(crate) use chunk::{HEADER_BYTES, Header, decode, decode_lz4_stream, lz4_layout, stream_length};
pub(crate) use frame::{FrameChunk, FrameWriter};
pub(crate) use native::Settings;
