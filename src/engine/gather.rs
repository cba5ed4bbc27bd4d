//! Bringing a region of a stored array into one dense buffer, on the host or on the device.

use std::sync::Arc;

use ndarray::{ArrayViewD, ArrayViewMutD, Axis, ShapeBuilder, Zip};
use rayon::prelude::*;

use super::job::{Job, Ticker};
use crate::buffer::{Buffer, Lender};
use crate::codec::Scratch;
use crate::error::{Result, error};
use crate::geometry::{Region, Strided, Transfer};
use crate::gpu::{DeviceBytes, Gpu, Load, Operand};
use crate::source::{ChunkReader, OpenShards, Source, StoredChunk};

/// A listing would cost more than asking for this many objects.
const FEW_OBJECTS: u64 = 2;

fn reader(job: &Job<'_>, source: &Arc<dyn Source>, region: &Region) -> Result<ChunkReader> {
    if source.objects.touching(region).cells() <= FEW_OBJECTS {
        return Ok(ChunkReader::on_demand(source));
    }
    ChunkReader::listed(
        source,
        region,
        &OpenShards::for_workers(rayon::current_num_threads(), [source]),
        &job.opener.stop,
    )
}

/// Fills `target`, which is all zeros, with the cells of `region` in C order.
pub(crate) fn to_host(job: &Job<'_>, source: &Arc<dyn Source>, region: &Region, target: &mut [u8]) -> Result<()> {
    if region.is_empty() {
        return Ok(());
    }
    let gathered = job.on_workers(job.workers_for([source.access], source.working_bytes()), || {
        let ticker = job.ticker(&source.variable.path, source.chunks.touching(region).cells());
        let gather = HostGather { job, reader: reader(job, source, region)?, buffers: Lender::default(), ticker };
        match source.data_type.size() {
            1 => gather.all::<1>(region, target),
            2 => gather.all::<2>(region, target),
            4 => gather.all::<4>(region, target),
            8 => gather.all::<8>(region, target),
            _ => gather.all::<16>(region, target),
        }
    });
    gathered.map_err(|error| error.in_array(&source.variable.path))
}

struct HostGather<'a> {
    job: &'a Job<'a>,
    reader: ChunkReader,
    buffers: Lender<(Buffer, Scratch)>,
    ticker: Ticker<'a>,
}

fn lengths(shape: &[u64]) -> Vec<usize> {
    shape.iter().map(|&length| length as usize).collect()
}

fn past_ndarray(cause: ndarray::ShapeError) -> crate::Error {
    error!(Limit, "the shape is past ndarray's limit: {cause}")
}

impl HostGather<'_> {
    fn all<const N: usize>(&self, region: &Region, target: &mut [u8]) -> Result<()> {
        let cells = ArrayViewMutD::from_shape(lengths(&region.shape()), target.as_chunks_mut::<N>().0);
        self.part(region.clone(), cells.map_err(past_ndarray)?)
    }

    /// Halves the region between chunks, which gives each thread cells of its own.
    fn part<const N: usize>(&self, region: Region, mut target: ArrayViewMutD<'_, [u8; N]>) -> Result<()> {
        let array = &self.reader.array;
        let chunks = array.chunks.touching(&region);
        // Between shards first, so that few are open at once.
        let split = [&array.objects, &array.chunks].into_iter().find_map(|grid| {
            let touching = grid.touching(&region);
            let (axis, range) = touching.ranges().iter().enumerate().find(|(_, range)| range.end - range.start > 1)?;
            Some((axis, grid.axes()[axis].range(u64::midpoint(range.start, range.end)).start))
        });
        if let Some((axis, middle)) = split {
            let (mut low, mut high) = (region.ranges().to_vec(), region.ranges().to_vec());
            (low[axis].end, high[axis].start) = (middle, middle);
            let (first, second) = target.split_at(Axis(axis), (middle - low[axis].start) as usize);
            let (first, second) =
                rayon::join(|| self.part(Region::new(low), first), || self.part(Region::new(high), second));
            return first.and(second);
        }
        self.ticker.advance(1)?;
        self.buffers.lend(|(encoded, scratch)| {
            let Some(decoded) =
                self.reader.read(array.chunks.number(&chunks.start()), encoded, scratch, &self.job.meter)?
            else {
                if array.background() != 0 {
                    target.fill(std::array::from_fn(|byte| array.background().to_le_bytes()[byte]));
                }
                return Ok(());
            };
            let view = decoded.window(&region);
            let layout = lengths(&view.shape).strides(view.strides.iter().map(|&stride| stride as usize).collect());
            let cells = ArrayViewD::from_shape(layout, &decoded.bytes.as_chunks::<N>().0[view.offset..])
                .map_err(past_ndarray)?;
            let Some(last) = cells.ndim().checked_sub(1).map(Axis) else {
                target.assign(&cells);
                return Ok(());
            };
            Zip::from(target.lanes_mut(last)).and(cells.lanes(last)).for_each(|mut row, cells| {
                match (row.as_slice_mut(), cells.as_slice()) {
                    (Some(row), Some(cells)) => row.copy_from_slice(cells),
                    _ => row.assign(&cells),
                }
            });
            Ok(())
        })
    }
}

