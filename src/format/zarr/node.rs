//! The metadata of one array or group, as it is stored.

use serde_json::{Map, Value, json};

use crate::convention::{MARKER_ATTRIBUTES, PACKING_ATTRIBUTES};
use crate::error::{Result, bail};
use crate::json;
use crate::store::{Stamp, Store, Writable, join, split};

/// A version of the Zarr format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum ZarrFormat {
    /// `.zarray`, `.zgroup` and `.zattrs`.
    V2,
    /// `zarr.json`.
    V3,
}

impl std::str::FromStr for ZarrFormat {
    type Err = crate::error::Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "2" => Ok(Self::V2),
            "3" => Ok(Self::V3),
            _ => bail!(InvalidArgument, "expected 2 or 3"),
        }
    }
}

/// Outputs are made by editing this JSON, so whatever chunkscan does not understand is kept.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Node {
    pub path: String,
    /// The last name of the path, or the store's own name at the root.
    pub name: String,
    pub format: ZarrFormat,
    pub is_array: bool,
    /// An object, without the attributes.
    pub document: Value,
    pub attributes: Map<String, Value>,
    /// Of the main document, if it was read from a store.
    pub stamp: Option<Stamp>,
}

/// Whether an extension says that a reader may ignore it.
pub(super) fn is_optional(extension: &Value) -> bool {
    extension["must_understand"] == false
}

/// Fails on a field that could change what the chunks mean.
pub(super) fn require_known(document: &Value, known: &[&str]) -> Result<()> {
    for (key, value) in document.as_object().into_iter().flatten() {
        let lists_optional = key == "extensions" && value.as_array().is_some_and(|all| all.iter().all(is_optional));
        if !(known.contains(&key.as_str()) || is_optional(value) || lists_optional) {
            bail!(Unsupported, "the metadata field {key:?} is not supported");
        }
    }
    Ok(())
}

/// The JSON object under `key`, if there is such a key.
pub(super) fn read_object(store: &dyn Store, key: &str) -> Result<Option<Map<String, Value>>> {
    Ok(read_stamped(store, key)?.map(|(object, _)| object))
}

pub(super) fn read_stamped(store: &dyn Store, key: &str) -> Result<Option<(Map<String, Value>, Stamp)>> {
    let read = || {
        let Some((bytes, stamp)) = store.document(key)? else { return Ok(None) };
        match json::parse(&bytes)? {
            Value::Object(object) => Ok(Some((object, stamp))),
            _ => bail!(InvalidMetadata, "not a JSON object"),
        }
    };
    read().map_err(|error| error.at(key))
}

impl Node {
    /// `None` if the folder has no Zarr metadata of its own.
    pub fn read(store: &dyn Store, path: &str) -> Result<Option<Self>> {
        let read = |name| read_stamped(store, &join(path, name));
        let name = if path.is_empty() { store.name() } else { split(path).1.to_owned() };
        if let Some((document, stamp)) = read("zarr.json")? {
            let node = Self::new(path, name, document).map_err(|error| error.at(join(path, "zarr.json")))?;
            return Ok(Some(Self { stamp: Some(stamp), ..node }));
        }
        let (is_array, (document, stamp)) = match read(".zarray")? {
            Some(document) => (true, document),
            None => match read(".zgroup")? {
                Some(document) => (false, document),
                None => return Ok(None),
            },
        };
        let node = Self {
            path: path.to_owned(),
            name,
            format: ZarrFormat::V2,
            is_array,
            document: document.into(),
            attributes: Map::new(),
            stamp: Some(stamp),
        };
        if node.document["zarr_format"] != 2 {
            return Err(unknown_version(&node.document["zarr_format"]).at(node.key()));
        }
        Ok(Some(Self { attributes: read(".zattrs")?.unwrap_or_default().0, ..node }))
    }

    /// From a document that holds its attributes and its node type, as v3's do.
    pub fn new(path: &str, name: String, mut document: Map<String, Value>) -> Result<Self> {
        let attributes = match document.shift_remove("attributes") {
            Some(Value::Object(attributes)) => attributes,
            None | Some(Value::Null) => Map::new(),
            Some(_) => bail!(InvalidMetadata, "the attributes are not a JSON object"),
        };
        let document = Value::Object(document);
        let format = match document["zarr_format"].as_u64() {
            Some(2) => ZarrFormat::V2,
            Some(3) => ZarrFormat::V3,
            _ => return Err(unknown_version(&document["zarr_format"])),
        };
        let is_array = match document["node_type"].as_str() {
            Some("array") => true,
            Some("group") => false,
            _ => bail!(InvalidMetadata, "the node_type is {}, not \"array\" or \"group\"", document["node_type"]),
        };
        if format == ZarrFormat::V3 && !is_array {
            require_known(&document, &["zarr_format", "node_type", "consolidated_metadata"])?;
        }
        Ok(Self { path: path.to_owned(), name, format, is_array, document, attributes, stamp: None })
    }

