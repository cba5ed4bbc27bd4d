//! Decoding only some bytes of a chunk: rows of an uncompressed one, blocks of Blosc, or the start of zstd and LZ4.

use std::ops::Range;

use zstd::zstd_safe::{DParameter, InBuffer, OutBuffer, ResetDirective, get_frame_content_size};

use super::blosc::{self, HEADER_BYTES, Header};
use super::chain::{Chain, swap_bytes};
use super::lz4;
use super::stage::{Stage, with_zstd_decoder};
use super::stages::Scratch;
use crate::buffer::Buffer;
use crate::error::Result;
use crate::store::SpanReader;

/// A chunk's stored bytes, without the checksums around them.
struct Payload<'a, 'r> {
    reader: &'a mut SpanReader<'r>,
    range: Range<usize>,
}

/// The one compressor of a chain, or none.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Compressor {
    None,
    Blosc,
    Zstd,
    Lz4,
}

impl Chain {
    /// With the checksums after it. gzip and zlib are none of these, since they end in a checksum of their own.
    fn partly_decodable(&self) -> Option<(Compressor, &[Stage])> {
        let (_, stages) = self.plain_as_stored()?;
        let (compressor, checksums) = match stages {
            [Stage::Blosc(_), rest @ ..] => (Compressor::Blosc, rest),
            [Stage::Zstd { .. }, rest @ ..] => (Compressor::Zstd, rest),
            [Stage::Lz4, rest @ ..] => (Compressor::Lz4, rest),
            rest => (Compressor::None, rest),
        };
        let may_refuse = self.conversions.iter().any(|conversion| conversion.may_refuse());
        (!may_refuse && checksums.iter().all(|it| matches!(it, Stage::Checksum(_)))).then_some((compressor, checksums))
    }

    pub fn decodes_pieces(&self) -> bool {
        self.partly_decodable().is_some()
    }

    /// Whether a piece of a chunk needs only a piece of its stored bytes, wherever it lies.
    pub fn is_seekable(&self) -> bool {
        matches!(self.partly_decodable(), Some((Compressor::None | Compressor::Blosc, [])))
    }

    /// Leaves a whole chunk in `scratch.result`, of which only the `wanted` cells are right. They rise and do not overlap.
    ///
    /// Returns the bytes that the codec gave. `None` leaves the chunk to [`Self::decode`], which also says what is wrong.
    pub fn decode_part(
        &self,
        reader: &mut SpanReader<'_>,
        shape: &[u64],
        wanted: &[Range<usize>],
        scratch: &mut Scratch,
    ) -> Result<Option<usize>> {
        let (Some((compressor, checksums)), Some((big_endian, _))) = (self.partly_decodable(), self.plain_as_stored())
        else {
            return Ok(None);
        };
        let in_bytes = |size: usize| wanted.iter().map(move |cells| cells.start * size..cells.end * size);
        let bytes: Vec<_> = in_bytes(self.data_type.size()).collect();
        let target = scratch.result.reset(self.serialized_bytes(shape))?;
        let end = bytes.last().map_or(0, |last| last.end);
        let mut payload = Payload::checked(reader, checksums)?;
        let decoded = match compressor {
            Compressor::None if payload.range.len() != target.len() => None,
            Compressor::None => Some(payload.copy(&bytes, target)?),
            Compressor::Blosc => payload.blosc(&bytes, target, &mut scratch.planes)?,
            Compressor::Zstd => payload.zstd(end, target)?,
            Compressor::Lz4 => payload.lz4(end, target)?,
        };
        if decoded.is_none() {
            return Ok(None);
        }
        if big_endian {
            for range in bytes {
                swap_bytes(&mut target[range], self.data_type);
            }
        }
        for conversion in &self.conversions {
            scratch.apply(&mut None, |cells, converted, _| {
                let converted = converted.reset(cells.len() / conversion.from.size() * conversion.to.size())?;
                for (from, to) in in_bytes(conversion.from.size()).zip(in_bytes(conversion.to.size())) {
                    conversion.apply(&cells[from], &mut converted[to])?;
                }
                Ok(())
            })?;
        }
        Ok(decoded)
    }
}

