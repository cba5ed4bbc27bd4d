//! A batch of patches, padded where they reach outside the array.

use std::collections::HashMap;
use std::sync::Arc;

use itertools::{Itertools, izip};
use ndarray::{ArrayD, ArrayView2};
use parking_lot::Mutex;
use rayon::prelude::*;

use super::OpenArray;
use super::chunks::Reading;
use crate::cpu;
use crate::element::{Bits, Element, Scalar, exact_bits, require_element};
use crate::engine::job::{Hooks, Job};
use crate::error::{Result, bail};
use crate::geometry::{Region, Strided, Transfer, slabs};
use crate::gpu::{Feeder, Inbox, Input, Order, Place};
use crate::limits;
use crate::ops::Resident;
use crate::ops::repack::new_array;

/// The part of a patch that lies in the array.
struct Inside {
    cells: Region,
    /// Where the first of them lies in the patch.
    lead: Vec<u64>,
}

/// The cells that one chunk gives to one patch.
struct Piece<'a> {
    patch: usize,
    bytes: &'a [u8],
    /// Where they are in those bytes, and where they belong in the patch.
    view: Strided,
    place: Strided,
}

/// Which chunk gives what.
struct Batch {
    /// The number of patches, and then their shape.
    shape: Vec<u64>,
    /// The cells of one patch.
    dense: Strided,
    pad: Bits,
    /// One for each patch.
    insides: Vec<Inside>,
    /// Each with the patches that need it, in the order in which the first does.
    chunks: Vec<(u64, Vec<usize>)>,
}

impl Batch {
    fn is_padded(&self, patch: usize) -> bool {
        self.insides[patch].cells.cells() < self.dense.cells() as u64
    }
}

