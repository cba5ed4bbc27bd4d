//! The dimension that inputs are joined along.

use itertools::Itertools;

use super::Inputs;
use super::roles::Roles;
use crate::convention::{Clock, Variable};
use crate::engine::coordinates::require_dimension;
use crate::error::{Result, error};
use crate::format::Dataset;
use crate::view::JoinOptions;

pub(super) struct Dimension {
    pub name: String,
    /// Whether no input has it, so that each becomes one step of it.
    pub is_new: bool,
    /// Whether a scalar of its name then gives it a coordinate.
    pub has_scalar: bool,
}

/// The one that is named, or else the one that holds times.
pub(super) fn find(inputs: &Inputs<'_>) -> Result<Dimension> {
    let name = match &inputs.options.dim {
        Some(name) => name.clone(),
        None => of_times(inputs)?,
    };
    let mut arrays = inputs.datasets.iter().flat_map(|dataset| &dataset.arrays);
    let is_new = arrays.clone().all(|array| array.axes_of(&name).is_empty());
    let has_scalar = is_new && arrays.any(|array| is_scalar_named(array, &name));
    let is_a_slip = |own: &str| own.eq_ignore_ascii_case(&name);
    if is_new
        && (name.parse::<usize>().is_ok() || inputs.first().arrays.iter().flat_map(Variable::dimensions).any(is_a_slip))
    {
        require_dimension(&name, &inputs.first().arrays)?;
    }
    Ok(Dimension { name, is_new, has_scalar })
}

pub(super) fn is_scalar_named(array: &Variable, name: &str) -> bool {
    array.shape.is_empty() && array.name == name
}

/// The paths of an input's arrays that may be the coordinate of the dimension.
pub(super) fn candidates_in(dataset: &Dataset, options: &JoinOptions) -> Vec<String> {
    let may_be_it = |array: &&Variable| match &options.dim {
        Some(name) => array.name == *name,
        None => holds_times(dataset, array),
    };
    let mut found = dataset.arrays.iter().filter(|array| array.is_coordinate()).filter(may_be_it).collect_vec();
    if found.is_empty() {
        found = dataset.arrays.iter().filter(|array| array.shape.is_empty()).filter(may_be_it).collect();
    }
    found.into_iter().map(|array| array.path.clone()).collect()
}

fn of_times(inputs: &Inputs<'_>) -> Result<String> {
    let mut names = names_of_times(inputs, |_, array| array.is_coordinate());
    if names.is_empty() {
        names = names_of_times(inputs, |_, array| array.shape.is_empty());
    }
    if names.is_empty() && inputs.options.from_name.is_none() {
        let roles = Roles::of(inputs.first())?;
        let times = inputs.first().arrays.iter().filter(|array| roles.is_listed_time(array));
        names = times.flat_map(Variable::dimensions).unique().map(str::to_owned).collect();
    }
    if names.len() > 1 {
        let listed = names_of_times(inputs, |dataset, array| array.shape.is_empty() && is_listed(dataset, array));
        if listed.len() == 1 && names.contains(&listed[0]) {
            names = listed;
        }
    }
    match &names[..] {
        [only] => Ok(only.clone()),
        [] if inputs.options.from_name.is_some() => Ok("time".to_owned()),
        [] => Err(error!(InvalidArgument, "no coordinate of the inputs holds CF times")
            .suggest("dim", Some("..."), "names the dimension to join along")
            .suggest("from_name", Some("..."), "takes times from the inputs' names")),
        _ => {
            let error = error!(InvalidArgument, "several coordinates hold times: {}", names.join(", "));
            Err(error.suggest("dim", Some("..."), "names the one to join along"))
        }
    }
}

/// Whether some array names it in `coordinates`.
fn is_listed(dataset: &Dataset, scalar: &Variable) -> bool {
    let mut lists = dataset.arrays.iter().filter_map(|array| array.text("coordinates"));
    lists.any(|list| list.split_whitespace().contains(scalar.name.as_str()))
}

fn names_of_times(inputs: &Inputs<'_>, is_candidate: impl Fn(&Dataset, &Variable) -> bool) -> Vec<String> {
    let mut candidates = Vec::new();
    for dataset in &inputs.datasets {
        let own = dataset.arrays.iter().filter(|array| is_candidate(dataset, array));
        candidates.extend(own.map(|array| (dataset, array)));
    }
    let distinct = candidates.into_iter().unique_by(|(_, array)| &array.path);
    let times = distinct.filter(|(dataset, array)| holds_times(dataset, array));
    times.map(|(_, array)| array.name.clone()).unique().collect()
}

fn holds_times(dataset: &Dataset, array: &Variable) -> bool {
    match array.text("units") {
        // Months since a date are CF times too, though they give no dates.
        Some(units) => Clock::parse(units, None).is_some() || units.split_whitespace().nth(1) == Some("since"),
        None => dataset.format.open(array).is_ok_and(|source| Clock::of_numpy(&source.numpy_type).is_some()),
    }
}
