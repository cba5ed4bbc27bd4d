//! Adding steps to a cube, in place.

use itertools::Itertools;
use serde::Serialize;

use super::Scanner;
use crate::convention::Variable;
use crate::engine::coordinates::Coordinates;
use crate::engine::job::{Hooks, Job};
use crate::engine::retile::DEFAULT_MAX_MEM;
use crate::engine::{Run, Selection};
use crate::error::{Result, bail};
use crate::format::Format;
use crate::geometry::{Region, Runs};
use crate::setters::setters;
use crate::source::{ChunkReader, OpenShards};
use crate::store::Location;
use crate::view::{self, Grown, Growth, JoinOptions, Overlap, Request};
use crate::write::{AppendPlan, StoredCube};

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
    /// The inputs' steps that the cube had already, and that were not read.
    pub kept: u64,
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
    /// Steps that it has are kept, so the same call can be made every night. Whenever it is killed, every old cell
    /// reads as before, unless it was being replaced, and the same call then finishes the job.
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
    /// If an input does not fit the cube, which is found before anything is written, if another append is at work on
    /// the folder, or if a chunk cannot be read or written.
    pub fn append(
        &self,
        cube: impl Into<Location>,
        inputs: impl IntoIterator<Item = impl Into<Location>>,
        options: &AppendOptions,
    ) -> Result<AppendReport> {
        let job = Job::new(self, &options.hooks).within(options.max_mem).durable(true);
        let location = cube.into();
        // Before the cube is read, so that no other run changes it afterwards.
        let store = location.open_folder(&job.opener)?;
        let _lock = store.writable()?.lock()?;
        let cube = job.open(&location, &[])?;
        cube.require_readable()?;
        let stored = StoredCube::of(&cube)?;

        let locations = Location::list(inputs).expanded(&job.opener)?;
        let request = Request { arrays: &options.arrays, options: &options.join };
        let grown = view::grow(&job, cube, &locations, request, &options.selection)?;
        let plan = AppendPlan::new(&job, &stored, &grown, &location, options.max_mem)?;
        let replaces = options.join.overlap == Some(Overlap::Last);
        if !replaces {
            for (path, growth) in &grown.growths {
                warn_of_empty_steps(&job, &grown, stored.format(), path, growth)
                    .map_err(|error| error.in_array(path))?;
            }
        }
        if !options.dry_run {
            plan.execute(&job, &grown.dataset)?;
        }
        report(&job, grown, replaces, options.dry_run)
    }
}

fn report(job: &Job<'_>, grown: Grown, replaces: bool, dry_run: bool) -> Result<AppendReport> {
    let Grown { dataset, dimension, growths } = grown;
    let leading = dataset.arrays.iter().filter(|array| growths.contains_key(&array.path));
    let Some(leading) = leading.min_by_key(|array| (!array.is_coordinate(), array.path.len())) else {
        bail!(InvalidArgument, "no array of the cube has the dimension {dimension}");
    };
    let growth = &growths[&leading.path];
    let length = leading.shape[growth.axis];
    let repeated = growth.repeated.len() as u64;
    let replaced = if replaces { repeated } else { 0 };
    let appended = length - growth.old_length;
    Ok(AppendReport { dimension, appended, kept: repeated - replaced, replaced, length, dry_run, run: job.finish() })
}

/// A kept step without a stored chunk is most likely a place that was kept for the very input that is now passed over.
fn warn_of_empty_steps(job: &Job<'_>, grown: &Grown, cube: &dyn Format, path: &str, growth: &Growth) -> Result<()> {
    let is_data = |array: &&Variable| array.reason_to_skip.is_none() && !array.is_coordinate();
    let Some(variable) = grown.dataset.array(path).filter(is_data) else { return Ok(()) };
    let Some((&first, &last)) = growth.repeated.first().zip(growth.repeated.last()) else { return Ok(()) };
    let Some(stored) = cube.look_up(path)? else { return Ok(()) };
    let source = cube.open(&stored)?;
    let mut ranges = Region::whole(source.shape()).ranges().to_vec();
    ranges[growth.axis] = first..last + 1;
    let shards = OpenShards::for_workers(1, [&source]);
    let list = || ChunkReader::listed(&source, &Region::new(ranges), &shards, &job.opener.stop);
    let mut with_data = Runs::default();
    for region in job.on_workers_for(source.access, list)?.listed_regions() {
        with_data.insert(region.ranges()[growth.axis].clone());
    }
    let empty = growth.repeated.iter().filter(|&&step| !with_data.covers(&(step..step + 1))).collect_vec();
    let Some(&&step) = empty.first() else { return Ok(()) };
    let value = Coordinates::new(job, &grown.dataset).at(variable, growth.axis, [step; 2])?;
    let shown = value.map_or_else(|| step.to_string(), |(scale, [value, _])| scale.say(value));
    job.meter.warn(format!(
        "{path} has no stored data in {} of the steps that are kept, first in {shown}; --overlap last replaces them",
        empty.len()
    ));
    Ok(())
}
