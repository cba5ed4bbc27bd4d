//! Putting a sheet together from the inputs of its layers, on either backend.

use std::collections::HashMap;
use std::ops::Range;

use super::feed::{Feed, Input};
use crate::backend::Canvas;
use crate::buffer::Buffer;
use crate::codec::Scratch;
use crate::element::{Bits, DataType, Judge};
use crate::engine::job::Job;
use crate::error::Result;
use crate::geometry::{Berth, Sheet, Transfer};

/// All the memory of one worker.
#[derive(Default)]
pub(super) struct Workspace {
    pub sheet: Buffer,
    pub encoded: Buffer,
    pub scratch: Scratch,
}

/// Output chunks, or pieces on their way to a later tile.
pub(super) struct Assembly<'a> {
    pub sheet: Sheet<'a>,
    pub pad: Bits,

    pub data_type: DataType,
    pub keeps_missing: bool,
}

impl Assembly<'_> {
    /// Writes the layers over one another into `workspace.sheet`. Returns the berths that are not all `dropped`, with their bytes.
    pub fn assemble<'f>(
        &self,
        job: &Job<'f>,
        layers: impl Iterator<Item = (&'f Feed<'f>, &'f [Input<'f>], Option<&'f Judge>)>,
        dropped: Option<Bits>,
        workspace: &mut Workspace,
    ) -> Result<Vec<(&Berth, Range<usize>)>> {
        let (sheet, cell_bytes) = (&self.sheet, self.data_type.size());
        if sheet.berths.is_empty() {
            return Ok(Vec::new());
        }
        let Workspace { sheet: bytes, encoded, scratch } = workspace;
        let bytes = bytes.reset(sheet.cells() * cell_bytes)?;
        let mut canvas = match self.keeps_missing {
            true => Canvas::keeping_missing(cell_bytes, bytes)?,
            false => Canvas::new(job.backends(), cell_bytes, bytes)?,
        };

        canvas.copy(&self.data_type.bytes_of(self.pad), sheet.padding(), None)?;

        for (depth, (feed, inputs, only_valid)) in layers.enumerate() {
            let (is_dense, background) = (only_valid.is_none(), self.data_type.bytes_of(feed.layer.array.background()));
            if depth == 0 || is_dense {
                canvas.copy(
                    &background,
                    self.uncovered(feed, if is_dense { inputs } else { &[] }, depth == 0),
                    None,
                )?;
            }
            if self.keeps_missing && is_dense {
                canvas.layer(&background, sheet.filling(&feed.window), None)?;
            }
            canvas.next_pass()?;
            for input in inputs {
                job.proceed()?;
                // A staged piece also holds background where its source stores nothing.
                let stored = match self.keeps_missing && !is_dense {
                    true => feed.stored(&input.wanted)?.into_iter().map(|chunk| chunk.wanted).collect(),
                    false => vec![input.wanted.clone()],
                };
                let source = feed.read(job, input, encoded, scratch)?;
                let transfers = stored.iter().flat_map(|wanted| sheet.placing(&source.window(wanted), wanted));
                canvas.layer(source.bytes, transfers.collect(), only_valid)?;
            }
            canvas.next_pass()?;
        }

        let keeps = dropped
            .map_or_else(|| Ok(vec![true; sheet.berths.len()]), |value| self.hold_other_than(value, &mut canvas))?;
        if keeps.contains(&true) {
            canvas.finish()?;
        }
        let kept = sheet.berths.iter().zip(keeps).filter(|&(_, keeps)| keeps);
        Ok(kept
            .map(|(berth, _)| (berth, berth.start * cell_bytes..(berth.start + berth.placement.cells()) * cell_bytes))
            .collect())
    }

    /// Where background is due: what a layer writes but does not store, and for the first also all that it leaves out.
    fn uncovered(&self, feed: &Feed<'_>, inputs: &[Input<'_>], is_first: bool) -> Vec<Transfer> {
        let mut covered: HashMap<u64, u64> = HashMap::new();
        for (berth, shared) in inputs.iter().flat_map(|input| self.sheet.overlaps(&input.wanted)) {
            *covered.entry(berth.number).or_default() += shared.cells();
        }
        let mut transfers = Vec::new();
        for berth in &self.sheet.berths {
            let written = if is_first { Some(berth.region.clone()) } else { berth.region.intersection(&feed.window) };
            if let Some(written) = written.filter(|written| covered.get(&berth.number) != Some(&written.cells())) {
                berth.fill(&written, &mut transfers);
            }
        }
        transfers
    }

    /// For each berth, whether any of its cells is not `value`.
    fn hold_other_than(&self, value: Bits, canvas: &mut Canvas<'_>) -> Result<Vec<bool>> {
        let (mut owners, mut transfers) = (Vec::new(), Vec::new());
        for (position, berth) in self.sheet.berths.iter().enumerate() {
            berth.fill(&berth.region, &mut transfers);
            owners.resize(transfers.len(), position);
        }
        let views: Vec<_> = transfers.iter().map(Transfer::target).collect();
        let summaries = canvas.reduce(&views, &Judge::new(self.data_type, [value], Some(value))?)?;
        let mut holds = vec![false; self.sheet.berths.len()];
        owners.into_iter().zip(summaries).for_each(|(position, summary)| holds[position] |= !summary.all_fill);
        Ok(holds)
    }
}
