//! A store in a bucket or on a web server. Each calling thread waits for its own request.

use std::collections::HashMap;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{GetOptions, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use rayon::prelude::*;
use tokio::runtime::{Handle, Runtime};
use url::Url;

use super::remote_client::{Secrets, connect, is_http};
use super::{Access, Draft, Folder, Location, Object, Stamp, Store, Walk, Writable, join, split};
use crate::error::{Error, Result, bail, error};
use crate::limits;
use crate::work::Meter;

const GRANULE: u64 = 64 << 10;
/// Objects up to this size go up in one request, and larger ones in parts of it.
const PART_BYTES: usize = 8 << 20;

#[derive(Clone)]
pub(super) struct Remote(Arc<Connection>);

struct Connection {
    client: Arc<dyn ObjectStore>,
    prefix: String,
    access: Access,
    ignores_ranges: AtomicBool,
    secrets: Secrets,
    meter: Arc<Meter>,
    handle: Handle,
    runtime: Option<Runtime>,
}

impl Drop for Connection {
    /// The plain drop of a runtime panics when the caller is itself async.
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// Bytes of an object from `start` on.
struct Fetched {
    meta: ObjectMeta,
    start: u64,
    bytes: Vec<u8>,
}

fn stamp(meta: &ObjectMeta) -> Stamp {
    let etag = meta.e_tag.as_ref().map(|tag| tag.trim_matches('"').to_owned());
    Stamp { size: meta.size, modified: Some(meta.last_modified.into()), inode: 0, etag }
}

impl Remote {
    pub fn new(url: &Url, location: &Location, meter: &Arc<Meter>) -> Result<Self> {
        let secrets = Secrets::around(url, location);
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        Ok(Self(Arc::new(Connection {
            client: connect(url, location, &secrets, meter)?,
            prefix: Path::from_url_path(url.path()).map_err(|cause| secrets.error(&cause))?.into(),
            access: Access {
                granule: GRANULE,
                concurrency: Some(location.concurrency),
                lists: !is_http(url),
                is_local: false,
            },
            ignores_ranges: AtomicBool::new(false),
            secrets,
            meter: meter.clone(),
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
        })))
    }

    fn path(&self, key: &str) -> Result<Path> {
        Path::parse(join(&self.0.prefix, key)).map_err(|cause| self.failed(cause))
    }

    fn failed(&self, cause: impl std::error::Error) -> Error {
        self.0.secrets.error(&cause)
    }

    fn wait<T, E: std::error::Error>(&self, request: impl Future<Output = Result<T, E>>) -> Result<T> {
        self.0.handle.block_on(request).map_err(|cause| self.failed(cause))
    }

    /// As much of `range` as the object has, or all of the object where the server does not do ranges.
    fn fetch(&self, path: &Path, range: Range<u64>) -> Result<Option<Fetched>> {
        let get = |range: Option<Range<u64>>| {
            self.0.handle.block_on(
                self.0.client.get_opts(path, GetOptions { range: range.map(Into::into), ..GetOptions::default() }),
            )
        };
        // The client has no error kinds for these, only messages.
        let says =
            |cause: &object_store::Error, texts: &[&str]| texts.iter().any(|text| cause.to_string().contains(text));
        let response = match get(Some(range).filter(|_| !self.0.ignores_ranges.load(Relaxed))) {
            Err(cause) if says(&cause, &["non-partial response", "Range request not supported"]) => {
                self.0.ignores_ranges.store(true, Relaxed);
                get(None)
            }
            // An object of no bytes has no range at all.
            Err(cause) if says(&cause, &["416 Range Not Satisfiable"]) => get(None),
            response => response,
        };
        let response = match response {
            // The HTTP client also calls a refused method "not found".
            Err(cause @ object_store::Error::NotFound { .. }) if !says(&cause, &["405 Method Not Allowed"]) => {
                return Ok(None);
            }
            response => response.map_err(|cause| self.failed(cause))?,
        };
        let (meta, range) = (response.meta.clone(), response.range.clone());
        limits::CHUNK_BYTES.check(range.end - range.start)?;
        let parts: Vec<_> = self.wait(response.into_stream().try_collect())?;
        let bytes = parts.concat();
        self.0.meter.bytes_read.add(bytes.len() as u64);
        if bytes.len() as u64 != range.end - range.start {
            bail!(Io, "the server sent {} of {} bytes", bytes.len(), range.end - range.start);
        }
        Ok(Some(Fetched { meta, start: range.start, bytes }))
    }

    /// Which of `objects` still have their stamp. One listing of their stretch of keys serves them all.
    fn unchanged(&self, objects: &[(&str, &Stamp)]) -> Result<Vec<bool>> {
        let paths: Vec<Path> = objects.iter().map(|(key, _)| self.path(key)).collect::<Result<_>>()?;
        let (Some(first), Some(last)) = (paths.iter().min(), paths.iter().max()) else { return Ok(Vec::new()) };
        // A listing starts after its offset. Keys end in a digit or in "c", and "-" sorts before both.
        let before = Path::parse(format!("{}-", &first.as_ref()[..first.as_ref().len() - 1]))
            .map_err(|cause| self.failed(cause))?;
        let folder: Path = first
            .parts()
            .zip(last.parts())
            .take(first.parts().count() - 1)
            .take_while(|(a, b)| a == b)
            .map(|(a, _)| a)
            .collect();
        let mut wanted: HashMap<Path, Option<Stamp>> = paths.iter().map(|path| (path.clone(), None)).collect();
        let mut listing = self.0.client.list_with_offset(Some(&folder), &before);
        let mut missing = wanted.len();
        while missing > 0
            && let Some(meta) = self.wait(listing.try_next())?
        {
            if let Some(slot) = wanted.get_mut(&meta.location) {
                missing -= usize::from(slot.replace(stamp(&meta)).is_none());
            }
        }
        Ok(paths.iter().zip(objects).map(|(path, (_, judged))| wanted[path].as_ref() == Some(judged)).collect())
    }
}

impl Store for Remote {
    fn name(&self) -> String {
        split(&self.0.prefix).1.to_owned()
    }

    fn access(&self) -> Access {
        self.0.access
    }

    fn open(&self, key: &str, listed: Option<Stamp>) -> Result<Option<Arc<dyn Object>>> {
        let path = self.path(key)?;
        let (stamp, held) = match listed {
            Some(stamp) => (stamp, None),
            // The first bytes come with the size, so no HEAD is needed.
            None => match self.fetch(&path, 0..GRANULE)? {
                Some(fetched) => (stamp(&fetched.meta), Some(Arc::new(fetched))),
                None => return Ok(None),
            },
        };
        let etag = stamp.etag.clone().map_or_else(OnceLock::new, OnceLock::from);
        Ok(Some(Arc::new(RemoteObject { store: self.clone(), path, stamp, etag, held: Mutex::new(held) })))
    }

    fn folder(&self, path: &str) -> Result<Folder> {
        let path = self.path(path)?;
        let listing = self.wait(self.0.client.list_with_delimiter(Some(&path)))?;
        // Some tools mark a folder with an object of its own name.
        let name = |below: &Path| below.filename().filter(|_| *below != path).map(str::to_owned);
        let files = listing.objects.iter().filter_map(|meta| name(&meta.location)).collect();
        Ok(Folder { files, folders: listing.common_prefixes.iter().filter_map(name).collect() })
    }

    fn walk(&self, path: &str, walk: &Walk<'_>) -> Result<()> {
        let folder = self.path(path)?;
        let mut listing = self.0.client.list(Some(&folder));
        let entries = std::iter::from_fn(|| self.wait(listing.try_next()).transpose()).fuse();
        entries.par_bridge().try_for_each(|meta| {
            let meta = meta.map_err(|error| error.during("cannot list"))?;
            match meta.location.as_ref().strip_prefix(folder.as_ref()).map(|key| key.trim_start_matches('/')) {
                Some(key) if !key.is_empty() => (walk.visit)(key, Some(stamp(&meta))),
                _ => Ok(()),
            }
        })
    }

    fn writable(&self) -> Result<&dyn Writable> {
        if !self.0.access.lists {
            bail!(Refused, "a store reached over HTTP is read-only");
        }
        Ok(self)
    }
}

struct RemoteObject {
    store: Remote,
    path: Path,
    stamp: Stamp,
    /// From the listing or the first response. Every read must see the same version.
    etag: OnceLock<String>,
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
                let same = |now: Stamp| {
                    now.size == self.stamp.size
                        && now.etag.is_none_or(|etag| *self.etag.get_or_init(|| etag.clone()) == etag)
                };
                let fetched = self
                    .store
                    .fetch(&self.path, offset..end)?
                    .filter(|fetched| covers(fetched) && same(stamp(&fetched.meta)));
                let fetched =
                    Arc::new(fetched.ok_or_else(|| error!(Io, "the object changed or vanished while it was read"))?);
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
    fn draft(&self, key: &str, replaces: Option<&Stamp>) -> Result<Box<dyn Draft>> {
        let replaces = replaces.map(|stamp| (key.to_owned(), stamp.clone()));
        Ok(Box::new(Upload { store: self.clone(), path: self.path(key)?, unsent: Vec::new(), parts: None, replaces }))
    }

    fn remove(&self, objects: &[(&str, &Stamp)]) -> Result<Vec<Result<bool>>> {
        let unchanged = self.unchanged(objects)?;
        let paths: Vec<Path> = objects
            .iter()
            .zip(&unchanged)
            .filter(|(_, same)| **same)
            .map(|((key, _), _)| self.path(key))
            .collect::<Result<_>>()?;
        let removed = self.0.client.delete_stream(stream::iter(paths).map(Ok).boxed());
        self.wait(removed.try_for_each(async |_| Ok(()))).map_err(|error| error.during("cannot remove"))?;
        Ok(unchanged.into_iter().map(Ok).collect())
    }
}

struct Upload {
    store: Remote,
    path: Path,
    unsent: Vec<u8>,
    /// An upload in parts that has begun. A bucket keeps and bills it until it is completed or aborted.
    parts: Option<Box<dyn MultipartUpload>>,
    replaces: Option<(String, Stamp)>,
}

impl Upload {
    fn send_part(&mut self) -> Result<&mut Box<dyn MultipartUpload>> {
        let parts = match &mut self.parts {
            Some(parts) => parts,
            none => none.insert(self.store.wait(self.store.0.client.put_multipart(&self.path))?),
        };
        self.store.wait(parts.put_part(std::mem::take(&mut self.unsent).into()))?;
        Ok(parts)
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsent.len() == PART_BYTES {
            self.send_part().map_err(io::Error::other)?;
        }
        let taken = bytes.len().min(PART_BYTES - self.unsent.len());
        self.unsent.extend_from_slice(&bytes[..taken]);
        self.store.0.meter.bytes_written.add(taken as u64);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Draft for Upload {
    fn commit(mut self: Box<Self>) -> Result<bool> {
        let store = self.store.clone();
        if let Some((key, judged)) = &self.replaces
            && store.unchanged(&[(key, judged)])? != [true]
        {
            return Ok(false);
        }
        if self.parts.is_some() {
            store.wait(self.send_part()?.complete())?;
            self.parts = None;
        } else {
            store.wait(store.0.client.put(&self.path, std::mem::take(&mut self.unsent).into()))?;
        }
        Ok(true)
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(parts) = &mut self.parts {
            _ = self.store.wait(parts.abort());
        }
    }
}
