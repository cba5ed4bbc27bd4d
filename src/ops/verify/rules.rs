//! Holding what was measured of an array to the rules.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use itertools::Itertools;

use super::options::{ValueRange, VerifyOptions};
use super::report::{Breach, Rule};
use crate::convention::{Instant, Packing, say_interval};
use crate::element::{Class, DataType, Scalar};
use crate::error::{Result, error};
use crate::geometry::Runs;
use crate::ops::Profile;

/// How an array's cells are told, and compared with a range.
#[derive(Clone, Copy)]
pub(super) struct Values {
    pub data_type: DataType,
    pub packing: Option<Packing>,
}

impl Values {
    fn say(self, value: Scalar) -> String {
        if self.packing.is_some() { value.unpacked_text(self.data_type) } else { value.text_as(self.data_type) }
    }

    /// An end as a cell would hold it, so that a cell which was written as that number is within.
    fn as_cell(self, end: Scalar) -> Scalar {
        match self.packing {
            Some(packing) => packing.snap(end, self.data_type),
            None if self.data_type.class() == Class::Float => {
                end.to_bits(self.data_type).map_or(end, |bits| Scalar::from_bits(bits, self.data_type))
            }
            None => end,
        }
    }

    /// In words, which of the physical extremes lie outside a range.
    pub fn outside(self, range: &ValueRange, (least, greatest): (Scalar, Scalar)) -> Option<String> {
        let low = range.low.filter(|&low| least.compare(self.as_cell(low)).is_some_and(|order| order.is_lt()));
        let high = range.high.filter(|&high| greatest.compare(self.as_cell(high)).is_some_and(|order| order.is_gt()));
        let below = low.map(|low| format!("{} is below {low}", self.say(least)));
        let above = high.map(|high| format!("{} is above {high}", self.say(greatest)));
        Some(below.into_iter().chain(above).join(", and ")).filter(|words| !words.is_empty())
    }
}

/// The steps of one array.
pub(super) struct Judging<'a> {
    pub path: &'a str,
    pub profile: &'a Profile,
    pub values: Values,
    /// These breach nothing more.
    pub damaged: &'a Runs,
}

