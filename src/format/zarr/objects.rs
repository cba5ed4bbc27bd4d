//! The stored objects of an array, whose cells need not be understood.

use std::sync::Arc;

use super::array::{every_index, parse_grid};
use super::convert::v3_keys;
use super::keys::Keys;
use super::{METADATA_FILES, Node, ZarrFormat};
use crate::element::DataType;
use crate::error::Result;
use crate::geometry::{ChunkGrid, Region};
use crate::json;
use crate::store::{ChunkKeys, Stamp, Store, Walk, is_own_file, join};

pub(crate) struct Objects {
    pub store: Arc<dyn Store>,
    pub(super) node: Arc<Node>,
}

impl Objects {
    /// Whether equal objects under equal keys would mean equal cells.
    pub fn are_laid_out_like(&self, other: &Self) -> bool {
        self.node.layout() == other.node.layout()
    }

    /// `None` unless the cells are numbers.
    pub fn data_type(&self) -> Option<DataType> {
        self.node.data_type()
    }

    /// Visits each one's key, with its stamp if the listing has it.
    pub fn list(&self, visit: &(dyn Fn(&str, Option<Stamp>) -> Result<()> + Sync)) -> Result<()> {
        let Self { store, node } = self;
        if store.access().lists {
            let visit = |name: &str, stamp| {
                let is_object = !METADATA_FILES.contains(&name) && !is_own_file(name);
                if is_object { visit(&join(&node.path, name), stamp) } else { Ok(()) }
            };
            return store.walk(&node.path, &Walk { enters: &|_| true, visit: &visit });
        }
        let (grid, keys) = self.node.grid_and_keys()?;
        every_index(&Region::whole(grid.counts()), &|index| visit(&join(&node.path, &keys.key(&index)), None))
    }

    /// An object's key below its array.
    pub fn name_of<'a>(&self, key: &'a str) -> &'a str {
        key[self.node.path.len()..].trim_start_matches('/')
    }

    /// The same as v3 spells it by default, or `None` for a stray file.
    pub fn standard_name(&self, key: &str) -> Result<Option<String>> {
        let (grid, keys) = self.node.grid_and_keys()?;
        Ok(keys.index(self.name_of(key), &grid)?.map(|index| Keys::STANDARD.key(&index)))
    }
}

impl Node {
    /// The keys that an array's objects may have. `None` if it can have none, or they are not understood.
    pub fn chunk_keys(&self) -> Option<ChunkKeys> {
        let (grid, keys) = self.grid_and_keys().ok()?;
        let last: Option<Vec<u64>> = grid.counts().iter().map(|count| count.checked_sub(1)).collect();
        Some(ChunkKeys { last: keys.key(&last?) })
    }

    fn grid_and_keys(&self) -> Result<(ChunkGrid, Keys)> {
        let document = if self.format == ZarrFormat::V2 { &v3_keys(&self.document) } else { &self.document };
        let grid = parse_grid(&document["chunk_grid"])?.over(&json::lengths(&document["shape"], "shape")?)?;
        Ok((grid, Keys::parse(&document["chunk_key_encoding"])?))
    }
}
