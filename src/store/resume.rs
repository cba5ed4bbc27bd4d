//! The unfinished output that a run keeps for the next, and the record that says which job it belongs to.
//!
//! Objects appear whole, and locally only once they are on the disk. So every object that is there is finished.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use itertools::Itertools;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Location, Opened, Opener, Stamp, Store, Walk, groups_above, is_own_file, split};
use crate::error::{Result, bail};

/// The record's key in a bucket. Locally it lies beside the output.
pub(super) const RECORD: &str = ".chunkscan-resume";

/// A digest of all that decides an output's bytes. It means something only to the version that made it.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity(u64);

/// The record of a run that can be resumed: which job it is, and every key that it may write before its metadata.
#[derive(Serialize, Deserialize)]
pub(crate) struct Planned {
    pub identity: Identity,
    /// By the path of each array.
    pub arrays: BTreeMap<String, ChunkKeys>,
    pub other_files: BTreeSet<String>,
}

/// The keys of an array's objects, relative to it.
#[derive(Serialize, Deserialize)]
pub(crate) struct ChunkKeys {
    /// That of the object whose indices are all the greatest, such as `c/3/7`. The others have lesser numbers.
    pub last: String,
}

/// What a run does about the unfinished output of an earlier one.
#[derive(Clone, Copy)]
pub(crate) enum Earlier<'a> {
    Clear,
    /// As a dry run does.
    Leave,
    /// Go on with it if it has the same identity. Either way, keep this run's work if that does not finish.
    Resume(&'a Planned),
}

impl Identity {
    /// Of a request, and of the name, size and version of every object of its inputs.
    pub fn of(request: impl Hash, inputs: &[Location], opener: &Opener) -> Result<Self> {
        let mut states = Vec::new();
        for input in inputs {
            states.push(state_of(input, opener).map_err(|error| error.within(input))?);
        }
        Ok(Self(Stamp::version_of((env!("CARGO_PKG_VERSION"), request, states)).get()))
    }
}

impl Planned {
    pub(super) fn record(&self) -> Vec<u8> {
        serde_json::json!(self).to_string().into_bytes()
    }

    fn could_write(&self, key: &str) -> bool {
        let is_chunk_of = |path: &str| {
            let name = key[path.len()..].trim_start_matches('/');
            self.arrays.get(path).is_some_and(|keys| keys.hold(name))
        };
        self.other_files.contains(key) || groups_above(key).any(is_chunk_of)
    }
}

impl ChunkKeys {
    fn hold(&self, name: &str) -> bool {
        let without_numbers = |key: &str| key.replace(|letter: char| letter.is_ascii_digit(), "");
        let is_within = |(own, last): (&str, &str)| match (own.parse::<u64>(), last.parse::<u64>()) {
            (Ok(index), Ok(last)) => index <= last && index.to_string() == own,
            _ => own == last,
        };
        without_numbers(name) == without_numbers(&self.last)
            && name.split(['/', '.']).zip(self.last.split(['/', '.'])).all(is_within)
    }
}

fn state_of(input: &Location, opener: &Opener) -> Result<u64> {
    let name = input.to_string();
    let store = match input.open(opener)? {
        Opened::File(file) => return digest(&name, file.object.stamp()),
        Opened::Folder(store) => store,
    };
    if let Some(file) = store.as_file()? {
        return digest(&name, file.object.stamp());
    }
    if !store.access().lists {
        bail!(Unsupported, "it cannot be listed, so a resumed run could not tell whether it has changed");
    }
    // A sum, since a listing comes in any order.
    let sum = AtomicU64::new(Stamp::version_of(&name).get());
    let visit = |key: &str, listed: Option<Stamp>| {
        if !is_own_file(key)
            && let Some(stamp) = store.find_stamp(key, listed)?
        {
            sum.fetch_add(digest(key, &stamp)?, Relaxed);
        }
        Ok(())
    };
    store.walk("", &Walk { enters: &|_| true, visit: &visit })?;
    Ok(sum.into_inner())
}

