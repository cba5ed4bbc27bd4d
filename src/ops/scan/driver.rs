//! The one way from arrays to their reports, wherever their cells are.

use std::sync::Arc;

use super::options::ScanOptions;
use super::passes::{scan_all, tallies};
use super::report::{ArrayReport, ScanReport};
use crate::convention::{Declaration, Variable};
use crate::element::{Judge, Masking, Measures, Question, exact_bits};
use crate::engine::coordinates::{Along, Coordinates, require_dimension};
use crate::engine::executor::Share;
use crate::engine::job::Job;
use crate::engine::report::PerArray;
use crate::engine::survey::{Shortcuts, Subject, Survey};
use crate::error::{Result, bail};
use crate::format::Dataset;
use crate::geometry::Region;
use crate::ops::CoordinateRange;
use crate::source::Source;
use crate::view;

pub(super) fn scan_dataset(job: &Job<'_>, dataset: Dataset, options: &ScanOptions) -> Result<ScanReport> {
    options.check()?;
    let (dataset, selection) = &view::across_the_seam(job, dataset, &options.selection)?;
    let coordinates = Coordinates::new(job, dataset);
    let regions = selection.regions(&coordinates)?;
    if let (Some(dimension), true) = (&options.by, dataset.errors.is_empty()) {
        coordinates.require_axis(dimension)?;
    }
    let surveys = PerArray::open(job, dataset, |source| {
        let axis = profiled(&coordinates, &source.variable, options)?.map(|along| along.axis);
        prepare(job, Subject::Stored(source.clone()), axis, regions.of(&source.variable)?, options)
    })?;
    let PerArray { mut arrays, skipped, errors } = surveys.then(|surveys| {
        let labelled = |(survey, report): (&Survey<'_>, Result<ArrayReport>)| match survey.subject.source() {
            Some(source) => label(&coordinates, &source.variable, report?, options),
            _ => report,
        };
        Ok(surveys.iter().zip(scan_all(job, &surveys, options)?).map(labelled).collect())
    })?;
    // Arrays that were asked for by name are all of interest, and finding their companions would cost requests.
    let supporting = options.arrays.is_empty().then(|| dataset.supporting_arrays().ok()).flatten();
    for array in &mut arrays {
        array.is_supporting = supporting.as_ref().is_some_and(|paths| paths.contains(&array.path));
        array.can_be_pruned = dataset.can_delete_objects();
    }
    Ok(ScanReport { arrays, skipped, errors, run: job.finish() })
}

/// Scans an array that has no group around it.
pub(in crate::ops) fn scan_one(job: &Job<'_>, subject: Subject<'_>, options: &ScanOptions) -> Result<ScanReport> {
    let variable = match subject.source() {
        Some(source) => source.variable.clone(),
        None if options.arrays.is_empty() => {
            Variable::from(Declaration { shape: subject.grid().shape().to_vec(), ..Declaration::default() })
        }
        None => bail!(InvalidArgument, "only a store has arrays to choose from"),
    };
    options.check()?;
    if let Some(dimension) = &options.by {
        require_dimension(dimension, std::slice::from_ref(&variable))?;
    }
    let axis = options.by.as_ref().and_then(|dimension| variable.axes_of(dimension).first().copied());
    let survey = prepare(job, subject, axis, options.selection.region_alone(&variable)?, options)?;
    let report = scan_all(job, &[survey], options)?.remove(0)?;
    Ok(ScanReport { arrays: vec![report], skipped: Vec::new(), errors: Vec::new(), run: job.finish() }.spelled_out())
}

/// The axis along which an array gets a profile.
fn profiled(coordinates: &Coordinates<'_>, variable: &Variable, options: &ScanOptions) -> Result<Option<Along>> {
    let Some(name) = &options.by else { return Ok(None) };
    Ok(coordinates.axes(variable, name)?.into_iter().next())
}

/// The smallest region that holds the valid cells of the stored chunks.
pub(in crate::ops) fn stored_domain(job: &Job<'_>, source: &Arc<dyn Source>, judge: &Judge) -> Result<Option<Region>> {
    let question = Arc::new(Question::new(judge.clone(), Measures::BOUNDS));
    let survey = Survey {
        subject: Subject::Stored(source.clone()),
        question,
        region: Region::whole(source.shape()),
        shortcuts: Shortcuts::All,
    };
    Ok(tallies(job, &[survey], Share::ALL)?.remove(0)?.summary.bounds)
}

fn prepare<'a>(
    job: &Job<'_>,
    subject: Subject<'a>,
    steps: Option<usize>,
    region: Region,
    options: &ScanOptions,
) -> Result<Survey<'a>> {
    let data_type = subject.data_type();
    let masking = match (subject.source(), options.fill_value) {
        (Some(_), Some(_)) => bail!(InvalidArgument, "a stored array has its own fill value, so none can be given"),
        (Some(source), None) => source.masking(),
        (None, fill) => Masking::plain(data_type, fill.map(|value| exact_bits(value, data_type)).transpose()?),
    };
    let measures = Measures { steps, ..options.full_depth().into() };
    let mut question = Question::new(job.judge(&masking, options.empty)?, measures);
    question.wants_moments = options.mean && data_type.finite_keys().is_some();
    let survey =
        Survey { subject, question: Arc::new(question), region, shortcuts: Shortcuts::unless(options.no_shortcuts) };
    survey.require_room_for_steps()?;
    Ok(survey)
}

/// Adds what the coordinates say. One that cannot be read only costs the domain its label, but a profile its jumps.
fn label(
    coordinates: &Coordinates<'_>,
    variable: &Variable,
    mut report: ArrayReport,
    options: &ScanOptions,
) -> Result<ArrayReport> {
    if let (Some(profile), Some(along)) = (&mut report.profile, profiled(coordinates, variable, options)?) {
        profile.set_coordinate(coordinates.all(variable, &along).map_err(|error| {
            error.during(format_args!("the coordinate of {}", profile.dimension)).for_array(&variable.path)
        })?);
    }
    if !report.is_coordinate {
        report.domain_coordinates = CoordinateRange::all_of(coordinates, variable, report.domain.as_ref());
    }
    Ok(report)
}
