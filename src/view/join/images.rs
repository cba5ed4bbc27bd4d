//! The OME attributes of an image whose levels are joined.

use itertools::Itertools;
use serde_json::{Map, Value};

use super::Inputs;
use super::layout::Layout;
use crate::convention::{Group, Variable, ome};
use crate::error::Result;

/// Gives the joined channels their own inputs' entries in `omero`, and says if the inputs differ in their scales.
pub(super) fn correct(
    inputs: &Inputs<'_>,
    groups: &mut [Group],
    variable: &Variable,
    axis: usize,
    layout: &Layout,
) -> Result<()> {
    let rank = variable.shape.len();
    for group in groups {
        let Some(level) = group.path_to(&variable.path) else { continue };
        if ome::axes_of(&group.attributes, level, rank).is_none() {
            continue;
        }
        let image = &group.path;
        let mut of_inputs = inputs.each(0, |position| {
            let own = inputs.datasets[position].format.groups()?.into_iter().find(|group| group.path == *image);
            Ok(own.map(|own| own.attributes).unwrap_or_default())
        })?;
        if !of_inputs.iter().map(|attributes| ome::scale_of(attributes, level)).all_equal() {
            let warning = format!("the inputs give /{image} different OME scales, and the output has the first one's");
            inputs.job.meter.warn(warning);
        }
        if ome::channel_axis(&group.attributes, level, rank) == Some(axis)
            && let Some(channels) = ome::channels_mut(&mut group.attributes)
        {
            *channels = joined_channels(&mut of_inputs, layout);
        }
    }
    Ok(())
}

/// A channel that its input does not describe gets an empty entry.
fn joined_channels(of_inputs: &mut [Map<String, Value>], layout: &Layout) -> Vec<Value> {
    let mut joined = Vec::new();
    for run in &layout.runs {
        let own = ome::channels_mut(&mut of_inputs[run.origin]).map_or(&[][..], |channels| channels);
        joined.resize(run.to as usize, Map::new().into());
        joined.extend(run.from.clone().map(|index| own.get(index as usize).cloned().unwrap_or(Map::new().into())));
    }
    joined
}
