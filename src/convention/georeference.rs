//! The attributes that place a raster on the Earth: GDAL's `GeoTransform`, and those of GeoZarr that start with `spatial:`.

use itertools::Itertools;
use serde_json::{Map, Value};

use super::Variable;
use crate::json;

pub(crate) const GEOTRANSFORM: &str = "GeoTransform";
pub(crate) const TRANSFORM: &str = "spatial:transform";
const SHAPE: &str = "spatial:shape";
const DIMENSIONS: &str = "spatial:dimensions";

const ROW_NAMES: [&str; 6] = ["y", "lat", "latitude", "rlat", "row", "northing"];
const COLUMN_NAMES: [&str; 6] = ["x", "lon", "longitude", "rlon", "column", "easting"];

/// Something of the rows and of the columns.
#[derive(Clone, Copy)]
pub(crate) struct Raster<T> {
    pub rows: T,
    pub columns: T,
}

impl<T> Raster<T> {
    pub fn map<U>(self, each: impl Fn(T) -> U) -> Raster<U> {
        Raster { rows: each(self.rows), columns: each(self.columns) }
    }
}

pub(crate) fn places_a_raster(attributes: &Map<String, Value>) -> bool {
    [GEOTRANSFORM, TRANSFORM, SHAPE].iter().any(|name| attributes.contains_key(*name))
}

/// The axes of an array that `attributes` speak of: by `spatial:dimensions`, by the usual names, or else the last two.
pub(crate) fn raster_axes(array: &Variable, attributes: &Map<String, Value>) -> Option<Raster<usize>> {
    let rank = array.shape.len();
    let named = |names: &[&str]| {
        (0..rank)
            .find(|&axis| array.name_of(axis).is_some_and(|own| names.iter().any(|it| own.eq_ignore_ascii_case(it))))
    };
    let listed = array.attributes.get(DIMENSIONS).or(attributes.get(DIMENSIONS)).and_then(Value::as_array);
    if let Some([.., Value::String(rows), Value::String(columns)]) = listed.map(Vec::as_slice) {
        return Some(Raster { rows: named(&[rows])?, columns: named(&[columns])? });
    }
    match (named(&ROW_NAMES), named(&COLUMN_NAMES)) {
        (Some(rows), Some(columns)) => Some(Raster { rows, columns }),
        _ => Some(Raster { rows: rank.checked_sub(2)?, columns: rank - 1 }),
    }
}

/// An affine transform's numbers, which GDAL writes as one text.
fn numbers(transform: &Value) -> Option<Vec<f64>> {
    let numbers: Option<Vec<f64>> = match transform {
        Value::String(text) => {
            text.split([' ', ',']).filter(|word| !word.is_empty()).map(|it| it.parse().ok()).collect()
        }
        other => other.as_array()?.iter().map(|item| Some(json::number(item)?.as_f64())).collect(),
    };
    numbers.filter(|numbers| numbers.len() >= 6 && numbers.iter().all(|number| number.is_finite()))
}

/// Where one transform keeps the corner of a map coordinate, and its change with each column and each row.
struct Terms {
    corner: usize,
    step: Raster<usize>,
}

/// For x, then for y.
fn terms(name: &str) -> [Terms; 2] {
    let terms = |corner, columns, rows| Terms { corner, step: Raster { rows, columns } };
    if name == GEOTRANSFORM { [terms(0, 1, 2), terms(3, 4, 5)] } else { [terms(2, 0, 1), terms(5, 3, 4)] }
}

/// The change of y with each row.
pub(crate) fn row_step(attributes: &Map<String, Value>, name: &str) -> Option<f64> {
    Some(numbers(attributes.get(name)?)?[terms(name)[1].step.rows])
}

/// Moves the corner of the transform called `name` by some cells. False, with nothing changed, if it is malformed.
pub(crate) fn move_corner(attributes: &mut Map<String, Value>, name: &str, by: Raster<f64>) -> bool {
    if by.rows == 0.0 && by.columns == 0.0 {
        return true;
    }
    let Some(transform) = attributes.get_mut(name) else { return true };
    let Some(mut numbers) = numbers(transform) else { return false };
    for Terms { corner, step } in terms(name) {
        numbers[corner] += by.columns * numbers[step.columns] + by.rows * numbers[step.rows];
    }
    *transform = if transform.is_string() { numbers.iter().join(" ").into() } else { numbers.into() };
    true
}

/// Makes each cell of the transform called `name` so many times as large. False, with nothing changed, if it is malformed.
pub(crate) fn enlarge_cells(attributes: &mut Map<String, Value>, name: &str, by: Raster<f64>) -> bool {
    let Some(transform) = attributes.get_mut(name) else { return true };
    let Some(mut numbers) = numbers(transform) else { return false };
    for Terms { step, .. } in terms(name) {
        numbers[step.columns] *= by.columns;
        numbers[step.rows] *= by.rows;
    }
    *transform = if transform.is_string() { numbers.iter().join(" ").into() } else { numbers.into() };
    true
}

/// For what is no raster any more.
pub(crate) fn remove(attributes: &mut Map<String, Value>) {
    for name in [GEOTRANSFORM, TRANSFORM, SHAPE, DIMENSIONS] {
        attributes.shift_remove(name);
    }
}

pub(crate) fn set_shape(attributes: &mut Map<String, Value>, shape: Raster<u64>) {
    if let Some(value) = attributes.get_mut(SHAPE) {
        *value = [shape.rows, shape.columns].into();
    }
}
