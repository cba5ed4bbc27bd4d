//! The codecs between one chunk's cells and its stored bytes.
//!
//! The common ones are called directly, so that each writes into reused memory of a size checked beforehand.
//! Every other one is left to zarrs.

pub(crate) mod blosc;
mod chain;
pub(crate) mod checksum;
mod filter;
mod guard;
mod lz4;
pub(crate) mod lzma;
pub(crate) mod packer;
mod partial;
mod planning;
mod probe;
pub(crate) mod shuffle;
mod stage;
mod stages;
pub(crate) mod value;
mod zstd_encoder;

pub(crate) use chain::{Chain, Serializer, swap_bytes};
pub(crate) use filter::{Filter, Operation};
pub(crate) use probe::Probe;
pub(crate) use stage::Stage;
pub(crate) use stages::{Scratch, Stages};
