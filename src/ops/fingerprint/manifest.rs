//! Reading back the fingerprints of an earlier report.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;
use serde::Deserialize;

use super::report::{ArrayFingerprint, FingerprintReport, require_version};
use crate::error::{Error, Result, error};
use crate::limits;

/// The fingerprints that a store once had. It comes from a [`FingerprintReport`], or from that report's JSON.
#[derive(Clone, Debug)]
pub struct Manifest(Arc<Contents>);

#[derive(Debug, Deserialize)]
struct Contents {
    chosen: Vec<String>,
    /// Sorted by path.
    arrays: Vec<ArrayFingerprint>,
}

/// What any version has. It is read first, since a later one may differ in all else.
#[derive(Deserialize)]
struct Versions {
    manifest_version: u64,
    #[serde(default)]
    arrays: Vec<Versioned>,
}

#[derive(Deserialize)]
struct Versioned {
    #[serde(default)]
    fingerprint: String,
}

fn no_manifest(cause: impl Display) -> Error {
    error!(InvalidArgument, "it is no manifest, as `chunkscan fingerprint --json` prints one: {cause}")
}

impl Manifest {
    /// From a file.
    ///
    /// # Errors
    /// If it cannot be read, and as [`Self::from_json`].
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let read = || {
            limits::MANIFEST_BYTES.check(path.metadata()?.len())?;
            Self::from_json(&std::fs::read(path)?)
        };
        read().map_err(|error| error.during(path.display()))
    }

    /// From the JSON of a report.
    ///
    /// # Errors
    /// If it is no manifest, or one of a later version.
    pub fn from_json(json: &[u8]) -> Result<Self> {
        let versions: Versions = serde_json::from_slice(json).map_err(no_manifest)?;
        let of_arrays = versions.arrays.iter().filter_map(|array| array.fingerprint.split(':').next()?.parse().ok());
        require_version(of_arrays.fold(versions.manifest_version, u64::max))
            .map_err(|error| error.during("this manifest cannot be read"))?;

        let mut contents: Contents = serde_json::from_slice(json).map_err(no_manifest)?;
        contents.arrays.sort_by(|first, second| first.path.cmp(&second.path));
        if let Some(path) = contents.arrays.iter().map(|array| &array.path).duplicates().next() {
            return Err(no_manifest(format_args!("it has {path:?} twice")));
        }
        if let Some(array) = contents.arrays.iter().find(|array| !has_every_step(array)) {
            return Err(no_manifest(format_args!("the steps of {:?} do not fit its shape", array.path)));
        }
        Ok(Self(Arc::new(contents)))
    }

    pub(super) fn chosen(&self) -> &[String] {
        &self.0.chosen
    }

    pub(super) fn arrays(&self) -> &[ArrayFingerprint] {
        &self.0.arrays
    }

    pub(super) fn array(&self, path: &str) -> Option<&ArrayFingerprint> {
        let position = self.arrays().binary_search_by(|array| array.path.as_str().cmp(path)).ok()?;
        Some(&self.arrays()[position])
    }
}

fn has_every_step(array: &ArrayFingerprint) -> bool {
    match (array.axis, array.first_step, &array.steps) {
        (Some(axis), Some(first), Some(steps)) => {
            array.shape.get(axis) == Some(&(steps.len() as u64)) && first <= limits::CELLS.max
        }
        (None, None, None) => true,
        _ => false,
    }
}

impl From<&FingerprintReport> for Manifest {
    fn from(report: &FingerprintReport) -> Self {
        let mut arrays = report.arrays.clone();
        arrays.sort_by(|first, second| first.path.cmp(&second.path));
        Self(Arc::new(Contents { chosen: report.chosen.clone(), arrays }))
    }
}
