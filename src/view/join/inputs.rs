//! The datasets that are joined, and doing something with each of them.

use std::path::is_separator;
use std::sync::Arc;

use itertools::Itertools;

use super::cube::Cube;
use super::dimension::candidates_in;
use super::faults::Faults;
use crate::convention::Variable;
use crate::engine::job::{Job, side_by_side};
use crate::error::{Error, Result, bail};
use crate::format::Dataset;
use crate::source::Source;
use crate::store::Location;
use crate::view::choice::{is_chosen, open_chosen, open_what_there_is};
use crate::view::{JoinOptions, Request};

/// Some of the inputs, or all that are open. There is at least one.
#[derive(Clone)]
pub(super) struct Inputs<'a> {
    pub job: &'a Job<'a>,
    pub options: &'a JoinOptions,
    pub datasets: Vec<Arc<Dataset>>,
    /// For each dataset, its place among the locations that were given.
    pub ranks: Vec<usize>,
    /// By rank: each location without the folders that all share.
    pub names: Arc<[Arc<str>]>,
    pub faults: Arc<Faults>,
    pub mode: Mode<'a>,
}

#[derive(Clone, Copy)]
pub(super) enum Mode<'a> {
    Join,
    /// The first input is a cube that grows, so nothing about it may change.
    Append(&'a Cube<'a>),
}

impl<'a> Inputs<'a> {
    /// One that cannot be opened is left out, as a fault.
    pub fn open(job: &'a Job<'a>, locations: &[Location], request: Request<'a>) -> Result<Self> {
        let Request { arrays, options } = request;
        let Some(first) = locations.first() else { bail!(InvalidArgument, "there is no input to join") };
        let paths = match arrays.is_empty() || options.merges() {
            true => arrays.to_vec(),
            false => open_chosen(job, first, arrays)?.paths,
        };
        let ticker = job.ticker("", locations.len() as u64);
        let open = |&rank: &usize| {
            ticker.advance(1)?;
            let location = &locations[rank];
            let opened = match rank {
                _ if options.merges() => open_what_there_is(job, location, &paths, |it| candidates_in(it, options)),
                0 => open_chosen(job, location, arrays).map(|chosen| chosen.dataset),
                _ => job.open(location, &paths),
            };
            match opened {
                Err(error) if error.ends_job() => Err(error),
                opened => Ok(opened),
            }
        };
        // The first says how many are best opened at once.
        let mut outcomes = vec![open(&0)?];
        let others = (1..locations.len()).collect_vec();
        let accesses = outcomes.iter().flatten().map(|dataset| dataset.access);
        outcomes.extend(job.on_workers(job.workers_for(accesses, 0), || side_by_side(&others, open))?);
        let opened = outcomes.iter().flatten().collect_vec();
        if !opened.is_empty() {
            request.require_named_arrays(&opened)?;
        }

        let names = short_names(locations);
        let faults = Arc::default();
        let mut inputs =
            Self { job, options, datasets: Vec::new(), ranks: Vec::new(), names, faults, mode: Mode::Join };
        for (rank, outcome) in outcomes.into_iter().enumerate() {
            inputs.take_in(rank, &locations[rank], outcome);
        }
        if inputs.datasets.is_empty() {
            inputs.faults.require_none()?;
        }
        inputs.require_chosen(arrays)?;
        Ok(inputs)
    }

    fn take_in(&mut self, rank: usize, location: &Location, opened: Result<Dataset>) {
        let readable = opened.and_then(|mut dataset| {
            dataset.retain(|path| !is_chosen(path, &self.options.drop));
            dataset.require_readable()?;
            Ok(dataset)
        });
        match readable {
            Ok(dataset) => {
                self.datasets.push(Arc::new(dataset));
                self.ranks.push(rank);
            }
            Err(error) if error.names_input => self.faults.note_own(rank, error),
            Err(error) => self.faults.note_own(rank, error.within(location)),
        }
    }

