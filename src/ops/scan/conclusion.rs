//! From what is known of an array to its report.

use super::options::ScanOptions;
use super::profile::{Profile, spread};
use super::report::ArrayReport;
use super::tally::Tally;
use crate::element::{Depth, Scalar};
use crate::engine::job::Job;
use crate::engine::survey::Survey;
use crate::source::Description;

impl ArrayReport {
    /// The tally has every stored chunk, and the absent cells.
    pub(super) fn new(job: &Job<'_>, survey: &Survey<'_>, mut tally: Tally, options: &ScanOptions) -> Self {
        let Survey { subject, region, question, .. } = survey;
        let grid = subject.grid();
        let source = subject.source();
        let judge = &question.judge;
        let measures = question.measures;
        tally.stored.sort();
        let touching = grid.touching(region);
        let chunks = touching.cells();
        let stored = tally.stored.all().count() as u64;
        let absent_is_data = judge.is_valid(judge.absent_value());
        if absent_is_data && stored < chunks {
            warn_of_valid_absence(job, survey, chunks - stored, chunks);
        }
        let with_data = tally.stored.data.len() as u64 + if absent_is_data { chunks - stored } else { 0 };

        let depth = options.full_depth();
        let has_stats = depth == Depth::Stats;
        let extremes = tally.summary.extremes.filter(|_| has_stats).map(|keys| judge.values(keys));
        if let (Some(source), Some(extremes)) = (source, extremes) {
            warn_outside_valid_range(job, source, extremes);
        }
        let packing = survey.packing();
        let unpacked =
            packing.zip(extremes).map(|(packing, (least, greatest))| packing.unpack_extremes(least, greatest));
        let moments = tally.summary.moments.as_deref();
        let spread = moments.and_then(|moments| spread(moments, tally.summary.valid, packing));
        let infinite = moments.map_or(0, |moments| moments.infinite);
        Self {
            path: subject.path().to_owned(),
            shape: grid.shape().to_vec(),
            region: (!options.selection.is_all()).then(|| region.clone()),
            chunk_shape: grid.longest_edges(),
            shard_shape: source.filter(|source| source.is_sharded).map(|source| source.objects.longest_edges()),
            data_type: subject.data_type(),
            dimension_names: source.and_then(|source| source.variable.dimension_names.clone()),
            is_coordinate: source.is_some_and(|source| source.variable.is_coordinate()),
            is_supporting: false,
            codec: source.map_or_else(|| "none".into(), |source| source.chain.name()),
            missing: judge.missing(),
            background: judge.background(),
            chunks,
            stored,
            empty: chunks - with_data,
            prunable: tally.stored.prunable.len() as u64,
            prunable_bytes: tally.prunable_bytes,
            objects: tally.objects,
            prunable_objects: tally.prunable_objects,
            stored_bytes: tally.stored_bytes,
            depth,
            domain_coordinates: Vec::new(),
            valid: has_stats.then_some(tally.summary.valid),
            min: extremes.map(|(least, _)| least),
            max: extremes.map(|(_, greatest)| greatest),
            unpacked_min: unpacked.map(|(least, _)| least),
            unpacked_max: unpacked.map(|(_, greatest)| greatest),
            profile: measures.steps.map(|axis| profile(survey, axis, &mut tally, options)),
            domain: tally.summary.bounds,
            mean: spread.map(|spread| spread.mean),
            std: spread.map(|spread| spread.std),
            infinite: options.mean.then_some(infinite),
            histogram: None,
            quantiles: None,
            lists_histogram: options.histogram.is_some(),
            lists_quantiles: !options.quantiles.is_empty(),
            is_packed: packing.is_some(),
            can_be_pruned: true,
            kept: source.map(|source| tally.kept.explained(job, source)).unwrap_or_default(),
            counts: grid.counts().to_vec(),
            touching,
            numbers: tally.stored.into(),
            absent_is_data,
            list: options.list,
        }
    }
}

fn profile(survey: &Survey<'_>, axis: usize, tally: &mut Tally, options: &ScanOptions) -> Profile {
    let mut profile = Profile::new(survey, axis, tally);
    if options.mean {
        profile.default_to_no_means();
    }
    profile
}

fn warn_of_valid_absence(job: &Job<'_>, survey: &Survey<'_>, absent: u64, chunks: u64) {
    let judge = &survey.question.judge;
    let path = survey.subject.path();
    job.meter.warn(format!(
        "{absent} of the {chunks} chunks of {} are absent and read as {}, which counts as valid; they may never have been written",
        if path.is_empty() { "the array" } else { path },
        judge.value(judge.absent_value()),
    ));
}

fn warn_outside_valid_range(job: &Job<'_>, array: &Description, extremes: (Scalar, Scalar)) {
    for excess in array.variable.excesses(&array.masking(), extremes) {
        let [found, limit] = [excess.found, excess.limit].map(|value| value.text_as(array.data_type));
        job.meter.warn(format!(
            "{} holds {found}, beyond the {limit} of its {}; such cells count as valid, as in xarray",
            array.variable.shown(),
            excess.attribute,
        ));
    }
}