impl<'a, 'r> Payload<'a, 'r> {
    fn checked(reader: &'a mut SpanReader<'r>, checksums: &[Stage]) -> Result<Self> {
        let mut range = 0..reader.len() as usize;
        for stage in checksums.iter().rev() {
            if let Stage::Checksum(checksum) = stage {
                let data = checksum.checked(&reader.all()?[range.clone()])?;
                range = range.start + data.start..range.start + data.end;
            }
        }
        Ok(Self { reader, range })
    }

    /// As much of `part` as there is.
    fn get(&mut self, part: Range<usize>) -> Result<&[u8]> {
        let [start, end] = [part.start, part.end].map(|at| self.range.end.min(self.range.start + at) as u64);
        self.reader.get(start..end)
    }

    fn copy(&mut self, wanted: &[Range<usize>], target: &mut [u8]) -> Result<usize> {
        for bytes in wanted {
            self.reader.read_into((self.range.start + bytes.start) as u64, &mut target[bytes.clone()])?;
        }
        Ok(wanted.iter().map(Range::len).sum())
    }

    fn blosc(&mut self, wanted: &[Range<usize>], target: &mut [u8], planes: &mut Buffer) -> Result<Option<usize>> {
        let length = self.range.len() as u64;
        let header = Header::parse(self.get(0..HEADER_BYTES)?, length, target.len())?;
        if header.decoded_bytes != target.len() {
            return Ok(None);
        }
        if header.is_plain() {
            self.range.start += HEADER_BYTES;
            return self.copy(wanted, target).map(Some);
        }
        let offsets = header.offsets(self.get(header.table())?)?;
        let mut decoded = 0;
        for (block, stored) in header.blocks().zip(header.extents(&offsets)) {
            let first = wanted.partition_point(|bytes| bytes.end <= block.start);
            let inside = &wanted[first..wanted.partition_point(|bytes| bytes.start < block.end)];
            let (Some(first), Some(last)) = (inside.first(), inside.last()) else { continue };
            let own = first.start.max(block.start) - block.start..last.end.min(block.end) - block.start;
            match blosc::decode_block(&header, self.get(stored)?, own, &mut target[block], planes) {
                Ok(bytes) => decoded += bytes,
                Err(_) => return Ok(None),
            }
        }
        Ok(Some(decoded))
    }

    /// Block by block, and straight into `target`, until that reaches `end`.
    fn zstd(&mut self, end: usize, target: &mut [u8]) -> Result<Option<usize>> {
        const LONGEST_HEADER: usize = 18;
        const DESCRIPTOR: usize = 4;
        const HAS_CHECKSUM: u8 = 0x04;
        let header = self.get(0..LONGEST_HEADER)?;
        // Without the size in its header, only the end of a frame shows that it is of another chunk's length.
        let is_as_long =
            get_frame_content_size(header).is_ok_and(|size| size.is_none_or(|it| it == target.len() as u64));
        if !is_as_long || header.get(DESCRIPTOR).is_none_or(|flags| flags & HAS_CHECKSUM != 0) {
            return Ok(None);
        }
        with_zstd_decoder(|decoder| {
            _ = decoder.reset(ResetDirective::SessionOnly);
            _ = decoder.set_parameter(DParameter::StableOutBuffer(true));
            let mut output = OutBuffer::around(target);
            let mut next = 0..LONGEST_HEADER;
            let mut decode = || {
                while output.pos() < end {
                    let mut input = InBuffer::around(self.get(next.clone())?);
                    match decoder.decompress_stream(&mut output, &mut input) {
                        Ok(needed) if input.pos() > 0 && (needed > 0 || output.pos() >= end) => {
                            next = next.start + input.pos()..next.start + input.pos() + needed;
                        }
                        _ => return Ok(None),
                    }
                }
                Ok(Some(output.pos()))
            };
            let decoded = decode();
            _ = decoder.reset(ResetDirective::SessionAndParameters);
            decoded
        })
    }

