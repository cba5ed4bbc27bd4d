//! Surveying a stored array: list, match a known empty chunk or probe, decode, reduce.

use std::sync::Arc;

use rayon::prelude::*;

use super::cold::Turn;
use super::subject::Shortcuts;
use super::surveyor::{Pending, Running, Surveyor, pending};
use super::verdict::{Finding, Judged, JudgedObject};
use crate::codec::Probe;
use crate::element::Summary;
use crate::engine::pipeline::Likeness;
use crate::error::Result;
use crate::geometry::Region;
use crate::source::{Buffers, Chunk, Encoded, Listed, OpenObject, Source, StoredChunk};
use crate::store::{DIRECT_BYTES, Span, SpanReader, Stamp, coalesce};

/// A chunk that shrank by this much may well be empty, so its bytes are kept while the device has it.
const EMPTY_RATIO: u64 = 16;

struct StoredSurvey<'a> {
    surveyor: &'a Surveyor<'a>,
    running: &'a Running<'a>,
    source: &'a Arc<dyn Source>,
    /// The indices of the chunks that overlap the region.
    wanted: Region,
    probe: Option<Probe<'a>>,
    /// The bytes of a missing fill value, where chunks are probed and uncompressed.
    stored_fill: Option<Vec<u8>>,
}

impl Surveyor<'_> {
    pub(super) fn stored(&self, running: &Running<'_>, source: &Arc<dyn Source>) -> Result<()> {
        let survey = running.survey;
        let judge = &survey.question.judge;
        let probe = if survey.may_probe() { Probe::new(&source.chain, judge, &self.job.meter) } else { None };
        let stored_fill = match judge.fill {
            Some(fill) if probe.is_some() && !judge.is_valid(fill) => source.chain.uncompressed(fill),
            _ => None,
        };
        let wanted = source.chunks.touching(&survey.region);
        let stored = StoredSurvey { surveyor: self, running, source, wanted, probe, stored_fill };
        source.list(&source.objects.touching(&survey.region), &|listed| {
            if self.share.holds(source.objects.number(&listed.index)) { stored.object(listed) } else { Ok(()) }
        })
    }
}

