//! What an append has begun, kept in the outermost group until that is finished.
//!
//! Without it, the next run could not tell the steps that a killed one has left from somebody's data.

use std::collections::BTreeMap;

use crate::error::{Result, error};
use crate::store::{Enclosing, is_within, join};
use crate::view::{Grown, Unfinished};

const KEY: &str = ".chunkscan-append";

/// By the path of each array.
type Entries = BTreeMap<String, Unfinished>;

pub(crate) struct Record {
    group: Enclosing,
    /// With paths that count from the cube.
    pub unfinished: Entries,
    /// Those of arrays outside the cube, with paths that count from the group.
    others: Entries,
}

/// What a run is about to write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Chunks,
    Lengths,
    Nothing,
}

impl Record {
    pub(super) fn read(group: &Enclosing) -> Result<Self> {
        let mut record = Self { group: group.clone(), unfinished: Entries::new(), others: Entries::new() };
        // A session needs none, and may refuse its key.
        if group.store.writable()?.needs_metadata_first() {
            return Ok(record);
        }
        let Some((bytes, _)) = group.store.document(KEY).map_err(|error| error.at(KEY))? else { return Ok(record) };
        let entries: Entries = serde_json::from_slice(&bytes)
            .map_err(|cause| error!(InvalidMetadata, "the record of a killed append is unreadable: {cause}").at(KEY))?;
        for (path, entry) in entries {
            if is_within(&path, &group.path) {
                record.unfinished.insert(path[group.path.len()..].trim_start_matches('/').to_owned(), entry);
            } else {
                record.others.insert(path, entry);
            }
        }
        Ok(record)
    }

    /// What it must say of the cube before a stage of this growth.
    pub(super) fn before(&self, stage: Stage, grown: &Grown) -> Entries {
        let mut entries = self.unfinished.clone();
        entries.retain(|path, _| grown.dataset.array(path).is_some());
        for (path, growth) in &grown.growths {
            let earlier = entries.remove(path).filter(|earlier| earlier.axis == growth.axis).unwrap_or_default();
            let mut entry = Unfinished { axis: growth.axis, ..earlier };
            match stage {
                Stage::Chunks => entry.filling.extend(growth.filled.iter()),
                Stage::Lengths => {
                    let killed_runs = if entry.old_length == growth.old_length { entry.new_length } else { 0 };
                    let length = grown.dataset.array(path).map_or(0, |array| array.shape[growth.axis]);
                    entry.filling = entry.filling.without(&growth.repeated);
                    entry.old_length = growth.old_length;
                    entry.new_length = length.max(killed_runs);
                }
                Stage::Nothing => {
                    entry.filling = entry.filling.without(&growth.repeated);
                    entry.new_length = entry.old_length;
                }
            }
            if entry.new_length > entry.old_length || !entry.filling.is_empty() {
                entries.insert(path.clone(), entry);
            }
        }
        entries
    }

    /// One that would say nothing is removed.
    pub(super) fn write(&self, of_the_cube: &Entries) -> Result<()> {
        let mut entries = self.others.clone();
        entries.extend(of_the_cube.iter().map(|(path, entry)| (join(&self.group.path, path), entry.clone())));
        let store = self.group.store.writable()?;
        let put = || store.put(KEY, serde_json::json!(entries).to_string().as_bytes());
        if !entries.is_empty() {
            return put();
        }
        match store.discard(KEY) {
            Err(error) if error.is_denied() => put(),
            outcome => outcome,
        }
    }
}

/// For a store that has been replaced within a group.
pub(in crate::write) fn forget_killed_runs(outermost: &Enclosing) -> Result<()> {
    let record = Record::read(outermost)?;
    if record.unfinished.is_empty() { Ok(()) } else { record.write(&Entries::new()) }
}
