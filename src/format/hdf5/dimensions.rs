//! netCDF's dimensions, from HDF5's dimension scales.

use std::collections::HashMap;

use super::dataset::Member;
use crate::store::split;

pub(super) struct Axes {
    pub names: Option<Vec<Option<String>>>,
    /// An unlimited dimension is as long as the longest variable along it.
    pub shape: Vec<u64>,
}

/// The axes of each member.
pub(super) fn resolve(members: &[Member]) -> Vec<Axes> {
    let (mut by_address, mut by_id) = (HashMap::<u64, &Member>::new(), HashMap::<u64, &Member>::new());
    // A scale goes by its own name, and only failing that by the name of a soft link to it.
    let all_scales = members.iter().filter(|member| member.attributes.is_scale);
    for scale in itertools::Itertools::sorted_by_key(all_scales, |scale| scale.is_alias) {
        by_address.entry(scale.address).or_insert(scale);
        if let Some(id) = scale.attributes.dimension_id {
            by_id.entry(id).or_insert(scale);
        }
    }
    let scales_of = |member: &Member| {
        let attributes = &member.attributes;
        let scale_on = |axis: usize| match (attributes.is_scale, axis) {
            (true, 0) => by_address.get(&member.address).copied(),
            (true, _) => by_id.get(&(*attributes.axis_ids.get(axis)?)?).copied(),
            (false, _) => by_address.get(&(*attributes.scales.get(axis)?)?).copied(),
        };
        (0..member.extent.len()).map(scale_on).collect::<Vec<_>>()
    };
    let scales: Vec<Vec<Option<&Member>>> = members.iter().map(scales_of).collect();

    let mut longest = HashMap::<u64, u64>::new();
    for (member, scales) in members.iter().zip(&scales).filter(|(member, _)| !member.attributes.is_bare_dimension) {
        for (scale, &length) in scales.iter().zip(&member.extent) {
            if let Some(scale) = scale.filter(|scale| scale.is_unlimited(0)) {
                let most = longest.entry(scale.address).or_default();
                *most = length.max(*most);
            }
        }
    }

    let mut axes = Vec::new();
    for (member, scales) in members.iter().zip(&scales) {
        let names: Vec<_> = scales.iter().map(|scale| scale.map(|scale| split(&scale.path).1.to_owned())).collect();
        let length = |axis: usize| {
            let shared =
                if member.is_unlimited(axis) { scales[axis].and_then(|it| longest.get(&it.address)) } else { None };
            shared.copied().unwrap_or(member.extent[axis])
        };
        let shape = (0..scales.len()).map(length).collect();
        axes.push(Axes { names: names.iter().any(Option::is_some).then_some(names), shape });
    }
    axes
}
