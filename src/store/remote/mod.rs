//! A store in a bucket or on a web server. Each calling thread waits for its own request.

mod aws_profile;
mod client;
mod document;
mod login;
mod secrets;
mod transport;
mod upload;

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use client::Client;
pub(super) use client::Clients;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
pub(super) use login::endpoint_of_profile;
use object_store::path::Path;
use object_store::{Attribute, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, UpdateVersion};
use parking_lot::Mutex;
use rayon::prelude::*;
use transport::{Refusal, WholeObject, causes};
use upload::Upload;
use url::Url;

use super::location::Reach;
use super::{Access, Draft, Expected, Folder, Object, OpenedFile, Opener, Stamp, Store, Walk, Writable, join, split};
use crate::error::{Error, Reason, Result, bail, error};
use crate::limits::{self, Limit};
use crate::work::Meter;

const GRANULE: u64 = 64 << 10;
/// How long a stopped job waits for a request that clears up. It must end soon, even if the server does not answer.
const CLEARING_GRACE: Duration = Duration::from_secs(1);
/// Pages of a listing may overlap, so a key counts only if it is not among at least this many before it.
const REMEMBERED_KEYS: usize = 10_000;

#[derive(Clone)]
pub(super) struct Remote {
    client: Arc<Client>,
    prefix: Arc<str>,
    access: Access,
    meter: Arc<Meter>,
}

/// Bytes of an object from `start` on.
struct Fetched {
    stamp: Stamp,
    /// What a write names, to replace only this.
    version: UpdateVersion,
    start: u64,
    bytes: Bytes,
    /// Whether the server calls them `Content-Encoding: gzip`.
    is_gzipped: bool,
}

fn stamp(meta: &ObjectMeta) -> Stamp {
    let version = meta.e_tag.as_ref().map(|tag| Stamp::version_of(tag.trim_start_matches("W/").trim_matches('"')));
    Stamp { modified: Some(meta.last_modified.into()), ..Stamp::new(meta.size, version) }
}

impl Remote {
    pub fn new(url: &Url, reach: &Reach, concurrency: usize, opener: &Opener) -> Result<Self> {
        let client = opener.clients.get(url, reach, &opener.meter, &opener.stop)?;
        let prefix = Path::from_url_path(url.path()).map_err(|cause| client.failed(cause))?;
        Ok(Self::with(client, &prefix, concurrency, !matches!(url.scheme(), "http" | "https"), opener))
    }

    pub fn given(store: Arc<dyn ObjectStore>, prefix: &str, concurrency: usize, opener: &Opener) -> Result<Self> {
        let client = opener.clients.adopt(store, &opener.stop)?;
        let prefix = Path::parse(prefix).map_err(|cause| client.failed(cause))?;
        Ok(Self::with(client, &prefix, concurrency, true, opener))
    }

    fn with(client: Arc<Client>, prefix: &Path, concurrency: usize, lists: bool, opener: &Opener) -> Self {
        let access = Access { granule: GRANULE, concurrency: Some(concurrency), lists, is_local: false };
        Self { client, prefix: prefix.as_ref().into(), access, meter: opener.meter.clone() }
    }

    fn path(&self, key: &str) -> Result<Path> {
        Path::parse(join(&self.prefix, key)).map_err(|cause| self.client.failed(cause))
    }

    /// As much of `range` as the object has, or all of the object if there is no range or the server ignores it.
    fn fetch(&self, path: &Path, range: Option<Range<u64>>) -> Result<Option<Fetched>> {
        let options = GetOptions { range: range.clone().map(Into::into), ..GetOptions::default() };
        let is_past_the_end = |failure: &object_store::Error| {
            // A caller's client has no error of its own for this.
            if self.client.is_callers() {
                return self.client.wait(self.client.store().head(path)).is_ok_and(|meta| meta.size == 0);
            }
            causes(failure)
                .any(|cause| matches!(cause.downcast_ref(), Some(Refusal(StatusCode::RANGE_NOT_SATISFIABLE))))
        };
        let response = match self.client.request(async |store| store.get_opts(path, options.clone()).await)? {
            Ok(response) => response,
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            // An object of no bytes has no range at all.
            Err(cause) if range.is_some() && is_past_the_end(&cause) => return self.fetch(path, None),
            Err(cause) => return Err(self.client.failed(cause)),
        };
        let encoding = response.attributes.get(&Attribute::ContentEncoding);
        let is_gzipped = encoding.is_some_and(|encoding| encoding.to_ascii_lowercase().contains("gzip"));
        let stamp = stamp(&response.meta);
        let version = UpdateVersion { e_tag: response.meta.e_tag.clone(), version: response.meta.version.clone() };
        let (start, bytes) = match response.extensions.get() {
            Some(WholeObject(bytes)) => (0, bytes.clone()),
            None => (response.range.start, self.client.wait(response.bytes())?),
        };
        self.meter.bytes_read.add(bytes.len() as u64);
        Ok(Some(Fetched { stamp, version, start, bytes, is_gzipped }))
    }

