//! Cutting and joining arrays whose cells chunkscan does not judge: text, bytes and records.
//!
//! These are mostly labels along an axis, so all that is selected is held in memory.

mod cell;
mod layout;

use parking_lot::Mutex;
use rayon::prelude::*;

use self::cell::{CellType, Kind};
use self::layout::Layout;
use super::Node;
use crate::codec::Scratch;
use crate::error::{Result, bail};
use crate::geometry::{Offsets, Region, Strided};
use crate::limits;
use crate::store::{Store, Writable};

/// Two are equal if their cells are, whatever their chunks, byte order and width of strings were.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Opaque {
    pub shape: Vec<u64>,
    kind: Kind,
    /// In C order, as [`CellType::held`] gives them.
    cells: Vec<Vec<u8>>,
}

/// The offset of each cell of `part`, in C order, in a buffer that starts with the cell at `origin`.
fn offsets(buffer: &Strided, origin: &[u64], part: &Region) -> Offsets {
    let window = buffer.window(&part.relative_to(origin));
    Offsets::new(window.offset, window.shape.iter().map(|&length| length as usize).zip(window.strides.iter().copied()))
}

impl Opaque {
    pub fn read(store: &dyn Store, node: &Node, region: &Region) -> Result<Self> {
        let layout = Layout::of(node)?;
        Self::read_chunks(store, &layout, region).map_err(|error| error.in_array(&node.path))
    }

    fn read_chunks(store: &dyn Store, layout: &Layout, region: &Region) -> Result<Self> {
        if !Region::whole(layout.grid.shape()).contains(region) {
            bail!(InvalidArgument, "the region {region} is not within the shape {:?}", layout.grid.shape());
        }
        let count = limits::OPAQUE_CELLS.check(region.cells())? as usize;
        let (shape, origin) = (region.shape(), region.start());
        let dense = Strided::dense(&shape);
        let cells_and_bytes = Mutex::new((vec![Vec::<u8>::new(); count], 0_u64));
        let read = |index: &[u64], scratch: &mut Scratch| -> Result<()> {
            let chunk = layout.grid.region(index);
            let Some(part) = chunk.intersection(region) else { return Ok(()) };
            let places = layout.places(index);
            let keep = |cell_at: &dyn Fn(usize) -> Vec<u8>| -> Result<()> {
                let mut guard = cells_and_bytes.lock();
                let (cells, bytes) = &mut *guard;
                for (from, to) in offsets(&places, &chunk.start(), &part).zip(offsets(&dense, &origin, &part)) {
                    cells[to] = cell_at(from);
                    *bytes = limits::OPAQUE_BYTES.check(*bytes + cells[to].len() as u64)?;
                }
                Ok(())
            };
            match layout.find(store, index)? {
                Some(chunk) => layout.decode(&chunk, places.cells(), scratch, |stored| {
                    keep(&|from: usize| layout.cell.held(stored[from]))
                }),
                None => keep(&|_: usize| layout.fill.clone().unwrap_or_default()),
            }
        };
        layout.grid.touching(region).indices().par_bridge().try_for_each_init(Scratch::default, |scratch, index| {
            read(&index, scratch).map_err(|error| error.at(layout.key(&index)))
        })?;
        Ok(Self { shape, kind: layout.cell.kind, cells: cells_and_bytes.into_inner().0 })
    }

    /// If `parts` mix text with bytes, makes them all bytes, and `node` too, which is v3 and has no shards.
    pub fn make_all_bytes(parts: &mut [Self], node: &mut Node) -> bool {
        let count = |kinds: &[Kind]| parts.iter().filter(|part| kinds.contains(&part.kind)).count();
        let (texts, bytes) = (count(&[Kind::VariableText]), count(&[Kind::VariableBytes, Kind::FixedBytes]));
        let are_mixed = texts > 0 && bytes > 0 && texts + bytes == parts.len();
        if are_mixed {
            parts.iter_mut().for_each(|part| part.kind = Kind::VariableBytes);
            node.document["data_type"] = "variable_length_bytes".into();
            node.document["codecs"][0] = serde_json::json!({"name": "vlen-bytes", "configuration": {}});
        }
        are_mixed
    }

