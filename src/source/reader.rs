//! Reading chosen chunks of an array.

use std::num::NonZeroU64;
use std::sync::Arc;

use parking_lot::Mutex;

use super::ahead::ReadAhead;
use super::{Buffers, Chunk, Decoded, Description, Encoded, Listed, Source, StoredChunk};
use crate::cache::Cache;
use crate::error::{Result, error};
use crate::geometry::Region;
use crate::store::Stamp;
use crate::work::{Meter, Stop};

/// A remote chunk up to so many granules comes with the first request, since a second would cost more.
const WHOLE_GRANULES: u64 = 16;

/// The stored chunks of an object, by number.
type Chunks = Arc<[StoredChunk]>;

/// The indices of recent shards, by array and object, which the readers of one job share.
#[derive(Clone)]
pub(crate) struct OpenShards(Arc<Cache<(usize, u64), Chunks>>);

impl OpenShards {
    /// Each holds a file open, and systems allow as few as 256.
    const MOST_FILES: usize = 128;

    /// How many of an array's shards each worker may keep.
    fn kept(array: &Description) -> u64 {
        if array.is_opened_whole || array.slots() > 1 << 17 { 1 } else { 4 }
    }

    /// What a worker needs for the indices of shards: one being read, and its share of those that are kept.
    pub fn index_bytes(array: &Description) -> u64 {
        (100 + 50 * Self::kept(array)) * array.slots()
    }

    pub fn for_workers<'a>(workers: usize, arrays: impl IntoIterator<Item = &'a Arc<dyn Source>>) -> Self {
        let each = arrays.into_iter().map(|array| Self::kept(array)).min().unwrap_or(1) as usize;
        Self(Arc::new(Cache::new((each * workers).min(Self::MOST_FILES))))
    }

    /// For an array that stays open. Its shards hold no file open, so only the memory for their indices limits them.
    pub fn for_many_reads(array: &Description) -> Self {
        const BYTES: u64 = 128 << 20;
        let fitting = if array.is_opened_whole { 2 } else { (BYTES / (50 * array.slots() + 1000)).max(2) as usize };
        Self(Arc::new(Cache::new(fitting)))
    }

    pub fn clear(&self) {
        self.0.clear();
    }
}

/// A [`Stamp`] in 16 bytes, since a listing holds one for each object.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Seen(u64, Option<NonZeroU64>);

impl Seen {
    const UNKNOWN: Self = Self(u64::MAX, None);

    fn stamp(self) -> Option<Stamp> {
        (self != Self::UNKNOWN).then(|| Stamp::new(self.0, self.1))
    }
}

/// Finds chunks by number, from many threads, without reading a shard's index each time.
pub(crate) struct ChunkReader {
    pub array: Arc<dyn Source>,
    /// The number of each stored object, rising, with what it was then, so that all reads are of one moment.
    listing: Option<Vec<(u64, Seen)>>,
    ahead: Option<ReadAhead>,
    shards: OpenShards,
}

impl ChunkReader {
    /// Asks the store for each object when it is needed.
    pub fn on_demand(array: &Arc<dyn Source>) -> Self {
        Self::sharing(array, &OpenShards::for_workers(4, [array]))
    }

    /// The same, for one of so many arrays that each cannot keep shards open.
    pub fn sharing(array: &Arc<dyn Source>, shards: &OpenShards) -> Self {
        Self { array: array.clone(), listing: None, ahead: None, shards: shards.clone() }
    }

    /// Lists the objects that hold a cell of `region` first, so that absent chunks cost no request.
    pub fn listed(array: &Arc<dyn Source>, region: &Region, shards: &OpenShards, stop: &Stop) -> Result<Self> {
        let listing = Mutex::new(Vec::new());
        array.list(&array.objects.touching(region), &|Listed { index, stamp, .. }| {
            let seen = stamp.or_else(|| array.stamp(&index)).map_or(Seen::UNKNOWN, |it| Seen(it.size, it.version));
            listing.lock().push((array.objects.number(&index), seen));
            stop.check()
        })?;
        let mut listing = listing.into_inner();
        listing.sort_unstable();
        let ahead = ReadAhead::new(array, listing.len());
        Ok(Self { array: array.clone(), listing: Some(listing), ahead, shards: shards.clone() })
    }

    /// Another of its array, which shares its shards.
    pub fn with_listing(&self, region: &Region, stop: &Stop) -> Result<Self> {
        Self::listed(&self.array, region, &self.shards, stop)
    }

    /// Drops the indices of shards that it or its array keeps.
    pub fn forget_shards(&self) {
        self.shards.clear();
        self.array.forget_shards();
    }

    /// The regions of the objects that were listed.
    pub fn listed_regions(&self) -> impl Iterator<Item = Region> {
        self.listing.iter().flatten().map(|&(number, _)| self.array.objects.region_of(number))
    }

