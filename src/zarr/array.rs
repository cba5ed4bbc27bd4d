//! An array's metadata, understood, and the way from it to its stored chunks.

use std::sync::Arc;

use rayon::prelude::*;
use serde_json::{Value, json};

use super::codec::{Chain, take_transposes, understood};
use super::convert::{v3_document, v3_keys};
use super::keys::Keys;
use super::node::{is_optional, require_known};
use super::shard::Sharding;
use super::{Node, ZarrFormat, json};
use crate::element::{Bits, DataType, EmptyRule, Judge, Masking};
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::geometry::{ChunkGrid, Grid, Region, Strided};
use crate::limits;
use crate::store::{METADATA_FILES, Object, Span, Stamp, Store, Walk, is_temporary, join};

/// The fields of a v3 array that chunkscan knows. Another one could change what the chunks mean.
const KNOWN_FIELDS: [&str; 11] = [
    "zarr_format",
    "node_type",
    "shape",
    "data_type",
    "chunk_grid",
    "chunk_key_encoding",
    "fill_value",
    "codecs",
    "dimension_names",
    "storage_transformers",
    "consolidated_metadata",
];

pub(crate) struct ZarrArray {
    pub store: Arc<dyn Store>,
    pub node: Node,
    pub data_type: DataType,
    /// `None` for v2's null.
    pub fill: Option<Bits>,
    /// One entry per key: the shards, or without shards the chunks.
    pub objects: ChunkGrid,
    pub chunks: ChunkGrid,
    pub chain: Chain,
    /// In v3's words, the codecs that give one chunk without any shard around it.
    pub(super) chunk_codecs: Vec<Value>,
    pub(super) shardings: Vec<Sharding>,
    keys: Keys,
}

/// An object that a listing showed, or that may exist in a store without listings.
#[derive(Clone)]
pub(crate) struct Listed {
    pub index: Vec<u64>,
    pub stamp: Option<Stamp>,
}

#[derive(Clone)]
pub(crate) struct StoredChunk {
    pub number: u64,
    pub span: Span,
}

impl Node {
    /// What the metadata calls the type.
    pub fn type_json(&self) -> &Value {
        &self.document[if self.format == ZarrFormat::V2 { "dtype" } else { "data_type" }]
    }

    /// `None` unless the array has one of the numeric types.
    pub fn data_type(&self) -> Option<DataType> {
        json::named(self.type_json()).0.trim_start_matches("numpy.").parse().ok()
    }

    /// Why the array is left out, if its type is a real one that chunkscan does not read.
    pub fn reason_to_skip(&self) -> Option<String> {
        let name = match (json::named(self.type_json()).0, self.type_json()) {
            (_, Value::Array(_)) => "structured",
            (name, _) => name,
        };
        (self.data_type().is_none() && !name.is_empty())
            .then(|| format!("the data type {name} is not a supported numeric type"))
    }
}

/// Visits the key of every object of an array whose cells need not be understood.
pub(crate) fn list_keys(
    store: &dyn Store,
    node: &Node,
    visit: &(dyn Fn(&str, Option<Stamp>) -> Result<()> + Sync),
) -> Result<()> {
    if store.access().lists {
        let visit = |name: &str, stamp| {
            if METADATA_FILES.contains(&name) || is_temporary(name) {
                Ok(())
            } else {
                visit(&join(&node.path, name), stamp)
            }
        };
        return store.walk(&node.path, &Walk { enters: &|_| true, visit: &visit });
    }
    let document = if node.format == ZarrFormat::V2 { &v3_keys(&node.document) } else { &node.document };
    let grid = parse_grid(&document["chunk_grid"])?.over(&json::lengths(&document["shape"], "shape")?)?;
    let keys = Keys::parse(&document["chunk_key_encoding"])?;
    every_index(&grid, &|index| visit(&join(&node.path, &keys.key(&index)), None))
}

