//! Codecs from bytes to bytes: compressors and checksums.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::Arc;

use libdeflater::DecompressionError;
use zarrs::array::{BytesRepresentation, BytesToBytesCodecTraits, CodecOptions};
use zstd::zstd_safe::{self, DCtx};

use super::checksum::Checksum;
use super::guard::{read_all, through_zarrs, without_panic};
use super::shuffle::{shuffle, unshuffle};
use super::{blosc, lzma, zstd_encoder};
use crate::buffer::Buffer;
use crate::error::{Result, bail, error};

#[derive(Clone, Debug)]
pub(crate) enum Stage {
    Zstd {
        level: i32,
        checksum: bool,
    },
    Gzip(flate2::Compression),
    Zlib(flate2::Compression),
    Bz2(bzip2::Compression),
    Lz4,
    Lzf,
    Lzma(lzma::Settings),
    Blosc(blosc::Settings),
    /// By elements of this many bytes.
    Shuffle(usize),
    Checksum(Checksum),
    Zarrs(Arc<dyn BytesToBytesCodecTraits>),
}

/// Lends this thread's zstd decoder, whose tables and window are costly to make.
pub(crate) fn with_zstd_decoder<T>(work: impl FnOnce(&mut DCtx<'static>) -> T) -> T {
    thread_local!(static DECODER: RefCell<DCtx<'static>> = RefCell::default());
    DECODER.with_borrow_mut(work)
}

impl Stage {
    pub(super) fn name(&self) -> Cow<'static, str> {
        Cow::Borrowed(match self {
            Self::Zstd { .. } => "zstd",
            Self::Gzip(_) => "gzip",
            Self::Zlib(_) => "zlib",
            Self::Bz2(_) => "bz2",
            Self::Lz4 => "lz4",
            Self::Lzf => "lzf",
            Self::Lzma(_) => "lzma",
            Self::Blosc(settings) => return format!("blosc-{}", settings.codec).into(),
            Self::Shuffle(_) => "shuffle",
            Self::Checksum(checksum) => checksum.name(),
            Self::Zarrs(_) => "other",
        })
    }

    /// Blosc has none even around zlib, since it stores some streams as they are.
    pub(super) fn has_checksum(&self) -> bool {
        match self {
            Self::Checksum(_) | Self::Gzip(_) | Self::Zlib(_) | Self::Bz2(_) => true,
            Self::Zstd { checksum, .. } => *checksum,
            Self::Lzma(settings) => settings.has_checksum(),
            Self::Lz4 | Self::Lzf | Self::Blosc(_) | Self::Shuffle(_) | Self::Zarrs(_) => false,
        }
    }

    /// Whether the same bytes are known to decode alike. Levels and the like only matter to writing.
    pub(super) fn decodes_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Zstd { .. }, Self::Zstd { .. })
            | (Self::Gzip(_), Self::Gzip(_))
            | (Self::Zlib(_), Self::Zlib(_))
            | (Self::Bz2(_), Self::Bz2(_))
            | (Self::Blosc(_), Self::Blosc(_)) => true,
            _ => self.encodes_like(other),
        }
    }

    /// Whether both are known to have the same settings.
    pub(super) fn encodes_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Zstd { level, checksum }, Self::Zstd { level: other_level, checksum: other_checksum }) => {
                level == other_level && checksum == other_checksum
            }
            (Self::Gzip(ours), Self::Gzip(theirs)) | (Self::Zlib(ours), Self::Zlib(theirs)) => ours == theirs,
            (Self::Bz2(ours), Self::Bz2(theirs)) => ours == theirs,
            (Self::Lz4, Self::Lz4) | (Self::Lzf, Self::Lzf) => true,
            (Self::Lzma(ours), Self::Lzma(theirs)) => ours == theirs,
            (Self::Blosc(ours), Self::Blosc(theirs)) => ours == theirs,
            (Self::Shuffle(ours), Self::Shuffle(theirs)) => ours == theirs,
            (Self::Checksum(ours), Self::Checksum(theirs)) => ours == theirs,
            _ => false,
        }
    }

    /// Fails if the result would be longer than `most`. `planes` is working memory.
    pub(super) fn decode(&self, encoded: &[u8], most: usize, decoded: &mut Buffer, planes: &mut Buffer) -> Result<()> {
        let damaged = |codec: &str, cause: &dyn std::fmt::Display| error!(Damaged, "cannot decode {codec}: {cause}");
        let length = match self {
            Self::Zstd { .. } => {
                let target = decoded.reset(most)?;
                with_zstd_decoder(|decoder| decoder.decompress(target, encoded))
                    .map_err(|code| damaged("zstd", &zstd_safe::get_error_name(code)))?
            }
            Self::Gzip(_) => read_all(flate2::bufread::MultiGzDecoder::new(encoded), decoded.reset(most)?)
                .map_err(|cause| damaged("gzip", &cause))?,
            Self::Zlib(_) => {
                let inflated = libdeflater::Decompressor::new().zlib_decompress(encoded, decoded.reset(most)?);
                inflated.map_err(|cause| match cause {
                    DecompressionError::BadData => damaged("zlib", &"the stream is corrupt or cut short"),
                    DecompressionError::InsufficientSpace => {
                        damaged("zlib", &format_args!("there are more than the expected {most} bytes"))
                    }
                })?
            }
            Self::Bz2(_) => read_all(bzip2::bufread::MultiBzDecoder::new(encoded), decoded.reset(most)?)
                .map_err(|cause| damaged("bz2", &cause))?,
            Self::Lz4 => {
                let promised = encoded.first_chunk().map(|&header| u32::from_le_bytes(header) as usize);
                let length = lz4::block::decompress_to_buffer(encoded, None, decoded.reset(most)?)
                    .map_err(|cause| damaged("lz4", &cause))?;
                promised
                    .filter(|&promised| promised == length)
                    .ok_or_else(|| damaged("lz4", &"the length differs from the header's"))?
            }
            Self::Lzf => lzf_rust::decompress(encoded, decoded.reset(most)?).map_err(|cause| damaged("lzf", &cause))?,
            Self::Blosc(_) => return blosc::decode(encoded, most, decoded, planes),
            &Self::Shuffle(width) => {
                unshuffle(width, encoded, decoded.reset(encoded.len())?);
                return Ok(());
            }
            Self::Lzma(settings) => {
                let target = decoded.reset(most)?;
                without_panic(|| settings.decode(encoded, target).map_err(|cause| damaged("lzma", &cause)))?
            }
            Self::Checksum(checksum) => return checksum.decode(encoded, decoded),
            Self::Zarrs(codec) => {
                let bound = BytesRepresentation::BoundedSize(most as u64);
                return decoded
                    .set(&through_zarrs(|| codec.decode(Cow::Borrowed(encoded), &bound, &CodecOptions::default()))?);
            }
        };
        decoded.truncate(length);
        Ok(())
    }

    pub(super) fn encode(&self, bytes: &[u8], encoded: &mut Buffer) -> Result<()> {
        let most = bytes.len() + bytes.len() / 8 + 1024;
        let length = match self {
            &Self::Zstd { level, checksum } => zstd_encoder::encode(bytes, level, checksum, encoded.reset(most)?)?,
            Self::Gzip(level) => read_all(flate2::bufread::GzEncoder::new(bytes, *level), encoded.reset(most)?)?,
            Self::Zlib(level) => read_all(flate2::bufread::ZlibEncoder::new(bytes, *level), encoded.reset(most)?)?,
            Self::Bz2(level) => read_all(bzip2::bufread::BzEncoder::new(bytes, *level), encoded.reset(most)?)?,
            Self::Lz4 => lz4::block::compress_to_buffer(bytes, None, true, encoded.reset(most)?)?,
            Self::Lzf => bail!(Unsupported, "lzf is only read"),
            Self::Blosc(settings) => return settings.encode(bytes, encoded),
            &Self::Shuffle(width) => {
                shuffle(width, bytes, encoded.reset(bytes.len())?);
                return Ok(());
            }
            Self::Lzma(settings) => return encoded.set(&settings.encode(bytes)?),
            Self::Checksum(checksum) => return checksum.encode(bytes, encoded),
            Self::Zarrs(codec) => {
                return encoded.set(&through_zarrs(|| codec.encode(Cow::Borrowed(bytes), &CodecOptions::default()))?);
            }
        };
        encoded.truncate(length);
        Ok(())
    }
}
