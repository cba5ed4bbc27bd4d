//! HDF5, and netCDF-4 on top of it.
//!
//! `hdf5-reader` parses the messages and the newer heaps and trees. Its groups and datasets are not used, since there one
//! unreadable member fails its whole group, and a store's error can pass for a dangling link.

mod arrays;
mod attributes;
mod dataset;
mod dimensions;
mod filters;
mod header;
mod heap;
mod image;
mod index;
mod links;
mod old_tree;
mod tree;
mod types;

use std::sync::Arc;

use image::Image;

use super::Dataset;
use super::file::File;
use crate::error::Result;
use crate::store::Object;

pub(crate) fn recognises(file: &Arc<dyn Object>) -> Result<bool> {
    Ok(image::find_signature(&**file)?.is_some())
}

pub(crate) fn read(file: File, paths: &[String]) -> Result<Dataset> {
    let file = Arc::new(file);
    let contents = Image::open(&file).and_then(|image| image.run(tree::read)).map_err(|error| file.blame(error))?;
    Ok(contents.into_dataset(file, paths))
}
