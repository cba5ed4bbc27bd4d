//! A text variable as the one chunk of a Zarr array.

use serde_json::{Value, json};

use super::{Array, Cells};
use crate::error::{Result, bail};
use crate::limits;

pub(super) struct Text {
    pub data_type: Value,
    pub serializer: Value,
    /// Before compression.
    pub chunk: Vec<u8>,
}

impl Text {
    pub fn read(array: &Array) -> Result<Self> {
        let layout = array.layout.clone()?;
        let (cells, width) = (layout.all_cells()?, layout.cell_bytes);
        let (mut chunk, mut is_utf8) = ((layout.grid.cells() as u32).to_le_bytes().to_vec(), true);
        let mut push = |bytes: &[u8]| -> Result<()> {
            is_utf8 &= str::from_utf8(bytes).is_ok();
            limits::TEXT_BYTES.check((chunk.len() + 4 + bytes.len()) as u64)?;
            chunk.extend((bytes.len() as u32).to_le_bytes());
            chunk.extend(bytes);
            Ok(())
        };
        match &array.cells {
            Cells::Text(follow) => follow(&cells, &mut push)?,
            &Cells::FixedText { padding, is_terminated } => {
                let is_text = |cell: &[u8]| {
                    let (text, rest) = cell.split_at(unpadded(cell, padding).len());
                    str::from_utf8(text).is_ok()
                        && (is_terminated || rest.iter().all(|byte| [0, padding].contains(byte)))
                };
                // xarray joins characters by their last dimension, and netCDF reads anything wider as strings.
                if width == 1 || !cells.chunks(width).all(is_text) {
                    let data_type = json!({"name": "null_terminated_bytes", "configuration": {"length_bytes": width}});
                    return Ok(Self { data_type, serializer: json!({"name": "bytes"}), chunk: cells });
                }
                cells.chunks(width).try_for_each(|cell| push(unpadded(cell, padding)))?;
            }
            other => bail!(Unsupported, "{}", other.reason_to_skip().unwrap_or_default()),
        }
        let (data_type, codec) =
            if is_utf8 { ("string", "vlen-utf8") } else { ("variable_length_bytes", "vlen-bytes") };
        Ok(Self { data_type: data_type.into(), serializer: json!({"name": codec, "configuration": {}}), chunk })
    }
}

/// A string up to its first zero byte, and without the `padding` at its end.
pub(crate) fn unpadded(cell: &[u8], padding: u8) -> &[u8] {
    let text = cell.split(|&byte| byte == 0).next().unwrap_or_default();
    &text[..text.iter().rposition(|&byte| byte != padding).map_or(0, |last| last + 1)]
}
