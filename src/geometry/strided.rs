//! Where the cells of a box lie in a flat buffer.

use std::cmp::Reverse;
use std::ops::Range;

use super::Region;

/// A box of cells in a buffer. The offset and strides count cells.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Strided {
    pub offset: usize,
    pub shape: Vec<u64>,
    pub strides: Vec<isize>,
}

impl Strided {
    /// Contiguous cells in C order.
    pub fn dense(shape: &[u64]) -> Self {
        Self::ordered(shape, 0..shape.len())
    }

    /// Contiguous cells, with the axes in `order` from slowest to fastest.
    pub fn ordered(shape: &[u64], order: impl DoubleEndedIterator<Item = usize>) -> Self {
        let mut strides = vec![0; shape.len()];
        let mut stride = 1;
        for axis in order.rev() {
            strides[axis] = stride;
            stride *= shape[axis] as isize;
        }
        Self { offset: 0, shape: shape.to_vec(), strides }
    }

    /// One cell seen at every position.
    pub fn repeated(shape: &[u64]) -> Self {
        Self { offset: 0, shape: shape.to_vec(), strides: vec![0; shape.len()] }
    }

    pub fn at(mut self, offset: usize) -> Self {
        self.offset += offset;
        self
    }

    pub fn cells(&self) -> usize {
        self.shape.iter().product::<u64>() as usize
    }

    /// Where each cell lies, in C order.
    pub fn offsets(&self) -> Offsets {
        Offsets::new(self.offset, self.shape.iter().map(|&length| length as usize).zip(self.strides.iter().copied()))
    }

    /// A part of the box.
    pub fn window(&self, part: &Region) -> Self {
        let shift: isize =
            part.ranges().iter().zip(&self.strides).map(|(range, stride)| range.start as isize * stride).sum();
        Self { offset: self.offset.wrapping_add_signed(shift), shape: part.shape(), strides: self.strides.clone() }
    }

    /// So many cells along each axis, at even steps from its first to its last.
    pub fn thinned_to(mut self, shape: &[u64]) -> Self {
        for (length, stride, &count) in itertools::izip!(&mut self.shape, &mut self.strides, shape) {
            *stride *= (*length - 1).checked_div(count - 1).unwrap_or(1) as isize;
            *length = count;
        }
        self
    }

    /// Each step along an axis as a box of its own, or without an axis the whole box.
    pub fn steps(&self, axis: Option<usize>) -> impl Iterator<Item = Self> {
        (0..axis.map_or(1, |axis| self.shape[axis] as isize)).map(move |position| {
            let mut step = self.clone();
            if let Some(axis) = axis {
                step.shape[axis] = 1;
                step.offset = step.offset.wrapping_add_signed(position * self.strides[axis]);
            }
            step
        })
    }

    pub fn reversed_axes(mut self) -> Self {
        self.shape.reverse();
        self.strides.reverse();
        self
    }

    /// The same cells as rows in memory order: strides are positive and fall, and the last is 1.
    ///
    /// A reduction does not care about order, so the kernels only ever see this form.
    pub fn rows(&self) -> (Self, Reorder) {
        let mut axes: Vec<usize> = (0..self.shape.len()).filter(|&axis| self.shape[axis] != 1).collect();
        axes.sort_by_key(|&axis| Reverse(self.strides[axis].unsigned_abs()));
        let mut rows = Self { offset: self.offset, shape: Vec::new(), strides: Vec::new() };
        for &axis in &axes {
            let length = self.shape[axis];
            let stride = self.strides[axis];
            rows.offset = rows.offset.wrapping_add_signed(stride.min(0) * (length as isize - 1));
            rows.shape.push(length);
            rows.strides.push(stride.abs());
        }
        if rows.strides.last() != Some(&1) {
            rows.shape.push(1);
            rows.strides.push(1);
        }
        let axes = axes.into_iter().map(|axis| (axis, self.strides[axis] < 0)).collect();
        (rows, Reorder { axes, shape: self.shape.clone() })
    }

