//! Which chains a device decodes, and the plan for one of their chunks.

use super::{Chain, Stage, blosc};
use crate::decode_plan::{self, DecodePlan, Shuffle};

/// From a chunk, its decoded length and the shuffle before its compressor.
type Planner = fn(&[u8], usize, Option<Shuffle>) -> Option<DecodePlan>;

fn planner(compressor: &Stage) -> Option<Planner> {
    match compressor {
        Stage::Zstd { .. } => Some(|chunk, length, shuffle| {
            let mut plan = DecodePlan::new(length, shuffle)?;
            decode_plan::zstd::add(&mut plan, chunk, 0..chunk.len(), 0..length).map(|()| plan)
        }),
        Stage::Lz4 => Some(|chunk, length, shuffle| {
            let promised = u32::from_le_bytes(*chunk.first_chunk()?) as usize;
            if promised != length {
                return None;
            }
            let mut plan = DecodePlan::new(length, shuffle)?;
            decode_plan::lz4::add(&mut plan, chunk, 4..chunk.len(), 0..length).map(|()| plan)
        }),
        // Blosc has a shuffle of its own, and a plan has room for one.
        Stage::Blosc(settings) if ["lz4", "lz4hc", "zstd"].contains(&settings.codec.as_str()) => {
            Some(|chunk, length, shuffle| if shuffle.is_none() { blosc::plan(chunk, length) } else { None })
        }
        _ => None,
    }
}

impl Chain {
    /// The width of the shuffle, the compressor's planner and the checksums, if those are all that there is.
    fn for_device(&self) -> Option<(Option<usize>, Planner, &[Stage])> {
        let (width, stages) = match self.plain()? {
            (true, _) => return None,
            (false, [Stage::Shuffle(width), rest @ ..]) => (Some(*width), rest),
            (false, stages) => (None, stages),
        };
        let (compressor, checksums) = stages.split_first()?;
        checksums.iter().all(|stage| matches!(stage, Stage::Checksum(..))).then_some((
            width,
            planner(compressor)?,
            checksums,
        ))
    }

    /// Whether chunks can be expected to have a [`Self::plan`].
    pub fn may_have_plan(&self) -> bool {
        self.for_device().is_some()
    }

    /// How a device would decode a chunk. Whatever is wrong with one is for [`Self::decode`] to say.
    pub fn plan(&self, mut encoded: &[u8], shape: &[u64]) -> Option<DecodePlan> {
        let ((width, planner, checksums), length) = (self.for_device()?, self.serialized_bytes(shape));
        for checksum in checksums.iter().rev() {
            encoded = checksum.checked(encoded)?;
        }
        planner(encoded, length, width.map(|width| Shuffle { of_bits: false, block_bytes: length, width }))
    }
}