/// Stands in for a listing where the store has none.
fn every_index(grid: &ChunkGrid, visit: &(dyn Fn(Vec<u64>) -> Result<()> + Sync)) -> Result<()> {
    limits::UNLISTED_OBJECTS.check(grid.len())?;
    Region::whole(grid.counts()).indices().par_bridge().try_for_each(visit)
}

fn parse_grid(grid: &Value) -> Result<Grid> {
    let (name, settings) = json::named(grid);
    let axes = match name {
        "regular" => return Ok(Grid::regular(json::lengths(&settings["chunk_shape"], "chunk shape")?)),
        "rectilinear" => settings["chunk_shapes"].as_array(),
        "rectangular" => settings["chunk_shape"].as_array(),
        _ => bail!(Unsupported, "the chunk grid {name:?} is not supported"),
    };
    let length = |value| json::length(value, "chunk grid");
    let run = |item| match Value::as_array(item).map(Vec::as_slice) {
        Some([edge, repeats]) => Ok((length(edge)?, length(repeats)?)),
        _ => Ok((length(item)?, 1)),
    };
    let axis = |axis| match Value::as_array(axis) {
        Some(runs) => runs.iter().map(run).collect(),
        None => Ok(vec![(length(axis)?, u64::MAX)]),
    };
    let axes = axes.ok_or_else(|| error!(InvalidMetadata, "the chunk grid lacks its chunk shapes"))?;
    axes.iter().map(axis).collect::<Result<_>>().map(Grid::from_runs)
}

impl ZarrArray {
    pub fn open(store: &Arc<dyn Store>, node: &Node) -> Result<Self> {
        let as_metadata = |error: Error| match error.kind() {
            ErrorKind::InvalidArgument => Error::new(ErrorKind::InvalidMetadata, error.cause()),
            _ => error,
        };
        Self::parse(store, node).map_err(|error| as_metadata(error).at(node.key()).in_array(&node.path))
    }

    fn parse(store: &Arc<dyn Store>, node: &Node) -> Result<Self> {
        let Some(data_type) = node.data_type() else {
            return Err(node.reason_to_skip().map_or_else(
                || error!(InvalidMetadata, "the data type is missing"),
                |reason| error!(Unsupported, "{reason}"),
            ));
        };
        let document = if node.format == ZarrFormat::V2 { &v3_document(&node.document)? } else { &node.document };
        require_known(document, &KNOWN_FIELDS)?;
        if !document["storage_transformers"].as_array().into_iter().flatten().all(is_optional) {
            bail!(Unsupported, "the storage transformers {} are not supported", document["storage_transformers"]);
        }
        let shape = json::lengths(&document["shape"], "shape")?;
        let objects = parse_grid(&document["chunk_grid"])?.over(&shape)?;
        let fill = node.fill(data_type)?;

        let Some(codecs) = document["codecs"].as_array() else { bail!(InvalidMetadata, "the codecs are missing") };
        let codecs = understood(codecs, data_type.size());
        let mut codecs = &codecs[..];
        let (mut order, mut shardings, mut chunks) = ((0..shape.len()).collect(), Vec::new(), objects.clone());
        while let Some((sharding, inner)) = Sharding::parse(codecs, &mut order)? {
            let divides = chunks
                .axes()
                .iter()
                .zip(&sharding.inner_shape)
                .all(|(axis, &inner)| axis.edges().all(|edge| edge.is_multiple_of(inner)));
            if !divides {
                bail!(
                    InvalidMetadata,
                    "the chunk shape {:?} does not divide the shard shape {:?}",
                    sharding.inner_shape,
                    chunks.longest_edges()
                );
            }
            limits::SHARD_ENTRIES.check_product(
                objects.longest_edges().iter().zip(&sharding.inner_shape).map(|(outer, inner)| outer / inner),
            )?;
            limits::SHARD_NESTING.check(shardings.len() as u64 + 1)?;
            chunks = objects.with_edges(&sharding.inner_shape);
            shardings.push(sharding);
            codecs = inner;
        }
        limits::CHUNK_BYTES.check_product(chunks.longest_edges().into_iter().chain([data_type.size() as u64]))?;

        let chain = Chain::parse(codecs, order.clone(), data_type, &document["data_type"], fill.unwrap_or(0))?;
        let others = take_transposes(codecs, &mut order)?;
        let transpose = (!order.is_sorted()).then(|| json!({"name": "transpose", "configuration": {"order": order}}));
        let chunk_codecs = transpose.into_iter().chain(others.iter().cloned()).collect();
        let keys = Keys::parse(&document["chunk_key_encoding"])?;
        Ok(Self {
            store: store.clone(),
            node: node.clone(),
            data_type,
            fill,
            objects,
            chunks,
            chain,
            chunk_codecs,
            shardings,
            keys,
        })
    }

