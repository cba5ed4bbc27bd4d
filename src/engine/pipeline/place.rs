//! Bringing the cells that are wanted into one dense buffer, on the host or on the device.

use std::sync::Arc;

use rayon::prelude::*;

use super::supply::{Reading, Supply};
use super::wanted::{ChunkPieces, Wanted};
use super::{Answered, Assignment, Pipeline};
use crate::backend::Balancer;
use crate::cpu::SharedTarget;
use crate::element::Bits;
use crate::engine::job::Job;
use crate::error::Result;
use crate::geometry::{Region, Strided, Transfer};
use crate::gpu::{DeviceBytes, Place};
use crate::source::{Description, Source};

/// Reading this much takes no longer than waking other threads for it.
const QUICK_BYTES: u64 = 128 << 10;

/// It has room for the result.
pub(crate) enum Destination<'a> {
    Host(SharedTarget<'a>),
    /// Memory that is all zeros, whose pages cost nothing until they are written.
    Zeros(SharedTarget<'a>),
    /// On the scanner's device, for cells that are [`Wanted::is_plain`].
    Device(&'a DeviceBytes),
}

/// Fills `target`, which is all zeros, with the cells of `region` in C order.
pub(crate) fn to_host(job: &Job<'_>, source: &Arc<dyn Source>, region: &Region, target: &mut [u8]) -> Result<()> {
    read_once(job, source, region, &Destination::Zeros(SharedTarget::new(target)))
}

/// The same for the device, from which only marks of what is done are read back.
pub(crate) fn to_device(job: &Job<'_>, source: &Arc<dyn Source>, region: &Region, target: &DeviceBytes) -> Result<()> {
    read_once(job, source, region, &Destination::Device(target))
}

fn read_once(job: &Job<'_>, source: &Arc<dyn Source>, region: &Region, destination: &Destination<'_>) -> Result<()> {
    if region.is_empty() {
        return Ok(());
    }
    job.on_workers(job.workers_for([source.access], source.working_bytes()), || {
        let supply = Supply::once(job, source, region).map_err(|error| error.in_array(&source.variable.path))?;
        place(job, &supply, &Wanted::region(region), destination)
    })
}

#[tracing::instrument(level = "debug", skip_all, fields(array = supply.reader.array.variable.path))]
pub(crate) fn place(job: &Job<'_>, supply: &Supply, wanted: &Wanted, destination: &Destination<'_>) -> Result<()> {
    if wanted.shape().contains(&0) {
        return Ok(());
    }
    supply.read(&job.meter, None, |reading| match destination {
        Destination::Host(target) => on_host(job, reading, wanted, target, None),
        Destination::Zeros(target) => on_host(job, reading, wanted, target, Some(0)),
        Destination::Device(target) => on_device(job, reading, wanted, target),
    })
}

/// `known` is the cell that the target is full of.
fn on_host(
    job: &Job<'_>,
    reading: &Reading<'_>,
    wanted: &Wanted,
    target: &SharedTarget<'_>,
    known: Option<Bits>,
) -> Result<()> {
    let array = &reading.supply.reader.array;
    let data_type = array.data_type;
    // SAFETY: the padding is written before any other thread starts, and no two pieces share a place.
    let copy = |bytes: &[u8], transfer: &Transfer| unsafe { target.copy(data_type.size(), bytes, transfer, None) };
    let (pad, padded) = wanted.padding();
    for place in padded {
        copy(&data_type.bytes_of(pad), &Transfer::between(&Strided::repeated(&place.shape), &place));
    }
    let known = known.map(|cell| data_type.bytes_of(cell));
    each_chunk(job, array, wanted, |ChunkPieces { chunk, pieces, places }| {
        reading.with(chunk, &pieces, |chunk| {
            let decoded = chunk.decode(&pieces, &job.meter)?;
            if known.as_deref() == Some(&decoded.bytes) {
                return Ok(());
            }
            for (piece, place) in pieces.iter().zip(&places) {
                copy(&decoded.bytes, &Transfer::between(&decoded.window(piece).thinned_to(&place.shape), place));
            }
            Ok(())
        })
    })
}

fn on_device(job: &Job<'_>, reading: &Reading<'_>, wanted: &Wanted, target: &DeviceBytes) -> Result<()> {
    let array = &reading.supply.reader.array;
    let data_type = array.data_type;
    let (pad, padded) = wanted.padding();
    if !padded.is_empty() {
        let filling = |place: &Strided| Transfer::between(&Strided::repeated(&place.shape), place);
        let transfers: Vec<_> = padded.iter().map(filling).collect();
        job.backends().device()?.run(|commands| commands.repeat(&data_type.bytes_of(pad), &transfers, target))?;
    }
    let operation = Arc::new(Place { cell_bytes: data_type.size(), target: target.clone() });
    let most_bytes = (Region::whole(&wanted.shape()).cells() * data_type.size() as u64).max(array.chunk_bytes());
    let pipeline = Pipeline::with(job, Balancer::always(job.backends(), &job.meter), most_bytes);
    let require_all = |answers: Vec<Answered<Place, ()>>| answers.into_iter().try_for_each(|it| it.answer);
    each_chunk(job, array, wanted, |ChunkPieces { chunk, pieces, places }| {
        let work = |(piece, detail): (&Region, _)| Assignment {
            operation: operation.clone(),
            piece: piece.clone(),
            detail,
            tag: (),
        };
        let all = pieces.iter().zip(places).map(work).collect();
        require_all(reading.with(chunk, &pieces, |chunk| pipeline.run_each(chunk, all))?)?;
        require_all(pipeline.collect()?)
    })?;
    require_all(pipeline.finish()?)
}

fn each_chunk(
    job: &Job<'_>,
    array: &Description,
    wanted: &Wanted,
    work: impl Fn(ChunkPieces) -> Result<()> + Sync,
) -> Result<()> {
    let (count, mut chunks) = wanted.chunks(array);
    let ticker = job.ticker(&array.variable.path, count);
    let one = |pieces: ChunkPieces| {
        ticker.advance(1)?;
        work(pieces)
    };
    let is_uncompressed = array.chain.uncompressed(0).is_some();
    let result_bytes = Region::whole(&wanted.shape()).cells() * array.data_type.size() as u64;
    let bytes = if is_uncompressed && count <= 4 { result_bytes } else { count.saturating_mul(array.chunk_bytes()) };
    if array.access.is_local && (count == 1 || bytes <= QUICK_BYTES) {
        return chunks.try_for_each(one);
    }
    job.on_workers(job.workers_for([array.access], array.working_bytes()), || chunks.par_bridge().try_for_each(one))
}
