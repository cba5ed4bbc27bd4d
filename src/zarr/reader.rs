//! Reading chosen chunks of an array.

use std::num::NonZeroU64;
use std::sync::Arc;

use parking_lot::Mutex;

use super::codec::Scratch;
use super::{Listed, StoredChunk, ZarrArray};
use crate::buffer::Buffer;
use crate::cache::Cache;
use crate::error::{Result, error};
use crate::geometry::{Region, Strided};
use crate::store::{Span, SpanReader, Stamp};
use crate::work::Meter;

/// The stored chunks of an object, by number.
type Chunks = Arc<[StoredChunk]>;

/// The indices of recent shards, by array and object, which the readers of one job share.
#[derive(Clone)]
pub(crate) struct OpenShards(Arc<Cache<(usize, u64), Chunks>>);

impl OpenShards {
    /// What a worker needs for each slot of a shard: one index being read, and its share of those that are kept.
    pub const BYTES_PER_SLOT: u64 = 300;

    /// Each holds a file open, and systems allow as few as 256.
    pub fn for_workers(workers: usize) -> Self {
        Self(Arc::new(Cache::new((4 * workers).min(128))))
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

/// The cells of a decoded chunk.
pub(crate) struct Decoded<'a> {
    pub bytes: &'a [u8],
    pub region: Region,
    pub cells: Strided,
}

/// Finds chunks by number, from many threads, without reading a shard's index each time.
pub(crate) struct ChunkReader<A> {
    pub array: A,
    /// The number of each stored object, rising, with what it was then, so that all reads are of one moment.
    listing: Option<Vec<(u64, Seen)>>,
    shards: OpenShards,
    /// Tells this array from the others in `shards`.
    number: usize,
}

impl<A: AsRef<ZarrArray> + Sync> ChunkReader<A> {
    /// Asks the store for each object when it is needed.
    pub fn on_demand(array: A) -> Self {
        Self { array, listing: None, shards: OpenShards::for_workers(4), number: 0 }
    }

    /// Lists the array first, so that absent chunks cost no request. `proceed` may stop the listing.
    pub fn listed(
        source: A,
        number: usize,
        shards: OpenShards,
        proceed: &(dyn Fn() -> Result<()> + Sync),
    ) -> Result<Self> {
        let (array, listing) = (source.as_ref(), Mutex::new(Vec::new()));
        array.list(&|Listed { index, stamp }| {
            let stamp = stamp.or_else(|| array.store.stamp(&array.key(&index)));
            let seen = stamp.map_or(Seen::UNKNOWN, |stamp| Seen(stamp.size, stamp.version));
            listing.lock().push((array.objects.number(&index), seen));
            proceed()
        })?;
        let mut listing = listing.into_inner();
        listing.sort_unstable();
        Ok(Self { array: source, listing: Some(listing), shards, number })
    }

    /// The regions of the objects that were listed.
    pub fn listed_regions(&self) -> impl Iterator<Item = Region> {
        self.listing.iter().flatten().map(|&(number, _)| self.array.as_ref().objects.region_of(number))
    }

    /// The numbers of the stored chunks that hold a cell of `region`, object by object.
    ///
    /// An object is only opened here if that is the way to know.
    pub fn stored_within(&self, region: &Region) -> Result<Vec<u64>> {
        let array = self.array.as_ref();
        let mut found = Vec::new();
        for number in self.candidates(&array.objects.touching(region)) {
            let index = array.objects.index(number);
            if !array.is_sharded() && array.store.access().lists && self.listing.is_some() {
                found.extend(self.size_of(number).map(|_| number));
                continue;
            }
            let stored = self.object(number)?;
            let shared = array.objects.region(&index).intersection(region).filter(|_| !stored.is_empty());
            let numbers = shared
                .into_iter()
                .flat_map(|shared| array.chunks.touching(&shared).indices())
                .map(|chunk| array.chunks.number(&chunk));
            found.extend(numbers.filter(|number| stored.binary_search_by_key(number, |chunk| chunk.number).is_ok()));
        }
        Ok(found)
    }

    /// The numbers of the objects among `indices` that may be stored: from the listing, if that is the shorter way.
    fn candidates(&self, indices: &Region) -> Vec<u64> {
        let grid = &self.array.as_ref().objects;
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
    pub fn read<'a>(
        &self,
        chunk: u64,
        encoded: &'a mut Buffer,
        scratch: &'a mut Scratch,
        meter: &Meter,
    ) -> Result<Option<Decoded<'a>>> {
        let array = self.array.as_ref();
        let stored = self.object(array.objects.number(&array.object_of(chunk)))?;
        let Ok(position) = stored.binary_search_by_key(&chunk, |stored| stored.number) else { return Ok(None) };
        array
            .decode(chunk, &stored[position].span, encoded, scratch, meter)
            .map(Some)
            .map_err(|error| array.blame(chunk, error))
    }

    /// For a chunk that was seen to be stored, so that its absence now is an error.
    pub fn read_stored<'a>(
        &self,
        chunk: u64,
        encoded: &'a mut Buffer,
        scratch: &'a mut Scratch,
        meter: &Meter,
    ) -> Result<Decoded<'a>> {
        let vanished = || self.array.as_ref().blame(chunk, error!(Io, "the chunk vanished while the array was read"));
        self.read(chunk, encoded, scratch, meter)?.ok_or_else(vanished)
    }

    /// `None` if the listing lacks the object.
    fn size_of(&self, object: u64) -> Option<Seen> {
        let listing = self.listing.as_ref()?;
        listing.binary_search_by_key(&object, |entry| entry.0).ok().map(|position| listing[position].1)
    }

    fn object(&self, number: u64) -> Result<Chunks> {
        let array = self.array.as_ref();
        let size = self.size_of(number);
        if self.listing.is_some() && size.is_none() {
            return Ok(Arc::new([]));
        }
        let load = || {
            let index = array.objects.index(number);
            let object = match size {
                Some(seen) => array.open_listed(&Listed { index: index.clone(), stamp: seen.stamp() })?,
                None => array.store.open(&array.key(&index), None).map_err(|error| error.at(array.key(&index)))?,
            };
            let mut chunks = object.map_or(Ok(Vec::new()), |object| array.chunks_in(&index, object))?;
            chunks.sort_by_key(|chunk| chunk.number);
            Ok(chunks.into())
        };
        if array.is_sharded() { self.shards.0.get_or_load((self.number, number), load) } else { load() }
    }
}

impl AsRef<ZarrArray> for ZarrArray {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl ZarrArray {
    fn decode<'a>(
        &self,
        chunk: u64,
        span: &Span,
        encoded: &'a mut Buffer,
        scratch: &'a mut Scratch,
        meter: &Meter,
    ) -> Result<Decoded<'a>> {
        let (shape, region, cells) = self.chunk_layout(chunk);
        self.chain.check_length(span.len(), &shape)?;
        SpanReader::new(span, self.store.access(), encoded).all()?;
        let bytes = self.chain.decode(encoded, &shape, scratch)?;
        meter.bytes_decoded.add(bytes.len() as u64);
        Ok(Decoded { bytes, region, cells })
    }
}
