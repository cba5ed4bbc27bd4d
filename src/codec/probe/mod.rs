//! Proving from a few bytes that a chunk has data. A probe never says that a chunk is empty.

mod readers;
mod zstd_start;

use std::io::Read;
use std::iter::Peekable;

use readers::{Compressed, Zstd};
use zstd::zstd_safe::ResetDirective;
use zstd_start::{BlockStart, HEADERS_BYTES, first_block};

use super::chain::{Chain, swap_bytes};
use super::stage::{Stage, with_zstd_decoder};
use super::stages::Scratch;
use crate::buffer::Buffer;
use crate::codec::blosc::{self, HEADER_BYTES, Header};
use crate::cpu;
use crate::element::{Bits, Class, DataType, Judge, Measures};
use crate::error::{Error, Result, bail};
use crate::geometry::{Offsets, Strided};
use crate::store::SpanReader;
use crate::work::Meter;

/// A chunk up to this size is decoded as fast as it is probed.
const FIRST_STEP_BYTES: usize = 4 << 10;
const LARGEST_STEP_BYTES: usize = 128 << 10;

/// What the probes of one array share.
pub(crate) struct Probe<'a> {
    judge: Judge,
    /// Which values of the one byte of a cell that a shuffle lets it see prove the cell valid, as a rule over bytes.
    by_byte: Option<Judge>,
    /// Whether the first byte of every cell comes first.
    is_shuffled: bool,
    big_endian: bool,
    codec: Option<&'a Stage>,
    meter: &'a Meter,
}

impl<'a> Probe<'a> {
    /// A chunk up to this size is one block to zstd and to Blosc, so a probe needs all of its stored bytes.
    pub const ONE_BLOCK_BYTES: usize = 128 << 10;

    /// `None` for a chain of codecs that only a full decode can read.
    pub fn new(chain: &'a Chain, judge: &Judge, meter: &'a Meter) -> Option<Self> {
        let data_type = judge.data_type;
        let (big_endian, stages) = chain.plain()?;
        let is_trailer = |stage: &Stage| matches!(stage, Stage::Checksum(checksum) if !checksum.at_start);
        // HDF5's writers put a checksum on either side of these two.
        let leading = stages.iter().take_while(|stage| is_trailer(stage)).count();
        let (is_shuffled, codec) = match (stages, &stages[leading..]) {
            ([], _) => (false, None),
            ([codec @ Stage::Blosc(_)], _) => (false, Some(codec)),
            ([codec @ (Stage::Zstd { .. } | Stage::Gzip(_) | Stage::Zlib(_)), rest @ ..], _)
                if rest.iter().all(is_trailer) =>
            {
                (false, Some(codec))
            }
            (_, [Stage::Shuffle(width), codec @ Stage::Zlib(_), rest @ ..])
                if *width == data_type.size() && rest.iter().all(is_trailer) =>
            {
                (true, Some(codec))
            }
            _ => return None,
        };
        let top = data_type.part().size() - 1;
        let by_byte = match codec {
            // Streaming on to a later byte takes longer than inflating the whole chunk at once.
            _ if is_shuffled => Some(byte_rule(judge, if big_endian { top } else { 0 })?),
            Some(Stage::Blosc(_)) if data_type.class() == Class::Float => byte_rule(judge, top),
            _ => None,
        };
        Some(Self { judge: Judge { fill: None, ..judge.clone() }, by_byte, is_shuffled, big_endian, codec, meter })
    }

