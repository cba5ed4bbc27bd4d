//! The settings of the codecs that fewer stores use: LZMA, checksums, pcodec, packbits, and v3's value codecs.

use lzma_rust2::{CheckType, DICT_SIZE_MAX, DICT_SIZE_MIN, LzmaOptions};
use pco::{ChunkConfig, DeltaSpec, ModeSpec, PagingSpec};
use serde_json::Value;

use super::fill::parse_fill;
use crate::codec::checksum::{Algorithm, Checksum};
use crate::codec::lzma::{self, Container};
use crate::codec::packer::{Packer, PaddingCount, significant_bits};
use crate::codec::value::{OutOfRange, Rounding, ScalarMap, ValueCodec};
use crate::codec::{Filter, Operation};
use crate::element::{Class, DataType, Scalar};
use crate::error::{Error, Result, bail, error};
use crate::json;

/// liblzma's numbers for its filters.
const LZMA1: u64 = 0x4000_0000_0000_0001;
const LZMA2: u64 = 0x21;
const LZMA_DELTA: u64 = 3;

pub(super) fn unsupported(name: &str, settings: &Value) -> Error {
    error!(Unsupported, "the codec {name:?} with the settings {settings} is not supported")
}

/// A setting that is a count, or `default` if it is absent.
fn count(setting: &Value, default: u64) -> Option<u64> {
    if setting.is_null() { Some(default) } else { setting.as_u64() }
}

/// A setting that is one of some words. The first is the default.
fn choice<T: Clone>(setting: &Value, choices: &[(&str, T)]) -> Option<T> {
    choices.iter().find(|(word, _)| setting.is_null() || *setting == *word).map(|(_, choice)| choice.clone())
}

pub(super) fn parse_checksum(name: &str, settings: &Value) -> Option<Checksum> {
    let (algorithm, usually_at_start) = match name {
        "crc32" => (Algorithm::Crc32, true),
        "adler32" => (Algorithm::Adler32, true),
        "crc32c" => (Algorithm::Crc32c, false),
        "fletcher32" => return Some(Checksum::at_end(Algorithm::Fletcher32)),
        "jenkins_lookup3" if settings["prefix"].is_null() => {
            let seed = count(&settings["initval"], 0)?.try_into().ok()?;
            return Some(Checksum::at_end(Algorithm::Lookup3 { seed }));
        }
        _ => return None,
    };
    let at_start = choice(&settings["location"], &[("", usually_at_start), ("start", true), ("end", false)])?;
    Some(Checksum { algorithm, at_start })
}

pub(super) fn parse_lzma(settings: &Value) -> Option<lzma::Settings> {
    let filters = settings["filters"].as_array().map_or(&[][..], Vec::as_slice);
    let (coder, before) = filters.split_last().unwrap_or((settings, &[]));
    // The bits above the level ask for more effort, which changes nothing for a reader.
    let mut options = LzmaOptions::with_preset((count(&coder["preset"], 6)? & 0x1f) as u32);
    let bits = |key: &str, default: u32| count(&coder[key], default.into()).filter(|&bits| bits <= 4);
    options.lc = bits("lc", options.lc)? as u32;
    options.lp = bits("lp", options.lp)? as u32;
    options.pb = bits("pb", options.pb)? as u32;
    let dictionary = count(&coder["dict_size"], options.dict_size.into())?;
    options.dict_size = dictionary.clamp(DICT_SIZE_MIN.into(), DICT_SIZE_MAX.into()) as u32;

    let container = match (count(&settings["format"], 1)?, coder["id"].as_u64()) {
        (1, _) => Container::Xz(match settings["check"].as_i64() {
            Some(0) => CheckType::None,
            Some(1) => CheckType::Crc32,
            Some(10) => CheckType::Sha256,
            _ => CheckType::Crc64,
        }),
        (2, _) => Container::Alone,
        (3, Some(LZMA1)) => Container::RawLzma1,
        (3, Some(LZMA2)) => Container::RawLzma2,
        _ => return None,
    };
    let distance = |filter: &Value| {
        let distance = count(&filter["dist"], 1)?;
        (filter["id"] == LZMA_DELTA && (1..=256).contains(&distance)).then_some(distance as usize)
    };
    let deltas = match container {
        Container::Xz(_) | Container::Alone => Vec::new(),
        Container::RawLzma1 | Container::RawLzma2 => before.iter().map(distance).collect::<Option<_>>()?,
    };
    (options.lc + options.lp <= 4 && before.len() <= 3).then_some(lzma::Settings { container, options, deltas })
}

