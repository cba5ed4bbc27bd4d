//! A compressed chunk described so that a backend can decode it without knowing its container.

use std::ops::Range;

/// One LZ4 block. It is stored plain if both ranges have the same length.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Stream {
    pub encoded: Range<usize>,
    pub decoded: Range<usize>,
}

/// Streams that together give `decoded_bytes`, in blocks that are each byte-shuffled alone.
#[derive(Clone, Debug)]
pub(crate) struct Lz4Layout {
    /// In the order of their decoded bytes. None crosses a block.
    pub streams: Vec<Stream>,
    pub decoded_bytes: usize,
    pub block_bytes: usize,
    /// The width of the shuffle, 1 for none.
    pub shuffle: usize,
}

impl Lz4Layout {
    pub fn blocks(&self) -> impl Iterator<Item = Range<usize>> {
        blocks(self.decoded_bytes, self.block_bytes)
    }
}

/// The bytes of each block. The last may be short.
pub(crate) fn blocks(bytes: usize, block_bytes: usize) -> impl Iterator<Item = Range<usize>> {
    (0..bytes).step_by(block_bytes).map(move |start| start..bytes.min(start + block_bytes))
}
