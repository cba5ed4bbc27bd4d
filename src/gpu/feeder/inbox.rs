//! Where the answers to one caller's orders arrive.

use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

pub(crate) struct Delivery<A, T> {
    pub tag: T,
    /// `None` means that the device could not vouch for the order, so the host must do it.
    pub answer: Option<A>,
    /// How many of the order's inputs the device decoded.
    pub decoded_inputs: u64,
}

struct Contents<A, T> {
    delivered: Vec<Delivery<A, T>>,
    owed: usize,
}

struct Shared<A, T> {
    contents: Mutex<Contents<A, T>>,
    all_delivered: Condvar,
}

pub(crate) struct Inbox<A, T>(Arc<Shared<A, T>>);

/// Stands for an order on its way. It is delivered when this is dropped, so no failure can lose one.
pub(super) struct Receipt<A, T> {
    inbox: Arc<Shared<A, T>>,
    delivery: Option<Delivery<A, T>>,
}

impl<A, T> Default for Inbox<A, T> {
    fn default() -> Self {
        let contents = Mutex::new(Contents { delivered: Vec::new(), owed: 0 });
        Self(Arc::new(Shared { contents, all_delivered: Condvar::new() }))
    }
}

impl<A, T> Inbox<A, T> {
    /// What has arrived since the last call.
    pub fn take(&self) -> Vec<Delivery<A, T>> {
        std::mem::take(&mut self.0.contents.lock().delivered)
    }

    pub(super) fn take_all(&self) -> Vec<Delivery<A, T>> {
        self.0.all_delivered.wait_while(&mut self.0.contents.lock(), |contents| contents.owed > 0);
        self.take()
    }

    pub(super) fn is_owed_any(&self) -> bool {
        self.0.contents.lock().owed > 0
    }

    pub(super) fn receipt(&self, tag: T) -> Receipt<A, T> {
        self.0.contents.lock().owed += 1;
        Receipt { inbox: self.0.clone(), delivery: Some(Delivery { tag, answer: None, decoded_inputs: 0 }) }
    }
}

impl<A, T> Receipt<A, T> {
    pub fn answer(mut self, answer: A, decoded_inputs: u64) {
        if let Some(delivery) = &mut self.delivery {
            delivery.answer = Some(answer);
            delivery.decoded_inputs = decoded_inputs;
        }
    }
}

impl<A, T> Drop for Receipt<A, T> {
    fn drop(&mut self) {
        let mut contents = self.inbox.contents.lock();
        contents.delivered.extend(self.delivery.take());
        contents.owed -= 1;
        if contents.owed == 0 {
            self.inbox.all_delivered.notify_all();
        }
    }
}
