//! Which patches of a grid have data.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::izip;
use ndarray::Array2;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::OpenArray;
use crate::buffer::require_available;
use crate::element::{EmptyRule, Measures, Question};
use crate::engine::job::{Hooks, Job};
use crate::engine::pipeline::{Answered, Assignment, Pipeline, Reading, Volume};
use crate::error::{Result, bail, error};
use crate::geometry::{Region, ravel, unravel};
use crate::limits;
use crate::source::Chunk;

/// What a patch takes while it is counted, besides its origin.
const TALLY_BYTES: u64 = 64;

/// Patches of one shape, a stride apart, whose origins lie in a selection.
struct PatchGrid<'a> {
    selection: &'a Region,
    shape: &'a [u64],
    stride: &'a [u64],
    /// Along each axis.
    counts: Vec<u64>,
}

impl PatchGrid<'_> {
    /// The cells of the array that a patch has.
    fn cells_of(&self, index: &[u64]) -> Region {
        let range = |(index, edge, stride, selected): (&u64, &u64, &u64, &std::ops::Range<u64>)| {
            let start = selected.start + index * stride;
            start..selected.end.min(start + edge)
        };
        Region::new(izip!(index, self.shape, self.stride, self.selection.ranges()).map(range))
    }

    /// Counting those cells of a patch that lie in `region`.
    fn count_of(
        &self,
        question: &Arc<Question>,
        index: &[u64],
        region: &Region,
    ) -> Option<Assignment<Question, Counted>> {
        let piece = self.cells_of(index).intersection(region)?;
        let tag = Counted { patch: ravel(index, &self.counts), cells: piece.cells() };
        Some(Assignment { operation: question.clone(), detail: piece.start(), piece, tag })
    }

    /// The indices of the patches that have a cell of `region`, which lies in the selection.
    fn touching(&self, region: &Region) -> Region {
        let own = region.relative_to(&self.selection.start());
        Region::new(izip!(own.ranges(), self.shape, self.stride).map(|(cells, &edge, &stride)| {
            (cells.start + 1).saturating_sub(edge).div_ceil(stride)..cells.end.div_ceil(stride)
        }))
    }
}

/// The cells of one patch that lie in stored chunks.
#[derive(Clone, Copy, Default)]
struct Tally {
    stored: u64,
    data: u64,
    /// Only counted beside a background.
    missing: u64,
}

/// Says whose an answer is.
struct Counted {
    patch: u64,
    cells: u64,
}

impl OpenArray {
    /// The origins of the patches that have data, and at least the share `min_valid` of valid cells.
    ///
    /// It tries every origin in the array on the grid of `stride`, which defaults to the shape. Cells outside the array
    /// count as missing, and absent chunks are not read. The result has a row for each patch, in C order.
    ///
    /// # Errors
    /// If the shape or the stride has another rank, there are too many patches, or a chunk cannot be read.
    #[tracing::instrument(skip_all)]
    pub fn patches(&self, shape: &[u64], stride: Option<&[u64]>, min_valid: f64) -> Result<Array2<i64>> {
        self.patches_with(shape, stride, min_valid, &self.hooks)
    }

