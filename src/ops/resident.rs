//! Arrays that stay on the device between calls.

use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use ndarray::{ArrayD, ArrayView, Dimension};

use super::repack::new_array;
use super::scan::scan_one;
use super::{RepackOptions, ScanOptions, ScanReport, Scanner};
use crate::backend::Backend;
use crate::buffer::zeroed;
use crate::cpu;
use crate::element::{DataType, Element, Measures, new_cells, require_element};
use crate::engine::host_cells::HostCells;
use crate::engine::job::{Hooks, Job};
use crate::engine::survey::Subject;
use crate::error::{Result, bail};
use crate::geometry::{Atlas, BlockLayout, Grid, Region, Strided, Transfer};
use crate::gpu::{DeviceBytes, Gpu};
use crate::limits;

/// The chunks or blocks in one submission, which bounds the host's tables.
const BATCH: usize = 1 << 16;

/// The chunks of a layout, a submission at a time.
fn atlases(layout: &BlockLayout) -> impl Iterator<Item = Atlas<'_>> {
    let step = (BATCH / layout.blocks_per_chunk() as usize).max(1);
    (0..layout.chunks())
        .step_by(step)
        .map(move |first| Atlas::of_chunks(layout, first..layout.chunks().min(first + step as u64)))
}

/// An array in device memory. It can be scanned under any number of grids and rules, and only the results come back.
///
/// ```no_run
/// use chunkscan::{Backend, Grid, ScanOptions, Scanner, ndarray::Array2};
///
/// let field = Array2::<f32>::zeros((4096, 4096));
/// let resident = Scanner::new(Backend::Gpu)?.upload(field.view())?;
/// for edge in [128, 256, 512] {
///     let report = resident.scan(&Grid::regular([edge, edge]), &ScanOptions::default())?;
///     println!("{edge}: {} empty", report.arrays[0].empty);
/// }
/// # Ok::<(), chunkscan::Error>(())
/// ```
#[derive(Clone)]
pub struct Resident {
    scanner: Scanner,
    pub(super) gpu: Arc<Gpu>,
    pub(crate) memory: DeviceBytes,
    data_type: DataType,
    cells: Strided,
}

/// A repacked array in device memory.
#[derive(Clone, Debug)]
pub struct ResidentBlocks {
    /// The blocks, as one long row.
    row: Resident,
    layout: BlockLayout,
    empty: Option<Vec<bool>>,
}

impl Scanner {
    /// Copies an array with any strides to the device. It may be larger than any one buffer.
    ///
    /// A view with gaps or a reversed axis is first copied on the host.
    ///
    /// # Errors
    /// If the backend is [`Backend::Cpu`], [`Backend::Auto`] finds no hardware, or the device fails or has no room.
    pub fn upload<T: Element, D: Dimension>(&self, view: ArrayView<'_, T, D>) -> Result<Resident> {
        self.upload_cells(&HostCells::new(view))
    }

    /// Takes the start of the application's buffer as cells in C order, without a copy.
    ///
    /// The buffer belongs to the device given to [`Self::on_device`] and has the `STORAGE` usage. It may be larger than a binding.
    /// Each call sees what was submitted to the queue before it.
    ///
    /// # Errors
    /// If the buffer lacks the usage or is shorter than the cells, rounded up to 4 bytes.
    pub fn wrap_buffer(&self, buffer: &wgpu::Buffer, data_type: DataType, shape: &[u64]) -> Result<Resident> {
        limits::RANK.check(shape.len() as u64)?;
        limits::MEMORY_BYTES
            .check_product(shape.iter().map(|&length| length.max(1)).chain([data_type.size() as u64]))?;
        let gpu = self.backends.device()?.clone();
        let cells = Strided::dense(shape);
        let memory = gpu.wrap(buffer, (cells.cells() * data_type.size()) as u64)?;
        Ok(Resident { scanner: self.clone(), gpu, memory, data_type, cells })
    }

