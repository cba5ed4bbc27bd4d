//! Where the data is along one dimension.

use std::ops::Range;
use std::sync::Arc;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::tally::Tally;
use crate::convention::{Coordinate, Packing};
use crate::element::{BACKGROUND, DataType, Digest, Judge, Moments, Scalar, Spread, Step, Steps};
use crate::engine::survey::Survey;

/// What a scan found along one dimension of an array. Indices are the array's own.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// The name of the dimension, or the number of the axis if it has none.
    pub dimension: String,
    /// Which axis of the array that is.
    pub axis: usize,
    /// The steps that were selected.
    pub steps: Range<u64>,
    /// The runs of steps with no data.
    pub gaps: Vec<Range<u64>>,
    /// The steps whose coordinate lies over 1.5 times the usual distance after the one before.
    pub jumps: Vec<u64>,
    /// The steps whose coordinate repeats the one before, or goes against the axis's usual direction.
    pub disorder: Vec<u64>,
    /// With statistics, the valid cells of each selected step.
    pub valid: Option<Vec<u64>>,
    /// With statistics, the least valid value of each selected step, as stored.
    pub min: Option<Vec<Option<Scalar>>>,
    /// Likewise the greatest.
    pub max: Option<Vec<Option<Scalar>>>,
    /// With [`ScanOptions::mean`](super::ScanOptions#structfield.mean), the mean of each selected step in physical units.
    pub mean: Option<Vec<Option<f64>>>,
    /// Likewise the standard deviation of the population.
    pub std: Option<Vec<Option<f64>>>,
    /// With [`ScanOptions::quantiles`](super::ScanOptions#structfield.quantiles), those of each selected step in physical units.
    pub quantiles: Option<Vec<Option<Vec<f64>>>>,
    pub(crate) levels: Vec<f64>,
    /// What the first three of those lists are made from.
    each: Option<Arc<Vec<Step>>>,
    /// Empty unless they were asked for.
    pub(crate) digests: Vec<Digest>,
    judge: Judge,
    pub(crate) coordinate: Option<Arc<Coordinate>>,
    pub(crate) packing: Option<Packing>,
}

/// Serialises as a list, without being one.
struct Items<I>(I);

impl<I: Iterator<Item: Serialize> + Clone> Serialize for Items<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone())
    }
}

impl Serialize for Profile {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("dimension", &self.dimension)?;
        map.serialize_entry("axis", &self.axis)?;
        map.serialize_entry("gaps", &Items(self.gaps.iter().map(|gap| [gap.start, gap.end])))?;
        map.serialize_entry("jumps", &self.jumps)?;
        map.serialize_entry("disorder", &self.disorder)?;
        if let Some(each) = &self.each {
            map.serialize_entry("valid", &Items(each.iter().map(|step| step.valid)))?;
            map.serialize_entry("min", &Items(each.iter().map(|step| self.least(step))))?;
            map.serialize_entry("max", &Items(each.iter().map(|step| self.greatest(step))))?;
        }
        if self.mean.is_some() {
            map.serialize_entry("mean", &self.mean)?;
            map.serialize_entry("std", &self.std)?;
        }
        if self.quantiles.is_some() {
            map.serialize_entry("quantiles", &self.quantiles)?;
        }
        map.end()
    }
}

impl Profile {
    pub(in crate::ops) fn new(survey: &Survey<'_>, axis: usize, tally: &mut Tally) -> Self {
        let judge = &survey.question.judge;
        let steps = survey.region.ranges()[axis].clone();
        let mut covered = std::mem::take(&mut tally.covered);
        let mut measured = tally.steps.take();
        if survey.question.wants_moments
            && let Some(measured) = measured.as_mut()
        {
            measured.moments.resize(measured.each.len(), Moments::default());
        }
        if judge.is_valid(judge.absent_value()) {
            for (range, cells) in survey.absent_cells_by_step(axis, tally.stored.all()) {
                if let Some(measured) = &mut measured {
                    add_implied_cells(measured, judge, &range, cells);
                }
                covered.insert(range);
            }
        }
        if judge.has_background
            && let Some(measured) = measured.as_mut()
        {
            add_background(measured, judge, survey.region.cells());
        }
        let name = survey.subject.source().and_then(|source| source.variable.name_of(axis));
        Self {
            dimension: name.map_or_else(|| axis.to_string(), str::to_owned),
            axis,
            gaps: covered.gaps(&steps),
            jumps: Vec::new(),
            disorder: Vec::new(),
            valid: None,
            min: None,
            max: None,
            mean: None,
            std: None,
            quantiles: None,
            levels: Vec::new(),
            digests: measured.as_mut().map(|measured| std::mem::take(&mut measured.digests)).unwrap_or_default(),
            each: None,
            judge: judge.clone(),
            steps,
            coordinate: None,
            packing: survey.packing(),
        }
        .with_measures(measured)
    }

