//! Arrays laid over one another, oldest first.

use std::sync::Arc;

use itertools::Itertools;
use serde_json::json;

use super::changes::{Cells, Changes};
use crate::convention::DOMAIN_ATTRIBUTE;
use crate::element::{EmptyRule, Judge};
use crate::engine::job::Job;
use crate::error::{Result, bail, error};
use crate::format::Dataset;
use crate::geometry::{Region, hull};
use crate::limits;
use crate::source::{Part, Source, agreement};
use crate::store::Location;

/// Fragments that are open and agree. One with an offset is a dense write, and any other a sparse copy.
pub(crate) struct Overlay {
    datasets: Vec<Arc<Dataset>>,
    pub parts: Vec<Part>,
    shape: Vec<u64>,
}

impl Overlay {
    /// `empty` says what counts as unwritten in a sparse copy. Without a `shape`, the fragments give it.
    pub fn open(
        job: &Job<'_>,
        fragments: &[(&Location, Option<&[u64]>)],
        shape: Option<&[u64]>,
        empty: EmptyRule,
    ) -> Result<Self> {
        let datasets: Vec<Dataset> = fragments.iter().map(|(location, _)| job.open(location, &[])).try_collect()?;
        let arrays: Vec<_> = datasets.iter().map(only_array).try_collect()?;
        let Some(first) = arrays.first() else { bail!(InvalidArgument, "there is no fragment to consolidate") };
        let mut parts = Vec::new();
        let mut reach = None;
        for (&(location, offset), array) in fragments.iter().zip(&arrays) {
            let named = |error: crate::Error| error.during(location);
            agreement::require("fragments", agreement::for_overlaying([first, array])).map_err(named)?;
            let part = offset.map_or_else(|| sparse(job, array, empty), |offset| dense(array, offset));
            parts.push(part.map_err(named)?);
            reach = hull(reach, offset.map(|offset| Region::whole(array.shape()).shifted(offset)));
        }
        let shape = shape.map_or_else(|| least_shape(&parts, reach), |shape| Ok(shape.to_vec()))?;
        for (dataset, part) in datasets.iter().zip(&parts) {
            require_within(&part.window(), &shape, &dataset.shown)?;
        }
        warn_of_a_gap(job, &parts, &shape)?;
        Ok(Self { datasets: datasets.into_iter().map(Arc::new).collect(), parts, shape })
    }

    /// One array, with the first fragment's metadata, and with `written` as its `non_empty_domain`.
    pub fn dataset(&self, job: &Job<'_>, written: Option<&Region>) -> Result<Dataset> {
        let mut changes = Changes::to(&self.datasets[0])?;
        let array = &mut changes.arrays[0];
        array.shape = self.shape.clone();
        array.attributes.insert(DOMAIN_ATTRIBUTE.into(), json!(written));
        changes.cells.insert(array.path.clone(), Cells::Numbers(self.parts.as_slice().into()));
        Ok(changes.over(job, self.datasets.clone()))
    }
}

fn only_array(dataset: &Dataset) -> Result<Arc<dyn Source>> {
    let location = &dataset.shown;
    if !dataset.can_copy_objects() {
        bail!(InvalidArgument, "{location} is a file, and a fragment is a Zarr array; `chunkscan rechunk` converts it");
    }
    if dataset.is_one_file() && dataset.arrays.iter().any(|array| !array.path.is_empty()) {
        bail!(
            InvalidArgument,
            "{location} holds a group, and a fragment is one array; unzip it, or zip the array alone"
        );
    }
    dataset.only_array()
}

fn sparse(job: &Job<'_>, array: &Arc<dyn Source>, rule: EmptyRule) -> Result<Part> {
    // A malformed record is refused before anything is read.
    array.variable.recorded_domain()?;
    let mut masking = array.masking();
    // What the attributes mask was never written, so under `fill` too it must not overwrite.
    let judge = if rule == EmptyRule::Fill {
        masking.masked.push(array.absent_value());
        masking.judge(EmptyRule::Cf)?
    } else {
        job.judge(&masking, rule)?
    };
    Ok(Part { only_valid: Some(judge), ..Part::whole(array) })
}

fn dense(array: &Arc<dyn Source>, offset: &[u64]) -> Result<Part> {
    let rank = array.shape().len();
    let written = match array.variable.recorded_domain()? {
        None => Region::whole(array.shape()),
        Some(domain) => domain.unwrap_or_else(|| Region::whole(&vec![0; rank])),
    };
    if offset.len() != rank {
        bail!(InvalidArgument, "the offset has rank {}, but the array has rank {rank}", offset.len());
    }
    for &position in offset {
        limits::CELLS.check(position)?;
    }
    let start = written.shifted(offset).start();
    Ok(Part::new(array, written).at(start))
}

/// That of the sparse copies, or else the least that holds `reach`, the hull of the dense writes.
fn least_shape(parts: &[Part], reach: Option<Region>) -> Result<Vec<u64>> {
    let sparse = parts.iter().filter(|part| part.only_valid.is_some());
    match &sparse.map(|part| part.array.shape()).unique().collect_vec()[..] {
        [] => Ok(reach.iter().flat_map(Region::ranges).map(|range| range.end).collect()),
        [shape] => Ok(shape.to_vec()),
        shapes => {
            let error = error!(Refused, "the sparse copies disagree on the shape, {shapes:?}");
            Err(error.suggest("shape", Some("..."), "gives the output's"))
        }
    }
}

fn require_within(window: &Region, shape: &[u64], fragment: &str) -> Result<()> {
    let rank = window.ranges().len();
    if rank != shape.len() {
        bail!(InvalidArgument, "the shape has rank {}, but the fragments have rank {rank}", shape.len());
    }
    if !window.is_empty() && !Region::whole(shape).contains(window) {
        bail!(InvalidArgument, "{fragment} covers {window}, which is outside the shape {shape:?}");
    }
    Ok(())
}

fn warn_of_a_gap(job: &Job<'_>, parts: &[Part], shape: &[u64]) -> Result<()> {
    let first = &parts[0].array;
    let automatic: Judge = first.masking().judge(EmptyRule::Auto)?;
    if automatic.is_valid(first.absent_value()) && leave_a_gap(parts, shape) {
        let fill = first.show(first.absent_value());
        job.meter
            .warn(format!("the writes leave a gap, where the fill value {fill} reads as data, since it is no marker"));
    }
    Ok(())
}

fn leave_a_gap(parts: &[Part], shape: &[u64]) -> bool {
    let mut open = vec![(Region::whole(shape), parts.iter().map(Part::window).collect_vec())];
    while let Some((region, windows)) = open.pop() {
        // Cutting at the middle one halves the windows that each side must look at.
        let Some(middle) = windows.get(windows.len() / 2) else { return true };
        for side in region.without(middle) {
            let inside = windows.iter().filter_map(|window| window.intersection(&side)).collect();
            open.push((side, inside));
        }
    }
    false
}
