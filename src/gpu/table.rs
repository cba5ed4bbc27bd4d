//! Turning strided boxes into the tables that every kernel walks. See `shaders/shared/walk.wgsl`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use bytemuck::{Pod, Zeroable};
use itertools::Itertools;

use super::commands::Commands;
use super::kernel::Kernel;
use super::memory::Window;
use crate::element::{Bits, Class, Judge};
use crate::geometry::{CopyAxis, Region, Strided};
use crate::limits;

/// With every marker tested for every cell, this stays under the software driver's cap on loop passes.
const MOST_PASSES: u64 = 64;
/// Keeps a workgroup's record well under a hundredth of the bytes that it read.
const FEWEST_ITEMS_IN_GROUP: u64 = 1024;
/// Fills the largest cards. Smaller jobs take fewer passes per invocation to get near it.
const ENOUGH_GROUPS: u64 = 2048;
/// Keeps the records of a dispatch within WebGPU's smallest binding.
const MOST_GROUPS: u64 = 1 << 20;
const MARKER_SLOTS: usize = limits::MARKERS.max as usize;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Parameters {
    pub groups: u32,
    pub walks: u32,
    pub passes: u32,
    pub whole_vectors: u32,
    nan_mask: u32,
    nan_above: u32,
    key_flip: u32,
    key_flip_negative: u32,
    marker_count: u32,
    padding: [u32; 3],
    fill: [u32; 4],
    markers: [[u32; 4]; MARKER_SLOTS],
}

impl Parameters {
    pub fn ignoring_nan(self) -> Self {
        Self { nan_above: u32::MAX, ..self }
    }

    pub fn judging(judge: &Judge) -> Self {
        let data_type = judge.data_type;
        let words = |bits: Bits, bytes: usize| [96, 64, 32, 0].map(|shift| (bits << (128 - 8 * bytes) >> shift) as u32);
        let (mask, above) = data_type.nan_test();
        let mut parameters = Self {
            nan_mask: words(mask, data_type.part().size())[0],
            nan_above: if mask == 0 { u32::MAX } else { words(above, data_type.part().size())[0] },
            key_flip: if data_type.class() == Class::Unsigned { 0 } else { 1 << 31 },
            key_flip_negative: if data_type.class() == Class::Float { u32::MAX } else { 0 },
            marker_count: judge.markers.len() as u32,
            fill: words(judge.absent_value(), data_type.size()),
            ..Self::zeroed()
        };
        // Repeated, so that a kernel for two markers also serves one.
        for (slot, &marker) in parameters.markers.iter_mut().zip(judge.markers.iter().cycle()) {
            *slot = words(marker, data_type.size());
        }
        parameters
    }
}

/// From a shader's keys, which are aligned to the left, with the least one inverted.
pub(super) fn extremes([least, greatest]: [u64; 2], judge: &Judge) -> Option<(u64, u64)> {
    let unused = 64usize.saturating_sub(8 * judge.data_type.size());
    (judge.data_type.class() != Class::Complex).then_some((!least >> unused, greatest >> unused))
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Walk {
    /// In items, which each kernel defines.
    pub shape: [u32; 4],
    /// Strides and starts count cells of their window.
    pub input_strides: [u32; 4],
    pub output_strides: [u32; 4],
    pub input: u32,
    pub output: u32,
    /// The cells along the last axis.
    pub row_cells: u32,
    /// The first of the workgroups that share it out.
    pub first_group: u32,
}

impl Walk {
    pub fn items(&self) -> u64 {
        self.shape.iter().map(|&length| u64::from(length)).product()
    }

    /// Makes the items of a row the aligned units of `per_unit` cells that it can touch.
    pub fn in_units(mut self, per_unit: u32, start: u32, strides: [u32; 4]) -> Self {
        let rows_align = strides[..3].iter().all(|stride| stride.is_multiple_of(per_unit));
        let lead = if rows_align { start % per_unit } else { per_unit - 1 };
        self.shape[3] = (lead + self.row_cells).div_ceil(per_unit);
        self
    }
}

/// A part of a box that a shader can take: at most four axes, within one window on either side.
pub(super) struct Cut<'a> {
    pub walk: Walk,
    /// The numbers of the input and the output window.
    pub windows: (usize, usize),
    /// Where the part starts in the box.
    pub origin: &'a [u64],
    /// The axis of the box behind each axis of the walk.
    pub axes: [Option<usize>; 4],
}