impl StoredSurvey<'_> {
    fn object(&self, listed: Listed) -> Result<()> {
        let Self { surveyor, running, source, .. } = *self;
        let OpenObject { stamp, mut chunks } = match source.open_listed(&listed) {
            Ok(Some(opened)) => opened,
            Ok(None) => return surveyor.tick(running),
            Err(error) if error.ends_job() || error.is_callers => return Err(error),
            Err(error) => {
                let object = Some(JudgedObject { index: listed.index, stamp: Stamp::default() });
                (surveyor.visit)(running.position, Judged { object, has_others: false, verdicts: Err(error) })?;
                return surveyor.tick(running);
            }
        };
        let stored = chunks.len();
        if source.is_sharded {
            chunks.retain(|chunk| self.wanted.holds(&source.chunks.index(chunk.number)));
        }
        let object = pending(Some(JudgedObject { index: listed.index, stamp }), chunks.len() < stored);
        if chunks.len() == 1 {
            self.group(&chunks, &object)?;
        } else {
            let groups = coalesce(&chunks, |chunk| &chunk.span, self.largest_in_a_group(), source.access.granule);
            groups.par_iter().try_for_each(|group| self.group(group, &object))?;
        }
        surveyor.release(running, object)
    }

    /// Chunks up to this length are fetched together with their neighbours.
    fn largest_in_a_group(&self) -> u64 {
        let access = self.source.access;
        if self.probe.is_some() && self.source.chunk_bytes() > Probe::ONE_BLOCK_BYTES as u64 {
            // A probe wants only the start of a large chunk.
            2 * access.granule
        } else if access.is_local && self.surveyor.pipeline.uses_device() {
            DIRECT_BYTES
        } else {
            u64::MAX
        }
    }

    fn group(&self, chunks: &[StoredChunk], object: &Pending) -> Result<()> {
        let spans = Span::fetch_together(chunks.iter().map(|chunk| &chunk.span));
        for (position, chunk) in chunks.iter().enumerate() {
            let finding = spans.as_ref().map_err(Clone::clone).and_then(|spans| {
                let fetched = StoredChunk { span: spans[position].clone(), ..chunk.clone() };
                self.surveyor.pipeline.buffers.lend(|buffers| self.judge(fetched, object, buffers))
            });
            if let Some(finding) = finding.transpose() {
                self.running.record(object, chunk.number, chunk.span.stored_len(), finding)?;
            }
            self.surveyor.tick(self.running)?;
        }
        Ok(())
    }

    /// `None` if the chunk went through the pipeline, whose answer is recorded as it comes.
    fn judge(&self, stored: StoredChunk, object: &Pending, buffers: &mut Buffers) -> Result<Option<Finding>> {
        let Self { surveyor, running, source, .. } = *self;
        let survey = running.survey;
        let stored_bytes = stored.span.stored_len();
        let mut chunk = Encoded::new(source, stored, buffers)?;
        chunk.must_be_decoded_whole = survey.shortcuts != Shortcuts::All;
        let piece = chunk.region.intersection(&survey.region).unwrap_or_else(|| chunk.region.clone());
        let _turn = self.read_and_take_turn(&mut chunk)?;
        let has_shortcuts = survey.shortcuts != Shortcuts::None && chunk.has_the_arrays_codecs();
        if has_shortcuts && let Some(finding) = self.shortcut(&mut chunk, &piece)? {
            return Ok(Some(finding));
        }

        // Recognising a long chunk means reading all of it, which costs more than decoding a piece.
        let may_be_learnt = has_shortcuts && (has_shrunk(&chunk) || !chunk.saves_by(std::slice::from_ref(&piece)));
        let mut work = running.work(object, chunk.number, piece, stored_bytes);
        if may_be_learnt && has_shrunk(&chunk) && surveyor.pipeline.uses_device() {
            work.tag.encoded = Some(chunk.fetch()?.to_vec());
        }
        let mut inputs = [Chunk::Encoded(chunk)];
        let Some(mut answered) = surveyor.pipeline.run(&mut inputs, work) else { return Ok(None) };
        if let ([Chunk::Encoded(chunk)], Ok(Summary { has_data: false, .. }), true) =
            (&mut inputs, &answered.answer, may_be_learnt)
        {
            answered.tag.encoded = Some(chunk.fetch()?.to_vec());
        }
        surveyor.take_in(running, answered)?;
        Ok(None)
    }

    /// Where more threads read than may compute, waits for the disk first and for a turn then.
    fn read_and_take_turn(&self, chunk: &mut Encoded<'_>) -> Result<Option<Turn<'_>>> {
        let Some(turns) = &self.surveyor.turns else { return Ok(None) };
        let is_read_in_part = self.probe.is_some() && chunk.decoded_bytes() > Probe::ONE_BLOCK_BYTES as u64;
        let length = chunk.bytes.len();
        chunk.bytes.get(0..if is_read_in_part { length.min(1) } else { length })?;
        Ok(Some(turns.take()))
    }

    fn shortcut(&self, chunk: &mut Encoded<'_>, piece: &Region) -> Result<Option<Finding>> {
        let alike = match self.likeness(chunk, piece)? {
            Likeness::Whole(summary) => return Ok(Some(summary.into())),
            Likeness::Start(bytes) => bytes,
        };
        let Some(probe) = &self.probe else { return Ok(None) };
        let cells = chunk.window(piece);
        let decoded_bytes = chunk.decoded_bytes() as usize;
        let has_data = probe.has_data(&mut chunk.bytes, &cells, decoded_bytes, alike, chunk.scratch)?;
        Ok(has_data.then_some(Finding::HasData))
    }

    fn likeness(&self, chunk: &mut Encoded<'_>, piece: &Region) -> Result<Likeness<Summary>> {
        if let Some(fill) = &self.stored_fill {
            let judge = &self.running.survey.question.judge;
            match repeats(&mut chunk.bytes, fill)? {
                0 => {}
                bytes if bytes < chunk.bytes.len() => return Ok(Likeness::Start(bytes)),
                _ => return Ok(Likeness::Whole(Summary::uniform(judge, judge.absent_value(), 0, None))),
            }
        }
        self.running.known_empty.recognise(chunk, &piece.relative_to(&chunk.region.start()))
    }
}

fn has_shrunk(chunk: &Encoded<'_>) -> bool {
    chunk.bytes.len() <= chunk.decoded_bytes() / EMPTY_RATIO
}

/// Compares an uncompressed chunk with one of nothing but `cell`, which needs no chunk to be seen first.
///
/// Returns the number of bytes from its start that are known to agree.
fn repeats(reader: &mut SpanReader<'_>, cell: &[u8]) -> Result<u64> {
    let mut position = 0;
    while position < reader.len() {
        let bytes = reader.onward(position, cell.len() as u64)?;
        let cells = &bytes[..bytes.len() - bytes.len() % cell.len()];
        if !cells.starts_with(cell) || cells[cell.len()..] != cells[..cells.len() - cell.len()] {
            break;
        }
        position += cells.len() as u64;
    }
    Ok(position)
}
