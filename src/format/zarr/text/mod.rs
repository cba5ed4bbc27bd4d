//! Reading and writing arrays of text, bytes and records, a chunk at a time.

mod cell;
mod layout;

use std::sync::Arc;

use serde_json::json;

use self::layout::Layout;
use super::{Node, ZarrFormat, to_v3};
use crate::codec::Scratch;
use crate::error::Result;
use crate::geometry::{ChunkGrid, Region};
use crate::source::text::{Text, TextDescription, TextKind, TextSource};
use crate::store::{Store, Writable};

pub(super) struct ZarrText {
    description: TextDescription,
    store: Arc<dyn Store>,
    layout: Layout,
}

impl ZarrText {
    pub fn open(store: &Arc<dyn Store>, node: &Node) -> Result<Self> {
        let layout = Layout::of(node)?;
        let description = TextDescription {
            kind: layout.cell.kind.clone(),
            width: layout.cell.field.as_ref().map(|field| field.bytes),
            is_guessed: false,
            // A v2 fill value that masks is an attribute in v3.
            markers: to_v3(node).as_ref().unwrap_or(node).variable().text_markers(),
            pieces: layout.grid.clone(),
            access: store.access(),
        };
        Ok(Self { description, store: store.clone(), layout })
    }

    /// Copies those cells of a chunk that lie in `region`.
    fn read_chunk(&self, index: &[u64], region: &Region, text: &mut Text, scratch: &mut Scratch) -> Result<()> {
        let layout = &self.layout;
        let own = layout.grid.region(index);
        let Some(shared) = own.intersection(region) else { return Ok(()) };
        let positions = text.positions(&shared);
        let Some(chunk) = layout.find(&*self.store, index)? else {
            let fill = layout.fill.as_deref().unwrap_or_default();
            return positions.into_iter().try_for_each(|position| text.set(position, fill));
        };
        let places = layout.places(index);
        let wanted = places.window(&shared.relative_to(&own.start()));
        layout.decode(&chunk, places.cells(), scratch, |stored| {
            let mut spare = Vec::new();
            for (from, to) in wanted.offsets().zip(positions) {
                text.set(to, layout.cell.held(stored[from], &mut spare))?;
            }
            Ok(())
        })
    }
}

impl TextSource for ZarrText {
    fn description(&self) -> &TextDescription {
        &self.description
    }

    fn read(&self, region: &Region) -> Result<Text> {
        let mut text = Text::blank(region)?;
        let mut scratch = Scratch::default();
        for index in self.layout.grid.touching(region).indices() {
            self.read_chunk(&index, region, &mut text, &mut scratch)
                .map_err(|error| error.at(self.layout.key(&index)))?;
        }
        Ok(text)
    }

    fn check(&self, region: &Region) -> Result<bool> {
        let layout = &self.layout;
        let index = layout.grid.touching(region).start();
        let check = || match layout.find(&*self.store, &index)? {
            Some(chunk) => {
                layout.decode(&chunk, layout.places(&index).cells(), &mut Scratch::default(), |_| Ok(())).map(|()| true)
            }
            None => Ok(false),
        };
        check().map_err(|error| error.at(layout.key(&index)))
    }

    fn has_checksum(&self) -> bool {
        self.layout.has_checksum()
    }
}

impl Node {
    /// Makes an array of text hold cells of another shape or width, and says whether that took its shards away.
    pub fn fit_to_text(&mut self, cells: &TextDescription) -> Result<bool> {
        let layout = Layout::of(self)?;
        self.document["shape"] = cells.pieces.shape().into();
        if let Some(width) = cells.width.filter(|&width| Some(width) != layout.cell.field.as_ref().map(|it| it.bytes)) {
            self.widen(&cells.kind, width);
        }
        let codecs = self.document["codecs"].as_array().into_iter().flatten();
        let in_shards = codecs.map(|codec| &codec["configuration"]["codecs"]).find(|inner| inner.is_array());
        let Some(in_shards) = in_shards.cloned() else { return Ok(false) };
        self.document["codecs"] = in_shards;
        self.document["chunk_grid"] =
            json!({"name": "regular", "configuration": {"chunk_shape": layout.grid.longest_edges()}});
        Ok(true)
    }

    fn widen(&mut self, kind: &TextKind, bytes: usize) {
        if self.format == ZarrFormat::V3 {
            self.document["data_type"]["configuration"]["length_bytes"] = bytes.into();
            return;
        }
        let code = self.document["dtype"].as_str().unwrap_or_default().trim_end_matches(char::is_numeric);
        let count = if *kind == TextKind::FixedText { bytes / 4 } else { bytes };
        self.document["dtype"] = format!("{code}{count}").into();
    }
}

/// Writes the chunks that a node describes, but not its metadata.
pub(crate) struct TextWriter(Layout);

impl TextWriter {
    pub fn new(node: &Node) -> Result<Self> {
        Layout::of(node).map(Self)
    }

    pub fn chunks(&self) -> &ChunkGrid {
        &self.0.grid
    }

    pub fn key(&self, chunk: u64) -> String {
        self.0.key(&self.0.grid.index(chunk))
    }

