//! What a scan can be asked.

use super::report::ChunkSet;
use super::statistics::{HistogramSpec, check_levels};
use crate::element::{Depth, EmptyRule, Scalar};
use crate::engine::Selection;
use crate::engine::job::Hooks;
use crate::error::Result;
use crate::setters::setters;
use crate::view::{JoinOptions, Request};

/// What a scan looks for, and how.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ScanOptions {
    /// The paths of the arrays or groups to scan. With none, the whole store is.
    pub arrays: Vec<String>,
    /// The part of each array to scan. Indices in the report stay the array's own.
    pub selection: Selection,
    /// A dimension, by name or number, along which each array that has it gets a [`Profile`](super::Profile).
    pub by: Option<String>,
    /// What counts as missing.
    pub empty: EmptyRule,
    /// How much to find out.
    pub depth: Depth,
    /// Also finds the exact mean and standard deviation of the finite valid cells. Implies [`Depth::Stats`].
    pub mean: bool,
    /// Also counts them in equal bins. Implies [`Depth::Stats`].
    pub histogram: Option<HistogramSpec>,
    /// Also finds their exact quantiles at these levels, each from 0 to 1. Implies [`Depth::Stats`].
    pub quantiles: Vec<f64>,
    /// Decodes every stored chunk in full and sends it through the backend, which also checks all of its bytes.
    pub no_shortcuts: bool,
    /// The chunks to include as `listed` when the report is serialised. [`super::ArrayReport::indices`] has them all anyway.
    pub list: Option<ChunkSet>,
    /// The fill value of an array in memory or on the device. A Zarr array has its own.
    pub fill_value: Option<Scalar>,
    /// How a pattern or a list becomes one dataset, and what is unpacked or dropped.
    pub join: JoinOptions,
    /// Progress and cancellation.
    pub hooks: Hooks,
}

setters!(ScanOptions {
    arrays: each(impl IntoIterator<Item = impl Into<String>>),
    selection: (Selection),
    by: some(impl Into<String>),
    empty: (EmptyRule),
    depth: (Depth),
    mean: (bool),
    histogram: some(HistogramSpec),
    quantiles: each(impl IntoIterator<Item = f64>),
    no_shortcuts: (bool),
    list: some(ChunkSet),
    fill_value: some(impl Into<Scalar>),
    join: (JoinOptions),
    hooks: (Hooks),
});

impl ScanOptions {
    /// The default options at this depth.
    pub fn with_depth(depth: Depth) -> Self {
        Self { depth, ..Self::default() }
    }

    /// With what the statistics imply.
    pub(super) fn full_depth(&self) -> Depth {
        if self.mean || self.histogram.is_some() || !self.quantiles.is_empty() { Depth::Stats } else { self.depth }
    }

    pub(super) fn request(&self) -> Request<'_> {
        Request { arrays: &self.arrays, options: &self.join }
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.join.check()?;
        self.histogram.map(HistogramSpec::check).transpose()?;
        check_levels(&self.quantiles)
    }
}
