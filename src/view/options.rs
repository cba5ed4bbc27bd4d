//! How many inputs become one dataset.

use std::str::FromStr;
use std::time::Duration;

use super::Missing;
use crate::convention::NameFormat;
use crate::element::DataType;
use crate::error::{Error, Result, bail};
use crate::setters::setters;

/// Which input gives a step that several have, by the order in which they were given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Overlap {
    /// The first that has it.
    First,
    /// The last that has it.
    Last,
}

impl FromStr for Overlap {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "first" => Ok(Self::First),
            "last" => Ok(Self::Last),
            _ => bail!(InvalidArgument, "expected first or last"),
        }
    }
}

/// How a pattern or a [list](crate::Location::list) becomes one dataset. Nothing is guessed: what differs is refused.
///
/// ```no_run
/// use chunkscan::{Backend, DataType, JoinOptions, ScanOptions, Scanner};
///
/// let options = ScanOptions::default().by("time").join(JoinOptions::default().unpack(DataType::Float32));
/// let report = Scanner::new(Backend::Auto)?.scan("days/*.nc", &options)?;
/// # Ok::<(), chunkscan::Error>(())
/// ```
#[derive(Clone, Debug, Default, Hash)]
#[non_exhaustive]
pub struct JoinOptions {
    /// The dimension to join along. The default is the one dimension or scalar coordinate that holds CF times.
    pub dim: Option<String>,
    /// Makes a concat place steps by their coordinate, as all else does. The inputs may then hold different arrays.
    pub merge: bool,
    /// Settles a step that several inputs have for one array. Implies `merge`.
    pub overlap: Option<Overlap>,
    /// Also makes the steps on this grid that no input has, as missing. Implies `merge`.
    pub step: Option<Duration>,
    /// Gives packed arrays as float32 or float64, with NaN for missing cells. It works on one store too.
    pub unpack: Option<DataType>,
    /// A `strptime` format, whose first match in the name of each input is its time.
    pub from_name: Option<String>,
    /// Arrays without the dimension, and attributes as `ARRAY:ATTRIBUTE`, that are the first input's and not compared.
    pub take_first: Vec<String>,
    /// The paths of arrays to leave out.
    pub drop: Vec<String>,
    /// Markers for arrays that have none. Cells that hold one are missing, and so are the steps that no input has.
    pub missing: Vec<Missing>,
}

setters!(JoinOptions {
    dim: some(impl Into<String>),
    merge: (bool),
    overlap: some(Overlap),
    step: some(Duration),
    unpack: some(DataType),
    from_name: some(impl Into<String>),
    take_first: each(impl IntoIterator<Item = impl Into<String>>),
    drop: each(impl IntoIterator<Item = impl Into<String>>),
    missing: each(impl IntoIterator<Item = Missing>),
});

impl JoinOptions {
    pub(crate) fn check(&self) -> Result<()> {
        if let Some(other) = self.unpack.filter(|kind| ![DataType::Float32, DataType::Float64].contains(kind)) {
            bail!(InvalidArgument, "cells are unpacked to float32 or float64, and not to {other}");
        }
        if self.step.is_some_and(|step| step.is_zero()) {
            bail!(InvalidArgument, "a step must be longer than zero");
        }
        self.from_name.as_deref().map(NameFormat::parse).transpose()?;
        Ok(())
    }

    /// Whether steps are placed by their coordinate.
    pub(super) fn merges(&self) -> bool {
        self.merge || self.overlap.is_some() || self.step.is_some()
    }

    /// Whether it asks for something that a join does even to a single input.
    pub(super) fn reshapes_one(&self) -> bool {
        self.overlap.is_some() || self.step.is_some() || self.from_name.is_some()
    }
}
