//! A text variable of a file.

use std::sync::Arc;

use super::{Array, Cells, File, Layout};
use crate::cache::Cache;
use crate::error::{Reason, Result, error};
use crate::geometry::Region;
use crate::limits;
use crate::source::text::{Text, TextDescription, TextKind, TextSource, without_padding};

pub(super) struct FileText {
    description: TextDescription,
    file: Arc<File>,
    cells: Cells,
    layout: Arc<Layout>,
    /// A large chunk is read in several pieces.
    unfiltered: Cache<u64, Arc<Vec<u8>>>,
}

impl FileText {
    /// Reads it once, unless it is characters: only its cells tell whether it is text or bytes.
    pub fn open(file: &Arc<File>, array: &Array) -> Result<Self> {
        if let Cells::Other(kind) = array.cells {
            let error = error!(Unsupported, "the data type {kind} is not supported, and cannot be copied from a file");
            return Err(error.suggest("arrays", Some("..."), "chooses the other arrays"));
        }
        let layout = array.layout.clone().map_err(|error| error.because(Reason::UnknownCodec))?;
        let width = layout.cell_bytes;
        limits::TEXT_BYTES.check_product([layout.grid.cells(), width as u64])?;
        let description = TextDescription {
            kind: TextKind::VariableText,
            width: None,
            is_guessed: true,
            markers: array.variable.text_markers(),
            pieces: TextDescription::usual_pieces(layout.grid.shape(), Some(width))?,
            access: file.chunk_access(),
        };
        let mut text =
            Self { description, file: file.clone(), cells: array.cells.clone(), layout, unfiltered: Cache::new(2) };
        let is_fixed = matches!(text.cells, Cells::FixedText { .. });
        // xarray joins characters by their last dimension, and netCDF reads anything wider as strings.
        if is_fixed && width == 1 || !text.is_all_text()? {
            text.description.kind = if is_fixed { TextKind::FixedBytes } else { TextKind::VariableBytes };
            text.description.width = is_fixed.then_some(width);
        }
        text.unfiltered = Cache::new(2);
        Ok(text)
    }

    fn is_all_text(&self) -> Result<bool> {
        let pieces = &self.description.pieces;
        let mut is_text = true;
        for piece in (0..pieces.len()).map(|number| pieces.region_of(number)) {
            let stored = self.layout.cells_in(&piece, &self.unfiltered)?;
            match &self.cells {
                &Cells::FixedText { padding, is_terminated } => {
                    is_text &=
                        stored.chunks(self.layout.cell_bytes).all(|cell| holds_text(cell, padding, is_terminated));
                }
                _ => self.visit(&stored, &mut |cell| {
                    is_text &= str::from_utf8(cell).is_ok();
                    Ok(())
                })?,
            }
        }
        Ok(is_text)
    }

    /// Hands on each cell as [`Text`] holds it.
    fn visit(&self, stored: &[u8], take: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut cells = stored.chunks(self.layout.cell_bytes);
        match (&self.cells, &self.description.kind) {
            (Cells::Text(follow), _) => follow(stored, take),
            (&Cells::FixedText { padding, .. }, TextKind::VariableText) => {
                cells.try_for_each(|it| take(unpadded(it, padding)))
            }
            _ => cells.try_for_each(|cell| take(without_padding(cell))),
        }
    }

    fn read_within(&self, region: &Region) -> Result<Text> {
        let mut text = Text::blank(region)?;
        let mut position = 0;
        self.visit(&self.layout.cells_in(region, &self.unfiltered)?, &mut |cell| {
            position += 1;
            text.set(position - 1, cell)
        })?;
        Ok(text)
    }
}

impl TextSource for FileText {
    fn description(&self) -> &TextDescription {
        &self.description
    }

    fn read(&self, region: &Region) -> Result<Text> {
        self.read_within(region).map_err(|error| self.file.blame(error))
    }
}

/// Whether a cell of fixed width is UTF-8, and nothing is lost by ending it at its first zero byte.
fn holds_text(cell: &[u8], padding: u8, is_terminated: bool) -> bool {
    let (text, rest) = cell.split_at(unpadded(cell, padding).len());
    str::from_utf8(text).is_ok() && (is_terminated || rest.iter().all(|byte| [0, padding].contains(byte)))
}

/// A string up to its first zero byte, and without the `padding` at its end.
pub(crate) fn unpadded(cell: &[u8], padding: u8) -> &[u8] {
    let text = cell.split(|&byte| byte == 0).next().unwrap_or_default();
    &text[..text.iter().rposition(|&byte| byte != padding).map_or(0, |last| last + 1)]
}
