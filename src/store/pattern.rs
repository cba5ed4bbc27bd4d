//! Locations with `*` in them, for more inputs than a command line holds. No other character is special.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use url::Url;

use super::location::Place;
use super::{Location, Opener, split};
use crate::error::{Error, Result, bail, error};

impl Location {
    /// What a list or a pattern stands for. `None` for one store or file, even if it has a `*` in its name.
    pub(crate) fn several(&self, opener: &Opener) -> Result<Option<Vec<Self>>> {
        let is_on_the_web = matches!(self.place(), Ok(Place::Remote(url)) if url.scheme().starts_with("http"));
        if is_on_the_web {
            return Ok(None);
        }
        let matches = self.clone().expanded(opener)?;
        let is_one = self.members.is_none() && matches.iter().any(|found| found.to_string() == self.to_string());
        Ok((!is_one).then_some(matches))
    }

    /// Itself, what it lists, or if it has a `*` and names nothing, what it matches, sorted with runs of digits as numbers.
    pub(crate) fn expanded(self, opener: &Opener) -> Result<Vec<Self>> {
        if let Some(members) = &self.members {
            return members.iter().map(|member| member.clone().expanded(opener)).flatten_ok().collect();
        }
        let mut matches = match self.place()? {
            Place::Local(path) if path.to_string_lossy().contains('*') && !path.exists() => {
                self.local_matches(&path)?
            }
            Place::Remote(url) if url.path().contains('*') => self.remote_matches(&url, opener)?,
            _ => return Ok(vec![self]),
        };
        if matches.is_empty() {
            bail!(NotFound, "nothing matches the pattern {self}");
        }
        matches.sort_by(|first, second| alphanumeric_sort::compare_path(first, second));
        Ok(matches.iter().map(|path| self.moved_to(path)).collect())
    }

    fn malformed(&self, cause: glob::PatternError) -> Error {
        error!(InvalidArgument, "the pattern {self} is malformed: {cause}")
    }

    fn local_matches(&self, pattern: &Path) -> Result<Vec<PathBuf>> {
        let mut matches = Vec::new();
        for found in glob::glob(&only_stars(&pattern.to_string_lossy())).map_err(|cause| self.malformed(cause))? {
            let found = found.map_err(std::io::Error::from)?;
            // The search's own option for this would panic beside a name that is not UTF-8.
            let mut names = found.iter().rev().zip(pattern.iter().rev());
            if names.all(|(name, asked)| may_match(name, asked)) {
                matches.push(found);
            }
        }
        Ok(matches)
    }

    fn remote_matches(&self, url: &Url, opener: &Opener) -> Result<Vec<PathBuf>> {
        let (folder, asked) = split(url.path().trim_end_matches('/'));
        let asked = percent_encoding::percent_decode_str(asked).decode_utf8_lossy();
        let pattern = glob::Pattern::new(&only_stars(&asked)).map_err(|cause| self.malformed(cause))?;
        let mut parent = url.clone();
        parent.set_path(folder);
        let store = self.moved_to(Path::new(parent.as_str())).open_folder(opener)?;
        if folder.contains('*') || !store.access().lists {
            bail!(Unsupported, "a pattern in a URL needs a bucket, and has its * in the last name: {self}");
        }
        let listing = store.folder("")?;
        let mut matches = Vec::new();
        for name in listing.files.iter().chain(&listing.folders) {
            if pattern.matches(name) && may_match(name.as_ref(), (*asked).as_ref()) {
                let mut child = parent.clone();
                if let Ok(mut path) = child.path_segments_mut() {
                    path.pop_if_empty().push(name);
                }
                matches.push(child.as_str().into());
            }
        }
        Ok(matches)
    }
}

/// In glob's syntax, with `?` and brackets standing for themselves.
fn only_stars(pattern: &str) -> String {
    pattern.split('*').map(glob::Pattern::escape).join("*")
}

/// As in a shell, a star does not match hidden names, such as the leftovers of a download.
fn may_match(name: &OsStr, asked: &OsStr) -> bool {
    let is_hidden = |name: &OsStr| name.as_encoded_bytes().starts_with(b".");
    !is_hidden(name) || is_hidden(asked)
}
