//! Writing a store or a file again, in other chunks and codecs, whole or cut.

use super::Scanner;
use crate::engine::job::Job;
use crate::error::Result;
use crate::store::Location;
use crate::view::{self, Computed, Opened, Request};
use crate::write::{RechunkOptions, RechunkReport, write};

impl Scanner {
    /// Writes an array, a group, a file or many of them to `output` as Zarr. Cells keep their bits, and all other metadata stays.
    ///
    /// ```no_run
    /// use chunkscan::{Backend, RechunkOptions, Scanner};
    ///
    /// let options = RechunkOptions::new("time=-1,lat=32,lon=32".parse()?).compressor("zstd:5".parse()?);
    /// Scanner::new(Backend::Auto)?.rechunk("maps.zarr", "series.zarr", &options)?;
    /// # Ok::<(), chunkscan::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the request does not fit the store, the budget is too small, the output is refused, a chunk cannot be read,
    /// or a filter would change a value. A local output then does not appear, and an old one stays whole.
    #[tracing::instrument(skip_all)]
    pub fn rechunk(
        &self,
        source: impl Into<Location>,
        output: impl Into<Location>,
        options: &RechunkOptions,
    ) -> Result<RechunkReport> {
        let job = Job::new(self, &options.hooks).within(options.max_mem).durable(options.resume);
        let opened = open_and_cut(&job, &source.into(), options)?;
        write(&job, &opened.dataset, Computed::default(), &opened.locations, &output.into(), options)
    }
}

/// The arrays that are asked for, with their selection applied.
pub(super) fn open_and_cut(job: &Job<'_>, source: &Location, options: &RechunkOptions) -> Result<Opened> {
    let opened = view::open_to_write(job, source, Request { arrays: &options.arrays, options: &options.join })?;
    opened.dataset.require_readable()?;
    Ok(Opened { dataset: view::cut(job, opened.dataset, &options.selection)?, ..opened })
}