impl OpenArray {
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
        require_element::<T>(self.data_type())?;
        let batch = self.plan(origins, shape, pad)?;
        new_array(&batch.shape, |target| self.fill(&self.job(&self.hooks), &batch, target))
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
        self.on_device(&self.job(&self.hooks), &self.plan(origins, shape, pad)?)
    }

    /// Like [`Self::gather`], into bytes of any content.
    pub(crate) fn gather_into(
        &self,
        origins: ArrayView2<'_, i64>,
        shape: &[u64],
        pad: Option<Scalar>,
        hooks: &Hooks,
        target: &mut [u8],
    ) -> Result<()> {
        let batch = self.plan(origins, shape, pad)?;
        if target.len() as u64 != self.batch_bytes(origins.nrows(), shape)? {
            bail!(InvalidArgument, "the target is not of the batch's size");
        }
        self.fill(&self.job(hooks), &batch, target)
    }

    /// Fails if such a batch is malformed or past a limit.
    pub(crate) fn batch_bytes(&self, patches: usize, shape: &[u64]) -> Result<u64> {
        self.require_edges("shape", shape)?;
        let factors = [limits::PATCHES.check(patches as u64)?, self.data_type().size() as u64];
        limits::BATCH_BYTES.check_product(factors.into_iter().chain(shape.iter().copied()))
    }

    fn padding(&self, asked: Option<Scalar>) -> Result<Bits> {
        let data_type = self.data_type();
        let masking = self.source.masking();
        if let Some(value) = asked {
            return exact_bits(value, data_type).or_else(|error| masking.bits(value).ok_or(error));
        }
        let nan = self.source.not_a_number();
        Ok(self.source.own_marker().or(masking.automatic.first().copied()).or(nan).unwrap_or(0))
    }

    fn plan(&self, origins: ArrayView2<'_, i64>, shape: &[u64], pad: Option<Scalar>) -> Result<Batch> {
        self.batch_bytes(origins.nrows(), shape)?;
        if origins.ncols() != shape.len() {
            bail!(InvalidArgument, "an origin has {} indices, but the array has rank {}", origins.ncols(), shape.len());
        }
        let mut batch = Batch {
            shape: [&[origins.nrows() as u64], shape].concat(),
            dense: Strided::dense(shape),
            pad: self.padding(pad)?,
            insides: Vec::new(),
            chunks: Vec::new(),
        };
        let grid = &self.source.chunks;
        let mut positions = HashMap::new();
        for (patch, origin) in origins.outer_iter().enumerate() {
            batch.insides.push(self.inside(origin.iter().copied(), shape));
            let cells = &batch.insides[patch].cells;
            if cells.is_empty() {
                continue;
            }
            for index in grid.touching(cells).indices() {
                let number = grid.number(&index);
                let position = *positions.entry(number).or_insert(batch.chunks.len());
                if position == batch.chunks.len() {
                    batch.chunks.push((number, Vec::new()));
                }
                batch.chunks[position].1.push(patch);
            }
        }
        Ok(batch)
    }

    fn inside(&self, origin: impl Iterator<Item = i64>, shape: &[u64]) -> Inside {
        let mut ranges = Vec::new();
        let mut lead = Vec::new();
        for (start, &edge, selected) in izip!(origin, shape, self.region.ranges()) {
            let length = i128::from(selected.end - selected.start);
            let place = |index: i128| selected.start + index.clamp(0, length) as u64;
            ranges.push(place(start.into())..place(i128::from(start) + i128::from(edge)));
            lead.push(start.min(0).unsigned_abs());
        }
        Inside { cells: Region::new(ranges), lead }
    }

    /// Hands on each piece from the thread that has just decoded its chunk.
    fn each_piece(&self, job: &Job<'_>, batch: &Batch, take: impl Fn(Piece<'_>) -> Result<()> + Sync) -> Result<()> {
        let source = &self.source;
        let absent = source.data_type.bytes_of(source.absent_value());
        let take_all = |reading: &Reading<'_>, (number, patches): &(u64, Vec<usize>)| {
            job.proceed()?;
            let (_, region, layout) = source.chunk_layout(*number);
            reading.with(*number, &job.meter, |decoded| {
                for &patch in patches {
                    let inside = &batch.insides[patch];
                    let Some(cells) = region.intersection(&inside.cells) else { continue };
                    let view = match decoded {
                        Some(_) => layout.window(&cells.relative_to(&region.start())),
                        None => Strided::repeated(&cells.shape()),
                    };
                    let place = batch.dense.window(&cells.relative_to(&inside.cells.start()).shifted(&inside.lead));
                    take(Piece { patch, bytes: decoded.unwrap_or(&absent), view, place })?;
                }
                Ok(())
            })
        };
        let workers = job.workers_for([source.access], source.working_bytes());
        // One at a time, since a batch is short and the caller waits for its last chunk.
        let outcome = self.chunks.read(None, |reading| {
            job.on_workers(workers, || batch.chunks.par_iter().with_max_len(1).try_for_each(|it| take_all(reading, it)))
        });
        outcome.map_err(|error| error.in_array(&source.variable.path))
    }

    fn fill(&self, job: &Job<'_>, batch: &Batch, target: &mut [u8]) -> Result<()> {
        if target.is_empty() {
            return Ok(());
        }
        if job.backends().copier().is_some() {
            return self.on_device(job, batch)?.read_whole(target);
        }
        let data_type = self.data_type();
        let size = data_type.size();
        let patch_bytes = batch.dense.cells() * size;
        let everywhere = [Transfer::between(&Strided::repeated(&batch.dense.shape), &batch.dense)];
        let mut patches = Vec::new();
        for (number, patch) in target.chunks_exact_mut(patch_bytes).enumerate() {
            if batch.is_padded(number) {
                cpu::copy(size, &data_type.bytes_of(batch.pad), &everywhere, patch);
            }
            patches.push(Mutex::new(patch));
        }
        self.each_piece(job, batch, |piece| {
            let transfers = [Transfer::between(&piece.view, &piece.place)];
            cpu::copy(size, piece.bytes, &transfers, &mut patches[piece.patch].lock());
            Ok(())
        })
    }

    fn on_device(&self, job: &Job<'_>, batch: &Batch) -> Result<Resident> {
        let data_type = self.data_type();
        let resident = self.scanner.allocate(data_type, &batch.shape)?;
        let gpu = &resident.gpu;
        let target = &resident.memory;
        if (0..batch.insides.len()).any(|patch| batch.is_padded(patch)) {
            let everywhere = [Transfer::between(&Strided::repeated(&batch.shape), &Strided::dense(&batch.shape))];
            gpu.run(|commands| commands.repeat(&data_type.bytes_of(batch.pad), &everywhere, target))?;
        }
        let task = Arc::new(Place { cell_bytes: data_type.size(), target: target.clone() });
        let feeder = Feeder::new(gpu, Region::whole(&batch.shape).cells() * data_type.size() as u64);
        let inbox = Inbox::default();
        self.each_piece(job, batch, |Piece { patch, bytes, view, mut place }| {
            place.offset += patch * batch.dense.cells();
            for slab in slabs(&view.shape, feeder.most_cells(1, data_type.size())) {
                let inputs = vec![Input::Cells { bytes, view: view.window(&slab) }];
                let order = Order { task: task.clone(), inputs, detail: place.window(&slab), tag: () };
                feeder.push(&inbox, order, usize::MAX)?;
            }
            Ok(())
        })?;
        let unplaced = feeder.finish(&inbox).into_iter().filter(|delivery| delivery.answer.is_none()).collect_vec();
        if let Some(error) = feeder.failure() {
            return Err(error.clone());
        }
        if !unplaced.is_empty() {
            bail!(Gpu, "the device did not take every piece of the batch");
        }
        Ok(resident)
    }
}
