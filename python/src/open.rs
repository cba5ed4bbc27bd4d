//! An array that stays open between calls.

use std::ffi::OsString;
use std::path::PathBuf;

use chunkscan::internal::{self, CheckedRead};
use chunkscan::{AxisValues, Hooks, ReadOptions};
use numpy::{IntoPyArray, PyArray2, PyReadonlyArray2, PyReadwriteArray1};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::index::Index;
use crate::{Call, exception, interruptible, scanner_of};

/// A result of at most this size is too quick to be worth a thread that waits for Ctrl-C.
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
    pub array: chunkscan::OpenArray,
    shape: Vec<u64>,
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
        options.empty = call.parsed("empty")?.unwrap_or_default();
        let cache_bytes = call.size("cache")?.unwrap_or(0);
        let pinned = call.get("region")?;
        let open = |hooks, _| internal::open(&scanner, &store, &options.hooks(hooks), cache_bytes, pinned);
        let array = interruptible(py, None, open)?;
        Ok(Self { shape: array.shape(), is_local: internal::is_local(&array), array })
    }

    fn shape(&self) -> Vec<u64> {
        self.shape.clone()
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

    fn attributes_json(&self) -> String {
        self.array.attributes()
    }

    fn missing_json(&self) -> String {
        serde_json::json!(self.array.missing()).to_string()
    }

    fn work_json(&self) -> String {
        serde_json::json!(self.array.work()).to_string()
    }

    /// The name of each, what it holds, and its values. For numbers those are their type and their bytes.
    fn coordinates<'py>(&self, py: Python<'py>) -> PyResult<Vec<(String, String, Bound<'py, PyAny>)>> {
        let mut all = Vec::new();
        for coordinate in interruptible(py, None, |hooks, _| internal::coordinates(&self.array, &hooks))? {
            let (holds, values) = match coordinate.values {
                AxisValues::Times(nanoseconds) => ("times".into(), nanoseconds.into_bound_py_any(py)?),
                AxisValues::Text(texts) => ("text".into(), texts.into_bound_py_any(py)?),
                AxisValues::Numbers(data_type, values) => {
                    (data_type.to_string(), internal::bytes_of(&values, data_type).into_bound_py_any(py)?)
                }
            };
            all.push((coordinate.name, holds, values));
        }
        Ok(all)
    }

    fn patches<'py>(
        &self,
        py: Python<'py>,
        shape: Vec<u64>,
        stride: Vec<u64>,
        min_valid: f64,
        inside: bool,
    ) -> PyResult<Bound<'py, PyArray2<i64>>> {
        let find = |hooks, _| internal::patches(&self.array, &shape, Some(&stride), min_valid, &hooks);
        let origins = interruptible(py, None, find)?;
        Ok(if inside { self.array.inside(origins.view(), &shape) } else { origins }.into_pyarray(py))
    }

    /// `array[key]`. `allocate` makes the result from its shape.
    fn index<'py>(&self, key: &Bound<'py, PyAny>, allocate: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let Index { slices, shape, is_scalar } = Index::parse(key, &self.shape)?;
        let request = CheckedRead::slices(&self.array, slices).map_err(exception)?;
        let cells = self.fill(&request, shape, allocate)?;
        if is_scalar { cells.get_item(()) } else { Ok(cells) }
    }

    #[staticmethod]
    fn require_patches(count: u64) -> PyResult<()> {
        internal::require_patches(count).map_err(exception)
    }

    fn gather<'py>(
        &self,
        origins: PyReadonlyArray2<'py, i64>,
        shape: Vec<u64>,
        pad: Option<&str>,
        allocate: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let pad = pad.map(str::parse).transpose().map_err(exception)?;
        let request = CheckedRead::batch(&self.array, origins.as_array(), &shape, pad).map_err(exception)?;
        self.fill(&request, request.shape(), allocate)
    }
}

impl OpenArray {
    /// `allocate` gives a C-contiguous array, and its bytes.
    fn fill<'py>(
        &self,
        request: &CheckedRead<'_>,
        shape: Vec<u64>,
        allocate: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = allocate.py();
        let (cells, mut bytes): (_, PyReadwriteArray1<'_, u8>) =
            allocate.call1((PyTuple::new(py, shape)?,))?.extract()?;
        let target = bytes.as_slice_mut()?;
        if self.is_local && target.len() <= QUICK_BYTES {
            py.detach(|| request.fill(&Hooks::default(), target)).map_err(exception)?;
        } else {
            interruptible(py, None, |hooks, _| request.fill(&hooks, target))?;
        }
        Ok(cells)
    }
}