    /// Opens an object with its first bytes, which come with its size, so that no HEAD is needed.
    ///
    /// With a limit, a content encoding is undone.
    fn open_unlisted(&self, key: &str, first_bytes: u64, unpacked: Option<&Limit>) -> Result<Option<Arc<dyn Object>>> {
        let path = self.path(key)?;
        let Some(mut first) = self.fetch(&path, Some(0..first_bytes))? else { return Ok(None) };
        if let (true, Some(limit)) = (first.is_gzipped, unpacked) {
            if first.bytes.len() as u64 != first.stamp.size {
                first = self.fetch(&path, None)?.ok_or_else(changed)?;
            }
            let mut bytes = Vec::new();
            let mut decoder = flate2::bufread::MultiGzDecoder::new(&first.bytes[..]).take(limit.max + 1);
            decoder
                .read_to_end(&mut bytes)
                .map_err(|cause| Error::from(cause).during("cannot undo the gzip encoding"))?;
            first.stamp.size = limit.check(bytes.len() as u64)?;
            first.bytes = bytes.into();
        }
        Ok(Some(self.object(path, first.stamp.clone(), Some(Arc::new(first)))))
    }

    fn object(&self, path: Path, stamp: Stamp, held: Option<Arc<Fetched>>) -> Arc<dyn Object> {
        let version = stamp.version.map_or_else(OnceLock::new, OnceLock::from);
        Arc::new(RemoteObject { store: self.clone(), path, stamp, version, held: Mutex::new(held) })
    }

    /// Which of `objects` still have their stamp. One listing of their stretch of keys serves them all.
    fn unchanged(&self, objects: &[(&str, &Stamp)]) -> Result<Vec<bool>> {
        let paths: Vec<Path> = objects.iter().map(|(key, _)| self.path(key)).collect::<Result<_>>()?;
        let (Some(first), Some(last)) = (paths.iter().min(), paths.iter().max()) else { return Ok(Vec::new()) };
        // A listing starts after its offset. Keys end in a digit or in "c", and "-" sorts before both.
        let before = Path::parse(format!("{}-", &first.as_ref()[..first.as_ref().len() - 1]))
            .map_err(|cause| self.client.failed(cause))?;
        let folder: Path = first
            .parts()
            .zip(last.parts())
            .take(first.parts().count() - 1)
            .take_while(|(a, b)| a == b)
            .map(|(a, _)| a)
            .collect();
        let mut wanted: HashMap<Path, Option<Stamp>> = paths.iter().map(|path| (path.clone(), None)).collect();
        let mut listing = self.client.store().list_with_offset(Some(&folder), &before);
        let mut missing = wanted.len();
        while missing > 0
            && let Some(meta) = self.client.wait(listing.try_next())?
        {
            if let Some(slot) = wanted.get_mut(&meta.location) {
                missing -= usize::from(slot.replace(stamp(&meta)).is_none());
            }
        }
        let unchanged = |(path, &(_, judged))| wanted[path].as_ref().is_some_and(|listed| listed.is_still(judged));
        Ok(paths.iter().zip(objects).map(unchanged).collect())
    }
}

fn changed() -> Error {
    error!(Io, "the object changed or vanished while it was read").because(Reason::ObjectChanged)
}

impl Store for Remote {
    fn name(&self) -> String {
        split(&self.prefix).1.to_owned()
    }

    fn access(&self) -> Access {
        self.access
    }

    fn open(&self, key: &str, listed: Option<Stamp>) -> Result<Option<Arc<dyn Object>>> {
        match listed {
            Some(stamp) => Ok(Some(self.object(self.path(key)?, stamp, None))),
            None => self.open_to_read(key, GRANULE),
        }
    }

    fn open_to_read(&self, key: &str, bytes: u64) -> Result<Option<Arc<dyn Object>>> {
        // A bucket's readers take a chunk's bytes as they are stored, and a web server's undo the encoding.
        let unpacked = (!self.access.lists).then_some(&limits::CHUNK_BYTES);
        self.open_unlisted(key, bytes.next_multiple_of(GRANULE), unpacked)
    }

    fn open_document(&self, key: &str) -> Result<Option<Arc<dyn Object>>> {
        self.open_unlisted(key, GRANULE, Some(&limits::METADATA_BYTES))
    }

    fn as_file(&self) -> Result<Option<OpenedFile>> {
        if self.prefix.is_empty() {
            return Ok(None);
        }
        let store = self.clone();
        let reopen = Box::new(move || Ok(store.fetch(&store.path("")?, Some(0..1))?.ok_or_else(changed)?.stamp));
        Ok(self.open_unlisted("", GRANULE, None)?.map(|object| OpenedFile { object, access: self.access, reopen }))
    }

    fn folder(&self, path: &str) -> Result<Folder> {
        let path = self.path(path)?;
        let listing = self.client.request(async |store| store.list_with_delimiter(Some(&path)).await)?;
        let listing = listing.map_err(|cause| self.client.failed(cause))?;
        let names = |paths: Vec<Path>| {
            let below = paths.iter().filter(|below| **below != path).filter_map(Path::filename);
            itertools::Itertools::unique(below).map(str::to_owned).collect()
        };
        let files = names(listing.objects.into_iter().map(|meta| meta.location).collect());
        Ok(Folder { files, folders: names(listing.common_prefixes) })
    }

