//! Which of many regions meet another, without trying them all.

use itertools::Itertools;

use super::Region;

pub(crate) struct Overlaps {
    regions: Vec<Region>,
    /// The axis along which they overlap least. There is none at rank 0.
    axis: Option<usize>,
    /// Their positions by start on that axis, each with the furthest end up to it.
    sorted: Vec<(usize, u64)>,
}

impl Overlaps {
    pub fn new(regions: Vec<Region>) -> Self {
        let crowding = |axis: usize| {
            let ranges = regions.iter().map(|region| &region.ranges()[axis]);
            ranges.clone().map(|range| (range.end - range.start) as f64).sum::<f64>()
                / ranges.map(|range| range.end).max().unwrap_or(1) as f64
        };
        let axis = (0..regions.first().map_or(0, |region| region.ranges().len()))
            .min_by(|&a, &b| crowding(a).total_cmp(&crowding(b)));
        let order = (0..regions.len()).sorted_by_key(|&position| along(axis, &regions[position]).start);
        let sorted = order.scan(0, |reach, position| {
            *reach = along(axis, &regions[position]).end.max(*reach);
            Some((position, *reach))
        });
        Self { sorted: sorted.collect(), regions, axis }
    }

    /// The positions of those that share a cell with `region`, rising.
    pub fn with(&self, region: &Region) -> impl Iterator<Item = usize> {
        let wanted = along(self.axis, region);
        let reaching = &self.sorted[self.sorted.partition_point(|&(_, reach)| reach <= wanted.start)..];
        let near = reaching
            .iter()
            .map(|&(position, _)| position)
            .take_while(|&position| along(self.axis, &self.regions[position]).start < wanted.end);
        near.filter(|&position| self.regions[position].intersection(region).is_some()).sorted()
    }
}

fn along(axis: Option<usize>, region: &Region) -> std::ops::Range<u64> {
    axis.map_or(0..1, |axis| region.ranges()[axis].clone())
}
