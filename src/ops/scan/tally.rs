//! Folding verdicts into a report. Absent chunks enter by arithmetic, never one by one.

use serde::{Deserialize, Serialize};

use super::{ArrayReport, Profile, ScanOptions};
use crate::convention::FillRole;
use crate::element::{Depth, EmptyRule, Question, Scalar, Step, Steps, Summary};
use crate::engine::executor::Partial;
use crate::engine::job::Job;
use crate::engine::survey::{Finding, Judged, Survey, Verdict};
use crate::error::Result;
use crate::geometry::Runs;
use crate::ops::kept::{KeptCounts, obstacle};
use crate::source::Description;

/// The numbers of the stored chunks, by what they hold.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Stored {
    pub data: Vec<u64>,
    pub prunable: Vec<u64>,
    /// Empty, but not prunable.
    pub kept: Vec<u64>,
}

impl Stored {
    pub fn all(&self) -> impl Iterator<Item = u64> {
        itertools::chain!(&self.data, &self.prunable, &self.kept).copied()
    }
}

/// What is known of some stored chunks of one array.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Tally {
    pub stored: Stored,
    stored_cells: u64,
    objects: u64,
    stored_bytes: u64,
    prunable_objects: u64,
    prunable_bytes: u64,
    kept: KeptCounts,
    pub summary: Summary,
    /// The chunks that have data, but were not measured and may need to be.
    pub probed: Vec<u64>,
    /// The steps that are known to have data.
    pub covered: Runs,
    /// With statistics, those of each step.
    pub steps: Option<Steps>,
}

impl Partial for Tally {
    fn merge(&mut self, other: Self) {
        self.stored.data.extend(other.stored.data);
        self.stored.prunable.extend(other.stored.prunable);
        self.stored.kept.extend(other.stored.kept);
        self.stored_cells += other.stored_cells;
        self.objects += other.objects;
        self.stored_bytes += other.stored_bytes;
        self.prunable_objects += other.prunable_objects;
        self.prunable_bytes += other.prunable_bytes;
        self.kept.merge(other.kept);
        self.summary.merge(other.summary);
        self.probed.extend(other.probed);
        other.covered.iter().for_each(|run| self.covered.insert(run));
        if let Some(steps) = other.steps {
            self.add_steps(steps);
        }
    }
}

impl Tally {
    /// Of no chunk yet, with room for every step, so that chunks may come in any order.
    pub fn for_all_of(survey: &Survey<'_>) -> Self {
        let measures = survey.question.measures;
        let steps = measures.steps.filter(|_| measures.needs_every_cell()).map(|axis| Steps {
            axis,
            first: survey.region.ranges()[axis].start,
            each: vec![Step::NOTHING; survey.region.shape()[axis] as usize],
        });
        Self { steps, ..Self::default() }
    }

    /// Fails on an unreadable chunk: nothing is known of an array that has one.
    pub fn of(survey: &Survey<'_>, judged: Judged) -> Result<Self> {
        let (mut tally, is_elsewhere) = (Self::default(), judged.all_readable()?.is_empty() && judged.has_others);
        let verdicts = judged.verdicts?;
        let (chunks, bytes) = (verdicts.len(), verdicts.iter().map(|verdict| verdict.encoded_bytes).sum());
        verdicts.into_iter().for_each(|verdict| tally.add(survey, verdict));
        match judged.object {
            None => tally.stored_bytes = bytes,
            Some(_) if is_elsewhere => {}
            Some(object) => {
                tally.objects = 1;
                tally.stored_bytes = object.stamp.size;
                tally.prunable_objects =
                    (chunks > 0 && tally.stored.prunable.len() == chunks && !judged.has_others).into();
            }
        }
        Ok(tally)
    }

    fn add(&mut self, survey: &Survey<'_>, Verdict { chunk, encoded_bytes, finding }: Verdict) {
        let (clip, measures) = (survey.clip(chunk), survey.question.measures);
        self.stored_cells += clip.cells();
        let Finding::Measured(summary) = finding else {
            self.stored.data.push(chunk);
            // A chunk of one step has nothing more to say of it.
            match measures.steps.map(|axis| clip.ranges()[axis].clone()) {
                Some(steps) if steps.end - steps.start == 1 => self.covered.insert(steps),
                Some(_) if !measures.bounds => self.probed.push(chunk),
                _ => {}
            }
            return self.probed.extend(measures.bounds.then_some(chunk));
        };
        let mut summary = std::sync::Arc::unwrap_or_clone(summary);
        if summary.has_data {
            self.stored.data.push(chunk);
        } else if let Some(reason) = obstacle(survey, chunk, &summary) {
            self.stored.kept.push(chunk);
            self.kept.add_chunk(reason, chunk);
        } else {
            self.stored.prunable.push(chunk);
            self.prunable_bytes += encoded_bytes;
        }
        if let Some(steps) = summary.steps.take() {
            steps.cover(&mut self.covered);
            if measures.needs_every_cell() {
                self.add_steps(steps);
            }
        }
        self.summary.merge(summary);
    }

