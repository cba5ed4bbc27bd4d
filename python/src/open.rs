//! An array that stays open between calls.

use std::ffi::OsString;
use std::path::PathBuf;

use chunkscan::{ReadOptions, internal};
use numpy::{IntoPyArray, PyArray2, PyReadonlyArray2, PyReadwriteArray1};
use pyo3::prelude::*;

use crate::{Call, exception, interruptible, scanner_of};

/// A batch of at most this size is too quick to be worth a thread that waits for Ctrl-C.
const QUICK_BYTES: usize = 4 << 20;

/// What the call's store stands for now, if it is a pattern.
#[pyfunction]
pub fn matches(py: Python<'_>, call: Call<'_>) -> PyResult<Option<Vec<OsString>>> {
    let scanner = scanner_of(&call)?;
    let store = call.location("store")?;
    let found = interruptible(py, None, |hooks, _| internal::matches(&scanner, &store, &hooks))?;
    Ok(found.map(|paths| paths.into_iter().map(PathBuf::into_os_string).collect()))
}

#[pyclass(frozen, module = "chunkscan._native")]
pub struct OpenArray {
    array: chunkscan::OpenArray,
    is_local: bool,
}

#[pymethods]
impl OpenArray {
    #[new]
    fn new(py: Python<'_>, call: Call<'_>) -> PyResult<Self> {
        let scanner = scanner_of(&call)?;
        let store = call.location("store")?;
        let mut options = ReadOptions::default().selection(call.selection()?).join(call.join_options()?);
        options.array = call.get("array")?;
        let cache_bytes = call.size("cache")?.unwrap_or(0);
        let pinned = call.get("region")?;
        let open = |hooks, _| internal::open(&scanner, &store, &options.hooks(hooks), cache_bytes, pinned);
        let array = interruptible(py, None, open)?;
        Ok(Self { is_local: internal::is_local(&array), array })
    }

    fn shape(&self) -> Vec<u64> {
        self.array.shape()
    }

    fn region(&self) -> Vec<[u64; 2]> {
        internal::region(&self.array)
    }

    fn whole_shape(&self) -> Vec<u64> {
        internal::whole_shape(&self.array).to_vec()
    }

    fn chunks(&self) -> Vec<u64> {
        self.array.chunk_shape()
    }

    fn dims(&self) -> Vec<Option<&str>> {
        self.array.dimensions()
    }

    fn dtype(&self) -> String {
        internal::numpy_type(&self.array)
    }

    fn warnings(&self) -> Vec<String> {
        self.array.warnings().iter().map(|warning| internal::printable(warning)).collect()
    }

    fn patches<'py>(
        &self,
        py: Python<'py>,
        shape: Vec<u64>,
        stride: Vec<u64>,
        min_valid: f64,
    ) -> PyResult<Bound<'py, PyArray2<i64>>> {
        let find = |hooks, _| internal::patches(&self.array, &shape, Some(&stride), min_valid, &hooks);
        Ok(interruptible(py, None, find)?.into_pyarray(py))
    }

    fn check_batch(&self, patches: usize, shape: Vec<u64>) -> PyResult<()> {
        internal::check_batch(&self.array, patches, &shape).map_err(exception)
    }

    fn gather(
        &self,
        py: Python<'_>,
        origins: PyReadonlyArray2<'_, i64>,
        shape: Vec<u64>,
        pad: Option<&str>,
        mut target: PyReadwriteArray1<'_, u8>,
    ) -> PyResult<()> {
        let pad = pad.map(str::parse).transpose().map_err(exception)?;
        let origins = origins.as_array();
        let target = target.as_slice_mut()?;
        let is_quick = self.is_local && target.len() <= QUICK_BYTES;
        let mut gather = |hooks| internal::gather(&self.array, origins, &shape, pad, &hooks, target);
        if is_quick {
            return py.detach(|| gather(chunkscan::Hooks::default())).map_err(exception);
        }
        interruptible(py, None, |hooks, _| gather(hooks))
    }
}
