//! A metadata file that is changed in place, and the consolidated metadata in it.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::node::read_stamped;
use super::{Node, ZarrFormat};
use crate::error::{Result, bail};
use crate::json;
use crate::store::{Expected, Store, is_within, join};

/// The files in which a group may have consolidated metadata.
const SUMMARIES: [&str; 2] = ["zarr.json", ".zmetadata"];

/// A file as it was read, and as it is to be.
pub(crate) struct Document {
    pub store: Arc<dyn Store>,
    pub key: String,
    /// Null if there is none.
    pub value: Value,
    stored: Value,
    expected: Expected,
}

impl Document {
    pub fn read(store: &Arc<dyn Store>, key: String) -> Result<Self> {
        let (stored, expected) = match read_stamped(&**store, &key)? {
            Some((object, stamp)) => (Value::Object(object), Expected::Still(stamp)),
            None => (Value::Null, Expected::Nothing),
        };
        Ok(Self { store: store.clone(), key, value: stored.clone(), stored, expected })
    }

    /// Those of the group at `path` that may hold consolidated metadata.
    pub fn summaries(store: &Arc<dyn Store>, path: &str) -> Result<Vec<Self>> {
        SUMMARIES.iter().map(|name| Self::read(store, join(path, name))).collect()
    }

    pub fn is_changed(&self) -> bool {
        self.value != self.stored
    }

    /// Fails if somebody else has written it since it was read.
    pub fn write(&self) -> Result<()> {
        if !self.store.writable()?.put_if(&self.key, &json::to_bytes(&self.value), self.expected.clone())? {
            bail!(Refused, "{} was changed by another writer, and is left as that wrote it", self.key);
        }
        Ok(())
    }

    /// Writes what it held when it was read.
    pub fn restore(&self) -> Result<()> {
        let store = self.store.writable()?;
        if self.stored.is_null() {
            store.discard(&self.key)
        } else {
            store.put(&self.key, &json::to_bytes(&self.stored))
        }
    }

    /// Its consolidated metadata, and the format of the nodes that this lists.
    fn entries(&mut self) -> Option<(&mut Map<String, Value>, ZarrFormat)> {
        let (place, format) = match self.key.ends_with(".zmetadata") {
            true => ("/metadata", ZarrFormat::V2),
            false => ("/consolidated_metadata/metadata", ZarrFormat::V3),
        };
        Some((self.value.pointer_mut(place)?.as_object_mut()?, format))
    }

    /// If its consolidated metadata lists a node at `path`, gives that the shape and the attributes of `node`.
    pub fn refresh(&mut self, path: &str, node: &Node) {
        let Some((entries, format)) = self.entries().filter(|(_, format)| *format == node.format) else { return };
        let main_key = if format == ZarrFormat::V2 { join(path, ".zarray") } else { path.to_owned() };
        if let Some(shape) = entries.get_mut(&main_key).and_then(|entry| entry.get_mut("shape")) {
            *shape = node.document["shape"].clone();
        }
        let attributes = match format {
            ZarrFormat::V2 => entries.get_mut(&join(path, ".zattrs")),
            ZarrFormat::V3 => entries.get_mut(path).and_then(|entry| entry.get_mut("attributes")),
        };
        if let Some(attributes) = attributes {
            *attributes = node.attributes.clone().into();
        }
    }

    /// If its consolidated metadata lists anything at or below `path`, lists `nodes` there instead.
    pub fn replace(&mut self, path: &str, nodes: &[Node]) {
        let Some((entries, format)) = self.entries() else { return };
        let before = entries.len();
        entries.retain(|key, _| !is_within(key, path));
        if entries.len() == before {
            return;
        }
        for node in nodes.iter().filter(|node| node.format == format) {
            for (key, mut document) in node.files() {
                if let Some(fields) = document.as_object_mut() {
                    fields.shift_remove("consolidated_metadata");
                }
                let name = if format == ZarrFormat::V2 { &key } else { &node.path };
                entries.insert(join(path, name), document);
            }
        }
    }
}
