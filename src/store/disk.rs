//! Reading an open file by position, and what the page cache knows of it.

use std::fs::File;
use std::io;
use std::ops::Range;

/// Only Linux tells without waiting.
pub(super) fn is_cold(_file: &File, _offset: u64) -> bool {
    #[cfg(target_os = "linux")]
    {
        use rustix::io::{Errno, ReadWriteFlags, preadv2};
        preadv2(_file, &mut [io::IoSliceMut::new(&mut [0])], _offset, ReadWriteFlags::NOWAIT) == Err(Errno::AGAIN)
    }
    #[cfg(not(target_os = "linux"))]
    false
}

#[cfg(unix)]
pub(crate) fn read_at(file: &File, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, bytes, offset)
}

#[cfg(windows)]
pub(crate) fn read_at(file: &File, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
    let mut done = 0;
    while done < bytes.len() {
        match std::os::windows::fs::FileExt::seek_read(file, &mut bytes[done..], offset + done as u64)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            read => done += read,
        }
    }
    Ok(())
}

pub(super) fn will_read(_file: &File, _range: &Range<u64>) {
    #[cfg(target_os = "linux")]
    if let length @ Some(_) = std::num::NonZeroU64::new(_range.end - _range.start) {
        _ = rustix::fs::fadvise(_file, _range.start, length, rustix::fs::Advice::WillNeed);
    }
}
