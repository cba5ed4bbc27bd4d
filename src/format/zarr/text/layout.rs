//! Where the chunks of an array of text are, and how their cells become bytes.

use super::cell::CellType;
use crate::buffer::zeroed;
use crate::codec::{Scratch, Stages};
use crate::error::{Reason, Result, bail, error};
use crate::format::zarr::array::{KNOWN_FIELDS, parse_grid};
use crate::format::zarr::codecs::{codec_name, is_big_endian, parse_stages, take_transposes};
use crate::format::zarr::convert::v3_document;
use crate::format::zarr::keys::Keys;
use crate::format::zarr::node::{is_optional, require_known};
use crate::format::zarr::settings::understood;
use crate::format::zarr::shard::Sharding;
use crate::format::zarr::{Node, ZarrFormat};
use crate::geometry::{ChunkGrid, Strided};
use crate::store::{Span, Store, join};
use crate::{json, limits};

pub(super) struct Layout {
    pub grid: ChunkGrid,
    pub cell: CellType,
    pub fill: Option<Vec<u8>>,
    path: String,
    keys: Keys,
    /// The axes from slowest to fastest in a chunk.
    order: Vec<usize>,
    stages: Stages,
    /// With the grid of the shards, which are read but not written.
    sharding: Option<(Sharding, ChunkGrid)>,
}

impl Layout {
    pub fn of(node: &Node) -> Result<Self> {
        Self::parse(node).map_err(|error| error.at(node.key()).in_array(&node.path))
    }

    fn parse(node: &Node) -> Result<Self> {
        let mut document = node.document.clone();
        if node.format == ZarrFormat::V2 {
            // Some records have no v3 form, and the rest of the document does not depend on the type.
            document["dtype"] = "|V1".into();
            document = v3_document(&document)?;
        }
        require_known(&document, &KNOWN_FIELDS)?;
        if !document["storage_transformers"].as_array().into_iter().flatten().all(is_optional) {
            bail!(Unsupported, "the storage transformers {} are not supported", document["storage_transformers"]);
        }
        let shape = json::lengths(&document["shape"], "shape")?;
        let mut grid = parse_grid(&document["chunk_grid"])?.over(&shape)?;

        let codecs = understood(document["codecs"].as_array().map_or(&[][..], Vec::as_slice), 1);
        let mut order: Vec<usize> = (0..shape.len()).collect();
        let mut codecs = &codecs[..];
        let mut sharding = None;
        if let Some((level, inner)) = Sharding::parse(codecs, &mut order)? {
            level.require_fit(&grid, &grid)?;
            let chunks = grid.with_edges(&level.inner_shape);
            codecs = inner;
            sharding = Some((level, std::mem::replace(&mut grid, chunks)));
        }
        let Some((serializer, byte_codecs)) = take_transposes(codecs, &mut order)?.split_first() else {
            bail!(InvalidMetadata, "the codecs are missing");
        };
        let (name, settings) = codec_name(serializer);
        let cell = CellType::of(node, is_big_endian(settings)?)?;
        if name != cell.serializer() {
            bail!(Unsupported, "an array of {} with the codec {name} cannot be cut or joined", node.type_json());
        }
        let cells = limits::TEXT_CELLS_AT_ONCE.check_product(grid.longest_edges())?;
        limits::TEXT_BYTES_AT_ONCE.check_product([cells, cell.field.as_ref().map_or(0, |field| field.bytes as u64)])?;
        Ok(Self {
            grid,
            fill: cell.fill(node)?,
            cell,
            path: node.path.clone(),
            keys: Keys::parse(&document["chunk_key_encoding"])?,
            order,
            stages: parse_stages(byte_codecs, 1).map_err(|error| error.because(Reason::UnknownCodec))?,
            sharding,
        })
    }

    pub fn key(&self, index: &[u64]) -> String {
        let object = self.sharding.as_ref().map(|(_, shards)| shards.touching(&self.grid.region(index)).start());
        join(&self.path, &self.keys.key(object.as_deref().unwrap_or(index)))
    }

    pub fn has_checksum(&self) -> bool {
        self.stages.has_checksum()
    }

