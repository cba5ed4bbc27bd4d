//! Writing an array with coarser levels of it.

use super::Scanner;
use super::rechunk::open_and_cut;
use crate::convention::Variable;
use crate::engine::job::Job;
use crate::error::{Result, bail};
use crate::format::ZarrFormat;
use crate::setters::setters;
use crate::source::Description;
use crate::store::Location;
use crate::view::{self, Halving, Resampling};
use crate::write::{ChunkSpec, Plan, RechunkOptions, RechunkReport, write};

/// What pyramid to make.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PyramidOptions {
    /// The dimensions to halve. With none, `y` and `x` of an OME-Zarr image, and else the last two.
    pub dims: Vec<String>,
    /// How many levels there are in all. Without it, the last is the first that fits one chunk.
    pub levels: Option<u32>,
    /// Without it, the mean, and for labels and flags the nearest cell.
    pub resampling: Option<Resampling>,
    /// The arrays, the selection and the join to read, and the chunks, the codecs and the memory to write with.
    pub rechunk: RechunkOptions,
}

impl Default for PyramidOptions {
    fn default() -> Self {
        Self { dims: Vec::new(), levels: None, resampling: None, rechunk: RechunkOptions::new(ChunkSpec::keep()) }
    }
}

setters!(PyramidOptions {
    dims: each(impl IntoIterator<Item = impl Into<String>>),
    levels: some(u32),
    resampling: some(Resampling),
    rechunk: (RechunkOptions),
});

impl Scanner {
    /// Writes the input and coarser levels as Zarr v3: OME-Zarr 0.5 for an image, and else the groups `0`, `1` and so on.
    ///
    /// Every level is worked out exactly from the finest, which is decoded once. Cells keep their type and packing.
    ///
    /// # Errors
    /// As [`Self::rechunk`], and if there is no such dimension, or no level is asked for.
    #[tracing::instrument(skip_all)]
    pub fn pyramid(
        &self,
        source: impl Into<Location>,
        output: impl Into<Location>,
        options: &PyramidOptions,
    ) -> Result<RechunkReport> {
        if options.levels == Some(0) {
            bail!(InvalidArgument, "a pyramid has at least one level, which is the input");
        }
        if options.rechunk.zarr_format == Some(ZarrFormat::V2) {
            bail!(InvalidArgument, "a pyramid is written as Zarr v3, which its conventions need");
        }
        let mut writing = options.rechunk.clone().zarr_format(ZarrFormat::V3);
        if writing.plan.chunks == ChunkSpec::keep() {
            writing.plan.shards.get_or_insert_with(ChunkSpec::keep_shards);
        }
        let job = Job::new(self, &writing.hooks).within(writing.max_mem).durable(writing.resume);
        let opened = open_and_cut(&job, &source.into(), &writing)?;
        let chunk_of = |variable: &Variable, array: &Description| match writing.plan.reason_to_leave(variable) {
            Some(_) => Ok(array.chunks.longest_edges()),
            None => Ok(Plan::like(variable, array, &writing.plan)?.chunk_shape),
        };
        let asked = Halving {
            dimensions: &options.dims,
            levels: options.levels,
            resampling: options.resampling,
            chunk_of: &chunk_of,
        };
        let (levels, computed) = view::levels(&job, opened.dataset, &asked, writing.changes_no_object())?;
        write(&job, &levels, computed, &opened.locations, &output.into(), &writing)
    }
}
