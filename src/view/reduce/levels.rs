//! A pyramid: the input, and levels that each have half the cells of the last along some dimensions.

use std::collections::HashSet;
use std::str::FromStr;

use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::over::{Coarse, Over, Span};
use super::statistics::missing_cell;
use super::support::LastWindow;
use super::{Axes, Computed, Input, Roles, put_blank};
use crate::convention::georeference::raster_axes;
use crate::convention::{DOMAIN_ATTRIBUTE, Group, Provenance, Variable, ome_levels};
use crate::element::{Class, EmptyRule, Form, Outcome, Statistic};
use crate::engine::job::Job;
use crate::engine::reduce::{Level, Method, Reduction};
use crate::error::{Error, Result, bail, error};
use crate::format::Dataset;
use crate::geometry::{ChunkGrid, Groups};
use crate::source::Description;
use crate::store::{join, split, tidy};
use crate::view::changes::{Cells, Changes};

/// How a cell of a coarser level is made from those of the finest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resampling {
    /// Of the finite valid cells. Integers round half to even.
    Mean,
    /// The least of those.
    Min,
    /// The greatest of those.
    Max,
    /// The first cell, whatever it is.
    Nearest,
}

impl Resampling {
    fn name(self) -> &'static str {
        ["mean", "min", "max", "nearest"][self as usize]
    }
}

impl FromStr for Resampling {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = [Self::Mean, Self::Min, Self::Max, Self::Nearest].into_iter().find(|it| it.name() == text);
        found.ok_or_else(|| error!(InvalidArgument, "expected mean, min, max or nearest"))
    }
}

/// What a pyramid is asked to be.
pub(crate) struct Halving<'a> {
    /// With none, the usual ones.
    pub dimensions: &'a [String],
    pub levels: Option<u32>,
    pub resampling: Option<Resampling>,
    /// The chunk that an array is going to be written in.
    pub chunk_of: &'a dyn Fn(&Variable, &Description) -> Result<Vec<u64>>,
}

/// An array that gets levels.
struct Halved {
    input: Input,
    /// For each axis.
    is_halved: Vec<bool>,
    resampling: Resampling,
}

impl Halved {
    fn windows(&self, level: u32) -> Vec<u64> {
        self.is_halved.iter().map(|&is_halved| if is_halved { 1 << level } else { 1 }).collect()
    }

    fn groups(&self, level: u32) -> Groups {
        self.input.groups(&self.windows(level).into_iter().map(Coarse::windows).collect_vec())
    }

    /// How many levels there are when the last has no more than these edges.
    fn levels_down_to(&self, edges: &[u64]) -> u32 {
        let axes = itertools::izip!(&self.input.description.variable.shape, edges, &self.is_halved);
        let halvings = axes
            .filter(|(.., is_halved)| **is_halved)
            .map(|(length, &edge, _)| length.div_ceil(edge).next_power_of_two());
        1 + halvings.max().unwrap_or(1).ilog2()
    }

    fn method(&self, reduction: &Reduction) -> Method {
        let statistic = match self.resampling {
            Resampling::Mean => Statistic::Mean,
            Resampling::Min => Statistic::Min,
            Resampling::Max => Statistic::Max,
            Resampling::Nearest => return Method::First,
        };
        let own = &self.input.description;
        let is_reversed = own.variable.packing().is_some_and(|packing| packing.scale < 0.0);
        let missing = missing_cell(own, &reduction.judge).unwrap_or(0);
        let data_type = reduction.judge.data_type;
        Method::Statistics(vec![Outcome { statistic, form: Form::Stored { is_reversed }, data_type, missing }])
    }

    /// Of one of its levels, whose attributes `variable` has.
    fn description(&self, mut variable: Variable, level: u32) -> Result<Description> {
        let own = &self.input.description;
        if level > 0 {
            // A filter that rounds would refuse a mean.
            if !own.chain.is_lossless() && self.resampling == Resampling::Mean {
                variable.provenance = Provenance::Remade;
            }
            for name in ["actual_range", DOMAIN_ATTRIBUTE] {
                variable.attributes.shift_remove(name);
            }
        }
        let chunks = ChunkGrid::regular(&self.groups(level).reduced_shape(), &own.chunks.longest_edges())?;
        Ok(Description {
            numpy_type: own.numpy_type.clone(),
            ..Description::plain(variable, own.data_type, own.fill, chunks)
        })
    }
}

