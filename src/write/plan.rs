//! What will be written, from where, and in how much memory. Making it touches no output.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;

use itertools::Itertools;

use super::metadata::Metadata;
use super::{ArrayWritten, ChunkSpec, NewFill, Plan, PlanOptions, RechunkOptions};
use crate::convention::{Holds, Variable, not_numeric};
use crate::element::{Bits, exact_bits};
use crate::engine::Selection;
use crate::engine::Skipped;
use crate::engine::job::Job;
use crate::engine::reduce::Reduction;
use crate::engine::retile::Retile;
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::format::zarr::{ArrayMetadata, Node};
use crate::format::{Dataset, Objects};
use crate::geometry::Placement;
use crate::limits;
use crate::source::text::TextSource;
use crate::source::{Description, Part};
use crate::store::{Location, Store};
use crate::view::{Computed, JoinOptions};

/// More chunks than this, of fewer bytes than that, are no layout to take over from a file.
const MANY_CHUNKS: u64 = 100;
const TINY_CHUNK_BYTES: u64 = 4 << 10;

/// An array of numbers to write in new chunks.
pub(crate) struct Rewrite {
    pub(super) node: Arc<Node>,
    pub(super) plan: Plan,
    pub retile: Retile,
}

/// An array that keeps its chunks and codecs.
pub(super) struct Copied {
    pub node: Node,
    pub content: Content,
    reason: String,
}

pub(super) enum Content {
    Objects(Objects),
    Text(Arc<dyn TextSource>),
}

/// Keys outside any array that are not Zarr's, such as OME-XML.
pub(super) struct OtherFiles {
    pub store: Arc<dyn Store>,
    pub keys: Vec<String>,
}

#[derive(Default)]
pub(crate) struct WritePlan {
    pub rewrites: Vec<Rewrite>,
    /// They work out the cells of some of those.
    pub(super) reductions: Vec<Reduction>,
    pub(super) kept: Vec<Copied>,
    pub(super) other_files: Option<OtherFiles>,
    /// The metadata of every group and array.
    pub(super) nodes: Vec<Node>,
    /// The paths of the groups that get consolidated metadata.
    pub(super) consolidated: Vec<String>,
    pub(super) loses_shards: bool,
    /// Whether copied objects get v3's default keys in place of their own.
    pub(super) renames_objects: bool,
    pub(super) verifies: bool,
    pub(super) overwrites: bool,
    /// `None` unless it can be resumed.
    pub(super) resumable_as: Option<CellOptions>,
}

/// The options that decide an output's cells. Its metadata shows all others.
#[derive(Hash)]
pub(super) struct CellOptions {
    selection: Selection,
    join: JoinOptions,
    joined_along: Option<String>,
    keeps_empty: bool,
    computed_as: String,
}

impl WritePlan {
    /// Fails if the request does not fit the dataset, or the work does not fit the memory.
    pub fn new(job: &Job<'_>, dataset: &Dataset, output: &Location, options: &RechunkOptions) -> Result<Self> {
        Self::computing(job, dataset, Computed::default(), output, options)
    }

    /// The same for a dataset with arrays that reductions fill.
    pub fn computing(
        job: &Job<'_>,
        dataset: &Dataset,
        computed: Computed,
        output: &Location,
        options: &RechunkOptions,
    ) -> Result<Self> {
        dataset.require_readable()?;
        options.plan.require_match(&dataset.arrays)?;
        let mut planner = Planner {
            job,
            dataset,
            output,
            options,
            metadata: Metadata::new(dataset, output, options, &job.meter)?,
            plan: Self {
                verifies: options.verify,
                overwrites: options.overwrite,
                resumable_as: options.resume.then(|| CellOptions {
                    selection: options.selection.clone(),
                    join: options.join.clone(),
                    joined_along: dataset.joined_along.clone(),
                    keeps_empty: options.keep_empty,
                    computed_as: computed.request,
                }),
                reductions: computed.reductions,
                renames_objects: output.needs_standard_keys(),
                ..Self::default()
            },
            read_anyway: computed.read_anyway,
            touched: 0,
            undecodable: None,
        };
        for variable in &dataset.arrays {
            planner.add(variable).map_err(|error| error.in_array(&variable.path))?;
        }
        planner.require_sense()?;
        planner.finish()
    }

