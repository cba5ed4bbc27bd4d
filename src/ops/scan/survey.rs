//! Judging every stored chunk of an array: list, probe, decode, reduce. Scan and prune both stand on it.

use std::sync::Arc;

use parking_lot::Mutex;
use rayon::prelude::*;

use super::twins::{Likeness, Twins, repeats};
use crate::backend::{Reducer, Workload};
use crate::buffer::{Buffer, Lender};
use crate::element::{Depth, Judge, Summary};
use crate::error::{Error, Result};
use crate::gpu::Reduced;
use crate::ops::job::{Job, Ticker};
use crate::ops::share::Part;
use crate::store::{Span, SpanReader, Stamp, coalesce};
use crate::zarr::codec::Scratch;
use crate::zarr::{ChunkReader, Listed, Probe, StoredChunk, ZarrArray};
use crate::{blosc, cpu};

pub(in crate::ops) struct Verdict {
    pub chunk: u64,
    pub encoded_bytes: u64,
    /// With its bounds counted from the array's origin.
    pub summary: Summary,
    /// Whether a probe found data, so that nothing else is known.
    pub is_probed: bool,
}

pub(in crate::ops) struct JudgedObject {
    pub index: Vec<u64>,
    pub stamp: Stamp,
    /// One per stored chunk, in no order, unless any of the object is unreadable.
    pub verdicts: Result<Vec<Verdict>>,
}

/// Shared by an object's chunks while they are on other threads or on the device. The last to let go delivers it.
type Pending = Arc<Mutex<JudgedObject>>;

/// What is kept of a chunk while the device has it. No open file is, since thousands of chunks may be there.
struct Tag {
    object: Pending,
    chunk: u64,
    encoded_bytes: u64,
    /// Kept if they are few enough that the chunk may well be empty.
    encoded: Option<Vec<u8>>,
}

pub(in crate::ops) struct Survey<'a> {
    pub job: &'a Job<'a>,
    pub array: &'a ZarrArray,
    pub judge: &'a Judge,
    pub depth: Depth,
    pub shortcuts: bool,
    pub part: Part,
}

type Visit<'a> = &'a (dyn Fn(JudgedObject) -> Result<()> + Sync);

struct Pipeline<'a> {
    survey: &'a Survey<'a>,
    visit: Visit<'a>,
    probe: Option<Probe<'a>>,
    twins: Option<Twins>,
    /// The bytes of a missing fill value, where chunks are probed and uncompressed.
    stored_fill: Option<Vec<u8>>,
    reducer: Reducer<'a, Tag>,
    memory: Lender<(Buffer, Scratch)>,
    ticker: Ticker<'a>,
}

impl Survey<'_> {
    /// Calls `visit` once for each stored object, from any thread. An error from it ends the survey.
    pub fn run(&self, visit: Visit<'_>) -> Result<()> {
        let Self { job, array, judge, depth, shortcuts, part } = *self;
        let probe = Probe::new(&array.chain, judge, &job.meter).filter(|_| shortcuts && depth < Depth::Stats);
        let workload = Workload {
            most_bytes: array.chunks.len().saturating_mul(array.chunk_bytes()) / part.count,
            chunk_bytes: array.chunk_bytes(),
            decodes_on_device: array.chain.is_blosc_lz4() && probe.is_none(),
            threads: job.scanner.threads,
        };
        let pipeline = Pipeline {
            survey: self,
            visit,
            stored_fill: judge
                .fill
                .filter(|&fill| probe.is_some() && !judge.is_valid(fill))
                .and_then(|fill| array.chain.uncompressed(fill)),
            probe,
            twins: shortcuts.then(Twins::default),
            reducer: Reducer::new(job.engine(), &job.meter, judge, depth, workload),
            memory: Lender::default(),
            ticker: job.ticker(&array.node.path, array.chunks.len()),
        };
        job.on_workers(
            job.workers_for([&array.store], array.chain.working_bytes(&array.chunks.longest_edges())),
            || {
                array.list(&|listed| {
                    if part.holds(array.objects.number(&listed.index)) { pipeline.object(listed) } else { Ok(()) }
                })?;
                pipeline.deliver(pipeline.reducer.finish()?)
            },
        )
    }
}

