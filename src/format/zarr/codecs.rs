//! From the codecs in Zarr metadata to a [`Chain`].

use serde_json::Value;
use zarrs::array::{Codec, CodecChain, FillValue};

use super::rare_codecs::{parse_checksum, parse_lzma, parse_packer, parse_value_codec, unsupported};
use crate::codec::{Chain, Filter, Operation, Serializer, Stage, Stages, blosc};
use crate::element::{Bits, DataType, Scalar};
use crate::error::{Result, bail, error};
use crate::json;

/// A codec's name without the prefix that zarr-python gives numcodecs, and its configuration.
pub(super) fn codec_name(codec: &Value) -> (&str, &Value) {
    let (name, configuration) = json::named(codec);
    (name.trim_start_matches("numcodecs."), configuration)
}

/// Folds the transposes at the start of `codecs` into `order`, and returns the other codecs.
pub(super) fn take_transposes<'a>(mut codecs: &'a [Value], order: &mut Vec<usize>) -> Result<&'a [Value]> {
    while let Some((("transpose", configuration), rest)) =
        codecs.split_first().map(|(codec, rest)| (codec_name(codec), rest))
    {
        let rank = order.len() as u64;
        let permutation = match configuration["order"].as_str() {
            Some("C") => (0..rank).collect(),
            Some("F") => (0..rank).rev().collect(),
            _ => json::lengths(&configuration["order"], "order of a transpose")?,
        };
        if !itertools::sorted(permutation.iter().copied()).eq(0..rank) {
            bail!(InvalidMetadata, "the transpose order {permutation:?} does not fit rank {rank}");
        }
        *order = permutation.iter().map(|&axis| order[axis as usize]).collect();
        codecs = rest;
    }
    Ok(codecs)
}

pub(super) fn is_big_endian(configuration: &Value) -> Result<bool> {
    match &configuration["endian"] {
        endian if endian.is_null() || endian == "little" => Ok(false),
        endian if endian == "big" => Ok(true),
        endian => bail!(InvalidMetadata, "the byte order is {endian}, not \"little\" or \"big\""),
    }
}

/// `order` is what transposes around a shard have made of the axes so far.
pub(super) fn parse_chain(
    codecs: &[Value],
    mut order: Vec<usize>,
    data_type: DataType,
    type_json: &Value,
    fill: Bits,
) -> Result<Chain> {
    let codecs = take_transposes(codecs, &mut order)?;
    let mut filters = Vec::new();
    let mut stored_type = data_type;
    for (position, codec) in codecs.iter().enumerate() {
        match codec_name(codec) {
            ("bytes" | "endian", configuration) => {
                let stages = parse_stages(&codecs[position + 1..], stored_type.size())?;
                let big_endian = is_big_endian(configuration)? && stored_type.size() > 1;
                return Ok(Chain {
                    conversions: Vec::new(),
                    data_type,
                    order,
                    serializer: Serializer::Bytes { filters, stored_type, big_endian },
                    stages,
                });
            }
            ("pcodec" | "packbits", _) => {
                let (packer, byte_codecs) = parse_packer(&codecs[position..], stored_type)?;
                let serializer = Serializer::Packed { filters, stored_type, packer };
                return Ok(Chain {
                    data_type,
                    order,
                    serializer,
                    stages: parse_stages(byte_codecs, 1)?,
                    conversions: Vec::new(),
                });
            }
            // They only round before writing. Stored cells are rounded already, and must not be again.
            ("bitround", _) => {}
            ("quantize", configuration)
                if configuration["astype"].is_null() || configuration["astype"] == configuration["dtype"] => {}
            (name, configuration) => match parse_filter(name, configuration, stored_type)? {
                Some(filter) => stored_type = filters.push_mut(filter).encoded,
                None => break,
            },
        }
    }

    let byte_codecs = codecs.iter().rev().take_while(|codec| parse_stage(codec, 1).is_ok()).count();
    let (typed, byte_codecs) = codecs.split_at(codecs.len() - byte_codecs);
    let names = itertools::join(typed.iter().map(|codec| json::named(codec).0), ", ");
    let unsupported =
        |cause: &dyn std::fmt::Display| error!(Unsupported, "the codecs [{names}] are not supported: {cause}");
    let metadata: Vec<_> = serde_json::from_value(typed.into()).map_err(|cause| unsupported(&cause))?;
    let type_metadata: zarrs::metadata::v3::MetadataV3 =
        serde_json::from_value(type_json.clone()).map_err(|cause| unsupported(&cause))?;
    let serializer = Serializer::Zarrs {
        codecs: CodecChain::from_metadata(&metadata).map_err(|cause| unsupported(&cause))?,
        data_type: zarrs::array::DataType::from_metadata(&type_metadata).map_err(|cause| unsupported(&cause))?,
        fill: FillValue::new(data_type.bytes_of(fill)),
    };
    Ok(Chain { data_type, order, serializer, stages: parse_stages(byte_codecs, 1)?, conversions: Vec::new() })
}

