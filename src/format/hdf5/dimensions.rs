//! netCDF's dimensions, from HDF5's dimension scales.

use std::collections::HashMap;

use itertools::Itertools;

use super::dataset::Member;
use crate::store::{is_within, split};

pub(super) struct Axes {
    pub names: Option<Vec<Option<String>>>,
    /// Where each one's scale is.
    pub paths: Vec<Option<String>>,
    /// An unlimited dimension is as long as the longest variable along it.
    pub shape: Vec<u64>,
}

struct Scales<'a> {
    by_address: HashMap<u64, &'a Member>,
    /// Groups that were copied from several files may repeat netCDF's numbers.
    by_id: HashMap<u64, Vec<&'a Member>>,
}

impl<'a> Scales<'a> {
    fn among(members: &'a [Member]) -> Self {
        let mut scales = Self { by_address: HashMap::new(), by_id: HashMap::new() };
        // A scale goes by its own name, and only failing that by the name of a soft link to it.
        for scale in members.iter().filter(|member| member.attributes.is_scale).sorted_by_key(|scale| scale.is_alias) {
            let first = *scales.by_address.entry(scale.address).or_insert(scale);
            if let Some(id) = scale.attributes.dimension_id {
                scales.by_id.entry(id).or_default().push(first);
            }
        }
        scales
    }

    /// The scale that `_Netcdf4Coordinates` names: the nearest in the member's group or above that can be this long.
    fn numbered(&self, member: &Member, axis: usize) -> Option<&'a Member> {
        let id = member.attributes.axis_ids.get(axis).copied()??;
        let fits = |scale: &&Member| {
            is_within(&member.path, split(&scale.path).0)
                && (scale.is_unlimited(0) || scale.extent.first() == Some(&member.extent[axis]))
        };
        self.by_id.get(&id)?.iter().copied().filter(fits).max_by_key(|scale| split(&scale.path).0.len())
    }

    /// netCDF goes by its own numbers first, and may be told to attach no scales.
    fn on_axis(&self, member: &Member, axis: usize) -> Option<&'a Member> {
        if member.attributes.is_scale && axis == 0 {
            return self.by_address.get(&member.address).copied();
        }
        let attached = member.attributes.scales.get(axis).copied().flatten();
        self.numbered(member, axis).or_else(|| self.by_address.get(&attached?).copied())
    }
}

/// The axes of each member.
pub(super) fn resolve(members: &[Member]) -> Vec<Axes> {
    let known = Scales::among(members);
    let scales_of = |member: &Member| (0..member.extent.len()).map(|axis| known.on_axis(member, axis)).collect_vec();
    let scales = members.iter().map(scales_of).collect_vec();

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
        let names = scales.iter().map(|scale| scale.map(|scale| split(&scale.path).1.to_owned())).collect_vec();
        let length = |axis: usize| {
            let scale = scales[axis].filter(|_| member.is_unlimited(axis));
            scale.and_then(|scale| longest.get(&scale.address)).copied().unwrap_or(member.extent[axis])
        };
        axes.push(Axes {
            names: names.iter().any(Option::is_some).then_some(names),
            paths: scales.iter().map(|scale| scale.map(|scale| scale.path.clone())).collect(),
            shape: (0..scales.len()).map(length).collect(),
        });
    }
    axes
}