impl Pipeline<'_> {
    fn object(&self, listed: Listed) -> Result<()> {
        let array = self.survey.array;
        let opened = array.open_listed(&listed).and_then(|object| {
            object.map(|object| Ok((object.stamp().clone(), array.chunks_in(&listed.index, object)?))).transpose()
        });
        let (stamp, chunks) = match opened {
            Ok(Some(opened)) => opened,
            Ok(None) => return self.ticker.advance(1),
            Err(error) => {
                return (self.visit)(JudgedObject {
                    index: listed.index,
                    stamp: Stamp::default(),
                    verdicts: Err(error),
                });
            }
        };
        let pending = Arc::new(Mutex::new(JudgedObject { index: listed.index, stamp, verdicts: Ok(Vec::new()) }));
        // A probe wants only the start of a large chunk, so then only small ones are fetched together.
        let granule = array.store.access().granule;
        let largest = if self.probe.is_some() && array.chunk_bytes() > Probe::ONE_BLOCK_BYTES as u64 {
            2 * granule
        } else {
            u64::MAX
        };
        let groups = coalesce(&chunks, |chunk| &chunk.span, largest, granule);
        groups.par_iter().try_for_each(|group| self.group(group, &pending))?;
        self.release(pending)
    }

    fn group(&self, chunks: &[StoredChunk], object: &Pending) -> Result<()> {
        let array = self.survey.array;
        let spans = match Span::fetch_together(chunks.iter().map(|chunk| &chunk.span)) {
            Ok(spans) => spans,
            Err(error) => return self.fail(object, chunks[0].number, error),
        };
        for (chunk, span) in chunks.iter().zip(spans) {
            match self.memory.lend(|(encoded, scratch)| self.chunk(chunk.number, &span, object, encoded, scratch)) {
                Ok(Some((summary, is_probed))) => record(
                    array,
                    object,
                    Verdict { chunk: chunk.number, encoded_bytes: span.len(), summary, is_probed },
                ),
                Ok(None) => {}
                Err(error) => return self.fail(object, chunk.number, error),
            }
            self.deliver(self.reducer.collect()?)?;
            self.ticker.advance(1)?;
        }
        Ok(())
    }

    /// The chunk's summary and whether a probe gave it, or `None` if it went to the device.
    fn chunk(
        &self,
        chunk: u64,
        span: &Span,
        object: &Pending,
        encoded: &mut Buffer,
        scratch: &mut Scratch,
    ) -> Result<Option<(Summary, bool)>> {
        let Survey { job, array, .. } = *self.survey;
        let (shape, _, cells) = array.chunk_layout(chunk);
        let decoded_bytes = shape.iter().product::<u64>() as usize * array.data_type.size();
        array.chain.check_length(span.len(), &shape)?;
        let mut reader = SpanReader::new(span, array.store.access(), encoded);

        let alike = match self.likeness(&mut reader, &shape, &cells.shape)? {
            Likeness::Whole(summary) => return Ok(Some((summary, false))),
            Likeness::Start(bytes) => bytes,
        };
        if let Some(probe) = &self.probe
            && probe.has_data(&mut reader, &cells, decoded_bytes, alike, scratch)?
        {
            return Ok(Some((Summary { has_data: true, all_fill: false, all_nan: false, ..Summary::NOTHING }, true)));
        }

        let encoded = reader.all()?;
        let tag = || {
            let may_be_empty = self.twins.is_some() && encoded.len() <= decoded_bytes / 16;
            Tag {
                object: object.clone(),
                chunk,
                encoded_bytes: span.len(),
                encoded: may_be_empty.then(|| encoded.to_vec()),
            }
        };
        // Whatever is wrong with a chunk is for the host's decoder to say, so that both backends say the same.
        let layout = || {
            blosc::lz4_layout(encoded, decoded_bytes)
                .ok()
                .flatten()
                .filter(|layout| layout.decoded_bytes == decoded_bytes)
        };
        job.meter.bytes_decoded.add(decoded_bytes as u64);
        if array.chain.is_blosc_lz4() && self.reducer.try_encoded(encoded, &cells, layout, tag) {
            return Ok(None);
        }
        let summary = self.reducer.reduce(array.chain.decode(encoded, &shape, scratch)?, &cells, tag);
        if let (Some(twins), Some(summary)) = (&self.twins, &summary) {
            twins.learn(encoded, shape, cells.shape, summary);
        }
        Ok(summary.map(|summary| (summary, false)))
    }

    fn likeness(&self, reader: &mut SpanReader<'_>, stored_shape: &[u64], extent: &[u64]) -> Result<Likeness> {
        if let Some(fill) = &self.stored_fill {
            let judge = self.survey.judge;
            match repeats(reader, fill)? {
                0 => {}
                bytes if bytes < reader.len() => return Ok(Likeness::Start(bytes)),
                _ => return Ok(Likeness::Whole(Summary::uniform(judge, judge.background(), 0, None))),
            }
        }
        self.twins.as_ref().map_or(Ok(Likeness::Start(0)), |twins| twins.recognise(reader, stored_shape, extent))
    }

    /// Takes in what the device has finished.
    fn deliver(&self, reduced: Vec<Reduced<Tag>>) -> Result<()> {
        let array = self.survey.array;
        for (Tag { object, chunk, encoded_bytes, encoded }, summary) in reduced {
            if let (Some(twins), Some(encoded), Some(summary)) = (&self.twins, encoded, &summary) {
                let (shape, _, cells) = array.chunk_layout(chunk);
                twins.learn(&encoded, shape, cells.shape, summary);
            }
            match summary.map_or_else(|| self.on_host(chunk), Ok) {
                Ok(summary) => record(array, &object, Verdict { chunk, encoded_bytes, summary, is_probed: false }),
                Err(error) => self.fail(&object, chunk, error)?,
            }
            self.release(object)?;
        }
        Ok(())
    }

    /// Reads a chunk again, because the device could not vouch for it.
    fn on_host(&self, chunk: u64) -> Result<Summary> {
        let Survey { job, array, judge, depth, .. } = *self.survey;
        self.memory.lend(|(encoded, scratch)| {
            let decoded = ChunkReader::on_demand(array).read_stored(chunk, encoded, scratch, &job.meter)?;
            Ok(cpu::reduce(decoded.bytes, &decoded.cells, judge, depth))
        })
    }

    fn fail(&self, object: &Pending, chunk: u64, error: Error) -> Result<()> {
        let error = if error.key().is_some() { error } else { self.survey.array.blame(chunk, error) };
        object.lock().verdicts = Err(error);
        self.survey.job.proceed()
    }

    fn release(&self, object: Pending) -> Result<()> {
        Arc::into_inner(object).map_or(Ok(()), |object| (self.visit)(object.into_inner()))
    }
}

fn record(array: &ZarrArray, object: &Pending, mut verdict: Verdict) {
    verdict.summary = verdict.summary.reframed(|bounds| bounds.shifted(&array.chunks.region_of(verdict.chunk).start()));
    if let Ok(verdicts) = &mut object.lock().verdicts {
        verdicts.push(verdict);
    }
}
