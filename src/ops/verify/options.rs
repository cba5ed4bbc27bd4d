//! What to verify, and the rules that a store is held to besides being readable.

use std::str::FromStr;
use std::time::Duration;

use crate::element::{EmptyRule, Scalar};
use crate::engine::Selection;
use crate::engine::job::Hooks;
use crate::error::{Error, Result, bail, error};
use crate::setters::setters;
use crate::view::JoinOptions;

/// What to verify.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct VerifyOptions {
    /// The paths of the arrays or groups to verify. With none, the whole store is.
    pub arrays: Vec<String>,
    /// Only the chunks that overlap it are read.
    pub selection: Selection,
    /// What the rules count as missing.
    pub empty: EmptyRule,
    /// A dimension along which a gap, a jump and disorder are breaches. All rules but `ranges` need it.
    pub by: Option<String>,
    /// A step with data must have this share of the median step's valid cells, from 0 to 1.
    pub min_valid: Option<f64>,
    /// Where valid cells must lie.
    pub ranges: Vec<ValueRange>,
    /// The last step with data may be this old at most.
    pub fresh: Option<Duration>,
    /// Whether a step whose cells are all equal is a breach, and one with the very cells of the step before.
    pub varying: bool,
    /// How a pattern or a list becomes one dataset, and what is unpacked or dropped.
    pub join: JoinOptions,
    /// Progress and cancellation.
    pub hooks: Hooks,
}

setters!(VerifyOptions {
    arrays: each(impl IntoIterator<Item = impl Into<String>>),
    selection: (Selection),
    empty: (EmptyRule),
    by: some(impl Into<String>),
    min_valid: some(f64),
    ranges: each(impl IntoIterator<Item = ValueRange>),
    fresh: some(Duration),
    varying: (bool),
    join: (JoinOptions),
    hooks: (Hooks),
});

impl VerifyOptions {
    pub(crate) fn check(&self) -> Result<()> {
        if let Some(share) = self.min_valid.filter(|share| !(0.0..=1.0).contains(share)) {
            bail!(
                InvalidArgument,
                "the least share of valid cells is from 0 to 1, as in 0.9 or 90%, and {share} is not"
            );
        }
        if self.by.is_none() && (self.min_valid.is_some() || self.fresh.is_some() || self.varying) {
            let error = error!(InvalidArgument, "this rule judges the steps along a dimension");
            return Err(error.suggest("by", Some("time"), "names one"));
        }
        Ok(())
    }

    pub(super) fn has_rules(&self) -> bool {
        self.by.is_some() || !self.ranges.is_empty()
    }
}

/// From `0.9` or `90%`.
pub(crate) fn parse_share(text: &str) -> Result<f64> {
    let (number, whole) = text.trim().strip_suffix('%').map_or((text, 1.0), |percent| (percent, 100.0));
    let number: f64 =
        number.trim().parse().map_err(|_| error!(InvalidArgument, "expected a share such as 0.9 or 90%"))?;
    Ok(number / whole)
}

/// The physical values that valid cells may have, both ends included. It parses from `[ARRAY=]LOW..HIGH`.
///
/// Either end may be left out. One that names no array holds for each data array that none names.
#[derive(Clone, Debug, PartialEq)]
pub struct ValueRange {
    pub(super) array: Option<String>,
    pub(super) low: Option<Scalar>,
    pub(super) high: Option<Scalar>,
}

impl FromStr for ValueRange {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let malformed = || error!(InvalidArgument, "expected a range such as 260..310, 0.. or sst=260..310");
        let (array, ends) = text.rsplit_once('=').map_or((None, text), |(array, ends)| (Some(array), ends));
        let (low, high) = ends.split_once("..").ok_or_else(malformed)?;
        let end = |text: &str| match text.trim().parse() {
            _ if text.trim().is_empty() => Ok(None),
            Ok(Scalar::Float(value)) if value.is_nan() => Err(malformed()),
            Ok(number @ (Scalar::Int(_) | Scalar::Float(_))) => Ok(Some(number)),
            _ => Err(malformed()),
        };
        let range = Self { array: array.map(crate::store::tidy), low: end(low)?, high: end(high)? };
        match (range.low, range.high) {
            (None, None) => Err(malformed()),
            (Some(low), Some(high)) if low.compare(high).is_some_and(|order| order.is_gt()) => {
                bail!(InvalidArgument, "a range has its lower end first, as in {high}..{low}")
            }
            _ => Ok(range),
        }
    }
}
