//! Turning a request for chunks and shards into shapes.

use std::str::FromStr;

use itertools::Itertools;
use serde::Serialize;

use crate::convention::Variable;
use crate::element::DataType;
use crate::error::{Error, Result, bail, error};
use crate::geometry::{ChunkGrid, ShardFit, automatic_shard_request, chunk_shape_for, shard_shape_for};
use crate::limits;
use crate::setters::setters;
use crate::source::Description;

/// A request for the shape of chunks or shards: by position, by dimension name, or automatic (the default).
///
/// It parses from `4,32,32`, `time=-1,lat=auto`, `auto` or `keep`, where -1 is the whole axis.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ChunkSpec(Request);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
enum Request {
    #[default]
    Auto,
    Positions(Vec<u64>),
    Names(Vec<(String, u64)>),
    /// The shards that there are, if any.
    Present,
}

impl ChunkSpec {
    /// An edge that stands for the whole axis.
    pub const WHOLE_AXIS: u64 = u64::MAX;

    /// An edge that grows by the automatic rule.
    pub const AUTO_AXIS: u64 = u64::MAX - 1;

    /// One edge per axis. In a group it applies to the arrays of that rank.
    pub fn shape(edges: impl IntoIterator<Item = u64>) -> Self {
        Self(Request::Positions(edges.into_iter().collect()))
    }

    /// Edges by dimension name. A dimension that is not named keeps its chunk edge.
    pub fn named<S: Into<String>>(edges: impl IntoIterator<Item = (S, u64)>) -> Self {
        Self(Request::Names(edges.into_iter().map(|(name, edge)| (name.into(), edge)).collect()))
    }

    /// The chunks that an array has now.
    pub fn keep() -> Self {
        Self(Request::Names(Vec::new()))
    }

    /// For shards: those that an array has now, if it has any.
    pub fn keep_shards() -> Self {
        Self(Request::Present)
    }

    /// The same request with its positions read as x, y, z.
    pub(crate) fn reversed(mut self) -> Self {
        if let Request::Positions(edges) = &mut self.0 {
            edges.reverse();
        }
        self
    }

    fn is_kept(&self) -> bool {
        *self == Self::keep() || self.0 == Request::Present
    }

    fn touches(&self, array: &Variable) -> bool {
        let rank = array.shape.len();
        match &self.0 {
            Request::Auto | Request::Present => rank > 0,
            Request::Positions(edges) => edges.len() == rank,
            Request::Names(edges) if edges.is_empty() => rank > 0,
            Request::Names(edges) => edges.iter().any(|(name, _)| has_dimension(array, name)),
        }
    }

    /// Fails if the request names a dimension or has a rank that none of `arrays` has.
    pub(crate) fn require_match<'a>(&self, arrays: impl Iterator<Item = &'a Variable> + Clone) -> Result<()> {
        match &self.0 {
            Request::Names(edges) => {
                match edges.iter().find(|(name, _)| !arrays.clone().any(|array| has_dimension(array, name))) {
                    Some((name, _)) => {
                        let known = arrays.flat_map(Variable::dimensions).unique().join(", ");
                        bail!(InvalidArgument, "there is no dimension {name:?}; the dimensions are [{known}]")
                    }
                    None => Ok(()),
                }
            }
            Request::Positions(edges) if !arrays.clone().any(|array| self.touches(array)) => {
                let ranks = arrays.map(|array| array.shape.len()).sorted().dedup().join(" or ");
                bail!(InvalidArgument, "the request has rank {}, but the arrays have rank {ranks}", edges.len())
            }
            _ => Ok(()),
        }
    }

    /// The edges asked for, with `unnamed` for the axes that are not. `None` for `auto`.
    fn edges(&self, names: &[Option<String>], unnamed: &[u64]) -> Result<Option<Vec<u64>>> {
        let edges = match &self.0 {
            Request::Auto => return Ok(None),
            Request::Present => unnamed.to_vec(),
            Request::Positions(edges) if edges.len() != unnamed.len() => {
                bail!(InvalidArgument, "the request has rank {}, but the shape has rank {}", edges.len(), unnamed.len())
            }
            Request::Positions(edges) => edges.clone(),
            Request::Names(edges) => {
                let asked = |axis: usize| {
                    edges.iter().find(|(name, _)| names.get(axis).is_some_and(|own| own.as_ref() == Some(name)))
                };
                (0..unnamed.len()).map(|axis| asked(axis).map_or(unnamed[axis], |&(_, edge)| edge)).collect()
            }
        };
        if edges.contains(&0) {
            bail!(InvalidArgument, "an edge is zero");
        }
        Ok(Some(edges))
    }
}

fn has_dimension(array: &Variable, name: &str) -> bool {
    array.dimensions().any(|own| own == name)
}