/// The same array at another path.
fn moved(variable: &Variable, path: String) -> Variable {
    let mut moved = variable.clone();
    if moved.provenance == Provenance::Stored {
        moved.provenance = Provenance::Like(variable.path.clone());
    }
    moved.name = split(&path).1.to_owned();
    moved.path = path;
    moved
}

struct Builder<'a> {
    roles: &'a Roles<'a>,
    asked: &'a Halving<'a>,
    all: Changes,
    computed: Computed,
}

/// `copies` says whether the finest level may be a copy of the input's objects, where it has any.
pub(crate) fn levels(
    job: &Job<'_>,
    dataset: Dataset,
    asked: &Halving<'_>,
    copies: bool,
) -> Result<(Dataset, Computed)> {
    let roles = Roles::new(job, &dataset, LastWindow::OnTheGrid)?;
    let mut builder = Builder { roles: &roles, asked, all: Changes::to(&dataset)?, computed: Computed::default() };
    let images =
        builder.all.groups.iter().filter_map(|group| Some((group.path.clone(), finest_of(group, &dataset)?.clone())));
    let images = images.collect_vec();
    if images.is_empty() {
        builder.of_cube(copies)?
    } else {
        builder.of_images(&images, copies)?
    }
    let Builder { mut all, computed, .. } = builder;
    all.arrays.sort_by(|first, second| first.path.cmp(&second.path));
    all.groups.sort_by(|first, second| first.path.cmp(&second.path));
    drop(roles);
    Ok((all.over(job, [dataset]), computed))
}

/// The first of an OME-Zarr image's levels, if the group is one.
fn finest_of<'a>(group: &Group, dataset: &'a Dataset) -> Option<&'a Variable> {
    let finest = dataset.array(&join(&group.path, &tidy(ome_levels::paths(&group.attributes).first()?)))?;
    // Map pyramids list their levels in the same way, but those are groups.
    finest.dimension_names.is_some().then_some(finest)
}

