//! Writing a `.b2nd` file: a contiguous Blosc2 frame with an NDim metalayer.

use std::cell::RefCell;
use std::fs::File;
use std::io::{BufWriter, Seek, Write};

use crate::buffer::Buffer;
use crate::codec::shuffle::shuffle;
use crate::element::{Bits, DataType};
use crate::error::{Result, bail, error};
use crate::geometry::BlockLayout;
use crate::limits;
use crate::store::{OutputKind, starts_with};

pub(crate) const OUTPUT: OutputKind =
    OutputKind { extension: ".b2nd", noun: ".b2nd file", recognises: |path| starts_with(path, b"\x9e\xa8b2frame") };

const CHUNK_HEADER_BYTES: usize = 32;
/// Both shuffle bits together announce the long header.
const LONG_HEADER: u8 = 0x05;
const PLAIN: u8 = 0x02;
const NOT_SPLIT: u8 = 0x10;
const ZSTD_IN_CHUNK: u8 = 4 << 5;
const ZSTD_IN_FRAME: u8 = 5;
const SHUFFLE_FILTER: u8 = 1;
const REPEATED_VALUE: u8 = 0x30;
const ZEROS_OFFSET: u64 = 0x81 << 56;
const NAN_OFFSET: u64 = 0x82 << 56;
/// Blosc2's level 2. On byte planes it is within a few percent of the default level, at several times the speed.
const BLOSC_LEVEL: u8 = 2;
const ZSTD_LEVEL: i32 = 3;
/// A reader decodes one block of the index for each chunk that it looks up.
const INDEX_BLOCK_BYTES: usize = 16 << 10;
const TRAILER: [u8; 19] = [0x94, 1, 0x93, 0xcd, 0, 6, 0xde, 0, 0, 0xdc, 0, 0, 0xce, 0, 0, 0, 0x23, 0xd8, 0];

/// The sizes that every chunk of a frame shares.
#[derive(Clone, Copy)]
pub(crate) struct FrameChunk {
    type_size: usize,
    block_bytes: usize,
    chunk_bytes: usize,
}

impl FrameChunk {
    /// Fails if the format cannot hold such an array.
    pub fn new(layout: &BlockLayout, data_type: DataType) -> Result<Self> {
        if data_type == DataType::BFloat16 {
            bail!(Unsupported, "a .b2nd file names its type as NumPy does, and NumPy has no bfloat16");
        }
        limits::B2ND_RANK.check(layout.shape().len() as u64)?;
        let type_size = data_type.size();
        let chunk_bytes = limits::B2ND_CHUNK_BYTES.check_product([
            layout.blocks_per_chunk(),
            layout.cells_per_block(),
            type_size as u64,
        ])?;
        let block_bytes = limits::B2ND_BLOCK_BYTES.check(layout.cells_per_block() * type_size as u64)?;
        limits::B2ND_CHUNKS.check(layout.chunks())?;
        Ok(Self { type_size, block_bytes: block_bytes as usize, chunk_bytes: chunk_bytes as usize })
    }

    fn header(self, flags: u8, encoded_bytes: usize, special: u8) -> [u8; CHUNK_HEADER_BYTES] {
        let mut header = [0; CHUNK_HEADER_BYTES];
        header[..4].copy_from_slice(&[5, 1, LONG_HEADER | flags, self.type_size as u8]);
        header[4..16].copy_from_slice(
            [self.chunk_bytes, self.block_bytes, encoded_bytes].map(|size| (size as u32).to_le_bytes()).as_flattened(),
        );
        if flags & PLAIN == 0 && special == 0 {
            (header[21], header[22]) = (SHUFFLE_FILTER, ZSTD_IN_FRAME);
        }
        header[31] = special;
        header
    }

    fn plain(self, bytes: &[u8], chunk: &mut Vec<u8>) {
        chunk.clear();
        chunk.extend(self.header(PLAIN | NOT_SPLIT, CHUNK_HEADER_BYTES + bytes.len(), 0));
        chunk.extend_from_slice(bytes);
    }

    /// Compresses the padded blocks of one chunk. `planes` and `stream` are working memory.
    pub fn encode(self, blocks: &[u8], chunk: &mut Vec<u8>, planes: &mut Buffer, stream: &mut Buffer) -> Result<()> {
        thread_local!(static CONTEXT: RefCell<zstd::zstd_safe::CCtx<'static>> = RefCell::default());
        // A plane compresses better alone, unless it is too short to repay its own header.
        let streams = if self.block_bytes / self.type_size >= 1024 { self.type_size } else { 1 };
        // The format never splits a short last block.
        let stream_bytes =
            |block: &[u8]| if block.len() < self.block_bytes { block.len() } else { block.len() / streams };
        chunk.clear();
        chunk.resize(CHUNK_HEADER_BYTES + 4 * self.chunk_bytes.div_ceil(self.block_bytes), 0);
        for (number, block) in blocks.chunks(self.block_bytes).enumerate() {
            let offset = (chunk.len() as u32).to_le_bytes();
            chunk[CHUNK_HEADER_BYTES + 4 * number..][..4].copy_from_slice(&offset);
            shuffle(self.type_size, block, planes.reset(block.len())?);
            for plane in planes.chunks_exact(stream_bytes(block)) {
                if plane[1..] == plane[..plane.len() - 1] {
                    // A run: the negated byte in place of the length, and a marker unless the byte is zero.
                    chunk.extend((-i32::from(plane[0])).to_le_bytes());
                    chunk.extend((plane[0] != 0).then_some(1));
                    continue;
                }
                let target = stream.reset(zstd::zstd_safe::compress_bound(plane.len()))?;
                let written = CONTEXT.with_borrow_mut(|context| context.compress(target, plane, ZSTD_LEVEL));
                let written = written.map_err(|code| error!(Io, "zstd: {}", zstd::zstd_safe::get_error_name(code)))?;
                let payload = if written < plane.len() { &stream[..written] } else { plane };
                chunk.extend((payload.len() as u32).to_le_bytes());
                chunk.extend_from_slice(payload);
            }
            if chunk.len() >= CHUNK_HEADER_BYTES + blocks.len() {
                self.plain(blocks, chunk);
                return Ok(());
            }
        }
        let header = self.header(ZSTD_IN_CHUNK | if streams == 1 { NOT_SPLIT } else { 0 }, chunk.len(), 0);
        chunk[..CHUNK_HEADER_BYTES].copy_from_slice(&header);
        Ok(())
    }
}

/// Takes chunks in any order. Those that it never gets are one repeated value, with no payload.
pub(crate) struct FrameWriter<'a> {
    file: BufWriter<File>,
    layout: &'a BlockLayout,
    sizes: FrameChunk,
    numpy_type: &'a str,
    /// Counted from the end of the header.
    offsets: Vec<Option<u64>>,
    data_bytes: u64,
}

