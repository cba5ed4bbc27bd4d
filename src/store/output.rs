//! New stores and files, which appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf, is_separator};
use std::sync::Arc;

use rayon::prelude::*;

use super::links::{links_below, passes_through, resolve};
use super::local::temporary;
use super::location::Place;
use super::resume::{self, RECORD};
use super::{Earlier, Enclosing, Location, Opener, Store, TEMPORARY, WriteLock, lock};
use crate::error::{Error, Result, bail, error};
use crate::work::Meter;

/// What an output is, and so what it may replace.
#[derive(Clone, Copy)]
pub(crate) struct OutputKind {
    pub extension: &'static str,
    pub noun: &'static str,
    /// Whether what is at a path is one of these.
    pub recognises: fn(&Path) -> io::Result<bool>,
}

/// Whether `path` is a file that starts with `magic`.
pub(crate) fn starts_with(path: &Path, magic: &[u8]) -> io::Result<bool> {
    let mut start = vec![0; magic.len()];
    Ok(path.is_file() && File::open(path)?.read_exact(&mut start).is_ok() && start == magic)
}

impl OutputKind {
    /// Refuses the name of a format that is never written, and warns of any other that is unusual.
    fn check_name(self, output: &Location, meter: &Meter) -> Result<()> {
        const OF_OTHER_FORMATS: [&str; 11] =
            ["nc", "nc4", "cdf", "h5", "hdf5", "he5", "zip", "tif", "tiff", "grib", "grib2"];
        let name = output.to_string();
        let Self { extension, noun, .. } = self;
        if let Some((stem, suffix)) = name.trim_end_matches(is_separator).rsplit_once('.')
            && OF_OTHER_FORMATS.contains(&suffix.to_ascii_lowercase().as_str())
        {
            let stem = stem.strip_suffix(extension).unwrap_or(stem);
            bail!(
                InvalidArgument,
                "the output {name} would be a {noun}, and no .{suffix} file; name it {stem}{extension}"
            );
        }
        match name.trim_end_matches(is_separator).strip_suffix(extension) {
            None if output.is_given() => {}
            None => meter.warn(format!("the output {name} lacks the usual extension {extension}")),
            Some(stem) if stem.ends_with(extension) => {
                meter.warn(format!("the output {name} has the extension {extension} twice"))
            }
            Some(_) => {}
        }
        Ok(())
    }
}

/// A hidden folder beside the target that holds the output until it is complete.
struct Unpublished {
    folder: PathBuf,
    target: PathBuf,
    replaces: bool,
    /// Whether it stays for a later run if it is never published.
    is_kept: bool,
    /// Held while this process lives, so that a later run can tell what a killed one left.
    _lock: File,
}

impl Unpublished {
    fn begin(target: &Path, request: OutputRequest<'_>, opener: &Opener) -> Result<Self> {
        let OutputRequest { kind, inputs, overwrite, earlier } = request;
        let shown = target.display();
        require_apart(target, inputs, opener)?;
        let target = resolve(target)?;
        let replaces = target.symlink_metadata().is_ok();
        let (Some(parent), Some(name)) = (target.parent(), target.file_name()) else {
            bail!(Refused, "{shown} cannot be an output")
        };
        let name_code = crc32c::crc32c(name.as_encoded_bytes());
        let prefix = format!("{TEMPORARY}{name_code:08x}-");
        let kept_name = format!("{TEMPORARY}resume-{name_code:08x}");
        // Before any refusal, since a run may be killed after its output is in place.
        clear_abandoned(parent, &prefix);
        if replaces && !(kind.recognises)(&target)? {
            bail!(Refused, "{shown} already exists and is not a {}, so it is not replaced", kind.noun);
        }
        if replaces && !overwrite {
            return Err(error!(Refused, "the output {shown} already exists").suggest("overwrite", None, "replaces it"));
        }
        if let Earlier::Clear = earlier {
            clear_abandoned(parent, &kept_name);
        }
        let is_kept = matches!(earlier, Earlier::Resume(_));
        let create = || {
            fs::create_dir_all(parent)?;
            let folder = match is_kept {
                true => parent.join(&kept_name),
                false => temporary(&prefix, 0o777).tempdir_in(parent)?.keep(),
            };
            fs::create_dir_all(&folder)?;
            if folder.is_symlink() {
                return Err(io::Error::other("a link stands where its unfinished work is kept"));
            }
            let lock = open_lock(&folder)?;
            // A file system without locks only loses the clearing of leftovers.
            if let Err(fs::TryLockError::WouldBlock) = lock.try_lock() {
                return Err(io::Error::other("another run is writing the same output"));
            }
            Ok((folder, lock))
        };
        let (folder, _lock) =
            create().map_err(|cause| Error::from(cause).during(format_args!("cannot write beside {shown}")))?;
        Ok(Self { folder, target, replaces, is_kept, _lock })
    }

