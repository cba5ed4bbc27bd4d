//! Comparing one box of two arrays at a time.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::element::{Difference, Sameness};
use crate::engine::pipeline::{Answered, Assignment, Pipeline};
use crate::error::Result;
use crate::geometry::Region;
use crate::gpu::Compare;
use crate::source::{Chunk, ChunkReader};

/// A tag is where its box starts.
pub(super) type Comparisons<'a> = Pipeline<'a, Compare, Vec<u64>>;

/// What the threads that compare one pair of arrays share.
pub(super) struct Comparison<'a> {
    pub pipeline: Comparisons<'a>,
    pub readers: [ChunkReader; 2],
    operation: Arc<Compare>,
    /// Whether equal stored bytes settle a chunk. With a tolerance they do not, since its valid cells are counted.
    decodes_alike: bool,
    difference: Mutex<Difference>,
}

impl<'a> Comparison<'a> {
    pub fn new(pipeline: Comparisons<'a>, readers: [ChunkReader; 2], sameness: &Sameness) -> Result<Self> {
        let [first, second] = readers.each_ref().map(|reader| &reader.array);
        let are_stored_alike = first.chunks.lines_up_with(&second.chunks) && first.chain.decodes_like(&second.chain);
        Ok(Self {
            pipeline,
            operation: Arc::new(Compare::new(sameness)?),
            decodes_alike: are_stored_alike
                && matches!(sameness, Sameness::Bits(equality) if equality.one_sided.is_empty()),
            readers,
            difference: Mutex::default(),
        })
    }

    /// Holds a box of the first array to the chunk of the second that has it, now or on the device.
    pub fn compare(&self, first: Chunk<'_>, second: u64, piece: Region) -> Result<()> {
        let answered = self.pipeline.buffers.lend(|buffers| {
            let mut inputs = [first, self.readers[1].open(second, buffers)?];
            if self.have_the_same_bytes(&mut inputs)? {
                return Ok::<_, crate::Error>(None);
            }
            let work = Assignment { operation: self.operation.clone(), detail: (), tag: piece.start(), piece };
            Ok(self.pipeline.run(&mut inputs, work))
        })?;
        self.take_in(answered)?;
        self.take_in(self.pipeline.collect()?)
    }

    /// Waits for the device.
    pub fn finish(self) -> Result<Difference> {
        self.take_in(self.pipeline.finish()?)?;
        Ok(self.difference.into_inner())
    }

    /// Whether two chunks are known to be the same without decoding them.
    fn have_the_same_bytes(&self, inputs: &mut [Chunk<'_>; 2]) -> Result<bool> {
        let [Chunk::Encoded(ours), Chunk::Encoded(theirs)] = inputs else { return Ok(false) };
        let use_the_arrays_codecs = ours.has_the_arrays_codecs() && theirs.has_the_arrays_codecs();
        let may_have = self.decodes_alike && use_the_arrays_codecs && ours.bytes.len() == theirs.bytes.len();
        Ok(may_have && ours.fetch()? == theirs.fetch()?)
    }

    fn take_in(&self, answers: impl IntoIterator<Item = Answered<Compare, Vec<u64>>>) -> Result<()> {
        for Answered { tag: origin, answer } in answers {
            self.difference.lock().merge(answer?, &origin);
        }
        Ok(())
    }
}
