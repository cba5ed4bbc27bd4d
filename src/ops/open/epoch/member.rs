//! One array of an epoch, and how its axes match those of the first.

use std::collections::{BTreeMap, HashMap};
use std::ops::{Range, RangeInclusive};

use itertools::Itertools;
use ndarray::{Array2, ArrayView2};

use crate::element::Scalar;
use crate::engine::pipeline::Wanted;
use crate::error::{Result, bail};
use crate::geometry::Region;
use crate::ops::OpenArray;

pub(super) struct Member {
    pub array: OpenArray,
    /// For each of its axes, that of the first array. One that has none is taken whole.
    pub axes: Vec<Option<usize>>,
    /// That of its patches.
    shape: Vec<u64>,
}

impl Member {
    /// `shape` is that of the first array's patches.
    pub fn new(array: &OpenArray, first: &OpenArray, shape: &[u64]) -> Result<Self> {
        let axes = matched_axes(array, first)?;
        let edges = axes.iter().zip(array.shape()).map(|(axis, length)| axis.map_or(length, |axis| shape[axis]));
        Ok(Self { array: array.clone(), shape: edges.collect(), axes })
    }

    /// The patches at some origins of the first array.
    pub fn wanted(&self, origins: ArrayView2<'_, i64>, pad: Option<Scalar>) -> Result<Wanted> {
        let index = |(row, own): (usize, usize)| self.axes[own].map_or(0, |axis| origins[[row, axis]]);
        let own_origins = Array2::from_shape_fn((origins.nrows(), self.axes.len()), index);
        self.array.batch(own_origins.view(), &self.shape, pad)
    }

    /// The chunks along one of its axes that hold a cell of a patch with one of these starts.
    pub fn chunks_along(&self, axis: usize, starts: RangeInclusive<i64>) -> Range<u64> {
        let selected = &self.array.region.ranges()[axis];
        let place = |index: i128| selected.start + index.clamp(0, (selected.end - selected.start).into()) as u64;
        let cells = place((*starts.start()).into())..place(i128::from(*starts.end()) + i128::from(self.shape[axis]));
        let grid = &self.array.source.chunks.axes()[axis];
        if cells.is_empty() { 0..0 } else { grid.chunk_at(cells.start)..grid.chunk_at(cells.end - 1) + 1 }
    }

    /// The chunk along one of its axes in which a patch starts, or else the nearest.
    pub fn home_along(&self, axis: usize, start: i64) -> u64 {
        let selected = &self.array.region.ranges()[axis];
        let cell = (selected.start + start.max(0) as u64).min(selected.end.saturating_sub(1));
        if selected.is_empty() { 0 } else { self.array.source.chunks.axes()[axis].chunk_at(cell) }
    }

    /// For each chunk that some of these rows of `origins` need, how many do. There is at least one row.
    pub fn needs(&self, origins: ArrayView2<'_, i64>, rows: &[u32]) -> BTreeMap<u64, usize> {
        let mut boxes = HashMap::<Vec<Range<u64>>, usize>::new();
        let mut ranges = Vec::new();
        let mut last_box = Vec::new();
        let mut in_a_row = 0;
        for &row in rows {
            ranges.clear();
            for (own, axis) in self.axes.iter().enumerate() {
                let start = axis.map_or(0, |axis| origins[[row as usize, axis]]);
                ranges.push(self.chunks_along(own, start..=start));
            }
            if ranges != last_box && in_a_row > 0 {
                *boxes.entry(last_box.clone()).or_default() += std::mem::take(&mut in_a_row);
            }
            std::mem::swap(&mut ranges, &mut last_box);
            in_a_row += 1;
        }
        *boxes.entry(last_box).or_default() += in_a_row;
        let mut needs = BTreeMap::new();
        for (ranges, patches) in boxes {
            // No more than fit can be held, however many a patch has.
            for index in Region::new(ranges).indices().take(self.capacity() + 1) {
                *needs.entry(self.array.source.chunks.number(&index)).or_default() += patches;
            }
        }
        needs
    }

    /// How many chunks fit its cache.
    pub fn capacity(&self) -> usize {
        self.array.lasting.capacity
    }
}

fn matched_axes(array: &OpenArray, first: &OpenArray) -> Result<Vec<Option<usize>>> {
    let [names, first_names] = [array, first].map(OpenArray::dimensions);
    let [shape, first_shape] = [array, first].map(OpenArray::shape);
    if names == first_names && shape == first_shape {
        return Ok((0..shape.len()).map(Some).collect());
    }
    let [shown, first_shown] = [array, first].map(|array| array.source.variable.shown());
    let are_clear = |names: &[Option<&str>]| !names.contains(&None) && names.iter().all_unique();
    let can_be_matched = shape.is_empty() || (are_clear(&names) && are_clear(&first_names));
    if !can_be_matched {
        bail!(
            InvalidArgument,
            "{shown} {shape:?} cannot be matched to {first_shown} {first_shape:?}: each axis needs a name of its own, \
             unless both have the same names and shape"
        );
    }
    let mut axes = Vec::new();
    for (name, length) in names.iter().zip(shape) {
        let axis = first_names.iter().position(|other| other == name);
        if let Some(first_length) = axis.map(|axis| first_shape[axis]).filter(|&other| other != length) {
            let name = name.unwrap_or_default();
            bail!(InvalidArgument, "{name} has the length {length} in {shown}, but {first_length} in {first_shown}");
        }
        axes.push(axis);
    }
    Ok(axes)
}
