//! The arrays without the dimension, of which the join has the first input's.

use super::Inputs;
use super::arrays::require_same_outline;
use super::markers::marked_like;
use super::warnings::warn_of_other_meanings;
use crate::buffer::zeroed;
use crate::convention::{Holds, Variable};
use crate::engine::pipeline;
use crate::error::{Error, Result, error};
use crate::format::Dataset;
use crate::geometry::Region;
use crate::limits;
use crate::source::agreement;
use crate::view::changes::Cells;

/// Whole chunks of about this many bytes are compared at a time.
const BATCH_BYTES: u64 = 4 << 20;

pub(super) fn require_equal(inputs: &Inputs<'_>, variable: &Variable) -> Result<()> {
    let variables = inputs.variables(&variable.path);
    inputs.each(0, |position| require_same_outline(variable, variables[position], None))?;
    warn_of_other_meanings(inputs, &variable.path)?;
    if variables.len() == 1 {
        Ok(())
    } else if !variable.is_numeric() {
        require_equal_text(inputs, variable)
    } else {
        require_equal_numbers(inputs, variable)
    }
}

/// Those of an array as one input has it.
pub(super) fn cells(dataset: &Dataset, variable: &Variable) -> Result<Cells> {
    match variable.holds {
        Holds::Other(_) => dataset.format.text(variable).map(Cells::Text),
        Holds::Numbers => Ok(Cells::Numbers(dataset.format.parts(variable)?.into())),
    }
}

fn with_remedies(error: Error, variable: &Variable) -> Error {
    let path = Some(variable.path.as_str());
    error.suggest("take_first", path, "uses the first input's").suggest("drop", path, "leaves it out")
}

fn require(variable: &Variable, is_equal: bool) -> Result<()> {
    if is_equal {
        return Ok(());
    }
    let error =
        error!(Refused, "its cells differ from the first input's, and it does not have the dimension to join along");
    Err(with_remedies(error, variable))
}

fn require_equal_numbers(inputs: &Inputs<'_>, variable: &Variable) -> Result<()> {
    let stored = inputs.sources(&variable.path)?;
    let sources = inputs.each(0, |position| {
        let first = &stored[0];
        let own = &stored[position];
        if agreement::read_alike([first, own]) {
            return Ok(own.clone());
        }
        let found = agreement::but_for_markers([first, own]);
        agreement::require("inputs", found).map_err(|error| with_remedies(error, variable))?;
        marked_like(inputs, first, own)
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
            pipeline::to_host(inputs.job, &sources[position], &batch, &mut cells)?;
            Ok(cells)
        };
        let expected = read(0).map_err(|error| inputs.blame(0, error))?;
        inputs.each(working_bytes, |position| require(variable, position == 0 || read(position)? == expected))?;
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
                variable,
                position == 0
                    || text.description().kind == first.kind && text.read(&piece)?.cells().eq(expected.cells()),
            )
        })?;
    }
    Ok(())
}
