//! Chunks that are stored nowhere, and are worked out when they are read.

use std::sync::Arc;

use rayon::prelude::*;

use super::{Description, Listed, OpenObject, StoredChunk};
use crate::buffer::Buffer;
use crate::codec::{Chain, Stages};
use crate::error::Result;
use crate::geometry::Region;
use crate::store::{Object, Span, Stamp};

struct WorkedOut<F> {
    stamp: Stamp,
    stored_size: u64,
    fill: F,
}

impl<F: Fn(&mut [u8]) -> Result<()> + Send + Sync> Object for WorkedOut<F> {
    fn stamp(&self) -> &Stamp {
        &self.stamp
    }

    fn stored_size(&self) -> Option<u64> {
        Some(self.stored_size)
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        if bytes.len() as u64 == self.stamp.size {
            return (self.fill)(bytes);
        }
        let mut whole = Buffer::default();
        (self.fill)(whole.reset(self.stamp.size as usize)?)?;
        bytes.copy_from_slice(&whole[offset as usize..][..bytes.len()]);
        Ok(())
    }
}

/// A chunk of `array`, all of whose decoded bytes `fill` writes from so many stored bytes.
///
/// It has codecs of its own, so no shortcut reads it bit by bit, which would work it out again each time.
pub(super) fn chunk(
    array: &Description,
    number: u64,
    stored_size: u64,
    fill: impl Fn(&mut [u8]) -> Result<()> + Send + Sync + 'static,
) -> StoredChunk {
    let stamp = Stamp::new(array.stored_bytes(number), None);
    let bare = Chain::in_c_order(array.data_type, array.shape().len(), false, Stages::default());
    let own_chain = Some(Arc::new(Chain { order: array.chain.order.clone(), ..bare }));
    StoredChunk { number, span: Span::whole(Arc::new(WorkedOut { stamp, stored_size, fill })), own_chain }
}

/// An object of that one chunk.
pub(super) fn alone(chunk: StoredChunk) -> OpenObject {
    OpenObject { stamp: Stamp::new(chunk.span.stored_len(), None), chunks: vec![chunk] }
}

/// The listing of an array in which every object may exist.
pub(super) fn list_all(within: &Region, visit: &(dyn Fn(Listed) -> Result<()> + Sync)) -> Result<()> {
    within.indices().par_bridge().try_for_each(|index| visit(Listed::new(index, None)))
}