    /// Fails if the node has been written again since it was read, even with the same content.
    pub fn require_unchanged(&self, store: &dyn Store) -> Result<()> {
        let stamps_agree = |now: &Self| now.stamp.iter().zip(&self.stamp).all(|(now, then)| now.is_same_write(then));
        match Self::read(store, &self.path)? {
            Some(now) if now.document == self.document && now.attributes == self.attributes && stamps_agree(&now) => {
                Ok(())
            }
            _ => Err(self.changed()),
        }
    }

    /// Fails if the same chunks, or their absence, would now read differently. An append or a new note is no such change.
    pub fn require_same_encoding(&self, store: &dyn Store) -> Result<()> {
        let Some(then) = &self.stamp else { return Ok(()) };
        if store.stamp(&self.key()).as_ref() == Some(then) {
            return Ok(());
        }
        let Some((now, stamp)) = read_stamped(store, &self.key())? else { return Err(self.changed()) };
        let now = Value::Object(now);
        let attributes = match self.format {
            ZarrFormat::V3 => now["attributes"].as_object().cloned().unwrap_or_default(),
            ZarrFormat::V2 if stamp.is_same_write(then) => self.attributes.clone(),
            ZarrFormat::V2 => read_object(store, &join(&self.path, ".zattrs"))?.unwrap_or_default(),
        };
        let says_the_same = |name: &&str| match (attributes.get(*name), self.attributes.get(*name)) {
            (Some(now), Some(then)) => json::says_the_same(now, then),
            (now, then) => now == then,
        };
        let has_its_meaning = PACKING_ATTRIBUTES.iter().chain(&MARKER_ATTRIBUTES).all(says_the_same);

        let [lengths, old_lengths] =
            [&now, &self.document].map(|it| json::lengths(&it["shape"], "shape").unwrap_or_default());
        let has_its_cells =
            lengths.len() == old_lengths.len() && lengths.iter().zip(old_lengths).all(|(now, then)| *now >= then);
        let fields = self.document.as_object().into_iter().flatten().map(|(field, _)| field.as_str());
        let fields: Vec<_> = fields.filter(|field| *field != "shape").collect();
        if has_its_meaning && has_its_cells && self.agrees_with(&now, &fields) { Ok(()) } else { Err(self.changed()) }
    }

    fn changed(&self) -> crate::Error {
        let error = crate::error::error!(Refused, "the metadata changed while it was read; nobody may write meanwhile");
        error.at(self.key()).in_array(&self.path)
    }

    /// Whether another document says the same in these fields, however it spells its numbers.
    pub(super) fn agrees_with(&self, other: &Value, fields: &[&str]) -> bool {
        let spelling =
            |value: &Value| json::number(value).map_or_else(|| value.to_string(), |number| number.as_f64().to_string());
        fields.iter().all(|&field| spelling(&other[field]) == spelling(&self.document[field]))
    }

    /// Fails if a migration left v2 metadata beside this, by which the same chunks, or their absence, read differently.
    pub fn require_one_meaning(&self, store: &dyn Store) -> Result<()> {
        if self.format == ZarrFormat::V3
            && let Some(older) = read_object(store, &join(&self.path, ".zarray"))?
            && !self.agrees_with(&older.into(), &["shape", "fill_value"])
        {
            bail!(
                Refused,
                "its zarr.json and .zarray disagree on the shape or the fill value; remove the one that is out of date"
            );
        }
        Ok(())
    }

    /// What decides which cells its objects stand for, in v3's words where it has them.
    pub fn layout(&self) -> Vec<Value> {
        const FIELDS: [&str; 12] = [
            "shape",
            "data_type",
            "chunk_grid",
            "chunk_key_encoding",
            "fill_value",
            "codecs",
            "dtype",
            "chunks",
            "order",
            "filters",
            "compressor",
            "dimension_separator",
        ];
        let converted = super::to_v3(self);
        FIELDS.map(|field| converted.as_ref().unwrap_or(self).document[field].clone()).into()
    }

    /// Gives a v3 array the default chunk keys, `c/0/0`.
    pub fn use_standard_keys(&mut self) {
        if self.format == ZarrFormat::V3 {
            self.document["chunk_key_encoding"] = json!({"name": "default", "configuration": {"separator": "/"}});
        }
    }

    /// The key of the main document.
    pub fn key(&self) -> String {
        let name = match (self.format, self.is_array) {
            (ZarrFormat::V3, _) => "zarr.json",
            (ZarrFormat::V2, true) => ".zarray",
            (ZarrFormat::V2, false) => ".zgroup",
        };
        join(&self.path, name)
    }

    /// The files that store this node, with the one that makes it a node last.
    pub fn files(&self) -> Vec<(String, Value)> {
        let mut document = self.document.clone();
        match self.format {
            ZarrFormat::V2 => {
                vec![(join(&self.path, ".zattrs"), self.attributes.clone().into()), (self.key(), document)]
            }
            ZarrFormat::V3 => {
                document["attributes"] = self.attributes.clone().into();
                vec![(self.key(), document)]
            }
        }
    }

    pub fn write(&self, store: &dyn Writable) -> Result<()> {
        self.files().iter().try_for_each(|(key, value)| store.put(key, &json::to_bytes(value)))
    }
}

fn unknown_version(version: &Value) -> crate::Error {
    crate::error::error!(InvalidMetadata, "the zarr_format is {version}, which does not fit this file")
}