    /// One after another along `axis`.
    pub fn join(parts: Vec<Self>, axis: usize) -> Result<Self> {
        let Some(first) = parts.first().filter(|first| axis < first.shape.len()) else {
            bail!(InvalidArgument, "there is nothing to join along axis {axis}");
        };
        let (kind, mut shape) = (first.kind, first.shape.clone());
        for part in &parts[1..] {
            let agrees = |other: usize| other == axis || part.shape[other] == shape[other];
            if part.shape.len() != shape.len() || !(0..shape.len()).all(agrees) {
                bail!(InvalidArgument, "the shapes {:?} and {:?} differ off axis {axis}", first.shape, part.shape);
            }
            if part.kind != kind {
                bail!(InvalidArgument, "the arrays to join have different data types");
            }
            shape[axis] = shape[axis].saturating_add(part.shape[axis]);
        }
        limits::CELLS.check_product(shape.iter().map(|&length| length.max(1)))?;
        let count = limits::OPAQUE_CELLS.check_product(shape.iter().copied())? as usize;
        limits::OPAQUE_BYTES.check(parts.iter().flat_map(|part| &part.cells).map(|cell| cell.len() as u64).sum())?;

        let row = |part: &Self| part.shape[axis..].iter().product::<u64>() as usize;
        let mut rows: Vec<_> = parts.into_iter().map(|part| (row(&part), part.cells.into_iter())).collect();
        let mut cells = Vec::with_capacity(count);
        while cells.len() < count {
            for (length, rest) in &mut rows {
                cells.extend(rest.by_ref().take(*length));
            }
        }
        Ok(Self { shape, kind, cells })
    }

    /// Makes `node` describe these cells, and says whether that took its shards away.
    pub fn describe_in(&self, node: &mut Node) -> Result<bool> {
        let edges = Layout::of(node)?.grid.longest_edges();
        node.document["shape"] = self.shape.clone().into();
        let codecs = node.document["codecs"].as_array().into_iter().flatten();
        let Some(inner) = codecs.map(|codec| &codec["configuration"]["codecs"]).find(|inner| inner.is_array()).cloned()
        else {
            return Ok(false);
        };
        node.document["chunk_grid"] = serde_json::json!({"name": "regular", "configuration": {"chunk_shape": edges}});
        node.document["codecs"] = inner;
        Ok(true)
    }

    /// Writes the chunks that `node` describes, but not its metadata, and counts them. One of only fill is omitted.
    pub fn write(&self, node: &Node, store: &dyn Writable) -> Result<u64> {
        let layout = Layout::of(node)?;
        self.write_chunks(&layout, store).map_err(|error| error.in_array(&node.path))
    }

    fn write_chunks(&self, layout: &Layout, store: &dyn Writable) -> Result<u64> {
        if layout.grid.shape() != self.shape.as_slice() || layout.cell.kind != self.kind {
            bail!(InvalidArgument, "the cells do not have the shape and the data type of the array");
        }
        let (dense, origin) = (Strided::dense(&self.shape), vec![0; self.shape.len()]);
        let fill = layout.fill.as_deref().unwrap_or_default();
        let write = |index: &[u64], scratch: &mut Scratch| -> Result<u64> {
            let (chunk, places) = (layout.grid.region(index), layout.places(index));
            let mut cells = vec![fill; places.cells()];
            for (from, to) in offsets(&dense, &origin, &chunk).zip(offsets(&places, &chunk.start(), &chunk)) {
                cells[to] = self.cells[from].as_slice();
            }
            if layout.fill.is_some() && cells.iter().all(|&cell| cell == fill) {
                return Ok(0);
            }
            store.put(&layout.key(index), &layout.encode(&cells, scratch)?).map(|()| 1)
        };
        let chunks = Region::whole(layout.grid.counts()).indices().par_bridge();
        chunks
            .map_init(Scratch::default, |scratch, index| {
                write(&index, scratch).map_err(|error| error.at(layout.key(&index)))
            })
            .sum()
    }
}

