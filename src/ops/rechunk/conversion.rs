//! The output of a rechunk or a concat: settled array by array, checked, and only then written.

use std::sync::Arc;

use itertools::Itertools;
use parking_lot::Mutex;

use super::verbatim::{copy_array, copy_object};
use super::{NewFill, RechunkOptions, RechunkReport, attributes};
use crate::convention::{Variable, ome};
use crate::element::exact_bits;
use crate::engine::Skipped;
use crate::engine::job::Job;
use crate::engine::retile::{Layer, Retile, ZarrOutput};
use crate::engine::survey::side_by_side;
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::format::zarr::{Hierarchy, Node, Opaque, Target, ZarrArray, ZarrFormat, to_v3};
use crate::format::{Dataset, separate_phony_dimensions};
use crate::geometry::hull;
use crate::ops::{ArrayWritten, ChunkSpec, Plan, PlanOptions};
use crate::source::Source;
use crate::store::Location;

/// A coordinate in this many chunks of under a kibibyte makes every reader slow to open the store.
const MANY_CHUNKS: u64 = 32;

/// Where the cells of an output array come from. Those that keep their chunks say why.
pub(super) enum Content {
    Layers(Vec<Layer>),
    /// Likewise, for a coordinate that is to be one chunk.
    JoinedCoordinate(Vec<Layer>),
    Opaque(Opaque, String),
    Verbatim(String),
}

/// An array to write in new chunks. Until there is an output, `target` stands on the source's store.
struct Rewrite {
    layers: Vec<Layer>,
    target: ZarrArray,
    plan: Plan,
}

pub(super) struct Conversion<'a> {
    job: &'a Job<'a>,
    /// The source, or the first of several.
    dataset: &'a Dataset,
    options: &'a RechunkOptions,
    /// Its metadata, from which the output's is made.
    pub template: Hierarchy,
    rewrites: Vec<Rewrite>,
    /// How many of those the request for chunks applies to.
    touched: usize,
    copies: Vec<(Node, Option<Opaque>, String)>,
    undecodable: Option<Error>,
}

impl<'a> Conversion<'a> {
    pub fn new(job: &'a Job<'a>, dataset: &'a Dataset, options: &'a RechunkOptions) -> Result<Self> {
        let mut template = dataset.format.as_zarr()?;
        template.errors.first().cloned().map_or(Ok(()), Err)?;
        template.complete_groups()?;
        attributes::after_choice(job, &mut template.contents.groups, &dataset.arrays, &options.arrays);
        options.plan.require_match(&dataset.arrays)?;
        Ok(Self {
            job,
            dataset,
            options,
            template,
            rewrites: Vec::new(),
            touched: 0,
            copies: Vec::new(),
            undecodable: None,
        })
    }

    pub fn node(&self, variable: &Variable) -> Result<Node> {
        self.template
            .node(&variable.path)?
            .map(Arc::unwrap_or_clone)
            .ok_or_else(|| error!(NotFound, "there is no such array"))
    }

    /// The array if its cells are to be decoded and written again, or else why not.
    pub fn source_to_rewrite(
        &mut self,
        variable: &Variable,
        is_reshaped: bool,
    ) -> Result<Result<Arc<dyn Source>, String>> {
        let (options, node) = (self.options, self.node(variable)?);
        let gets_marker = options.fill_value == Some(NewFill::Masked)
            && !variable.is_coordinate()
            && node.data_type().is_some_and(|kind| !variable.cf_markers(kind).is_empty());
        let is_recoded = options.compressor.is_some() || options.checksum || !self.dataset.format.is_zarr();
        let is_changed =
            is_reshaped || is_recoded || gets_marker || options.whole_coordinates && variable.is_coordinate();
        if let (Some(reason), false) = (options.plan.reason_to_leave(variable), is_changed) {
            return Ok(Err(reason.to_owned()));
        }
        if let Some(reason) = &variable.reason_to_skip {
            self.undecodable = Some(error!(Unsupported, "{reason}").at(node.key()).in_array(&node.path));
            return Ok(Err(reason.clone()));
        }
        match self.dataset.format.open(variable) {
            Err(error) if error.kind() == ErrorKind::Unsupported && self.dataset.format.is_zarr() && !is_reshaped => {
                self.job.meter.warn(format!("{error}, so the array is copied as it is"));
                Ok(Err(self.undecodable.insert(error).cause().to_owned()))
            }
            opened => opened.map(Ok),
        }
    }

    /// `node` is the source's, with the attributes that the output is to have.
    pub fn add(&mut self, mut node: Node, content: Content) -> Result<()> {
        match content {
            Content::Layers(layers) => self.add_rewrite(node, layers, self.options.whole_coordinates)?,
            Content::JoinedCoordinate(layers) => self.add_rewrite(node, layers, true)?,
            Content::Opaque(cells, reason) => {
                if cells.describe_in(&mut node)? {
                    self.job
                        .meter
                        .warn(format!("/{} keeps its chunks but not its shards, since it is not numeric", node.path));
                }
                self.copies.push((node, Some(cells), reason));
            }
            Content::Verbatim(reason) => self.copies.push((node, None, reason)),
        }
        Ok(())
    }

