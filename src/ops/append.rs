//! Adding steps to a cube, in place.

use std::time::Duration;

use serde::Serialize;

use super::Scanner;
use crate::engine::job::{Hooks, Job};
use crate::engine::retile::DEFAULT_MAX_MEM;
use crate::engine::{Run, Selection};
use crate::error::{Result, bail};
use crate::geometry::Runs;
use crate::setters::setters;
use crate::store::Location;
use crate::view::{self, Addition, Grown, JoinOptions, Overlap, Request};
use crate::write::{AppendPlan, LockedCube};

/// How to append.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AppendOptions {
    /// The paths of the inputs' arrays or groups to take. With none, all are. The cube's others get missing steps.
    pub arrays: Vec<String>,
    /// The part of each input to take.
    pub selection: Selection,
    /// How the inputs are joined. [`Overlap::Last`] also replaces the steps that the cube has.
    pub join: JoinOptions,
    /// How far a new step may lie past the one before. The default is 100 usual distances, since more is likely a wrong date.
    pub max_gap: Option<Duration>,
    /// Checks everything and reports the same numbers, but writes nothing.
    pub dry_run: bool,
    /// Bounds the buffers of all threads together, in bytes. The default is 1 GiB.
    pub max_mem: u64,
    /// Progress and cancellation.
    pub hooks: Hooks,
}

impl Default for AppendOptions {
    fn default() -> Self {
        Self {
            arrays: Vec::new(),
            selection: Selection::default(),
            join: JoinOptions::default(),
            max_gap: None,
            dry_run: false,
            max_mem: DEFAULT_MAX_MEM,
            hooks: Hooks::default(),
        }
    }
}

setters!(AppendOptions {
    arrays: each(impl IntoIterator<Item = impl Into<String>>),
    selection: (Selection),
    join: (JoinOptions),
    max_gap: some(Duration),
    dry_run: (bool),
    max_mem: (u64),
    hooks: (Hooks),
});

/// The result of an append, in steps. It serialises to the JSON of `chunkscan append --json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct AppendReport {
    /// The dimension along which the cube grows.
    pub dimension: String,
    /// The new steps, with those that no input has and a grid makes.
    pub appended: u64,
    /// The inputs' steps that the cube had already, and that stay as they were.
    pub kept: u64,
    /// Those in which some array had no valid cell, and now has the inputs' late ones.
    pub filled: u64,
    /// Those that it had, and that are now the inputs'.
    pub replaced: u64,
    /// How many the cube has now.
    pub length: u64,
    /// Whether nothing was written.
    pub dry_run: bool,
    /// The backend, the warnings and the cost.
    #[serde(flatten)]
    pub run: Run,
}

impl Scanner {
    /// Adds the steps of some stores, files or patterns to the end of a Zarr cube. Its chunks, shards and codecs stay.
    ///
    /// Steps that have data are kept and blank ones are filled, so the same call can be made every night. Whenever it is
    /// killed, every cell that had data reads as before, unless it was being replaced, and the same call then finishes the job.
    ///
    /// ```no_run
    /// use chunkscan::{AppendOptions, Backend, Scanner};
    ///
    /// let report = Scanner::new(Backend::Auto)?.append("cube.zarr", ["days/*.nc"], &AppendOptions::default())?;
    /// println!("{} new steps", report.appended);
    /// # Ok::<(), chunkscan::Error>(())
    /// ```
    ///
    /// # Errors
    /// If an input does not fit the cube, which is found before anything is written, if another run is writing to
    /// its hierarchy, or if a chunk cannot be read or written.
    #[tracing::instrument(skip_all)]
    pub fn append(
        &self,
        cube: impl Into<Location>,
        inputs: impl IntoIterator<Item = impl Into<Location>>,
        options: &AppendOptions,
    ) -> Result<AppendReport> {
        let job = Job::new(self, &options.hooks).within(options.max_mem).durable(true);
        let location = cube.into();
        let (cube, dataset) = LockedCube::open(&job, location.clone(), options.dry_run)?;
        let addition = Addition {
            inputs: &without_the_cube(&job, Location::list(inputs), &location)?,
            request: Request { arrays: &options.arrays, options: &options.join },
            selection: &options.selection,
            max_gap: options.max_gap,
        };
        let grown = view::grow(&job, dataset, &cube.record.unfinished, &addition)?;
        let plan = AppendPlan::new(&job, &cube, &grown, options.max_mem)?;
        if !options.dry_run {
            plan.execute(&job)?;
        }
        // Letting go of its lock takes a request, which the report counts.
        drop(plan);
        drop(cube);
        report(&job, &grown, options)
    }
}

/// A pattern may well match the cube, whose steps would then overlap all others.
fn without_the_cube(job: &Job<'_>, inputs: Location, cube: &Location) -> Result<Vec<Location>> {
    let all = inputs.expanded(&job.opener)?;
    let mut others = Vec::new();
    for input in &all {
        match (input.lies_within(cube, &job.opener)?, cube.lies_within(input, &job.opener)?) {
            (true, true) => {}
            (false, true) => bail!(Refused, "the input {input} holds the cube"),
            _ => others.push(input.clone()),
        }
    }
    if others.is_empty() && !all.is_empty() {
        bail!(Refused, "there is no input but the cube itself");
    }
    Ok(others)
}

/// In the steps of the outermost coordinate.
fn report(job: &Job<'_>, grown: &Grown, options: &AppendOptions) -> Result<AppendReport> {
    let Grown { dataset, dimension, growths } = grown;
    let is_coordinate = |path: &String| growths[path].coordinate.as_ref() == Some(path);
    let leading = dataset.arrays.iter().filter(|array| growths.contains_key(&array.path));
    let Some(leading) = leading.min_by_key(|array| (!is_coordinate(&array.path), array.path.len())) else {
        bail!(InvalidArgument, "no array of the cube has the dimension {dimension}");
    };
    let growth = &growths[&leading.path];
    let length = leading.shape[growth.axis];
    let beside_it = growths.values().filter(|other| other.coordinate == growth.coordinate);
    let filled = beside_it.flat_map(|other| other.filled.iter()).collect::<Runs>().count();
    let repeated = growth.repeated.count();
    let replaced = if options.join.overlap == Some(Overlap::Last) { repeated } else { 0 };
    Ok(AppendReport {
        dimension: dimension.clone(),
        appended: length - growth.old_length,
        kept: repeated - replaced - filled,
        filled,
        replaced,
        length,
        dry_run: options.dry_run,
        run: job.finish(),
    })
}
