//! What a verification found.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize, Serializer};

use crate::engine::{Run, Skipped};
use crate::error::Error;

/// The result of a verification. It serialises to the JSON of `chunkscan verify --json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct VerifyReport {
    /// The arrays that were read, damaged or not.
    pub arrays: Vec<ArrayVerified>,
    /// Where the rules do not hold, by array and then by step.
    pub breaches: Vec<Breach>,
    /// The arrays that were not checked: links into other files, and those of a type that cannot be read.
    pub skipped: Vec<Skipped>,
    /// One for each array whose metadata, listing or codec failed, and for each damaged entry of a zip file that is no chunk.
    pub errors: Vec<Error>,
    /// The backend, the warnings and the cost.
    #[serde(flatten)]
    pub run: Run,
    #[serde(skip)]
    pub(crate) has_rules: bool,
}

impl VerifyReport {
    /// Whether no chunk is damaged, no rule is breached and no array failed.
    pub fn is_sound(&self) -> bool {
        self.errors.is_empty() && self.breaches.is_empty() && self.arrays.iter().all(|array| array.damaged.is_empty())
    }
}

/// What a verification found in one array.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ArrayVerified {
    /// Its path in the store.
    pub path: String,
    /// The stored chunks that were tried, the damaged too. A shard that is unreadable as a whole counts as one.
    pub checked: u64,
    /// Without a checksum, a flipped bit that still decodes goes unnoticed.
    pub has_checksum: bool,
    /// In C order.
    pub damaged: Vec<DamagedChunk>,
}

/// A chunk or a shard that cannot be read or decoded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DamagedChunk {
    /// The object that holds it, relative to the store.
    pub key: String,
    /// Its index in the grid of chunks, or `None` if a whole shard is unreadable.
    pub index: Option<Vec<u64>>,
    /// What is wrong with it. The wording may change.
    pub reason: String,
}

/// Neighbouring steps of an array that break one rule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Breach {
    /// The array's path in the store. For a jump or disorder, that of the coordinate.
    pub path: String,
    /// Which rule.
    pub rule: Rule,
    /// Their indices, or `None` if the array was not judged step by step.
    #[serde(serialize_with = "as_pair")]
    pub steps: Option<Range<u64>>,
    /// The same in dates and physical units. The wording may change.
    pub reason: String,
}

fn as_pair<S: Serializer>(steps: &Option<Range<u64>>, serializer: S) -> Result<S::Ok, S::Error> {
    steps.as_ref().map(|steps| [steps.start, steps.end]).serialize(serializer)
}

/// The ways in which steps can be wrong though they are readable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Rule {
    /// They have no data.
    Gap,
    /// Their coordinate lies well over the usual distance after the one before.
    Jump,
    /// Their coordinate repeats, or goes against its usual direction.
    Disorder,
    /// They have data, but too few valid cells.
    MinValid,
    /// A valid cell lies outside a range.
    Range,
    /// It is the last step with data, and too old.
    Stale,
    /// Each has several valid cells, which are all equal.
    Constant,
    /// Each has the very cells of the one before.
    Copy,
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
