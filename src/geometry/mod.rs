//! Regions, chunk grids, memory layouts and planning. No I/O.

mod atlas;
mod blocks;
mod grid;
mod groups;
mod overlaps;
mod plan;
mod region;
mod runs;
mod strided;
mod transfer;

pub(crate) use atlas::{Atlas, AtlasEntry};
pub use blocks::BlockLayout;
pub(crate) use blocks::Placement;
pub(crate) use grid::ChunkGrid;
pub use grid::Grid;
pub(crate) use groups::{Grouping, Groups};
pub(crate) use overlaps::Overlaps;
pub use plan::ShardFit;
pub(crate) use plan::{automatic_shard_request, cache_sized_block, chunk_shape_for, shard_shape_for};
pub use region::Region;
pub(crate) use region::{hull, ravel, unravel};
pub(crate) use runs::Runs;
pub(crate) use strided::{Offsets, Reorder, Strided, slabs};
pub(crate) use transfer::{CopyAxis, Transfer};
