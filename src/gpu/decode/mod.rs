//! The host's side of `shaders/decode`: parse streams to records, expand records to bytes, check them, undo filters.

mod batch;
mod footprint;
mod pass;
mod rows;

use std::ops::Range;

use bytemuck::Pod;

use self::batch::{Batch, Target, Task};
use self::footprint::Footprint;
pub(super) use self::pass::Pass;
use self::rows::{DIGEST_WORDS, DONE, Launch, MARK_WORDS, PARSED_BYTES, PROGRESS_WORDS, RECORD_BYTES};
use super::bytes::Window;
use super::commands::{Read, Results};
use super::device::Purpose;
use super::kernel::Kernel;
use super::{Commands, DeviceBytes, Tuning};
use crate::decode_plan::DecodePlan;

/// The most loop passes that the expand kernel spends on a tile, where a driver counts them.
const PASSES_PER_TILE: u32 = 16;
/// The words that an invocation unshuffles, which share its search for the chunk.
const SHUFFLE_STEPS: u32 = 8;

/// A chunk to decode, from byte `from` of the input to byte `to` of the output, which is a multiple of 16.
pub(super) struct Encoded<'a> {
    pub plan: &'a DecodePlan,
    pub from: usize,
    pub to: usize,
}

/// Recorded decoding, waiting for its done marks.
pub(super) struct Decoding {
    /// For each chunk, whether its plan gives all its bytes.
    complete: Vec<bool>,
    marks: Vec<Marks>,
}

/// Rows of `words` each, which start with a phase, and the chunk of each.
struct Marks {
    read: Read,
    words: usize,
    chunks: Vec<usize>,
}

/// The bindings that several kernels share.
struct Buffers<'a> {
    input: &'a Window,
    output: &'a Window,
    planes: Window,
    tables: Window,
    blocks: Window,
    parsed: Window,
    records: Window,
    literals: Window,
    progress: Window,
}

impl Buffers<'_> {
    fn target(&self, target: Target) -> &Window {
        match target {
            Target::Output => self.output,
            Target::Planes => &self.planes,
        }
    }
}

/// The tasks that can share a dispatch, with their rows' numbers.
fn dispatches<Row>(tasks: &[Task<Row>]) -> impl Iterator<Item = (Target, Range<usize>, &[Task<Row>])> {
    let mut end = 0;
    tasks.chunk_by(|a, b| (a.target, a.wave) == (b.target, b.wave)).map(move |part| {
        end += part.len();
        (part[0].target, end - part.len()..end, part)
    })
}

/// The dispatches after which the longest task has had all its steps.
fn rounds(most_steps: impl IntoIterator<Item = usize>, steps: u32) -> u64 {
    most_steps.into_iter().max().unwrap_or(0).div_ceil(steps as usize).max(1) as u64
}

fn launch(rows: Range<usize>, rows_per_group: u32, steps: u32) -> Launch {
    let groups = (rows.len() as u32).div_ceil(rows_per_group);
    Launch { first: rows.start as u32, end: rows.end as u32, steps, groups }
}

/// What some chunks take of a batch.
#[derive(Clone, Copy, Default)]
pub(crate) struct Load {
    pub uploaded: usize,
    pub decoded: usize,
    streams: usize,
    footprint: Footprint,
}

impl Load {
    pub fn of(bytes: usize, plan: Option<&DecodePlan>) -> Self {
        Self {
            uploaded: bytes.next_multiple_of(16),
            decoded: plan.map_or(0, |plan| plan.decoded_bytes.next_multiple_of(16)),
            streams: plan.map_or(1, |plan| plan.streams.len()),
            footprint: plan.map(Footprint::of).unwrap_or_default(),
        }
    }

    pub fn and(self, other: Self) -> Self {
        Self {
            uploaded: self.uploaded + other.uploaded,
            decoded: self.decoded + other.decoded,
            streams: self.streams + other.streams,
            footprint: self.footprint + other.footprint,
        }
    }

