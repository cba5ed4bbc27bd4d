//! Who does the work of an operation: this process alone, or Dask workers and their coordinator.
//!
//! Every process runs the same operation, which has one shared step. A worker does its share of that step, records
//! what it found, and ends there. The coordinator takes the records in place of doing the work, and goes on alone.
//! A step that takes several rounds tells the workers, each time, what that round is to do. No other module knows which of the three it runs in.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Scanner;
use super::job::Job;
use crate::error::{Error, Result, Sent, error};
use crate::store::{Location, OutputStore, WriteLock};
use crate::work::Work;

/// One of `count` equal shares of an array's objects.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    /// From zero.
    pub index: u64,
    /// At least one.
    pub count: u64,
}

impl Share {
    pub(crate) const ALL: Self = Self { index: 0, count: 1 };

    /// Scatters the numbers, so that no pattern in the grid leaves one share with all the data.
    pub(crate) fn holds(self, object: u64) -> bool {
        (object.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) % self.count == self.index
    }

    pub(crate) fn holds_key(self, key: &str) -> bool {
        self.holds(crc32c::crc32c(key.as_bytes()).into())
    }

    /// This share's stretch of `0..length`.
    pub(crate) fn of(self, length: u64) -> Range<u64> {
        let bound = |index: u64| (u128::from(length) * u128::from(index) / u128::from(self.count)) as u64;
        bound(self.index)..bound(self.index + 1)
    }
}

/// A result for some of an array's objects.
pub(crate) trait Partial: Default + Serialize + DeserializeOwned {
    fn merge(&mut self, other: Self);
}

/// A count that workers add up.
impl Partial for u64 {
    fn merge(&mut self, other: Self) {
        *self += other;
    }
}

/// What a worker sends back. It holds no cell.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Record {
    arrays: BTreeMap<String, Result<Value, Sent>>,
    warnings: Vec<String>,
    work: Work,
}

/// What workers are told besides the operation.
#[derive(Clone, Debug, Default)]
pub struct Brief {
    /// The folder that a local output is being written in.
    pub unpublished: Option<PathBuf>,
    /// What this round is to do, as JSON.
    pub round: String,
}

/// Runs all shares, and returns their records.
pub type Dispatch = Box<dyn Fn(Brief) -> Result<Vec<String>, String> + Send + Sync>;

pub(crate) enum Role {
    Alone,
    Worker { share: Share, brief: Brief, record: Mutex<Option<Record>> },
    Coordinator(Dispatch),
}

impl Scanner {
    /// One whose next operation is done by the workers that `dispatch` starts.
    pub(crate) fn coordinating(&self, dispatch: Dispatch) -> Self {
        Self { role: Arc::new(Role::Coordinator(dispatch)), ..self.clone() }
    }

    /// Does one share of an operation, and returns its record for the coordinator. It is safe to run again.
    pub(crate) fn work<T>(
        &self,
        share: Share,
        brief: Brief,
        operation: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<String> {
        let worker = Self { role: Arc::new(Role::Worker { share, brief, record: Mutex::default() }), ..self.clone() };
        let outcome = operation(&worker);
        let recorded = if let Role::Worker { record, .. } = &*worker.role { record.lock().take() } else { None };
        let record = match recorded {
            Some(record) => record,
            None => outcome.map(|_| Record::default())?,
        };
        Ok(serde_json::json!(record).to_string())
    }
}

impl Job<'_> {
    /// The shared step of an operation: `work` gives a result for each of `arrays`, over one share of its objects.
    pub(crate) fn shared<T: Partial>(
        &self,
        arrays: &[&str],
        work: impl FnOnce(Share) -> Result<Vec<Result<T>>>,
    ) -> Result<Vec<Result<T>>> {
        self.shared_in(None, &(), arrays, |share, ()| work(share))
    }

    /// Like [`Self::shared`], for a step that is run again and again. A worker gets the coordinator's `round`.
    pub(crate) fn shared_round<R: Serialize + DeserializeOwned, T: Partial>(
        &self,
        round: &R,
        arrays: &[&str],
        work: impl FnOnce(Share, &R) -> Result<Vec<Result<T>>>,
    ) -> Result<Vec<Result<T>>> {
        self.shared_in(None, round, arrays, work)
    }

