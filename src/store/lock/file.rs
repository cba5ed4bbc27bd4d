//! A lock on a regular file that is open for writing, which is the kind that NFS and Lustre hold across their nodes.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::taken;
use crate::error::{Error, Result, bail};

pub(super) struct LockFile {
    file: File,
    path: PathBuf,
}

impl LockFile {
    /// Makes the file, or takes over one that a killed run has left.
    pub fn take(path: &Path) -> Result<Self> {
        // Another try is only needed where a holder has let go at that very moment.
        for _ in 0..16 {
            let opened = open(path).map_err(|cause| Error::from(cause).during(path.display()))?;
            let Some(Opened { file, is_new }) = opened else { continue };
            match file.try_lock() {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => return Err(taken()),
                // Without locks, having made the file is what keeps others out.
                Err(TryLockError::Error(_)) if is_new => {}
                Err(TryLockError::Error(cause)) => {
                    let path = path.display();
                    bail!(
                        Refused,
                        "this file system has no locks ({cause}), so delete {path} if no other run is writing"
                    )
                }
            }
            let lock = Self { file, path: path.to_owned() };
            // Its last holder may have removed it after it was opened here.
            if lock.is_in_place() {
                return Ok(lock);
            }
        }
        Err(taken())
    }

    fn is_in_place(&self) -> bool {
        match (self.file.metadata(), self.path.symlink_metadata()) {
            (Ok(own), Ok(named)) => identity(&own) == identity(&named),
            _ => false,
        }
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        // After `--overwrite`, the path leads into the new store, where another run may have its lock.
        if self.is_in_place() {
            _ = fs::remove_file(&self.path);
        }
    }
}

/// Tells a file from another that has taken its name.
fn identity(file: &fs::Metadata) -> impl PartialEq + use<> {
    #[cfg(unix)]
    return std::os::unix::fs::MetadataExt::ino(file);
    #[cfg(not(unix))]
    return file.created().ok();
}

struct Opened {
    file: File,
    is_new: bool,
}

/// `None` if it went away just now.
fn open(path: &Path) -> io::Result<Option<Opened>> {
    match File::create_new(path) {
        Ok(file) => {
            // Whoever may write here next must be able to lock what a kill leaves. It never holds a byte.
            #[cfg(unix)]
            let _ = file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
            return Ok(Some(Opened { file, is_new: true }));
        }
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {}
        Err(cause) => return Err(cause),
    }
    if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        return Err(io::Error::other("a link, a folder or a special file stands where the lock should be"));
    }
    match File::options().write(true).open(path) {
        Ok(file) => Ok(Some(Opened { file, is_new: false })),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(cause),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_taker_is_refused_until_the_first_lets_go() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("lock");
        let first = LockFile::take(&path).unwrap();
        assert!(LockFile::take(&path).is_err_and(|error| error.cause().contains("another run")));
        drop(first);
        assert!(!path.exists());
        drop(LockFile::take(&path).unwrap());
    }

    #[test]
    fn a_holder_whose_folder_was_replaced_leaves_the_new_lock() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("lock");
        let old = LockFile::take(&path).unwrap();
        fs::rename(&path, folder.path().join("moved")).unwrap();
        let _new = LockFile::take(&path).unwrap();
        drop(old);
        assert!(path.exists());
    }
}
