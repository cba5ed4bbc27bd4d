//! Putting boxes of cells together from the inputs of their layers, on either backend.

use std::collections::HashMap;
use std::ops::Range;

use super::feed::{Feed, Input};
use crate::backend::Canvas;
use crate::buffer::Buffer;
use crate::element::{Bits, DataType, Judge};
use crate::engine::job::Job;
use crate::error::Result;
use crate::geometry::{Atlas, AtlasEntry, Transfer};
use crate::source::Buffers;

/// All the memory of one worker.
#[derive(Default)]
pub(super) struct Workspace {
    pub atlas: Buffer,
    pub buffers: Buffers,
}

/// What one layer adds to an assembly.
pub(super) struct Laid<'a> {
    pub feed: &'a Feed<'a>,
    pub inputs: &'a [Input<'a>],
    /// With a judge, only valid cells are copied.
    pub only_valid: Option<&'a Judge>,
}

impl<'a> Feed<'a> {
    pub fn laid_with(&'a self, inputs: &'a [Input<'a>]) -> Laid<'a> {
        Laid { feed: self, inputs, only_valid: self.layer.only_valid() }
    }
}

/// Output chunks, or pieces on their way to a later tile.
pub(super) struct Assembly<'a> {
    pub job: &'a Job<'a>,
    pub atlas: Atlas<'a>,
    pub pad: Bits,
    pub data_type: DataType,
    pub keeps_missing: bool,
}

impl<'a> Assembly<'a> {
    /// Writes the layers over one another into `workspace.atlas`, and returns the entries that are not all `dropped`.
    pub fn assemble(
        &self,
        layers: impl Iterator<Item = Laid<'a>>,
        dropped: Option<Bits>,
        workspace: &mut Workspace,
    ) -> Result<Vec<&AtlasEntry>> {
        if self.atlas.entries.is_empty() {
            return Ok(Vec::new());
        }
        let cell_bytes = self.data_type.size();
        let Workspace { atlas, buffers } = workspace;
        let bytes = atlas.reset(self.atlas.cells() * cell_bytes)?;
        let mut canvas = match self.keeps_missing {
            true => Canvas::keeping_missing(cell_bytes, bytes)?,
            false => Canvas::new(self.job.backends(), cell_bytes, bytes)?,
        };
        canvas.copy(&self.data_type.bytes_of(self.pad), self.atlas.padding(), None)?;
        for (depth, layer) in layers.enumerate() {
            self.lay_absent_cells(&layer, depth == 0, &mut canvas)?;
            canvas.next_pass()?;
            for input in layer.inputs {
                self.job.proceed()?;
                self.lay_input(&layer, input, &mut canvas, buffers)?;
            }
            canvas.next_pass()?;
        }

        let kept = match dropped {
            Some(value) => self.entries_with_other_than(value, &mut canvas)?,
            None => self.atlas.entries.iter().collect(),
        };
        if !kept.is_empty() {
            canvas.finish()?;
        }
        Ok(kept)
    }

    /// Where an entry lies in `workspace.atlas`.
    pub fn bytes_of(&self, entry: &AtlasEntry) -> Range<usize> {
        entry.start * self.data_type.size()..(entry.start + entry.placement.cells()) * self.data_type.size()
    }

    fn lay_absent_cells(&self, layer: &Laid<'_>, is_first: bool, canvas: &mut Canvas<'_>) -> Result<()> {
        let is_dense = layer.only_valid.is_none();
        let absent = self.data_type.bytes_of(layer.feed.layer.absent_value());
        if is_first || is_dense {
            let covering = if is_dense { layer.inputs } else { &[] };
            canvas.copy(&absent, self.uncovered(layer.feed, covering, is_first), None)?;
        }
        if self.keeps_missing && is_dense {
            canvas.layer(&absent, self.atlas.filling(&layer.feed.window), None)?;
        }
        Ok(())
    }

    fn lay_input<'c>(
        &self,
        layer: &Laid<'c>,
        input: &Input<'_>,
        canvas: &mut Canvas<'c>,
        buffers: &mut Buffers,
    ) -> Result<()> {
        // A staged piece also holds the fill value where its source stores nothing.
        let stored = match self.keeps_missing && layer.only_valid.is_some() {
            true => layer.feed.stored(&input.wanted)?.into_iter().map(|chunk| chunk.wanted).collect(),
            false => vec![input.wanted.clone()],
        };
        input.read(self.job, self.data_type.size(), buffers, |source| {
            let transfers = stored.iter().flat_map(|wanted| self.atlas.placing(&source.window(wanted), wanted));
            canvas.layer(&source.bytes, transfers.collect(), layer.only_valid)
        })
    }

    /// Where the fill value is due: what a layer writes but does not store, and for the first also all that it leaves out.
    fn uncovered(&self, feed: &Feed<'_>, inputs: &[Input<'_>], is_first: bool) -> Vec<Transfer> {
        let mut covered: HashMap<u64, u64> = HashMap::new();
        for (entry, shared) in inputs.iter().flat_map(|input| self.atlas.overlaps(&input.wanted)) {
            *covered.entry(entry.number).or_default() += shared.cells();
        }
        let mut transfers = Vec::new();
        for entry in &self.atlas.entries {
            let written = if is_first { Some(entry.region.clone()) } else { entry.region.intersection(&feed.window) };
            if let Some(written) = written.filter(|written| covered.get(&entry.number) != Some(&written.cells())) {
                entry.fill(&written, &mut transfers);
            }
        }
        transfers
    }

    fn entries_with_other_than(&self, value: Bits, canvas: &mut Canvas<'_>) -> Result<Vec<&AtlasEntry>> {
        // An entry in blocks has several boxes of cells.
        let mut boxes = Vec::new();
        let mut boxes_of_entries = Vec::new();
        for entry in &self.atlas.entries {
            let first = boxes.len();
            entry.fill(&entry.region, &mut boxes);
            boxes_of_entries.push((entry, first..boxes.len()));
        }
        let views: Vec<_> = boxes.iter().map(Transfer::target).collect();
        let summaries = canvas.reduce(&views, &Judge::new(self.data_type, [value], Some(value))?)?;
        boxes_of_entries.retain(|(_, boxes)| summaries[boxes.clone()].iter().any(|summary| !summary.all_fill));
        Ok(boxes_of_entries.into_iter().map(|(entry, _)| entry).collect())
    }
}
