//! The stores of `_stores.py`. The interpreter lock is held only for a call, which gives it up while it waits.

use std::ops::Range;
use std::path::PathBuf;

use chunkscan::internal::{Hosted, HostedError, HostedObject};
use pyo3::call::PyCallArgs;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

pub struct PythonStore {
    store: Py<PyAny>,
    waits: bool,
    is_writable: bool,
    needs_metadata_first: bool,
    local_paths: Vec<PathBuf>,
}

impl PythonStore {
    pub fn new(store: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self {
            store: store.clone().unbind(),
            waits: store.getattr("waits")?.is_truthy()?,
            is_writable: store.getattr("is_writable")?.is_truthy()?,
            needs_metadata_first: store.getattr("needs_metadata_first")?.is_truthy()?,
            local_paths: store.getattr("local_paths")?.extract()?,
        })
    }

    fn call<T: for<'py> FromPyObjectOwned<'py>>(
        &self,
        method: &str,
        arguments: impl for<'py> PyCallArgs<'py>,
    ) -> Result<T, HostedError> {
        Ok(Python::attach(|py| {
            self.store.bind(py).call_method1(method, arguments)?.extract().map_err(Into::<PyErr>::into)
        })?)
    }
}

impl Hosted for PythonStore {
    fn waits(&self) -> bool {
        self.waits
    }

    fn is_writable(&self) -> bool {
        self.is_writable
    }

    fn needs_metadata_first(&self) -> bool {
        self.needs_metadata_first
    }

    fn local_paths(&self) -> &[PathBuf] {
        &self.local_paths
    }

    fn open(&self, key: &str, whole: bool) -> Result<Option<HostedObject>, HostedError> {
        let found: Option<(u64, Option<PyBackedBytes>)> = self.call("open", (key, whole))?;
        Ok(found.map(|(size, bytes)| (size, bytes.map(|bytes| bytes.to_vec()))))
    }

    fn read(&self, key: &str, bytes: Range<u64>) -> Result<Option<Vec<u8>>, HostedError> {
        Ok(self.call::<Option<PyBackedBytes>>("read", (key, bytes.start, bytes.end))?.map(|bytes| bytes.to_vec()))
    }

    fn folder(&self, path: &str) -> Result<(Vec<String>, Vec<String>), HostedError> {
        self.call("folder", (path,))
    }

    fn keys(&self, path: &str) -> Result<Vec<String>, HostedError> {
        self.call("keys", (path,))
    }

    fn put(&self, key: &str, bytes: &[u8]) -> Result<(), HostedError> {
        self.call::<Py<PyAny>>("put", (key, bytes)).map(drop)
    }

    fn delete(&self, key: &str) -> Result<(), HostedError> {
        self.call::<Py<PyAny>>("delete", (key,)).map(drop)
    }
}
