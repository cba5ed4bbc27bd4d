//! What arrays must share for their cells to stand side by side.

use itertools::Itertools;

use crate::error::{Result, bail};
use crate::source::Source;

/// As text to compare and to show.
fn facts(array: &dyn Source) -> Vec<(&'static str, String)> {
    let names = array.variable.dimension_names.as_ref();
    let names = names.map(|names| names.iter().map(|name| name.as_deref().unwrap_or("null")).join(", "));
    let mut facts = vec![
        ("type", array.type_name()),
        ("rank", array.shape().len().to_string()),
        ("fill value", array.fill.map_or_else(|| "null".into(), |fill| array.show(fill))),
        ("dimension names", names.unwrap_or_else(|| "none".into())),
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
