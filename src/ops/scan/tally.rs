//! Folding verdicts into what is known of an array. Absent chunks and background enter by arithmetic, never one by one.

use serde::{Deserialize, Serialize};

use crate::element::{Moments, Question, Step, Steps, Summary};
use crate::engine::executor::Partial;
use crate::engine::survey::{Finding, Judged, Survey, Verdict};
use crate::geometry::Runs;
use crate::ops::kept::{KeptCounts, obstacle};

/// The numbers of the stored chunks, by what they hold.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Stored {
    pub data: Vec<u64>,
    pub prunable: Vec<u64>,
    /// Empty, but not prunable.
    pub kept: Vec<u64>,
}

impl Stored {
    pub fn sort(&mut self) {
        self.data.sort_unstable();
        self.prunable.sort_unstable();
        self.kept.sort_unstable();
    }

    pub fn all(&self) -> impl Iterator<Item = u64> {
        itertools::chain!(&self.data, &self.prunable, &self.kept).copied()
    }
}

/// What is known of some stored chunks of one array.
#[derive(Default, Serialize, Deserialize)]
pub(in crate::ops) struct Tally {
    pub(super) stored: Stored,
    /// Those of unreadable chunks and shards too.
    pub stored_cells: u64,
    /// Once every stored chunk is in, the valid cells that no kernel has counted. They all hold the fill value.
    pub implied_cells: u64,
    pub objects: u64,
    pub stored_bytes: u64,
    pub prunable_objects: u64,
    pub prunable_bytes: u64,
    pub kept: KeptCounts,
    /// For each counting of the question, its bins.
    pub counts: Vec<Vec<u64>>,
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
        for run in other.covered.iter() {
            self.covered.insert(run);
        }
        if self.counts.is_empty() {
            self.counts = other.counts;
        } else {
            for (total, count) in self.counts.iter_mut().flatten().zip(other.counts.into_iter().flatten()) {
                *total += count;
            }
        }
        if let Some(steps) = other.steps {
            self.add_steps(steps);
        }
    }
}

impl Tally {
    /// Of no chunk yet, with room for every step, so that chunks may come in any order.
    pub fn for_all_of(survey: &Survey<'_>) -> Self {
        let measures = survey.question.measures;
        let steps = measures.steps.filter(|_| measures.needs_every_cell()).map(|axis| {
            Steps::new(
                axis,
                survey.region.ranges()[axis].start,
                vec![Step::NOTHING; survey.region.shape()[axis] as usize],
            )
        });
        Self { steps, ..Self::default() }
    }

    /// A chunk that is unreadable counts as one with data, of which nothing more is known.
    pub fn of(survey: &Survey<'_>, judged: Judged) -> Self {
        let verdicts = judged.verdicts.unwrap_or_default();
        let is_elsewhere = verdicts.is_empty() && judged.has_others;
        let chunks = verdicts.len();
        let bytes = verdicts.iter().map(|verdict| verdict.encoded_bytes).sum();
        let mut tally = Self::default();
        for verdict in verdicts {
            tally.add(survey, verdict);
        }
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
        tally
    }

    fn add(&mut self, survey: &Survey<'_>, Verdict { chunk, encoded_bytes, finding }: Verdict) {
        let clip = survey.clip(chunk);
        let measures = survey.question.measures;
        self.stored_cells += clip.cells();
        let Finding::Measured(summary) = finding else {
            self.stored.data.push(chunk);
            if let Finding::Unreadable(_) = finding {
                self.summary.missing += clip.cells();
            }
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
                self.add_steps(*steps);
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

    /// Stored cells that cannot be read, and so are neither absent nor background.
    pub fn add_lost_cells(&mut self, cells: u64) {
        self.stored_cells += cells;
        self.summary.missing += cells;
    }

    /// Takes the background into the summary, or else the absent chunks if they read as valid. Every stored chunk is in.
    pub fn add_implied_cells(&mut self, survey: &Survey<'_>) {
        let Question { judge, measures, wants_moments, .. } = &*survey.question;
        let value = judge.absent_value();
        let mut hull = None;
        if judge.has_background && measures.count {
            self.implied_cells = survey.region.cells() - self.summary.valid - self.summary.missing;
        } else if judge.is_valid(value) {
            self.implied_cells = survey.region.cells() - self.stored_cells;
            if measures.bounds && self.implied_cells > 0 {
                hull = survey.subject.grid().hull_without(&survey.region, self.stored.all());
            }
        }
        if self.implied_cells == 0 {
            return;
        }
        let mut summary = Summary::uniform(&judge.without_background(), value, self.implied_cells, hull);
        if *wants_moments {
            summary.set_moments(vec![Moments::of_repeated(judge.data_type, value, self.implied_cells)]);
        }
        self.summary.merge(summary);
    }
}
