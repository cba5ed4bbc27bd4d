//! Temporary files that pieces are appended to. They have no name, so not even a kill leaves them behind.

use std::fs::File;
use std::io::{self, IoSlice, Seek, Write};
use std::path::Path;

use parking_lot::Mutex;
use rayon::prelude::*;

/// One file per worker, since writes to a file take turns.
pub(super) struct Spill(Vec<(File, Mutex<()>)>);

impl Spill {
    pub fn new(folder: &Path) -> io::Result<Self> {
        let files =
            (0..rayon::current_num_threads().min(16)).map(|_| Ok((tempfile::tempfile_in(folder)?, Mutex::new(()))));
        files.collect::<io::Result<_>>().map(Self)
    }

    /// Returns the file that took the bytes, and where they start in it.
    pub fn append(&self, mut parts: Vec<IoSlice<'_>>) -> io::Result<(usize, u64)> {
        let number = rayon::current_thread_index().unwrap_or(0) % self.0.len();
        let mut file = &self.0[number].0;
        let _turn = self.0[number].1.lock();
        let start = file.seek(io::SeekFrom::End(0))?;
        let mut rest = &mut parts[..];
        while !rest.is_empty() {
            match file.write_vectored(rest)? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => IoSlice::advance_slices(&mut rest, written),
            }
        }
        Ok((number, start))
    }

    pub fn file(&self, number: usize) -> &File {
        &self.0[number].0
    }
}

impl Drop for Spill {
    /// Closing a file frees its pages one by one, which takes a core a noticeable time.
    fn drop(&mut self) {
        self.0.par_drain(..).for_each(drop);
    }
}
