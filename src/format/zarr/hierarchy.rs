//! Finding the nodes of a store, and its consolidated metadata.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use rayon::prelude::*;
use serde_json::{Map, Value, json};

use super::node::read_object;

use super::{METADATA_FILES, Node, ZarrFormat};
use crate::convention::Group;
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::json;
use crate::limits;
use crate::store::{Store, Writable, groups_above, is_own_file, join, split, tidy};
use crate::work::Meter;

/// Everything below some paths of a store, in the order of the paths. One unreadable node hides no other.
#[derive(Clone)]
pub(crate) struct Hierarchy {
    pub store: Arc<dyn Store>,
    pub contents: Contents,
}

impl std::ops::Deref for Hierarchy {
    type Target = Contents;

    fn deref(&self) -> &Contents {
        &self.contents
    }
}

#[derive(Clone, Default)]
pub(crate) struct Contents {
    pub arrays: Vec<Arc<Node>>,
    pub groups: Vec<Node>,
    /// Keys outside arrays that are not Zarr's, such as OME-XML.
    pub other_files: Vec<String>,
    pub errors: Vec<Error>,
    /// The paths of the groups that have consolidated metadata.
    pub consolidated: Vec<String>,
    /// Whether the store is one array, and known to be a level of an image around it.
    pub is_image_level: bool,
}

impl Hierarchy {
    /// Reads the nodes at or below `paths`, or all if there are none. Fails only if this is no store at all.
    pub fn read(store: Arc<dyn Store>, shown: &dyn std::fmt::Display, paths: &[String], meter: &Meter) -> Result<Self> {
        Contents::read(&*store, shown, paths, meter).map(|contents| Self { store, contents })
    }

    /// With those that the paths of the arrays imply, where their metadata is missing.
    pub(super) fn all_groups(&self) -> Result<Vec<Group>> {
        let group = |node: &Node| Group {
            path: node.path.clone(),
            name: node.name.clone(),
            attributes: node.attributes.clone(),
        };
        let mut groups: BTreeMap<&str, Group> =
            self.groups.iter().map(|node| (node.path.as_str(), group(node))).collect();
        for path in self.arrays.iter().flat_map(|array| groups_above(&array.path)) {
            if !groups.contains_key(path) {
                let attributes = read_object(&*self.store, &join(path, ".zattrs"))?.unwrap_or_default();
                groups.insert(path, Group { path: path.to_owned(), name: split(path).1.to_owned(), attributes });
            }
        }
        Ok(groups.into_values().collect())
    }

    /// The paths of the nodes, other than the root, that lie in a plain folder. Each is a hierarchy of its own.
    pub fn inner_tops(&self) -> Vec<&str> {
        let is_group = |path: &str| self.groups.binary_search_by(|group| group.path.as_str().cmp(path)).is_ok();
        let nodes = self.groups.iter().chain(self.arrays.iter().map(|node| &**node));
        nodes.map(|node| node.path.as_str()).filter(|path| !path.is_empty() && !is_group(split(path).0)).collect()
    }

    /// The metadata for a copy of a group. One that is only implied takes the format of the first array below it.
    pub fn node_for(&self, group: &Group) -> Node {
        if let Ok(position) = self.groups.binary_search_by(|node| node.path.cmp(&group.path)) {
            return Node { attributes: group.attributes.clone(), ..self.groups[position].clone() };
        }
        let prefix = folder_prefix(&group.path);
        let below = self.arrays.get(self.arrays.partition_point(|node| node.path < prefix));
        Node::for_group(group, below.map_or(ZarrFormat::V3, |array| array.format))
    }
}

impl Contents {
    fn read(store: &dyn Store, shown: &dyn std::fmt::Display, paths: &[String], meter: &Meter) -> Result<Self> {
        let mut finder = Finder { store, meter, index: None };
        let root = Node::read(store, "");
        let consolidated = match &root {
            Ok(Some(root)) if root.is_array => None,
            Ok(root) => read_consolidated(store, root.as_ref()).or_else(|error| {
                meter.warn(format!("the consolidated metadata is unreadable: {error}"));
                if store.access().lists { Ok(None) } else { Err(error) }
            })?,
            Err(error) if !store.access().lists || store.access().concurrency.is_some() => return Err(error.clone()),
            Err(_) => None,
        };
        if !store.access().lists {
            finder.index = consolidated.as_ref();
        }

        let mut found = if paths.is_empty() || root.as_ref().is_err_and(is_not_understood) {
            finder.visit("", root, 0)
        } else {
            let mut named = paths.par_iter().map(|path| finder.named(path)).reduce(Self::default, Self::joined);
            // Whatever was asked for, it is the folder that is at fault.
            if matches!(root, Ok(None)) && named.arrays.is_empty() && store.access().lists {
                let all = finder.visit("", Ok(None), 0);
                if all.is_nothing() {
                    return Err(super::lookalikes::no_store(shown, &all.other_files));
                }
            }
            named.groups.extend(root.ok().flatten().filter(|node| !node.is_array));
            named
        };
        found.arrays.sort_by(|a, b| a.path.cmp(&b.path));
        found.arrays.dedup_by(|a, b| a.path == b.path);
        found.groups.sort_by(|a, b| a.path.cmp(&b.path));
        found.groups.dedup_by(|a, b| a.path == b.path);
        found.errors.sort_by(|a, b| a.array().cmp(&b.array()));
        found.errors.dedup_by(|a, b| a.array() == b.array());
        if found.is_nothing() {
            return Err(super::lookalikes::no_store(shown, &found.other_files));
        }
        if let Some(consolidated) = &consolidated {
            found.consolidated.push(String::new());
            found.warn_if_stale(consolidated, paths.is_empty(), meter);
        }
        Ok(found)
    }

