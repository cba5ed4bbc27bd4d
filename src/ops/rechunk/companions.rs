//! The arrays that others need beside them: coordinates, bounds and the like.

use std::collections::BTreeSet;

use crate::convention::Variable;
use crate::engine::job::Job;
use crate::error::Result;
use crate::format::Dataset;
use crate::store::{Location, groups_above, join};

/// The CF attributes that name other variables.
const REFERENCES: [&str; 6] =
    ["coordinates", "bounds", "climatology", "grid_mapping", "cell_measures", "formula_terms"];

/// Opens the arrays at or below `paths` with all that they refer to, and returns the paths of those.
pub(super) fn open_with_companions(
    job: &Job<'_>,
    location: &Location,
    paths: &[String],
) -> Result<(Dataset, Vec<String>)> {
    let dataset = job.open(location, paths)?;
    if paths.is_empty() {
        return Ok((dataset, Vec::new()));
    }
    let mut known: BTreeSet<String> = dataset.arrays.iter().map(|array| array.path.clone()).collect();
    let (mut all, mut waiting) = (paths.to_vec(), dataset.arrays.clone());
    while let Some(variable) = waiting.pop() {
        let words = REFERENCES.iter().filter_map(|name| variable.text(name)).flat_map(str::split_whitespace);
        for name in variable.dimensions().chain(words.map(|word| word.trim_end_matches(':'))) {
            if let Some(found) = named_by(&dataset, &variable, name)?
                && known.insert(found.path.clone())
            {
                all.push(found.path.clone());
                waiting.push(found);
            }
        }
    }
    Ok((if all.len() == paths.len() { dataset } else { job.open(location, &all)? }, all))
}

/// The array that a name stands for: in the variable's own group, or else in the nearest above.
pub(super) fn named_by(dataset: &Dataset, variable: &Variable, name: &str) -> Result<Option<Variable>> {
    let relative = name.trim_start_matches('/');
    if relative.split(['/', '\\']).any(|part| part.is_empty() || part.starts_with('.')) {
        return Ok(None);
    }
    if name.starts_with('/') {
        return dataset.find(relative);
    }
    groups_above(&variable.path).find_map(|group| dataset.find(&join(group, name)).transpose()).transpose()
}
