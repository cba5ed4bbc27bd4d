//! Which chunks of a batch the device vouches for.

use super::batch::PlacedSum;
use super::rows::{DONE, Inflating};
use crate::gpu::commands::{Read, Results};
use crate::gpu::device::Gpu;

/// Recorded decoding, waiting for its done marks.
#[derive(Default)]
pub(in crate::gpu) struct Decoding {
    /// For each chunk, whether its plan gives all its bytes.
    pub(super) complete: Vec<bool>,
    pub(super) marks: Vec<Marks>,
    pub(super) sums: Option<(Read, Vec<PlacedSum>)>,
    /// Where each deflate stream ended, which tells how well its lanes worked together.
    pub(super) inflated: Option<Read>,
}

/// Rows of `words` each, which start with a phase, and the chunk of each.
pub(super) struct Marks {
    pub read: Read,
    pub words: usize,
    pub chunks: Vec<usize>,
}

impl Decoding {
    /// For each chunk, whether every one of its streams reached the done mark, and every checksum matches.
    pub fn sound(self, gpu: &Gpu, results: &Results) -> Vec<bool> {
        let mut sound = self.complete;
        for Marks { read, words, chunks } in self.marks {
            for (row, chunk) in chunks.into_iter().enumerate() {
                sound[chunk] &= results.words(read)[row * words] == DONE;
            }
        }
        if let Some((read, sums)) = self.sums {
            for (placed, &tallied) in sums.iter().zip(results.rows(read)) {
                sound[placed.chunk] &= placed.sum.matches(tallied);
            }
        }
        if let Some(read) = self.inflated {
            let mut account = gpu.account.lock();
            for stream in results.rows::<Inflating>(read) {
                account.deflate_chain += u64::from(stream.chain);
                account.deflate_symbols += u64::from(stream.symbols);
            }
        }
        sound
    }
}