/// Where a walk lies in the box that it was cut from.
pub(super) struct Origin {
    /// Which of the caller's boxes that is.
    pub owner: usize,
    start: Vec<u64>,
    axes: [Option<usize>; 4],
}

impl Origin {
    pub fn new(owner: usize, cut: &Cut<'_>) -> Self {
        Self { owner, start: cut.origin.to_vec(), axes: cut.axes }
    }

    /// The part of the box that a shader found in the walk: four inverted starts, then four ends.
    pub fn bounds(&self, corners: [u32; 8]) -> Region {
        let mut ranges: Vec<_> = self.start.iter().map(|&start| start..start + 1).collect();
        for (slot, axis) in self.axes.iter().enumerate() {
            if let &Some(axis) = axis {
                ranges[axis] =
                    self.start[axis] + u64::from(!corners[slot])..self.start[axis] + u64::from(corners[4 + slot]);
            }
        }
        Region::new(ranges)
    }
}

/// The axes of two boxes of one shape, from the slowest in memory: as numbers, and as [`cut`] takes them.
pub(super) fn in_memory_order(first: &Strided, second: &Strided) -> (Vec<usize>, Vec<CopyAxis>) {
    let key = |&axis: &usize| Reverse((first.shape[axis] == 1, first.strides[axis], second.strides[axis]));
    let order = (0..first.shape.len()).sorted_by_key(key).collect_vec();
    let mut axes = Vec::new();
    for &axis in &order {
        axes.push(CopyAxis { length: first.shape[axis] as usize, from: first.strides[axis], to: second.strides[axis] });
    }
    // A scalar has no axis, and a walk needs one.
    if axes.is_empty() {
        axes.push(CopyAxis { length: 1, from: 0, to: 0 });
    }
    (order, axes)
}

