//! Text that is made of boxes of other text.

use std::sync::Arc;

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

pub(super) struct PartedText {
    description: TextDescription,
    parts: Vec<TextPart>,
    windows: Overlaps,
}

impl PartedText {
    /// The parts fill the shape without overlapping.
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
