//! The host's side of `shaders/lz4.wgsl` and `shaders/unshuffle.wgsl`.

use bytemuck::{Pod, Zeroable};

use super::commands::{Read, Results};
use super::kernel::Kernel;
use super::memory::Window;
use super::table::{Job, Piece, Tables};
use super::{Commands, Memory};
use crate::element::Lz4Layout;

const DONE: u32 = 6;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct State {
    phase: u32,
    progress: [u32; 6],
}

/// A chunk to decode, from byte `from` of the input to byte `to` of the output, which is a multiple of 4.
pub(super) struct Encoded<'a> {
    pub layout: &'a Lz4Layout,
    pub from: usize,
    pub to: usize,
}

/// Recorded decoding, waiting for the state of its streams.
pub(super) struct Decoding {
    /// The states of each dispatch, and the chunk of each of its streams.
    states: Vec<(Read, Vec<usize>)>,
    chunks: usize,
}

impl Commands<'_> {
    /// Decodes `chunks` into the start of `output`, which is one window.
    pub(super) fn decode(&mut self, input: &Window, chunks: &[Encoded<'_>], output: &Memory) -> Decoding {
        let (mut streams, mut blocks) = (Tables::new(self), Tables::new(self));
        for (number, Encoded { layout, from, to }) in chunks.iter().enumerate() {
            for stream in &layout.streams {
                let piece = Piece {
                    shape: [1; 4],
                    input_strides: [stream.encoded.len() as u32, 0, 0, 0],
                    input: (from + stream.encoded.start) as u32,
                    output: (to + stream.decoded.start) as u32,
                    row_cells: stream.decoded.len() as u32,
                    ..Piece::default()
                };
                streams.push((0, 0), piece, number);
            }
            for block in layout.blocks() {
                let piece = Piece {
                    shape: [1, 1, 1, block.len().div_ceil(4) as u32],
                    input_strides: [layout.shuffle as u32, (block.len() / layout.shuffle) as u32, 0, 0],
                    input: (to + block.start) as u32,
                    ..Piece::default()
                };
                blocks.push((0, 0), piece, ());
            }
        }

        let cells = &output.windows[0];
        let planes = self.zeros(cells.bytes);
        let (steps, lanes) = (self.gpu.tuning.lz4_steps, self.gpu.tuning.lanes_per_stream);
        let mut states = Vec::new();
        for (_, table, mut job) in streams.finish(Job::zeroed()) {
            // A step consumes an encoded byte, or fills all lanes but the first.
            let most_steps =
                |piece: &Piece| u64::from(piece.input_strides[0]) + u64::from(piece.row_cells / (4 * lanes - 3)) + 2;
            let rounds = table.pieces.iter().map(most_steps).max().unwrap_or(0).div_ceil(steps.into());
            job.passes = steps;
            let buffer = self.zeros((table.pieces.len() * size_of::<State>()) as u64);
            self.dispatch(Kernel::Lz4, &job, &table.pieces, &[input, &planes, &buffer], rounds);
            states.push((self.read(&buffer.buffer, 0, buffer.bytes), table.notes));
        }
        for (_, table, job) in blocks.finish(Job::zeroed()) {
            self.dispatch(Kernel::Unshuffle, &job, &table.pieces, &[&planes, cells], 1);
        }
        Decoding { states, chunks: chunks.len() }
    }
}

impl Decoding {
    /// For each chunk, whether every one of its streams reached the done mark.
    pub fn sound(&self, results: &Results) -> Vec<bool> {
        let mut sound = vec![true; self.chunks];
        for (read, chunks) in &self.states {
            for (state, &chunk) in bytemuck::cast_slice::<_, State>(results.words(*read)).iter().zip(chunks) {
                sound[chunk] &= state.phase == DONE;
            }
        }
        sound
    }
}