    /// The arrays of numbers, before any chunk is stored.
    pub fn unwritten(&self) -> Vec<ArrayWritten> {
        let unwritten = |it: &Rewrite| ArrayWritten { path: it.node.path.clone(), plan: it.plan.clone(), stored: 0 };
        self.rewrites.iter().map(unwritten).collect()
    }

    pub fn copied(&self) -> Vec<Skipped> {
        self.kept.iter().map(|kept| Skipped { path: kept.node.path.clone(), reason: kept.reason.clone() }).collect()
    }
}

/// Into the chunks and shards of an array at `output`.
pub(super) fn retile_into(parts: Vec<Part>, target: &Description, output: &Location) -> Result<Retile> {
    let chunk_shape = target.chunks.longest_edges();
    let object_bytes = target.chunk_bytes().saturating_mul(target.slots().max(1));
    let mut retile = Retile::new(parts, &target.chunks, Placement::plain(target.chain.layout(&chunk_shape)))?;
    retile.objects = target.objects.clone();
    retile.pad = target.absent_value();
    retile.fill = target.fill;
    retile.unwritten = target.absent_value();
    retile.sink_bytes = target.chain.working_bytes(&chunk_shape) + 72 * target.slots();
    retile.sink_overhead = target.chain.encoder_bytes(&chunk_shape) + output.unsent_bytes(object_bytes);
    Ok(retile)
}

struct Planner<'a> {
    job: &'a Job<'a>,
    dataset: &'a Dataset,
    output: &'a Location,
    options: &'a RechunkOptions,
    metadata: Metadata<'a>,
    plan: WritePlan,
    read_anyway: HashSet<String>,
    /// How many arrays of numbers the request for chunks applies to.
    touched: usize,
    /// Why it could not be applied to some array.
    undecodable: Option<Error>,
}

