//! The chunks that a reduction reads, in an order that lets it finish some blocks before it begins others.

use itertools::Itertools;

use super::{Method, Reduction};
use crate::buffer::Lender;
use crate::engine::job::{Job, side_by_side};
use crate::engine::pipeline::BlankCells;
use crate::error::{Error, Result};
use crate::geometry::{Groups, Region};
use crate::limits;
use crate::source::{Buffers, Chunk, ChunkReader, Decoded, OpenShards, Part};

/// What is noted of a chunk and of the blocks that it reaches.
const INPUT_BYTES: u64 = 96;
/// What the planes of a cell usually take.
const USUAL_CELL_BYTES: u64 = 32;

#[derive(Clone, Copy)]
pub(super) struct Input {
    part: usize,
    chunk: u64,
}

struct ListedPart<'a> {
    part: &'a Part,
    reader: ChunkReader,
    blanks: BlankCells,
}

pub(super) struct Inputs<'a> {
    job: &'a Job<'a>,
    parts: Vec<ListedPart<'a>>,
    buffers: Lender<Buffers>,
    pub all: Vec<Input>,
}

impl<'a> Inputs<'a> {
    /// On the threads of the current pool.
    pub fn list(job: &'a Job<'a>, reduction: &'a Reduction) -> Result<Self> {
        let parts = reduction.parts.iter().filter(|part| !part.cut.is_empty()).collect_vec();
        let shards = OpenShards::for_workers(rayon::current_num_threads(), parts.iter().map(|part| &part.array));
        let absent = reduction.absent_value();
        let keeps_bits = reduction.levels.iter().any(|level| matches!(level.method, Method::First));
        let is_usual =
            |own| own == absent || (!keeps_bits && reduction.if_counted(own) == reduction.if_counted(absent));
        let listed = side_by_side(&parts, |&part| {
            let array = &part.array;
            let reader = ChunkReader::listed(array, &part.cut, &shards, &job.opener.stop)?;
            let chunks = if is_usual(array.absent_value()) {
                reader.stored_within(&part.cut)?
            } else {
                let touched = array.chunks.touching(&part.cut);
                limits::LISTED_CHUNKS.check(touched.cells())?;
                touched.indices().map(|index| array.chunks.number(&index)).collect()
            };
            job.hold(chunks.len() as u64 * INPUT_BYTES)?;
            Ok((ListedPart { part, reader, blanks: BlankCells::default() }, chunks))
        })?;

        let mut inputs = Self { job, parts: Vec::new(), buffers: Lender::default(), all: Vec::new() };
        for (listed, chunks) in listed {
            inputs.all.extend(chunks.into_iter().map(|chunk| Input { part: inputs.parts.len(), chunk }));
            inputs.parts.push(listed);
        }
        Ok(inputs)
    }

    /// Whether some cell of the whole is in none of them.
    pub fn leave_gaps_in(&self, shape: &[u64]) -> bool {
        let cells = self.all.iter().map(|&input| self.piece(input).cells()).fold(0, u64::saturating_add);
        cells < Region::whole(shape).cells()
    }

    /// The axes that stay come first, then those of small groups in a Z-order, and those of large groups last.
    ///
    /// A shard's chunks stay together if the planes that they reach fit `memory_bytes`.
    pub fn sort(&mut self, groups: &Groups, memory_bytes: u64) {
        let Some(first) = self.parts.first().map(|listed| &listed.part.array) else { return };
        let object = first.objects.longest_edges();
        let reached = object.iter().product::<u64>() / groups.most_from(&object).max(1);
        let unit = if reached.saturating_mul(USUAL_CELL_BYTES) <= memory_bytes {
            object
        } else {
            first.chunks.longest_edges()
        };

        let (kept, reduced): (Vec<usize>, Vec<usize>) = (0..unit.len()).partition(|&axis| groups.axes[axis].is_kept());
        let is_small = |&axis: &usize| groups.axes[axis].largest(groups.shape[axis]) <= 2 * unit[axis];
        let (small, large): (Vec<usize>, Vec<usize>) = reduced.into_iter().partition(is_small);
        let mut all = std::mem::take(&mut self.all);
        all.sort_by_cached_key(|&input| {
            let start = self.piece(input).start();
            let position = |axis: usize| start[axis] / unit[axis];
            let in_turn = |axes: &[usize]| {
                axes.iter().fold(0, |number, &axis| number * groups.shape[axis].div_ceil(unit[axis]) + position(axis))
            };
            (in_turn(&kept), interleaved(small.iter().map(|&axis| position(axis)).collect()), in_turn(&large))
        });
        self.all = all;
    }

    pub fn part(&self, input: Input) -> &'a Part {
        self.parts[input.part].part
    }

    /// The cells of the whole that it has.
    pub fn piece(&self, input: Input) -> Region {
        let part = self.part(input);
        part.to_whole(&part.array.chunks.region_of(input.chunk)).unwrap_or_else(|| part.window())
    }

    /// Hands its chunk to `work`, with its piece in that chunk's own array.
    pub fn open<R>(&self, input: Input, work: impl FnOnce(&mut Chunk<'_>, &Region) -> Result<R>) -> Result<R> {
        let ListedPart { part, reader, blanks } = &self.parts[input.part];
        self.buffers.lend(|buffers| {
            let mut chunk = reader.open(input.chunk, buffers).map_err(|error| self.blame(input, error))?;
            blanks.simplify(&mut chunk, &self.job.meter).map_err(|error| self.blame(input, error))?;
            work(&mut chunk, &part.to_source(&self.piece(input)))
        })
    }

    /// The cells of its piece, at their place in the whole.
    pub fn decode<'c>(&self, input: Input, chunk: &'c mut Chunk<'_>, own_piece: &Region) -> Result<Decoded<'c>> {
        let decoded = chunk.decode(std::slice::from_ref(own_piece), &self.job.meter);
        let decoded = decoded.map_err(|error| self.blame(input, error))?;
        Ok(Decoded { cells: decoded.window(own_piece), bytes: decoded.bytes, region: self.piece(input) })
    }

    pub fn blame(&self, input: Input, error: Error) -> Error {
        let part = self.part(input);
        let error = error.in_array(&part.array.variable.path);
        match &part.input {
            Some(name) if !error.ends_job() => error.in_input(name),
            _ => error,
        }
    }
}

/// Takes a bit from each position in turn, so that boxes of any size come together.
fn interleaved(positions: Vec<u64>) -> u128 {
    let Some(most_bits) = 128usize.checked_div(positions.len()) else { return 0 };
    let mut number = 0;
    for bit in (0..most_bits.min(40)).rev() {
        for position in &positions {
            number = number << 1 | u128::from(position >> bit & 1);
        }
    }
    number
}
