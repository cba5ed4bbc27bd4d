//! Bringing a region of a stored array into one dense buffer on the device. Only done marks are read back.

use std::sync::Arc;

use rayon::prelude::*;

use super::gather::reader_for;
use super::job::Job;
use crate::buffer::{Buffer, Lender};
use crate::codec::Scratch;
use crate::error::{Result, bail};
use crate::geometry::{Region, Strided, Transfer, slabs};
use crate::gpu::{DeviceBytes, Feeder, Gpu, Inbox, Input, Order, Place};
use crate::source::{ChunkReader, Source};

/// Fills `target`, which is all zeros, with the cells of `region` in C order.
pub(crate) fn to_device(
    job: &Job<'_>,
    gpu: &Arc<Gpu>,
    source: &Arc<dyn Source>,
    region: &Region,
    target: &DeviceBytes,
) -> Result<()> {
    if region.is_empty() {
        return Ok(());
    }
    let loaded = job.on_workers(job.workers_for([source.access], source.working_bytes()), || {
        let reader = reader_for(job, source, region)?;
        let stored = reader.stored_within(region)?;
        let dense = Strided::dense(&region.shape());
        let has_absent_chunks = (stored.len() as u64) < source.chunks.touching(region).cells();
        if has_absent_chunks && source.absent_value() != 0 {
            let everywhere = [Transfer::between(&Strided::repeated(&dense.shape), &dense)];
            gpu.run(|commands| {
                commands.repeat(&source.data_type.bytes_of(source.absent_value()), &everywhere, target)
            })?;
        }
        let loader = Loader {
            job,
            reader,
            region,
            dense,
            task: Arc::new(Place { cell_bytes: source.data_type.size(), target: target.clone() }),
            feeder: Feeder::new(gpu, source.chunk_bytes().saturating_mul(stored.len() as u64)),
            inbox: Inbox::default(),
            buffers: Lender::default(),
        };
        loader.load(&stored)
    });
    loaded.map_err(|error| error.in_array(&source.variable.path))
}

struct Loader<'a> {
    job: &'a Job<'a>,
    reader: ChunkReader,
    region: &'a Region,
    /// The region's cells in the target.
    dense: Strided,
    task: Arc<Place>,
    /// Each order's tag is the number of its chunk.
    feeder: Feeder<Place, u64>,
    inbox: Inbox<(), u64>,
    buffers: Lender<(Buffer, Scratch)>,
}

impl Loader<'_> {
    fn load(&self, chunks: &[u64]) -> Result<()> {
        let ticker = self.job.ticker(&self.reader.array.variable.path, chunks.len() as u64);
        chunks.par_iter().try_for_each(|&chunk| {
            self.require_device()?;
            self.send(chunk, true)?;
            ticker.advance(1)
        })?;
        // The host's decoder has the last word.
        for chunk in self.finish()? {
            self.send(chunk, false)?;
        }
        if !self.finish()?.is_empty() {
            bail!(Gpu, "the device did not take every chunk");
        }
        self.job.meter.chunks_repacked_on_gpu.add(chunks.len() as u64);
        Ok(())
    }

    fn require_device(&self) -> Result<()> {
        self.feeder.failure().cloned().map_or(Ok(()), Err)
    }

    /// Waits for the device, and returns the chunks that it could not vouch for.
    fn finish(&self) -> Result<Vec<u64>> {
        let mut doubtful = Vec::new();
        for delivery in self.feeder.finish(&self.inbox) {
            self.job.meter.chunks_decoded_on_gpu.add(delivery.decoded_inputs);
            if delivery.answer.is_none() {
                doubtful.push(delivery.tag);
            }
        }
        self.require_device()?;
        doubtful.sort_unstable();
        Ok(doubtful)
    }

    fn send(&self, number: u64, may_go_encoded: bool) -> Result<()> {
        let array = &self.reader.array;
        let chunk = self.reader.find_stored(number)?;
        let Some(shared) = array.chunks.region_of(number).intersection(self.region) else { return Ok(()) };
        let view = array.view_in(number, &shared);
        let place = self.dense.window(&shared.relative_to(&self.region.start()));
        let blame = |error| array.blame(number, error);
        self.buffers.lend(|(encoded, scratch)| {
            let mut bytes = self.reader.begin(&chunk, encoded)?;
            if may_go_encoded && let Some(plan) = self.reader.plan(&chunk, &mut bytes)? {
                let order =
                    self.order(number, Input::Encoded { bytes: &bytes, plan, view: view.clone() }, place.clone());
                if self.feeder.fits(order.load()) {
                    self.job.meter.bytes_decoded.add(array.stored_bytes(number));
                    return self.feeder.push(&self.inbox, order, usize::MAX).map_err(blame);
                }
            }
            let decoded = self.reader.decode(&chunk, bytes.all().map_err(blame)?, scratch, &self.job.meter)?;
            for slab in slabs(&view.shape, self.feeder.most_cells(1, self.task.cell_bytes)) {
                let input = Input::Cells { bytes: decoded.bytes, view: view.window(&slab) };
                self.feeder.push(&self.inbox, self.order(number, input, place.window(&slab)), usize::MAX)?;
            }
            Ok(())
        })
    }

    fn order<'i>(&self, chunk: u64, input: Input<'i>, place: Strided) -> Order<'i, Place, u64> {
        Order { task: self.task.clone(), inputs: vec![input], detail: place, tag: chunk }
    }
}
