//! What a comparison asks, and what it finds.

use serde::{Deserialize, Serialize};

use super::{Bits, DataType, Errors, Tolerance};
use crate::geometry::{Region, hull};

/// When two cells are the same.
#[derive(Clone, Debug)]
pub(crate) enum Sameness {
    Bits(Equality),
    Within(Tolerance),
}

impl Sameness {
    pub fn of_bits(data_type: DataType) -> Self {
        Self::Bits(Equality { data_type, any_nan: false, one_sided: Vec::new() })
    }

    /// Of the first input or the second.
    pub fn cell_bytes(&self, input: usize) -> usize {
        match self {
            Self::Bits(equality) => equality.data_type.size(),
            Self::Within(tolerance) => tolerance.sides[input].judge.data_type.size(),
        }
    }

    /// Of so many cells that each side fills with one value, without their bounds.
    pub fn of_repeated(&self, [first, second]: [Bits; 2], cells: u64) -> Difference {
        let (differs, errors) = match self {
            Self::Bits(equality) => (!equality.holds(first, second), Errors::default()),
            Self::Within(tolerance) => {
                let gap = tolerance.gap_of_cells(first, second);
                (gap.differs, Errors::of_repeated(gap, cells))
            }
        };
        Difference { cells: cells * u64::from(differs), bounds: None, errors }
    }
}

/// Two cells are equal if they have the same bits, but for these two exceptions.
#[derive(Clone, Debug)]
pub(crate) struct Equality {
    pub data_type: DataType,
    /// Whether any NaN matches any other.
    pub any_nan: bool,
    /// The markers that only one side has. Such a cell is missing there and valid in the other, so it matches nothing.
    pub one_sided: Vec<Bits>,
}

impl Equality {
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
    /// Only measured with a tolerance.
    pub errors: Errors,
}

impl Difference {
    /// Takes in that of a part which starts at `origin`.
    pub fn merge(&mut self, other: Self, origin: &[u64]) {
        self.cells += other.cells;
        self.errors.merge(other.errors);
        self.bounds = hull(self.bounds.take(), other.bounds.map(|bounds| bounds.shifted(origin)));
    }
}
