//! Groups, attributes and arrays, whichever format or view they come from.

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;
use parking_lot::Mutex;

use super::zarr::{Hierarchy, Objects};
use crate::convention::{Group, Variable};
use crate::error::{Error, Result, bail};
use crate::source::text::TextSource;
use crate::source::{Part, Source};
use crate::store::{Access, tidy};

/// What a format or a view provides for a whole dataset.
pub(crate) trait Format: Send + Sync {
    /// Those that were asked for and those above the arrays, in the order of their paths.
    fn groups(&self) -> Result<Vec<Group>>;

    /// An array that was not among those asked for, such as a coordinate.
    fn look_up(&self, path: &str) -> Result<Option<Variable>>;

    /// An array of numbers that is stored as one.
    fn open(&self, variable: &Variable) -> Result<Arc<dyn Source>>;

    /// What an array of numbers is made of. Later parts lie over earlier ones, and there is at least one.
    fn parts(&self, variable: &Variable) -> Result<Vec<Part>> {
        Ok(vec![Part::whole(&self.open(variable)?)])
    }

    fn text(&self, variable: &Variable) -> Result<Arc<dyn TextSource>>;

    /// The objects of an array, if they can be copied or compared as they are, without decoding them.
    fn objects(&self, _variable: &Variable) -> Result<Option<Objects>> {
        Ok(None)
    }

    /// The store that the metadata comes from, if that is Zarr. It is for `prune`, and for an output to keep its codecs.
    fn zarr(&self) -> Option<&Hierarchy> {
        None
    }

    /// The damage that the container's own checksums show, in the objects that have not been read whole.
    fn audit(&self, _proceed: &(dyn Fn() -> Result<()> + Sync)) -> Result<Vec<Error>> {
        Ok(Vec::new())
    }

    /// Fails if any of it has been written again since it was opened.
    fn require_unchanged(&self) -> Result<()>;
}

/// What holds a dataset.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Container {
    Folder,
    Zip,
    /// netCDF or HDF5.
    File,
}

/// The arrays of a store, a file or a view, at or below some paths.
pub(crate) struct Dataset {
    /// In the order of their paths.
    pub arrays: Vec<Variable>,
    /// One for each array or group whose metadata is unreadable.
    pub errors: Vec<Error>,
    /// The paths of the links into other files, which are not followed.
    pub external_links: Vec<String>,
    /// A warning for each attribute that the model cannot hold, for whoever writes a copy.
    pub losses: Vec<String>,
    /// The dimension along which it was joined from several inputs.
    pub joined_along: Option<String>,
    pub access: Access,
    pub format: Box<dyn Format>,
    /// Its location in messages.
    pub shown: String,
    container: Container,
    /// The one path that was asked for, or else the root's.
    named: String,
    /// What was looked up beside `arrays`, since that may take a request.
    looked_up: Mutex<HashMap<String, Option<Variable>>>,
}

impl Dataset {
    pub const EXTERNAL_LINK: &str = "it is a link into another file";

    pub(super) fn new(format: Box<dyn Format>, arrays: Vec<Variable>, access: Access, container: Container) -> Self {
        Self {
            arrays,
            errors: Vec::new(),
            external_links: Vec::new(),
            losses: Vec::new(),
            joined_along: None,
            access,
            format,
            shown: String::new(),
            container,
            named: String::new(),
            looked_up: Mutex::default(),
        }
    }

    pub fn asked_for(self, shown: String, paths: &[String]) -> Self {
        let named = if let [path] = paths { tidy(path) } else { String::new() };
        Self { shown, named, ..self }
    }

    /// Leaves out the arrays that `is_wanted` does not accept, with their errors. They can still be found.
    pub fn retain(&mut self, is_wanted: impl Fn(&str) -> bool) {
        self.arrays.retain(|array| is_wanted(&array.path));
        self.errors.retain(|error| error.array().is_none_or(|path| path.is_empty() || is_wanted(path)));
        self.external_links.retain(|path| is_wanted(path));
    }

    /// A view of this one, with other arrays.
    pub fn seen_through(&self, view: Box<dyn Format>, arrays: Vec<Variable>) -> Self {
        Self {
            errors: self.errors.clone(),
            external_links: self.external_links.clone(),
            losses: self.losses.clone(),
            joined_along: self.joined_along.clone(),
            shown: self.shown.clone(),
            named: self.named.clone(),
            ..Self::new(view, arrays, self.access, self.container)
        }
    }

    /// Whether each chunk or shard is an object of its own, so that an array can be copied without decoding it.
    pub fn can_copy_objects(&self) -> bool {
        self.container != Container::File
    }

    pub fn can_delete_objects(&self) -> bool {
        self.container == Container::Folder
    }

    /// Whether no path leads into it, as none does into a zip file.
    pub fn is_one_file(&self) -> bool {
        self.container != Container::Folder
    }

    /// Whether the errors of its arrays say which dataset they are in. A key alone does not.
    pub fn names_itself(&self) -> bool {
        self.container == Container::File
    }

    /// An array that was asked for.
    pub fn array(&self, path: &str) -> Option<&Variable> {
        let position = self.arrays.binary_search_by(|array| array.path.as_str().cmp(path)).ok()?;
        Some(&self.arrays[position])
    }

    /// The array at a path, whether or not it was asked for.
    pub fn find(&self, path: &str) -> Result<Option<Variable>> {
        if let Some(array) = self.array(path) {
            return Ok(Some(array.clone()));
        }
        if let Some(known) = self.looked_up.lock().get(path) {
            return Ok(known.clone());
        }
        let found = self.format.look_up(path)?;
        self.looked_up.lock().insert(path.to_owned(), found.clone());
        Ok(found)
    }

    /// Fails if some of its metadata is unreadable.
    pub fn require_readable(&self) -> Result<()> {
        self.errors.first().cloned().map_or(Ok(()), Err)
    }

    /// The array that it is, if it is no group.
    pub fn only_array(&self) -> Result<Arc<dyn Source>> {
        let named = |error: Error| if self.names_itself() { error } else { error.during(&self.shown) };
        match (&self.arrays[..], self.errors.first()) {
            ([array], _) if array.path == self.named => self.format.open(array).map_err(named),
            (_, Some(error)) if error.array() == Some(&self.named) => Err(named(error.clone())),
            (members, _) => {
                let paths = members.iter().take(10).map(|array| &array.path).join(", ");
                let verb = if self.is_one_file() { "choose" } else { "add the path of" };
                bail!(InvalidArgument, "{} is a group, but one array is needed; {verb} one of [{paths}]", self.shown)
            }
        }
    }
}
