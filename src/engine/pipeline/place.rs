//! Bringing the cells that are wanted into one dense buffer, on the host or on the device.

use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;

use super::keeper::{Keeper, Sharing};
use super::lasting::{Held, KeptChunk};
use super::supply::{Reading, Supply};
use super::wanted::{ChunkPieces, Wanted};
use super::{Answered, Assignment, Pipeline};
use crate::backend::Balancer;
use crate::cpu::SharedTarget;
use crate::element::Bits;
use crate::engine::job::{Job, Ticker};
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
        place(job, &supply, None, &Wanted::region(region), destination)
    })
}

/// `held` are chunks that the caller has decoded beforehand.
#[tracing::instrument(level = "debug", skip_all, fields(array = supply.reader.array.variable.path))]
pub(crate) fn place(
    job: &Job<'_>,
    supply: &Supply,
    held: Option<&Held>,
    wanted: &Wanted,
    destination: &Destination<'_>,
) -> Result<()> {
    if wanted.shape().contains(&0) {
        return Ok(());
    }
    supply.read(&job.meter, None, |&reading| {
        let reading = held.map_or(reading, |held| reading.holding(held));
        match destination {
            Destination::Host(target) => on_host(job, &reading, wanted, target, None),
            Destination::Zeros(target) => on_host(job, &reading, wanted, target, Some(0)),
            Destination::Device(target) => on_device(job, &reading, wanted, target),
        }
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
    // Threads that first touch a page together both clear it, so they begin far apart.
    let (count, chunks) = wanted.chunks(array, job.scanner.threads as u64);
    Visit::new(job, array, wanted, count).each(chunks, |ChunkPieces { chunk, pieces, places }| {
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
    let send = |reading: &Reading<'_>, ChunkPieces { chunk, pieces, places }| {
        let work = |(piece, detail): (&Region, _)| Assignment {
            operation: operation.clone(),
            piece: piece.clone(),
            detail,
            tag: (),
        };
        let all = pieces.iter().zip(places).map(work).collect();
        require_all(reading.with(chunk, &pieces, |chunk| pipeline.run_each(chunk, all))?)?;
        require_all(pipeline.collect()?)
    };
    let (count, chunks) = wanted.chunks(array, 1);
    let visit = Visit::new(job, array, wanted, count);
    let Some(lasting) = &reading.supply.lasting else {
        visit.each(chunks, |pieces| send(reading, pieces))?;
        return require_all(pipeline.finish()?);
    };

    let keeper = Keeper::new(job, lasting, Balancer::always(job.backends(), &job.meter));
    let keeps = lasting.capacity > 0 && reading.held.is_none();
    let (sharing, most) =
        if keeps { (Sharing::InCache, lasting.capacity) } else { (Sharing::Apart, lasting.spare_slots) };
    // The device decodes a chunk whole, so it may as well keep it. From the host, a piece can cost less.
    let is_held = |wanted: &&ChunkPieces| {
        let is_worth_a_slot = array.chain.may_have_plan() && (keeps || wanted.pieces.len() > 1);
        is_worth_a_slot || lasting.has_room_for_all || reading.kept(wanted.chunk).is_some()
    };
    for round in &chunks.chunks(most) {
        let round = round.collect_vec();
        let numbers = round.iter().filter(is_held).map(|wanted| wanted.chunk).collect_vec();
        let held = keeper.hold(reading, &numbers, sharing)?;
        let others = copy_shelved(round, &held, data_type.size(), target)?;
        visit.each(others.into_iter(), |pieces| match held.contains_key(&pieces.chunk) {
            true => send(&reading.holding(&held), pieces),
            false => send(reading, pieces),
        })?;
    }
    require_all(pipeline.finish()?)
}

/// Copies the pieces of the chunks that are on the device already, and gives back the other chunks.
fn copy_shelved(
    wanted: Vec<ChunkPieces>,
    held: &Held,
    cell_bytes: usize,
    target: &DeviceBytes,
) -> Result<Vec<ChunkPieces>> {
    let mut others = Vec::new();
    let mut transfers = Vec::new();
    let mut shelf = None;
    for own in wanted {
        let Some(shelved) = held.get(&own.chunk).map(Arc::as_ref).and_then(KeptChunk::on_device) else {
            others.push(own);
            continue;
        };
        shelf = Some(&shelved.shelf);
        for (piece, place) in own.pieces.iter().zip(&own.places) {
            transfers.push(Transfer::between(&shelved.window(piece), place));
        }
    }
    if let Some(shelf) = shelf {
        shelf.gpu.copy(cell_bytes, shelf.memory(), &transfers, None, target)?;
    }
    Ok(others)
}

/// Going through the chunks of one read.
struct Visit<'a> {
    job: &'a Job<'a>,
    ticker: Ticker<'a>,
    /// `None` where the calling thread does it all.
    workers: Option<usize>,
}

impl<'a> Visit<'a> {
    fn new(job: &'a Job<'a>, array: &'a Description, wanted: &Wanted, count: u64) -> Self {
        let is_uncompressed = array.chain.uncompressed(0).is_some();
        let result_bytes = Region::whole(&wanted.shape()).cells() * array.data_type.size() as u64;
        let bytes =
            if is_uncompressed && count <= 4 { result_bytes } else { count.saturating_mul(array.chunk_bytes()) };
        let is_quick = array.access.is_local && (count == 1 || bytes <= QUICK_BYTES);
        let workers = (!is_quick).then(|| job.workers_for([array.access], array.working_bytes()));
        Self { job, ticker: job.ticker(&array.variable.path, count), workers }
    }

    fn each(
        &self,
        mut chunks: impl Iterator<Item = ChunkPieces> + Send,
        work: impl Fn(ChunkPieces) -> Result<()> + Sync,
    ) -> Result<()> {
        let one = |pieces: ChunkPieces| {
            self.ticker.advance(1)?;
            work(pieces)
        };
        match self.workers {
            None => chunks.try_for_each(one),
            Some(workers) => self.job.on_workers(workers, || chunks.par_bridge().try_for_each(one)),
        }
    }
}
