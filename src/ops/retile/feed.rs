//! What a tile is made from: a layer's stored chunks, or the pieces that an earlier pass staged.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::IoSlice;
use std::path::Path;
use std::sync::Arc;

use itertools::Either;
use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::Layer;
use super::assemble::{Memory, Part, Sheet};
use super::spill::Spill;
use crate::buffer::{Buffer, Lender};
use crate::error::{Error, Result};
use crate::geometry::{ChunkGrid, Placement, Region, Strided, hull};
use crate::ops::job::Job;
use crate::store::read_at;
use crate::zarr::codec::Scratch;
use crate::zarr::{ChunkReader, Decoded, ZarrArray};

/// Plain cells in C order in a temporary file, all within one tile.
struct Piece {
    tile: u64,
    region: Region,
    file: usize,
    offset: u64,
}

struct Staged {
    spill: Arc<Spill>,
    /// By tile.
    pieces: Vec<Piece>,
}

#[derive(Clone, Copy)]
enum Origin<'a> {
    Chunk(u64),
    Piece(&'a File, u64),
}

/// Something to read, and the cells of it that a tile wants. All regions here count from the output's origin.
pub(super) struct Input<'a> {
    pub wanted: Region,
    origin: Origin<'a>,
}

/// What the staging of all layers shares.
#[derive(Clone, Copy)]
pub(super) struct Staging<'a> {
    pub tiles: &'a ChunkGrid,
    /// Whether pieces of nothing but the fill value are left out.
    pub drops: bool,
    pub folder: &'a Path,
    /// Holds the last pass of every layer, since there may be more layers than a process can have files.
    pub spill: &'a OnceCell<Arc<Spill>>,
    pub memory: &'a Lender<Memory>,
}

pub(super) struct Feed<'a> {
    pub layer: &'a Layer<'a>,
    /// The cells of the layer's window that this process writes.
    pub window: Region,
    reader: ChunkReader<&'a ZarrArray>,
    staged: Option<Staged>,
}

impl<'a> Feed<'a> {
    pub fn new(layer: &'a Layer<'a>, window: Region, reader: ChunkReader<&'a ZarrArray>) -> Self {
        Self { layer, window, reader, staged: None }
    }

    /// Boxes that hold everything there is to read.
    fn regions(&self) -> impl Iterator<Item = Region> {
        match &self.staged {
            Some(staged) => Either::Left(staged.pieces.iter().map(|piece| piece.region.clone())),
            None => Either::Right(
                self.reader
                    .listed_regions()
                    .filter_map(|region| region.shifted(&self.layer.offset).intersection(&self.window)),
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
                origin: Origin::Piece(spill.file(piece.file), piece.offset),
            })
            .collect())
    }

    /// The stored chunks that have cells in `region`.
    pub fn stored(&self, region: &Region) -> Result<Vec<Input<'_>>> {
        let Layer { array, offset, .. } = self.layer;
        let Some(wanted) = region.intersection(&self.window) else { return Ok(Vec::new()) };
        let input = |chunk| {
            Some(Input {
                wanted: array.chunks.region_of(chunk).shifted(offset).intersection(&wanted)?,
                origin: Origin::Chunk(chunk),
            })
        };
        Ok(self.reader.stored_within(&wanted.relative_to(offset))?.into_iter().filter_map(input).collect())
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
                Ok(Decoded { region: decoded.region.shifted(&self.layer.offset), ..decoded })
            }
            Origin::Piece(file, offset) => {
                let cells = Strided::dense(&input.wanted.shape());
                let bytes = encoded.reset(cells.cells() * self.layer.array.data_type.size())?;
                read_at(file, offset, bytes)?;
                Ok(Decoded { bytes, region: input.wanted.clone(), cells })
            }
        }
    }

    /// Sorts the layer into the output's tiles through one pass per shape in `route`, whose first is in whole source chunks.
    pub fn stage(&mut self, job: &Job<'_>, route: &[Vec<u64>], staging: &Staging<'_>) -> Result<()> {
        let Some((first, between)) = route.split_first() else { return Ok(()) };
        let Staging { tiles: last, drops, folder, spill: last_spill, memory } = *staging;
        let Layer { array, offset, .. } = self.layer;
        let first = array.chunks.with_edges(first);
        let numbers: BTreeSet<u64> = self
            .regions()
            .flat_map(|region| first.touching(&region.relative_to(offset)).indices())
            .map(|index| first.number(&index))
            .collect();
        let mut tiles: Vec<_> =
            numbers.into_iter().map(|number| (number, first.region_of(number).shifted(offset))).collect();

        let failed = |cause| Error::from(cause).during(format_args!("cannot stage in {}", folder.display()));
        let new_spill = || Spill::new(folder).map(Arc::new).map_err(failed);
        for shape in between.iter().map(Some).chain([None]) {
            let (next, spill) = match shape {
                Some(shape) => (last.with_edges(shape), new_spill()?),
                None => (last.clone(), last_spill.get_or_try_init(new_spill)?.clone()),
            };
            let (pieces, ticker) = (Mutex::new(Vec::new()), job.ticker(&array.node.path, tiles.len() as u64));
            tiles.iter().par_bridge().try_for_each(|(number, region)| {
                let inputs = self.inputs(*number, region)?;
                let sheet = self.sheet(&inputs, &next);
                memory.lend(|memory| {
                    let kept = sheet.assemble(
                        job,
                        [(&*self, &inputs[..], None)].into_iter(),
                        drops.then_some(sheet.background),
                        memory,
                    )?;
                    let bytes = kept.iter().map(|(_, bytes)| IoSlice::new(&memory.sheet[bytes.clone()]));
                    let (file, start) = spill.append(bytes.collect()).map_err(failed)?;
                    let (mut pieces, mut offset) = (pieces.lock(), start);
                    for (part, bytes) in kept {
                        pieces.push(Piece { tile: part.number, region: part.region.clone(), file, offset });
                        offset += bytes.len() as u64;
                    }
                    job.meter.bytes_staged.add(offset - start);
                    Result::<_>::Ok(())
                })?;
                ticker.advance(1)
            })?;
            let mut pieces = pieces.into_inner();
            pieces.sort_unstable_by_key(|piece| (piece.tile, piece.file, piece.offset));
            tiles = pieces
                .chunk_by(|a, b| a.tile == b.tile)
                .map(|same| (same[0].tile, next.region_of(same[0].tile)))
                .collect();
            self.staged = Some(Staged { spill, pieces });
        }
        Ok(())
    }

    /// One part for each tile of `next` that the inputs reach, no larger than they are in it.
    fn sheet<'g>(&self, inputs: &[Input<'_>], next: &'g ChunkGrid) -> Sheet<'g> {
        let mut reach: BTreeMap<u64, Option<Region>> = BTreeMap::new();
        for input in inputs {
            for index in next.touching(&input.wanted).indices() {
                let known = reach.entry(next.number(&index)).or_default();
                *known = hull(known.take(), next.region(&index).intersection(&input.wanted));
            }
        }
        let parts = reach.into_iter().filter_map(|(number, region)| {
            let region = region?;
            Some(Part { number, placement: Placement::plain(Strided::dense(&region.shape())), region })
        });
        let array = self.layer.array;
        Sheet {
            grid: next,
            parts: parts.collect(),
            pad: 0,
            background: array.background(),
            keeps_missing: false,
            data_type: array.data_type,
        }
    }
}
