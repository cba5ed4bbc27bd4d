//! The codecs between one chunk's cells and its stored bytes.
//!
//! The common ones are called directly, so that each writes into reused memory of a size checked beforehand.
//! Every other one is left to zarrs.

pub(crate) mod blosc;
pub(crate) mod checksum;
mod filter;
pub(crate) mod lzma;
pub(crate) mod packer;
mod planning;
mod probe;
pub(crate) mod shuffle;
mod stage;
pub(crate) mod value;
mod zstd_encoder;

use std::borrow::Cow;
use std::num::NonZeroU64;

pub(crate) use filter::{Filter, Operation};
pub(crate) use probe::Probe;
pub(crate) use stage::Stage;
use stage::with_zstd_decoder;
use zarrs::array::{ArrayBytes, ArrayToBytesCodecTraits, CodecChain, CodecOptions, FillValue};

use crate::buffer::Buffer;
use crate::element::{Bits, DataType};
use crate::error::{Result, bail, error};
use crate::geometry::Strided;

/// Working memory for decoding or encoding one chunk.
#[derive(Default)]
pub(crate) struct Scratch {
    pub result: Buffer,
    pub spare: Buffer,
    pub planes: Buffer,
}

impl Scratch {
    /// Runs `step` from the bytes so far, which are `first` until a step has run, to new ones.
    fn apply(
        &mut self,
        first: &mut Option<&[u8]>,
        step: impl FnOnce(&[u8], &mut Buffer, &mut Buffer) -> Result<()>,
    ) -> Result<()> {
        match first.take() {
            Some(first) => step(first, &mut self.result, &mut self.planes),
            None => {
                std::mem::swap(&mut self.result, &mut self.spare);
                step(&self.spare, &mut self.result, &mut self.planes)
            }
        }
    }
}

/// Byte codecs, in the order of encoding.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stages(pub Vec<Stage>);

impl Stages {
    /// More than any sane writer makes of `decoded` bytes.
    pub fn most_encoded(&self, decoded: usize) -> usize {
        if self.0.is_empty() { decoded } else { decoded + decoded / 2 + (1 << 20) }
    }

    fn undo(&self, bytes: &mut Option<&[u8]>, most_decoded: usize, scratch: &mut Scratch) -> Result<()> {
        self.0.iter().enumerate().rev().try_for_each(|(position, stage)| {
            let most = if position == 0 { most_decoded } else { self.most_encoded(most_decoded) };
            scratch.apply(bytes, |encoded, decoded, planes| stage.decode(encoded, most, decoded, planes))
        })
    }

    fn run(&self, bytes: &mut Option<&[u8]>, scratch: &mut Scratch) -> Result<()> {
        self.0.iter().try_for_each(|stage| scratch.apply(bytes, |decoded, encoded, _| stage.encode(decoded, encoded)))
    }

    pub fn has_checksum(&self) -> bool {
        self.0.iter().any(Stage::has_checksum)
    }

    pub fn decode<'a>(&self, encoded: &'a [u8], most_decoded: usize, scratch: &'a mut Scratch) -> Result<&'a [u8]> {
        let mut bytes = Some(encoded);
        self.undo(&mut bytes, most_decoded, scratch)?;
        Ok(bytes.unwrap_or(&scratch.result))
    }

