//! The arrays without the dimension, of which the join has the first input's.

use super::Inputs;
use crate::buffer::zeroed;
use crate::convention::Variable;
use crate::engine::gather;
use crate::error::{Result, bail};
use crate::geometry::Region;
use crate::limits;
use crate::source::agreement;

/// Whole chunks of about this many bytes are compared at a time.
const BATCH_BYTES: u64 = 4 << 20;

pub(super) fn require_equal(inputs: &Inputs<'_>, variable: &Variable) -> Result<()> {
    if variable.reason_to_skip.is_some() {
        require_equal_text(inputs, variable)
    } else {
        require_equal_numbers(inputs, variable)
    }
}

fn require(is_equal: bool) -> Result<()> {
    if !is_equal {
        bail!(Refused, "its cells differ from the first input's, and it does not have the dimension to join along");
    }
    Ok(())
}

fn require_equal_numbers(inputs: &Inputs<'_>, variable: &Variable) -> Result<()> {
    let sources = inputs.sources(&variable.path)?;
    inputs.each(0, |position| {
        agreement::require("inputs", agreement::for_repeating([&sources[0], &sources[position]]))
    })?;
    let first = &sources[0];
    let decoding_bytes = sources.iter().map(|source| source.working_bytes()).max().unwrap_or(0);
    let whole = Region::whole(&variable.shape);
    for batch in first.chunks.batches(&whole, BATCH_BYTES / first.chunk_bytes()) {
        let bytes = batch.cells() * first.data_type.size() as u64;
        let working_bytes = 2 * bytes + decoding_bytes;
        inputs.job.require_room(working_bytes)?;
        let read = |position: usize| -> Result<Vec<u8>> {
            let mut cells = zeroed(bytes as usize)?;
            gather::to_host(inputs.job, &sources[position], &batch, &mut cells)?;
            Ok(cells)
        };
        let expected = read(0).map_err(|error| inputs.blame(0, error))?;
        inputs.each(working_bytes, |position| require(position == 0 || read(position)? == expected))?;
    }
    Ok(())
}

fn require_equal_text(inputs: &Inputs<'_>, variable: &Variable) -> Result<()> {
    limits::TEXT_CELLS.check_product(variable.shape.iter().copied())?;
    let variables = inputs.variables(&variable.path);
    let texts = inputs.each(0, |position| inputs.datasets[position].format.text(variables[position]))?;
    let first = texts[0].description();
    for piece in (0..first.pieces.len()).map(|number| first.pieces.region_of(number)) {
        let expected = texts[0].read(&piece).map_err(|error| inputs.blame(0, error))?;
        inputs.each(first.working_bytes(), |position| {
            let text = &texts[position];
            require(
                position == 0
                    || text.description().kind == first.kind && text.read(&piece)?.cells().eq(expected.cells()),
            )
        })?;
    }
    Ok(())
}
