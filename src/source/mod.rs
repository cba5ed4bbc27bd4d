//! An array in any format: a description, and the stored chunks within a region.

pub(crate) mod agreement;
mod ahead;
mod chunk;
mod converted;
mod made_up;
mod mapped;
mod part;
mod reader;
mod restyled;
mod stitched;
pub(crate) mod text;
mod worked_out;

use std::ops::Deref;
use std::sync::Arc;
use std::time::SystemTime;

pub(crate) use chunk::{Buffers, Chunk, Decoded, Encoded};
pub(crate) use converted::Converted;
pub(crate) use made_up::MadeUp;
pub(crate) use mapped::Mapped;
pub(crate) use part::Part;
pub(crate) use reader::{ChunkReader, OpenShards};
pub(crate) use restyled::Restyled;
pub(crate) use stitched::Stitched;

use crate::codec::{Chain, Stages};
use crate::convention::Variable;
use crate::element::{Bits, Class, DataType, Masking, Scalar};
use crate::error::{Error, Result};
use crate::geometry::{ChunkGrid, Region, Strided};
use crate::shared::{Identical, Pool, Shared};
use crate::store::{Access, Span, Stamp};

#[derive(Clone)]
pub(crate) struct Description {
    pub variable: Variable,
    pub data_type: DataType,
    /// As NumPy writes it, little-endian and with the unit of a time.
    pub numpy_type: String,
    /// `None` where an absent chunk is undefined.
    pub fill: Option<Bits>,
    pub chunks: ChunkGrid,
    /// What is listed and opened as one: the shards, or without shards the chunks.
    pub objects: ChunkGrid,
    pub is_sharded: bool,
    /// Whether opening an object decodes all of it, as for a shard that is compressed as a whole.
    pub is_opened_whole: bool,
    pub chain: Chain,
    /// Where chunks are worked out from those of another array, the memory that reading one of those takes.
    pub input_bytes: u64,
    pub access: Access,
}

/// An object that a listing showed, or that may exist in a store without listings.
#[derive(Clone)]
pub(crate) struct Listed {
    pub index: Vec<u64>,
    pub stamp: Option<Stamp>,
    /// Whether a chunk of it is about to be decoded, so that a remote one may as well come with the first request.
    pub will_be_read: bool,
}

impl Listed {
    pub fn new(index: Vec<u64>, stamp: Option<Stamp>) -> Self {
        Self { index, stamp, will_be_read: false }
    }
}

#[derive(Clone)]
pub(crate) struct StoredChunk {
    pub number: u64,
    pub span: Span,
    /// Its codecs, where they are not the array's.
    pub own_chain: Option<Arc<Chain>>,
}

pub(crate) struct OpenObject {
    pub stamp: Stamp,
    /// In the order of their bytes.
    pub chunks: Vec<StoredChunk>,
}

/// What a format provides for each of its arrays.
pub(crate) trait Source: Send + Sync {
    fn description(&self) -> &Description;

    /// Visits the objects whose indices lie in `within`, from the threads of the current pool, as the listing goes.
    fn list(&self, within: &Region, visit: &(dyn Fn(Listed) -> Result<()> + Sync)) -> Result<()>;

    /// `None` if the object is absent.
    fn open(&self, object: &Listed) -> Result<Option<OpenObject>>;

    /// An object's name in messages, relative to the store.
    fn key(&self, object: &[u64]) -> String;

    /// An object's stamp where the listing gives none and finding it costs no request.
    fn stamp(&self, _object: &[u64]) -> Option<Stamp> {
        None
    }

    /// Whether a flipped bit in a chunk would show.
    fn has_checksum(&self) -> bool {
        self.description().chain.has_checksum()
    }

    /// When its metadata was written, if it has one file of that and a server tells.
    fn described_at(&self) -> Option<SystemTime> {
        None
    }

    /// Drops the indices of shards that it keeps, since a shard has been written again.
    fn forget_shards(&self) {}

    /// Fails if the chunks that were read or missed in these regions may by now mean something else.
    fn require_same_encoding(&self, read: &[Region]) -> Result<()>;
}

impl Deref for dyn Source + '_ {
    type Target = Description;

    fn deref(&self) -> &Description {
        self.description()
    }
}

impl dyn Source + '_ {
    /// Names the object, and the chunk if the object is a shard.
    pub fn blame(&self, chunk: u64, error: Error) -> Error {
        let error =
            if self.is_sharded { error.during(format_args!("chunk {:?}", self.chunks.index(chunk))) } else { error };
        error.at(self.key(&self.object_of(chunk)))
    }

    /// Like [`Source::open`], but an object that a real listing showed cannot be absent.
    pub fn open_listed(&self, object: &Listed) -> Result<Option<OpenObject>> {
        match self.open(object)? {
            None if self.access.lists => {
                Err(crate::error::error!(Io, "the object vanished after it was listed").at(self.key(&object.index)))
            }
            opened => Ok(opened),
        }
    }
}

