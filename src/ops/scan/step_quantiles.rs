//! The quantiles of each step of an array. Each has a search of its own, and some thousands share a pass.

use std::collections::BTreeMap;

use super::distribution::Distribution;
use super::keys::Keys;
use super::tally::Tally;
use crate::element::{Bins, Step};
use crate::engine::survey::Survey;
use crate::error::Result;

const MOST_AT_ONCE: usize = 2048;

/// What the first pass has found in a step.
#[derive(Clone, Copy)]
struct Known {
    /// With the implied cells.
    step: Step,
    /// The valid cells that no kernel counts, all of which hold the fill value.
    implied: u64,
}

pub(super) struct StepQuantiles {
    keys: Keys,
    levels: Vec<f64>,
    axis: usize,
    first_step: u64,
    most_bins: usize,
    implied_key: Option<u64>,
    /// Empty until the first pass is in. This and the next two go by the position of a step in the selection.
    known: Vec<Known>,
    searching: BTreeMap<usize, Distribution>,
    /// For each step that has been begun.
    pub found: Vec<Option<Vec<f64>>>,
}

impl StepQuantiles {
    /// `most_bins` is for all steps together.
    pub fn new(survey: &Survey<'_>, axis: usize, keys: Keys, levels: &[f64], most_bins: usize) -> Self {
        let judge = &survey.question.judge;
        let steps = survey.region.shape()[axis] as usize;
        let cells_in_a_step = survey.region.cells() as usize / steps.max(1);
        let mut search = Self {
            keys,
            levels: levels.to_vec(),
            axis,
            first_step: survey.region.ranges()[axis].start,
            most_bins: (most_bins / steps.clamp(1, MOST_AT_ONCE)).min(cells_in_a_step).max(256),
            implied_key: judge.data_type.sort_key(judge.absent_value()),
            known: Vec::new(),
            searching: BTreeMap::new(),
            found: Vec::new(),
        };
        // Few steps are counted along in the first pass. Of many, it first shows which need no counting.
        if steps <= MOST_AT_ONCE {
            search.searching = (0..steps).map(|position| (position, search.distribution())).collect();
            search.found = vec![None; steps];
        }
        search
    }

    fn distribution(&self) -> Distribution {
        Distribution::new(self.keys.clone(), None, &self.levels, self.most_bins)
    }

    /// Those of the next pass, one set for each step that is being searched.
    pub fn bins(&self) -> Vec<Bins> {
        let of_step = |(&position, distribution): (&usize, &Distribution)| {
            let step = Some((self.axis, self.first_step + position as u64));
            distribution.bins().into_iter().map(move |bins| Bins { step, ..bins })
        };
        self.searching.iter().flat_map(of_step).collect()
    }

    /// Takes in the tally of the first pass.
    pub fn note_steps(&mut self, survey: &Survey<'_>, tally: &Tally) {
        let Some(steps) = &tally.steps else { return };
        let judge = &survey.question.judge;
        let mut implied = vec![0; steps.each.len()];
        if judge.has_background {
            for (position, (implied, step)) in implied.iter_mut().zip(&steps.each).enumerate() {
                let missing = steps.missing.get(position).copied().unwrap_or(0);
                *implied = survey.region.cells() / steps.each.len() as u64 - step.valid - missing;
            }
        } else if judge.is_valid(judge.absent_value()) {
            for (range, cells) in survey.absent_cells_by_step(self.axis, tally.stored.all()) {
                implied[(range.start - self.first_step) as usize..(range.end - self.first_step) as usize].fill(cells);
            }
        }
        for (mut step, implied) in steps.each.iter().copied().zip(implied) {
            step.merge(Step::new(implied, self.implied_key.filter(|_| implied > 0).map(|key| (key, key))));
            self.known.push(Known { step, implied });
        }
    }

    /// Takes in the counts of [`Self::bins`].
    pub fn take_in(&mut self, counts: Vec<Vec<u64>>) -> Result<()> {
        let mut still_searching = BTreeMap::new();
        for ((position, mut distribution), mut counts) in std::mem::take(&mut self.searching).into_iter().zip(counts) {
            let Known { step, implied } = self.known[position];
            if let Some(bin) = self.implied_key.and_then(|key| distribution.bins()[0].bin_of(key)) {
                counts[bin] += implied;
            }
            distribution.take_in(vec![counts], step.extremes())?;
            if distribution.bins().is_empty() {
                self.found[position] = distribution.quantiles().map(|quantiles| quantiles.values);
            } else {
                still_searching.insert(position, distribution);
            }
        }
        self.searching = still_searching;
        self.begin_more();
        Ok(())
    }

    fn begin_more(&mut self) {
        while self.searching.len() < MOST_AT_ONCE
            && let Some(Known { step, .. }) = self.known.get(self.found.len())
        {
            let mut found = None;
            match step.extremes() {
                None => {}
                Some((least, greatest)) if least == greatest => {
                    found = self.keys.finite.contains(&least).then(|| vec![self.keys.value(least); self.levels.len()]);
                }
                Some(_) => _ = self.searching.insert(self.found.len(), self.distribution()),
            }
            self.found.push(found);
        }
    }
}
