//! Merging fragments into one array, oldest first.

use std::ffi::OsStr;
use std::str::FromStr;

use itertools::Itertools;
use serde::Serialize;

use super::rechunk::require_agreement;
use super::scan::stored_domain;
use super::{ArrayWritten, ChunkSpec, Plan, PlanOptions, Run, Scanner};
use crate::convention::DOMAIN_ATTRIBUTE;
use crate::element::{EmptyRule, Judge};
use crate::engine::job::{Hooks, Job};
use crate::engine::retile::{DEFAULT_MAX_MEM, Layer, Retile, ZarrOutput};
use crate::error::{Error, Result, bail, error};
use crate::format::Dataset;
use crate::format::zarr::{Target, ZarrArray};
use crate::geometry::{Region, hull};
use crate::setters::setters;
use crate::source::Source;
use crate::store::Location;
use std::sync::Arc;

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
        let (offset, bytes) = (argument.to_string_lossy().parse::<Self>()?.offset, argument.as_encoded_bytes());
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
    pub fn consolidate(
        &self,
        fragments: &[Fragment],
        output: impl Into<Location>,
        options: &ConsolidateOptions,
    ) -> Result<ConsolidateReport> {
        let job = Job::new(self, &options.hooks);
        let datasets: Vec<Dataset> =
            fragments.iter().map(|fragment| job.open(&fragment.location, &[])).try_collect()?;
        if let Some((_, Fragment { location, .. })) =
            datasets.iter().zip(fragments).find(|(it, _)| !it.format.is_zarr())
        {
            bail!(
                InvalidArgument,
                "{location} is a file, and a fragment is a Zarr array; `chunkscan rechunk` converts it"
            );
        }
        let only_array = |(dataset, Fragment { location, .. }): (&Dataset, &Fragment)| {
            if dataset.is_one_file && dataset.arrays.iter().any(|array| !array.path.is_empty()) {
                bail!(
                    InvalidArgument,
                    "{location} holds a group, and a fragment is one array; unzip it, or zip the array alone"
                );
            }
            dataset.only_array(location)
        };
        let arrays: Vec<_> = datasets.iter().zip(fragments).map(only_array).try_collect()?;
        let Some(first) = arrays.first() else { bail!(InvalidArgument, "there is no fragment to consolidate") };
        let mut layers = Vec::new();
        for (fragment, array) in fragments.iter().zip(&arrays) {
            let layer = require_agreement("fragments", &**first, &**array)
                .and_then(|()| layer(&job, fragment, array, options.empty));
            layers.push(layer.map_err(|error| error.during(&fragment.location))?);
        }
        let shape = output_shape(fragments, &layers, options)?;

        let chunks = options.chunks.clone().unwrap_or_else(|| ChunkSpec::shape(first.chunks.longest_edges()));
        chunks.require_match([&first.variable].into_iter())?;
        let plan = Plan::like(first, &shape, &PlanOptions { chunks, ..PlanOptions::default() })?;
        let template = datasets[0].format.as_zarr()?.array(&first.variable.path)?;
        let format = template.node.format;
        let mut node = Target {
            shape: &shape,
            chunks: &plan.chunk_shape,
            shards: None,
            format,
            fill: None,
            compressor: None,
            checksum: false,
        }
        .node(&template)?;
        node.path.clear();
        let target = ZarrArray::open(&template.store, &node)?;
        let output = output.into();
        let mut retile = Retile::to_zarr(layers, &target, &output, false, options.max_mem);
        let calls_fill_valid = |judge: &Judge| judge.is_valid(judge.background());
        let automatic = first.masking().judge(EmptyRule::Auto)?;
        let mut judges = retile.layers.iter().flat_map(|layer| &layer.only_valid);
        retile.keeps_missing = judges.any(|judge| calls_fill_valid(judge) || calls_fill_valid(&automatic));
        retile.check()?;
        if calls_fill_valid(&automatic) && leave_a_gap(&retile.layers, &shape) {
            let fill = first.show(first.background());
            job.meter.warn(format!(
                "the writes leave a gap, where the fill value {fill} reads as data, since it is no marker"
            ));
        }
        let inputs: Vec<_> = fragments.iter().map(|fragment| &fragment.location).collect();
        let output = ZarrOutput::begin(&job, &output, &inputs, options.overwrite)?;

        let mut written = None;
        for (layer, fragment) in retile.layers.iter_mut().zip(fragments) {
            written = hull(
                written,
                narrow(&job, layer, retile.keeps_missing).map_err(|error| error.during(&fragment.location))?,
            );
        }
        let stored = output.write(&job, &retile, &node, false)?;
        node.attributes.insert(DOMAIN_ATTRIBUTE.into(), serde_json::json!(written));
        datasets.iter().try_for_each(|dataset| job.require_unchanged(dataset))?;
        output.publish(&job, vec![node], &[])?;
        Ok(ConsolidateReport {
            array: ArrayWritten { path: String::new(), plan, stored },
            non_empty_domain: written,
            run: job.finish(),
        })
    }
}

