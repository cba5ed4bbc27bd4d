//! Finding and reading the coordinate arrays of a dataset.

use std::sync::Arc;

use super::gather;
use super::job::Job;
use crate::buffer::zeroed;
use crate::cache::Cache;
use crate::convention::{Coordinate, Scale, Variable};
use crate::element::Scalar;
use crate::error::Result;
use crate::format::Dataset;
use crate::geometry::Region;
use crate::limits;
use crate::source::Source;
use crate::store::{groups_above, join};

pub(crate) struct Coordinates<'a> {
    job: &'a Job<'a>,
    pub dataset: &'a Dataset,
    /// By path.
    found: Cache<String, Option<Arc<dyn Source>>>,
    read: Cache<String, Arc<Coordinate>>,
}

fn scale(array: &dyn Source) -> Result<Scale> {
    Scale::new(&array.variable, &array.masking(), &array.numpy_type)
}

impl<'a> Coordinates<'a> {
    pub fn new(job: &'a Job<'a>, dataset: &'a Dataset) -> Self {
        Self { job, dataset, found: Cache::for_foreign_loads(1024), read: Cache::for_foreign_loads(16) }
    }

    /// The numeric coordinate array of an axis: in the array's own group, or else in the nearest above.
    fn source(&self, variable: &Variable, axis: usize) -> Result<Option<Arc<dyn Source>>> {
        let is_plain = |name: &&str| !name.is_empty() && !name.contains(['/', '\\']) && !name.starts_with('.');
        let Some(name) = variable.name_of(axis).filter(is_plain) else { return Ok(None) };
        if variable.is_coordinate() && variable.reason_to_skip.is_none() {
            return self.dataset.format.open(variable).map(Some);
        }
        for group in groups_above(&variable.path) {
            let open = || match self.dataset.find(&join(group, name))? {
                Some(found) if found.is_coordinate() && found.reason_to_skip.is_none() => {
                    self.dataset.format.open(&found).map(Some)
                }
                _ => Ok(None),
            };
            if let Some(source) = self.found.get_or_load(join(group, name), open)? {
                return Ok((source.shape() == [variable.shape[axis]]).then_some(source));
            }
        }
        Ok(None)
    }

    /// All values along an axis, if it has a coordinate.
    pub fn along(&self, variable: &Variable, axis: usize) -> Result<Option<Arc<Coordinate>>> {
        let Some(source) = self.source(variable, axis)? else { return Ok(None) };
        self.read.get_or_load(source.variable.path.clone(), || read(self.job, &source).map(Arc::new)).map(Some)
    }

    /// The values at two positions of an axis, which may be too long to read whole.
    pub fn at(&self, variable: &Variable, axis: usize, positions: [u64; 2]) -> Result<Option<(Scale, [Scalar; 2])>> {
        const SHORT: u64 = 1 << 16;
        let Some(source) = self.source(variable, axis)? else { return Ok(None) };
        if source.chunks.len() <= 2 && source.chunks.cells() <= SHORT {
            return Ok(self
                .along(variable, axis)?
                .map(|all| (all.scale.clone(), positions.map(|position| all.value(position)))));
        }
        let (scale, mut cell) = (scale(&*source)?, vec![0; source.data_type.size()]);
        let [first, last] = positions.map(|position| {
            cell.fill(0);
            gather::to_host(self.job, &source, &Region::new(Some(position..position + 1)), &mut cell)
                .map(|()| scale.value(&cell))
        });
        Ok(Some((scale, [first?, last?])))
    }
}

/// All of a 1-D array.
pub(crate) fn read(job: &Job<'_>, source: &Arc<dyn Source>) -> Result<Coordinate> {
    let mut cells = zeroed(limits::COORDINATE_VALUES.check(source.chunks.cells())? as usize * source.data_type.size())?;
    gather::to_host(job, source, &Region::whole(source.shape()), &mut cells)?;
    Ok(Coordinate { scale: scale(&**source)?, cells })
}
