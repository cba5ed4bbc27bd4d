//! All that is wrong with the inputs of a join.

use std::collections::BTreeMap;

use itertools::Itertools;
use parking_lot::Mutex;

use crate::error::{Error, ErrorKind, Result};

/// A refusal names so many inputs, with so many faults of each.
const MOST_INPUTS: usize = 20;
const MOST_OF_EACH: usize = 3;

struct Fault {
    /// The input's place among those that were given. `None` if no one input is at fault.
    rank: Option<usize>,
    error: Error,
    /// Whether the input has it on its own, whatever the others hold.
    is_own: bool,
}

#[derive(Default)]
pub(super) struct Faults(Mutex<Vec<Fault>>);

impl Faults {
    /// An input cannot be opened or prepared.
    pub fn note_own(&self, rank: usize, error: Error) {
        self.0.lock().push(Fault { rank: Some(rank), error, is_own: true });
    }

    pub fn note(&self, rank: usize, error: Error) {
        self.0.lock().push(Fault { rank: Some(rank), error, is_own: false });
    }

    /// Runs the work for one array, and keeps its failure instead of returning it, unless that ends the job.
    pub fn catch<T>(&self, path: &str, work: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
        let before = self.0.lock().len();
        let outcome = work();
        let mut faults = self.0.lock();
        for fault in &mut faults[before..] {
            fault.error = fault.error.clone().in_array(path);
        }
        match outcome {
            Ok(done) => return Ok(Some(done)),
            Err(error) if error.ends_job() => return Err(error),
            Err(_) if faults.len() > before => {}
            Err(error) => faults.push(Fault { rank: None, error: error.in_array(path), is_own: false }),
        }
        Ok(None)
    }

    /// Takes out the inputs that cannot be read, each with its first error.
    pub fn take_unreadable(&self) -> BTreeMap<usize, Error> {
        let is_unreadable = |fault: &mut Fault| match fault.error.kind() {
            _ if fault.rank.is_none() || fault.error.is_callers => false,
            ErrorKind::Damaged | ErrorKind::Io | ErrorKind::InvalidMetadata | ErrorKind::NotFound => true,
            ErrorKind::Unsupported | ErrorKind::Limit => fault.is_own,
            _ => false,
        };
        let mut unreadable = BTreeMap::new();
        for fault in self.0.lock().extract_if(.., is_unreadable) {
            unreadable.entry(fault.rank.unwrap_or(0)).or_insert(fault.error.for_array(""));
        }
        unreadable
    }

    pub fn forget_those_of_joining(&self) {
        self.0.lock().retain(|fault| fault.is_own);
    }

    /// All faults, and `error` too unless it is one of them.
    pub fn refusal_with(&self, error: Error) -> Error {
        if error.ends_job() {
            return error;
        }
        let mut faults = self.0.lock();
        if !faults.iter().any(|fault| fault.error.cause() == error.cause()) {
            faults.push(Fault { rank: None, error: error.clone(), is_own: false });
        }
        drop(faults);
        self.require_none().err().unwrap_or(error)
    }

    pub fn require_none(&self) -> Result<()> {
        let faults = self.0.lock();
        let distinct = faults.iter().unique_by(|fault| fault.error.to_string()).sorted_by_key(|fault| fault.rank);
        let distinct = distinct.collect_vec();
        let callers = distinct.iter().find(|fault| fault.error.is_callers);
        if let Some(only) = callers.or(distinct.first().filter(|_| distinct.len() == 1)) {
            return Err(only.error.clone());
        }
        if distinct.is_empty() {
            return Ok(());
        }

        let by_input = distinct.chunk_by(|first, second| first.rank == second.rank).collect_vec();
        let shown = by_input.iter().take(MOST_INPUTS).flat_map(|own| own.iter().take(MOST_OF_EACH));
        let shown = shown.map(|fault| &fault.error).collect_vec();
        let all = distinct.iter().map(|fault| &fault.error).collect_vec();
        let heading = match by_input.len().checked_sub(MOST_INPUTS) {
            Some(more @ 1..) => format!("{} inputs cannot be joined, these and {more} more:", by_input.len()),
            _ => "the inputs cannot be joined:".to_owned(),
        };
        Err(Error::listing(&heading, &shown, &all))
    }
}