    fn require_chosen(&self, paths: &[String]) -> Result<()> {
        if !self.options.merges() {
            return Ok(());
        }
        for path in paths {
            let mut arrays = self.datasets.iter().flat_map(|dataset| &dataset.arrays);
            if !arrays.any(|array| is_chosen(&array.path, std::slice::from_ref(path))) {
                bail!(NotFound, "no input has an array or a group {path:?}");
            }
        }
        Ok(())
    }

    pub fn grows(&self) -> bool {
        matches!(self.mode, Mode::Append(_))
    }

    pub fn positions_but_the_cubes(&self) -> std::ops::Range<usize> {
        usize::from(self.grows())..self.datasets.len()
    }

    pub fn first(&self) -> &Dataset {
        &self.datasets[0]
    }

    pub fn name(&self, position: usize) -> &Arc<str> {
        &self.names[self.ranks[position]]
    }

    /// Those at these positions, in this order.
    pub fn at(&self, positions: impl IntoIterator<Item = usize>) -> Self {
        let (datasets, ranks) = positions.into_iter().map(|at| (self.datasets[at].clone(), self.ranks[at])).unzip();
        Self { datasets, ranks, names: self.names.clone(), faults: self.faults.clone(), ..*self }
    }

    /// Those whose ranks are wanted, which may be none.
    pub fn retaining(&self, is_wanted: impl Fn(usize) -> bool) -> Self {
        self.at(self.ranks.iter().positions(|&rank| is_wanted(rank)))
    }

    /// Those that have an array, which may be none.
    pub fn having(&self, path: &str) -> Self {
        self.at(self.datasets.iter().positions(|dataset| dataset.array(path).is_some()))
    }

    /// Each array that any input has, as the first of those has it, in the order of their paths.
    pub fn all_arrays(&self) -> Vec<Variable> {
        let arrays = self.datasets.iter().flat_map(|dataset| &dataset.arrays).unique_by(|array| &array.path);
        arrays.sorted_by_key(|array| &array.path).cloned().collect()
    }

    /// Names the input, and notes the error as its fault.
    pub fn blame(&self, position: usize, error: Error) -> Error {
        let error = error.within(&self.datasets[position].shown);
        if !error.ends_job() {
            self.faults.note(self.ranks[position], error.clone());
        }
        error
    }

    /// Runs `work`, which takes about `bytes` of memory, for the position of each input. All that fail are blamed.
    pub fn each<T: Send>(&self, bytes: u64, work: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
        self.outcomes(bytes, |position| work(position).map_err(|error| self.blame(position, error)))?
            .into_iter()
            .collect()
    }

    /// Fails only if the job ends.
    pub fn outcomes<T: Send>(&self, bytes: u64, work: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<Result<T>>> {
        let positions = (0..self.datasets.len()).collect_vec();
        let one = |&position: &usize| {
            self.job.proceed()?;
            match work(position) {
                Err(error) if error.ends_job() => Err(error),
                outcome => Ok(outcome),
            }
        };
        self.job.require_room(bytes)?;
        self.job.on_workers(self.job.workers_for([self.first().access], bytes), || side_by_side(&positions, one))
    }

    /// An array that every one of them has.
    pub fn variables(&self, path: &str) -> Vec<&Variable> {
        self.datasets.iter().filter_map(|dataset| dataset.array(path)).collect()
    }

    pub fn sources(&self, path: &str) -> Result<Vec<Arc<dyn Source>>> {
        let variables = self.variables(path);
        self.each(0, |position| self.datasets[position].format.open(variables[position]))
    }
}

fn short_names(locations: &[Location]) -> Arc<[Arc<str>]> {
    let texts =
        locations.iter().map(|location| location.to_string().trim_end_matches(is_separator).to_owned()).collect_vec();
    let mut starts = texts[0].match_indices(is_separator).map(|(slash, _)| slash + 1).rev();
    let shared = starts.find(|&start| texts.iter().all(|text| text.starts_with(&texts[0][..start]))).unwrap_or(0);
    texts.iter().map(|text| text[shared..].into()).collect()
}
