//! Which patches of a grid have data.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::{Itertools, izip};
use ndarray::{Array2, ArrayView2, Axis};
use parking_lot::Mutex;
use rayon::prelude::*;

use super::OpenArray;
use crate::backend::{Balancer, Decodable};
use crate::buffer::require_available;
use crate::element::{Measures, Question, Summary};
use crate::engine::job::{Hooks, Job};
use crate::engine::pipeline::{Answered, Assignment, Keeper, Pipeline, Reading, Sharing, Volume};
use crate::error::{Result, bail, error};
use crate::geometry::{Region, ravel, unravel};
use crate::limits;
use crate::source::Chunk;

/// What a patch takes while it is counted, besides its origin.
const TALLY_BYTES: u64 = 64;
/// The pieces that the device counts in one submission.
const PIECES_AT_ONCE: usize = 1 << 16;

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

    /// The same for each patch that has a cell of `region`.
    fn counts_in(
        &self,
        question: &Arc<Question>,
        region: Region,
    ) -> impl Iterator<Item = Assignment<Question, Counted>> {
        self.touching(&region).indices().filter_map(move |index| self.count_of(question, &index, &region))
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

/// By the number of each patch that has a cell of a stored chunk.
#[derive(Default)]
struct Tallies(Mutex<BTreeMap<u64, Tally>>);

impl Tallies {
    fn add(&self, counted: &Counted, summary: &Summary) {
        let mut tallies = self.0.lock();
        let tally = tallies.entry(counted.patch).or_default();
        tally.stored += counted.cells;
        tally.data += summary.valid;
        tally.missing += summary.missing;
    }

    fn take_in(&self, answers: impl IntoIterator<Item = Answered<Question, Counted>>) -> Result<()> {
        for Answered { tag, answer } in answers {
            self.add(&tag, &answer?);
        }
        Ok(())
    }
}

/// Counting the cells of all patches, chunk by chunk.
struct Counting<'a> {
    array: &'a OpenArray,
    job: &'a Job<'a>,
    grid: &'a PatchGrid<'a>,
    question: &'a Arc<Question>,
    pipeline: Pipeline<'a, Question, Counted>,
    keeper: Keeper<'a>,
    tallies: Tallies,
}

