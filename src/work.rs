//! The account that every layer keeps of a job.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::error::{Result, bail, error};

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

/// Is told each warning once.
#[derive(Clone)]
pub(crate) struct Listener(pub Arc<dyn Fn(&str) + Send + Sync>);

impl std::fmt::Debug for Listener {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Listener")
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

/// The memory that a job holds to its end for the chunk indexes of files and the steps of a join.
#[derive(Debug, Default)]
pub(crate) struct IndexMemory {
    held: Counter,
    max_mem: OnceLock<u64>,
}

impl IndexMemory {
    /// This much counts toward the fixed amount beside `max_mem`, so that a tiny budget still works.
    const ALLOWANCE: u64 = 16 << 20;

    pub fn limit_to(&self, max_mem: u64) {
        _ = self.max_mem.set(max_mem);
    }

    /// What they leave of `max_mem` for buffers.
    pub fn rest_of(&self, max_mem: u64) -> u64 {
        max_mem.saturating_sub(self.held.get().saturating_sub(Self::ALLOWANCE))
    }

    /// Fails if so many more bytes would not fit.
    pub fn require_room(&self, bytes: u64) -> Result<()> {
        match self.max_mem.get() {
            Some(&max_mem) if self.held.get().saturating_add(bytes) > max_mem.saturating_add(Self::ALLOWANCE) => {
                let error =
                    error!(Limit, "the memory limit of {max_mem} bytes is too small for so many chunks or steps");
                Err(error.suggest("max_mem", Some("..."), "raises it"))
            }
            _ => Ok(()),
        }
    }

    pub fn hold(&self, bytes: u64) -> Result<()> {
        self.require_room(bytes)?;
        self.held.add(bytes);
        Ok(())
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
            warnings: Mutex<BTreeSet<String>>,
            pub listener: OnceLock<Listener>,
            /// Why `auto` chose as it did.
            pub choice: Mutex<Option<String>>,
            pub indexes: IndexMemory,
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
        let warning = warning.into();
        if !self.warnings.lock().insert(warning.clone()) {
            return;
        }
        tracing::warn!("{warning}");
        if let Some(Listener(listen)) = self.listener.get() {
            listen(&warning);
        }
    }

    /// Sorted, since threads give them in any order.
    pub fn warnings(&self) -> Vec<String> {
        self.warnings.lock().iter().cloned().collect()
    }
}
