//! Writing the new steps of a cube in place: chunks first, then the lengths, then consolidated metadata.
//!
//! Planning checks everything and writes nothing. After that, each write leaves every old cell as it read before.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;
use parking_lot::Mutex;

use super::plan::retile_into;
use crate::codec::Scratch;
use crate::convention::Variable;
use crate::engine::executor::Share;
use crate::engine::job::{Job, side_by_side};
use crate::engine::retile::{Retile, Sink};
use crate::error::{Result, bail};
use crate::format::zarr::{ChunkWriter, Hierarchy, Node, TextWriter, ZarrArray, nczarr, refreshed_summary};
use crate::format::{Dataset, Format};
use crate::geometry::{ChunkGrid, Region};
use crate::json;
use crate::limits;
use crate::source::text::TextSource;
use crate::source::{Part, Source};
use crate::store::{Location, Store, join};
use crate::view::{Grown, Growth};

/// Whole objects of one array, to be written again.
enum Patch {
    Numbers { target: Arc<ZarrArray>, retile: Box<Retile> },
    Text { writer: Box<TextWriter>, text: Arc<dyn TextSource>, chunks: Vec<u64>, path: String },
}

/// A cube as it is before it grows.
pub(crate) struct StoredCube(Hierarchy);

impl StoredCube {
    pub fn of(cube: &Dataset) -> Result<Self> {
        let Some(hierarchy) = cube.format.zarr().filter(|_| cube.can_delete_objects()) else {
            bail!(InvalidArgument, "{} is a file, and only a Zarr store in a folder or a bucket can grow", cube.shown);
        };
        Ok(Self(hierarchy.clone()))
    }

    pub fn format(&self) -> &dyn Format {
        &self.0
    }
}

pub(crate) struct AppendPlan {
    store: Arc<dyn Store>,
    patches: Vec<Patch>,
    /// Every group and array, as it will be.
    nodes: Vec<Node>,
    /// Those that change, in the order in which they are written.
    changed: Vec<Node>,
}

impl AppendPlan {
    pub fn new(
        job: &Job<'_>,
        StoredCube(cube): &StoredCube,
        grown: &Grown,
        location: &Location,
        max_mem: u64,
    ) -> Result<Self> {
        let dataset = &grown.dataset;
        let old = cube.groups.iter().chain(cube.arrays.iter().map(|node| &**node)).collect_vec();
        let mut plan = Self { store: cube.store.clone(), patches: Vec::new(), nodes: Vec::new(), changed: Vec::new() };
        let groups = dataset.format.groups()?;
        for &node in &old {
            let mut node = node.clone();
            if let Some(group) = groups.iter().find(|group| group.path == node.path).filter(|_| !node.is_array) {
                node.attributes = group.attributes.clone();
            }
            if let Some((variable, growth)) = dataset.array(&node.path).zip(grown.growths.get(&node.path)) {
                node.attributes = variable.attributes.clone();
                let added = match variable.reason_to_skip {
                    Some(_) => plan.add_text(job, dataset, variable, growth, &mut node),
                    None => plan.add_numbers(dataset, variable, growth, &mut node, location, max_mem),
                };
                added.map_err(|error| error.in_array(&variable.path))?;
            }
            plan.nodes.push(node);
        }
        nczarr::correct(&mut plan.nodes);

        let changed = plan.nodes.iter().zip(old).filter(|(new, old)| new != old).map(|(new, _)| new.clone());
        // The coordinate gives the cube its length, so the new steps count only once that is written.
        let is_coordinate = |node: &Node| node.is_array && node.name == grown.dimension;
        plan.changed = changed.sorted_by_key(is_coordinate).collect();
        for node in plan.changed.iter().chain(&cube.groups) {
            for key in node.files().into_iter().map(|(key, _)| key).chain([join(&node.path, ".zmetadata")]) {
                plan.require_no_link(&key, false)?;
            }
        }
        Ok(plan)
    }

