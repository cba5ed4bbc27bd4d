//! From what a user names to a dataset: one store or file, or the join of many.

use super::JoinOptions;
use super::choice::{is_chosen, open_chosen};
use super::join::{self, Unreadable};
use super::markers::declaring;
use super::unpack::unpack;
use crate::engine::job::Job;
use crate::error::{Result, bail};
use crate::format::Dataset;
use crate::store::Location;

/// What a user asks of a location.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    /// The paths of the arrays or groups, or none for all.
    pub arrays: &'a [String],
    pub options: &'a JoinOptions,
}

impl Request<'_> {
    /// Joins as a concat does: in the order given, unless the options say otherwise.
    pub fn concat(self, job: &Job<'_>, locations: &[Location]) -> Result<Dataset> {
        self.options.check()?;
        join::join(job, locations, self, Unreadable::Refuse)
    }

    /// Like [`open_to_ask`], but an input that cannot be read becomes one of the dataset's errors.
    pub fn open_what_is_readable(self, job: &Job<'_>, location: &Location) -> Result<Dataset> {
        self.open(job, location, Unreadable::Report)
    }

    fn open(self, job: &Job<'_>, location: &Location, unreadable: Unreadable) -> Result<Dataset> {
        let Some(locations) = self.several(job, location)? else {
            let dataset = job.open(location, self.arrays)?;
            self.require_named_arrays(&[&dataset])?;
            return self.adjust(job, dataset);
        };
        let mut joined = self.merge(job, &locations, unreadable)?;
        if !self.arrays.is_empty() {
            joined.retain(|path| is_chosen(path, self.arrays));
        }
        Ok(joined.asked_for(location.to_string(), self.arrays))
    }

    /// `None` if there is nothing to join.
    fn several(self, job: &Job<'_>, location: &Location) -> Result<Option<Vec<Location>>> {
        self.options.check()?;
        let several = location.several(&job.opener)?;
        Ok(several.or_else(|| self.options.reshapes_one().then(|| vec![location.clone()])))
    }

    fn merge(self, job: &Job<'_>, locations: &[Location], unreadable: Unreadable) -> Result<Dataset> {
        let options = self.options.clone().merge(true);
        join::join(job, locations, Request { options: &options, ..self }, unreadable)
    }

    /// Applies the options that need no join.
    fn adjust(self, job: &Job<'_>, mut dataset: Dataset) -> Result<Dataset> {
        dataset.retain(|path| !is_chosen(path, &self.options.drop));
        if let Some(changes) = declaring(job, &dataset, &self.options.missing)? {
            dataset = changes.over(job, [dataset]);
        }
        unpack(job, dataset, self.options.unpack)
    }

    /// A mistyped name must not pass for one that was dropped, or got a marker.
    pub(super) fn require_named_arrays(self, datasets: &[&Dataset]) -> Result<()> {
        if !self.arrays.is_empty() {
            return Ok(());
        }
        for name in &self.options.drop {
            let has_it = |dataset: &&Dataset| {
                let unreadable = dataset.errors.iter().filter_map(|error| error.array());
                let mut paths = dataset.arrays.iter().map(|array| array.path.as_str()).chain(unreadable);
                paths.any(|path| is_chosen(path, std::slice::from_ref(name)))
            };
            if !datasets.iter().any(has_it) {
                bail!(InvalidArgument, "there is no array {name:?} to drop");
            }
        }
        for missing in &self.options.missing {
            if !datasets.iter().flat_map(|dataset| &dataset.arrays).any(|array| missing.names(array)) {
                bail!(InvalidArgument, "there is no array {:?} to give a marker", missing.array);
            }
        }
        Ok(())
    }
}

/// Only the arrays that are asked for. Their coordinates can be looked up.
pub(crate) fn open_to_ask(job: &Job<'_>, location: &Location, request: Request<'_>) -> Result<Dataset> {
    request.open(job, location, Unreadable::Refuse)
}

/// Two copies to compare. Where only one is a pattern or a list, the other is what joining it has made already.
pub(crate) fn open_both(job: &Job<'_>, locations: [&Location; 2], request: Request<'_>) -> Result<[Dataset; 2]> {
    let open = |side: usize| {
        if locations[side].several(&job.opener)?.is_some() {
            return open_to_ask(job, locations[side], request);
        }
        request.options.check()?;
        request.adjust(job, job.open(locations[side], request.arrays)?)
    };
    Ok([open(0)?, open(1)?])
}

/// A dataset to write, and where it lies.
pub(crate) struct Opened {
    pub dataset: Dataset,
    pub locations: Vec<Location>,
}

/// The arrays that are asked for, with all that they refer to.
pub(crate) fn open_to_write(job: &Job<'_>, location: &Location, request: Request<'_>) -> Result<Opened> {
    match request.several(job, location)? {
        Some(locations) => Ok(Opened { dataset: request.merge(job, &locations, Unreadable::Refuse)?, locations }),
        None => {
            let chosen = open_chosen(job, location, request.arrays)?.dataset;
            request.require_named_arrays(&[&chosen])?;
            Ok(Opened { dataset: request.adjust(job, chosen)?, locations: vec![location.clone()] })
        }
    }
}
