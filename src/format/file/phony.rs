//! Names for the axes that plain HDF5 leaves without.

use std::collections::HashMap;

use crate::convention::{PhonyNames, Variable};
use crate::store::split;

/// As in netCDF, unnamed axes of one length in one group are the same `phony_dim_N`, unless they belong to one array.
pub(super) fn name_axes(mut variables: Vec<&mut Variable>) {
    let mut fresh = PhonyNames::beside(variables.iter().flat_map(|variable| variable.dimensions()));
    variables.retain(|variable| variable.dimensions().count() < variable.shape.len());
    // netCDF numbers those of a subgroup before its parent's.
    variables.sort_by_cached_key(|variable| format!("{}/\u{10ffff}", split(&format!("/{}", variable.path)).0));
    let mut given = HashMap::new();
    for variable in variables {
        let group = split(&variable.path).0.to_owned();
        let mut unnamed_lengths = Vec::new();
        let mut names = Vec::new();
        for (axis, &length) in variable.shape.iter().enumerate() {
            if let Some(name) = variable.name_of(axis) {
                names.push(name.to_owned());
                continue;
            }
            let repeat = unnamed_lengths.iter().filter(|&&earlier| earlier == length).count();
            unnamed_lengths.push(length);
            names.push(given.entry((group.clone(), length, repeat)).or_insert_with(|| fresh.take()).clone());
        }
        variable.phony_names = Some(names);
    }
}
