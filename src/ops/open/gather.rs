//! A batch of patches, padded where they reach outside the array.

use std::collections::HashMap;
use std::sync::Arc;

use itertools::{Itertools, izip};
use ndarray::{ArrayD, ArrayView2};
use rayon::prelude::*;

use super::OpenArray;
use super::chunks::Cells;
use crate::cpu;
use crate::element::{Bits, Class, Element, Scalar, exact_bits, require_element};
use crate::engine::job::{Hooks, Job};
use crate::error::{Result, bail};
use crate::geometry::{Region, Strided, Transfer, slabs};
use crate::gpu::{Feeder, Inbox, Input, Order, Place};
use crate::limits;
use crate::ops::Resident;
use crate::ops::repack::new_array;

/// Decoded chunks are held about this many bytes at a time, unless the workers need more to be busy.
const ROUND_BYTES: u64 = 8 << 20;

/// The cells that one chunk gives to one patch.
struct Piece {
    patch: usize,
    /// In the array.
    cells: Region,
    /// Where the first of them lies in the patch.
    offset: Vec<u64>,
}

/// Which chunk gives what.
struct Batch {
    /// The number of patches, and then their shape.
    shape: Vec<u64>,
    /// The cells of one patch.
    dense: Strided,
    pad: Bits,
    /// Whether each patch reaches outside the array.
    is_padded: Vec<bool>,
    /// In the order in which the patches first need them.
    chunks: Vec<(u64, Vec<Piece>)>,
}

impl Batch {
    fn place_of(&self, piece: &Piece) -> Strided {
        self.dense.window(&Region::whole(&piece.cells.shape()).shifted(&piece.offset))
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
        let nan = match data_type.class() {
            Class::Float => Scalar::Float(f64::NAN).to_bits(data_type),
            Class::Complex => Scalar::Complex(f64::NAN, f64::NAN).to_bits(data_type),
            _ => masking.has_nat.then(|| data_type.sign_bit()),
        };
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
            is_padded: Vec::new(),
            chunks: Vec::new(),
        };
        let grid = &self.source.chunks;
        let mut positions = HashMap::new();
        for (patch, origin) in origins.outer_iter().enumerate() {
            let (inside, lead) = self.inside(origin.iter().copied(), shape);
            batch.is_padded.push(inside.shape() != shape);
            if inside.is_empty() {
                continue;
            }
            for index in grid.touching(&inside).indices() {
                let Some(cells) = grid.region(&index).intersection(&inside) else { continue };
                let number = grid.number(&index);
                let position = *positions.entry(number).or_insert(batch.chunks.len());
                if position == batch.chunks.len() {
                    batch.chunks.push((number, Vec::new()));
                }
                let offset = cells.relative_to(&inside.start()).shifted(&lead).start();
                batch.chunks[position].1.push(Piece { patch, cells, offset });
            }
        }
        Ok(batch)
    }

    /// The cells of the array that a patch has, and how many of its own lie before those along each axis.
    fn inside(&self, origin: impl Iterator<Item = i64>, shape: &[u64]) -> (Region, Vec<u64>) {
        let mut ranges = Vec::new();
        let mut lead = Vec::new();
        for (start, &edge, selected) in izip!(origin, shape, self.region.ranges()) {
            let length = i128::from(selected.end - selected.start);
            let place = |index: i128| selected.start + index.clamp(0, length) as u64;
            ranges.push(place(start.into())..place(i128::from(start) + i128::from(edge)));
            lead.push(start.min(0).unsigned_abs());
        }
        (Region::new(ranges), lead)
    }

    /// Decodes a few chunks at a time, and hands on each of their pieces with the chunk's number and its cells.
    fn in_rounds(
        &self,
        job: &Job<'_>,
        batch: &Batch,
        mut take: impl FnMut(Vec<(&Piece, u64, &Cells)>) -> Result<()> + Send,
    ) -> Result<()> {
        let source = &self.source;
        let workers = job.workers_for([source.access], source.working_bytes());
        let per_round = ((ROUND_BYTES / source.chunk_bytes().max(1)) as usize).max(workers);
        let outcome = job.on_workers(workers, || {
            for round in batch.chunks.chunks(per_round) {
                let decode = |(number, _): &(u64, _)| job.proceed().and_then(|()| self.chunks.get(*number, &job.meter));
                let decoded: Vec<Cells> = round.par_iter().map(decode).collect::<Result<_>>()?;
                let mut pieces = Vec::new();
                for ((number, own), cells) in round.iter().zip(&decoded) {
                    pieces.extend(own.iter().map(|piece| (piece, *number, cells)));
                }
                take(pieces)?;
            }
            Ok(())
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
        for (patch, _) in target.chunks_exact_mut(patch_bytes).zip(&batch.is_padded).filter(|(_, is)| **is) {
            cpu::copy(size, &data_type.bytes_of(batch.pad), &everywhere, patch);
        }
        let background = data_type.bytes_of(self.source.background());
        self.in_rounds(job, batch, |mut pieces| {
            pieces.sort_by_key(|(piece, ..)| piece.patch);
            // Each patch goes to one thread, with its own bytes.
            let mut patches = target.chunks_exact_mut(patch_bytes);
            let mut passed = 0;
            let mut tasks = Vec::new();
            for own in pieces.chunk_by(|first, second| first.0.patch == second.0.patch) {
                tasks.extend(patches.nth(own[0].0.patch - passed).map(|patch| (patch, own)));
                passed = own[0].0.patch + 1;
            }
            tasks.into_par_iter().for_each(|(patch, own)| {
                for &(piece, number, cells) in own {
                    let (bytes, view) = self.cells_of(piece, number, cells, &background);
                    cpu::copy(size, bytes, &[Transfer::between(&view, &batch.place_of(piece))], patch);
                }
            });
            Ok(())
        })
    }

    fn cells_of<'a>(&self, piece: &Piece, chunk: u64, cells: &'a Cells, background: &'a [u8]) -> (&'a [u8], Strided) {
        match cells {
            Some(bytes) => (bytes, self.source.view_in(chunk, &piece.cells)),
            None => (background, Strided::repeated(&piece.cells.shape())),
        }
    }

    fn on_device(&self, job: &Job<'_>, batch: &Batch) -> Result<Resident> {
        let data_type = self.data_type();
        let resident = self.scanner.allocate(data_type, &batch.shape)?;
        let gpu = &resident.gpu;
        let target = &resident.memory;
        if batch.is_padded.contains(&true) {
            let everywhere = [Transfer::between(&Strided::repeated(&batch.shape), &Strided::dense(&batch.shape))];
            gpu.run(|commands| commands.repeat(&data_type.bytes_of(batch.pad), &everywhere, target))?;
        }
        let task = Arc::new(Place { cell_bytes: data_type.size(), target: target.clone() });
        let feeder = Feeder::new(gpu, Region::whole(&batch.shape).cells() * data_type.size() as u64);
        let inbox = Inbox::default();
        let background = data_type.bytes_of(self.source.background());
        self.in_rounds(job, batch, |pieces| {
            pieces.into_par_iter().try_for_each(|(piece, number, cells)| {
                let (bytes, view) = self.cells_of(piece, number, cells, &background);
                let mut place = batch.place_of(piece);
                place.offset += piece.patch * batch.dense.cells();
                for slab in slabs(&view.shape, feeder.most_cells(1, data_type.size())) {
                    let inputs = vec![Input::Cells { bytes, view: view.window(&slab) }];
                    let order = Order { task: task.clone(), inputs, detail: place.window(&slab), tag: () };
                    feeder.push(&inbox, order, usize::MAX)?;
                }
                Ok(())
            })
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
