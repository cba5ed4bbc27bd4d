//! A store that another language holds, such as a Python object. Each calling thread waits for its own call.

use std::io::{self, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use rayon::prelude::*;

use super::{Access, Draft, Exclusion, Expected, Folder, Object, Stamp, Store, Walk, Writable, join, split};
use crate::error::{Error, Result, bail};
use crate::work::{Meter, Stop};

/// The host's own error, which comes back to it as the source of an [`Error`].
pub type HostedError = Box<dyn std::error::Error + Send + Sync>;

/// The size of an object, and its bytes if they came with that.
pub type HostedObject = (u64, Option<Vec<u8>>);

/// The calls that a host answers. Keys have `/` between their names.
pub trait Hosted: Send + Sync {
    /// Whether a call waits for something other than a processor, so that many should be in flight.
    fn waits(&self) -> bool;
    /// Whether it takes [`Self::put`] and [`Self::delete`].
    fn is_writable(&self) -> bool;
    /// Whether it takes a chunk only for an array whose metadata it has.
    fn needs_metadata_first(&self) -> bool;
    /// The local files and folders that its bytes are known to lie in, so that no output replaces them.
    fn local_paths(&self) -> &[PathBuf];
    /// `None` only if there is no such key. With `whole`, all of its bytes will be wanted.
    fn open(&self, key: &str, whole: bool) -> Result<Option<HostedObject>, HostedError>;
    /// `None` only if there is no such key.
    fn read(&self, key: &str, bytes: Range<u64>) -> Result<Option<Vec<u8>>, HostedError>;
    /// The names of the objects and of the folders directly below a path.
    fn folder(&self, path: &str) -> Result<(Vec<String>, Vec<String>), HostedError>;
    /// Every key below a path, relative to it.
    fn keys(&self, path: &str) -> Result<Vec<String>, HostedError>;
    /// Stores an object in one step.
    fn put(&self, key: &str, bytes: &[u8]) -> Result<(), HostedError>;
    /// Removes an object.
    fn delete(&self, key: &str) -> Result<(), HostedError>;
}

#[derive(Clone)]
pub(super) struct HostedStore {
    pub host: Arc<dyn Hosted>,
    pub prefix: Arc<str>,
    pub concurrency: usize,
    pub meter: Arc<Meter>,
    pub stop: Stop,
}

impl HostedStore {
    fn call<T>(&self, key: &str, call: impl FnOnce(&dyn Hosted, &str) -> Result<T, HostedError>) -> Result<T> {
        self.stop.check()?;
        self.call_even_if_stopped(key, call)
    }

    /// For the writes with which a stopped job clears up.
    fn call_even_if_stopped<T>(
        &self,
        key: &str,
        call: impl FnOnce(&dyn Hosted, &str) -> Result<T, HostedError>,
    ) -> Result<T> {
        self.meter.requests.add(1);
        call(&*self.host, &join(&self.prefix, key)).map_err(Error::from_caller)
    }

    fn object(&self, key: &str, whole: bool) -> Result<Option<Arc<dyn Object>>> {
        let Some((size, held)) = self.call(key, |host, key| host.open(key, whole))? else { return Ok(None) };
        self.meter.bytes_read.add(held.as_ref().map_or(0, |bytes| bytes.len() as u64));
        Ok(Some(Arc::new(Value { store: self.clone(), key: key.to_owned(), stamp: Stamp::new(size, None), held })))
    }

    fn is_still(&self, key: &str, stamp: &Stamp) -> Result<bool> {
        Ok(self.object(key, false)?.is_some_and(|object| object.stamp().agrees_with(stamp)))
    }
}

impl Store for HostedStore {
    fn name(&self) -> String {
        split(&self.prefix).1.to_owned()
    }

    fn access(&self) -> Access {
        Access {
            granule: 64 << 10,
            concurrency: self.host.waits().then_some(self.concurrency),
            lists: true,
            is_local: false,
        }
    }

    fn open(&self, key: &str, _listed: Option<Stamp>) -> Result<Option<Arc<dyn Object>>> {
        self.object(key, false)
    }

    fn open_to_read(&self, key: &str, _bytes: u64) -> Result<Option<Arc<dyn Object>>> {
        self.object(key, true)
    }

    fn open_document(&self, key: &str) -> Result<Option<Arc<dyn Object>>> {
        self.object(key, true)
    }

    /// Icechunk lists nothing narrower than an array.
    fn narrows_listings(&self) -> bool {
        false
    }

    fn folder(&self, path: &str) -> Result<Folder> {
        self.call(path, |host, path| host.folder(path)).map(|(files, folders)| Folder { files, folders })
    }

    fn walk(&self, path: &str, walk: &Walk<'_>) -> Result<()> {
        self.call(path, |host, path| host.keys(path))?
            .par_iter()
            .with_max_len(1)
            .try_for_each(|key| (walk.visit)(key, None))
    }

    fn writable(&self) -> Result<&dyn Writable> {
        if !self.host.is_writable() {
            bail!(Refused, "this store is read-only");
        }
        Ok(self)
    }
}

struct Value {
    store: HostedStore,
    key: String,
    stamp: Stamp,
    held: Option<Vec<u8>>,
}

impl Object for Value {
    fn stamp(&self) -> &Stamp {
        &self.stamp
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let range = offset..offset + bytes.len() as u64;
        if let Some(held) = self.held.as_ref().and_then(|held| held.get(range.start as usize..range.end as usize)) {
            bytes.copy_from_slice(held);
        } else if !range.is_empty() {
            match self.store.call(&self.key, |host, key| host.read(key, range))? {
                Some(found) if found.len() == bytes.len() => bytes.copy_from_slice(&found),
                _ => bail!(Io, "the object changed or vanished while it was read"),
            }
            self.store.meter.bytes_read.add(bytes.len() as u64);
        }
        Ok(())
    }
}

impl Writable for HostedStore {
    fn needs_metadata_first(&self) -> bool {
        self.host.needs_metadata_first()
    }

    fn exclusion(&self) -> Exclusion<'_> {
        if self.host.needs_metadata_first() { Exclusion::Session } else { Exclusion::Lease }
    }

    fn draft(&self, key: &str, expected: Expected) -> Result<Box<dyn Draft>> {
        Ok(Box::new(Pending { store: self.clone(), key: key.to_owned(), expected, bytes: Vec::new() }))
    }

    fn discard(&self, key: &str) -> Result<()> {
        self.call_even_if_stopped(key, |host, key| host.delete(key)).map_err(|error| error.at(key))
    }

    fn remove(&self, objects: &[(&str, &Stamp)]) -> Result<Vec<Result<bool>>> {
        let remove = |key: &str, stamp| {
            Ok(self.is_still(key, stamp)? && self.call(key, |host, key| host.delete(key)).map(|()| true)?)
        };
        Ok(objects.par_iter().map(|&(key, stamp)| remove(key, stamp).map_err(|error: Error| error.at(key))).collect())
    }
}

struct Pending {
    store: HostedStore,
    key: String,
    expected: Expected,
    bytes: Vec<u8>,
}

impl Write for Pending {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Draft for Pending {
    fn commit(self: Box<Self>) -> Result<bool> {
        // A host has no conditional write.
        let is_as_expected = match &self.expected {
            Expected::Anything => true,
            Expected::Nothing => self.store.object(&self.key, false)?.is_none(),
            Expected::Still(stamp) => self.store.is_still(&self.key, stamp)?,
        };
        if !is_as_expected {
            return Ok(false);
        }
        self.store.call_even_if_stopped(&self.key, |host, key| host.put(key, &self.bytes))?;
        self.store.meter.bytes_written.add(self.bytes.len() as u64);
        Ok(true)
    }
}
