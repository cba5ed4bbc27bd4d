//! Reducing along dimensions, to a store or to a picture.

use itertools::Itertools;

use super::Scanner;
use super::rechunk::open_and_cut;
use crate::element::{EmptyRule, Statistic};
use crate::engine::job::Job;
use crate::error::{Result, bail};
use crate::setters::setters;
use crate::store::Location;
use crate::view::{self, Over};
use crate::write::{ChunkSpec, RechunkOptions, RechunkReport, write};

/// What to reduce, and how.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ReduceOptions {
    /// Which cells become one.
    pub over: Over,
    /// With one, arrays keep their names. With several they get one each, as in `sst_mean`, all from one pass.
    pub statistics: Vec<Statistic>,
    /// Which cells are missing.
    pub empty: EmptyRule,
    /// The arrays, the selection and the join to read, and the chunks, the codecs and the memory to write with.
    pub rechunk: RechunkOptions,
}

impl ReduceOptions {
    /// For every array, in chunks like its own.
    pub fn new(over: Over, statistics: impl IntoIterator<Item = Statistic>) -> Self {
        let rechunk = RechunkOptions::new(ChunkSpec::keep());
        Self { over, statistics: statistics.into_iter().collect(), empty: EmptyRule::Auto, rechunk }
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.statistics.is_empty() {
            bail!(InvalidArgument, "a reduction needs a statistic, such as mean");
        }
        for statistic in &self.statistics {
            statistic.check()?;
        }
        if let Some(twice) = self.statistics.iter().map(Statistic::to_string).duplicates().next() {
            bail!(InvalidArgument, "{twice} is asked for twice");
        }
        Ok(())
    }
}

setters!(ReduceOptions { empty: (EmptyRule), rechunk: (RechunkOptions) });

impl Scanner {
    /// Writes statistics along some dimensions as Zarr, or as a picture if `output` ends in `.png`.
    ///
    /// They are exact: the same bits for any chunks, threads or backend. Each stored chunk is decoded once.
    ///
    /// ```no_run
    /// use chunkscan::{Backend, ReduceOptions, Scanner, Statistic};
    ///
    /// let options = ReduceOptions::new("time=month".parse()?, [Statistic::Mean, Statistic::Count]);
    /// Scanner::new(Backend::Auto)?.reduce("days/*.nc", "monthly.zarr", &options)?;
    /// # Ok::<(), chunkscan::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`Self::rechunk`], and if there is no such dimension, a period is asked of one without dates, or a picture is
    /// asked of other than one 2-D result.
    #[tracing::instrument(skip_all)]
    pub fn reduce(
        &self,
        source: impl Into<Location>,
        output: impl Into<Location>,
        options: &ReduceOptions,
    ) -> Result<RechunkReport> {
        options.check()?;
        let writing = &options.rechunk;
        let output = output.into();
        let job = Job::new(self, &writing.hooks).within(writing.max_mem).durable(writing.resume);
        let opened = open_and_cut(&job, &source.into(), writing)?;
        let (reduced, computed) =
            view::reduce(&job, opened.dataset, &options.over, &options.statistics, options.empty)?;
        if output.to_string().to_ascii_lowercase().ends_with(".png") {
            #[cfg(feature = "map")]
            return super::picture::write_picture(&job, &reduced, computed, &opened.locations, &output, options);
            #[cfg(not(feature = "map"))]
            bail!(Unsupported, "a picture needs the feature `map`");
        }
        write(&job, &reduced, computed, &opened.locations, &output, writing)
    }
}