impl FromStr for ChunkSpec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let edge = |text: &str| match text.trim() {
            "-1" => Ok(Self::WHOLE_AXIS),
            "auto" => Ok(Self::AUTO_AXIS),
            number => number.parse().ok().filter(|&edge| edge > 0).ok_or_else(|| {
                error!(InvalidArgument, "{number:?} is no edge: one is above zero, auto, or -1 for the whole axis")
            }),
        };
        match text {
            "auto" => return Ok(Self::default()),
            "keep" => return Ok(Self::keep_shards()),
            "" => return Ok(Self::shape([])),
            _ => {}
        }
        let items = text.split(',');
        if !text.contains('=') {
            return items.map(edge).collect::<Result<Vec<_>>>().map(Self::shape);
        }
        let named = |item: &str| match item.rsplit_once('=') {
            Some((name, length)) => Ok((name.trim().to_owned(), edge(length)?)),
            None => bail!(InvalidArgument, "{item:?} has no name: give all edges by name or all by position"),
        };
        let edges: Vec<_> = items.map(named).try_collect()?;
        if let Some(name) = edges.iter().map(|(name, _)| name).duplicates().next() {
            bail!(InvalidArgument, "the dimension {name:?} is named twice");
        }
        Ok(Self::named(edges))
    }
}

/// What to plan.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PlanOptions {
    /// The chunks. Automatic ones follow libSplash's rule: at most 4 MiB, and less for a small array.
    pub chunks: ChunkSpec,
    /// The shards, if any. They are adjusted to whole chunks. Automatic ones hold about 256 MiB before compression.
    pub shards: Option<ChunkSpec>,
    /// How a shard meets an axis that is shorter than the request.
    pub shard_fit: ShardFit,
    /// The most decoded bytes that automatic edges grow a chunk to. With it, chunks that would be kept are automatic.
    pub chunk_size: Option<u64>,
}

setters!(PlanOptions { chunks: (ChunkSpec), shards: some(ChunkSpec), shard_fit: (ShardFit), chunk_size: some(u64) });

/// Chunks and shards for one shape.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// The shape of the array.
    pub shape: Vec<u64>,
    /// The shape of a chunk.
    pub chunk_shape: Vec<u64>,
    /// The shape of a shard, which is always a multiple of the chunk's.
    pub shard_shape: Option<Vec<u64>>,
    /// The decoded size of a chunk.
    pub chunk_bytes: u64,
    /// The chunks in the grid.
    pub chunks: u64,
    /// The files or keys that they take if all are stored.
    pub objects: u64,
    /// Where the plan differs from the request, in words.
    pub adjustments: Vec<String>,
}

impl Plan {
    /// Plans for an array of this shape and type.
    ///
    /// ```
    /// use chunkscan::{ChunkSpec, DataType, Plan, PlanOptions};
    ///
    /// let mut options = PlanOptions::default();
    /// options.chunks = ChunkSpec::shape([64]);
    /// options.shards = Some(ChunkSpec::shape([1024]));
    /// assert_eq!(Plan::new(&[341], DataType::Float32, &options)?.shard_shape, Some(vec![320]));
    /// # Ok::<(), chunkscan::Error>(())
    /// ```
    ///
    /// # Errors
    /// If a request is by name or has another rank, an edge is zero, or the result is past a limit.
    pub fn new(shape: &[u64], data_type: DataType, options: &PlanOptions) -> Result<Self> {
        if options.specs().any(|spec| matches!(spec.0, Request::Names(_) | Request::Present)) {
            bail!(InvalidArgument, "a bare shape has no dimension names, so give the edges by position");
        }
        let present = Present { shape, data_type, names: &[], chunk_shape: shape.to_vec(), shard_shape: None };
        present.plan(options)
    }

    /// For an array with the shape and the names of `variable`, whose present chunks are those of `array`.
    pub(crate) fn like(variable: &Variable, array: &Description, options: &PlanOptions) -> Result<Self> {
        let present = Present {
            shape: &variable.shape,
            data_type: array.data_type,
            names: variable.dimension_names.as_deref().unwrap_or_default(),
            chunk_shape: array.chunks.longest_edges(),
            shard_shape: array.is_sharded.then(|| array.objects.longest_edges()),
        };
        present.plan(options)
    }
}

/// An array as it is before a request.
struct Present<'a> {
    shape: &'a [u64],
    data_type: DataType,
    names: &'a [Option<String>],
    chunk_shape: Vec<u64>,
    shard_shape: Option<Vec<u64>>,
}

/// The edges that are not to grow by the automatic rule.
fn fixed(edges: &[u64]) -> Vec<Option<u64>> {
    edges.iter().map(|&edge| (edge != ChunkSpec::AUTO_AXIS).then_some(edge)).collect()
}

