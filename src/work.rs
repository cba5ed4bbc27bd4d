//! The account that every layer keeps of a job.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use itertools::Itertools;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::error::{Result, bail};

/// Says whether the caller wants a job to end.
#[derive(Clone, Default)]
pub(crate) struct Stop(pub Option<Arc<dyn Fn() -> bool + Send + Sync>>);

impl Stop {
    pub fn check(&self) -> Result<()> {
        if self.0.as_ref().is_some_and(|is_wanted| is_wanted()) {
            bail!(Cancelled, "cancelled");
        }
        Ok(())
    }
}

/// A count that many threads add to.
#[derive(Debug, Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    /// Returns the new total.
    pub fn add(&self, amount: u64) -> u64 {
        self.0.fetch_add(amount, Relaxed) + amount
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// What a job cost.
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(default)]
        #[non_exhaustive]
        pub struct Work {
            $($(#[$doc])* pub $name: u64,)*
        }

        /// The running form of [`Work`], with the job's warnings.
        #[derive(Debug, Default)]
        pub(crate) struct Meter {
            $(pub $name: Counter,)*
            warnings: Mutex<Vec<String>>,
            /// Why `auto` chose as it did.
            pub choice: Mutex<Option<String>>,
        }

        impl Meter {
            pub fn work(&self) -> Work {
                Work { $($name: self.$name.get(),)* }
            }

            /// Takes in work that was done elsewhere.
            pub fn add(&self, work: &Work) {
                $(self.$name.add(work.$name);)*
            }
        }
    };
}

counters! {
    /// Bytes read from stores, metadata included.
    bytes_read,
    /// Bytes that codecs gave, in whole chunks or in probes.
    bytes_decoded,
    /// Bytes written to the output.
    bytes_written,
    /// Bytes that went through temporary files because one pass did not fit in memory.
    bytes_staged,
    /// HTTP requests, with retries and each page of a listing.
    requests,
    /// Chunks that a shader reduced. A split chunk counts once.
    chunks_reduced_on_gpu,
    /// Chunks that a shader decoded. They also count as reduced.
    chunks_decoded_on_gpu,
    /// Output chunks that a shader put together.
    chunks_repacked_on_gpu,
}

impl Meter {
    pub fn warn(&self, warning: impl Into<String>) {
        self.warnings.lock().push(warning.into());
    }

    /// Sorted, since threads give them in any order.
    pub fn warnings(&self) -> Vec<String> {
        self.warnings.lock().iter().sorted().dedup().cloned().collect()
    }
}
