//! The metadata of an output array: its source's, with as little changed as possible.

use serde_json::{Value, json};

use super::codecs::codec_name;
use super::convert::with_normal_codecs;
use super::fill::fill_to_json;
use super::{ArrayMetadata, Compressor, Node, ZarrFormat, to_v3};
use crate::element::Bits;
use crate::error::{Result, error};

/// How an output differs from its source.
pub(crate) struct Target<'a> {
    pub shape: &'a [u64],
    pub chunks: &'a [u64],
    pub shards: Option<&'a [u64]>,
    pub format: ZarrFormat,
    /// A new fill value, for v3 only.
    pub fill: Option<Bits>,
    /// In place of the source's codecs.
    pub compressor: Option<Compressor>,
    pub checksum: bool,
}

impl Target<'_> {
    pub fn node(&self, source: &ArrayMetadata) -> Result<Node> {
        let mut node = Node::clone(&source.node);
        if let (Some(compressor), ZarrFormat::V2) = (self.compressor, node.format) {
            let document = &mut node.document;
            document["dtype"] = document["dtype"].as_str().map(|dtype| dtype.replacen('>', "<", 1)).into();
            document["order"] = "C".into();
            document["filters"] = Value::Null;
            document["compressor"] = compressor.v2();
        }
        if self.format == ZarrFormat::V2 {
            if self.shards.is_some() || self.checksum {
                let lacked = if self.checksum { "no place for a checksum" } else { "no shards" };
                return Err(error!(InvalidArgument, "Zarr v2 has {lacked}").suggest(
                    "zarr_format",
                    Some("3"),
                    "writes v3",
                ));
            }
            node.document = with_normal_codecs(&node.document);
            node.document["shape"] = self.shape.into();
            node.document["chunks"] = self.chunks.into();
            return Ok(node);
        }

        let mut node = to_v3(&node)?;
        let mut codecs =
            self.compressor.map_or_else(|| source.chunk_codecs.clone(), |it| it.v3(source.data_type.size()));
        if self.checksum && codecs.last().is_none_or(|last| codec_name(last).0 != "crc32c") {
            codecs.push(json!({"name": "crc32c"}));
        }
        if source.node.format == ZarrFormat::V2 {
            node.use_standard_keys();
            // zarr-python's v3 forms of numcodecs' filters ignore a transpose before them, so such an array turns to C order.
            if codecs
                .get(1)
                .is_some_and(|second| codec_name(&codecs[0]).0 == "transpose" && codec_name(second).0 != "bytes")
            {
                codecs.remove(0);
            }
        }
        let grid = |chunk_shape: &[u64]| json!({"name": "regular", "configuration": {"chunk_shape": chunk_shape}});
        node.document["shape"] = self.shape.into();
        node.document["chunk_grid"] = grid(self.shards.unwrap_or(self.chunks));
        node.document["codecs"] = if self.shards.is_some() { sharded(self.chunks, codecs) } else { codecs.into() };
        if let Some(fill) = self.fill {
            node.document["fill_value"] = fill_to_json(fill, source.data_type);
        }
        Ok(node)
    }
}

/// With the index at the end, a shard can be written as its chunks come.
fn sharded(chunk_shape: &[u64], codecs: Vec<Value>) -> Value {
    let index_codecs = json!([{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}]);
    let settings =
        json!({"chunk_shape": chunk_shape, "codecs": codecs, "index_codecs": index_codecs, "index_location": "end"});
    json!([{"name": "sharding_indexed", "configuration": settings}])
}
