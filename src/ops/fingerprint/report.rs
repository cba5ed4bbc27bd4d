//! Fingerprints, and the report that lists them. Its JSON is the manifest, so every later release must read it.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::convention::{Coordinate, Variable};
use crate::element::{Digest, keys};
use crate::engine::report::PerArray;
use crate::engine::{Run, Skipped};
use crate::error::{Error, Result, bail, error};
use crate::geometry::Region;

/// Of the definition of a fingerprint, and of the fields of a manifest.
pub(super) const VERSION: u64 = 1;

/// Stands for the type, the shape and the cells of an array. It displays as, and parses from, `1:` and 16 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fingerprint(u64);

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{VERSION}:{:016x}", self.0)
    }
}

/// Fails unless this release knows it.
pub(super) fn require_version(version: u64) -> Result<()> {
    if version > VERSION {
        bail!(Unsupported, "it is of the later version {version}, and this chunkscan reads up to version {VERSION}");
    }
    Ok(())
}

impl FromStr for Fingerprint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let malformed = || error!(InvalidArgument, "a fingerprint is a version, a colon and 16 hex digits");
        let (version, digits) = text.split_once(':').ok_or_else(malformed)?;
        require_version(version.parse().map_err(|_| malformed())?)?;
        let fingerprint = Self(u64::from_str_radix(digits, 16).map_err(|_| malformed())?);
        if fingerprint.to_string() == text { Ok(fingerprint) } else { Err(malformed()) }
    }
}

impl Serialize for Fingerprint {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Fingerprint {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// The fingerprints of a store. It serialises to the JSON of `chunkscan fingerprint --json`, which is a manifest.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FingerprintReport {
    manifest_version: u64,
    /// The arrays or groups that were asked for. With none, all were taken.
    pub chosen: Vec<String>,
    /// In a check, whether the store has the manifest's arrays and no others, with the same cells and meanings.
    pub same: Option<bool>,
    /// In a check, the paths of the arrays that the store lacks.
    pub only_in_manifest: Vec<String>,
    /// In a check, the paths of the arrays that the manifest lacks.
    pub only_in_store: Vec<String>,
    /// In a check, the arrays that differ in type, shape, packing, units or calendar, or could not be compared.
    pub mismatched: Vec<Skipped>,
    /// The arrays that have a fingerprint.
    pub arrays: Vec<ArrayFingerprint>,
    /// Those of a type that cannot be read.
    pub skipped: Vec<Skipped>,
    /// One for each array that is damaged or could not be read.
    pub errors: Vec<Error>,
    /// The backend, the warnings and the cost.
    #[serde(flatten)]
    pub run: Run,
}

impl FingerprintReport {
    pub(super) fn new(chosen: &[String], found: PerArray<ArrayFingerprint>, run: Run) -> Self {
        Self {
            manifest_version: VERSION,
            chosen: chosen.to_vec(),
            same: None,
            only_in_manifest: Vec::new(),
            only_in_store: Vec::new(),
            mismatched: Vec::new(),
            arrays: found.arrays,
            skipped: found.skipped,
            errors: found.errors,
            run,
        }
    }
}

/// The fingerprint of one array, and what its cells mean.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ArrayFingerprint {
    /// Its path in the store.
    pub path: String,
    /// Of all that is selected.
    pub fingerprint: Fingerprint,
    /// NumPy's name of its type, or `text` or `record`.
    pub dtype: String,
    /// Of what is selected.
    pub shape: Vec<u64>,
    /// Its attribute of this name, as are the next three.
    pub scale_factor: Option<Value>,
    #[allow(missing_docs)]
    pub add_offset: Option<Value>,
    #[allow(missing_docs)]
    pub units: Option<Value>,
    #[allow(missing_docs)]
    pub calendar: Option<Value>,
    /// The axis of the steps.
    pub axis: Option<usize>,
    /// The index of the first one that is selected.
    pub first_step: Option<u64>,
    /// That of each step is the fingerprint of the array cut to it.
    pub steps: Option<Vec<Fingerprint>>,
    /// In a check, how it differs from the manifest, if that has it.
    #[serde(skip_deserializing)]
    pub changed: Option<Changed>,
    #[serde(skip)]
    pub(super) coordinate: Option<Arc<Coordinate>>,
    /// The steps in the store, selected or not.
    #[serde(skip)]
    pub(super) all_steps: u64,
}

/// What has changed in an array since its manifest was made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Changed {
    /// Whether anything has, where the manifest has no steps.
    Whole(bool),
    /// The runs of steps that have changed or are lost, by their index in the store.
    Steps(Vec<Range<u64>>),
}

impl Changed {
    /// Whether there is a change.
    pub fn is_any(&self) -> bool {
        match self {
            Self::Whole(has_changed) => *has_changed,
            Self::Steps(runs) => !runs.is_empty(),
        }
    }
}

impl Serialize for Changed {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Whole(has_changed) => serializer.serialize_bool(*has_changed),
            Self::Steps(runs) => serializer.collect_seq(runs.iter().map(|run| [run.start, run.end])),
        }
    }
}

/// The digest of each step of a region, without the keys of their axis, or with no axis the one of all of it.
pub(super) struct Digested {
    pub type_name: String,
    pub region: Region,
    pub axis: Option<usize>,
    pub digests: Vec<Digest>,
}

impl Digested {
    fn heading(&self, shape: &[u64]) -> String {
        format!("{} {shape:?}", self.type_name)
    }

    fn of_all(&self) -> Fingerprint {
        let digest = match self.axis {
            Some(axis) => {
                let step_keys = keys(axis, 0..self.digests.len() as u64);
                self.digests.iter().zip(step_keys).map(|(&digest, key)| digest * key).sum()
            }
            None => self.digests[0],
        };
        Fingerprint(digest.sealed(&self.heading(&self.region.shape())))
    }

    fn of_each_step(&self, axis: usize) -> Vec<Fingerprint> {
        let heading = self.heading(&self.region.clone().with_range(axis, 0..1).shape());
        let first_key = keys(axis, 0..1)[0];
        self.digests.iter().map(|&digest| Fingerprint((digest * first_key).sealed(&heading))).collect()
    }
}

impl ArrayFingerprint {
    pub(super) fn new(variable: &Variable, digested: Digested) -> Self {
        let attribute = |name: &str| variable.attributes.get(name).cloned();
        let axis = digested.axis;
        Self {
            path: variable.path.clone(),
            fingerprint: digested.of_all(),
            shape: digested.region.shape(),
            scale_factor: attribute("scale_factor"),
            add_offset: attribute("add_offset"),
            units: attribute("units"),
            calendar: attribute("calendar"),
            axis,
            first_step: axis.map(|axis| digested.region.ranges()[axis].start),
            steps: axis.map(|axis| digested.of_each_step(axis)),
            changed: None,
            coordinate: None,
            all_steps: axis.map_or(0, |axis| variable.shape[axis]),
            dtype: digested.type_name,
        }
    }

    /// In a check, the coordinate of a step in words: a date in the array's calendar, or a number.
    pub fn label(&self, step: u64) -> Option<String> {
        self.coordinate.as_ref().filter(|_| step < self.all_steps).map(|coordinate| coordinate.say(step))
    }

    /// In a check, whether a step that has changed is past the store's end.
    pub(crate) fn has_lost(&self, step: u64) -> bool {
        step >= self.all_steps
    }
}
