//! Four bytes before or after the data, which show whether it changed.

use std::ops::Range;

use crate::buffer::Buffer;
use crate::decode_plan::SumKind;
use crate::error::{Result, bail};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Algorithm {
    Crc32,
    Crc32c,
    Adler32,
    Fletcher32,
    Lookup3 { seed: u32 },
}

impl Algorithm {
    pub(super) fn of(self, data: &[u8]) -> u32 {
        match self {
            Self::Crc32 => crc32fast::hash(data),
            Self::Crc32c => crc32c::crc32c(data),
            Self::Adler32 => simd_adler32::adler32(&data),
            Self::Fletcher32 => fletcher32(data),
            Self::Lookup3 { seed } => lookup3(data, seed),
        }
    }

    /// `None` for a hash that cannot be worked out in pieces.
    pub(super) fn on_device(self) -> Option<SumKind> {
        match self {
            Self::Crc32 => Some(SumKind::Crc32),
            Self::Crc32c => Some(SumKind::Crc32c),
            Self::Adler32 => Some(SumKind::Adler32),
            Self::Fletcher32 => Some(SumKind::Fletcher32),
            Self::Lookup3 { .. } => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Checksum {
    pub algorithm: Algorithm,
    pub at_start: bool,
}

impl Checksum {
    pub fn at_end(algorithm: Algorithm) -> Self {
        Self { algorithm, at_start: false }
    }

    pub(super) fn name(self) -> &'static str {
        match self.algorithm {
            Algorithm::Crc32 => "crc32",
            Algorithm::Crc32c => "crc32c",
            Algorithm::Adler32 => "adler32",
            Algorithm::Fletcher32 => "fletcher32",
            Algorithm::Lookup3 { .. } => "jenkins_lookup3",
        }
    }

    fn of(self, data: &[u8]) -> [u8; 4] {
        self.algorithm.of(data).to_le_bytes()
    }

    fn accepts(self, data: &[u8], stored: [u8; 4]) -> bool {
        let [a, b, c, d] = self.of(data);
        // HDF5 wrote its pairs of bytes swapped before 1.6.3, and still reads that.
        stored == [a, b, c, d] || self.algorithm == Algorithm::Fletcher32 && stored == [b, a, d, c]
    }

    /// Where the data lie, if the sum matches them.
    pub(super) fn checked(self, encoded: &[u8]) -> Result<Range<usize>> {
        let parts = match self.at_start {
            true => encoded.split_first_chunk::<4>().map(|(sum, data)| (data, sum)),
            false => encoded.split_last_chunk::<4>(),
        };
        let Some((data, _)) = parts.filter(|(data, sum)| self.accepts(data, **sum)) else {
            bail!(Damaged, "the {} checksum does not match", self.name());
        };
        Ok(if self.at_start { 4..encoded.len() } else { 0..data.len() })
    }

    pub(super) fn decode(self, encoded: &[u8], decoded: &mut Buffer) -> Result<()> {
        decoded.set(&encoded[self.checked(encoded)?])
    }

    pub(super) fn encode(self, data: &[u8], encoded: &mut Buffer) -> Result<()> {
        let (sum_start, data_start) = if self.at_start { (0, 4) } else { (data.len(), 0) };
        let encoded = encoded.reset(data.len() + 4)?;
        encoded[data_start..][..data.len()].copy_from_slice(data);
        encoded[sum_start..][..4].copy_from_slice(&self.of(data));
        Ok(())
    }
}

/// HDF5's checksum. The one in zarrs leaves out the last byte of an odd length.
fn fletcher32(bytes: &[u8]) -> u32 {
    // Sums are one's complement: zero only if every byte is.
    let fold = |sum: u64| if sum == 0 { 0 } else { (sum - 1) % 0xffff + 1 };
    let mut low = 0;
    let mut high = 0;
    for stretch in bytes.chunks(1 << 20) {
        for pair in stretch.chunks(2) {
            low += u64::from(pair[0]) << 8 | u64::from(*pair.get(1).unwrap_or(&0));
            high += low;
        }
        low = fold(low);
        high = fold(high);
    }
    (high << 16 | low) as u32
}

/// Bob Jenkins' hash of little-endian words, as HDF5 and numcodecs have it.
fn lookup3(data: &[u8], seed: u32) -> u32 {
    let mut state = [0xdead_beef_u32.wrapping_add(data.len() as u32).wrapping_add(seed); 3];
    let mut blocks = data.chunks(12).peekable();
    while let Some(block) = blocks.next() {
        let mut padded = [0; 12];
        padded[..block.len()].copy_from_slice(block);
        for (word, bytes) in state.iter_mut().zip(padded.as_chunks::<4>().0) {
            *word = word.wrapping_add(u32::from_le_bytes(*bytes));
        }
        if blocks.peek().is_some() {
            for (round, turn) in [4, 6, 8, 16, 19, 4].into_iter().enumerate() {
                let this = round % 3;
                let next = (round + 1) % 3;
                let last = (round + 2) % 3;
                state[this] = state[this].wrapping_sub(state[last]) ^ state[last].rotate_left(turn);
                state[last] = state[last].wrapping_add(state[next]);
            }
        } else {
            for (round, turn) in [14, 11, 25, 16, 4, 14, 24].into_iter().enumerate() {
                let this = (round + 2) % 3;
                let last = (round + 1) % 3;
                state[this] = (state[this] ^ state[last]).wrapping_sub(state[last].rotate_left(turn));
            }
        }
    }
    state[2]
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &[u8] = b"Four score and seven years ago";

    #[test]
    fn sums_are_those_of_numcodecs_and_show_a_flipped_bit() {
        for (algorithm, at_start, sum) in [
            (Algorithm::Crc32, true, 0x3cfe_93b8_u32),
            (Algorithm::Adler32, true, 0xaa6d_0b08),
            (Algorithm::Crc32c, false, 0xa3e9_8c0d),
            (Algorithm::Lookup3 { seed: 0 }, false, 0x1777_0551),
            (Algorithm::Lookup3 { seed: 1 }, false, 0xcd62_8161),
        ] {
            let checksum = Checksum { algorithm, at_start };
            let sum = sum.to_le_bytes();
            let mut encoded = Buffer::default();
            let mut decoded = Buffer::default();
            checksum.encode(TEXT, &mut encoded).unwrap();
            let parts = if at_start { [&sum[..], TEXT] } else { [TEXT, &sum[..]] };
            assert_eq!(encoded.to_vec(), parts.concat());
            checksum.decode(&encoded, &mut decoded).unwrap();
            assert_eq!(decoded.to_vec(), TEXT);
            encoded[9] ^= 1;
            assert!(checksum.decode(&encoded, &mut decoded).is_err() && checksum.decode(&[0], &mut decoded).is_err());
        }
    }

    #[test]
    fn lookup3_of_whole_blocks() {
        assert_eq!([0, 12, 24].map(|length| lookup3(&TEXT[..length], 0)), [0xdead_beef, 0xccda_323b, 0x4eaa_9b13]);
    }
}
