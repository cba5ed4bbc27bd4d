//! Joining text, bytes and records.

use std::sync::Arc;

use itertools::Itertools;

use super::Inputs;
use crate::convention::Variable;
use crate::convention::meaning::Disagreement;
use crate::error::Result;
use crate::geometry::ChunkGrid;
use crate::source::agreement;
use crate::source::text::{TextDescription, TextKind, TextSource};
use crate::view::runs::StepRun;
use crate::view::text::{PartedText, TextPart};

/// Strings of fixed length get the longest of the inputs' lengths.
pub(super) fn join(
    inputs: &Inputs<'_>,
    joined: &Variable,
    runs: &[StepRun],
    axis: usize,
) -> Result<Arc<dyn TextSource>> {
    let variables = inputs.variables(&joined.path);
    let texts = inputs.each(0, |position| inputs.datasets[position].format.text(variables[position]))?;
    let all = texts.iter().map(|text| text.description()).collect_vec();
    let mut description = all[0].clone();
    description.width = all.iter().filter_map(|each| each.width).max();

    // A file's text is bytes only where it is not UTF-8, which may be so in some of the files.
    let is_bytes = |each: &&TextDescription| matches!(each.kind, TextKind::FixedBytes | TextKind::VariableBytes);
    let texts_count = all.iter().filter(|each| each.kind == TextKind::VariableText).count();
    let bytes_count = all.iter().copied().filter(is_bytes).count();
    let becomes_bytes =
        description.is_guessed && texts_count > 0 && bytes_count > 0 && texts_count + bytes_count == all.len();
    if becomes_bytes {
        description.kind = TextKind::VariableBytes;
        description.width = None;
    }
    inputs.each(0, |position| {
        let other = all[position];
        let on_type = (!becomes_bytes && other.kind != all[0].kind).then(|| Disagreement {
            what: "type".into(),
            first: all[0].type_name(),
            other: other.type_name(),
        });
        let on_markers =
            Disagreement::on("markers (_FillValue, missing_value)", [&all[0].markers, &other.markers], |markers| {
                format!("[{}]", markers.iter().join(", "))
            });
        agreement::require("inputs", on_type.or(on_markers))
    })?;

    description.pieces = match description.is_guessed {
        true => TextDescription::usual_pieces(&joined.shape, description.width)?,
        false => ChunkGrid::regular(&joined.shape, &description.pieces.longest_edges())?,
    };
    let parts = runs.iter().map(|run| TextPart::of(&texts[run.origin], run, &joined.shape, axis)).collect();
    Ok(Arc::new(PartedText::new(description, parts)))
}
