//! Carrying out an append.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::guarded::Guarded;
use super::record::Stage;
use super::{AppendPlan, Patch};
use crate::engine::executor::Share;
use crate::engine::job::{Job, side_by_side};
use crate::error::Result;
use crate::format::zarr::ChunkWriter;
use crate::source::Source;
use crate::store::{Stamp, Writable};

impl AppendPlan<'_> {
    pub fn execute(&self, job: &Job<'_>) -> Result<()> {
        let store = self.store.writable()?;
        let existing = job.on_workers_for(self.store.access(), || self.existing_objects())?;
        job.require_unchanged(&self.grown.dataset)?;
        if store.needs_metadata_first() {
            return self.execute_in_session(job, &existing);
        }
        let lock = &self.cube.lock;
        let record = &self.cube.record;
        let mut recorded = record.unfinished.clone();
        let mut announce = |stage| {
            lock.require_held()?;
            let entries = record.before(stage, self.grown);
            if entries != recorded {
                record.write(&entries)?;
                recorded = entries;
            }
            Result::<()>::Ok(())
        };

        announce(Stage::Chunks)?;
        let guarded = Guarded::new(store, lock, existing);
        self.write_patches(job, &guarded)?;
        job.on_workers_for(self.store.access(), || guarded.remove_unwritten())?;

        job.require_unchanged(&self.grown.dataset)?;
        job.proceed()?;
        announce(Stage::Lengths)?;
        for document in &self.documents {
            lock.require_held()?;
            document.write()?;
        }
        announce(Stage::Nothing)
    }

    /// Those among the objects to write that are there already, by key. A killed run may have left some past the end.
    fn existing_objects(&self) -> Result<BTreeMap<String, Stamp>> {
        let existing = Mutex::new(BTreeMap::new());
        let note = |key: String, listed: Option<Stamp>| {
            if let Some(stamp) = self.store.find_stamp(&key, listed)? {
                existing.lock().insert(key, stamp);
            }
            Ok(())
        };
        side_by_side(&self.patches, |patch| match patch {
            Patch::Numbers { target, retile } => {
                let Some(region) = &retile.only else { return Ok(()) };
                target.list(&target.objects.touching(region), &|listed| note(target.key(&listed.index), listed.stamp))
            }
            Patch::Text { writer, chunks, .. } => {
                side_by_side(chunks, |&chunk| note(writer.key(chunk), None)).map(drop)
            }
        })?;
        Ok(existing.into_inner())
    }

    /// An object of nothing but the fill value is left out.
    pub(super) fn write_patches(&self, job: &Job<'_>, store: &dyn Writable) -> Result<()> {
        let in_the_cube = [self.store.access()];
        for patch in &self.patches {
            match patch {
                Patch::Numbers { target, retile } => {
                    let accesses = retile.parts.iter().map(|part| part.array.access).chain(in_the_cube);
                    let workers = job.workers_for(accesses, 0);
                    let new_sink = |_| ChunkWriter::new(target, store);
                    let outcome = retile.run(job, workers, Share::ALL, &std::env::temp_dir(), new_sink);
                    outcome.map_err(|error| error.in_array(&target.variable.path))?;
                }
                Patch::Text { writer, text, chunks, path } => {
                    let write = |&chunk: &u64| {
                        job.proceed()?;
                        writer.write(chunk, &**text, store)
                    };
                    let workers = job.workers_for(in_the_cube, text.description().working_bytes());
                    job.on_workers(workers, || side_by_side(chunks, write)).map_err(|error| error.in_array(path))?;
                }
            }
        }
        Ok(())
    }
}