    /// Keeps what an earlier run has written only if that had the same record.
    fn take_over(&self, record: &[u8], opener: &Opener) -> io::Result<()> {
        let path = self.folder.join("record");
        if fs::read(&path).is_ok_and(|earlier| earlier == record) {
            return Ok(());
        }
        if self.path().exists() {
            resume::warn_of_a_new_start(self.target.display(), opener);
            // The record goes first, so that a kill leaves none that vouches for a part.
            fs::write(&path, b"")?;
            sync(&path)?;
            fs::remove_dir_all(self.path())?;
            sync(&self.folder)?;
        }
        fs::write(&path, record)?;
        sync(&path)
    }

    fn path(&self) -> PathBuf {
        self.folder.join("new")
    }

    fn publish(&mut self) -> Result<()> {
        let new = self.path();
        let target = &self.target;
        if self.is_kept {
            // After a swap this folder holds the old output, which no record may vouch for.
            fs::remove_file(self.folder.join("record"))?;
            sync(&self.folder)?;
            self.is_kept = false;
        }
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
            // The old output is deleted with the unpublished folder, so the new name must be durable first.
            target.parent().map_or(Ok(()), sync)
        };
        publish()
            .map_err(|cause| Error::from(cause).during(format_args!("cannot put the output at {}", target.display())))
    }
}

impl Drop for Unpublished {
    /// Workers in other processes may still be writing. Taking their folder away stops them, so that it can be removed.
    fn drop(&mut self) {
        if self.is_kept {
            return;
        }
        _ = fs::rename(self.path(), self.folder.join("dropped"));
        _ = fs::remove_dir_all(&self.folder);
    }
}

/// Refuses a local output that is, holds or lies inside an input, by any links.
fn require_apart(output: &Path, inputs: &[Location], opener: &Opener) -> Result<()> {
    let given = std::path::absolute(output)?;
    let target = resolve(output)?;
    let overlaps = |part: &PathBuf| {
        part.canonicalize().is_ok_and(|real| target.starts_with(&real) || real.starts_with(&target))
            || passes_through(part, &target)
    };
    for input in inputs {
        for root in input.local_paths(opener)? {
            let mut parts = vec![std::path::absolute(&root)?];
            // Replacing a store deletes all that is in it, and an input may reach into it through any link.
            if target.is_dir() {
                parts.extend(links_below(&root));
            }
            if passes_through(&given, &resolve(&root)?) || parts.iter().any(overlaps) {
                bail!(Refused, "the output {} is, holds or lies inside the input {input}", output.display());
            }
        }
    }
    Ok(())
}

pub(super) fn sync(path: &Path) -> io::Result<()> {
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

/// What is to be written, and what becomes of that which is there.
#[derive(Clone, Copy)]
pub(crate) struct OutputRequest<'a> {
    pub kind: OutputKind,
    /// The output must keep clear of these.
    pub inputs: &'a [Location],
    pub overwrite: bool,
    pub earlier: Earlier<'a>,
}

/// A store being written. Dropping a local one removes it, unless it can be resumed.
pub(crate) struct OutputStore {
    pub store: Arc<dyn Store>,
    /// The groups around a store that this one replaces, whose consolidated metadata speaks of the old one.
    pub outdated_groups: Vec<Enclosing>,
    /// The folder that a local store is written in. Temporary files go there too.
    folder: Option<PathBuf>,
    /// On a store that is replaced, or on a prefix with a record. It is let go before the old store is deleted.
    lock: WriteLock,
    /// Only the process that began a local store has this.
    unpublished: Option<Unpublished>,
    /// Whether the store itself holds the record of a run that can be resumed.
    has_record: bool,
}

impl OutputStore {
    pub fn begin(output: &Location, request: OutputRequest<'_>, opener: &Opener) -> Result<Self> {
        request.kind.check_name(output, &opener.meter)?;
        match output.place()? {
            Place::Local(path) => Self::begin_beside(output, &path, request, opener),
            _ => Self::begin_in_place(output, request, opener),
        }
    }

