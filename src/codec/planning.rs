//! Which chains a device decodes, and the plan for one of their chunks.

use std::ops::Range;

use super::blosc;
use super::chain::Chain;
use super::checksum::Checksum;
use super::stage::Stage;
use crate::decode_plan::{self, DecodePlan, EncodedBytes, Headers, Lookup, Planner, Shuffle, Sum, SumKind, Summed};

const SUM_BYTES: usize = 4;

#[derive(Clone, Copy)]
enum Compressor {
    /// The whole chunk is what one planner takes.
    Whole(Planner),
    Blosc,
}

/// A chain that a device decodes, in the order of encoding.
struct DeviceChain {
    /// A checksum after the cells themselves, as netCDF puts it.
    cell_sum: Option<SumKind>,
    shuffle_width: Option<usize>,
    compressor: Compressor,
    checksums: Vec<Checksum>,
}

fn compressor(stage: &Stage) -> Option<Compressor> {
    match stage {
        Stage::Zstd { .. } => Some(Compressor::Whole(decode_plan::zstd::add)),
        Stage::Lz4 => Some(Compressor::Whole(decode_plan::lz4::add_with_length)),
        Stage::Zlib(_) => Some(Compressor::Whole(decode_plan::deflate::add_zlib)),
        Stage::Gzip(_) => Some(Compressor::Whole(decode_plan::deflate::add_gzip)),
        Stage::Blosc(settings) if ["lz4", "lz4hc", "zlib", "zstd"].contains(&settings.codec.as_str()) => {
            Some(Compressor::Blosc)
        }
        _ => None,
    }
}

impl DeviceChain {
    fn of(chain: &Chain) -> Option<Self> {
        let (false, mut stages) = chain.plain_as_stored()? else { return None };
        if !chain.conversions.is_empty() && !Lookup::can_do(&chain.conversions) {
            return None;
        }
        let mut cell_sum = None;
        if let [Stage::Checksum(checksum), rest @ ..] = stages {
            if checksum.at_start {
                return None;
            }
            cell_sum = Some(checksum.algorithm.on_device()?);
            stages = rest;
        }
        let mut shuffle_width = None;
        if let [Stage::Shuffle(width), rest @ ..] = stages {
            shuffle_width = Some(*width);
            stages = rest;
        }
        let compressor = compressor(stages.split_off_first()?)?;
        // Blosc has a shuffle of its own, and a plan has room for one.
        if matches!(compressor, Compressor::Blosc) && shuffle_width.is_some() {
            return None;
        }
        let as_checksum = |stage: &Stage| if let Stage::Checksum(checksum) = stage { Some(*checksum) } else { None };
        let checksums = stages.iter().map(as_checksum).collect::<Option<_>>()?;
        Some(Self { cell_sum, shuffle_width, compressor, checksums })
    }

    fn plan(&self, chunk: &dyn EncodedBytes, cell_bytes: usize) -> Option<DecodePlan> {
        let mut headers = Headers::new(chunk);
        let mut encoded = 0..chunk.length();
        let mut sums = Vec::new();
        for &checksum in self.checksums.iter().rev() {
            sums.extend(take_checksum(checksum, &mut headers, &mut encoded)?);
        }
        let mut length = cell_bytes;
        if let Some(kind) = self.cell_sum {
            sums.push(Sum { kind, of: Summed::Decoded, range: 0..cell_bytes, expected: None });
            length += SUM_BYTES;
        }
        let mut plan = match self.compressor {
            Compressor::Blosc => blosc::plan(&mut headers, encoded, length)?,
            Compressor::Whole(add) => {
                let shuffle = self.shuffle_width.map(|width| Shuffle { of_bits: false, block_bytes: length, width });
                let mut plan = DecodePlan::new(length, shuffle)?;
                add(&mut plan, &mut headers, encoded, 0..length)?;
                plan
            }
        };
        plan.sums.extend(sums);
        Some(plan)
    }
}

/// Narrows `encoded` to the bytes that a checksum guards. Gives what the device must check, unless that is done here.
fn take_checksum(checksum: Checksum, headers: &mut Headers<'_>, encoded: &mut Range<usize>) -> Option<Option<Sum>> {
    let take = if checksum.at_start { decode_plan::take_first } else { decode_plan::take_last };
    let mut stored = take(encoded, SUM_BYTES)?;
    let expected = headers.number(&mut stored, SUM_BYTES)? as u32;
    match checksum.algorithm.on_device() {
        Some(kind) => Some(Some(Sum { kind, of: Summed::Encoded, range: encoded.clone(), expected: Some(expected) })),
        None => (checksum.algorithm.of(&headers.to_vec(encoded.clone())?) == expected).then_some(None),
    }
}

impl Chain {
    /// Whether chunks can be expected to have a [`Self::plan`].
    pub fn may_have_plan(&self) -> bool {
        DeviceChain::of(self).is_some()
    }

    /// How a device would decode a chunk. Whatever is wrong with one is for [`Self::decode`] to say.
    pub fn plan(&self, chunk: &dyn EncodedBytes, shape: &[u64]) -> Option<DecodePlan> {
        let plan = DeviceChain::of(self)?.plan(chunk, self.serialized_bytes(shape))?;
        Some(DecodePlan { lookup: Lookup::new(&self.conversions, self.layout(shape).cells()), ..plan })
    }
}
