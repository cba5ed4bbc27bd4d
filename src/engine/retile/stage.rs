//! Sorting a layer into the output's tiles through temporary files.

use std::collections::{BTreeMap, BTreeSet};
use std::io::IoSlice;
use std::path::Path;
use std::sync::Arc;

use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::assemble::{Assembly, Workspace};
use super::feed::{Feed, Input, Spilled, Staged};
use super::spill::Spill;
use crate::buffer::Lender;
use crate::engine::job::Job;
use crate::error::{Error, Result};
use crate::geometry::{ChunkGrid, Placement, Region, Sheet, Strided, hull};

/// What the staging of all layers shares.
#[derive(Clone, Copy)]
pub(super) struct Staging<'a> {
    pub tiles: &'a ChunkGrid,
    /// Whether pieces of nothing but the fill value are left out.
    pub drops: bool,
    pub folder: &'a Path,
    /// Holds the last pass of every layer, since there may be more layers than a process can have files.
    pub spill: &'a OnceCell<Arc<Spill>>,
    pub workspace: &'a Lender<Workspace>,
}

impl Feed<'_> {
    /// Sorts the layer into the output's tiles through one pass per shape in `route`, whose first is in whole source chunks.
    pub fn stage(&mut self, job: &Job<'_>, route: &[Vec<u64>], staging: &Staging<'_>) -> Result<()> {
        let Some((first, between)) = route.split_first() else { return Ok(()) };
        let Staging { tiles: last, drops, folder, spill: last_spill, workspace } = *staging;
        let (layer, array) = (self.layer, &self.layer.array);
        let first = array.chunks.with_edges(first);
        let numbers: BTreeSet<u64> = self
            .regions()
            .flat_map(|region| first.touching(&layer.to_source(&region)).indices())
            .map(|index| first.number(&index))
            .collect();
        let mut tiles: Vec<_> = numbers
            .into_iter()
            .filter_map(|number| Some((number, layer.to_output(&first.region_of(number))?)))
            .collect();

        let failed = |cause| Error::from(cause).during(format_args!("cannot stage in {}", folder.display()));
        let new_spill = || Spill::new(folder).map(Arc::new).map_err(failed);
        for shape in between.iter().map(Some).chain([None]) {
            let (next, spill) = match shape {
                Some(shape) => (last.with_edges(shape), new_spill()?),
                None => (last.clone(), last_spill.get_or_try_init(new_spill)?.clone()),
            };
            let (pieces, ticker) = (Mutex::new(Vec::new()), job.ticker(&array.variable.path, tiles.len() as u64));
            tiles.iter().par_bridge().try_for_each(|(number, region)| {
                let inputs = self.inputs(*number, region)?;
                let assembly = self.assembly(&inputs, &next);
                workspace.lend(|workspace| {
                    let kept = assembly.assemble(
                        job,
                        [(&*self, &inputs[..], None)].into_iter(),
                        drops.then_some(array.background()),
                        workspace,
                    )?;
                    let bytes = kept.iter().map(|(_, bytes)| IoSlice::new(&workspace.sheet[bytes.clone()]));
                    let (file, start) = spill.append(bytes.collect()).map_err(failed)?;
                    let (mut pieces, mut offset) = (pieces.lock(), start);
                    for (berth, bytes) in kept {
                        pieces.push(Spilled { tile: berth.number, region: berth.region.clone(), file, offset });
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

    /// One berth for each tile of `next` that the inputs reach, no larger than they are in it.
    fn assembly<'g>(&self, inputs: &[Input<'_>], next: &'g ChunkGrid) -> Assembly<'g> {
        let mut reach: BTreeMap<u64, Option<Region>> = BTreeMap::new();
        for input in inputs {
            for index in next.touching(&input.wanted).indices() {
                let known = reach.entry(next.number(&index)).or_default();
                *known = hull(known.take(), next.region(&index).intersection(&input.wanted));
            }
        }
        let boxes = reach.into_iter().filter_map(|(number, region)| {
            let placement = Placement::plain(Strided::dense(&region.as_ref()?.shape()));
            Some((number, region?, placement))
        });
        Assembly {
            sheet: Sheet::new(next, 0, boxes),
            pad: 0,
            keeps_missing: false,
            data_type: self.layer.array.data_type,
        }
    }
}
