//! Counts, sizes and shapes as a person reads them.

use itertools::Itertools;

pub(super) fn count(number: u64) -> String {
    number.to_string().as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).join(",")
}

/// "1 chunk", "2 chunks".
pub(super) fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

pub(super) fn name(path: &str) -> &str {
    if path.is_empty() { "." } else { path }
}

pub(super) fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}

pub(super) fn shape(lengths: &[u64]) -> String {
    if lengths.is_empty() { "scalar".into() } else { lengths.iter().join("x") }
}
