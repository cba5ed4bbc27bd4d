//! Where symbolic links lead, for the checks that keep a write from reaching what it must not.

use std::io;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};

/// The links below a folder, also behind other links. What cannot be followed is for whoever reads it to report.
pub(super) fn links_below(root: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = walkdir::WalkDir::new(root).follow_links(true).into_iter().flatten();
    entries.filter(walkdir::DirEntry::path_is_symlink).map(walkdir::DirEntry::into_path)
}

/// The path without links, of which the end need not exist.
pub(super) fn resolve(path: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(path)?;
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Ok(resolved), ..) => Ok(resolved),
        (Err(cause), Some(parent), Some(name)) if cause.kind() == io::ErrorKind::NotFound => {
            Ok(resolve(parent)?.join(name))
        }
        (Err(cause), ..) => Err(Error::from(cause).during(path.display())),
    }
}

/// Whether following `path` enters `folder`, which has no link in it, even if a link there leads out again.
pub(super) fn passes_through(path: &Path, folder: &Path) -> bool {
    fn follow(path: &Path, folder: &Path, hops: u32) -> bool {
        // What lies before a `..` has been left again.
        path.ancestors().take_while(|step| step.file_name().is_some()).any(|step| {
            let next = if hops > 0 { step.read_link().ok().zip(step.parent()) } else { None };
            step.canonicalize().is_ok_and(|real| real.starts_with(folder))
                || next.is_some_and(|(to, parent)| follow(&parent.join(to), folder, hops - 1))
        })
    }
    // Only the part that exists can be followed, which also keeps a loop of links out.
    path.ancestors().find(|start| start.exists()).is_some_and(|start| follow(start, folder, 40))
}
