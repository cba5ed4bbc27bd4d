//! The Zarr v2 form of the metadata that is made for a file's arrays.

use serde_json::{Value, json};

use super::{DIMENSIONS_ATTRIBUTE, Node, ZarrFormat, fill_to_json};
use crate::element::{Bits, Scalar};
use crate::source::Description;
use crate::source::text::{TextDescription, TextKind};

impl Node {
    /// For one from [`Self::for_numbers`]. In v2 the fill value is also xarray's mask.
    ///
    /// v2 has no codec for a checksum that all readers know, but deflate ends in one.
    pub fn numbers_in_v2(self, cells: &Description, fill: Option<Bits>, needs_checksum: bool) -> Self {
        let data_type = cells.data_type;
        // It cannot spell the payload of a NaN.
        let spelled =
            |fill: Bits| Scalar::Float(f64::NAN).to_bits(data_type).filter(|_| data_type.is_nan(fill)).unwrap_or(fill);
        let mut node = self.in_v2(&cells.numpy_type);
        node.document["fill_value"] = fill.map_or(Value::Null, |fill| fill_to_json(spelled(fill), data_type));
        if needs_checksum {
            node.document["compressor"] = json!({"id": "zlib", "level": 1});
        }
        if node.attributes.get("_FillValue").is_some_and(|marker| !marker.is_array()) {
            node.attributes.shift_remove("_FillValue");
        }
        node
    }

    /// For one from [`Self::for_text`].
    pub fn text_in_v2(self, cells: &TextDescription) -> Self {
        let width = cells.width.unwrap_or(1);
        let (dtype, filter) = match cells.kind {
            TextKind::VariableText => ("|O".into(), Some("vlen-utf8")),
            TextKind::VariableBytes => ("|O".into(), Some("vlen-bytes")),
            TextKind::FixedText => (format!("<U{}", width / 4), None),
            TextKind::FixedBytes | TextKind::Record(_) => (format!("|S{width}"), None),
        };
        let mut node = self.in_v2(&dtype);
        node.document["filters"] = filter.map_or(Value::Null, |id| json!([{"id": id}]));
        node
    }

    fn in_v2(mut self, dtype: &str) -> Self {
        let v3 = self.document.take();
        self.format = ZarrFormat::V2;
        self.document = json!({
            "zarr_format": 2,
            "shape": v3["shape"],
            "chunks": v3["chunk_grid"]["configuration"]["chunk_shape"],
            "dtype": dtype,
            "fill_value": null,
            "order": "C",
            "filters": null,
            "compressor": {"id": "zstd", "level": 3},
        });
        let is_scalar = v3["shape"] == json!([]);
        if let Some(names) = v3.get("dimension_names").cloned().or(is_scalar.then(|| json!([]))) {
            self.attributes.insert(DIMENSIONS_ATTRIBUTE.into(), names);
        }
        self
    }
}
