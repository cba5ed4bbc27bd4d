//! Bringing consolidated metadata up to date, and changing nothing else in it.

use serde_json::Value;

use super::node::read_object;
use super::{Node, ZarrFormat};
use crate::error::Result;
use crate::store::{Store, join};

/// The key and the document of a group's consolidated metadata with the shapes and the attributes of `nodes`.
///
/// `None` if it has none, or has those already. In v3 the document is the group's own.
pub(crate) fn refreshed_summary(store: &dyn Store, group: &Node, nodes: &[Node]) -> Result<Option<(String, Value)>> {
    let key = if group.format == ZarrFormat::V2 { join(&group.path, ".zmetadata") } else { group.key() };
    let Some(stored) = read_object(store, &key)?.map(Value::Object) else { return Ok(None) };
    let mut document = stored.clone();
    let place = if group.format == ZarrFormat::V2 { "/metadata" } else { "/consolidated_metadata/metadata" };
    let Some(Value::Object(entries)) = document.pointer_mut(place) else { return Ok(None) };
    for node in nodes {
        let path = match node.path.strip_prefix(&group.path) {
            Some(rest) if group.path.is_empty() || rest.is_empty() => rest,
            Some(rest) if rest.starts_with('/') => &rest[1..],
            _ => continue,
        };
        let main_key = if node.format == ZarrFormat::V2 { join(path, ".zarray") } else { path.to_owned() };
        if let Some(shape) = entries.get_mut(&main_key).and_then(|entry| entry.get_mut("shape")) {
            *shape = node.document["shape"].clone();
        }
        let attributes = match node.format {
            ZarrFormat::V2 => entries.get_mut(&join(path, ".zattrs")),
            ZarrFormat::V3 => entries.get_mut(path).and_then(|entry| entry.get_mut("attributes")),
        };
        if let Some(attributes) = attributes {
            *attributes = node.attributes.clone().into();
        }
    }
    Ok((document != stored).then_some((key, document)))
}
