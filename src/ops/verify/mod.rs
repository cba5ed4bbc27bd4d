//! Whether a store is sound: every damaged chunk, and every step that breaks a rule.

mod checks;
mod options;
mod report;
mod rules;
mod text;

use std::collections::HashSet;
use std::sync::Arc;

use itertools::Itertools;
#[cfg(feature = "cli")]
pub(crate) use options::parse_share;
pub use options::{ValueRange, VerifyOptions};
pub use report::{ArrayVerified, Breach, DamagedChunk, Rule, VerifyReport};

use self::checks::{Checks, check};
use self::rules::{Judging, Values};
use super::{Profile, Scanner};
use crate::convention::Variable;
use crate::element::{Measures, Question};
use crate::engine::coordinates::{Along, Coordinates};
use crate::engine::job::Job;
use crate::engine::report::PerArray;
use crate::engine::survey::{Shortcuts, Subject, Survey};
use crate::error::{Error, Result, bail};
use crate::format::Dataset;
use crate::geometry::Region;
use crate::source::Source;
use crate::store::{Location, is_within};
use crate::view::{self, Request};

impl Scanner {
    /// Decodes every stored chunk, goes on past damage, and holds what it finds to the rules of `options`.
    ///
    /// # Errors
    /// If there is no such store, the request fits no array, the device fails or the job is cancelled.
    /// Damage and breaches are no errors: see [`VerifyReport::is_sound`].
    #[tracing::instrument(skip_all)]
    pub fn verify(&self, store: impl Into<Location>, options: &VerifyOptions) -> Result<VerifyReport> {
        options.check()?;
        let job = Job::new(self, &options.hooks);
        let request = Request { arrays: &options.arrays, options: &options.join };
        let dataset = request.open_what_is_readable(&job, &store.into())?;
        let (dataset, selection) = view::across_the_seam(&job, dataset, &options.selection)?;
        let mut verifier = Verifier::new(&job, &dataset, options)?;
        let regions = selection.regions(&verifier.coordinates)?;
        let surveys = PerArray::open(&job, &dataset, |source| {
            let region = regions.of(&source.variable)?;
            verifier.survey(source, region)
        })?;
        let mut found = surveys.then(|surveys| {
            let paths = surveys.iter().map(|survey| survey.subject.path()).collect_vec();
            let checks = job.shared(&paths, |share| check(&job, &surveys, share))?;
            Ok(surveys.iter().zip(checks).map(|(survey, checks)| verifier.judge(survey, checks)).collect())
        })?;
        found.add_text(&dataset, |variable| text::check(&job, &dataset, variable, &regions))?;
        found.arrays.sort_by(|first, second| first.path.cmp(&second.path));
        let PerArray { arrays, skipped, mut errors } = found;
        errors.append(&mut verifier.errors);
        if options.arrays.is_empty() && options.selection.is_all() {
            errors.extend(audit(&job, &dataset)?);
        }
        let mut breaches = verifier.breaches;
        breaches.sort_by_cached_key(|breach| (breach.path.clone(), breach.steps.as_ref().map(|steps| steps.start)));
        Ok(VerifyReport { arrays, breaches, skipped, errors, run: job.finish(), has_rules: options.has_rules() })
    }
}

fn audit(job: &Job<'_>, dataset: &Dataset) -> Result<Vec<Error>> {
    let errors = job.on_workers_for(dataset.access, || dataset.format.audit(&|| job.proceed()))?;
    let in_its_array = |error: Error| {
        let owner = dataset.arrays.iter().find(|array| error.key().is_some_and(|key| is_within(key, &array.path)));
        error.in_array(owner.map_or("", |array| &array.path))
    };
    Ok(errors.into_iter().map(in_its_array).collect())
}

struct Verifier<'a> {
    job: &'a Job<'a>,
    options: &'a VerifyOptions,
    coordinates: Coordinates<'a>,
    /// The paths of coordinates, bounds and the like, to which most rules do not apply.
    supporting: HashSet<String>,
    /// Those of the coordinates whose jumps and disorder, or whose failure, have been told.
    judged_coordinates: HashSet<String>,
    breaches: Vec<Breach>,
    /// What kept a rule from being applied.
    errors: Vec<Error>,
}

impl<'a> Verifier<'a> {
    fn new(job: &'a Job<'a>, dataset: &'a Dataset, options: &'a VerifyOptions) -> Result<Self> {
        let coordinates = Coordinates::new(job, dataset);
        if dataset.errors.is_empty() {
            if let Some(dimension) = &options.by {
                coordinates.require_axis(dimension)?;
            }
            for path in options.ranges.iter().filter_map(|range| range.array.as_deref()) {
                if !dataset.arrays.iter().any(|array| is_named(array, path) && array.is_numeric()) {
                    let paths = dataset.arrays.iter().map(|array| &array.path).join(", ");
                    bail!(InvalidArgument, "a range names {path:?}, which is no array of numbers among [{paths}]");
                }
            }
        }
        let supporting = if options.has_rules() { dataset.supporting_arrays()? } else { HashSet::new() };
        let judged_coordinates = HashSet::new();
        Ok(Self { job, options, coordinates, supporting, judged_coordinates, breaches: Vec::new(), errors: Vec::new() })
    }

