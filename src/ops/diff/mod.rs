//! Whether two copies hold the same cells.

mod comparer;
mod opaque;
mod side;
mod walk;

use std::sync::Arc;

use itertools::{EitherOrBoth, Itertools};
use parking_lot::Mutex;
use serde::Serialize;

use self::walk::Pair;
use super::{Run, Scanner, Skipped};
use crate::backend::Arbiter;
use crate::convention::Variable;
use crate::engine::Selection;
use crate::engine::coordinates::Coordinates;
use crate::engine::job::{Hooks, Job};
use crate::engine::report::PerArray;
use crate::engine::retile::DEFAULT_MAX_MEM;
use crate::engine::survey::side_by_side;
use crate::error::{Error, ErrorKind, Result};
use crate::format::Dataset;
use crate::geometry::Region;
use crate::setters::setters;
use crate::source::Source;
use crate::store::{Location, is_within};

/// Starts the reason of a mismatch that shows no difference.
const NOT_COMPARED: &str = "not compared";

/// What to compare.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DiffOptions {
    /// The paths of the arrays or groups to compare. With none, all are.
    pub arrays: Vec<String>,
    /// The part of each array to compare. Coordinate values are those of the first copy.
    pub selection: Selection,
    /// Lets any NaN match any other.
    pub any_nan: bool,
    /// Bounds the buffers of all threads together, in bytes. The default is 1 GiB.
    pub max_mem: u64,
    /// Progress and cancellation.
    pub hooks: Hooks,
}

impl Default for DiffOptions {
    fn default() -> Self {
        let (arrays, selection, hooks) = Default::default();
        Self { arrays, selection, any_nan: false, max_mem: DEFAULT_MAX_MEM, hooks }
    }
}

setters!(DiffOptions {
    arrays: each(impl IntoIterator<Item = impl Into<String>>),
    selection: (Selection),
    any_nan: (bool),
    max_mem: (u64),
    hooks: (Hooks),
});

/// The result of a comparison. It serialises to the JSON of `chunkscan diff --json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DiffReport {
    /// Whether both have the same arrays, all were compared, and no cell differs.
    pub same: bool,
    /// The paths of the arrays that the second lacks.
    pub only_in_first: Vec<String>,
    /// The paths of the arrays that the first lacks.
    pub only_in_second: Vec<String>,
    /// The arrays that differ in shape or type, or that could not be compared.
    pub mismatched: Vec<Skipped>,
    /// The arrays whose cells were compared.
    pub arrays: Vec<ArrayDiff>,
    /// The arrays whose cells cannot be decoded. They are the same if their layout and stored bytes are.
    pub skipped: Vec<Skipped>,
    /// One for each array that could not be read.
    pub errors: Vec<Error>,
    /// The backend, the warnings and the cost.
    #[serde(flatten)]
    pub run: Run,
}

impl DiffReport {
    /// Whether they are known not to be the same.
    pub(crate) fn shows_a_difference(&self) -> bool {
        self.only_in_first.len() + self.only_in_second.len() > 0
            || self.mismatched.iter().any(|array| !array.reason.starts_with(NOT_COMPARED))
            || self.arrays.iter().any(|array| array.differing > 0)
    }
}

/// How one array differs between two copies.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ArrayDiff {
    /// Its path in both.
    pub path: String,
    /// The number of cells with other bits.
    pub differing: u64,
    /// The smallest region that holds them all.
    pub differing_region: Option<Region>,
}

/// What follows from the metadata of an array that both have.
enum Match {
    Comparable([Arc<dyn Source>; 2]),
    Mismatched(String),
    Undecodable(String),
}

