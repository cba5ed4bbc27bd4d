//! Putting the parts of one tile together from its inputs, on either backend.

use std::collections::HashMap;
use std::ops::Range;

use super::feed::{Feed, Input};
use crate::backend::Canvas;
use crate::buffer::Buffer;
use crate::element::{Bits, DataType, Judge};
use crate::error::Result;
use crate::geometry::{ChunkGrid, Placement, Region, Transfer};
use crate::ops::job::Job;
use crate::zarr::codec::Scratch;

/// All the memory of one worker.
#[derive(Default)]
pub(super) struct Memory {
    pub sheet: Buffer,
    pub encoded: Buffer,
    pub scratch: Scratch,
}

/// An output chunk, or a piece on its way to a later tile.
pub(super) struct Part {
    /// Which cell of the sheet's grid it lies in.
    pub number: u64,
    pub region: Region,
    pub placement: Placement,
}

/// Parts that lie one after another in a buffer.
pub(super) struct Sheet<'a> {
    pub grid: &'a ChunkGrid,
    pub parts: Vec<Part>,
    pub pad: Bits,
    pub background: Bits,
    pub data_type: DataType,
    pub keeps_missing: bool,
}

/// Where each part starts in the buffer, in cells, by its number.
struct Index<'a>(HashMap<u64, (&'a Part, usize)>, &'a ChunkGrid);

impl Index<'_> {
    /// Each part that shares cells with `region`, its start, and those cells.
    fn overlaps(&self, region: &Region) -> impl Iterator<Item = (&Part, usize, Region)> {
        self.1.touching(region).indices().filter_map(|index| {
            let &(part, base) = self.0.get(&self.1.number(&index))?;
            Some((part, base, part.region.intersection(region)?))
        })
    }
}

impl Part {
    fn fills(&self, cells: &Region, base: usize, transfers: &mut Vec<Transfer>) {
        self.placement.fills(&cells.relative_to(&self.region.start()), base, transfers);
    }
}

impl Sheet<'_> {
    /// Writes the layers over one another into `memory.sheet`. Returns the parts that are not all `dropped`, with their bytes.
    pub fn assemble<'f>(
        &self,
        job: &Job<'f>,
        layers: impl Iterator<Item = (&'f Feed<'f>, &'f [Input<'f>], Option<&'f Judge>)>,
        dropped: Option<Bits>,
        memory: &mut Memory,
    ) -> Result<Vec<(&Part, Range<usize>)>> {
        if self.parts.is_empty() {
            return Ok(Vec::new());
        }
        let cell_bytes = self.data_type.size();
        let placed: Vec<_> = self
            .parts
            .iter()
            .scan(0, |end, part| Some((part, std::mem::replace(end, *end + part.placement.cells()))))
            .collect();
        let index = Index(placed.iter().map(|&(part, base)| (part.number, (part, base))).collect(), self.grid);
        let cells: usize = self.parts.iter().map(|part| part.placement.cells()).sum();
        let Memory { sheet, encoded, scratch } = memory;
        let sheet = sheet.reset(cells * cell_bytes)?;
        let mut canvas = match self.keeps_missing {
            true => Canvas::keeping_missing(cell_bytes, sheet)?,
            false => Canvas::new(job.engine(), cell_bytes, sheet)?,
        };

        let mut transfers = Vec::new();
        placed.iter().for_each(|(part, base)| part.placement.padding(&part.region.shape(), *base, &mut transfers));
        canvas.copy(&self.data_type.bytes_of(self.pad), std::mem::take(&mut transfers), None)?;

        for (depth, (feed, inputs, only_valid)) in layers.enumerate() {
            // What a layer writes but does not store is background, and so is all that the first leaves out.
            let mut covered: HashMap<u64, u64> = HashMap::new();
            for (part, _, shared) in
                inputs.iter().filter(|_| only_valid.is_none()).flat_map(|input| index.overlaps(&input.wanted))
            {
                *covered.entry(part.number).or_default() += shared.cells();
            }
            for &(part, base) in placed.iter().filter(|_| depth == 0 || only_valid.is_none()) {
                let written =
                    if depth == 0 { Some(part.region.clone()) } else { part.region.intersection(&feed.window) };
                if let Some(written) = written.filter(|written| covered.get(&part.number) != Some(&written.cells())) {
                    part.fills(&written, base, &mut transfers);
                }
            }
            canvas.copy(&self.data_type.bytes_of(self.background), std::mem::take(&mut transfers), None)?;
            if self.keeps_missing && only_valid.is_none() {
                for &(part, base) in &placed {
                    part.region.intersection(&feed.window).inspect(|cells| part.fills(cells, base, &mut transfers));
                }
                canvas.layer(&self.data_type.bytes_of(self.background), std::mem::take(&mut transfers), None)?;
            }

            canvas.next_pass()?;
            for input in inputs {
                job.proceed()?;
                let source = feed.read(job, input, encoded, scratch)?;
                // A staged piece also holds background where its source stores nothing.
                let stored = match self.keeps_missing && only_valid.is_some() {
                    true => feed.stored(&input.wanted)?.into_iter().map(|chunk| chunk.wanted).collect(),
                    false => vec![input.wanted.clone()],
                };
                for (part, base, shared) in stored.iter().flat_map(|wanted| index.overlaps(wanted)) {
                    let cells = source.cells.window(&shared.relative_to(&source.region.start()));
                    part.placement.transfers(&cells, &shared.relative_to(&part.region.start()), base, &mut transfers);
                }
                canvas.layer(source.bytes, std::mem::take(&mut transfers), only_valid)?;
            }
            canvas.next_pass()?;
        }

        let mut keeps = vec![dropped.is_none(); placed.len()];
        if let Some(value) = dropped {
            let (mut owners, mut views) = (Vec::new(), Vec::new());
            for (position, &(part, base)) in placed.iter().enumerate() {
                part.fills(&part.region, base, &mut transfers);
                views.extend(transfers.drain(..).map(|transfer| transfer.target()));
                owners.resize(views.len(), position);
            }
            let summaries = canvas.reduce(&views, &Judge::new(self.data_type, [value], Some(value))?)?;
            owners.into_iter().zip(summaries).for_each(|(position, summary)| keeps[position] |= !summary.all_fill);
        }
        if keeps.contains(&true) {
            canvas.finish()?;
        }
        let kept = placed.into_iter().zip(keeps).filter(|&(_, keeps)| keeps);
        Ok(kept
            .map(|((part, base), _)| (part, base * cell_bytes..(base + part.placement.cells()) * cell_bytes))
            .collect())
    }
}
