//! An array's metadata, understood, and the way from it to its stored chunks.

use std::ops::Deref;
use std::sync::Arc;

use rayon::prelude::*;
use serde_json::{Value, json};

use super::codecs::{parse_chain, take_transposes};
use super::convert::v3_document;
use super::fill::parse_fill;
use super::keys::Keys;
use super::node::{is_optional, require_known};
use super::settings::understood;
use super::shard::Sharding;
use super::{DIMENSIONS_ATTRIBUTE, Node, ZarrFormat};
use crate::convention::{Declaration, FillRole, Holds, Variable, not_numeric};
use crate::element::{BACKGROUND, Bits, DataType};
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::geometry::{Grid, Region};
use crate::source::Description;
use crate::store::{Access, Span, Store};
use crate::{json, limits};

/// The fields of a v3 array that chunkscan knows. Another one could change what the chunks mean.
pub(super) const KNOWN_FIELDS: [&str; 11] = [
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

/// An optional field of a v3 array, which says whether its fill value is a marker. An attribute would show in xarray.
pub(super) const OWN_FIELD: &str = "chunkscan";
pub(super) const FILL_IS_MARKER: &str = "fill_is_marker";

pub(crate) struct ZarrArray {
    pub store: Arc<dyn Store>,
    metadata: ArrayMetadata,
}

/// All that the metadata says, wherever the chunks are or will be.
pub(crate) struct ArrayMetadata {
    pub node: Arc<Node>,
    description: Description,
    /// In v3's words, the codecs that give one chunk without any shard around it.
    pub(super) chunk_codecs: Vec<Value>,
    pub(super) shardings: Vec<Sharding>,
    pub(super) keys: Keys,
}

impl Deref for ZarrArray {
    type Target = ArrayMetadata;

    fn deref(&self) -> &ArrayMetadata {
        &self.metadata
    }
}

impl Deref for ArrayMetadata {
    type Target = Description;

    fn deref(&self) -> &Description {
        &self.description
    }
}

impl Node {
    /// What the metadata calls the type.
    pub fn type_json(&self) -> &Value {
        &self.document[self.type_field()]
    }

    pub fn type_field(&self) -> &'static str {
        if self.format == ZarrFormat::V2 { "dtype" } else { "data_type" }
    }

    /// `None` unless the array has one of the numeric types.
    pub fn data_type(&self) -> Option<DataType> {
        json::named(self.type_json()).0.trim_start_matches("numpy.").parse().ok()
    }

    /// The type as NumPy writes it, little-endian and with the unit of a time.
    fn numpy_type(&self, data_type: DataType) -> String {
        let order = if data_type.size() == 1 { '|' } else { '<' };
        let unit = match (self.type_json(), json::named(self.type_json()).1) {
            (Value::String(name), _) => name.find('[').map_or("", |start| &name[start..]).to_owned(),
            (_, time) => match (time["unit"].as_str(), time["scale_factor"].as_u64()) {
                (None | Some("generic"), _) => String::new(),
                (Some(unit), None | Some(1)) => format!("[{unit}]"),
                (Some(unit), Some(factor)) => format!("[{factor}{unit}]"),
            },
        };
        format!("{order}{}{unit}", data_type.numpy_code())
    }

    /// One entry per axis, if the array names its dimensions.
    pub fn dimension_names(&self) -> Option<Vec<Option<String>>> {
        let names = match self.format {
            ZarrFormat::V2 => self.attributes.get(DIMENSIONS_ATTRIBUTE)?.as_array()?,
            ZarrFormat::V3 => self.document["dimension_names"].as_array()?,
        };
        let fits = names.len() == self.document["shape"].as_array()?.len();
        fits.then(|| names.iter().map(|name| name.as_str().map(str::to_owned)).collect())
    }

    /// A malformed shape is for [`ZarrArray::open`] to report.
    pub fn variable(&self) -> Variable {
        let lengths = self.document["shape"].as_array().into_iter().flatten();
        Variable::from(Declaration {
            path: self.path.clone(),
            name: self.name.clone(),
            shape: lengths.map(|length| json::length(length, "shape").unwrap_or(0)).collect(),
            dimension_names: self.dimension_names(),
            attributes: self.attributes.clone(),
            fill_role: match self.format {
                ZarrFormat::V2 if self.dimension_names().is_some() => FillRole::Mask,
                ZarrFormat::V2 => FillRole::UndeclaredMask,
                ZarrFormat::V3 if self.document[OWN_FIELD][FILL_IS_MARKER] == false => FillRole::NoMarker,
                ZarrFormat::V3 if self.document[OWN_FIELD][FILL_IS_MARKER] == true => FillRole::Chosen,
                ZarrFormat::V3 => FillRole::Usual,
            },
            holds: self.holds(),
            ..Declaration::default()
        })
    }

    /// The fill value, which under `_Unsigned` may be spelled with either sign.
    pub(super) fn fill(&self, data_type: DataType) -> Result<Option<Bits>> {
        let value = &self.document["fill_value"];
        parse_fill(value, data_type).or_else(|error| {
            let other = self.variable().signedness(data_type).and(data_type.with_other_sign());
            parse_fill(value, other.ok_or(error)?)
        })
    }

    /// Whether only its `_ARRAY_DIMENSIONS` make zeros missing. In an image they just name the axes.
    pub fn masks_zeros_by_its_names(&self) -> bool {
        let has_names = self.format == ZarrFormat::V2 && self.dimension_names().is_some();
        has_names && self.data_type().is_some_and(|kind| self.fill(kind).is_ok_and(|fill| fill == Some(BACKGROUND)))
    }

    /// An array without a type passes for numbers, so that opening it names that fault.
    fn holds(&self) -> Holds {
        let name = match (json::named(self.type_json()).0, self.type_json()) {
            (_, Value::Array(_)) => "structured",
            (name, _) => name,
        };
        if self.data_type().is_some() || name.is_empty() { Holds::Numbers } else { Holds::Other(name.into()) }
    }
}

