//! List, read a range, write safely, delete: one trait over files, buckets and a caller's zarrs store.

mod catalogue;
mod disk;
mod enclosing;
mod foreign;
mod hosted;
mod links;
mod local;
mod location;
mod lock;
mod memory;
mod output;
mod path;
mod pattern;
#[cfg(feature = "remote")]
mod remote;
mod resume;
mod single;
mod span;
pub(crate) mod zip;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::io::Write;
use std::num::NonZeroU64;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::SystemTime;

pub(crate) use disk::read_at;
pub(crate) use enclosing::Enclosing;
pub(crate) use foreign::Foreign;
#[cfg(feature = "cli")]
pub use hosted::{Hosted, HostedError, HostedObject};
pub use location::Location;
pub(crate) use lock::WriteLock;
#[cfg(feature = "cli")]
pub(crate) use memory::MemoryStore;
pub(crate) use output::{OutputFile, OutputKind, OutputRequest, OutputStore, starts_with};
pub(crate) use path::{groups_above, is_within, join, names, split, tidy};
pub(crate) use resume::{ChunkKeys, Earlier, Identity, Planned};
pub(crate) use single::OpenFiles;
pub(crate) use span::{DIRECT_BYTES, Span, SpanReader, coalesce};

use crate::buffer::zeroed;
use crate::error::{Error, Result, bail};
use crate::limits;
use crate::shared::Pool;
use crate::work::{Meter, Stop};

/// A larger object goes to a bucket in parts.
const FIRST_PART_BYTES: u64 = 8 << 20;

/// Starts the name of every file that is chunkscan's own and no part of the data: locks, records and temporary files.
const OWN: &str = ".chunkscan-";
/// Starts the name of every temporary file or folder.
const TEMPORARY: &str = ".chunkscan-tmp-";

/// Enough about an object to notice that it changed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub size: u64,
    /// As a server tells it.
    modified: Option<SystemTime>,
    /// A file's ctime. No copy can keep it, but it also moves with a new owner or a new hard link.
    touched: Option<[i64; 2]>,
    /// A digest of what changes with the content: the ETag, or a file's inode and time.
    pub version: Option<NonZeroU64>,
}

impl Stamp {
    pub fn new(size: u64, version: Option<NonZeroU64>) -> Self {
        Self { size, version, ..Self::default() }
    }

    fn version_of(marks: impl Hash) -> NonZeroU64 {
        NonZeroU64::new(BuildHasherDefault::<DefaultHasher>::new().hash_one(marks)).unwrap_or(NonZeroU64::MIN)
    }

    /// Like [`Self::agrees_with`], for two responses, of which a later one shows a write of the same content too.
    pub fn is_same_write(&self, other: &Self) -> bool {
        self.agrees_with(other) && self.modified == other.modified
    }

    /// Like [`Self::agrees_with`], but where one has no version, the time must do. Responses tell it to the second.
    fn is_still(&self, judged: &Self) -> bool {
        let second = |stamp: &Self| Some(stamp.modified?.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs());
        let has_versions = self.version.is_some() && judged.version.is_some();
        self.agrees_with(judged) && (has_versions || second(self) == second(judged))
    }

    /// When a server says that it was written. The clients give 1970 where it says nothing.
    pub fn written(&self) -> Option<SystemTime> {
        self.modified.filter(|&time| time != SystemTime::UNIX_EPOCH)
    }

    /// Whether they can be of the same content. A listing and a response give the time differently, so it has no say.
    pub fn agrees_with(&self, other: &Self) -> bool {
        self.size == other.size && self.version.zip(other.version).is_none_or(|(ours, theirs)| ours == theirs)
    }
}

/// What must be under a key for a write to take place.
#[derive(Clone, Debug)]
pub(crate) enum Expected {
    Anything,
    Nothing,
    Still(Stamp),
}

/// How a store keeps out a second writer.
pub(crate) enum Exclusion<'a> {
    /// By a lock on a file in this folder.
    LockFile(&'a Path),
    Lease,
    /// It is one writer's session, which nobody else sees until it is committed.
    Session,
}

/// The names of the files that make a folder an array or a group.
#[derive(Clone, Copy, Default)]
pub(crate) struct Landmarks {
    pub all: &'static [&'static str],
    /// Every group has one of these.
    pub of_groups: &'static [&'static str],
}