/// A chunk for the device: as it is stored if `may_decode` and the device can, or else decoded here.
pub(crate) fn operand(
    job: &Job<'_>,
    gpu: &Gpu,
    reader: &ChunkReader,
    chunk: &StoredChunk,
    may_decode: bool,
) -> Result<Operand> {
    let (array, mut encoded) = (&reader.array, Buffer::default());
    reader.fetch(chunk, &mut encoded)?;
    let shape = array.chunks.stored_shape(&array.chunks.index(chunk.number));
    let plan = if may_decode && gpu.tuning.decodes { array.chain_of(chunk).plan(&encoded, &shape) } else { None };
    // Twice, since it may be one of a pair.
    let fits = |load: Load| load.and(load).fits(&gpu.tuning);
    Ok(match plan.filter(|plan| fits(Load::of(encoded.len(), Some(plan)))) {
        Some(plan) => {
            job.meter.bytes_decoded.add(plan.decoded_bytes as u64);
            Operand { bytes: encoded.into(), plan: Some(plan) }
        }
        None => Operand {
            bytes: reader.decode(chunk, &encoded, &mut Scratch::default(), &job.meter)?.bytes.to_vec(),
            plan: None,
        },
    })
}

/// Fills `target`, which is all zeros, with the cells of `region` in C order. Only done marks are read back.
pub(crate) fn to_device(
    job: &Job<'_>,
    gpu: &Gpu,
    source: &Arc<dyn Source>,
    region: &Region,
    target: &DeviceBytes,
) -> Result<()> {
    if region.is_empty() {
        return Ok(());
    }
    let (dense, cell_bytes) = (Strided::dense(&region.shape()), source.data_type.size());
    let gathered = job.on_workers(job.workers_for([source.access], 2 * gpu.tuning.batch_bytes), || {
        let reader = reader(job, source, region)?;
        let stored = reader.stored_within(region)?;
        if source.background() != 0 && (stored.len() as u64) < source.chunks.touching(region).cells() {
            let fill = Operand { bytes: source.data_type.bytes_of(source.background()), plan: None };
            gpu.place(cell_bytes, &[(fill, Transfer::between(&Strided::repeated(&dense.shape), &dense))], target)?;
        }
        let ticker = job.ticker(&source.variable.path, stored.len() as u64);
        let prepare = |chunk: u64, may_decode: bool| {
            let (_, own, cells) = source.chunk_layout(chunk);
            let shared = own.intersection(region).unwrap_or_else(|| own.clone());
            let transfer = Transfer::between(
                &cells.window(&shared.relative_to(&own.start())),
                &dense.window(&shared.relative_to(&region.start())),
            );
            Result::<_>::Ok((operand(job, gpu, &reader, &reader.find_stored(chunk)?, may_decode)?, transfer))
        };
        let send = |numbers: &[u64], batch: &[(Operand, Transfer)]| {
            for (&chunk, (operand, _), is_sound) in
                itertools::izip!(numbers, batch, gpu.place(cell_bytes, batch, target)?)
            {
                match is_sound {
                    true => _ = job.meter.chunks_decoded_on_gpu.add(operand.plan.is_some().into()),
                    // The host's decoder has the last word.
                    false => _ = gpu.place(cell_bytes, &[prepare(chunk, false)?], target)?,
                }
            }
            job.meter.chunks_repacked_on_gpu.add(batch.len() as u64);
            ticker.advance(batch.len() as u64)
        };
        let per_task = (2 * gpu.tuning.batch_bytes / source.chunk_bytes()).max(1) as usize;
        stored.par_chunks(per_task).try_for_each(|mut numbers| {
            let (mut batch, mut load) = (Vec::new(), Load::default());
            while let Some(&chunk) = numbers.get(batch.len()) {
                let next = prepare(chunk, true)?;
                if !batch.is_empty() && !load.and(next.0.load()).fits(&gpu.tuning) {
                    send(numbers, &batch)?;
                    (numbers, batch, load) = (&numbers[batch.len()..], Vec::new(), Load::default());
                }
                load = load.and(next.0.load());
                batch.push(next);
            }
            send(numbers, &batch)
        })
    });
    gathered.map_err(|error| error.in_array(&source.variable.path))
}
