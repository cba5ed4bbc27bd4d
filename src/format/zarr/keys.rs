//! Chunk keys, both ways.

use std::fmt::Write;

use serde_json::Value;

use crate::error::{Result, bail};
use crate::geometry::{ChunkGrid, Region};
use crate::json;

#[derive(Clone, Copy, Debug)]
pub(super) struct Keys {
    /// Whether keys start with `c`, as v3's do by default.
    prefixed: bool,
    separator: char,
}

/// Only the spelling that writers produce: no reader would ask for `01` or `+1`.
fn position(text: &str) -> Option<u64> {
    (text == "0" || !text.starts_with(['0', '+'])).then(|| text.parse().ok())?
}

impl Keys {
    /// Those of v3 by default: `c/0/0`.
    pub const STANDARD: Self = Self { prefixed: true, separator: '/' };

    pub fn parse(encoding: &Value) -> Result<Self> {
        let (prefixed, configuration) = match json::named(encoding) {
            ("default", configuration) => (true, configuration),
            ("v2", configuration) => (false, configuration),
            _ => bail!(Unsupported, "the chunk key encoding {encoding} is not supported"),
        };
        let separator = match &configuration["separator"] {
            Value::Null if prefixed => '/',
            Value::Null => '.',
            given if given == "/" => '/',
            given if given == "." => '.',
            given => bail!(InvalidMetadata, "the separator of chunk keys is {given}, not \".\" or \"/\""),
        };
        Ok(Self { prefixed, separator })
    }

    pub fn key(self, index: &[u64]) -> String {
        if index.is_empty() && !self.prefixed {
            return "0".into();
        }
        let mut key = String::with_capacity(32);
        if self.prefixed {
            key.push('c');
        }
        for position in index {
            if !key.is_empty() {
                key.push(self.separator);
            }
            _ = write!(key, "{position}");
        }
        key
    }

    /// The object that a name stands for, or `None` for a stray file.
    pub fn index(self, name: &str, grid: &ChunkGrid) -> Result<Option<Vec<u64>>> {
        let other = Self { separator: if self.separator == '/' { '.' } else { '/' }, ..self };
        match self.within(name, grid) {
            None if other.within(name, grid).is_some() => {
                bail!(
                    InvalidMetadata,
                    "this chunk key uses the separator '{}', but the metadata says '{}'",
                    other.separator,
                    self.separator
                )
            }
            index => Ok(index),
        }
    }

    fn within(self, name: &str, grid: &ChunkGrid) -> Option<Vec<u64>> {
        if grid.counts().is_empty() {
            return (name == self.key(&[])).then(Vec::new);
        }
        self.positions(name).filter(|index| grid.holds(index))
    }

    fn positions(self, name: &str) -> Option<Vec<u64>> {
        let mut parts = name.split(self.separator);
        (!self.prefixed || parts.next() == Some("c")).then(|| parts.map(position).collect())?
    }

    /// Whether keys of the objects `within`, with `/` between their parts, lie below this folder.
    pub fn may_hold_chunks(self, folder: &str, within: &Region) -> bool {
        let inside = |index: Vec<u64>| index.len() < within.ranges().len() && within.holds(&index);
        Self { separator: '/', ..self }.positions(folder).is_some_and(inside)
    }

    /// The prefixes to list for the objects `within`: as narrow as they can be without being many.
    pub fn folders(self, within: &Region, grid: &ChunkGrid) -> Vec<String> {
        const KEYS_PER_PAGE: u64 = 1000;
        let most = (within.cells() / KEYS_PER_PAGE).clamp(32, 1000);
        let leading = |depth: usize| Region::new(within.ranges()[..depth].iter().cloned());
        let narrows = |&depth: &usize| within.shape()[depth - 1] < grid.counts()[depth - 1];
        match (1..grid.counts().len()).filter(narrows).rfind(|&depth| leading(depth).cells() <= most) {
            Some(depth) if self.separator == '/' => leading(depth).indices().map(|index| self.key(&index)).collect(),
            _ => vec![String::new()],
        }
    }
}
