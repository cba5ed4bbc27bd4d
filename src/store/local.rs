//! A store in a folder.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use itertools::Itertools;
use rayon::prelude::*;
use tempfile::NamedTempFile;

use super::disk::{is_cold, read_at, will_read};
use super::links::links_below;
use super::single::OpenFiles;
use super::{
    Access, Draft, Exclusion, Expected, Folder, Object, Opener, Stamp, Store, TEMPORARY, Walk, Writable, join,
};
use crate::error::{Error, Result, bail};
use crate::work::Meter;

/// Names are taken this many at a time, so a folder of millions is never held whole.
const LISTING_BATCH: usize = 4096;

pub(super) struct Local {
    /// Without any link in it.
    root: PathBuf,
    /// Absolute, but with its links.
    as_given: PathBuf,
    name: String,
    landmarks: &'static [&'static str],
    meter: Arc<Meter>,
    is_durable: bool,
    /// Where open files are kept, if its objects may not hold their own.
    files: Option<OpenFiles>,
    /// The chunks and folders of chunks that links in the store point at.
    shared: OnceLock<HashSet<PathBuf>>,
}

impl Local {
    pub fn new(path: &Path, opener: &Opener) -> Result<Self> {
        let Opener { meter, landmarks, is_durable, .. } = opener;
        let root = path.canonicalize().map_err(|cause| Error::from(cause).during(path.display()))?;
        let name = path.file_name().or(root.file_name()).unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self {
            root,
            as_given: std::path::absolute(path)?,
            name,
            landmarks: landmarks.all,
            meter: meter.clone(),
            is_durable: *is_durable,
            files: opener.outlives_its_job.then(|| opener.files.clone()),
            shared: OnceLock::new(),
        })
    }

    /// The names in a folder, each with whether it is, or may stand for, a folder.
    fn entries(&self, path: &str) -> Result<impl Iterator<Item = Result<(OsString, bool)>>> {
        let place = move |cause: io::Error| Error::from(cause).during("cannot list the folder").at(path);
        let entry = move |entry: io::Result<fs::DirEntry>| {
            let entry = entry?;
            let kind = entry.file_type()?;
            let is_folder =
                kind.is_dir() || kind.is_symlink() && !entry.path().metadata().is_ok_and(|target| !target.is_dir());
            Ok((entry.file_name(), is_folder))
        };
        self.refuse_bad_link(path)?;
        Ok(fs::read_dir(self.root.join(path)).map_err(place)?.map(move |found| entry(found).map_err(place)))
    }

    fn refuse_bad_link(&self, key: &str) -> Result<()> {
        let link = self.root.join(key);
        if key.is_empty() || !link.is_symlink() {
            return Ok(());
        }
        let problem = match link.canonicalize() {
            Err(cause) if cause.kind() == ErrorKind::NotFound => "a dangling link".to_owned(),
            Err(cause) => format!("a link loop or an unreadable link: {cause}"),
            Ok(target)
                if link.ancestors().skip(1).any(|above| above.canonicalize().is_ok_and(|above| above == target)) =>
            {
                "a link loop".to_owned()
            }
            Ok(_) => return Ok(()),
        };
        Err(Error::from(io::Error::other(problem)).at(key))
    }

    /// Whether a link in the store points at this chunk, or at a folder of chunks that is or holds it.
    fn is_shared(&self, path: &Path) -> bool {
        // A link to a whole array or group brings the metadata with it, so both names read alike after a prune.
        let is_node = |target: &PathBuf| self.landmarks.iter().any(|name| target.join(name).exists());
        // The store may be one array of a larger hierarchy, whose other arrays must read the same afterwards too.
        let outermost = |path: &Path| path.ancestors().map(Path::to_owned).filter(is_node).last();
        let tops = || [outermost(&self.root), outermost(&self.as_given), Some(self.root.clone())].into_iter().flatten();
        let distinct = || tops().filter(|top| !tops().any(|other| other != *top && top.starts_with(other))).unique();
        let targets = || {
            distinct()
                .flat_map(|top| links_below(&top))
                .filter_map(|link| link.canonicalize().ok())
                .filter(|target| !is_node(target))
        };
        let shared = self.shared.get_or_init(|| targets().collect());
        path.ancestors().take_while(|place| *place != self.root).any(|place| shared.contains(place))
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)?;
        if self.is_durable { sync_folders(path, &self.root) } else { Ok(()) }
    }

    /// Never makes the root again: a late task must not bring back an output that was published or dropped.
    fn make_folders(&self, key: &str) -> io::Result<()> {
        key.match_indices('/').try_for_each(|(end, _)| match fs::create_dir(self.root.join(&key[..end])) {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => Ok(()),
            outcome => outcome,
        })
    }

    fn walk_below(&self, base: &str, folder: &str, walk: &Walk<'_>) -> Result<()> {
        let path = join(base, folder);
        let mut entries = self.entries(&path)?;
        loop {
            let batch: Vec<_> = entries.by_ref().take(LISTING_BATCH).try_collect()?;
            batch.par_iter().with_max_len(4).try_for_each(|(name, is_folder)| {
                // A name that is not text is no key.
                let Some(name) = name.to_str() else { return Ok(()) };
                let key = join(folder, name);
                // A folder that is not entered may sit where a chunk should be, and reading it must then fail.
                if *is_folder && (walk.enters)(&key) {
                    self.walk_below(base, &key, walk)
                } else {
                    (walk.visit)(&key, None)
                }
            })?;
            if batch.len() < LISTING_BATCH {
                return Ok(());
            }
        }
    }
}

