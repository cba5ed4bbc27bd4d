//! Memory on the device for decoded chunks: one allocation with a slot for each, so that one dispatch reaches them all.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Assignment, Pipeline, decodable_bytes};
use crate::error::Result;
use crate::geometry::{Region, Strided};
use crate::gpu::{DeviceBytes, Gpu, Place};
use crate::source::{Chunk, Description};

pub(crate) struct Shelf {
    pub gpu: Arc<Gpu>,
    /// The operation that fills a slot.
    filling: Arc<Place>,
    slot_cells: usize,
    free: Mutex<Vec<usize>>,
}

/// A slot with the cells of a chunk, or of a piece of it, in C order. It is free again when this is dropped.
pub(crate) struct Shelved {
    pub shelf: Arc<Shelf>,
    slot: usize,
    region: Region,
}

impl Shelf {
    /// With as many of `slots` as the device has room for. `None` if it has none.
    pub fn new(gpu: &Arc<Gpu>, array: &Description, mut slots: usize) -> Option<Self> {
        let cell_bytes = array.data_type.size();
        let slot_bytes = (array.chunk_bytes() as usize).next_multiple_of(16);
        while slots > 0 {
            if let Ok(target) = gpu.allocate(slots * slot_bytes) {
                return Some(Self {
                    gpu: gpu.clone(),
                    filling: Arc::new(Place { cell_bytes, target }),
                    slot_cells: slot_bytes / cell_bytes,
                    free: Mutex::new((0..slots).rev().collect()),
                });
            }
            slots /= 2;
        }
        None
    }

    pub fn memory(&self) -> &DeviceBytes {
        &self.filling.target
    }

    /// A free slot for the chunk with these cells.
    pub fn take(self: &Arc<Self>, region: &Region) -> Option<Shelved> {
        let slot = self.free.lock().pop()?;
        Some(Shelved { shelf: self.clone(), slot, region: region.clone() })
    }
}

impl Shelved {
    /// Where the cells of `piece`, which lies within the chunk, are in the shelf's memory.
    pub fn window(&self, piece: &Region) -> Strided {
        let cells = Strided::dense(&self.region.shape()).at(self.slot * self.shelf.slot_cells);
        cells.window(&piece.relative_to(&self.region.start()))
    }
}

impl<T: Send + 'static> Pipeline<'_, Place, T> {
    /// Whether the device takes the chunk. If so, the slot is filled once `tag` has been answered, and must live until then.
    pub fn shelve(&self, chunk: &mut Chunk<'_>, slot: &Shelved, tag: T) -> Result<bool> {
        let piece = slot.region.clone();
        let work = Assignment { operation: slot.shelf.filling.clone(), detail: slot.window(&piece), piece, tag };
        let decodable_bytes = decodable_bytes(chunk);
        match self.send(std::slice::from_mut(chunk), decodable_bytes, work) {
            Ok(declined) => Ok(declined.is_none()),
            Err(failed) => failed.answer.map(|()| false),
        }
    }
}

impl Drop for Shelved {
    fn drop(&mut self) {
        self.shelf.free.lock().push(self.slot);
    }
}
