//! Appending in a session, such as Icechunk's, which takes chunks only within an array's shape.
//!
//! So the lengths must come first, and a failure after them would leave blank steps that look finished. The objects are
//! therefore made in a temporary folder, and if the session then fails to take one, it gets its old ones back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use parking_lot::Mutex;
use tempfile::TempDir;

use super::AppendPlan;
use crate::engine::job::{Job, side_by_side};
use crate::error::Result;
use crate::format::zarr::Document;
use crate::store::{Location, Opener, Stamp, Store, Walk};

/// Objects in a temporary folder.
struct Aside {
    store: Arc<dyn Store>,
    _folder: TempDir,
}

impl Aside {
    fn new() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        Ok(Self { store: Location::from(folder.path()).open_folder(&Opener::default())?, _folder: folder })
    }

    fn keys(&self) -> Result<BTreeSet<String>> {
        let keys = Mutex::new(BTreeSet::new());
        let visit = |key: &str, _| {
            keys.lock().insert(key.to_owned());
            Ok(())
        };
        self.store.walk("", &Walk { enters: &|_| true, visit: &visit })?;
        Ok(keys.into_inner())
    }

    /// Makes a key of `target` what it is here, which may be absent.
    fn impose(&self, key: &str, target: &dyn Store) -> Result<()> {
        let target = target.writable()?;
        if self.store.copy(key, None, target, key)? { Ok(()) } else { target.discard(key) }
    }
}

impl AppendPlan<'_> {
    /// `existing` are those of the objects to write that the session has already.
    pub(super) fn execute_in_session(&self, job: &Job<'_>, existing: &BTreeMap<String, Stamp>) -> Result<()> {
        let new = Aside::new()?;
        let old = Aside::new()?;
        self.write_patches(job, new.store.writable()?)?;
        job.require_unchanged(&self.grown.dataset)?;
        job.on_workers_for(self.store.access(), || {
            let old_keys = existing.keys().cloned().collect_vec();
            side_by_side(&old_keys, |key| self.store.copy(key, None, old.store.writable()?, key))?;
            let keys = new.keys()?.into_iter().merge(old_keys).dedup().collect_vec();

            let touched = Mutex::new(Vec::new());
            let hand_over = |key: &String| {
                job.proceed()?;
                touched.lock().push(key.clone());
                new.impose(key, &*self.store)
            };
            let outcome =
                self.documents.iter().try_for_each(Document::write).and_then(|()| side_by_side(&keys, hand_over));
            let Err(failure) = outcome else { return Ok(()) };
            match self.restore(&old, &touched.into_inner()) {
                Ok(()) => Err(failure),
                Err(second) => {
                    Err(failure.during(format_args!("discard this session, which cannot be put back ({second})")))
                }
            }
        })
    }

    /// The chunks go first, while the shapes still hold them.
    fn restore(&self, old: &Aside, touched: &[String]) -> Result<()> {
        let chunks = side_by_side(touched, |key| old.impose(key, &*self.store));
        self.documents.iter().try_for_each(Document::restore)?;
        chunks.map(drop)
    }
}
