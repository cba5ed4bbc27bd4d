//! A numeric array of a file, as operations read it.

use std::sync::Arc;

use rayon::prelude::*;

use super::{Array, Cells, File, Layout, Numbers};
use crate::codec::{Chain, Stages};
use crate::convention::not_numeric;
use crate::error::{Error, Result, bail};
use crate::geometry::Region;
use crate::shared::Shared;
use crate::source::{Description, Listed, OpenObject, Source, StoredChunk};
use crate::store::{Span, Stamp};

pub(super) struct FileArray {
    description: Shared<Description>,
    file: Arc<File>,
    layout: Arc<Layout>,
}

impl FileArray {
    pub fn open(file: &Arc<File>, array: &Array) -> Result<Self> {
        let Cells::Numbers(numbers) = array.cells else {
            bail!(Unsupported, "{}", not_numeric(&array.cells.type_name()))
        };
        let layout = array.layout.clone().map_err(|error| *error)?;
        let Numbers { data_type, big_endian } = numbers;
        let is_wide = data_type.size() > 1;
        let description = Description {
            variable: array.variable.clone(),
            data_type,
            numpy_type: format!("{}{}", if is_wide { '<' } else { '|' }, data_type.numpy_code()),
            fill: Some(layout.fill.as_deref().map_or(0, |fill| numbers.bits(fill))),
            chunks: layout.grid.clone(),
            objects: layout.grid.clone(),
            is_sharded: false,
            is_opened_whole: false,
            chain: Chain::in_c_order(data_type, layout.extent.len(), big_endian && is_wide, layout.stages(0)),
            input_bytes: 0,
            access: file.chunk_access(),
        };
        Ok(Self { description: description.shared_in(&file.pool), file: file.clone(), layout })
    }

    fn blame_index(&self, error: Error) -> Error {
        self.file.blame(error).in_array(&self.description.variable.path)
    }

    fn chain_with(&self, stages: Stages) -> Arc<Chain> {
        Arc::new(Chain { stages, ..self.description.chain.clone() })
    }
}

impl Source for FileArray {
    fn description(&self) -> &Description {
        &self.description
    }

    fn list(&self, within: &Region, visit: &(dyn Fn(Listed) -> Result<()> + Sync)) -> Result<()> {
        let stored = self.layout.stored(within).map_err(|error| self.blame_index(error))?;
        stored.par_bridge().try_for_each(|(index, size)| visit(Listed::new(index, Some(Stamp::new(size, None)))))
    }

    fn open(&self, Listed { index, .. }: &Listed) -> Result<Option<OpenObject>> {
        let layout = &self.layout;
        let number = layout.grid.number(index);
        let Some((span, skipped)) = layout.find(index).map_err(|error| self.blame_index(error))? else {
            let Some(cells) = layout.hole(index)? else { return Ok(None) };
            let own_chain = Some(self.chain_with(Stages::default()));
            let chunks = vec![StoredChunk { number, span: Span::in_memory(cells), own_chain }];
            return Ok(Some(OpenObject { stamp: Stamp::new(0, None), chunks }));
        };
        let stamp = Stamp::new(span.len(), None);
        let (span, own_chain) = if layout.passes_extent(index) {
            let cells = layout.unfiltered(index, &span, skipped).map_err(|error| error.at(self.key(index)))?;
            (Span::in_memory(cells), Some(self.chain_with(Stages::default())))
        } else {
            (span, (skipped != 0).then(|| self.chain_with(layout.stages(skipped))))
        };
        Ok(Some(OpenObject { stamp, chunks: vec![StoredChunk { number, span, own_chain }] }))
    }

    fn key(&self, object: &[u64]) -> String {
        format!("chunk {object:?} of {} in {}", self.description.variable.path, self.file.shown)
    }

    fn require_same_encoding(&self, _: &[Region]) -> Result<()> {
        // Each read of a remote file has checked its version already.
        if self.file.opened.access.is_local { self.file.require_unchanged() } else { Ok(()) }
    }
}