/// From the codecs that begin with `pcodec` or `packbits`, the packer and the byte codecs after it.
pub(super) fn parse_packer(codecs: &[Value], data_type: DataType) -> Result<(Packer, &[Value])> {
    let (codec, mut rest) = codecs.split_first().unwrap_or((&Value::Null, &[]));
    let (name, settings) = json::named(codec);
    let packer = match name {
        "packbits" => parse_bits(settings, data_type),
        // To zarr-python it is a filter that gives an array of bytes.
        "numcodecs.packbits" => {
            let after = rest.split_first().filter(|(next, _)| ["bytes", "endian"].contains(&json::named(next).0));
            rest = after.ok_or_else(|| error!(Unsupported, "the codec {name} is supported only before bytes"))?.1;
            Some(Packer::Booleans)
        }
        _ => Some(Packer::Pcodec(parse_pcodec(settings))),
    };
    match packer {
        Some(packer) if packer.takes(data_type) => Ok((packer, rest)),
        _ => {
            bail!(Unsupported, "the codec {name:?} with the settings {settings} is not supported on {data_type} cells")
        }
    }
}

fn parse_bits(settings: &Value, data_type: DataType) -> Option<Packer> {
    let places =
        [("none", PaddingCount::Nowhere), ("first_byte", PaddingCount::First), ("last_byte", PaddingCount::Last)];
    let bit = |key: &str, default: usize| Some(usize::from(u8::try_from(count(&settings[key], default as u64)?).ok()?));
    let kept = bit("first_bit", 0)?..bit("last_bit", significant_bits(data_type) - 1)? + 1;
    Some(Packer::Bits { kept, padding: choice(&settings["padding_encoding"], &places)? })
}

/// A stream describes itself, so a setting that is not understood only changes how well a new one compresses.
fn parse_pcodec(settings: &Value) -> ChunkConfig {
    let number = |key: &str, most: u64| settings[key].as_u64().map(|number| number.min(most) as usize);
    let delta = match (settings["delta_spec"].as_str(), number("delta_encoding_order", 7)) {
        (Some("none" | "no_op"), _) => DeltaSpec::NoOp,
        (Some("try_lookback"), _) => DeltaSpec::TryLookback,
        (_, Some(order)) => DeltaSpec::TryConsecutive(order),
        (_, None) => DeltaSpec::Auto,
    };
    let page = number("equal_pages_up_to", 1 << 24).unwrap_or(pco::DEFAULT_MAX_PAGE_N).max(pco::FULL_BATCH_N);
    ChunkConfig::default()
        .with_compression_level(number("level", 12).unwrap_or(pco::DEFAULT_COMPRESSION_LEVEL))
        .with_mode_spec(if settings["mode_spec"] == "classic" { ModeSpec::Classic } else { ModeSpec::Auto })
        .with_delta_spec(delta)
        .with_paging_spec(PagingSpec::EqualPagesUpTo(page))
        .with_enable_8_bit(true)
}

