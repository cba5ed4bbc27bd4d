//! What attributes mean, in any format. No I/O.

mod calendar;
mod coordinate;
pub(crate) mod georeference;
mod interval;
mod masking;
pub(crate) mod meaning;
mod name_format;
pub(crate) mod ome;
pub(crate) mod ome_levels;
mod scale;
mod search;
mod time;
mod time_cells;
mod timestamp;

pub(crate) use coordinate::{Coordinate, Distance, usual_distance};
#[cfg(feature = "cli")]
pub(crate) use interval::parse_interval;
pub(crate) use interval::say_interval;
pub(crate) use masking::{FillRole, VALID_ATTRIBUTES};
pub(crate) use name_format::NameFormat;
pub(crate) use scale::Scale;
pub(crate) use search::Search;
pub(crate) use time::{Clock, Instant, Period};
pub(crate) use time_cells::{Rounding, TimeCells};

use std::collections::{BTreeMap, HashSet};

use serde_json::{Map, Value};

use crate::element::{Bits, Class, DataType, Scalar};
use crate::error::{Result, bail};
use crate::geometry::Region;
use crate::json;
use crate::shared::{Identical, Shared};

pub(crate) const MARKER_ATTRIBUTES: [&str; 2] = ["_FillValue", "missing_value"];
pub(crate) const PACKING_ATTRIBUTES: [&str; 3] = ["scale_factor", "add_offset", "_Unsigned"];
pub(crate) const DOMAIN_ATTRIBUTE: &str = "non_empty_domain";

/// With a number, netCDF's name for an axis that has none.
pub(crate) const PHONY_DIMENSION: &str = "phony_dim_";

/// Hands out such names in order, but none that is taken.
pub(crate) struct PhonyNames {
    taken: HashSet<String>,
    next: u64,
}

impl PhonyNames {
    pub fn beside<'a>(taken: impl Iterator<Item = &'a str>) -> Self {
        Self { taken: taken.filter(|name| name.starts_with(PHONY_DIMENSION)).map(str::to_owned).collect(), next: 0 }
    }

    pub fn take(&mut self) -> String {
        loop {
            let name = format!("{PHONY_DIMENSION}{}", self.next);
            self.next += 1;
            if !self.taken.contains(&name) {
                return name;
            }
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Group {
    /// Empty for the root.
    pub path: String,
    /// The last name of the path, or the store's own name at the root.
    pub name: String,
    pub attributes: Map<String, Value>,
}

impl Group {
    /// A path from this group on, if it leads below it.
    pub fn path_to<'a>(&self, path: &'a str) -> Option<&'a str> {
        if self.path.is_empty() { Some(path) } else { path.strip_prefix(&self.path)?.strip_prefix('/') }
    }
}

/// An array as its names and attributes describe it, whether or not its cells can be decoded.
pub(crate) type Variable = Shared<Declaration>;

#[derive(Clone, Debug, Default)]
pub(crate) struct Declaration {
    /// Within its store or file, and empty if the store is the array.
    pub path: String,
    /// The last name of the path, or the store's own name at the root.
    pub name: String,
    pub shape: Vec<u64>,
    /// One entry per axis, if it names its dimensions.
    pub dimension_names: Option<Vec<Option<String>>>,
    /// For each axis, the path at which its dimension is defined. It is empty in a format that has only names.
    pub dimension_paths: Vec<Option<String>>,
    /// In a file with unnamed axes, a name for each axis, since xarray opens no Zarr array that lacks them.
    pub phony_names: Option<Vec<String>>,
    pub attributes: Map<String, Value>,
    pub fill_role: FillRole,
    /// The names of an enum's values.
    pub labels: BTreeMap<i128, String>,
    pub holds: Holds,
    pub provenance: Provenance,
}

/// What the cells of an array are.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Holds {
    #[default]
    Numbers,
    /// Text, or another real type that only some verbs can carry along. By its name.
    Other(Box<str>),
}

/// Whether stored metadata describes an array.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Provenance {
    #[default]
    Stored,
    /// That of the array at this other path does.
    Like(String),
    /// A view has made it up, or changed its type or rank.
    Remade,
}

/// Why an array that [`Holds::Other`] cells is left out.
pub(crate) fn not_numeric(type_name: &str) -> String {
    format!("the data type {type_name} is not a supported numeric type")
}

impl Declaration {
    pub fn is_numeric(&self) -> bool {
        self.holds == Holds::Numbers
    }
}

impl Identical for Declaration {
    fn is_identical(&self, other: &Self) -> bool {
        // Every field is named, so that a new one cannot be forgotten.
        let Self {
            path,
            name,
            shape,
            dimension_names,
            dimension_paths,
            phony_names,
            attributes,
            fill_role,
            labels,
            holds,
            provenance,
        } = other;
        self.path == *path
            && self.name == *name
            && self.shape == *shape
            && self.dimension_names == *dimension_names
            && self.dimension_paths == *dimension_paths
            && self.phony_names == *phony_names
            && self.attributes.is_identical(attributes)
            && self.fill_role == *fill_role
            && self.labels == *labels
            && self.holds == *holds
            && self.provenance == *provenance
    }
}

/// How stored numbers become physical ones.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Packing {
    pub scale: f64,
    pub offset: f64,
}

impl Packing {
    pub const NONE: Self = Self { scale: 1.0, offset: 0.0 };

    pub fn unpack(self, stored: Scalar) -> Scalar {
        Scalar::Float(stored.as_f64() * self.scale + self.offset)
    }

