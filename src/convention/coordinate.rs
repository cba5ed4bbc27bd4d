//! All the values along a dimension, and where they are uneven.

use std::ops::Range;

use itertools::Itertools;

use super::Scale;
use crate::element::Scalar;

/// A step this many times the usual one is a jump.
const JUMP: f64 = 1.5;
/// By how much of a step floats may miss a whole number of steps.
const ROUNDING: f64 = 0.01;

#[derive(Debug)]
pub(crate) struct Coordinate {
    pub scale: Scale,
    pub cells: Vec<u8>,
}

/// The steps that do not follow the one before as the others do.
#[derive(Default)]
pub(crate) struct Unevenness {
    /// They lie well over the usual distance after it.
    pub jumps: Vec<u64>,
    /// They repeat it, or go against the usual direction.
    pub disorder: Vec<u64>,
}

impl Coordinate {
    pub fn value(&self, index: u64) -> Scalar {
        let size = self.scale.cell_bytes();
        self.scale.value(&self.cells[index as usize * size..][..size])
    }

    pub fn say(&self, index: u64) -> String {
        self.scale.say(self.value(index))
    }

    /// A step beside a missing value is neither.
    pub fn unevenness(&self, range: &Range<u64>) -> Unevenness {
        let later = range.start + 1..range.end;
        let change = |index: u64| self.value(index).minus(self.value(index - 1));
        let rises = later.clone().filter(|&index| change(index) > 0.0).count();
        let falls = later.clone().filter(|&index| change(index) < 0.0).count();
        let advance = |index: u64| if rises >= falls { change(index) } else { -change(index) };

        let distances = later.clone().map(advance).filter(|&distance| distance > 0.0);
        let counted = distances.dedup_with_count().map(|(count, length)| Distance { length, count: count as u64 });
        let usual = usual_distance(counted.collect()).unwrap_or(f64::INFINITY);
        Unevenness {
            jumps: later.clone().filter(|&index| advance(index) / usual > JUMP).collect(),
            disorder: later.filter(|&index| advance(index) <= 0.0).collect(),
        }
    }
}

/// How far apart some neighbouring steps are, and how many such pairs there are.
pub(crate) struct Distance {
    pub length: f64,
    pub count: u64,
}

/// The lower quartile if every longer distance is a whole multiple of it, as where steps are lost, and else the median.
pub(crate) fn usual_distance(mut distances: Vec<Distance>) -> Option<f64> {
    distances.sort_unstable_by(|first, second| first.length.total_cmp(&second.length));
    let pairs: u64 = distances.iter().map(|distance| distance.count).sum();
    let at_rank = |rank: u64| {
        let mut passed = 0;
        for distance in &distances {
            passed += distance.count;
            if rank < passed {
                return Some(distance.length);
            }
        }
        None
    };
    let last = pairs.checked_sub(1)?;
    let quartile = at_rank(last / 4)?;
    let mut multiples = distances.iter().map(|distance| distance.length / quartile).filter(|&multiple| multiple > 1.0);
    if multiples.all(|multiple| (multiple - multiple.round()).abs() <= ROUNDING) {
        return Some(quartile);
    }
    Some(f64::midpoint(at_rank(last / 2)?, at_rank(pairs / 2)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_distance_is_the_short_one_only_where_steps_may_be_lost() {
        let usual =
            |lengths: &[f64]| usual_distance(lengths.iter().map(|&length| Distance { length, count: 1 }).collect());
        assert_eq!(usual(&[1.0, 2.0]), Some(1.0));
        assert_eq!(usual(&[2.0, 1.0, 2.0, 1.0, 3.0]), Some(1.0));
        assert_eq!(usual(&[31.0, 28.0, 31.0, 30.0, 31.0]), Some(31.0));
        assert_eq!(usual(&[]), None);
    }
}
