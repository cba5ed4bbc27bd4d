//! Surveying an array that is in the host's memory or in the device's.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use itertools::Itertools;
use rayon::prelude::*;

use super::surveyor::{Running, Surveyor, pending};
use crate::cpu;
use crate::element::{Measures, Summary};
use crate::engine::host_cells::HostCells;
use crate::engine::pipeline::Answered;
use crate::error::Result;
use crate::geometry::{Region, Strided, slabs};
use crate::gpu::{DeviceBytes, Gpu};
use crate::source::{Chunk, Decoded};

/// Chunks are judged this many at a time, which bounds the memory for their summaries.
const BATCH_CHUNKS: usize = 1 << 16;
/// A larger chunk is shared among the threads.
const SLAB_BYTES: u64 = 4 << 20;

impl Running<'_> {
    /// Calls `judge` with the numbers and the judged cells of some chunks at a time.
    fn in_batches(&self, mut judge: impl FnMut(Vec<(u64, Region)>) -> Result<()>) -> Result<()> {
        let grid = self.survey.subject.grid();
        let numbers = grid.touching(&self.survey.region).indices().map(|index| grid.number(&index));
        let chunks = numbers.map(|chunk| (chunk, self.survey.clip(chunk)));
        let question = &self.survey.question;
        let own_steps = question.measures.steps.filter(|_| question.has_own_passes());
        let records = own_steps.map_or(1, |axis| grid.longest_edges()[axis] as usize);
        for batch in &chunks.chunks(BATCH_CHUNKS.div_ceil(records.max(1))) {
            judge(batch.collect())?;
        }
        Ok(())
    }

    fn bytes_in(&self, region: &Region) -> u64 {
        region.cells() * self.survey.question.judge.data_type.size() as u64
    }
}

impl Surveyor<'_> {
    pub(super) fn on_host(&self, running: &Running<'_>, cells: &HostCells<'_>) -> Result<()> {
        running.in_batches(|chunks| {
            let batch = pending(None, false);
            chunks.par_iter().try_for_each(|(chunk, region)| {
                let work = running.work(&batch, *chunk, region.clone(), running.bytes_in(region));
                let answered = if self.pipeline.takes_cells() {
                    cells.with_region(region, |bytes, view| {
                        let decoded = Decoded { bytes: bytes.into(), region: region.clone(), cells: view.clone() };
                        Ok(self.pipeline.run(&mut [Chunk::Decoded(decoded)], work))
                    })?
                } else {
                    Some(Answered { tag: work.tag, answer: Ok(self.reduce_in_slabs(running, cells, region)?) })
                };
                if let Some(answered) = answered {
                    self.take_in(running, answered)?;
                }
                self.tick(running)
            })?;
            self.release(running, batch)
        })
    }

    fn reduce_in_slabs(&self, running: &Running<'_>, cells: &HostCells<'_>, region: &Region) -> Result<Summary> {
        let question = &*running.survey.question;
        let stops_early = running.survey.may_probe() && question.measures == Measures::FLAGS;
        let has_data = AtomicBool::new(false);
        let slabs: Vec<_> = slabs(&region.shape(), SLAB_BYTES / cells.data_type.size() as u64).collect();
        let reduce = |slab: &Region| {
            if stops_early && has_data.load(Relaxed) {
                return Ok(Summary::NOTHING);
            }
            self.job.proceed()?;
            let within = slab.shifted(&region.start());
            let summary =
                cells.with_region(&within, |bytes, view| Ok(cpu::answer(bytes, view, &within.start(), question)))?;
            has_data.fetch_or(summary.has_data, Relaxed);
            Ok(summary.shifted(&slab.start()))
        };
        slabs.par_iter().map(reduce).try_reduce(Summary::default, |a, b| Ok([a, b].into_iter().collect()))
    }

    pub(super) fn on_device(
        &self,
        running: &Running<'_>,
        gpu: &Gpu,
        bytes: &DeviceBytes,
        cells: &Strided,
    ) -> Result<()> {
        running.in_batches(|chunks| {
            let batch = pending(None, false);
            let views = chunks.iter().map(|(_, region)| (cells.window(region), region.start())).collect_vec();
            for ((chunk, region), summary) in chunks.iter().zip(gpu.answer(bytes, &views, &running.survey.question)?) {
                running.record(&batch, *chunk, running.bytes_in(region), Ok(summary.into()))?;
            }
            self.job.meter.chunks_reduced_on_gpu.add(chunks.len() as u64);
            running.ticker.advance(chunks.len() as u64)?;
            self.release(running, batch)
        })
    }
}
