//! What a scan found.

use std::str::FromStr;
use std::sync::Arc;

use itertools::{Either, Itertools};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::profile::Profile;
use super::statistics::{Histogram, Quantiles};
use super::tally::Stored;
use crate::element::{DataType, Depth, Scalar};
use crate::error::{Error, Result, bail};
use crate::geometry::{Region, unravel};
use crate::ops::CoordinateRange;
use crate::ops::{Kept, Run, Skipped};

/// The result of a scan. It serialises to the JSON of `chunkscan scan --json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ScanReport {
    /// The arrays that were read, in the order of their paths. A scan of one array has exactly one.
    pub arrays: Vec<ArrayReport>,
    /// The arrays whose type is not numeric.
    pub skipped: Vec<Skipped>,
    /// One for each array that could not be read. Nothing is known of those.
    pub errors: Vec<Error>,
    /// The backend, the warnings and the cost.
    #[serde(flatten)]
    pub run: Run,
}

impl ScanReport {
    /// With the public lists of each profile, which take three times the memory that the command and Python need.
    pub(super) fn spelled_out(mut self) -> Self {
        for profile in self.arrays.iter_mut().filter_map(|array| array.profile.as_mut()) {
            profile.spell_out();
        }
        self
    }

    /// Fails if `listed` would be too long to hold in memory.
    pub(crate) fn require_listable(&self) -> Result<()> {
        let listed = self.arrays.iter().map(|array| match array.list {
            None => 0,
            Some(ChunkSet::Empty) => array.empty,
            Some(ChunkSet::Data) => array.chunks - array.empty,
            Some(ChunkSet::Prunable) => array.prunable,
            Some(ChunkSet::Absent) => array.chunks - array.stored,
            Some(ChunkSet::Stored) => array.stored,
        });
        crate::limits::LISTED_CHUNKS.check(listed.fold(0, u64::saturating_add)).map(drop)
    }
}

/// A kind of chunk to list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ChunkSet {
    /// Chunks with no valid cell, stored or absent.
    Empty,
    /// Chunks with a valid cell.
    Data,
    /// Stored, empty chunks in which every cell has the fill value's bits.
    Prunable,
    /// Chunks that the store does not hold.
    Absent,
    /// Chunks that it holds.
    Stored,
}

impl FromStr for ChunkSet {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "empty" => Ok(Self::Empty),
            "data" => Ok(Self::Data),
            "prunable" => Ok(Self::Prunable),
            "absent" => Ok(Self::Absent),
            "stored" => Ok(Self::Stored),
            _ => bail!(InvalidArgument, "expected absent, stored, empty, data or prunable"),
        }
    }
}

/// What a scan found in one array.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ArrayReport {
    /// Its path in the store. It is empty when the store is the array, and for an array in memory.
    pub path: String,
    /// Its length on each axis.
    pub shape: Vec<u64>,
    /// With a selection, the cells that were judged. The counts are then of the chunks that overlap it.
    pub region: Option<Region>,
    /// The shape of its chunks: the longest edges, if they are irregular.
    pub chunk_shape: Vec<u64>,
    /// The shape of its outermost shards, if it has any.
    pub shard_shape: Option<Vec<u64>>,
    /// The type of its cells.
    pub data_type: DataType,
    /// The names of its codecs, as in `shuffle+zlib`. The wording may change.
    pub codec: String,
    /// The name of each axis, where it names them.
    pub dimension_names: Option<Vec<Option<String>>>,
    /// Whether it is 1-D and named after its dimension.
    pub is_coordinate: bool,
    /// The values that the rule took as missing.
    pub missing: Vec<Scalar>,
    /// The fill value, if it is a zero that nothing declares missing. Such cells are valid, but they are no data.
    pub background: Option<Scalar>,
    /// The chunks in its grid.
    pub chunks: u64,
    /// The chunks that the store holds. In memory, all are.
    pub stored: u64,
    /// The chunks with no data, stored or absent.
    pub empty: u64,
    /// The chunks that a prune would remove.
    pub prunable: u64,
    /// Their encoded size.
    pub prunable_bytes: u64,
    /// The files or keys that hold its chunks.
    pub objects: u64,
    /// Those that a prune would remove whole.
    pub prunable_objects: u64,
    /// The size of all its objects.
    pub stored_bytes: u64,
    /// How much was asked for, and so which of the fields below mean anything.
    pub depth: Depth,
    /// The smallest region that holds all its data, or `None` if it has none.
    pub domain: Option<Region>,
    /// The domain in coordinate values, for the axes that have a coordinate array in the same group.
    pub domain_coordinates: Vec<CoordinateRange>,
    /// The number of valid cells.
    pub valid: Option<u64>,
    /// The least valid value, as stored, with -0.0 below 0.0. Complex numbers have none.
    pub min: Option<Scalar>,
    /// The greatest valid value.
    pub max: Option<Scalar>,
    /// The least valid value in physical units, if `scale_factor` or `add_offset` packs the array.
    pub unpacked_min: Option<Scalar>,
    /// Likewise the greatest.
    pub unpacked_max: Option<Scalar>,
    /// If it was asked for, the mean of the finite valid cells in physical units. Complex numbers and times have none.
    pub mean: Option<f64>,
    /// Likewise the standard deviation of the population.
    pub std: Option<f64>,
    /// With the mean, the number of valid cells that are infinite, and so in no statistic.
    pub infinite: Option<u64>,
    /// If it was asked for and the array has a finite valid cell.
    pub histogram: Option<Histogram>,
    /// Likewise.
    pub quantiles: Option<Quantiles>,
    pub(super) lists_histogram: bool,
    pub(super) lists_quantiles: bool,
    /// What lies along the dimension of [`super::ScanOptions::by`](super::ScanOptions#structfield.by), if the array has it.
    pub profile: Option<Profile>,
    /// Whether it is a coordinate, bounds or the like, and not data.
    pub(crate) is_supporting: bool,
    pub(crate) is_packed: bool,
    pub(crate) can_be_pruned: bool,
    /// Why its other stored, empty chunks are not prunable.
    pub(crate) kept: Vec<Kept>,
    /// Chunks along each axis, and the indices of those that were scanned.
    pub(crate) counts: Vec<u64>,
    pub(super) touching: Region,
    pub(super) numbers: Arc<Stored>,
    pub(super) absent_is_data: bool,
    pub(super) list: Option<ChunkSet>,
}