    /// `None` if the chunk is absent.
    pub fn find(&self, store: &dyn Store, index: &[u64]) -> Result<Option<Span>> {
        let object = store.open(&self.key(index), None)?.map(Span::whole);
        let (Some(shard), Some((sharding, shards))) = (&object, &self.sharding) else { return Ok(object) };
        let cells = self.grid.region(index);
        let own = shards.touching(&self.grid.region(index)).start();
        let shape = shards.stored_shape(&own);
        let origin = shards.region(&own).start();
        let slots = sharding.slots(&shape);
        let cell_bytes = self.cell.field.as_ref().map_or(1 << 10, |field| field.bytes);
        let mut entries = sharding.entries(shard, &shape, cell_bytes)?.into_iter();
        Ok(entries
            .find(|entry| sharding.origin_of(entry.slot, &slots, &origin) == cells.start())
            .map(|entry| entry.span))
    }

    /// Where the cells of a chunk lie in it, with its overhang.
    pub fn places(&self, index: &[u64]) -> Strided {
        Strided::ordered(&self.grid.stored_shape(index), self.order.iter().copied())
    }

    /// Hands `take` the stored form of each of the `count` cells of a chunk.
    pub fn decode(
        &self,
        chunk: &Span,
        count: usize,
        scratch: &mut Scratch,
        take: impl FnOnce(&[&[u8]]) -> Result<()>,
    ) -> Result<()> {
        limits::TEXT_BYTES_AT_ONCE.check(chunk.len())?;
        let encoded = chunk.to_vec()?;
        if let Some(field) = &self.cell.field {
            let expected = count * field.bytes;
            let bytes = self.stages.decode(&encoded, expected, scratch)?;
            if bytes.len() != expected {
                bail!(Damaged, "decoded {} bytes, expected {expected}", bytes.len());
            }
            return take(&bytes.chunks_exact(field.bytes).collect::<Vec<_>>());
        }
        // Nothing says how long the cells are. Few chunks need room up to the limit, so that is the second try.
        let most = limits::TEXT_BYTES_AT_ONCE.max as usize;
        let likely = encoded.len().saturating_mul(16).saturating_add(16 * count + (1 << 20)).min(most);
        let bytes = match self.stages.decode(&encoded, likely, scratch) {
            Ok(bytes) => bytes,
            Err(_) => self.stages.decode(&encoded, most, scratch)?,
        };
        let cells = split_variable(bytes, count);
        take(&cells.ok_or_else(|| error!(Damaged, "the chunk does not hold the expected {count} cells"))?)
    }

    /// `cells` are in the order of [`Self::places`], as they are held.
    pub fn encode(&self, cells: &[&[u8]], scratch: &mut Scratch) -> Result<Vec<u8>> {
        let bytes = match &self.cell.field {
            Some(field) => {
                let mut bytes = zeroed::<u8>(cells.len() * field.bytes)?;
                for (stored, cell) in bytes.chunks_exact_mut(field.bytes).zip(cells) {
                    if cell.len() > field.bytes {
                        bail!(Refused, "a cell is longer than the {} bytes of the array's type", field.bytes);
                    }
                    stored[..cell.len()].copy_from_slice(cell);
                    field.swap(stored);
                }
                bytes
            }
            None => {
                let length = limits::TEXT_BYTES_AT_ONCE
                    .check(cells.iter().map(|cell| 4 + cell.len() as u64).sum::<u64>() + 4)?;
                let mut bytes = Vec::with_capacity(length as usize);
                bytes.extend((cells.len() as u32).to_le_bytes());
                for cell in cells {
                    bytes.extend((cell.len() as u32).to_le_bytes());
                    bytes.extend_from_slice(cell);
                }
                bytes
            }
        };
        Ok(self.stages.encode(&bytes, scratch)?.to_vec())
    }
}

/// numcodecs' form: the number of cells, then the length and the bytes of each.
fn split_variable(bytes: &[u8], count: usize) -> Option<Vec<&[u8]>> {
    let (stated, mut rest) = bytes.split_first_chunk::<4>()?;
    if u32::from_le_bytes(*stated) as usize != count {
        return None;
    }
    let mut cells = Vec::new();
    for _ in 0..count {
        let (length, after) = rest.split_first_chunk::<4>()?;
        let (cell, after) = after.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        cells.push(cell);
        rest = after;
    }
    Some(cells)
}
