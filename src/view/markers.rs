//! Declaring a marker for missing cells, where an array has none.

use std::str::FromStr;

use serde_json::json;

use super::changes::Changes;
use crate::convention::Variable;
use crate::element::{Bits, Scalar};
use crate::engine::job::Job;
use crate::error::{Error, Result, bail, error};
use crate::format::Dataset;
use crate::source::{Description, Restyled};
use crate::store::tidy;

/// The value that marks the missing cells of an array that has no marker of its own. It parses from `ARRAY=VALUE`.
#[derive(Clone, Debug, PartialEq)]
pub struct Missing {
    pub(super) array: String,
    value: Scalar,
}

impl std::hash::Hash for Missing {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (&self.array, self.value.to_string()).hash(state);
    }
}

impl Missing {
    /// For the array at this path.
    pub fn new(array: impl AsRef<str>, value: impl Into<Scalar>) -> Self {
        Self { array: tidy(array.as_ref()), value: value.into() }
    }

    /// An array that is the whole store has no path, and goes by its name.
    pub(super) fn names(&self, array: &Variable) -> bool {
        array.path == self.array || array.path.is_empty() && array.name == self.array
    }

    /// `None` if the array declares that very marker.
    fn declared_for(&self, array: &Description) -> Result<Option<Variable>> {
        let masking = array.masking();
        let value = self.value;
        let Some(bits) = masking.bits(value) else {
            bail!(InvalidArgument, "{} cannot hold {value}", masking.data_type)
        };
        if masking.masked.contains(&bits) {
            return Ok(None);
        }
        // netCDF's default stays a marker beside any other, and so does NaN.
        let stays = |&&own: &&Bits| own == bits || array.data_type.is_nan(own) || masking.unwritten == Some(own);
        match masking.automatic.iter().find(|own| !stays(own)) {
            Some(&own) => {
                let own = Scalar::from_bits(own, masking.data_type).text_as(array.data_type);
                bail!(InvalidArgument, "it has the marker {own}, so {value} cannot be declared as one")
            }
            None => Ok(Some(with_marker(array, bits))),
        }
    }
}

impl FromStr for Missing {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let malformed = || error!(InvalidArgument, "expected an array and a number, as in quality=-1");
        let (array, value) = text.rsplit_once('=').ok_or_else(malformed)?;
        Ok(Self::new(array, value.trim().parse::<Scalar>().map_err(|_| malformed())?))
    }
}

/// It goes into `missing_value`, which every format spells alike.
pub(super) fn with_marker(array: &Description, marker: Bits) -> Variable {
    let mut variable = array.variable.clone();
    variable.attributes.insert("missing_value".into(), json!(Scalar::from_bits(marker, array.masking().data_type)));
    variable.forget_booleans();
    variable
}

/// `None` if nothing changes.
pub(super) fn declaring(job: &Job<'_>, dataset: &Dataset, declared: &[Missing]) -> Result<Option<Changes>> {
    let mut sources = Vec::new();
    for variable in &dataset.arrays {
        let Some(missing) = declared.iter().rfind(|missing| missing.names(variable)) else { continue };
        let in_array = |error: Error| error.in_array(&variable.path);
        let stored = dataset.format.open(variable).map_err(in_array)?;
        if let Some(variable) = missing.declared_for(&stored).map_err(in_array)? {
            sources.push(Restyled::of(stored, &variable, &job.opener.pool));
        }
    }
    if sources.is_empty() {
        return Ok(None);
    }
    let mut changes = Changes::to(dataset)?;
    for source in &sources {
        changes.put(source);
    }
    Ok(Some(changes))
}