    pub fn shape(&self) -> &[u64] {
        self.chunks.shape()
    }

    pub fn is_sharded(&self) -> bool {
        !self.shardings.is_empty()
    }

    /// The entries of a shard's index, over all its levels. Without shards there are none.
    pub fn slots(&self) -> u64 {
        let counts = self
            .objects
            .longest_edges()
            .into_iter()
            .zip(self.chunks.longest_edges())
            .map(|(object, chunk)| object / chunk);
        if self.is_sharded() { counts.product() } else { 0 }
    }

    /// The decoded size of the largest chunk.
    pub fn chunk_bytes(&self) -> u64 {
        self.chunks.longest_edges().iter().product::<u64>() * self.data_type.size() as u64
    }

    /// The type as NumPy writes it, little-endian and with the unit of a time.
    pub fn numpy_type(&self) -> String {
        let order = if self.data_type.size() == 1 { '|' } else { '<' };
        let unit = match (self.node.type_json(), json::named(self.node.type_json()).1) {
            (Value::String(name), _) => name.find('[').map_or("", |start| &name[start..]).to_owned(),
            (_, time) => match (time["unit"].as_str(), time["scale_factor"].as_u64()) {
                (None | Some("generic"), _) => String::new(),
                (Some(unit), None | Some(1)) => format!("[{unit}]"),
                (Some(unit), Some(factor)) => format!("[{factor}{unit}]"),
            },
        };
        format!("{order}{}{unit}", self.data_type.numpy_code())
    }

    pub fn judge(&self, rule: EmptyRule) -> Result<Judge> {
        self.masking().judge(rule)
    }

    pub fn masking(&self) -> Masking {
        self.node.masking(self.data_type, self.fill)
    }

    /// What an absent chunk reads as.
    pub fn background(&self) -> Bits {
        self.fill.unwrap_or(self.data_type.unset())
    }

    /// Whether replacing a shard by one with fewer chunks could make it larger.
    pub fn shards_may_grow(&self) -> bool {
        self.shardings.len() > 1 || self.shardings.iter().any(Sharding::is_encoded_whole)
    }

    /// The key of an object, relative to the store.
    pub fn key(&self, object: &[u64]) -> String {
        join(&self.node.path, &self.keys.key(object))
    }

    /// The index of the object that holds a chunk.
    pub fn object_of(&self, chunk: u64) -> Vec<u64> {
        self.objects.touching(&self.chunks.region_of(chunk)).start()
    }

    pub fn may_hold_chunks(&self, folder: &str) -> bool {
        self.keys.may_hold_chunks(folder, &self.objects)
    }

    /// A chunk's stored shape, and where the array's cells lie in it once it is decoded.
    pub fn chunk_layout(&self, chunk: u64) -> (Vec<u64>, Region, Strided) {
        let index = self.chunks.index(chunk);
        let (shape, region) = (self.chunks.stored_shape(&index), self.chunks.region(&index));
        let cells = Strided { shape: region.shape(), ..self.chain.layout(&shape) };
        (shape, region, cells)
    }

