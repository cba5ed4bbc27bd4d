//! The kernels of `shaders/decode`: their sources, and the sizes of their workgroups.

use super::tuning::Tuning;
use crate::decode_plan::{DecodePlan, Parser};

/// A parser's lanes wait for each other's loads, and its streams are few. Small workgroups spread them over the device.
const PARSER_LANES: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Pass {
    ZstdTables,
    Huffman,
    ZstdSequences,
    Lz4Sequences,
    Inflate,
    Expand,
    Checksum,
    Unshuffle,
    Sums,
    Convert,
}

macro_rules! joined {
    ($($name:literal),+) => {
        concat!($(include_str!(concat!("../../shaders/decode/", $name, ".wgsl"))),+)
    };
}

impl Pass {
    pub const ALL: [Self; 10] = [
        Self::ZstdTables,
        Self::Huffman,
        Self::ZstdSequences,
        Self::Lz4Sequences,
        Self::Inflate,
        Self::Expand,
        Self::Checksum,
        Self::Unshuffle,
        Self::Sums,
        Self::Convert,
    ];

    /// That of its shader's file.
    pub fn name(self) -> &'static str {
        match self {
            Self::ZstdTables => "zstd_tables",
            Self::Huffman => "huffman",
            Self::ZstdSequences => "zstd_sequences",
            Self::Lz4Sequences => "lz4_sequences",
            Self::Inflate => "inflate",
            Self::Expand => "expand",
            Self::Checksum => "checksum",
            Self::Unshuffle => "unshuffle",
            Self::Sums => "sums",
            Self::Convert => "convert",
        }
    }

    /// The whole shader. Unlike the other kernels, these do without `shaders/shared/walk.wgsl`.
    pub fn source(self) -> &'static str {
        match self {
            Self::ZstdTables => joined!("launch", "encoded", "records", "zstd_tables"),
            Self::Huffman => joined!("launch", "encoded", "huffman"),
            Self::ZstdSequences => joined!("launch", "encoded", "records", "zstd_sequences"),
            Self::Lz4Sequences => joined!("launch", "encoded", "records", "lz4_sequences"),
            Self::Inflate => joined!("launch", "encoded", "records", "deflate_codes", "inflate"),
            Self::Expand => joined!("launch", "encoded", "records", "expand"),
            Self::Checksum => joined!("launch", "records", "checksum"),
            Self::Unshuffle => joined!("launch", "grouped", "unshuffle"),
            Self::Sums => joined!("launch", "encoded", "grouped", "sums"),
            Self::Convert => joined!("launch", "grouped", "convert"),
        }
    }

    pub fn workgroup_size(self, tuning: &Tuning) -> u32 {
        // The upper bounds are what the kernels' workgroup memory holds.
        let lanes = |most: u32| tuning.workgroup_size.clamp(16, most) / 4 * 4;
        match self {
            Self::Huffman | Self::ZstdSequences | Self::Lz4Sequences => PARSER_LANES,
            Self::ZstdTables | Self::Sums => 64,
            Self::Inflate => tuning.inflate_lanes.clamp(16, 256),
            Self::Expand | Self::Unshuffle | Self::Convert => lanes(256),
            Self::Checksum => lanes(64),
        }
    }

    pub fn is_needed_by(self, plan: &DecodePlan) -> bool {
        let uses = |parser: Parser| plan.streams.iter().any(|stream| stream.parser == parser);
        match self {
            Self::ZstdTables | Self::ZstdSequences => uses(Parser::Zstd),
            Self::Huffman => !plan.huffman_streams.is_empty(),
            Self::Lz4Sequences => uses(Parser::Lz4),
            Self::Inflate => uses(Parser::Deflate),
            Self::Expand => true,
            Self::Checksum => plan.blocks.iter().filter_map(|block| block.frame_end).any(|end| end.checksum.is_some()),
            Self::Unshuffle => plan.filter.is_some(),
            Self::Sums => !plan.sums.is_empty(),
            Self::Convert => plan.lookup.is_some(),
        }
    }
}
