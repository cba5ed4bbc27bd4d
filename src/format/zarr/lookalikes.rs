//! What to type instead, for a folder that is no Zarr store.

use std::cmp::Reverse;
use std::fmt::Display;
use std::path::Path;

use itertools::Itertools;

use crate::error::{Error, error};
use crate::format::FILE_SUFFIXES;
use crate::store::is_within;

/// `files` are the keys of all that lies in and below it.
pub(super) fn no_store(shown: &dyn Display, files: &[String]) -> Error {
    let has = |name: &str| files.iter().any(|key| is_within(key, name));
    let error = if has("snapshots") && (has("refs") || has("repo")) {
        error!(
            NotFound,
            "{shown} is an Icechunk repository, which only Python opens: \
             give chunkscan the store of icechunk.Repository.open(storage).readonly_session(\"main\")"
        )
    } else if let Some(pattern) = usual_pattern(files) {
        let folder = shown.to_string();
        let folder = folder.trim_end_matches(std::path::is_separator);
        error!(
            NotFound,
            "{shown} is not a Zarr store, but a folder of files; read them as one by their pattern, '{folder}/{pattern}'"
        )
    } else {
        error!(NotFound, "{shown} is not a Zarr store: there is no zarr.json, .zarray or .zgroup in or below it")
    };
    error.naming_input()
}

/// The one that matches most files of a known format.
fn usual_pattern(files: &[String]) -> Option<String> {
    let pattern_of = |key: &String| {
        let suffix = Path::new(key).extension()?.to_str()?;
        let is_known = FILE_SUFFIXES.contains(&suffix.to_ascii_lowercase().as_str());
        is_known.then(|| format!("{}*.{suffix}", "*/".repeat(key.matches('/').count())))
    };
    let counts = files.iter().filter_map(pattern_of).counts();
    Some(counts.into_iter().min_by_key(|(pattern, count)| (Reverse(*count), pattern.clone()))?.0)
}