/// Halves a box until every part is a [`Cut`]. No stride is negative, and `steps` is not empty.
///
/// `window_cells` is what a window holds on the input's side and on the output's.
pub(super) fn cut(
    from: usize,
    to: usize,
    steps: &mut [CopyAxis],
    window_cells: [usize; 2],
    emit: &mut impl FnMut(Cut<'_>),
) {
    fn halve(
        from: usize,
        to: usize,
        steps: &mut [CopyAxis],
        origin: &mut [u64],
        window: [usize; 2],
        emit: &mut impl FnMut(Cut<'_>),
    ) {
        let last = steps.len() - 1;
        let long_axes = || (0..last).filter(|&axis| steps[axis].length > 1);
        let widest_if_crossing = |start: usize, window: usize, stride: fn(&CopyAxis) -> isize| {
            let span = |axis: usize| (steps[axis].length - 1) * stride(&steps[axis]) as usize;
            let crosses = start % window + (0..=last).map(span).sum::<usize>() >= window;
            if crosses { (0..=last).max_by_key(|&axis| span(axis)) } else { None }
        };
        let too_many = long_axes().nth(3).and(long_axes().min_by_key(|&axis| steps[axis].length));
        if let Some(axis) = too_many
            .or_else(|| widest_if_crossing(from, window[0], |s| s.from))
            .or_else(|| widest_if_crossing(to, window[1], |s| s.to))
        {
            let step = steps[axis];
            let half = step.length / 2;
            steps[axis].length = half;
            halve(from, to, steps, origin, window, emit);
            steps[axis].length = step.length - half;
            origin[axis] += half as u64;
            halve(from + half * step.from as usize, to + half * step.to as usize, steps, origin, window, emit);
            origin[axis] -= half as u64;
            steps[axis] = step;
            return;
        }
        let mut axes = [None, None, None, Some(last)];
        for (slot, axis) in axes[..3].iter_mut().rev().zip(long_axes().rev()) {
            *slot = Some(axis);
        }
        let kept = axes.map(|axis| axis.map_or(CopyAxis { length: 1, from: 0, to: 0 }, |axis| steps[axis]));
        let walk = Walk {
            shape: kept.map(|step| step.length as u32),
            input_strides: kept.map(|step| step.from as u32),
            output_strides: kept.map(|step| step.to as u32),
            input: (from % window[0]) as u32,
            output: (to % window[1]) as u32,
            row_cells: steps[last].length as u32,
            first_group: 0,
        };
        emit(Cut { walk, windows: (from / window[0], to / window[1]), origin, axes });
    }
    halve(from, to, steps, &mut vec![0; steps.len()], window_cells, emit);
}

/// The walks of one dispatch, each with a note of the caller's.
pub(super) struct Table<N> {
    pub walks: Vec<Walk>,
    pub notes: Vec<N>,
    items: u64,
}

impl<N> Table<N> {
    /// Each walk with its note and the records of its workgroups, which have `words` each.
    pub fn records<'a>(
        &'a self,
        all: &'a [u32],
        words: usize,
    ) -> impl Iterator<Item = (&'a Walk, &'a N, std::slice::ChunksExact<'a, u32>)> {
        let ends = self.walks.iter().skip(1).map(move |walk| walk.first_group as usize * words).chain([all.len()]);
        itertools::izip!(&self.walks, &self.notes, ends)
            .map(move |(walk, note, end)| (walk, note, all[walk.first_group as usize * words..end].chunks_exact(words)))
    }
}

/// Sorts walks into as few dispatches as their windows and the limits allow.
pub(super) struct Tables<N> {
    by_windows: BTreeMap<(usize, usize), Vec<Table<N>>>,
    most_walks: usize,
    most_groups: u64,
    most_passes: u64,
    workgroup_size: u64,
}

impl<N> Tables<N> {
    pub fn new(commands: &Commands<'_>) -> Self {
        let tuning = &commands.gpu.tuning;
        Self {
            by_windows: BTreeMap::new(),
            most_walks: tuning.walks_per_dispatch,
            most_groups: MOST_GROUPS,
            most_passes: MOST_PASSES,
            workgroup_size: tuning.workgroup_size.into(),
        }
    }

    /// For a kernel whose workgroups each write kilobytes, or share counts of 32 bits.
    pub fn with_large_records(commands: &Commands<'_>) -> Self {
        const FEWER: usize = 1 << 14;
        let usual = Self::new(commands);
        Self { most_walks: usual.most_walks.min(FEWER), most_groups: FEWER as u64, ..usual }
    }

    /// The same for one whose items are vectors. A workgroup gets no more cells than its sums have room for.
    pub fn of_summed_vectors(commands: &Commands<'_>, cell_bytes: usize) -> Self {
        const MOST_CELLS: u64 = 1 << 15;
        let usual = Self::with_large_records(commands);
        let most_vectors = MOST_CELLS * cell_bytes as u64 / 16;
        Self { most_passes: MOST_PASSES.min(most_vectors / usual.workgroup_size), ..usual }
    }

    /// The same for one whose items are single cells.
    pub fn of_summed_cells(commands: &Commands<'_>) -> Self {
        Self::of_summed_vectors(commands, 16)
    }

    pub fn push(&mut self, windows: (usize, usize), walk: Walk, note: N) {
        let tables = self.by_windows.entry(windows).or_default();
        let most_items = self.most_groups * self.most_passes * self.workgroup_size;
        match tables.last_mut() {
            Some(table) if table.walks.len() < self.most_walks && table.items + walk.items() <= most_items => {
                table.items += walk.items();
                table.walks.push(walk);
                table.notes.push(note);
            }
            _ => tables.push(Table { items: walk.items(), walks: vec![walk], notes: vec![note] }),
        }
    }

    /// Each table with its windows, and with `template` filled in for it.
    pub fn finish(self, template: Parameters) -> impl Iterator<Item = ((usize, usize), Table<N>, Parameters)> {
        let tables = self
            .by_windows
            .into_iter()
            .flat_map(|(windows, tables)| tables.into_iter().map(move |table| (windows, table)));
        tables.map(move |(windows, mut table)| {
            let passes = ((table.items / ENOUGH_GROUPS).max(FEWEST_ITEMS_IN_GROUP) / self.workgroup_size)
                .clamp(1, self.most_passes);
            let mut groups = 0;
            for walk in &mut table.walks {
                walk.first_group = groups;
                groups += walk.items().div_ceil(passes * self.workgroup_size) as u32;
            }
            let mut parameters = template;
            parameters.groups = groups;
            parameters.walks = table.walks.len() as u32;
            parameters.passes = passes as u32;
            (windows, table, parameters)
        })
    }
}

impl Commands<'_> {
    /// Runs a kernel over a table. `buffers` are its bindings from 2 on.
    pub(super) fn dispatch(&mut self, kernel: Kernel, parameters: &Parameters, walks: &[Walk], buffers: &[&Window]) {
        let uniform = self.table(bytemuck::bytes_of(parameters));
        let walks = self.table(bytemuck::cast_slice(walks));
        self.launch(kernel, &[&[&uniform, &walks], buffers].concat(), parameters.groups, 1);
    }
}
