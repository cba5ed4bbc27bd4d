//! An array that stays open, for many small reads.

mod coordinates;
mod epoch;
mod patches;
mod read;

use std::sync::Arc;

pub use self::coordinates::{AxisValues, OpenCoordinate};
pub use self::epoch::{Batch, BatchOptions, Batches, Epoch, Gathered};
use super::read::Located;
use super::{ReadOptions, Scanner};
use crate::element::{DataType, Judge, Scalar};
use crate::engine::job::{Hooks, Job};
use crate::engine::pipeline::{Lasting, Supply};
use crate::error::{Result, bail};
use crate::format::Dataset;
use crate::geometry::Region;
use crate::limits;
use crate::source::Source;
use crate::store::Location;
use crate::work::{Meter, Work};

/// An array whose metadata has been read, with some of its decoded chunks. Many threads may use it at once.
///
/// Indices count from the start of its selection. The array may grow or be pruned while it is open, and keeps its shape
/// here. If its store has gone or has other chunks, a read fails. It holds no file open between reads.
/// Its clones share the cache.
#[derive(Clone)]
pub struct OpenArray {
    scanner: Scanner,
    dataset: Arc<Dataset>,
    source: Arc<dyn Source>,
    /// The selection.
    region: Region,
    judge: Judge,
    lasting: Arc<Lasting>,
    supply: Arc<Supply>,
    /// All its reads count toward it.
    meter: Arc<Meter>,
    hooks: Hooks,
    warnings: Vec<String>,
}

impl Scanner {
    /// Opens an array, and keeps up to `cache_bytes` of its decoded chunks between reads.
    ///
    /// ```no_run
    /// use chunkscan::{Backend, ReadOptions, Scanner};
    ///
    /// let sst = Scanner::new(Backend::Auto)?.open("cube.zarr", &ReadOptions::default().array("sst"), 256 << 20)?;
    /// let origins = sst.patches(&[1, 64, 64], None, 0.8)?;
    /// let batch = sst.gather::<f32>(origins.slice(chunkscan::ndarray::s![..256, ..]), &[1, 64, 64], None)?;
    /// # Ok::<(), chunkscan::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is no such array, or the selection does not fit.
    #[tracing::instrument(skip_all)]
    pub fn open(&self, store: impl Into<Location>, options: &ReadOptions, cache_bytes: u64) -> Result<OpenArray> {
        self.open_pinned(&store.into(), options, cache_bytes, None)
    }

    /// Like [`Self::open`]. `pinned` is what the selection came to when another process opened the array.
    pub(crate) fn open_pinned(
        &self,
        store: &Location,
        options: &ReadOptions,
        cache_bytes: u64,
        pinned: Option<Region>,
    ) -> Result<OpenArray> {
        let mut job = Job::new(self, &options.hooks);
        job.opener.outlives_its_job = true;
        let located = Located::find(job, store, options, pinned)?;
        let lasting = Arc::new(Lasting::new(&located.source, cache_bytes, located.job.opener.files.clone()));
        Ok(OpenArray {
            scanner: self.clone(),
            dataset: Arc::new(located.dataset),
            judge: located.job.judge(&located.source.masking(), options.empty)?,
            supply: Arc::new(Supply::lasting(&located.source, lasting.clone())),
            lasting,
            source: located.source,
            region: located.region,
            hooks: options.hooks.clone(),
            warnings: located.job.meter.warnings(),
            meter: located.job.meter,
        })
    }
}

impl OpenArray {
    /// That of its selection.
    pub fn shape(&self) -> Vec<u64> {
        self.region.shape()
    }

    /// That of its largest chunk.
    pub fn chunk_shape(&self) -> Vec<u64> {
        self.source.chunks.longest_edges()
    }

    /// The type of its cells.
    pub fn data_type(&self) -> DataType {
        self.source.data_type
    }

    /// The name of each axis that has one.
    pub fn dimensions(&self) -> Vec<Option<&str>> {
        self.source.variable.real_names()
    }

    /// Its attributes, as the text of a JSON object. A bare `NaN` stays one.
    pub fn attributes(&self) -> String {
        let attributes = self.source.variable.attributes.clone();
        String::from_utf8_lossy(&crate::json::to_bytes(&attributes.into())).into_owned()
    }

    /// The values that count as missing.
    pub fn missing(&self) -> Vec<Scalar> {
        self.judge.missing()
    }

    /// What it has cost since it was opened.
    pub fn work(&self) -> Work {
        self.meter.work()
    }

    /// What the user should know about how it was opened.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub(crate) fn source(&self) -> &Arc<dyn Source> {
        &self.source
    }

    pub(crate) fn region(&self) -> &Region {
        &self.region
    }

    fn job(&self, hooks: &Hooks) -> Job<'_> {
        let mut job = Job::new(&self.scanner, hooks);
        job.meter = self.meter.clone();
        job
    }

    /// `what` is the shape or the stride of patches.
    fn require_edges(&self, what: &str, edges: &[u64]) -> Result<()> {
        let rank = self.region.ranges().len();
        if edges.len() != rank || edges.contains(&0) {
            bail!(InvalidArgument, "the {what} must be {rank} lengths above zero, and {edges:?} is not");
        }
        limits::CELLS.check_product(edges.iter().copied())?;
        Ok(())
    }
}

impl std::fmt::Debug for OpenArray {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "OpenArray({} {:?})", self.data_type(), self.shape())
    }
}
