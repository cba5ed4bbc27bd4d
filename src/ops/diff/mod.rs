//! Whether two copies hold the same cells.

mod comparer;
mod matching;
mod sameness;
mod side;
mod undecoded;
mod walk;

use itertools::Itertools;
use serde::{Serialize, Serializer};

use self::matching::{Matches, match_up};
use self::walk::{Compared, Pair};
use super::{CoordinateRange, Run, Scanner, Skipped};
use crate::element::Scalar;
use crate::engine::Selection;
use crate::engine::coordinates::Coordinates;
use crate::engine::executor::Share;
use crate::engine::job::{Hooks, Job, side_by_side};
use crate::engine::pipeline::{Pipeline, Volume};
use crate::engine::report::PerArray;
use crate::engine::retile::DEFAULT_MAX_MEM;
use crate::error::{Error, Result};
use crate::geometry::Region;
use crate::setters::setters;
use crate::store::Location;
use crate::view::{self, JoinOptions, Request};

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
    /// With this or `rtol`, physical values are compared, whatever their types and packing. Times get no tolerance.
    ///
    /// A cell then differs if it is missing on one side only, or if `|a - b| > atol + rtol * |b|`.
    pub atol: Option<f64>,
    /// The share of the second copy's value by which a cell may be off too.
    pub rtol: Option<f64>,
    /// Bounds the buffers of all threads together, in bytes. The default is 1 GiB.
    pub max_mem: u64,
    /// How a pattern or a list becomes one dataset. What it unpacks or drops, it does in both copies.
    pub join: JoinOptions,
    /// Progress and cancellation.
    pub hooks: Hooks,
}

impl Default for DiffOptions {
    fn default() -> Self {
        Self {
            arrays: Vec::new(),
            selection: Selection::default(),
            any_nan: false,
            atol: None,
            rtol: None,
            max_mem: DEFAULT_MAX_MEM,
            join: JoinOptions::default(),
            hooks: Hooks::default(),
        }
    }
}

setters!(DiffOptions {
    arrays: each(impl IntoIterator<Item = impl Into<String>>),
    selection: (Selection),
    any_nan: (bool),
    atol: some(f64),
    rtol: some(f64),
    max_mem: (u64),
    join: (JoinOptions),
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
    /// The arrays that differ in shape, type, packing, units or calendar, text that differs, and whatever could not be compared.
    pub mismatched: Vec<Skipped>,
    /// The arrays whose cells were compared.
    pub arrays: Vec<ArrayDiff>,
    /// The arrays that are not numbers, or cannot be decoded. Unless they are `mismatched` too, they are the same.
    pub skipped: Vec<Skipped>,
    /// One for each array that could not be read.
    pub errors: Vec<Error>,
    /// The backend, the warnings and the cost.
    #[serde(flatten)]
    pub run: Run,
    /// How many of `mismatched` may yet be the same.
    #[serde(skip)]
    not_compared: usize,
}

impl DiffReport {
    /// Whether they are known not to be the same.
    pub(crate) fn shows_a_difference(&self) -> bool {
        self.only_in_first.len() + self.only_in_second.len() > 0
            || self.mismatched.len() > self.not_compared
            || self.arrays.iter().any(|array| array.differing > 0)
    }
}

/// How one array differs between two copies.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ArrayDiff {
    /// Its path in both.
    pub path: String,
    /// The number of cells that have other bits or lie outside the tolerance, or are missing in only one.
    pub differing: u64,
    /// The smallest region that holds them all.
    pub differing_region: Option<Region>,
    /// The coordinates at the ends of that region in the first copy, for each axis that has some.
    pub differing_coordinates: Vec<CoordinateRange>,
    /// With a tolerance, the largest error among the cells that are valid in both, if there are any.
    #[serde(serialize_with = "as_a_cell")]
    pub max_error: Option<f64>,
    /// Likewise the root of the exact mean of their squares.
    #[serde(serialize_with = "as_a_cell")]
    pub rms_error: Option<f64>,
    /// With a tolerance, how many of the differing cells are missing in only one.
    pub missing_on_one_side: Option<u64>,
}

/// JSON has no number for infinity.
fn as_a_cell<S: Serializer>(number: &Option<f64>, serializer: S) -> Result<S::Ok, S::Error> {
    number.map(Scalar::Float).serialize(serializer)
}

