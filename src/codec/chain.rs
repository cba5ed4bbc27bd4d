//! All the codecs of an array, from its cells to its stored bytes.

use std::borrow::Cow;
use std::num::NonZeroU64;
use std::sync::Arc;

use zarrs::array::{ArrayBytes, ArrayToBytesCodecTraits, CodecChain, CodecOptions, FillValue};

use super::filter::Filter;
use super::guard::through_zarrs;
use super::packer::Packer;
use super::stage::Stage;
use super::stages::{Scratch, Stages};
use crate::element::{Bits, Conversion, DataType};
use crate::error::{Result, bail, error};
use crate::geometry::Strided;

#[derive(Clone, Debug)]
pub(crate) enum Serializer {
    Bytes { filters: Vec<Filter>, stored_type: DataType, big_endian: bool },
    Packed { filters: Vec<Filter>, stored_type: DataType, packer: Packer },
    Zarrs { codecs: CodecChain, data_type: zarrs::array::DataType, fill: FillValue },
}

impl Serializer {
    /// Only plain bytes are ever known to be alike.
    fn is_like(&self, other: &Self) -> bool {
        let Self::Bytes { filters: ours, stored_type: our_type, big_endian: our_order } = self else { return false };
        let Self::Bytes { filters, stored_type, big_endian } = other else { return false };
        let are_like =
            ours.len() == filters.len() && ours.iter().zip(filters).all(|(ours, theirs)| ours.is_like(theirs));
        are_like && our_type == stored_type && our_order == big_endian
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Chain {
    /// That of the stored cells.
    pub data_type: DataType,
    /// The array's axes from slowest to fastest in a decoded chunk. Transposes only change this, and move no cell.
    pub order: Vec<usize>,
    pub serializer: Serializer,
    pub stages: Stages,
    /// What a view does to the cells once they are decoded. A chain that has any only decodes.
    pub conversions: Vec<Arc<Conversion>>,
}

/// Swaps the byte order of each number.
pub(crate) fn swap_bytes(cells: &mut [u8], data_type: DataType) {
    fn swap<const N: usize>(cells: &mut [u8]) {
        for number in cells.as_chunks_mut::<N>().0 {
            number.reverse();
        }
    }
    match data_type.part().size() {
        2 => swap::<2>(cells),
        4 => swap::<4>(cells),
        8 => swap::<8>(cells),
        _ => {}
    }
}

impl Chain {
    /// Without filters.
    pub fn in_c_order(data_type: DataType, rank: usize, big_endian: bool, stages: Stages) -> Self {
        let serializer = Serializer::Bytes { filters: Vec::new(), stored_type: data_type, big_endian };
        Self { data_type, order: (0..rank).collect(), serializer, stages, conversions: Vec::new() }
    }

    /// As in `shuffle+zlib`, in the order of encoding.
    pub fn name(&self) -> String {
        let mut names: Vec<Cow<'_, str>> = match &self.serializer {
            Serializer::Bytes { filters, .. } => filters.iter().map(|filter| filter.name().into()).collect(),
            Serializer::Packed { filters, packer, .. } => {
                let packer = if matches!(packer, Packer::Pcodec(_)) { "pcodec" } else { "packbits" };
                filters.iter().map(Filter::name).chain([packer]).map(Cow::from).collect()
            }
            Serializer::Zarrs { .. } => vec!["other".into()],
        };
        names.extend(self.stages.0.iter().map(Stage::name));
        if names.is_empty() { "none".into() } else { names.join("+") }
    }

    pub fn followed_by(&self, conversion: &Arc<Conversion>) -> Self {
        let mut chain = self.clone();
        chain.conversions.push(conversion.clone());
        chain
    }

    /// Where the cells of a decoded chunk of this stored shape lie.
    pub fn layout(&self, shape: &[u64]) -> Strided {
        Strided::ordered(shape, self.order.iter().copied())
    }

    /// The byte order and the byte codecs, if those are all that there is.
    pub fn plain(&self) -> Option<(bool, &[Stage])> {
        self.plain_as_stored().filter(|_| self.conversions.is_empty())
    }

    pub(super) fn plain_as_stored(&self) -> Option<(bool, &[Stage])> {
        match &self.serializer {
            Serializer::Bytes { filters, big_endian, .. } if filters.is_empty() => Some((*big_endian, &self.stages.0)),
            _ => None,
        }
    }

    /// The stored bytes of a cell, if a chunk is just its cells.
    pub fn uncompressed(&self, cell: Bits) -> Option<Vec<u8>> {
        let (big_endian, []) = self.plain()? else { return None };
        let mut bytes = self.data_type.bytes_of(cell);
        if big_endian {
            swap_bytes(&mut bytes, self.data_type);
        }
        Some(bytes)
    }

    /// Whether the same stored bytes are known to give both the same cells. Levels and the like only matter to writing.
    pub fn decodes_like(&self, other: &Self) -> bool {
        self.order == other.order
            && self.conversions == other.conversions
            && self.serializer.is_like(&other.serializer)
            && self.stages.are_like(&other.stages, Stage::decodes_like)
    }

    /// Whether a chunk of one is as good as one that the other encodes.
    pub fn encodes_like(&self, other: &Self) -> bool {
        self.decodes_like(other) && self.stages.encode_like(&other.stages)
    }

    /// Whether decoding what was encoded is known to give the same bits.
    pub fn is_lossless(&self) -> bool {
        match &self.serializer {
            Serializer::Bytes { filters, .. } => filters.iter().all(Filter::is_lossless),
            Serializer::Packed { filters, stored_type, packer } => {
                packer.is_lossless(*stored_type) && filters.iter().all(Filter::is_lossless)
            }
            Serializer::Zarrs { .. } => false,
        }
    }

    /// Whether decoding a chunk would show a flipped bit.
    pub fn has_checksum(&self) -> bool {
        self.stages.has_checksum()
    }

    pub(super) fn serialized_bytes(&self, shape: &[u64]) -> usize {
        let cells = shape.iter().product::<u64>() as usize;
        match &self.serializer {
            Serializer::Bytes { stored_type, .. } => cells * stored_type.size(),
            Serializer::Packed { stored_type, .. } => 2 * cells * stored_type.size() + (1 << 20),
            Serializer::Zarrs { .. } => cells * 16 + (1 << 20),
        }
    }

    /// The memory that encoding or decoding a chunk takes, besides the cells that are encoded.
    pub fn working_bytes(&self, shape: &[u64]) -> u64 {
        let cells = shape.iter().product::<u64>();
        let (widest, copies) = match (&self.serializer, self.plain_as_stored()) {
            (_, Some((false, []))) => (self.data_type.size(), 1),
            (_, Some((_, [Stage::Blosc(_) | Stage::Lzma(_)]))) => (self.data_type.size(), 3),
            (_, Some((_, [] | [_]))) => (self.data_type.size(), 2),
            (Serializer::Bytes { stored_type, .. }, _) => {
                (self.data_type.size().max(stored_type.size()), if self.is_lossless() { 4 } else { 6 })
            }
            (Serializer::Packed { stored_type, .. }, _) => (self.data_type.size().max(stored_type.size()), 8),
            (Serializer::Zarrs { .. }, _) => (self.data_type.size(), 8),
        };
        // The two buffers of a scratch take turns, so both grow to the size of converted cells.
        let converted = self.conversions.iter().map(|conversion| 2 * conversion.to.size() as u64).max();
        cells * (widest as u64 * copies + converted.unwrap_or(0))
    }

    /// The tables that a compressor adds to that. zstd's grow with the level, up to 17 times what it is given at once.
    pub fn encoder_bytes(&self, shape: &[u64]) -> u64 {
        let zstd = |level: i32, bytes: u64| {
            let mebibytes =
                [(20, 700), (16, 100), (10, 70), (7, 24), (4, 8)].into_iter().find(|&(from, _)| level >= from);
            (mebibytes.map_or(2, |(_, mebibytes)| mebibytes) << 20).min(17 * bytes)
        };
        let bytes = self.serialized_bytes(shape) as u64;
        let most = |stage: &Stage| match stage {
            Stage::Zstd { level, .. } => zstd(*level, bytes),
            Stage::Lzma(_) => zstd(22, bytes),
            // Blosc doubles the level, and compresses a block of at most 2 MiB at a time unless it is told another size.
            Stage::Blosc(settings) if settings.codec == "zstd" => {
                let block_bytes =
                    bytes.min(if settings.block_bytes > 0 { settings.block_bytes as u64 } else { 2 << 20 });
                zstd(if settings.level < 8 { 2 * settings.level - 1 } else { 22 }, block_bytes) + 2 * block_bytes
            }
            Stage::Bz2(_) => 8 << 20,
            _ => 0,
        };
        self.stages.0.iter().map(most).max().unwrap_or(0)
    }

    pub fn most_encoded(&self, shape: &[u64]) -> u64 {
        self.stages.most_encoded(self.serialized_bytes(shape)) as u64
    }

    /// Refuses, before it is read, a chunk whose length alone shows that it is damaged.
    pub fn check_length(&self, length: u64, shape: &[u64]) -> Result<()> {
        let most = self.most_encoded(shape);
        match self.serializer {
            Serializer::Bytes { .. } if self.stages.0.is_empty() && length != most => {
                bail!(Damaged, "the chunk has {length} bytes, expected {most}")
            }
            _ if length > most => {
                bail!(Damaged, "the chunk has {length} bytes, past the limit of {most} that its cells could need")
            }
            _ => Ok(()),
        }
    }

    /// The little-endian cells of a chunk, which lie as [`Self::layout`] says.
    pub fn decode<'a>(&self, encoded: &'a [u8], shape: &[u64], scratch: &'a mut Scratch) -> Result<&'a [u8]> {
        let mut bytes = Some(encoded);
        let require = |found: usize, expected: usize| {
            if found == expected { Ok(()) } else { Err(error!(Damaged, "decoded {found} bytes, expected {expected}")) }
        };
        self.stages.undo(&mut bytes, self.serialized_bytes(shape), scratch)?;
        match &self.serializer {
            Serializer::Bytes { filters, stored_type, big_endian } => {
                require(bytes.unwrap_or(&scratch.result).len(), self.serialized_bytes(shape))?;
                swap_if(*big_endian, *stored_type, &mut bytes, scratch)?;
                undo_filters(filters, &mut bytes, scratch)?;
            }
            Serializer::Packed { filters, stored_type, packer } => {
                let cells = self.layout(shape).cells();
                scratch
                    .apply(&mut bytes, |encoded, decoded, _| packer.decode(encoded, *stored_type, cells, decoded))?;
                undo_filters(filters, &mut bytes, scratch)?;
            }
            Serializer::Zarrs { codecs, data_type, fill } => scratch.apply(&mut bytes, |encoded, decoded, _| {
                let cells = through_zarrs(|| {
                    Ok(codecs
                        .decode(
                            Cow::Borrowed(encoded),
                            &self.zarrs_shape(shape),
                            data_type,
                            fill,
                            &CodecOptions::default(),
                        )?
                        .into_fixed()?)
                })?;
                require(cells.len(), self.layout(shape).cells() * self.data_type.size())?;
                decoded.set(&cells)
            })?,
        }
        for conversion in &self.conversions {
            scratch.apply(&mut bytes, |cells, converted, _| {
                conversion.apply(cells, converted.reset(cells.len() / conversion.from.size() * conversion.to.size())?)
            })?;
        }
        Ok(bytes.unwrap_or(&scratch.result))
    }

    /// The inverse of [`Self::decode`].
    pub fn encode<'a>(&self, cells: &'a [u8], shape: &[u64], scratch: &'a mut Scratch) -> Result<&'a [u8]> {
        let mut bytes = Some(cells);
        match &self.serializer {
            Serializer::Bytes { filters, stored_type, big_endian } => {
                run_filters(filters, &mut bytes, scratch)?;
                swap_if(*big_endian, *stored_type, &mut bytes, scratch)?;
            }
            Serializer::Packed { filters, stored_type, packer } => {
                run_filters(filters, &mut bytes, scratch)?;
                scratch.apply(&mut bytes, |cells, encoded, _| packer.encode(cells, *stored_type, encoded))?;
            }
            Serializer::Zarrs { codecs, data_type, fill } => scratch.apply(&mut bytes, |cells, encoded, _| {
                encoded.set(&through_zarrs(|| {
                    codecs.encode(
                        ArrayBytes::new_flen(cells),
                        &self.zarrs_shape(shape),
                        data_type,
                        fill,
                        &CodecOptions::default(),
                    )
                })?)
            })?,
        }
        self.stages.run(&mut bytes, scratch)?;
        Ok(bytes.unwrap_or(&scratch.result))
    }

    fn zarrs_shape(&self, shape: &[u64]) -> Vec<NonZeroU64> {
        self.order.iter().filter_map(|&axis| NonZeroU64::new(shape[axis])).collect()
    }
}

fn run_filters(filters: &[Filter], bytes: &mut Option<&[u8]>, scratch: &mut Scratch) -> Result<()> {
    for filter in filters {
        scratch.apply(bytes, |decoded, encoded, _| filter.encode(decoded, encoded))?;
    }
    Ok(())
}

fn undo_filters(filters: &[Filter], bytes: &mut Option<&[u8]>, scratch: &mut Scratch) -> Result<()> {
    for filter in filters.iter().rev() {
        scratch.apply(bytes, |encoded, decoded, _| filter.decode(encoded, decoded))?;
    }
    Ok(())
}

fn swap_if(big_endian: bool, data_type: DataType, bytes: &mut Option<&[u8]>, scratch: &mut Scratch) -> Result<()> {
    if big_endian {
        if let Some(first) = bytes.take() {
            scratch.result.set(first)?;
        }
        swap_bytes(&mut scratch.result, data_type);
    }
    Ok(())
}
