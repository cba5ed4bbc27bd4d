//! Merging fragments into one array, oldest first.

use std::ffi::OsStr;
use std::str::FromStr;

use itertools::Itertools;
use serde::Serialize;

use super::scan::stored_domain;
use super::{Run, Scanner};
use crate::element::EmptyRule;
use crate::engine::job::{Hooks, Job};
use crate::engine::retile::DEFAULT_MAX_MEM;
use crate::error::{Error, Result, error};
use crate::geometry::{Region, hull};
use crate::setters::setters;
use crate::source::Part;
use crate::store::Location;
use crate::view::Overlay;
use crate::write::{ArrayWritten, ChunkSpec, RechunkOptions, WritePlan};

/// One Zarr array to merge. It parses from `PATH` (sparse) or `PATH@i,j,...` (dense).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fragment {
    /// Where it is.
    pub location: Location,
    /// Where a dense write starts in the output. A sparse copy has none.
    pub offset: Option<Vec<u64>>,
}

impl Fragment {
    /// A write at `offset`. All its cells overwrite older ones, NaN too. If it records a `non_empty_domain`, only that box was written.
    pub fn dense(location: impl Into<Location>, offset: impl IntoIterator<Item = u64>) -> Self {
        Self { location: location.into(), offset: Some(offset.into_iter().collect()) }
    }

    /// A copy of the whole array, as separate workers leave. Only its valid cells overwrite older ones.
    pub fn sparse(location: impl Into<Location>) -> Self {
        Self { location: location.into(), offset: None }
    }
}

impl FromStr for Fragment {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_offset = |offset: &str| offset.chars().all(|letter| letter.is_ascii_digit() || ",- ".contains(letter));
        let Some((path, offset)) = text.rsplit_once('@').filter(|(_, offset)| is_offset(offset)) else {
            return Ok(Self::sparse(text));
        };
        if offset.is_empty() {
            return Ok(Self::dense(path, []));
        }
        let positions = offset.split(',').map(|position| position.trim().parse::<u64>());
        let positions: Vec<_> = positions
            .try_collect()
            .map_err(|_| error!(InvalidArgument, "the offset {offset:?} is not a list of positions from zero up"))?;
        Ok(Self::dense(path, positions))
    }
}

impl Fragment {
    /// Parses an argument whose path need not be text.
    pub(crate) fn from_argument(argument: &OsStr) -> Result<Self> {
        let offset = argument.to_string_lossy().parse::<Self>()?.offset;
        let bytes = argument.as_encoded_bytes();
        let end = match (&offset, bytes.iter().rposition(|&byte| byte == b'@')) {
            (Some(_), Some(end)) => end,
            _ => bytes.len(),
        };
        // SAFETY: the bytes come from an `OsStr`, and are cut before an ASCII character or not at all.
        Ok(Self { location: unsafe { OsStr::from_encoded_bytes_unchecked(&bytes[..end]) }.into(), offset })
    }
}

/// How to consolidate.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConsolidateOptions {
    /// The shape of the output. Without one it is that of the sparse copies, or else the least that fits.
    pub shape: Option<Vec<u64>>,
    /// The chunks of the output. Without any they are the first fragment's.
    pub chunks: Option<ChunkSpec>,
    /// What counts as unwritten in a sparse copy.
    pub empty: EmptyRule,
    /// Bounds the buffers of all threads together, in bytes. The default is 1 GiB.
    pub max_mem: u64,
    /// Replaces a Zarr store at the output, once the new one is complete.
    pub overwrite: bool,
    /// Progress and cancellation.
    pub hooks: Hooks,
}

impl Default for ConsolidateOptions {
    fn default() -> Self {
        Self {
            shape: None,
            chunks: None,
            empty: EmptyRule::Auto,
            max_mem: DEFAULT_MAX_MEM,
            overwrite: false,
            hooks: Hooks::default(),
        }
    }
}

setters!(ConsolidateOptions {
    shape: some(impl Into<Vec<u64>>),
    chunks: some(ChunkSpec),
    empty: (EmptyRule),
    max_mem: (u64),
    overwrite: (bool),
    hooks: (Hooks),
});

/// The result of a consolidation. It serialises to the JSON of `chunkscan consolidate --json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ConsolidateReport {
    /// The merged array.
    #[serde(flatten)]
    pub array: ArrayWritten,
    /// The hull of what was written, as the output's attribute of this name records it.
    pub non_empty_domain: Option<Region>,
    /// The backend, the warnings and the cost.
    #[serde(flatten)]
    pub run: Run,
}

impl Scanner {
    /// Merges arrays into one, oldest first. This is TileDB's consolidation, not `zarr.consolidate_metadata`.
    ///
    /// The type, fill value, codecs and attributes are the first fragment's. The fragments are never changed.
    ///
    /// # Errors
    /// If the fragments disagree on what their cells mean, one lies outside the shape, a fill value that may be unwritten would replace data,
    /// the output is refused, or a chunk cannot be read. A local output then does not appear, and an old one stays whole.
    #[tracing::instrument(skip_all)]
    pub fn consolidate(
        &self,
        fragments: &[Fragment],
        output: impl Into<Location>,
        options: &ConsolidateOptions,
    ) -> Result<ConsolidateReport> {
        let job = Job::new(self, &options.hooks).within(options.max_mem);
        let placed = fragments.iter().map(|fragment| (&fragment.location, fragment.offset.as_deref())).collect_vec();
        let mut overlay = Overlay::open(&job, &placed, options.shape.as_deref(), options.empty)?;
        let output = output.into();
        let chunks = options.chunks.clone().unwrap_or_else(ChunkSpec::keep);
        let writing = RechunkOptions::new(chunks).max_mem(options.max_mem).overwrite(options.overwrite);

        // Whatever would be refused is refused before the sparse copies are searched for their data.
        let trial = WritePlan::new(&job, &overlay.dataset(&job, None)?, &output, &writing)?;
        let inputs = fragments.iter().map(|fragment| fragment.location.clone()).collect_vec();
        let store = trial.begin(&job, &output, &inputs)?;
        let keeps_missing = trial.rewrites[0].retile.keeps_missing();
        let mut written = None;
        for (part, location) in overlay.parts.iter_mut().zip(&inputs) {
            written = hull(written, narrow(&job, part, keeps_missing).map_err(|error| error.during(location))?);
        }

        let dataset = overlay.dataset(&job, written.as_ref())?;
        let plan = WritePlan::new(&job, &dataset, &output, &writing)?;
        let array = plan.execute(&job, &store.output)?.remove(0);
        plan.publish(&job, &dataset, store)?;
        Ok(ConsolidateReport { array, non_empty_domain: written, run: job.finish() })
    }
}

/// Returns the box that a fragment has written, after cutting a sparse copy down to the cells that can count.
fn narrow(job: &Job<'_>, part: &mut Part, keeps_missing: bool) -> Result<Option<Region>> {
    let Some(judge) = &part.only_valid else {
        return Ok(Some(part.window()).filter(|window| !window.is_empty()));
    };
    let domain = stored_domain(job, &part.array, judge)?;
    if !keeps_missing {
        part.cut = domain.clone().unwrap_or_else(|| Region::whole(&vec![0; part.offset.len()]));
        part.offset = part.cut.start();
    }
    Ok(hull(domain, part.array.variable.recorded_domain()?.flatten()))
}
