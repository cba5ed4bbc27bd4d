//! Writing several stores or files as one, joined along a dimension.

use super::Scanner;
use crate::engine::job::Job;
use crate::error::Result;
use crate::store::Location;
use crate::view::{self, Request};
use crate::write::{RechunkOptions, RechunkReport, write};

impl Scanner {
    /// Joins stores or files along a dimension, in the order given, straight into the chunks that `options` asks for.
    ///
    /// An array without the dimension must be equal in all inputs. CF times and their bounds are put in common units, exactly.
    /// Other metadata is the first input's. An input with `*` that names nothing is a pattern, whose matches are sorted by name.
    /// An empty `dimension` leaves it to [`RechunkOptions::join`], which also settles what differs.
    ///
    /// ```no_run
    /// use chunkscan::{Backend, RechunkOptions, Scanner};
    ///
    /// let options = RechunkOptions::new("time=-1,lat=32,lon=32".parse()?);
    /// Scanner::new(Backend::Auto)?.concat(["days/*.nc"], "time", "cube.zarr", &options)?;
    /// # Ok::<(), chunkscan::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`Self::rechunk`], and if the inputs disagree, which is found before anything is written.
    #[tracing::instrument(skip_all)]
    pub fn concat(
        &self,
        inputs: impl IntoIterator<Item = impl Into<Location>>,
        dimension: &str,
        output: impl Into<Location>,
        options: &RechunkOptions,
    ) -> Result<RechunkReport> {
        let job = Job::new(self, &options.hooks).within(options.max_mem).durable(options.resume);
        let locations = Location::list(inputs).expanded(&job.opener)?;
        let join = if dimension.is_empty() { options.join.clone() } else { options.join.clone().dim(dimension) };
        let joined = Request { arrays: &options.arrays, options: &join }.concat(&job, &locations)?;
        let cut = view::cut(&job, joined, &options.selection)?;
        write(&job, &cut, view::Computed::default(), &locations, &output.into(), options)
    }
}