    fn add_steps(&mut self, steps: Steps) {
        match &mut self.steps {
            Some(known) => known.merge(steps),
            none => *none = Some(steps),
        }
    }

    /// The report, once every stored chunk is in.
    pub fn into_report(mut self, job: &Job<'_>, survey: &Survey<'_>, options: &ScanOptions) -> ArrayReport {
        let Survey { subject, region, question, .. } = survey;
        let (grid, source, Question { judge, measures }) = (subject.grid(), subject.source(), &**question);
        [&mut self.stored.data, &mut self.stored.prunable, &mut self.stored.kept]
            .into_iter()
            .for_each(|it| it.sort_unstable());
        let (touching, stored) = (grid.touching(region), self.stored.all().count() as u64);
        let (chunks, absent_is_data) = (touching.cells(), judge.is_valid(judge.background()));
        if absent_is_data && stored < chunks {
            let hull = if measures.bounds { grid.hull_without(region, self.stored.all()) } else { None };
            self.summary.merge(Summary::uniform(judge, judge.background(), region.cells() - self.stored_cells, hull));
            job.meter.warn(format!(
                "{} of the {chunks} chunks of {} are absent and read as {}, which counts as valid; they may never have been written",
                chunks - stored,
                if subject.path().is_empty() { "the array" } else { subject.path() },
                judge.value(judge.background()),
            ));
        }
        let with_data = self.stored.data.len() as u64 + if absent_is_data { chunks - stored } else { 0 };
        let has_stats = options.depth == Depth::Stats;
        let extremes = if has_stats { self.summary.extremes.map(|keys| judge.values(keys)) } else { None };
        if let (Some(source), Some(extremes)) = (source, extremes) {
            warn_outside_valid_range(job, source, extremes);
        }
        let packing = source.and_then(|source| source.variable.packing());
        let unpacked =
            packing.zip(extremes).map(|(packing, (least, greatest))| packing.unpack_extremes(least, greatest));
        ArrayReport {
            path: subject.path().to_owned(),
            shape: grid.shape().to_vec(),
            region: (!options.selection.is_all()).then(|| region.clone()),
            chunk_shape: grid.longest_edges(),
            shard_shape: source.filter(|source| source.is_sharded).map(|source| source.objects.longest_edges()),
            data_type: subject.data_type(),
            dimension_names: source.and_then(|source| source.variable.dimension_names.clone()),
            is_coordinate: source.is_some_and(|source| source.variable.is_coordinate()),
            missing: judge.missing(),
            chunks,
            stored,
            empty: chunks - with_data,
            prunable: self.stored.prunable.len() as u64,
            prunable_bytes: self.prunable_bytes,
            objects: self.objects,
            prunable_objects: self.prunable_objects,
            stored_bytes: self.stored_bytes,
            depth: options.depth,
            domain_coordinates: Vec::new(),
            valid: has_stats.then_some(self.summary.valid),
            min: extremes.map(|(least, _)| least),
            max: extremes.map(|(_, greatest)| greatest),
            unpacked_min: unpacked.map(|(least, _)| least),
            unpacked_max: unpacked.map(|(_, greatest)| greatest),
            profile: measures.steps.map(|axis| Profile::new(survey, axis, &mut self, packing)),
            domain: self.summary.bounds,
            is_packed: packing.is_some(),
            leaves_out_zeros: options.empty == EmptyRule::Auto && source.is_some_and(|it| takes_zero_for_missing(it)),
            can_be_pruned: true,
            kept: source.map(|source| self.kept.explained(job, source)).unwrap_or_default(),
            counts: grid.counts().to_vec(),
            touching,
            numbers: self.stored.into(),
            absent_is_data,
            list: options.list,
        }
    }
}

fn takes_zero_for_missing(array: &Description) -> bool {
    let masking = array.masking();
    array.variable.fill_role == FillRole::Usual && masking.automatic.contains(&0) && !masking.masked.contains(&0)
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
