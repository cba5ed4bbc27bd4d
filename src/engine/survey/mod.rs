//! A verdict on every stored chunk of some arrays, wherever their cells are. Whatever asks about chunks stands on it.

mod cold;
mod known_empty;
mod memory;
mod stored;

use std::sync::Arc;

use known_empty::KnownEmpty;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::executor::Share;
use super::host_cells::HostCells;
use super::job::{Job, Ticker, side_by_side};
use crate::backend::{Balancer, Reducer};
use crate::buffer::{Buffer, Lender};
use crate::codec::Scratch;
use crate::cpu;
use crate::element::{DataType, Question, Summary};
use crate::error::{Error, Result};
use crate::geometry::{ChunkGrid, Region, Strided};
use crate::gpu::{DeviceBytes, Gpu, Reduced};
use crate::source::{ChunkReader, Source};
use crate::store::Stamp;

/// Where an array's cells are.
#[derive(Clone)]
pub(crate) enum Subject<'a> {
    Stored(Arc<dyn Source>),
    Host(&'a HostCells<'a>, ChunkGrid),
    Device(&'a Gpu, &'a DeviceBytes, &'a Strided, ChunkGrid, DataType),
}

impl Subject<'_> {
    pub fn grid(&self) -> &ChunkGrid {
        match self {
            Self::Stored(source) => &source.chunks,
            Self::Host(_, grid) | Self::Device(.., grid, _) => grid,
        }
    }

    pub fn source(&self) -> Option<&Arc<dyn Source>> {
        if let Self::Stored(source) = self { Some(source) } else { None }
    }

    pub fn data_type(&self) -> DataType {
        match self {
            Self::Stored(source) => source.data_type,
            Self::Host(cells, _) => cells.data_type,
            Self::Device(.., data_type) => *data_type,
        }
    }

    pub fn path(&self) -> &str {
        self.source().map_or("", |source| &source.variable.path)
    }
}

/// What to find out about one array.
#[derive(Clone)]
pub(crate) struct Survey<'a> {
    pub subject: Subject<'a>,
    pub question: Arc<Question>,
    /// Only the chunks that overlap it are read, and only their cells inside it are judged.
    pub region: Region,
    /// Whether a chunk may be judged from a part of it, or by its likeness to another.
    pub shortcuts: bool,
}

impl Survey<'_> {
    /// The cells of a chunk that are judged.
    pub fn clip(&self, chunk: u64) -> Region {
        let whole = self.subject.grid().region_of(chunk);
        whole.intersection(&self.region).unwrap_or(whole)
    }

    fn most_bytes(&self) -> u64 {
        let Subject::Stored(source) = &self.subject else {
            return self.region.cells().saturating_mul(self.question.judge.data_type.size() as u64);
        };
        source.chunks.touching(&self.region).cells().saturating_mul(source.chunk_bytes())
    }

    fn may_probe(&self) -> bool {
        self.shortcuts && !self.question.measures.needs_every_cell()
    }
}

pub(crate) enum Finding {
    /// With its bounds counted from the array's origin. Chunks that are alike share one, since a shard may have millions.
    Measured(Arc<Summary>),
    /// A probe saw a valid cell, and nothing else is known.
    HasData,
    /// It cannot be read or decoded. The operation decides what follows.
    Unreadable(Box<Error>),
}

impl From<Summary> for Finding {
    fn from(summary: Summary) -> Self {
        Self::Measured(Arc::new(summary))
    }
}

pub(crate) struct Verdict {
    pub chunk: u64,
    pub encoded_bytes: u64,
    pub finding: Finding,
}

pub(crate) struct JudgedObject {
    pub index: Vec<u64>,
    pub stamp: Stamp,
}

/// Chunks that are stored together. Those of an array in memory come in batches, with no object.
pub(crate) struct Judged {
    pub object: Option<JudgedObject>,
    /// Whether the object also stores chunks outside the region.
    pub has_others: bool,
    /// In the order of the chunks' numbers, unless the object as a whole is unreadable.
    pub verdicts: Result<Vec<Verdict>>,
}

impl Judged {
    /// The verdicts, if every chunk was readable.
    pub fn all_readable(&self) -> Result<&[Verdict]> {
        let verdicts = self.verdicts.as_ref().map_err(Clone::clone)?;
        let failure = verdicts
            .iter()
            .find_map(|it| if let Finding::Unreadable(error) = &it.finding { Some(&**error) } else { None });
        failure.cloned().map_or(Ok(verdicts), Err)
    }
}