    /// Names the object, and the chunk if the object is a shard.
    pub fn blame(&self, chunk: u64, error: Error) -> Error {
        let error =
            if self.is_sharded() { error.during(format_args!("chunk {:?}", self.chunks.index(chunk))) } else { error };
        error.at(self.key(&self.object_of(chunk)))
    }

    /// Visits every object from the threads of the current pool, as the listing goes.
    pub fn list(&self, visit: &(dyn Fn(Listed) -> Result<()> + Sync)) -> Result<()> {
        if !self.store.access().lists {
            return every_index(&self.objects, &|index| visit(Listed { index, stamp: None }));
        }
        let visit = |name: &str, stamp| match self.keys.index(name, &self.objects) {
            Ok(index) => index.map_or(Ok(()), |index| visit(Listed { index, stamp })),
            Err(error) => Err(error.at(join(&self.node.path, name))),
        };
        self.store.walk(&self.node.path, &Walk { enters: &|folder| self.may_hold_chunks(folder), visit: &visit })
    }

    /// `None` if the object is absent, which one from a real listing cannot be.
    pub fn open_listed(&self, listed: &Listed) -> Result<Option<Arc<dyn Object>>> {
        let key = self.key(&listed.index);
        match self.store.open(&key, listed.stamp.clone()) {
            Ok(None) if self.store.access().lists => Err(error!(Io, "the object vanished after it was listed").at(key)),
            opened => opened.map_err(|error| error.at(key)),
        }
    }

    /// The stored chunks of an object, in the order of their bytes.
    pub fn chunks_in(&self, index: &[u64], object: Arc<dyn Object>) -> Result<Vec<StoredChunk>> {
        let mut chunks = Vec::new();
        let (origin, shape) = (self.objects.region(index).start(), self.objects.stored_shape(index));
        self.descend(0, Span::whole(object), &origin, &shape, &mut |number, span| {
            chunks.push(StoredChunk { number, span });
            None
        })
        .map_err(|error| error.at(self.key(index)))?;
        Ok(chunks)
    }

    /// The parts of a shard that holds only the chunks that `keeps` accepts, or `None` if there are none.
    pub fn shard_without(
        &self,
        index: &[u64],
        object: Arc<dyn Object>,
        keeps: &dyn Fn(u64) -> bool,
    ) -> Result<Option<Vec<Span>>> {
        let (origin, shape) = (self.objects.region(index).start(), self.objects.stored_shape(index));
        self.descend(0, Span::whole(object), &origin, &shape, &mut |number, span| keeps(number).then_some(span))
    }

    /// Visits the chunks below one level of shards, and puts a shard together from what the visits return.
    fn descend(
        &self,
        level: usize,
        span: Span,
        origin: &[u64],
        shape: &[u64],
        visit: &mut dyn FnMut(u64, Span) -> Option<Span>,
    ) -> Result<Option<Vec<Span>>> {
        let Some(sharding) = self.shardings.get(level) else {
            let index: Vec<u64> =
                self.chunks.axes().iter().zip(origin).map(|(axis, &cell)| axis.chunk_at(cell)).collect();
            return Ok(visit(self.chunks.number(&index), span).map(|span| vec![span]));
        };
        let mut payloads = Vec::new();
        for entry in sharding.entries(&span, origin, shape, self.data_type.size())? {
            // An entry that is all overhang is no chunk of the array.
            if entry.origin.iter().zip(self.shape()).all(|(start, length)| start < length) {
                let parts = self.descend(level + 1, entry.span, &entry.origin, &sharding.inner_shape, visit)?;
                payloads.extend(parts.map(|parts| (entry.slot, parts)));
            }
        }
        (!payloads.is_empty()).then(|| sharding.assemble(shape, payloads)).transpose()
    }
}
