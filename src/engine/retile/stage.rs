//! Sorting a layer into the output's tiles through temporary files.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, IoSlice};
use std::path::Path;
use std::sync::Arc;

use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::assemble::{Assembly, Laid, Workspace};
use super::feed::{Feed, Input, Spilled, Staged};
use super::spill::Spill;
use crate::buffer::Lender;
use crate::engine::job::Job;
use crate::error::{Error, Result};
use crate::geometry::{Atlas, ChunkGrid, Placement, Region, Strided, hull};

/// What the staging of all layers shares.
pub(super) struct Staging<'a> {
    job: &'a Job<'a>,
    /// The output's tiles.
    tiles: &'a ChunkGrid,
    /// Whether pieces of nothing but the fill value are left out.
    drops: bool,
    folder: &'a Path,
    /// Holds the last pass of every layer, since there may be more layers than a process can have files.
    last_spill: OnceCell<Arc<Spill>>,
    workspaces: &'a Lender<Workspace>,
}

/// What a pass reads at once.
struct PassTile {
    number: u64,
    region: Region,
}

impl<'a> Staging<'a> {
    pub fn new(
        job: &'a Job<'a>,
        tiles: &'a ChunkGrid,
        drops: bool,
        folder: &'a Path,
        workspaces: &'a Lender<Workspace>,
    ) -> Self {
        Self { job, tiles, drops, folder, last_spill: OnceCell::new(), workspaces }
    }

    fn failed(&self, cause: io::Error) -> Error {
        Error::from(cause).during(format_args!("cannot stage in {}", self.folder.display()))
    }

    fn new_spill(&self) -> Result<Arc<Spill>> {
        Spill::new(self.folder).map(Arc::new).map_err(|cause| self.failed(cause))
    }

    /// Takes one pass for each tile shape in `route`, whose first is in whole source chunks.
    pub fn stage(&self, feed: &mut Feed<'_>, route: &[Vec<u64>]) -> Result<()> {
        let Some((first, between)) = route.split_first() else { return Ok(()) };
        let mut tiles = first_tiles(feed, first)?;
        for shape in between {
            tiles = self.pass(feed, &tiles, &self.tiles.with_edges(shape), self.new_spill()?)?;
        }
        let spill = self.last_spill.get_or_try_init(|| self.new_spill())?;
        self.pass(feed, &tiles, self.tiles, spill.clone())?;
        Ok(())
    }

    /// Reads `tiles`, and leaves the feed with their cells in pieces for the tiles of `next`. Returns those that have any.
    fn pass(
        &self,
        feed: &mut Feed<'_>,
        tiles: &[PassTile],
        next: &ChunkGrid,
        spill: Arc<Spill>,
    ) -> Result<Vec<PassTile>> {
        let ticker = self.job.ticker(&feed.layer.parts[0].array.variable.path, tiles.len() as u64);
        let pieces = Mutex::new(Vec::new());
        tiles.iter().par_bridge().try_for_each(|tile| {
            let spilled = self.workspaces.lend(|workspace| self.spill_tile(feed, tile, next, &spill, workspace))?;
            pieces.lock().extend(spilled);
            ticker.advance(1)
        })?;
        let mut pieces = pieces.into_inner();
        pieces.sort_unstable_by_key(|piece| (piece.tile, piece.file, piece.offset));
        let numbers = pieces.chunk_by(|a, b| a.tile == b.tile).map(|same| same[0].tile);
        let filled = numbers.map(|number| PassTile { number, region: next.region_of(number) }).collect();
        feed.staged = Some(Staged { spill, pieces });
        Ok(filled)
    }

    fn spill_tile(
        &self,
        feed: &Feed<'_>,
        tile: &PassTile,
        next: &ChunkGrid,
        spill: &Spill,
        workspace: &mut Workspace,
    ) -> Result<Vec<Spilled>> {
        let inputs = feed.inputs(tile.number, &tile.region)?;
        let data_type = feed.layer.parts[0].array.data_type;
        let assembly =
            Assembly { job: self.job, atlas: pieces_of(&inputs, next), pad: 0, data_type, keeps_missing: false };
        let layer = Laid { feed, inputs: &inputs, only_valid: None };
        let kept =
            assembly.assemble([layer].into_iter(), self.drops.then_some(feed.layer.absent_value()), workspace)?;

        let bytes = kept.iter().map(|entry| IoSlice::new(&workspace.atlas[assembly.bytes_of(entry)]));
        let (file, start) = spill.append(bytes.collect()).map_err(|cause| self.failed(cause))?;
        let mut offset = start;
        let mut pieces = Vec::new();
        for entry in kept {
            pieces.push(Spilled { tile: entry.number, region: entry.region.clone(), file, offset });
            offset += assembly.bytes_of(entry).len() as u64;
        }
        self.job.meter.bytes_staged.add(offset - start);
        Ok(pieces)
    }
}

/// The tiles of this shape that have something to read. They line up with the layer's own chunks.
fn first_tiles(feed: &Feed<'_>, shape: &[u64]) -> Result<Vec<PassTile>> {
    let layer = feed.layer;
    let grid = ChunkGrid::regular(&layer.own_shape(), shape)?;
    let indices = feed.regions().flat_map(|region| grid.touching(&layer.to_own(&region)).indices());
    let numbers: BTreeSet<u64> = indices.map(|index| grid.number(&index)).collect();
    let tile = |number| Some(PassTile { number, region: layer.to_whole(&grid.region_of(number))? });
    Ok(numbers.into_iter().filter_map(tile).collect())
}

/// One entry for each tile of `next` that the inputs reach, no larger than they are in it.
fn pieces_of<'g>(inputs: &[Input<'_>], next: &'g ChunkGrid) -> Atlas<'g> {
    let mut reach: BTreeMap<u64, Option<Region>> = BTreeMap::new();
    for input in inputs {
        for index in next.touching(&input.wanted).indices() {
            let known = reach.entry(next.number(&index)).or_default();
            *known = hull(known.take(), next.region(&index).intersection(&input.wanted));
        }
    }
    let boxes = reach.into_iter().filter_map(|(number, region)| {
        let region = region?;
        let placement = Placement::plain(Strided::dense(&region.shape()));
        Some((number, region, placement))
    });
    Atlas::new(next, 0, boxes)
}