impl Judging<'_> {
    fn label(&self, step: u64) -> String {
        self.profile.label(step).unwrap_or_else(|| format!("step {step}"))
    }

    fn valid(&self, step: u64) -> u64 {
        self.profile.step(step).map_or(0, |step| step.valid)
    }

    fn is_whole(&self, step: u64) -> bool {
        !self.damaged.covers(&(step..step + 1))
    }

    fn whole_steps(&self) -> impl Iterator<Item = u64> {
        self.profile.steps.clone().filter(|&step| self.is_whole(step))
    }

    fn with_data(&self) -> impl Iterator<Item = u64> {
        self.whole_steps().filter(|&step| self.profile.has_data(step))
    }

    /// One for each run of `steps`, which rise. `say` tells what is wrong with a run.
    fn breaches(
        &self,
        rule: Rule,
        steps: impl Iterator<Item = u64>,
        say: impl Fn(&Range<u64>) -> String,
    ) -> Vec<Breach> {
        let joined = |first: Range<u64>, next: Range<u64>| {
            if first.end == next.start { Ok(first.start..next.end) } else { Err((first, next)) }
        };
        let mut breaches = Vec::new();
        for run in steps.map(|step| step..step + 1).coalesce(joined) {
            let when = [run.start, run.end - 1].into_iter().dedup().map(|step| self.label(step)).join(" to ");
            let reason = format!("{when}: {}", say(&run));
            breaches.push(Breach { path: self.path.to_owned(), rule, steps: Some(run), reason });
        }
        breaches
    }

    /// Those of the coordinate, which this array shares with others.
    pub fn uneven_steps(&self) -> Vec<Breach> {
        let before = |run: &Range<u64>| self.label(run.start - 1);
        let jumps = self.profile.jumps.iter().copied();
        let disorder = self.profile.disorder.iter().copied();
        let mut breaches = self.breaches(Rule::Jump, jumps, |run| format!("steps are left out after {}", before(run)));
        breaches.extend(self.breaches(Rule::Disorder, disorder, |run| match before(run) {
            same if same == self.label(run.start) => "repeats the step before".to_owned(),
            other => format!("is out of order after {other}"),
        }));
        breaches
    }

    pub fn out_of(&self, range: &ValueRange) -> Vec<Breach> {
        let outside = |step: u64| self.values.outside(range, self.profile.extremes(step)?);
        let steps = self.whole_steps().filter(|&step| outside(step).is_some());
        self.breaches(Rule::Range, steps, |run| {
            let widest = run.clone().filter_map(|step| self.profile.extremes(step)).reduce(|first, next| {
                let is_less = |a: Scalar, b: Scalar| a.compare(b).is_some_and(|order| order.is_lt());
                (
                    if is_less(next.0, first.0) { next.0 } else { first.0 },
                    if is_less(first.1, next.1) { next.1 } else { first.1 },
                )
            });
            widest.and_then(|extremes| self.values.outside(range, extremes)).unwrap_or_default()
        })
    }

    /// All but the ranges, for an array that is no coordinate.
    pub fn of_data(&self, options: &VerifyOptions) -> Result<Vec<Breach>> {
        let gaps = self.profile.gaps.iter().cloned().flatten().filter(|&step| self.is_whole(step));
        let mut breaches = self.breaches(Rule::Gap, gaps, |run| match self.valid(run.start) {
            0 => "no valid cell".to_owned(),
            _ => "nothing but background".to_owned(),
        });
        if let Some(share) = options.min_valid {
            breaches.extend(self.sparse_steps(share));
        }
        if options.varying {
            breaches.extend(self.unvarying_steps());
        }
        if let Some(age) = options.fresh {
            breaches.extend(self.stale_end(age)?);
        }
        Ok(breaches)
    }

    fn sparse_steps(&self, share: f64) -> Vec<Breach> {
        let counts = self.with_data().map(|step| self.valid(step)).sorted_unstable().collect_vec();
        if counts.is_empty() {
            return Vec::new();
        }
        let median = f64::midpoint(counts[(counts.len() - 1) / 2] as f64, counts[counts.len() / 2] as f64);
        // A quotient, since 0.07 times 100 is a little over 7.
        let steps = self.with_data().filter(|&step| self.valid(step) as f64 / median < share);
        self.breaches(Rule::MinValid, steps, |run| {
            let fewest = run.clone().map(|step| self.valid(step)).min().unwrap_or(0);
            format!("only {fewest} valid cells, {:.1}% of the median of {median}", 100.0 * fewest as f64 / median)
        })
    }

    fn unvarying_steps(&self) -> Vec<Breach> {
        let profile = self.profile;
        let only_value =
            |step: u64| profile.extremes(step).filter(|(least, greatest)| least == greatest).map(|both| both.0);
        let constant = self.with_data().filter(|&step| self.valid(step) > 1 && only_value(step).is_some());
        let mut breaches =
            self.breaches(Rule::Constant, constant, |run| match run.clone().filter_map(only_value).all_equal_value() {
                Ok(value) => format!("every valid cell is {}", self.values.say(value)),
                Err(_) => "each step has only one value".to_owned(),
            });
        let cells = |step: u64| (profile.step(step), profile.digests.get((step - profile.steps.start) as usize));
        let is_copy =
            |&step: &u64| step > profile.steps.start && self.is_whole(step - 1) && cells(step) == cells(step - 1);
        let say = |run: &Range<u64>| format!("the very cells of {}", self.label(run.start - 1));
        breaches.extend(self.breaches(Rule::Copy, self.with_data().filter(is_copy), say));
        breaches
    }

    fn stale_end(&self, age: Duration) -> Result<Vec<Breach>> {
        let coordinate = self.profile.coordinate.as_ref();
        let Some((coordinate, clock)) = coordinate.and_then(|it| Some((it, it.scale.clock()?))) else {
            let dimension = &self.profile.dimension;
            return Err(error!(
                InvalidArgument,
                "the age of a step is not known, since {dimension} has no coordinate of dates"
            ));
        };
        // A damaged step may have data.
        let candidates = self.profile.steps.clone().filter(|&step| self.profile.has_data(step) || !self.is_whole(step));
        let latest =
            candidates.filter_map(|step| Some((coordinate.scale.instant(coordinate.value(step))?, step))).max();
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as Instant;
        let oldest = clock.at_the_date_of(now - age.as_nanos() as Instant);
        let stale = latest.filter(|&(instant, step)| Some(instant) < oldest && self.is_whole(step));
        let say = |_: &Range<u64>| format!("the last step with data is older than {}", say_interval(age));
        Ok(self.breaches(Rule::Stale, stale.map(|(_, step)| step).into_iter(), say))
    }
}
