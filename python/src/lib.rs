//! The native half of the Python package.

mod arrays;
mod call;
mod epoch;
mod errors;
mod index;
mod open;
mod operations;
mod options;
mod stores;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use call::Call;
use chunkscan::internal::{self, Brief, Outcome, Share};
use chunkscan::{ArrayReport, Hooks, ReadOptions};
use errors::exception;
use numpy::{IntoPyArray, PyArray1};
use pyo3::exceptions::{PyIndexError, PyValueError};
use pyo3::prelude::*;

/// How often a waiting call looks for Ctrl-C.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// From the thread that works to the one that Python called on, which alone sees signals.
enum Message {
    Dispatch(Brief, mpsc::Sender<Vec<String>>),
    Done,
}

/// Runs `work` without the interpreter lock. Ctrl-C cancels it, and is raised once it has cleared up.
fn interruptible<T: Send>(
    py: Python<'_>,
    dispatch: Option<&Py<PyAny>>,
    work: impl FnOnce(Hooks, mpsc::Sender<Message>) -> chunkscan::Result<T> + Send,
) -> PyResult<T> {
    let stop = Arc::new(AtomicBool::new(false));
    let hooks = Hooks::default().cancel_when({
        let stop = stop.clone();
        move || stop.load(Relaxed)
    });
    py.detach(|| {
        std::thread::scope(|scope| {
            let (sender, messages) = mpsc::channel();
            let worker = scope.spawn(move || {
                let result = work(hooks, sender.clone());
                _ = sender.send(Message::Done);
                result
            });
            let mut raised = None;
            loop {
                let step = match (messages.recv_timeout(SIGNAL_INTERVAL), dispatch) {
                    (Ok(Message::Done) | Err(mpsc::RecvTimeoutError::Disconnected), _) => break,
                    _ if raised.is_some() => continue,
                    (Ok(Message::Dispatch(brief, reply)), Some(dispatch)) => Python::attach(|py| {
                        dispatch
                            .call1(py, ((brief.unpublished.map(PathBuf::into_os_string), brief.round),))?
                            .extract(py)
                    })
                    .map(|records| _ = reply.send(records)),
                    _ => Python::attach(|py| py.check_signals()),
                };
                raised = step.err();
                stop.store(raised.is_some(), Relaxed);
            }
            let result = worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            raised.map_or_else(|| result.map_err(exception), Err)
        })
    })
}

/// The report of any operation.
#[pyclass(frozen, module = "chunkscan._native")]
struct Report(Outcome);

#[pymethods]
impl Report {
    fn json(&self, py: Python<'_>) -> PyResult<String> {
        internal::require_listable(&self.0).map_err(exception)?;
        py.detach(|| serde_json::to_string(&self.0)).map_err(|cause| PyValueError::new_err(cause.to_string()))
    }

    fn text(&self) -> String {
        self.0.to_string()
    }

    fn warnings(&self) -> Vec<String> {
        self.0.warnings().iter().map(|warning| internal::printable(warning)).collect()
    }

    fn exceptions(&self) -> Vec<PyErr> {
        self.0.errors().iter().cloned().map(exception).collect()
    }

    fn map_png(&self) -> PyResult<Vec<u8>> {
        self.scan()?.map_png().map_err(exception)
    }

    fn indices(&self, array: usize, kind: &str) -> PyResult<Indices> {
        Ok(Indices(Box::new(self.array(array)?.indices(kind.parse().map_err(exception)?))))
    }

    fn chunk_counts(&self, array: usize) -> PyResult<Vec<u64>> {
        Ok(internal::chunk_counts(self.array(array)?).to_vec())
    }

    fn profile_json(&self, array: usize) -> PyResult<String> {
        Ok(serde_json::json!(internal::profile_details(self.array(array)?).map_err(exception)?).to_string())
    }
}

impl Report {
    fn array(&self, position: usize) -> PyResult<&ArrayReport> {
        self.scan()?.arrays.get(position).ok_or_else(|| PyIndexError::new_err("no such array"))
    }

    fn scan(&self) -> PyResult<&chunkscan::ScanReport> {
        match &self.0 {
            Outcome::Scan(report) => Ok(report),
            _ => Err(PyValueError::new_err("only a scan knows its chunks")),
        }
    }
}

/// Chunk indices, made one by one.
#[pyclass(module = "chunkscan._native")]
struct Indices(Box<dyn Iterator<Item = Vec<u64>> + Send + Sync>);

#[pymethods]
impl Indices {
    fn __iter__(this: PyRef<'_, Self>) -> PyRef<'_, Self> {
        this
    }

    fn __next__(&mut self) -> Option<Vec<u64>> {
        self.0.next()
    }
}

fn scanner_of(call: &Call<'_>) -> PyResult<chunkscan::Scanner> {
    Ok(call.required::<Py<arrays::Scanner>>("scanner")?.get().0.clone())
}

/// Runs an operation. With `dispatch`, this process coordinates the workers that it starts.
#[pyfunction]
#[pyo3(signature = (call, dispatch=None))]
fn run(py: Python<'_>, call: Call<'_>, dispatch: Option<Py<PyAny>>) -> PyResult<Report> {
    let operation = call.operation()?;
    let scanner = scanner_of(&call)?;
    let coordinates = dispatch.is_some();
    let outcome = interruptible(py, dispatch.as_ref(), |hooks, caller| {
        let ask_caller = move |brief: Brief| {
            let (reply, records) = mpsc::channel();
            _ = caller.send(Message::Dispatch(brief, reply));
            records.recv().map_err(|cause| cause.to_string())
        };
        operation(&if coordinates { internal::coordinator(&scanner, Box::new(ask_caller)) } else { scanner }, hooks)
    });
    outcome.map(Report)
}

/// Does one share of an operation on a worker, and returns its record. A scan's files are the coordinator's to write.
#[pyfunction]
fn run_part(
    py: Python<'_>,
    call: Call<'_>,
    brief: (Option<PathBuf>, String),
    index: u64,
    count: u64,
) -> PyResult<String> {
    let brief = Brief { unpublished: brief.0, round: brief.1 };
    if index >= count {
        return Err(PyValueError::new_err(format!("there is no part {index} of {count}")));
    }
    let operation = call.without(["map", "csv"])?.operation()?;
    let scanner = scanner_of(&call)?;
    interruptible(py, None, |hooks, _| {
        internal::work(&scanner, Share { index, count }, brief, |scanner| operation(scanner, hooks))
    })
}

/// Cells in 64-bit words, their shape, their type, and warnings.
type CellsRead<'py> = (Bound<'py, PyArray1<u64>>, Vec<u64>, String, Vec<String>);

#[pyfunction]
fn read<'py>(py: Python<'py>, call: Call<'py>) -> PyResult<CellsRead<'py>> {
    let scanner = scanner_of(&call)?;
    let store = call.location("store")?;
    let mut options = ReadOptions::default().selection(call.selection()?).join(call.join_options()?);
    options.array = call.get("array")?;
    let read = interruptible(py, None, |hooks, _| internal::read(&scanner, &store, &options.hooks(hooks)))?;
    Ok((read.words.into_pyarray(py), read.shape, read.numpy_type, read.warnings))
}

#[pyfunction]
fn has_loaded_drivers() -> bool {
    internal::has_loaded_drivers()
}

/// The command line, program name first. Returns the exit code.
#[pyfunction]
#[pyo3(name = "main")]
fn command_line(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| internal::main(arguments))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        Indices, Report, arrays::Scanner, command_line, epoch::Batches, epoch::Epoch, errors::DamageError,
        has_loaded_drivers, open::OpenArray, open::matches, read, run, run_part,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
