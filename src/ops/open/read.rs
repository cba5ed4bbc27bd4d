//! The cells of an open array: a region, slices with steps, or a batch of padded patches.

use ndarray::{ArrayD, ArrayView2};

use super::OpenArray;
use crate::cpu::SharedTarget;
use crate::element::{Bits, Element, Scalar, exact_bits, require_element};
use crate::engine::job::{Hooks, Job};
use crate::engine::pipeline::{Destination, Held, Patches, Slice, Wanted, place};
use crate::error::{Result, bail};
use crate::geometry::Region;
use crate::limits;
use crate::ops::Resident;
use crate::ops::repack::new_array;

impl OpenArray {
    /// The cells of a region, in C order. Of a chunk that it cuts, as little is decoded as the codec allows.
    ///
    /// # Errors
    /// If `T` is not its type, the region is not within its shape, or a chunk cannot be read.
    pub fn read<T: Element>(&self, region: &Region) -> Result<ArrayD<T>> {
        self.to_array(&self.within(region)?)
    }

    /// Like [`Self::read`], but the cells are put together on the device, and stay there.
    ///
    /// # Errors
    /// As [`Self::read`] and [`Scanner::upload`](crate::Scanner::upload).
    pub fn load(&self, region: &Region) -> Result<Resident> {
        self.to_resident(&self.job(&self.hooks), None, &self.within(region)?)
    }

    /// The patches of one shape at some origins, of which each row is one. Each chunk is decoded once.
    ///
    /// A patch may reach outside the array, on either side. There it has `pad`, by default the array's marker, else NaN,
    /// else zero.
    ///
    /// # Errors
    /// If `T` is not its type, the shape or the origins have another rank, the batch is past a limit, or a chunk cannot be read.
    pub fn gather<T: Element>(
        &self,
        origins: ArrayView2<'_, i64>,
        shape: &[u64],
        pad: Option<Scalar>,
    ) -> Result<ArrayD<T>> {
        self.to_array(&self.batch(origins, shape, pad)?)
    }

    /// Like [`Self::gather`], but the batch is put together on the device, and stays there.
    ///
    /// # Errors
    /// As [`Self::gather`] and [`Scanner::upload`](crate::Scanner::upload).
    pub fn gather_resident(
        &self,
        origins: ArrayView2<'_, i64>,
        shape: &[u64],
        pad: Option<Scalar>,
    ) -> Result<Resident> {
        self.to_resident(&self.job(&self.hooks), None, &self.batch(origins, shape, pad)?)
    }

    fn within(&self, region: &Region) -> Result<Wanted> {
        let shape = self.shape();
        if region.ranges().len() != shape.len() || !Region::whole(&shape).contains(region) {
            bail!(InvalidArgument, "the region {region} is not within the shape {shape:?}");
        }
        limits::MEMORY_BYTES.check_product([region.cells(), self.data_type().size() as u64])?;
        Ok(Wanted::region(&region.shifted(&self.region.start())))
    }

    /// One for each axis, within its shape.
    pub(crate) fn slices(&self, mut slices: Vec<Slice>) -> Result<Wanted> {
        let counts = slices.iter().map(|slice| slice.count);
        limits::BATCH_BYTES.check_product(counts.chain([self.data_type().size() as u64]))?;
        // Where a step passes over whole chunks, each index is like a patch of its own.
        let edges = self.chunk_shape();
        let apart = slices.iter().zip(edges).filter(|(slice, edge)| slice.step.unsigned_abs() > *edge);
        limits::PATCHES.check_product(apart.map(|(slice, _)| slice.count))?;
        for (slice, selected) in slices.iter_mut().zip(self.region.ranges()) {
            slice.start += selected.start;
        }
        Ok(Wanted::Slices(slices))
    }

    pub(crate) fn batch(&self, origins: ArrayView2<'_, i64>, shape: &[u64], pad: Option<Scalar>) -> Result<Wanted> {
        self.require_edges("shape", shape)?;
        let factors = [limits::PATCHES.check(origins.nrows() as u64)?, self.data_type().size() as u64];
        limits::BATCH_BYTES.check_product(factors.into_iter().chain(shape.iter().copied()))?;
        if origins.ncols() != shape.len() {
            bail!(InvalidArgument, "an origin has {} indices, but the array has rank {}", origins.ncols(), shape.len());
        }
        let origins = origins.outer_iter().map(|origin| origin.into_iter().copied());
        Ok(Wanted::Patches(Patches::new(&self.region, origins, shape, self.padding(pad)?)))
    }

    fn padding(&self, asked: Option<Scalar>) -> Result<Bits> {
        let masking = self.source.masking();
        if let Some(value) = asked {
            return exact_bits(value, self.data_type()).or_else(|error| masking.bits(value).ok_or(error));
        }
        let usual = [self.source.own_marker(), masking.automatic.first().copied(), self.source.not_a_number()];
        let mut markers = usual.into_iter().flatten().chain(self.judge.markers.iter().copied());
        Ok(markers.find(|&marker| !self.judge.is_valid(marker)).unwrap_or(0))
    }

    fn to_array<T: Element>(&self, wanted: &Wanted) -> Result<ArrayD<T>> {
        require_element::<T>(self.data_type())?;
        new_array(&wanted.shape(), |target| self.fill(wanted, &self.hooks, target))
    }

    /// Into bytes of any content.
    pub(crate) fn fill(&self, wanted: &Wanted, hooks: &Hooks, target: &mut [u8]) -> Result<()> {
        if target.len() as u64 != Region::whole(&wanted.shape()).cells() * self.data_type().size() as u64 {
            bail!(InvalidArgument, "the target is not of the result's size");
        }
        let job = self.job(hooks);
        if job.backends().copier().is_some() && wanted.is_plain() && !target.is_empty() {
            return self.to_resident(&job, None, wanted)?.read_whole(target);
        }
        place(&job, &self.supply, None, wanted, &Destination::Host(SharedTarget::new(target)))
    }

    pub(super) fn to_resident(&self, job: &Job<'_>, held: Option<&Held>, wanted: &Wanted) -> Result<Resident> {
        let resident = self.scanner.allocate(self.data_type(), &wanted.shape())?;
        place(job, &self.supply, held, wanted, &Destination::Device(&resident.memory))?;
        Ok(resident)
    }
}
