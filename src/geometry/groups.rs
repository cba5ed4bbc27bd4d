//! Which cells of an array each cell of its reduction stands for.
//!
//! Along an axis, a *group* is the steps that become one. A *fold* is a [`Transfer`] whose target stride is zero along
//! the steps of a group, so that many cells go to one.

use std::ops::Range;
use std::sync::Arc;

use itertools::{Itertools, izip};

use super::{ChunkGrid, CopyAxis, Region, Strided, Transfer};

#[derive(Clone, Debug)]
pub(crate) enum Grouping {
    /// So many neighbouring steps, and fewer at the end.
    Windows(u64),
    Listed(Arc<Listing>),
}

#[derive(Debug)]
pub(crate) struct Listing {
    /// Rising, and without a gap.
    runs: Vec<(Range<u64>, u64)>,
    /// The steps in each group.
    sizes: Vec<u64>,
    largest: u64,
}

/// Neighbouring steps that go to neighbouring groups, `window` to each.
#[derive(Clone, Copy)]
struct Segment {
    start: u64,
    first_group: u64,
    groups: u64,
    window: u64,
}

impl Grouping {
    /// One group, also where there is no step.
    pub fn whole(length: u64) -> Self {
        Self::Listed(Arc::new(Listing { runs: vec![(0..length, 0)], sizes: vec![length], largest: length }))
    }

    /// From the group of each step. Some of the `count` groups may have none.
    pub fn listed(groups: impl Iterator<Item = u64>, count: u64) -> Self {
        let mut runs = Vec::new();
        let mut sizes = vec![0; count as usize];
        let mut start = 0;
        for (steps, group) in groups.dedup_with_count() {
            runs.push((start..start + steps as u64, group));
            sizes[group as usize] += steps as u64;
            start += steps as u64;
        }
        let largest = sizes.iter().copied().max().unwrap_or(0);
        Self::Listed(Arc::new(Listing { runs, sizes, largest }))
    }

    pub fn is_kept(&self) -> bool {
        matches!(self, Self::Windows(1))
    }

    /// How many groups an axis of this length has.
    pub fn count(&self, length: u64) -> u64 {
        match self {
            Self::Windows(window) => length.div_ceil(*window),
            Self::Listed(listing) => listing.sizes.len() as u64,
        }
    }

    pub fn size(&self, length: u64, group: u64) -> u64 {
        match self {
            Self::Windows(window) => (length - group * window).min(*window),
            Self::Listed(listing) => listing.sizes[group as usize],
        }
    }

    pub fn largest(&self, length: u64) -> u64 {
        match self {
            Self::Windows(window) => length.min(*window),
            Self::Listed(listing) => listing.largest,
        }
    }

    /// The groups that are smaller than the largest.
    pub fn smaller(&self, length: u64) -> impl Iterator<Item = u64> {
        let count = self.count(length);
        let first = if let Self::Windows(_) = self { count.saturating_sub(1) } else { 0 };
        (first..count).filter(move |&group| self.size(length, group) < self.largest(length))
    }

    /// Those of some steps that belong to some groups.
    fn segments(&self, steps: &Range<u64>, groups: &Range<u64>) -> Vec<Segment> {
        let mut segments = Vec::new();
        match self {
            &Self::Windows(window) => {
                let mut start = steps.start.max(groups.start.saturating_mul(window));
                let end = steps.end.min(groups.end.saturating_mul(window));
                while start < end {
                    let first = (window - start % window).min(end - start);
                    let count = if first == window { (end - start) / window } else { 1 };
                    segments.push(Segment { start, first_group: start / window, groups: count, window: first });
                    start += count * first;
                }
            }
            Self::Listed(listing) => {
                let from_here = &listing.runs[listing.runs.partition_point(|(run, _)| run.end <= steps.start)..];
                let touched = from_here.iter().take_while(|(run, _)| run.start < steps.end);
                for (run, group) in touched.filter(|(_, group)| groups.contains(group)) {
                    let start = run.start.max(steps.start);
                    let window = run.end.min(steps.end) - start;
                    match segments.last_mut() {
                        Some(last) if last.is_continued_by(start, *group, window) => last.groups += 1,
                        _ => segments.push(Segment { start, first_group: *group, groups: 1, window }),
                    }
                }
            }
        }
        segments
    }
}

impl Segment {
    fn end(&self) -> u64 {
        self.start + self.groups * self.window
    }

    fn is_continued_by(&self, start: u64, group: u64, window: u64) -> bool {
        self.end() == start && self.first_group + self.groups == group && self.window == window
    }
}

/// A grouping for each axis of a shape. The reduction has the same rank.
#[derive(Clone, Debug)]
pub(crate) struct Groups {
    pub shape: Vec<u64>,
    pub axes: Vec<Grouping>,
}

