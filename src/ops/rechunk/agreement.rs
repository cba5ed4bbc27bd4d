//! What arrays must share for their cells to stand side by side.

use itertools::Itertools;

use crate::error::{Result, bail};
use crate::source::Source;

const FILL: &str = "fill value";

/// As text to compare and to show.
fn facts(array: &dyn Source) -> Vec<(&'static str, String)> {
    let mut facts = vec![
        ("type", array.type_name()),
        ("rank", array.shape().len().to_string()),
        (FILL, array.fill.map_or_else(|| "null".into(), |fill| array.show(fill))),
        ("dimension names", array.variable.axis_names()),
    ];
    facts.extend(array.meaning());
    // A plain v3 array's fill value is a marker as it is in v2, so arrays of both formats agree.
    let markers = array.masking().automatic.into_iter().filter(|&bits| !array.data_type.is_nan(bits));
    facts[4].1 = format!("[{}]", markers.sorted().dedup().map(|bits| array.show(bits)).join(", "));
    facts
}

/// `subject` is what the arrays are to the user, in the plural.
pub(crate) fn require_agreement(subject: &str, first: &dyn Source, other: &dyn Source) -> Result<()> {
    match facts(first).into_iter().zip(facts(other)).find(|(a, b)| a != b) {
        Some(((what, expected), (_, found))) => {
            bail!(Refused, "the {subject} disagree on the {what}: this has {found}, and the first has {expected}")
        }
        None => Ok(()),
    }
}

/// For inputs that do not overlap. Their fill values may differ where that makes no other cell missing.
pub(super) fn require_same_meaning(first: &dyn Source, other: &dyn Source) -> Result<()> {
    let besides_fill = |array| facts(array).into_iter().filter(|(what, _)| *what != FILL);
    if besides_fill(first).eq(besides_fill(other)) { Ok(()) } else { require_agreement("inputs", first, other) }
}

/// For an array of which only the first input's is written, so that only what its cells say must agree.
pub(super) fn require_same_reading(first: &dyn Source, other: &dyn Source) -> Result<()> {
    let reading = |array: &dyn Source| (array.type_name(), array.meaning());
    if reading(first) == reading(other) { Ok(()) } else { require_same_meaning(first, other) }
}
