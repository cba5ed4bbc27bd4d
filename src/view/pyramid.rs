//! Cutting all levels of an OME-Zarr image to one box.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::convention::{Group, Variable, ome};
use crate::engine::selection::Regions;
use crate::error::Result;
use crate::format::Dataset;
use crate::geometry::Region;
use crate::store::{groups_above, split};

struct Level<'a> {
    array: &'a Variable,
    /// The size of a cell on each axis.
    scale: Option<Vec<f64>>,
    is_label: bool,
}

/// Takes a selection as meant for the finest level of each image, and gives its other levels and its labels the same box.
pub(super) fn align(dataset: &Dataset, groups: &[Group], regions: &mut Regions) -> Result<()> {
    for levels in pyramids(dataset, groups).values() {
        let by_size = |level: &&Level<'_>| (!level.is_label, Region::whole(&level.array.shape).cells());
        let Some(finest) = levels.iter().rev().max_by_key(by_size) else { continue };
        let Ok(chosen) = regions.of(finest.array) else { continue };
        for level in levels.iter().filter(|level| level.array.path != finest.array.path) {
            let ranges: Vec<_> =
                (0..level.array.shape.len()).map(|axis| level.range_for(axis, finest, &chosen)).collect();
            for (axis, range) in ranges.iter().enumerate() {
                if let Some(coordinate) = dataset.coordinate_of(level.array, axis)? {
                    regions.set(&coordinate, Region::new([range.clone()]));
                }
            }
            regions.set(level.array, Region::new(ranges));
        }
    }
    Ok(())
}

/// The levels of each image, by the path of its group. Labels count as levels of the image that they belong to.
fn pyramids<'a>(dataset: &'a Dataset, groups: &'a [Group]) -> BTreeMap<&'a str, Vec<Level<'a>>> {
    let mut pyramids: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for array in &dataset.arrays {
        for path in groups_above(&array.path) {
            let Ok(position) = groups.binary_search_by(|group| group.path.as_str().cmp(path)) else { continue };
            let group = &groups[position];
            let Some(within) = group.path_to(&array.path) else { continue };
            if ome::axes_of(&group.attributes, within, array.shape.len()).is_some() {
                let (image, folder) = split(split(path).0);
                let is_label = folder == "labels";
                let level = Level { array, scale: ome::scale_of(&group.attributes, within), is_label };
                pyramids.entry(if is_label { image } else { path }).or_default().push(level);
                break;
            }
        }
    }
    pyramids
}

impl Level<'_> {
    /// The cells on an axis that cover those which were chosen in the finest level.
    fn range_for(&self, axis: usize, finest: &Level<'_>, chosen: &Region) -> Range<u64> {
        // So that a border which lies on a cell's edge stays there.
        const SLACK: f64 = 1e-6;
        let length = self.array.shape[axis];
        let same_axis = self.array.name_of(axis).and_then(|name| finest.array.axes_of(name).first().copied());
        if length == 0 {
            return 0..0;
        }
        let Some(fine_axis) = same_axis else { return 0..length };
        let fine_length = finest.array.shape[fine_axis];
        let range = &chosen.ranges()[fine_axis];
        if *range == (0..fine_length) {
            return 0..length;
        }
        let size = |level: &Level<'_>, axis: usize| level.scale.as_ref()?.get(axis).copied();
        let stated = size(self, axis).zip(size(finest, fine_axis)).map(|(own, fine)| own / fine);
        // Some writers give every level the scale 1, or labels other units.
        let fits_the_shapes = |factor: &f64| (fine_length as f64 / factor - length as f64).abs() < 1.0;
        let factor = stated.filter(fits_the_shapes).unwrap_or(fine_length as f64 / length as f64);
        let start = ((range.start as f64 / factor + SLACK).floor() as u64).min(length - 1);
        start..((range.end as f64 / factor - SLACK).ceil() as u64).clamp(start + 1, length)
    }
}