fn digest(key: &str, stamp: &Stamp) -> Result<u64> {
    match (stamp.version, stamp.written()) {
        (Some(version), _) => Ok(Stamp::version_of((key, stamp.size, version, stamp.touched)).get()),
        (None, Some(time)) => Ok(Stamp::version_of((key, stamp.size, time)).get()),
        (None, None) => {
            bail!(Unsupported, "its objects have no versions, so a resumed run could not tell whether it has changed")
        }
    }
}

pub(super) fn warn_of_a_new_start(output: impl std::fmt::Display, opener: &Opener) {
    opener.meter.warn(format!("an input, an option or chunkscan's version has changed, so {output} is started again"));
}

/// Makes a prefix that has a record ready for this run, or refuses it.
pub(super) fn take_over(store: &dyn Store, earlier: Earlier<'_>, output: &Location, opener: &Opener) -> Result<()> {
    let is_landmark = |name: &str| opener.landmarks.all.contains(&name);
    // The root's metadata comes last. What has it is finished, and may have grown since.
    if store.folder("")?.files.iter().any(|name| is_landmark(name) && name != ".zattrs") {
        bail!(Refused, "the output {output} already exists");
    }
    let recorded = store.document(RECORD)?.and_then(|(bytes, _)| serde_json::from_slice::<Planned>(&bytes).ok());
    let Some(recorded) = recorded else {
        bail!(Refused, "the output is not empty: {output}; if a killed run left that, delete it");
    };
    if matches!(earlier, Earlier::Resume(planned) if planned.identity == recorded.identity) {
        return Ok(());
    }

    let found = Mutex::new(Vec::new());
    let visit = |key: &str, listed| {
        if is_own_file(key) {
            return Ok(());
        }
        if is_landmark(split(key).1) {
            bail!(
                Refused,
                "the output is not empty: {output} holds {key}, so some of it opens; delete it to start again"
            );
        }
        if !recorded.could_write(key) {
            bail!(Refused, "the output is not empty: {output} holds {key}, which the stopped run did not write");
        }
        let stamp = store.find_stamp(key, listed)?;
        found.lock().extend(stamp.map(|stamp| (key.to_owned(), stamp)));
        Ok(())
    };
    store.walk("", &Walk { enters: &|_| true, visit: &visit })?;
    match earlier {
        Earlier::Leave => return Ok(()),
        Earlier::Clear => {}
        Earlier::Resume(_) => warn_of_a_new_start(output, opener),
    }
    for batch in found.into_inner().chunks(1000) {
        remove(store, &batch.iter().map(|(key, stamp)| (key.as_str(), stamp)).collect_vec())?;
    }
    store.writable()?.discard(RECORD)
}

fn remove(store: &dyn Store, objects: &[(&str, &Stamp)]) -> Result<()> {
    for (removed, (key, _)) in store.writable()?.remove(objects)?.into_iter().zip(objects) {
        if !removed? {
            bail!(Refused, "{key} changed while an earlier run's output was cleared; is that run still going?");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_owns_only_the_keys_of_its_grids_and_its_files() {
        let arrays = [("obs/sst", "c/3/10"), ("old", "2.0"), ("scalar", "c")];
        let planned = Planned {
            identity: Identity(0),
            arrays: arrays.map(|(path, last)| (path.to_owned(), ChunkKeys { last: last.to_owned() })).into(),
            other_files: ["OME/METADATA.ome.xml".to_owned()].into(),
        };
        for key in ["obs/sst/c/0/0", "obs/sst/c/3/9", "old/1.0", "scalar/c", "OME/METADATA.ome.xml"] {
            assert!(planned.could_write(key), "{key}");
        }
        for key in ["obs/sst/c/4/0", "obs/sst/c/0", "obs/sst/c/0/01", "obs/sst/c.0.0", "old/1.", "old/a", "2023/0"] {
            assert!(!planned.could_write(key), "{key}");
        }
    }
}
