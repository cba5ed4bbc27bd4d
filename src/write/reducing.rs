//! Writing the arrays whose cells a reduction works out, all those of one input in one pass.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use itertools::{Itertools, izip};

use super::WritePlan;
use super::execute::{Verifier, Writer, require_chunks};
use super::plan::Rewrite;
use crate::engine::job::side_by_side;
use crate::engine::reduce::{Means, Reduction, Target};
use crate::error::Result;
use crate::format::zarr::{ChunkWriter, ZarrArray};
use crate::limits;
use crate::source::{ChunkReader, Source};

/// A reduction of no more is too small to keep several threads busy.
const SMALL_BYTES: u64 = 4 << 20;

impl WritePlan {
    /// In the order of its levels.
    fn outputs_of(&self, reduction: &Reduction) -> Vec<&Rewrite> {
        let position_of = |path: &String| self.rewrites.binary_search_by(|rewrite| rewrite.node.path.cmp(path)).ok();
        let paths = reduction.levels.iter().flat_map(|level| &level.paths);
        paths.filter_map(position_of).map(|position| &self.rewrites[position]).collect()
    }

    pub(super) fn require_room_to_reduce(&self) -> Result<()> {
        let needs = |reduction: &Reduction| {
            let outputs = self.outputs_of(reduction);
            (reduction.least_memory(writing_bytes(&outputs)), outputs[0].retile.max_mem)
        };
        self.reductions
            .iter()
            .map(needs)
            .max()
            .map_or(Ok(()), |(least, max_mem)| limits::require_memory(max_mem, least))
    }
}

fn writing_bytes(outputs: &[&Rewrite]) -> u64 {
    outputs.iter().map(|it| it.plan.chunk_bytes + it.retile.sink_bytes + it.retile.sink_overhead).max().unwrap_or(0)
}

impl<'a> Writer<'a> {
    /// Returns how many chunks each of those arrays has stored. Small ones share the threads and the budget.
    pub fn reduce_all(&self) -> Result<HashMap<&'a str, u64>> {
        let reductions = &self.plan.reductions;
        let sources = reductions.iter().flat_map(|reduction| &reduction.parts).map(|part| part.array.access);
        let workers = self.job.workers_for(sources.chain([self.store.access()]), 0);
        let is_small = |reduction: &&Reduction| {
            let outputs = self.plan.outputs_of(reduction);
            let cells: u64 = reduction.levels[0].groups.shape.iter().product();
            cells.saturating_mul(reduction.judge.data_type.size() as u64) <= SMALL_BYTES
                && 2 * reduction.least_memory(writing_bytes(&outputs)) <= outputs[0].retile.max_mem / workers as u64
        };
        let (small, large): (Vec<_>, Vec<_>) = reductions.iter().partition(is_small);
        let reduce_small = |reduction: &&Reduction| self.reduce(reduction, workers, workers as u64);
        let mut counts = self.job.on_workers(workers, || side_by_side(&small, reduce_small))?.concat();
        for reduction in large {
            counts.extend(self.reduce(reduction, workers, 1)?);
        }
        Ok(counts.into_iter().collect())
    }

    /// With one of `shares` equal parts of the memory.
    #[tracing::instrument(level = "debug", skip_all)]
    fn reduce(&self, reduction: &Reduction, workers: usize, shares: u64) -> Result<Vec<(&'a str, u64)>> {
        let outputs = self.plan.outputs_of(reduction);
        let open = |output: &&Rewrite| ZarrArray::open(self.store, &output.node).map(Arc::new);
        let arrays: Vec<Arc<ZarrArray>> = outputs.iter().map(open).try_collect()?;
        let mut targets = Vec::new();
        let mut counts = Vec::new();
        for (Rewrite { retile, .. }, array) in outputs.iter().zip(&arrays) {
            let finished = self.finished(retile, array.clone(), workers)?;
            let own = retile.region_of(self.share);
            targets.push(Target {
                array: array.description(),
                own,
                finished: finished.objects,
                keeps_empty: retile.keep_empty,
            });
            counts.push(finished.chunks);
        }
        let means = Means {
            workers,
            max_mem: outputs[0].retile.max_mem / shares,
            writing_bytes: writing_bytes(&outputs),
            scratch_folder: &self.scratch_folder,
        };
        let store = self.store.writable()?;
        let written = reduction.run(self.job, &targets, &means, |output| ChunkWriter::new(&arrays[output], store))?;
        for (count, written) in counts.iter_mut().zip(written) {
            *count += written;
        }
        if self.plan.verifies {
            let verified = self.verify_reduced(reduction, targets, &arrays, &counts, &means);
            verified.map_err(|error| error.during("verifying the output"))?;
        }
        Ok(outputs.iter().map(|output| output.node.path.as_str()).zip(counts).collect())
    }

    fn verify_reduced(
        &self,
        reduction: &Reduction,
        mut targets: Vec<Target<'_>>,
        arrays: &[Arc<ZarrArray>],
        counts: &[u64],
        means: &Means<'_>,
    ) -> Result<()> {
        let mut readers = Vec::new();
        for (target, array, &count) in izip!(&mut targets, arrays, counts) {
            let array: Arc<dyn Source> = array.clone();
            target.finished = HashSet::new();
            // Without a chunk there is nothing to read back, and not yet a folder to list.
            if count == 0 {
                target.own = None;
            }
            readers.push(match &target.own {
                Some(own) => self.list_written(&array, own, means.workers)?,
                None => ChunkReader::on_demand(&array),
            });
        }
        let expected = reduction.run(self.job, &targets, means, |output| Verifier::new(self.job, &readers[output]))?;
        for (target, reader, expected) in izip!(&targets, &readers, expected) {
            if let Some(own) = &target.own {
                require_chunks(reader, own, expected)?;
            }
        }
        Ok(())
    }
}
