//! A cube that is about to grow: locked first, and only then read.

use std::sync::Arc;

use super::record::Record;
use crate::engine::job::Job;
use crate::error::{Result, bail};
use crate::format::Dataset;
use crate::format::zarr::{Hierarchy, Node};
use crate::store::{Enclosing, Location, WriteLock};

pub(crate) struct LockedCube {
    pub(super) location: Location,
    pub(super) hierarchy: Hierarchy,
    pub(super) lock: Arc<WriteLock>,
    /// The cube itself, and then the groups around it.
    enclosing: Vec<Enclosing>,
    pub record: Record,
}

impl LockedCube {
    /// Returns its dataset too. A dry run takes no lock, since that is a write.
    pub fn open(job: &Job<'_>, location: Location, dry_run: bool) -> Result<(Self, Dataset)> {
        location.open_folder(&job.opener)?.writable()?;
        let enclosing = location.enclosing(&job.opener)?;
        let lock = if dry_run { WriteLock::default() } else { WriteLock::take(&location, &enclosing, &job.opener)? };
        let dataset = job.open(&location, &[])?;
        dataset.require_readable()?;
        let Some(hierarchy) = dataset.format.zarr().filter(|_| dataset.can_delete_objects()).cloned() else {
            bail!(InvalidArgument, "{location} is a file, and only a Zarr store in a folder or a bucket can grow");
        };
        if !dry_run {
            job.require_no_writer_below(&location, &hierarchy)?;
        }
        let outermost = enclosing.iter().find(|group| group.is_outermost).unwrap_or(&enclosing[0]);
        let record = Record::read(outermost)?;
        Ok((Self { location, hierarchy, lock: Arc::new(lock), enclosing, record }, dataset))
    }

    /// Fails if the steps that it knows by no coordinate have one in a group around it, which would be left behind.
    pub(super) fn require_no_coordinate_outside(&self, dimension: &str) -> Result<()> {
        for group in self.groups_around() {
            let found = Node::read(&*group.store, dimension)?.filter(|node| node.is_array && node.path != group.path);
            if found.is_some_and(|node| node.variable().is_coordinate()) {
                bail!(
                    Refused,
                    "the coordinate {dimension} lies in a group around {}, so append to that group",
                    self.location
                );
            }
        }
        Ok(())
    }

    pub(super) fn groups_around(&self) -> impl Iterator<Item = &Enclosing> {
        self.enclosing.iter().filter(|group| !group.path.is_empty())
    }
}
