//! Cells that were worked out in memory, as a source of one chunk.

use std::sync::Arc;

use super::{Description, Listed, OpenObject, Source, StoredChunk};
use crate::codec::{Chain, Stages};
use crate::convention::Variable;
use crate::error::Result;
use crate::geometry::{ChunkGrid, Region};
use crate::store::{Access, Span, Stamp};

pub(crate) struct Held {
    description: Description,
    cells: Span,
}

impl Held {
    /// `cells` are little-endian and in C order, and mean what those of `model` do.
    pub fn like(model: &Description, shape: &[u64], cells: Vec<u8>) -> Result<Arc<dyn Source>> {
        let (data_type, edges) = (model.data_type, shape.iter().map(|&length| length.max(1)).collect::<Vec<_>>());
        let grid = ChunkGrid::regular(shape, &edges)?;
        let description = Description {
            variable: Variable { shape: shape.to_vec(), ..model.variable.clone() },
            data_type,
            numpy_type: model.numpy_type.clone(),
            fill: model.fill,
            chunks: grid.clone(),
            objects: grid,
            is_sharded: false,
            is_opened_whole: false,
            chain: Chain::in_c_order(data_type, shape.len(), false, Stages::default()),
            access: Access::LOCAL,
        };
        Ok(Arc::new(Self { description, cells: Span::in_memory(cells) }))
    }
}

impl Source for Held {
    fn description(&self) -> &Description {
        &self.description
    }

    fn list(&self, within: &Region, visit: &(dyn Fn(Listed) -> Result<()> + Sync)) -> Result<()> {
        within.indices().try_for_each(|index| visit(Listed { index, stamp: None }))
    }

    fn open(&self, _: &Listed) -> Result<Option<OpenObject>> {
        let chunk = StoredChunk { number: 0, span: self.cells.clone(), own_chain: None };
        Ok(Some(OpenObject { stamp: Stamp::new(self.cells.len(), None), chunks: vec![chunk] }))
    }

    fn key(&self, _: &[u64]) -> String {
        self.description.variable.path.clone()
    }

    fn require_same_encoding(&self) -> Result<()> {
        Ok(())
    }
}
