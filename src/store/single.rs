//! A local file that is opened again when it is read, since a process can have only so many open.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use super::disk::{is_cold, read_at, will_read};
use super::local::stamp;
use super::{Access, Object, OpenedFile, Opener, Stamp};
use crate::cache::Cache;
use crate::error::{Error, Reason, Result, error};
use crate::work::Meter;

/// With its stamp when it was opened.
type Handle = Arc<(File, Stamp)>;

/// The files that a job has read most recently.
#[derive(Clone)]
pub(crate) struct OpenFiles(Arc<Cache<Arc<Path>, Handle>>);

impl Default for OpenFiles {
    fn default() -> Self {
        Self(Arc::new(Cache::new(48)))
    }
}

impl OpenFiles {
    pub fn close_all(&self) {
        self.0.clear();
    }

    /// The object of a file that has just been opened.
    pub(super) fn adopt(&self, path: &Path, file: File, stamp: Stamp, meter: &Arc<Meter>) -> Arc<dyn Object> {
        let path: Arc<Path> = path.into();
        self.0.put(path.clone(), Arc::new((file, stamp.clone())));
        Arc::new(Single { path, stamp, files: self.clone(), meter: meter.clone() })
    }

    fn get(&self, path: &Arc<Path>) -> Result<Handle> {
        self.0.get_or_load(path.clone(), || {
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
            files: opener.files.clone(),
            meter: opener.meter.clone(),
        }),
        access: Access::LOCAL,
        reopen: Box::new(move || Ok(stamp(&owned.metadata()?))),
    })
}

impl Object for Single {
    fn stamp(&self) -> &Stamp {
        &self.stamp
    }

    fn is_cold(&self, offset: u64) -> bool {
        self.files.get(&self.path).is_ok_and(|open| is_cold(&open.0, offset))
    }

    fn will_read(&self, range: &std::ops::Range<u64>) {
        _ = self.files.get(&self.path).inspect(|open| will_read(&open.0, range));
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let (file, stamp) = &*self.files.get(&self.path)?;
        if !stamp.agrees_with(&self.stamp) {
            let error = error!(Io, "the file changed while it was read; nobody may write meanwhile");
            return Err(error.because(Reason::ObjectChanged));
        }
        read_at(file, offset, bytes)?;
        self.meter.bytes_read.add(bytes.len() as u64);
        Ok(())
    }
}
