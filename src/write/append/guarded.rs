//! Writes that take place only while the lock is held, and only over what was seen before the old cells were read.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::error::{Error, Result, error};
use crate::store::{Draft, Expected, Stamp, Writable, WriteLock};

/// What S3 deletes in one request.
const REMOVAL_BATCH: usize = 1000;

pub(super) struct Guarded<'a> {
    store: &'a dyn Writable,
    lock: Arc<WriteLock>,
    /// The objects that were there, by key, until they are written again.
    unwritten: Mutex<BTreeMap<String, Stamp>>,
}

impl<'a> Guarded<'a> {
    pub fn new(store: &'a dyn Writable, lock: &Arc<WriteLock>, existing: BTreeMap<String, Stamp>) -> Self {
        Self { store, lock: lock.clone(), unwritten: existing.into() }
    }

    /// Such an object would hold nothing but the fill value now. A killed run or a replaced step has left it.
    pub fn remove_unwritten(&self) -> Result<()> {
        let unwritten = self.unwritten.lock();
        let objects: Vec<_> = unwritten.iter().map(|(key, stamp)| (key.as_str(), stamp)).collect();
        for batch in objects.chunks(REMOVAL_BATCH) {
            for (is_removed, (key, _)) in self.remove(batch)?.into_iter().zip(batch) {
                if !is_removed? {
                    return Err(overtaken().at(key));
                }
            }
        }
        Ok(())
    }
}

fn overtaken() -> Error {
    error!(Refused, "another writer has changed it, and it is left as that wrote it")
}

impl Writable for Guarded<'_> {
    fn draft(&self, key: &str, _: Expected) -> Result<Box<dyn Draft>> {
        let expected = self.unwritten.lock().remove(key).map_or(Expected::Nothing, Expected::Still);
        Ok(Box::new(GuardedDraft { draft: self.store.draft(key, expected)?, lock: self.lock.clone() }))
    }

    fn remove(&self, objects: &[(&str, &Stamp)]) -> Result<Vec<Result<bool>>> {
        self.lock.require_held()?;
        self.store.remove(objects)
    }

    fn discard(&self, key: &str) -> Result<()> {
        self.lock.require_held()?;
        self.store.discard(key)
    }
}

struct GuardedDraft {
    draft: Box<dyn Draft>,
    lock: Arc<WriteLock>,
}

impl Write for GuardedDraft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.draft.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.draft.flush()
    }
}

impl Draft for GuardedDraft {
    fn commit(self: Box<Self>) -> Result<bool> {
        self.lock.require_held()?;
        if self.draft.commit()? { Ok(true) } else { Err(overtaken()) }
    }
}
