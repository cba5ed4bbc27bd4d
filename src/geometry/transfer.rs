//! A copy between two strided layouts, as both backends receive it.

use std::cmp::Reverse;

use super::Strided;

/// One axis of a [`Transfer`]: its length, and its stride in cells on either side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CopyAxis {
    pub length: usize,
    pub from: isize,
    pub to: isize,
}

/// A box of cells to copy. A source with zero strides fills the target with one value.
///
/// There is at least one axis, the target's strides fall, and axes contiguous on both sides are merged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Transfer {
    pub from: usize,
    pub to: usize,
    pub steps: Vec<CopyAxis>,
}

impl Transfer {
    pub fn new(from: usize, to: usize, mut steps: Vec<CopyAxis>) -> Self {
        steps.retain(|step| step.length != 1);
        steps.sort_by_key(|step| Reverse(step.to));
        steps.dedup_by(|inner, outer| {
            let length = inner.length as isize;
            let contiguous = outer.from == inner.from * length && outer.to == inner.to * length;
            if contiguous {
                *outer = CopyAxis { length: outer.length * inner.length, ..*inner };
            }
            contiguous
        });
        if steps.is_empty() {
            steps.push(CopyAxis { length: 1, from: 1, to: 1 });
        }
        Self { from, to, steps }
    }

    /// From one box to another of the same shape.
    pub fn between(source: &Strided, target: &Strided) -> Self {
        let steps = itertools::izip!(&source.shape, &source.strides, &target.strides)
            .map(|(&length, &from, &to)| CopyAxis { length: length as usize, from, to });
        Self::new(source.offset, target.offset, steps.collect())
    }

    /// The copy that undoes this one.
    pub fn backwards(&self) -> Self {
        let steps = self.steps.iter().map(|step| CopyAxis { length: step.length, from: step.to, to: step.from });
        Self::new(self.to, self.from, steps.collect())
    }

    /// The same with the source's strides falling, and not the target's.
    pub fn in_source_order(&self) -> Self {
        let mut sorted = self.backwards();
        for step in &mut sorted.steps {
            std::mem::swap(&mut step.from, &mut step.to);
        }
        Self { from: self.from, to: self.to, steps: sorted.steps }
    }

    /// The cells that are read.
    pub fn source(&self) -> Strided {
        let (shape, strides) = self.steps.iter().map(|step| (step.length as u64, step.from)).unzip();
        Strided { offset: self.from, shape, strides }
    }

    /// The cells that are written.
    pub fn target(&self) -> Strided {
        let (shape, strides) = self.steps.iter().map(|step| (step.length as u64, step.to)).unzip();
        Strided { offset: self.to, shape, strides }
    }
}
