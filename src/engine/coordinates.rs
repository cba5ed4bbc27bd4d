//! Finding and reading the coordinate arrays of a dataset.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;

use super::job::Job;
use super::pipeline;
use crate::buffer::zeroed;
use crate::cache::Cache;
use crate::convention::{Coordinate, Scale, Search, Variable};
use crate::element::Scalar;
use crate::error::{Result, bail};
use crate::format::Dataset;
use crate::geometry::Region;
use crate::limits;
use crate::source::Source;
use crate::store::split;

/// A long coordinate is read about this much at a time.
const PIECE_BYTES: u64 = 2 << 20;

/// An axis of an array, as a name in a request picks it.
pub(crate) struct Along {
    pub axis: usize,
    /// The variable with the values, where the name is not the dimension's but one from a `coordinates` attribute.
    pub auxiliary: Option<Variable>,
}

/// The path of a coordinate, and the texts between which to search it.
type Query = (String, [Option<String>; 2]);

pub(crate) struct Coordinates<'a> {
    job: &'a Job<'a>,
    pub dataset: &'a Dataset,
    /// The last name of each variable that some array lists in `coordinates`.
    auxiliary_names: HashSet<&'a str>,
    /// These two are by path.
    opened: Cache<String, Arc<dyn Source>>,
    read: Cache<String, Arc<Coordinate>>,
    searched: Cache<Query, Result<Range<u64>>>,
}

pub(crate) fn scale(array: &dyn Source) -> Result<Scale> {
    Scale::new(&array.variable, &array.masking(), &array.numpy_type)
}

fn listed_coordinates(variable: &Variable) -> impl Iterator<Item = &str> {
    variable.text("coordinates").unwrap_or_default().split_whitespace()
}

impl<'a> Coordinates<'a> {
    pub fn new(job: &'a Job<'a>, dataset: &'a Dataset) -> Self {
        Self {
            job,
            dataset,
            auxiliary_names: dataset.arrays.iter().flat_map(listed_coordinates).map(|word| split(word).1).collect(),
            opened: Cache::for_foreign_loads(1024),
            read: Cache::for_foreign_loads(16),
            searched: Cache::for_foreign_loads(1024),
        }
    }

    /// The axes of an array that a name stands for.
    pub fn axes(&self, variable: &Variable, name: &str) -> Result<Vec<Along>> {
        let named = Along::all_named(variable, name);
        if !named.is_empty() || !self.auxiliary_names.contains(name) {
            return Ok(named);
        }
        let word = listed_coordinates(variable).find(|word| split(word).1 == name).unwrap_or(name);
        let Some(auxiliary) = self.dataset.named_by(variable, word)?.filter(|found| found.shape.len() == 1) else {
            return Ok(Vec::new());
        };
        let shares_dimension = |&axis: &usize| {
            variable.name_of(axis).is_some_and(|own| auxiliary.name_of(0) == Some(own))
                && variable.dimension_path(axis) == auxiliary.dimension_path(0)
                && variable.shape[axis] == auxiliary.shape[0]
        };
        let axes = (0..variable.shape.len()).filter(shares_dimension);
        Ok(axes.map(|axis| Along { axis, auxiliary: Some(auxiliary.clone()) }).collect())
    }

    /// Fails, and says which there are, unless the name stands for an axis of some array.
    pub fn require_axis(&self, name: &str) -> Result<()> {
        for variable in &self.dataset.arrays {
            if !self.axes(variable, name)?.is_empty() {
                return Ok(());
            }
        }
        require_dimension(name, &self.dataset.arrays)
    }

    /// The array with the numbers along an axis.
    pub fn source(&self, variable: &Variable, along: &Along) -> Result<Option<Arc<dyn Source>>> {
        let found = match &along.auxiliary {
            Some(auxiliary) => Some(auxiliary.clone()),
            None => self.dataset.coordinate_of(variable, along.axis)?,
        };
        let Some(found) = found.filter(|found| found.is_numeric()) else { return Ok(None) };
        self.opened.get_or_load(found.path.clone(), || self.dataset.format.open(&found)).map(Some)
    }

    /// All values along an axis, if it has a coordinate.
    pub fn all(&self, variable: &Variable, along: &Along) -> Result<Option<Arc<Coordinate>>> {
        let Some(source) = self.source(variable, along)? else { return Ok(None) };
        self.read.get_or_load(source.variable.path.clone(), || read(self.job, &source).map(Arc::new)).map(Some)
    }

