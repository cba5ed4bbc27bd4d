//! Pairing the arrays of two copies, and settling all that needs no numbers compared.

use std::sync::Arc;

use itertools::{EitherOrBoth, Itertools};

use super::sameness;
use super::side::InCopy;
use super::undecoded::{self, Outcome};
use super::walk::Pair;
use super::{DiffOptions, Skipped};
use crate::convention::meaning::Disagreement;
use crate::convention::{Holds, Variable, not_numeric};
use crate::engine::coordinates::Coordinates;
use crate::engine::job::Job;
use crate::engine::report::PerArray;
use crate::engine::selection::Regions;
use crate::error::{Error, ErrorKind, Result};
use crate::format::Dataset;
use crate::geometry::Region;
use crate::source::Source;
use crate::store::is_within;

pub(super) struct Matches {
    /// The arrays of numbers that have yet to be compared.
    pub pairs: PerArray<Pair>,
    /// The paths that only the first has, and those that only the second has.
    pub only: [Vec<String>; 2],
    pub mismatched: Vec<Skipped>,
    /// How many of those may yet be the same.
    pub not_compared: usize,
}

pub(super) fn match_up(job: &Job<'_>, sides: &[Dataset; 2], options: &DiffOptions) -> Result<Matches> {
    let errors = errors_of_metadata(sides);
    let mut matcher = Matcher {
        job,
        sides,
        options,
        regions: options.selection.regions(&Coordinates::new(job, &sides[0]))?,
        second_coordinates: Coordinates::new(job, &sides[1]),
        found: Matches {
            pairs: PerArray { arrays: Vec::new(), skipped: Vec::new(), errors: errors.clone() },
            only: Default::default(),
            mismatched: Vec::new(),
            not_compared: 0,
        },
    };
    let has_failed =
        |array: &Variable| errors.iter().filter_map(Error::array).any(|failed| is_within(&array.path, failed));
    for found in sides[0].arrays.iter().merge_join_by(&sides[1].arrays, |a, b| a.path.cmp(&b.path)) {
        match found {
            EitherOrBoth::Left(array) | EitherOrBoth::Right(array) if has_failed(array) => {}
            EitherOrBoth::Left(array) => matcher.found.only[0].push(array.path.clone()),
            EitherOrBoth::Right(array) => matcher.found.only[1].push(array.path.clone()),
            EitherOrBoth::Both(first, second) => match matcher.add([first, second]) {
                Err(error) if !error.ends_job() => matcher.found.pairs.errors.push(error.in_array(&first.path)),
                outcome => outcome?,
            },
        }
    }
    for path in sides.iter().flat_map(|side| &side.external_links).unique() {
        matcher.found.add_undecoded(path, Dataset::EXTERNAL_LINK, Outcome::NotCompared(Dataset::EXTERNAL_LINK));
    }
    Ok(matcher.found)
}

/// A path that was asked for and that only one side has is a difference, and no error.
fn errors_of_metadata(sides: &[Dataset; 2]) -> Vec<Error> {
    let lacks = |side: &Dataset, path: Option<&str>| {
        side.errors.iter().any(|error| error.kind() == ErrorKind::NotFound && error.array() == path)
    };
    let mut errors = Vec::new();
    for side in sides {
        for error in &side.errors {
            if error.kind() != ErrorKind::NotFound || sides.iter().all(|side| lacks(side, error.array())) {
                errors.push(error.clone().during(&side.shown));
            }
        }
    }
    errors
}

impl Matches {
    fn add_mismatch(&mut self, path: &str, reason: String) {
        self.mismatched.push(Skipped { path: path.to_owned(), reason });
    }

    fn add_undecoded(&mut self, path: &str, reason: &str, outcome: Outcome) {
        self.pairs.skipped.push(Skipped { path: path.to_owned(), reason: reason.to_owned() });
        match outcome {
            Outcome::Same => {}
            Outcome::Differs(how) => self.add_mismatch(path, how),
            Outcome::NotCompared(why) => {
                self.add_mismatch(path, format!("not compared: {why}"));
                self.not_compared += 1;
            }
        }
    }
}

