//! What the formats that keep a whole dataset in one file share.

mod cells;
mod interleaved;
mod layout;
mod phony;
mod source;
mod text;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub(crate) use cells::{Cells, Numbers, one_or_many};

pub(crate) use layout::{Address, Layout, Places, Tiling};
use serde_json::{Map, Value};
use source::FileArray;
use text::FileText;
pub(crate) use text::unpadded;

use super::{Container, Dataset, Format};
use crate::convention::{Group, Variable};
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::shared::Pool;
use crate::source::Source;
use crate::source::text::TextSource;
use crate::store::{Access, OpenedFile, Opener, Span, is_within, split, tidy};
use crate::work::Meter;

/// A file that is open for reading.
pub(crate) struct File {
    pub opened: OpenedFile,
    /// Its name in messages.
    pub shown: String,
    pub meter: Arc<Meter>,
    pub pool: Arc<Pool>,
    /// What the job's files keep of their metadata's bytes.
    kept_bytes: Arc<AtomicU64>,
}

impl File {
    pub fn new(opened: OpenedFile, shown: String, opener: &Opener) -> Self {
        let Opener { meter, pool, kept_bytes, .. } = opener;
        Self { opened, shown, meter: meter.clone(), pool: pool.clone(), kept_bytes: kept_bytes.clone() }
    }

    /// Whether it may keep this much of its metadata to save reading it again. Of an archive, only the first files may.
    pub fn may_keep(&self, bytes: u64) -> bool {
        let allowance = if self.opened.access.is_local { 4 << 20 } else { 64 << 20 };
        self.kept_bytes.fetch_add(bytes, Relaxed) < allowance
    }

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
    pub layout: Result<Arc<Layout>, Box<Error>>,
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

impl Array {
    /// With what it has in common with the same array of earlier files held only once.
    fn shared_in(self, pool: &Pool) -> Self {
        let variable = pool.share(&self.variable.path.clone(), self.variable);
        let mut layout = self.layout;
        if let Some(layout) = layout.as_mut().ok().and_then(Arc::get_mut) {
            layout.tiling = pool.share(&variable.path, layout.tiling.clone());
        }
        Self { variable, layout, ..self }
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
        array.variable.holds = array.cells.holds();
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

        phony::name_axes(self.arrays.values_mut().map(|array| &mut array.variable).collect());

        let all = self.arrays.into_values().map(|array| array.shared_in(&file.pool)).collect();
        let chosen = Chosen { file, groups: self.groups.into_iter().collect(), arrays: all, paths };
        let file = &chosen.file;
        let variables = chosen.arrays.iter().map(|array| &array.variable);
        let arrays = variables.filter(|variable| chosen.holds(&variable.path)).cloned().collect();
        let external_links = self.external_links.into_iter().filter(|path| chosen.holds(path)).collect();
        let lost = self.lost_attributes.iter().filter(|(path, _)| chosen.reaches(path));
        let loss = |(path, name): &(String, String)| {
            format!("{}: the attribute {name:?} of /{path} is left out, since JSON cannot hold its type", file.shown)
        };
        let losses = lost.map(loss).collect();
        let access = file.chunk_access();
        let mut dataset = Dataset::new(Box::new(chosen), arrays, access, Container::File);
        dataset.errors = self.errors;
        dataset.external_links = external_links;
        dataset.losses = losses;
        dataset
    }
}

/// A file, and the paths in it that were asked for.
struct Chosen {
    file: Arc<File>,
    /// The path and the attributes of each, in the order of their paths.
    groups: Vec<(String, Map<String, Value>)>,
    /// All of the file's, in the order of their paths.
    arrays: Box<[Array]>,
    paths: Vec<String>,
}

impl Chosen {
    fn array(&self, path: &str) -> Option<&Array> {
        let position = self.arrays.binary_search_by(|array| array.variable.path.as_str().cmp(path)).ok()?;
        Some(&self.arrays[position])
    }

    fn holds(&self, path: &str) -> bool {
        self.paths.iter().any(|chosen| is_within(path, chosen))
    }

    /// Also true of the groups above what was asked for.
    fn reaches(&self, path: &str) -> bool {
        self.holds(path) || self.paths.iter().any(|chosen| is_within(chosen, path))
    }

    /// Opens an array in some way, and names it and the file in an error.
    fn with_array<T>(&self, variable: &Variable, open: impl FnOnce(&Array) -> Result<T>) -> Result<T> {
        let array = self.array(&variable.path).ok_or_else(|| error!(NotFound, "there is no such array"));
        array.and_then(open).map_err(|error| self.file.blame(error).in_array(&variable.path))
    }
}

impl Format for Chosen {
    fn groups(&self) -> Result<Vec<Group>> {
        let groups = self.groups.iter().filter(|(path, _)| self.reaches(path));
        let group = |(path, attributes): &(String, Map<_, _>)| Group {
            path: path.clone(),
            name: split(path).1.to_owned(),
            attributes: attributes.clone(),
        };
        Ok(groups.map(group).collect())
    }

    fn look_up(&self, path: &str) -> Result<Option<Variable>> {
        Ok(self.array(path).map(|array| array.variable.clone()))
    }

    fn open(&self, variable: &Variable) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(self.with_array(variable, |array| FileArray::open(&self.file, array))?))
    }

    fn text(&self, variable: &Variable) -> Result<Arc<dyn TextSource>> {
        Ok(Arc::new(self.with_array(variable, |array| FileText::open(&self.file, array))?))
    }

    fn require_unchanged(&self) -> Result<()> {
        self.file.require_unchanged()
    }
}