    fn along(&self, variable: &Variable) -> Result<Option<Along>> {
        let Some(name) = &self.options.by else { return Ok(None) };
        Ok(self.coordinates.axes(variable, name)?.into_iter().next())
    }

    fn ranges_of(&self, variable: &Variable) -> Vec<&'a ValueRange> {
        let ranges = self.options.ranges.iter();
        let own = ranges
            .clone()
            .filter(|range| range.array.as_ref().is_some_and(|path| is_named(variable, path)))
            .collect_vec();
        if own.is_empty() && !self.supporting.contains(&variable.path) {
            return ranges.filter(|range| range.array.is_none()).collect();
        }
        own
    }

    fn survey(&self, source: Arc<dyn Source>, region: Region) -> Result<Survey<'static>> {
        let variable = &source.variable;
        let steps = self.along(variable)?.map(|along| along.axis);
        let has_rules = steps.is_some() || !self.ranges_of(variable).is_empty();
        // A count needs every cell, which rules out probes.
        let measures = Measures { count: true, extremes: has_rules, steps, bounds: false };
        let mut question = Question::new(self.job.judge(&source.masking(), self.options.empty)?, measures);
        if !has_rules {
            question.judge_of_missing = None;
        }
        if self.options.varying && steps.is_some() && !self.supporting.contains(&variable.path) {
            question = question.with_digests(region.start());
        }
        let survey = Survey {
            subject: Subject::Stored(source),
            question: Arc::new(question),
            region,
            shortcuts: Shortcuts::Likeness,
        };
        survey.require_room_for_steps()?;
        Ok(survey)
    }

    fn judge(&mut self, survey: &Survey<'_>, checks: Result<Checks>) -> Result<ArrayVerified> {
        let path = survey.subject.path();
        let mut checks = checks.map_err(|error| error.in_array(path))?;
        let source = survey.subject.source();
        if survey.question.measures.extremes
            && let Some(source) = source
        {
            match self.apply_rules(survey, &source.variable, &mut checks) {
                Err(error) if error.ends_job() => return Err(error),
                Err(error) => self.errors.push(error.in_array(path)),
                Ok(()) => {}
            }
        }
        checks.damaged.sort_by_key(|(number, _)| *number);
        Ok(ArrayVerified {
            path: path.to_owned(),
            checked: checks.checked,
            has_checksum: source.is_some_and(|source| source.has_checksum()),
            damaged: checks.damaged.into_iter().map(|(_, chunk)| chunk).collect(),
        })
    }

    fn apply_rules(&mut self, survey: &Survey<'_>, variable: &Variable, checks: &mut Checks) -> Result<()> {
        let judge = &survey.question.judge;
        let values = Values { data_type: judge.data_type, packing: survey.packing() };
        let ranges = self.ranges_of(variable);
        let Some(along) = self.along(variable)? else {
            checks.tally.add_implied_cells(survey);
            let Some((least, greatest)) = checks.tally.summary.extremes.map(|keys| judge.values(keys)) else {
                return Ok(());
            };
            let extremes = values.packing.map_or((least, greatest), |packing| packing.unpack_extremes(least, greatest));
            for reason in ranges.into_iter().filter_map(|range| values.outside(range, extremes)) {
                self.breaches.push(Breach { path: variable.path.clone(), rule: Rule::Range, steps: None, reason });
            }
            return Ok(());
        };
        let mut profile = Profile::new(survey, along.axis, &mut checks.tally);
        let unjudged_coordinate = self.read_coordinate(variable, &along, &mut profile)?;
        let judging = Judging { path: &variable.path, profile: &profile, values, damaged: &checks.damaged_steps };
        if let Some(path) = &unjudged_coordinate {
            self.breaches.extend(Judging { path, ..judging }.uneven_steps());
        }
        for range in ranges {
            self.breaches.extend(judging.out_of(range));
        }
        if !self.supporting.contains(&variable.path) {
            self.breaches.extend(judging.of_data(self.options)?);
        }
        Ok(())
    }

    /// Returns the coordinate's path if no array has had it before. Steps whose coordinate is unreadable go by index.
    fn read_coordinate(&mut self, variable: &Variable, along: &Along, profile: &mut Profile) -> Result<Option<String>> {
        let Some(source) = self.coordinates.source(variable, along)? else { return Ok(None) };
        let path = &source.variable.path;
        let is_new = self.judged_coordinates.insert(path.clone());
        match self.coordinates.all(variable, along) {
            Ok(coordinate) => profile.set_coordinate(coordinate),
            Err(error) if error.ends_job() => return Err(error),
            Err(error) if is_new => self.errors.push(error),
            Err(_) => {}
        }
        Ok(is_new.then(|| path.clone()))
    }
}

/// An array that is the whole store has no path, and goes by its name.
fn is_named(array: &Variable, path: &str) -> bool {
    array.path == path || array.path.is_empty() && array.name == path
}
