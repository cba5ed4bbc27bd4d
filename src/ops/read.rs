//! Getting the cells of a stored array, on the host or on the device.

use std::sync::Arc;

use ndarray::ArrayD;

use super::repack::new_array;
use super::{Resident, Scanner};
use crate::element::{Element, EmptyRule, require_element};
use crate::engine::coordinates::Coordinates;
use crate::engine::job::{Hooks, Job};
use crate::engine::{Selection, pipeline};
use crate::error::{Result, bail};
use crate::format::Dataset;
use crate::geometry::Region;
use crate::limits;
use crate::setters::setters;
use crate::source::Source;
use crate::store::Location;
use crate::view::{self, JoinOptions, Request};

/// What to read.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReadOptions {
    /// The path of the array, where the location is a group or a file.
    pub array: Option<String>,
    /// The part to read. An axis with one index stays, with length 1.
    pub selection: Selection,
    /// How a pattern or a list becomes one dataset, and what is unpacked.
    pub join: JoinOptions,
    /// Which cells are missing: for the patches of an open array, and for what unpacking turns into NaN.
    pub empty: EmptyRule,
    /// Progress and cancellation.
    pub hooks: Hooks,
}

setters!(ReadOptions { array: some(impl Into<String>), selection: (Selection), join: (JoinOptions), empty: (EmptyRule), hooks: (Hooks) });

/// A region of an array that is open and has yet to be read.
pub(crate) struct Located<'a> {
    pub job: Job<'a>,
    pub dataset: Dataset,
    pub source: Arc<dyn Source>,
    pub region: Region,
}

impl<'a> Located<'a> {
    /// A region of any size. `pinned` is what the selection came to when another process opened the array.
    pub(super) fn find(
        job: Job<'a>,
        location: &Location,
        options: &ReadOptions,
        pinned: Option<Region>,
    ) -> Result<Self> {
        let request = Request { arrays: options.array.as_slice(), options: &options.join };
        let dataset = view::open_to_ask(&job, location, request)?;
        let (dataset, selection) = view::across_the_seam(&job, dataset, &options.selection)?;
        let mut source = dataset.only_array()?;
        if let Some(float) = options.join.unpack {
            source = view::as_floats(source, float, options.empty, &job.opener.pool)?;
        }
        let region = match pinned {
            None => selection.regions(&Coordinates::new(&job, &dataset))?.of(&source.variable)?,
            Some(region)
                if region.ranges().len() == source.shape().len() && Region::whole(source.shape()).contains(&region) =>
            {
                region
            }
            Some(region) => {
                bail!(
                    Io,
                    "the array has changed since it was opened: it had {region}, and has the shape {:?}",
                    source.shape()
                )
            }
        };
        Ok(Self { job, dataset, source, region })
    }

    /// Fills `target`, which is all zeros.
    pub fn read_into(&self, target: &mut [u8]) -> Result<()> {
        crate::buffer::prefer_huge_pages(target);
        if self.job.backends().copier().is_some() {
            return self.load()?.read_whole(target);
        }
        pipeline::to_host(&self.job, &self.source, &self.region, target)?;
        self.source.require_same_encoding(std::slice::from_ref(&self.region))
    }

    fn load(&self) -> Result<Resident> {
        let resident = self.job.scanner.allocate(self.source.data_type, &self.region.shape())?;
        pipeline::to_device(&self.job, &self.source, &self.region, &resident.memory)?;
        self.source.require_same_encoding(std::slice::from_ref(&self.region))?;
        Ok(resident)
    }
}

impl Scanner {
    /// The cells of an array as they are stored, in C order. An absent chunk is not read, and gives the fill value.
    ///
    /// ```no_run
    /// use chunkscan::{Backend, ReadOptions, Scanner, Selection};
    ///
    /// let options = ReadOptions::default().array("sst").selection(Selection::default().value("time", "2020-02"));
    /// let february = Scanner::new(Backend::Auto)?.read::<f32>("ocean.zarr", &options)?;
    /// # Ok::<(), chunkscan::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is no such array, `T` is not its type, the selection does not fit, or a chunk cannot be read.
    #[tracing::instrument(skip_all)]
    pub fn read<T: Element>(&self, store: impl Into<Location>, options: &ReadOptions) -> Result<ArrayD<T>> {
        let located = self.locate(&store.into(), options)?;
        require_element::<T>(located.source.data_type)?;
        new_array(&located.region.shape(), |target| located.read_into(target))
    }

    /// Like [`Self::read`], but the chunks are decoded on the device where it can, and the cells stay there.
    ///
    /// # Errors
    /// As [`Self::read`] and [`Self::upload`].
    #[tracing::instrument(skip_all)]
    pub fn load(&self, store: impl Into<Location>, options: &ReadOptions) -> Result<Resident> {
        self.locate(&store.into(), options)?.load()
    }

    pub(crate) fn locate(&self, location: &Location, options: &ReadOptions) -> Result<Located<'_>> {
        let located = Located::find(Job::new(self, &options.hooks), location, options, None)?;
        limits::MEMORY_BYTES.check_product([located.region.cells(), located.source.data_type.size() as u64])?;
        Ok(located)
    }
}
