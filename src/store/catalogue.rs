//! Listings of a store whose keys are all known.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::{Folder, Stamp, Walk};
use crate::error::Result;

pub(super) struct Catalogue<T>(pub BTreeMap<String, T>);

impl<T: Sync> Catalogue<T> {
    pub fn get(&self, key: &str) -> Option<&T> {
        self.0.get(key)
    }

    /// With keys relative to `path`.
    fn below(&self, path: &str) -> impl Iterator<Item = (&str, &T)> {
        let prefix = if path.is_empty() { String::new() } else { format!("{path}/") };
        self.0.range(prefix.clone()..).map_while(move |(key, entry)| Some((key.strip_prefix(prefix.as_str())?, entry)))
    }

    pub fn folder(&self, path: &str) -> Folder {
        let mut folder = Folder::default();
        for (key, _) in self.below(path) {
            match key.split_once('/') {
                None => folder.files.push(key.to_owned()),
                Some((name, _)) if folder.folders.last().is_some_and(|last| last == name) => {}
                Some((name, _)) => folder.folders.push(name.to_owned()),
            }
        }
        folder
    }

    pub fn walk(&self, path: &str, walk: &Walk<'_>, stamp: impl Fn(&T) -> Stamp + Sync) -> Result<()> {
        let entries: Vec<_> = self.below(path).collect();
        entries.par_iter().with_max_len(4).try_for_each(|&(key, entry)| (walk.visit)(key, Some(stamp(entry))))
    }
}