    /// A new store to write in the shared step. A worker adds its objects to the one that the coordinator has begun.
    pub(crate) fn begin_output(
        &self,
        output: &Location,
        begin: impl FnOnce() -> Result<OutputStore>,
    ) -> Result<OutputStore> {
        match &*self.scanner.role {
            Role::Worker { brief, .. } => {
                OutputStore::begun_elsewhere(output, brief.unpublished.as_deref(), &self.opener)
            }
            _ => begin(),
        }
    }

    /// Keeps other writers out of a hierarchy that is changed in the shared step. Workers act under the coordinator's lock.
    pub(crate) fn lock(&self, take: impl FnOnce() -> Result<WriteLock>) -> Result<WriteLock> {
        match &*self.scanner.role {
            Role::Worker { .. } => Ok(WriteLock::default()),
            _ => take(),
        }
    }

    /// Like [`Self::shared`], for work that writes objects to `output`.
    pub(crate) fn shared_writing<T: Partial>(
        &self,
        output: &OutputStore,
        arrays: &[&str],
        work: impl FnOnce(Share) -> Result<Vec<Result<T>>>,
    ) -> Result<Vec<Result<T>>> {
        let results = self.shared_in(output.unpublished_folder(), &(), arrays, |share, ()| work(share))?;
        if let Role::Coordinator(_) = *self.scanner.role {
            // A worker that was killed has left its draft behind.
            self.on_workers_for(output.store.access(), || output.store.writable()?.tidy("", &|_| true))?;
        }
        Ok(results)
    }

    fn shared_in<R: Serialize + DeserializeOwned, T: Partial>(
        &self,
        unpublished: Option<&Path>,
        round: &R,
        arrays: &[&str],
        work: impl FnOnce(Share, &R) -> Result<Vec<Result<T>>>,
    ) -> Result<Vec<Result<T>>> {
        match &*self.scanner.role {
            Role::Alone => work(Share::ALL, round),
            Role::Worker { share, brief, record } => {
                let results = work(*share, &serde_json::from_str(&brief.round).map_err(malformed)?)?;
                *record.lock() = Some(self.record(arrays, results));
                Err(error!(Cancelled, "a worker ends with its share"))
            }
            Role::Coordinator(dispatch) => {
                let brief =
                    Brief { unpublished: unpublished.map(Path::to_owned), round: serde_json::json!(round).to_string() };
                let texts =
                    dispatch(brief).map_err(|cause| error!(Cancelled, "the cluster did not finish: {cause}"))?;
                let records = self.take_in(&texts)?;
                Ok(arrays.iter().map(|array| merged(&records, array)).collect())
            }
        }
    }

    fn record<T: Partial>(&self, arrays: &[&str], results: Vec<Result<T>>) -> Record {
        let mut record = Record { arrays: BTreeMap::new(), warnings: self.meter.warnings(), work: self.meter.work() };
        for (&array, result) in arrays.iter().zip(results) {
            record.arrays.insert(array.to_owned(), result.map(|partial| serde_json::json!(partial)).map_err(Sent));
        }
        record
    }

    /// Adds the workers' costs and warnings to this job's own.
    fn take_in(&self, texts: &[String]) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        for text in texts {
            let record: Record = serde_json::from_str(text).map_err(malformed)?;
            self.meter.add(&record.work);
            for warning in &record.warnings {
                self.meter.warn(warning);
            }
            records.push(record);
        }
        Ok(records)
    }
}

fn malformed(cause: serde_json::Error) -> Error {
    error!(Io, "a worker's record cannot be read; is its chunkscan the same version? {cause}")
}

fn merged<T: Partial>(records: &[Record], array: &str) -> Result<T> {
    let mut whole = T::default();
    for record in records {
        match record.arrays.get(array) {
            Some(Ok(partial)) => whole.merge(T::deserialize(partial).map_err(malformed)?),
            Some(Err(Sent(error))) => return Err(error.clone()),
            None => return Err(error!(Io, "a worker did not find this array; do all machines see the same store?")),
        }
    }
    Ok(whole)
}
