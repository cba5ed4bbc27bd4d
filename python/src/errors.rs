//! The one place where errors become exceptions.

use std::error::Error as _;

use chunkscan::{Error, ErrorKind, internal};
use pyo3::exceptions::{PyFileNotFoundError, PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

pyo3::create_exception!(
    chunkscan,
    DamageError,
    PyOSError,
    "Stored bytes cannot be decoded: trying again will not help."
);

pub fn exception(error: Error) -> PyErr {
    let message = internal::message(&error);
    // A store's own exception goes back to its caller, with the place where it struck.
    if let Some(own) = error.source().and_then(|source| source.downcast_ref::<PyErr>()) {
        return Python::attach(|py| {
            _ = own.value(py).call_method1("add_note", (message,));
            own.clone_ref(py)
        });
    }
    match error.kind() {
        ErrorKind::NotFound => PyFileNotFoundError::new_err(message),
        ErrorKind::Damaged => DamageError::new_err(message),
        ErrorKind::Io => PyOSError::new_err(message),
        ErrorKind::Gpu | ErrorKind::Cancelled => PyRuntimeError::new_err(message),
        _ => PyValueError::new_err(message),
    }
}