impl Scanner {
    /// Compares the cells of two stores or files by their bits, whatever their formats, chunks, codecs and fill values.
    ///
    /// # Errors
    /// If either does not exist, the selection fits no array, the device fails or the job is cancelled.
    /// A difference is no error: see [`DiffReport::same`].
    pub fn diff(
        &self,
        first: impl Into<Location>,
        second: impl Into<Location>,
        options: &DiffOptions,
    ) -> Result<DiffReport> {
        let (job, locations) = (Job::new(self, &options.hooks), [first.into(), second.into()]);
        let sides = [job.open(&locations[0], &options.arrays)?, job.open(&locations[1], &options.arrays)?];
        let regions = options.selection.regions(&Coordinates::new(&job, &sides[0]))?;
        let mut outcome = PerArray { arrays: Vec::new(), skipped: Vec::new(), errors: errors(&sides, &locations) };
        let (mut only, mut mismatched) = ([Vec::new(), Vec::new()], Vec::new());
        let has_failed =
            |path: &str| outcome.errors.iter().filter_map(Error::array).any(|failed| is_within(path, failed));
        let both = sides[0].arrays.iter().merge_join_by(&sides[1].arrays, |a, b| a.path.cmp(&b.path));
        for found in
            both.filter(|found| found.is_both() || !has_failed(&found.clone().reduce(|a, _| a).path)).collect_vec()
        {
            let (a, b) = match found {
                EitherOrBoth::Both(a, b) => (a, b),
                one => {
                    only[usize::from(one.is_right())].push(one.reduce(|a, _| a).path.clone());
                    continue;
                }
            };
            let entry = |reason: String| Skipped { path: a.path.clone(), reason };
            let settled = match_up(&job, &sides, [a, b]).and_then(|matched| {
                match matched {
                    Match::Comparable(arrays) => {
                        let arrays = [0, 1].map(|side| named(&sides[side], &arrays[side], &locations[side]));
                        outcome.arrays.push(Pair::new(arrays, regions.of(a)?, options)?);
                    }
                    Match::Mismatched(reason) => mismatched.push(entry(reason)),
                    Match::Undecodable(reason) => {
                        outcome.skipped.push(entry(reason));
                        mismatched.extend(
                            opaque::difference(&job, &sides, &a.path)?
                                .map(|why| entry(format!("{NOT_COMPARED}: {why}"))),
                        );
                    }
                }
                Ok(())
            });
            match settled {
                Err(error) if !error.ends_job() => outcome.errors.push(error.in_array(&a.path)),
                other => other?,
            }
        }
        for path in sides.iter().flat_map(|side| &side.external_links).unique() {
            let entry = |reason: String| Skipped { path: path.clone(), reason };
            outcome.skipped.push(entry(Dataset::EXTERNAL_LINK.into()));
            mismatched.push(entry(format!("{NOT_COMPARED}: {}", Dataset::EXTERNAL_LINK)));
        }
        let PerArray { arrays, skipped, errors } = outcome.then(|pairs| compare_all(&job, &pairs, options))?;
        let is_complete = only.iter().all(Vec::is_empty) && mismatched.is_empty() && errors.is_empty();
        let (same, [only_in_first, only_in_second]) =
            (is_complete && arrays.iter().all(|array| array.differing == 0), only);
        Ok(DiffReport { same, only_in_first, only_in_second, mismatched, arrays, skipped, errors, run: job.finish() })
    }
}

/// The errors of a file name it already.
fn named(dataset: &Dataset, array: &Arc<dyn Source>, location: &Location) -> Arc<dyn Source> {
    if dataset.format.is_zarr() {
        Arc::new(side::InCopy { array: array.clone(), location: location.to_string() })
    } else {
        array.clone()
    }
}

/// Those of the metadata. A path that was asked for and that only one side has is a difference, and no error.
fn errors(sides: &[Dataset; 2], locations: &[Location; 2]) -> Vec<Error> {
    let lacks = |side: &Dataset, path: Option<&str>| {
        side.errors.iter().any(|it| it.kind() == ErrorKind::NotFound && it.array() == path)
    };
    let counts =
        |error: &&Error| error.kind() != ErrorKind::NotFound || sides.iter().all(|side| lacks(side, error.array()));
    sides
        .iter()
        .zip(locations)
        .flat_map(|(side, location)| side.errors.iter().filter(counts).map(move |it| it.clone().during(location)))
        .collect()
}

