//! NumPy's basic indexing: integers, slices and `...`.

use chunkscan::internal::Slice;
use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyEllipsis, PySlice, PyTuple};

pub struct Index {
    /// One for each axis of the array.
    pub slices: Vec<Slice>,
    /// That of the result, which lacks the axes that have an integer.
    pub shape: Vec<u64>,
    /// As in NumPy, `...` keeps a single cell an array.
    pub is_scalar: bool,
}

impl Index {
    pub fn parse(key: &Bound<'_, PyAny>, lengths: &[u64]) -> PyResult<Self> {
        let items = match key.cast::<PyTuple>() {
            Ok(tuple) => tuple.iter().collect(),
            Err(_) => vec![key.clone()],
        };
        let rank = lengths.len();
        let ellipses = items.iter().filter(|item| item.is_instance_of::<PyEllipsis>()).count();
        let Some(unnamed_axes) = (rank + ellipses).checked_sub(items.len()).filter(|_| ellipses <= 1) else {
            return Err(PyIndexError::new_err(format!("an index takes at most one ... and {rank} integers or slices")));
        };
        let mut index = Self { slices: Vec::with_capacity(rank), shape: Vec::with_capacity(rank), is_scalar: false };
        for item in &items {
            let remaining = &lengths[index.slices.len()..];
            if item.is_instance_of::<PyEllipsis>() {
                index.take_whole(&remaining[..unnamed_axes]);
            } else if let Ok(slice) = item.cast::<PySlice>() {
                index.take(stepped(slice, remaining[0])?);
            } else {
                index.slices.push(Slice { start: position(item, remaining[0])?, step: 1, count: 1 });
            }
        }
        index.take_whole(&lengths[index.slices.len()..]);
        index.is_scalar = index.shape.is_empty() && ellipses == 0;
        Ok(index)
    }

    fn take(&mut self, slice: Slice) {
        self.shape.push(slice.count);
        self.slices.push(slice);
    }

    fn take_whole(&mut self, lengths: &[u64]) {
        for &count in lengths {
            self.take(Slice { start: 0, step: 1, count });
        }
    }
}

fn stepped(slice: &Bound<'_, PySlice>, length: u64) -> PyResult<Slice> {
    let indices = slice.indices(length.try_into()?)?;
    let count = indices.slicelength as u64;
    let step = if count > 1 { indices.step as i64 } else { 1 };
    Ok(Slice { start: indices.start.max(0) as u64, step, count })
}

fn position(item: &Bound<'_, PyAny>, length: u64) -> PyResult<u64> {
    let number = if item.is_instance_of::<PyBool>() { None } else { item.call_method0("__index__").ok() };
    let Some(number) = number else {
        let kind = item.get_type().name()?;
        return Err(PyIndexError::new_err(format!("only integers, slices and ... are indices here, not {kind}")));
    };
    let from_start = match number.extract::<i64>() {
        Ok(from_end @ ..0) => length.checked_add_signed(from_end),
        Ok(from_start) => Some(from_start as u64),
        Err(_) => None,
    };
    let out_of_bounds =
        || PyIndexError::new_err(format!("the index {number} is out of bounds for an axis of {length}"));
    from_start.filter(|&position| position < length).ok_or_else(out_of_bounds)
}
