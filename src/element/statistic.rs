//! What a reduction gives for each of its cells.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result, bail};

/// A statistic of the finite valid cells, in physical units and unweighted.
///
/// It parses from `count`, `sum`, `mean`, `std`, `min`, `max`, `median`, or a percentile such as `p90`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Statistic {
    /// How many there are.
    Count,
    /// Their sum.
    Sum,
    /// Their mean.
    Mean,
    /// The standard deviation of the population.
    Std,
    /// The least.
    Min,
    /// The greatest.
    Max,
    /// The 50th percentile.
    Median,
    /// From 0 to 100, by NumPy's linear method.
    Percentile(f64),
}

const NAMED: [(Statistic, &str); 7] = [
    (Statistic::Count, "count"),
    (Statistic::Sum, "sum"),
    (Statistic::Mean, "mean"),
    (Statistic::Std, "std"),
    (Statistic::Min, "min"),
    (Statistic::Max, "max"),
    (Statistic::Median, "median"),
];

impl Statistic {
    /// From 0 to 1, if it is a quantile.
    pub(crate) fn level(self) -> Option<f64> {
        match self {
            Self::Median => Some(0.5),
            Self::Percentile(percent) => Some(percent / 100.0),
            _ => None,
        }
    }

    pub(crate) fn check(self) -> Result<Self> {
        if self.level().is_some_and(|level| !(0.0..=1.0).contains(&level)) {
            bail!(InvalidArgument, "{self} is no percentile: those go from p0 to p100");
        }
        Ok(self)
    }
}

impl FromStr for Statistic {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if let Some((statistic, _)) = NAMED.iter().find(|(_, name)| *name == text) {
            return Ok(*statistic);
        }
        match text.strip_prefix('p').map(str::parse) {
            Some(Ok(percent)) => Self::Percentile(percent).check(),
            _ => {
                bail!(InvalidArgument, "expected count, sum, mean, std, min, max, median, or a percentile such as p90")
            }
        }
    }
}

impl fmt::Display for Statistic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Percentile(percent) = self {
            return write!(f, "p{percent}");
        }
        f.write_str(NAMED.iter().find(|(statistic, _)| statistic == self).map_or("", |(_, name)| name))
    }
}

/// Where a quantile lies among cells in order, as NumPy's linear method has it.
pub(crate) struct Between {
    pub ranks: [u64; 2],
    share: f64,
}

impl Between {
    pub fn new(level: f64, cells: u64) -> Self {
        let position = (cells - 1) as f64 * level;
        let lower = (position as u64).min(cells - 1);
        let share = position.fract();
        Self { ranks: [lower, if share == 0.0 { lower } else { lower + 1 }], share }
    }

    /// From the nearer end, as NumPy rounds.
    pub fn value(&self, [lower, upper]: [f64; 2]) -> f64 {
        match upper - lower {
            f64::INFINITY => lower * (1.0 - self.share) + upper * self.share,
            distance if self.share < 0.5 => lower + distance * self.share,
            distance => upper - distance * (1.0 - self.share),
        }
    }
}
