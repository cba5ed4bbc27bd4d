//! Writing the new steps of a cube in place: chunks first, then the lengths, then consolidated metadata.
//!
//! Planning checks everything and writes nothing. After that, each write leaves every old cell as it read before.

mod cube;
mod execute;
mod guarded;
mod record;
mod session;

use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;

pub(crate) use self::cube::LockedCube;
pub(super) use self::record::forget_killed_runs;
use super::plan::retile_into;
use crate::convention::{Holds, Variable};
use crate::engine::job::{Job, side_by_side};
use crate::engine::retile::Retile;
use crate::error::{Error, Result, bail, error};
use crate::format::Dataset;
use crate::format::zarr::{Document, Node, TextWriter, ZarrArray, nczarr};
use crate::geometry::{ChunkGrid, Region, Runs};
use crate::limits;
use crate::source::text::TextSource;
use crate::source::{Part, Source};
use crate::store::{Store, is_within, join};
use crate::view::{Grown, Growth};

/// Whole objects of one array, to be written again.
enum Patch {
    Numbers { target: Arc<ZarrArray>, retile: Box<Retile> },
    Text { writer: Box<TextWriter>, text: Arc<dyn TextSource>, chunks: Vec<u64>, path: String },
}

pub(crate) struct AppendPlan<'a> {
    cube: &'a LockedCube,
    grown: &'a Grown,
    store: Arc<dyn Store>,
    max_mem: u64,
    patches: Vec<Patch>,
    /// The metadata that changes, in the order in which it is written.
    documents: Vec<Document>,
}

impl<'a> AppendPlan<'a> {
    pub fn new(job: &Job<'_>, cube: &'a LockedCube, grown: &'a Grown, max_mem: u64) -> Result<Self> {
        if grown.growths.values().any(|growth| growth.coordinate.is_none()) && is_a_name(&grown.dimension) {
            cube.require_no_coordinate_outside(&grown.dimension)?;
        }
        let dataset = &grown.dataset;
        let stored = &cube.hierarchy;
        let store = stored.store.clone();
        let mut plan = Self { cube, grown, store, max_mem, patches: Vec::new(), documents: Vec::new() };
        let old = stored.groups.iter().chain(stored.arrays.iter().map(|node| &**node)).collect_vec();
        let groups = dataset.format.groups()?;
        let mut nodes = Vec::new();
        for &node in &old {
            let mut node = node.clone();
            if !node.is_array
                && let Some(group) = groups.iter().find(|group| group.path == node.path)
            {
                node.attributes = group.attributes.clone();
            }
            if let Some((variable, growth)) = dataset.array(&node.path).zip(grown.growths.get(&node.path)) {
                node.attributes = variable.attributes.clone();
                let added = match variable.holds {
                    Holds::Other(_) => plan.add_text(job, dataset, variable, growth, &mut node),
                    Holds::Numbers => plan.add_numbers(dataset, variable, growth, &mut node),
                };
                added.map_err(|error| error.in_array(&variable.path))?;
            }
            nodes.push(node);
        }
        nczarr::correct(&mut nodes);
        plan.documents = job.on_workers_for(plan.store.access(), || plan.changed_documents(&old, &nodes))?;
        for document in &plan.documents {
            if document.store.writable()?.is_behind_a_link(&document.key)? {
                return Err(linked(&document.key));
            }
        }
        Ok(plan)
    }

    /// Those of the arrays, then of the groups from the innermost out, and then of the groups around the cube.
    fn changed_documents(&self, old: &[&Node], nodes: &[Node]) -> Result<Vec<Document>> {
        // A coordinate gives its arrays their length, so their new steps count only once that is written.
        let is_coordinate = |node: &Node| {
            self.grown.growths.get(&node.path).is_some_and(|growth| growth.coordinate.as_ref() == Some(&node.path))
        };
        let (arrays, groups): (Vec<_>, Vec<_>) = nodes.iter().zip(old).partition(|(node, _)| node.is_array);
        let arrays = arrays.into_iter().sorted_by_key(|(node, _)| is_coordinate(node));
        let in_order = arrays.chain(groups.into_iter().rev()).collect_vec();
        let of_nodes = side_by_side(&in_order, |&(node, &before)| self.documents_of(node, node != before, nodes))?;

        let mut documents = of_nodes.into_iter().flatten().collect_vec();
        for group in self.cube.groups_around() {
            for mut summary in Document::summaries(&group.store, "")? {
                for node in nodes {
                    summary.refresh(&join(&group.path, &node.path), node);
                }
                documents.push(summary);
            }
        }
        documents.retain(Document::is_changed);
        Ok(documents)
    }

