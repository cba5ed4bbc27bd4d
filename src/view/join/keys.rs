//! The *keys* of some steps: whole numbers that tell them apart and put them in order.
//!
//! Steps at even distances take no memory for each, so a cube of any length grows within a small budget.

use std::ops::Range;

use crate::convention::Distance;
use crate::engine::job::Job;
use crate::error::Result;

pub(super) type Key = i128;

#[derive(Default)]
pub(super) struct Keys {
    progressions: Vec<Progression>,
    len: u64,
    last: Option<Key>,
}

/// Keys a stride apart, up to where the next progression starts.
struct Progression {
    start: u64,
    first: Key,
    stride: Key,
}

impl Keys {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn last(&self) -> Option<Key> {
        self.last
    }

    pub fn push(&mut self, job: &Job<'_>, key: Key) -> Result<()> {
        let stride = self.last.map(|last| key - last);
        match (self.progressions.last_mut(), stride) {
            (Some(open), Some(stride)) if self.len - open.start == 1 => open.stride = stride,
            (Some(open), Some(stride)) if open.stride == stride => {}
            _ => self.begin(job, Progression { start: self.len, first: key, stride: 0 })?,
        }
        self.len += 1;
        self.last = Some(key);
        Ok(())
    }

    /// Adds so many keys, each a stride after the one before. There is one already.
    pub fn continue_by(&mut self, job: &Job<'_>, stride: Key, count: u64) -> Result<()> {
        let Some(last) = self.last else { return Ok(()) };
        // Three in a row leave a progression open that has this stride.
        let pushed = count.min(3);
        for number in 1..=pushed {
            self.push(job, last + stride * Key::from(number))?;
        }
        self.len += count - pushed;
        self.last = Some(last + stride * Key::from(count));
        Ok(())
    }

    fn begin(&mut self, job: &Job<'_>, progression: Progression) -> Result<()> {
        if self.progressions.len() == self.progressions.capacity() {
            let more = self.progressions.len().div_ceil(2).max(1);
            job.hold((more * size_of::<Progression>()) as u64)?;
            self.progressions.reserve_exact(more);
        }
        self.progressions.push(progression);
        Ok(())
    }

    pub fn get(&self, index: u64) -> Key {
        let own = &self.progressions[self.progressions.partition_point(|it| it.start <= index) - 1];
        own.first + own.stride * Key::from(index - own.start)
    }

    /// From each key to the next, with the index at which each distance is first arrived at, and how often in a row.
    fn strides(&self) -> impl Iterator<Item = (Range<u64>, Key)> {
        let ends = self.progressions.iter().skip(1).map(|next| next.start).chain([self.len]);
        let of_one = |(own, end): (&Progression, u64)| {
            let at_its_start = (own.start > 0).then(|| (own.start..own.start + 1, own.first - self.get(own.start - 1)));
            at_its_start.into_iter().chain([(own.start + 1..end, own.stride)])
        };
        self.progressions.iter().zip(ends).flat_map(of_one).filter(|(indices, _)| !indices.is_empty())
    }

    /// Whether each is below the one before.
    pub fn fall(&self) -> bool {
        self.strides().all(|(_, stride)| stride < 0)
    }

    pub fn negate(&mut self) {
        for progression in &mut self.progressions {
            progression.first = -progression.first;
            progression.stride = -progression.stride;
        }
        self.last = self.last.map(|last| -last);
    }

    /// Between neighbours that rise.
    pub fn distances(&self) -> Vec<Distance> {
        let rising = self.strides().filter(|&(_, stride)| stride > 0);
        rising.map(|(indices, stride)| Distance { length: stride as f64, count: indices.end - indices.start }).collect()
    }

    /// The indices of the keys that are not above the one before.
    pub fn descents(&self) -> impl Iterator<Item = u64> {
        self.strides().filter(|&(_, stride)| stride <= 0).flat_map(|(indices, _)| indices)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::{Hooks, Scanner};

    #[test]
    fn any_keys_read_back_and_even_ones_take_one_progression() {
        let scanner = Scanner::new(crate::Backend::Cpu).unwrap();
        let job = Job::new(&scanner, &Hooks::default());
        let mut rng = fastrand::Rng::with_seed(0);
        for _ in 0..100 {
            let mut keys = Keys::default();
            let mut plain = vec![rng.i128(-5..5)];
            keys.push(&job, plain[0]).unwrap();
            for _ in 0..rng.usize(..8) {
                let stride = rng.i128(-1..3);
                let count = rng.u64(1..7);
                keys.continue_by(&job, stride, count).unwrap();
                for _ in 0..count {
                    plain.push(plain[plain.len() - 1] + stride);
                }
            }
            assert!((0..keys.len()).map(|index| keys.get(index)).eq(plain.iter().copied()));
            assert!(keys.descents().eq((1..plain.len()).filter(|&at| plain[at] <= plain[at - 1]).map(|at| at as u64)));
        }
        let mut even = Keys::default();
        for key in 0..10_000 {
            even.push(&job, 7 * key).unwrap();
        }
        assert_eq!(even.progressions.len(), 1);
    }
}
