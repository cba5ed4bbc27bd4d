//! All that a question asks of some cells: the reduction, and then its other passes.

use super::count::count;
use super::digest::digests;
use super::moments::moments;
use super::reduce::reduce;
use crate::element::{Question, Summary};
use crate::geometry::Strided;

/// `origin` is where the view starts in its array.
pub(crate) fn answer(bytes: &[u8], view: &Strided, origin: &[u64], question: &Question) -> Summary {
    let Question { judge, measures, .. } = question;
    let mut summary = reduce(bytes, view, judge, *measures);
    if let Some(judge) = &question.judge_of_missing
        && !summary.all_fill
        && summary.valid < view.cells() as u64
    {
        let present = reduce(bytes, view, judge, question.measures_of_missing());
        summary.set_missing(present, &view.shape, measures.steps);
    }
    if !question.has_own_passes() || question.is_settled_by(&summary) {
        return summary;
    }
    if question.wants_moments {
        summary.set_moments(view.steps(measures.steps).map(|step| moments(bytes, &step, judge)).collect());
    }
    if let Some(digesting) = &question.digesting {
        let keys = digesting.keys_of(origin, &view.shape);
        summary.set_digests(measures.steps, digests(bytes, view, measures.steps, &keys, digesting));
    }
    for (position, cells) in question.counted_in(view, origin) {
        count(bytes, &cells, judge, &question.countings[position]);
    }
    summary
}
