//! One chunk on its way from stored bytes to cells.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;

use super::{Description, Source, StoredChunk};
use crate::buffer::Buffer;
use crate::codec::{Chain, Probe, Scratch};
use crate::decode_plan::DecodePlan;
use crate::element::Bits;
use crate::error::{Error, Result};
use crate::geometry::{Region, Strided};
use crate::store::SpanReader;
use crate::work::Meter;

/// A chunk up to this size is decoded whole, since finding its pieces would save next to nothing.
const SMALL_BYTES: u64 = 64 << 10;

/// The memory in which one thread reads chunk after chunk.
#[derive(Default)]
pub(crate) struct Buffers {
    pub encoded: Buffer,
    pub scratch: Scratch,
}

pub(crate) enum Chunk<'a> {
    /// Its cells are at hand: it is absent, or was decoded before.
    Decoded(Decoded<'a>),
    Encoded(Encoded<'a>),
}

/// The cells of a box of an array.
pub(crate) struct Decoded<'a> {
    pub bytes: Cow<'a, [u8]>,
    pub region: Region,
    /// Where the cells of `region` lie in `bytes`.
    pub cells: Strided,
}

/// A stored chunk, whose bytes are fetched as they are needed. Its errors name it.
pub(crate) struct Encoded<'a> {
    pub array: &'a Arc<dyn Source>,
    pub number: u64,
    pub bytes: SpanReader<'a>,
    pub scratch: &'a mut Scratch,
    /// With its overhang.
    pub stored_shape: Vec<u64>,
    pub region: Region,
    /// Where the cells of `region` lie once it is decoded.
    pub cells: Strided,
    /// Set it to find damage in all of the chunk, whatever piece is asked for.
    pub must_be_decoded_whole: bool,
    own_chain: Option<Arc<Chain>>,
    /// Whether the scratch holds all its cells.
    is_decoded: bool,
}

impl Decoded<'_> {
    pub fn repeated(array: &Description, cell: Bits, region: Region) -> Decoded<'static> {
        Decoded { bytes: array.data_type.bytes_of(cell).into(), cells: Strided::repeated(&region.shape()), region }
    }

    /// Where the cells of `piece`, which lies within it, are.
    pub fn window(&self, piece: &Region) -> Strided {
        self.cells.window(&piece.relative_to(&self.region.start()))
    }

    pub fn borrowed(&self) -> Decoded<'_> {
        Decoded { bytes: Cow::Borrowed(&self.bytes), region: self.region.clone(), cells: self.cells.clone() }
    }

    pub fn into_owned(self) -> Decoded<'static> {
        Decoded { bytes: self.bytes.into_owned().into(), region: self.region, cells: self.cells }
    }
}

impl Chunk<'_> {
    /// An absent chunk reads as the fill value.
    pub fn absent(array: &Description, number: u64) -> Chunk<'static> {
        Chunk::Decoded(Decoded::repeated(array, array.absent_value(), array.chunks.region_of(number)))
    }

    /// Only the cells of `pieces` are sure to be right.
    pub fn decode(&mut self, pieces: &[Region], meter: &Meter) -> Result<Decoded<'_>> {
        match self {
            Self::Decoded(decoded) => Ok(decoded.borrowed()),
            Self::Encoded(encoded) => encoded.decode(pieces, meter),
        }
    }

    pub fn decode_all(&mut self, meter: &Meter) -> Result<Decoded<'_>> {
        match self {
            Self::Decoded(decoded) => Ok(decoded.borrowed()),
            Self::Encoded(encoded) => encoded.decode_all(meter),
        }
    }
}

impl<'a> Encoded<'a> {
    /// Fails if its length alone shows that it is damaged. Nothing is read.
    pub fn new(array: &'a Arc<dyn Source>, stored: StoredChunk, buffers: &'a mut Buffers) -> Result<Self> {
        let StoredChunk { number, span, own_chain } = stored;
        let (stored_shape, region, cells) = array.chunk_layout(number);
        let chunk = Self {
            array,
            number,
            bytes: SpanReader::new(span, array.access, &mut buffers.encoded),
            scratch: &mut buffers.scratch,
            stored_shape,
            region,
            cells,
            must_be_decoded_whole: false,
            own_chain,
            is_decoded: false,
        };
        chunk.chain().check_length(chunk.bytes.len(), &chunk.stored_shape).map_err(|error| chunk.blame(error))?;
        Ok(chunk)
    }

    pub fn chain(&self) -> &Chain {
        self.own_chain.as_deref().unwrap_or(&self.array.chain)
    }

    /// Whether the same stored bytes are the same cells in its array's other chunks.
    pub fn has_the_arrays_codecs(&self) -> bool {
        self.own_chain.is_none()
    }

    pub fn decoded_bytes(&self) -> u64 {
        self.stored_shape.iter().product::<u64>() * self.array.data_type.size() as u64
    }

    /// Where the cells of `piece`, which lies within it, are once it is decoded.
    pub fn window(&self, piece: &Region) -> Strided {
        self.cells.window(&piece.relative_to(&self.region.start()))
    }

