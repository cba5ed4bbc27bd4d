//! A dictionary of keywords, and the values, places and selections in it.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use bytesize::ByteSize;
use chunkscan::internal::{self, Lengths};
use chunkscan::{Location, Selection};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::errors::exception;
use crate::stores::PythonStore;

/// A keyword that is absent or None keeps the library's default.
#[derive(FromPyObject)]
pub struct Call<'py>(Bound<'py, PyDict>);

#[derive(FromPyObject)]
pub enum Place {
    Named(PathBuf),
    /// One of `_stores.py`, and a path in it.
    Hosted(Py<PyAny>, String),
    Several(Vec<Place>),
}

/// The ranges along named dimensions, or their text as the command takes it.
#[derive(FromPyObject)]
enum Picks<T> {
    Text(String),
    Ranges(Vec<(String, Option<T>, Option<T>)>),
}

fn malformed(name: &str, text: &str, cause: impl Display) -> PyErr {
    PyValueError::new_err(internal::printable(&format!("{name}={text:?}: {cause}")))
}

impl<'py> Call<'py> {
    pub fn get<T: FromPyObjectOwned<'py>>(&self, name: &str) -> PyResult<Option<T>> {
        self.0
            .get_item(name)?
            .filter(|value| !value.is_none())
            .map(|value| value.extract().map_err(Into::into))
            .transpose()
    }

    pub fn without(&self, names: [&str; 2]) -> PyResult<Self> {
        let keywords = self.0.copy()?;
        for name in names {
            keywords.set_item(name, self.0.py().None())?;
        }
        Ok(Self(keywords))
    }

    pub fn required<T: FromPyObjectOwned<'py>>(&self, name: &str) -> PyResult<T> {
        self.get(name)?.ok_or_else(|| PyValueError::new_err(format!("{name}= is needed")))
    }

    pub fn switch(&self, name: &str) -> PyResult<bool> {
        self.0.get_item(name)?.map_or(Ok(false), |value| value.is_truthy())
    }

    pub fn parsed<T: FromStr<Err: Display>>(&self, name: &str) -> PyResult<Option<T>> {
        self.parsed_by(name, str::parse)
    }

    pub fn parsed_by<T, E: Display>(&self, name: &str, parse: fn(&str) -> Result<T, E>) -> PyResult<Option<T>> {
        let text: Option<String> = self.get(name)?;
        text.map(|text| parse(&text).map_err(|cause| malformed(name, &text, cause))).transpose()
    }

    pub fn each_parsed<T: FromStr<Err: Display>>(&self, name: &str) -> PyResult<Vec<T>> {
        let texts: Vec<String> = self.get(name)?.unwrap_or_default();
        texts.iter().map(|text| text.parse().map_err(|cause| malformed(name, text, cause))).collect()
    }

    pub fn size(&self, name: &str) -> PyResult<Option<u64>> {
        Ok(self.parsed::<ByteSize>(name)?.map(|size| size.as_u64()))
    }

    pub fn lengths(&self, name: &str) -> PyResult<Option<Vec<u64>>> {
        Ok(self.parsed::<Lengths>(name)?.map(|lengths| lengths.0))
    }

    pub fn arrays(&self) -> PyResult<Vec<String>> {
        self.get("array").map(Option::unwrap_or_default)
    }

    pub fn reach(&self, location: Location) -> PyResult<Location> {
        let mut location = location.anonymous(self.switch("anonymous")?);
        if let Some(url) = self.get::<String>("endpoint")? {
            location = location.endpoint(url);
        }
        if let Some(name) = self.get::<String>("profile")? {
            location = location.profile(name);
        }
        if let Some(requests) = self.get("concurrency")? {
            location = location.concurrency(requests);
        }
        for (name, value) in self.get::<Vec<(String, String)>>("storage_options")?.unwrap_or_default() {
            location = location.storage_option(name, value);
        }
        Ok(location)
    }

    pub fn locate(&self, place: Place) -> PyResult<Location> {
        match place {
            Place::Named(text) => self.reach(text.into()),
            Place::Hosted(store, path) => {
                let host = PythonStore::new(store.bind(self.0.py()))?;
                self.reach(internal::hosted(Arc::new(host), &path))
            }
            Place::Several(places) => {
                let members: PyResult<Vec<Location>> = places.into_iter().map(|place| self.locate(place)).collect();
                Ok(Location::list(members?))
            }
        }
    }

    pub fn location(&self, name: &str) -> PyResult<Location> {
        self.locate(self.required(name)?)
    }

    pub fn output(&self) -> PyResult<Location> {
        let endpoint: Option<String> = self.get("output_endpoint")?;
        let profile: Option<String> = self.get("output_profile")?;
        Ok(internal::output_location(self.location("output")?, endpoint.as_deref(), profile.as_deref()))
    }

    pub fn selection(&self) -> PyResult<Selection> {
        let mut selection = Selection::default();
        match self.get::<Picks<String>>("sel")? {
            None => {}
            Some(Picks::Text(text)) => selection = selection.sel(&text).map_err(exception)?,
            Some(Picks::Ranges(ranges)) => {
                for (name, low, high) in ranges {
                    selection = selection.values(name, low.as_deref(), high.as_deref());
                }
            }
        }
        match self.get::<Picks<i64>>("isel")? {
            None => {}
            Some(Picks::Text(text)) => selection = selection.isel(&text).map_err(exception)?,
            Some(Picks::Ranges(ranges)) => {
                for (name, start, stop) in ranges {
                    let start = start.unwrap_or(0);
                    selection = match stop {
                        Some(stop) => selection.indices(name, start..stop),
                        None => selection.indices(name, start..),
                    };
                }
            }
        }
        Ok(selection)
    }
}
