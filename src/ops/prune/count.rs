//! What a prune has done to one array.

use serde::{Deserialize, Serialize};

use super::ArrayPruned;
use crate::engine::executor::Partial;
use crate::error::{Error, Sent};
use crate::ops::kept::{KeptCounts, KeptReason};
use crate::store::Stamp;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Count {
    pub done: ArrayPruned,
    pub kept: KeptCounts,
    /// How many objects failed, and the first failure by key.
    failures: u64,
    first_failure: Option<Sent>,
}

impl Partial for Count {
    fn merge(&mut self, other: Self) {
        self.done.removed += other.done.removed;
        self.done.removed_bytes += other.done.removed_bytes;
        self.done.removed_objects += other.done.removed_objects;
        self.done.rewritten_shards += other.done.rewritten_shards;
        self.kept.merge(other.kept);
        self.failures += other.failures;
        self.first_failure =
            self.first_failure.take().into_iter().chain(other.first_failure).min_by(|a, b| a.0.key().cmp(&b.0.key()));
    }
}

impl Count {
    pub fn fail(&mut self, error: Error) {
        self.merge(Self { failures: 1, first_failure: Some(Sent(error)), ..Self::default() });
    }

    /// Counts a change that was made, or that was given up for a reason.
    pub fn settle(&mut self, change: &Change, obstacle: Option<KeptReason>) {
        if let Some(reason) = obstacle {
            return self.kept.add(reason, change.chunks);
        }
        self.done.removed += change.chunks;
        self.done.removed_bytes += change.bytes;
        if change.is_whole {
            self.done.removed_objects += 1;
        } else {
            self.done.rewritten_shards += 1;
        }
    }

    pub fn failure(&mut self) -> Option<Error> {
        let error = self.first_failure.take()?.0;
        Some(if self.failures > 1 {
            error.during(format_args!("the first of {} failures", self.failures))
        } else {
            error
        })
    }
}

/// The removal of some or all chunks of one object.
pub(super) struct Change {
    pub key: String,
    pub stamp: Stamp,
    pub chunks: u64,
    pub bytes: u64,
    pub is_whole: bool,
}