    pub fn blame(&self, error: Error) -> Error {
        self.array.blame(self.number, error)
    }

    pub fn fetch(&mut self) -> Result<&[u8]> {
        self.bytes.all().map_err(|error| self.array.blame(self.number, error))
    }

    /// How a device would decode it, if one can.
    pub fn plan(&mut self) -> Result<Option<DecodePlan>> {
        if !self.chain().may_have_plan() {
            return Ok(None);
        }
        self.bytes.hold_unless_direct().map_err(|error| self.array.blame(self.number, error))?;
        Ok(self.chain().plan(&self.bytes, &self.stored_shape))
    }

    /// Whether these pieces cost less than all of it.
    pub fn saves_by(&self, pieces: &[Region]) -> bool {
        !self.must_be_decoded_whole
            && !self.is_decoded
            && self.decoded_bytes() > SMALL_BYTES
            && self.chain().decodes_pieces()
            && pieces.iter().map(Region::cells).sum::<u64>() < self.region.cells()
    }

    /// The same, unless the codec has to go on into its last block for them.
    pub fn saves_much_by(&self, pieces: &[Region]) -> bool {
        if !self.saves_by(pieces) {
            return false;
        }
        if self.chain().is_seekable() {
            return true;
        }
        let cell_bytes = self.chain().data_type.size();
        let end = self.stretches(pieces).last().map_or(0, |last| last.end) * cell_bytes;
        end.next_multiple_of(Probe::ONE_BLOCK_BYTES) < self.stored_shape.iter().product::<u64>() as usize * cell_bytes
    }

    /// Only the cells of `pieces` are sure to be right.
    pub fn decode(&mut self, pieces: &[Region], meter: &Meter) -> Result<Decoded<'_>> {
        if self.saves_by(pieces) {
            let _span =
                tracing::trace_span!("decode_pieces", array = self.array.variable.path, chunk = self.number).entered();
            let wanted = self.stretches(pieces);
            let chain = self.own_chain.as_deref().unwrap_or(&self.array.chain);
            let decoded = chain.decode_part(&mut self.bytes, &self.stored_shape, &wanted, self.scratch);
            if let Some(bytes) = decoded.map_err(|error| self.blame(error))? {
                meter.bytes_decoded.add(bytes as u64);
                let bytes = Cow::Borrowed(&*self.scratch.result);
                return Ok(Decoded { bytes, region: self.region.clone(), cells: self.cells.clone() });
            }
        }
        self.decode_all(meter)
    }

    pub fn decode_all(&mut self, meter: &Meter) -> Result<Decoded<'_>> {
        let region = self.region.clone();
        let cells = self.cells.clone();
        if self.is_decoded {
            return Ok(Decoded { bytes: Cow::Borrowed(&self.scratch.result), region, cells });
        }
        let _span = tracing::trace_span!("decode", array = self.array.variable.path, chunk = self.number).entered();
        let blame = |error| self.array.blame(self.number, error);
        let chain = self.own_chain.as_deref().unwrap_or(&self.array.chain);
        let encoded = self.bytes.all().map_err(blame)?;
        let bytes = chain.decode(encoded, &self.stored_shape, self.scratch).map_err(blame)?;
        meter.bytes_decoded.add(bytes.len() as u64);
        // Uncompressed cells are not moved to the scratch.
        self.is_decoded = !encoded.as_ptr_range().contains(&bytes.as_ptr());
        Ok(Decoded { bytes: Cow::Borrowed(bytes), region, cells })
    }

    /// Like [`Self::decode_all`], but the cells end up in `own`, mostly by a swap of buffers.
    pub fn decode_into(&mut self, own: &mut Buffer, meter: &Meter) -> Result<()> {
        self.decode_all(meter)?;
        if std::mem::take(&mut self.is_decoded) {
            std::mem::swap(&mut self.scratch.result, own);
            return Ok(());
        }
        own.set(self.decoded_and_stored()?.0)
    }

    /// After [`Self::decode_all`], all its decoded bytes and its stored ones.
    pub fn decoded_and_stored(&mut self) -> Result<(&[u8], &[u8])> {
        let chain = self.own_chain.as_deref().unwrap_or(&self.array.chain);
        let encoded = self.bytes.all()?;
        let cells = if self.is_decoded {
            &self.scratch.result
        } else {
            chain.decode(encoded, &self.stored_shape, self.scratch)?
        };
        Ok((cells, encoded))
    }

    /// Rising ranges of cells that hold the pieces. A gap is read along where that costs less than another read.
    fn stretches(&self, pieces: &[Region]) -> Vec<Range<usize>> {
        let gap = self.array.access.granule as usize / self.chain().data_type.size();
        let all = pieces.iter().flat_map(|piece| self.window(piece).stretches(gap));
        let joined = |first: Range<usize>, next: Range<usize>| match next.start <= first.end + gap {
            true => Ok(first.start..first.end.max(next.end)),
            false => Err((first, next)),
        };
        all.sorted_unstable_by_key(|stretch| stretch.start).coalesce(joined).collect()
    }
}