    fn walk(&self, path: &str, walk: &Walk<'_>) -> Result<()> {
        let folder = self.path(path)?;
        let mut listing = self.client.store().list(Some(&folder));
        let mut recent = HashSet::new();
        let mut older = HashSet::new();
        let is_new = |entry: &Result<ObjectMeta>| {
            let Ok(meta) = entry else { return true };
            if recent.len() == REMEMBERED_KEYS {
                older = std::mem::take(&mut recent);
            }
            !older.contains(&meta.location) && recent.insert(meta.location.clone())
        };
        // It ends at its first error, or each thread in turn would wait for one of its own.
        let entries = std::iter::from_fn(|| self.client.wait(listing.try_next()).transpose()).fuse();
        let entries = itertools::Itertools::take_while_inclusive(entries, Result::is_ok).filter(is_new);
        entries.par_bridge().try_for_each(|meta| {
            let meta = meta.map_err(|error| error.during("cannot list"))?;
            match meta.location.as_ref().strip_prefix(folder.as_ref()).map(|key| key.trim_start_matches('/')) {
                Some(key) if !key.is_empty() => (walk.visit)(key, Some(stamp(&meta))),
                _ => Ok(()),
            }
        })
    }

    fn writable(&self) -> Result<&dyn Writable> {
        if !self.access.lists {
            bail!(Refused, "a store reached over HTTP is read-only");
        }
        Ok(self)
    }
}

struct RemoteObject {
    store: Remote,
    path: Path,
    stamp: Stamp,
    /// From the listing or the first response. Every read must see the same one.
    version: OnceLock<std::num::NonZeroU64>,
    /// The first bytes if opening fetched them, or all of them if the server sent more than was asked for.
    held: Mutex<Option<Arc<Fetched>>>,
}

impl Object for RemoteObject {
    fn stamp(&self) -> &Stamp {
        &self.stamp
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let end = offset + bytes.len() as u64;
        let covers = |fetched: &Fetched| fetched.start <= offset && end <= fetched.start + fetched.bytes.len() as u64;
        let held = self.held.lock().clone().filter(|held| covers(held));
        let fetched = match held {
            _ if bytes.is_empty() => return Ok(()),
            Some(held) => held,
            None => {
                let is_same = |now: &Stamp| {
                    now.size == self.stamp.size
                        && now.version.is_none_or(|version| *self.version.get_or_init(|| version) == version)
                };
                let fetched = self.store.fetch(&self.path, Some(offset..end))?;
                let fetched = Arc::new(fetched.filter(|it| covers(it) && is_same(&it.stamp)).ok_or_else(changed)?);
                if fetched.bytes.len() > bytes.len() {
                    *self.held.lock() = Some(fetched.clone());
                }
                fetched
            }
        };
        bytes.copy_from_slice(&fetched.bytes[(offset - fetched.start) as usize..][..bytes.len()]);
        Ok(())
    }
}

impl Writable for Remote {
    fn draft(&self, key: &str, expected: Expected) -> Result<Box<dyn Draft>> {
        Ok(Box::new(Upload::new(self, key, expected)?))
    }

    fn discard(&self, key: &str) -> Result<()> {
        match self.client.outcome(CLEARING_GRACE, self.client.store().delete(&self.path(key)?))? {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(cause) => Err(self.client.failed(cause).during("cannot remove").at(key)),
        }
    }

    fn remove(&self, objects: &[(&str, &Stamp)]) -> Result<Vec<Result<bool>>> {
        let unchanged = self.unchanged(objects)?;
        let doomed: Vec<usize> = (0..objects.len()).filter(|&position| unchanged[position]).collect();
        let paths: Vec<Path> = doomed.iter().map(|&position| self.path(objects[position].0)).collect::<Result<_>>()?;
        let answers = self.client.store().delete_stream(stream::iter(paths).map(Ok).boxed());
        let answers: Vec<_> = self.client.wait(async { Ok(answers.collect().await) })?;
        let refused = |cause| self.client.failed(cause).during("cannot remove");
        let mut outcomes = vec![Ok(false); objects.len()];
        if answers.len() != doomed.len() {
            // A request that fails as a whole gives one answer for all its keys.
            let cause = answers.into_iter().find_map(Result::err);
            return Err(cause.map_or_else(|| error!(Io, "the server did not answer for every key"), refused));
        }
        for (position, answer) in doomed.into_iter().zip(answers) {
            outcomes[position] = match answer {
                // It was there a moment ago, so this is the answer to a delete that was tried again.
                Ok(_) | Err(object_store::Error::NotFound { .. }) => Ok(true),
                Err(cause) => Err(refused(cause).at(objects[position].0)),
            };
        }
        Ok(outcomes)
    }
}
