//! New stores and files, which appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use rayon::prelude::*;

use super::links::{links_below, passes_through, resolve};
use super::local::temporary;
use super::location::Place;
use super::{Location, METADATA_FILES, Opener, Store, TEMPORARY};
use crate::error::{Error, Result, bail};
use crate::work::Meter;

/// What an output is, and so what it may replace.
#[derive(Clone, Copy)]
pub(crate) enum OutputKind {
    Zarr,
    B2nd,
    Png,
}

impl OutputKind {
    fn extension(self) -> &'static str {
        match self {
            Self::Zarr => ".zarr",
            Self::B2nd => ".b2nd",
            Self::Png => ".png",
        }
    }

    fn describes(self, path: &Path) -> io::Result<bool> {
        Ok(match self {
            Self::Zarr => {
                path.is_dir()
                    && (METADATA_FILES[..3].iter().any(|name| path.join(name).is_file())
                        || path.read_dir()?.next().is_none())
            }
            Self::B2nd | Self::Png => {
                let mut magic = [0; 9];
                let is_long_enough = path.is_file() && File::open(path)?.read_exact(&mut magic).is_ok();
                is_long_enough
                    && if let Self::Png = self { magic.starts_with(b"\x89PNG") } else { magic.ends_with(b"b2frame") }
            }
        })
    }

    fn warn_about_name(self, output: &Location, meter: &Meter) {
        let (name, extension) = (output.to_string(), self.extension());
        match name.trim_end_matches('/').strip_suffix(extension) {
            None => meter.warn(format!("the output {name} lacks the usual extension {extension}")),
            Some(stem) if stem.ends_with(extension) => {
                meter.warn(format!("the output {name} has the extension {extension} twice"))
            }
            Some(_) => {}
        }
    }
}

/// A hidden folder beside the target that holds the output until it is complete.
struct Staging {
    folder: PathBuf,
    target: PathBuf,
    replaces: bool,
    /// Held while this process lives, so that a later run can tell what a killed one left.
    _lock: File,
}

impl Staging {
    fn begin(target: &Path, kind: OutputKind, inputs: &[&Location], overwrite: bool) -> Result<Self> {
        let shown = target.display();
        let (given, target) = (std::path::absolute(target)?, resolve(target)?);
        let replaces = target.symlink_metadata().is_ok();
        for input in inputs {
            let Place::Local(root) = input.root()? else { continue };
            // Replacing a store deletes all that is in it, and an input may reach into it through any link.
            let links = (replaces && target.is_dir()).then(|| links_below(&root)).into_iter().flatten();
            let overlaps = |part: PathBuf| {
                part.canonicalize().is_ok_and(|real| target.starts_with(&real) || real.starts_with(&target))
                    || passes_through(&part, &target)
            };
            if passes_through(&given, &resolve(&root)?)
                || [std::path::absolute(&root)?].into_iter().chain(links).any(overlaps)
            {
                bail!(Refused, "the output {shown} is, holds or lies inside the input {input}");
            }
        }
        let (Some(parent), Some(name)) = (target.parent(), target.file_name()) else {
            bail!(Refused, "{shown} cannot be an output")
        };
        let prefix = format!("{TEMPORARY}{:08x}-", crc32c::crc32c(name.as_encoded_bytes()));
        // Before any refusal, since a run may be killed after its output is in place.
        clear_abandoned(parent, &prefix);
        if replaces && !overwrite {
            bail!(Refused, "the output {shown} already exists; --overwrite replaces it");
        }
        if replaces && !kind.describes(&target)? {
            let wanted =
                if let OutputKind::Zarr = kind { "Zarr store".into() } else { format!("{} file", kind.extension()) };
            bail!(Refused, "{shown} exists and is not a {wanted}, so it is not replaced");
        }
        let create = || {
            fs::create_dir_all(parent)?;
            let folder = temporary(&prefix, 0o777).tempdir_in(parent)?;
            let lock = open_lock(folder.path())?;
            // A file system without locks only loses the clearing of leftovers.
            if let Err(fs::TryLockError::WouldBlock) = lock.try_lock() {
                return Err(io::Error::other("another run is writing the same output"));
            }
            Ok((folder.keep(), lock))
        };
        let (folder, _lock) =
            create().map_err(|cause| Error::from(cause).during(format_args!("cannot write beside {shown}")))?;
        Ok(Self { folder, target, replaces, _lock })
    }

    fn path(&self) -> PathBuf {
        self.folder.join("new")
    }

    fn publish(self) -> Result<()> {
        let (new, target) = (self.path(), &self.target);
        let publish = || {
            if !self.replaces {
                return if target.symlink_metadata().is_ok() {
                    Err(io::ErrorKind::AlreadyExists.into())
                } else {
                    fs::rename(&new, target)
                };
            }
            if new.is_dir() {
                walkdir::WalkDir::new(&new).into_iter().par_bridge().try_for_each(|entry| sync(entry?.path()))?;
                swap(&new, target)?
            } else {
                sync(&new)?;
                fs::rename(&new, target)?
            }
            // The old output is deleted with the staging folder, so the new name must be durable first.
            target.parent().map_or(Ok(()), sync)
        };
        publish()
            .map_err(|cause| Error::from(cause).during(format_args!("cannot put the output at {}", target.display())))
    }
}

