//! The histograms and quantiles that a scan can be asked for, and what it gives.

use std::str::FromStr;

use serde::Serialize;

use crate::error::{Error, Result, bail, error};
use crate::limits;

/// Equal bins, between the finite extremes or between given ends. It parses from `N` or `N:LOW..HIGH`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HistogramSpec {
    pub(super) bins: usize,
    pub(super) ends: Option<[f64; 2]>,
}

impl HistogramSpec {
    /// So many bins between an array's least and greatest finite value.
    pub fn bins(bins: usize) -> Self {
        Self { bins, ends: None }
    }

    /// The same number of bins from `low` to `high`, in physical units.
    #[must_use]
    pub fn between(self, low: f64, high: f64) -> Self {
        Self { ends: Some([low, high]), ..self }
    }

    pub(crate) fn check(self) -> Result<Self> {
        if self.bins == 0 {
            bail!(InvalidArgument, "a histogram needs at least one bin, as in 50 or 50:270..310");
        }
        limits::HISTOGRAM_BINS.check(self.bins as u64)?;
        if let Some([low, high]) = self.ends
            && !(low.is_finite() && high.is_finite() && low < high)
        {
            bail!(InvalidArgument, "a histogram needs finite ends with the lower first, as in 50:270..310");
        }
        Ok(self)
    }
}

impl FromStr for HistogramSpec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let malformed = || error!(InvalidArgument, "expected a number of bins, alone or as in 50:270..310");
        let (bins, ends) = text.split_once(':').map_or((text, None), |(bins, ends)| (bins, Some(ends)));
        let mut spec = Self::bins(bins.trim().parse().map_err(|_| malformed())?);
        if let Some(ends) = ends {
            let (low, high) = ends.split_once("..").ok_or_else(malformed)?;
            let number = |text: &str| text.trim().parse().map_err(|_| malformed());
            spec = spec.between(number(low)?, number(high)?);
        }
        spec.check()
    }
}

pub(crate) fn check_levels(levels: &[f64]) -> Result<()> {
    limits::QUANTILE_LEVELS.check(levels.len() as u64)?;
    match levels.iter().find(|level| !(0.0..=1.0).contains(*level)) {
        Some(percent) if (1.0..=100.0).contains(percent) => {
            bail!(InvalidArgument, "a quantile's level is from 0 to 1, so {percent}% is {}", percent / 100.0)
        }
        Some(level) => bail!(InvalidArgument, "a quantile's level is from 0 to 1, and {level} is not"),
        None => Ok(()),
    }
}

/// The finite valid cells of an array by their physical values, as `numpy.histogram` counts them.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Histogram {
    /// One more than there are bins. A bin holds its lower edge, and the last one its upper edge too.
    pub edges: Vec<f64>,
    /// The cells in each bin.
    pub counts: Vec<u64>,
    /// Those below the first edge.
    pub below: u64,
    /// Those above the last edge.
    pub above: u64,
}

/// Quantiles of the finite valid cells of an array in physical units, as `numpy.quantile` gives them.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Quantiles {
    /// As they were asked for.
    pub levels: Vec<f64>,
    /// One for each level.
    pub values: Vec<f64>,
}
