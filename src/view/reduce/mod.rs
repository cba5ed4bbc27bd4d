//! A dataset whose cells each stand for a group of another's. Its arrays are only described here, and reductions fill them.

mod levels;
mod over;
mod statistics;
mod support;

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

pub use self::levels::Resampling;
pub(crate) use self::levels::{Halving, levels};
pub use self::over::Over;
use self::over::{Becomes, Coarse, Span};
use self::statistics::Described;
use self::support::{LastWindow, Support};
use super::attributes::coarsen_georeference;
use super::changes::Changes;
use crate::convention::{Group, Variable, ome, ome_levels};
use crate::element::{Class, EmptyRule, Statistic};
use crate::engine::coordinates::{Along, Coordinates};
use crate::engine::job::Job;
use crate::engine::reduce::{Level, Method, Reduction};
use crate::error::{Result, bail};
use crate::format::Dataset;
use crate::geometry::Groups;
use crate::source::{Description, MadeUp, Part};
use crate::store::{join, split};

/// How the arrays of a view are filled that hold nothing by themselves.
#[derive(Default)]
pub(crate) struct Computed {
    pub reductions: Vec<Reduction>,
    /// The paths of the stored arrays that a reduction decodes, so that they need no other check on their way.
    pub read_anyway: HashSet<String>,
    /// In words, for a resumed run to know it by.
    pub request: String,
}

/// By the path of each array that has a reduced axis, what becomes of each of its axes.
type Axes = HashMap<String, Vec<Coarse>>;

/// An array to reduce.
struct Input {
    /// With the shape of the whole, and the cells of its first part.
    description: Description,
    parts: Vec<Part>,
}

impl Input {
    fn open(dataset: &Dataset, variable: &Variable) -> Result<Self> {
        let parts = dataset.format.parts(variable)?;
        let first = parts[0].array.description();
        Ok(Self { description: Description { variable: variable.clone(), ..first.clone() }, parts })
    }

    fn groups(&self, axes: &[Coarse]) -> Groups {
        Groups {
            shape: self.description.variable.shape.clone(),
            axes: axes.iter().map(|it| it.grouping.clone()).collect(),
        }
    }
}

/// The arrays of one dataset, by what a reduction does with them.
struct Roles<'a> {
    job: &'a Job<'a>,
    coordinates: Coordinates<'a>,
    /// The paths of coordinates, bounds and mappings.
    supporting: HashSet<String>,
    support: Support<'a>,
}

impl<'a> Roles<'a> {
    fn new(job: &'a Job<'a>, dataset: &'a Dataset, last_window: LastWindow) -> Result<Self> {
        let mut supporting = dataset.supporting_arrays()?;
        // An array that stands alone is meant, whatever it is to others.
        if dataset.arrays.len() == 1 {
            supporting.clear();
        }
        Ok(Self {
            job,
            coordinates: Coordinates::new(job, dataset),
            supporting,
            support: Support::new(job, dataset, last_window)?,
        })
    }

