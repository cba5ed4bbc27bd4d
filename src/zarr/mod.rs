//! Zarr v2 and v3: metadata, chunk keys, codecs, shards and probes.

mod array;
mod attributes;
pub(crate) mod codec;
mod convert;
mod hierarchy;
pub(crate) mod json;
mod keys;
mod node;
mod probe;
mod reader;
mod records;
mod shard;
mod target;
mod writer;

pub(crate) use array::{Listed, StoredChunk, ZarrArray, list_keys};
pub(crate) use attributes::{DOMAIN_ATTRIBUTE, MARKER_ATTRIBUTES, PACKING_ATTRIBUTES};
pub(crate) use convert::to_v3;
pub(crate) use hierarchy::{Hierarchy, write_hierarchy};
pub(crate) use node::Node;
pub use node::ZarrFormat;
pub(crate) use probe::Probe;
pub(crate) use reader::{ChunkReader, Decoded, OpenShards};
pub(crate) use target::Target;
pub(crate) use writer::ChunkWriter;
