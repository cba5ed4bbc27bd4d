//! Bare LZ4 blocks.

use std::ffi::{c_char, c_int};

use crate::error::{Result, bail};

unsafe extern "C" {
    /// The `lz4` crate links it, but does not declare it.
    fn LZ4_decompress_safe_partial(
        source: *const c_char,
        target: *mut c_char,
        source_bytes: c_int,
        wanted_bytes: c_int,
        target_bytes: c_int,
    ) -> c_int;
}

/// The stream must give just as many bytes as `decoded` has.
pub(super) fn decode(stream: &[u8], decoded: &mut [u8]) -> Result<()> {
    match lz4::block::decompress_to_buffer(stream, Some(decoded.len() as i32), decoded) {
        Ok(written) if written == decoded.len() => Ok(()),
        Ok(written) => bail!(Damaged, "an LZ4 stream gave {written} bytes, expected {}", decoded.len()),
        Err(_) => bail!(Damaged, "an LZ4 stream is damaged"),
    }
}

/// Stops once `decoded` is full.
pub(super) fn decode_start(stream: &[u8], decoded: &mut [u8]) -> Result<()> {
    let (Ok(stream_bytes), Ok(wanted)) = (c_int::try_from(stream.len()), c_int::try_from(decoded.len())) else {
        bail!(Damaged, "an LZ4 stream is too long");
    };
    // SAFETY: both pointers come with their slices' lengths, and the function reads and writes only within those.
    let written = unsafe {
        LZ4_decompress_safe_partial(stream.as_ptr().cast(), decoded.as_mut_ptr().cast(), stream_bytes, wanted, wanted)
    };
    if written != wanted {
        bail!(Damaged, "an LZ4 stream is damaged");
    }
    Ok(())
}