    fn data(&self) -> impl Iterator<Item = &'a Variable> + Clone {
        self.coordinates.dataset.arrays.iter().filter(|array| !self.supporting.contains(&array.path))
    }

    /// A number stands for that axis of the array with the most, and so for the dimension there, if that has a name.
    fn name_of(&self, given: &str) -> Result<String> {
        self.coordinates.require_axis(given)?;
        let is_a_name = self.coordinates.dataset.arrays.iter().flat_map(Variable::dimensions).contains(&given);
        let widest = self.data().max_by_key(|array| array.shape.len());
        let named = given.parse().ok().filter(|_| !is_a_name).and_then(|axis| widest?.name_of(axis));
        Ok(named.unwrap_or(given).to_owned())
    }

    fn axes(&self, over: &Over) -> Result<Axes> {
        let mut all = Axes::new();
        let mut by_time = HashMap::<String, Coarse>::new();
        for (given, span) in &over.0 {
            let name = self.name_of(given)?;
            for variable in &self.coordinates.dataset.arrays {
                for along in self.coordinates.axes(variable, &name)? {
                    let coarse = match *span {
                        Span::Whole => Coarse::whole(variable.shape[along.axis]),
                        Span::Steps(steps) => Coarse::windows(steps),
                        _ => self.by_dates(variable, &along, *span, &name, &mut by_time)?,
                    };
                    let axes =
                        all.entry(variable.path.clone()).or_insert_with(|| vec![Coarse::KEPT; variable.shape.len()]);
                    if !axes[along.axis].is_kept() {
                        bail!(InvalidArgument, "{given:?} is an axis of {} that is named twice", variable.shown());
                    }
                    axes[along.axis] = coarse;
                }
            }
        }
        Ok(all)
    }

    fn by_dates(
        &self,
        variable: &Variable,
        along: &Along,
        span: Span,
        name: &str,
        by_time: &mut HashMap<String, Coarse>,
    ) -> Result<Coarse> {
        let source = self.coordinates.source(variable, along)?;
        let coordinate = self.coordinates.all(variable, along)?;
        let clock = coordinate.as_ref().and_then(|coordinate| coordinate.scale.clock());
        let (Some(source), Some(coordinate), Some(clock)) = (source, &coordinate, clock) else {
            bail!(
                InvalidArgument,
                "{name} has no dates, so it has no periods; give a number of steps, as in {name}=4, or name a coordinate that has dates"
            );
        };
        let time = &source.variable.path;
        if !by_time.contains_key(time) {
            by_time.insert(time.clone(), Coarse::by_dates(span, time, coordinate, clock, variable.shape[along.axis])?);
        }
        Ok(by_time[time].clone())
    }

    /// The dataset with new coordinates, and without the data along these axes, which it gives apart.
    fn without_data(&self, axes: &Axes) -> Result<(Changes, Vec<Variable>)> {
        let dataset = self.coordinates.dataset;
        let mut changes = Changes::to(dataset)?;
        let window_of = |array: &Variable, axis: usize| axes.get(&array.path).map_or(Some(1), |own| own[axis].window());
        coarsen_georeference(self.job, &self.coordinates, &mut changes, window_of)?;

        let reduced = changes.arrays.extract_if(.., |array| axes.contains_key(&array.path)).collect_vec();
        let mut data = Vec::new();
        for variable in reduced {
            if !variable.is_numeric() {
                self.leave_out(&variable, "it does not hold numbers");
            } else if self.supporting.contains(&variable.path) {
                let made = self.support.reduced(&variable, &axes[&variable.path]);
                for source in made.map_err(|error| error.in_array(&variable.path))? {
                    if changes.array_mut(&source.variable.path).is_some() {
                        bail!(Refused, "the reduction makes an array {}, and the input has one", source.variable.path);
                    }
                    changes.put(&source);
                }
            } else {
                data.push(variable);
            }
        }
        Ok((changes, data))
    }

    fn leave_out(&self, variable: &Variable, why: &str) {
        self.job.meter.warn(format!("{} is left out, since {why}", variable.shown()));
    }

    /// Takes the names of arrays that are gone out of the attributes of those that are left.
    fn forget_gone(&self, changes: &mut Changes) -> Result<()> {
        let dataset = self.coordinates.dataset;
        let left: HashSet<String> = changes.arrays.iter().map(|array| array.path.clone()).collect();
        for variable in &mut changes.arrays {
            for attribute in ["coordinates", "ancillary_variables", "bounds", "climatology", "cell_measures"] {
                let Some(words) = variable.text(attribute) else { continue };
                let mut kept = Vec::new();
                for word in words.split_whitespace() {
                    if dataset.named_by(variable, word)?.is_none_or(|named| left.contains(&named.path)) {
                        kept.push(word);
                    }
                }
                if kept.len() == words.split_whitespace().count() {
                    continue;
                }
                let kept = kept.join(" ");
                if kept.is_empty() || kept.contains(':') {
                    variable.attributes.shift_remove(attribute);
                } else {
                    variable.attributes.insert(attribute.into(), kept.into());
                }
            }
        }
        Ok(())
    }
}

/// Adds an array that reads as one value until a reduction fills it.
fn put_blank(changes: &mut Changes, description: &Description) -> Result<()> {
    let path = &description.variable.path;
    if changes.array_mut(path).is_some() {
        bail!(Refused, "the reduction makes an array {path}, and the input has one");
    }
    changes.put(&MadeUp::absent(description.clone()));
    Ok(())
}