    /// Where the same cells lie once the runs of [`Self::rows`] are copied one after another.
    pub fn packed(&self) -> Self {
        let mut axes: Vec<usize> = (0..self.shape.len()).collect();
        axes.sort_by_key(|&axis| Reverse(self.strides[axis].unsigned_abs()));
        let mut packed = Self::ordered(&self.shape, axes.into_iter());
        for axis in (0..self.shape.len()).filter(|&axis| self.strides[axis] < 0) {
            packed.offset += (self.shape[axis] as usize - 1) * packed.strides[axis] as usize;
            packed.strides[axis] *= -1;
        }
        packed
    }

    /// Rising ranges of cells that hold the box, with no gap between them of `gap` cells or fewer.
    pub fn stretches(&self, gap: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let (mut rows, _) = self.rows();
        let mut length = 1;
        while let Some(&stride) = rows.strides.last().filter(|&&stride| stride as usize <= length + gap) {
            length += (rows.shape.pop().unwrap_or(1) as usize - 1) * stride as usize;
            rows.strides.pop();
        }
        rows.offsets().map(move |start| start..start + length)
    }

    /// The length of the longest contiguous runs that make up the box, and where each starts, in C order.
    pub fn runs(&self) -> (usize, Offsets) {
        let mut length = 1;
        let mut outer = self.shape.len();
        while outer > 0 && (self.strides[outer - 1] == length as isize || self.shape[outer - 1] == 1) {
            outer -= 1;
            length *= self.shape[outer] as usize;
        }
        let axes = self.shape[..outer].iter().zip(&self.strides).map(|(&length, &stride)| (length as usize, stride));
        (length, Offsets::new(self.offset, axes))
    }
}

/// Undoes [`Strided::rows`] for a box found in the rows.
#[derive(Clone, Debug)]
pub(crate) struct Reorder {
    /// For each axis of the rows, the original axis and whether it was flipped.
    axes: Vec<(usize, bool)>,
    shape: Vec<u64>,
}

impl Reorder {
    pub fn restore(&self, bounds: &Region) -> Region {
        let mut ranges = vec![0..1; self.shape.len()];
        for (&(axis, flipped), range) in self.axes.iter().zip(bounds.ranges()) {
            let length = self.shape[axis];
            ranges[axis] = if flipped { length - range.end..length - range.start } else { range.clone() };
        }
        Region::new(ranges)
    }
}

/// The offset of each position of a box, in C order, without allocating per step.
pub(crate) struct Offsets {
    /// Length, stride and position.
    axes: Vec<(usize, isize, usize)>,
    next: Option<usize>,
}

impl Offsets {
    pub fn new(start: usize, lengths_and_strides: impl Iterator<Item = (usize, isize)>) -> Self {
        let axes: Vec<_> = lengths_and_strides.map(|(length, stride)| (length, stride, 0)).collect();
        Self { next: axes.iter().all(|axis| axis.0 > 0).then_some(start), axes }
    }
}

impl Iterator for Offsets {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let current = self.next.take()?;
        let mut offset = current;
        for (length, stride, position) in self.axes.iter_mut().rev() {
            if *position + 1 < *length {
                *position += 1;
                self.next = Some(offset.wrapping_add_signed(*stride));
                break;
            }
            offset = offset.wrapping_add_signed(-*stride * *position as isize);
            *position = 0;
        }
        Some(current)
    }
}

/// Cuts a shape into parts of at most `max_cells` that follow one another in C order.
pub(crate) fn slabs(shape: &[u64], max_cells: u64) -> impl Iterator<Item = Region> + Send + use<> {
    let mut edges = vec![1; shape.len()];
    let mut room = max_cells.max(1);
    for (edge, &length) in edges.iter_mut().zip(shape).rev() {
        *edge = length.clamp(1, room);
        room /= *edge;
    }
    let shape = shape.to_vec();
    let counts = Region::new(shape.iter().zip(&edges).map(|(length, &edge)| 0..length.div_ceil(edge)));
    counts.indices().map(move |index| {
        Region::new(
            itertools::izip!(index, &edges, &shape).map(|(n, edge, &length)| n * edge..length.min((n + 1) * edge)),
        )
    })
}