impl<'a> FrameWriter<'a> {
    pub fn new(file: File, layout: &'a BlockLayout, sizes: FrameChunk, numpy_type: &'a str) -> Result<Self> {
        let offsets = vec![None; layout.chunks() as usize];
        let mut writer = Self { file: BufWriter::new(file), layout, sizes, numpy_type, offsets, data_bytes: 0 };
        writer.file.write_all(&writer.header(0))?;
        Ok(writer)
    }

    /// `chunk` comes from [`FrameChunk::encode`].
    pub fn append(&mut self, number: u64, chunk: &[u8]) -> Result<()> {
        self.file.write_all(chunk)?;
        self.offsets[number as usize] = Some(self.data_bytes);
        self.data_bytes += chunk.len() as u64;
        Ok(())
    }

    /// Completes the file, and returns its length.
    pub fn finish(mut self, data_type: DataType, fill: Bits) -> Result<u64> {
        let in_index = match (data_type, fill) {
            (_, 0) => Some(ZEROS_OFFSET),
            (DataType::Float32, 0x7fc0_0000) | (DataType::Float64, 0x7ff8_0000_0000_0000) => Some(NAN_OFFSET),
            _ => None,
        };
        // Each has its own copy, since Blosc2 may later update a chunk in place.
        let repeated = [
            &self.sizes.header(0, CHUNK_HEADER_BYTES + data_type.size(), REPEATED_VALUE)[..],
            &data_type.bytes_of(fill),
        ]
        .concat();
        for number in 0..self.offsets.len() {
            if self.offsets[number].or(in_index).is_none() {
                self.append(number as u64, &repeated)?;
            }
        }
        let index: Vec<u8> =
            self.offsets.iter().filter_map(|offset| offset.or(in_index)).flat_map(u64::to_le_bytes).collect();
        if !index.is_empty() {
            let mut chunk = Vec::new();
            let sizes =
                FrameChunk { type_size: 8, block_bytes: index.len().min(INDEX_BLOCK_BYTES), chunk_bytes: index.len() };
            sizes.encode(&index, &mut chunk, &mut Buffer::default(), &mut Buffer::default())?;
            self.file.write_all(&chunk)?;
        }
        self.file.write_all(&[&TRAILER[..], &[0; 16]].concat())?;
        let length = self.file.stream_position()?;
        self.file.rewind()?;
        self.file.write_all(&self.header(length))?;
        self.file.flush()?;
        Ok(length)
    }

    /// MessagePack, but readers go by position, so every integer keeps its full width.
    fn header(&self, frame_bytes: u64) -> Vec<u8> {
        const METALAYER_START: usize = 112;
        let long = |tag: u8, value: u64| [&[tag][..], &value.to_be_bytes()].concat();
        let int = |tag: u8, value: usize| [&[tag][..], &(value as u32).to_be_bytes()].concat();
        let layout = self.layout;
        let sizes = self.sizes;
        let rank = layout.shape().len() as u8;

        let mut metalayer = vec![0x97, 0, rank, 0x90 + rank];
        metalayer.extend(layout.shape().iter().flat_map(|&length| long(0xd3, length)));
        for shape in [layout.chunk_shape(), layout.block_shape()] {
            metalayer.push(0x90 + rank);
            metalayer.extend(shape.iter().flat_map(|&edge| int(0xd2, edge as usize)));
        }
        metalayer.extend([&[0][..], &int(0xdb, self.numpy_type.len()), self.numpy_type.as_bytes()].concat());

        const AUTOMATIC_SPLIT: u8 = 2;
        [
            &b"\x9e\xa8b2frame\0"[..],
            &int(0xd2, METALAYER_START + metalayer.len()),
            &long(0xcf, frame_bytes),
            &[0xa4, 0x12, 0, BLOSC_LEVEL << 4 | ZSTD_IN_FRAME, AUTOMATIC_SPLIT],
            &long(0xd3, layout.chunks() * sizes.chunk_bytes as u64),
            &long(0xd3, self.data_bytes),
            &[sizes.type_size, sizes.block_bytes, sizes.chunk_bytes].map(|size| int(0xd2, size)).concat(),
            &[0xd1, 0, 1, 0xd1, 0, 1, 0xc2],
            &[0xd8, 6, 0, 0, 0, 0, 0, SHUFFLE_FILTER, ZSTD_IN_FRAME, 0, 0, 0, 0, 0, 0, 0, 0, 0],
            b"\x93\xcd\x00\x11\xde\x00\x01\xa4b2nd",
            &int(0xd2, METALAYER_START - 5),
            &[0xdc, 0, 1],
            &int(0xc6, metalayer.len()),
            &metalayer,
        ]
        .concat()
    }
}
