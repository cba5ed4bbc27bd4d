//! The formats. Each that is read gives a [`Dataset`].

pub(crate) mod b2nd;
mod dataset;
mod file;
mod hdf5;
mod netcdf3;
mod references;
pub(crate) mod zarr;

use std::sync::Arc;

use self::dataset::Container;
pub(crate) use self::dataset::{Dataset, Format};
use self::file::File;
pub use self::zarr::{Compressor, ZarrFormat};
pub(crate) use self::zarr::{Hierarchy as Origin, LANDMARKS, Objects, open_foreign};
use crate::error::{ErrorKind, Result, error};
use crate::source::Source;
use crate::store::{Access, Location, Object, Opened, OpenedFile, Opener, Store, zip};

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
        let is_named_as_file = store.name().rsplit_once('.').is_some_and(|(_, suffix)| FILE_SUFFIXES.contains(&suffix));
        let read = if is_named_as_file { read_file_first } else { read_folder_first };
        read(store, location, paths, opener)
    }
}

fn read_file_first(store: Arc<dyn Store>, location: &Location, paths: &[String], opener: &Opener) -> Result<Dataset> {
    let failure = match known_file(&*store) {
        Ok(Some(file)) => return read_file(file, location, paths, opener),
        Ok(None) => return read_zarr(store, location, paths, opener),
        Err(error) => error.within(location),
    };
    match read_zarr(store, location, paths, opener) {
        Ok(dataset) if !is_all_unreadable(&dataset) => Ok(dataset),
        _ => Err(failure),
    }
}

fn read_folder_first(store: Arc<dyn Store>, location: &Location, paths: &[String], opener: &Opener) -> Result<Dataset> {
    let as_folder = read_zarr(store.clone(), location, paths, opener);
    let found_nothing = match &as_folder {
        Ok(dataset) => is_all_unreadable(dataset),
        Err(error) => error.kind() == ErrorKind::NotFound,
    };
    if found_nothing && let Ok(Some(file)) = known_file(&*store) {
        return read_file(file, location, paths, opener);
    }
    as_folder
}

fn is_all_unreadable(dataset: &Dataset) -> bool {
    dataset.arrays.is_empty() && !dataset.errors.is_empty()
}

/// The file of a known format that has the store's name.
fn known_file(store: &dyn Store) -> Result<Option<OpenedFile>> {
    let Some(file) = store.as_file()? else { return Ok(None) };
    Ok(kind_of(&file.object)?.map(|_| file))
}

/// The array whose metadata and chunks are all that a store holds.
pub(crate) fn only_array_in(store: Arc<dyn Store>, location: &Location) -> Result<Arc<dyn Source>> {
    read_zarr(store, location, &[], &Opener::default())?.only_array()
}

const FILE_SUFFIXES: [&str; 7] = ["nc", "nc4", "cdf", "h5", "hdf5", "he5", "zip"];

fn read_zarr(store: Arc<dyn Store>, location: &Location, paths: &[String], opener: &Opener) -> Result<Dataset> {
    let mut hierarchy = zarr::Hierarchy::read(store, location, paths, &opener.meter)?;
    hierarchy.look_around(location, opener)?;
    Ok(hierarchy.into_dataset(Container::Folder).asked_for(location.to_string(), paths))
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
    match zarr::Hierarchy::read(store, &file.shown, paths, &file.meter) {
        Err(error) if error.kind() == ErrorKind::NotFound => Err(error!(
            NotFound,
            "{} is a zip file without a Zarr store; unzip it if it holds netCDF files", file.shown
        )
        .naming_input()),
        hierarchy => Ok(hierarchy?.into_dataset(Container::Zip)),
    }
}

fn read_file(opened: OpenedFile, location: &Location, paths: &[String], opener: &Opener) -> Result<Dataset> {
    let Some(read) = kind_of(&opened.object).map_err(|error| error.within(location))? else {
        let error =
            error!(NotFound, "{location} is a file, but neither netCDF, HDF5 nor zip, and a Zarr store is a folder");
        return Err(error.naming_input());
    };
    let dataset = read(File::new(opened, location.to_string(), opener), paths)?;
    Ok(dataset.asked_for(location.to_string(), paths))
}
