//! One call of an operation: its threads, its hooks and its account.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

use super::{Run, Scanner};
use crate::backend::{Backend, Backends};
use crate::buffer::require_available;
use crate::element::{EmptyRule, Judge, Masking};
use crate::error::{Error, ErrorKind, Result};
use crate::format::{Dataset, Found, LANDMARKS, Origin};
use crate::limits;
use crate::store::{Access, Location, Opener, WriteLock};
use crate::work::{Counter, Listener, Meter, Stop};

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

thread_local!(static IS_ON_JOB_POOL: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });

type OnProgress = dyn Fn(Progress<'_>) + Send + Sync;

/// Ways to watch and to stop an operation. They are called from its worker threads.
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
    warning: Option<Listener>,
    stop: Stop,
}

impl Hooks {
    /// Calls `watch` as work gets done.
    #[must_use]
    pub fn on_progress(self, watch: impl Fn(Progress<'_>) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(watch)), ..self }
    }

    /// Calls `listen` with each warning as it arises. Reports list them too, but `read` and `load` have no report.
    #[must_use]
    pub fn on_warning(self, listen: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { warning: Some(Listener(Arc::new(listen))), ..self }
    }

    /// Ends the operation with [`crate::ErrorKind::Cancelled`] once `stop` returns true. No data is lost by it.
    #[must_use]
    pub fn cancel_when(self, stop: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { stop: Stop(Some(Arc::new(stop))), ..self }
    }

    /// The same, beside any reason to stop that it has.
    pub(crate) fn also_cancel_when(self, stop: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        let own = self.stop.clone();
        self.cancel_when(move || stop() || own.check().is_err())
    }
}

impl fmt::Debug for Hooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hooks").finish_non_exhaustive()
    }
}

pub(crate) struct Job<'a> {
    pub scanner: &'a Scanner,
    pub meter: Arc<Meter>,
    pub opener: Opener,
    hooks: Hooks,
    max_mem: Option<u64>,
}

/// Counts the work of one step.
pub(crate) struct Ticker<'a> {
    job: &'a Job<'a>,
    array: &'a str,
    done: Counter,
    total: u64,
}

impl<'a> Job<'a> {
    pub fn new(scanner: &'a Scanner, hooks: &Hooks) -> Self {
        let opener = Opener::new(hooks.stop.clone(), LANDMARKS);
        if let Some(listener) = &hooks.warning {
            _ = opener.meter.listener.set(listener.clone());
        }
        Self { scanner, meter: opener.meter.clone(), opener, hooks: hooks.clone(), max_mem: None }
    }

    /// For an operation that promises to stay within some memory.
    pub fn within(self, max_mem: u64) -> Self {
        self.meter.indexes.limit_to(max_mem);
        Self { max_mem: Some(max_mem), ..self }
    }

    /// For an operation whose local writes must survive a power cut. It applies to the stores that are opened afterwards.
    pub fn durable(mut self, is_durable: bool) -> Self {
        self.opener.is_durable = is_durable;
        self
    }

    /// Refuses a step beside the main work that cannot fit. A small one counts toward the fixed amount beside `max_mem`.
    pub fn require_room(&self, bytes: u64) -> Result<()> {
        const SMALL_BYTES: u64 = 24 << 20;
        match self.max_mem {
            Some(max_mem) if bytes > SMALL_BYTES => limits::require_memory(max_mem, bytes),
            _ => Ok(()),
        }
    }

    /// Counts memory that is held to the job's end against its budget, or refuses it.
    pub fn hold(&self, bytes: u64) -> Result<()> {
        self.meter.indexes.hold(bytes)?;
        require_available(bytes)
    }

