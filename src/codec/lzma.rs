//! LZMA in the containers of Python's `lzma`.

use std::borrow::Cow;
use std::io::{self, Read, Write};

use lzma_rust2::filter::delta::{DeltaReader, DeltaWriter};
use lzma_rust2::{
    CheckType, DICT_SIZE_MIN, Lzma2Options, Lzma2Reader, Lzma2Writer, LzmaOptions, LzmaReader, LzmaWriter, XzOptions,
    XzReader, XzWriter,
};

use super::guard::read_all;

/// That of the highest preset. An encoder may always use less than its settings allow.
const LARGEST_ENCODING_DICTIONARY: usize = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Container {
    Xz(CheckType),
    /// The older `.lzma` files.
    Alone,
    RawLzma1,
    RawLzma2,
}

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub container: Container,
    pub options: LzmaOptions,
    /// The distances of the delta filters before a raw stream. The other containers describe themselves.
    pub deltas: Vec<usize>,
}

impl PartialEq for Settings {
    fn eq(&self, other: &Self) -> bool {
        let format = |options: &LzmaOptions| [options.lc, options.lp, options.pb, options.dict_size];
        let effort = |options: &LzmaOptions| (options.mode, options.mf, options.nice_len, options.depth_limit);
        self.container == other.container
            && self.deltas == other.deltas
            && format(&self.options) == format(&other.options)
            && effort(&self.options) == effort(&other.options)
    }
}

impl Settings {
    pub(super) fn has_checksum(&self) -> bool {
        matches!(self.container, Container::Xz(CheckType::Crc32 | CheckType::Crc64 | CheckType::Sha256))
    }

    /// The decoder's window grows with its output, so `target` bounds it whatever a header claims.
    pub(super) fn decode(&self, encoded: &[u8], target: &mut [u8]) -> io::Result<usize> {
        let LzmaOptions { lc, lp, pb, dict_size, .. } = self.options;
        let mut reader: Box<dyn Read + '_> = match self.container {
            Container::Xz(_) => Box::new(XzReader::new(encoded, true)),
            Container::Alone => Box::new(LzmaReader::new_mem_limit(encoded, u32::MAX, None)?),
            Container::RawLzma1 => Box::new(LzmaReader::new(encoded, u64::MAX, lc, lp, pb, dict_size, None)?),
            Container::RawLzma2 => Box::new(Lzma2Reader::new(encoded, dict_size, None)),
        };
        for &distance in self.deltas.iter().rev() {
            reader = Box::new(DeltaReader::new(reader, distance));
        }
        read_all(reader, target)
    }

    pub(super) fn encode(&self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        let mut filtered = Cow::Borrowed(bytes);
        for &distance in &self.deltas {
            filtered = Cow::Owned(written(DeltaWriter::new(Vec::<u8>::new(), distance), &filtered)?.into_inner());
        }
        let bytes = &*filtered;
        // The encoder's tables take eleven times the dictionary, which is of no use beyond the chunk.
        let useful = bytes.len().min(LARGEST_ENCODING_DICTIONARY).next_power_of_two() as u32;
        let dict_size = self.options.dict_size.min(useful).max(DICT_SIZE_MIN);
        let lzma_options = LzmaOptions { dict_size, ..self.options.clone() };
        let sink = Vec::new();
        match self.container {
            Container::Xz(check_type) => {
                let options = XzOptions { lzma_options, check_type, ..XzOptions::default() };
                written(XzWriter::new(sink, options)?, bytes)?.finish()
            }
            Container::Alone => written(LzmaWriter::new_use_header(sink, &lzma_options, None)?, bytes)?.finish(),
            Container::RawLzma1 => written(LzmaWriter::new_no_header(sink, &lzma_options, true)?, bytes)?.finish(),
            Container::RawLzma2 => {
                written(Lzma2Writer::new(sink, Lzma2Options { lzma_options, chunk_size: None }), bytes)?.finish()
            }
        }
    }
}

fn written<W: Write>(mut writer: W, bytes: &[u8]) -> io::Result<W> {
    writer.write_all(bytes)?;
    Ok(writer)
}
