//! Zarr's side of the two traits that operations read through.

use std::sync::Arc;
use std::time::SystemTime;

use rayon::prelude::*;

use super::array::every_index;
use super::text::ZarrText;
use super::{Hierarchy, Node, Objects, ZarrArray};
use crate::convention::{FillRole, Group, Variable, ome};
use crate::error::{Error, Result, error};
use crate::format::{Container, Dataset, Format};
use crate::geometry::Region;
use crate::source::text::TextSource;
use crate::source::{Description, Listed, OpenObject, Source, StoredChunk};
use crate::store::{Location, Opener, Span, Stamp, Walk, groups_above, join};

const FEW_OBJECTS: u64 = 16;

impl Source for ZarrArray {
    fn description(&self) -> &Description {
        self
    }

    fn list(&self, within: &Region, visit: &(dyn Fn(Listed) -> Result<()> + Sync)) -> Result<()> {
        if !self.access.lists {
            return every_index(within, &|index| visit(Listed::new(index, None)));
        }
        // Nothing is absent if every key is there, and a few keys are found faster than their folders are listed.
        if within.cells() <= FEW_OBJECTS
            && within.indices().all(|index| self.stamp(&index).is_some())
            && !within.is_empty()
        {
            let indices: Vec<_> = within.indices().collect();
            return indices.into_par_iter().try_for_each(|index| visit(Listed::new(index, None)));
        }
        let folders =
            if self.store.narrows_listings() { self.keys.folders(within, &self.objects) } else { vec![String::new()] };
        folders.par_iter().try_for_each(|folder| {
            let visit = |name: &str, stamp| {
                let name = join(folder, name);
                match self.keys.index(&name, &self.objects).map_err(|error| error.at(join(&self.node.path, &name)))? {
                    Some(index) if within.holds(&index) => visit(Listed::new(index, stamp)),
                    _ => Ok(()),
                }
            };
            let enters = |name: &str| self.keys.may_hold_chunks(&join(folder, name), within);
            self.store.walk(&join(&self.node.path, folder), &Walk { enters: &enters, visit: &visit })
        })
    }

    fn open(&self, Listed { index, stamp, will_be_read }: &Listed) -> Result<Option<OpenObject>> {
        let key = self.key(index);
        let open = || {
            let object = if *will_be_read && stamp.is_none() && !self.is_sharded {
                // Cells that do not compress are stored with a little more.
                self.store.open_to_read(&key, self.chunk_bytes() + 1024)?
            } else {
                self.store.open(&key, stamp.clone())?
            };
            let Some(object) = object else { return Ok(None) };
            let stamp = object.stamp().clone();
            let mut chunks = Vec::new();
            self.walk_shard(index, Span::whole(object), &mut |number, span| {
                chunks.push(StoredChunk { number, span, own_chain: None });
                None
            })?;
            Result::<_>::Ok(Some(OpenObject { stamp, chunks }))
        };
        open().map_err(|error| error.at(&key))
    }

    fn key(&self, object: &[u64]) -> String {
        join(&self.node.path, &self.keys.key(object))
    }

    fn stamp(&self, object: &[u64]) -> Option<Stamp> {
        self.store.stamp(&self.key(object))
    }

    fn has_checksum(&self) -> bool {
        self.chain.has_checksum() || self.shardings.iter().any(|sharding| sharding.around.has_checksum())
    }

    fn described_at(&self) -> Option<SystemTime> {
        self.node.stamp.as_ref()?.written()
    }

    fn require_same_encoding(&self, _: &[Region]) -> Result<()> {
        // Each read of a remote file has checked its version already.
        if self.access.is_local {
            self.store.require_unchanged()?;
        }
        self.node.require_same_encoding(&*self.store)
    }
}

impl Hierarchy {
    pub(in crate::format) fn into_dataset(self, container: Container) -> Dataset {
        let arrays = self.arrays.par_iter().map(|node| self.variable(node)).collect();
        let errors = self.errors.clone();
        let access = self.store.access();
        let mut dataset = Dataset::new(Box::new(self), arrays, access, container);
        dataset.errors = errors;
        dataset
    }

