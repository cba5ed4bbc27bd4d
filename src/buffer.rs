//! Byte buffers whose length comes from input.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::error::{Error, Result, error};

const HUGE_PAGE: usize = 2 << 20;

/// Zeros, or an error where `vec!` would abort. Pages cost nothing until they are touched,
/// so a false length in a header is cheap.
pub(crate) fn zeroed<T: bytemuck::Zeroable>(length: usize) -> Result<Vec<T>> {
    let bytes = length.saturating_mul(size_of::<T>());
    bytemuck::try_zeroed_vec(length).map_err(|()| too_much(bytes))
}

/// Refuses work that is about to take this much in many pieces, any of which would abort the process if it failed.
pub(crate) fn require_available(bytes: u64) -> Result<()> {
    let bytes = usize::try_from(bytes).unwrap_or(usize::MAX);
    let mut trial = Vec::<u8>::new();
    trial.try_reserve_exact(bytes).map_err(|_| too_much(bytes))?;
    // Otherwise the compiler may leave out an allocation that nothing uses.
    std::hint::black_box(trial);
    Ok(())
}

fn too_much(bytes: usize) -> Error {
    error!(Limit, "{bytes} bytes are past the limit of this process's memory")
}

/// For memory that is about to be filled: faulting it in by small pages can take as long as decoding does.
pub(crate) fn prefer_huge_pages(_bytes: &mut [u8]) {
    #[cfg(target_os = "linux")]
    {
        let start = _bytes.as_ptr().align_offset(HUGE_PAGE);
        let aligned = _bytes.get_mut(start..).unwrap_or_default();
        let length = aligned.len() - aligned.len() % HUGE_PAGE;
        // SAFETY: the range lies within the slice, and this advice changes no byte.
        _ = unsafe { rustix::mm::madvise(aligned.as_mut_ptr().cast(), length, rustix::mm::Advice::LinuxHugepage) };
    }
}

/// A buffer that is used again and again, without being cleared in between.
#[derive(Default)]
pub(crate) struct Buffer {
    storage: Vec<u8>,
    /// Where the bytes begin in it: for a large buffer, at a huge page.
    start: usize,
    length: usize,
}

impl Buffer {
    /// Sets the length. The bytes before the old length stay, and the others are stale.
    pub fn resize(&mut self, length: usize) -> Result<&mut [u8]> {
        if length > self.storage.len() - self.start {
            let slack = if length >= HUGE_PAGE { HUGE_PAGE } else { 0 };
            let mut larger = zeroed::<u8>(length.saturating_add(slack))?;
            let start = larger.as_ptr().align_offset(HUGE_PAGE).min(slack);
            if slack > 0 {
                prefer_huge_pages(&mut larger[start..][..length]);
            }
            larger[start..][..self.length].copy_from_slice(self);
            self.storage = larger;
            self.start = start;
        }
        self.length = length;
        Ok(self)
    }

    /// Sets the length. All bytes are stale.
    pub fn reset(&mut self, length: usize) -> Result<&mut [u8]> {
        self.length = 0;
        self.resize(length)
    }

    pub fn set(&mut self, bytes: &[u8]) -> Result<()> {
        self.reset(bytes.len())?.copy_from_slice(bytes);
        Ok(())
    }

    pub fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
    }
}

impl From<Vec<u8>> for Buffer {
    fn from(storage: Vec<u8>) -> Self {
        Self { length: storage.len(), start: 0, storage }
    }
}

impl From<Buffer> for Vec<u8> {
    fn from(Buffer { mut storage, start, length }: Buffer) -> Self {
        if start > 0 {
            return storage[start..][..length].to_vec();
        }
        storage.truncate(length);
        storage
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.storage[self.start..][..self.length]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.storage[self.start..][..self.length]
    }
}

/// Lends working memory to tasks. It holds as many sets as ever ran at once, and ends with the job.
#[derive(Debug, Default)]
pub(crate) struct Lender<T>(Mutex<Vec<T>>);

impl<T: Default> Lender<T> {
    pub fn lend<R>(&self, task: impl FnOnce(&mut T) -> R) -> R {
        let mut lent = self.0.lock().pop().unwrap_or_default();
        let result = task(&mut lent);
        self.0.lock().push(lent);
        result
    }

    /// A set that comes back by itself, whenever it is dropped.
    pub fn loan(self: &Arc<Self>) -> Loan<T> {
        Loan { item: self.0.lock().pop().unwrap_or_default(), lender: Arc::downgrade(self) }
    }

    /// All that is not lent out.
    pub fn take_all(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock())
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Loan<T: Default> {
    pub item: T,
    lender: Weak<Lender<T>>,
}

impl<T: Default> From<T> for Loan<T> {
    /// One that goes back to nobody.
    fn from(item: T) -> Self {
        Self { item, lender: Weak::new() }
    }
}

impl<T: Default> Drop for Loan<T> {
    fn drop(&mut self) {
        // A forked child may have inherited the lock as taken, so nobody waits for it.
        if let Some(lender) = self.lender.upgrade()
            && let Some(mut spare) = lender.0.try_lock()
        {
            spare.push(std::mem::take(&mut self.item));
        }
    }
}
