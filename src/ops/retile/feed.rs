//! What a tile is made from: a layer's stored chunks, or the pieces that an earlier pass staged.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{IoSlice, Seek, Write};
use std::path::Path;

use itertools::Either;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::Layer;
use super::assemble::{Memory, Part, Sheet};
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
    /// Nameless, so that not even a kill leaves them behind. There is one per worker, since writes to a file take turns.
    files: Vec<File>,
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

pub(super) struct Feed<'a> {
    pub layer: &'a Layer<'a>,
    reader: ChunkReader<&'a ZarrArray>,
    staged: Option<Staged>,
}

impl<'a> Feed<'a> {
    pub fn list(job: &Job<'_>, layer: &'a Layer<'a>) -> Result<Self> {
        Ok(Self { layer, reader: ChunkReader::listed(layer.array, &|| job.proceed())?, staged: None })
    }

    /// Boxes that hold everything there is to read.
    fn regions(&self) -> impl Iterator<Item = Region> {
        match &self.staged {
            Some(staged) => Either::Left(staged.pieces.iter().map(|piece| piece.region.clone())),
            None => Either::Right(
                self.reader
                    .listed_regions()
                    .filter_map(|region| region.shifted(&self.layer.offset).intersection(&self.layer.window)),
            ),
        }
    }

    /// The cells of `grid` that have something to read, with repeats.
    pub fn touched(&self, grid: &ChunkGrid) -> impl Iterator<Item = u64> {
        self.regions().flat_map(|region| grid.touching(&region).indices()).map(|index| grid.number(&index))
    }

    /// What to read for a tile. Once staged, that must be a tile of the grid that it was staged for.
    pub fn inputs(&self, tile: u64, region: &Region) -> Result<Vec<Input<'_>>> {
        let Some(Staged { files, pieces }) = &self.staged else { return self.stored(region) };
        let own = pieces.partition_point(|piece| piece.tile < tile)..pieces.partition_point(|piece| piece.tile <= tile);
        Ok(pieces[own]
            .iter()
            .map(|piece| Input {
                wanted: piece.region.clone(),
                origin: Origin::Piece(&files[piece.file], piece.offset),
            })
            .collect())
    }

    /// The stored chunks that have cells in `region`.
    pub fn stored(&self, region: &Region) -> Result<Vec<Input<'_>>> {
        let Layer { array, offset, window, .. } = self.layer;
        let Some(wanted) = region.intersection(window) else { return Ok(Vec::new()) };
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

    /// Sorts the layer into the tiles of `last` through one pass per shape in `route`, whose first is in whole source chunks.
    ///
    /// Only what `is_wanted` is staged. With `drops`, pieces of nothing but the fill value are not.
    #[expect(clippy::too_many_arguments)]
    pub fn stage(
        &mut self,
        job: &Job<'_>,
        route: &[Vec<u64>],
        last: &ChunkGrid,
        is_wanted: &(dyn Fn(&Region) -> bool + Sync),
        drops: bool,
        folder: &Path,
        memory: &Lender<Memory>,
    ) -> Result<()> {
        let Layer { array, offset, .. } = self.layer;
        let first = array.chunks.with_edges(&route[0]);
        let numbers: BTreeSet<u64> = self
            .regions()
            .flat_map(|region| first.touching(&region.relative_to(offset)).indices())
            .map(|index| first.number(&index))
            .collect();
        let mut tiles: Vec<_> =
            numbers.into_iter().map(|number| (number, first.region_of(number).shifted(offset))).collect();

        for next in route[1..].iter().map(|shape| last.with_edges(shape)).chain([last.clone()]) {
            let staging = |cause| Error::from(cause).during(format_args!("cannot stage in {}", folder.display()));
            let files: Vec<_> = (0..rayon::current_num_threads())
                .map(|_| tempfile::tempfile_in(folder).map(Mutex::new))
                .collect::<Result<_, _>>()
                .map_err(staging)?;
            let (pieces, ticker) = (Mutex::new(Vec::new()), job.ticker(&array.node.path, tiles.len() as u64));
            tiles.iter().par_bridge().try_for_each(|(number, region)| {
                let mut inputs = self.inputs(*number, region)?;
                inputs.retain(|input| is_wanted(&input.wanted));
                let sheet = self.sheet(&inputs, &next, is_wanted);
                memory.lend(|memory| {
                    let kept = sheet.assemble(
                        job,
                        [(&*self, &inputs[..], None)].into_iter(),
                        drops.then_some(sheet.background),
                        memory,
                    )?;
                    let file = rayon::current_thread_index().unwrap_or(0) % files.len();
                    let start = append(
                        &mut files[file].lock(),
                        kept.iter().map(|(_, bytes)| IoSlice::new(&memory.sheet[bytes.clone()])).collect(),
                    )
                    .map_err(staging)?;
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
            self.staged = Some(Staged { files: files.into_iter().map(Mutex::into_inner).collect(), pieces });
        }
        Ok(())
    }

    /// One part for each tile of `next` that the inputs reach, no larger than they are in it.
    fn sheet<'g>(&self, inputs: &[Input<'_>], next: &'g ChunkGrid, is_wanted: &dyn Fn(&Region) -> bool) -> Sheet<'g> {
        let mut reach: BTreeMap<u64, Option<Region>> = BTreeMap::new();
        for input in inputs {
            for index in next.touching(&input.wanted).indices() {
                let known = reach.entry(next.number(&index)).or_default();
                *known = hull(known.take(), next.region(&index).intersection(&input.wanted));
            }
        }
        let parts = reach.into_iter().filter_map(|(number, region)| {
            let region = region.filter(is_wanted)?;
            Some(Part { number, placement: Placement::plain(Strided::dense(&region.shape())), region })
        });
        let array = self.layer.array;
        Sheet {
            grid: next,
            parts: parts.collect(),
            pad: 0,
            background: array.fill.unwrap_or(0),
            data_type: array.data_type,
        }
    }
}

/// Returns where the bytes start.
fn append(file: &mut File, mut parts: Vec<IoSlice<'_>>) -> std::io::Result<u64> {
    let (start, mut rest) = (file.stream_position()?, &mut parts[..]);
    while !rest.is_empty() {
        match file.write_vectored(rest)? {
            0 => return Err(std::io::ErrorKind::WriteZero.into()),
            written => IoSlice::advance_slices(&mut rest, written),
        }
    }
    Ok(start)
}
