//! A read-only store in a zip file, read by ranges.

mod directory;
mod member;

use std::collections::BTreeMap;
use std::sync::Arc;

use directory::Entry;
use member::{Archive, Member};
use rayon::prelude::*;

use super::catalogue::Catalogue;
use super::{Access, Folder, Object, OpenedFile, Span, Stamp, Store, Walk, Writable, split};
use crate::error::{Error, ErrorKind, Result, bail};

pub(crate) fn recognises(file: &Arc<dyn Object>) -> Result<bool> {
    let whole = Span::whole(file.clone());
    // The first entry, or the end of an archive that has none.
    Ok(matches!(&whole.part(0..whole.len().min(4))?.to_vec()?[..], b"PK\x03\x04" | b"PK\x05\x06"))
}

/// The store is the deepest folder that holds every file with one of the names `landmarks`.
pub(crate) fn open(file: OpenedFile, name: &str, landmarks: &[&str]) -> Result<Arc<dyn Store>> {
    let entries = directory::read(&*file.object).map_err(|error| error.within(name))?;
    let entries: Vec<_> = entries.into_iter().filter_map(|(key, entry)| Some((key?, entry))).collect();
    let marked = entries.iter().map(|(key, _)| split(key)).filter(|(_, name)| landmarks.contains(name));
    let root = marked.map(|(folder, _)| folder).reduce(common_folder).unwrap_or_default().to_owned();
    let own_name = if root.is_empty() { split(name).1.trim_end_matches(".zip") } else { split(&root).1 }.to_owned();
    let prefix = if root.is_empty() { root } else { root + "/" };
    let mut catalogue = Catalogue(BTreeMap::new());
    // A key that is written again gets a second entry, which takes the place of the first.
    for (key, entry) in entries {
        if let Some(key) = key.strip_prefix(prefix.as_str()) {
            catalogue.0.insert(key.to_owned(), entry);
        }
    }
    let archive = Arc::new(Archive { file, shown: name.into(), checked: Default::default() });
    Ok(Arc::new(Zip { archive, prefix, name: own_name, catalogue }))
}

fn common_folder<'a>(mut folder: &'a str, other: &'a str) -> &'a str {
    while !folder.is_empty() && !other.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    {
        folder = split(folder).0;
    }
    folder
}

struct Zip {
    archive: Arc<Archive>,
    /// What the names of the store's entries have before their keys.
    prefix: String,
    name: String,
    catalogue: Catalogue<Entry>,
}

impl Store for Zip {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn access(&self) -> Access {
        Access { lists: true, ..self.archive.file.access }
    }

    fn open(&self, key: &str, _listed: Option<Stamp>) -> Result<Option<Arc<dyn Object>>> {
        let Some(&entry) = self.catalogue.get(key) else { return Ok(None) };
        let member = Member::new(self.archive.clone(), entry).map_err(|error| error.within(&self.archive.shown))?;
        Ok(Some(Arc::new(member)))
    }

    fn stamp(&self, key: &str) -> Option<Stamp> {
        self.catalogue.get(key).map(Entry::stamp)
    }

    fn folder(&self, path: &str) -> Result<Folder> {
        Ok(self.catalogue.folder(path))
    }

    fn walk(&self, path: &str, walk: &Walk<'_>) -> Result<()> {
        self.catalogue.walk(path, walk, Entry::stamp)
    }

    /// Entries that are no part of the store count too, since a flipped bit in a name makes a chunk one of those.
    fn audit(&self, proceed: &(dyn Fn() -> Result<()> + Sync)) -> Result<Vec<Error>> {
        let entries = directory::read(&*self.archive.file.object)?;
        let checked = self.archive.checked.lock().clone();
        let damage = |(key, entry): &(Option<String>, Entry)| {
            let error = proceed().and_then(|()| Member::new(self.archive.clone(), *entry)?.check(proceed)).err()?;
            match (error.kind(), key.as_ref().and_then(|key| key.strip_prefix(&self.prefix))) {
                _ if error.ends_job() => Some(Err(error)),
                (ErrorKind::Damaged | ErrorKind::Io, Some(key)) => Some(Ok(error.within(&self.archive.shown).at(key))),
                (ErrorKind::Damaged | ErrorKind::Io, None) => Some(Ok(error.within(&self.archive.shown))),
                _ => None,
            }
        };
        entries.par_iter().filter(|(_, entry)| !checked.contains(&entry.offset)).filter_map(damage).collect()
    }

    fn require_unchanged(&self) -> Result<()> {
        self.archive.file.require_unchanged(&self.archive.shown)
    }

    fn writable(&self) -> Result<&dyn Writable> {
        bail!(Refused, "a zip file is never changed; rechunk writes a copy without its empty chunks")
    }
}
