//! From a dictionary of keywords to the library's options, and to the operation that takes them.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use bytesize::ByteSize;
use chunkscan::internal::{self, Lengths, Outcome};
use chunkscan::{
    ChunkSpec, ConsolidateOptions, DiffOptions, ExportOptions, Fragment, Hooks, Location, Plan, PlanOptions,
    PruneOptions, RechunkOptions, ScanOptions, Scanner, Selection, VerifyOptions,
};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::errors::exception;
use crate::stores::PythonStore;

/// All that is left to do once the interpreter lock is given up.
pub type Operation = Box<dyn FnOnce(&Scanner, Hooks) -> chunkscan::Result<Outcome> + Send>;

/// A keyword that is absent or None keeps the library's default.
#[derive(FromPyObject)]
pub struct Call<'py>(Bound<'py, PyDict>);

#[derive(FromPyObject)]
enum Place {
    Named(PathBuf),
    /// One of `_stores.py`, and a path in it.
    Hosted(Py<PyAny>, String),
}

/// The ranges along named dimensions, or their text as the command takes it.
#[derive(FromPyObject)]
enum Picks<T> {
    Text(String),
    Ranges(Vec<(String, Option<T>, Option<T>)>),
}

fn malformed(name: &str, text: &str, cause: impl Display) -> PyErr {
    PyValueError::new_err(internal::printable(&format!("{name}={text:?}: {cause}")))
}

