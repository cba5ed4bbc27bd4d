//! Decode plans: what a device needs to know to decode a chunk, read from the chunk's headers alone.
//!
//! A planner adds streams in the order of their decoded bytes. `None` means that the host must decode the chunk,
//! because it is malformed or needs something that the device lacks. The plan is then of no use.

mod bytes;
pub(crate) mod deflate;
pub(crate) mod entropy;
mod lookup;
pub(crate) mod lz4;
mod plan;
pub(crate) mod stored;
mod sum;
pub(crate) mod zstd;
pub(crate) mod zstd_headers;

use std::ops::Range;

pub(crate) use bytes::{EncodedBytes, Headers, take_first, take_last};
pub(crate) use lookup::Lookup;
pub(crate) use plan::{Block, DecodePlan, Literals, Parser, Shuffle, Stream};
pub(crate) use sum::{Sum, SumKind, Summed, Tallied};

/// Adds the streams of one codec, from a range of encoded bytes to a range of decoded ones.
pub(crate) type Planner = fn(&mut DecodePlan, &mut Headers<'_>, Range<usize>, Range<usize>) -> Option<()>;
