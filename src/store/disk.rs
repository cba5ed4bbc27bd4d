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
    directly_or_by_copy(bytes, |target| std::os::unix::fs::FileExt::read_exact_at(file, target, offset))
}

/// A file system that pins its target, such as FUSE with `direct_io`, cannot read into memory that a card's driver maps.
#[cfg(unix)]
fn directly_or_by_copy(bytes: &mut [u8], read: impl Fn(&mut [u8]) -> io::Result<()>) -> io::Result<()> {
    const EFAULT: i32 = 14;
    match read(bytes) {
        Err(error) if error.raw_os_error() == Some(EFAULT) => {
            let mut ordinary = vec![0; bytes.len()];
            read(&mut ordinary)?;
            bytes.copy_from_slice(&ordinary);
            Ok(())
        }
        outcome => outcome,
    }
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

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn memory_that_cannot_be_read_into_gets_a_copy_and_other_failures_stay() {
        for (code, expected) in [(14, Some([7; 4])), (5, None)] {
            let mut mapped = [0; 4];
            let address = mapped.as_ptr();
            let outcome = directly_or_by_copy(&mut mapped, |target| {
                if target.as_ptr() == address {
                    return Err(io::Error::from_raw_os_error(code));
                }
                target.fill(7);
                Ok(())
            });
            assert_eq!(outcome.ok().map(|()| mapped), expected);
        }
    }
}