impl Drop for Staging {
    /// Workers in other processes may still be writing. Taking their folder away stops them, so that it can be removed.
    fn drop(&mut self) {
        _ = fs::rename(self.path(), self.folder.join("dropped"));
        _ = fs::remove_dir_all(&self.folder);
    }
}

fn sync(path: &Path) -> io::Result<()> {
    match path.is_dir() {
        true if cfg!(windows) => Ok(()),
        true => File::open(path)?.sync_all(),
        false => File::options().write(true).open(path)?.sync_all(),
    }
}

/// Puts the folder `new` at `target`, in one step where the file system can.
fn swap(new: &Path, target: &Path) -> io::Result<()> {
    #[cfg(any(target_os = "linux", target_os = "macos"))]
    if rustix::fs::renameat_with(rustix::fs::CWD, new, rustix::fs::CWD, target, rustix::fs::RenameFlags::EXCHANGE)
        .is_ok()
    {
        return Ok(());
    }
    // Under a visible name that nothing clears, since a kill between the renames must not lose the old output.
    let old = target.with_added_extension("replaced");
    fs::rename(target, &old)?;
    fs::rename(new, target).or_else(|cause| fs::rename(&old, target).and(Err(cause)))?;
    fs::rename(&old, new)
}

/// Makes the file if it is missing: a run may have been killed before it made it, or while it removed its folder.
fn open_lock(folder: &Path) -> io::Result<File> {
    File::options().append(true).create(true).open(folder.join("lock"))
}

fn clear_abandoned(parent: &Path, prefix: &str) {
    for entry in parent.read_dir().into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(prefix)
            && entry.file_type().is_ok_and(|kind| kind.is_dir())
            && let Ok(lock) = open_lock(&entry.path())
            && lock.try_lock().is_ok()
        {
            _ = fs::remove_dir_all(entry.path());
        }
    }
}

/// A Zarr store being written. Dropping a local one removes it.
pub(crate) struct OutputStore {
    pub store: Arc<dyn Store>,
    staging: Option<Staging>,
}

impl OutputStore {
    pub fn begin(output: &Location, inputs: &[&Location], overwrite: bool, opener: &Opener) -> Result<Self> {
        OutputKind::Zarr.warn_about_name(output, &opener.meter);
        let url = match output.place()? {
            Place::Remote(url) => url,
            Place::Local(path) => {
                let staging = Staging::begin(&path, OutputKind::Zarr, inputs, overwrite)?;
                fs::create_dir(staging.path())?;
                return Ok(Self { store: output.moved_to(&staging.path()).open(opener)?, staging: Some(staging) });
            }
        };
        if overwrite {
            bail!(
                Refused,
                "--overwrite is refused for {output}: a bucket cannot swap in a finished store, so write to an empty prefix"
            );
        }
        let as_folder = |url: &url::Url| {
            PathBuf::from(format!(
                "{}/{}",
                url.host_str().unwrap_or_default(),
                percent_decode_str(url.path()).decode_utf8_lossy()
            ))
        };
        for input in inputs {
            if let Place::Remote(other) = input.root()?
                && other.scheme() == url.scheme()
                && input.reach.endpoint == output.reach.endpoint
                && (as_folder(&url).starts_with(as_folder(&other)) || as_folder(&other).starts_with(as_folder(&url)))
            {
                bail!(Refused, "the output {output} is, holds or lies inside the input {input}");
            }
        }
        let store = output.open(opener)?;
        store.writable()?;
        let found = store.folder("")?;
        if !found.files.is_empty() || !found.folders.is_empty() {
            bail!(Refused, "the output prefix {output} is not empty");
        }
        Ok(Self { store, staging: None })
    }

    /// The folder that a local store is written in. Temporary files go there too.
    pub fn staging_folder(&self) -> Option<PathBuf> {
        self.staging.as_ref().map(Staging::path)
    }

    pub fn publish(self) -> Result<()> {
        self.staging.map_or(Ok(()), Staging::publish)
    }
}

/// A file being written. Dropping it removes it.
pub(crate) struct OutputFile(Staging);

impl OutputFile {
    pub fn begin(
        kind: OutputKind,
        output: &Location,
        inputs: &[&Location],
        overwrite: bool,
        meter: &Meter,
    ) -> Result<(Self, File)> {
        let Place::Local(path) = output.place()? else {
            bail!(Unsupported, "a {} file can only be written to a local path, not to {output}", kind.extension())
        };
        kind.warn_about_name(output, meter);
        let staging = Staging::begin(&path, kind, inputs, overwrite)?;
        let file = File::create(staging.path())?;
        Ok((Self(staging), file))
    }

    pub fn scratch_folder(&self) -> PathBuf {
        self.0.folder.clone()
    }

    pub fn publish(self) -> Result<()> {
        self.0.publish()
    }
}
