//! Names for the axes that plain HDF5 leaves without, since xarray opens no Zarr array that lacks them.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use crate::convention::{PHONY_DIMENSION, Variable};
use crate::format::zarr::Node;
use crate::store::split;

/// Gives a name at each call, and none that one of `variables` has.
fn fresh_names<'a>(variables: impl IntoIterator<Item = &'a Variable>) -> impl FnMut() -> String {
    let taken: HashSet<_> = variables.into_iter().flat_map(Variable::dimensions).collect();
    let mut names = (0_u64..).map(|number| format!("{PHONY_DIMENSION}{number}"));
    move || names.find(|name| !taken.contains(name.as_str())).unwrap_or_default()
}

/// A name for every axis, by path. As in netCDF, unnamed axes of one length in one group are the same `phony_dim_N`,
/// unless they belong to one array.
pub(super) fn dimension_names<'a>(variables: impl Iterator<Item = &'a Variable>) -> HashMap<&'a str, Vec<String>> {
    // netCDF numbers those of a subgroup before its parent's.
    let order = |variable: &&Variable| format!("{}/\u{10ffff}", split(&format!("/{}", variable.path)).0);
    let variables = variables.sorted_by_cached_key(order).collect_vec();
    let (mut fresh, mut given, mut names) = (fresh_names(variables.clone()), HashMap::new(), HashMap::new());
    for variable in variables {
        let mut earlier: Vec<u64> = Vec::new();
        let name = |(axis, &length): (usize, &u64)| {
            if let Some(name) = variable.name_of(axis) {
                return name.to_owned();
            }
            let repeat = earlier.iter().filter(|&&other| other == length).count();
            earlier.push(length);
            given.entry((split(&variable.path).0, length, repeat)).or_insert_with(&mut fresh).clone()
        };
        names.insert(variable.path.as_str(), variable.shape.iter().enumerate().map(name).collect());
    }
    names
}

/// Renames the axes that shared a name only by their length, where a cut or a join has changed that of some.
pub(crate) fn separate_phony_dimensions(nodes: &mut [Node]) {
    let arrays = nodes.iter_mut().filter(|node| node.is_array).collect_vec();
    let variables = arrays.iter().map(|node| node.variable()).collect_vec();
    let (mut fresh, mut lengths, mut renamed) = (fresh_names(&variables), HashMap::new(), HashMap::new());
    for (node, variable) in arrays.into_iter().zip(&variables) {
        for (axis, &length) in variable.shape.iter().enumerate() {
            let Some(name) = variable.name_of(axis).filter(|name| name.starts_with(PHONY_DIMENSION)) else { continue };
            if *lengths.entry(name).or_insert(length) != length {
                let name = renamed.entry((name, length)).or_insert_with(&mut fresh);
                node.document["dimension_names"][axis] = name.as_str().into();
            }
        }
    }
}
