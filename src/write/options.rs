//! What a rechunk or a concat is asked for, and what it reports.

use std::str::FromStr;

use serde::Serialize;

use super::{ChunkSpec, Plan, PlanOptions};
use crate::element::Scalar;
use crate::engine::retile::DEFAULT_MAX_MEM;
use crate::engine::{Hooks, Run, Selection, Skipped};
use crate::error::{Error, Result, error};
use crate::format::{Compressor, ZarrFormat};
use crate::setters::setters;
use crate::view::JoinOptions;

/// A new fill value for a rechunked array.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum NewFill {
    /// This number. The rechunk must be of one array.
    Value(Scalar),
    /// Each array's own CF marker, where it has one.
    Masked,
}

impl FromStr for NewFill {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "masked" => Ok(Self::Masked),
            number => {
                number.parse().map(Self::Value).map_err(|_| error!(InvalidArgument, "expected a number or masked"))
            }
        }
    }
}

/// How to rechunk, or to write the output of a concat.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RechunkOptions {
    /// The new chunks and shards. The output has shards only if this asks for them.
    pub plan: PlanOptions,
    /// The paths of the arrays or groups to write, which bring their coordinates along. With none, all are written.
    pub arrays: Vec<String>,
    /// The part of each array to write, as xarray's `isel` would cut it.
    pub selection: Selection,
    /// Replaces all codecs of every numeric array, filters included.
    pub compressor: Option<Compressor>,
    /// Adds a crc32c to every chunk of a numeric array, for v3 output.
    pub checksum: bool,
    /// Reads the output back and compares it with the cells that it was made from, before it is published.
    pub verify: bool,
    /// Writes each coordinate as one chunk.
    pub whole_coordinates: bool,
    /// Bounds the buffers of all threads together, in bytes. The default is 1 GiB.
    pub max_mem: u64,
    /// The format of the output, where it is not the source's. Only v2 to v3 is possible.
    pub zarr_format: Option<ZarrFormat>,
    /// A new fill value, for v3 output. Cells that were absent are then written out, so that they read the same.
    pub fill_value: Option<NewFill>,
    /// Stores every chunk, also those of nothing but the fill value.
    pub keep_empty: bool,
    /// Replaces a Zarr store at the output, once the new one is complete.
    pub overwrite: bool,
    /// Checks everything and reports the plan, but writes nothing.
    pub dry_run: bool,
    /// Keeps what is finished if the run is interrupted or killed, and goes on from what such a run has kept.
    pub resume: bool,
    /// How several inputs become one dataset, and what is unpacked or dropped.
    pub join: JoinOptions,
    /// Progress and cancellation.
    pub hooks: Hooks,
}

impl RechunkOptions {
    /// Whether a copy of an array's objects would do all that is asked.
    pub(crate) fn changes_no_object(&self) -> bool {
        let recodes = self.compressor.is_some() || self.checksum || self.fill_value.is_some();
        self.plan.asks_nothing() && !recodes && !self.keep_empty && !self.verify
    }

    /// The default options for these chunks.
    pub fn new(chunks: ChunkSpec) -> Self {
        Self {
            plan: PlanOptions::default().chunks(chunks),
            arrays: Vec::new(),
            selection: Selection::default(),
            compressor: None,
            checksum: false,
            verify: false,
            whole_coordinates: false,
            max_mem: DEFAULT_MAX_MEM,
            zarr_format: None,
            fill_value: None,
            keep_empty: false,
            overwrite: false,
            dry_run: false,
            resume: false,
            join: JoinOptions::default(),
            hooks: Hooks::default(),
        }
    }
}

setters!(RechunkOptions {
    plan: (PlanOptions),
    arrays: each(impl IntoIterator<Item = impl Into<String>>),
    selection: (Selection),
    compressor: some(Compressor),
    checksum: (bool),
    verify: (bool),
    whole_coordinates: (bool),
    max_mem: (u64),
    zarr_format: some(ZarrFormat),
    fill_value: some(NewFill),
    keep_empty: (bool),
    overwrite: (bool),
    dry_run: (bool),
    resume: (bool),
    join: (JoinOptions),
    hooks: (Hooks),
});

/// An array that was written in new chunks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ArrayWritten {
    /// Its path in the output.
    pub path: String,
    /// Its shapes and counts.
    #[serde(flatten)]
    pub plan: Plan,
    /// The chunks that were stored. The others hold nothing but the fill value.
    pub stored: u64,
}

/// The result of a rechunk or a concat. It serialises to the JSON of `chunkscan rechunk --json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RechunkReport {
    /// The arrays that were written in new chunks.
    pub arrays: Vec<ArrayWritten>,
    /// The arrays that kept their chunks and codecs.
    pub copied: Vec<Skipped>,
    /// Whether this is only the plan, so that no chunk is stored.
    pub dry_run: bool,
    /// The backend, the warnings and the cost.
    #[serde(flatten)]
    pub run: Run,
}
