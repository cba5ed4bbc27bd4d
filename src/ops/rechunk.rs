//! Writing a store again in other chunks.

use std::str::FromStr;
use std::sync::Arc;

use itertools::Itertools;
use serde::Serialize;

use super::job::{Hooks, Job};
use super::retile::{DEFAULT_MAX_MEM, Layer, Retile, Written, ZarrOutput};
use super::{ArrayWritten, ChunkSpec, Plan, PlanOptions, Run, Scanner, Skipped};
use crate::element::{Bits, Scalar, exact_bits};
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::store::{Location, Span, Stamp, Store};
use crate::zarr::{Node, Target, ZarrArray, ZarrFormat, list_keys, to_v3};

/// A new fill value for a rechunked array.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum NewFill {
    /// This number. The rechunk must be of one array.
    Value(Scalar),
    /// Each array's own CF marker, where it has one.
    Masked,
}

impl FromStr for NewFill {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "masked" => Ok(Self::Masked),
            number => {
                number.parse().map(Self::Value).map_err(|_| error!(InvalidArgument, "expected a number or masked"))
            }
        }
    }
}

/// How to rechunk.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RechunkOptions {
    /// The new chunks and shards. The output has shards only if this asks for them.
    pub plan: PlanOptions,
    /// Bounds the buffers of all threads together, in bytes. The default is 1 GiB.
    pub max_mem: u64,
    /// The format of the output, where it is not the source's. Only v2 to v3 is possible.
    pub zarr_format: Option<ZarrFormat>,
    /// A new fill value, for v3 output. Cells that were absent are then written out, so that they read the same.
    pub fill_value: Option<NewFill>,
    /// Stores every chunk, also those of nothing but the fill value.
    pub keep_empty: bool,
    /// Replaces a Zarr store at the output, once the new one is complete.
    pub overwrite: bool,
    /// Progress and cancellation.
    pub hooks: Hooks,
}

impl RechunkOptions {
    /// The default options for these chunks.
    pub fn new(chunks: ChunkSpec) -> Self {
        let plan = PlanOptions { chunks, ..PlanOptions::default() };
        Self {
            plan,
            max_mem: DEFAULT_MAX_MEM,
            zarr_format: None,
            fill_value: None,
            keep_empty: false,
            overwrite: false,
            hooks: Hooks::default(),
        }
    }
}

/// The result of a rechunk. It serialises to the JSON of `chunkscan rechunk --json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RechunkReport {
    /// The arrays that were written in new chunks.
    pub arrays: Vec<ArrayWritten>,
    /// The arrays that were copied as they are.
    pub copied: Vec<Skipped>,
    /// The backend, the warnings and the cost.
    #[serde(flatten)]
    pub run: Run,
}

/// An array to write in new chunks. Until there is an output, `target` stands on the source's store.
struct Rewrite {
    source: ZarrArray,
    target: ZarrArray,
    plan: Plan,
}