    fn begin_beside(output: &Location, path: &Path, request: OutputRequest<'_>, opener: &Opener) -> Result<Self> {
        let unpublished = Unpublished::begin(path, request, opener)?;
        let mut lock = WriteLock::default();
        let mut outdated_groups = Vec::new();
        if unpublished.replaces && !matches!(request.earlier, Earlier::Leave) {
            outdated_groups = output.enclosing(opener)?;
            lock = WriteLock::take(output, &outdated_groups, opener)?;
            lock::require_none_within(path).map_err(|error| lock::failed(output, error))?;
            outdated_groups.retain(|group| !group.path.is_empty());
        }
        if let Earlier::Resume(planned) = request.earlier {
            unpublished.take_over(&planned.record(), opener)?;
        }
        let folder = unpublished.path();
        fs::create_dir_all(&folder)?;
        let begun = Self::begun_elsewhere(output, Some(&folder), opener)?;
        // A killed run has left its drafts behind.
        begun.store.writable()?.tidy("", &|_| true)?;
        Ok(Self { outdated_groups, lock, unpublished: Some(unpublished), ..begun })
    }

    fn begin_in_place(output: &Location, request: OutputRequest<'_>, opener: &Opener) -> Result<Self> {
        let OutputRequest { inputs, overwrite, earlier, .. } = request;
        if overwrite {
            let error =
                error!(Refused, "a bucket cannot swap in a finished store, so {output} must be an empty prefix");
            return Err(error.suggest("overwrite", None, "is refused"));
        }
        for path in output.local_paths(opener)? {
            require_apart(&path, inputs, opener)?;
        }
        for input in inputs {
            if output.lies_within(input, opener)? || input.lies_within(output, opener)? {
                bail!(Refused, "the output {output} is, holds or lies inside the input {input}");
            }
        }
        let mut begun = Self::begun_elsewhere(output, None, opener)?;
        let store = begun.store.clone();
        let is_resumable = matches!(earlier, Earlier::Resume(_));
        if store.writable()?.needs_metadata_first() && is_resumable {
            bail!(Unsupported, "{output} keeps nothing until it is committed, so a run into it cannot be resumed");
        }
        let mut found = store.folder("")?;
        found.files.retain(|name| name != lock::NAME);
        let has_record = found.files.iter().any(|name| name == RECORD);
        let is_empty = found.files.is_empty() && found.folders.is_empty();
        if !is_empty && !has_record {
            bail!(Refused, "the output is not empty: {output}; if a killed run left that, delete it");
        }
        // Otherwise a run could clear what another is still writing.
        if is_resumable || has_record && !matches!(earlier, Earlier::Leave) {
            begun.lock.add(&store, opener).map_err(|error| lock::failed(output, error))?;
        }
        if has_record {
            resume::take_over(&*store, earlier, output, opener)?;
        }
        if let Earlier::Resume(planned) = earlier {
            store.writable()?.put(RECORD, &planned.record())?;
            begun.has_record = true;
        }
        Ok(begun)
    }

    /// One that another process has begun and will publish, in `folder` if it is local.
    pub fn begun_elsewhere(output: &Location, folder: Option<&Path>, opener: &Opener) -> Result<Self> {
        let place = folder.map_or_else(|| output.clone(), |folder| output.moved_to(folder));
        Ok(Self {
            store: place.open_folder(opener)?,
            outdated_groups: Vec::new(),
            folder: folder.map(Path::to_owned),
            lock: WriteLock::default(),
            unpublished: None,
            has_record: false,
        })
    }

    /// Fails if another run has taken the output over.
    pub fn require_held(&self) -> Result<()> {
        self.lock.require_held()
    }

    pub fn unpublished_folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    /// Puts it in its place. Its lock holds until it is dropped.
    pub fn publish(&mut self) -> Result<()> {
        if self.has_record {
            self.store.writable()?.discard(RECORD)?;
        }
        self.unpublished.as_mut().map_or(Ok(()), Unpublished::publish)
    }
}

/// A file being written. Dropping it removes it.
pub(crate) struct OutputFile(Unpublished);

impl OutputFile {
    pub fn begin(
        kind: OutputKind,
        output: &Location,
        inputs: &[Location],
        overwrite: bool,
        opener: &Opener,
    ) -> Result<(Self, File)> {
        let Place::Local(path) = output.place()? else {
            bail!(Unsupported, "a {} can only be written to a local path, not to {output}", kind.noun)
        };
        kind.check_name(output, &opener.meter)?;
        let unpublished =
            Unpublished::begin(&path, OutputRequest { kind, inputs, overwrite, earlier: Earlier::Leave }, opener)?;
        let file = File::create(unpublished.path())?;
        Ok((Self(unpublished), file))
    }

    pub fn scratch_folder(&self) -> PathBuf {
        self.0.folder.clone()
    }

    pub fn publish(mut self) -> Result<()> {
        self.0.publish()
    }
}
