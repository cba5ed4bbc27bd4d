//! Paths within a store or a file: names with `/` between them, and none for the root.

use itertools::Itertools;

pub(crate) fn join(path: &str, name: &str) -> String {
    if path.is_empty() || name.is_empty() { format!("{path}{name}") } else { format!("{path}/{name}") }
}

/// A key's folder and last name.
pub(crate) fn split(key: &str) -> (&str, &str) {
    key.rsplit_once('/').unwrap_or(("", key))
}

/// The names in a path as people write it, as in `./a//b/`.
pub(crate) fn names(given: &str) -> impl Iterator<Item = &str> {
    given.split('/').filter(|name| !["", "."].contains(name))
}

pub(crate) fn tidy(given: &str) -> String {
    names(given).join("/")
}

/// From the nearest up to the root.
pub(crate) fn groups_above(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| (!path.is_empty()).then(|| split(path).0)).skip(1)
}

/// Whether `path` is `group`, or lies below it.
pub(crate) fn is_within(path: &str, group: &str) -> bool {
    group.is_empty() || path.strip_prefix(group).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
