//! The passes of a scan over its arrays: one for all that it asks, and more while a histogram or a quantile needs them.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::distribution::Distribution;
use super::keys::Keys;
use super::options::ScanOptions;
use super::report::ArrayReport;
use super::step_quantiles::StepQuantiles;
use super::tally::Tally;
use crate::element::{Bins, Counting, Measures, Question};
use crate::engine::executor::{Partial, Share};
use crate::engine::job::{Job, side_by_side};
use crate::engine::survey::{Survey, refine, survey};
use crate::error::Result;

/// The bins with which all arrays together search for ranks, and those of one array.
const MOST_BINS: usize = 1 << 21;
const MOST_BINS_OF_AN_ARRAY: usize = 1 << 19;

#[derive(Serialize, Deserialize)]
struct Pass {
    /// A later one only counts, and only in the arrays that have bins.
    is_first: bool,
    /// By the path of their array.
    bins: BTreeMap<String, Vec<Bins>>,
}

/// One array between two passes.
struct Scanned<'a> {
    survey: &'a Survey<'a>,
    tally: Result<Tally>,
    distribution: Option<Distribution>,
    steps: Option<StepQuantiles>,
}

pub(super) fn scan_all(
    job: &Job<'_>,
    surveys: &[Survey<'_>],
    options: &ScanOptions,
) -> Result<Vec<Result<ArrayReport>>> {
    let paths: Vec<_> = surveys.iter().map(|survey| survey.subject.path()).collect();
    let mut arrays: Vec<_> = surveys.iter().map(|survey| Scanned::new(survey, surveys.len(), options)).collect();
    let mut is_first = true;
    loop {
        let pass = Pass { is_first, bins: arrays.iter().filter_map(Scanned::bins).collect() };
        if !is_first && pass.bins.is_empty() {
            break;
        }
        let tallies = job.shared_round(&pass, &paths, |share, pass| pass.run(job, surveys, share))?;
        for (array, tally) in arrays.iter_mut().zip(tallies) {
            if let Err(error) = array.take_in(&pass, tally) {
                array.tally = Err(error);
            }
        }
        is_first = false;
    }
    Ok(arrays.into_iter().map(|array| array.into_report(job, options)).collect())
}

impl<'a> Scanned<'a> {
    fn new(survey: &'a Survey<'a>, arrays: usize, options: &ScanOptions) -> Self {
        let is_asked = options.histogram.is_some() || !options.quantiles.is_empty();
        let keys = if is_asked { Keys::new(survey.question.judge.data_type, survey.packing()) } else { None };
        let most_bins = (MOST_BINS / arrays).min(MOST_BINS_OF_AN_ARRAY).min(survey.region.cells() as usize).max(256);
        let by = survey.question.measures.steps.zip(keys.clone()).filter(|_| !options.quantiles.is_empty());
        let steps =
            by.map(|(axis, keys)| StepQuantiles::new(survey, axis, keys, &options.quantiles, MOST_BINS / arrays));
        let distribution = keys.map(|keys| Distribution::new(keys, options.histogram, &options.quantiles, most_bins));
        Self { survey, tally: Ok(Tally::default()), distribution, steps }
    }

    fn bins(&self) -> Option<(String, Vec<Bins>)> {
        if self.tally.is_err() {
            return None;
        }
        let mut bins = self.distribution.as_ref()?.bins();
        bins.extend(self.steps.iter().flat_map(StepQuantiles::bins));
        (!bins.is_empty()).then(|| (self.survey.subject.path().to_owned(), bins))
    }

    fn take_in(&mut self, pass: &Pass, found: Result<Tally>) -> Result<()> {
        let bins = pass.bins.get(self.survey.subject.path());
        if !pass.is_first && bins.is_none() {
            return Ok(());
        }
        let mut found = found?;
        let mut counts = std::mem::take(&mut found.counts);
        if let Some(steps) = &mut self.steps {
            if pass.is_first {
                steps.note_steps(self.survey, &found);
            }
            let of_all = bins.map_or(0, |bins| bins.partition_point(|bins| bins.step.is_none()));
            steps.take_in(counts.split_off(of_all))?;
        }
        if pass.is_first {
            found.add_implied_cells(self.survey);
            self.tally = Ok(found);
        }
        let (Some(distribution), Ok(tally)) = (&mut self.distribution, &self.tally) else { return Ok(()) };
        let judge = &self.survey.question.judge;
        let implied_key = judge.data_type.sort_key(judge.absent_value());
        for (bins, counts) in bins.into_iter().flatten().zip(&mut counts) {
            if let Some(bin) = implied_key.and_then(|key| bins.bin_of(key)) {
                counts[bin] += tally.implied_cells;
            }
        }
        distribution.take_in(counts, tally.summary.extremes)
    }

    fn into_report(self, job: &Job<'_>, options: &ScanOptions) -> Result<ArrayReport> {
        let tally = self.tally.map_err(|error| error.in_array(self.survey.subject.path()))?;
        let mut report = ArrayReport::new(job, self.survey, tally, options);
        if let Some(distribution) = &self.distribution {
            report.histogram = distribution.histogram();
            report.quantiles = distribution.quantiles();
        }
        if !options.quantiles.is_empty()
            && let Some(profile) = report.profile.as_mut()
        {
            let nothing = || vec![None; (profile.steps.end - profile.steps.start) as usize];
            profile.quantiles = Some(self.steps.map_or_else(nothing, |steps| steps.found));
            profile.levels = options.quantiles.clone();
        }
        Ok(report)
    }
}

impl Pass {
    /// What this pass asks of an array, if anything.
    fn survey_of<'a>(&self, whole: &Survey<'a>) -> Option<Survey<'a>> {
        let Some(bins) = self.bins.get(whole.subject.path()) else { return self.is_first.then(|| whole.clone()) };
        let mut question = match self.is_first {
            true => Question::clone(&whole.question),
            false => Question::new(whole.question.judge.clone(), Measures::FLAGS),
        };
        question.countings = bins.iter().map(|bins| Arc::new(Counting::new(bins.clone()))).collect();
        let mut region = whole.region.clone();
        // Where only some steps are counted, the others need not be read.
        if let (false, Some((axis, first)), Some((_, last))) = (self.is_first, bins[0].step, bins[bins.len() - 1].step)
        {
            region = region.with_range(axis, first..last + 1);
        }
        Some(Survey { question: Arc::new(question), region, ..whole.clone() })
    }

    fn run(&self, job: &Job<'_>, all: &[Survey<'_>], share: Share) -> Result<Vec<Result<Tally>>> {
        let own = all.iter().enumerate().filter_map(|(position, whole)| Some((position, self.survey_of(whole)?)));
        let (positions, surveys): (Vec<_>, Vec<_>) = own.unzip();
        let mut results: Vec<_> = all.iter().map(|_| Ok(Tally::default())).collect();
        for (position, survey, tally) in itertools::izip!(positions, &surveys, tallies(job, &surveys, share)?) {
            results[position] = tally.map(|tally| {
                let mut tally = if self.is_first { tally } else { Tally::default() };
                tally.counts = survey.question.countings.iter().map(|counting| counting.take()).collect();
                tally
            });
        }
        Ok(results)
    }
}

