//! A short text for the cells of each array, and whether a store still has the cells that a manifest lists.

mod check;
mod manifest;
mod numbers;
mod report;
mod text;

use std::sync::Arc;

use itertools::Itertools;
pub use manifest::Manifest;
pub use report::{ArrayFingerprint, Changed, Fingerprint, FingerprintReport};

use self::report::Digested;
use super::Scanner;
use crate::convention::Variable;
use crate::engine::Selection;
use crate::engine::coordinates::{Along, Coordinates};
use crate::engine::job::{Hooks, Job};
use crate::engine::report::PerArray;
use crate::engine::selection::Regions;
use crate::error::{Result, bail};
use crate::format::Dataset;
use crate::limits;
use crate::setters::setters;
use crate::store::Location;
use crate::view::{self, JoinOptions, Request};

/// What to take fingerprints of.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct FingerprintOptions {
    /// The paths of the arrays or groups. With none, all are taken, or those that `check` was made of.
    pub arrays: Vec<String>,
    /// A selection has the fingerprint of a copy that is cut to it.
    pub selection: Selection,
    /// A dimension along which each step gets a fingerprint too.
    pub by: Option<String>,
    /// An earlier report to hold the store to, step by step if it has steps.
    pub check: Option<Manifest>,
    /// How a pattern or a list becomes one dataset, and what is unpacked or dropped.
    pub join: JoinOptions,
    /// Progress and cancellation.
    pub hooks: Hooks,
}

setters!(FingerprintOptions {
    arrays: each(impl IntoIterator<Item = impl Into<String>>),
    selection: (Selection),
    by: some(impl Into<String>),
    check: some(impl Into<Manifest>),
    join: (JoinOptions),
    hooks: (Hooks),
});

impl Scanner {
    /// Gives each array a fingerprint of its type, shape and cells, whatever its format, chunks and codecs.
    ///
    /// ```
    /// use chunkscan::{Backend, FingerprintOptions, Scanner};
    ///
    /// let scanner = Scanner::new(Backend::Auto)?;
    /// let manifest = scanner.fingerprint("examples/sample.zarr", &FingerprintOptions::default().by("time"))?;
    /// let later = scanner.fingerprint("examples/sample.zarr", &FingerprintOptions::default().check(&manifest))?;
    /// assert_eq!(later.same, Some(true));
    /// # Ok::<(), chunkscan::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is no such store, the request fits no array, the device fails or the job is cancelled.
    /// An array with a damaged chunk is in [`FingerprintReport::errors`], and has no fingerprint.
    #[tracing::instrument(skip_all)]
    pub fn fingerprint(&self, store: impl Into<Location>, options: &FingerprintOptions) -> Result<FingerprintReport> {
        let job = Job::new(self, &options.hooks);
        let manifest = options.check.as_ref();
        let chosen = match manifest {
            Some(manifest) if options.arrays.is_empty() => manifest.chosen(),
            _ => &options.arrays,
        };
        let request = Request { arrays: chosen, options: &options.join };
        let dataset = request.open_what_is_readable(&job, &store.into())?;
        let (dataset, selection) = view::across_the_seam(&job, dataset, &options.selection)?;
        let coordinates = Coordinates::new(&job, &dataset);
        let taker = Taker { job: &job, regions: selection.regions(&coordinates)?, coordinates, options };
        taker.require_steps()?;

        let mut found = taker.of_numbers(&dataset)?;
        found.add_text(&dataset, |variable| taker.of_text(&dataset, variable))?;
        found.arrays.sort_by(|first, second| first.path.cmp(&second.path));
        let mut report = FingerprintReport::new(chosen, found, job.finish());
        if let Some(manifest) = manifest {
            check::hold_to(&mut report, manifest)?;
        }
        Ok(report)
    }
}

struct Taker<'a> {
    job: &'a Job<'a>,
    coordinates: Coordinates<'a>,
    regions: Regions,
    options: &'a FingerprintOptions,
}

impl Taker<'_> {
    fn require_steps(&self) -> Result<()> {
        let Some(by) = &self.options.by else { return Ok(()) };
        if self.coordinates.dataset.errors.is_empty() {
            self.coordinates.require_axis(by)?;
        }
        for variable in &self.coordinates.dataset.arrays {
            let own = self.coordinates.axes(variable, by)?.first().map(|along| along.axis);
            if self.recorded_axis(variable).is_some_and(|recorded| own != Some(recorded)) {
                bail!(
                    InvalidArgument,
                    "the manifest has the steps of {} along another axis than {by}",
                    variable.shown()
                );
            }
        }
        Ok(())
    }

    fn recorded_axis(&self, variable: &Variable) -> Option<usize> {
        self.options.check.as_ref()?.array(&variable.path)?.axis.filter(|&axis| axis < variable.shape.len())
    }

    /// A check goes by the manifest's axes, since a copy may have lost their names.
    fn along(&self, variable: &Variable) -> Result<Option<Along>> {
        let along = match &self.options.by {
            Some(by) => self.coordinates.axes(variable, by)?.into_iter().next(),
            None => self.recorded_axis(variable).map(|axis| Along { axis, auxiliary: None }),
        };
        if let Some(along) = &along {
            limits::STEPS.check(self.regions.of(variable)?.shape()[along.axis])?;
        }
        Ok(along)
    }

    fn of_numbers(&self, dataset: &Dataset) -> Result<PerArray<ArrayFingerprint>> {
        let surveys = PerArray::open(self.job, dataset, |source| {
            let axis = self.along(&source.variable)?.map(|along| along.axis);
            let survey = numbers::survey_of(Arc::clone(&source), self.regions.of(&source.variable)?, axis)?;
            Ok((source, survey))
        })?;
        surveys.then(|surveys| {
            let (sources, surveys): (Vec<_>, Vec<_>) = surveys.into_iter().unzip();
            let mut arrays = Vec::new();
            for (source, digested) in sources.iter().zip_eq(numbers::digest_all(self.job, &surveys)?) {
                let variable = &source.variable;
                let array = digested.and_then(|digested| self.describe(variable, digested));
                arrays.push(array.map_err(|error| error.in_array(&variable.path)));
            }
            Ok(arrays)
        })
    }

    fn of_text(&self, dataset: &Dataset, variable: &Variable) -> Result<ArrayFingerprint> {
        let axis = self.along(variable)?.map(|along| along.axis);
        let digested = text::digest(self.job, &*dataset.format.text(variable)?, self.regions.of(variable)?, axis)?;
        self.describe(variable, digested)
    }

    fn describe(&self, variable: &Variable, digested: Digested) -> Result<ArrayFingerprint> {
        let mut array = ArrayFingerprint::new(variable, digested);
        if self.options.check.is_some()
            && let Some(along) = self.along(variable)?
        {
            // It only labels the steps. If it is damaged, it is an error of its own.
            array.coordinate = self.coordinates.all(variable, &along).unwrap_or_default();
        }
        Ok(array)
    }
}
