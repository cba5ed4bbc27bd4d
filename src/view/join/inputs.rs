//! The datasets that are joined, and doing something with each of them.

use std::sync::Arc;

use itertools::{EitherOrBoth, Itertools};

use crate::convention::Variable;
use crate::engine::job::{Job, side_by_side};
use crate::error::{Error, Result, bail};
use crate::format::Dataset;
use crate::source::Source;
use crate::store::Location;
use crate::view::choice::{Chosen, open_chosen};

/// All of them, open, and with the same arrays.
pub(crate) struct Inputs<'a> {
    pub(super) job: &'a Job<'a>,
    pub(super) datasets: Vec<Dataset>,
}

impl<'a> Inputs<'a> {
    /// `arrays` are the paths to take from each, or none for all.
    pub fn open(job: &'a Job<'a>, locations: &[Location], arrays: &[String]) -> Result<Self> {
        let Some((first, others)) = locations.split_first() else {
            bail!(InvalidArgument, "there is no input to join")
        };
        let Chosen { dataset: first, paths } = open_chosen(job, first, arrays)?;
        let ticker = job.ticker("", locations.len() as u64);
        let open = |location| {
            ticker.advance(1)?;
            job.open(location, &paths)
        };
        let mut datasets = job.on_workers_for(first.access, || side_by_side(others, open))?;
        datasets.insert(0, first);
        let inputs = Self { job, datasets };
        inputs.each(0, |position| require_same_arrays(inputs.first(), &inputs.datasets[position]))?;
        Ok(inputs)
    }

    pub fn first(&self) -> &Dataset {
        &self.datasets[0]
    }

    /// Names the input.
    pub(super) fn blame(&self, position: usize, error: Error) -> Error {
        error.within(&self.datasets[position].shown)
    }

    /// Runs `work`, which takes about `bytes` of memory, for the position of each input. An error names the earliest at fault.
    pub(super) fn each<T: Send>(&self, bytes: u64, work: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
        let positions = (0..self.datasets.len()).collect_vec();
        let one = |&position: &usize| {
            self.job.proceed()?;
            work(position).map_err(|error| self.blame(position, error))
        };
        self.job.require_room(bytes)?;
        self.job.on_workers(self.job.workers_for([self.first().access], bytes), || side_by_side(&positions, one))
    }

    /// An array of the first input, as each input has it.
    pub(super) fn variables(&self, path: &str) -> Vec<&Variable> {
        let position = self.first().arrays.partition_point(|array| array.path.as_str() < path);
        self.datasets.iter().map(|dataset| &dataset.arrays[position]).collect()
    }

    pub(super) fn sources(&self, path: &str) -> Result<Vec<Arc<dyn Source>>> {
        let variables = self.variables(path);
        self.each(0, |position| self.datasets[position].format.open(variables[position]))
    }
}

fn require_same_arrays(first: &Dataset, other: &Dataset) -> Result<()> {
    other.require_readable()?;
    for found in first.arrays.iter().merge_join_by(&other.arrays, |a, b| a.path.cmp(&b.path)) {
        match found {
            EitherOrBoth::Both(..) => {}
            EitherOrBoth::Left(array) => {
                bail!(Refused, "it lacks the array {:?}, which the first input has", array.path)
            }
            EitherOrBoth::Right(array) => {
                bail!(Refused, "it has the array {:?}, which the first input lacks", array.path)
            }
        }
    }
    Ok(())
}