pub(crate) fn reduce(
    job: &Job<'_>,
    dataset: Dataset,
    over: &Over,
    statistics: &[Statistic],
    rule: EmptyRule,
) -> Result<(Dataset, Computed)> {
    let roles = Roles::new(job, &dataset, LastWindow::AtItsCells)?;
    let axes = roles.axes(over)?;
    let (mut changes, data) = roles.without_data(&axes)?;
    let request = format!("{over} {} {}", statistics.iter().format(","), rule.text());
    let mut computed = Computed { request, ..Computed::default() };
    for variable in &data {
        let input = Input::open(&dataset, variable).map_err(|error| error.in_array(&variable.path))?;
        if matches!(input.description.data_type.class(), Class::Complex | Class::Time) {
            roles.leave_out(variable, &format!("{} has no statistics", input.description.data_type));
            continue;
        }
        let reduction = statistics_of(job, input, &axes[&variable.path], statistics, rule, &mut changes);
        computed.reductions.push(reduction.map_err(|error| error.in_array(&variable.path))?);
    }
    if computed.reductions.is_empty() {
        bail!(InvalidArgument, "no array of real numbers lies along {over}, besides coordinates");
    }
    if changes.groups.is_empty() && statistics.len() > 1 {
        changes.groups.push(Group { path: String::new(), name: data[0].name.clone(), attributes: Default::default() });
    }
    correct_images(job, &mut changes.groups, &dataset, &axes, statistics.len() > 1);
    roles.forget_gone(&mut changes)?;
    drop(roles);
    Ok((changes.over(job, [dataset]), computed))
}

fn statistics_of(
    job: &Job<'_>,
    input: Input,
    axes: &[Coarse],
    statistics: &[Statistic],
    rule: EmptyRule,
    changes: &mut Changes,
) -> Result<Reduction> {
    let own = &input.description;
    let judge = job.judge(&own.masking(), rule)?.without_background();
    let groups = input.groups(axes);
    let outcomes: Vec<_> = statistics.iter().map(|&it| statistics::outcome(it, own, &judge, &groups)).try_collect()?;
    let path_of = |statistic: &Statistic| match split(&own.variable.path) {
        _ if statistics.len() == 1 => own.variable.path.clone(),
        (_, "") => statistic.to_string(),
        (group, name) => join(group, &format!("{name}_{statistic}")),
    };
    let level = Level {
        groups,
        of_previous: None,
        method: Method::Statistics(outcomes.clone()),
        has_axis: axes.iter().map(|axis| !matches!(axis.becomes, Becomes::Nothing)).collect(),
        paths: statistics.iter().map(path_of).collect(),
    };
    let reduction = Reduction { parts: input.parts, judge, levels: vec![level] };
    let level = &reduction.levels[0];
    for (outcome, path, blank) in itertools::izip!(&outcomes, &level.paths, reduction.blanks(level)) {
        let mut variable = own.variable.clone();
        if *path != variable.path {
            variable.name = split(path).1.to_owned();
            variable.path = path.clone();
        }
        let described = Described { input: own, judge: &reduction.judge, rule, axes, level, outcome, blank };
        put_blank(changes, &described.description(variable)?)?;
    }
    Ok(reduction)
}

/// Keeps each OME-Zarr image one, if what is left of it can be.
fn correct_images(job: &Job<'_>, groups: &mut [Group], dataset: &Dataset, axes: &Axes, are_renamed: bool) {
    for group in groups {
        let Some(level) = ome_levels::paths(&group.attributes).first().map(|&level| level.to_owned()) else { continue };
        let path = join(&group.path, &level);
        let (Some(axes), Some(array)) = (axes.get(&path), dataset.array(&path)) else { continue };
        if ome::channel_axis(&group.attributes, &level, array.shape.len()).is_some_and(|axis| !axes[axis].is_kept()) {
            ome_levels::remove(&mut group.attributes, &["omero"]);
        }
        let windows = axes.iter().map(Coarse::window).collect_vec();
        if are_renamed || ome_levels::reduce(&mut group.attributes, &windows).is_none() {
            ome_levels::remove(&mut group.attributes, &["multiscales", "omero", "image-label"]);
            job.meter.warn(format!(
                "/{} is no OME-Zarr image once it is reduced so, and loses those attributes",
                group.path
            ));
        }
    }
}