impl Present<'_> {
    fn with_whole_axes(&self, edges: Vec<u64>) -> Vec<u64> {
        let spelled = |(edge, &length): (u64, &u64)| if edge == ChunkSpec::WHOLE_AXIS { length.max(1) } else { edge };
        edges.into_iter().zip(self.shape).map(spelled).collect()
    }

    fn plan(&self, options: &PlanOptions) -> Result<Plan> {
        let chunk_shape = self.chunk_shape(options)?;
        let grid = ChunkGrid::regular(self.shape, &chunk_shape)?;
        let cell_bytes = self.data_type.size() as u64;
        let mut plan = Plan {
            shape: self.shape.to_vec(),
            shard_shape: None,
            chunk_bytes: limits::CHUNK_BYTES.check_product(chunk_shape.iter().copied().chain([cell_bytes]))?,
            chunk_shape,
            chunks: grid.len(),
            objects: grid.len(),
            adjustments: Vec::new(),
        };
        if let Some(shards) = &options.shards {
            self.add_shards(&mut plan, shards, options.shard_fit)?;
        }
        if let Some(shard_shape) = &plan.shard_shape {
            plan.objects = grid.with_edges(shard_shape).len();
        }
        Ok(plan)
    }

    fn chunk_shape(&self, options: &PlanOptions) -> Result<Vec<u64>> {
        // A chunk size makes automatic the chunks that would be kept.
        let is_resized = options.chunks.is_kept() && options.chunk_size.is_some();
        let asked = match options.chunks.edges(self.names, &self.chunk_shape)? {
            Some(edges) if !is_resized => self.with_whole_axes(edges),
            _ => vec![ChunkSpec::AUTO_AXIS; self.shape.len()],
        };
        if options.chunk_size.is_some() && !self.shape.is_empty() && !asked.contains(&ChunkSpec::AUTO_AXIS) {
            bail!(
                InvalidArgument,
                "a chunk size is for automatic edges, and none is: give auto for an axis, as in time=-1,lat=auto"
            );
        }
        Ok(chunk_shape_for(self.shape, self.data_type.size(), &fixed(&asked), options.chunk_size))
    }

    fn add_shards(&self, plan: &mut Plan, shards: &ChunkSpec, fit: ShardFit) -> Result<()> {
        let chunk_shape = &plan.chunk_shape;
        let asked = match (&shards.0, &self.shard_shape) {
            (Request::Present, None) => return Ok(()),
            (Request::Present, present) => present.clone(),
            _ => shards.edges(self.names, chunk_shape)?,
        };
        let given = asked.as_deref().map_or_else(|| vec![None; self.shape.len()], fixed);
        let request = automatic_shard_request(self.shape, chunk_shape, plan.chunk_bytes, &given);
        let holds_whole_chunks = request.iter().zip(chunk_shape).all(|(shard, &chunk)| shard.is_multiple_of(chunk));
        let shard_shape = match shards.0 {
            Request::Present if holds_whole_chunks => request,
            _ => shard_shape_for(self.shape, chunk_shape, &request, fit),
        };
        limits::SHARD_ENTRIES.check_product(shard_shape.iter().zip(chunk_shape).map(|(shard, chunk)| shard / chunk))?;
        let exact = asked.filter(|_| !given.contains(&None)).map(|edges| self.with_whole_axes(edges));
        if let Some(exact) = exact.filter(|exact| *exact != shard_shape) {
            plan.adjustments.push(format!(
                "the shards are {shard_shape:?} instead of {exact:?}, to hold whole chunks of {chunk_shape:?} and fit the shape",
            ));
        }
        plan.shard_shape = Some(shard_shape);
        Ok(())
    }
}

impl PlanOptions {
    fn specs(&self) -> impl Iterator<Item = &ChunkSpec> {
        [&self.chunks].into_iter().chain(&self.shards)
    }

    /// The same request with its positions read as x, y, z.
    pub(crate) fn reversed(self) -> Self {
        Self { chunks: self.chunks.reversed(), shards: self.shards.map(ChunkSpec::reversed), ..self }
    }

    /// Whether it leaves chunks and shards as they are, or drops the shards.
    pub(super) fn asks_nothing(&self) -> bool {
        self.chunk_size.is_none() && self.specs().all(ChunkSpec::is_kept)
    }

    /// Whether it names no edge of a chunk or a shard.
    pub(super) fn is_automatic(&self) -> bool {
        self.specs().all(|spec| spec.is_kept() || spec.0 == Request::Auto)
    }

    pub(crate) fn require_match(&self, arrays: &[Variable]) -> Result<()> {
        self.specs().try_for_each(|spec| spec.require_match(arrays.iter()))
    }

    /// Why the request leaves an array of a group as it is, if it does. An array that was named alone is always meant.
    pub(crate) fn reason_to_leave(&self, array: &Variable) -> Option<&'static str> {
        let misfits = |spec: &ChunkSpec| matches!(spec.0, Request::Positions(_)) && !spec.touches(array);
        let touches = self.chunks.touches(array)
            || self
                .shards
                .as_ref()
                .is_some_and(|shards| !matches!(shards.0, Request::Auto | Request::Present) && shards.touches(array));
        if array.path.is_empty() {
            None
        } else if array.is_coordinate() {
            Some("a coordinate keeps its chunks")
        } else if self.specs().any(misfits) || !touches {
            Some("the request does not touch it")
        } else {
            None
        }
    }
}