impl Store for Local {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn access(&self) -> Access {
        Access::LOCAL
    }

    fn stamp(&self, key: &str) -> Option<Stamp> {
        self.root.join(key).metadata().ok().as_ref().map(stamp)
    }

    fn open(&self, key: &str, listed: Option<Stamp>) -> Result<Option<Arc<dyn Object>>> {
        let mut options = File::options();
        // Opening a named pipe would wait for ever.
        #[cfg(any(target_os = "linux", target_os = "macos"))]
        std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, rustix::fs::OFlags::NONBLOCK.bits() as i32);
        let path = self.root.join(key);
        let file = match options.read(true).open(&path) {
            Ok(file) => file,
            Err(cause) => {
                self.refuse_bad_link(key)?;
                return if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) {
                    Ok(None)
                } else {
                    Err(cause.into())
                };
            }
        };
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            bail!(Io, "a folder or a special file stands where a file should be");
        }
        let stamp = stamp(&metadata);
        if listed.is_some_and(|listed| !listed.agrees_with(&stamp)) {
            bail!(Io, "the object changed after it was listed");
        }
        Ok(Some(match &self.files {
            Some(files) => files.adopt(&path, file, stamp, &self.meter),
            None => Arc::new(OpenFile { file, stamp, meter: self.meter.clone() }),
        }))
    }

    fn folder(&self, path: &str) -> Result<Folder> {
        let mut folder = Folder::default();
        for entry in self.entries(path)? {
            let (name, is_folder) = entry?;
            match name.into_string() {
                Ok(name) => if is_folder { &mut folder.folders } else { &mut folder.files }.push(name),
                Err(name) if is_folder => self.meter.warn(format!(
                    "the folder {} is left out, since its name is not UTF-8",
                    join(path, &name.to_string_lossy())
                )),
                Err(_) => {}
            }
        }
        Ok(folder)
    }

    fn walk(&self, path: &str, walk: &Walk<'_>) -> Result<()> {
        self.walk_below(path, "", walk)
    }

    fn writable(&self) -> Result<&dyn Writable> {
        Ok(self)
    }
}

pub(super) fn stamp(metadata: &fs::Metadata) -> Stamp {
    #[cfg(unix)]
    let (inode, touched) = {
        use std::os::unix::fs::MetadataExt;
        (metadata.ino(), Some([metadata.ctime(), metadata.ctime_nsec()]))
    };
    #[cfg(not(unix))]
    let (inode, touched) = (0, None);
    let version = Stamp::version_of((inode, metadata.modified().ok()));
    Stamp { touched, ..Stamp::new(metadata.len(), Some(version)) }
}

fn holds(path: &Path, expected: &Expected) -> io::Result<bool> {
    let found = || match path.symlink_metadata() {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    };
    Ok(match expected {
        Expected::Anything => true,
        Expected::Nothing => found()?.is_none(),
        Expected::Still(judged) => found()?.is_some_and(|found| stamp(&found).agrees_with(judged)),
    })
}

struct OpenFile {
    file: File,
    stamp: Stamp,
    meter: Arc<Meter>,
}

impl Object for OpenFile {
    fn stamp(&self) -> &Stamp {
        &self.stamp
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        read_at(&self.file, offset, bytes)?;
        self.meter.bytes_read.add(bytes.len() as u64);
        Ok(())
    }

    fn is_cold(&self, offset: u64) -> bool {
        is_cold(&self.file, offset)
    }

    fn will_read(&self, range: &Range<u64>) {
        will_read(&self.file, range);
    }
}

/// Names temporary files and folders, with the permissions that any new one would have.
pub(super) fn temporary(prefix: &str, _mode: u32) -> tempfile::Builder<'_, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(prefix);
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(_mode));
    builder
}

