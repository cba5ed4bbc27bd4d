//! The result of the reduction, the same from every backend.

use serde::{Deserialize, Serialize};

use super::{Bits, Judge};
use crate::geometry::{Region, hull};

/// How much a scan finds out. Each depth includes the ones before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Depth {
    /// Which chunks are empty, and which of those are prunable.
    #[default]
    Emptiness,
    /// Also the smallest region that holds every valid cell.
    Domain,
    /// Also the count, minimum and maximum of the valid cells.
    Stats,
}

/// What is known of some cells. Fields beyond the depth that was asked for are zero or `None`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub has_data: bool,
    pub all_fill: bool,
    pub all_nan: bool,
    pub bounds: Option<Region>,
    pub valid: u64,
    /// The least and the greatest [`super::DataType::sort_key`].
    pub extremes: Option<(u64, u64)>,
}

impl Summary {
    /// Of no cells: merging it changes nothing.
    pub const NOTHING: Self =
        Self { has_data: false, all_fill: true, all_nan: true, bounds: None, valid: 0, extremes: None };

    /// Of `cells` cells with the same bits, which `bounds` holds tightly.
    pub fn uniform(judge: &Judge, bits: Bits, cells: u64, bounds: Option<Region>) -> Self {
        let has_data = judge.is_valid(bits);
        Self {
            has_data,
            all_fill: judge.fill == Some(bits),
            all_nan: judge.data_type.is_nan(bits),
            bounds: bounds.filter(|_| has_data),
            valid: if has_data { cells } else { 0 },
            extremes: judge.data_type.sort_key(bits).filter(|_| has_data).map(|key| (key, key)),
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.has_data |= other.has_data;
        self.all_fill &= other.all_fill;
        self.all_nan &= other.all_nan;
        self.bounds = hull(self.bounds.take(), other.bounds);
        self.valid += other.valid;
        self.extremes = self.extremes.into_iter().chain(other.extremes).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    }

    /// The same, with its bounds in another frame.
    pub fn reframed(self, reframe: impl FnOnce(&Region) -> Region) -> Self {
        Self { bounds: self.bounds.as_ref().map(reframe), ..self }
    }
}

impl FromIterator<Summary> for Summary {
    fn from_iter<I: IntoIterator<Item = Summary>>(parts: I) -> Self {
        let mut whole = Self::NOTHING;
        parts.into_iter().for_each(|part| whole.merge(part));
        whole
    }
}

impl Default for Summary {
    fn default() -> Self {
        Self::NOTHING
    }
}
