//! A bounded cache that many threads share.

use std::cell::OnceCell;
use std::hash::Hash;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;
use parking_lot::{Mutex, ReentrantMutex};

use crate::error::Result;

/// How long a rayon thread waits for another's load. That load may be waiting for a task further down this thread's stack.
const PATIENCE_IN_POOL: Duration = Duration::from_secs(2);

pub(crate) struct Cache<K, V>(Mutex<LruCache<K, Arc<ReentrantMutex<OnceCell<V>>>>>);

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    /// It always has room for one entry.
    pub fn new(entries: usize) -> Self {
        let mut cache = LruCache::unbounded();
        cache.resize(NonZeroUsize::new(entries).unwrap_or(NonZeroUsize::MIN));
        Self(Mutex::new(cache))
    }

    /// Threads that want the same key wait for one load, unless that could deadlock. A failure is not kept.
    pub fn get_or_load(&self, key: K, load: impl FnOnce() -> Result<V>) -> Result<V> {
        let slot = self.0.lock().get_or_insert(key, Arc::default).clone();
        // Reentrant, because a load that uses rayon can take up a task that asks for the same key.
        let held = if rayon::current_thread_index().is_some() {
            slot.try_lock_for(PATIENCE_IN_POOL)
        } else {
            Some(slot.lock())
        };
        let Some(held) = held else { return load() };
        match held.get() {
            Some(value) => Ok(value.clone()),
            None => load().map(|value| held.get_or_init(|| value).clone()),
        }
    }
}