impl Builder<'_> {
    fn dataset(&self) -> &Dataset {
        self.roles.coordinates.dataset
    }

    fn axes(&self, dimensions: &[String], level: u32) -> Result<Axes> {
        self.roles.axes(&Over(dimensions.iter().map(|name| (name.clone(), Span::Steps(1 << level))).collect()))
    }

    fn halved(&self, variable: &Variable, axes: &Axes, resampling: Option<Resampling>) -> Result<Halved> {
        let input = Input::open(self.dataset(), variable).map_err(|error| error.in_array(&variable.path))?;
        let has_no_mean = matches!(input.description.data_type.class(), Class::Complex | Class::Time);
        let has_flags = ["flag_values", "flag_masks"].iter().any(|name| variable.attributes.contains_key(*name));
        let usual = if has_flags || !variable.labels.is_empty() { Resampling::Nearest } else { Resampling::Mean };
        let resampling = if has_no_mean { Resampling::Nearest } else { resampling.unwrap_or(usual) };
        let is_halved = match axes.get(&variable.path) {
            Some(axes) => axes.iter().map(|axis| !axis.is_kept()).collect(),
            None => vec![false; variable.shape.len()],
        };
        Ok(Halved { input, is_halved, resampling })
    }

    fn count(&self, arrays: &[Halved]) -> Result<u32> {
        let mut count = 1;
        for array in arrays {
            let own = &array.input.description;
            let edges = match self.asked.levels {
                Some(_) => vec![1; own.variable.shape.len()],
                None => (self.asked.chunk_of)(&own.variable, own)?,
            };
            count = count.max(array.levels_down_to(&edges));
        }
        Ok(count.min(self.asked.levels.unwrap_or(u32::MAX)))
    }

    /// Adds the levels of one array, each with the path and the attributes of one of `variables`.
    fn add(&mut self, array: &Halved, variables: Vec<Variable>, copies: bool) -> Result<()> {
        let own = &array.input.description;
        let judge = own.masking().judge(EmptyRule::Auto)?.without_background();
        let mut reduction = Reduction { parts: array.input.parts.clone(), judge, levels: Vec::new() };
        let is_copied = variables.len() == 1 || (copies && self.dataset().format.objects(&own.variable)?.is_some());
        if is_copied && variables.len() > 1 {
            self.computed.read_anyway.insert(variables[0].path.clone());
        }
        for (level, variable) in (0..).zip(variables) {
            if level == 0 && is_copied {
                self.put_moved(variable, &own.variable);
                continue;
            }
            let from_previous = |previous: Groups| Groups { shape: previous.reduced_shape(), ..array.groups(1) };
            let method = if level == 0 { Method::First } else { array.method(&reduction) };
            reduction.levels.push(Level {
                groups: array.groups(level),
                of_previous: (level > 1).then(|| from_previous(array.groups(level - 1))),
                method,
                has_axis: vec![true; array.is_halved.len()],
                paths: vec![variable.path.clone()],
            });
            put_blank(&mut self.all, &array.description(variable, level)?)?;
        }
        self.computed.request += &format!("{} {:?} ", array.resampling.name(), array.windows(1));
        self.computed.reductions.extend((!reduction.levels.is_empty()).then_some(reduction));
        Ok(())
    }

    fn put_moved(&mut self, variable: Variable, original: &Variable) {
        self.put(variable, Cells::Moved(original.clone()));
    }

    fn put(&mut self, variable: Variable, cells: Cells) {
        let position = self.all.arrays.partition_point(|array| array.path < variable.path);
        self.all.cells.insert(variable.path.clone(), cells);
        self.all.arrays.insert(position, variable);
    }

    /// `images` are the path of each group, with its finest level.
    fn of_images(&mut self, images: &[(String, Variable)], copies: bool) -> Result<()> {
        let usual = ["y".to_owned(), "x".to_owned()];
        let axes = self.axes(if self.asked.dimensions.is_empty() { &usual } else { self.asked.dimensions }, 1)?;
        let are_labels = |group: &str| split(split(group).0).1 == "labels";
        let mut arrays = Vec::new();
        for (group, finest) in images {
            let position = self.all.groups.partition_point(|other| other.path < *group);
            let attributes = &self.all.groups[position].attributes;
            let is_marked =
                attributes.get("ome").unwrap_or(&Value::Null).get("image-label").or(attributes.get("image-label"));
            let resampling = match are_labels(group) || is_marked.is_some() {
                true if images.len() > 1 => Some(Resampling::Nearest),
                true => self.asked.resampling.or(Some(Resampling::Nearest)),
                false => self.asked.resampling,
            };
            arrays.push(self.halved(finest, &axes, resampling)?);
        }
        let count = self.count(&arrays)?;
        for ((path, finest), array) in images.iter().zip(&arrays) {
            let position = self.all.groups.partition_point(|other| other.path < *path);
            let attributes = &mut self.all.groups[position].attributes;
            let old: HashSet<String> =
                ome_levels::paths(attributes).iter().map(|level| join(path, &tidy(level))).collect();
            let windows = (0..count).map(|level| array.windows(level)).collect_vec();
            if ome_levels::replace(attributes, &windows, array.resampling.name()).is_none() {
                bail!(
                    Unsupported,
                    "the image /{path} gives no scale in numbers, which the levels of OME-Zarr 0.5 need"
                );
            }
            self.all.arrays.retain(|array| !old.contains(&array.path));
            self.add(array, (0..count).map(|level| moved(finest, join(path, &level.to_string()))).collect(), copies)?;
        }
        Ok(())
    }

    /// The rows and columns of the array with the most axes.
    fn usual_dimensions(&self) -> Vec<String> {
        let numbers = self.roles.data().filter(|array| array.is_numeric());
        let Some(widest) = numbers.max_by_key(|array| array.shape.len()) else { return Vec::new() };
        let rank = widest.shape.len();
        let axes = match raster_axes(widest, &widest.attributes) {
            Some(raster) => vec![raster.rows, raster.columns],
            None => (rank.saturating_sub(2)..rank).collect(),
        };
        axes.into_iter().map(|axis| widest.name_of(axis).map_or(axis.to_string(), str::to_owned)).collect()
    }

    /// Each level is a group with all that the input has.
    fn of_cube(&mut self, copies: bool) -> Result<()> {
        let root = self.all.groups.first().filter(|group| group.path.is_empty()).cloned();
        let mut root = root.unwrap_or(Group { path: String::new(), name: String::new(), attributes: Map::new() });
        if root.attributes.contains_key("multiscales") {
            bail!(InvalidArgument, "{} has levels already; give the group of its finest", self.dataset().shown);
        }
        let dimensions =
            if self.asked.dimensions.is_empty() { self.usual_dimensions() } else { self.asked.dimensions.to_vec() };
        let axes = self.axes(&dimensions, 1)?;
        let is_halved = |array: &&Variable| array.is_numeric() && axes.contains_key(&array.path);
        let halved = |variable| self.halved(variable, &axes, self.asked.resampling);
        let arrays: Vec<Halved> = self.roles.data().filter(is_halved).map(halved).try_collect()?;
        let Some(widest) = arrays.iter().max_by_key(|array| array.is_halved.len()) else {
            bail!(InvalidArgument, "no array of numbers has a dimension to halve, besides coordinates");
        };

        let count = self.count(&arrays)?;
        self.all.arrays.clear();
        self.all.groups.clear();
        let mut variables = vec![Vec::new(); arrays.len()];
        for level in 0..count {
            let data = self.add_group(level, &self.axes(&dimensions, level)?)?;
            for (own, variable) in variables.iter_mut().zip(data) {
                own.push(variable);
            }
        }
        for (array, variables) in arrays.iter().zip(variables) {
            self.add(array, variables, copies)?;
        }
        declare_levels(&mut root.attributes, widest, count);
        self.all.groups.push(root);
        Ok(())
    }

    /// Adds all of a level but the data that is halved, and gives the variables of that.
    fn add_group(&mut self, level: u32, axes: &Axes) -> Result<Vec<Variable>> {
        let dataset = self.roles.coordinates.dataset;
        let is_data = |array: &Variable| {
            array.is_numeric() && axes.contains_key(&array.path) && !self.roles.supporting.contains(&array.path)
        };
        let mut changes = Changes::to(dataset)?;
        if level > 0 {
            let data;
            (changes, data) = self.roles.without_data(axes)?;
            changes.arrays.extend(data);
            self.roles.forget_gone(&mut changes)?;
        }
        let within = |path: &str| tidy(&join(&level.to_string(), path));
        if changes.groups.is_empty() {
            changes.groups.push(Group { path: String::new(), name: String::new(), attributes: Map::new() });
        }
        for group in changes.groups {
            let path = within(&group.path);
            self.all.groups.push(Group { name: split(&path).1.to_owned(), path, ..group });
        }
        let (data, others): (Vec<_>, Vec<_>) = changes.arrays.into_iter().partition(is_data);
        for variable in others {
            let cells = changes.cells.remove(&variable.path).unwrap_or_else(|| Cells::Moved(variable.clone()));
            self.put(moved(&variable, within(&variable.path)), cells);
        }
        let path_of = |variable: &Variable| within(if variable.path.is_empty() { "data" } else { &variable.path });
        Ok(data.iter().map(|variable| moved(variable, path_of(variable))).collect())
    }
}