impl Planner<'_> {
    fn add(&mut self, variable: &Variable) -> Result<()> {
        let Some(objects) = self.dataset.format.objects(variable)? else {
            return match &variable.holds {
                Holds::Other(name) => self.add_text(variable, &not_numeric(name)),
                Holds::Numbers => self.add_numbers(variable, self.dataset.format.parts(variable)?),
            };
        };
        if let Some(reason) = self.options.plan.reason_to_leave(variable)
            && !self.is_recoded(variable, &objects)
        {
            return self.add_copy(variable, objects, reason);
        }
        if self.read_anyway.contains(&variable.path) {
            return self.add_copy(variable, objects, "it is the finest level");
        }
        match self.dataset.format.parts(variable) {
            Ok(parts) => self.add_numbers(variable, parts),
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                if variable.is_numeric() {
                    self.job.meter.warn(format!("{error}, so the array is copied as it is"));
                }
                self.add_copy(variable, objects, error.cause())?;
                self.undecodable = Some(error);
                Ok(())
            }
            Err(error) => Err(error),
        }
    }

    /// Whether an option other than the request for chunks changes an array.
    fn is_recoded(&self, variable: &Variable, objects: &Objects) -> bool {
        let options = self.options;
        let has_marker = objects.data_type().is_some_and(|data_type| !variable.cf_markers(data_type).is_empty());
        let gets_marker = options.fill_value == Some(NewFill::Masked) && has_marker && !variable.is_coordinate();
        let becomes_whole = options.whole_coordinates && variable.is_coordinate();
        options.compressor.is_some() || options.checksum || gets_marker || becomes_whole
    }

    fn add_copy(&mut self, variable: &Variable, objects: Objects, reason: &str) -> Result<()> {
        let node = self.metadata.copy(variable)?;
        self.plan.kept.push(Copied { node, content: Content::Objects(objects), reason: reason.to_owned() });
        Ok(())
    }

    fn add_text(&mut self, variable: &Variable, reason: &str) -> Result<()> {
        let text = self.dataset.format.text(variable)?;
        limits::TEXT_CELLS.check_product(variable.shape.iter().copied())?;
        self.job.require_room(text.description().working_bytes())?;
        let node = self.metadata.text(variable, text.description())?;
        self.undecodable = Some(error!(Unsupported, "{reason}").in_array(&variable.path));
        self.plan.kept.push(Copied { node, content: Content::Text(text), reason: reason.to_owned() });
        Ok(())
    }

    fn add_numbers(&mut self, variable: &Variable, parts: Vec<Part>) -> Result<()> {
        let template = self.metadata.template(self.job, variable, &parts)?;
        let is_touched = self.options.plan.reason_to_leave(variable).is_none();
        let plan = self.chunks_for(variable, &template, is_touched)?;
        self.metadata.require_room_for_fill(&template)?;
        let fill = self.new_fill(&template, is_touched)?;
        let target = self.metadata.target(&template, variable, &plan, fill, &parts)?;
        self.touched += usize::from(is_touched);
        self.plan.loses_shards |= template.is_sharded && is_touched && self.options.plan.shards.is_none();
        let retile = self.retile(parts, &target)?;
        self.plan.rewrites.push(Rewrite { node: target.node.clone(), plan, retile });
        Ok(())
    }

    fn chunks_for(&self, variable: &Variable, template: &Description, is_touched: bool) -> Result<Plan> {
        let asked = &self.options.plan;
        let is_joined = self.dataset.joined_along.as_ref().is_some_and(|along| !variable.axes_of(along).is_empty());
        let request = if is_touched {
            asked.clone()
        } else if variable.is_coordinate() && (self.options.whole_coordinates || is_joined) {
            PlanOptions::default().chunks(ChunkSpec::shape([ChunkSpec::WHOLE_AXIS]))
        } else {
            PlanOptions::default().chunks(ChunkSpec::keep()).shards(ChunkSpec::keep_shards())
        };
        let plan = Plan::like(variable, template, &request)?;

        // In a file many tiny chunks cost little, but in Zarr each would be a file.
        let is_default = request.chunks == ChunkSpec::keep() && asked.chunks != ChunkSpec::keep_shards();
        let is_tiny = plan.chunks > MANY_CHUNKS && plan.chunk_bytes < TINY_CHUNK_BYTES;
        if is_default && is_tiny && !self.dataset.can_copy_objects() {
            return Plan::like(variable, template, &request.chunks(ChunkSpec::default()));
        }
        Ok(plan)
    }

    fn new_fill(&self, template: &Description, is_touched: bool) -> Result<Option<Bits>> {
        match self.options.fill_value {
            Some(NewFill::Value(value)) if is_touched => {
                template.masking().bits(value).map_or_else(|| exact_bits(value, template.data_type), Ok).map(Some)
            }
            Some(NewFill::Masked) if is_touched || !template.variable.is_coordinate() => Ok(template.own_marker()),
            _ => Ok(None),
        }
    }

    fn retile(&self, parts: Vec<Part>, target: &ArrayMetadata) -> Result<Retile> {
        let mut retile = retile_into(parts, target, self.output)?;
        retile.keep_empty = self.options.keep_empty;
        if self.dataset.can_copy_objects() && self.options.compressor.is_none() {
            retile.reuses = Some(target.chain.clone());
        }
        retile.max_mem = self.options.max_mem;
        Ok(retile)
    }

    fn require_sense(&self) -> Result<()> {
        let RechunkOptions { plan: request, fill_value, .. } = self.options;
        if self.touched > 1 && matches!(fill_value, Some(NewFill::Value(_))) {
            bail!(
                InvalidArgument,
                "a number as the fill value is for one array, and {} are rechunked; use masked, or name one array as the store",
                self.touched
            );
        }
        let has_text = self.dataset.arrays.iter().any(|array| !array.is_numeric());
        let is_met = match fill_value {
            Some(NewFill::Masked) => !self.plan.rewrites.is_empty(),
            Some(_) => false,
            // A size is a wish for whatever has numbers.
            None => request.asks_nothing() || has_text && request.is_automatic(),
        };
        match (&self.undecodable, self.touched > 0 || is_met) {
            (_, true) => Ok(()),
            (Some(error), false) => Err(error.clone()),
            (None, false) => {
                bail!(
                    InvalidArgument,
                    "the request touches no array but coordinates and scalars, which keep their chunks"
                )
            }
        }
    }

    fn finish(self) -> Result<WritePlan> {
        let Self { job, dataset, metadata, mut plan, .. } = self;
        for group in dataset.format.groups()? {
            plan.nodes.push(metadata.group(&group).map_err(|error| error.in_array(&group.path))?);
        }
        plan.nodes.extend(plan.kept.iter().map(|kept| kept.node.clone()));
        plan.nodes.extend(plan.rewrites.iter().map(|rewrite| Node::clone(&rewrite.node)));
        metadata.complete(&mut plan.nodes);
        match dataset.format.zarr() {
            Some(origin) => {
                plan.consolidated = origin.consolidated.clone();
                plan.other_files = Some(OtherFiles { store: origin.store.clone(), keys: origin.other_files.clone() });
            }
            None => plan.consolidated = vec![String::new()],
        }
        for loss in &dataset.losses {
            job.meter.warn(loss);
        }
        plan.require_room_to_reduce()?;
        // The hungriest first, so that the least budget in the message does for them all.
        for rewrite in plan.rewrites.iter().sorted_by_cached_key(|rewrite| Reverse(rewrite.retile.least_memory())) {
            rewrite.retile.check().map_err(|error| error.in_array(&rewrite.node.path))?;
        }
        Ok(plan)
    }
}

