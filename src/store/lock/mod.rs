//! One writer at a time in a hierarchy. The lock lies in its outermost group, so every way into it finds the same one.

mod file;
mod lease;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::file::LockFile;
use self::lease::Lease;
use super::enclosing::has_any;
use super::{Enclosing, Exclusion, Location, Opener, Store};
use crate::error::{Error, Result, error};

/// The name of the lock file, and the key of the lease. It is only there while a writer works, or after a kill.
pub(super) const NAME: &str = ".chunkscan-lock";

/// Held until it is dropped, or until its process ends.
#[derive(Default)]
pub(crate) struct WriteLock {
    files: Vec<LockFile>,
    leases: Vec<Lease>,
}

impl WriteLock {
    /// Locks the hierarchy that a location is or lies in. `enclosing` are the groups around it.
    pub fn take(location: &Location, enclosing: &[Enclosing], opener: &Opener) -> Result<Self> {
        let take = || {
            let mut lock = Self::default();
            let mut tops = BTreeMap::new();
            for top in enclosing.iter().filter(|group| group.is_outermost) {
                tops.insert(top.place.address()?, top);
            }
            let mut addresses = Vec::new();
            for (address, top) in tops {
                if addresses.iter().any(|locked| address.starts_with(locked)) {
                    continue;
                }
                lock.add(&top.store, opener)?;
                // A plain folder of stores is pruned as one, under a lock of its own.
                for folder in location.folders_above(&top.place, opener)? {
                    require_free(&folder, opener)?;
                }
                addresses.push(address);
            }
            Ok(lock)
        };
        take().map_err(|error| failed(location, error))
    }

    /// Fails if a hierarchy at `path` below a locked location has a writer. One that comes later sees that lock.
    pub fn require_free_below(location: &Location, path: &str, opener: &Opener) -> Result<()> {
        let inner = location.below(path, opener)?;
        require_free(&inner.open_folder(opener)?, opener).map_err(|error| failed(&inner, error))
    }

    /// Locks a folder, whatever lies around it.
    pub(super) fn add(&mut self, store: &Arc<dyn Store>, opener: &Opener) -> Result<()> {
        match store.writable()?.exclusion() {
            Exclusion::LockFile(folder) => self.files.push(LockFile::take(&folder.join(NAME))?),
            Exclusion::Lease => self.leases.push(Lease::take(store, &opener.stop)?),
            Exclusion::Session => {}
        }
        Ok(())
    }

    /// Fails if a lease has lapsed and another writer has taken it.
    pub fn require_held(&self) -> Result<()> {
        self.leases.iter().try_for_each(Lease::require_held)
    }
}

/// Fails if any store within a local folder has a writer, wherever it lies. One that comes later sees the folder's lock.
pub(super) fn require_none_within(folder: &std::path::Path) -> Result<()> {
    for entry in walkdir::WalkDir::new(folder).follow_root_links(false).min_depth(2) {
        let entry = entry.map_err(std::io::Error::from)?;
        if entry.file_name() == NAME {
            LockFile::take(entry.path())?;
        }
    }
    Ok(())
}

fn require_free(folder: &Arc<dyn Store>, opener: &Opener) -> Result<()> {
    let is_a_session = matches!(folder.writable()?.exclusion(), Exclusion::Session);
    if !is_a_session && has_any(&**folder, &[NAME])? {
        // Taking it for a moment tells a live holder from a killed one.
        WriteLock::default().add(folder, opener)?;
    }
    Ok(())
}

pub(super) fn failed(location: &Location, error: Error) -> Error {
    error.within(format_args!("cannot lock {location}"))
}

fn taken() -> Error {
    error!(Refused, "another run is writing to this hierarchy, so try again once that has ended")
}