/// Takes the position of a survey and some of its chunks, on any thread. An error from it ends that survey.
pub(crate) type Visit<'a> = &'a (dyn Fn(usize, Judged) -> Result<()> + Sync);

/// Shared by an object's chunks while they are on other threads or on the device. The last to let go delivers it.
type Pending = Arc<Mutex<Judged>>;

/// What is kept of a chunk while the device has it. No open file is, since thousands of chunks may be there.
struct Tag {
    survey: usize,
    object: Pending,
    chunk: u64,
    encoded_bytes: u64,
    /// Kept if they are few enough that the chunk may well be empty.
    encoded: Option<Vec<u8>>,
}

/// One survey while it runs.
struct Running<'a> {
    position: usize,
    survey: &'a Survey<'a>,
    known_empty: KnownEmpty,
    ticker: Ticker<'a>,
    failure: Mutex<Option<Error>>,
}

/// All surveys of a job, which share its threads and one pipeline to the device.
struct Surveyor<'a> {
    job: &'a Job<'a>,
    all_running: Vec<Running<'a>>,
    share: Share,
    visit: Visit<'a>,
    reducer: Reducer<'a, Tag>,
    buffers: Lender<(Buffer, Scratch)>,
    /// Where more threads read than may compute.
    turns: Option<cold::Turns>,
}

/// Surveys arrays side by side, and returns how each ended. It fails as a whole only if the job must end.
pub(crate) fn survey(job: &Job<'_>, surveys: &[Survey<'_>], share: Share, visit: Visit<'_>) -> Result<Vec<Result<()>>> {
    let bytes = |counts: fn(&&Survey<'_>) -> bool| {
        surveys.iter().filter(counts).map(Survey::most_bytes).fold(0, u64::saturating_add) / share.count
    };
    let decodable =
        bytes(|survey| survey.subject.source().is_some_and(|it| it.chain.may_have_plan()) && !survey.may_probe());
    let all_running = surveys.iter().enumerate().map(|(position, survey)| Running {
        position,
        survey,
        known_empty: KnownEmpty::default(),
        ticker: job.ticker(survey.subject.path(), survey.subject.grid().touching(&survey.region).cells()),
        failure: Mutex::default(),
    });
    let balancer = Balancer::new(job.backends(), &job.meter, decodable, job.scanner.threads);
    let reducer = Reducer::new(balancer, bytes(|_| true));
    let sources = || surveys.iter().filter_map(|survey| survey.subject.source());
    let workers =
        job.workers_for(sources().map(|it| it.access), sources().map(|it| it.working_bytes()).max().unwrap_or(0));
    let readers = cold::readers(surveys).filter(|&readers| readers > workers);
    let turns = readers.map(|_| cold::Turns::new(workers));
    let surveyor =
        Surveyor { job, all_running: all_running.collect(), share, visit, reducer, buffers: Lender::default(), turns };
    job.on_workers(readers.unwrap_or(workers), || {
        side_by_side(&surveyor.all_running, |running| {
            let outcome = surveyor.run(running);
            running.known_empty.forget();
            surveyor.absorb(running, outcome)
        })?;
        surveyor.deliver(surveyor.reducer.finish()?)
    })?;
    let outcome = |running: &Running<'_>| {
        running.failure.lock().take().map_or(Ok(()), |error| Err(error.in_array(running.survey.subject.path())))
    };
    Ok(surveyor.all_running.iter().map(outcome).collect())
}