    fn joined(mut self, other: Self) -> Self {
        self.arrays.extend(other.arrays);
        self.groups.extend(other.groups);
        self.other_files.extend(other.other_files);
        self.errors.extend(other.errors);
        self.consolidated.extend(other.consolidated);
        self
    }

    fn is_nothing(&self) -> bool {
        self.arrays.is_empty() && self.groups.is_empty() && self.errors.is_empty()
    }

    fn failed(path: &str, error: Error) -> Self {
        Self { errors: vec![error.in_array(path)], ..Self::default() }
    }

    fn warn_if_stale(&self, consolidated: &Index, is_whole: bool, meter: &Meter) {
        let differs = |node: &&Arc<Node>| {
            let same = |copy: &Value| {
                node.agrees_with(copy, &["shape", "chunks", "chunk_grid", "dtype", "data_type", "fill_value"])
            };
            !consolidated.get(&node.path).is_some_and(same)
        };
        let is_gone = |path: &&String| {
            self.arrays.binary_search_by(|node| node.path.cmp(path)).is_err()
                && self.errors.binary_search_by(|error| error.array().cmp(&Some(path))).is_err()
        };
        let gone = consolidated
            .iter()
            .filter(|(_, copy)| is_whole && !copy["shape"].is_null())
            .map(|(path, _)| path)
            .find(is_gone);
        if let Some(path) = self.arrays.iter().find(differs).map(|node| &node.path).or(gone) {
            meter.warn(format!(
                "the consolidated metadata is stale, for {path} at least; each array's own metadata was used"
            ));
        }
    }
}

/// Whether a group has an extension that could change what lies below it.
fn is_not_understood(error: &Error) -> bool {
    error.kind() == ErrorKind::Unsupported
}

/// The consolidated copy of each node's main document, by path.
type Index = BTreeMap<String, Value>;

fn read_consolidated(store: &dyn Store, root: Option<&Node>) -> Result<Option<Index>> {
    if let Some(root) = root.filter(|root| root.format == ZarrFormat::V3) {
        let members = root.document["consolidated_metadata"]["metadata"].as_object();
        return Ok(members.map(|members| members.clone().into_iter().collect()));
    }
    let Some(mut document) = read_object(store, ".zmetadata")? else { return Ok(None) };
    let Some(Value::Object(files)) = document.shift_remove("metadata") else {
        bail!(InvalidMetadata, ".zmetadata has no \"metadata\" object")
    };
    let nodes = files.into_iter().filter(|(key, _)| [".zarray", ".zgroup"].contains(&split(key).1));
    Ok(Some(nodes.map(|(key, document)| (split(&key).0.to_owned(), document)).collect()))
}

struct Finder<'a> {
    store: &'a dyn Store,
    meter: &'a Meter,
    /// Stands in for a listing where the store has none.
    index: Option<&'a Index>,
}

