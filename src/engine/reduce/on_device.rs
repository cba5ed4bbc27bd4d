//! The device's share of a reduction, in rounds.
//!
//! A round's chunks are decoded onto a shelf, and folded only once they are known to be sound. Their planes come back to
//! the host, so nothing on the device outlives a round, and the host can do again whatever fails.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use itertools::Itertools;
use rayon::prelude::*;

use super::Method;
use super::inputs::Input;
use super::run::{At, Running};
use crate::backend::Decodable;
use crate::element::Planes;
use crate::engine::job::side_by_side;
use crate::engine::pipeline::{Answered, Pipeline, Shelf, Shelved, Volume, decodable_bytes};
use crate::engine::retile::Sink;
use crate::error::{ErrorKind, Result};
use crate::geometry::Transfer;
use crate::gpu::Place;
use crate::source::{Chunk, Decoded};

/// The decoded bytes in a round, and its chunks.
const ROUND_BYTES: u64 = 256 << 20;
const ROUND_CHUNKS: u64 = 1 << 14;
/// The cells whose planes come back together.
const CELLS_AT_ONCE: usize = 1 << 19;

pub(super) struct DeviceSide<'a> {
    /// Its tags are positions in a round.
    pipeline: Pipeline<'a, Place, usize>,
    /// Percentiles and first cells need the cells themselves, which the host would have to get back.
    has_planes: bool,
    slots: usize,
    shelf: OnceLock<Option<Arc<Shelf>>>,
}

impl DeviceSide<'_> {
    pub fn is_to_be_used(&self) -> bool {
        self.has_planes && self.pipeline.uses_device()
    }
}

/// Folds into one copy of a block's planes, which has room for no more.
struct Lot {
    at: At,
    folds: Vec<Transfer>,
    cells: usize,
    taken: u64,
}