    /// True if a valid cell was seen, false for "don't know", and an error if the chunk is damaged or unreadable.
    ///
    /// `cells` are the array's cells within the `decoded_bytes` of the chunk. The first `known_empty` stored bytes
    /// are those of an empty chunk, so where they are the cells themselves, the search starts after them.
    pub fn has_data(
        &self,
        reader: &mut SpanReader<'_>,
        cells: &Strided,
        decoded_bytes: usize,
        known_empty: u64,
        scratch: &mut Scratch,
    ) -> Result<bool> {
        let search = || {
            let (run_cells, runs) = cells.rows().0.runs();
            Search { probe: self, run_cells, runs: runs.peekable(), decoded_bytes }
        };
        let has_blocks = decoded_bytes > Self::ONE_BLOCK_BYTES;
        match self.codec {
            None => {
                let position = known_empty - known_empty % 16;
                search().stream_from(position as usize, Compressed { reader, position }, &mut scratch.result)
            }
            Some(Stage::Zstd { .. }) if decoded_bytes > FIRST_STEP_BYTES => {
                let length = reader.len();
                let headers = reader.get(0..length.min(HEADERS_BYTES))?;
                let promised = zstd::zstd_safe::get_frame_content_size(headers);
                if !promised.is_ok_and(|size| size.is_none_or(|size| size == decoded_bytes as u64)) {
                    return Ok(false);
                }
                if let Some(block) = first_block(headers, length)
                    && search().zstd_start(reader.get(block)?, &mut scratch.result)?
                {
                    return Ok(true);
                }
                with_zstd_decoder(|decoder| {
                    _ = decoder.reset(ResetDirective::SessionOnly);
                    Ok(has_blocks && search().stream(Zstd { decoder, reader, position: 0 }, &mut scratch.result)?)
                })
            }
            Some(Stage::Gzip(_)) if decoded_bytes > FIRST_STEP_BYTES => {
                search().stream(flate2::bufread::MultiGzDecoder::new(Compressed::new(reader)), &mut scratch.result)
            }
            Some(Stage::Zlib(_)) if decoded_bytes > FIRST_STEP_BYTES => {
                let decoder = flate2::bufread::ZlibDecoder::new(Compressed::new(reader));
                match &self.by_byte {
                    Some(rule) if self.is_shuffled => search().first_bytes(decoder, rule, &mut scratch.result),
                    _ => search().stream(decoder, &mut scratch.result),
                }
            }
            Some(Stage::Blosc(_)) if has_blocks => search().blosc(reader, scratch),
            Some(_) => Ok(false),
        }
    }
}

/// Which values of one byte, counted from the least significant, prove a cell valid. `None` if none does.
fn byte_rule(judge: &Judge, byte: usize) -> Option<Judge> {
    let data_type = judge.data_type;
    let shift = 8 * byte;
    let nat = judge.has_nat.then(|| data_type.sign_bit());
    let could_be_missing = |&value: &Bits| {
        data_type.class() != Class::Time && data_type.is_nan(data_type.all_bits() & !(0xff << shift) | value << shift)
            || judge.markers.iter().chain(&nat).any(|marker| marker >> shift & 0xff == value)
    };
    let markers: Vec<Bits> = (0..256).filter(could_be_missing).collect();
    (markers.len() < 256).then(|| Judge {
        data_type: DataType::UInt8,
        has_background: false,
        markers: markers.into_iter().collect(),
        fill: None,
        has_nat: false,
    })
}

/// Looks for a valid cell in parts of a chunk that come in rising order.
struct Search<'a> {
    probe: &'a Probe<'a>,
    /// The array's cells are runs of this length, and the rest of the chunk is overhang.
    run_cells: usize,
    runs: Peekable<Offsets>,
    decoded_bytes: usize,
}