/// `scale_offset` or `cast_value`, on cells of the type `decoded`.
pub(super) fn parse_value_codec(name: &str, settings: &Value, decoded: DataType) -> Result<Filter> {
    let is_cast = name == "cast_value";
    let (encoded, known) = match is_cast {
        true => {
            let encoded =
                json::named(&settings["data_type"]).0.parse::<DataType>().map_err(|_| unsupported(name, settings))?;
            (encoded, &["data_type", "rounding", "out_of_range", "scalar_map"][..])
        }
        false => (decoded, &["scale", "offset"][..]),
    };
    // Both specifications reserve other settings for versions that may read differently.
    if settings.as_object().is_some_and(|settings| settings.keys().any(|key| !known.contains(&key.as_str()))) {
        return Err(unsupported(name, settings));
    }
    let refusal = || error!(Unsupported, "the codec {name} from {decoded} to {encoded} is not supported");
    if [decoded, encoded].iter().any(|kind| matches!(kind.class(), Class::Time | Class::Complex)) {
        return Err(refusal());
    }
    let codec = if is_cast { parse_cast(settings, decoded, encoded) } else { parse_scale_offset(settings, decoded) };
    let codec =
        codec.ok_or_else(|| error!(InvalidMetadata, "the settings {settings} of {name} do not fit {decoded} cells"))?;
    Filter::new(Operation::Value(codec), decoded, decoded, encoded).ok_or_else(refusal)
}

/// A value spelled as a fill value of this type would be.
fn scalar(value: &Value, data_type: DataType) -> Option<Scalar> {
    Some(Scalar::from_bits(parse_fill(value, data_type).ok()??, data_type))
}

fn parse_scale_offset(settings: &Value, data_type: DataType) -> Option<ValueCodec> {
    let number = |key: &str, default: u8| scalar(settings.get(key).unwrap_or(&Value::from(default)), data_type);
    let scale = number("scale", 1)?;
    let offset = number("offset", 0)?;
    (scale.as_f64() != 0.0).then_some(ValueCodec::ScaleOffset { scale, offset })
}