impl Scanner {
    /// Writes an array or a whole group to `output` in new chunks. Cells keep their bits, and all other metadata stays.
    ///
    /// ```no_run
    /// use chunkscan::{Backend, RechunkOptions, Scanner};
    ///
    /// let options = RechunkOptions::new("time=-1,lat=32,lon=32".parse()?);
    /// Scanner::new(Backend::Auto)?.rechunk("maps.zarr", "series.zarr", &options)?;
    /// # Ok::<(), chunkscan::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the request does not fit the store, the budget is too small, the output is refused, a chunk cannot be read,
    /// or a filter would change a value. A local output then does not appear, and an old one stays whole.
    pub fn rechunk(
        &self,
        source: impl Into<Location>,
        output: impl Into<Location>,
        options: &RechunkOptions,
    ) -> Result<RechunkReport> {
        let (job, source) = (Job::new(self, &options.hooks), source.into());
        let (store, mut hierarchy) = job.open(&source, &[])?;
        hierarchy.errors.first().cloned().map_or(Ok(()), Err)?;
        hierarchy.complete_groups(&*store)?;
        options.plan.require_match(&hierarchy.arrays)?;
        let (rewrites, copies) = sort_out(&job, &store, &hierarchy.arrays, options)?;

        let mut nodes: Vec<Node> = hierarchy
            .groups
            .iter()
            .chain(copies.iter().map(|(node, _)| *node))
            .map(|node| in_format(node, options))
            .try_collect()?;
        nodes.extend(rewrites.iter().map(|rewrite| rewrite.target.node.clone()));
        warn_of_null_fills(&job, &hierarchy.arrays, options);
        let retiles: Vec<_> = rewrites
            .iter()
            .map(|each| {
                Retile::to_zarr(vec![Layer::whole(&each.source)], &each.target, options.keep_empty, options.max_mem)
            })
            .collect();
        // The hungriest first, so that the least budget in the message does for them all.
        for (retile, rewrite) in
            retiles.iter().zip(&rewrites).sorted_by_key(|(retile, _)| u64::MAX - retile.least_memory())
        {
            retile.check().map_err(|error| error.in_array(&rewrite.source.node.path))?;
        }

        let output = ZarrOutput::begin(&job, &output.into(), &[&source], options.overwrite)?;
        let mut arrays = Vec::new();
        for (retile, Rewrite { target, plan, .. }) in retiles.iter().zip(&rewrites) {
            arrays.push(ArrayWritten {
                path: target.node.path.clone(),
                plan: plan.clone(),
                stored: output.write(&job, retile, &target.node)?,
            });
        }
        for (node, _) in &copies {
            copy_array(&job, &store, node, &output).map_err(|error| error.in_array(&node.path))?;
        }
        if !job.is_worker() {
            hierarchy.other_files.iter().try_for_each(|key| copy_object(&*store, key, None, &*output.store))?;
        }
        job.require_unchanged(hierarchy.arrays.iter().map(|node| (&store, node)).collect())?;
        output.publish(&job, nodes, &hierarchy.consolidated)?;
        let copied = copies.into_iter().map(|(node, reason)| Skipped { path: node.path.clone(), reason }).collect();
        Ok(RechunkReport { arrays, copied, run: job.finish() })
    }
}

/// An array to copy as it is, and why.
type Verbatim<'a> = (&'a Node, String);

fn sort_out<'a>(
    job: &Job<'_>,
    store: &Arc<dyn Store>,
    arrays: &'a [Node],
    options: &RechunkOptions,
) -> Result<(Vec<Rewrite>, Vec<Verbatim<'a>>)> {
    let (mut rewrites, mut copies, mut undecodable) = (Vec::new(), Vec::new(), None);
    for node in arrays {
        let left = options.plan.reason_to_leave(node);
        let gets_marker = options.fill_value == Some(NewFill::Masked)
            && !node.is_coordinate()
            && node.data_type().is_some_and(|kind| !node.cf_markers(kind).is_empty());
        if let Some(reason) = left.filter(|_| !gets_marker) {
            copies.push((node, reason.to_owned()));
            continue;
        }
        match ZarrArray::open(store, node) {
            Ok(source) => {
                let same_chunks =
                    PlanOptions { chunks: ChunkSpec::shape(source.chunks.longest_edges()), ..PlanOptions::default() };
                let plan = if left.is_some() { &same_chunks } else { &options.plan };
                rewrites.push(Rewrite::new(source, plan, options).map_err(|error| error.in_array(&node.path))?);
            }
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                if node.reason_to_skip().is_none() {
                    job.meter.warn(format!("{error}, so the array is copied as it is"));
                }
                copies.push((node, error.cause().to_owned()));
                undecodable = Some(error);
            }
            Err(error) => return Err(error),
        }
    }
    match (&rewrites[..], options.fill_value) {
        ([], None) if options.plan.chunks == ChunkSpec::keep() && options.plan.shards.is_none() => {
            Ok((rewrites, copies))
        }
        ([], _) => Err(undecodable.unwrap_or_else(|| {
            error!(InvalidArgument, "the request touches no array but coordinates and scalars, which keep their chunks")
        })),
        ([_, _, ..], Some(NewFill::Value(_))) => bail!(
            InvalidArgument,
            "a number as the fill value is for one array, and {} are rechunked; use masked, or name one array as the store",
            rewrites.len()
        ),
        _ => Ok((rewrites, copies)),
    }
}

