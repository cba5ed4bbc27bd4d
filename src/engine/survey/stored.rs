//! Surveying a stored array: list, match a known empty chunk or probe, decode, reduce.

use std::sync::Arc;

use rayon::prelude::*;

use super::cold::Turn;
use super::known_empty::{Likeness, repeats};
use super::surveyor::{Pending, Running, Surveyor, Tag, pending};
use super::verdict::{Finding, Judged, JudgedObject};
use crate::buffer::Buffer;
use crate::codec::{Chain, Probe, Scratch};
use crate::cpu;
use crate::element::Summary;
use crate::error::Result;
use crate::geometry::{Region, Strided};
use crate::source::{Listed, OpenObject, Source, StoredChunk};
use crate::store::{DIRECT_BYTES, Span, SpanReader, Stamp, coalesce};

struct StoredSurvey<'a> {
    surveyor: &'a Surveyor<'a>,
    running: &'a Running<'a>,
    source: &'a dyn Source,
    /// The indices of the chunks that overlap the region.
    wanted: Region,
    probe: Option<Probe<'a>>,
    /// The bytes of a missing fill value, where chunks are probed and uncompressed.
    stored_fill: Option<Vec<u8>>,
}

/// One chunk while it is judged.
struct Chunk<'a> {
    number: u64,
    object: &'a Pending,
    chain: &'a Chain,
    reader: SpanReader<'a>,
    stored_shape: Vec<u64>,
    stored_bytes: u64,
    decoded_bytes: usize,
    /// The cells that are judged, counted from the chunk's start, and where they lie once it is decoded.
    judged: Region,
    cells: Strided,
    /// Where they start in the array.
    origin: Vec<u64>,
    /// The shortcuts know the array's own codecs only.
    has_shortcuts: bool,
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
        let stored = StoredSurvey { surveyor: self, running, source: &**source, wanted, probe, stored_fill };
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
        } else if access.is_local && self.surveyor.reducer.offload.balancer.device().is_some() {
            DIRECT_BYTES
        } else {
            u64::MAX
        }
    }

    fn group(&self, chunks: &[StoredChunk], object: &Pending) -> Result<()> {
        let spans = Span::fetch_together(chunks.iter().map(|chunk| &chunk.span));
        for (position, chunk) in chunks.iter().enumerate() {
            let finding = match &spans {
                Ok(spans) => self.surveyor.buffers.lend(|(encoded, scratch)| {
                    self.judge(self.begin(chunk, &spans[position], object, encoded)?, scratch)
                }),
                Err(error) => Err(error.clone()),
            };
            if let Some(finding) = finding.transpose() {
                self.running.record(object, chunk.number, chunk.span.stored_len(), finding)?;
            }
            self.surveyor.tick(self.running)?;
        }
        Ok(())
    }

    fn begin<'c>(
        &'c self,
        chunk: &'c StoredChunk,
        span: &'c Span,
        object: &'c Pending,
        encoded: &'c mut Buffer,
    ) -> Result<Chunk<'c>> {
        let survey = self.running.survey;
        let chain = self.source.chain_of(chunk);
        let (stored_shape, region, whole) = self.source.chunk_layout(chunk.number);
        chain.check_length(span.len(), &stored_shape)?;
        let judged = region.intersection(&survey.region).as_ref().unwrap_or(&region).relative_to(&region.start());
        Ok(Chunk {
            number: chunk.number,
            object,
            chain,
            reader: SpanReader::new(span, self.source.access, encoded),
            stored_bytes: chunk.span.stored_len(),
            decoded_bytes: stored_shape.iter().product::<u64>() as usize * self.source.data_type.size(),
            stored_shape,
            cells: whole.window(&judged),
            origin: judged.shifted(&region.start()).start(),
            judged,
            has_shortcuts: survey.shortcuts && chunk.own_chain.is_none() && !survey.question.digests_missing_cells(),
        })
    }

    /// `None` if the chunk went to the device.
    fn judge(&self, mut chunk: Chunk<'_>, scratch: &mut Scratch) -> Result<Option<Finding>> {
        let _turn = self.read_and_take_turn(&mut chunk)?;
        if chunk.has_shortcuts
            && let Some(finding) = self.shortcut(&mut chunk, scratch)?
        {
            return Ok(Some(finding));
        }
        self.surveyor.job.meter.bytes_decoded.add(chunk.decoded_bytes as u64);
        let may_have_plan = chunk.chain.may_have_plan();
        if may_have_plan && self.send_encoded(&mut chunk)? {
            return Ok(None);
        }
        let summary = if may_have_plan && self.probe.is_none() {
            let balancer = &self.surveyor.reducer.offload.balancer;
            balancer.on_host(chunk.decoded_bytes as u64, || self.decode_and_reduce(&mut chunk, scratch))?
        } else {
            self.decode_and_reduce(&mut chunk, scratch)?
        };
        let Some(summary) = summary else { return Ok(None) };
        if chunk.has_shortcuts {
            self.running.known_empty.learn(chunk.reader.all()?, chunk.stored_shape, chunk.judged, &summary);
        }
        Ok(Some(summary.into()))
    }

    /// Where more threads read than may compute, waits for the disk first and for a turn then.
    fn read_and_take_turn(&self, chunk: &mut Chunk<'_>) -> Result<Option<Turn<'_>>> {
        let Some(turns) = &self.surveyor.turns else { return Ok(None) };
        let is_read_in_part = self.probe.is_some() && chunk.decoded_bytes > Probe::ONE_BLOCK_BYTES;
        let length = chunk.reader.len();
        chunk.reader.get(0..if is_read_in_part { length.min(1) } else { length })?;
        Ok(Some(turns.take()))
    }

    fn shortcut(&self, chunk: &mut Chunk<'_>, scratch: &mut Scratch) -> Result<Option<Finding>> {
        let alike = match self.likeness(chunk)? {
            Likeness::Whole(summary) => return Ok(Some(summary.into())),
            Likeness::Start(bytes) => bytes,
        };
        let Some(probe) = &self.probe else { return Ok(None) };
        let has_data = probe.has_data(&mut chunk.reader, &chunk.cells, chunk.decoded_bytes, alike, scratch)?;
        Ok(has_data.then_some(Finding::HasData))
    }

    fn likeness(&self, chunk: &mut Chunk<'_>) -> Result<Likeness> {
        if let Some(fill) = &self.stored_fill {
            let judge = &self.running.survey.question.judge;
            match repeats(&mut chunk.reader, fill)? {
                0 => {}
                bytes if bytes < chunk.reader.len() => return Ok(Likeness::Start(bytes)),
                _ => return Ok(Likeness::Whole(Summary::uniform(judge, judge.absent_value(), 0, None))),
            }
        }
        self.running.known_empty.recognise(&mut chunk.reader, &chunk.stored_shape, &chunk.judged)
    }

    /// True if the device has taken the chunk to decode it.
    fn send_encoded(&self, chunk: &mut Chunk<'_>) -> Result<bool> {
        let cells = chunk.cells.clone();
        let origin = chunk.origin.clone();
        let question = &self.running.survey.question;
        let Some(offer) = self.surveyor.reducer.offer(question, &cells, &origin) else { return Ok(false) };
        let tag = self.tag(chunk)?;
        chunk.reader.hold_unless_direct()?;
        match chunk.chain.plan(&chunk.reader, &chunk.stored_shape) {
            Some(plan) => offer.send_encoded(&chunk.reader, plan, tag),
            None => Ok(false),
        }
    }

    /// `None` if the cells went to the device.
    fn decode_and_reduce(&self, chunk: &mut Chunk<'_>, scratch: &mut Scratch) -> Result<Option<Summary>> {
        let reducer = &self.surveyor.reducer;
        let question = &self.running.survey.question;
        let tag = if reducer.offload.takes_cells() { Some(self.tag(chunk)?) } else { None };
        let bytes = chunk.chain.decode(chunk.reader.all()?, &chunk.stored_shape, scratch)?;
        if let Some(tag) = tag
            && reducer.offer_cells(question, bytes, &chunk.cells, &chunk.origin, || tag)?
        {
            return Ok(None);
        }
        Ok(Some(cpu::answer(bytes, &chunk.cells, &chunk.origin, question)))
    }

    fn tag(&self, chunk: &mut Chunk<'_>) -> Result<Tag> {
        let may_be_empty = chunk.has_shortcuts && chunk.reader.len() as usize <= chunk.decoded_bytes / 16;
        let encoded = if may_be_empty { Some(chunk.reader.all()?.to_vec()) } else { None };
        Ok(Tag {
            survey: self.running.position,
            object: chunk.object.clone(),
            chunk: chunk.number,
            encoded_bytes: chunk.stored_bytes,
            encoded,
        })
    }
}