fn layer(job: &Job<'_>, fragment: &Fragment, array: &Arc<dyn Source>, rule: EmptyRule) -> Result<Layer> {
    let recorded = array.variable.recorded_domain()?;
    let Some(offset) = fragment.offset.clone() else {
        let mut masking = array.masking();
        // What the attributes mask was never written, so under `fill` too it must not overwrite.
        let judge = if rule == EmptyRule::Fill {
            masking.masked.push(array.background());
            masking.judge(EmptyRule::Cf)?
        } else {
            job.judge(&masking, rule)?
        };
        return Ok(Layer { only_valid: Some(judge), ..Layer::whole(array) });
    };
    if offset.len() != array.shape().len() {
        bail!(InvalidArgument, "the offset has rank {}, but the array has rank {}", offset.len(), array.shape().len());
    }
    offset.iter().try_for_each(|&position| crate::limits::CELLS.check(position).map(drop))?;
    let written =
        recorded.map_or_else(|| Region::whole(array.shape()), |domain| domain.unwrap_or_else(|| nothing(array)));
    Ok(Layer { offset: written.shifted(&offset).start(), ..Layer::new(array, written) })
}

fn leave_a_gap(layers: &[Layer], shape: &[u64]) -> bool {
    let mut open = vec![(Region::whole(shape), layers.iter().map(Layer::window).collect_vec())];
    while let Some((part, windows)) = open.pop() {
        // Cutting at the middle one halves the windows that each side must look at.
        let Some(middle) = windows.get(windows.len() / 2) else { return true };
        for side in part.without(middle) {
            let inside = windows.iter().filter_map(|window| window.intersection(&side)).collect();
            open.push((side, inside));
        }
    }
    false
}

fn nothing(array: &Arc<dyn Source>) -> Region {
    Region::new(array.shape().iter().map(|_| 0..0))
}

fn output_shape(fragments: &[Fragment], layers: &[Layer], options: &ConsolidateOptions) -> Result<Vec<u64>> {
    let sparse: Vec<_> =
        layers.iter().filter(|layer| layer.only_valid.is_some()).map(|layer| layer.array.shape()).unique().collect();
    let placed = |(fragment, layer): (&Fragment, &Layer)| {
        Some(Region::whole(layer.array.shape()).shifted(fragment.offset.as_ref()?))
    };
    let reach = fragments.iter().zip(layers).map(placed).fold(None, hull);
    let shape = match (&options.shape, &sparse[..]) {
        (Some(shape), _) => shape.clone(),
        (None, [shape]) => shape.to_vec(),
        (None, []) => reach.iter().flat_map(Region::ranges).map(|range| range.end).collect(),
        (None, shapes) => {
            let error = error!(Refused, "the sparse copies disagree on the shape, {shapes:?}");
            return Err(error.suggest("shape", Some("..."), "gives the output's"));
        }
    };
    for (fragment, window) in fragments.iter().zip(layers.iter().map(Layer::window)) {
        if window.ranges().len() != shape.len() {
            bail!(
                InvalidArgument,
                "the shape has rank {}, but the fragments have rank {}",
                shape.len(),
                window.ranges().len()
            );
        }
        if !window.is_empty() && !Region::whole(&shape).contains(&window) {
            bail!(InvalidArgument, "{} covers {window}, which is outside the shape {shape:?}", fragment.location);
        }
    }
    Ok(shape)
}

/// Returns the box that a layer has written, after cutting a sparse copy down to the cells that can count.
fn narrow(job: &Job<'_>, layer: &mut Layer, keeps_missing: bool) -> Result<Option<Region>> {
    let array = &layer.array.clone();
    let Some(judge) = &layer.only_valid else {
        return Ok(Some(layer.window()).filter(|window| !window.is_empty()));
    };
    let domain = stored_domain(job, array, judge)?;
    if !keeps_missing {
        layer.cut = domain.clone().unwrap_or_else(|| nothing(array));
        layer.offset = layer.cut.start();
    }
    Ok(hull(domain, array.variable.recorded_domain()?.flatten()))
}
