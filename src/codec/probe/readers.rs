//! A chunk's stored or decoded bytes as a stream, fetched only as far as it is read.

use std::io::{self, BufRead, Read};

use zstd::zstd_safe::{InBuffer, OutBuffer};

use crate::store::SpanReader;

/// The stored bytes as a stream, fetched in steps that grow.
pub(super) struct Compressed<'r, 'a> {
    pub reader: &'r mut SpanReader<'a>,
    pub position: u64,
}

impl<'r, 'a> Compressed<'r, 'a> {
    pub fn new(reader: &'r mut SpanReader<'a>) -> Self {
        Self { reader, position: 0 }
    }
}

impl BufRead for Compressed<'_, '_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.reader.onward(self.position, 1).map_err(io::Error::other)
    }

    fn consume(&mut self, amount: usize) {
        self.position += amount as u64;
    }
}

impl Read for Compressed<'_, '_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let read = self.fill_buf()?.read(bytes)?;
        self.consume(read);
        Ok(read)
    }
}

/// Unlike the zstd crate's reader, this fetches the whole next block at once, and never decodes one ahead.
pub(super) struct Zstd<'r, 'a> {
    pub decoder: &'r mut zstd::zstd_safe::DCtx<'static>,
    pub reader: &'r mut SpanReader<'a>,
    pub position: u64,
}

impl Read for Zstd<'_, '_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let mut output = OutBuffer::around(bytes);
        // The first round gives no input, and so only drains what is decoded already.
        let mut offered = 0;
        loop {
            let available = self.reader.onward(self.position, offered as u64).map_err(io::Error::other)?;
            let mut input = InBuffer::around(&available[..available.len().min(offered)]);
            let wanted =
                self.decoder.decompress_stream(&mut output, &mut input).map_err(|_| io::ErrorKind::InvalidData)?;
            self.position += input.pos() as u64;
            if output.pos() > 0 || offered > 0 && input.pos() == 0 {
                return Ok(output.pos());
            }
            offered = wanted.max(1);
        }
    }
}