    /// numcodecs puts the decoded length first.
    fn lz4(&mut self, end: usize, target: &mut [u8]) -> Result<Option<usize>> {
        let Some((length, stream)) = self.get(0..self.range.len())?.split_first_chunk() else { return Ok(None) };
        let is_as_long = u32::from_le_bytes(*length) as usize == target.len();
        Ok((is_as_long && lz4::decode_start(stream, &mut target[..end]).is_ok()).then_some(end))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::Stages;
    use crate::codec::checksum::{Algorithm, Checksum};
    use crate::element::DataType;
    use crate::store::{Access, Span};

    const CELLS: usize = 300_001;

    fn chains() -> Vec<Vec<Stage>> {
        let blosc = |codec: &str, level, shuffle| {
            Stage::Blosc(blosc::Settings { codec: codec.into(), level, shuffle, type_size: 4, block_bytes: 1 << 15 })
        };
        let crc = Stage::Checksum(Checksum::at_end(Algorithm::Crc32c));
        let zstd = Stage::Zstd { level: 1, checksum: false };
        let mut chains = vec![vec![], vec![crc.clone()], vec![Stage::Lz4], vec![zstd.clone()], vec![zstd, crc]];
        for (codec, level, shuffle) in itertools::iproduct!(["lz4", "zstd", "blosclz"], [0, 5], 0..3) {
            chains.push(vec![blosc(codec, level, shuffle)]);
        }
        chains
    }

    fn part(chain: &Chain, encoded: &[u8], wanted: &[Range<usize>], scratch: &mut Scratch) -> Result<Option<usize>> {
        let span = Span::in_memory(encoded.to_vec());
        chain.decode_part(
            &mut SpanReader::new(span, Access::LOCAL, &mut Buffer::default()),
            &[CELLS as u64],
            wanted,
            scratch,
        )
    }

    #[test]
    fn any_cells_are_those_of_the_whole_and_the_first_cost_little() {
        let mut rng = fastrand::Rng::with_seed(0);
        let cells: Vec<u8> = (0..CELLS).flat_map(|_| rng.u32(..5000).to_le_bytes()).collect();
        for (stages, big_endian) in itertools::iproduct!(chains(), [false, true]) {
            let chain = Chain::in_c_order(DataType::UInt32, 1, big_endian, Stages(stages));
            let encoded = chain.encode(&cells, &[CELLS as u64], &mut Scratch::default()).unwrap().to_vec();
            let first_cell = std::slice::from_ref(&(0..1));
            let decoded = part(&chain, &encoded, first_cell, &mut Scratch::default()).unwrap().unwrap();
            assert!(decoded <= cells.len() / 4, "{decoded} bytes for {chain:?}");
            for last in [CELLS, rng.usize(..CELLS)] {
                let mut borders: Vec<_> = (0..5).map(|_| rng.usize(..last)).chain([last]).collect();
                borders.sort_unstable();
                let wanted: Vec<_> = borders.chunks(2).map(|pair| pair[0]..pair[1]).collect();
                let mut scratch = Scratch::default();
                assert!(part(&chain, &encoded, &wanted, &mut scratch).unwrap().is_some());
                for bytes in wanted.iter().map(|cells| 4 * cells.start..4 * cells.end) {
                    assert!(scratch.result[bytes.clone()] == cells[bytes], "{chain:?}");
                }
            }
        }
    }

    #[test]
    fn a_checksum_is_never_passed_over() {
        let cells = vec![7; 4 * CELLS];
        let first_cell = std::slice::from_ref(&(0..1));
        let crc = Stage::Checksum(Checksum::at_end(Algorithm::Crc32c));
        for stage in [crc, Stage::Zstd { level: 1, checksum: true }, Stage::Gzip(flate2::Compression::fast())] {
            let chain = Chain::in_c_order(DataType::UInt32, 1, false, Stages(vec![stage]));
            let mut encoded = chain.encode(&cells, &[CELLS as u64], &mut Scratch::default()).unwrap().to_vec();
            *encoded.last_mut().unwrap() ^= 1;
            assert!(!matches!(part(&chain, &encoded, first_cell, &mut Scratch::default()), Ok(Some(_))), "{chain:?}");
        }
    }
}