    /// For a store that is one array, finds out whether an image around it lists it, if that changes what is missing.
    pub(in crate::format) fn look_around(&mut self, location: &Location, opener: &Opener) -> Result<()> {
        let [array] = &self.contents.arrays[..] else { return Ok(()) };
        if !array.path.is_empty() || !array.masks_zeros_by_its_names() {
            return Ok(());
        }
        let rank = array.variable().shape.len();
        for folder in location.enclosing(opener)?.iter().filter(|folder| !folder.path.is_empty()) {
            let group = Node::read(&*folder.store, "")?;
            if group.is_some_and(|group| ome::axes_of(&group.attributes, &folder.path, rank).is_some()) {
                self.contents.is_image_level = true;
            }
        }
        Ok(())
    }

    /// As an OME image above it has it: with the names of its axes, and with zeros that are not missing.
    pub fn variable(&self, node: &Node) -> Variable {
        let mut variable = node.variable();
        let axes = |group: &str| {
            let position = self.groups.binary_search_by(|known| known.path.as_str().cmp(group)).ok()?;
            let relative = node.path[group.len()..].trim_start_matches('/');
            ome::axes_of(&self.groups[position].attributes, relative, variable.shape.len())
        };
        let image_axes = || groups_above(&node.path).find_map(axes);
        if variable.dimension_names.is_none() {
            variable.dimension_names = image_axes().map(|names| names.into_iter().map(Some).collect());
        } else if node.masks_zeros_by_its_names() && (self.is_image_level || image_axes().is_some()) {
            variable.fill_role = FillRole::UndeclaredMask;
        }
        variable
    }

    pub fn node(&self, path: &str) -> Result<Option<Arc<Node>>> {
        match self.arrays.binary_search_by(|node| node.path.as_str().cmp(path)) {
            Ok(position) => Ok(Some(self.arrays[position].clone())),
            Err(_) => Ok(Node::read(&*self.store, path)?.filter(|node| node.is_array).map(Arc::new)),
        }
    }

    pub fn array_node(&self, path: &str) -> Result<Arc<Node>> {
        self.node(path)?.ok_or_else(|| error!(NotFound, "there is no such array").in_array(path))
    }

    pub fn array(&self, path: &str) -> Result<ZarrArray> {
        let node = self.array_node(path)?;
        ZarrArray::open_as(&self.store, self.variable(&node), node)
    }
}

impl Format for Hierarchy {
    fn groups(&self) -> Result<Vec<Group>> {
        self.all_groups()
    }

    fn look_up(&self, path: &str) -> Result<Option<Variable>> {
        Ok(self.node(path)?.map(|node| self.variable(&node)))
    }

    fn open(&self, variable: &Variable) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(self.array(&variable.path)?))
    }

    fn text(&self, variable: &Variable) -> Result<Arc<dyn TextSource>> {
        Ok(Arc::new(ZarrText::open(&self.store, &*self.array_node(&variable.path)?)?))
    }

    fn objects(&self, variable: &Variable) -> Result<Option<Objects>> {
        Ok(Some(Objects { store: self.store.clone(), node: self.array_node(&variable.path)? }))
    }

    fn zarr(&self) -> Option<&Hierarchy> {
        Some(self)
    }

    fn audit(&self, proceed: &(dyn Fn() -> Result<()> + Sync)) -> Result<Vec<Error>> {
        self.store.audit(proceed)
    }

    fn require_unchanged(&self) -> Result<()> {
        self.store.require_unchanged()?;
        let nodes = self
            .arrays
            .par_iter()
            .map(|node| &**node)
            .chain(self.groups.par_iter().filter(|group| group.stamp.is_some()));
        nodes.try_for_each(|node| node.require_unchanged(&*self.store))
    }
}