    fn add_rewrite(&mut self, node: Node, mut layers: Vec<Layer>, whole_coordinates: bool) -> Result<()> {
        let (options, source) = (self.options, self.template.open(Arc::new(node))?);
        let reach = layers.iter().map(|layer| Some(layer.window())).fold(None, hull);
        let shape = reach.iter().flat_map(|reach| reach.ranges()).map(|range| range.end).collect_vec();
        let is_left = options.plan.reason_to_leave(&source.variable).is_some();
        let plan = match (is_left, whole_coordinates && source.variable.is_coordinate()) {
            (true, true) => &PlanOptions::default().chunks(ChunkSpec::shape([ChunkSpec::WHOLE_AXIS])),
            (true, false) => &PlanOptions::default().chunks(ChunkSpec::keep()).shards(ChunkSpec::keep_shards()),
            (false, _) => &options.plan,
        };
        let plan = Plan::like(&source, &shape, plan)?;
        if source.is_sharded && !is_left && options.plan.shards.is_none() {
            self.job.meter.warn("the source has shards and the output has none; --shards keep keeps them");
        }
        let format = self.format_for(&source.node)?;
        if options.fill_value.is_some() && format == ZarrFormat::V2 {
            let error =
                error!(InvalidArgument, "a new fill value needs Zarr v3, since in v2 the fill value is also the mask");
            return Err(error.suggest("zarr_format", Some("3"), "writes v3"));
        }
        let fill = match options.fill_value {
            Some(NewFill::Value(value)) if !is_left => {
                Some(source.masking().bits(value).map_or_else(|| exact_bits(value, source.data_type), Ok)?)
            }
            Some(NewFill::Masked) if !(is_left && source.variable.is_coordinate()) => source.own_marker(),
            _ => None,
        };
        let (chunks, shards) = (&plan.chunk_shape[..], plan.shard_shape.as_deref());
        let target = Target {
            shape: &shape,
            chunks,
            shards,
            format,
            fill,
            compressor: options.compressor,
            checksum: options.checksum,
        };
        let target = ZarrArray::open(&source.store, &target.node(&source)?)?;
        if self.dataset.format.is_zarr() && options.compressor.is_none() {
            layers.iter_mut().for_each(|layer| layer.is_encoded_alike = layer.array.chain.encodes_like(&target.chain));
        }
        self.touched += usize::from(!is_left);
        self.rewrites.push(Rewrite { layers, target, plan });
        Ok(())
    }

    fn format_for(&self, node: &Node) -> Result<ZarrFormat> {
        match self.options.zarr_format {
            Some(ZarrFormat::V2) if !self.dataset.format.is_zarr() => {
                bail!(InvalidArgument, "a netCDF or HDF5 file becomes Zarr v3, and cannot become v2")
            }
            Some(ZarrFormat::V2) if node.format == ZarrFormat::V3 => bail!(
                InvalidArgument,
                "v3 cannot become v2: there the fill value is also the mask, and shards and some codecs have no form"
            ),
            format => Ok(format.unwrap_or(node.format)),
        }
    }

    fn in_format(&self, node: &Node) -> Result<Node> {
        let convert = || {
            if self.format_for(node)? == node.format {
                return Ok(node.clone());
            }
            let mut converted = to_v3(node)?;
            if !node.is_array && ome::is_ome_group(&node.name, &node.attributes) {
                ome::to_v05(&mut converted.attributes)?;
            }
            self.name_axes(&mut converted);
            Result::<_>::Ok(converted)
        };
        convert().map_err(|error| error.in_array(&node.path))
    }

    /// OME-Zarr 0.5 wants each level to name its axes itself.
    fn name_axes(&self, node: &mut Node) {
        if node.is_array
            && node.format == ZarrFormat::V3
            && node.dimension_names().is_none()
            && let Some(names) = self.template.variable(node).dimension_names
        {
            node.document["dimension_names"] = names.into();
        }
    }

    fn require_sense(&self) -> Result<()> {
        let (plan, fill) = (&self.options.plan, self.options.fill_value);
        let asks_nothing = plan.keeps_chunks()
            && plan.shards.as_ref().is_none_or(|it| *it == ChunkSpec::keep_shards())
            && fill.is_none();
        let masks = fill == Some(NewFill::Masked) && !self.rewrites.is_empty();
        match (self.touched, fill) {
            (0, _) if !asks_nothing && !masks => Err(self.undecodable.clone().unwrap_or_else(|| {
                error!(
                    InvalidArgument,
                    "the request touches no array but coordinates and scalars, which keep their chunks"
                )
            })),
            (count @ 2.., Some(NewFill::Value(_))) => bail!(
                InvalidArgument,
                "a number as the fill value is for one array, and {count} are rechunked; use masked, or name one array as the store"
            ),
            _ => Ok(()),
        }
    }

