//! What a comparison asks, and what it finds.

use serde::{Deserialize, Serialize};

use super::{Bits, DataType};
use crate::geometry::{Region, hull};

/// When two cells are the same. They are if they have the same bits, but for these two exceptions.
#[derive(Clone, Debug)]
pub(crate) struct Equality {
    pub data_type: DataType,
    /// Whether any NaN matches any other.
    pub any_nan: bool,
    /// The markers that only one side has. Such a cell is missing there and valid in the other, so it matches nothing.
    pub one_sided: Vec<Bits>,
}

impl Equality {
    pub fn of_bits(data_type: DataType) -> Self {
        Self { data_type, any_nan: false, one_sided: Vec::new() }
    }

    pub fn holds(&self, first: Bits, second: Bits) -> bool {
        if first == second {
            return !self.one_sided.contains(&first);
        }
        self.any_nan && self.data_type.is_nan(first) && self.data_type.is_nan(second)
    }
}

/// The cells in which two boxes differ.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Difference {
    pub cells: u64,
    pub bounds: Option<Region>,
}

impl Difference {
    /// Takes in that of a part which starts at `origin`.
    pub fn merge(&mut self, other: Self, origin: &[u64]) {
        self.cells += other.cells;
        self.bounds = hull(self.bounds.take(), other.bounds.map(|bounds| bounds.shifted(origin)));
    }
}
