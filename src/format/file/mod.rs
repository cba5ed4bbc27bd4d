//! What the formats that keep a whole dataset in one file share.

mod as_zarr;
mod cells;
mod interleaved;
mod layout;
mod phony;
mod source;
mod text;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

pub(crate) use cells::{Cells, Numbers, one_or_many};

pub(crate) use layout::{Address, Layout, Places};
pub(crate) use phony::separate_phony_dimensions;
use serde_json::{Map, Value};
use source::FileArray;
pub(crate) use text::unpadded;

use super::{Dataset, Format, zarr};
use crate::convention::Variable;
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::source::Source;
use crate::store::{Access, OpenedFile, Span, is_within, tidy};
use crate::work::Meter;

/// A file that is open for reading.
pub(crate) struct File {
    pub opened: OpenedFile,
    /// Its name in messages.
    pub shown: String,
    pub meter: Arc<Meter>,
}

impl File {
    pub fn bytes(&self) -> Span {
        Span::whole(self.opened.object.clone())
    }

    pub fn size(&self) -> u64 {
        self.opened.object.stamp().size
    }

    /// Names the file in an error.
    pub fn blame(&self, error: Error) -> Error {
        error.within(&self.shown)
    }

    pub fn warn(&self, warning: impl std::fmt::Display) {
        self.meter.warn(format!("{}: {warning}", self.shown));
    }

    /// A file's index lists its chunks, even on a server that lists nothing.
    fn chunk_access(&self) -> Access {
        Access { lists: true, ..self.opened.access }
    }

    fn require_unchanged(&self) -> Result<()> {
        self.opened.require_unchanged(&self.shown)
    }
}

/// Whether an error comes from the store or the caller, and so says nothing of one variable.
pub(crate) fn is_fatal(error: &Error) -> bool {
    error.ends_job() || error.kind() == ErrorKind::Io
}

pub(crate) struct Array {
    pub variable: Variable,
    pub cells: Cells,
    /// An array whose cells cannot be read still has its names and attributes.
    pub layout: Result<Arc<Layout>>,
}

/// All that a file holds.
#[derive(Default)]
pub(crate) struct Contents {
    /// The attributes of each, by path.
    groups: BTreeMap<String, Map<String, Value>>,
    arrays: BTreeMap<String, Array>,
    errors: Vec<Error>,
    /// The path of the owner and the name of each attribute that JSON cannot hold.
    pub lost_attributes: Vec<(String, String)>,
    pub external_links: Vec<String>,
}

/// Paths become the keys of an output, so none may lead out of it or take the place of its metadata.
fn require_safe(path: &str) -> Result<()> {
    let is_unsafe = |name: &str| {
        ["", ".", "..", "zarr.json"].contains(&name)
            || name.contains('\0')
            || cfg!(windows) && name.contains(['\\', ':'])
    };
    match path.split('/').find(|name| is_unsafe(name)) {
        Some(name) => bail!(Unsupported, "the name {name:?} is not supported"),
        None => Ok(()),
    }
}

impl Contents {
    pub fn add_group(&mut self, path: &str, attributes: Map<String, Value>) -> Result<()> {
        if !path.is_empty() {
            require_safe(path)?;
        }
        self.groups.insert(path.to_owned(), attributes);
        Ok(())
    }

    pub fn add_array(&mut self, mut array: Array) -> Result<()> {
        require_safe(&array.variable.path)?;
        array.variable.reason_to_skip = array.cells.reason_to_skip();
        match self.arrays.entry(array.variable.path.clone()) {
            Entry::Vacant(entry) if !self.groups.contains_key(entry.key()) => entry.insert(array),
            _ => bail!(Damaged, "two members of a group have this name"),
        };
        Ok(())
    }

    pub fn add_error(&mut self, path: &str, error: Error) {
        self.errors.push(error.in_array(path));
    }

    /// The arrays at or below `paths`, or all if there are none.
    pub fn into_dataset(mut self, file: Arc<File>, paths: &[String]) -> Dataset {
        let paths: Vec<String> =
            if paths.is_empty() { vec![String::new()] } else { paths.iter().map(|path| tidy(path)).collect() };
        let concerns = |error: &Error, path: &str| {
            let failed = error.array().unwrap_or_default();
            is_within(failed, path) || is_within(path, failed)
        };
        self.errors.retain(|error| paths.iter().any(|path| concerns(error, path)));
        for path in &paths {
            let exists = self.arrays.contains_key(path) || self.groups.contains_key(path);
            if !exists && !self.errors.iter().any(|error| concerns(error, path)) {
                self.add_error(path, error!(NotFound, "there is no such array or group in the file"));
            }
        }
        self.errors = self.errors.into_iter().map(|error| file.blame(error)).collect();
        self.errors.sort_by(|a, b| a.array().cmp(&b.array()));

        let selection = Selection { file, contents: self, paths };
        Dataset {
            arrays: selection.arrays().map(|array| array.variable.clone()).collect(),
            errors: selection.contents.errors.clone(),
            external_links: selection
                .contents
                .external_links
                .iter()
                .filter(|path| selection.holds(path))
                .cloned()
                .collect(),
            access: selection.file.chunk_access(),
            format: Box::new(selection),
            named: String::new(),
            is_one_file: true,
            looked_up: Default::default(),
        }
    }
}

/// A file, and the paths in it that were asked for.
struct Selection {
    file: Arc<File>,
    contents: Contents,
    paths: Vec<String>,
}

impl Selection {
    fn holds(&self, path: &str) -> bool {
        self.paths.iter().any(|selected| is_within(path, selected))
    }

    fn arrays(&self) -> impl Iterator<Item = &Array> {
        self.contents.arrays.values().filter(|array| self.holds(&array.variable.path))
    }
}

impl Format for Selection {
    fn look_up(&self, path: &str) -> Result<Option<Variable>> {
        Ok(self.contents.arrays.get(path).map(|array| array.variable.clone()))
    }

    fn open(&self, variable: &Variable) -> Result<Arc<dyn Source>> {
        let array = self.contents.arrays.get(&variable.path).ok_or_else(|| error!(NotFound, "there is no such array"));
        match array.and_then(|array| FileArray::open(&self.file, array)) {
            Ok(source) => Ok(Arc::new(source)),
            Err(error) => Err(self.file.blame(error).in_array(&variable.path)),
        }
    }

    fn as_zarr(&self) -> Result<zarr::Hierarchy> {
        as_zarr::hierarchy(self)
    }

    fn require_unchanged(&self) -> Result<()> {
        self.file.require_unchanged()
    }
}
