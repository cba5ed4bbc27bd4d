//! A read-only store in memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::catalogue::Catalogue;
use super::{Access, Folder, Object, Stamp, Store, Walk};
use crate::error::{Result, bail};

pub(crate) struct MemoryStore(Catalogue<Arc<Held>>);

struct Held {
    stamp: Stamp,
    bytes: Vec<u8>,
}

impl Object for Held {
    fn stamp(&self) -> &Stamp {
        &self.stamp
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        match self.bytes.get(offset as usize..).and_then(|rest| rest.get(..bytes.len())) {
            Some(held) => bytes.copy_from_slice(held),
            None => bail!(Damaged, "bytes past the end of the object are asked for"),
        }
        Ok(())
    }
}

impl MemoryStore {
    pub fn new(objects: BTreeMap<String, Vec<u8>>) -> Self {
        let hold = |bytes: Vec<u8>| Arc::new(Held { stamp: Stamp::new(bytes.len() as u64, None), bytes });
        Self(Catalogue(objects.into_iter().map(|(key, bytes)| (key, hold(bytes))).collect()))
    }
}

impl Store for MemoryStore {
    fn name(&self) -> String {
        String::new()
    }

    fn access(&self) -> Access {
        Access { granule: 16 << 10, concurrency: None, lists: true, is_local: true }
    }

    fn open(&self, key: &str, _listed: Option<Stamp>) -> Result<Option<Arc<dyn Object>>> {
        Ok(self.0.get(key).map(|held| held.clone() as Arc<dyn Object>))
    }

    fn stamp(&self, key: &str) -> Option<Stamp> {
        self.0.get(key).map(|held| held.stamp.clone())
    }

    fn folder(&self, path: &str) -> Result<Folder> {
        Ok(self.0.folder(path))
    }

    fn walk(&self, path: &str, walk: &Walk<'_>) -> Result<()> {
        self.0.walk(path, walk, |held| held.stamp.clone())
    }
}
