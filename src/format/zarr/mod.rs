//! Zarr v2 and v3: metadata, chunk keys and shards.

mod array;
mod codecs;
mod compressor;
mod convert;
mod describe;
mod document;
mod fill;
mod foreign;
mod hierarchy;
mod keys;
mod lookalikes;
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
mod version2;
mod writer;

pub(crate) use array::{ArrayMetadata, ZarrArray};
pub use compressor::Compressor;
pub(crate) use convert::to_v3;
pub(crate) use describe::separate_phony_dimensions;
pub(crate) use document::Document;
pub(crate) use fill::{fill_to_json, marker_to_json};
pub(crate) use foreign::open_foreign;
pub(crate) use hierarchy::{Hierarchy, write_hierarchy};
pub(crate) use node::Node;
pub use node::ZarrFormat;
pub(crate) use objects::Objects;
pub(crate) use target::Target;
pub(crate) use text::TextWriter;
pub(crate) use writer::ChunkWriter;

use crate::store::{Landmarks, OutputKind, is_own_file};

/// The files that describe a node of a hierarchy.
pub(crate) const METADATA_FILES: [&str; 5] = ["zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata"];
pub(crate) const LANDMARKS: Landmarks = Landmarks { all: &METADATA_FILES, of_groups: &["zarr.json", ".zgroup"] };
const DIMENSIONS_ATTRIBUTE: &str = "_ARRAY_DIMENSIONS";

/// An empty folder counts as a store too.
pub(crate) const OUTPUT: OutputKind = OutputKind {
    extension: ".zarr",
    noun: "Zarr store",
    recognises: |path| {
        let has_metadata = || METADATA_FILES[..3].iter().any(|name| path.join(name).is_file());
        let is_own = |entry: std::io::Result<std::fs::DirEntry>| {
            entry.is_ok_and(|entry| is_own_file(&entry.file_name().to_string_lossy()))
        };
        Ok(path.is_dir() && (has_metadata() || path.read_dir()?.all(is_own)))
    },
};
