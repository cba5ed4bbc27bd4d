//! A bounded cache that many threads share.

use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use crate::error::Result;

pub(crate) struct Cache<V>(Mutex<LruCache<u64, Arc<OnceCell<V>>>>);

impl<V: Clone> Cache<V> {
    /// It always has room for one entry.
    pub fn new(entries: usize) -> Self {
        let mut cache = LruCache::unbounded();
        cache.resize(NonZeroUsize::new(entries).unwrap_or(NonZeroUsize::MIN));
        Self(Mutex::new(cache))
    }

    /// Threads that want the same key wait for one load. A failure is not kept.
    pub fn get_or_load(&self, key: u64, load: impl FnOnce() -> Result<V>) -> Result<V> {
        let slot = self.0.lock().get_or_insert(key, Arc::default).clone();
        slot.get_or_try_init(load).cloned()
    }
}