impl Writable for Local {
    fn draft(&self, key: &str, expected: Expected) -> Result<Box<dyn Draft>> {
        // On Windows, a name from a bucket or a zip file could hold `..\` or a drive.
        if !Path::new(key).components().all(|name| matches!(name, std::path::Component::Normal(_))) {
            bail!(Unsupported, "the key {key:?} would lead out of its folder on this system");
        }
        let path = self.root.join(key);
        let folder = path.parent().unwrap_or(&self.root);
        let create = || temporary(TEMPORARY, 0o666).tempfile_in(folder);
        let file = match create() {
            Err(cause) if cause.kind() == ErrorKind::NotFound => self.make_folders(key).and_then(|()| create())?,
            created => created?,
        };
        if (self.is_durable || matches!(expected, Expected::Still(_))) && path.exists() {
            let old = path.metadata()?;
            #[cfg(unix)]
            {
                use std::os::unix::fs::{MetadataExt, fchown};
                // Only some users may give a file away, and only to some groups.
                _ = fchown(file.as_file(), Some(old.uid()), Some(old.gid()))
                    .or_else(|_| fchown(file.as_file(), None, Some(old.gid())));
            }
            file.as_file().set_permissions(old.permissions())?;
        }
        Ok(Box::new(FileDraft {
            file: BufWriter::new(file),
            path,
            expected,
            durable_within: self.is_durable.then(|| self.root.clone()),
            meter: self.meter.clone(),
        }))
    }

    fn remove(&self, objects: &[(&str, &Stamp)]) -> Result<Vec<Result<bool>>> {
        let remove = |&(key, judged): &(&str, &Stamp)| {
            let path = self.root.join(key);
            let removed = holds(&path, &Expected::Still(judged.clone()))
                .and_then(|same| if same { self.remove_file(&path).map(|()| true) } else { Ok(false) });
            removed.map_err(|cause| Error::from(cause).during("cannot remove").at(key))
        };
        Ok(objects.iter().map(remove).collect())
    }

    fn discard(&self, key: &str) -> Result<()> {
        match self.remove_file(&self.root.join(key)) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => {
                Err(Error::from(cause).during("cannot remove").at(key))
            }
            _ => Ok(()),
        }
    }

    fn is_linked(&self, key: &str) -> Result<bool> {
        let path = self.root.join(key);
        Ok(path.canonicalize()? != path || self.is_shared(&path))
    }

    fn is_behind_a_link(&self, key: &str) -> Result<bool> {
        let path = self.root.join(key);
        Ok(path.ancestors().take_while(|step| *step != self.root).any(Path::is_symlink))
    }

    fn exclusion(&self) -> Exclusion<'_> {
        Exclusion::LockFile(&self.root)
    }

    fn tidy(&self, path: &str, enters: &dyn Fn(&str) -> bool) -> Result<()> {
        let base = self.root.join(path).canonicalize()?;
        if !base.starts_with(&self.root) {
            return Ok(());
        }
        let key = |entry: &walkdir::DirEntry| {
            entry.path().strip_prefix(&base).unwrap_or(entry.path()).iter().map(|name| name.to_string_lossy()).join("/")
        };
        let mut folders = Vec::new();
        for entry in walkdir::WalkDir::new(&base)
            .min_depth(1)
            .into_iter()
            .filter_entry(|entry| !entry.file_type().is_dir() || enters(&key(entry)))
        {
            let entry = entry.map_err(io::Error::from)?;
            if entry.file_type().is_dir() {
                folders.push(entry.into_path());
            } else if is_draft(&entry.file_name().to_string_lossy()) {
                fs::remove_file(entry.path())?;
            }
        }
        // This fails on every folder that still holds something, which is the test.
        for folder in folders.iter().rev().filter(|folder| !self.is_shared(folder)) {
            _ = fs::remove_dir(folder);
        }
        Ok(())
    }
}

/// An output that is being staged has more to its name, and may be another run's.
fn is_draft(name: &str) -> bool {
    name.strip_prefix(TEMPORARY).is_some_and(|rest| !rest.contains('-'))
}

/// Makes the names on the way from `root` to `path` durable.
fn sync_folders(path: &Path, root: &Path) -> io::Result<()> {
    path.ancestors().skip(1).take_while(|folder| folder.starts_with(root)).try_for_each(super::output::sync)
}

struct FileDraft {
    /// The store's root, if the object and its name must reach the disk.
    durable_within: Option<PathBuf>,
    file: BufWriter<NamedTempFile>,
    path: PathBuf,
    expected: Expected,
    meter: Arc<Meter>,
}

impl Write for FileDraft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).inspect(|&written| _ = self.meter.bytes_written.add(written as u64))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Draft for FileDraft {
    fn commit(self: Box<Self>) -> Result<bool> {
        let file = self.file.into_inner().map_err(io::IntoInnerError::into_error)?;
        if matches!(self.expected, Expected::Still(_)) || self.durable_within.is_some() {
            file.as_file().sync_all()?;
        }
        if !holds(&self.path, &self.expected)? {
            return Ok(false);
        }
        file.persist(&self.path).map_err(io::Error::from)?;
        if let Some(root) = &self.durable_within {
            sync_folders(&self.path, root)?;
        }
        Ok(true)
    }
}