/// What the stores of one job share.
#[derive(Default)]
pub(crate) struct Opener {
    pub meter: Arc<Meter>,
    pub stop: Stop,
    landmarks: Landmarks,
    /// Whether a local object must have reached the disk before it counts as written.
    pub is_durable: bool,
    pub pool: Arc<Pool>,
    /// What its files keep of their metadata's bytes.
    pub kept_bytes: Arc<AtomicU64>,
    /// Whether what it opens is kept between calls. No object then holds a file open by itself.
    pub outlives_its_job: bool,
    pub files: OpenFiles,
    #[cfg(feature = "remote")]
    clients: remote::Clients,
}

impl Opener {
    pub fn new(stop: Stop, landmarks: Landmarks) -> Self {
        Self { stop, landmarks, ..Self::default() }
    }
}

/// What is at a location.
pub(crate) enum Opened {
    Folder(Arc<dyn Store>),
    File(OpenedFile),
}

pub(crate) struct OpenedFile {
    pub object: Arc<dyn Object>,
    pub access: Access,
    /// Gives the file's stamp as it is now.
    pub reopen: Box<dyn Fn() -> Result<Stamp> + Send + Sync>,
}

impl OpenedFile {
    /// Fails if the file has been written or replaced since it was opened.
    pub fn require_unchanged(&self, shown: &str) -> Result<()> {
        if !(self.reopen)().map_err(|error| error.within(shown))?.is_still(self.object.stamp()) {
            bail!(Refused, "{shown} changed while it was read; nobody may write meanwhile");
        }
        Ok(())
    }
}

/// An object that is open for reading.
pub(crate) trait Object: Send + Sync {
    fn stamp(&self) -> &Stamp;

    /// Fills `bytes`, from `offset` on.
    fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()>;

    /// Whether it is known that reading at `offset` would wait for a disk.
    fn is_cold(&self, _offset: u64) -> bool {
        false
    }

    /// Lets a disk start on these bytes, without waiting for it.
    fn will_read(&self, _range: &Range<u64>) {}

    /// For one that is worked out as it is read, the size of what is stored for it.
    fn stored_size(&self) -> Option<u64> {
        None
    }
}

/// An object being written. Nobody sees it until it is committed, and dropping it leaves nothing behind.
pub(crate) trait Draft: Write + Send {
    /// False if its key does not hold what was expected. That then stays.
    fn commit(self: Box<Self>) -> Result<bool>;
}

/// The names directly in a folder. A folder that cannot be entered is among them, so that reading it fails.
#[derive(Default)]
pub(crate) struct Folder {
    pub files: Vec<String>,
    pub folders: Vec<String>,
}

/// Receives a listing. Names are relative to the folder that is walked.
pub(crate) struct Walk<'a> {
    /// Whether a folder may hold anything of interest.
    pub enters: &'a (dyn Fn(&str) -> bool + Sync),
    /// Called from many threads, with the stamp if the listing has it.
    pub visit: &'a (dyn Fn(&str, Option<Stamp>) -> Result<()> + Sync),
}

/// What reading a store costs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Access {
    /// A read costs about as much as this many more bytes in it.
    pub granule: u64,
    /// How many requests to keep in flight, where waiting and not decoding takes the time.
    pub concurrency: Option<usize>,
    pub lists: bool,
    /// Whether reading bytes again costs no more than keeping them.
    pub is_local: bool,
}

impl Access {
    pub const LOCAL: Self = Self { granule: 16 << 10, concurrency: None, lists: true, is_local: true };
}

/// Keys are relative to the store, with `/` between names. Only "not found" is absence: all else is an error.
pub(crate) trait Store: Send + Sync {
    /// The last name in the store's own path.
    fn name(&self) -> String;

    fn access(&self) -> Access;

    /// `listed` spares a request where it is known.
    fn open(&self, key: &str, listed: Option<Stamp>) -> Result<Option<Arc<dyn Object>>>;

    /// Like [`Self::open`], for an object that will be read to its end, and is unlikely to pass `bytes`.
    fn open_to_read(&self, key: &str, _bytes: u64) -> Result<Option<Arc<dyn Object>>> {
        self.open(key, None)
    }

    /// Like [`Self::open`], for text that a server may have compressed on its way.
    fn open_document(&self, key: &str) -> Result<Option<Arc<dyn Object>>> {
        self.open(key, None)
    }

    /// An object's stamp where the listing gives none and finding it costs no request.
    fn stamp(&self, _key: &str) -> Option<Stamp> {
        None
    }

    /// The object whose key is the store's own path, where a name can be both that and a prefix.
    fn as_file(&self) -> Result<Option<OpenedFile>> {
        Ok(None)
    }

    fn folder(&self, path: &str) -> Result<Folder>;

    /// Whether it pays to list only some folders of an array. A local listing is cheap to prune as it goes.
    fn narrows_listings(&self) -> bool {
        !self.access().is_local
    }