    /// The numbers of the stored chunks that hold a cell of `region`, object by object.
    ///
    /// An object is only opened here if that is the way to know.
    pub fn stored_within(&self, region: &Region) -> Result<Vec<u64>> {
        let array = &self.array;
        let mut found = Vec::new();
        for number in self.candidates(&array.objects.touching(region)) {
            if !array.is_sharded && array.access.lists && self.listing.is_some() {
                found.extend(self.seen(number).map(|_| number));
                continue;
            }
            let stored = self.object(number, false)?;
            let Some(shared) = array.objects.region_of(number).intersection(region) else { continue };
            let wanted = array.chunks.touching(&shared);
            if (stored.len() as u64) < wanted.cells() {
                found.extend(stored.iter().map(|it| it.number).filter(|&it| wanted.holds(&array.chunks.index(it))));
            } else {
                let numbers = wanted.indices().map(|index| array.chunks.number(&index));
                found.extend(numbers.filter(|number| stored.binary_search_by_key(number, |it| it.number).is_ok()));
            }
        }
        Ok(found)
    }

    /// The numbers of the objects among `indices` that may be stored: from the listing, if that is the shorter way.
    fn candidates(&self, indices: &Region) -> Vec<u64> {
        let grid = &self.array.objects;
        if let (Some(listing), false) = (&self.listing, indices.is_empty()) {
            let last: Vec<u64> = indices.ranges().iter().map(|range| range.end - 1).collect();
            let [first, last] = [indices.start(), last].map(|index| grid.number(&index));
            let between =
                &listing[listing.partition_point(|it| it.0 < first)..listing.partition_point(|it| it.0 <= last)];
            if (between.len() as u64) < indices.cells() {
                return between.iter().map(|it| it.0).filter(|&number| indices.holds(&grid.index(number))).collect();
            }
        }
        indices.indices().map(|index| grid.number(&index)).collect()
    }

    /// `None` if the chunk is absent.
    pub fn find(&self, chunk: u64) -> Result<Option<StoredChunk>> {
        self.locate(chunk, false)
    }

    fn locate(&self, chunk: u64, will_be_read: bool) -> Result<Option<StoredChunk>> {
        let stored = self.object(self.array.objects.number(&self.array.object_of(chunk)), will_be_read)?;
        Ok(stored.binary_search_by_key(&chunk, |it| it.number).ok().map(|position| stored[position].clone()))
    }

    /// For a chunk that was seen to be stored, so that its absence now is an error.
    pub fn find_stored(&self, chunk: u64) -> Result<StoredChunk> {
        self.find(chunk)?
            .ok_or_else(|| self.array.blame(chunk, error!(Io, "the chunk vanished while the array was read")))
    }

    /// For a chunk that is about to be decoded, whole or in part.
    pub fn open<'a>(&'a self, chunk: u64, buffers: &'a mut Buffers) -> Result<Chunk<'a>> {
        let array = &self.array;
        let is_fetched_whole =
            !array.chain.is_seekable() || array.chunk_bytes() <= WHOLE_GRANULES * array.access.granule;
        match self.locate(chunk, is_fetched_whole)? {
            Some(stored) => Encoded::new(array, stored, buffers).map(Chunk::Encoded),
            None => Ok(Chunk::absent(array, chunk)),
        }
    }

    /// Like [`Self::open`] and [`Self::find_stored`] in one.
    pub fn open_stored<'a>(&'a self, chunk: u64, buffers: &'a mut Buffers) -> Result<Encoded<'a>> {
        Encoded::new(&self.array, self.find_stored(chunk)?, buffers)
    }

    /// Shows `visit` each piece that a chunk has of `region`, with its cells, one after another on this thread.
    pub fn each_piece(
        &self,
        region: &Region,
        meter: &Meter,
        mut visit: impl FnMut(&Region, &Decoded<'_>) -> Result<()>,
    ) -> Result<()> {
        let grid = &self.array.chunks;
        let mut buffers = Buffers::default();
        for index in grid.touching(region).indices() {
            let Some(piece) = grid.region(&index).intersection(region) else { continue };
            let mut chunk = self.open(grid.number(&index), &mut buffers)?;
            visit(&piece, &chunk.decode(std::slice::from_ref(&piece), meter)?)?;
        }
        Ok(())
    }

    /// `None` if the listing lacks the object.
    fn seen(&self, object: u64) -> Option<Seen> {
        let listing = self.listing.as_ref()?;
        listing.binary_search_by_key(&object, |entry| entry.0).ok().map(|position| listing[position].1)
    }

    fn object(&self, number: u64, will_be_read: bool) -> Result<Chunks> {
        let array = &self.array;
        let seen = self.seen(number);
        if self.listing.is_some() && seen.is_none() {
            return Ok(Arc::new([]));
        }
        if let (Some(ahead), Some(listing)) = (&self.ahead, &self.listing) {
            ahead.approach(&**array, listing, listing.partition_point(|entry| entry.0 < number));
        }
        let load = || {
            let listed = Listed { index: array.objects.index(number), stamp: seen.and_then(Seen::stamp), will_be_read };
            let object = if seen.is_some() { array.open_listed(&listed)? } else { array.open(&listed)? };
            let mut chunks = object.map(|object| object.chunks).unwrap_or_default();
            chunks.sort_by_key(|chunk| chunk.number);
            Ok(chunks.into())
        };
        // The arrays that share the cache outlive it, so an address stands for one of them.
        let address = Arc::as_ptr(array).cast::<()>().addr();
        if array.is_sharded { self.shards.0.get_or_load((address, number), load) } else { load() }
    }
}