fn parse_cast(settings: &Value, decoded: DataType, encoded: DataType) -> Option<ValueCodec> {
    let roundings = [
        ("nearest-even", Rounding::NearestEven),
        ("nearest-away", Rounding::NearestAway),
        ("towards-zero", Rounding::TowardsZero),
        ("towards-positive", Rounding::TowardsPositive),
        ("towards-negative", Rounding::TowardsNegative),
    ];
    let ranges = [("error", OutOfRange::Fail), ("clamp", OutOfRange::Clamp), ("wrap", OutOfRange::Wrap)];
    let map = |direction: &str, from: DataType, to: DataType| -> Option<ScalarMap> {
        let entry = |pair: &Value| Some((scalar(&pair[0], from)?, parse_fill(&pair[1], to).ok()??));
        match &settings["scalar_map"][direction] {
            Value::Null => Some(Vec::new()),
            pairs => pairs.as_array()?.iter().map(entry).collect(),
        }
    };
    Some(ValueCodec::Cast {
        rounding: choice(&settings["rounding"], &roundings)?,
        out_of_range: choice(&settings["out_of_range"], &ranges)?,
        encoding: map("encode", decoded, encoded)?,
        decoding: map("decode", encoded, decoded)?,
    })
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::prelude::BASE64_STANDARD;
    use serde_json::json;

    use super::super::codecs::parse_chain;
    use super::*;
    use crate::codec::{Chain, Scratch};
    use crate::error::ErrorKind;

    fn chain(codecs: Value, data_type: DataType) -> Result<Chain> {
        parse_chain(codecs.as_array().unwrap(), vec![0], data_type, &json!(data_type.to_string()), 0)
    }

    /// Reads what another writer stored and what it stores itself, and refuses either when it is cut or too long.
    fn check<T: bytemuck::Pod>(chain: &Chain, stored: &[u8], cells: &[T]) {
        let (count, cells) = (cells.len() as u64, bytemuck::cast_slice::<T, u8>(cells));
        let scratch = &mut Scratch::default();
        let own = chain.encode(cells, &[count], scratch).unwrap().to_vec();
        for stored in [stored, &own[..]] {
            assert_eq!(chain.decode(stored, &[count], scratch).unwrap(), cells, "{chain:?}");
            assert_eq!(chain.decode(stored, &[count - 1], scratch).unwrap_err().kind(), ErrorKind::Damaged);
            for length in 0..stored.len() {
                assert_eq!(chain.decode(&stored[..length], &[count], scratch).unwrap_err().kind(), ErrorKind::Damaged);
            }
        }
    }

    #[test]
    fn lzma_in_every_container() {
        let xz = "/Td6WFoAAATm1rRGAgAhARYAAAB0L+Wj4AALAAhdADCYiKfqJQAAAJPPQ1RJFDZdAAEkDKYY2NgftvN9AQAAAAAEWVo=";
        let with_delta = json!([{"id": LZMA_DELTA, "dist": 3}, {"id": LZMA2, "preset": 1}]);
        for (settings, stored) in [
            (json!({"format": 1, "check": -1, "preset": null, "filters": null}), xz),
            (json!({"format": 2}), "XQAAgAD//////////wAwmIin62KBo///YWQAAA=="),
            (json!({"format": 3, "filters": with_delta}), "4AALAAldADCYiJCHaewAAAA="),
            (json!({"format": 3, "filters": [{"id": LZMA1, "lc": 2}]}), "ADCYiKfrYoGj//9hZAAA"),
        ] {
            let codecs = json!(["bytes", {"name": "numcodecs.lzma", "configuration": settings}]);
            let chain = chain(codecs, DataType::UInt8).unwrap();
            check::<u8>(&chain, &BASE64_STANDARD.decode(stored).unwrap(), b"abcabcabcabc");
            assert_eq!(chain.has_checksum(), stored == xz);
        }
    }

    #[test]
    fn pcodec() {
        let stored = BASE64_STANDARD.decode("cGNvIQMAAgEEAQgDAAAAIgCw/28AGQgAarAAAA==").unwrap();
        check::<i16>(&chain(json!(["numcodecs.pcodec"]), DataType::Int16).unwrap(), &stored, &[1, 2, -3, 400]);
    }

    #[test]
    fn both_kinds_of_packbits() {
        let booleans = chain(json!(["numcodecs.packbits", "bytes"]), DataType::Bool).unwrap();
        check::<u8>(&booleans, &[6, 144, 192], &[1, 0, 0, 1, 0, 0, 0, 0, 1, 1]);
        let settings = json!({"first_bit": 1, "last_bit": 4, "padding_encoding": "last_byte"});
        let nibbles = chain(json!([{"name": "packbits", "configuration": settings}]), DataType::Int16).unwrap();
        check::<i16>(&nibbles, &[0xf1, 0x08, 4], &[2, -2, -16]);
        assert!(booleans.is_lossless() && !nibbles.is_lossless());
    }

    #[test]
    fn scale_offset_and_cast_value() {
        let scale = json!({"name": "scale_offset", "configuration": {"offset": -1, "scale": 4}});
        let cast = json!({"data_type": "uint8", "scalar_map": {"encode": [["NaN", 0]], "decode": [[0, "NaN"]]}});
        let codecs = json!([scale, {"name": "cast_value", "configuration": cast}, "bytes"]);
        check::<f32>(&chain(codecs.clone(), DataType::Float32).unwrap(), &[0, 1, 255], &[f32::NAN, -0.75, 62.75]);
        check::<f64>(&chain(codecs, DataType::Float64).unwrap(), &[1, 255], &[-0.75, 62.75]);

        let integers = chain(json!([scale, "bytes"]), DataType::Int8).unwrap();
        let scratch = &mut Scratch::default();
        check::<i8>(&integers, &[0, 12], &[-1, 2]);
        assert_eq!(integers.decode(&[13], &[1], scratch).unwrap_err().kind(), ErrorKind::Damaged);
        assert_eq!(integers.encode(&[31], &[1], scratch).unwrap_err().kind(), ErrorKind::Refused);
    }

    #[test]
    fn what_is_refused_is_named() {
        for (codecs, name) in [
            (json!([{"name": "numcodecs.zfpy", "configuration": {}}]), "zfpy"),
            (json!(["numcodecs.packbits", "bytes"]), "packbits"),
            (json!([{"name": "scale_offset", "configuration": {"scale": 0}}, "bytes"]), "scale_offset"),
            (json!([{"name": "cast_value", "configuration": {"data_type": "int4"}}, "bytes"]), "cast_value"),
            (json!(["bytes", {"name": "numcodecs.lzma", "configuration": {"format": 3}}]), "lzma"),
        ] {
            assert!(chain(codecs, DataType::Float32).unwrap_err().cause().contains(name), "{name}");
        }
    }
}
