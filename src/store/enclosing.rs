//! The groups around a place, whose metadata may speak of it, and whether two places lie within one another.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use percent_encoding::percent_decode_str;

use super::links::resolve;
use super::location::Place;
use super::{Location, Opener, Store, join, split};
use crate::error::Result;

/// A folder that is or holds some place.
#[derive(Clone)]
pub(crate) struct Enclosing {
    pub store: Arc<dyn Store>,
    /// From this folder to that place.
    pub path: String,
    /// Whether no group holds it.
    pub is_outermost: bool,
    pub(super) place: Place,
}

impl Location {
    /// Itself, and then each group around it from the nearest up. Behind a link there may be a second line of them.
    pub(crate) fn enclosing(&self, opener: &Opener) -> Result<Vec<Enclosing>> {
        let starts = match self.root(opener)? {
            Place::Local(path) => vec![Place::Local(resolve(&path)?), Place::Local(std::path::absolute(&path)?)],
            place => vec![place],
        };
        let mut found = Vec::new();
        let mut known = HashSet::new();
        for start in starts {
            for folder in self.climb(start, opener)? {
                if known.insert((folder.place.address()?, folder.path.clone())) {
                    found.push(folder);
                }
            }
        }
        Ok(found)
    }

    fn climb(&self, place: Place, opener: &Opener) -> Result<Vec<Enclosing>> {
        let store = self.at(&place).open_folder(opener)?;
        let mut inner = Enclosing { store, path: String::new(), is_outermost: true, place };
        let mut line = Vec::new();
        while let Some(Parent { place, name }) = inner.place.parent() {
            let store = self.at(&place).open_folder(opener)?;
            if !has_any(&*store, opener.landmarks.of_groups)? {
                break;
            }
            let outer = Enclosing { store, path: join(&name, &inner.path), is_outermost: true, place };
            line.push(Enclosing { is_outermost: false, ..inner });
            inner = outer;
        }
        line.push(inner);
        Ok(line)
    }

    /// Every folder that holds a place, be it a group or not.
    pub(super) fn folders_above(&self, place: &Place, opener: &Opener) -> Result<Vec<Arc<dyn Store>>> {
        let parents = std::iter::successors(place.parent(), |parent| parent.place.parent());
        parents.map(|parent| self.at(&parent.place).open_folder(opener)).collect()
    }

    fn at(&self, place: &Place) -> Self {
        match place {
            Place::Local(path) => self.moved_to(path),
            Place::Remote(url) => self.moved_to(Path::new(url.as_str())),
            Place::Given(_, prefix) => self.moved_to(Path::new(prefix)),
        }
    }

    /// A folder within it.
    pub(super) fn below(&self, path: &str, opener: &Opener) -> Result<Self> {
        let mut place = self.root(opener)?;
        match &mut place {
            Place::Local(folder) => folder.push(path),
            Place::Remote(url) => _ = url.path_segments_mut().map(|mut names| _ = names.extend(path.split('/'))),
            Place::Given(_, prefix) => *prefix = join(prefix, path),
        }
        Ok(self.at(&place))
    }

    /// Whether it is `other`, or lies inside it.
    pub(crate) fn lies_within(&self, other: &Self, opener: &Opener) -> Result<bool> {
        let own = self.root(opener)?;
        let others = other.root(opener)?;
        let is_same_service = matches!(own, Place::Local(_)) || self.reach.endpoint == other.reach.endpoint;
        Ok(is_same_service && own.address()?.starts_with(others.address()?))
    }
}

/// What a login may not see is none of its concern: many may only read their own prefix.
pub(super) fn has_any(store: &dyn Store, keys: &[&str]) -> Result<bool> {
    for key in keys {
        match store.find_stamp(key, None) {
            Ok(None) => {}
            Ok(Some(_)) => return Ok(true),
            Err(error) if error.is_denied() => {}
            Err(error) => return Err(error),
        }
    }
    Ok(false)
}

struct Parent {
    place: Place,
    /// The name that its child has in it.
    name: String,
}

impl Place {
    fn parent(&self) -> Option<Parent> {
        let (place, name) = match self {
            Self::Local(path) => (Self::Local(path.parent()?.to_owned()), path.file_name()?.to_str()?.to_owned()),
            Self::Remote(url) => {
                let (folder, name) = split(url.path());
                let mut above = url.clone();
                above.set_path(folder);
                (Self::Remote(above), percent_decode_str(name).decode_utf8_lossy().into_owned())
            }
            Self::Given(given, prefix) => {
                let (folder, name) = split(prefix);
                (Self::Given(given.clone(), folder.to_owned()), name.to_owned())
            }
        };
        (!name.is_empty()).then_some(Parent { place, name })
    }

    /// As a path, to tell whether one place lies inside another. Only that of a local place is absolute.
    pub(super) fn address(&self) -> Result<PathBuf> {
        Ok(match self {
            Self::Local(path) => resolve(path)?,
            Self::Remote(url) => {
                let path = percent_decode_str(url.path()).decode_utf8_lossy();
                [url.scheme(), url.host_str().unwrap_or_default(), &path].iter().join("/").into()
            }
            Self::Given(given, prefix) => format!("{:p}/{prefix}", given.address()).into(),
        })
    }
}