    /// Lists everything below `path` as it is found, on the threads of the current pool.
    fn walk(&self, path: &str, walk: &Walk<'_>) -> Result<()>;

    fn writable(&self) -> Result<&dyn Writable> {
        bail!(Refused, "this store is read-only")
    }

    /// Fails if the store is one file, and that has changed since it was opened.
    fn require_unchanged(&self) -> Result<()> {
        Ok(())
    }

    /// The damage that a store's own checksums show, in the objects that have not been read whole.
    fn audit(&self, _proceed: &(dyn Fn() -> Result<()> + Sync)) -> Result<Vec<Error>> {
        Ok(Vec::new())
    }

    /// An object's stamp, by the cheapest way. `None` if it is absent.
    fn find_stamp(&self, key: &str, listed: Option<Stamp>) -> Result<Option<Stamp>> {
        if let Some(stamp) = listed.or_else(|| self.stamp(key)) {
            return Ok(Some(stamp));
        }
        let object = self.open(key, None).map_err(|error| error.at(key))?;
        Ok(object.map(|object| object.stamp().clone()))
    }

    /// Copies an object as it is. False if it is absent.
    fn copy(&self, key: &str, listed: Option<Stamp>, target: &dyn Writable, new_key: &str) -> Result<bool> {
        let copy = || {
            let Some(object) = self.open(key, listed)? else { return Ok(false) };
            let mut draft = target.draft(new_key, Expected::Anything)?;
            Span::whole(object).copy_to(&mut draft)?;
            draft.commit()
        };
        copy().map_err(|error: Error| error.at(key))
    }

    /// All of a metadata document.
    fn document(&self, key: &str) -> Result<Option<(Vec<u8>, Stamp)>> {
        let Some(object) = self.open_document(key)? else { return Ok(None) };
        let mut bytes = zeroed(limits::METADATA_BYTES.check(object.stamp().size)? as usize)?;
        object.read(0, &mut bytes)?;
        Ok(Some((bytes, object.stamp().clone())))
    }
}

pub(crate) trait Writable: Send + Sync {
    /// An object that appears in one step. One that replaces a known object is durable too.
    fn draft(&self, key: &str, expected: Expected) -> Result<Box<dyn Draft>>;

    /// Removes the objects that still have their stamp, and says of each whether it went.
    fn remove(&self, objects: &[(&str, &Stamp)]) -> Result<Vec<Result<bool>>>;

    /// Removes an object that this job has written, if it is there, even once the job has been stopped.
    fn discard(&self, key: &str) -> Result<()>;

    /// Whether changing an object would reach beyond its array, because of a symbolic link to it or on the way to it.
    fn is_linked(&self, _key: &str) -> Result<bool> {
        Ok(false)
    }

    /// Whether there is a symbolic link on the way to a key, which need not exist.
    fn is_behind_a_link(&self, _key: &str) -> Result<bool> {
        Ok(false)
    }

    fn exclusion(&self) -> Exclusion<'_> {
        Exclusion::Lease
    }

    /// Clears temporary files, and the folders below `path` that `enters` names and that are then empty.
    fn tidy(&self, _path: &str, _enters: &dyn Fn(&str) -> bool) -> Result<()> {
        Ok(())
    }

    /// Whether it takes a chunk only for an array whose metadata it has, as Icechunk does.
    fn needs_metadata_first(&self) -> bool {
        false
    }

    fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        self.put_if(key, bytes, Expected::Anything).map(drop)
    }

    /// False if the key does not hold what is expected.
    fn put_if(&self, key: &str, bytes: &[u8], expected: Expected) -> Result<bool> {
        let write = || {
            let mut draft = self.draft(key, expected)?;
            draft.write_all(bytes)?;
            draft.commit()
        };
        write().map_err(|error| error.at(key))
    }
}

/// Stands in for a store that cannot be changed, in a dry run.
pub(crate) struct ReadOnly;

impl Writable for ReadOnly {
    fn draft(&self, _: &str, _: Expected) -> Result<Box<dyn Draft>> {
        bail!(Refused, "this store is read-only")
    }

    fn remove(&self, _: &[(&str, &Stamp)]) -> Result<Vec<Result<bool>>> {
        bail!(Refused, "this store is read-only")
    }

    fn discard(&self, _: &str) -> Result<()> {
        bail!(Refused, "this store is read-only")
    }
}

/// Whether a key is one of chunkscan's own, which is never copied.
pub(crate) fn is_own_file(key: &str) -> bool {
    split(key).1.starts_with(OWN)
}
