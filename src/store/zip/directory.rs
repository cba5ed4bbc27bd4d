//! The central directory of a zip file.

use std::borrow::Cow;
use std::io;

use itertools::Itertools;
use rawzip::{CompressionMethod, ErrorKind, ReaderAt, ZipLocator};

use crate::buffer::zeroed;
use crate::error::{Error, Result, bail, error};
use crate::limits;
use crate::store::{Object, Stamp};

/// The directory is read this much at a time.
const READ_BYTES: u64 = 4 << 20;
/// Enough to find the last record of an archive behind the longest comment.
const TAIL_BYTES: u64 = 66 << 10;
/// An entry's own header, before its name and its extra fields.
pub(super) const HEADER_BYTES: u64 = 30;

#[derive(Clone, Copy)]
pub(super) struct Entry {
    /// Of its own header, which alone says where the data starts.
    pub offset: u64,
    /// The bytes from there to whatever comes next.
    pub room: u64,
    pub zipped_bytes: u64,
    pub size: u64,
    pub crc: u32,
    /// Of its name, which its own header repeats.
    pub name_crc: u32,
    pub method: CompressionMethod,
    pub is_encrypted: bool,
}

impl Entry {
    pub fn stamp(&self) -> Stamp {
        Stamp::new(self.size, None)
    }
}

struct Ranges<'a>(&'a dyn Object);

impl ReaderAt for Ranges<'_> {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let length = self.0.stamp().size.saturating_sub(offset).min(buffer.len() as u64) as usize;
        if length > 0 {
            self.0.read(offset, &mut buffer[..length]).map_err(io::Error::other)?;
        }
        Ok(length)
    }
}

fn failed(cause: rawzip::Error) -> Error {
    match cause.into_kind() {
        ErrorKind::IO(ours) if ours.get_ref().is_some_and(|inner| inner.is::<Error>()) => ours.into(),
        ErrorKind::MissingEndOfCentralDirectory => error!(Damaged, "the zip file is cut short: it has no directory"),
        other => error!(Damaged, "the zip file's directory is unreadable: {other}"),
    }
}

/// The entries in the order in which they are listed, each with its key if it has one.
pub(super) fn read(file: &dyn Object) -> Result<Vec<(Option<String>, Entry)>> {
    let mut buffer: Vec<u8> = zeroed(READ_BYTES as usize)?;
    let locator = ZipLocator::new().max_search_space(TAIL_BYTES);
    let archive = locator.locate_in_reader(Ranges(file), &mut buffer[..TAIL_BYTES as usize], file.stamp().size);
    let archive = archive.map_err(|(_, cause)| failed(cause))?;
    limits::ZIP_DIRECTORY_BYTES.check(archive.eocd_offset().saturating_sub(archive.directory_offset()))?;

    let mut records = archive.entries(&mut buffer);
    let mut entries = Vec::new();
    let mut starts = Vec::<u64>::new();
    while let Some(record) = records.next_entry().map_err(failed)? {
        let entry = Entry {
            offset: record.local_header_offset(),
            room: 0,
            zipped_bytes: record.compressed_size_hint(),
            size: record.uncompressed_size_hint(),
            crc: record.crc32(),
            name_crc: crc32c::crc32c(record.file_path().as_bytes()),
            method: record.compression_method(),
            is_encrypted: record.flags().is_encrypted(),
        };
        starts.push(entry.offset);
        entries.push((key_of(&name_of(record.file_path().as_bytes()))?, entry));
    }
    // A chunk that the directory has lost would read as absent. Writers without zip64 let the count wrap, or stick.
    let found = starts.len() as u64;
    let promised = archive.entries_hint();
    if ![found, found % (1 << 16), found.min(0xffff)].contains(&promised) {
        bail!(Damaged, "the zip file's directory has {found} entries of {promised}");
    }

    // Entries that share their bytes are how a small archive unzips to any size.
    starts.sort_unstable();
    let end = archive.directory_offset().min(file.stamp().size);
    for (key, entry) in &mut entries {
        let next = starts.get(starts.partition_point(|&start| start < entry.offset) + 1);
        entry.room = next.map_or(end, |&next| next.min(end)).saturating_sub(entry.offset);
        if entry.zipped_bytes.saturating_add(HEADER_BYTES) > entry.room {
            let name = key.clone().unwrap_or_else(|| format!("at byte {}", entry.offset));
            bail!(Damaged, "the entry {name} overlaps another, or lies past the end of the zip file");
        }
    }
    Ok(entries)
}

/// The format says code page 437 unless a flag is set, but macOS and Info-ZIP write UTF-8 without the flag.
fn name_of(stored: &[u8]) -> Cow<'_, str> {
    str::from_utf8(stored).map_or_else(|_| yore::code_pages::CP437.decode(stored), Cow::Borrowed)
}

/// `None` for a folder, or for what macOS adds.
fn key_of(path: &str) -> Result<Option<String>> {
    if path.ends_with(['/', '\\']) {
        return Ok(None);
    }
    let names = || path.split(['/', '\\']).filter(|name| !["", "."].contains(name));
    if names().any(|name| name == ".." || cfg!(windows) && name.contains(':')) {
        bail!(Damaged, "the entry {path} leads out of the zip file");
    }
    Ok(names().next().filter(|first| *first != "__MACOSX").map(|_| names().join("/")))
}
