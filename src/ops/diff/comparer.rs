//! Comparing one box of two arrays at a time, on either backend.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::backend::Balancer;
use crate::buffer::{Buffer, Lender};
use crate::codec::Scratch;
use crate::cpu;
use crate::element::Difference;
use crate::engine::gather::operand;
use crate::engine::job::Job;
use crate::error::Result;
use crate::geometry::{Region, Strided};
use crate::gpu::{Gpu, Load, Operand};
use crate::source::{ChunkReader, StoredChunk};

/// Under `auto`, the threads that may work for the device at once. The others decode.
const FEEDERS: usize = 3;

/// Where one array's cells in a box come from.
#[derive(Clone)]
pub(super) enum Side<'a> {
    Fill,
    Chunk(StoredChunk),
    Cells { bytes: &'a [u8], cells: Strided, origin: Vec<u64> },
}

/// What the threads that compare one pair of arrays share.
pub(super) struct Comparison<'a> {
    job: &'a Job<'a>,
    balancer: &'a Balancer<'a>,
    pub readers: [ChunkReader; 2],
    any_nan: bool,
    /// What a thread may hold for the device.
    batch_bytes: u64,
    fills: [Vec<u8>; 2],
    /// Whether equal stored bytes mean equal cells.
    decodes_alike: bool,
    buffers: Lender<[(Buffer, Scratch); 2]>,
    feeders: AtomicUsize,
    difference: Mutex<Difference>,
}

impl<'a> Comparison<'a> {
    pub fn new(
        job: &'a Job<'a>,
        balancer: &'a Balancer<'a>,
        readers: [ChunkReader; 2],
        any_nan: bool,
        batch_bytes: u64,
    ) -> Self {
        let [first, second] = readers.each_ref().map(|reader| &reader.array);
        let fills = [first, second].map(|array| array.data_type.bytes_of(array.background()));
        let decodes_alike = first.chunks.lines_up_with(&second.chunks) && first.chain.decodes_like(&second.chain);
        let (buffers, feeders, difference) = Default::default();
        Self { job, balancer, readers, any_nan, batch_bytes, fills, decodes_alike, buffers, feeders, difference }
    }

    pub fn into_difference(self) -> Difference {
        self.difference.into_inner()
    }

