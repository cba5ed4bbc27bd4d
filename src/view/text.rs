//! Text that is made of boxes of other text.

use std::sync::Arc;

use super::runs::StepRun;
use crate::error::Result;
use crate::geometry::{Overlaps, Region};
use crate::source::text::{Text, TextDescription, TextSource};

pub(super) struct TextPart {
    pub text: Arc<dyn TextSource>,
    /// The first cell of `text` that is taken.
    pub start: Vec<u64>,
    /// The cells of the whole that it covers.
    pub window: Region,
}

impl TextPart {
    /// `shape` is that of the whole.
    pub fn of(text: &Arc<dyn TextSource>, run: &StepRun, shape: &[u64], axis: usize) -> Self {
        Self { text: text.clone(), start: run.cut(shape, axis).start(), window: run.window(shape, axis) }
    }
}

/// Text with a new first axis of one cell.
pub(super) struct StackedText {
    description: TextDescription,
    input: Arc<dyn TextSource>,
}

impl StackedText {
    pub fn new(input: Arc<dyn TextSource>) -> Self {
        let pieces = input.description().pieces.with_leading_axis();
        Self { description: TextDescription { pieces, ..input.description().clone() }, input }
    }
}

impl TextSource for StackedText {
    fn description(&self) -> &TextDescription {
        &self.description
    }

    fn read(&self, region: &Region) -> Result<Text> {
        let mut whole = Text::blank(region)?;
        whole.place(&self.input.read(&Region::new(region.ranges()[1..].to_vec()))?, region)?;
        Ok(whole)
    }
}

pub(super) struct PartedText {
    description: TextDescription,
    parts: Vec<TextPart>,
    windows: Overlaps,
}

impl PartedText {
    /// The parts do not overlap. A cell that none covers is empty.
    pub fn new(description: TextDescription, parts: Vec<TextPart>) -> Self {
        let windows = Overlaps::new(parts.iter().map(|part| part.window.clone()).collect());
        Self { description, parts, windows }
    }
}

impl TextSource for PartedText {
    fn description(&self) -> &TextDescription {
        &self.description
    }

    fn read(&self, region: &Region) -> Result<Text> {
        let mut whole = Text::blank(region)?;
        for TextPart { text, start, window } in self.windows.with(region).map(|position| &self.parts[position]) {
            let Some(shared) = window.intersection(region) else { continue };
            whole.place(&text.read(&shared.relative_to(&window.start()).shifted(start))?, &shared)?;
        }
        Ok(whole)
    }
}
