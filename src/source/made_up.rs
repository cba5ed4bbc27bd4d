//! Arrays that no input holds: the steps that are missing, and times that come from elsewhere.

use std::sync::Arc;

use super::{Description, Listed, OpenObject, Source, worked_out};
use crate::element::Bits;
use crate::error::Result;
use crate::geometry::{ChunkGrid, Region};

pub(crate) struct MadeUp {
    description: Description,
    /// Those of its one chunk. Without them every chunk is absent.
    bytes: Option<Arc<[u8]>>,
}

impl MadeUp {
    /// Without a stored chunk.
    pub fn absent(description: Description) -> Arc<dyn Source> {
        Arc::new(Self { description, bytes: None })
    }

    /// With the type and the meaning of `model`, and nothing but `cell` in it.
    pub fn constant(model: &Description, shape: &[u64], cell: Bits) -> Result<Arc<dyn Source>> {
        let chunks = ChunkGrid::regular(shape, &model.chunks.longest_edges())?;
        Ok(Arc::new(Self { description: like(model, Some(cell), chunks), bytes: None }))
    }

    /// With the type and the meaning of `model`, and these cells in C order. There is at least one.
    pub fn listing(model: &Description, shape: &[u64], cells: &[Bits]) -> Result<Arc<dyn Source>> {
        let description = like(model, model.fill, ChunkGrid::regular(shape, shape)?);
        let bytes = cells.iter().flat_map(|&cell| model.data_type.bytes_of(cell)).collect();
        Ok(Arc::new(Self { description, bytes: Some(bytes) }))
    }
}

fn like(model: &Description, fill: Option<Bits>, chunks: ChunkGrid) -> Description {
    let plain = Description::plain(model.variable.clone(), model.data_type, fill, chunks);
    Description { numpy_type: model.numpy_type.clone(), ..plain }
}

impl Source for MadeUp {
    fn description(&self) -> &Description {
        &self.description
    }

    fn list(&self, within: &Region, visit: &(dyn Fn(Listed) -> Result<()> + Sync)) -> Result<()> {
        if self.bytes.is_some() { worked_out::list_all(within, visit) } else { Ok(()) }
    }

    fn open(&self, _: &Listed) -> Result<Option<OpenObject>> {
        let Some(bytes) = self.bytes.clone() else { return Ok(None) };
        let chunk = worked_out::chunk(&self.description, 0, 0, move |target| {
            target.copy_from_slice(&bytes);
            Ok(())
        });
        Ok(Some(worked_out::alone(chunk)))
    }

    fn key(&self, _: &[u64]) -> String {
        self.description.variable.path.clone()
    }

    fn has_checksum(&self) -> bool {
        // Nothing of it is stored, so no bit can flip.
        true
    }

    fn require_same_encoding(&self, _: &[Region]) -> Result<()> {
        Ok(())
    }
}
