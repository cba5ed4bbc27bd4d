//! A text variable as the one chunk of a Zarr array.

use serde_json::{Value, json};

use super::{Array, Cells, File};
use crate::error::{Result, bail};
use crate::limits;

pub(super) struct Text {
    pub data_type: Value,
    pub serializer: Value,
    /// Before compression.
    pub chunk: Vec<u8>,
}

impl Text {
    pub fn read(file: &File, array: &Array) -> Result<Self> {
        let layout = array.layout.clone()?;
        let (cells, width) = (layout.all_cells()?, layout.cell_bytes);
        let (mut chunk, mut is_lossy) = ((layout.grid.cells() as u32).to_le_bytes().to_vec(), false);
        let mut push = |bytes: &[u8]| -> Result<()> {
            let text = String::from_utf8_lossy(bytes);
            is_lossy |= text.as_bytes() != bytes;
            limits::TEXT_BYTES.check((chunk.len() + 4 + text.len()) as u64)?;
            chunk.extend((text.len() as u32).to_le_bytes());
            chunk.extend(text.as_bytes());
            Ok(())
        };
        match &array.cells {
            Cells::Text(follow) => follow(&cells, &mut push)?,
            &Cells::FixedText { padding } => {
                // xarray joins characters by their last dimension, and netCDF reads anything wider as strings.
                if width == 1 || cells.chunks(width).any(|cell| str::from_utf8(unpadded(cell, padding)).is_err()) {
                    let data_type = json!({"name": "null_terminated_bytes", "configuration": {"length_bytes": width}});
                    return Ok(Self { data_type, serializer: json!({"name": "bytes"}), chunk: cells });
                }
                cells.chunks(width).try_for_each(|cell| push(unpadded(cell, padding)))?;
            }
            other => bail!(Unsupported, "{}", other.reason_to_skip().unwrap_or_default()),
        }
        if is_lossy {
            file.warn(format_args!("bytes in {} that are not UTF-8 become U+FFFD", array.variable.path));
        }
        Ok(Self { data_type: json!("string"), serializer: json!({"name": "vlen-utf8", "configuration": {}}), chunk })
    }
}

/// A string up to its first zero byte, and without the `padding` at its end.
pub(crate) fn unpadded(cell: &[u8], padding: u8) -> &[u8] {
    let text = cell.split(|&byte| byte == 0).next().unwrap_or_default();
    &text[..text.iter().rposition(|&byte| byte != padding).map_or(0, |last| last + 1)]
}
