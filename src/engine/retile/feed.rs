//! What a tile is made from: a layer's stored chunks, or the pieces that an earlier pass staged.

use std::fs::File;
use std::sync::Arc;

use itertools::Either;

use super::Layer;
use super::spill::Spill;
use crate::buffer::Buffer;
use crate::codec::Scratch;
use crate::engine::job::Job;
use crate::error::Result;
use crate::geometry::{ChunkGrid, Region, Strided};
use crate::source::{ChunkReader, Decoded};
use crate::store::read_at;

/// Plain cells in C order in a temporary file, all within one tile.
pub(super) struct Spilled {
    pub tile: u64,
    pub region: Region,
    pub file: usize,
    pub offset: u64,
}

pub(super) struct Staged {
    pub spill: Arc<Spill>,
    /// By tile.
    pub pieces: Vec<Spilled>,
}

#[derive(Clone, Copy)]
enum Origin<'a> {
    Chunk(u64),
    Spilled(&'a File, u64),
}

/// Something to read, and the cells of it that a tile wants. All regions here count from the output's origin.
pub(super) struct Input<'a> {
    pub wanted: Region,
    origin: Origin<'a>,
}

pub(super) struct Feed<'a> {
    pub layer: &'a Layer,
    /// The cells of the layer's window that this process writes.
    pub window: Region,
    pub reader: ChunkReader,
    pub staged: Option<Staged>,
}

impl<'a> Feed<'a> {
    pub fn new(layer: &'a Layer, window: Region, reader: ChunkReader) -> Self {
        Self { layer, window, reader, staged: None }
    }

    /// Boxes that hold everything there is to read.
    pub fn regions(&self) -> impl Iterator<Item = Region> {
        match &self.staged {
            Some(staged) => Either::Left(staged.pieces.iter().map(|piece| piece.region.clone())),
            None => Either::Right(
                self.reader
                    .listed_regions()
                    .filter_map(|region| self.layer.to_output(&region)?.intersection(&self.window)),
            ),
        }
    }

    /// The cells of `grid` that have something to read, with repeats.
    pub fn touched(&self, grid: &ChunkGrid) -> impl Iterator<Item = u64> {
        self.regions().flat_map(|region| grid.touching(&region).indices()).map(|index| grid.number(&index))
    }

    /// What to read for a tile. Once staged, that must be a tile of the grid that it was staged for.
    pub fn inputs(&self, tile: u64, region: &Region) -> Result<Vec<Input<'_>>> {
        let Some(Staged { spill, pieces }) = &self.staged else { return self.stored(region) };
        let own = pieces.partition_point(|piece| piece.tile < tile)..pieces.partition_point(|piece| piece.tile <= tile);
        Ok(pieces[own]
            .iter()
            .map(|piece| Input {
                wanted: piece.region.clone(),
                origin: Origin::Spilled(spill.file(piece.file), piece.offset),
            })
            .collect())
    }

    /// The stored chunks that have cells in `region`.
    pub fn stored(&self, region: &Region) -> Result<Vec<Input<'_>>> {
        let layer = self.layer;
        let Some(wanted) = region.intersection(&self.window) else { return Ok(Vec::new()) };
        let input = |chunk| {
            Some(Input {
                wanted: layer.to_output(&layer.array.chunks.region_of(chunk))?.intersection(&wanted)?,
                origin: Origin::Chunk(chunk),
            })
        };
        Ok(self.reader.stored_within(&layer.to_source(&wanted))?.into_iter().filter_map(input).collect())
    }

    pub fn read<'m>(
        &self,
        job: &Job<'_>,
        input: &Input<'_>,
        encoded: &'m mut Buffer,
        scratch: &'m mut Scratch,
    ) -> Result<Decoded<'m>> {
        match input.origin {
            Origin::Chunk(chunk) => {
                let decoded = self.reader.read_stored(chunk, encoded, scratch, &job.meter)?;
                let cells = decoded.window(&self.layer.to_source(&input.wanted));
                Ok(Decoded { bytes: decoded.bytes, region: input.wanted.clone(), cells })
            }
            Origin::Spilled(file, offset) => {
                let cells = Strided::dense(&input.wanted.shape());
                let bytes = encoded.reset(cells.cells() * self.layer.array.data_type.size())?;
                read_at(file, offset, bytes)?;
                Ok(Decoded { bytes, region: input.wanted.clone(), cells })
            }
        }
    }
}
