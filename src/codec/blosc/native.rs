//! The two calls into c-blosc.

use std::ffi::CString;

use super::header::{HEADER_BYTES, Header};
use crate::buffer::Buffer;
use crate::error::{Result, bail, error};

/// How to compress.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Settings {
    pub codec: String,
    pub level: i32,
    /// 0 for none, 1 by bytes and 2 by bits.
    pub shuffle: i32,
    pub type_size: usize,
    /// 0 leaves it to the library.
    pub block_bytes: usize,
}

impl Settings {
    pub fn encode(&self, bytes: &[u8], encoded: &mut Buffer) -> Result<()> {
        let refused = || error!(Unsupported, "Blosc cannot compress {} bytes with {self:?}", bytes.len());
        // The library reports these on standard error, and divides by the type size.
        if !(0..=9).contains(&self.level)
            || !(0..=2).contains(&self.shuffle)
            || self.type_size == 0
            || bytes.len() > i32::MAX as usize - HEADER_BYTES
        {
            return Err(refused());
        }
        let codec = CString::new(self.codec.as_str()).map_err(|_| refused())?;
        let target = encoded.reset(bytes.len() + HEADER_BYTES)?;
        // SAFETY: both pointers come with their slices' lengths, `codec` ends in a zero, and the `_ctx` call shares no state.
        let written = unsafe {
            blosc_src::blosc_compress_ctx(
                self.level,
                self.shuffle,
                self.type_size,
                bytes.len(),
                bytes.as_ptr().cast(),
                target.as_mut_ptr().cast(),
                target.len(),
                codec.as_ptr(),
                self.block_bytes,
                1,
            )
        };
        encoded.truncate(usize::try_from(written).ok().filter(|&written| written > 0).ok_or_else(refused)?);
        Ok(())
    }
}

/// Fills `decoded`, which has the length that the chunk's header gives.
pub(super) fn decode(chunk: &[u8], decoded: &mut [u8]) -> Result<()> {
    // The library is not told the length of `chunk`, and trusts the header for it.
    Header::parse(chunk, chunk.len() as u64, decoded.len())?;
    // SAFETY: the header's encoded size, which bounds every read, is the length of `chunk`, and writes are bounded by `decoded.len()`.
    let written = unsafe {
        blosc_src::blosc_decompress_ctx(chunk.as_ptr().cast(), decoded.as_mut_ptr().cast(), decoded.len(), 1)
    };
    if usize::try_from(written) != Ok(decoded.len()) {
        bail!(Damaged, "a Blosc block is damaged");
    }
    Ok(())
}
