//! Feeders between two calls, so that a small batch does not pay for starting their threads.

use std::any::Any;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Feeder, Task, slot_bytes};
use crate::gpu::Gpu;

const MOST_KEPT: usize = 4;

/// Of one device. The latest is last.
#[derive(Default)]
pub(crate) struct IdleFeeders(Mutex<Vec<Box<dyn Any + Send>>>);

impl IdleFeeders {
    /// As [`Feeder::new`] would make it.
    pub fn take<K: Task, T: Send + 'static>(&self, gpu: &Arc<Gpu>, most_bytes: u64) -> Feeder<K, T> {
        let mut idle = self.0.lock();
        let fits = |feeder: &Feeder<K, T>| feeder.slots.bytes == slot_bytes(gpu, most_bytes);
        let position = idle.iter().rposition(|any| any.downcast_ref().is_some_and(fits));
        match position.and_then(|position| idle.remove(position).downcast().ok()) {
            Some(feeder) => *feeder,
            None => Feeder::new(gpu, most_bytes),
        }
    }

    /// One that has failed, or whose job has ended early, is ended instead.
    pub fn give_back<K: Task, T: Send + 'static>(&self, feeder: Feeder<K, T>) {
        if feeder.outcomes.has_failed() || !feeder.slots.are_all_free() {
            return;
        }
        feeder.make_ready();
        let mut idle = self.0.lock();
        idle.push(Box::new(feeder));
        if idle.len() > MOST_KEPT {
            idle.remove(0);
        }
    }
}