#[cfg(test)]
mod tests {
    use std::hash::{BuildHasher, RandomState};

    use super::*;
    use crate::{Backend, Hooks, Scanner};

    /// For the sample, and an output that must not appear.
    fn plan(options: &RechunkOptions) -> Result<WritePlan> {
        let scanner = Scanner::new(Backend::Cpu)?;
        let job = Job::new(&scanner, &Hooks::default()).within(options.max_mem);
        let dataset = job.open(&concat!(env!("CARGO_MANIFEST_DIR"), "/examples/sample.zarr").into(), &[])?;
        let folder = tempfile::tempdir()?;
        let plan = WritePlan::new(&job, &dataset, &folder.path().join("out.zarr").into(), options);
        assert_eq!(folder.path().read_dir()?.count(), 0, "planning has written");
        plan
    }

    #[test]
    fn a_plan_has_the_chunks_that_were_asked_for_or_refuses_them() {
        let arrays = plan(&RechunkOptions::new("time=-1,lat=2,lon=3".parse().unwrap())).unwrap().unwritten();
        let sst = arrays.iter().find(|array| array.path == "sst").unwrap();
        assert_eq!(sst.plan.chunk_shape[1..], [2, 3]);
        let refusal = plan(&RechunkOptions::new("depth=1".parse().unwrap())).err().unwrap();
        assert_eq!(refusal.kind(), ErrorKind::InvalidArgument);
    }

    #[test]
    fn a_resume_is_known_by_what_decides_its_cells() {
        let hasher = RandomState::new();
        let known_as = |options: RechunkOptions| hasher.hash_one(plan(&options).unwrap().resumable_as.unwrap());
        let usual = || RechunkOptions::new("time=2".parse().unwrap()).resume(true);
        assert_eq!(known_as(usual()), known_as(usual().max_mem(100 << 20).verify(true)));
        assert_ne!(known_as(usual()), known_as(usual().keep_empty(true)));
        assert_ne!(known_as(usual()), known_as(usual().selection(Selection::default().indices("time", 0..2))));
    }
}
