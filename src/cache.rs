//! A bounded cache that many threads share.

use std::cell::OnceCell;
use std::hash::Hash;
use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::{Mutex, ReentrantMutex};

use crate::error::Result;

pub(crate) struct Cache<K, V> {
    entries: Mutex<LruCache<K, Arc<ReentrantMutex<OnceCell<V>>>>>,
    loads_may_use_rayon: bool,
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    /// For loads that never wait for rayon tasks. It always has room for one entry.
    pub fn new(entries: usize) -> Self {
        let mut cache = LruCache::unbounded();
        cache.resize(NonZeroUsize::new(entries).unwrap_or(NonZeroUsize::MIN));
        Self { entries: Mutex::new(cache), loads_may_use_rayon: false }
    }

    /// For loads that run a caller's code. One may be waiting for a task further down a rayon thread's stack,
    /// so such a thread never waits for another's load, and loads for itself instead.
    pub fn for_foreign_loads(entries: usize) -> Self {
        Self { loads_may_use_rayon: true, ..Self::new(entries) }
    }

    pub fn len(&self) -> usize {
        self.entries.lock().len()
    }

    pub fn clear(&self) {
        self.entries.lock().clear();
    }

    /// False if it is empty.
    pub fn drop_oldest(&self) -> bool {
        self.entries.lock().pop_lru().is_some()
    }

    /// It does not wait for a load.
    pub fn get(&self, key: &K) -> Option<V> {
        let entry = self.entries.lock().get(key)?.clone();
        entry.try_lock()?.get().cloned()
    }

    pub fn put(&self, key: K, value: V) {
        self.entries.lock().put(key, Arc::new(ReentrantMutex::new(value.into())));
    }

    /// Threads that want the same key wait for one load. A failure is not kept.
    pub fn get_or_load(&self, key: K, load: impl FnOnce() -> Result<V>) -> Result<V> {
        let entry = self.entries.lock().get_or_insert(key, Arc::default).clone();
        // Reentrant, because a load can ask for its own key.
        let may_wait = !self.loads_may_use_rayon || rayon::current_thread_index().is_none();
        let Some(held) = (if may_wait { Some(entry.lock()) } else { entry.try_lock() }) else { return load() };
        match held.get() {
            Some(value) => Ok(value.clone()),
            None => load().map(|value| held.get_or_init(|| value).clone()),
        }
    }
}
