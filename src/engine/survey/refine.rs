//! Decoding the few probed chunks that can still change the domain or close a gap.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use rayon::prelude::*;

use super::Survey;
use crate::buffer::Lender;
use crate::cpu;
use crate::element::{Measures, Summary};
use crate::engine::job::{Job, Ticker, side_by_side};
use crate::error::Result;
use crate::geometry::{Region, Runs, hull};
use crate::source::{Buffers, ChunkReader};

/// Measures those of the `probed` chunks that can add to the steps that are `covered`, or to the `bounds`.
pub(crate) fn refine(
    job: &Job<'_>,
    survey: &Survey<'_>,
    mut probed: Vec<u64>,
    covered: &mut Runs,
    bounds: &mut Option<Region>,
) -> Result<()> {
    if probed.is_empty() {
        return Ok(());
    }
    let Some(source) = survey.subject.source() else { return Ok(()) };
    let measures = survey.question.measures;
    probed.sort_unstable();
    let refiner = Refiner { job, survey, reader: ChunkReader::on_demand(source), buffers: Lender::default() };
    let workers = job.workers_for([source.access], source.working_bytes()).min(job.scanner.threads.max(8));
    job.on_workers(workers, || {
        if let Some(axis) = measures.steps {
            refiner.close_gaps(axis, &probed, covered)?;
        }
        if measures.bounds {
            *bounds = refiner.widen(bounds.take(), probed)?;
        }
        Ok(())
    })
}

struct Refiner<'a> {
    job: &'a Job<'a>,
    survey: &'a Survey<'a>,
    reader: ChunkReader,
    buffers: Lender<Buffers>,
}

impl Refiner<'_> {
    fn ticker(&self, chunks: usize) -> Ticker<'_> {
        self.job.ticker(self.survey.subject.path(), chunks as u64)
    }

    fn measure(&self, chunk: u64, measures: Measures) -> Result<Summary> {
        self.buffers.lend(|buffers| {
            let piece = self.survey.clip(chunk);
            let mut chunk = self.reader.open_stored(chunk, buffers)?;
            let decoded = chunk.decode(std::slice::from_ref(&piece), &self.job.meter)?;
            let summary = cpu::reduce(&decoded.bytes, &decoded.window(&piece), &self.survey.question.judge, measures);
            Ok(summary.shifted(&piece.start()))
        })
    }

    /// Goes through the chunks that share some steps until each of those has data.
    fn close_gaps(&self, axis: usize, probed: &[u64], covered: &mut Runs) -> Result<()> {
        let steps_of = |chunk: u64| self.survey.clip(chunk).ranges()[axis].clone();
        let mut layers: BTreeMap<u64, Vec<u64>> = BTreeMap::new();
        for &chunk in probed {
            layers.entry(steps_of(chunk).start).or_default().push(chunk);
        }
        let covered = Mutex::new(covered);
        let ticker = self.ticker(probed.len());
        let close = |&chunk: &u64| {
            if !covered.lock().covers(&steps_of(chunk)) {
                let summary = self.measure(chunk, Measures { steps: Some(axis), ..Measures::FLAGS })?;
                if let Some(steps) = summary.steps {
                    steps.cover(&mut covered.lock());
                }
            }
            ticker.advance(1)
        };
        // One chunk mostly settles its layer, so the others wait for it.
        side_by_side(&layers.into_values().collect::<Vec<_>>(), |layer| {
            close(&layer[0])?;
            layer[1..].par_iter().try_for_each(close)
        })?;
        Ok(())
    }

    /// Widens `known` by the chunks in `unmeasured`, which have data somewhere.
    ///
    /// Only a chunk on a face of the hull of them all can hold the outermost cell on that side,
    /// and only while the box falls short of that face.
    fn widen(&self, known: Option<Region>, mut unmeasured: Vec<u64>) -> Result<Option<Region>> {
        let Some(reach) =
            unmeasured.iter().fold(known.clone(), |reach, &chunk| hull(reach, Some(self.survey.clip(chunk))))
        else {
            return Ok(None);
        };
        // A scalar has no faces, and its one cell is known to be valid.
        if reach.ranges().is_empty() {
            return Ok(Some(reach));
        }
        let open_faces = |chunk: u64, bounds: Option<&Region>| {
            let region = self.survey.clip(chunk);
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

        let bounds = Mutex::new(known);
        let ticker = self.ticker(unmeasured.len());
        side_by_side(&unmeasured, |&chunk| {
            if open_faces(chunk, bounds.lock().as_ref()) > 0 {
                let found = self.measure(chunk, Measures::BOUNDS)?.bounds;
                let mut bounds = bounds.lock();
                *bounds = hull(bounds.take(), found);
            }
            ticker.advance(1)
        })?;
        Ok(bounds.into_inner())
    }
}
