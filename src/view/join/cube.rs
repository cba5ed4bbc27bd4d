//! A cube as it is before it grows: how long each array is, once what a killed run has left is set aside.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::roles::Roles;
use crate::convention::Variable;
use crate::engine::job::Job;
use crate::error::{Result, bail};
use crate::format::Dataset;
use crate::geometry::{Region, Runs};
use crate::store::split;
use crate::view::changes::Changes;
use crate::view::cut::{cells_within, describe_cut};

/// What an append has begun to do to an array. It is recorded first, so that the next run can tell it from data.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Unfinished {
    pub axis: usize,
    /// The length before that run, and the most that such runs may have given it. They are equal if none has.
    pub old_length: u64,
    pub new_length: u64,
    /// Old steps that had no valid cell, and may now have only some of their late ones.
    pub filling: Runs,
}

pub(super) struct Cube<'a> {
    /// By path.
    pub unfinished: &'a BTreeMap<String, Unfinished>,
    /// The stored length of each array that is longer than its coordinate, though no record says why.
    pub unexplained: HashMap<String, u64>,
    pub max_gap: Option<Duration>,
}

impl Cube<'_> {
    /// The dataset with each array cut to the steps that count.
    pub fn settle(&mut self, job: &Job<'_>, dataset: Dataset, dimension: &str) -> Result<Dataset> {
        let mut changes = Changes::to(&dataset)?;
        let roles = Roles::of(&dataset)?;
        let mut first_in_group = HashMap::new();
        let was_killed = self.lengths_were_left_unfinished(&dataset);
        for variable in &mut changes.arrays {
            let Some(&axis) = variable.axes_of(dimension).first() else { continue };
            let stored = variable.shape[axis];
            let recorded = self.recorded_length(variable, axis);
            let length = match roles.coordinate_of(variable, axis)? {
                Some(coordinate) if stored < coordinate.shape[0] => {
                    let [path, shown] = [&variable.path, &dataset.shown];
                    bail!(
                        Refused,
                        "{path} has {stored} steps in {shown}, but {} has {}",
                        coordinate.path,
                        coordinate.shape[0]
                    )
                }
                Some(coordinate) => {
                    if stored > coordinate.shape[0] && recorded != Some(coordinate.shape[0]) {
                        self.unexplained.insert(variable.path.clone(), stored);
                    }
                    coordinate.shape[0]
                }
                None => {
                    let length = if was_killed { recorded.unwrap_or(stored) } else { stored };
                    let group = split(&variable.path).0.to_owned();
                    let (first, expected) = first_in_group.entry(group).or_insert((variable.path.clone(), length));
                    if length != *expected {
                        let path = &variable.path;
                        bail!(
                            Refused,
                            "{path} has {length} steps and {first} has {expected}, and no coordinate says which is right"
                        );
                    }
                    length
                }
            };
            if stored > length {
                let region = Region::whole(&variable.shape).with_range(axis, 0..length);
                changes.cells.insert(variable.path.clone(), cells_within(&dataset, variable, &region)?);
                describe_cut(variable, &region)?;
            }
        }
        Ok(changes.over(job, [dataset]))
    }

    /// The length that an array had before a killed run, if that may have given it the one that it has.
    fn recorded_length(&self, variable: &Variable, axis: usize) -> Option<u64> {
        let record = self.unfinished.get(&variable.path).filter(|record| record.axis == axis)?;
        (record.old_length..=record.new_length).contains(&variable.shape[axis]).then_some(record.old_length)
    }

    /// Whether some array never got the length that a run had begun to write.
    fn lengths_were_left_unfinished(&self, dataset: &Dataset) -> bool {
        self.unfinished.iter().any(|(path, record)| {
            let stored = dataset.array(path).and_then(|array| array.shape.get(record.axis));
            record.new_length > record.old_length && stored == Some(&record.old_length)
        })
    }
}