    pub(crate) fn upload_cells(&self, source: &HostCells<'_>) -> Result<Resident> {
        limits::RANK.check(source.shape.len() as u64)?;
        let cell_bytes = source.data_type.size();
        let mut resident = self.allocate(source.data_type, &source.shape)?;
        let job = Job::new(self, &Hooks::default());
        if resident.cells.cells() > 0 {
            source.with_region(&Region::whole(&source.shape), |bytes, cells| {
                if cells.strides.iter().all(|&stride| stride >= 0) {
                    resident.cells = cells.clone();
                    return job.on_threads(|| resident.gpu.write(&resident.memory, bytes));
                }
                // The shaders only walk forward.
                let mut forward = zeroed(bytes.len())?;
                cpu::copy(cell_bytes, bytes, &[Transfer::between(cells, &resident.cells)], &mut forward);
                job.on_threads(|| resident.gpu.write(&resident.memory, &forward))
            })?;
        }
        Ok(resident)
    }

    pub(super) fn upload_blocks(
        &self,
        data_type: DataType,
        bytes: &[u8],
        layout: &BlockLayout,
    ) -> Result<ResidentBlocks> {
        let row = self.upload_cells(&HostCells::contiguous(
            data_type,
            bytes,
            Strided::dense(&[(bytes.len() / data_type.size()) as u64]),
        ))?;
        Ok(ResidentBlocks { row, layout: layout.clone(), empty: None })
    }

    pub(super) fn allocate(&self, data_type: DataType, shape: &[u64]) -> Result<Resident> {
        let bytes = limits::MEMORY_BYTES.check(Region::whole(shape).cells().saturating_mul(data_type.size() as u64))?;
        let gpu = self.backends.device()?.clone();
        Ok(Resident {
            scanner: self.clone(),
            memory: gpu.allocate(bytes as usize)?,
            gpu,
            data_type,
            cells: Strided::dense(shape),
        })
    }
}

impl Resident {
    /// Its length on each axis.
    pub fn shape(&self) -> &[u64] {
        &self.cells.shape
    }

    /// The type of its cells.
    pub fn data_type(&self) -> DataType {
        self.data_type
    }

    /// The buffers that hold its cells, for the application's own shaders and copies. Nothing is copied.
    ///
    /// Their bytes follow one another, and [`Self::strides`] say where each cell is. All but the last have one length.
    pub fn buffers(&self) -> impl Iterator<Item = &wgpu::Buffer> {
        self.memory.buffers()
    }

    /// How many cells lie between neighbours along each axis. They are those of C order, unless an upload had others.
    pub fn strides(&self) -> Vec<u64> {
        self.cells.strides.iter().map(|&stride| stride as u64).collect()
    }

    /// Scans it as if it were cut into the chunks of `grid`.
    ///
    /// # Errors
    /// If the grid does not fit the shape, or the device fails.
    pub fn scan(&self, grid: &Grid, options: &ScanOptions) -> Result<ScanReport> {
        let job = Job::new(&self.scanner, &options.hooks);
        *job.meter.choice.lock() = Some("the array is on the device".into());
        let subject = Subject::Device(&self.gpu, &self.memory, &self.cells, grid.over(self.shape())?, self.data_type);
        let mut report = scan_one(&job, subject, options)?;
        report.run.backend = Backend::Gpu;
        Ok(report)
    }

    /// Copies it into padded blocks, which stay on the device until they are read.
    ///
    /// # Errors
    /// If the shape is not the layout's, the type cannot hold the padding, or the device fails or has no room.
    pub fn repack(&self, layout: &BlockLayout, options: &RepackOptions) -> Result<ResidentBlocks> {
        options.resolve(self.data_type, &self.cells_for(options).shape, layout)?;
        let row = self.scanner.allocate(self.data_type, &[layout.bytes(1)? as u64])?;
        let empty = self.repack_into(layout, options, &row.memory)?;
        Ok(ResidentBlocks { row, layout: layout.clone(), empty })
    }

    fn cells_for(&self, options: &RepackOptions) -> Strided {
        if options.fastest_first { self.cells.clone().reversed_axes() } else { self.cells.clone() }
    }