impl<'py> Call<'py> {
    pub fn get<T: FromPyObjectOwned<'py>>(&self, name: &str) -> PyResult<Option<T>> {
        self.0
            .get_item(name)?
            .filter(|value| !value.is_none())
            .map(|value| value.extract().map_err(Into::into))
            .transpose()
    }

    pub fn without(&self, names: [&str; 2]) -> PyResult<Self> {
        let keywords = self.0.copy()?;
        for name in names {
            keywords.set_item(name, self.0.py().None())?;
        }
        Ok(Self(keywords))
    }

    pub fn required<T: FromPyObjectOwned<'py>>(&self, name: &str) -> PyResult<T> {
        self.get(name)?.ok_or_else(|| PyValueError::new_err(format!("{name}= is needed")))
    }

    fn switch(&self, name: &str) -> PyResult<bool> {
        self.0.get_item(name)?.map_or(Ok(false), |value| value.is_truthy())
    }

    pub fn parsed<T: FromStr<Err: Display>>(&self, name: &str) -> PyResult<Option<T>> {
        self.parsed_by(name, str::parse)
    }

    fn parsed_by<T, E: Display>(&self, name: &str, parse: fn(&str) -> Result<T, E>) -> PyResult<Option<T>> {
        let text: Option<String> = self.get(name)?;
        text.map(|text| parse(&text).map_err(|cause| malformed(name, &text, cause))).transpose()
    }

    fn each_parsed<T: FromStr<Err: Display>>(&self, name: &str) -> PyResult<Vec<T>> {
        let texts: Vec<String> = self.get(name)?.unwrap_or_default();
        texts.iter().map(|text| text.parse().map_err(|cause| malformed(name, text, cause))).collect()
    }

    fn size(&self, name: &str) -> PyResult<Option<u64>> {
        Ok(self.parsed::<ByteSize>(name)?.map(|size| size.as_u64()))
    }

    fn lengths(&self, name: &str) -> PyResult<Option<Vec<u64>>> {
        Ok(self.parsed::<Lengths>(name)?.map(|lengths| lengths.0))
    }

    fn arrays(&self) -> PyResult<Vec<String>> {
        self.get("array").map(Option::unwrap_or_default)
    }

    fn reach(&self, location: Location) -> PyResult<Location> {
        let mut location = location.anonymous(self.switch("anonymous")?);
        location = self.get::<String>("endpoint")?.into_iter().fold(location, Location::endpoint);
        location = self.get::<String>("profile")?.into_iter().fold(location, Location::profile);
        location = self.get("concurrency")?.into_iter().fold(location, Location::concurrency);
        let options: Vec<(String, String)> = self.get("storage_options")?.unwrap_or_default();
        Ok(options.into_iter().fold(location, |location, (name, value)| location.storage_option(name, value)))
    }

    fn locate(&self, place: Place) -> PyResult<Location> {
        self.reach(match place {
            Place::Named(text) => text.into(),
            Place::Hosted(store, path) => internal::hosted(Arc::new(PythonStore::new(store.bind(self.0.py()))?), &path),
        })
    }

    pub fn location(&self, name: &str) -> PyResult<Location> {
        self.locate(self.required(name)?)
    }

    fn output(&self) -> PyResult<Location> {
        let (endpoint, profile) = (self.get::<String>("output_endpoint")?, self.get::<String>("output_profile")?);
        Ok(internal::output_location(self.location("output")?, endpoint.as_deref(), profile.as_deref()))
    }

    pub fn selection(&self) -> PyResult<Selection> {
        let by_value = match self.get::<Picks<String>>("sel")? {
            None => Selection::default(),
            Some(Picks::Text(text)) => Selection::default().sel(&text).map_err(exception)?,
            Some(Picks::Ranges(ranges)) => ranges
                .into_iter()
                .fold(Selection::default(), |all, (name, low, high)| all.values(name, low.as_deref(), high.as_deref())),
        };
        match self.get::<Picks<i64>>("isel")? {
            None => Ok(by_value),
            Some(Picks::Text(text)) => by_value.isel(&text).map_err(exception),
            Some(Picks::Ranges(ranges)) => {
                Ok(ranges.into_iter().fold(by_value, |all, (name, start, stop)| match stop {
                    Some(stop) => all.indices(name, start.unwrap_or(0)..stop),
                    None => all.indices(name, start.unwrap_or(0)..),
                }))
            }
        }
    }

    pub fn scan_options(&self) -> PyResult<ScanOptions> {
        let mut options = ScanOptions::with_depth(internal::depth(self.switch("domain")?, self.switch("stats")?))
            .arrays(self.arrays()?)
            .selection(self.selection()?)
            .empty(self.parsed("empty")?.unwrap_or_default())
            .no_shortcuts(self.switch("no_shortcuts")?);
        options.by = self.get("by")?;
        options.list = self.parsed("list")?;
        options.fill_value = self.parsed("fill_value")?;
        options.mean = self.switch("mean")?;
        options.histogram = self.parsed("histogram")?;
        options.quantiles = self.get("quantiles")?.unwrap_or_default();
        Ok(options)
    }

    fn verify_options(&self) -> PyResult<VerifyOptions> {
        let mut options = VerifyOptions::default().arrays(self.arrays()?).selection(self.selection()?);
        options.empty = self.parsed("empty")?.unwrap_or_default();
        options.by = self.get("by")?;
        options.min_valid = self.parsed_by("min_valid", internal::share)?;
        options.ranges = self.each_parsed("range")?;
        options.fresh = self.parsed_by("fresh", internal::interval)?;
        options.varying = self.switch("varying")?;
        Ok(options)
    }

    fn plan_options(&self, unless_given: ChunkSpec) -> PyResult<PlanOptions> {
        let mut options = PlanOptions::default().chunks(self.parsed("chunks")?.unwrap_or(unless_given));
        options.shard_fit = self.parsed("shard_fit")?.unwrap_or_default();
        (options.shards, options.chunk_size) = (self.parsed("shards")?, self.size("chunk_size")?);
        Ok(options)
    }

    fn rechunk_options(&self) -> PyResult<RechunkOptions> {
        let mut options = RechunkOptions::new(ChunkSpec::keep())
            .plan(self.plan_options(ChunkSpec::keep())?)
            .arrays(self.arrays()?)
            .selection(self.selection()?)
            .checksum(self.switch("checksum")?)
            .verify(self.switch("verify")?)
            .whole_coordinates(self.switch("whole_coordinates")?)
            .keep_empty(self.switch("keep_empty")?)
            .overwrite(self.switch("overwrite")?);
        (options.compressor, options.zarr_format) = (self.parsed("compressor")?, self.parsed("zarr_format")?);
        (options.fill_value, options.max_mem) =
            (self.parsed("fill_value")?, self.size("max_mem")?.unwrap_or(options.max_mem));
        Ok(options)
    }

    fn plan(&self) -> PyResult<Operation> {
        let (mut options, mut shape) = (self.plan_options(ChunkSpec::default())?, self.lengths("shape")?);
        if self.switch("fastest_first")? {
            options = internal::fastest_first(options);
            shape.iter_mut().for_each(|shape| shape.reverse());
        }
        Ok(match (self.get("store")?, shape, self.parsed("dtype")?) {
            (Some(place), None, None) => {
                let store = self.locate(place)?;
                Box::new(move |scanner, hooks| {
                    internal::plan(scanner, &store, &options, &hooks).map(Outcome::PlanStore)
                })
            }
            (None, Some(shape), Some(data_type)) => {
                Box::new(move |_, _| Plan::new(&shape, data_type, &options).map(Outcome::PlanShape))
            }
            _ => return Err(PyValueError::new_err("a plan is for either a STORE, or a shape= with its dtype=")),
        })
    }

    fn consolidate(&self) -> PyResult<Operation> {
        #[derive(FromPyObject)]
        enum Given {
            Text(String),
            Placed(Place, Option<Vec<u64>>),
        }
        let fragment = |given| {
            let (location, offset) = match given {
                Given::Text(text) => {
                    let Fragment { location, offset, .. } = text.parse().map_err(exception)?;
                    (self.reach(location)?, offset)
                }
                Given::Placed(place, offset) => (self.locate(place)?, offset),
            };
            Ok(offset
                .map_or_else(|| Fragment::sparse(location.clone()), |offset| Fragment::dense(location.clone(), offset)))
        };
        let fragments: Vec<_> =
            self.required::<Vec<Given>>("fragments")?.into_iter().map(fragment).collect::<PyResult<_>>()?;
        let mut options = ConsolidateOptions::default()
            .empty(self.parsed("empty")?.unwrap_or_default())
            .overwrite(self.switch("overwrite")?);
        (options.shape, options.chunks) = (self.lengths("shape")?, self.parsed("chunks")?);
        let (max_mem, output) = (self.size("max_mem")?.unwrap_or(options.max_mem), self.output()?);
        Ok(Box::new(move |scanner, hooks| {
            scanner.consolidate(&fragments, output, &options.max_mem(max_mem).hooks(hooks)).map(Outcome::Consolidate)
        }))
    }

    pub fn operation(&self) -> PyResult<Operation> {
        Ok(match self.required::<String>("operation")?.as_str() {
            "scan" => {
                let (store, options) = (self.location("store")?, self.scan_options()?);
                let (picture, table) = (self.get::<PathBuf>("map")?, self.get::<PathBuf>("csv")?);
                Box::new(move |scanner, hooks| {
                    internal::scan_to_files(scanner, store, &options.hooks(hooks), picture.as_deref(), table.as_deref())
                        .map(Outcome::Scan)
                })
            }
            "verify" => {
                let store = self.location("store")?;
                let options = self.verify_options()?;
                Box::new(move |scanner, hooks| scanner.verify(store, &options.hooks(hooks)).map(Outcome::Verify))
            }
            "diff" => {
                let (first, second) = (self.location("first")?, self.location("second")?);
                let mut options = DiffOptions::default()
                    .arrays(self.arrays()?)
                    .selection(self.selection()?)
                    .any_nan(self.switch("any_nan")?);
                options.max_mem = self.size("max_mem")?.unwrap_or(options.max_mem);
                Box::new(move |scanner, hooks| scanner.diff(first, second, &options.hooks(hooks)).map(Outcome::Diff))
            }
            "prune" => {
                let options = PruneOptions::default()
                    .arrays(self.arrays()?)
                    .selection(self.selection()?)
                    .empty(self.parsed("empty")?.unwrap_or_default());
                let (store, options) = (
                    self.location("store")?,
                    options.dry_run(self.switch("dry_run")?).any_nan(self.switch("any_nan")?),
                );
                Box::new(move |scanner, hooks| scanner.prune(store, &options.hooks(hooks)).map(Outcome::Prune))
            }
            "rechunk" => {
                let (store, output, options) = (self.location("store")?, self.output()?, self.rechunk_options()?);
                Box::new(move |scanner, hooks| {
                    scanner.rechunk(store, output, &options.hooks(hooks)).map(Outcome::Rechunk)
                })
            }
            "concat" => {
                let inputs: Vec<_> = self
                    .required::<Vec<Place>>("inputs")?
                    .into_iter()
                    .map(|place| self.locate(place))
                    .collect::<PyResult<_>>()?;
                let (dimension, output, options) =
                    (self.required::<String>("dim")?, self.output()?, self.rechunk_options()?);
                Box::new(move |scanner, hooks| {
                    scanner.concat(inputs, &dimension, output, &options.hooks(hooks)).map(Outcome::Rechunk)
                })
            }
            "export" => {
                let (store, output) = (self.location("store")?, self.required::<PathBuf>("output")?);
                let mut options = ExportOptions::default().overwrite(self.switch("overwrite")?);
                (options.array, options.chunks, options.blocks) =
                    (self.get("array")?, self.lengths("chunks")?, self.lengths("blocks")?);
                Box::new(move |scanner, hooks| {
                    scanner.export(store, output, &options.hooks(hooks)).map(Outcome::Export)
                })
            }
            "plan" => self.plan()?,
            "consolidate" => self.consolidate()?,
            other => return Err(PyValueError::new_err(format!("there is no operation {other:?}"))),
        })
    }
}