    /// The cell of this type that comes nearest to a physical value.
    pub fn pack(self, value: f64, stored: DataType) -> Option<Bits> {
        let steps = (value - self.offset) / self.scale;
        Scalar::Float(if stored.class() == Class::Float { steps } else { steps.round() }).to_bits(stored)
    }

    /// The least and the greatest physical value, which a negative scale swaps.
    pub fn unpack_extremes(self, least: Scalar, greatest: Scalar) -> (Scalar, Scalar) {
        let a = self.unpack(least);
        let b = self.unpack(greatest);
        if self.scale < 0.0 { (b, a) } else { (a, b) }
    }

    /// The unpacked cell of this type that a number means, if it misses one only by rounding.
    pub fn snap(self, value: Scalar, stored: DataType) -> Scalar {
        let steps = (value.as_f64() - self.offset) / self.scale;
        match stored.class() {
            Class::Float => {
                Scalar::Float(steps).to_bits(stored).map_or(value, |bits| self.unpack(Scalar::from_bits(bits, stored)))
            }
            _ if (steps - steps.round()).abs() < 0.01 => self.unpack(steps.round().into()),
            _ => value,
        }
    }

    /// How far off an unpacked value may be, given that the cell, the scale and the offset may each be a float32.
    fn rounding(self, value: Scalar) -> f64 {
        2.0 * f64::from(f32::EPSILON) * (self.offset.abs() + value.as_f64().abs())
    }
}

impl Variable {
    pub fn with_shape(mut self, shape: &[u64]) -> Self {
        if self.shape != shape {
            self.shape = shape.to_vec();
        }
        self
    }

    /// Whether it is 1-D and named after its dimension.
    pub fn is_coordinate(&self) -> bool {
        matches!(self.dimension_names.as_deref(), Some([Some(name)]) if *name == self.name)
    }

    /// Whether xarray, which opens only arrays with names, takes its fill value as the mask.
    pub fn masks_by_fill(&self) -> bool {
        self.fill_role == FillRole::Mask
    }

    /// The names that its axes have.
    pub fn dimensions(&self) -> impl Iterator<Item = &str> + Clone {
        self.dimension_names.iter().flatten().filter_map(Option::as_deref)
    }

    /// The axes that a name stands for. A number that is no name is that axis.
    pub fn axes_of(&self, dimension: &str) -> Vec<usize> {
        let named = (0..self.shape.len()).filter(|&axis| self.name_of(axis) == Some(dimension));
        match (named.collect::<Vec<_>>(), dimension.parse()) {
            (none, Ok(axis)) if none.is_empty() && axis < self.shape.len() => vec![axis],
            (axes, _) => axes,
        }
    }

    pub fn name_of(&self, axis: usize) -> Option<&str> {
        self.dimension_names.as_ref()?.get(axis)?.as_deref()
    }

    pub fn dimension_path(&self, axis: usize) -> Option<&str> {
        self.dimension_paths.get(axis)?.as_deref()
    }

    /// Its path, for a message.
    pub fn shown(&self) -> &str {
        if self.path.is_empty() { "the array" } else { &self.path }
    }

    /// The name of each axis, unless it is only one that netCDF made up.
    pub fn real_names(&self) -> Vec<Option<&str>> {
        (0..self.shape.len()).map(|axis| self.name_of(axis).filter(|it| !it.starts_with(PHONY_DIMENSION))).collect()
    }

    pub fn text(&self, attribute: &str) -> Option<&str> {
        self.attributes.get(attribute)?.as_str()
    }

    /// If it holds CF times.
    pub fn clock(&self) -> Option<Clock> {
        Clock::parse(self.text("units")?, self.text("calendar"))
    }

    /// For the bounds of a time. They have its units and calendar unless they name their own, as a bare `days` does not.
    pub fn clock_as_bounds_of(&self, time: &Self) -> Option<Clock> {
        let is_bare_unit_of = |whole: &str, own: &str| {
            whole.split_whitespace().next().is_some_and(|unit| unit.eq_ignore_ascii_case(own.trim()))
        };
        let units = match (self.text("units"), time.text("units")) {
            (Some(own), Some(whole)) if is_bare_unit_of(whole, own) => whole,
            (own, whole) => own.or(whole)?,
        };
        Clock::parse(units, self.text("calendar").or(time.text("calendar")))
    }

    pub fn packing(&self) -> Option<Packing> {
        let number = |name| self.attributes.get(name).and_then(json::number).map(Scalar::as_f64);
        match (number("scale_factor"), number("add_offset")) {
            (None, None) => None,
            (scale, offset) => Some(Packing { scale: scale.unwrap_or(1.0), offset: offset.unwrap_or(0.0) }),
        }
    }

    /// What a consolidation recorded: nothing at all, that nothing was written, or the box that was.
    pub fn recorded_domain(&self) -> Result<Option<Option<Region>>> {
        let shape = &self.shape;
        let Some(value) = self.attributes.get(DOMAIN_ATTRIBUTE) else { return Ok(None) };
        let pairs = serde_json::from_value::<Option<Vec<[u64; 2]>>>(value.clone());
        match pairs
            .ok()
            .filter(|pairs| pairs.iter().flatten().all(|[start, end]| start <= end))
            .map(|pairs| pairs.map(Region::from))
        {
            Some(domain) if domain.as_ref().is_none_or(|domain| Region::whole(shape).contains(domain)) => {
                Ok(Some(domain.filter(|domain| !domain.is_empty())))
            }
            _ => bail!(
                InvalidMetadata,
                "the attribute {DOMAIN_ATTRIBUTE} is {value}, which is not a box within the shape {shape:?}"
            ),
        }
    }
}
