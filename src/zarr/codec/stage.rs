//! Codecs from bytes to bytes: compressors and checksums.

use std::borrow::Cow;
use std::cell::RefCell;
use std::io::{self, Read};
use std::sync::Arc;

use serde_json::Value;
use zarrs::array::{BytesRepresentation, BytesToBytesCodecTraits, Codec, CodecOptions};
use zstd::zstd_safe::{self, CCtx, CParameter, DCtx};

use super::{codec_name, through_zarrs};
use crate::blosc;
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
    Blosc(blosc::Settings),
    /// Four bytes after the data.
    Checksum(&'static str, fn(&[u8]) -> u32),
    Zarrs(Arc<dyn BytesToBytesCodecTraits>),
}

/// Lends this thread's zstd decoder, whose tables and window are costly to make.
pub(crate) fn with_zstd_decoder<T>(work: impl FnOnce(&mut DCtx<'static>) -> T) -> T {
    thread_local!(static DECODER: RefCell<DCtx<'static>> = RefCell::default());
    DECODER.with_borrow_mut(work)
}

impl Stage {
    pub(super) fn parse(codec: &Value, type_size: usize) -> Result<Self> {
        let (name, settings) = codec_name(codec);
        let size = |key: &str| settings[key].as_u64().map(|size| size.min(i32::MAX as u64) as usize);
        // A negative level is zlib's way to ask for its default.
        let level = || size("level").map_or(6, |level| level.min(9) as u32);
        Ok(match name {
            "zstd" => Self::Zstd {
                level: settings["level"].as_i64().unwrap_or(0) as i32,
                checksum: settings["checksum"] == true,
            },
            "gzip" => Self::Gzip(flate2::Compression::new(level())),
            "zlib" => Self::Zlib(flate2::Compression::new(level())),
            "bz2" => Self::Bz2(bzip2::Compression::new(level().max(1))),
            "lz4" => Self::Lz4,
            "crc32c" if settings["location"] != "start" => Self::Checksum("crc32c", crc32c::crc32c),
            "fletcher32" => Self::Checksum("fletcher32", fletcher32),
            "blosc" => Self::Blosc(blosc::Settings {
                codec: settings["cname"].as_str().unwrap_or("lz4").to_owned(),
                level: size("clevel").unwrap_or(5) as i32,
                shuffle: ["noshuffle", "shuffle", "bitshuffle"]
                    .iter()
                    .position(|mode| settings["shuffle"] == *mode)
                    .or(size("shuffle"))
                    .unwrap_or(1) as i32,
                type_size: size("typesize").filter(|&size| size > 0).unwrap_or(type_size),
                block_bytes: size("blocksize").unwrap_or(0),
            }),
            _ => {
                let metadata = serde_json::from_value::<zarrs::metadata::v3::MetadataV3>(codec.clone());
                match metadata.map(|metadata| Codec::from_metadata(&metadata)) {
                    Ok(Ok(Codec::BytesToBytes(codec))) => Self::Zarrs(codec),
                    _ => bail!(Unsupported, "the codec {name:?} with the settings {settings} is not supported"),
                }
            }
        })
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
            Self::Zlib(_) => read_all(flate2::bufread::ZlibDecoder::new(encoded), decoded.reset(most)?)
                .map_err(|cause| damaged("zlib", &cause))?,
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
            Self::Blosc(_) => return blosc::decode(encoded, most, decoded, planes),
            Self::Checksum(name, checksum) => match encoded.split_last_chunk() {
                Some((data, stored)) if checksum(data) == u32::from_le_bytes(*stored) => return decoded.set(data),
                _ => bail!(Damaged, "the {name} checksum does not match"),
            },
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
        thread_local!(static ENCODER: RefCell<CCtx<'static>> = RefCell::default());
        let most = bytes.len() + bytes.len() / 8 + 1024;
        let length = match self {
            &Self::Zstd { level, checksum } => {
                let target = encoded.reset(most)?;
                let written = ENCODER.with_borrow_mut(|encoder| {
                    encoder.set_parameter(CParameter::CompressionLevel(level))?;
                    encoder.set_parameter(CParameter::ChecksumFlag(checksum))?;
                    encoder.compress2(target, bytes)
                });
                written.map_err(|code| error!(Io, "cannot encode zstd: {}", zstd_safe::get_error_name(code)))?
            }
            Self::Gzip(level) => read_all(flate2::bufread::GzEncoder::new(bytes, *level), encoded.reset(most)?)?,
            Self::Zlib(level) => read_all(flate2::bufread::ZlibEncoder::new(bytes, *level), encoded.reset(most)?)?,
            Self::Bz2(level) => read_all(bzip2::bufread::BzEncoder::new(bytes, *level), encoded.reset(most)?)?,
            Self::Lz4 => lz4::block::compress_to_buffer(bytes, None, true, encoded.reset(most)?)?,
            Self::Blosc(settings) => return settings.encode(bytes, encoded),
            Self::Checksum(_, checksum) => {
                let (data, sum) = encoded.reset(bytes.len() + 4)?.split_at_mut(bytes.len());
                data.copy_from_slice(bytes);
                sum.copy_from_slice(&checksum(bytes).to_le_bytes());
                return Ok(());
            }
            Self::Zarrs(codec) => {
                return encoded.set(&through_zarrs(|| codec.encode(Cow::Borrowed(bytes), &CodecOptions::default()))?);
            }
        };
        encoded.truncate(length);
        Ok(())
    }
}

/// Reads to the very end, where a decoder checks its checksum. Fails if that is more than `target` holds.
fn read_all(mut source: impl Read, target: &mut [u8]) -> io::Result<usize> {
    let mut length = 0;
    while length < target.len() {
        match source.read(&mut target[length..])? {
            0 => return Ok(length),
            read => length += read,
        }
    }
    match source.read(&mut [0])? {
        0 => Ok(length),
        _ => Err(io::Error::other(format!("there are more than the expected {length} bytes"))),
    }
}

/// HDF5's checksum. The one in zarrs leaves out the last byte of an odd length.
fn fletcher32(bytes: &[u8]) -> u32 {
    // Sums are one's complement: zero only if every byte is.
    let fold = |sum: u64| if sum == 0 { 0 } else { (sum - 1) % 0xffff + 1 };
    let (mut low, mut high) = (0, 0);
    for stretch in bytes.chunks(1 << 20) {
        for pair in stretch.chunks(2) {
            low += u64::from(pair[0]) << 8 | u64::from(*pair.get(1).unwrap_or(&0));
            high += low;
        }
        (low, high) = (fold(low), fold(high));
    }
    (high << 16 | low) as u32
}