struct Matcher<'a> {
    job: &'a Job<'a>,
    sides: &'a [Dataset; 2],
    options: &'a DiffOptions,
    /// In the first copy.
    regions: Regions,
    second_coordinates: Coordinates<'a>,
    found: Matches,
}

impl Matcher<'_> {
    fn add(&mut self, arrays @ [first, second]: [&Variable; 2]) -> Result<()> {
        let region = self.regions.of(first)?;
        if !self.both_hold(arrays, &region)? {
            let reason = format!("the shape is {:?} in the first and {:?} in the second", first.shape, second.shape);
            self.found.add_mismatch(&first.path, reason);
            return Ok(());
        }
        match (&first.holds, &second.holds) {
            (Holds::Numbers, Holds::Numbers) => self.add_numbers(arrays, region),
            (Holds::Other(name), Holds::Other(_)) => self.add_undecoded(arrays, &not_numeric(name), &region),
            _ => {
                self.found.add_mismatch(&first.path, "the type is numeric in only one of them".into());
                Ok(())
            }
        }
    }

    /// Copies may differ in length along a selected dimension, if the selection comes to the same cells in both.
    fn both_hold(&self, [first, second]: [&Variable; 2], region: &Region) -> Result<bool> {
        if first.shape == second.shape {
            return Ok(true);
        }
        match self.options.selection.region(second, Some(&self.second_coordinates)) {
            Err(error) if error.kind() != ErrorKind::InvalidArgument => Err(error),
            own => Ok(own.ok().flatten().as_ref() == Some(region)),
        }
    }

    fn add_undecoded(&mut self, arrays: [&Variable; 2], reason: &str, region: &Region) -> Result<()> {
        let outcome = undecoded::compare(self.job, self.sides, arrays, region)?;
        self.found.add_undecoded(&arrays[0].path, reason, outcome);
        Ok(())
    }

    fn add_numbers(&mut self, arrays: [&Variable; 2], region: Region) -> Result<()> {
        let sources = match [0, 1].map(|side| self.open(side, arrays[side])) {
            [Ok(first), Ok(second)] => [first, second],
            [Err(error), _] | [_, Err(error)] => {
                let lacks_codec =
                    error.kind() == ErrorKind::Unsupported && self.sides.iter().all(Dataset::can_copy_objects);
                return if lacks_codec { self.add_undecoded(arrays, error.cause(), &region) } else { Err(error) };
            }
        };
        for disagreement in sameness::disagreements(&sources, self.options) {
            if !disagreement.is_only_unsaid(arrays) {
                let Disagreement { what, first, other } = disagreement;
                let reason = format!("the {what} is {first} in the first and {other} in the second");
                self.found.add_mismatch(&arrays[0].path, reason);
                return Ok(());
            }
            self.warn(arrays[0].shown(), disagreement);
        }
        for (holder, disagreement) in self.sides[0].legend_disagreements(&self.sides[1], arrays)? {
            self.warn(&holder, disagreement);
        }
        self.found.pairs.arrays.push(Pair::new(sources, region, self.options)?);
        Ok(())
    }

    /// So that its errors say which copy it is in.
    fn open(&self, side: usize, variable: &Variable) -> Result<Arc<dyn Source>> {
        let dataset = &self.sides[side];
        let array = dataset.format.open(variable)?;
        Ok(if dataset.names_itself() { array } else { Arc::new(InCopy { array, location: dataset.shown.clone() }) })
    }

    fn warn(&self, name: &str, Disagreement { what, first, other }: Disagreement) {
        self.job.meter.warn(format!(
            "{name} has the {what} {first} in the first and {other} in the second, so the same bits may not mean the same"
        ));
    }
}
