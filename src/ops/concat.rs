//! Writing several stores or files as one, joined along a dimension.

use itertools::Itertools;

use super::Scanner;
use crate::engine::job::Job;
use crate::error::{Result, bail};
use crate::store::Location;
use crate::view::Inputs;
use crate::write::{RechunkOptions, RechunkReport, write};

impl Scanner {
    /// Joins stores or files along a dimension, in the order given, straight into the chunks that `options` asks for.
    ///
    /// An array without the dimension must be equal in all inputs. CF times and their bounds are put in common units, exactly.
    /// Other metadata is the first input's. An input with `*` that names nothing is a pattern, whose matches are sorted by name.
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
    /// As [`Self::rechunk`], if `options` has a selection, and if the inputs disagree, which is found before anything is written.
    pub fn concat(
        &self,
        inputs: impl IntoIterator<Item = impl Into<Location>>,
        dimension: &str,
        output: impl Into<Location>,
        options: &RechunkOptions,
    ) -> Result<RechunkReport> {
        if !options.selection.is_all() {
            bail!(InvalidArgument, "a concat takes its inputs whole; cut its output with rechunk");
        }
        let job = Job::new(self, &options.hooks).within(options.max_mem);
        let locations: Vec<Location> =
            inputs.into_iter().map(|input| input.into().expanded(&job.opener)).flatten_ok().try_collect()?;
        let inputs = Inputs::open(&job, &locations, &options.arrays)?;
        // A mistyped dimension is refused before any cell is compared.
        options.plan.require_match(&inputs.first().arrays)?;
        write(&job, &inputs.join(dimension)?, &locations, &output.into(), options)
    }
}