    /// A chunk of nothing but the fill value is left out. Says whether it was written.
    pub fn write(&self, chunk: u64, source: &dyn TextSource, store: &dyn Writable) -> Result<bool> {
        let layout = &self.0;
        let index = layout.grid.index(chunk);
        let region = layout.grid.region(&index);
        let text = source.read(&region)?;
        let fill = layout.fill.as_deref().unwrap_or_default();
        if layout.fill.is_some() && text.cells().all(|cell| cell == fill) {
            return Ok(false);
        }
        let places = layout.places(&index);
        let mut cells = vec![fill; places.cells()];
        for (place, cell) in places.window(&Region::whole(&region.shape())).offsets().zip(text.cells()) {
            cells[place] = cell;
        }
        let key = layout.key(&index);
        store.put(&key, &layout.encode(&cells, &mut Scratch::default()).map_err(|error| error.at(&key))?)?;
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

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

    fn cells(store: &Arc<dyn Store>, node: &Node, region: &Region) -> Result<Vec<Vec<u8>>> {
        Ok(ZarrText::open(store, node)?.read(region)?.cells().map(<[u8]>::to_vec).collect())
    }

    fn whole(store: &Arc<dyn Store>, node: &Node) -> Result<Vec<Vec<u8>>> {
        cells(store, node, &Region::whole(&node.variable().shape))
    }

    fn copy(store: &Arc<dyn Store>, from: &Node, to: &Node) -> Result<()> {
        let source = ZarrText::open(store, from)?;
        let writer = TextWriter::new(to)?;
        (0..writer.chunks().len()).try_for_each(|chunk| writer.write(chunk, &source, store.writable()?).map(drop))
    }

    #[test]
    fn text_is_written_and_cut_in_any_layout() {
        let (folder, store) = new_store();
        let letters = b"ab-de-";
        let mut chunk = 6_u32.to_le_bytes().to_vec();
        chunk.extend(letters.iter().flat_map(|&letter| [1, 0, 0, 0, letter]));
        store.writable().unwrap().put("given/c/0/0", &chunk).unwrap();
        let given = v3("given", &[2, 3], json!({"shape": [2, 3], "data_type": "string", "codecs": ["vlen-utf8"]}));

        let old = json!({
            "shape": [2, 3], "chunks": [3, 2], "dtype": "|O", "order": "F", "fill_value": "-",
            "filters": [{"id": "vlen-utf8"}], "compressor": {"id": "zlib"},
        });
        let new = json!({"shape": [2, 3], "data_type": "string", "fill_value": "-", "codecs": ["vlen-utf8", "zstd"]});
        for (node, chunks) in [(v2("old", old), 1), (v3("new", &[1, 2], new), 2)] {
            copy(&store, &given, &node).unwrap();
            let files = walkdir::WalkDir::new(folder.path().join(&node.path)).into_iter();
            assert_eq!(files.filter(|file| file.as_ref().unwrap().file_type().is_file()).count(), chunks);
            assert_eq!(whole(&store, &node).unwrap(), letters.map(|letter| [letter]));
            assert_eq!(cells(&store, &node, &Region::new([1..2, 1..3])).unwrap(), [b"e", b"-"]);
        }
    }

    #[test]
    fn strings_take_the_width_and_the_byte_order_of_their_array() {
        let (folder, store) = new_store();
        let mut narrow = v2("narrow", json!({"dtype": ">U1"}));
        let wide = v2("wide", json!({"dtype": "<U2"}));
        let writable = store.writable().unwrap();
        writable.put("narrow/0", b"\0\0\0a\0\0\0\0").unwrap();
        copy(&store, &narrow, &wide).unwrap();
        assert_eq!(std::fs::read(folder.path().join("wide/0")).unwrap(), b"a\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0");

        writable.put("wide/0", b"a\0\0\0b\0\0\0\0\0\0\0\0\0\0\0").unwrap();
        assert_eq!(copy(&store, &wide, &narrow).unwrap_err().kind(), ErrorKind::Refused);
        narrow.fit_to_text(ZarrText::open(&store, &wide).unwrap().description()).unwrap();
        assert_eq!(narrow.type_json(), ">U2");
    }

    #[test]
    fn records_and_their_fill_are_the_same_in_both_formats() {
        let (_folder, store) = new_store();
        let old = v2("old", json!({"dtype": [["a", ">i2"], ["b", "|S1"]], "fill_value": "AQJ4"}));
        let new = to_v3(&old).unwrap();
        for node in [old, new] {
            assert_eq!(whole(&store, &node).unwrap(), [[2, 1, b'x']; 2]);
        }
    }

    #[test]
    fn damage_and_other_serializers_are_refused() {
        let (_folder, store) = new_store();
        let with = |codec| v3("a", &[2], json!({"shape": [2], "data_type": "string", "codecs": [codec]}));
        assert!(whole(&store, &with("json2")).unwrap_err().cause().contains("json2"));
        store.writable().unwrap().put("a/c/0", b"\x02\0\0\0\x01\0\0\0a\xff\xff\xff\xffb").unwrap();
        let error = whole(&store, &with("vlen-utf8")).unwrap_err();
        assert_eq!((error.kind(), error.key()), (ErrorKind::Damaged, Some("a/c/0")));
    }
}