impl<'a, S: Sink, F: Fn(usize) -> S + Sync> Running<'a, F> {
    pub fn device_side(&self) -> DeviceSide<'a> {
        let levels = &self.reduction.levels;
        let has_planes = levels.iter().any(|level| !level.outcomes().is_empty() && !level.has_percentiles());
        let array = &self.reduction.parts[0].array;
        let chunk_bytes = self.reduction.parts.iter().map(|part| part.array.chunk_bytes()).max().unwrap_or(1);
        let all = chunk_bytes.saturating_mul(self.inputs.all.len() as u64);
        let is_decodable = has_planes && array.chain.may_have_plan() && !levels[0].outcomes().is_empty();
        let decodable = Decodable { most: if is_decodable { all } else { 0 }, likely: 0 };
        let slots = (ROUND_BYTES.min(all) / chunk_bytes).clamp(1, ROUND_CHUNKS) as usize;
        let pipeline = Pipeline::new(self.job, Volume { all: all.min(ROUND_BYTES), decodable }).uncounted();
        DeviceSide { pipeline, has_planes, slots, shelf: OnceLock::new() }
    }

    pub fn on_host(&self, device: &DeviceSide<'_>, input: Input) -> Result<()> {
        self.ticker.advance(1)?;
        self.only_on_host(device, input, &self.reached(input))
    }

    fn only_on_host(&self, device: &DeviceSide<'_>, input: Input, blocks: &[At]) -> Result<()> {
        if blocks.is_empty() {
            return Ok(());
        }
        self.inputs.open(input, |chunk, piece| {
            let decodable_bytes = decodable_bytes(chunk);
            let decoded =
                device.pipeline.balancer().on_host(decodable_bytes, || self.inputs.decode(input, chunk, piece))?;
            self.add_to_all(blocks, &decoded)
        })
    }

    /// Does some inputs from the start of `rest`, and returns how many.
    pub fn round_on_device(&self, device: &DeviceSide<'_>, rest: &[Input]) -> Result<usize> {
        let balancer = device.pipeline.balancer();
        if !device.has_planes || rest.is_empty() {
            return Ok(0);
        }
        let Some(gpu) = balancer.device() else { return Ok(0) };
        let largest = self.reduction.parts.iter().map(|part| &part.array).max_by_key(|array| array.chunk_bytes());
        let shelf = device.shelf.get_or_init(|| Shelf::new(gpu, largest?, device.slots).map(Arc::new));

        let round = &rest[..device.slots.min(rest.len())];
        let offer = |position: &usize| Ok(self.offer(device, shelf.as_ref(), round[*position], *position));
        let offered = side_by_side(&(0..round.len()).collect_vec(), offer)?;
        let waiting = Instant::now();
        let answers = device.pipeline.finish();
        let mut shelved: Vec<Option<(Shelved, Vec<At>)>> = offered.into_iter().try_collect()?;
        for Answered { tag: position, answer } in answers? {
            match (answer, &shelved[position]) {
                (Ok(()), _) => {}
                (Err(error), Some((_, blocks))) if error.kind() == ErrorKind::Gpu && balancer.is_auto() => {
                    self.only_on_host(device, round[position], blocks)?;
                    shelved[position] = None;
                }
                (Err(error), _) => return Err(self.inputs.blame(round[position], error)),
            }
        }
        balancer.waited(waiting.elapsed());

        let mut by_block = BTreeMap::<At, Vec<(Input, &Shelved)>>::new();
        for (&input, (slot, blocks)) in
            round.iter().zip(&shelved).filter_map(|(input, own)| Some((input, own.as_ref()?)))
        {
            for &at in blocks {
                by_block.entry(at).or_default().push((input, slot));
            }
        }
        let block_cells = |at: &At| self.ledgers[at.level].grid.longest_edges().iter().product::<u64>() as usize;
        let at_once = by_block.keys().next().map_or(1, |at| (CELLS_AT_ONCE / block_cells(at)).max(1));
        for some in by_block.into_iter().collect_vec().chunks(at_once) {
            self.fold_shelved(device, some)?;
        }
        self.job.meter.chunks_reduced_on_gpu.add(shelved.iter().flatten().count() as u64);
        Ok(round.len())
    }

    /// The slot that the device is going to fill, with the blocks that wait for it. The host has done the others.
    fn offer(
        &self,
        device: &DeviceSide<'_>,
        shelf: Option<&Arc<Shelf>>,
        input: Input,
        position: usize,
    ) -> Result<Option<(Shelved, Vec<At>)>> {
        self.ticker.advance(1)?;
        let takes_firsts = |at: &At| matches!(self.ledgers[at.level].level.method, Method::First);
        let (of_firsts, blocks): (Vec<At>, Vec<At>) = self.reached(input).into_iter().partition(takes_firsts);
        if of_firsts.is_empty() && blocks.is_empty() {
            return Ok(None);
        }
        self.inputs.open(input, |chunk, piece| {
            let slot = shelf.filter(|_| matches!(chunk, Chunk::Encoded(_))).and_then(|shelf| shelf.take(piece));
            let is_taken = |chunk: &mut Chunk<'_>| match &slot {
                Some(slot) => {
                    device.pipeline.shelve(chunk, slot, position).map_err(|error| self.inputs.blame(input, error))
                }
                None => Ok(false),
            };
            if of_firsts.is_empty() && is_taken(chunk)? {
                return Ok(slot.map(|slot| (slot, blocks)));
            }
            let decodable_bytes = decodable_bytes(chunk);
            let decoded =
                device.pipeline.balancer().on_host(decodable_bytes, || self.inputs.decode(input, chunk, piece))?;
            self.add_to_all(&of_firsts, &decoded)?;
            let own_cells = Decoded { region: piece.clone(), ..decoded.borrowed() };
            if !of_firsts.is_empty() && is_taken(&mut Chunk::Decoded(own_cells))? {
                return Ok(slot.map(|slot| (slot, blocks)));
            }
            self.add_to_all(&blocks, &decoded).map(|()| None)
        })
    }

    fn lots_for(&self, at: At, pieces: &[(Input, &Shelved)]) -> Vec<Lot> {
        let region = self.ledgers[at.level].grid.region_of(at.block);
        let adder = self.adder(at, &region);
        let mut lots: Vec<Lot> = Vec::new();
        for &(input, slot) in pieces {
            for (portion, most) in adder.portions(&self.inputs.piece(input)) {
                let cells = slot.window(&self.inputs.part(input).to_source(&portion));
                let folds = adder.groups.folds(&portion, &cells, &region);
                let taken_with = |lot: &Lot| (lot.taken + most).min(adder.groups.largest());
                match lots.last_mut().filter(|last| taken_with(last) <= self.scheme.room()) {
                    Some(last) => {
                        last.taken = taken_with(last);
                        last.folds.extend(folds);
                    }
                    None => lots.push(Lot { at, folds, cells: region.cells() as usize, taken: most }),
                }
            }
        }
        lots
    }

    fn fold_shelved(&self, device: &DeviceSide<'_>, blocks: &[(At, Vec<(Input, &Shelved)>)]) -> Result<()> {
        self.job.proceed()?;
        let started = Instant::now();
        let lots = blocks.iter().flat_map(|(at, pieces)| self.lots_for(*at, pieces)).collect_vec();
        let mut folds = Vec::new();
        let mut starts = vec![0];
        for lot in &lots {
            let start = starts[starts.len() - 1];
            folds.extend(lot.folds.iter().map(|fold| Transfer { to: start + fold.to, ..fold.clone() }));
            starts.push(start + lot.cells);
        }
        let shelf = &blocks[0].1[0].1.shelf;
        let all = match shelf.gpu.fold(shelf.memory(), &folds, starts[lots.len()], &self.scheme) {
            Ok(all) => all,
            Err(error) => {
                device.pipeline.balancer().failed(&error)?;
                let redo = |(at, pieces): &(At, Vec<(Input, &Shelved)>)| {
                    pieces.iter().try_for_each(|&(input, _)| self.only_on_host(device, input, &[*at]))
                };
                return blocks.par_iter().try_for_each(redo);
            }
        };
        device.pipeline.balancer().waited(started.elapsed());

        blocks.par_iter().try_for_each(|(at, pieces)| {
            let region = self.ledgers[at.level].grid.region_of(at.block);
            let mut planes = Planes::new(region.cells() as usize);
            let first = lots.partition_point(|lot| lot.at < *at);
            for (lot, &start) in lots[first..].iter().zip(&starts[first..]).take_while(|(lot, _)| lot.at == *at) {
                let own = Planes { taken: lot.taken, ..all.part(start..start + lot.cells) };
                self.adder(*at, &region).merge(&mut planes, own);
            }
            self.merge(*at, pieces.len() as u64, planes)
        })
    }
}
