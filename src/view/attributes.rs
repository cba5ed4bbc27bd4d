//! Correcting the attributes that a cut or a join outdates, or saying that they are left.

use std::cmp::Reverse;
use std::collections::HashSet;

use itertools::Itertools;
use serde_json::{Map, Value};

use super::changes::Changes;
use crate::convention::georeference::{self, GEOTRANSFORM, Raster, TRANSFORM};
use crate::convention::{Group, Variable};
use crate::engine::coordinates::Coordinates;
use crate::engine::job::Job;
use crate::error::Result;
use crate::format::Dataset;
use crate::geometry::Region;
use crate::store::split;

/// Warns of the attributes of ACDD, CF and GeoZarr that describe the extent of an array whose shape has changed.
pub(super) fn warn_of_extents(job: &Job<'_>, variable: &Variable, groups: &[Group]) {
    let is_extent = |name: &&String| {
        let is_bound = ["_min", "_max", "_start", "_end", "_duration", "_bounds"].iter().any(|end| name.ends_with(end));
        ["actual_range", "spatial:bbox"].contains(&name.as_str())
            || is_bound && (name.starts_with("geospatial_") || name.starts_with("time_coverage_"))
    };
    let above = groups.iter().filter(|group| group.path_to(&variable.path).is_some());
    for (path, attributes) in
        above.map(|group| (&group.path, &group.attributes)).chain([(&variable.path, &variable.attributes)])
    {
        let names = attributes.keys().filter(is_extent).join(", ");
        if !names.is_empty() {
            job.meter.warn(format!("/{path} keeps the attributes {names}, which may no longer describe it"));
        }
    }
}

/// Keeps each raster in its place on the Earth.
///
/// `extent_of` gives the cells that an array of the first input has in the view. After a join they reach past its shape.
pub(super) fn correct_georeference(
    job: &Job<'_>,
    coordinates: &Coordinates<'_>,
    changes: &mut Changes,
    extent_of: impl Fn(&Variable) -> Region,
) -> Result<()> {
    each_raster(coordinates.dataset, changes, |array, axes, holder, attributes| {
        MovedRaster { array, axes, extent: extent_of(array) }.correct(job, coordinates, holder, attributes)
    })
}

/// The same for a reduction. `window_of` gives the steps of an array's axis that become one, or `None` if it loses its grid.
pub(super) fn coarsen_georeference(
    job: &Job<'_>,
    coordinates: &Coordinates<'_>,
    changes: &mut Changes,
    window_of: impl Fn(&Variable, usize) -> Option<u64>,
) -> Result<()> {
    each_raster(coordinates.dataset, changes, |array, axes, holder, attributes| {
        let Raster { rows: Some(rows), columns: Some(columns) } = axes.map(|axis| window_of(array, axis)) else {
            georeference::remove(attributes);
            return Ok(());
        };
        // Whole windows reach past the edge, which moves the corner if that is the upper one.
        let counts = axes.map(|axis| array.shape[axis].div_ceil(if axis == axes.rows { rows } else { columns }));
        let whole = Region::whole(&array.shape);
        let extent = whole.with_range(axes.rows, 0..counts.rows.saturating_mul(rows));
        MovedRaster { array, axes, extent }.correct(job, coordinates, holder, attributes)?;
        georeference::set_shape(attributes, counts);
        if rows > 1 || columns > 1 {
            for name in [GEOTRANSFORM, TRANSFORM] {
                if !georeference::enlarge_cells(attributes, name, Raster { rows: rows as f64, columns: columns as f64 })
                {
                    job.meter.warn(format!("the {name} of /{holder} cannot be corrected, since it is not six numbers"));
                }
            }
        }
        Ok(())
    })
}

/// Shows `correct` each set of attributes that places a raster, with the array that it speaks of, and the path that holds it.
fn each_raster(
    dataset: &Dataset,
    changes: &mut Changes,
    mut correct: impl FnMut(&Variable, Raster<usize>, &str, &mut Map<String, Value>) -> Result<()>,
) -> Result<()> {
    let mut corrected = HashSet::new();
    // Several arrays may share one holder of these attributes. The largest speaks for them, so that bounds do not.
    let rasters = dataset.arrays.iter().filter(|array| array.shape.len() >= 2);
    for array in rasters.sorted_by_key(|array| Reverse(Region::whole(&array.shape).cells())) {
        let named = [dataset.grid_mappings(array)?, dataset.named_in(array, "coordinates")?].concat();
        let scalars = named.iter().filter(|named| named.shape.len() < 2).map(|named| named.path.as_str());
        for holder in scalars.chain([array.path.as_str(), split(&array.path).0]) {
            let Some(attributes) = attributes_at(changes, holder).filter(|it| georeference::places_a_raster(it)) else {
                continue;
            };
            let Some(axes) = georeference::raster_axes(array, attributes) else { continue };
            if corrected.insert(holder.to_owned()) {
                correct(array, axes, holder, attributes)?;
            }
        }
    }
    Ok(())
}

/// Moves the corner of every raster by so many columns.
pub(super) fn move_rasters(changes: &mut Changes, columns: f64) {
    let of_groups = changes.groups.iter_mut().map(|group| &mut group.attributes);
    let of_arrays = changes.arrays.iter_mut().map(|array| &mut array.attributes);
    for attributes in of_groups.chain(of_arrays).filter(|attributes| georeference::places_a_raster(attributes)) {
        for name in [GEOTRANSFORM, TRANSFORM] {
            georeference::move_corner(attributes, name, Raster { rows: 0.0, columns });
        }
    }
}

fn attributes_at<'a>(changes: &'a mut Changes, path: &str) -> Option<&'a mut Map<String, Value>> {
    match changes.groups.binary_search_by(|group| group.path.as_str().cmp(path)) {
        Ok(position) => Some(&mut changes.groups[position].attributes),
        Err(_) => changes.array_mut(path).map(|array| &mut array.attributes),
    }
}

struct MovedRaster<'a> {
    array: &'a Variable,
    axes: Raster<usize>,
    extent: Region,
}

impl MovedRaster<'_> {
    fn correct(
        &self,
        job: &Job<'_>,
        coordinates: &Coordinates<'_>,
        holder: &str,
        attributes: &mut Map<String, Value>,
    ) -> Result<()> {
        let ranges = self.axes.map(|axis| self.extent.ranges()[axis].clone());
        let rows = self.array.shape[self.axes.rows];
        if ranges.rows == (0..rows) && ranges.columns == (0..self.array.shape[self.axes.columns]) {
            return Ok(());
        }
        georeference::set_shape(attributes, self.axes.map(|axis| self.extent.shape()[axis]));
        let ends = if rows > 1 { coordinates.at(self.array, self.axes.rows, [0, rows - 1])? } else { None };
        let rise = ends.map_or(0.0, |(_, [first, last])| last.minus(first));
        for name in [GEOTRANSFORM, TRANSFORM] {
            // GDAL stores rows from south to north, and yet gives the transform of an image with north at the top.
            let is_bottom_up = georeference::row_step(attributes, name).is_some_and(|step| step * rise < 0.0);
            let rows_before =
                if is_bottom_up { rows as f64 - ranges.rows.end as f64 } else { ranges.rows.start as f64 };
            if !georeference::move_corner(
                attributes,
                name,
                Raster { rows: rows_before, columns: ranges.columns.start as f64 },
            ) {
                job.meter.warn(format!("the {name} of /{holder} cannot be corrected, since it is not six numbers"));
            }
        }
        Ok(())
    }
}
