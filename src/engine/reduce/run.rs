//! Carrying a reduction out on the host: adding each piece to its blocks, and finishing those that are complete.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use itertools::Itertools;
use rayon::prelude::*;

use super::block::{Adder, Gathered, StashedPiece};
use super::inputs::{Input, Inputs};
use super::ledger::Ledger;
use super::objects::{Objects, Pending, Target, Writing};
use super::percentiles::Ranking;
use super::stash::Stash;
use super::{Method, Reduction};
use crate::buffer::Lender;
use crate::cpu::{self, KeyLists};
use crate::element::{Bits, DataType, Planes, Scheme, Totals};
use crate::engine::job::{Job, Ticker, side_by_side};
use crate::engine::retile::Sink;
use crate::error::Result;
use crate::geometry::{Groups, Region, Strided, Transfer};
use crate::source::Decoded;

/// A piece with so many times its block's cells is added apart, so that other threads need not wait for the block.
const APART: u64 = 64;

/// What a reduction may use.
pub(crate) struct Means<'a> {
    pub workers: usize,
    pub max_mem: u64,
    /// What a worker needs for a chunk of an output.
    pub writing_bytes: u64,
    pub scratch_folder: &'a Path,
}

/// A block of a level.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct At {
    pub level: usize,
    pub block: u64,
}

pub(super) struct Running<'a, F> {
    pub job: &'a Job<'a>,
    pub reduction: &'a Reduction,
    pub inputs: Inputs<'a>,
    pub ledgers: Vec<Ledger<'a>>,
    pub scheme: Scheme,
    pub ticker: Ticker<'a>,
    absent: Bits,
    /// The same, if there are such cells and they count.
    counted_absent: Option<Bits>,
    stash: Stash<'a>,
    writing: Lender<Writing>,
    keys: Lender<KeyLists>,
    /// From the position of an output among those of all levels.
    new_sink: F,
}

impl Reduction {
    /// There is a target for each output of each level in turn. Returns how many chunks of each went to sinks.
    pub fn run<S: Sink>(
        &self,
        job: &Job<'_>,
        targets: &[Target<'_>],
        means: &Means<'_>,
        new_sink: impl Fn(usize) -> S + Send + Sync,
    ) -> Result<Vec<u64>> {
        // Half of the memory is left for what waits.
        let each = self.least_memory(means.writing_bytes);
        let workers = means.workers.min((means.max_mem / 2 / each).max(1) as usize);
        job.on_workers(workers, || {
            let mut inputs = Inputs::list(job, self)?;
            let waiting_bytes = job.meter.indexes.rest_of(means.max_mem).saturating_sub(workers as u64 * each);
            if let Some(level) = self.levels.iter().rfind(|level| level.of_previous.is_none()) {
                inputs.sort(&level.groups, waiting_bytes / 2);
            }
            let mut targets = targets.iter();
            let mut outputs = Vec::new();
            for level in &self.levels {
                let own = self.blanks(level).into_iter().zip(targets.by_ref());
                outputs.push(own.map(|(blank, target)| Objects::new(level, target, blank)).collect());
            }
            let absent = self.absent_value();
            let has_gaps = self.levels.first().is_some_and(|level| inputs.leave_gaps_in(&level.groups.shape));
            let counted_absent = if has_gaps { self.if_counted(absent) } else { None };
            let running = Running {
                job,
                reduction: self,
                ledgers: Ledger::all(self, &inputs, outputs)?,
                scheme: self.scheme(counted_absent.is_some()),
                ticker: job.ticker(&self.parts[0].array.variable.path, inputs.all.len() as u64),
                inputs,
                absent,
                counted_absent,
                stash: Stash::new(waiting_bytes, means.scratch_folder, &job.meter),
                writing: Lender::default(),
                keys: Lender::default(),
                new_sink,
            };
            running.all()?;
            Ok(running.ledgers.iter().flat_map(|ledger| &ledger.outputs).map(|own| own.chunks_written.get()).collect())
        })
    }
}

impl<S: Sink, F: Fn(usize) -> S + Sync> Running<'_, F> {
    fn all(&self) -> Result<()> {
        for (level, ledger) in self.ledgers.iter().enumerate() {
            for (output, objects) in ledger.outputs.iter().enumerate() {
                side_by_side(&objects.unreached(), |&object| self.write(level, output, object, &Pending::default()))?;
            }
        }
        for (level, ledger) in self.ledgers.iter().enumerate() {
            side_by_side(&ledger.unreached, |&block| self.finish(At { level, block }, None))?;
        }

        // The host goes on alone until the device is to be used.
        let device = self.device_side();
        let next = AtomicUsize::new(0);
        let take_turns = |_: &usize| {
            while !device.is_to_be_used()
                && let Some(&input) = self.inputs.all.get(next.fetch_add(1, Relaxed))
            {
                let outcome = self.on_host(&device, input);
                if outcome.is_err() {
                    next.store(self.inputs.all.len(), Relaxed);
                    return outcome;
                }
            }
            Ok(())
        };
        while next.load(Relaxed) < self.inputs.all.len() {
            side_by_side(&(0..rayon::current_num_threads()).collect_vec(), take_turns)?;
            let rest = self.inputs.all.get(next.load(Relaxed)..).unwrap_or_default();
            next.fetch_add(self.round_on_device(&device, rest)?, Relaxed);
        }
        Ok(())
    }

