//! The unfinished output that a run keeps for the next, and the record that says which job it belongs to.
//!
//! Objects appear whole, and locally only once they are on the disk. So every object that is there is finished.

use std::hash::Hash;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use itertools::Itertools;
use parking_lot::Mutex;

use super::{Location, Opened, Opener, Stamp, Store, Walk};
use crate::error::{Result, bail};

/// The record's key in a bucket. Locally it lies beside the output.
pub(super) const RECORD: &str = ".chunkscan-resume";

/// A digest of all that decides an output's bytes. It means something only to the version that made it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Fingerprint(u64);

/// What a run does about the unfinished output of an earlier one.
#[derive(Clone, Copy)]
pub(crate) enum Earlier {
    Clear,
    /// As a dry run does.
    Leave,
    /// Go on with it if it has this fingerprint. Either way, keep this run's work if that does not finish.
    Resume(Fingerprint),
}

impl Fingerprint {
    /// Of a request, and of the name, size and version of every object of its inputs.
    pub fn of(request: impl Hash, inputs: &[Location], opener: &Opener) -> Result<Self> {
        let mut states = Vec::new();
        for input in inputs {
            states.push(state_of(input, opener).map_err(|error| error.within(input))?);
        }
        Ok(Self(Stamp::version_of((env!("CARGO_PKG_VERSION"), request, states)).get()))
    }

    pub(super) fn record(self) -> Vec<u8> {
        format!("chunkscan {} {:016x}\n", env!("CARGO_PKG_VERSION"), self.0).into_bytes()
    }
}

fn state_of(input: &Location, opener: &Opener) -> Result<u64> {
    let digest = |key: &str, stamp: &Stamp| Stamp::version_of((key, stamp.size, stamp.version)).get();
    let name = input.to_string();
    let store = match input.open(opener)? {
        Opened::File(file) => return Ok(digest(&name, file.object.stamp())),
        Opened::Folder(store) => store,
    };
    if let Some(file) = store.as_file()? {
        return Ok(digest(&name, file.object.stamp()));
    }
    if !store.access().lists {
        bail!(Unsupported, "it cannot be listed, so a resumed run could not tell whether it has changed");
    }
    // A sum, since a listing comes in any order.
    let sum = AtomicU64::new(digest(&name, &Stamp::default()));
    let visit = |key: &str, listed: Option<Stamp>| {
        let Some(stamp) = stamp_of(&*store, key, listed)? else { return Ok(()) };
        if stamp.version.is_none() {
            bail!(Unsupported, "its objects have no versions, so a resumed run could not tell whether it has changed");
        }
        sum.fetch_add(digest(key, &stamp), Relaxed);
        Ok(())
    };
    store.walk("", &Walk { enters: &|_| true, visit: &visit })?;
    Ok(sum.into_inner())
}

fn stamp_of(store: &dyn Store, key: &str, listed: Option<Stamp>) -> Result<Option<Stamp>> {
    match listed.or_else(|| store.stamp(key)) {
        Some(stamp) => Ok(Some(stamp)),
        None => Ok(store.open(key, None)?.map(|object| object.stamp().clone())),
    }
}

pub(super) fn warn_of_a_new_start(output: impl std::fmt::Display, opener: &Opener) {
    opener.meter.warn(format!("an input, an option or chunkscan's version has changed, so {output} is started again"));
}

/// Makes a prefix that has a record ready for this run.
pub(super) fn take_over(store: &dyn Store, earlier: Earlier, output: &Location, opener: &Opener) -> Result<()> {
    match earlier {
        Earlier::Leave => return Ok(()),
        Earlier::Clear => {}
        Earlier::Resume(fingerprint) => {
            if store.document(RECORD)?.is_some_and(|(record, _)| record == fingerprint.record()) {
                return Ok(());
            }
            warn_of_a_new_start(output, opener);
        }
    }
    // The prefix was empty when the record was written, so all of this is ours. The record goes last.
    let found = Mutex::new(Vec::new());
    let visit = |key: &str, listed| {
        let stamp = stamp_of(store, key, listed)?.filter(|_| key != RECORD);
        found.lock().extend(stamp.map(|stamp| (key.to_owned(), stamp)));
        Ok(())
    };
    store.walk("", &Walk { enters: &|_| true, visit: &visit })?;
    for batch in found.into_inner().chunks(1000) {
        remove(store, &batch.iter().map(|(key, stamp)| (key.as_str(), stamp)).collect_vec())?;
    }
    store.remove_if_present(RECORD)
}

fn remove(store: &dyn Store, objects: &[(&str, &Stamp)]) -> Result<()> {
    for (removed, (key, _)) in store.writable()?.remove(objects)?.into_iter().zip(objects) {
        if !removed? {
            bail!(Refused, "{key} changed while an earlier run's output was cleared; is that run still going?");
        }
    }
    Ok(())
}