    fn warn(&self, nodes: &[Node]) {
        let name = |node: &Node| if node.path.is_empty() { node.name.clone() } else { node.path.clone() };
        let becomes_zero = |node: &&Node| {
            node.format == ZarrFormat::V2
                && node.data_type().is_some_and(|kind| kind.unset() == 0)
                && node.document["fill_value"].is_null()
        };
        let names = self.template.arrays.iter().map(Arc::as_ref).filter(becomes_zero).map(name).join(", ");
        let has_new_fill = matches!(self.options.fill_value, Some(NewFill::Value(_)));
        if self.options.zarr_format == Some(ZarrFormat::V3) && !names.is_empty() && !has_new_fill {
            self.job
                .meter
                .warn(format!("v3 has no null fill value, so it becomes 0 in {names}; every cell reads as before"));
        }
        for node in
            nodes.iter().filter(|node| node.is_array && !node.path.is_empty() && node.variable().is_coordinate())
        {
            if let Ok(array) = ZarrArray::open(&self.template.store, node)
                && array.chunks.len() >= MANY_CHUNKS
                && array.chunk_bytes() < 1 << 10
            {
                let count = array.chunks.len();
                self.job.meter.warn(format!(
                    "the coordinate {} stays in {count} tiny chunks; --whole-coordinates makes it one",
                    node.path
                ));
            }
        }
    }

    /// `require_unchanged` is asked once all has been read.
    pub fn write(
        self,
        output: &Location,
        inputs: &[&Location],
        require_unchanged: impl FnOnce() -> Result<()>,
    ) -> Result<RechunkReport> {
        self.require_sense()?;
        let Self { job, options, template, .. } = &self;
        let kept = template.groups.iter().chain(self.copies.iter().map(|(node, ..)| node));
        let mut nodes: Vec<Node> = kept.map(|node| self.in_format(node)).try_collect()?;
        for Rewrite { target, .. } in &self.rewrites {
            let node = nodes.push_mut(Node::clone(&target.node));
            if options.zarr_format.is_some() {
                self.name_axes(node);
            }
        }
        if !self.dataset.format.is_zarr() {
            separate_phony_dimensions(&mut nodes);
        }
        self.warn(&nodes);
        let retiles = self.rewrites.iter().map(|each| {
            (
                each,
                Retile::to_zarr(each.layers.clone(), &each.target, output, options.keep_empty, options.max_mem),
                Mutex::new(0),
            )
        });
        let mut retiles = retiles.collect_vec();
        // The hungriest first, so that the least budget in the message does for them all.
        for (rewrite, retile, _) in retiles.iter().sorted_by_key(|(_, retile, _)| u64::MAX - retile.least_memory()) {
            retile.check().map_err(|error| error.in_array(&rewrite.target.node.path))?;
        }

        let output = ZarrOutput::begin(job, output, inputs, options.overwrite)?;
        let workers = job.workers_for([self.dataset.access, output.store.access()], 0);
        // Small arrays share the threads and the budget. A coordinator waits for its workers instead.
        let part = if job.scanner.role.is_none() { options.max_mem / (workers * workers) as u64 } else { 0 };
        retiles
            .iter_mut()
            .filter(|(_, retile, _)| retile.is_small(part))
            .for_each(|(_, retile, _)| retile.max_mem = options.max_mem / workers as u64);
        let (small, large): (Vec<_>, Vec<_>) = retiles.iter().partition(|(_, retile, _)| retile.is_small(part));
        let write = |(rewrite, retile, stored): &&(&Rewrite, Retile<'_>, Mutex<u64>)| {
            output.write(job, retile, &rewrite.target.node, options.verify).map(|count| *stored.lock() = count)
        };
        job.on_workers(workers, || side_by_side(&small, write))?;
        large.iter().try_for_each(write)?;
        let copy = |(node, cells, _): &(Node, Option<Opaque>, String)| {
            let copied = match cells {
                Some(_) if job.is_worker() => Ok(()),
                Some(cells) => job.on_workers(workers, || cells.write(node, output.store.writable()?).map(drop)),
                None => copy_array(job, &*template.store, node, &output),
            };
            copied.map_err(|error| error.in_array(&node.path))
        };
        match job.scanner.role {
            None => job.on_workers(workers, || side_by_side(&self.copies, copy))?,
            Some(_) => self.copies.iter().try_for_each(copy)?,
        }
        if !job.is_worker() {
            template.other_files.iter().try_for_each(|key| copy_object(&*template.store, key, None, &*output.store))?;
        }
        require_unchanged()?;
        output.publish(job, nodes, &template.consolidated)?;
        let written = |(rewrite, _, stored): (&Rewrite, _, Mutex<u64>)| ArrayWritten {
            path: rewrite.target.node.path.clone(),
            plan: rewrite.plan.clone(),
            stored: stored.into_inner(),
        };
        let copied =
            self.copies.iter().map(|(node, _, reason)| Skipped { path: node.path.clone(), reason: reason.clone() });
        Ok(RechunkReport {
            arrays: retiles.into_iter().map(written).collect(),
            copied: copied.collect(),
            run: job.finish(),
        })
    }
}
