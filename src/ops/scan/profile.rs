//! Where the data is along one dimension.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::tally::Tally;
use crate::convention::{Coordinate, Packing};
use crate::element::{DataType, Scalar, Step};
use crate::engine::survey::Survey;
use crate::geometry::{Region, Runs};

/// What a scan found along one dimension of an array. Indices are the array's own.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Profile {
    /// The name of the dimension, or the number of the axis if it has none.
    pub dimension: String,
    /// Which axis of the array that is.
    pub axis: usize,
    /// The steps that were selected.
    #[serde(skip)]
    pub steps: Range<u64>,
    /// The runs of steps with no valid cell.
    #[serde(serialize_with = "as_pairs")]
    pub gaps: Vec<Range<u64>>,
    /// The steps whose coordinate lies over 1.5 median steps after the one before.
    pub jumps: Vec<u64>,
    /// With statistics, the valid cells of each selected step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub valid: Option<Vec<u64>>,
    /// With statistics, the least valid value of each selected step, as stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<Vec<Option<Scalar>>>,
    /// Likewise the greatest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<Vec<Option<Scalar>>>,
    #[serde(skip)]
    pub(crate) coordinate: Option<Arc<Coordinate>>,
    #[serde(skip)]
    pub(crate) packing: Option<Packing>,
}

fn as_pairs<S: Serializer>(ranges: &[Range<u64>], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(ranges.iter().map(|range| [range.start, range.end]))
}

impl Profile {
    pub(super) fn new(survey: &Survey<'_>, axis: usize, tally: &Tally, packing: Option<Packing>) -> Self {
        let (judge, measures) = (&survey.question.judge, survey.question.measures);
        let steps = survey.region.ranges()[axis].clone();
        let own = |range: &Range<u64>| (range.start - steps.start) as usize..(range.end - steps.start) as usize;
        let mut covered = tally.covered.clone();
        let mut each = vec![Step::NOTHING; if measures.needs_every_cell() { own(&steps).len() } else { 0 }];
        for layer in tally.layers.values() {
            each[(layer.first - steps.start) as usize..][..layer.each.len()].copy_from_slice(&layer.each);
        }
        if judge.is_valid(judge.background()) {
            let keys = judge.data_type.sort_key(judge.background()).map(|key| (key, key));
            for (range, cells) in absent_cells(survey, axis, tally) {
                each.get_mut(own(&range)).into_iter().flatten().for_each(|step| step.merge(Step::new(cells, keys)));
                covered.insert(range);
            }
        }
        let extremes = || each.iter().map(|step| step.extremes().map(|keys| judge.values(keys)));
        let name = survey.subject.source().and_then(|source| source.variable.name_of(axis));
        Self {
            dimension: name.map_or_else(|| axis.to_string(), str::to_owned),
            axis,
            gaps: covered.gaps(&steps),
            jumps: Vec::new(),
            valid: measures.count.then(|| each.iter().map(|step| step.valid).collect()),
            min: measures.extremes.then(|| extremes().map(|both| both.map(|both| both.0)).collect()),
            max: measures.extremes.then(|| extremes().map(|both| both.map(|both| both.1)).collect()),
            steps,
            coordinate: None,
            packing,
        }
    }

    pub(super) fn set_coordinate(&mut self, coordinate: Option<Arc<Coordinate>>) {
        self.jumps = coordinate.as_ref().map(|values| values.jumps(&self.steps)).unwrap_or_default();
        self.coordinate = coordinate;
    }

    /// The coordinate of a selected step in words: a date in the array's calendar, or a number.
    pub fn label(&self, step: u64) -> Option<String> {
        let values = self.coordinate.as_ref()?;
        self.steps.contains(&step).then(|| values.say(step))
    }

    /// Whether a selected step has a valid cell.
    pub(crate) fn has_data(&self, step: u64) -> bool {
        self.gaps.get(self.gaps.partition_point(|gap| gap.end <= step)).is_none_or(|gap| gap.start > step)
    }

    /// The least and the greatest value of a selected step, in physical units.
    pub(crate) fn extremes(&self, step: u64) -> Option<(Scalar, Scalar)> {
        let position = (step - self.steps.start) as usize;
        let (least, greatest) = (self.min.as_ref()?[position]?, self.max.as_ref()?[position]?);
        Some(self.packing.map_or((least, greatest), |packing| packing.unpack_extremes(least, greatest)))
    }

    /// One of [`Self::extremes`] with no more digits than it has.
    pub(crate) fn text(&self, value: Scalar, data_type: DataType) -> String {
        if self.packing.is_some() { value.unpacked_text(data_type) } else { value.text_as(data_type) }
    }
}

/// Runs of steps that have cells in absent chunks, and how many each step has.
fn absent_cells(survey: &Survey<'_>, axis: usize, tally: &Tally) -> Vec<(Range<u64>, u64)> {
    let per_step = |region: &Region| region.cells() / region.shape()[axis].max(1);
    let mut layers: BTreeMap<(u64, u64), u64> = BTreeMap::new();
    for clip in tally.stored.all().map(|chunk| survey.clip(chunk)) {
        *layers.entry((clip.ranges()[axis].start, clip.ranges()[axis].end)).or_default() += per_step(&clip);
    }
    let (mut stored, all) = (Runs::default(), per_step(&survey.region));
    layers.keys().for_each(|&(start, end)| stored.insert(start..end));
    let untouched = stored.gaps(&survey.region.ranges()[axis]).into_iter().map(|range| (range, all));
    let partly = layers.into_iter().map(|((start, end), cells)| (start..end, all - cells));
    untouched.chain(partly).filter(|&(_, cells)| cells > 0).collect()
}
