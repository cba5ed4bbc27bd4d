//! The groups of a join, and the attributes that say what time they cover.

use std::collections::BTreeMap;

use super::Inputs;
use crate::convention::Group;
use crate::error::Result;

/// ACDD's. Their values are ISO 8601, which sorts as text.
const START: &str = "time_coverage_start";
const END: &str = "time_coverage_end";

pub(super) struct Groups {
    /// Each as the first input that has it says, in the order of their paths.
    pub joined: Vec<Group>,
    /// The same, without the attributes that hold for the whole join.
    pub uncorrected: Vec<Group>,
}

pub(super) fn join(inputs: &Inputs<'_>) -> Result<Groups> {
    let mut joined = BTreeMap::new();
    for (position, dataset) in inputs.datasets.iter().enumerate() {
        for group in dataset.format.groups().map_err(|error| inputs.blame(position, error))? {
            match joined.get_mut(&group.path) {
                Some(so_far) => Joined::widen(so_far, &group),
                None if position == 0 || inputs.options.merges() => {
                    joined.insert(group.path.clone(), Joined { group, corrected: vec![START, END] });
                }
                None => {}
            }
        }
    }
    let mut groups = Groups { joined: Vec::new(), uncorrected: Vec::new() };
    for Joined { mut group, corrected } in joined.into_values() {
        groups.joined.push(group.clone());
        group.attributes.retain(|name, _| !corrected.contains(&name.as_str()));
        groups.uncorrected.push(group);
    }
    Ok(groups)
}

struct Joined {
    group: Group,
    /// The attributes that every input so far has had.
    corrected: Vec<&'static str>,
}

impl Joined {
    fn widen(&mut self, other: &Group) {
        for name in [START, END] {
            let [own, others] = [&self.group, other].map(|group| group.attributes.get(name).and_then(|it| it.as_str()));
            let Some((own, others)) = own.zip(others) else {
                self.corrected.retain(|&corrected| corrected != name);
                continue;
            };
            let widest = if name == START { own.min(others) } else { own.max(others) }.to_owned();
            self.group.attributes.insert(name.to_owned(), widest.into());
        }
    }
}
