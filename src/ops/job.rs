//! One call of an operation: its threads, its hooks and its account.

use std::fmt;
use std::sync::Arc;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::{Run, Scanner};
use crate::backend::{Backend, Engine};
use crate::cache::Cache;
use crate::element::{EmptyRule, Judge, Masking};
use crate::error::{Error, ErrorKind, Result, bail};
use crate::store::{Location, Opener, Store};
use crate::work::{Counter, Meter, Stop};
use crate::zarr::{Hierarchy, Node, ZarrArray};

/// How far one step of an operation has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// The path of the array that is being worked on.
    pub array: &'a str,
    /// Units of work done. It starts at zero with each array and each pass over it.
    pub done: u64,
    /// The most that `done` can reach. A sparse array ends early, since absent chunks take no work.
    pub total: u64,
}

type OnProgress = dyn Fn(Progress<'_>) + Send + Sync;

/// Ways to watch and to stop an operation. Both are called often, from its worker threads.
///
/// ```
/// use std::sync::{Arc, atomic::{AtomicBool, Ordering}};
///
/// let stop = Arc::new(AtomicBool::new(false));
/// let mut options = chunkscan::ScanOptions::default();
/// options.hooks = options.hooks
///     .on_progress(|progress| eprintln!("{} of {}", progress.done, progress.total))
///     .cancel_when(move || stop.load(Ordering::Relaxed));
/// ```
#[derive(Clone, Default)]
pub struct Hooks {
    progress: Option<Arc<OnProgress>>,
    stop: Stop,
}

impl Hooks {
    /// Calls `watch` as work gets done.
    #[must_use]
    pub fn on_progress(self, watch: impl Fn(Progress<'_>) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(watch)), ..self }
    }

    /// Ends the operation with [`crate::ErrorKind::Cancelled`] once `stop` returns true. No data is lost by it.
    #[must_use]
    pub fn cancel_when(self, stop: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { stop: Stop(Some(Arc::new(stop))), ..self }
    }
}

impl fmt::Debug for Hooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hooks").finish_non_exhaustive()
    }
}

pub(super) struct Job<'a> {
    pub scanner: &'a Scanner,
    pub meter: Arc<Meter>,
    pub opener: Opener,
    hooks: Hooks,
    /// Those of other sizes than the scanner's, kept since a job may need one for each of thousands of arrays.
    pools: Cache<usize, Arc<ThreadPool>>,
}

/// Counts the work of one step.
pub(super) struct Ticker<'a> {
    job: &'a Job<'a>,
    array: &'a str,
    done: Counter,
    total: u64,
}

impl<'a> Job<'a> {
    pub fn new(scanner: &'a Scanner, hooks: &Hooks) -> Self {
        let opener = Opener::new(hooks.stop.clone());
        Self { scanner, meter: opener.meter.clone(), opener, hooks: hooks.clone(), pools: Cache::new(2) }
    }

    pub fn engine(&self) -> &'a Engine {
        &self.scanner.engine
    }

    /// Opens a store and reads the nodes at or below `paths`.
    pub fn open(&self, location: &Location, paths: &[String]) -> Result<(Arc<dyn Store>, Hierarchy)> {
        let store = location.open(&self.opener)?;
        let hierarchy =
            self.on_workers(self.workers_for([&store], 0), || Hierarchy::read(&*store, location, paths, &self.meter))?;
        self.proceed()?;
        Ok((store, hierarchy))
    }

    /// Opens a store that must be one array.
    pub fn open_array(&self, location: &Location) -> Result<ZarrArray> {
        let (store, hierarchy) = self.open(location, &[])?;
        match (&hierarchy.arrays[..], hierarchy.errors.first()) {
            ([node], _) if node.path.is_empty() => {
                ZarrArray::open(&store, node).map_err(|error| error.during(location))
            }
            (_, Some(error)) if error.array() == Some("") => Err(error.clone().during(location)),
            (members, _) => {
                let paths = itertools::join(members.iter().take(10).map(|node| &node.path), ", ");
                bail!(
                    InvalidArgument,
                    "{location} is a group, but one array is needed; add the path of one of [{paths}]"
                )
            }
        }
    }

    /// Fails if a source was written again while it was read, since the output could then mix old and new.
    pub fn require_unchanged(&self, sources: Vec<(&Arc<dyn Store>, &Node)>) -> Result<()> {
        let check = || sources.par_iter().try_for_each(|(store, node)| node.require_unchanged(&***store));
        self.on_workers(self.workers_for(sources.iter().map(|source| source.0), 0), check)
    }

    pub fn judge(&self, masking: &Masking, rule: EmptyRule) -> Result<Judge> {
        if let EmptyRule::Value(value) = rule
            && masking.bits(value).is_none()
        {
            self.meter.warn(format!("{} cannot hold {value}, so no such cell counts as missing", masking.data_type));
        }
        masking.judge(rule)
    }

    /// A worker per request in flight if any of `stores` is remote, as far as their chunks fit in memory.
    pub fn workers_for<'s>(
        &self,
        stores: impl IntoIterator<Item = &'s Arc<dyn Store>>,
        bytes_per_worker: u64,
    ) -> usize {
        const WAITING_BYTES: u64 = 2 << 30;
        let fitting = ((WAITING_BYTES / bytes_per_worker.max(1)) as usize).max(self.scanner.threads);
        let requests = stores.into_iter().filter_map(|store| store.access().concurrency).min();
        requests.map_or(self.scanner.threads, |requests| requests.min(fitting))
    }

    /// Runs `work` so that its parallel parts use this many threads.
    pub fn on_workers<T: Send>(&self, workers: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let build = || {
            // Tasks that wait for others run yet others on top of their own frames.
            let builder = ThreadPoolBuilder::new().num_threads(workers).stack_size(8 << 20);
            builder.thread_name(|number| format!("chunkscan-{number}")).build().map_err(|cause| {
                Error::caused_by(ErrorKind::Io, cause).during(format_args!("cannot start {workers} threads"))
            })
        };
        if workers == self.scanner.threads {
            self.scanner.pool.get_or_try_init(build)?.install(work)
        } else {
            self.pools.get_or_load(workers, || build().map(Arc::new))?.install(work)
        }
    }

    pub fn on_threads<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        self.on_workers(self.scanner.threads, work)
    }

    /// Fails if the caller has asked to stop.
    pub fn proceed(&self) -> Result<()> {
        self.hooks.stop.check()
    }

    pub fn ticker(&'a self, array: &'a str, total: u64) -> Ticker<'a> {
        Ticker { job: self, array, done: Counter::default(), total }
    }

    pub fn finish(&self) -> Run {
        let (engine, work) = (self.engine(), self.meter.work());
        let used_device =
            engine.backend == Backend::Gpu || work.chunks_reduced_on_gpu + work.chunks_repacked_on_gpu > 0;
        let chosen =
            self.meter.choice.lock().clone().unwrap_or_else(|| "nothing in this job is faster on a device".into());
        Run {
            backend: if used_device { Backend::Gpu } else { Backend::Cpu },
            adapter: engine.open_device().filter(|_| used_device).map(|gpu| gpu.adapter.name.clone()),
            backend_reason: (engine.backend == Backend::Auto).then_some(chosen),
            warnings: self.meter.warnings(),
            work,
        }
    }
}

impl Ticker<'_> {
    /// Fails if the caller has asked to stop.
    pub fn advance(&self, amount: u64) -> Result<()> {
        if let Some(watch) = &self.job.hooks.progress {
            watch(Progress { array: self.array, done: self.done.add(amount).min(self.total), total: self.total });
        }
        self.job.proceed()
    }
}