    pub fn backends(&self) -> &'a Arc<Backends> {
        &self.scanner.backends
    }

    /// Opens a store or file, and reads the metadata at or below `paths`.
    #[tracing::instrument(name = "metadata", level = "debug", skip_all, fields(%location))]
    pub fn open(&self, location: &Location, paths: &[String]) -> Result<Dataset> {
        let found = Found::at(location, &self.opener)?;
        let dataset = self.on_workers_for(found.access(), || found.read(location, paths, &self.opener))?;
        self.proceed()?;
        Ok(dataset)
    }

    /// Fails if a source was written again while it was read, since an output could then mix old and new.
    pub fn require_unchanged(&self, dataset: &Dataset) -> Result<()> {
        self.on_workers_for(dataset.access, || dataset.format.require_unchanged())
    }

    /// Fails if a store in a plain folder at or below a locked location has a writer of its own.
    pub fn require_no_writer_below(&self, location: &Location, hierarchy: &Origin) -> Result<()> {
        let tops = hierarchy.inner_tops();
        let require_free = |path: &&str| WriteLock::require_free_below(location, path, &self.opener);
        self.on_workers_for(hierarchy.store.access(), || side_by_side(&tops, require_free)).map(drop)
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
    pub fn workers_for(&self, stores: impl IntoIterator<Item = Access>, bytes_per_worker: u64) -> usize {
        const WAITING_BYTES: u64 = 2 << 30;
        let fitting = ((WAITING_BYTES / bytes_per_worker.max(1)) as usize).max(self.scanner.threads);
        let requests = stores.into_iter().filter_map(|access| access.concurrency).min();
        let wanted = requests.map_or(self.scanner.threads, |requests| requests.min(fitting));
        let affordable =
            self.max_mem.and_then(|max_mem| self.meter.indexes.rest_of(max_mem).checked_div(bytes_per_worker));
        affordable.map_or(wanted, |affordable| wanted.min(affordable.max(1) as usize))
    }

    /// Runs work that holds little memory on as many threads as suit a store.
    pub fn on_workers_for<T: Send>(&self, store: Access, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        self.on_workers(self.workers_for([store], 0), work)
    }

    /// Runs `work` so that its parallel parts use this many threads.
    pub fn on_workers<T: Send>(&self, workers: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        // A part of a job that is already on its workers stays there.
        if IS_ON_JOB_POOL.get() {
            return work();
        }
        let build = || {
            // Tasks that wait for others run yet others on top of their own frames.
            let builder = ThreadPoolBuilder::new().num_threads(workers).stack_size(8 << 20);
            builder
                .start_handler(|_| IS_ON_JOB_POOL.set(true))
                .thread_name(|number| format!("chunkscan-{number}"))
                .build()
                .map_err(|cause| {
                    Error::caused_by(ErrorKind::Io, cause).during(format_args!("cannot start {workers} threads"))
                })
        };
        let span = tracing::Span::current();
        self.scanner.pools.get_or_load(workers, || build().map(Arc::new))?.install(|| span.in_scope(work))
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
        let backends = self.backends();
        let work = self.meter.work();
        let used_device =
            backends.backend == Backend::Gpu || work.chunks_reduced_on_gpu + work.chunks_repacked_on_gpu > 0;
        let usual = if used_device { "the device worked beside the CPU" } else { Run::NO_NEWS };
        let chosen = self.meter.choice.lock().clone().unwrap_or_else(|| usual.into());
        Run {
            backend: if used_device { Backend::Gpu } else { Backend::Cpu },
            adapter: if used_device { backends.open_device().map(|gpu| gpu.adapter.name.clone()) } else { None },
            backend_reason: (backends.backend == Backend::Auto).then_some(chosen),
            warnings: self.meter.warnings(),
            work,
        }
    }
}

/// Works on items in order, as many at once as there are threads. Plain nesting would pile waiting tasks on the stacks.
///
/// The results are in the order of the items. So is the choice of an error, whichever thread is first.
pub(crate) fn side_by_side<'a, T: Sync, R: Send>(
    items: &'a [T],
    work: impl Fn(&'a T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let next = AtomicUsize::new(0);
    let take_turns = |_| {
        let mut done = Vec::new();
        loop {
            let position = next.fetch_add(1, Relaxed);
            let Some(item) = items.get(position) else { return done };
            let result = work(item);
            if result.is_err() {
                next.store(items.len(), Relaxed);
            }
            done.push((position, result));
        }
    };
    let threads = (0..rayon::current_num_threads().min(items.len())).into_par_iter().with_max_len(1);
    let mut done: Vec<_> = threads.flat_map_iter(take_turns).collect();
    done.sort_unstable_by_key(|(position, _)| *position);
    done.into_iter().map(|(_, result)| result).collect()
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
