//! An input's text in the form that a cube holds it. xarray joins netCDF's characters to strings, and picks a type.

use std::sync::Arc;

use crate::convention::Variable;
use crate::engine::job::Job;
use crate::error::{Result, error};
use crate::format::Dataset;
use crate::geometry::Region;
use crate::source::text::{Text, TextDescription, TextKind, TextSource, without_padding};
use crate::view::changes::{Cells, Changes};

struct Recast {
    description: TextDescription,
    input: Arc<dyn TextSource>,
    /// The length of the input's last axis, if that runs along the characters of each string.
    characters: Option<u64>,
}

/// The input itself if all its text has that form.
pub(super) fn with_text_like(job: &Job<'_>, cube: &Dataset, input: Arc<Dataset>) -> Result<Arc<Dataset>> {
    let mut changes = None;
    for own in input.arrays.iter().filter(|array| !array.is_numeric()) {
        let Some(model) = cube.array(&own.path).filter(|model| !model.is_numeric()) else { continue };
        // What cannot be read as text is for the join to refuse.
        let (Ok(text), Ok(models)) = (input.format.text(own), cube.format.text(model)) else { continue };
        let Some(recast) = Recast::new(text, own, models.description(), model)? else { continue };
        let changes = match &mut changes {
            Some(changes) => changes,
            none => none.insert(Changes::to(&input)?),
        };
        if let (Some(variable), Some(_)) = (changes.array_mut(&own.path), recast.characters) {
            variable.shape.pop();
            variable.dimension_paths.pop();
            variable.dimension_names = model.dimension_names.clone();
        }
        changes.cells.insert(own.path.clone(), Cells::Text(Arc::new(recast)));
    }
    Ok(changes.map_or(input.clone(), |changes| Arc::new(changes.over(job, [input]))))
}

impl Recast {
    fn new(
        input: Arc<dyn TextSource>,
        own: &Variable,
        like: &TextDescription,
        model: &Variable,
    ) -> Result<Option<Self>> {
        let from = input.description();
        let is_characters = from.kind == TextKind::FixedBytes
            && from.width == Some(1)
            && own.real_names().split_last().is_some_and(|(_, others)| others == model.real_names());
        let has_record = [from, like].iter().any(|text| matches!(text.kind, TextKind::Record(_)));
        if has_record || !is_characters && from.kind == like.kind {
            return Ok(None);
        }
        let (shape, characters) = match own.shape.split_last() {
            Some((&characters, others)) if is_characters => (others, Some(characters)),
            _ => (&own.shape[..], None),
        };
        let pieces = TextDescription::usual_pieces(shape, characters.map(|count| 8 * count.max(1) as usize))?;
        let markers = if is_characters { like.markers.clone() } else { from.markers.clone() };
        let description = TextDescription { pieces, markers, access: from.access, ..like.clone() };
        Ok(Some(Self { description, input, characters }))
    }

    fn set(&self, text: &mut Text, position: usize, utf8: &[u8]) -> Result<()> {
        let TextDescription { kind, width, .. } = &self.description;
        let cell =
            kind.cell_of(utf8).ok_or_else(|| error!(Refused, "the cube holds text, and an input's is not UTF-8"))?;
        if width.is_some_and(|width| cell.len() > width) {
            return Err(error!(Refused, "an input's text is longer than the cube's type holds"));
        }
        text.set(position, &cell)
    }
}

impl TextSource for Recast {
    fn description(&self) -> &TextDescription {
        &self.description
    }

    fn read(&self, region: &Region) -> Result<Text> {
        let mut text = Text::blank(region)?;
        let Some(characters) = self.characters else {
            for (position, cell) in self.input.read(region)?.cells().enumerate() {
                self.set(&mut text, position, &self.input.description().kind.as_utf8(cell))?;
            }
            return Ok(text);
        };
        let ranges = region.ranges().iter().cloned().chain(std::iter::once(0..characters));
        let cells = self.input.read(&Region::new(ranges))?;
        let bytes: Vec<u8> = cells.cells().map(|cell| cell.first().copied().unwrap_or(0)).collect();
        for (position, string) in bytes.chunks(characters.max(1) as usize).enumerate() {
            self.set(&mut text, position, without_padding(string))?;
        }
        Ok(text)
    }
}