    /// Whether one batch holds it. That bounds the device's memory too.
    pub fn fits(self, tuning: &Tuning) -> bool {
        const MOST_STREAMS: usize = 1 << 16;
        // How much larger than its upload a batch may grow. Decoding needs thousands of streams at once.
        const EXPANSION: u64 = 4;
        let room = (EXPANSION * tuning.batch_bytes).min(tuning.window_bytes);
        self.uploaded as u64 <= tuning.batch_bytes
            && self.streams <= MOST_STREAMS
            && self.footprint.largest().max(self.decoded as u64) <= room
            && self.footprint.total() + self.decoded as u64 <= 2 * room
    }
}

impl Commands<'_> {
    /// Decodes `chunks` into the start of `output`, which is one window. Their [`Footprint`] must fit windows too.
    ///
    /// Only the chunks' own bytes are written. Those of a chunk that is not sound may be anything.
    pub(super) fn decode(&mut self, input: &Window, chunks: &[Encoded<'_>], output: &DeviceBytes) -> Decoding {
        let complete = chunks.iter().map(|chunk| chunk.plan.is_complete()).collect();
        let mut decoding = Decoding { complete, marks: Vec::new() };
        let batch = Batch::new(chunks, (4 * SHUFFLE_STEPS * self.lanes(Pass::Unshuffle)) as usize);
        if batch.streams.is_empty() {
            return decoding;
        }
        let buffers = Buffers {
            input,
            output: &output.windows[0],
            planes: self.stale(batch.plane_bytes),
            tables: self.rows(&batch.tables),
            blocks: self.rows(&batch.blocks),
            parsed: self.zeros((batch.blocks.len() * PARSED_BYTES) as u64),
            records: self.stale(batch.records * RECORD_BYTES),
            literals: self.stale(batch.literal_bytes),
            progress: self.zeros((4 * PROGRESS_WORDS * (batch.streams.len() + batch.checksums.len())) as u64),
        };
        decoding.marks.extend(self.decode_literals(&batch, &buffers));
        self.parse_sequences(&batch, &buffers);
        decoding.marks.push(self.expand(&batch, &buffers));
        decoding.marks.extend(self.check_frames(&batch, &buffers));
        self.unshuffle(&batch, &buffers);
        decoding
    }

    fn decode_literals(&mut self, batch: &Batch, buffers: &Buffers<'_>) -> Option<Marks> {
        if batch.huffman.is_empty() {
            return None;
        }
        let (streams, marks) = (self.rows(&batch.huffman), self.zeros((4 * MARK_WORDS * batch.huffman.len()) as u64));
        let launch = launch(0..batch.huffman.len(), self.lanes(Pass::Huffman), 0);
        self.run_pass(Pass::Huffman, launch, &[buffers.input, &streams, &buffers.tables, &buffers.literals, &marks], 1);
        Some(self.read_marks(&marks, MARK_WORDS, batch.huffman_chunks.clone()))
    }

    fn parse_sequences(&mut self, batch: &Batch, buffers: &Buffers<'_>) {
        let Buffers { input, blocks, tables, records, parsed, .. } = buffers;
        let zstd = launch(0..batch.first_lz4_block, self.lanes(Pass::ZstdSequences), 0);
        self.run_pass(Pass::ZstdSequences, zstd, &[*input, blocks, tables, records, parsed], 1);

        let lz4 = launch(batch.first_lz4_block..batch.blocks.len(), self.lanes(Pass::Lz4Sequences), self.steps(1));
        let lz4_rounds = rounds([batch.longest_lz4_stream / 3 + 1], lz4.steps);
        self.run_pass(Pass::Lz4Sequences, lz4, &[*input, blocks, records, parsed], lz4_rounds);
    }

    fn expand(&mut self, batch: &Batch, buffers: &Buffers<'_>) -> Marks {
        let Buffers { input, blocks, parsed, records, literals, progress, .. } = buffers;
        let streams = self.rows(&batch.streams.iter().map(|task| task.row).collect::<Vec<_>>());
        let (tile_bytes, steps) = (8 * self.lanes(Pass::Expand) as usize, self.steps(PASSES_PER_TILE));
        for (target, rows, tasks) in dispatches(&batch.streams) {
            // A block may have a part of a tile at either end.
            let most_steps = tasks
                .iter()
                .map(|task| task.bytes / tile_bytes + 2 * (task.row.end_block - task.row.first_block) as usize);
            let bindings = [*input, &streams, blocks, parsed, records, literals, buffers.target(target), progress];
            self.run_pass(Pass::Expand, launch(rows, 1, steps), &bindings, rounds(most_steps, steps));
        }
        self.read_marks(progress, PROGRESS_WORDS, batch.streams.iter().map(|task| task.chunk).collect())
    }

    fn check_frames(&mut self, batch: &Batch, buffers: &Buffers<'_>) -> Option<Marks> {
        if batch.checksums.is_empty() {
            return None;
        }
        let frames = self.rows(&batch.checksums.iter().map(|task| task.row).collect::<Vec<_>>());
        let digests = self.zeros((4 * DIGEST_WORDS * batch.checksums.len()) as u64);
        let lanes = self.lanes(Pass::Checksum);
        // A step has a pass for each stripe, one that ends that loop, and its own.
        let steps = self.steps(lanes / 4 + 2);
        for (target, rows, tasks) in dispatches(&batch.checksums) {
            let most_steps = tasks.iter().map(|task| task.bytes.div_ceil(8 * lanes as usize));
            let bindings = [&frames, &buffers.progress, buffers.target(target), &digests];
            self.run_pass(Pass::Checksum, launch(rows, 1, steps), &bindings, rounds(most_steps, steps));
        }
        Some(self.read_marks(&digests, DIGEST_WORDS, batch.checksums.iter().map(|task| task.chunk).collect()))
    }

    fn unshuffle(&mut self, batch: &Batch, buffers: &Buffers<'_>) {
        if batch.shuffles.is_empty() {
            return;
        }
        let chunks = self.rows(&batch.shuffles);
        let launch =
            Launch { groups: batch.shuffle_groups as u32, ..launch(0..batch.shuffles.len(), 1, SHUFFLE_STEPS) };
        self.run_pass(Pass::Unshuffle, launch, &[&chunks, &buffers.planes, buffers.output], 1);
    }

    fn lanes(&self, pass: Pass) -> u32 {
        pass.workgroup_size(&self.gpu.tuning)
    }

    /// The steps in one dispatch, if each takes so many loop passes.
    fn steps(&self, passes: u32) -> u32 {
        (self.gpu.tuning.decode_steps / passes).max(1)
    }

    /// No binding may be empty, so this and [`Self::rows`] give at least a word.
    fn stale(&mut self, bytes: usize) -> Window {
        self.borrow(Purpose::Storage, bytes.max(4) as u64)
    }

    fn rows<Row: Pod>(&mut self, rows: &[Row]) -> Window {
        if rows.is_empty() { self.stale(0) } else { self.table(Purpose::Storage, bytemuck::cast_slice(rows)) }
    }

    /// `buffers` are the kernel's bindings from 1 on.
    fn run_pass(&mut self, pass: Pass, launch: Launch, buffers: &[&Window], rounds: u64) {
        if launch.groups > 0 {
            let uniform = self.table(Purpose::Uniform, bytemuck::bytes_of(&launch));
            let mut bindings = vec![&uniform];
            bindings.extend_from_slice(buffers);
            self.launch(Kernel::Decode(pass), &bindings, launch.groups, rounds);
        }
    }

    fn read_marks(&mut self, rows: &Window, words: usize, chunks: Vec<usize>) -> Marks {
        Marks { read: self.read(&rows.buffer, rows.offset, (4 * words * chunks.len()) as u64), words, chunks }
    }
}

impl Decoding {
    /// For each chunk, whether every one of its streams and checksums reached the done mark.
    pub fn sound(&self, results: &Results) -> Vec<bool> {
        let mut sound = self.complete.clone();
        for Marks { read, words, chunks } in &self.marks {
            for (row, &chunk) in chunks.iter().enumerate() {
                sound[chunk] &= results.words(*read).get(row * words) == Some(&DONE);
            }
        }
        sound
    }
}
