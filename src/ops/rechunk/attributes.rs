//! Correcting the attributes that a cut or a concat outdates, or saying that they are left.

use itertools::Itertools;
use serde_json::json;

use super::concat::Inputs;
use crate::convention::{DOMAIN_ATTRIBUTE, Variable, ome};
use crate::engine::job::Job;
use crate::error::Result;
use crate::format::zarr::Node;
use crate::geometry::{Region, hull};
use crate::store::{is_within, join, tidy};

pub(super) fn after_cut(
    job: &Job<'_>,
    groups: &mut [Node],
    node: &mut Node,
    variable: &Variable,
    cut: &Region,
) -> Result<()> {
    if let Some(domain) = variable.recorded_domain()? {
        let within = domain.and_then(|domain| domain.intersection(cut)).map(|domain| domain.relative_to(&cut.start()));
        node.attributes.insert(DOMAIN_ATTRIBUTE.into(), json!(within));
    }
    warn_of_extents(job, node);
    for group in groups {
        let Some(level) = path_below(group, node) else { continue };
        warn_of_extents(job, group);
        if ome::axes_of(&group.attributes, level, variable.shape.len()).is_none() {
            continue;
        }
        if ome::has_several_levels(&group.attributes) {
            let image = &group.path;
            job.meter.warn(format!("each level of /{image} is cut at the same indices, so they may show different regions; --array cuts one"));
        }
        let is_moved = cut.start().iter().any(|&start| start > 0);
        if is_moved && !ome::translate(&mut group.attributes, level, &cut.start()) {
            job.meter.warn(format!(
                "the OME translation of {} cannot be corrected, since its scale is not given in numbers",
                node.path
            ));
        }
        if variable.axes_of("c").iter().any(|&axis| cut.shape()[axis] != variable.shape[axis]) {
            job.meter
                .warn(format!("the channels of /{} are cut, but any omero attribute still lists them all", group.path));
        }
    }
    Ok(())
}

/// `parts` are the inputs, each with the place of its first cell.
pub(super) fn after_concat(
    job: &Job<'_>,
    groups: &[Node],
    node: &mut Node,
    parts: &[(&Variable, Vec<u64>)],
) -> Result<()> {
    if node.attributes.contains_key(DOMAIN_ATTRIBUTE) {
        let mut written = None;
        for (part, offset) in parts {
            let domain = part.recorded_domain()?.unwrap_or_else(|| Some(Region::whole(&part.shape)));
            written = hull(written, domain.filter(|domain| !domain.is_empty()).map(|domain| domain.shifted(offset)));
        }
        node.attributes.insert(DOMAIN_ATTRIBUTE.into(), json!(written));
    }
    warn_of_extents(job, node);
    groups.iter().filter(|group| path_below(group, node).is_some()).for_each(|group| warn_of_extents(job, group));
    Ok(())
}

/// Says where the first input's OME attributes do not hold for all of a level that is joined along `axis`.
pub(super) fn warn_of_joined_image(inputs: &Inputs<'_>, groups: &[Node], node: &Node, axis: usize) -> Result<()> {
    for group in groups {
        let Some(level) = path_below(group, node) else { continue };
        let Some(axes) = ome::axes_of(&group.attributes, level, node.variable().shape.len()) else { continue };
        let (meter, image) = (&inputs.job.meter, &group.path);
        if axes[axis] == "c" {
            meter.warn(format!(
                "the channels of /{image} are joined, but any omero attribute lists only the first input's"
            ));
        }
        let scale = |groups: &[Node]| ome::scale_of(&groups.iter().find(|it| it.path == *image)?.attributes, level);
        if !inputs.hierarchies()?.iter().map(|input| scale(&input.groups)).all_equal() {
            meter.warn(format!("the inputs give /{image} different OME scales, and the output has the first one's"));
        }
    }
    Ok(())
}

/// Where only the arrays at or below `paths` are written, an OME group above them may list more than there is.
pub(super) fn after_choice(job: &Job<'_>, groups: &mut [Node], arrays: &[Variable], paths: &[String]) {
    let is_partial =
        |group: &&mut Node| !paths.is_empty() && !paths.iter().any(|path| is_within(&group.path, &tidy(path)));
    for Node { path, name, attributes, .. } in groups.iter_mut().filter(is_partial) {
        let is_written =
            |level: &str| arrays.binary_search_by_key(&&join(path, &tidy(level)), |array| &array.path).is_ok();
        if (attributes.contains_key("ome") || ome::is_ome_group(name, attributes))
            && !ome::retain_levels(attributes, is_written)
        {
            job.meter.warn(format!("the OME attributes of /{path} may list parts that were not chosen"));
        }
    }
}

fn path_below<'a>(group: &Node, node: &'a Node) -> Option<&'a str> {
    if group.path.is_empty() { Some(&node.path) } else { node.path.strip_prefix(&group.path)?.strip_prefix('/') }
}

/// Those of ACDD and CF that describe the extent of the data.
fn warn_of_extents(job: &Job<'_>, node: &Node) {
    let is_extent = |name: &&String| {
        let is_bound = ["_min", "_max", "_start", "_end", "_duration", "_bounds"].iter().any(|end| name.ends_with(end));
        *name == "actual_range" || is_bound && (name.starts_with("geospatial_") || name.starts_with("time_coverage_"))
    };
    let names = node.attributes.keys().filter(is_extent).join(", ");
    if !names.is_empty() {
        job.meter.warn(format!("/{} keeps the attributes {names}, which may no longer describe it", node.path));
    }
}
