//! Recording the decode kernels for one batch, in their order.

use std::ops::Range;

use bytemuck::Pod;
use itertools::Itertools;

use super::batch::{Batch, Encoded, Marked, PlacedSum, Target};
use super::rows::{
    DIGEST_WORDS, Inflating, Launch, MARK_WORDS, PARSED_BYTES, PROGRESS_WORDS, RECORD_BYTES, SumRow, SymbolRow,
};
use super::verdict::{Decoding, Marks};
use crate::decode_plan::Tallied;
use crate::gpu::commands::{Commands, Read};
use crate::gpu::device::Purpose;
use crate::gpu::kernel::Kernel;
use crate::gpu::memory::Window;
use crate::gpu::pass::Pass;

/// The most loop passes that the expand kernel spends on a tile, where a driver counts them.
const PASSES_PER_TILE: u32 = 16;
/// The steps of an invocation that unshuffles, which share its search for the chunk.
const SHUFFLE_STEPS: u32 = 8;
/// The bytes that an invocation sums. Placing them in the whole costs about as much again.
const SUM_STEPS: u32 = 1024;
/// What a deflate stream may take, in loop passes. Blocks of a hundred bytes come near it, and usual ones take a hundredth.
const INFLATE_PASSES_PER_BYTE: usize = 16;
const INFLATE_PASSES: usize = 1 << 14;

impl Commands<'_> {
    /// Decodes `chunks` into `output`. Their [`super::Load`] must fit a batch.
    ///
    /// Only the chunks' own bytes are written. Those of a chunk that is not sound may be anything.
    pub(in crate::gpu) fn decode(&mut self, input: &Window, chunks: &[Encoded<'_>], output: &Window) -> Decoding {
        let complete = chunks.iter().map(|chunk| chunk.plan.is_complete()).collect();
        let mut decoding = Decoding { complete, ..Decoding::default() };
        let shuffle_lanes = Pass::Unshuffle.workgroup_size(&self.gpu.tuning);
        let batch = Batch::new(chunks, (16 * SHUFFLE_STEPS * shuffle_lanes) as usize);
        if batch.streams.is_empty() {
            return decoding;
        }
        let mut passes = Passes {
            planes: self.stale(batch.plane_bytes),
            tables: self.stale(4 * batch.table_words),
            blocks: self.rows(&batch.blocks),
            parsed: self.zeros((batch.blocks.len() * PARSED_BYTES) as u64),
            records: self.stale(batch.records * RECORD_BYTES),
            literals: self.stale(batch.literal_bytes),
            progress: self.zeros((4 * PROGRESS_WORDS * (batch.streams.len() + batch.checksums.len())) as u64),
            input,
            output,
            batch: &batch,
        };
        passes.parse_zstd(self);
        decoding.marks.extend(passes.decode_literals(self));
        passes.parse_lz4(self);
        decoding.inflated = passes.parse_deflate(self);
        decoding.marks.push(passes.expand(self));
        decoding.marks.extend(passes.check_frames(self));
        passes.unshuffle(self);
        decoding.sums = passes.sum(self).map(|read| (read, batch.sums));
        decoding
    }

    /// No binding may be empty, so this gives at least a word.
    fn stale(&mut self, bytes: usize) -> Window {
        self.borrow(Purpose::Storage, bytes.max(4) as u64)
    }

    pub(super) fn rows<Row: Pod>(&mut self, rows: &[Row]) -> Window {
        self.table(bytemuck::cast_slice(rows))
    }

    pub(super) fn lanes(&self, pass: Pass) -> u32 {
        pass.workgroup_size(&self.gpu.tuning)
    }

    /// The steps in one dispatch, if each takes so many loop passes.
    fn steps(&self, passes: u32) -> u32 {
        (self.gpu.tuning.decode_steps / passes).max(1)
    }

    /// Dispatches until the longest row has had `most_steps`. `buffers` are the kernel's bindings from 1 on.
    pub(super) fn run_pass(&mut self, pass: Pass, launch: Launch, buffers: &[&Window], most_steps: usize) {
        if launch.groups == 0 {
            return;
        }
        let rounds = most_steps.div_ceil(launch.steps as usize).max(1);
        let uniform = self.table(bytemuck::bytes_of(&launch));
        let bindings = [&[&uniform], buffers].concat();
        self.launch(Kernel::Decode(pass), &bindings, launch.groups, rounds as u64);
    }

    fn read_marks(&mut self, rows: &Window, words: usize, chunks: Vec<usize>) -> Marks {
        let read = self.read(&Window { bytes: (4 * words * chunks.len()) as u64, ..rows.clone() });
        Marks { read, words, chunks }
    }
}

