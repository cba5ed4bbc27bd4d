//! An array whose errors say which of the two copies it is in.

use std::sync::Arc;

use crate::error::{Error, Result};
use crate::geometry::Region;
use crate::source::{Description, Listed, OpenObject, Source};
use crate::store::Stamp;

pub(super) struct InCopy {
    pub array: Arc<dyn Source>,
    pub location: String,
}

impl InCopy {
    fn blame(&self, error: Error) -> Error {
        error.within(&self.location)
    }
}

impl Source for InCopy {
    fn description(&self) -> &Description {
        self.array.description()
    }

    fn list(&self, within: &Region, visit: &(dyn Fn(Listed) -> Result<()> + Sync)) -> Result<()> {
        self.array.list(within, visit).map_err(|error| self.blame(error))
    }

    fn open(&self, object: &Listed) -> Result<Option<OpenObject>> {
        self.array.open(object).map_err(|error| self.blame(error))
    }

    fn key(&self, object: &[u64]) -> String {
        format!("{} in {}", self.array.key(object), self.location)
    }

    fn stamp(&self, object: &[u64]) -> Option<Stamp> {
        self.array.stamp(object)
    }

    fn require_same_encoding(&self, read: &[Region]) -> Result<()> {
        self.array.require_same_encoding(read).map_err(|error| self.blame(error))
    }
}
