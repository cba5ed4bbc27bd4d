//! Names for the axes that plain HDF5 leaves without, since xarray opens no Zarr array that lacks them.

use std::collections::HashMap;

use itertools::Itertools;

use crate::convention::Variable;
use crate::store::split;

/// A name for every axis, by path. As in netCDF, unnamed axes of one length in one group are the same `phony_dim_N`,
/// unless they belong to one array.
pub(super) fn dimension_names<'a>(variables: impl Iterator<Item = &'a Variable>) -> HashMap<&'a str, Vec<String>> {
    let (mut numbers, mut names) = (HashMap::new(), HashMap::new());
    // netCDF numbers those of a subgroup before its parent's.
    for variable in
        variables.sorted_by_cached_key(|variable| format!("{}/\u{10ffff}", split(&format!("/{}", variable.path)).0))
    {
        let mut earlier: Vec<u64> = Vec::new();
        let name = |(axis, &length): (usize, &u64)| {
            if let Some(name) = variable.name_of(axis) {
                return name.to_owned();
            }
            let (repeat, next) = (earlier.iter().filter(|&&other| other == length).count(), numbers.len());
            earlier.push(length);
            format!("phony_dim_{}", numbers.entry((split(&variable.path).0, length, repeat)).or_insert(next))
        };
        names.insert(variable.path.as_str(), variable.shape.iter().enumerate().map(name).collect());
    }
    names
}
