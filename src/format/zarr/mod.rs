//! Zarr v2 and v3: metadata, chunk keys and shards.

mod array;
mod codecs;
mod compressor;
mod consolidated;
mod convert;
mod describe;
mod fill;
mod foreign;
mod hierarchy;
mod keys;
pub(crate) mod nczarr;
mod node;
mod objects;
mod rare_codecs;
mod records;
mod settings;
mod shard;
mod source;
mod target;
mod text;
mod writer;

pub(crate) use array::{ArrayMetadata, ZarrArray};
pub use compressor::Compressor;
pub(crate) use consolidated::refreshed_summary;
pub(crate) use convert::to_v3;
pub(crate) use describe::separate_phony_dimensions;
pub(crate) use fill::{fill_to_json, marker_to_json};
pub(crate) use foreign::open_foreign;
pub(crate) use hierarchy::{Hierarchy, write_hierarchy};
pub(crate) use node::Node;
pub use node::ZarrFormat;
pub(crate) use objects::Objects;
pub(crate) use target::Target;
pub(crate) use text::TextWriter;
pub(crate) use writer::ChunkWriter;

use crate::store::OutputKind;

/// The files that describe a node of a hierarchy.
pub(crate) const METADATA_FILES: [&str; 5] = ["zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata"];
const DIMENSIONS_ATTRIBUTE: &str = "_ARRAY_DIMENSIONS";

/// An empty folder counts as a store too.
pub(crate) const OUTPUT: OutputKind = OutputKind {
    extension: ".zarr",
    noun: "Zarr store",
    recognises: |path| {
        let has_metadata = || METADATA_FILES[..3].iter().any(|name| path.join(name).is_file());
        Ok(path.is_dir() && (has_metadata() || path.read_dir()?.next().is_none()))
    },
};