    /// Writes every byte of the blocks in `target`, and returns their emptiness.
    pub(crate) fn repack_into(
        &self,
        layout: &BlockLayout,
        options: &RepackOptions,
        target: &DeviceBytes,
    ) -> Result<Option<Vec<bool>>> {
        let cells = self.cells_for(options);
        let (pad, judge) = options.resolve(self.data_type, &cells.shape, layout)?;
        let cell_bytes = self.data_type.size();
        for atlas in atlases(layout) {
            let copies = atlas.placing(&cells, &Region::whole(&cells.shape));
            self.gpu.run(|commands| {
                commands.copy(cell_bytes, &self.memory, &copies, None, target);
                commands.repeat(&self.data_type.bytes_of(pad), &atlas.padding(), target)
            })?;
        }

        let Some(judge) = judge else { return Ok(None) };
        let per_chunk = layout.blocks_per_chunk();
        let mut empty = Vec::new();
        for batch in &(0..layout.chunks() * per_chunk).chunks(BATCH) {
            let regions: Vec<_> =
                batch.map(|number| layout.block_region(number / per_chunk, number % per_chunk)).try_collect()?;
            let views: Vec<_> = regions.iter().flatten().map(|region| cells.window(region)).collect();
            let mut summaries = self.gpu.reduce(&self.memory, &views, &judge, Measures::FLAGS)?.into_iter();
            empty.extend(
                regions.iter().map(|region| {
                    region.as_ref().and_then(|_| summaries.next()).is_none_or(|summary| !summary.has_data)
                }),
            );
        }
        Ok(Some(empty))
    }

    /// Brings one region to the host, and nothing else.
    ///
    /// # Errors
    /// If `T` is not the type of the cells, the region is not within the shape, or the device fails.
    pub fn read<T: Element>(&self, region: &Region) -> Result<ArrayD<T>> {
        require_element::<T>(self.data_type)?;
        if !Region::whole(self.shape()).contains(region) {
            bail!(InvalidArgument, "the region {region} is not within the shape {:?}", self.shape());
        }
        new_array(&region.shape(), |target| self.read_bytes(region, target))
    }

    pub(super) fn read_bytes(&self, region: &Region, target: &mut [u8]) -> Result<()> {
        if region.is_empty() {
            return Ok(());
        }
        // Through a shader, so that a caller's buffer needs no COPY_SRC.
        let dense = self.scanner.allocate(self.data_type, &region.shape())?;
        dense.copy_from(self, &[Transfer::between(&self.cells.window(region), &dense.cells)])?;
        self.gpu.read(&dense.memory, target)
    }

    /// Only for an array that chunkscan has allocated in C order.
    pub(crate) fn read_whole(&self, target: &mut [u8]) -> Result<()> {
        self.gpu.read(&self.memory, target)
    }

    fn copy_from(&self, source: &Self, transfers: &[Transfer]) -> Result<()> {
        self.gpu.copy(self.data_type.size(), &source.memory, transfers, None, &self.memory)
    }
}

impl ResidentBlocks {
    /// For each block of each chunk in turn, whether it has no valid cell, if [`RepackOptions::empty`] asked.
    pub fn empty(&self) -> Option<&[bool]> {
        self.empty.as_deref()
    }

    /// The buffers that hold the blocks, for the application's own shaders and copies.
    ///
    /// Their bytes follow one another. All but the last have the same length, and the last is rounded up to 16 bytes.
    pub fn buffers(&self) -> impl Iterator<Item = &wgpu::Buffer> {
        self.row.memory.buffers()
    }

    /// Brings every block to the host, in the order of [`super::Blocks::cells`].
    ///
    /// # Errors
    /// If `T` is not the type of the cells, or the device fails.
    pub fn read<T: Element>(&self) -> Result<Vec<T>> {
        require_element::<T>(self.row.data_type)?;
        new_cells(self.row.cells.cells(), |target| self.read_bytes(target)).map(|(cells, ())| cells)
    }

    /// Undoes the repack on the device, leaving the padding out.
    ///
    /// # Errors
    /// If the device fails or has no room.
    pub fn unpack(&self) -> Result<Resident> {
        let array = self.row.scanner.allocate(self.row.data_type, self.layout.shape())?;
        for atlas in atlases(&self.layout) {
            array.copy_from(&self.row, &atlas.taking(&array.cells, &Region::whole(array.shape())))?;
        }
        Ok(array)
    }

    pub(super) fn read_bytes(&self, target: &mut [u8]) -> Result<()> {
        self.row.read_whole(target)
    }

    pub(super) fn into_empty(self) -> Option<Vec<bool>> {
        self.empty
    }
}

impl fmt::Debug for Resident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resident")
            .field("shape", &self.shape())
            .field("data_type", &self.data_type)
            .finish_non_exhaustive()
    }
}