/// By the `multiscales` convention of Zarr. Its scales are for the axes of `array`.
fn declare_levels(attributes: &mut Map<String, Value>, array: &Halved, count: u32) {
    let method = if array.resampling == Resampling::Mean { "average" } else { array.resampling.name() };
    let transform = |level: u32| {
        let scale = array.windows(level.min(1)).into_iter().map(|window| window as f64).collect_vec();
        json!({"translation": vec![0.0; scale.len()], "scale": scale})
    };
    let mut layout = vec![json!({"asset": "0", "transform": transform(0)})];
    for level in 1..count {
        let [asset, derived_from] = [level, level - 1].map(|level| level.to_string());
        layout.push(
            json!({"asset": asset, "derived_from": derived_from, "transform": transform(level), "resampling_method": method}),
        );
    }
    attributes.insert("multiscales".into(), json!({"layout": layout}));

    let convention = json!({
        "uuid": "d35379db-88df-4056-af3a-620245f8e347",
        "schema_url": "https://raw.githubusercontent.com/zarr-conventions/multiscales/refs/tags/v0.1/schema.json",
        "name": "multiscales",
    });
    let mut conventions = attributes.get("zarr_conventions").and_then(Value::as_array).cloned().unwrap_or_default();
    conventions.push(convention);
    attributes.insert("zarr_conventions".into(), conventions.into());
}
