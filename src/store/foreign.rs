//! A caller's own zarrs store. It is trusted to list truthfully, so it is read but never changed.

use std::sync::Arc;

use rayon::prelude::*;
use zarrs::storage::byte_range::ByteRange;
use zarrs::storage::{ListableStorageTraits, ReadableStorageTraits, StoreKey, StorePrefix};

use super::{Access, Folder, Object, Stamp, Store, Walk, split};
use crate::error::{Error, ErrorKind, Result, bail};
use crate::work::Meter;

pub(crate) struct Foreign {
    pub storage: Arc<dyn ReadableStorageTraits>,
    pub listing: Option<Arc<dyn ListableStorageTraits>>,
    pub meter: Arc<Meter>,
}

fn failed(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::caused_by(ErrorKind::Io, cause)
}

impl Foreign {
    fn keys_below(&self, path: &str) -> Result<Vec<String>> {
        let Some(listing) = &self.listing else { bail!(Unsupported, "this store cannot be listed") };
        let prefix =
            StorePrefix::new(if path.is_empty() { String::new() } else { format!("{path}/") }).map_err(failed)?;
        let keys = listing.list_prefix(&prefix).map_err(failed)?;
        Ok(keys.iter().filter_map(|key| key.as_str().strip_prefix(prefix.as_str())).map(str::to_owned).collect())
    }
}

impl Store for Foreign {
    fn name(&self) -> String {
        String::new()
    }

    fn access(&self) -> Access {
        // Where a range costs the whole object, it is read whole and once.
        let granule = if self.storage.supports_get_partial() { 64 << 10 } else { u32::MAX.into() };
        Access { granule, concurrency: None, lists: self.listing.is_some(), is_local: false }
    }

    fn open(&self, key: &str, _listed: Option<Stamp>) -> Result<Option<Arc<dyn Object>>> {
        let key = StoreKey::new(key).map_err(failed)?;
        let Some(size) = self.storage.size_key(&key).map_err(failed)? else { return Ok(None) };
        Ok(Some(Arc::new(Value {
            storage: self.storage.clone(),
            key,
            stamp: Stamp::new(size, None),
            meter: self.meter.clone(),
        })))
    }

    fn folder(&self, path: &str) -> Result<Folder> {
        let (files, deeper): (Vec<_>, Vec<_>) =
            self.keys_below(path)?.into_iter().partition(|key| split(key).0.is_empty());
        let folders = deeper.iter().filter_map(|key| key.split('/').next()).map(str::to_owned);
        Ok(Folder { files, folders: itertools::Itertools::unique(folders).collect() })
    }

    fn walk(&self, path: &str, walk: &Walk<'_>) -> Result<()> {
        self.keys_below(path)?.par_iter().with_max_len(4).try_for_each(|key| (walk.visit)(key, None))
    }
}

struct Value {
    storage: Arc<dyn ReadableStorageTraits>,
    key: StoreKey,
    stamp: Stamp,
    meter: Arc<Meter>,
}

impl Object for Value {
    fn stamp(&self) -> &Stamp {
        &self.stamp
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        match self
            .storage
            .get_partial(&self.key, ByteRange::FromStart(offset, Some(bytes.len() as u64)))
            .map_err(failed)?
        {
            Some(found) if found.len() == bytes.len() => bytes.copy_from_slice(&found),
            _ => bail!(Io, "the object changed while it was read"),
        }
        self.meter.bytes_read.add(bytes.len() as u64);
        Ok(())
    }
}
