//! Between the sort keys that are counted and the physical values that are reported.

use std::ops::RangeInclusive;

use super::statistics::Histogram;
use crate::convention::Packing;
use crate::element::{Bins, DataType, Scalar};

/// The finite values of an array in the order of their keys.
#[derive(Clone)]
pub(super) struct Keys {
    data_type: DataType,
    packing: Option<Packing>,
    pub finite: RangeInclusive<u64>,
}

impl Keys {
    /// `None` if the cells are no real numbers.
    pub fn new(data_type: DataType, packing: Option<Packing>) -> Option<Self> {
        let is_real = packing.is_none_or(|packing| packing.scale.is_finite() && packing.offset.is_finite());
        Some(Self { data_type, packing, finite: data_type.finite_keys().filter(|_| is_real)? })
    }

    pub fn value(&self, key: u64) -> f64 {
        let stored = Scalar::from_bits(self.data_type.bits_of_key(key), self.data_type);
        self.packing.map_or(stored, |packing| packing.unpack(stored)).as_f64()
    }

    /// Whether values fall as keys rise.
    pub fn are_reversed(&self) -> bool {
        self.packing.is_some_and(|packing| packing.scale < 0.0)
    }

    /// The first key whose value passes a test that all later ones pass too.
    fn first_that(&self, passes: impl Fn(f64) -> bool) -> Option<u64> {
        let mut low = *self.finite.start();
        let mut high = *self.finite.end();
        while low < high {
            let middle = low.midpoint(high);
            if passes(self.value(middle)) {
                high = middle;
            } else {
                low = middle + 1;
            }
        }
        passes(self.value(low)).then_some(low)
    }

    /// A bin for what comes before the edges, one between each two, and one for the rest, as far as any key lies there.
    pub fn bins_between(&self, edges: &[f64]) -> Bins {
        let last = edges.len() - 1;
        let is_past = |edge: usize, value: f64| if edge == last { value > edges[edge] } else { value >= edges[edge] };
        let mut bins = Bins::up_to(*self.finite.end());
        bins.push_one(*self.finite.start());
        for step in 0..=last {
            let start = match self.are_reversed() {
                false => self.first_that(|value| is_past(step, value)),
                true => self.first_that(|value| !is_past(last - step, value)),
            };
            match start {
                Some(start) => bins.push_one(start),
                None => break,
            }
        }
        bins
    }

    /// From the counts of [`Self::bins_between`].
    pub fn histogram(&self, edges: Vec<f64>, mut counts: Vec<u64>) -> Histogram {
        counts.resize(edges.len() + 1, 0);
        if self.are_reversed() {
            counts.reverse();
        }
        let above = counts.pop().unwrap_or(0);
        let below = counts.remove(0);
        Histogram { edges, counts, below, above }
    }
}

/// As `numpy.linspace` rounds them. Like `numpy.histogram`, it widens equal ends by a half on either side.
pub(super) fn equal_edges([mut low, mut high]: [f64; 2], bins: usize) -> Vec<f64> {
    if low == high {
        low -= 0.5;
        high += 0.5;
    }
    let step = (high - low) / bins as f64;
    let mut edges = Vec::new();
    for edge in 0..bins {
        let share = edge as f64 / bins as f64;
        edges.push(match step {
            0.0 => share * (high - low) + low,
            f64::INFINITY => low * (1.0 - share) + high * share,
            _ => edge as f64 * step + low,
        });
    }
    edges.push(high);
    edges
}
