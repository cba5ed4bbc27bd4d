//! Writing a Zarr array as a Blosc2 `.b2nd` file.

mod in_order;

use in_order::InOrder;

use parking_lot::Mutex;
use serde::Serialize;

use super::{Run, Scanner};

use crate::codec::Scratch;
use crate::convention::{MARKER_ATTRIBUTES, PACKING_ATTRIBUTES};
use crate::engine::executor::Share;
use crate::engine::job::{Hooks, Job};
use crate::engine::retile::{Retile, Sink};
use crate::error::Result;
use crate::format::b2nd::{self, FrameChunk, FrameWriter};
use crate::geometry::{BlockLayout, cache_sized_block};
use crate::setters::setters;
use crate::source::{Description, Part};
use crate::store::{Location, OutputFile};

/// The memory that an export takes for each thread, unless one chunk needs more.
const BYTES_PER_THREAD: u64 = 96 << 20;

/// How to export.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ExportOptions {
    /// The path of the array, where the location is a group or a file.
    pub array: Option<String>,
    /// The shape of the file's chunks. Without one it is the source's.
    pub chunks: Option<Vec<u64>>,
    /// The shape of their blocks. Without one they are at most 256 KiB.
    pub blocks: Option<Vec<u64>>,
    /// Replaces a `.b2nd` file at the output, once the new one is complete.
    pub overwrite: bool,
    /// Progress and cancellation.
    pub hooks: Hooks,
}

setters!(ExportOptions { array: some(impl Into<String>), chunks: some(impl Into<Vec<u64>>), blocks: some(impl Into<Vec<u64>>), overwrite: (bool), hooks: (Hooks) });

/// The result of an export. It serialises to the JSON of `chunkscan export --json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ExportReport {
    /// The shape of the array.
    pub shape: Vec<u64>,
    /// The shape of a chunk in the file.
    pub chunk_shape: Vec<u64>,
    /// The shape of a block.
    pub block_shape: Vec<u64>,
    /// The chunks in the file.
    pub chunks: u64,
    /// Those with a payload. The others hold nothing but the fill value.
    pub stored: u64,
    /// The size of the file.
    pub file_bytes: u64,
    /// The backend, the warnings and the cost.
    #[serde(flatten)]
    pub run: Run,
}

struct FrameSink<'a, 'w> {
    sizes: FrameChunk,
    first_chunk: u64,
    in_order: &'a Mutex<InOrder<'w>>,
}

impl Sink for FrameSink<'_, '_> {
    fn put(&mut self, chunk: u64, blocks: &[u8], scratch: &mut Scratch) -> Result<()> {
        let mut encoded = self.in_order.lock().spare();
        self.sizes.encode(blocks, &mut encoded, &mut scratch.planes, &mut scratch.spare)?;
        self.in_order.lock().add(chunk, encoded)
    }

    fn finish(&mut self) -> Result<()> {
        self.in_order.lock().end_task(self.first_chunk)
    }
}

impl Scanner {
    /// Writes an array to a local `.b2nd` file, as padded blocks compressed with zstd and the byte shuffle.
    ///
    /// # Errors
    /// If the shapes do not fit one another or the format, the output is refused, or a chunk cannot be read.
    /// The file then does not appear, and an old one stays whole.
    #[tracing::instrument(skip_all)]
    pub fn export(
        &self,
        array: impl Into<Location>,
        output: impl Into<Location>,
        options: &ExportOptions,
    ) -> Result<ExportReport> {
        let job = Job::new(self, &options.hooks);
        let location = array.into();
        let dataset = job.open(&location, options.array.as_slice())?;
        let array = dataset.only_array()?;
        let chunk_shape = options.chunks.clone().unwrap_or_else(|| array.chunks.longest_edges());
        let block_shape =
            options.blocks.clone().unwrap_or_else(|| cache_sized_block(&chunk_shape, array.data_type.size()));
        let layout = BlockLayout::new(array.shape(), &chunk_shape, &block_shape)?;
        let sizes = FrameChunk::new(&layout, array.data_type)?;
        warn_of_lost_meaning(&job, &array);

        let fill = array.absent_value();
        let mut retile = Retile::new(vec![Part::whole(&array)], layout.grid(), layout.placement())?;
        retile.fill = Some(fill);
        retile.unwritten = fill;
        retile.sink_bytes =
            2 * (layout.blocks_per_chunk() + 1) * layout.cells_per_block() * array.data_type.size() as u64;
        retile.max_mem = retile.least_memory().max(BYTES_PER_THREAD * self.threads as u64);
        let (output, file) =
            OutputFile::begin(b2nd::OUTPUT, &output.into(), &[location], options.overwrite, &job.opener)?;
        let frame = FrameWriter::new(file, &layout, sizes, &array.numpy_type)?;
        let in_order = Mutex::new(InOrder::new(frame, &output.scratch_folder())?);
        let new_sink = |first_chunk| {
            in_order.lock().begin_task(first_chunk);
            FrameSink { sizes, first_chunk, in_order: &in_order }
        };
        let stored =
            retile.run(&job, job.workers_for([array.access], 0), Share::ALL, &output.scratch_folder(), new_sink)?;
        let file_bytes = in_order.into_inner().finish()?.finish(array.data_type, fill)?;
        job.meter.bytes_written.add(file_bytes);
        job.require_unchanged(&dataset)?;
        job.proceed()?;
        job.on_threads(|| output.publish())?;
        Ok(ExportReport {
            shape: array.shape().to_vec(),
            chunk_shape,
            block_shape,
            chunks: layout.chunks(),
            stored,
            file_bytes,
            run: job.finish(),
        })
    }
}

fn warn_of_lost_meaning(job: &Job<'_>, array: &Description) {
    let variable = &array.variable;
    // NaN needs no attribute to be missing.
    let is_number = |bits| !array.data_type.is_nan(bits);
    let mut lost = PACKING_ATTRIBUTES.to_vec();
    if variable.cf_markers(array.data_type).into_iter().any(is_number) {
        lost.extend(MARKER_ATTRIBUTES);
    }
    lost.retain(|name| variable.attributes.contains_key(*name));
    if variable.masks_by_fill() && array.fill.is_some_and(is_number) {
        lost.push("the fill value as a mask");
    }
    if !lost.is_empty() {
        job.meter.warn(format!("the file holds the cells as stored, and does not carry {}", lost.join(", ")));
    }
}
