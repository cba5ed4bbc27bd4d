//! What every view is: its first input, with some metadata and some cells changed.

use std::collections::HashMap;
use std::sync::Arc;

use crate::convention::{Group, Variable};
use crate::engine::job::{Job, side_by_side};
use crate::error::{Error, Result, bail};
use crate::format::{Dataset, Format, Objects, Origin};
use crate::geometry::Region;
use crate::source::text::TextSource;
use crate::source::{Part, Source, Stitched};
use crate::work::Meter;

pub(super) enum Cells {
    Numbers(Arc<[Part]>),
    Text(Arc<dyn TextSource>),
    /// Those of this array of the first input, which has another path.
    Moved(Variable),
}

pub(super) struct Changes {
    pub groups: Vec<Group>,
    /// In the order of their paths.
    pub arrays: Vec<Variable>,
    /// By path. An array that is not here has the first input's cells.
    pub cells: HashMap<String, Cells>,
}

impl Changes {
    /// None yet.
    pub fn to(dataset: &Dataset) -> Result<Self> {
        Ok(Self { groups: dataset.format.groups()?, arrays: dataset.arrays.clone(), cells: HashMap::new() })
    }

    pub fn array_mut(&mut self, path: &str) -> Option<&mut Variable> {
        let position = self.arrays.binary_search_by(|array| array.path.as_str().cmp(path)).ok()?;
        Some(&mut self.arrays[position])
    }

    /// Gives an array of numbers all the cells and the description of `source`, and adds it if it is new.
    pub fn put(&mut self, source: &Arc<dyn Source>) {
        let variable = source.variable.clone();
        self.cells.insert(variable.path.clone(), Cells::Numbers([Part::whole(source)].into()));
        match self.arrays.binary_search_by(|array| array.path.cmp(&variable.path)) {
            Ok(position) => self.arrays[position] = variable,
            Err(position) => self.arrays.insert(position, variable),
        }
    }

    /// The view. There is at least one input.
    pub fn over(self, job: &Job<'_>, inputs: impl IntoIterator<Item = impl Into<Arc<Dataset>>>) -> Dataset {
        let inputs: Vec<Arc<Dataset>> = inputs.into_iter().map(Into::into).collect();
        let first = inputs[0].clone();
        let is_changed = |array: &&Variable| self.cells.contains_key(&array.path);
        let changed = self.arrays.iter().filter(is_changed).map(|array| (array.path.clone(), array.clone())).collect();
        let threads = job.workers_for([first.access], 0);
        let view = View { inputs, groups: self.groups, changed, cells: self.cells, threads, meter: job.meter.clone() };
        first.seen_through(Box::new(view), self.arrays)
    }
}

struct View {
    inputs: Vec<Arc<Dataset>>,
    groups: Vec<Group>,
    /// The arrays of `cells`, which can be looked up even once the dataset no longer lists them.
    changed: HashMap<String, Variable>,
    cells: HashMap<String, Cells>,
    /// How many may read it at once.
    threads: usize,
    meter: Arc<Meter>,
}

impl View {
    fn first(&self) -> &dyn Format {
        &*self.inputs[0].format
    }
}

impl Format for View {
    fn groups(&self) -> Result<Vec<Group>> {
        Ok(self.groups.clone())
    }

    fn look_up(&self, path: &str) -> Result<Option<Variable>> {
        match self.changed.get(path) {
            Some(variable) => Ok(Some(variable.clone())),
            None => self.inputs[0].find(path),
        }
    }

    fn open(&self, variable: &Variable) -> Result<Arc<dyn Source>> {
        let parts = match self.cells.get(&variable.path) {
            Some(Cells::Numbers(parts)) => parts.clone(),
            _ => self.parts(variable)?.into(),
        };
        let covered: u64 = parts.iter().map(|part| part.cut.cells()).sum();
        let whole = Region::whole(&variable.shape);
        match &parts[..] {
            [part] if part.cut == whole && part.array.shape() == variable.shape && part.input.is_none() => {
                Ok(part.array.clone())
            }
            _ if covered == whole.cells() && parts.iter().all(|part| part.only_valid.is_none()) => {
                Stitched::of(variable, parts, self.threads, &self.meter)
            }
            _ => bail!(Unsupported, "it is made of parts that lie over one another, and not stored as one array"),
        }
    }

    fn parts(&self, variable: &Variable) -> Result<Vec<Part>> {
        match self.cells.get(&variable.path) {
            Some(Cells::Numbers(parts)) => Ok(parts.to_vec()),
            Some(Cells::Moved(original)) => self.first().parts(original),
            _ => self.first().parts(variable),
        }
    }

    fn text(&self, variable: &Variable) -> Result<Arc<dyn TextSource>> {
        match self.cells.get(&variable.path) {
            Some(Cells::Text(text)) => Ok(text.clone()),
            Some(Cells::Moved(original)) => self.first().text(original),
            _ => self.first().text(variable),
        }
    }

    fn objects(&self, variable: &Variable) -> Result<Option<Objects>> {
        match self.cells.get(&variable.path) {
            None => self.first().objects(variable),
            Some(Cells::Moved(original)) => self.first().objects(original),
            Some(_) => Ok(None),
        }
    }

    fn zarr(&self) -> Option<&Origin> {
        self.first().zarr()
    }

    fn audit(&self, proceed: &(dyn Fn() -> Result<()> + Sync)) -> Result<Vec<Error>> {
        if let [only] = &self.inputs[..] {
            return only.format.audit(proceed);
        }
        let mut errors = Vec::new();
        for input in &self.inputs {
            errors.extend(input.format.audit(proceed)?.into_iter().map(|error| error.within(&input.shown)));
        }
        Ok(errors)
    }

    fn require_unchanged(&self) -> Result<()> {
        if let [only] = &self.inputs[..] {
            return only.format.require_unchanged();
        }
        side_by_side(&self.inputs, |input| {
            input.format.require_unchanged().map_err(|error| error.within(&input.shown))
        })?;
        Ok(())
    }
}
