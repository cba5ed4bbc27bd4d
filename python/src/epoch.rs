//! An epoch of batches, and one pass through it.

use std::sync::Mutex;
use std::task::Poll;

use chunkscan::{BatchOptions, Gathered, internal};
use numpy::ndarray::ArrayViewMut1;
use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray2};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::open::OpenArray;
use crate::{Call, SIGNAL_INTERVAL, exception};

/// The origins, and for each array its cells in 64-bit words with their shape.
type Batch<'py> = (Bound<'py, PyArray2<i64>>, Vec<(Vec<u64>, Bound<'py, PyArray1<u64>>)>);

/// Owns the memory of a NumPy array. A later batch gets it once that array is gone.
#[pyclass(frozen, module = "chunkscan._native")]
struct Owner {
    _cells: Gathered,
}

fn words_of(py: Python<'_>, mut cells: Gathered) -> PyResult<Bound<'_, PyArray1<u64>>> {
    let words = ArrayViewMut1::from(internal::words(&mut cells)).raw_view_mut();
    let owner = Bound::new(py, Owner { _cells: cells })?;
    // SAFETY: the words lie on the heap, and their owner, which the array keeps alive, never touches them again.
    Ok(unsafe { PyArray1::borrow_from_array(&words.deref_into_view_mut(), owner.into_any()) })
}

#[pyclass(frozen, module = "chunkscan._native")]
pub struct Epoch(chunkscan::Epoch);

#[pymethods]
impl Epoch {
    #[new]
    fn new(arrays: Vec<Bound<'_, OpenArray>>, origins: PyReadonlyArray2<'_, i64>, call: Call<'_>) -> PyResult<Self> {
        let py = origins.py();
        let arrays: Vec<_> = arrays.iter().map(|array| &array.get().array).collect();
        let shape: Vec<u64> = call.required("shape")?;
        let mut options = BatchOptions::new(call.required("size")?);
        options.seed = call.get("seed")?;
        options.worker = call.required("worker")?;
        options.workers = call.required("workers")?;
        options.drop_last = call.switch("drop_last")?;
        options.pad = call.parsed("pad")?;
        let origins = origins.as_array();
        py.detach(|| chunkscan::Epoch::new(&arrays, origins, &shape, &options)).map(Self).map_err(exception)
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn start(&self) -> Batches {
        Batches(Mutex::new(Some(self.0.batches())))
    }
}

#[pyclass(frozen, module = "chunkscan._native")]
pub struct Batches(Mutex<Option<chunkscan::Batches<Gathered>>>);

#[pymethods]
impl Batches {
    fn take<'py>(&self, py: Python<'py>) -> PyResult<Option<Batch<'py>>> {
        let wait = || {
            let mut batches = self.0.lock().ok()?;
            Some(internal::next_batch(batches.as_mut()?, SIGNAL_INTERVAL))
        };
        loop {
            match py.detach(wait).ok_or_else(|| PyValueError::new_err("the epoch has been closed"))? {
                Poll::Pending => py.check_signals()?,
                Poll::Ready(None) => return Ok(None),
                Poll::Ready(Some(batch)) => {
                    let batch = batch.map_err(exception)?;
                    let cells = batch.cells.into_iter().map(|own| Ok((own.shape().to_vec(), words_of(py, own)?)));
                    return Ok(Some((batch.origins.into_pyarray(py), cells.collect::<PyResult<_>>()?)));
                }
            }
        }
    }

    /// Waits for its thread, which may need the interpreter to read a store of Python's.
    fn close(&self, py: Python<'_>) {
        py.detach(|| drop(self.0.lock().map(|mut batches| batches.take())));
    }
}
