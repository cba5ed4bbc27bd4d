//! Boxes of cells, and numbering in C order.

use std::fmt;
use std::ops::Range;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// A half-open range per axis, in C order (last axis fastest).
///
/// ```
/// let region = chunkscan::Region::new([1..3, 10..15]);
/// assert_eq!(region.shape(), [2, 5]);
/// assert_eq!(region.to_string(), "[1:3, 10:15]");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "Vec<[u64; 2]>", from = "Vec<[u64; 2]>")]
pub struct Region(Vec<Range<u64>>);

impl Region {
    /// A region with these ranges. One that ends before it starts holds no cell.
    pub fn new(ranges: impl IntoIterator<Item = Range<u64>>) -> Self {
        Self(ranges.into_iter().map(|range| range.start..range.end.max(range.start)).collect())
    }

    /// The range on each axis.
    pub fn ranges(&self) -> &[Range<u64>] {
        &self.0
    }

    /// The length on each axis.
    pub fn shape(&self) -> Vec<u64> {
        self.lengths().collect()
    }

    /// The number of cells, or `u64::MAX` if there are more. A region of rank 0 has one.
    pub fn cells(&self) -> u64 {
        self.lengths().fold(1, u64::saturating_mul)
    }

    fn lengths(&self) -> impl Iterator<Item = u64> {
        self.0.iter().map(|range| range.end - range.start)
    }

    pub(crate) fn whole(shape: &[u64]) -> Self {
        Self::new(shape.iter().map(|&length| 0..length))
    }

    /// The same on every other axis.
    pub(crate) fn with_range(mut self, axis: usize, range: Range<u64>) -> Self {
        self.0[axis] = range;
        self
    }

    pub(crate) fn start(&self) -> Vec<u64> {
        self.0.iter().map(|range| range.start).collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.iter().any(Range::is_empty)
    }

    /// The cells in both, if there are any.
    pub(crate) fn intersection(&self, other: &Self) -> Option<Self> {
        let shared = Self::new(self.0.iter().zip(&other.0).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end)));
        (!shared.is_empty()).then_some(shared)
    }

    /// The cells that are not in `other`, as boxes that do not overlap.
    pub(crate) fn without(mut self, other: &Self) -> Vec<Self> {
        let mut parts = Vec::new();
        match self.intersection(other) {
            None => parts.push(self),
            Some(shared) => {
                for (axis, kept) in shared.0.into_iter().enumerate() {
                    for side in [self.0[axis].start..kept.start, kept.end..self.0[axis].end] {
                        parts.push_mut(self.clone()).0[axis] = side;
                    }
                    self.0[axis] = kept;
                }
            }
        }
        parts.retain(|part| !part.is_empty());
        parts
    }

    pub(crate) fn contains(&self, other: &Self) -> bool {
        self.0.len() == other.0.len() && self.0.iter().zip(&other.0).all(|(a, b)| a.start <= b.start && b.end <= a.end)
    }

    pub(crate) fn holds(&self, index: &[u64]) -> bool {
        self.0.iter().zip(index).all(|(range, position)| range.contains(position))
    }

    pub(crate) fn shifted(&self, by: &[u64]) -> Self {
        Self::new(self.0.iter().zip(by).map(|(range, by)| range.start + by..range.end + by))
    }

    /// The same cells, counted from `origin`, which must not lie past the start.
    pub(crate) fn relative_to(&self, origin: &[u64]) -> Self {
        Self::new(self.0.iter().zip(origin).map(|(range, origin)| range.start - origin..range.end - origin))
    }

    /// Every index in the region, in C order.
    pub(crate) fn indices(&self) -> impl Iterator<Item = Vec<u64>> + Send + Sync + use<> {
        let ranges = self.0.clone();
        std::iter::successors((!self.is_empty()).then(|| self.start()), move |index| {
            let axis = (0..ranges.len()).rfind(|&axis| index[axis] + 1 < ranges[axis].end)?;
            let restarted = ranges[axis + 1..].iter().map(|range| range.start);
            Some(index[..axis].iter().copied().chain([index[axis] + 1]).chain(restarted).collect())
        })
    }
}

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}]", self.0.iter().map(|range| format!("{}:{}", range.start, range.end)).format(", "))
    }
}

impl From<Region> for Vec<[u64; 2]> {
    fn from(region: Region) -> Self {
        region.0.into_iter().map(|range| [range.start, range.end]).collect()
    }
}

impl From<Vec<[u64; 2]>> for Region {
    fn from(pairs: Vec<[u64; 2]>) -> Self {
        Self::new(pairs.into_iter().map(|[start, end]| start..end))
    }
}

/// The smallest region that holds both.
pub(crate) fn hull(a: Option<Region>, b: Option<Region>) -> Option<Region> {
    a.into_iter().chain(b).reduce(|mut a, b| {
        for (a, b) in a.0.iter_mut().zip(b.0) {
            *a = a.start.min(b.start)..a.end.max(b.end);
        }
        a
    })
}

/// The position of `index` in C order.
pub(crate) fn ravel(index: &[u64], shape: &[u64]) -> u64 {
    index.iter().zip(shape).fold(0, |number, (position, length)| number * length + position)
}

/// The inverse of [`ravel`].
pub(crate) fn unravel(mut number: u64, shape: &[u64]) -> Vec<u64> {
    let mut index = vec![0; shape.len()];
    for (position, length) in index.iter_mut().zip(shape).rev() {
        *position = number % length;
        number /= length;
    }
    index
}
