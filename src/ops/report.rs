//! What the reports of all operations share.

use std::sync::Arc;

use serde::Serialize;

use crate::backend::Backend;
use crate::error::{Error, Result};
use crate::store::Store;
use crate::work::Work;
use crate::zarr::{Hierarchy, ZarrArray};

/// How an operation was carried out.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Run {
    /// [`Backend::Gpu`] if it was asked for or a device was used for any array, and [`Backend::Cpu`] otherwise.
    pub backend: Backend,
    /// The name of that device.
    pub adapter: Option<String>,
    /// Under [`Backend::Auto`], why it chose as it did. The wording may change.
    pub backend_reason: Option<String>,
    /// What the caller should know, though nothing failed. The wording may change.
    pub warnings: Vec<String>,
    /// What it cost.
    pub work: Work,
}

/// An array that was left out, which is no error.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Skipped {
    /// Its path in the store.
    pub path: String,
    /// Why it was left out.
    pub reason: String,
}

/// The outcome of an operation for each array of a store.
pub(super) struct PerArray<T> {
    pub arrays: Vec<T>,
    pub skipped: Vec<Skipped>,
    pub errors: Vec<Error>,
}

impl<T> PerArray<T> {
    /// Works on each numeric array in turn. One that fails hides no other.
    pub fn collect(
        store: &Arc<dyn Store>,
        hierarchy: &Hierarchy,
        mut work: impl FnMut(&ZarrArray) -> Result<T>,
    ) -> Result<Self> {
        let mut outcome = Self { arrays: Vec::new(), skipped: Vec::new(), errors: hierarchy.errors.clone() };
        for node in &hierarchy.arrays {
            if let Some(reason) = node.reason_to_skip() {
                outcome.skipped.push(Skipped { path: node.path.clone(), reason });
                continue;
            }
            match ZarrArray::open(store, node).and_then(|array| work(&array)) {
                Ok(done) => outcome.arrays.push(done),
                Err(error) if error.ends_job() => return Err(error),
                Err(error) => outcome.errors.push(error.in_array(&node.path)),
            }
        }
        Ok(outcome)
    }
}
