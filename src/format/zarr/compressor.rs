//! The compressors that an output can be given.

use std::fmt;
use std::str::FromStr;

use serde_json::{Value, json};

use super::codecs::parse_chain;
use crate::codec::Chain;
use crate::element::DataType;
use crate::error::{Error, Result, bail, error};

/// All the codecs of an output: little-endian cells in C order, and then this.
///
/// It parses from `none`, `zstd`, `gzip`, `blosc-lz4` or `blosc-zstd`, with an optional level as in `zstd:9`.
/// Blosc shuffles the bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compressor {
    name: &'static str,
    level: i32,
    is_level_given: bool,
}

/// The name, the lowest level, the usual one and the highest.
const KINDS: [(&str, [i32; 3]); 5] = [
    ("none", [0, 0, 0]),
    ("zstd", [-7, 3, 22]),
    ("gzip", [0, 5, 9]),
    ("blosc-lz4", [0, 5, 9]),
    ("blosc-zstd", [0, 5, 9]),
];

impl FromStr for Compressor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (given, level) = text.split_once(':').map_or((text, None), |(name, level)| (name, Some(level)));
        let Some((name, [lowest, usual, highest])) = KINDS.into_iter().find(|(name, _)| *name == given) else {
            bail!(InvalidArgument, "{given:?} is no compressor: expected none, zstd, gzip, blosc-lz4 or blosc-zstd")
        };
        let is_level_given = level.is_some();
        let level =
            level.map_or(Some(usual), |level| level.parse().ok()).filter(|level| (lowest..=highest).contains(level));
        level
            .map(|level| Self { name, level, is_level_given })
            .ok_or_else(|| error!(InvalidArgument, "the level of {name} is from {lowest} to {highest}"))
    }
}

impl fmt::Display for Compressor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_level_given { write!(f, "{}:{}", self.name, self.level) } else { f.write_str(self.name) }
    }
}

impl Compressor {
    pub(crate) fn chain(self, data_type: DataType, rank: usize) -> Result<Chain> {
        parse_chain(&self.v3(data_type.size()), (0..rank).collect(), data_type, &data_type.to_string().into(), 0)
    }

    /// As v2's `compressor`.
    pub(super) fn v2(self) -> Value {
        match (self.name, self.name.strip_prefix("blosc-")) {
            ("none", _) => Value::Null,
            (_, Some(inner)) => {
                json!({"id": "blosc", "cname": inner, "clevel": self.level, "shuffle": 1, "blocksize": 0})
            }
            (name, None) => json!({"id": name, "level": self.level}),
        }
    }

    /// As v3's `codecs`.
    pub(super) fn v3(self, cell_bytes: usize) -> Vec<Value> {
        let (name, configuration) = match (self.name, self.name.strip_prefix("blosc-")) {
            (_, Some(inner)) => (
                "blosc",
                json!({"cname": inner, "clevel": self.level, "shuffle": "shuffle", "typesize": cell_bytes, "blocksize": 0}),
            ),
            ("zstd", _) => ("zstd", json!({"level": self.level, "checksum": false})),
            (name, _) => (name, json!({"level": self.level})),
        };
        let mut codecs = vec![json!({"name": "bytes", "configuration": {"endian": "little"}})];
        codecs.extend((name != "none").then(|| json!({"name": name, "configuration": configuration})));
        codecs
    }
}