impl Rewrite {
    fn new(source: ZarrArray, plan: &PlanOptions, options: &RechunkOptions) -> Result<Self> {
        let plan = Plan::like(&source, source.shape(), plan)?;
        let format = format_for(&source.node, options)?;
        if options.fill_value.is_some() && format == ZarrFormat::V2 {
            bail!(
                InvalidArgument,
                "a new fill value needs Zarr v3, since in v2 the fill value is also the mask: add --zarr-format 3"
            );
        }
        let fill: Option<Bits> = match options.fill_value {
            Some(NewFill::Value(value)) => {
                Some(source.masking().bits(value).map_or_else(|| exact_bits(value, source.data_type), Ok)?)
            }
            Some(NewFill::Masked) => own_marker(&source),
            None => None,
        };
        let target = Target {
            shape: source.shape(),
            chunks: &plan.chunk_shape,
            shards: plan.shard_shape.as_deref(),
            format,
            fill,
        };
        Ok(Self { target: ZarrArray::open(&source.store, &target.node(&source)?)?, source, plan })
    }
}

/// The fill value that [`NewFill::Masked`] gives an array.
pub(super) fn own_marker(array: &ZarrArray) -> Option<Bits> {
    to_v3(&array.node).ok()?.cf_markers(array.data_type).first().copied()
}

fn format_for(node: &Node, options: &RechunkOptions) -> Result<ZarrFormat> {
    match options.zarr_format {
        Some(ZarrFormat::V2) if node.format == ZarrFormat::V3 => {
            bail!(
                InvalidArgument,
                "v3 cannot become v2: there the fill value is also the mask, and shards and some codecs have no form"
            )
        }
        format => Ok(format.unwrap_or(node.format)),
    }
}

fn in_format(node: &Node, options: &RechunkOptions) -> Result<Node> {
    let converted = if format_for(node, options)? == node.format { Ok(node.clone()) } else { to_v3(node) };
    converted.map_err(|error| error.in_array(&node.path))
}

fn warn_of_null_fills(job: &Job<'_>, arrays: &[Node], options: &RechunkOptions) {
    let becomes_zero = |node: &&Node| {
        node.format == ZarrFormat::V2
            && node.data_type().is_some_and(|kind| kind.unset() == 0)
            && node.document["fill_value"].is_null()
    };
    let names = arrays
        .iter()
        .filter(becomes_zero)
        .map(|node| if node.path.is_empty() { &node.name } else { &node.path })
        .join(", ");
    if options.zarr_format == Some(ZarrFormat::V3)
        && !names.is_empty()
        && !matches!(options.fill_value, Some(NewFill::Value(_)))
    {
        job.meter.warn(format!("v3 has no null fill value, so it becomes 0 in {names}; every cell reads as before"));
    }
}

fn copy_array(job: &Job<'_>, source: &Arc<dyn Store>, node: &Node, output: &ZarrOutput) -> Result<()> {
    let workers = job.workers_for([source, &output.store], 0);
    let copy = |part: super::share::Part| {
        let visit = |key: &str, stamp| {
            job.proceed()?;
            if part.holds(crc32c::crc32c(key.as_bytes()).into()) {
                copy_object(&**source, key, stamp, &*output.store)
            } else {
                Ok(())
            }
        };
        job.on_workers(workers, || list_keys(&**source, node, &visit)).map(|()| Written(0))
    };
    job.shared(&node.path, output.staging.as_deref(), copy).map(drop)
}

fn copy_object(source: &dyn Store, key: &str, stamp: Option<Stamp>, target: &dyn Store) -> Result<()> {
    let copy = || match source.open(key, stamp)? {
        Some(object) => {
            let mut draft = target.writable()?.draft(key, None)?;
            Span::whole(object).copy_to(&mut draft)?;
            draft.commit().map(drop)
        }
        None if source.access().lists => bail!(Io, "the object vanished after it was listed"),
        None => Ok(()),
    };
    copy().map_err(|error| error.at(key))
}
