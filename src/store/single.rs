//! A local file that is opened again when it is read, since a process can have only so many open.

use std::fs::File;
use std::path::Path;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::disk::{is_cold, read_at, will_read};
use super::local::stamp;
use super::{Access, Object, OpenedFile, Opener, Stamp};
use crate::cache::Cache;
use crate::error::{Error, Reason, Result, error};
use crate::work::Meter;

/// With its stamp when it was opened.
type Handle = Arc<(File, Stamp)>;

const MOST_OPEN: usize = 48;

/// The files that a job has read most recently.
#[derive(Clone)]
pub(crate) struct OpenFiles(Arc<Handles>);

struct Handles {
    reopened: Cache<Arc<Path>, Handle>,
    /// The objects that may still have their first handle. Most are read once and dropped, and never reach the cache.
    fresh: Mutex<Vec<Weak<Single>>>,
}

impl Default for OpenFiles {
    fn default() -> Self {
        Self(Arc::new(Handles { reopened: Cache::new(MOST_OPEN), fresh: Mutex::default() }))
    }
}

fn take_first_handles(objects: Vec<Weak<Single>>) -> impl Iterator<Item = (Arc<Path>, Handle)> {
    objects.into_iter().filter_map(|object| {
        let object = object.upgrade()?;
        let handle = object.first_handle.lock().take()?;
        Some((object.path.clone(), handle))
    })
}

impl OpenFiles {
    pub fn close_all(&self) {
        let fresh = std::mem::take(&mut *self.0.fresh.lock());
        take_first_handles(fresh).for_each(drop);
        self.0.reopened.clear();
    }

    /// The object of a file that has just been opened.
    pub(super) fn adopt(&self, path: &Path, file: File, stamp: Stamp, meter: &Arc<Meter>) -> Arc<dyn Object> {
        let first_handle = Mutex::new(Some(Arc::new((file, stamp.clone()))));
        let object =
            Arc::new(Single { path: path.into(), stamp, first_handle, files: self.clone(), meter: meter.clone() });
        let mut fresh = self.0.fresh.lock();
        if fresh.len() >= MOST_OPEN / 3 {
            for (path, handle) in take_first_handles(std::mem::take(&mut fresh)) {
                self.0.reopened.put(path, handle);
            }
        }
        fresh.push(Arc::downgrade(&object));
        object
    }

    fn get(&self, path: &Arc<Path>) -> Result<Handle> {
        self.0.reopened.get_or_load(path.clone(), || {
            let file = File::open(path);
            let file =
                file.map_err(|cause| Error::from(cause).during(path.display()).because(Reason::ObjectChanged))?;
            let stamp = stamp(&file.metadata()?);
            Ok(Arc::new((file, stamp)))
        })
    }
}

struct Single {
    path: Arc<Path>,
    stamp: Stamp,
    first_handle: Mutex<Option<Handle>>,
    files: OpenFiles,
    meter: Arc<Meter>,
}

pub(super) fn open(path: &Path, opener: &Opener) -> Result<OpenedFile> {
    // The working folder may change before it is opened again.
    let owned = std::path::absolute(path)?;
    let shared: Arc<Path> = owned.as_path().into();
    let first = opener.files.get(&shared)?.1.clone();
    Ok(OpenedFile {
        object: Arc::new(Single {
            path: shared,
            stamp: first,
            first_handle: Mutex::default(),
            files: opener.files.clone(),
            meter: opener.meter.clone(),
        }),
        access: Access::LOCAL,
        reopen: Box::new(move || Ok(stamp(&owned.metadata()?))),
    })
}

impl Single {
    fn handle(&self) -> Result<Handle> {
        let first = self.first_handle.lock().clone();
        first.map_or_else(|| self.files.get(&self.path), Ok)
    }
}

impl Object for Single {
    fn stamp(&self) -> &Stamp {
        &self.stamp
    }

    fn is_cold(&self, offset: u64) -> bool {
        self.handle().is_ok_and(|open| is_cold(&open.0, offset))
    }

    fn will_read(&self, range: &std::ops::Range<u64>) {
        _ = self.handle().inspect(|open| will_read(&open.0, range));
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let (file, stamp) = &*self.handle()?;
        if !stamp.agrees_with(&self.stamp) {
            let error = error!(Io, "the file changed while it was read; nobody may write meanwhile");
            return Err(error.because(Reason::ObjectChanged));
        }
        read_at(file, offset, bytes)?;
        self.meter.bytes_read.add(bytes.len() as u64);
        Ok(())
    }
}
