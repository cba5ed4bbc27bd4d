//! A caller's own zarrs array.

use std::sync::Arc;

use zarrs::array::Array;
use zarrs::storage::{ListableStorageTraits, ReadableStorageTraits};

use super::{Node, ZarrArray};
use crate::error::{Result, error};
use crate::source::Source;
use crate::store::{Foreign, Store, split};
use crate::work::Meter;

/// Reads its metadata again, so that it takes the same way as any other.
pub(crate) fn open_foreign<S>(
    array: &Array<S>,
    listing: Option<Arc<dyn ListableStorageTraits>>,
    meter: &Arc<Meter>,
) -> Result<Arc<dyn Source>>
where
    S: ReadableStorageTraits + ?Sized + 'static,
{
    let store: Arc<dyn Store> = Arc::new(Foreign { storage: Arc::new(array.storage()), listing, meter: meter.clone() });
    let path = array.path().as_str().trim_matches('/');
    let document = serde_json::to_value(array.metadata()).and_then(serde_json::from_value::<serde_json::Map<_, _>>);
    let mut document = document.map_err(|cause| error!(InvalidMetadata, "{cause}"))?;
    document.insert("node_type".into(), "array".into());
    Ok(Arc::new(ZarrArray::open(&store, &Node::new(path, split(path).1.to_owned(), document)?)?))
}