impl Groups {
    pub fn reduced_shape(&self) -> Vec<u64> {
        self.axes.iter().zip(&self.shape).map(|(axis, &length)| axis.count(length)).collect()
    }

    /// The most cells of a box of this shape that go to one.
    pub fn most_from(&self, shape: &[u64]) -> u64 {
        izip!(&self.axes, &self.shape, shape).map(|(axis, &length, &edge)| axis.largest(length).min(edge)).product()
    }

    pub fn largest(&self) -> u64 {
        self.most_from(&self.shape)
    }

    /// How many cells go to each of a box of the reduction, in C order.
    pub fn sizes(&self, reduced: &Region) -> Vec<u64> {
        let mut sizes = vec![1];
        for (axis, &length, groups) in izip!(&self.axes, &self.shape, reduced.ranges()) {
            let along = groups.clone().map(|group| axis.size(length, group)).collect_vec();
            let mut more = Vec::with_capacity(sizes.len() * along.len());
            for outer in sizes {
                more.extend(along.iter().map(|size| outer * size));
            }
            sizes = more;
        }
        sizes
    }

    /// The boxes of a grid over the reduction that get a cell of `piece`, by number.
    pub fn boxes_reached(&self, piece: &Region, grid: &ChunkGrid) -> Vec<u64> {
        let mut numbers = vec![0];
        for (axis, steps, boxes, &count) in izip!(&self.axes, piece.ranges(), grid.axes(), grid.counts()) {
            let reached = |it: Segment| boxes.chunk_at(it.first_group)..=boxes.chunk_at(it.first_group + it.groups - 1);
            let along =
                axis.segments(steps, &(0..u64::MAX)).into_iter().flat_map(reached).sorted().dedup().collect_vec();
            numbers = numbers.into_iter().cartesian_product(along).map(|(outer, own)| outer * count + own).collect();
        }
        numbers
    }

    /// The least box of `piece` that has all its cells that go to a box of the reduction.
    pub fn part_for(&self, piece: &Region, reduced: &Region) -> Region {
        Region::new(izip!(&self.axes, piece.ranges(), reduced.ranges()).map(|(axis, steps, groups)| {
            let segments = axis.segments(steps, groups);
            segments.first().map_or(0, |first| first.start)..segments.last().map_or(0, Segment::end)
        }))
    }

    /// From the cells of `piece`, which lie at `cells`, to a box of the reduction in C order.
    ///
    /// The axes of each fold are in the order of the source's memory.
    pub fn folds(&self, piece: &Region, cells: &Strided, reduced: &Region) -> Vec<Transfer> {
        let target = Strided::dense(&reduced.shape());
        let mut folds = vec![Transfer { from: cells.offset, to: 0, steps: Vec::new() }];
        for (axis, grouping) in self.axes.iter().enumerate() {
            let steps = &piece.ranges()[axis];
            let groups = &reduced.ranges()[axis];
            let from = cells.strides[axis];
            let to = target.strides[axis];
            let extended = |(mut fold, segment): (Transfer, Segment)| {
                fold.from = fold.from.wrapping_add_signed((segment.start - steps.start) as isize * from);
                fold.to += (segment.first_group - groups.start) as usize * to as usize;
                fold.steps.push(CopyAxis { length: segment.groups as usize, from: from * segment.window as isize, to });
                fold.steps.push(CopyAxis { length: segment.window as usize, from, to: 0 });
                fold
            };
            folds = folds.into_iter().cartesian_product(grouping.segments(steps, groups)).map(extended).collect();
        }
        folds.iter().map(Transfer::in_source_order).collect()
    }

    /// Like [`Self::folds`], for the first cell of each group alone. Every axis has windows.
    pub fn firsts(&self, piece: &Region, cells: &Strided, reduced: &Region) -> Option<Transfer> {
        let mut source = cells.clone();
        let mut groups = Vec::new();
        for (axis, (steps, wanted)) in piece.ranges().iter().zip(reduced.ranges()).enumerate() {
            let window = self.axes[axis].largest(self.shape[axis]);
            let own = steps.start.div_ceil(window).max(wanted.start)..steps.end.div_ceil(window).min(wanted.end);
            if own.is_empty() {
                return None;
            }
            let skipped = (own.start * window - steps.start) as isize;
            source.offset = source.offset.wrapping_add_signed(skipped * cells.strides[axis]);
            source.strides[axis] *= window as isize;
            source.shape[axis] = own.end - own.start;
            groups.push(own);
        }
        let target = Strided::dense(&reduced.shape()).window(&Region::new(groups).relative_to(&reduced.start()));
        Some(Transfer::between(&source, &target))
    }
}
