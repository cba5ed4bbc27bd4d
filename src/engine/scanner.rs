//! The entry point of the library. Each operation adds its methods in its own file.

use std::fmt;
use std::num::NonZeroUsize;
use std::sync::Arc;

use rayon::ThreadPool;

use super::executor::Role;
use crate::backend::{Backend, Backends};
use crate::cache::Cache;
use crate::error::Result;
use crate::gpu::{Gpu, Tuning};

const MOST_POOLS: usize = 3;

/// A backend and its threads. Make one and keep it: clones share them, and any thread may use it.
///
/// ```
/// use chunkscan::{Backend, Grid, ScanOptions, Scanner, ndarray::Array2};
///
/// let mut field = Array2::from_elem((100, 100), f32::NAN);
/// field[[70, 20]] = 1.5;
/// let report = Scanner::new(Backend::Auto)?.scan_view(field.view(), &Grid::regular([50, 50]), &ScanOptions::default())?;
/// assert_eq!(report.arrays[0].empty, 3);
/// # Ok::<(), chunkscan::Error>(())
/// ```
#[derive(Clone)]
pub struct Scanner {
    pub(crate) backends: Arc<Backends>,
    pub(crate) threads: usize,
    /// By their number of threads. A remote store takes more than there are cores, and a tight budget fewer.
    pub(crate) pools: Arc<Cache<usize, Arc<ThreadPool>>>,
    pub(crate) role: Arc<Role>,
}

impl Scanner {
    /// A scanner with a thread per core, on the best adapter where it uses one.
    ///
    /// # Errors
    /// Only [`Backend::Gpu`] opens a device here, and fails if there is none.
    pub fn new(backend: Backend) -> Result<Self> {
        Backends::new(backend, None).map(Self::from_backends)
    }

    /// Like [`Self::new`], for the adapter with this number in [`crate::adapters`] or with this text in its name.
    ///
    /// # Errors
    /// Under [`Backend::Gpu`], if no adapter matches or it cannot be opened.
    pub fn on_adapter(backend: Backend, adapter: &str) -> Result<Self> {
        Backends::new(backend, Some(adapter)).map(Self::from_backends)
    }

    /// [`Backend::Auto`] with the application's own device, within its limits and features.
    ///
    /// What is loaded, uploaded or wrapped lives there. A job that starts and ends on the host uses it only if that pays.
    /// The device's error and loss callbacks stay the application's, and chunkscan's own errors never reach them.
    pub fn on_device(device: wgpu::Device, queue: wgpu::Queue) -> Self {
        Self::from_backends(Backends::with_device(Backend::Auto, Gpu::on_device(device, queue)))
    }

    /// The same backend with this many threads. Zero means one per core.
    #[must_use]
    pub fn with_threads(self, threads: usize) -> Self {
        let threads = if threads == 0 { cores() } else { threads.min(1024) };
        Self { threads, ..self }
    }

    /// The GPU backend on the same device, with other choices.
    pub(crate) fn tuned(&self, change: impl FnOnce(&mut Tuning)) -> Result<Self> {
        Ok(Self {
            backends: Arc::new(Backends::with_device(Backend::Gpu, self.backends.device()?.tuned(change))),
            ..self.clone()
        })
    }

    pub(crate) fn from_backends(backends: Backends) -> Self {
        Self {
            backends: Arc::new(backends),
            threads: cores(),
            pools: Arc::new(Cache::new(MOST_POOLS)),
            role: Arc::new(Role::Alone),
        }
    }
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZeroUsize::get)
}

impl fmt::Debug for Scanner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scanner")
            .field("backend", &self.backends.backend)
            .field("threads", &self.threads)
            .finish_non_exhaustive()
    }
}
