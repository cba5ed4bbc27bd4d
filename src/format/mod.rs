//! The formats. Each that is read turns its metadata into [`Source`]s.

pub(crate) mod b2nd;
mod file;
mod hdf5;
mod netcdf3;
mod references;
pub(crate) mod zarr;

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;
use parking_lot::Mutex;

use self::file::File;
pub(crate) use self::file::separate_phony_dimensions;
use crate::convention::Variable;
use crate::error::{Error, ErrorKind, Result, bail};
use crate::source::Source;
use crate::store::{Access, Location, Object, Opened, OpenedFile, Opener, Store, tidy, zip};

/// What a format provides for a whole store or file.
pub(crate) trait Format: Send + Sync {
    /// An array that was not among those asked for, such as a coordinate.
    fn look_up(&self, path: &str) -> Result<Option<Variable>>;

    fn open(&self, variable: &Variable) -> Result<Arc<dyn Source>>;

    /// Whether [`Self::as_zarr`] gives the very objects that are stored, so that they can be copied or removed.
    fn is_zarr(&self) -> bool {
        false
    }

    /// The same arrays and groups as Zarr metadata, from which that of an output is made.
    fn as_zarr(&self) -> Result<zarr::Hierarchy>;

    /// Fails if any of it has been written again since it was opened.
    fn require_unchanged(&self) -> Result<()>;
}

/// The arrays of a store or file, at or below some paths.
pub(crate) struct Dataset {
    /// In the order of their paths.
    pub arrays: Vec<Variable>,
    /// One for each array or group whose metadata is unreadable.
    pub errors: Vec<Error>,
    /// The paths of the links into other files, which are not followed.
    pub external_links: Vec<String>,
    pub access: Access,
    pub format: Box<dyn Format>,
    /// The one path that was asked for, or else the root's.
    pub named: String,
    /// Whether no path leads into it, as none does into a zip file.
    pub is_one_file: bool,
    /// What was looked up beside `arrays`, since that may take a request.
    looked_up: Mutex<HashMap<String, Option<Variable>>>,
}

/// Something that was found at a location, and has yet to be read.
pub(crate) struct Found(Opened);

impl Found {
    pub fn at(location: &Location, opener: &Opener) -> Result<Self> {
        location.open(opener).map(Self)
    }

    pub fn access(&self) -> Access {
        match &self.0 {
            Opened::Folder(store) => store.access(),
            Opened::File(file) => file.access,
        }
    }

    /// Reads the metadata at or below `paths`, or all if there are none, on the threads of the current pool.
    pub fn read(self, location: &Location, paths: &[String], opener: &Opener) -> Result<Dataset> {
        let store = match self.0 {
            Opened::Folder(store) => store,
            Opened::File(file) => return read_file(file, location, paths, opener),
        };
        // A bucket or a server does not say whether a name is that of a folder, so the name decides what is tried first.
        let as_file = || match store.as_file()? {
            Some(file) if kind_of(&file.object)?.is_some() => Ok(Some(file)),
            _ => Result::<_>::Ok(None),
        };
        let is_named_as_file = store.name().rsplit_once('.').is_some_and(|(_, suffix)| FILE_SUFFIXES.contains(&suffix));
        let tried = match is_named_as_file.then(as_file) {
            Some(Ok(Some(file))) => return read_file(file, location, paths, opener),
            tried => tried,
        };
        let dataset = read_zarr(store.clone(), location, paths, opener);
        let found_nothing = dataset.as_ref().map_or_else(
            |error| error.kind() == ErrorKind::NotFound,
            |it| it.arrays.is_empty() && !it.errors.is_empty(),
        );
        match tried.or_else(|| found_nothing.then(as_file)) {
            Some(Ok(Some(file))) => read_file(file, location, paths, opener),
            Some(Err(error)) if is_named_as_file && (found_nothing || dataset.is_err()) => Err(error.during(location)),
            _ => dataset,
        }
    }
}

const FILE_SUFFIXES: [&str; 7] = ["nc", "nc4", "cdf", "h5", "hdf5", "he5", "zip"];

fn read_zarr(store: Arc<dyn Store>, location: &Location, paths: &[String], opener: &Opener) -> Result<Dataset> {
    let dataset = zarr::Hierarchy::read(store, location, paths, &opener.meter)?.into_dataset();
    Ok(dataset.asked_for(paths))
}

type Reader = fn(File, &[String]) -> Result<Dataset>;
type Recogniser = fn(&Arc<dyn Object>) -> Result<bool>;

/// The formats that are one file. HDF5 is last, since its signature may be anywhere.
const FILES: [(Recogniser, Reader); 3] =
    [(netcdf3::recognises, netcdf3::read), (zip::recognises, read_zip), (hdf5::recognises, hdf5::read)];

fn kind_of(object: &Arc<dyn Object>) -> Result<Option<Reader>> {
    for (recognises, read) in FILES {
        if recognises(object)? {
            return Ok(Some(read));
        }
    }
    Ok(None)
}

fn read_zip(file: File, paths: &[String]) -> Result<Dataset> {
    let store = zip::open(file.opened, &file.shown, &zarr::METADATA_FILES)?;
    Ok(Dataset { is_one_file: true, ..zarr::Hierarchy::read(store, &file.shown, paths, &file.meter)?.into_dataset() })
}

fn read_file(opened: OpenedFile, location: &Location, paths: &[String], opener: &Opener) -> Result<Dataset> {
    let Some(read) = kind_of(&opened.object).map_err(|error| error.during(location))? else {
        bail!(NotFound, "{location} is a file, but neither netCDF, HDF5 nor zip, and a Zarr store is a folder")
    };
    let dataset = read(File { opened, shown: location.to_string(), meter: opener.meter.clone() }, paths)?;
    Ok(dataset.asked_for(paths))
}

impl Dataset {
    pub const EXTERNAL_LINK: &str = "it is a link into another file";
    fn asked_for(self, paths: &[String]) -> Self {
        let [path] = paths else { return self };
        Self { named: tidy(path), ..self }
    }
    /// The array at a path, whether or not it was asked for.
    pub fn find(&self, path: &str) -> Result<Option<Variable>> {
        if let Ok(position) = self.arrays.binary_search_by(|array| array.path.as_str().cmp(path)) {
            return Ok(Some(self.arrays[position].clone()));
        }
        if let Some(known) = self.looked_up.lock().get(path) {
            return Ok(known.clone());
        }
        let found = self.format.look_up(path)?;
        self.looked_up.lock().insert(path.to_owned(), found.clone());
        Ok(found)
    }

    /// The array that it is, if it is no group.
    pub fn only_array(&self, location: &Location) -> Result<Arc<dyn Source>> {
        // The errors of a file name it already.
        let named = |error: Error| if self.format.is_zarr() { error.during(location) } else { error };
        match (&self.arrays[..], self.errors.first()) {
            ([array], _) if array.path == self.named => self.format.open(array).map_err(named),
            (_, Some(error)) if error.array() == Some(&self.named) => Err(named(error.clone())),
            (members, _) => {
                let paths = members.iter().take(10).map(|array| &array.path).join(", ");
                let verb = if self.is_one_file { "choose" } else { "add the path of" };
                bail!(InvalidArgument, "{location} is a group, but one array is needed; {verb} one of [{paths}]")
            }
        }
    }
}
