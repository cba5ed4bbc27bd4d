//! Shards: reading their index, and making one without some of its chunks.

use std::ops::Range;

use serde_json::Value;

use super::codecs::{codec_name, is_big_endian, parse_stages, take_transposes};
use crate::codec::{Scratch, Stage, Stages};
use crate::error::{Result, bail};
use crate::geometry::{ChunkGrid, Strided};
use crate::json;
use crate::limits;
use crate::store::Span;

const ABSENT: u64 = u64::MAX;
const ENTRY_BYTES: usize = 16;

/// One level of sharding. Shapes are in the order of the array's axes.
#[derive(Clone, Debug)]
pub(super) struct Sharding {
    pub inner_shape: Vec<u64>,
    /// The array's axes from slowest to fastest in the index.
    order: Vec<usize>,
    pub index_at_start: bool,
    big_endian: bool,
    checksums: Stages,
    /// Codecs applied to the shard as a whole, which must be undone before any of it can be found.
    pub around: Stages,
}

/// A stored chunk or inner shard.
pub(super) struct Entry {
    /// Its place in the index.
    pub slot: usize,

    pub span: Span,
}

impl Sharding {
    /// The level that `codecs` start with, if any, and the codecs within it. `order` follows the transposes on the way.
    pub fn parse<'a>(codecs: &'a [Value], order: &mut Vec<usize>) -> Result<Option<(Self, &'a [Value])>> {
        let mut transposed = order.clone();
        let Some((first, around)) = take_transposes(codecs, &mut transposed)?.split_first() else { return Ok(None) };
        let ("sharding_indexed", settings) = codec_name(first) else {
            if codecs.iter().any(|codec| codec_name(codec).0 == "sharding_indexed") {
                bail!(Unsupported, "the codec {:?} before sharding_indexed is not supported", codec_name(first).0);
            }
            return Ok(None);
        };
        *order = transposed;
        let given = json::lengths(&settings["chunk_shape"], "chunk shape of the shards")?;
        if given.len() != order.len() || given.contains(&0) {
            bail!(InvalidMetadata, "the chunk shape {given:?} of the shards has a zero edge or the wrong rank");
        }
        let mut inner_shape = given.clone();
        for (&axis, edge) in order.iter().zip(given) {
            inner_shape[axis] = edge;
        }

        let (Some(inner), Some([serializer, checksums @ ..])) =
            (settings["codecs"].as_array(), settings["index_codecs"].as_array().map(Vec::as_slice))
        else {
            bail!(InvalidMetadata, "sharding_indexed lacks its codecs or index_codecs");
        };
        let checksums = parse_stages(checksums, 8)?;
        if codec_name(serializer).0 != "bytes" || !checksums.0.iter().all(|stage| matches!(stage, Stage::Checksum(..)))
        {
            bail!(Unsupported, "the shard index codecs {} are not supported", settings["index_codecs"]);
        }
        let index_at_start = match &settings["index_location"] {
            place if place.is_null() || place == "end" => false,
            place if place == "start" => true,
            place => bail!(InvalidMetadata, "the index_location is {place}, not \"start\" or \"end\""),
        };
        let big_endian = is_big_endian(codec_name(serializer).1)?;
        Ok(Some((
            Self {
                inner_shape,
                order: order.clone(),
                index_at_start,
                big_endian,
                checksums,
                around: parse_stages(around, 1)?,
            },
            inner,
        )))
    }

    /// Fails unless its chunks divide those of `outer`, and are not too many for one of `objects`.
    pub fn require_fit(&self, outer: &ChunkGrid, objects: &ChunkGrid) -> Result<()> {
        if !outer
            .axes()
            .iter()
            .zip(&self.inner_shape)
            .all(|(axis, &inner)| axis.edges().all(|edge| edge.is_multiple_of(inner)))
        {
            bail!(
                InvalidMetadata,
                "the chunk shape {:?} does not divide the shard shape {:?}",
                self.inner_shape,
                outer.longest_edges()
            );
        }
        limits::SHARD_ENTRIES
            .check_product(objects.longest_edges().iter().zip(&self.inner_shape).map(|(outer, inner)| outer / inner))
            .map(drop)
    }

    pub fn is_encoded_whole(&self) -> bool {
        !self.around.0.is_empty()
    }

    /// The slots of a shard of this shape, as offsets into its index.
    pub fn slots(&self, shape: &[u64]) -> Strided {
        let counts: Vec<u64> = shape.iter().zip(&self.inner_shape).map(|(outer, inner)| outer / inner).collect();
        Strided::ordered(&counts, self.order.iter().copied())
    }

    fn index_bytes(&self, slots: usize) -> u64 {
        (ENTRY_BYTES * slots + 4 * self.checksums.0.len()) as u64
    }

    /// The first cell of an entry, in a shard at `origin` with these slots.
    pub fn origin_of(&self, slot: usize, slots: &Strided, origin: &[u64]) -> Vec<u64> {
        let positions = itertools::izip!(&slots.strides, &slots.shape, &self.inner_shape, origin);
        positions
            .map(|(&stride, count, edge, origin)| origin + (slot / stride as usize) as u64 % count * edge)
            .collect()
    }

    /// What a shard stores, in the order of the bytes. Every entry is checked, also one beyond the array.
    pub fn entries(&self, shard: &Span, shape: &[u64], cell_bytes: usize) -> Result<Vec<Entry>> {
        let slots = self.slots(shape);
        let index_bytes = self.index_bytes(slots.cells());
        let mut scratch = Scratch::default();
        let shard = if self.around.0.is_empty() {
            shard.clone()
        } else {
            limits::COMPRESSED_SHARD_BYTES.check(shard.len())?;
            let cell_bytes = shape.iter().fold(cell_bytes as u64, |bytes, &edge| bytes.saturating_mul(edge));
            let most = cell_bytes
                .saturating_mul(2)
                .saturating_add(16 * index_bytes + (1 << 20))
                .min(limits::COMPRESSED_SHARD_BYTES.max);
            self.around.decode(&shard.to_vec()?, most as usize, &mut scratch)?;
            Span::in_memory(std::mem::take(&mut scratch).result)
        };
        let Some(payload_bytes) = shard.len().checked_sub(index_bytes) else {
            bail!(Damaged, "the shard has {} bytes, fewer than the {index_bytes} of its index", shard.len());
        };
        let (index, payload) = match self.index_at_start {
            true => (0..index_bytes, index_bytes..shard.len()),
            false => (payload_bytes..shard.len(), 0..payload_bytes),
        };
        let index = shard.part(index)?.to_vec()?;
        let index = self
            .checksums
            .decode(&index, index.len(), &mut scratch)
            .map_err(|error| error.during("the shard index is damaged"))?;

        let read = if self.big_endian { u64::from_be_bytes } else { u64::from_le_bytes };
        let mut entries = Vec::new();
        for (slot, pair) in index.as_chunks::<8>().0.chunks_exact(2).enumerate() {
            let range = match (read(pair[0]), read(pair[1])) {
                (ABSENT, ABSENT) => continue,
                (offset, length) => match offset.checked_add(length) {
                    Some(end) if payload.start <= offset && end <= payload.end => offset..end,
                    _ => bail!(
                        Damaged,
                        "entry {slot} of the shard index ({length} bytes at {offset}) lies outside the shard's {payload_bytes} bytes of chunks"
                    ),
                },
            };
            entries.push(Entry { slot, span: shard.part(range)? });
        }
        entries.sort_unstable_by_key(|entry| (entry.span.offset(), entry.slot));
        Ok(entries)
    }

    /// The index of a shard with `slots` slots. `stored` counts from the first byte that is not the index.
    pub fn index(&self, slots: usize, stored: impl Iterator<Item = (usize, Range<u64>)>) -> Result<Vec<u8>> {
        let base = if self.index_at_start { self.index_bytes(slots) } else { 0 };
        let write = if self.big_endian { u64::to_be_bytes } else { u64::to_le_bytes };
        let mut index = vec![0xff; ENTRY_BYTES * slots];
        for (slot, range) in stored {
            index[ENTRY_BYTES * slot..][..ENTRY_BYTES]
                .copy_from_slice([base + range.start, range.end - range.start].map(write).as_flattened());
        }
        Ok(self.checksums.encode(&index, &mut Scratch::default())?.to_vec())
    }

    /// The parts of a shard of this shape that holds each slot's parts, unchanged.
    pub fn assemble(&self, shape: &[u64], payloads: Vec<(usize, Vec<Span>)>) -> Result<Vec<Span>> {
        let mut parts = Vec::<Span>::new();
        let mut ranges = Vec::new();
        let mut end = 0;
        for (slot, own) in payloads {
            let length: u64 = own.iter().map(Span::len).sum();
            // A writer may let entries share bytes, and they go on sharing them.
            let shared = match (parts.last_mut(), &own[..]) {
                (Some(last), [only]) => {
                    let last_start = end - last.len();
                    last.absorb(only).map(|within| last_start + within)
                }
                _ => None,
            };
            let start = shared.unwrap_or(end);
            if shared.is_none() {
                parts.extend(own);
            }
            end = end.max(start + length);
            ranges.push((slot, start..start + length));
        }
        let index = Span::in_memory(self.index(self.slots(shape).cells(), ranges.into_iter())?);
        parts.insert(if self.index_at_start { 0 } else { parts.len() }, index);
        if self.around.0.is_empty() {
            return Ok(parts);
        }
        let mut whole = Vec::new();
        parts.iter().try_for_each(|part| part.copy_to(&mut whole))?;
        Ok(vec![Span::in_memory(self.around.encode(&whole, &mut Scratch::default())?.to_vec())])
    }
}
