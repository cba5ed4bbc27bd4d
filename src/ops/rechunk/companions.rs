//! The arrays that others need beside them: coordinates, bounds and the like.

use std::collections::BTreeSet;

use crate::engine::job::Job;
use crate::error::Result;
use crate::format::Dataset;
use crate::store::Location;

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
        let mut companions = Vec::new();
        for axis in 0..variable.shape.len() {
            companions.extend(dataset.coordinate_of(&variable, axis)?);
        }
        for attribute in REFERENCES {
            companions.extend(dataset.named_in(&variable, attribute)?);
        }
        for found in companions {
            if known.insert(found.path.clone()) {
                all.push(found.path.clone());
                waiting.push(found);
            }
        }
    }
    Ok((if all.len() == paths.len() { dataset } else { job.open(location, &all)? }, all))
}
