//! Running the codecs of other crates, whatever they are given.

use std::io::{self, Read};

use crate::error::{Result, bail, error};

/// Some of zarrs' codecs index past the end of a damaged chunk.
pub(super) fn through_zarrs<T>(codec: impl FnOnce() -> Result<T, zarrs::array::CodecError>) -> Result<T> {
    without_panic(|| codec().map_err(|cause| error!(Damaged, "{cause}")))
}

pub(super) fn without_panic<T>(codec: impl FnOnce() -> Result<T>) -> Result<T> {
    crate::caught::catch(codec).unwrap_or_else(|| bail!(Damaged, "a codec gave up on this chunk"))
}

/// Reads to the very end, where a decoder checks its checksum. Fails if that is more than `target` holds.
pub(super) fn read_all(mut source: impl Read, target: &mut [u8]) -> io::Result<usize> {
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