impl Finder<'_> {
    /// What is at or below a path that the caller named.
    fn named(&self, given: &str) -> Contents {
        let path = tidy(given);
        if path.split(std::path::is_separator).any(|name| name == "..") {
            return Contents::failed(&path, error!(InvalidArgument, "an array's path cannot leave its store"));
        }
        let mut above = Contents::default();
        for (end, _) in path.match_indices('/') {
            match Node::read(self.store, &path[..end]) {
                Err(error) if is_not_understood(&error) => return Contents::failed(&path, error),
                group => above.groups.extend(group.ok().flatten().filter(|node| !node.is_array)),
            }
        }
        let node = Node::read(self.store, &path);
        let is_nothing = matches!(node, Ok(None));
        let found = self.visit(&path, node, 0);
        let is_there = || {
            self.store
                .folder(split(&path).0)
                .is_ok_and(|folder| folder.folders.iter().any(|name| name == split(&path).1))
        };
        if is_nothing && found.arrays.is_empty() && (found.errors.is_empty() || !is_there()) {
            return Contents::failed(&path, error!(NotFound, "there is no such array or group in the store"));
        }
        found.joined(above)
    }

    fn visit(&self, path: &str, node: Result<Option<Node>>, depth: u64) -> Contents {
        let mut found = Contents::default();
        match node {
            Err(error) => return Contents::failed(path, error),
            Ok(Some(node)) if node.is_array => return Contents { arrays: vec![Arc::new(node)], ..found },
            Ok(group) => found.groups.extend(group),
        }
        let children = limits::FOLDER_NESTING.check(depth).and_then(|_| self.children(path, &mut found));
        let below = match children {
            Ok(children) => children
                .par_iter()
                .map(|child| self.visit(child, Node::read(self.store, child), depth + 1))
                .reduce(Contents::default, Contents::joined),
            Err(error) => Contents::failed(path, error),
        };
        found.joined(below)
    }

    fn children(&self, path: &str, found: &mut Contents) -> Result<Vec<String>> {
        if !self.store.access().lists {
            let Some(index) = self.index else {
                if found.groups.is_empty() {
                    return Ok(Vec::new());
                }
                let error = error!(Unsupported, "this store cannot be listed and has no consolidated metadata");
                return Err(error.suggest("arrays", Some("..."), "names its arrays, and so can the end of the URL"));
            };
            let prefix = folder_prefix(path);
            let below = index.range(prefix.clone()..).map_while(|(member, _)| member.strip_prefix(&prefix));
            let names = below.filter_map(|member| member.split('/').next());
            return Ok(itertools::Itertools::unique(names.filter(|name| !["", ".", ".."].contains(name)))
                .map(|name| join(path, name))
                .collect());
        }
        let folder = self.store.folder(path)?;
        if folder.files.iter().any(|name| name == ".zmetadata")
            || found.groups.iter().any(|group| group.document["consolidated_metadata"].is_object())
        {
            found.consolidated.push(path.to_owned());
        }
        let looks_like_a_chunk = |name: &String| name.split('.').all(|part| part.parse::<u64>().is_ok());
        if found.groups.is_empty() && folder.files.iter().any(looks_like_a_chunk) {
            let array = path.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '/');
            self.meter.warn(format!("the files below {array:?} look like chunks, but no Zarr metadata describes them"));
        }
        let others = folder.files.iter().filter(|name| !METADATA_FILES.contains(&name.as_str()) && !is_own_file(name));
        found.other_files.extend(others.map(|name| join(path, name)));
        Ok(folder.folders.iter().filter(|name| !is_own_file(name)).map(|name| join(path, name)).collect())
    }
}

/// Writes `nodes`, children before their parents, with consolidated metadata in the groups at `consolidated`.
pub(crate) fn write_hierarchy(mut nodes: Vec<Node>, consolidated: &[String], store: &dyn Writable) -> Result<()> {
    nodes.sort_by(|a, b| a.path.cmp(&b.path));
    for document in nodes.iter_mut().filter_map(|node| node.document.as_object_mut()) {
        document.shift_remove("consolidated_metadata");
    }
    nodes.par_iter().filter(|node| node.is_array).try_for_each(|array| array.write(store))?;
    let consolidated: HashSet<&String> = consolidated.iter().collect();
    for group in nodes.iter().rev().filter(|node| !node.is_array) {
        if consolidated.contains(&group.path) {
            write_consolidated(group, files_within(group, &nodes), store)?;
        } else {
            group.write(store)?;
        }
    }
    Ok(())
}

/// The metadata files of a group and of all below it, by their keys within the group. `nodes` are sorted by path.
fn files_within(group: &Node, nodes: &[Node]) -> Map<String, Value> {
    let prefix = folder_prefix(&group.path);
    let first_below = nodes.partition_point(|node| node.path <= prefix);
    let below = nodes[first_below..].iter().take_while(|node| node.path.starts_with(&prefix));
    let mut files = Map::new();
    for member in [group].into_iter().chain(below).filter(|node| node.format == group.format) {
        for (key, document) in member.files() {
            if let Some(key) = key.strip_prefix(&prefix) {
                files.insert(key.to_owned(), document);
            }
        }
    }
    files
}

fn write_consolidated(group: &Node, files: Map<String, Value>, store: &dyn Writable) -> Result<()> {
    if group.format == ZarrFormat::V2 {
        group.write(store)?;
        let document = json!({"metadata": files, "zarr_consolidated_format": 1});
        return store.put(&join(&group.path, ".zmetadata"), &json::to_bytes(&document));
    }
    let by_path = files.into_iter().map(|(key, document)| (split(&key).0.to_owned(), document));
    let members: Map<_, _> = by_path.filter(|(path, _)| !path.is_empty()).collect();
    let mut group = group.clone();
    group.document["consolidated_metadata"] = json!({"kind": "inline", "must_understand": false, "metadata": members});
    group.write(store)
}

fn folder_prefix(path: &str) -> String {
    if path.is_empty() { String::new() } else { format!("{path}/") }
}