    fn add_numbers(
        &mut self,
        dataset: &Dataset,
        variable: &Variable,
        growth: &Growth,
        node: &mut Node,
        location: &Location,
        max_mem: u64,
    ) -> Result<()> {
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
            let mut retile = retile_into(within, target.description(), location)?;
            retile.reuses = Some(target.chain.clone());
            retile.max_mem = max_mem;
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
            bail!(Refused, "{key} is reached through a symbolic link, so writing it could change other data");
        }
        Ok(())
    }

    /// `grown` is the dataset that the plan was made from.
    pub fn execute(&self, job: &Job<'_>, grown: &Dataset) -> Result<()> {
        let store = self.store.writable()?;
        job.require_unchanged(grown)?;
        // Such a store refuses chunks beyond the shape, and shows nothing until its owner commits.
        if store.needs_metadata_first() {
            self.write_metadata()?;
        }
        for patch in &self.patches {
            self.write(job, patch)?;
        }
        if !store.needs_metadata_first() {
            job.require_unchanged(grown)?;
            job.proceed()?;
            self.write_metadata()?;
        }
        Ok(())
    }

    /// An object of nothing but the fill value is removed, since a killed run or a replaced step may have left one.
    fn write(&self, job: &Job<'_>, patch: &Patch) -> Result<()> {
        let in_the_cube = [self.store.access()];
        match patch {
            Patch::Numbers { target, retile } => {
                let workers = job.workers_for(retile.parts.iter().map(|part| part.array.access).chain(in_the_cube), 0);
                let written = Mutex::new(HashSet::new());
                let new_sink = |_| Noting { writer: ChunkWriter::new(target), target, written: &written };
                let outcome = retile.run(job, workers, Share::ALL, &std::env::temp_dir(), new_sink);
                outcome.map_err(|error| error.in_array(&target.variable.path))?;

                let written = written.into_inner();
                let objects = retile.only.iter().flat_map(|region| target.objects.touching(region).indices());
                let unwritten = objects.filter(|index| !written.contains(index)).collect_vec();
                job.on_workers(workers, || {
                    side_by_side(&unwritten, |index| self.store.remove_if_present(&target.key(index)))
                })?;
            }
            Patch::Text { writer, text, chunks, path } => {
                let write = |&chunk: &u64| {
                    job.proceed()?;
                    let is_written = writer.write(chunk, &**text, self.store.writable()?)?;
                    if is_written { Ok(()) } else { self.store.remove_if_present(&writer.key(chunk)) }
                };
                let workers = job.workers_for(in_the_cube, text.description().working_bytes());
                job.on_workers(workers, || side_by_side(chunks, write)).map_err(|error| error.in_array(path))?;
            }
        }
        Ok(())
    }

    fn write_metadata(&self) -> Result<()> {
        let store = self.store.writable()?;
        for node in &self.changed {
            node.write(store)?;
        }
        for group in self.nodes.iter().filter(|node| !node.is_array).rev() {
            if let Some((key, document)) = refreshed_summary(&*self.store, group, &self.nodes)? {
                store.put(&key, &json::to_bytes(&document))?;
            }
        }
        Ok(())
    }
}

/// The regions of the whole objects that hold a changed step.
fn regions_to_write(objects: &ChunkGrid, growth: &Growth) -> Vec<Region> {
    let axis = &objects.axes()[growth.axis];
    let widened =
        |steps: &Range<u64>| axis.range(axis.chunk_at(steps.start)).start..axis.range(axis.chunk_at(steps.end - 1)).end;
    let merged = growth.changed.iter().map(widened).coalesce(|first, second| match second.start <= first.end {
        true => Ok(first.start..second.end),
        false => Err((first, second)),
    });
    let region = |steps: Range<u64>| {
        let mut ranges = Region::whole(objects.shape()).ranges().to_vec();
        ranges[growth.axis] = steps;
        Region::new(ranges)
    };
    merged.map(region).filter(|region| !region.is_empty()).collect()
}

/// Writes chunks, and notes the indices of their objects.
struct Noting<'a> {
    writer: ChunkWriter<'a>,
    target: &'a ZarrArray,
    written: &'a Mutex<HashSet<Vec<u64>>>,
}

impl Sink for Noting<'_> {
    fn put(&mut self, chunk: u64, cells: &[u8], scratch: &mut Scratch) -> Result<()> {
        self.written.lock().insert(self.target.object_of(chunk));
        self.writer.put(chunk, cells, scratch)
    }

    fn put_unchanged(&mut self, chunk: u64, cells: &[u8], encoded: &[u8]) -> Result<()> {
        self.written.lock().insert(self.target.object_of(chunk));
        self.writer.put_unchanged(chunk, cells, encoded)
    }

    fn finish(&mut self) -> Result<()> {
        self.writer.finish()
    }
}