/// The first array with the longest type, if all hold fixed-length strings that differ in nothing but that length.
pub(crate) fn widest_type<'a>(nodes: &[&'a Node]) -> Option<&'a Node> {
    let describe = |&node: &&'a Node| {
        let CellType { kind, field } = CellType::of(node, false).ok()?;
        Some((kind, field?.bytes, node))
    };
    let types: Vec<_> = nodes.iter().map(describe).collect::<Option<_>>()?;
    let &(kind, _, widest) = types.iter().rev().max_by_key(|(_, bytes, _)| *bytes)?;
    let are_strings = matches!(kind, Kind::FixedText | Kind::FixedBytes) && types.iter().all(|other| other.0 == kind);
    are_strings.then_some(widest)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::{Value, json};

    use super::*;
    use crate::error::ErrorKind;
    use crate::store::{Location, Opener};

    fn new_store() -> (tempfile::TempDir, Arc<dyn Store>) {
        let folder = tempfile::tempdir().unwrap();
        let store = Location::from(folder.path()).open_folder(&Opener::default()).unwrap();
        (folder, store)
    }

    fn node(path: &str, mut document: Value, changes: Value) -> Node {
        let mut document = std::mem::take(document.as_object_mut().unwrap());
        document.extend(changes.as_object().unwrap().clone());
        Node::new(path, path.into(), document).unwrap()
    }

    fn v2(path: &str, changes: Value) -> Node {
        node(path, json!({"zarr_format": 2, "node_type": "array", "shape": [2], "chunks": [2]}), changes)
    }

    fn v3(path: &str, chunks: &[u64], changes: Value) -> Node {
        let grid = json!({"name": "regular", "configuration": {"chunk_shape": chunks}});
        let document =
            json!({"zarr_format": 3, "node_type": "array", "chunk_grid": grid, "chunk_key_encoding": "default"});
        node(path, document, changes)
    }

    fn text(shape: &[u64], letters: &str) -> Opaque {
        let cells = letters.bytes().map(|letter| vec![letter]).collect();
        Opaque { shape: shape.to_vec(), kind: Kind::VariableText, cells }
    }

    fn whole(store: &dyn Store, node: &Node) -> Result<Opaque> {
        Opaque::read(store, node, &Region::whole(&node.variable().shape))
    }

    #[test]
    fn text_is_joined_written_and_cut_in_any_layout() {
        let joined = Opaque::join(vec![text(&[2, 1], "ad"), text(&[2, 0], ""), text(&[2, 2], "b-e-")], 1).unwrap();
        assert_eq!(joined, text(&[2, 3], "ab-de-"));
        assert!(Opaque::join(vec![text(&[2, 1], "ad"), text(&[1, 1], "b")], 1).is_err());

        let (_folder, store) = new_store();
        let old = json!({
            "shape": [2, 3], "chunks": [3, 2], "dtype": "|O", "order": "F", "fill_value": "-",
            "filters": [{"id": "vlen-utf8"}], "compressor": {"id": "zlib"},
        });
        let new = json!({"shape": [2, 3], "data_type": "string", "fill_value": "-", "codecs": ["vlen-utf8", "zstd"]});
        for (node, chunks) in [(v2("old", old), 1), (v3("new", &[1, 2], new), 2)] {
            assert_eq!(joined.write(&node, store.writable().unwrap()).unwrap(), chunks);
            assert_eq!(whole(&*store, &node).unwrap(), joined);
            assert_eq!(Opaque::read(&*store, &node, &Region::new([1..2, 1..3])).unwrap(), text(&[1, 2], "e-"));
        }
    }

    #[test]
    fn strings_take_the_width_and_the_byte_order_of_their_array() {
        let (folder, store) = new_store();
        let (narrow, wide) = (v2("narrow", json!({"dtype": ">U1"})), v2("wide", json!({"dtype": "<U2"})));
        let writable = store.writable().unwrap();
        writable.put("narrow/0", b"\0\0\0a\0\0\0\0").unwrap();
        whole(&*store, &narrow).unwrap().write(&wide, writable).unwrap();
        assert_eq!(std::fs::read(folder.path().join("wide/0")).unwrap(), b"a\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0");

        writable.put("wide/0", b"a\0\0\0b\0\0\0\0\0\0\0\0\0\0\0").unwrap();
        assert_eq!(whole(&*store, &wide).unwrap().write(&narrow, writable).unwrap_err().kind(), ErrorKind::Refused);
        assert_eq!(widest_type(&[&narrow, &wide]), Some(&wide));
        assert_eq!(widest_type(&[&narrow, &v2("bytes", json!({"dtype": "|S9"}))]), None);
    }

    #[test]
    fn records_and_their_fill_are_the_same_in_both_formats() {
        let (_folder, store) = new_store();
        let old = v2("old", json!({"dtype": [["a", ">i2"], ["b", "|S1"]], "fill_value": "AQJ4"}));
        let new = crate::format::zarr::to_v3(&old).unwrap();
        for node in [old, new] {
            assert_eq!(whole(&*store, &node).unwrap().cells, [[2, 1, b'x']; 2]);
        }
    }

    #[test]
    fn damage_and_other_serializers_are_refused() {
        let (_folder, store) = new_store();
        let with = |codec| v3("a", &[2], json!({"shape": [2], "data_type": "string", "codecs": [codec]}));
        assert!(whole(&*store, &with("json2")).unwrap_err().cause().contains("json2"));
        store.writable().unwrap().put("a/c/0", b"\x02\0\0\0\x01\0\0\0a\xff\xff\xff\xffb").unwrap();
        let error = whole(&*store, &with("vlen-utf8")).unwrap_err();
        assert_eq!((error.kind(), error.key()), (ErrorKind::Damaged, Some("a/c/0")));
    }
}