/// `type_size` is that of the elements in the bytes that the first of `codecs` receives.
pub(super) fn parse_stages(codecs: &[Value], type_size: usize) -> Result<Stages> {
    let sizes = [type_size].into_iter().chain(std::iter::repeat(1));
    codecs.iter().zip(sizes).map(|(codec, type_size)| parse_stage(codec, type_size)).collect::<Result<_>>().map(Stages)
}

fn parse_stage(codec: &Value, type_size: usize) -> Result<Stage> {
    let (name, settings) = codec_name(codec);
    let size = |key: &str| settings[key].as_u64().map(|size| size.min(i32::MAX as u64) as usize);
    // A negative level is zlib's way to ask for its default.
    let level = || size("level").map_or(6, |level| level.min(9) as u32);
    Ok(match name {
        "zstd" => Stage::Zstd {
            level: settings["level"].as_i64().unwrap_or(0) as i32,
            checksum: settings["checksum"] == true,
        },
        "gzip" => Stage::Gzip(flate2::Compression::new(level())),
        "zlib" => Stage::Zlib(flate2::Compression::new(level())),
        "bz2" => Stage::Bz2(bzip2::Compression::new(level().max(1))),
        "lz4" => Stage::Lz4,
        "lzma" => Stage::Lzma(parse_lzma(settings).ok_or_else(|| unsupported(name, settings))?),
        "crc32" | "crc32c" | "adler32" | "fletcher32" | "jenkins_lookup3" => {
            Stage::Checksum(parse_checksum(name, settings).ok_or_else(|| unsupported(name, settings))?)
        }
        "shuffle" => Stage::Shuffle(size("elementsize").unwrap_or(4).max(1)),
        "blosc" => Stage::Blosc(blosc::Settings {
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
                Ok(Ok(Codec::BytesToBytes(codec))) => Stage::Zarrs(codec),
                _ => return Err(unsupported(name, settings)),
            }
        }
    })
}

/// `None` for a codec that is no filter of numbers. `decoded` is the type that it receives.
fn parse_filter(name: &str, settings: &Value, decoded: DataType) -> Result<Option<Filter>> {
    let number = |key: &str| {
        json::number(&settings[key])
            .map(Scalar::as_f64)
            .ok_or_else(|| error!(InvalidMetadata, "the codec {name} has no {key}"))
    };
    let operation = match name {
        "astype" | "quantize" => Operation::Cast,
        "scale_offset" | "cast_value" => return parse_value_codec(name, settings, decoded).map(Some),
        "delta" => Operation::Delta,
        "fixedscaleoffset" => Operation::ScaleOffset { scale: number("scale")?, offset: number("offset")? },
        _ => return Ok(None),
    };
    let named = |keys: [&str; 2]| keys.iter().find_map(|&key| settings[key].as_str()).map_or(Ok(decoded), str::parse);
    let given = named(["dtype", "decode_dtype"])?;
    let encoded = named(["astype", "encode_dtype"])?;
    Filter::new(operation, decoded, given, encoded).map(Some).ok_or_else(|| {
        error!(Unsupported, "the codec {name} from {given} to {encoded} is not supported on {decoded} cells")
    })
}