impl Scanner {
    /// Compares the cells of two stores or files, whatever their formats, chunks, codecs and fill values: by their bits,
    /// or within a tolerance.
    ///
    /// # Errors
    /// If either does not exist, the selection fits no array, the device fails or the job is cancelled.
    /// A difference is no error: see [`DiffReport::same`].
    #[tracing::instrument(skip_all)]
    pub fn diff(
        &self,
        first: impl Into<Location>,
        second: impl Into<Location>,
        options: &DiffOptions,
    ) -> Result<DiffReport> {
        options.check()?;
        let job = Job::new(self, &options.hooks).within(options.max_mem);
        let request = Request { arrays: &options.arrays, options: &options.join };
        let [first, second] = view::open_both(&job, [&first.into(), &second.into()], request)?;
        let (first, selection) = view::across_the_seam(&job, first, &options.selection)?;
        let crosses_the_seam = selection != options.selection;
        let second = if crosses_the_seam { view::across_the_seam(&job, second, &options.selection)?.0 } else { second };
        let sides = [first, second];
        let options = &DiffOptions { selection, ..options.clone() };
        let Matches { pairs, only, mismatched, not_compared } = match_up(&job, &sides, options)?;
        let coordinates = Coordinates::new(&job, &sides[0]);
        let PerArray { arrays, skipped, errors } =
            pairs.then(|pairs| compare_all(&job, &pairs, &coordinates, options))?;
        let is_complete = only.iter().all(Vec::is_empty) && mismatched.is_empty() && errors.is_empty();
        let same = is_complete && arrays.iter().all(|array| array.differing == 0);
        let [only_in_first, only_in_second] = only;
        let run = job.finish();
        Ok(DiffReport { same, only_in_first, only_in_second, mismatched, arrays, skipped, errors, run, not_compared })
    }
}

fn compare_all(
    job: &Job<'_>,
    pairs: &[Pair],
    coordinates: &Coordinates<'_>,
    options: &DiffOptions,
) -> Result<Vec<Result<ArrayDiff>>> {
    let paths = pairs.iter().map(Pair::path).collect_vec();
    let found = job.shared(&paths, |share| compare_share(job, pairs, share))?;
    let report = |(pair, found): (&Pair, Result<Compared>)| {
        let difference = pair.with_the_rest(found.map_err(|error| error.for_array(pair.path()))?);
        Ok(ArrayDiff {
            path: pair.path().to_owned(),
            differing: difference.cells,
            differing_coordinates: CoordinateRange::all_of(coordinates, pair.first(), difference.bounds.as_ref()),
            differing_region: difference.bounds,
            max_error: difference.errors.max(),
            rms_error: difference.errors.root_mean_square(),
            missing_on_one_side: options.has_tolerance().then_some(difference.errors.missing_on_one_side),
        })
    };
    Ok(pairs.iter().zip(found).map(report).collect())
}

/// Arrays in the same chunks need no tiles, so they share the threads. The others each take the whole budget.
fn compare_share(job: &Job<'_>, pairs: &[Pair], share: Share) -> Result<Vec<Result<Compared>>> {
    let most = pairs.iter().map(Pair::decodable_bytes).fold(0, u64::saturating_add);
    let decodable = crate::backend::Decodable { most, likely: 0 };
    let pipeline =
        Pipeline::new(job, Volume { all: pairs.iter().map(Pair::most_upload).max().unwrap_or(0), decodable });
    let compare = |pair: &Pair| match pair.compare(job, &pipeline, share) {
        Err(error) if error.ends_job() => Err(error),
        outcome => Ok(outcome),
    };
    let hungriest = pairs.iter().filter(|pair| pair.is_aligned()).map(Pair::worker_bytes).max().unwrap_or(1);
    let workers = job.workers_for(pairs.iter().flat_map(Pair::accesses), hungriest);
    let if_aligned = |pair: &Pair| pair.is_aligned().then(|| compare(pair)).transpose();
    let aligned = job.on_workers(workers, || side_by_side(pairs, if_aligned))?;
    pairs.iter().zip(aligned).map(|(pair, outcome)| outcome.map_or_else(|| compare(pair), Ok)).collect()
}
