//! What a tile is made from: a layer's stored chunks, or the pieces that an earlier pass staged.

use std::fs::File;
use std::sync::Arc;

use itertools::Either;

use super::layer::Layer;
use super::spill::Spill;
use crate::engine::job::{Job, side_by_side};
use crate::error::Result;
use crate::geometry::{Overlaps, Region, Strided};
use crate::source::{Buffers, ChunkReader, Decoded, OpenShards, Part};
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

/// A part of a layer, with its stored chunks listed.
pub(super) struct ListedPart<'a> {
    pub part: &'a Part,
    /// The cells of the part's window that this process writes.
    pub window: Region,
    pub reader: ChunkReader,
}

#[derive(Clone, Copy)]
enum Origin<'a> {
    Chunk(&'a ListedPart<'a>, u64),
    Spilled(&'a File, u64),
}

/// Something to read, and the cells of it that a tile wants. All regions here count from the output's origin.
pub(super) struct Input<'a> {
    pub wanted: Region,
    origin: Origin<'a>,
}

pub(super) struct Feed<'a> {
    pub layer: &'a Layer<'a>,
    /// The cells of the layer's window that this process writes.
    pub window: Region,
    parts: Vec<ListedPart<'a>>,
    windows: Overlaps,
    pub staged: Option<Staged>,
}

impl<'a> Feed<'a> {
    /// Lists the layer's chunks within `own`. `None` if it has no cell there.
    pub fn open(job: &Job<'_>, layer: &'a Layer<'a>, own: &Region, shards: &OpenShards) -> Result<Option<Self>> {
        let Some(window) = layer.window.intersection(own) else { return Ok(None) };
        let listed = side_by_side(&layer.parts, |&part| {
            let Some(window) = part.window().intersection(own) else { return Ok(None) };
            let reader = ChunkReader::listed(&part.array, &part.to_source(&window), shards, &job.opener.stop)?;
            Ok(Some(ListedPart { part, window, reader }))
        })?;
        let parts: Vec<_> = listed.into_iter().flatten().collect();
        let windows = Overlaps::new(parts.iter().map(|part| part.window.clone()).collect());
        Ok(Some(Self { layer, window, parts, windows, staged: None }))
    }

    /// Those that have a cell in `region`.
    pub fn parts_in(&self, region: &Region) -> impl Iterator<Item = &ListedPart<'a>> {
        self.windows.with(region).map(|position| &self.parts[position])
    }

    /// Boxes that hold everything there is to read.
    pub fn regions(&self) -> impl Iterator<Item = Region> {
        match &self.staged {
            Some(staged) => Either::Left(staged.pieces.iter().map(|piece| piece.region.clone())),
            None => Either::Right(self.parts.iter().flat_map(|listed| {
                listed.reader.listed_regions().filter_map(|it| listed.part.to_whole(&it)?.intersection(&listed.window))
            })),
        }
    }

    /// What to read for a tile. Once staged, that must be a tile of the grid that it was staged for.
    pub fn inputs(&self, tile: u64, region: &Region) -> Result<Vec<Input<'_>>> {
        let Some(Staged { spill, pieces }) = &self.staged else { return self.stored(region) };
        let own = pieces.partition_point(|piece| piece.tile < tile)..pieces.partition_point(|piece| piece.tile <= tile);
        let input = |piece: &Spilled| Input {
            wanted: piece.region.clone(),
            origin: Origin::Spilled(spill.file(piece.file), piece.offset),
        };
        Ok(pieces[own].iter().map(input).collect())
    }

    /// The stored chunks that have cells in `region`.
    pub fn stored(&self, region: &Region) -> Result<Vec<Input<'_>>> {
        let mut inputs = Vec::new();
        for listed in self.parts_in(region) {
            let ListedPart { part, window, reader } = listed;
            let Some(shared) = region.intersection(window) else { continue };
            for chunk in reader.stored_within(&part.to_source(&shared))? {
                let cells = part.to_whole(&part.array.chunks.region_of(chunk));
                if let Some(wanted) = cells.and_then(|cells| cells.intersection(&shared)) {
                    inputs.push(Input { wanted, origin: Origin::Chunk(listed, chunk) });
                }
            }
        }
        Ok(inputs)
    }
}

impl Input<'_> {
    /// Shows `look` the cells that are wanted.
    pub fn read(
        &self,
        job: &Job<'_>,
        cell_bytes: usize,
        buffers: &mut Buffers,
        look: impl FnOnce(Decoded<'_>) -> Result<()>,
    ) -> Result<()> {
        let region = self.wanted.clone();
        match self.origin {
            Origin::Chunk(ListedPart { part, reader, .. }, chunk) => {
                let piece = part.to_source(&region);
                let mut chunk = reader.open_stored(chunk, buffers)?;
                let decoded = chunk.decode(std::slice::from_ref(&piece), &job.meter)?;
                look(Decoded { cells: decoded.window(&piece), bytes: decoded.bytes, region })
            }
            Origin::Spilled(file, offset) => {
                let cells = Strided::dense(&region.shape());
                let bytes = buffers.encoded.reset(cells.cells() * cell_bytes)?;
                read_at(file, offset, bytes)?;
                look(Decoded { bytes: (&*bytes).into(), region, cells })
            }
        }
    }
}