    pub(crate) fn patches_with(
        &self,
        shape: &[u64],
        stride: Option<&[u64]>,
        min_valid: f64,
        hooks: &Hooks,
    ) -> Result<Array2<i64>> {
        let stride = stride.unwrap_or(shape);
        self.require_edges("shape", shape)?;
        self.require_edges("stride", stride)?;
        if !(0.0..=1.0).contains(&min_valid) {
            bail!(InvalidArgument, "the least share of valid cells is from 0 to 1, and {min_valid} is not");
        }
        let counts = self.shape().into_iter().zip(stride).map(|(length, &stride)| length.div_ceil(stride)).collect();
        let grid = PatchGrid { selection: &self.region, shape, stride, counts };
        let judge = self.source.masking().judge(EmptyRule::Auto)?;
        let absent_is_valid = judge.is_valid(self.source.absent_value());
        let everywhere = if absent_is_valid { limits::PATCHES.check_product(grid.counts.iter().copied())? } else { 0 };

        let job = self.job(hooks);
        let question = Arc::new(Question::new(judge, Measures { count: true, ..Measures::FLAGS }));
        let workers = job.workers_for([self.source.access], self.source.working_bytes());
        let tally = |reading: &Reading<'_>| job.on_workers(workers, || self.tally(&job, reading, &grid, &question));
        let tallies = self.supply.read(&job.meter, Some(&self.region), tally)?;

        let patch_cells = Region::whole(shape).cells() as f64;
        let mut origins = Vec::new();
        let mut count = 0;
        for number in (0..everywhere).chain(tallies.keys().copied().filter(|_| !absent_is_valid)) {
            let index = unravel(number, &grid.counts);
            let Tally { stored, mut data, missing } = tallies.get(&number).copied().unwrap_or_default();
            let inside = grid.cells_of(&index).cells();
            if absent_is_valid {
                data += inside - stored;
            }
            let valid = if question.judge.has_background { inside - missing } else { data };
            if data > 0 && valid as f64 / patch_cells >= min_valid {
                origins.extend(index.iter().zip(stride).map(|(index, stride)| (index * stride) as i64));
                count += 1;
            }
        }
        Array2::from_shape_vec((count, shape.len()), origins).map_err(|cause| error!(Limit, "{cause}"))
    }

    /// By the number of each patch that has a cell of a stored chunk.
    fn tally(
        &self,
        job: &Job<'_>,
        reading: &Reading<'_>,
        grid: &PatchGrid<'_>,
        question: &Arc<Question>,
    ) -> Result<BTreeMap<u64, Tally>> {
        if self.region.is_empty() {
            return Ok(BTreeMap::new());
        }
        let source = &self.source;
        let stored = self.supply.reader.with_listing(&self.region, &job.opener.stop)?.stored_within(&self.region)?;
        let own_cells = stored.iter().filter_map(|&chunk| source.chunks.region_of(chunk).intersection(&self.region));
        let touched = own_cells.map(|cells| grid.touching(&cells).cells()).fold(0, u64::saturating_add);
        let in_the_grid = grid.counts.iter().copied().fold(1, u64::saturating_mul);
        let most_patches = limits::PATCHES.check(touched.min(in_the_grid))?;
        require_available(most_patches * (TALLY_BYTES + 8 * grid.counts.len() as u64))?;

        let tallies = Mutex::new(BTreeMap::<u64, Tally>::new());
        let take_in = |answers: Vec<Answered<Question, Counted>>| {
            let mut tallies = tallies.lock();
            for Answered { tag, answer } in answers {
                let summary = answer?;
                let tally = tallies.entry(tag.patch).or_default();
                tally.stored += tag.cells;
                tally.data += summary.valid;
                tally.missing += summary.missing;
            }
            Result::<()>::Ok(())
        };
        let pipeline = Pipeline::new(
            job,
            Volume { all: source.chunk_bytes().saturating_mul(stored.len() as u64), decodable: Default::default() },
        );
        let ticker = job.ticker(&source.variable.path, stored.len() as u64);
        stored.par_iter().try_for_each(|&chunk| {
            ticker.advance(1)?;
            let Some(own) = source.chunks.region_of(chunk).intersection(&self.region) else { return Ok(()) };
            let patches = grid.touching(&own);
            if patches.ranges().iter().any(|range| range.is_empty()) {
                return Ok(());
            }
            let own_cells = std::slice::from_ref(&own);
            reading.with(chunk, own_cells, |chunk| {
                let mut decoded = [Chunk::Decoded(chunk.decode(own_cells, &job.meter)?)];
                for work in patches.indices().filter_map(|index| grid.count_of(question, &index, &own)) {
                    job.proceed()?;
                    take_in(Vec::from_iter(pipeline.run(&mut decoded, work)))?;
                }
                Ok(())
            })?;
            take_in(pipeline.collect()?)
        })?;
        take_in(pipeline.finish()?)?;
        Ok(tallies.into_inner())
    }
}
