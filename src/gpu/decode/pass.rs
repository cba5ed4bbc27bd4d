//! The kernels of `shaders/decode`: their sources, and the sizes of their workgroups.

use crate::gpu::Tuning;

/// A parser's lanes wait for each other's loads, and its streams are few. Small workgroups spread them over the device.
const PARSER_LANES: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::gpu) enum Pass {
    Huffman,
    ZstdSequences,
    Lz4Sequences,
    Expand,
    Checksum,
    Unshuffle,
}

macro_rules! joined {
    ($($name:literal),+) => {
        concat!($(include_str!(concat!("../../../shaders/decode/", $name, ".wgsl"))),+)
    };
}

impl Pass {
    #[cfg(test)]
    pub const ALL: [Self; 6] =
        [Self::Huffman, Self::ZstdSequences, Self::Lz4Sequences, Self::Expand, Self::Checksum, Self::Unshuffle];

    /// The whole shader. Unlike the other kernels, these do without `shaders/shared/walk.wgsl`.
    pub fn source(self) -> &'static str {
        match self {
            Self::Huffman => joined!("launch", "encoded", "huffman"),
            Self::ZstdSequences => joined!("launch", "encoded", "records", "zstd_sequences"),
            Self::Lz4Sequences => joined!("launch", "encoded", "records", "lz4_sequences"),
            Self::Expand => joined!("launch", "encoded", "records", "expand"),
            Self::Checksum => joined!("launch", "records", "checksum"),
            Self::Unshuffle => joined!("launch", "unshuffle"),
        }
    }

    pub fn workgroup_size(self, tuning: &Tuning) -> u32 {
        // The upper bounds are what the kernels' workgroup memory holds.
        let lanes = |most: u32| tuning.workgroup_size.clamp(16, most) / 4 * 4;
        match self {
            Self::Huffman | Self::ZstdSequences | Self::Lz4Sequences => PARSER_LANES,
            Self::Expand | Self::Unshuffle => lanes(256),
            Self::Checksum => lanes(64),
        }
    }
}