    /// The blocks that get cells of an input.
    pub fn reached(&self, input: Input) -> Vec<At> {
        let piece = self.inputs.piece(input);
        let of_level = |(level, ledger): (usize, &Ledger<'_>)| {
            ledger.reached_by_input(&piece).into_iter().map(move |block| At { level, block })
        };
        self.ledgers.iter().enumerate().flat_map(of_level).collect()
    }

    pub fn add_to_all(&self, blocks: &[At], decoded: &Decoded<'_>) -> Result<()> {
        blocks.par_iter().try_for_each(|&at| self.add(at, decoded))
    }

    pub fn adder<'b>(&'b self, at: At, block: &'b Region) -> Adder<'b> {
        Adder { scheme: &self.scheme, groups: &self.ledgers[at.level].level.groups, block }
    }

    fn cell_bytes(&self) -> usize {
        self.scheme.judge.data_type.size()
    }

    fn add(&self, at: At, decoded: &Decoded<'_>) -> Result<()> {
        let level = self.ledgers[at.level].level;
        let region = self.ledgers[at.level].grid.region_of(at.block);
        if let Method::First = level.method {
            return self.with_block(at, 1, |gathered| {
                self.take_firsts(gathered, &region, &level.groups, decoded);
                Ok(())
            });
        }
        let is_one_missing_cell = decoded.bytes.len() == self.cell_bytes()
            && self.reduction.if_counted(DataType::bits_in(&decoded.bytes)).is_none();
        if is_one_missing_cell && self.counted_absent.is_none() {
            return self.with_block(at, 1, |_| Ok(()));
        }
        let adder = self.adder(at, &region);
        let own = level.groups.part_for(&decoded.region, &region);
        if own.cells() >= APART * region.cells() && !level.has_percentiles() {
            let mut planes = Planes::new(region.cells() as usize);
            adder.add_cells(&mut planes, decoded);
            return self.merge(at, 1, planes);
        }
        self.with_block(at, 1, |gathered| {
            if !gathered.is_parked() && !level.has_percentiles() {
                adder.add_cells(&mut gathered.planes, decoded);
                return Ok(());
            }
            let mut bytes = vec![0; own.cells() as usize * self.cell_bytes()];
            let transfer = Transfer::between(&decoded.window(&own), &Strided::dense(&own.shape()));
            cpu::copy(self.cell_bytes(), &decoded.bytes, &[transfer], &mut bytes);
            gathered.pieces.push(StashedPiece { region: own, bytes: self.stash.put(bytes)? });
            Ok(())
        })
    }

    /// Adds planes that were made apart, of so many pieces.
    pub fn merge(&self, at: At, pieces: u64, planes: Planes) -> Result<()> {
        let region = self.ledgers[at.level].grid.region_of(at.block);
        self.with_block(at, pieces, |gathered| {
            self.adder(at, &region).merge(&mut gathered.planes, planes);
            Ok(())
        })
    }

    fn take_firsts(&self, gathered: &mut Gathered, block: &Region, groups: &Groups, decoded: &Decoded<'_>) {
        if gathered.firsts.is_empty() {
            gathered.firsts = self.scheme.judge.data_type.bytes_of(self.absent).repeat(block.cells() as usize);
        }
        let transfers = groups.firsts(&decoded.region, &decoded.cells, block);
        cpu::copy(self.cell_bytes(), &decoded.bytes, transfers.as_slice(), &mut gathered.firsts);
    }