fn match_up(job: &Job<'_>, sides: &[Dataset; 2], [a, b]: [&Variable; 2]) -> Result<Match> {
    if a.shape != b.shape {
        return Ok(Match::Mismatched(format!(
            "the shape is {:?} in the first and {:?} in the second",
            a.shape, b.shape
        )));
    }
    match (&a.reason_to_skip, &b.reason_to_skip) {
        (Some(reason), Some(_)) => return Ok(Match::Undecodable(reason.clone())),
        (None, None) => {}
        _ => return Ok(Match::Mismatched("the type is numeric in only one of them".into())),
    }
    let (first, second) = match (sides[0].format.open(a), sides[1].format.open(b)) {
        (Ok(first), Ok(second)) => (first, second),
        (Err(error), _) | (_, Err(error)) => {
            let lacks_codec = error.kind() == ErrorKind::Unsupported && sides.iter().all(|side| side.format.is_zarr());
            return if lacks_codec { Ok(Match::Undecodable(error.cause().to_owned())) } else { Err(error) };
        }
    };
    if (first.data_type, &first.numpy_type) != (second.data_type, &second.numpy_type) {
        let [a, b] = [&first, &second].map(|array| array.type_name());
        return Ok(Match::Mismatched(format!("the type is {a} in the first and {b} in the second")));
    }
    for ((what, ours), (_, theirs)) in
        first.meaning().into_iter().zip(second.meaning()).filter(|(ours, theirs)| ours != theirs)
    {
        let name = if a.path.is_empty() { "the array" } else { &a.path };
        job.meter.warn(format!("{name} has the {what} {ours} in the first and {theirs} in the second, so the same bits may not mean the same"));
    }
    Ok(Match::Comparable([first, second]))
}

fn compare_all(job: &Job<'_>, pairs: &[Pair], options: &DiffOptions) -> Result<Vec<Result<ArrayDiff>>> {
    let paths = pairs.iter().map(Pair::path).collect_vec();
    let found = job.shared_each(&paths, None, |share| {
        let arbiter = Arbiter::new(
            job.backends(),
            &job.meter,
            pairs.iter().map(Pair::decodable_bytes).fold(0, u64::saturating_add),
            job.scanner.threads,
        );
        let compare = |pair: &Pair| match pair.compare(job, &arbiter, share) {
            Err(error) if error.ends_job() => Err(error),
            outcome => Ok(outcome),
        };
        // Arrays in the same chunks need no tiles, so they share the threads. The others each take the whole budget.
        let outcomes = pairs.iter().map(|pair| (pair, Mutex::new(None))).collect_vec();
        let hungriest = pairs.iter().filter(|pair| pair.is_aligned()).map(Pair::worker_bytes).max().unwrap_or(1);
        let workers = job
            .workers_for(pairs.iter().flat_map(Pair::accesses), 0)
            .min((options.max_mem / hungriest).max(1) as usize);
        job.on_workers(workers, || {
            side_by_side(&outcomes, |(pair, outcome)| {
                *outcome.lock() = pair.is_aligned().then(|| compare(pair)).transpose()?;
                Ok(())
            })
        })?;
        outcomes.into_iter().map(|(pair, outcome)| outcome.into_inner().map_or_else(|| compare(pair), Ok)).collect()
    })?;
    let report = |(pair, found): (&Pair, Result<_>)| {
        let difference = pair.with_the_rest(found.map_err(|error: Error| error.for_array(pair.path()))?);
        Ok(ArrayDiff { path: pair.path().to_owned(), differing: difference.cells, differing_region: difference.bounds })
    };
    Ok(pairs.iter().zip(found).map(report).collect())
}
