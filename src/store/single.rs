//! A local file that holds a whole dataset. A job may read more of them than a process can have open.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::disk::{is_cold, read_at, will_read};
use super::local::stamp;
use super::{Access, Object, OpenedFile, Opener, Stamp};
use crate::cache::Cache;
use crate::error::{Error, Result, bail};
use crate::work::Meter;

/// With its stamp when it was opened.
type Handle = Arc<(File, Stamp)>;

/// The files that a job has read most recently.
#[derive(Clone)]
pub(super) struct OpenFiles(Arc<Cache<Arc<Path>, Handle>>);

impl Default for OpenFiles {
    fn default() -> Self {
        Self(Arc::new(Cache::new(48)))
    }
}

impl OpenFiles {
    fn get(&self, path: &Arc<Path>) -> Result<Handle> {
        self.0.get_or_load(path.clone(), || {
            let file = File::open(path).map_err(|cause| Error::from(cause).during(path.display()))?;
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
    let (shared, owned): (Arc<Path>, PathBuf) = (path.into(), path.to_owned());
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
            bail!(Io, "the file changed while it was read; nobody may write meanwhile");
        }
        read_at(file, offset, bytes)?;
        self.meter.bytes_read.add(bytes.len() as u64);
        Ok(())
    }
}
