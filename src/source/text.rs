//! Arrays whose cells chunkscan moves but does not judge: text, bytes and records. All three are called text here.

use std::borrow::Cow;

use serde_json::Value;

use crate::error::Result;
use crate::geometry::{ChunkGrid, Offsets, Region, Strided, slabs};
use crate::limits;
use crate::store::Access;

/// Text is read and written about this many cells at a time, and at most this many bytes of fixed width.
const PIECE_CELLS: u64 = 1 << 18;
const PIECE_BYTES: u64 = 2 << 20;
/// What a cell of variable length is taken to have, before it is read.
const USUAL_CELL_BYTES: u64 = 16;

/// Cells can move between arrays of one kind.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum TextKind {
    /// UTF-32.
    FixedText,
    FixedBytes,
    /// A record or raw bytes, with its type as its format spells it.
    Record(Value),
    /// UTF-8.
    VariableText,
    VariableBytes,
}

impl TextKind {
    /// A cell of this kind as UTF-8. Bytes stay as they are.
    pub fn as_utf8<'a>(&self, cell: &'a [u8]) -> Cow<'a, [u8]> {
        if *self != Self::FixedText {
            return cell.into();
        }
        // The last letter has lost the zeros at its end.
        let codes = cell.chunks(4).map(|bytes| bytes.iter().rev().fold(0, |code, &byte| code << 8 | u32::from(byte)));
        let letters = codes.map(|code| char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER));
        letters.collect::<String>().into_bytes().into()
    }

    /// The inverse. `None` if this kind is text, and the bytes are not UTF-8.
    pub fn cell_of<'a>(&self, utf8: &'a [u8]) -> Option<Cow<'a, [u8]>> {
        match self {
            Self::FixedText => {
                let letters = str::from_utf8(utf8).ok()?.chars();
                let padded: Vec<u8> = letters.flat_map(|letter| u32::from(letter).to_le_bytes()).collect();
                Some(without_padding(&padded).to_vec().into())
            }
            Self::VariableText => str::from_utf8(utf8).ok().map(|_| utf8.into()),
            _ => Some(utf8.into()),
        }
    }
}

#[derive(Clone)]
pub(crate) struct TextDescription {
    pub kind: TextKind,
    /// The bytes in a cell, if all have the same.
    pub width: Option<usize>,
    /// Whether the kind follows from the cells, as in a file, where text is bytes only if it is not UTF-8.
    pub is_guessed: bool,
    /// The values that xarray masks.
    pub markers: Vec<Value>,
    /// The boxes in which it is best read.
    pub pieces: ChunkGrid,
    pub access: Access,
}

/// What a format provides for each of its arrays of text.
pub(crate) trait TextSource: Send + Sync {
    fn description(&self) -> &TextDescription;

    /// `region` lies within the shape.
    fn read(&self, region: &Region) -> Result<Text>;

    /// Decodes what is stored for a region within one piece. False if nothing is.
    fn check(&self, region: &Region) -> Result<bool> {
        self.read(region).map(|_| true)
    }

    /// Whether it is known that a flipped bit would show.
    fn has_checksum(&self) -> bool {
        false
    }
}

impl TextDescription {
    /// For text without chunks of its own. It is one piece unless it is large.
    pub fn usual_pieces(shape: &[u64], width: Option<usize>) -> Result<ChunkGrid> {
        let shape_with_cells: Vec<u64> = shape.iter().map(|&length| length.max(1)).collect();
        let cells = PIECE_CELLS.min(PIECE_BYTES / width.unwrap_or(1) as u64);
        let first = slabs(&shape_with_cells, cells).next();
        ChunkGrid::regular(shape, &first.map_or(shape_with_cells, |slab| slab.shape()))
    }

    /// About the memory that it takes to read a piece and to write or compare it.
    pub fn working_bytes(&self) -> u64 {
        let cell_bytes = 4 * self.width.map_or(USUAL_CELL_BYTES, |width| width as u64) + 32;
        self.pieces.longest_edges().into_iter().fold(cell_bytes, u64::saturating_mul)
    }

    pub fn type_name(&self) -> String {
        let width = self.width.unwrap_or(0);
        match &self.kind {
            TextKind::FixedText => format!("text of {} letters", width / 4),
            TextKind::FixedBytes => format!("{width} bytes"),
            TextKind::Record(fields) => fields.to_string(),
            TextKind::VariableText => "string".into(),
            TextKind::VariableBytes => "bytes of any length".into(),
        }
    }
}

/// A box of cells. One of fixed width is held little-endian, and without the zeros that pad it.
#[derive(Debug)]
pub(crate) struct Text {
    region: Region,
    bytes: Vec<u8>,
    /// Where each cell starts and ends in `bytes`, in C order.
    spans: Vec<[u32; 2]>,
}

impl Text {
    /// With every cell empty.
    pub fn blank(region: &Region) -> Result<Self> {
        let cells = limits::TEXT_CELLS_AT_ONCE.check(region.cells())?;
        Ok(Self { region: region.clone(), bytes: Vec::new(), spans: vec![[0; 2]; cells as usize] })
    }

    /// `position` counts the cells in C order.
    pub fn get(&self, position: usize) -> &[u8] {
        let [start, end] = self.spans[position];
        &self.bytes[start as usize..end as usize]
    }

    pub fn cells(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.spans.len()).map(|position| self.get(position))
    }

    pub fn set(&mut self, position: usize, cell: &[u8]) -> Result<()> {
        let start = self.bytes.len();
        let end = limits::TEXT_BYTES_AT_ONCE.check((start + cell.len()) as u64)?;
        self.bytes.extend_from_slice(cell);
        self.spans[position] = [start as u32, end as u32];
        Ok(())
    }

    /// The positions of the cells of a box within it, in C order.
    pub fn positions(&self, part: &Region) -> Offsets {
        Strided::dense(&self.region.shape()).window(&part.relative_to(&self.region.start())).offsets()
    }

    /// Copies all cells of `other` into a box of the same shape.
    pub fn place(&mut self, other: &Self, part: &Region) -> Result<()> {
        for (position, cell) in self.positions(part).zip(other.cells()) {
            self.set(position, cell)?;
        }
        Ok(())
    }
}

/// A cell of fixed width without the zeros at its end.
pub(crate) fn without_padding(cell: &[u8]) -> &[u8] {
    &cell[..cell.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
}