impl Search<'_> {
    /// `bytes` are the cells from number `first` on, or one byte of each, as `judge` says.
    fn finds(&mut self, first: usize, bytes: &[u8], judge: &Judge) -> bool {
        let end = first + bytes.len() / judge.data_type.size();
        let any_valid = |start: usize, stop: usize| {
            start < stop
                && cpu::reduce(
                    bytes,
                    &Strided::dense(&[(stop - start) as u64]).at(start - first),
                    judge,
                    Measures::FLAGS,
                )
                .has_data
        };
        if !any_valid(first, end) {
            return false;
        }
        while let Some(&start) = self.runs.peek().filter(|&&start| start < end) {
            if any_valid(start.max(first), end.min(start + self.run_cells)) {
                return true;
            }
            if start + self.run_cells > end {
                break;
            }
            self.runs.next();
        }
        false
    }

    /// Like [`Self::finds`], for stored bytes from byte `start` on, of which the first may be within a cell.
    fn finds_in_stored(&mut self, start: usize, bytes: &mut [u8]) -> bool {
        let judge = &self.probe.judge;
        let first = start.div_ceil(judge.data_type.size());
        let Some(bytes) = bytes.get_mut(first * judge.data_type.size() - start..) else { return false };
        if self.probe.big_endian {
            swap_bytes(bytes, judge.data_type);
        }
        self.finds(first, bytes, judge)
    }

    fn stream(&mut self, decoder: impl Read, buffer: &mut Buffer) -> Result<bool> {
        self.stream_from(0, decoder, buffer)
    }

    fn stream_from(&mut self, mut start: usize, mut decoder: impl Read, buffer: &mut Buffer) -> Result<bool> {
        let mut step = FIRST_STEP_BYTES;
        while start < self.decoded_bytes {
            let bytes = buffer.reset(step.min(self.decoded_bytes - start))?;
            if let Err(cause) = decoder.read_exact(bytes) {
                // The store's own errors count. What is wrong with the bytes is for the full decode to say.
                return cause.downcast::<Error>().map_or(Ok(false), Err);
            }
            if self.probe.codec.is_some() {
                self.probe.meter.bytes_decoded.add(bytes.len() as u64);
            }
            if self.finds_in_stored(start, bytes) {
                return Ok(true);
            }
            start += bytes.len();
            // Each step ends where a zstd block does, so none asks for a block that it does not need.
            step = start.min(LARGEST_STEP_BYTES);
        }
        Ok(false)
    }

    /// Goes through the first byte of every cell.
    fn first_bytes(&mut self, mut decoder: impl Read, rule: &Judge, buffer: &mut Buffer) -> Result<bool> {
        let mut start = 0;
        let length = self.decoded_bytes / self.probe.judge.data_type.size();
        while start < length {
            let bytes = buffer.reset(start.clamp(FIRST_STEP_BYTES, LARGEST_STEP_BYTES).min(length - start))?;
            if let Err(cause) = decoder.read_exact(bytes) {
                return cause.downcast::<Error>().map_or(Ok(false), Err);
            }
            self.probe.meter.bytes_decoded.add(bytes.len() as u64);
            if self.finds(start, bytes, rule) {
                return Ok(true);
            }
            start += bytes.len();
        }
        Ok(false)
    }

    fn zstd_start(&mut self, block: &[u8], buffer: &mut Buffer) -> Result<bool> {
        let Some(mut start) = BlockStart::new(block) else { return Ok(false) };
        let mut seen = 0;
        for length in
            [16, 128, 1 << 10, 8 << 10, 32 << 10, Probe::ONE_BLOCK_BYTES].map(|length| length.min(self.decoded_bytes))
        {
            buffer.set(&start.first(length)[seen..])?;
            self.probe.meter.bytes_decoded.add(buffer.len() as u64);
            let found = self.finds_in_stored(seen, buffer);
            seen += buffer.len();
            if found || seen < length {
                return Ok(found);
            }
        }
        Ok(false)
    }

    fn blosc(&mut self, reader: &mut SpanReader<'_>, scratch: &mut Scratch) -> Result<bool> {
        let length = reader.len();
        let header = Header::parse(reader.get(0..length.min(HEADER_BYTES as u64))?, length, self.decoded_bytes)?;
        if header.decoded_bytes != self.decoded_bytes {
            bail!(Damaged, "decoded {} bytes, expected {}", header.decoded_bytes, self.decoded_bytes);
        }
        if header.is_plain() {
            return self.stream(Compressed { reader, position: HEADER_BYTES as u64 }, &mut scratch.result);
        }
        let offsets = header.offsets(reader.get(header.table().start as u64..header.table().end as u64)?)?;
        let cell_bytes = self.probe.judge.data_type.size();
        let streams = header.streams_in(header.block_bytes);
        let in_planes = header.is_simple_lz4()
            && [streams, header.shuffle()] == [cell_bytes; 2]
            && header.block_bytes.is_multiple_of(cell_bytes);

        // A short last block is laid out differently, and is left to the full decode.
        for (block, stored) in
            header.blocks().zip(header.extents(&offsets)).filter(|(block, _)| block.len() == header.block_bytes)
        {
            let top = if self.probe.big_endian { 0 } else { cell_bytes - 1 };
            let found = match &self.probe.by_byte {
                Some(top_byte) if in_planes => {
                    let stream = nth_stream(reader, stored.start as u64, top)?;
                    blosc::decode_lz4_stream(stream, scratch.result.reset(block.len() / streams)?)?;
                    self.finds(block.start / cell_bytes, &scratch.result, top_byte)
                }
                _ => {
                    let encoded = reader.get(stored.start as u64..stored.end as u64)?;
                    let target = scratch.result.reset(block.len())?;
                    if blosc::decode_block(&header, encoded, 0..block.len(), target, &mut scratch.planes).is_err() {
                        return Ok(false);
                    }
                    self.finds_in_stored(block.start, &mut scratch.result)
                }
            };
            self.probe.meter.bytes_decoded.add(scratch.result.len() as u64);
            if found {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Hops over the streams before it without reading them.
fn nth_stream<'r>(reader: &'r mut SpanReader<'_>, block_start: u64, number: usize) -> Result<&'r [u8]> {
    let mut stream = block_start..block_start;
    for _ in 0..=number {
        let start = stream.end + 4;
        stream = start..start + blosc::stream_length(reader.get(stream.end..start)?)? as u64;
    }
    reader.get(stream)
}
