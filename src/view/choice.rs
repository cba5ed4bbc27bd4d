//! Some arrays of a dataset, with those that they need beside them: coordinates, bounds and the like.

use std::collections::BTreeSet;

use super::changes::Changes;
use crate::convention::{Group, Variable, ome};
use crate::engine::job::Job;
use crate::error::Result;
use crate::format::Dataset;
use crate::store::{Location, is_within, join, tidy};

/// The CF attributes that name other variables.
const REFERENCES: [&str; 6] =
    ["coordinates", "bounds", "climatology", "grid_mapping", "cell_measures", "formula_terms"];

pub(crate) struct Chosen {
    pub dataset: Dataset,
    /// The paths that were asked for, and those of their companions.
    pub paths: Vec<String>,
}

/// Opens the arrays at or below `paths` with all that they refer to, or everything if there are no paths.
pub(crate) fn open_chosen(job: &Job<'_>, location: &Location, paths: &[String]) -> Result<Chosen> {
    let mut dataset = job.open(location, paths)?;
    if paths.is_empty() {
        return Ok(Chosen { dataset, paths: Vec::new() });
    }
    let with_companions = [paths, &companions(&dataset)?].concat();
    if with_companions.len() > paths.len() {
        dataset = job.open(location, &with_companions)?;
    }
    Ok(Chosen { dataset: with_chosen_groups(job, dataset, paths)?, paths: with_companions })
}

/// Like [`open_chosen`], for one of several inputs, which may lack some of the paths.
///
/// Its steps count even then, so it also keeps the arrays that `steps_in` names.
pub(super) fn open_what_there_is(
    job: &Job<'_>,
    location: &Location,
    paths: &[String],
    steps_in: impl Fn(&Dataset) -> Vec<String>,
) -> Result<Dataset> {
    let mut dataset = job.open(location, &[])?;
    if paths.is_empty() {
        return Ok(dataset);
    }
    let steps = steps_in(&dataset);
    dataset.retain(|path| is_chosen(path, paths) || steps.iter().any(|own| own == path));
    for path in companions(&dataset)? {
        let found = dataset.find(&path)?;
        dataset.arrays.extend(found);
    }
    dataset.arrays.sort_by(|first, second| first.path.cmp(&second.path));
    with_chosen_groups(job, dataset, paths)
}

pub(super) fn is_chosen(path: &str, paths: &[String]) -> bool {
    paths.iter().any(|chosen| is_within(path, &tidy(chosen)))
}

fn with_chosen_groups(job: &Job<'_>, dataset: Dataset, paths: &[String]) -> Result<Dataset> {
    let mut changes = Changes::to(&dataset)?;
    let holds_an_array = |group: &Group| dataset.arrays.iter().any(|array| group.path_to(&array.path).is_some());
    let is_above_a_path = |group: &Group| paths.iter().any(|path| is_within(&tidy(path), &group.path));
    changes.groups.retain(|group| is_chosen(&group.path, paths) || is_above_a_path(group) || holds_an_array(group));
    for group in &mut changes.groups {
        if !is_chosen(&group.path, paths) {
            list_only_chosen_levels(job, group, &dataset);
        }
    }
    Ok(changes.over(job, [dataset]))
}

/// The paths of the arrays that the dataset's own lead to, directly or not.
fn companions(dataset: &Dataset) -> Result<Vec<String>> {
    let mut found = BTreeSet::new();
    let mut waiting = dataset.arrays.clone();
    while let Some(variable) = waiting.pop() {
        for companion in referred_to(dataset, &variable)? {
            if dataset.array(&companion.path).is_none() && found.insert(companion.path.clone()) {
                waiting.push(companion);
            }
        }
    }
    Ok(found.into_iter().collect())
}

fn referred_to(dataset: &Dataset, variable: &Variable) -> Result<Vec<Variable>> {
    let mut found = Vec::new();
    for axis in 0..variable.shape.len() {
        found.extend(dataset.coordinate_of(variable, axis)?);
    }
    for attribute in REFERENCES {
        found.extend(dataset.named_in(variable, attribute)?);
    }
    Ok(found)
}

/// An OME group above the chosen arrays may list more than there is.
fn list_only_chosen_levels(job: &Job<'_>, Group { path, name, attributes }: &mut Group, dataset: &Dataset) {
    if !attributes.contains_key("ome") && !ome::is_ome_group(name, attributes) {
        return;
    }
    if !ome::retain_levels(attributes, |level| dataset.array(&join(path, &tidy(level))).is_some()) {
        job.meter.warn(format!("the OME attributes of /{path} may list parts that were not chosen"));
    }
}
