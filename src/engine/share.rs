//! Spreading one operation over processes.
//!
//! Every process runs the same operation. A worker does its share of each array's objects and records what it found.
//! The coordinator takes those records in place of doing the work, and alone writes metadata, tidies and publishes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Run;
use super::job::Job;
use crate::error::{Result, Sent, error};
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

    /// This share's stretch of `0..length`.
    pub(crate) fn of(self, length: u64) -> std::ops::Range<u64> {
        let bound = |index: u64| (u128::from(length) * u128::from(index) / u128::from(self.count)) as u64;
        bound(self.index)..bound(self.index + 1)
    }
}

/// What a worker sends back. It holds no cell.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Record {
    arrays: BTreeMap<String, Result<Value, Sent>>,
    warnings: Vec<String>,
    work: Work,
}

/// Runs all shares, with the folder that a local output is being written in, and returns their records.
pub type Dispatch = Box<dyn Fn(Option<&Path>) -> Result<Vec<String>, String> + Send + Sync>;

pub(crate) enum Role {
    Worker { share: Share, unpublished: Option<PathBuf>, record: Mutex<Record> },
    Coordinator { dispatch: Dispatch, records: OnceCell<Vec<Record>> },
}

impl Role {
    /// What a worker found, with the account of its run.
    pub fn record(&self, run: Option<&Run>) -> String {
        let (Self::Worker { record, .. }, Some(run)) = (self, run) else { return String::new() };
        serde_json::json!(Record {
            warnings: run.warnings.clone(),
            work: run.work.clone(),
            ..std::mem::take(&mut record.lock())
        })
        .to_string()
    }
}

/// A result for some of an array's objects.
pub(crate) trait Partial: Default + Serialize + DeserializeOwned {
    fn merge(&mut self, other: Self);
}

impl Job<'_> {
    pub(crate) fn is_worker(&self) -> bool {
        matches!(self.scanner.role.as_deref(), Some(Role::Worker { .. }))
    }

    /// Where the coordinator is having a local output written.
    pub(crate) fn given_unpublished(&self) -> Option<&Path> {
        match self.scanner.role.as_deref()? {
            Role::Worker { unpublished, .. } => unpublished.as_deref(),
            Role::Coordinator { .. } => None,
        }
    }

    /// The result of `work` over all objects of an array, or, in a worker, nothing.
    pub(crate) fn shared<T: Partial>(
        &self,
        array: &str,
        unpublished: Option<&Path>,
        work: impl FnOnce(Share) -> Result<T>,
    ) -> Result<T> {
        self.shared_each(&[array], unpublished, |share| Ok(vec![work(share)]))?.remove(0)
    }

    /// Like [`Self::shared`], for work that has a result for each of several arrays.
    pub(crate) fn shared_each<T: Partial>(
        &self,
        arrays: &[&str],
        unpublished: Option<&Path>,
        work: impl FnOnce(Share) -> Result<Vec<Result<T>>>,
    ) -> Result<Vec<Result<T>>> {
        let malformed = |cause: serde_json::Error| {
            error!(Io, "a worker's record cannot be read; is its chunkscan the same version? {cause}")
        };
        match self.scanner.role.as_deref() {
            None => work(Share::ALL),
            Some(Role::Worker { share, record, .. }) => {
                let keep = |(array, outcome): (&&str, Result<T>)| {
                    let outcome = outcome.map(|partial| serde_json::json!(partial));
                    record.lock().arrays.insert((*array).to_owned(), outcome.clone().map_err(Sent));
                    outcome.map(|_| T::default())
                };
                Ok(arrays.iter().zip(work(*share)?).map(keep).collect())
            }
            Some(Role::Coordinator { dispatch, records }) => {
                let records = records.get_or_try_init(|| {
                    let texts = dispatch(unpublished)
                        .map_err(|cause| error!(Cancelled, "the cluster did not finish: {cause}"))?;
                    let records: Vec<Record> = texts
                        .iter()
                        .map(|text| serde_json::from_str(text).map_err(malformed))
                        .collect::<Result<_>>()?;
                    for record in &records {
                        self.meter.add(&record.work);
                        record.warnings.iter().for_each(|warning| self.meter.warn(warning));
                    }
                    Result::<_>::Ok(records)
                })?;
                let missing = || error!(Io, "a worker did not find this array; do all machines see the same store?");
                let merged = |array: &&str| {
                    let mut whole = T::default();
                    for record in records {
                        let partial = record.arrays.get(*array).ok_or_else(missing)?.clone().map_err(|sent| sent.0)?;
                        whole.merge(T::deserialize(partial).map_err(malformed)?);
                    }
                    Ok(whole)
                };
                Ok(arrays.iter().map(merged).collect())
            }
        }
    }
}
