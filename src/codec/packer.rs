//! Codecs from numbers straight to fewer bytes: pcodec, and the two that are called `packbits`.

use std::ops::Range;

use half::f16;
use pco::ChunkConfig;
use pco::data_types::Number;
use pco::standalone::{simple_compress, simple_decompress_into};

use super::guard::without_panic;
use crate::buffer::{Buffer, zeroed};
use crate::element::{Bits, Class, DataType};
use crate::error::{Result, bail, error};

#[derive(Clone, Debug)]
pub(crate) enum Packer {
    Pcodec(ChunkConfig),
    /// numcodecs' booleans: the number of padding bits, then each byte from its highest bit down.
    Booleans,
    /// Zarr v3's: these bits of each number, filling each byte from its lowest bit up.
    Bits {
        kept: Range<usize>,
        padding: PaddingCount,
    },
}

/// Where the byte is that counts the padding bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PaddingCount {
    Nowhere,
    First,
    Last,
}

/// The bits in either part of a cell that say anything.
pub(crate) fn significant_bits(data_type: DataType) -> usize {
    if data_type == DataType::Bool { 1 } else { 8 * data_type.part().size() }
}

/// Calls a generic function with pcodec's type for these cells.
macro_rules! with_number {
    ($data_type:expr, $function:ident($($argument:expr),*)) => {
        match $data_type {
            DataType::Int8 => $function::<i8>($($argument),*),
            DataType::Int16 => $function::<i16>($($argument),*),
            DataType::Int32 => $function::<i32>($($argument),*),
            DataType::Int64 | DataType::DateTime64 | DataType::TimeDelta64 => $function::<i64>($($argument),*),
            DataType::UInt8 => $function::<u8>($($argument),*),
            DataType::UInt16 => $function::<u16>($($argument),*),
            DataType::UInt32 => $function::<u32>($($argument),*),
            DataType::UInt64 => $function::<u64>($($argument),*),
            DataType::Float16 => $function::<f16>($($argument),*),
            DataType::Float32 => $function::<f32>($($argument),*),
            DataType::Float64 => $function::<f64>($($argument),*),
            other => Err(error!(Unsupported, "the codec pcodec is not supported on {} cells", other)),
        }
    };
}

impl Packer {
    pub fn takes(&self, data_type: DataType) -> bool {
        match self {
            Self::Pcodec(_) => {
                data_type.class() != Class::Complex && !matches!(data_type, DataType::Bool | DataType::BFloat16)
            }
            Self::Booleans => data_type == DataType::Bool,
            Self::Bits { kept, .. } => !kept.is_empty() && kept.end <= significant_bits(data_type),
        }
    }

    pub(super) fn is_lossless(&self, data_type: DataType) -> bool {
        !matches!(self, Self::Bits { kept, .. } if kept.len() < significant_bits(data_type))
    }

    pub(super) fn decode(&self, encoded: &[u8], data_type: DataType, cells: usize, decoded: &mut Buffer) -> Result<()> {
        match self {
            Self::Pcodec(_) => without_panic(|| with_number!(data_type, decode_pcodec(encoded, cells, decoded))),
            Self::Booleans => {
                let packed = payload(encoded, cells, PaddingCount::First)?;
                for (cells, byte) in decoded.reset(cells)?.chunks_mut(8).zip(packed) {
                    for (place, cell) in cells.iter_mut().enumerate() {
                        *cell = (byte >> (7 - place)) & 1;
                    }
                }
                Ok(())
            }
            Self::Bits { kept, padding } => {
                let part = data_type.part();
                let numbers = cells * data_type.size() / part.size();
                // zarrs leaves the count out where it keeps whole bytes as they are.
                let is_plain = kept.len() == 8 * part.size() && encoded.len() == numbers * part.size();
                let packed = if is_plain { encoded } else { payload(encoded, numbers * kept.len(), *padding)? };
                unpack_bits(packed, kept, part, decoded.reset(numbers * part.size())?);
                Ok(())
            }
        }
    }

    pub(super) fn encode(&self, cells: &[u8], data_type: DataType, encoded: &mut Buffer) -> Result<()> {
        match self {
            Self::Pcodec(settings) => with_number!(data_type, encode_pcodec(cells, settings, encoded)),
            Self::Booleans => {
                for (byte, cells) in room(encoded, cells.len(), PaddingCount::First)?.iter_mut().zip(cells.chunks(8)) {
                    *byte = cells.iter().enumerate().map(|(place, &cell)| u8::from(cell != 0) << (7 - place)).sum();
                }
                Ok(())
            }
            Self::Bits { kept, padding } => {
                let size = data_type.part().size();
                pack_bits(cells, kept, size, room(encoded, cells.len() / size * kept.len(), *padding)?);
                Ok(())
            }
        }
    }
}