    fn with_measures(mut self, measured: Option<Steps>) -> Self {
        let Some(Steps { each, moments, .. }) = measured else { return self };
        if !moments.is_empty() {
            let of_step = |(moments, step): (&Moments, &Step)| spread(moments, step.valid, self.packing);
            let spreads: Vec<_> = moments.iter().zip(&each).map(of_step).collect();
            self.mean = Some(spreads.iter().map(|spread| Some(spread.as_ref()?.mean)).collect());
            self.std = Some(spreads.iter().map(|spread| Some(spread.as_ref()?.std)).collect());
        }
        self.each = Some(Arc::new(each));
        self
    }

    /// For an array of which no mean can be had, or that has no step.
    pub(super) fn default_to_no_means(&mut self) {
        let nothing = || vec![None; (self.steps.end - self.steps.start) as usize];
        self.mean.get_or_insert_with(nothing);
        self.std.get_or_insert_with(nothing);
    }

    pub(in crate::ops) fn set_coordinate(&mut self, coordinate: Option<Arc<Coordinate>>) {
        let uneven = coordinate.as_ref().map(|values| values.unevenness(&self.steps)).unwrap_or_default();
        self.jumps = uneven.jumps;
        self.disorder = uneven.disorder;
        self.coordinate = coordinate;
    }

    /// Fills the public lists.
    pub(super) fn spell_out(&mut self) {
        let Some(each) = &self.each else { return };
        self.valid = Some(each.iter().map(|step| step.valid).collect());
        self.min = Some(each.iter().map(|step| self.least(step)).collect());
        self.max = Some(each.iter().map(|step| self.greatest(step)).collect());
    }

    fn least(&self, step: &Step) -> Option<Scalar> {
        Some(self.judge.values(step.extremes()?).0)
    }

    fn greatest(&self, step: &Step) -> Option<Scalar> {
        Some(self.judge.values(step.extremes()?).1)
    }

    /// With statistics, those of a selected step.
    pub(crate) fn step(&self, step: u64) -> Option<Step> {
        Some(self.each.as_ref()?[(step - self.steps.start) as usize])
    }

    /// The coordinate of a selected step in words: a date in the array's calendar, or a number.
    pub fn label(&self, step: u64) -> Option<String> {
        let values = self.coordinate.as_ref()?;
        self.steps.contains(&step).then(|| values.say(step))
    }

    /// Whether a selected step has data.
    pub(crate) fn has_data(&self, step: u64) -> bool {
        self.gaps.get(self.gaps.partition_point(|gap| gap.end <= step)).is_none_or(|gap| gap.start > step)
    }

    /// The least and the greatest value of a selected step, in physical units.
    pub(crate) fn extremes(&self, step: u64) -> Option<(Scalar, Scalar)> {
        let (least, greatest) = self.judge.values(self.step(step)?.extremes()?);
        Some(self.packing.map_or((least, greatest), |packing| packing.unpack_extremes(least, greatest)))
    }

    /// One of [`Self::extremes`] with no more digits than it has.
    pub(crate) fn text(&self, value: Scalar, data_type: DataType) -> String {
        if self.packing.is_some() { value.unpacked_text(data_type) } else { value.text_as(data_type) }
    }
}

/// In physical units.
pub(super) fn spread(moments: &Moments, valid: u64, packing: Option<Packing>) -> Option<Spread> {
    let Packing { scale, offset } = packing.unwrap_or(Packing::NONE);
    moments.spread(valid, scale, offset)
}

/// Adds to each step those of its cells that are neither data nor missing. `all_cells` are those of all steps.
fn add_background(measured: &mut Steps, judge: &Judge, all_cells: u64) {
    let length = measured.each.len();
    let zero = judge.data_type.sort_key(BACKGROUND).map(|key| (key, key));
    measured.missing.resize(length, 0);
    for (step, missing) in measured.each.iter_mut().zip(&measured.missing) {
        let zeros = all_cells / length as u64 - step.valid - missing;
        // They add nothing to a sum, so the moments stay.
        step.merge(Step::new(zeros, zero.filter(|_| zeros > 0)));
    }
}

/// Adds so many cells of absent chunks to each of some steps.
fn add_implied_cells(measured: &mut Steps, judge: &Judge, steps: &Range<u64>, cells: u64) {
    let keys = judge.data_type.sort_key(judge.absent_value()).map(|key| (key, key));
    let moments = Moments::of_repeated(judge.data_type, judge.absent_value(), cells);
    for step in steps.clone() {
        let position = (step - measured.first) as usize;
        measured.each[position].merge(Step::new(cells, keys));
        if let Some(own) = measured.moments.get_mut(position) {
            own.merge(moments.clone());
        }
    }
}
