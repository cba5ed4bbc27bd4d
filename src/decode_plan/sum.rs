//! The checksums that `shaders/decode/sums.wgsl` works out in pieces, and the last step of each.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SumKind {
    Crc32,
    Crc32c,
    Adler32,
    Fletcher32,
}

/// At which point of decoding bytes are summed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Summed {
    Encoded,
    /// What the streams decode to, before a shuffle is undone.
    Expanded,
    Decoded,
}

#[derive(Clone, Debug)]
pub(crate) struct Sum {
    pub kind: SumKind,
    pub of: Summed,
    /// Never empty.
    pub range: Range<usize>,
    /// `None` if the four bytes after the range hold it.
    pub expected: Option<u32>,
}

/// What the device found in a range.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Tallied {
    bytes: u32,
    /// A CRC's register, or the sum of the units.
    first: u32,
    /// The sum of the running sums.
    second: u32,
    /// Not zero if any byte is not.
    any_bits: u32,
    following: u32,
}

impl SumKind {
    /// A CRC's polynomial with its bits reversed, or the modulus of the other sums.
    pub fn constant(self) -> u32 {
        match self {
            Self::Crc32 => 0xedb8_8320,
            Self::Crc32c => 0x82f6_3b78,
            Self::Adler32 => 65_521,
            Self::Fletcher32 => 65_535,
        }
    }

    fn finish(self, tallied: Tallied) -> u32 {
        let modulus = self.constant();
        let first = tallied.first % modulus;
        let second = tallied.second % modulus;
        match self {
            Self::Crc32 | Self::Crc32c => !tallied.first,
            // Its first sum starts at one, which the second takes in once for each byte.
            Self::Adler32 => (((second + tallied.bytes) % modulus) << 16) | ((first + 1) % modulus),
            Self::Fletcher32 => {
                // Sums are one's complement: zero only if every byte is.
                let spelled = |sum: u32| if sum == 0 && tallied.any_bits != 0 { modulus } else { sum };
                spelled(second) << 16 | spelled(first)
            }
        }
    }
}

impl Sum {
    pub fn matches(&self, tallied: Tallied) -> bool {
        let is_whole = tallied.bytes as usize == self.range.len();
        is_whole && self.kind.finish(tallied) == self.expected.unwrap_or(tallied.following)
    }
}