impl ArrayReport {
    /// The indices of some chunks, in C order. They are made one by one, so a grid of any size is fine.
    pub fn indices(&self, set: ChunkSet) -> impl Iterator<Item = Vec<u64>> + Send + Sync + use<> {
        let list = |pick: fn(&Stored) -> &[u64]| {
            let stored = self.numbers.clone();
            (0..pick(&stored).len()).map(move |position| pick(&stored)[position])
        };
        let [data, prunable, kept]: [fn(&Stored) -> &[u64]; 3] = [|it| &it.data, |it| &it.prunable, |it| &it.kept];
        let (named, inverted) = match (set, self.absent_is_data) {
            (ChunkSet::Prunable, _) => (vec![prunable], false),
            (ChunkSet::Stored | ChunkSet::Absent, _) => (vec![data, prunable, kept], set == ChunkSet::Absent),
            (_, true) => (vec![prunable, kept], set == ChunkSet::Data),
            (_, false) => (vec![data], set == ChunkSet::Empty),
        };
        let counts = self.counts.clone();
        let mut named = named.into_iter().map(list).kmerge().map(move |number| unravel(number, &counts)).peekable();
        match inverted {
            true => Either::Left(self.touching.indices().filter(move |index| named.next_if_eq(index).is_none())),
            false => Either::Right(named),
        }
    }
}

struct Listed<'a>(&'a ArrayReport, ChunkSet);

impl Serialize for Listed<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.indices(self.1))
    }
}

/// Fields beyond the depth of the scan are left out, so that null can mean "no valid cell".
impl Serialize for ArrayReport {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        macro_rules! fields {
            ($($field:ident),*) => {{ $(map.serialize_entry(stringify!($field), &self.$field)?;)* }};
        }
        fields!(path, shape, chunk_shape, shard_shape, data_type, codec, dimension_names, missing, background);
        fields!(chunks, stored, empty, prunable, prunable_bytes, objects, prunable_objects, stored_bytes);
        if self.region.is_some() {
            fields!(region);
        }
        if let Some(set) = self.list {
            map.serialize_entry("listed", &Listed(self, set))?;
        }
        if self.depth >= Depth::Domain {
            fields!(domain, domain_coordinates);
        }
        if self.depth >= Depth::Stats {
            fields!(valid, min, max);
        }
        if self.depth >= Depth::Stats && self.is_packed {
            fields!(unpacked_min, unpacked_max);
        }
        if self.infinite.is_some() {
            fields!(mean, std, infinite);
        }
        if self.lists_histogram {
            fields!(histogram);
        }
        if self.lists_quantiles {
            fields!(quantiles);
        }
        if self.profile.is_some() {
            fields!(profile);
        }
        map.end()
    }
}
