//! Locations with `*` in them, for more inputs than a command line holds.

use std::path::{Path, PathBuf};

use super::location::Place;
use super::{Location, Opener, split};
use crate::error::{Error, Result, bail, error};

impl Location {
    /// Itself, or if it has a `*` and names nothing, what it matches, sorted by name.
    pub(crate) fn expanded(self, opener: &Opener) -> Result<Vec<Self>> {
        let malformed = |cause| error!(InvalidArgument, "the pattern {self} is malformed: {cause}");
        // As in a shell, a star does not match hidden names, such as the leftovers of a download.
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let mut matches: Vec<_> = match self.place()? {
            Place::Local(path) if path.to_string_lossy().contains('*') && !path.exists() => {
                // With those options, the search itself would panic beside a name that is not UTF-8.
                let found = glob::glob(&path.to_string_lossy()).map_err(malformed)?;
                let is_hidden = |name: &std::ffi::OsStr| name.as_encoded_bytes().starts_with(b".");
                let is_meant = |found: &PathBuf| {
                    found.iter().rev().zip(path.iter().rev()).all(|(name, asked)| !is_hidden(name) || is_hidden(asked))
                };
                let found: Vec<_> = found
                    .map(|path| path.map_err(|cause| Error::from(std::io::Error::from(cause))))
                    .collect::<Result<_>>()?;
                found.into_iter().filter(is_meant).collect()
            }
            Place::Remote(url) if url.path().contains('*') => {
                let (folder, name) = split(url.path().trim_end_matches('/'));
                let name = percent_encoding::percent_decode_str(name).decode_utf8_lossy();
                let (pattern, mut parent) = (glob::Pattern::new(&name).map_err(malformed)?, url.clone());
                parent.set_path(folder);
                let store = self.moved_to(Path::new(parent.as_str())).open_folder(opener)?;
                if folder.contains('*') || !store.access().lists {
                    bail!(Unsupported, "a pattern in a URL needs a bucket, and has its * in the last name: {self}");
                }
                let listing = store.folder("")?;
                let names =
                    listing.files.into_iter().chain(listing.folders).filter(|name| pattern.matches_with(name, options));
                let child = |name: String| {
                    let mut child = parent.clone();
                    child.path_segments_mut().into_iter().for_each(|mut path| _ = path.pop_if_empty().push(&name));
                    child.as_str().into()
                };
                names.map(child).collect()
            }
            _ => return Ok(vec![self]),
        };
        if matches.is_empty() {
            bail!(NotFound, "nothing matches the pattern {self}");
        }
        matches.sort();
        Ok(matches.iter().map(|path| self.moved_to(path)).collect())
    }
}