    pub fn encode<'a>(&self, decoded: &'a [u8], scratch: &'a mut Scratch) -> Result<&'a [u8]> {
        let mut bytes = Some(decoded);
        self.run(&mut bytes, scratch)?;
        Ok(bytes.unwrap_or(&scratch.result))
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Serializer {
    Bytes { filters: Vec<Filter>, stored_type: DataType, big_endian: bool },
    Packed { filters: Vec<Filter>, stored_type: DataType, packer: packer::Packer },
    Zarrs { codecs: CodecChain, data_type: zarrs::array::DataType, fill: FillValue },
}

#[derive(Clone, Debug)]
pub(crate) struct Chain {
    pub data_type: DataType,
    /// The array's axes from slowest to fastest in a decoded chunk. Transposes only change this, and move no cell.
    pub order: Vec<usize>,
    pub serializer: Serializer,
    pub stages: Stages,
}

/// Swaps the byte order of each number.
pub(crate) fn swap_bytes(cells: &mut [u8], data_type: DataType) {
    fn swap<const N: usize>(cells: &mut [u8]) {
        cells.as_chunks_mut::<N>().0.iter_mut().for_each(|number| number.reverse());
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
        Self { data_type, order: (0..rank).collect(), serializer, stages }
    }
    /// Where the cells of a decoded chunk of this stored shape lie.
    pub fn layout(&self, shape: &[u64]) -> Strided {
        Strided::ordered(shape, self.order.iter().copied())
    }

    /// The byte order and the byte codecs, if those are all that there is.
    pub fn plain(&self) -> Option<(bool, &[Stage])> {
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
        let alike = |(a, b): (&Stage, &Stage)| match (a, b) {
            (Stage::Shuffle(a), Stage::Shuffle(b)) => a == b,
            (Stage::Zstd { .. }, Stage::Zstd { .. }) | (Stage::Blosc(_), Stage::Blosc(_)) => true,
            (Stage::Gzip(_), Stage::Gzip(_)) | (Stage::Zlib(_), Stage::Zlib(_)) => true,
            (Stage::Zarrs(_), _) => false,
            _ => format!("{a:?}") == format!("{b:?}"),
        };
        let serializers = [self, other].map(|chain| format!("{:?}", chain.serializer));
        self.order == other.order
            && matches!(self.serializer, Serializer::Bytes { .. })
            && serializers[0] == serializers[1]
            && self.stages.0.len() == other.stages.0.len()
            && self.stages.0.iter().zip(&other.stages.0).all(alike)
    }

    /// Whether a chunk of one is as good as one that the other encodes.
    pub fn encodes_like(&self, other: &Self) -> bool {
        self.decodes_like(other) && format!("{:?}", self.stages) == format!("{:?}", other.stages)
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

    fn serialized_bytes(&self, shape: &[u64]) -> usize {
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
        let (widest, copies) = match (&self.serializer, self.plain()) {
            (_, Some((false, []))) => (self.data_type.size(), 1),
            (_, Some((_, [Stage::Blosc(_) | Stage::Lzma(_)]))) => (self.data_type.size(), 3),
            (_, Some((_, [] | [_]))) => (self.data_type.size(), 2),
            (Serializer::Bytes { stored_type, .. }, _) => {
                (self.data_type.size().max(stored_type.size()), if self.is_lossless() { 4 } else { 6 })
            }
            (Serializer::Packed { stored_type, .. }, _) => (self.data_type.size().max(stored_type.size()), 8),
            (Serializer::Zarrs { .. }, _) => (self.data_type.size(), 8),
        };
        cells * widest as u64 * copies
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
                filters.iter().rev().try_for_each(|filter| {
                    scratch.apply(&mut bytes, |encoded, decoded, _| filter.decode(encoded, decoded))
                })?;
            }
            Serializer::Packed { filters, stored_type, packer } => {
                let cells = self.layout(shape).cells();
                scratch
                    .apply(&mut bytes, |encoded, decoded, _| packer.decode(encoded, *stored_type, cells, decoded))?;
                filters.iter().rev().try_for_each(|filter| {
                    scratch.apply(&mut bytes, |encoded, decoded, _| filter.decode(encoded, decoded))
                })?;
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
        Ok(bytes.unwrap_or(&scratch.result))
    }

    /// The inverse of [`Self::decode`].
    pub fn encode<'a>(&self, cells: &'a [u8], shape: &[u64], scratch: &'a mut Scratch) -> Result<&'a [u8]> {
        let mut bytes = Some(cells);
        match &self.serializer {
            Serializer::Bytes { filters, stored_type, big_endian } => {
                filters.iter().try_for_each(|filter| {
                    scratch.apply(&mut bytes, |decoded, encoded, _| filter.encode(decoded, encoded))
                })?;
                swap_if(*big_endian, *stored_type, &mut bytes, scratch)?;
            }
            Serializer::Packed { filters, stored_type, packer } => {
                filters.iter().try_for_each(|filter| {
                    scratch.apply(&mut bytes, |decoded, encoded, _| filter.encode(decoded, encoded))
                })?;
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

fn swap_if(big_endian: bool, data_type: DataType, bytes: &mut Option<&[u8]>, scratch: &mut Scratch) -> Result<()> {
    if big_endian {
        bytes.take().map(|first| scratch.result.set(first)).transpose()?;
        swap_bytes(&mut scratch.result, data_type);
    }
    Ok(())
}

/// Some of zarrs' codecs index past the end of a damaged chunk.
fn through_zarrs<T>(codec: impl FnOnce() -> Result<T, zarrs::array::CodecError>) -> Result<T> {
    without_panic(|| codec().map_err(|cause| error!(Damaged, "{cause}")))
}

fn without_panic<T>(codec: impl FnOnce() -> Result<T>) -> Result<T> {
    match std::panic::catch_unwind(std::panic::AssertUnwindSafe(codec)) {
        Ok(result) => result,
        Err(_) => bail!(Damaged, "a codec gave up on this chunk"),
    }
}