impl Surveyor<'_> {
    fn run(&self, running: &Running<'_>) -> Result<()> {
        match &running.survey.subject {
            Subject::Stored(source) => self.stored(running, source),
            Subject::Host(cells, _) => self.on_host(running, cells),
            Subject::Device(gpu, bytes, cells, ..) => self.on_device(running, gpu, bytes, cells),
        }
    }

    /// Keeps a failure to its own array, unless it ends the job.
    fn absorb(&self, running: &Running<'_>, outcome: Result<()>) -> Result<()> {
        match outcome {
            Err(error) if !error.ends_job() => _ = running.failure.lock().get_or_insert(error),
            other => return other,
        }
        Ok(())
    }

    /// Takes in what the device has finished, and fails if the running is over.
    fn tick(&self, running: &Running<'_>) -> Result<()> {
        self.deliver(self.reducer.collect()?)?;
        running.ticker.advance(1)?;
        running.failure.lock().clone().map_or(Ok(()), Err)
    }

    fn deliver(&self, reduced: Vec<Reduced<Tag>>) -> Result<()> {
        if reduced.is_empty() {
            return Ok(());
        }
        reduced.into_par_iter().try_for_each(|(Tag { survey, object, chunk, encoded_bytes, encoded }, summary)| {
            let running = &self.all_running[survey];
            if let (Some(source), Some(encoded), Some(summary)) = (running.survey.subject.source(), encoded, &summary) {
                let (shape, region, _) = source.chunk_layout(chunk);
                running.known_empty.learn(
                    &encoded,
                    shape,
                    running.survey.clip(chunk).relative_to(&region.start()),
                    summary,
                );
            }
            let finding = summary.map_or_else(|| self.again(running.survey, chunk), Ok).map(Finding::from);
            let outcome =
                running.record(&object, chunk, encoded_bytes, finding).and_then(|()| self.release(running, object));
            self.absorb(running, outcome)
        })
    }

    /// Reads a chunk again, because the device could not vouch for it.
    fn again(&self, survey: &Survey<'_>, chunk: u64) -> Result<Summary> {
        let (Question { judge, measures }, clip) = (&*survey.question, survey.clip(chunk));
        match &survey.subject {
            Subject::Stored(source) => self.buffers.lend(|(encoded, scratch)| {
                let decoded = ChunkReader::on_demand(source).read_stored(chunk, encoded, scratch, &self.job.meter)?;
                Ok(cpu::reduce(decoded.bytes, &decoded.window(&clip), judge, *measures))
            }),
            Subject::Host(cells, _) => {
                cells.with_region(&clip, |bytes, view| Ok(cpu::reduce(bytes, view, judge, *measures)))
            }
            Subject::Device(gpu, bytes, cells, ..) => {
                Ok(gpu.reduce(bytes, &[cells.window(&clip)], judge, *measures)?.remove(0))
            }
        }
    }

    fn release(&self, running: &Running<'_>, object: Pending) -> Result<()> {
        let Some(mut judged) = Arc::into_inner(object).map(Mutex::into_inner) else { return Ok(()) };
        judged.verdicts.iter_mut().for_each(|verdicts| verdicts.sort_unstable_by_key(|verdict| verdict.chunk));
        (self.visit)(running.position, judged)
    }
}

impl Running<'_> {
    /// A summary counts from the first cell of the chunk that is judged.
    fn record(&self, object: &Pending, chunk: u64, encoded_bytes: u64, finding: Result<Finding>) -> Result<()> {
        let mut finding = match (finding, self.survey.subject.source()) {
            (Ok(Finding::Measured(summary)), _) if summary.bounds.is_some() || summary.steps.is_some() => {
                Arc::unwrap_or_clone(summary).shifted(&self.survey.clip(chunk).start()).into()
            }
            (Ok(finding), _) => finding,
            (Err(error), _) if error.ends_job() => return Err(error),
            (Err(error), Some(source)) if error.is_callers => return Err(source.blame(chunk, error)),
            (Err(error), Some(source)) if error.key().is_none() => {
                Finding::Unreadable(source.blame(chunk, error).into())
            }
            (Err(error), _) => Finding::Unreadable(error.into()),
        };
        if let Ok(verdicts) = &mut object.lock().verdicts {
            if let Finding::Measured(summary) = &mut finding {
                let earlier = verdicts
                    .iter()
                    .rev()
                    .take(16)
                    .filter_map(|it| if let Finding::Measured(it) = &it.finding { Some(it) } else { None });
                earlier
                    .into_iter()
                    .find(|earlier| *earlier == summary)
                    .into_iter()
                    .for_each(|same| *summary = same.clone());
            }
            verdicts.push(Verdict { chunk, encoded_bytes, finding });
        }
        Ok(())
    }
}

fn pending(object: Option<JudgedObject>, has_others: bool) -> Pending {
    Arc::new(Mutex::new(Judged { object, has_others, verdicts: Ok(Vec::new()) }))
}
