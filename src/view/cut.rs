//! A dataset with each array cut to a selection.

use std::sync::Arc;

use serde_json::json;

use super::changes::{Cells, Changes};
use super::seam::across_the_seam;
use super::text::{PartedText, TextPart};
use super::{attributes, pyramid};
use crate::convention::{DOMAIN_ATTRIBUTE, Group, Variable, ome};
use crate::engine::Selection;
use crate::engine::coordinates::Coordinates;
use crate::engine::job::Job;
use crate::error::Result;
use crate::format::Dataset;
use crate::geometry::{ChunkGrid, Region};
use crate::source::Part;
use crate::source::text::TextDescription;

/// As xarray's `isel` would cut it, and with the attributes corrected that speak of its extent.
pub(crate) fn cut(job: &Job<'_>, dataset: Dataset, selection: &Selection) -> Result<Dataset> {
    let (dataset, selection) = across_the_seam(job, dataset, selection)?;
    if selection.is_all() {
        return Ok(dataset);
    }
    let coordinates = Coordinates::new(job, &dataset);
    let mut changes = Changes::to(&dataset)?;
    let mut regions = selection.regions(&coordinates)?;
    pyramid::align(&dataset, &changes.groups, &mut regions)?;
    for variable in &mut changes.arrays {
        let path = variable.path.clone();
        let in_array = |error: crate::Error| error.in_array(&path);
        let region = regions.of(variable).map_err(in_array)?;
        if region != Region::whole(&variable.shape) {
            changes.cells.insert(path.clone(), cells_within(&dataset, variable, &region).map_err(in_array)?);
            correct_images(job, &mut changes.groups, variable, &region);
            attributes::warn_of_extents(job, variable, &changes.groups);
            describe_cut(variable, &region).map_err(in_array)?;
        }
    }
    let extent_of = |array: &Variable| regions.of(array).unwrap_or_else(|_| Region::whole(&array.shape));
    attributes::correct_georeference(job, &coordinates, &mut changes, extent_of)?;
    drop(coordinates);
    Ok(changes.over(job, [dataset]))
}

pub(super) fn cells_within(dataset: &Dataset, variable: &Variable, region: &Region) -> Result<Cells> {
    if !variable.is_numeric() {
        let text = dataset.format.text(variable)?;
        let pieces = ChunkGrid::regular(&region.shape(), &text.description().pieces.longest_edges())?;
        let description = TextDescription { pieces, ..text.description().clone() };
        let part = TextPart { text, start: region.start(), window: Region::whole(&region.shape()) };
        return Ok(Cells::Text(Arc::new(PartedText::new(description, vec![part]))));
    }
    let parts = dataset.format.parts(variable)?;
    let mut within: Vec<Part> = parts.iter().filter_map(|part| part.within(region)).collect();
    if within.is_empty() {
        // Another axis has no cell, but a part still says what the cells would be.
        within.push(Part::new(&parts[0].array, Region::whole(&region.shape())));
    }
    Ok(Cells::Numbers(within.into()))
}

pub(super) fn describe_cut(variable: &mut Variable, region: &Region) -> Result<()> {
    if let Some(domain) = variable.recorded_domain()? {
        let within = domain.and_then(|domain| domain.intersection(region));
        variable.attributes.insert(DOMAIN_ATTRIBUTE.into(), json!(within.map(|it| it.relative_to(&region.start()))));
    }
    variable.shape = region.shape();
    Ok(())
}

/// Keeps a level of an OME image in its place in space, and each channel with its name.
fn correct_images(job: &Job<'_>, groups: &mut [Group], variable: &Variable, region: &Region) {
    for group in groups {
        let Some(level) = group.path_to(&variable.path) else { continue };
        if ome::axes_of(&group.attributes, level, variable.shape.len()).is_none() {
            continue;
        }
        if !ome::translate(&mut group.attributes, level, &region.start()) {
            job.meter.warn(format!(
                "the OME translation of {} cannot be corrected, since its scale is not given in numbers",
                variable.path
            ));
        }
        let Some(axis) = ome::channel_axis(&group.attributes, level, variable.shape.len()) else { continue };
        // Where it has another length, an earlier level has cut it.
        let is_whole = |channels: &&mut Vec<_>| channels.len() as u64 == variable.shape[axis];
        if let Some(channels) = ome::channels_mut(&mut group.attributes).filter(is_whole) {
            let kept = &region.ranges()[axis];
            *channels = channels[kept.start as usize..kept.end as usize].to_vec();
        }
    }
}