    /// The values at two positions of an axis, which may be too long to read whole.
    pub fn at(&self, variable: &Variable, axis: usize, positions: [u64; 2]) -> Result<Option<(Scale, [Scalar; 2])>> {
        const SHORT: u64 = 1 << 16;
        let along = Along { axis, auxiliary: None };
        let Some(source) = self.source(variable, &along)? else { return Ok(None) };
        if source.chunks.len() <= 2 && source.chunks.cells() <= SHORT {
            let all = self.all(variable, &along)?;
            return Ok(all.map(|all| (all.scale.clone(), positions.map(|position| all.value(position)))));
        }
        let mut reader = CoordinateReader::new(self.job, &source, 1)?;
        let values = [reader.value(positions[0])?, reader.value(positions[1])?];
        Ok(Some((reader.scale, values)))
    }

    /// The indices of the values between two texts, if the axis has a coordinate. Arrays that share it share the search.
    pub fn find(&self, variable: &Variable, along: &Along, ends: &[Option<String>; 2]) -> Result<Option<Range<u64>>> {
        let Some(source) = self.source(variable, along)? else { return Ok(None) };
        let query = (source.variable.path.clone(), ends.clone());
        self.searched.get_or_load(query, || Ok(self.search(&source, ends)))?.map(Some)
    }

    fn search(&self, source: &Arc<dyn Source>, ends: &[Option<String>; 2]) -> Result<Range<u64>> {
        let length = limits::COORDINATE_VALUES.check(source.chunks.cells())?;
        let mut reader = CoordinateReader::in_order(self.job, source)?;
        let scale = reader.scale.clone();
        let mut values = |index| reader.value(index);
        Search::new(&scale, length, &mut values)?.find(ends.each_ref().map(Option::as_deref))
    }
}

impl Along {
    /// The axes with this name or number.
    pub fn all_named(variable: &Variable, name: &str) -> Vec<Self> {
        variable.axes_of(name).into_iter().map(|axis| Self { axis, auxiliary: None }).collect()
    }
}

/// Reads a 1-D array a few chunks at a time.
pub(crate) struct CoordinateReader<'a> {
    job: &'a Job<'a>,
    source: &'a Arc<dyn Source>,
    pub scale: Scale,
    piece_cells: u64,
    held: Range<u64>,
    cells: Vec<u8>,
}

impl<'a> CoordinateReader<'a> {
    fn new(job: &'a Job<'a>, source: &'a Arc<dyn Source>, piece_cells: u64) -> Result<Self> {
        Ok(Self { job, source, scale: scale(&**source)?, piece_cells, held: 0..0, cells: Vec::new() })
    }

    /// For going through all the values, so that each chunk is decoded once.
    pub fn in_order(job: &'a Job<'a>, source: &'a Arc<dyn Source>) -> Result<Self> {
        job.require_room(source.working_bytes() + source.chunk_bytes())?;
        let chunks = (PIECE_BYTES / source.chunk_bytes()).max(1);
        Self::new(job, source, chunks * source.chunks.longest_edges()[0])
    }

    pub fn value(&mut self, index: u64) -> Result<Scalar> {
        let size = self.scale.cell_bytes();
        if !self.held.contains(&index) {
            let start = index - index % self.piece_cells;
            let piece = start..self.source.shape()[0].min(start + self.piece_cells);
            self.held = 0..0;
            self.cells.clear();
            self.cells.resize((piece.end - piece.start) as usize * size, 0);
            pipeline::to_host(self.job, self.source, &Region::new([piece.clone()]), &mut self.cells)?;
            self.held = piece;
        }
        Ok(self.scale.value(&self.cells[(index - self.held.start) as usize * size..][..size]))
    }
}

/// All of a 1-D array.
pub(crate) fn read(job: &Job<'_>, source: &Arc<dyn Source>) -> Result<Coordinate> {
    read_within(job, source, &Region::whole(source.shape()))
}

pub(crate) fn read_within(job: &Job<'_>, source: &Arc<dyn Source>, region: &Region) -> Result<Coordinate> {
    let mut cells = zeroed(limits::COORDINATE_VALUES.check(region.cells())? as usize * source.data_type.size())?;
    pipeline::to_host(job, source, region, &mut cells)?;
    Ok(Coordinate { scale: scale(&**source)?, cells })
}

/// Fails, and says which there are, unless one of `arrays` has the dimension.
pub(crate) fn require_dimension(name: &str, arrays: &[Variable]) -> Result<()> {
    if arrays.iter().any(|array| !array.axes_of(name).is_empty()) {
        return Ok(());
    }
    let names = arrays.iter().flat_map(Variable::dimensions).unique().join(", ");
    if names.is_empty() {
        let rank = arrays.iter().map(|array| array.shape.len()).max().unwrap_or(0);
        let numbers = (0..rank).join(", ");
        bail!(InvalidArgument, "there is no dimension {name:?}; the axes have no names, only the numbers [{numbers}]");
    }
    bail!(InvalidArgument, "there is no dimension {name:?}; the dimensions are [{names}]")
}