/// Stands in for a listing where the store has none.
pub(super) fn every_index(within: &Region, visit: &(dyn Fn(Vec<u64>) -> Result<()> + Sync)) -> Result<()> {
    limits::UNLISTED_OBJECTS.check(within.cells())?;
    within.indices().par_bridge().try_for_each(visit)
}

pub(super) fn parse_grid(grid: &Value) -> Result<Grid> {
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

impl ArrayMetadata {
    /// For an array that is in no store yet.
    pub fn of(node: Node) -> Result<Self> {
        Self::understand(node.variable(), Arc::new(node), Access::LOCAL)
    }

    fn understand(variable: Variable, node: Arc<Node>, access: Access) -> Result<Self> {
        let as_metadata = |error: Error| match error.kind() {
            ErrorKind::InvalidArgument => Error::new(ErrorKind::InvalidMetadata, error.cause()),
            _ => error,
        };
        Self::parse(variable, &node, access).map_err(|error| as_metadata(error).at(node.key()).in_array(&node.path))
    }

    fn parse(variable: Variable, node: &Arc<Node>, access: Access) -> Result<Self> {
        let Some(data_type) = node.data_type() else {
            return Err(match node.holds() {
                Holds::Numbers => error!(InvalidMetadata, "the data type is missing"),
                Holds::Other(name) => error!(Unsupported, "{}", not_numeric(&name)),
            });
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
        let mut order = (0..shape.len()).collect();
        let mut shardings = Vec::new();
        let mut chunks = objects.clone();
        while let Some((sharding, inner)) = Sharding::parse(codecs, &mut order)? {
            sharding.require_fit(&chunks, &objects)?;
            limits::SHARD_NESTING.check(shardings.len() as u64 + 1)?;
            chunks = objects.with_edges(&sharding.inner_shape);
            shardings.push(sharding);
            codecs = inner;
        }
        limits::CHUNK_BYTES.check_product(chunks.longest_edges().into_iter().chain([data_type.size() as u64]))?;

        let chain = parse_chain(codecs, order.clone(), data_type, &document["data_type"], fill.unwrap_or(0))?;
        let others = take_transposes(codecs, &mut order)?;
        let transpose = (!order.is_sorted()).then(|| json!({"name": "transpose", "configuration": {"order": order}}));
        let chunk_codecs = transpose.into_iter().chain(others.iter().cloned()).collect();
        let keys = Keys::parse(&document["chunk_key_encoding"])?;
        let description = Description {
            variable,
            data_type,
            numpy_type: node.numpy_type(data_type),
            fill,
            chunks,
            objects,
            is_sharded: !shardings.is_empty(),
            is_opened_whole: shardings.iter().any(Sharding::is_encoded_whole),
            chain,
            input_bytes: 0,
            access,
        };
        Ok(Self { node: node.clone(), description, chunk_codecs, shardings, keys })
    }
}

impl ZarrArray {
    pub fn open(store: &Arc<dyn Store>, node: &Node) -> Result<Self> {
        Self::open_as(store, node.variable(), Arc::new(node.clone()))
    }

    pub(super) fn open_as(store: &Arc<dyn Store>, variable: Variable, node: Arc<Node>) -> Result<Self> {
        Ok(Self { store: store.clone(), metadata: ArrayMetadata::understand(variable, node, store.access())? })
    }

    /// Whether replacing a shard by one with fewer chunks could make it larger.
    pub fn shards_may_grow(&self) -> bool {
        self.shardings.len() > 1 || self.shardings.iter().any(Sharding::is_encoded_whole)
    }

    pub fn may_hold_chunks(&self, folder: &str) -> bool {
        self.keys.may_hold_chunks(folder, &Region::whole(self.objects.counts()))
    }

    /// Visits the chunks of an object. Returns the parts of one that holds what the visits return, if they return any.
    pub fn walk_shard(
        &self,
        index: &[u64],
        object: Span,
        visit: &mut dyn FnMut(u64, Span) -> Option<Span>,
    ) -> Result<Option<Vec<Span>>> {
        self.descend(0, object, &self.objects.region(index).start(), &self.objects.stored_shape(index), visit)
    }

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
        let slots = sharding.slots(shape);
        for entry in sharding.entries(&span, shape, self.data_type.size())? {
            let origin = sharding.origin_of(entry.slot, &slots, origin);
            // An entry that is all overhang is no chunk of the array.
            if origin.iter().zip(self.shape()).all(|(start, length)| start < length) {
                let parts = self.descend(level + 1, entry.span, &origin, &sharding.inner_shape, visit)?;
                payloads.extend(parts.map(|parts| (entry.slot, parts)));
            }
        }
        (!payloads.is_empty()).then(|| sharding.assemble(shape, payloads)).transpose()
    }
}
