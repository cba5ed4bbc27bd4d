//! Every limit on input. Each is checked before anything of that size is allocated.

use crate::error::{Result, bail, error};

/// The most of something that chunkscan accepts.
pub(crate) struct Limit {
    pub max: u64,
    unit: &'static str,
}

pub(crate) const RANK: Limit = Limit { max: 32, unit: "axes" };
pub(crate) const CELLS: Limit = Limit { max: i64::MAX as u64, unit: "cells in an array" };
pub(crate) const CHUNK_BYTES: Limit = Limit { max: 8 << 30, unit: "decoded bytes in a chunk" };
pub(crate) const MARKERS: Limit = Limit { max: 32, unit: "missing values" };
pub(crate) const SHARD_ENTRIES: Limit = Limit { max: 1 << 24, unit: "chunks in a shard" };
pub(crate) const SHARD_NESTING: Limit = Limit { max: 8, unit: "levels of shards" };
pub(crate) const COMPRESSED_SHARD_BYTES: Limit = Limit { max: 2 << 30, unit: "bytes in a shard compressed as a whole" };
pub(crate) const METADATA_BYTES: Limit = Limit { max: 256 << 20, unit: "bytes of metadata" };
pub(crate) const METADATA_NESTING: Limit = Limit { max: 100, unit: "levels of nesting in metadata" };
pub(crate) const FOLDER_NESTING: Limit = Limit { max: 100, unit: "levels of folders" };
pub(crate) const UNLISTED_OBJECTS: Limit =
    Limit { max: 1_000_000, unit: "keys to ask for in a store that cannot be listed" };
pub(crate) const WRITTEN_CHUNKS: Limit = Limit { max: 1 << 32, unit: "chunks to write when none is left out" };
pub(crate) const PATCHES: Limit = Limit { max: 1 << 26, unit: "patches in a grid or a batch" };
pub(crate) const BATCH_BYTES: Limit = Limit { max: 1 << 36, unit: "bytes in a batch of patches" };
pub(crate) const MEMORY_BYTES: Limit = Limit { max: 1 << 40, unit: "bytes in one buffer" };
pub(crate) const BROADCAST_BYTES: Limit = Limit { max: 1 << 40, unit: "bytes in a broadcast view" };
pub(crate) const BROADCAST_CHUNKS: Limit = Limit { max: 1 << 28, unit: "chunks in a broadcast view" };
pub(crate) const LISTED_CHUNKS: Limit = Limit { max: 1 << 26, unit: "chunks to list in memory" };
pub(crate) const STEPS: Limit = Limit { max: 1 << 26, unit: "steps to tell one by one" };
pub(crate) const MANIFEST_BYTES: Limit = Limit { max: 2 << 30, unit: "bytes in a manifest" };
pub(crate) const HISTOGRAM_BINS: Limit = Limit { max: 1 << 16, unit: "bins in a histogram" };
pub(crate) const QUANTILE_LEVELS: Limit = Limit { max: 1001, unit: "levels of quantiles" };
pub(crate) const COORDINATE_VALUES: Limit = Limit { max: 1 << 27, unit: "values in a coordinate" };
pub(crate) const MADE_STEPS: Limit = Limit { max: 1 << 24, unit: "steps that a grid adds to those of the inputs" };
pub(crate) const TEXT_BYTES_AT_ONCE: Limit = Limit { max: 1 << 30, unit: "bytes in a chunk of text or records" };
pub(crate) const TEXT_CELLS_AT_ONCE: Limit = Limit { max: 1 << 26, unit: "cells in a chunk of text or records" };
pub(crate) const TEXT_CELLS: Limit = Limit { max: 1 << 30, unit: "cells of text or records to cut, join or compare" };
pub(crate) const RESTATED_CELLS: Limit = Limit { max: 1 << 32, unit: "times in one input to put in other units" };
pub(crate) const TEXT_BYTES: Limit = Limit { max: 256 << 20, unit: "bytes in a text variable" };
pub(crate) const ATTRIBUTE_VALUES: Limit = Limit { max: 1 << 22, unit: "values, times axes, in an HDF5 attribute" };
pub(crate) const HDF5_READ_BYTES: Limit = Limit { max: 2 << 30, unit: "bytes of HDF5 metadata or of one chunk index" };
pub(crate) const NETCDF3_HEADER_BYTES: Limit = Limit { max: 16 << 20, unit: "bytes in a netCDF-3 header" };
pub(crate) const ZIP_DIRECTORY_BYTES: Limit = Limit { max: 1 << 30, unit: "bytes in a zip file's directory" };
pub(crate) const INFLATED_BYTES: Limit = Limit { max: 2 << 30, unit: "bytes in a deflated zip entry" };
pub(crate) const B2ND_RANK: Limit = Limit { max: 15, unit: "axes in a .b2nd file" };
pub(crate) const B2ND_CHUNK_BYTES: Limit =
    Limit { max: i32::MAX as u64 - 32, unit: "bytes (2 GiB) in an extended chunk of a .b2nd file" };
pub(crate) const B2ND_BLOCK_BYTES: Limit = Limit { max: 536_866_816, unit: "bytes in a block of a .b2nd file" };
pub(crate) const B2ND_CHUNKS: Limit = Limit { max: 1 << 24, unit: "chunks in a .b2nd file" };

/// Refuses a job that cannot fit, and says what would do.
pub(crate) fn require_memory(max_mem: u64, least: u64) -> Result<()> {
    if max_mem >= least {
        return Ok(());
    }
    let rounded = if least < 4 << 20 {
        format!("{}KiB", least.div_ceil(1 << 10))
    } else {
        format!("{}MiB", least.div_ceil(1 << 20))
    };
    let error = error!(Limit, "the memory limit of {max_mem} bytes is too small for one chunk");
    Err(error.suggest("max_mem", Some(&rounded), format_args!("({least} bytes) is the least that would do")))
}

impl Limit {
    pub fn check(&self, amount: u64) -> Result<u64> {
        if amount > self.max {
            bail!(Limit, "{amount} is past the limit of {} {}", self.max, self.unit);
        }
        Ok(amount)
    }

    /// Checks a product that may not fit in any integer.
    pub fn check_product(&self, factors: impl IntoIterator<Item = u64>) -> Result<u64> {
        match factors.into_iter().try_fold(1, u64::checked_mul) {
            Some(product) => self.check(product),
            None => bail!(Limit, "more than 2^64 is past the limit of {} {}", self.max, self.unit),
        }
    }
}