pub(super) fn tallies(job: &Job<'_>, surveys: &[Survey<'_>], share: Share) -> Result<Vec<Result<Tally>>> {
    let tallies: Vec<_> = surveys.iter().map(|survey| Mutex::new(Tally::for_all_of(survey))).collect();
    let outcomes = survey(job, surveys, share, &|position, judged| {
        // Nothing is known of an array that has an unreadable chunk.
        judged.all_readable()?;
        let part = Tally::of(&surveys[position], judged);
        tallies[position].lock().merge(part);
        Ok(())
    })?;

    let complete = |&position: &usize| {
        job.proceed()?;
        outcomes[position].clone()?;
        let survey = &surveys[position];
        let mut tally = std::mem::take(&mut *tallies[position].lock());
        refine(job, survey, std::mem::take(&mut tally.probed), &mut tally.covered, &mut tally.summary.bounds)?;
        if let Some(source) = survey.subject.source() {
            source.require_same_encoding(std::slice::from_ref(&survey.region))?;
        }
        Ok(tally)
    };
    let sources = || surveys.iter().filter_map(|survey| survey.subject.source());
    let hungriest = sources().map(|source| source.working_bytes()).max().unwrap_or(0);
    let workers = job.workers_for(sources().map(|source| source.access), hungriest);
    let positions: Vec<_> = (0..surveys.len()).collect();
    let tallies = job.on_workers(workers, || side_by_side(&positions, |position| Ok(complete(position))))?;
    job.proceed()?;
    Ok(tallies)
}