impl Identical for Description {
    fn is_identical(&self, other: &Self) -> bool {
        // Every field is named, so that a new one cannot be forgotten.
        let Self {
            variable,
            data_type,
            numpy_type,
            fill,
            chunks,
            objects,
            is_sharded,
            is_opened_whole,
            chain,
            input_bytes,
            access,
        } = other;
        self.variable.is_identical(variable)
            && self.data_type == *data_type
            && self.numpy_type == *numpy_type
            && self.fill == *fill
            && self.chunks == *chunks
            && self.objects == *objects
            && self.is_sharded == *is_sharded
            && self.is_opened_whole == *is_opened_whole
            && self.chain.encodes_like(chain)
            && self.input_bytes == *input_bytes
            && self.access == *access
    }
}

impl Description {
    pub fn shared_in(self, pool: &Pool) -> Shared<Self> {
        let path = self.variable.path.clone();
        pool.share(&path, self.into())
    }

    /// An array that is stored nowhere, in chunks of bare cells.
    pub fn plain(variable: Variable, data_type: DataType, fill: Option<Bits>, chunks: ChunkGrid) -> Self {
        Self {
            variable: variable.with_shape(chunks.shape()),
            data_type,
            numpy_type: format!("<{}", data_type.numpy_code()),
            fill,
            objects: chunks.clone(),
            is_sharded: false,
            is_opened_whole: false,
            chain: Chain::in_c_order(data_type, chunks.shape().len(), false, Stages::default()),
            chunks,
            input_bytes: 0,
            access: Access::LOCAL,
        }
    }

    pub fn shape(&self) -> &[u64] {
        self.chunks.shape()
    }

    /// The entries of a shard's index, over all its levels. Without shards there are none.
    pub fn slots(&self) -> u64 {
        let edges = self.objects.longest_edges().into_iter().zip(self.chunks.longest_edges());
        if self.is_sharded { edges.map(|(object, chunk)| object / chunk).product() } else { 0 }
    }

    /// The decoded size of the largest chunk.
    pub fn chunk_bytes(&self) -> u64 {
        self.chunks.longest_edges().iter().product::<u64>() * self.data_type.size() as u64
    }

    /// NaN or NaT, if its type has either.
    pub fn not_a_number(&self) -> Option<Bits> {
        let data_type = self.data_type;
        match data_type.class() {
            Class::Float => Scalar::Float(f64::NAN).to_bits(data_type),
            Class::Complex => Scalar::Complex(f64::NAN, f64::NAN).to_bits(data_type),
            _ => self.masking().has_nat.then(|| data_type.sign_bit()),
        }
    }

    /// The memory that decoding one chunk takes.
    pub fn working_bytes(&self) -> u64 {
        self.chain.working_bytes(&self.chunks.longest_edges()) + self.input_bytes
    }

    /// What a worker needs for objects that are opened whole: one as stored, one decoded, and one that is kept.
    pub fn open_object_bytes(&self) -> u64 {
        if self.is_opened_whole { self.chunk_bytes().saturating_mul(3 * self.slots()) } else { 0 }
    }

    pub fn masking(&self) -> Masking {
        self.variable.masking(self.data_type, self.fill)
    }

    /// With the unit of a time.
    pub fn type_name(&self) -> String {
        format!("{}{}", self.data_type, self.numpy_type.find('[').map_or("", |start| &self.numpy_type[start..]))
    }

    /// A cell with its bits, which tell apart what looks alike.
    pub fn show(&self, bits: Bits) -> String {
        format!("{} ({bits:#x})", Scalar::from_bits(bits, self.data_type))
    }

    /// The marker by which xarray masks it.
    pub fn own_marker(&self) -> Option<Bits> {
        let masks_by_fill = self.variable.masks_by_fill() && self.data_type.class() != Class::Time;
        let fill = if masks_by_fill { self.fill } else { None };
        fill.or(self.variable.cf_markers(self.data_type).first().copied())
    }

    /// What an absent chunk reads as.
    pub fn absent_value(&self) -> Bits {
        self.fill.unwrap_or(self.data_type.unset())
    }

    /// The index of the object that holds a chunk.
    pub fn object_of(&self, chunk: u64) -> Vec<u64> {
        self.objects.touching(&self.chunks.region_of(chunk)).start()
    }

    pub fn stored_shape(&self, chunk: u64) -> Vec<u64> {
        self.chunks.stored_shape(&self.chunks.index(chunk))
    }

    /// What a chunk decodes to, with its overhang.
    pub fn stored_bytes(&self, chunk: u64) -> u64 {
        self.stored_shape(chunk).iter().product::<u64>() * self.data_type.size() as u64
    }

    /// A chunk's stored shape, its region, and where the array's cells lie in it once it is decoded.
    pub fn chunk_layout(&self, chunk: u64) -> (Vec<u64>, Region, Strided) {
        let index = self.chunks.index(chunk);
        let shape = self.chunks.stored_shape(&index);
        let region = self.chunks.region(&index);
        let cells = Strided { shape: region.shape(), ..self.chain.layout(&shape) };
        (shape, region, cells)
    }

    pub fn chain_of<'a>(&'a self, chunk: &'a StoredChunk) -> &'a Chain {
        chunk.own_chain.as_deref().unwrap_or(&self.chain)
    }
}