    /// A node's own files, and for a group its consolidated metadata, which in v3 is in the same file.
    fn documents_of(&self, node: &Node, is_changed: bool, all: &[Node]) -> Result<Vec<Document>> {
        let mut documents = if node.is_array { Vec::new() } else { Document::summaries(&self.store, &node.path)? };
        if is_changed {
            for (key, value) in node.files().into_iter().rev() {
                documents.retain(|summary| summary.key != key);
                let mut document = Document::read(&self.store, key)?;
                document.value = value;
                documents.insert(0, document);
            }
        }
        for member in all.iter().filter(|member| !node.is_array && is_within(&member.path, &node.path)) {
            for document in &mut documents {
                document.refresh(member.path[node.path.len()..].trim_start_matches('/'), member);
            }
        }
        Ok(documents)
    }

    fn add_numbers(&mut self, dataset: &Dataset, variable: &Variable, growth: &Growth, node: &mut Node) -> Result<()> {
        node.document["shape"] = variable.shape.clone().into();
        let target = Arc::new(ZarrArray::open(&self.store, node)?);
        let parts = dataset.format.parts(variable)?;
        for region in regions_to_write(&target.objects, growth) {
            let is_regular = target.objects.axes().iter().all(|axis| axis.edges().all_equal());
            if target.shards_may_grow() || !is_regular {
                bail!(Unsupported, "uneven chunks, nested shards and shards compressed as a whole cannot be written");
            }
            let objects = target.objects.touching(&region);
            limits::WRITTEN_CHUNKS.check(objects.cells())?;
            for index in objects.indices() {
                let has_old_steps = target.objects.region(&index).ranges()[growth.axis].start < growth.old_length;
                self.require_no_link(&target.key(&index), has_old_steps && !variable.is_coordinate())?;
            }
            let in_place = |part: Part| Part { offset: part.window().shifted(&region.start()).start(), ..part };
            let within = parts.iter().filter_map(|part| part.within(&region)).map(in_place).collect();
            let mut retile = retile_into(within, target.description(), &self.cube.location)?;
            retile.reuses = Some(target.chain.clone());
            retile.max_mem = self.max_mem;
            retile.only = Some(region);
            retile.check()?;
            self.patches.push(Patch::Numbers { target: target.clone(), retile: Box::new(retile) });
        }
        Ok(())
    }

    fn add_text(
        &mut self,
        job: &Job<'_>,
        dataset: &Dataset,
        variable: &Variable,
        growth: &Growth,
        node: &mut Node,
    ) -> Result<()> {
        let text = dataset.format.text(variable)?;
        job.require_room(text.description().working_bytes())?;
        node.document["shape"] = variable.shape.clone().into();
        let mut fitted = node.clone();
        if fitted.fit_to_text(text.description())? {
            bail!(Unsupported, "text in shards cannot be written");
        }
        if fitted != *node {
            bail!(Refused, "an input's text is longer than the cube's type holds");
        }
        let writer = Box::new(TextWriter::new(node)?);
        let grid = writer.chunks();
        let mut chunks = Vec::new();
        for region in regions_to_write(grid, growth) {
            chunks.extend(grid.touching(&region).indices().map(|index| grid.number(&index)));
        }
        for &chunk in &chunks {
            let has_old_steps = grid.region_of(chunk).ranges()[growth.axis].start < growth.old_length;
            self.require_no_link(&writer.key(chunk), has_old_steps)?;
        }
        self.patches.push(Patch::Text { writer, text, chunks, path: variable.path.clone() });
        Ok(())
    }

    /// Links that point at an object are only sought where it holds old steps, since that goes through the whole cube.
    fn require_no_link(&self, key: &str, has_old_steps: bool) -> Result<()> {
        let store = self.store.writable()?;
        let is_there = has_old_steps && self.store.stamp(key).is_some();
        if store.is_behind_a_link(key)? || is_there && store.is_linked(key)? {
            return Err(linked(key));
        }
        Ok(())
    }
}

/// Whether an array can be called so.
fn is_a_name(dimension: &str) -> bool {
    !dimension.starts_with('.') && !dimension.contains(['/', '\\'])
}

fn linked(key: &str) -> Error {
    error!(Refused, "{key} is reached through a symbolic link, so writing it could change other data")
}

/// The regions of the whole objects that hold a changed step.
fn regions_to_write(objects: &ChunkGrid, growth: &Growth) -> Vec<Region> {
    let axis = &objects.axes()[growth.axis];
    let widened =
        |steps: Range<u64>| axis.range(axis.chunk_at(steps.start)).start..axis.range(axis.chunk_at(steps.end - 1)).end;
    let merged: Runs = growth.changed.iter().map(widened).collect();
    let regions = merged.iter().map(|steps| Region::whole(objects.shape()).with_range(growth.axis, steps));
    regions.filter(|region| !region.is_empty()).collect()
}