fn decode_pcodec<T: Number + bytemuck::Pod>(encoded: &[u8], cells: usize, decoded: &mut Buffer) -> Result<()> {
    // A buffer of bytes is not aligned for numbers.
    let mut numbers = zeroed::<T>(cells)?;
    let progress = simple_decompress_into::<T>(encoded, &mut numbers)
        .map_err(|cause| error!(Damaged, "cannot decode pcodec: {cause}"))?;
    if !progress.finished || progress.n_processed != cells {
        bail!(Damaged, "cannot decode pcodec: it does not hold the expected {cells} numbers");
    }
    decoded.set(bytemuck::cast_slice::<T, u8>(&numbers))
}

fn encode_pcodec<T: Number + bytemuck::Pod>(cells: &[u8], settings: &ChunkConfig, encoded: &mut Buffer) -> Result<()> {
    let mut numbers = zeroed::<T>(cells.len() / size_of::<T>())?;
    bytemuck::cast_slice_mut::<T, u8>(&mut numbers).copy_from_slice(cells);
    encoded.set(&simple_compress::<T>(&numbers, settings).map_err(|cause| error!(Io, "cannot encode pcodec: {cause}"))?)
}

fn padding_bits(bits: usize) -> u8 {
    (bits.next_multiple_of(8) - bits) as u8
}

/// The bytes that hold so many bits, without the count of their padding.
fn payload(encoded: &[u8], bits: usize, padding: PaddingCount) -> Result<&[u8]> {
    let expected = padding_bits(bits);
    let parts = match padding {
        PaddingCount::Nowhere => Some((&expected, encoded)),
        PaddingCount::First => encoded.split_first(),
        PaddingCount::Last => encoded.split_last(),
    };
    match parts {
        Some((&count, packed)) if count == expected && packed.len() == bits.div_ceil(8) => Ok(packed),
        _ => bail!(Damaged, "cannot decode packbits: {} bytes do not hold the expected {bits} bits", encoded.len()),
    }
}

/// Writes the count of the padding, and gives the bytes for so many bits.
fn room(encoded: &mut Buffer, bits: usize, padding: PaddingCount) -> Result<&mut [u8]> {
    let length = bits.div_ceil(8);
    let bytes = encoded.reset(length + usize::from(padding != PaddingCount::Nowhere))?;
    match padding {
        PaddingCount::Nowhere => {}
        PaddingCount::First => bytes[0] = padding_bits(bits),
        PaddingCount::Last => bytes[length] = padding_bits(bits),
    }
    Ok(&mut bytes[usize::from(padding == PaddingCount::First)..][..length])
}

/// zarrs has this too, but extends a sign only to the end of its byte.
fn unpack_bits(packed: &[u8], kept: &Range<usize>, part: DataType, numbers: &mut [u8]) {
    let mut bytes = packed.iter();
    let mut queue: Bits = 0;
    let mut queued: usize = 0;
    let mask = !(Bits::MAX << kept.len());
    let is_signed = matches!(part.class(), Class::Signed | Class::Time);
    for number in numbers.chunks_exact_mut(part.size()) {
        while queued < kept.len() {
            queue |= Bits::from(bytes.next().copied().unwrap_or(0)) << queued;
            queued += 8;
        }
        let mut bits = (queue & mask) << kept.start;
        if is_signed && bits >> (kept.end - 1) == 1 {
            bits |= Bits::MAX << kept.end;
        }
        number.copy_from_slice(&bits.to_le_bytes()[..part.size()]);
        queue >>= kept.len();
        queued -= kept.len();
    }
}

fn pack_bits(numbers: &[u8], kept: &Range<usize>, size: usize, packed: &mut [u8]) {
    let mut numbers = numbers.chunks_exact(size);
    let mut queue: Bits = 0;
    let mut queued: usize = 0;
    let mask = !(Bits::MAX << kept.len());
    for byte in packed {
        while queued < 8 {
            queue |= ((numbers.next().map_or(0, DataType::bits_in) >> kept.start) & mask) << queued;
            queued += kept.len();
        }
        *byte = queue as u8;
        queue >>= 8;
        queued -= 8;
    }
}