    /// Lets `add` give a block so many of its pieces, and finishes it if those were the last.
    fn with_block(&self, at: At, pieces: u64, add: impl FnOnce(&mut Gathered) -> Result<()>) -> Result<()> {
        let ledger = &self.ledgers[at.level];
        let mut block = ledger.blocks[&at.block].lock();
        let mut gathered = block.gathered.take().unwrap_or_else(|| self.nothing_gathered(at));
        add(&mut gathered)?;
        block.waiting -= pieces;
        if block.waiting > 0 {
            gathered.settle(&self.stash)?;
            block.gathered = Some(gathered);
            return Ok(());
        }
        drop(block);
        self.finish(at, Some(gathered))
    }

    fn nothing_gathered(&self, at: At) -> Box<Gathered> {
        Box::new(Gathered::new(&self.ledgers[at.level].grid.region_of(at.block), &self.stash))
    }

    fn finish(&self, at: At, gathered: Option<Box<Gathered>>) -> Result<()> {
        self.job.proceed()?;
        let ledger = &self.ledgers[at.level];
        let region = ledger.grid.region_of(at.block);
        let mut gathered = gathered.unwrap_or_else(|| self.nothing_gathered(at));
        let results = match ledger.level.method {
            Method::First => vec![std::mem::take(&mut gathered.firsts)],
            Method::Statistics(_) => {
                self.writing.lend(|writing| self.statistics(at, &region, &mut gathered, writing))?
            }
        };
        self.hand_on(at.level + 1, &region, &mut gathered.planes, &results[0])?;
        drop(gathered);

        let mut complete = Vec::new();
        for (output, (objects, cells)) in ledger.outputs.iter().zip(results).enumerate() {
            let own = objects.deliver(at.block, &region, self.stash.put(cells)?);
            complete.extend(own.into_iter().map(|(object, pending)| (output, object, pending)));
        }
        complete
            .into_par_iter()
            .try_for_each(|(output, object, pending)| self.write(at.level, output, object, &pending))
    }

    /// The cells of each output.
    fn statistics(
        &self,
        at: At,
        block: &Region,
        gathered: &mut Gathered,
        writing: &mut Writing,
    ) -> Result<Vec<Vec<u8>>> {
        let level = self.ledgers[at.level].level;
        let (ranked, others): (Vec<_>, Vec<_>) = level.outcomes().iter().partition(|it| it.statistic.level().is_some());
        if !others.is_empty() || self.counted_absent.is_some() {
            gathered.catch_up(&self.adder(at, block), &mut writing.stashed)?;
        }
        let totals = Totals::new(&self.scheme, &gathered.planes, self.counted_absent, || level.groups.sizes(block));
        let mut percentiles = Vec::new();
        if !ranked.is_empty() {
            let judge = &self.scheme.judge;
            let absent = totals.absent.as_ref();
            let ranking = Ranking { judge, groups: &level.groups, block, pieces: &gathered.pieces, absent };
            percentiles = self.keys.lend(|lists| ranking.cells(&ranked, lists, &mut writing.stashed))?;
        }
        let mut results = Vec::new();
        for outcome in level.outcomes() {
            results.push(if outcome.statistic.level().is_some() {
                percentiles.remove(0)
            } else {
                outcome.cells(&totals)
            });
        }
        Ok(results)
    }

    /// Gives a finished block to a level that is made from it: its planes, or else its `firsts`.
    fn hand_on(&self, level: usize, finished: &Region, planes: &mut Planes, firsts: &[u8]) -> Result<()> {
        let Some(next) = self.ledgers.get(level) else { return Ok(()) };
        let Some(groups) = &next.level.of_previous else { return Ok(()) };
        let cells = Strided::dense(&finished.shape());
        for block in next.reached_by_previous(finished) {
            let at = At { level, block };
            let region = next.grid.region_of(block);
            self.with_block(at, 1, |gathered| {
                if let Method::First = next.level.method {
                    let decoded = Decoded { bytes: firsts.into(), region: finished.clone(), cells: cells.clone() };
                    self.take_firsts(gathered, &region, groups, &decoded);
                } else {
                    let folds = groups.folds(finished, &cells, &region);
                    self.adder(at, &region).add_planes(&mut gathered.planes, planes, &folds, groups.largest());
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    fn write(&self, level: usize, output: usize, object: u64, pending: &Pending) -> Result<()> {
        self.job.proceed()?;
        let ledger = &self.ledgers[level];
        let before: usize = self.ledgers[..level].iter().map(|ledger| ledger.outputs.len()).sum();
        let sink = (self.new_sink)(before + output);
        let written =
            self.writing.lend(|writing| ledger.outputs[output].write(object, pending, &ledger.grid, sink, writing));
        written.map_err(|error| error.in_array(&ledger.level.paths[output]))
    }
}