/// A batch, and the bindings that several kernels share.
struct Passes<'a> {
    batch: &'a Batch,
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

/// The numbers of the rows that can share each dispatch.
fn dispatches<Row>(rows: &[Row], go_together: impl FnMut(&Row, &Row) -> bool) -> Vec<Range<usize>> {
    let mut ranges: Vec<Range<usize>> = Vec::new();
    for part in rows.chunk_by(go_together) {
        let start = ranges.last().map_or(0, |range| range.end);
        ranges.push(start..start + part.len());
    }
    ranges
}

fn in_one_wave<Row>(first: &Marked<Row>, second: &Marked<Row>) -> bool {
    first.target == second.target && first.wave == second.wave
}

fn launch(rows: &Range<usize>, rows_per_group: u32, steps: u32) -> Launch {
    let groups = (rows.len() as u32).div_ceil(rows_per_group);
    Launch { first: rows.start as u32, end: rows.end as u32, steps, groups }
}

impl Passes<'_> {
    fn buffer(&self, target: Target) -> &Window {
        match target {
            Target::Input => self.input,
            Target::Planes => &self.planes,
            Target::Output => self.output,
        }
    }

    fn parse_zstd(&mut self, commands: &mut Commands<'_>) {
        let Self { batch, input, blocks, tables, records, parsed, .. } = &*self;
        if batch.zstd_blocks.is_empty() {
            return;
        }
        let symbols = commands.rows(&SymbolRow::all());
        let building = launch(&batch.zstd_blocks, 1, 1);
        commands.run_pass(Pass::ZstdTables, building, &[input, blocks, &symbols, tables, parsed], 1);
        let parsing = launch(&batch.zstd_blocks, commands.lanes(Pass::ZstdSequences), 1);
        commands.run_pass(Pass::ZstdSequences, parsing, &[input, blocks, tables, records, parsed], 1);
    }

    fn decode_literals(&self, commands: &mut Commands<'_>) -> Option<Marks> {
        let Self { batch, input, tables, literals, .. } = self;
        if batch.huffman.is_empty() {
            return None;
        }
        let streams = commands.rows(&batch.huffman);
        let marks = commands.zeros((4 * MARK_WORDS * batch.huffman.len()) as u64);
        let launch = launch(&(0..batch.huffman.len()), commands.lanes(Pass::Huffman), 1);
        commands.run_pass(Pass::Huffman, launch, &[input, &streams, tables, literals, &marks], 1);
        Some(commands.read_marks(&marks, MARK_WORDS, batch.huffman_chunks.clone()))
    }

    fn parse_lz4(&self, commands: &mut Commands<'_>) {
        let Self { batch, input, blocks, records, parsed, .. } = self;
        let launch = launch(&batch.lz4_blocks, commands.lanes(Pass::Lz4Sequences), commands.steps(1));
        let most_steps = batch.longest_of(&batch.lz4_blocks) / 3 + 1;
        commands.run_pass(Pass::Lz4Sequences, launch, &[input, blocks, records, parsed], most_steps);
    }

    fn parse_deflate(&self, commands: &mut Commands<'_>) -> Option<Read> {
        let Self { batch, input, blocks, records, literals, parsed, .. } = self;
        if batch.deflate_blocks.is_empty() {
            return None;
        }
        let states = commands.zeros((batch.deflate_blocks.len() * size_of::<Inflating>()) as u64);
        let launch = launch(&batch.deflate_blocks, 1, commands.steps(1));
        let most_steps = INFLATE_PASSES + INFLATE_PASSES_PER_BYTE * batch.longest_of(&batch.deflate_blocks);
        commands.run_pass(Pass::Inflate, launch, &[input, blocks, records, literals, parsed, &states], most_steps);
        Some(commands.read(&states))
    }

    fn expand(&self, commands: &mut Commands<'_>) -> Marks {
        let Self { batch, input, blocks, parsed, records, literals, progress, .. } = self;
        let streams = commands.rows(&batch.streams.iter().map(|stream| stream.row).collect_vec());
        let tile_bytes = 8 * commands.lanes(Pass::Expand) as usize;
        for rows in dispatches(&batch.streams, in_one_wave) {
            let wave = &batch.streams[rows.clone()];
            let mut most_steps = 0;
            for stream in wave {
                // A block may have a part of a tile at either end.
                let blocks = (stream.row.end_block - stream.row.first_block) as usize;
                most_steps = most_steps.max(stream.bytes / tile_bytes + 2 * blocks);
            }
            let bindings = [input, &streams, blocks, parsed, records, literals, self.buffer(wave[0].target), progress];
            let launch = launch(&rows, 1, commands.steps(PASSES_PER_TILE));
            commands.run_pass(Pass::Expand, launch, &bindings, most_steps);
        }
        commands.read_marks(progress, PROGRESS_WORDS, batch.streams.iter().map(|stream| stream.chunk).collect())
    }

    fn check_frames(&self, commands: &mut Commands<'_>) -> Option<Marks> {
        let checksums = &self.batch.checksums;
        if checksums.is_empty() {
            return None;
        }
        let frames = commands.rows(&checksums.iter().map(|checksum| checksum.row).collect_vec());
        let digests = commands.zeros((4 * DIGEST_WORDS * checksums.len()) as u64);
        let lanes = commands.lanes(Pass::Checksum);
        // A step has a pass for each stripe, one that ends that loop, and its own.
        let steps = commands.steps(lanes / 4 + 2);
        for rows in dispatches(checksums, in_one_wave) {
            let own = &checksums[rows.clone()];
            let longest = own.iter().map(|checksum| checksum.bytes).max().unwrap_or(0);
            let bindings = [&frames, &self.progress, self.buffer(own[0].target), &digests];
            commands.run_pass(Pass::Checksum, launch(&rows, 1, steps), &bindings, longest.div_ceil(8 * lanes as usize));
        }
        Some(commands.read_marks(&digests, DIGEST_WORDS, checksums.iter().map(|checksum| checksum.chunk).collect()))
    }

    fn unshuffle(&self, commands: &mut Commands<'_>) {
        let Batch { shuffles, shuffle_groups, .. } = self.batch;
        if shuffles.is_empty() {
            return;
        }
        let chunks = commands.rows(shuffles);
        let launch = Launch { groups: *shuffle_groups as u32, ..launch(&(0..shuffles.len()), 1, SHUFFLE_STEPS) };
        commands.run_pass(Pass::Unshuffle, launch, &[&chunks, &self.planes, self.output], 1);
    }

    fn sum(&self, commands: &mut Commands<'_>) -> Option<Read> {
        let sums = &self.batch.sums;
        if sums.is_empty() {
            return None;
        }
        let group_bytes = SUM_STEPS * commands.lanes(Pass::Sums);
        let mut rows = Vec::new();
        let mut launches = Vec::new();
        for numbers in dispatches(sums, |first, second| first.target == second.target) {
            let mut groups = 0;
            for PlacedSum { sum, start, .. } in &sums[numbers.clone()] {
                let bytes = sum.range.len() as u32;
                rows.push(SumRow { first_group: groups, start: *start as u32, bytes, constant: sum.kind.constant() });
                groups += bytes.div_ceil(group_bytes);
            }
            launches.push(Launch { groups, ..launch(&numbers, 1, SUM_STEPS) });
        }
        let rows = commands.rows(&rows);
        let tallies = commands.zeros((sums.len() * size_of::<Tallied>()) as u64);
        for launch in launches {
            let summed = self.buffer(sums[launch.first as usize].target);
            commands.run_pass(Pass::Sums, launch, &[summed, &rows, &tallies], 1);
        }
        Some(commands.read(&tallies))
    }
}
