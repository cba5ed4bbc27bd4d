//! The chunks of one array by number, each the cheapest way: kept from before, absent, blank, or else stored.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::blanks::{Blank, Blanks, Likeness, only_cell};
use super::lasting::{Confirmed, Fetched, Held, KeptChunk, Lasting};
use crate::buffer::Lender;
use crate::element::Bits;
use crate::engine::job::Job;
use crate::error::{Reason, Result};
use crate::geometry::Region;
use crate::source::{Buffers, Chunk, ChunkReader, Decoded, Encoded, OpenShards, Source};
use crate::work::Meter;

/// Compressed, a chunk of one repeated value mostly shrinks by more than this.
pub(crate) const BLANK_RATIO: u64 = 100;
/// After so many such chunks in a row that were not blank, no more are decoded whole to find out.
const MOST_MISSES: u64 = 16;
/// A listing would cost more than asking for this many objects.
const FEW_OBJECTS: u64 = 2;

pub(crate) struct Supply {
    pub reader: ChunkReader,
    blanks: BlankCells,
    buffers: Lender<Buffers>,
    pub(super) lasting: Option<Arc<Lasting>>,
}

/// Finds the chunks of one array that hold one cell over and over.
#[derive(Default)]
pub(crate) struct BlankCells {
    blanks: Blanks<Bits>,
    misses: AtomicU64,
}

/// One call's use of a supply.
#[derive(Clone, Copy)]
pub(crate) struct Reading<'a> {
    pub supply: &'a Supply,
    meter: &'a Meter,
    fetched: &'a Fetched,
    /// Where the caller holds chunks of its own, those come first, and no other is kept.
    pub(super) held: Option<&'a Held>,
}

impl Supply {
    /// For one read of a region, on the threads of the current pool.
    pub fn once(job: &Job<'_>, source: &Arc<dyn Source>, region: &Region) -> Result<Self> {
        if source.objects.touching(region).cells() <= FEW_OBJECTS {
            return Ok(Self::new(ChunkReader::on_demand(source), None));
        }
        let shards = OpenShards::for_workers(rayon::current_num_threads(), [source]);
        Ok(Self::new(ChunkReader::listed(source, region, &shards, &job.opener.stop)?, None))
    }

    /// For an array that stays open.
    pub fn lasting(source: &Arc<dyn Source>, lasting: Arc<Lasting>) -> Self {
        let reader = ChunkReader::sharing(source, &OpenShards::for_many_reads(source));
        Self::new(reader, Some(lasting))
    }

    fn new(reader: ChunkReader, lasting: Option<Arc<Lasting>>) -> Self {
        Self { reader, blanks: BlankCells::default(), buffers: Lender::default(), lasting }
    }

    /// Runs a read. If the array stays open, it fails unless what it has fetched is still of the one that was opened.
    ///
    /// `listed` is the region whose absent chunks the read has taken from a listing.
    pub fn read<T>(
        &self,
        meter: &Meter,
        listed: Option<&Region>,
        mut work: impl FnMut(&Reading<'_>) -> Result<T>,
    ) -> Result<T> {
        let fetched = Fetched::default();
        let reading = Reading { supply: self, meter, fetched: &fetched, held: None };
        let mut outcome = work(&reading);
        if let Some(lasting) = &self.lasting {
            // An append or a prune has replaced a shard whose index was kept.
            if outcome.as_ref().is_err_and(|error| error.reason == Some(Reason::ObjectChanged)) {
                self.reader.forget_shards();
                outcome = work(&reading);
            }
            let has_ended = outcome.as_ref().is_err_and(|error| error.ends_job() || error.is_callers);
            let confirmed = if has_ended { Ok(()) } else { lasting.confirm(&self.reader, fetched, listed) };
            lasting.close_files();
            outcome = confirmed.and(outcome);
        }
        outcome.map_err(|error| error.in_array(&self.reader.array.variable.path))
    }
}

impl BlankCells {
    /// Makes such a chunk that one cell.
    pub fn simplify(&self, chunk: &mut Chunk<'_>, meter: &Meter) -> Result<()> {
        if let Chunk::Encoded(encoded) = chunk
            && let Some(cell) = self.blank_cell(encoded, meter)?
        {
            *chunk = Chunk::Decoded(Decoded::repeated(encoded.array, cell, encoded.region.clone()));
        }
        Ok(())
    }

    /// The cell that a chunk holds over and over, if that is known or quickly found.
    fn blank_cell(&self, chunk: &mut Encoded<'_>, meter: &Meter) -> Result<Option<Bits>> {
        if !chunk.has_the_arrays_codecs() || chunk.bytes.len() * BLANK_RATIO > chunk.decoded_bytes() {
            return Ok(None);
        }
        let piece = Region::whole(&chunk.region.shape());
        if let Likeness::Whole(cell) = self.blanks.recognise(chunk, &piece)? {
            self.misses.store(0, Relaxed);
            return Ok(Some(cell));
        }
        if self.misses.fetch_add(1, Relaxed) >= MOST_MISSES {
            return Ok(None);
        }
        let data_type = chunk.array.data_type;
        let Some(cell) = only_cell(&chunk.decode_all(meter)?, data_type)? else { return Ok(None) };
        let encoded = chunk.fetch()?.to_vec();
        self.blanks.learn(Blank {
            encoded,
            stored_shape: chunk.stored_shape.clone(),
            piece,
            is_uniform: true,
            finding: cell,
        });
        Ok(Some(cell))
    }
}

impl<'a> Reading<'a> {
    pub fn holding(self, held: &'a Held) -> Self {
        Self { held: Some(held), ..self }
    }

    /// A chunk that is held, or in the cache.
    pub fn kept(&self, number: u64) -> Option<Arc<KeptChunk>> {
        let held = self.held.and_then(|held| held.get(&number).cloned());
        held.or_else(|| self.supply.lasting.as_ref()?.kept(number, self.fetched))
    }

    /// Hands a chunk to `work`, which is going to decode these pieces of it. One that is kept on the device is read again.
    pub fn with<R>(&self, number: u64, pieces: &[Region], work: impl FnOnce(&mut Chunk<'_>) -> Result<R>) -> Result<R> {
        let kept = self.kept(number);
        if let Some(mut chunk) = kept.as_deref().and_then(KeptChunk::on_host) {
            return work(&mut chunk);
        }
        self.fetch(number, |chunk, is_confirmed| {
            let kept = match (&self.supply.lasting, self.held) {
                (Some(lasting), None) => lasting.keep_if_it_pays(number, chunk, pieces, is_confirmed, self.meter)?,
                _ => None,
            };
            match kept.as_deref().and_then(KeptChunk::on_host) {
                Some(mut kept) => work(&mut kept),
                None => work(chunk),
            }
        })
    }

    /// Hands a chunk to `work` as the store has it now.
    pub(super) fn fetch<R>(&self, number: u64, work: impl FnOnce(&mut Chunk<'_>, Confirmed) -> Result<R>) -> Result<R> {
        let Supply { reader, lasting, buffers, .. } = self.supply;
        buffers.lend(|buffers| {
            let mut chunk = reader.open(number, buffers)?;
            let written = if let Chunk::Encoded(encoded) = &chunk { encoded.bytes.span().written() } else { None };
            let is_confirmed = lasting.as_ref().map(|lasting| lasting.note(number, written, self.fetched));
            self.supply.blanks.simplify(&mut chunk, self.meter)?;
            work(&mut chunk, is_confirmed.unwrap_or_default())
        })
    }
}
