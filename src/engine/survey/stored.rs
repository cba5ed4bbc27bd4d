//! Surveying a stored array: list, match a known empty chunk or probe, decode, reduce.

use std::sync::Arc;

use rayon::prelude::*;

use super::known_empty::{Likeness, repeats};
use super::{Finding, Judged, JudgedObject, Pending, Running, Surveyor, Tag, pending};
use crate::buffer::Buffer;
use crate::codec::{Probe, Scratch};
use crate::cpu;
use crate::element::{Question, Summary};
use crate::error::Result;
use crate::geometry::Region;
use crate::source::{Listed, OpenObject, Source, StoredChunk};
use crate::store::{Span, SpanReader, Stamp, coalesce};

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

impl Surveyor<'_> {
    pub(super) fn stored(&self, running: &Running<'_>, source: &Arc<dyn Source>) -> Result<()> {
        let (survey, judge) = (running.survey, &running.survey.question.judge);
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
        // A probe wants only the start of a large chunk, so then only small ones are fetched together.
        let granule = source.access.granule;
        let is_probed_in_part = self.probe.is_some() && source.chunk_bytes() > Probe::ONE_BLOCK_BYTES as u64;
        match &chunks[..] {
            [_] => self.group(&chunks, &object)?,
            _ => {
                let groups = coalesce(
                    &chunks,
                    |chunk| &chunk.span,
                    if is_probed_in_part { 2 * granule } else { u64::MAX },
                    granule,
                );
                groups.par_iter().try_for_each(|group| self.group(group, &object))?;
            }
        }
        surveyor.release(running, object)
    }

    fn group(&self, chunks: &[StoredChunk], object: &Pending) -> Result<()> {
        let spans = Span::fetch_together(chunks.iter().map(|chunk| &chunk.span));
        for (position, chunk) in chunks.iter().enumerate() {
            let finding = spans.as_ref().map_err(Clone::clone).and_then(|spans| {
                self.surveyor
                    .buffers
                    .lend(|(encoded, scratch)| self.chunk(chunk, &spans[position], object, encoded, scratch))
            });
            if let Some(finding) = finding.transpose() {
                self.running.record(object, chunk.number, chunk.span.len(), finding)?;
            }
            self.surveyor.tick(self.running)?;
        }
        Ok(())
    }

    /// `None` if the chunk went to the device.
    fn chunk(
        &self,
        chunk: &StoredChunk,
        span: &Span,
        object: &Pending,
        encoded: &mut Buffer,
        scratch: &mut Scratch,
    ) -> Result<Option<Finding>> {
        let Self { surveyor: Surveyor { job, reducer, .. }, running, source, .. } = *self;
        let (question, chain) = (&running.survey.question, source.chain_of(chunk));
        let (shape, region, whole) = source.chunk_layout(chunk.number);
        let judged =
            region.intersection(&running.survey.region).as_ref().unwrap_or(&region).relative_to(&region.start());
        let (cells, decoded_bytes) =
            (whole.window(&judged), shape.iter().product::<u64>() as usize * source.data_type.size());
        chain.check_length(span.len(), &shape)?;
        let mut reader = SpanReader::new(span, source.access, encoded);

        let _turn = match &self.surveyor.turns {
            Some(turns) => {
                let is_read_in_part = self.probe.is_some() && decoded_bytes > Probe::ONE_BLOCK_BYTES;
                reader.get(0..if is_read_in_part { span.len().min(1) } else { span.len() })?;
                Some(turns.take())
            }
            None => None,
        };

        // The shortcuts know the array's own codecs only.
        let shortcuts = running.survey.shortcuts && chunk.own_chain.is_none();
        if shortcuts {
            let alike = match self.likeness(&mut reader, &shape, &judged)? {
                Likeness::Whole(summary) => return Ok(Some(summary.into())),
                Likeness::Start(bytes) => bytes,
            };
            if let Some(probe) = &self.probe
                && probe.has_data(&mut reader, &cells, decoded_bytes, alike, scratch)?
            {
                return Ok(Some(Finding::HasData));
            }
        }

        let encoded = reader.all()?;
        let tag = || Tag {
            survey: running.position,
            object: object.clone(),
            chunk: chunk.number,
            encoded_bytes: span.len(),
            encoded: (shortcuts && encoded.len() <= decoded_bytes / 16).then(|| encoded.to_vec()),
        };
        job.meter.bytes_decoded.add(decoded_bytes as u64);
        let has_plan = chain.may_have_plan();
        if has_plan && reducer.offer_encoded(question, encoded, &cells, || chain.plan(encoded, &shape), tag) {
            return Ok(None);
        }
        let mut decode_and_reduce = || {
            let (bytes, Question { judge, measures }) = (chain.decode(encoded, &shape, scratch)?, &**question);
            let is_taken = reducer.offer_cells(question, bytes, &cells, tag);
            Result::<_>::Ok((!is_taken).then(|| cpu::reduce(bytes, &cells, judge, *measures)))
        };
        let summary = match has_plan && self.probe.is_none() {
            true => reducer.balancer.on_host(decoded_bytes as u64, decode_and_reduce)?,
            false => decode_and_reduce()?,
        };
        if let (true, Some(summary)) = (shortcuts, &summary) {
            running.known_empty.learn(encoded, shape, judged, summary);
        }
        Ok(summary.map(Finding::from))
    }

    fn likeness(&self, reader: &mut SpanReader<'_>, stored_shape: &[u64], judged: &Region) -> Result<Likeness> {
        if let Some(fill) = &self.stored_fill {
            let judge = &self.running.survey.question.judge;
            match repeats(reader, fill)? {
                0 => {}
                bytes if bytes < reader.len() => return Ok(Likeness::Start(bytes)),
                _ => return Ok(Likeness::Whole(Summary::uniform(judge, judge.background(), 0, None))),
            }
        }
        self.running.known_empty.recognise(reader, stored_shape, judged)
    }
}