    pub fn side(&self, side: usize, chunk: u64) -> Result<Side<'static>> {
        Ok(self.readers[side].find(chunk)?.map_or(Side::Fill, Side::Chunk))
    }

    /// Enough for a batch on the device, but few enough that every thread has work.
    pub fn chunks_per_task(&self, chunks: usize) -> usize {
        let batch = (self.batch_bytes / self.readers[1].array.chunk_bytes()) as usize;
        batch.min(chunks / (8 * rayon::current_num_threads())).max(1)
    }

    /// For one thread and one task.
    pub fn comparer(&'a self) -> Comparer<'a> {
        let is_wanted = |_: &&_| {
            !self.balancer.is_auto()
                || self.feeders.fetch_update(Relaxed, Relaxed, |n| (n < FEEDERS).then_some(n + 1)).is_ok()
        };
        let gpu = self.balancer.device().filter(is_wanted).map(|gpu| &**gpu);
        Comparer { comparison: self, gpu, pairs: Vec::new(), notes: Vec::new(), load: Load::default() }
    }

    /// Where a box lies in the cells of a side.
    fn view(&self, side: usize, from: &Side<'_>, cells: &Region) -> Strided {
        match from {
            Side::Fill => Strided::repeated(&cells.shape()),
            Side::Chunk(chunk) => {
                let (_, region, layout) = self.readers[side].array.chunk_layout(chunk.number);
                layout.window(&cells.relative_to(&region.start()))
            }
            Side::Cells { cells: layout, origin, .. } => layout.window(&cells.relative_to(origin)),
        }
    }

    /// Whether two chunks are known to be the same if their stored bytes are.
    fn may_be_twins(&self, sides: [&Side<'_>; 2]) -> bool {
        let [Side::Chunk(a), Side::Chunk(b)] = sides else { return false };
        self.decodes_alike && a.span.len() == b.span.len() && a.own_chain.is_none() && b.own_chain.is_none()
    }

    fn on_host(&self, sides: [&Side<'_>; 2], cells: &Region) -> Result<()> {
        let difference = self.buffers.lend(|buffers| {
            for (reader, side, (encoded, _)) in itertools::izip!(&self.readers, sides, &mut *buffers) {
                if let Side::Chunk(chunk) = side {
                    reader.fetch(chunk, encoded)?;
                }
            }
            if self.may_be_twins(sides) && *buffers[0].0 == *buffers[1].0 {
                return Ok(Difference::default());
            }
            let array = &self.readers[0].array;
            let decodable = self
                .readers
                .iter()
                .zip(sides)
                .filter(|(reader, side)| matches!(side, Side::Chunk(_)) && reader.array.chain.may_have_plan());
            self.balancer.on_host(decodable.map(|(reader, _)| reader.array.chunk_bytes()).sum(), || {
                let mut bytes = [&[][..]; 2];
                for (side, (encoded, scratch)) in buffers.iter_mut().enumerate() {
                    bytes[side] = match sides[side] {
                        Side::Fill => &self.fills[side],
                        Side::Chunk(chunk) => {
                            self.readers[side].decode(chunk, encoded, scratch, &self.job.meter)?.bytes
                        }
                        Side::Cells { bytes, .. } => bytes,
                    };
                }
                let [first, second] = [0, 1].map(|side| self.view(side, sides[side], cells));
                Result::<_>::Ok(cpu::compare(array.data_type, self.any_nan, (bytes[0], &first), (bytes[1], &second)))
            })
        })?;
        self.difference.lock().merge(difference, &cells.start());
        Ok(())
    }
}

/// One thread's comparisons. Those for the device wait until they fill a batch.
pub(super) struct Comparer<'a> {
    pub comparison: &'a Comparison<'a>,
    gpu: Option<&'a Gpu>,
    pairs: Vec<[(Operand, Strided); 2]>,
    /// The box of each, and the number of each side's chunk if the device is to decode it. No open file is kept.
    notes: Vec<(Region, [Option<u64>; 2])>,
    load: Load,
}

impl Comparer<'_> {
    pub fn push(&mut self, sides: [&Side<'_>; 2], cells: Region) -> Result<()> {
        let comparison = self.comparison;
        let Some(gpu) = self.gpu else { return comparison.on_host(sides, &cells) };
        let prepare = |side: usize| {
            let operand = match sides[side] {
                Side::Fill => Operand { bytes: comparison.fills[side].clone(), plan: None },
                Side::Chunk(chunk) => operand(comparison.job, gpu, &comparison.readers[side], chunk, true)?,
                Side::Cells { bytes, .. } => Operand { bytes: bytes.to_vec(), plan: None },
            };
            Result::<_>::Ok((operand, comparison.view(side, sides[side], &cells)))
        };
        let pair = [prepare(0)?, prepare(1)?];
        if comparison.may_be_twins(sides) && pair[0].0.bytes == pair[1].0.bytes {
            return Ok(());
        }
        let load = pair[0].0.load().and(pair[1].0.load());
        if !self.load.and(load).fits(&gpu.tuning)
            || (self.load.uploaded + load.uploaded) as u64 > comparison.batch_bytes
        {
            self.flush()?;
        }
        let number = |side: usize| {
            if let (Side::Chunk(chunk), Some(_)) = (sides[side], &pair[side].0.plan) {
                Some(chunk.number)
            } else {
                None
            }
        };
        self.notes.push((cells, [0, 1].map(number)));
        self.pairs.push(pair);
        self.load = self.load.and(load);
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        let (Some(gpu), false) = (self.gpu, self.pairs.is_empty()) else { return Ok(()) };
        let comparison @ Comparison { job, balancer, readers, any_nan, .. } = self.comparison;
        let decoded_bytes = std::mem::take(&mut self.load).decoded as u64;
        let found =
            balancer.on_device(decoded_bytes, || gpu.compare(readers[0].array.data_type, *any_nan, &self.pairs))?;
        let found = found.into_iter().flatten().chain(std::iter::repeat(None));
        for (pair, (cells, chunks), difference) in itertools::izip!(self.pairs.drain(..), self.notes.drain(..), found) {
            if let Some(difference) = difference {
                job.meter.chunks_reduced_on_gpu.add(1);
                job.meter.chunks_decoded_on_gpu.add(chunks.iter().flatten().count() as u64);
                comparison.difference.lock().merge(difference, &cells.start());
                continue;
            }
            // The host's decoder has the last word.
            let again = |side: usize| match chunks[side] {
                Some(chunk) => readers[side].find_stored(chunk).map(Side::Chunk),
                None => {
                    Ok(Side::Cells { bytes: &pair[side].0.bytes, cells: pair[side].1.clone(), origin: cells.start() })
                }
            };
            comparison.on_host([&again(0)?, &again(1)?], &cells)?;
        }
        Ok(())
    }
}

impl Drop for Comparer<'_> {
    fn drop(&mut self) {
        if self.gpu.is_some() && self.comparison.balancer.is_auto() {
            self.comparison.feeders.fetch_sub(1, Relaxed);
        }
    }
}