impl Counting<'_> {
    fn own_cells(&self, chunk: u64) -> Region {
        self.array.source.chunks.region_of(chunk).intersection(self.grid.selection).unwrap_or_else(|| Region::new([]))
    }

    fn decoded_on_host(&self, reading: &Reading<'_>, number: u64) -> Result<()> {
        let source = &self.array.source;
        let own = [self.own_cells(number)];
        let count = |chunk: &mut Chunk<'_>| {
            let mut decoded = [Chunk::Decoded(chunk.decode(&own, &self.job.meter)?)];
            for work in self.grid.counts_in(self.question, own[0].clone()) {
                self.job.proceed()?;
                self.tallies.take_in(self.pipeline.run(&mut decoded, work))?;
            }
            Ok(())
        };
        let is_decodable = source.chain.may_have_plan() && reading.kept(number).is_none();
        let decodable_bytes = if is_decodable { source.chunk_bytes() } else { 0 };
        self.keeper.balancer().on_host(decodable_bytes, || reading.with(number, &own, count))?;
        self.tallies.take_in(self.pipeline.collect()?)
    }

    /// For as many chunks as the device has slots. It decodes those that it takes, and counts them where they lie.
    fn offered_to_device(&self, reading: &Reading<'_>, numbers: &[u64]) -> Result<()> {
        let held = self.keeper.hold(reading, numbers, Sharing::InCache)?;
        let shelved = |&number: &u64| Some((number, held[&number].on_device()?));
        let shelved = numbers.iter().filter_map(shelved).collect_vec();
        let pieces = shelved.iter().flat_map(|&(number, shelved)| {
            self.grid.counts_in(self.question, self.own_cells(number)).map(move |work| (shelved, work))
        });
        let mut counted = Vec::new();
        for some in &pieces.chunks(PIECES_AT_ONCE) {
            self.job.proceed()?;
            let some = some.collect_vec();
            let shelf = &some[0].0.shelf;
            let views = some.iter().map(|(shelved, work)| (shelved.window(&work.piece), work.piece.start()));
            match shelf.gpu.answer(shelf.memory(), &views.collect_vec(), self.question) {
                Ok(summaries) => counted.extend(some.into_iter().map(|(_, work)| work.tag).zip(summaries)),
                Err(error) => {
                    self.keeper.balancer().failed(&error)?;
                    return numbers.par_iter().try_for_each(|&number| self.decoded_on_host(reading, number));
                }
            }
        }
        for (tag, summary) in counted {
            self.tallies.add(&tag, &summary);
        }
        self.job.meter.chunks_reduced_on_gpu.add(shelved.len() as u64);
        let on_host = numbers.par_iter().filter(|number| held[number].on_device().is_none());
        on_host.try_for_each(|&number| self.decoded_on_host(&reading.holding(&held), number))
    }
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

    /// Those of some origins whose patches lie wholly in the array.
    pub fn inside(&self, origins: ArrayView2<'_, i64>, shape: &[u64]) -> Array2<i64> {
        let lengths = self.shape();
        let fits = |(&start, &edge, &length): (&i64, &u64, &u64)| {
            u64::try_from(start).is_ok_and(|start| start.saturating_add(edge) <= length)
        };
        let rows = origins.rows().into_iter().positions(|origin| izip!(origin, shape, &lengths).all(fits));
        origins.select(Axis(0), &rows.collect_vec())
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
        let judge = self.judge.clone();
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
        let mut stored =
            self.supply.reader.with_listing(&self.region, &job.opener.stop)?.stored_within(&self.region)?;
        let own_cells = stored.iter().filter_map(|&chunk| source.chunks.region_of(chunk).intersection(&self.region));
        let touched = own_cells.map(|cells| grid.touching(&cells).cells()).fold(0, u64::saturating_add);
        let in_the_grid = grid.counts.iter().copied().fold(1, u64::saturating_mul);
        let most_patches = limits::PATCHES.check(touched.min(in_the_grid))?;
        require_available(most_patches * (TALLY_BYTES + 8 * grid.counts.len() as u64))?;

        stored.retain(|&chunk| {
            let own = source.chunks.region_of(chunk).intersection(&self.region);
            own.is_some_and(|own| !grid.touching(&own).is_empty())
        });
        let bytes = source.chunk_bytes().saturating_mul(stored.len() as u64);
        let decodable = Decodable { most: if source.chain.may_have_plan() { bytes } else { 0 }, likely: 0 };
        let balancer = Balancer::new(job.backends(), &job.meter, decodable, job.scanner.threads);
        let counting = Counting {
            array: self,
            job,
            grid,
            question,
            pipeline: Pipeline::new(job, Volume { all: bytes, decodable: Decodable::default() }),
            keeper: Keeper::new(job, &self.lasting, balancer),
            tallies: Tallies::default(),
        };

        // The host goes on alone until the device is to be used.
        let ticker = job.ticker(&source.variable.path, stored.len() as u64);
        let left = Mutex::new(Vec::new());
        stored.par_iter().try_for_each(|&number| {
            if counting.keeper.balancer().device().is_some() {
                left.lock().push(number);
                return Ok(());
            }
            ticker.advance(1)?;
            counting.decoded_on_host(reading, number)
        })?;
        let mut left = left.into_inner();
        left.sort_unstable();
        for round in left.chunks(self.lasting.capacity.max(self.lasting.spare_slots)) {
            ticker.advance(round.len() as u64)?;
            counting.offered_to_device(reading, round)?;
        }
        counting.tallies.take_in(counting.pipeline.finish()?)?;
        Ok(counting.tallies.0.into_inner())
    }
}
