//! Finding the domain from the few chunks that can bound it.

use parking_lot::Mutex;
use rayon::prelude::*;

use crate::buffer::{Buffer, Lender};
use crate::cpu;
use crate::element::{Depth, Judge};
use crate::error::Result;
use crate::geometry::{Region, hull};
use crate::ops::job::Job;
use crate::zarr::codec::Scratch;
use crate::zarr::{ChunkReader, ZarrArray};

/// Widens `known` by the chunks in `unmeasured`, which have data somewhere.
///
/// Only a chunk on a face of the hull of them all can hold the outermost cell on that side,
/// and only while the box falls short of that face.
pub(super) fn widen(
    job: &Job<'_>,
    array: &ZarrArray,
    judge: &Judge,
    known: Option<Region>,
    mut unmeasured: Vec<u64>,
) -> Result<Option<Region>> {
    let Some(reach) =
        unmeasured.iter().fold(known.clone(), |reach, &chunk| hull(reach, Some(array.chunks.region_of(chunk))))
    else {
        return Ok(None);
    };
    // A scalar has no faces, and its one cell is known to be valid.
    if array.shape().is_empty() {
        return Ok(Some(reach));
    }
    let open_faces = |chunk: u64, bounds: Option<&Region>| {
        let region = array.chunks.region_of(chunk);
        let faces = region.ranges().iter().zip(reach.ranges()).enumerate().map(|(axis, (own, reach))| {
            let reached = bounds.map(|bounds| &bounds.ranges()[axis]);
            usize::from(own.start == reach.start && reached.is_none_or(|reached| reached.start > reach.start))
                + usize::from(own.end == reach.end && reached.is_none_or(|reached| reached.end < reach.end))
        });
        faces.sum::<usize>()
    };
    unmeasured.retain(|&chunk| open_faces(chunk, known.as_ref()) > 0);
    // Corners first, since one of them can close several faces.
    unmeasured.sort_by_cached_key(|&chunk| (std::cmp::Reverse(open_faces(chunk, known.as_ref())), chunk));

    let (bounds, reader, memory) =
        (Mutex::new(known), ChunkReader::on_demand(array), Lender::<(Buffer, Scratch)>::default());
    let ticker = job.ticker(&array.node.path, unmeasured.len() as u64);
    let measure = |chunk: u64| {
        ticker.advance(1)?;
        if open_faces(chunk, bounds.lock().as_ref()) == 0 {
            return Ok(());
        }
        let found = memory.lend(|(encoded, scratch)| {
            let decoded = reader.read_stored(chunk, encoded, scratch, &job.meter)?;
            Result::<_>::Ok(
                cpu::reduce(decoded.bytes, &decoded.cells, judge, Depth::Domain)
                    .bounds
                    .map(|bounds| bounds.shifted(&decoded.region.start())),
            )
        })?;
        let mut bounds = bounds.lock();
        *bounds = hull(bounds.take(), found);
        Ok(())
    };
    if !unmeasured.is_empty() {
        let workers = job
            .workers_for([&array.store], array.chain.working_bytes(&array.chunks.longest_edges()))
            .min(job.scanner.threads.max(8));
        job.on_workers(workers, || unmeasured.into_iter().par_bridge().try_for_each(measure))?;
    }
    Ok(bounds.into_inner())
}
