//! What the reports of all operations share.

use std::sync::Arc;

use rayon::prelude::*;
use serde::Serialize;

use super::job::Job;

use crate::backend::Backend;
use crate::convention::{Holds, Variable, not_numeric};
use crate::error::{Error, ErrorKind, Reason, Result};
use crate::format::Dataset;
use crate::source::Source;
use crate::work::Work;

/// How an operation was carried out.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Run {
    /// [`Backend::Gpu`] if it was asked for or a device was used for any array, and [`Backend::Cpu`] otherwise.
    pub backend: Backend,
    /// The name of that device.
    pub adapter: Option<String>,
    /// Under [`Backend::Auto`], why it chose as it did. The wording may change.
    pub backend_reason: Option<String>,
    /// What the caller should know, though nothing failed. The wording may change.
    pub warnings: Vec<String>,
    /// What it cost.
    pub work: Work,
}

impl Run {
    /// The reason that `auto` gives for most jobs.
    pub(crate) const NO_NEWS: &str = "the CPU is faster for a job with this little to decode";
}

/// An array that was left out, which is no error.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Skipped {
    /// Its path in the store.
    pub path: String,
    /// Why it was left out.
    pub reason: String,
}

/// The outcome of an operation for each array of a store.
pub(crate) struct PerArray<T> {
    pub arrays: Vec<T>,
    pub skipped: Vec<Skipped>,
    pub errors: Vec<Error>,
}

impl<T: Send> PerArray<T> {
    /// Opens each numeric array and prepares its work. One that fails hides no other.
    pub fn open(
        job: &Job<'_>,
        dataset: &Dataset,
        prepare: impl Fn(Arc<dyn Source>) -> Result<T> + Sync,
    ) -> Result<Self> {
        Self::each(job, dataset, |variable| prepare(dataset.format.open(variable)?))
    }

    /// Like [`Self::open`], for work that opens arrays in its own way.
    pub fn each(job: &Job<'_>, dataset: &Dataset, work: impl Fn(&Variable) -> Result<T> + Sync) -> Result<Self> {
        let skip = |path: &str, reason: &str| Skipped { path: path.to_owned(), reason: reason.to_owned() };
        let undecodable = dataset.arrays.iter().filter_map(|array| match &array.holds {
            Holds::Numbers => None,
            Holds::Other(name) => Some(skip(&array.path, &not_numeric(name))),
        });
        let links = dataset.external_links.iter().map(|path| skip(path, Dataset::EXTERNAL_LINK));
        let mut outcome =
            Self { arrays: Vec::new(), skipped: undecodable.chain(links).collect(), errors: dataset.errors.clone() };

        let numeric = dataset.arrays.par_iter().filter(|array| array.is_numeric());
        let one =
            |array: &Variable| job.proceed().and_then(|()| work(array).map_err(|error| error.in_array(&array.path)));
        let results: Vec<_> = job.on_workers_for(dataset.access, || Ok(numeric.map(one).collect()))?;
        for result in results {
            outcome.record(result)?;
        }
        Ok(outcome)
    }

    /// The outcome of a later step, which has a result for each of these arrays. Their errors name them.
    pub fn then<U: Send>(self, step: impl FnOnce(Vec<T>) -> Result<Vec<Result<U>>>) -> Result<PerArray<U>> {
        let mut next = PerArray { arrays: Vec::new(), skipped: self.skipped, errors: self.errors };
        for result in step(self.arrays)? {
            next.record(result)?;
        }
        next.errors.sort_by(|a, b| a.array().cmp(&b.array()));
        Ok(next)
    }

    /// Does the arrays of text, bytes and records, which are then no longer skipped. One of an unknown type still is.
    pub fn add_text(&mut self, dataset: &Dataset, work: impl Fn(&Variable) -> Result<T>) -> Result<()> {
        let is_unknown_type =
            |error: &Error| error.kind() == ErrorKind::Unsupported && error.reason != Some(Reason::UnknownCodec);
        for variable in dataset.arrays.iter().filter(|array| !array.is_numeric()) {
            let result = work(variable);
            if result.as_ref().is_err_and(is_unknown_type) {
                continue;
            }
            self.record(result.map_err(|error| error.in_array(&variable.path)))?;
            self.skipped.retain(|skipped| skipped.path != variable.path);
        }
        Ok(())
    }

    fn record(&mut self, result: Result<T>) -> Result<()> {
        match result {
            Ok(done) => self.arrays.push(done),
            Err(error) if error.ends_job() => return Err(error),
            Err(error) => self.errors.push(error),
        }
        Ok(())
    }
}
