//! The result of the reduction, the same from every backend.

use serde::{Deserialize, Serialize};

use super::{Bits, Digest, Judge, Moments, Step, Steps};
use crate::geometry::{Region, hull};

/// How much a scan finds out. Each depth includes the ones before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Depth {
    /// Which chunks are empty, and which of those are prunable.
    #[default]
    Emptiness,
    /// Also the smallest region that holds every valid cell.
    Domain,
    /// Also the count, minimum and maximum of the valid cells.
    Stats,
}

impl Depth {
    /// As the command and Python ask for it.
    pub(crate) fn of_switches(domain: bool, stats: bool) -> Self {
        match (domain, stats) {
            (_, true) => Self::Stats,
            (true, false) => Self::Domain,
            (false, false) => Self::Emptiness,
        }
    }
}

/// What a reduction finds besides the flags, which it always does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Measures {
    pub bounds: bool,
    pub count: bool,
    pub extremes: bool,
    /// The axis along which each step is told apart: whether it has data, and its count and extremes if those are measured.
    pub steps: Option<usize>,
}

impl Measures {
    pub const FLAGS: Self = Self { bounds: false, count: false, extremes: false, steps: None };
    pub const BOUNDS: Self = Self { bounds: true, ..Self::FLAGS };
    pub const STATS: Self = Self { count: true, extremes: true, ..Self::BOUNDS };

    /// Whether one valid cell of a chunk can never be enough to know.
    pub fn needs_every_cell(self) -> bool {
        self.count || self.extremes
    }

    /// A step with no more in it than is measured.
    pub fn step(self, valid: u64, extremes: Option<(u64, u64)>) -> Step {
        Step::new(
            if self.count { valid } else { valid.min(1) },
            if self.extremes && valid > 0 { extremes } else { None },
        )
    }
}

impl From<Depth> for Measures {
    fn from(depth: Depth) -> Self {
        match depth {
            Depth::Emptiness => Self::FLAGS,
            Depth::Domain => Self::BOUNDS,
            Depth::Stats => Self::STATS,
        }
    }
}

/// What is known of some cells. What was not measured is zero or `None`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub has_data: bool,
    pub all_fill: bool,
    pub all_nan: bool,
    pub bounds: Option<Region>,
    /// Without the background.
    pub valid: u64,
    /// Only counted beside a background, whose cells are then all that are in neither count.
    pub missing: u64,
    /// The least and the greatest [`super::DataType::sort_key`].
    pub extremes: Option<(u64, u64)>,
    /// `None` also where no cell is valid.
    pub steps: Option<Box<Steps>>,
    /// `None` also where no cell is valid.
    pub moments: Option<Box<Moments>>,
    /// Where there are no steps to have one each.
    pub digest: Digest,
}

impl Summary {
    /// Of no cells: merging it changes nothing.
    pub const NOTHING: Self = Self {
        has_data: false,
        all_fill: true,
        all_nan: true,
        bounds: None,
        valid: 0,
        missing: 0,
        extremes: None,
        steps: None,
        moments: None,
        digest: Digest::ZERO,
    };

    /// Of `cells` cells with the same bits, which `bounds` holds tightly.
    pub fn uniform(judge: &Judge, bits: Bits, cells: u64, bounds: Option<Region>) -> Self {
        let has_data = judge.is_valid(bits);
        Self {
            has_data,
            all_fill: judge.fill == Some(bits),
            all_nan: judge.data_type.is_nan(bits),
            bounds: if has_data { bounds } else { None },
            valid: if has_data { cells } else { 0 },
            missing: 0,
            extremes: if has_data { judge.data_type.sort_key(bits).map(|key| (key, key)) } else { None },
            steps: None,
            moments: None,
            digest: Digest::ZERO,
        }
    }

    /// Takes in the moments of each step, or without steps those of all its cells.
    pub fn set_moments(&mut self, each: Vec<Moments>) {
        if !self.has_data {
            return;
        }
        let mut whole = Moments::default();
        for moments in &each {
            whole.merge(moments.clone());
        }
        self.moments = Some(Box::new(whole));
        if let Some(steps) = &mut self.steps {
            steps.moments = each;
        }
    }

    /// Takes in the digest of each step, or without an axis that of all its cells.
    pub fn set_digests(&mut self, axis: Option<usize>, digests: Vec<Digest>) {
        match axis {
            None => self.digest = digests[0],
            Some(axis) if self.has_data || digests.iter().any(|&digest| digest != Digest::ZERO) => {
                let steps = self.steps_along(axis, digests.len());
                steps.digests = digests;
            }
            Some(_) => {}
        }
    }

    /// `present` is the count of the same box, in which the background was valid.
    pub fn set_missing(&mut self, present: Self, shape: &[u64], axis: Option<usize>) {
        let cells: u64 = shape.iter().product();
        self.missing = cells - present.valid;
        if self.missing == 0 {
            return;
        }
        let Some(axis) = axis else { return };
        let length = shape[axis] as usize;
        let present = present.steps.map_or_else(|| vec![Step::NOTHING; length], |steps| steps.each);
        self.steps_along(axis, length).missing = present.iter().map(|step| cells / shape[axis] - step.valid).collect();
    }

    fn steps_along(&mut self, axis: usize, length: usize) -> &mut Steps {
        self.steps.get_or_insert_with(|| Box::new(Steps::new(axis, 0, vec![Step::NOTHING; length])))
    }

    pub fn merge(&mut self, other: Self) {
        self.has_data |= other.has_data;
        self.all_fill &= other.all_fill;
        self.all_nan &= other.all_nan;
        self.bounds = hull(self.bounds.take(), other.bounds);
        self.valid += other.valid;
        self.missing += other.missing;
        self.digest += other.digest;
        match (&mut self.steps, other.steps) {
            (Some(ours), Some(theirs)) => ours.merge(*theirs),
            (ours, theirs) => *ours = ours.take().or(theirs),
        }
        if let Some(theirs) = other.moments {
            self.moments.get_or_insert_default().merge(*theirs);
        }
        self.extremes = self.extremes.into_iter().chain(other.extremes).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    }

    /// The same, for cells that start at `origin`.
    pub fn shifted(mut self, origin: &[u64]) -> Self {
        if let Some(steps) = &mut self.steps {
            steps.first += origin[steps.axis];
        }
        self.reframed(|bounds| bounds.shifted(origin))
    }

    /// The same, with its bounds in another frame.
    pub fn reframed(self, reframe: impl FnOnce(&Region) -> Region) -> Self {
        Self { bounds: self.bounds.as_ref().map(reframe), ..self }
    }
}

impl FromIterator<Summary> for Summary {
    fn from_iter<I: IntoIterator<Item = Summary>>(parts: I) -> Self {
        let mut whole = Self::NOTHING;
        for part in parts {
            whole.merge(part);
        }
        whole
    }
}

impl Default for Summary {
    fn default() -> Self {
        Self::NOTHING
    }
}
