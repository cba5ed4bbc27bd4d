//! From keywords to the operation that they ask for.

use std::path::PathBuf;

use chunkscan::internal::{self, Outcome};
use chunkscan::{ChunkSpec, Fragment, Hooks, Plan, Scanner};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::call::{Call, Place};
use crate::errors::exception;

/// All that is left to do once the interpreter lock is given up.
pub type Operation = Box<dyn FnOnce(&Scanner, Hooks) -> chunkscan::Result<Outcome> + Send>;

#[derive(FromPyObject)]
enum GivenFragment {
    /// It may end in its offset.
    Text(String),
    Placed(Place, Option<Vec<u64>>),
}

impl Call<'_> {
    pub fn operation(&self) -> PyResult<Operation> {
        match self.required::<String>("operation")?.as_str() {
            "scan" => self.scan(),
            "verify" => self.verify(),
            "diff" => self.diff(),
            "fingerprint" => self.fingerprint(),
            "prune" => self.prune(),
            "rechunk" => self.rechunk(),
            "reduce" => self.reduce(),
            "pyramid" => self.pyramid(),
            "concat" => self.concat(),
            "append" => self.append(),
            "export" => self.export(),
            "plan" => self.plan(),
            "consolidate" => self.consolidate(),
            other => Err(PyValueError::new_err(format!("there is no operation {other:?}"))),
        }
    }

    fn scan(&self) -> PyResult<Operation> {
        let store = self.location("store")?;
        let options = self.scan_options()?;
        let picture: Option<PathBuf> = self.get("map")?;
        let table: Option<PathBuf> = self.get("csv")?;
        Ok(Box::new(move |scanner, hooks| {
            let options = options.hooks(hooks);
            internal::scan_to_files(scanner, store, &options, picture.as_deref(), table.as_deref()).map(Outcome::Scan)
        }))
    }

    fn verify(&self) -> PyResult<Operation> {
        let store = self.location("store")?;
        let options = self.verify_options()?;
        Ok(Box::new(move |scanner, hooks| scanner.verify(store, &options.hooks(hooks)).map(Outcome::Verify)))
    }

    fn diff(&self) -> PyResult<Operation> {
        let first = self.location("first")?;
        let second = self.location("second")?;
        let options = self.diff_options()?;
        Ok(Box::new(move |scanner, hooks| scanner.diff(first, second, &options.hooks(hooks)).map(Outcome::Diff)))
    }

    fn fingerprint(&self) -> PyResult<Operation> {
        let store = self.location("store")?;
        let options = self.fingerprint_options()?;
        Ok(Box::new(move |scanner, hooks| scanner.fingerprint(store, &options.hooks(hooks)).map(Outcome::Fingerprint)))
    }

    fn prune(&self) -> PyResult<Operation> {
        let options = self.prune_options()?;
        let store = self.location("store")?;
        Ok(Box::new(move |scanner, hooks| scanner.prune(store, &options.hooks(hooks)).map(Outcome::Prune)))
    }

    fn rechunk(&self) -> PyResult<Operation> {
        let store = self.location("store")?;
        let output = self.output()?;
        let options = self.rechunk_options()?;
        Ok(Box::new(move |scanner, hooks| scanner.rechunk(store, output, &options.hooks(hooks)).map(Outcome::Rechunk)))
    }

    fn reduce(&self) -> PyResult<Operation> {
        let store = self.location("store")?;
        let output = self.output()?;
        let mut options = self.reduce_options()?;
        Ok(Box::new(move |scanner, hooks| {
            options.rechunk.hooks = hooks;
            scanner.reduce(store, output, &options).map(Outcome::Rechunk)
        }))
    }

    fn pyramid(&self) -> PyResult<Operation> {
        let store = self.location("store")?;
        let output = self.output()?;
        let mut options = self.pyramid_options()?;
        Ok(Box::new(move |scanner, hooks| {
            options.rechunk.hooks = hooks;
            scanner.pyramid(store, output, &options).map(Outcome::Rechunk)
        }))
    }

    fn concat(&self) -> PyResult<Operation> {
        let inputs = self.location("inputs")?;
        let output = self.output()?;
        let options = self.rechunk_options()?;
        Ok(Box::new(move |scanner, hooks| {
            scanner.concat([inputs], "", output, &options.hooks(hooks)).map(Outcome::Rechunk)
        }))
    }

    fn append(&self) -> PyResult<Operation> {
        let cube = self.location("output")?;
        let inputs = self.location("inputs")?;
        let options = self.append_options()?;
        Ok(Box::new(move |scanner, hooks| scanner.append(cube, [inputs], &options.hooks(hooks)).map(Outcome::Append)))
    }

    fn export(&self) -> PyResult<Operation> {
        let store = self.location("store")?;
        let output: PathBuf = self.required("output")?;
        let options = self.export_options()?;
        Ok(Box::new(move |scanner, hooks| scanner.export(store, output, &options.hooks(hooks)).map(Outcome::Export)))
    }

    fn plan(&self) -> PyResult<Operation> {
        let mut options = self.plan_options(ChunkSpec::default())?;
        let mut shape = self.lengths("shape")?;
        if self.switch("fastest_first")? {
            options = internal::fastest_first(options);
            if let Some(shape) = &mut shape {
                shape.reverse();
            }
        }
        let has_store = self.get::<Bound<'_, PyAny>>("store")?.is_some();
        match (has_store, shape, self.parsed("dtype")?) {
            (true, None, None) => {
                let store = self.location("store")?;
                let options = self.store_plan_options(options)?;
                Ok(Box::new(move |scanner, hooks| scanner.plan(store, options.hooks(hooks)).map(Outcome::PlanStore)))
            }
            (false, Some(shape), Some(data_type)) => {
                Ok(Box::new(move |_, _| Plan::new(&shape, data_type, &options).map(Outcome::PlanShape)))
            }
            _ => Err(PyValueError::new_err("a plan is for either a STORE, or a shape= with its dtype=")),
        }
    }

    fn consolidate(&self) -> PyResult<Operation> {
        let mut fragments = Vec::new();
        for given in self.required::<Vec<GivenFragment>>("fragments")? {
            fragments.push(self.fragment(given)?);
        }
        let options = self.consolidate_options()?;
        let output = self.output()?;
        Ok(Box::new(move |scanner, hooks| {
            scanner.consolidate(&fragments, output, &options.hooks(hooks)).map(Outcome::Consolidate)
        }))
    }

    fn fragment(&self, given: GivenFragment) -> PyResult<Fragment> {
        let (location, offset) = match given {
            GivenFragment::Text(text) => {
                let Fragment { location, offset, .. } = text.parse().map_err(exception)?;
                (self.reach(location)?, offset)
            }
            GivenFragment::Placed(place, offset) => (self.locate(place)?, offset),
        };
        Ok(match offset {
            Some(offset) => Fragment::dense(location, offset),
            None => Fragment::sparse(location),
        })
    }
}
