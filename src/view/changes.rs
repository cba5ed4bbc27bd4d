//! What every view is: its first input, with some metadata and some cells changed.

use std::collections::HashMap;
use std::sync::Arc;

use crate::convention::{Group, Variable};
use crate::engine::job::side_by_side;
use crate::error::{Result, bail};
use crate::format::{Dataset, Format, Objects, Origin};
use crate::geometry::Region;
use crate::source::text::TextSource;
use crate::source::{Part, Source};

pub(super) enum Cells {
    Numbers(Vec<Part>),
    Text(Arc<dyn TextSource>),
}

pub(super) struct Changes {
    pub groups: Vec<Group>,
    /// Those of the first input, in the same order.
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

    /// The view. There is at least one input.
    pub fn over(self, inputs: impl Into<Arc<[Dataset]>>) -> Dataset {
        let inputs: Arc<[Dataset]> = inputs.into();
        let view = View { inputs: inputs.clone(), groups: self.groups, cells: self.cells };
        inputs[0].seen_through(Box::new(view), self.arrays)
    }
}

struct View {
    inputs: Arc<[Dataset]>,
    groups: Vec<Group>,
    cells: HashMap<String, Cells>,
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
        self.inputs[0].find(path)
    }

    fn open(&self, variable: &Variable) -> Result<Arc<dyn Source>> {
        match &self.parts(variable)?[..] {
            [part] if part.cut == Region::whole(&variable.shape) && part.array.shape() == variable.shape => {
                Ok(part.array.clone())
            }
            _ => bail!(Unsupported, "it is made of parts, and not stored as one array"),
        }
    }

    fn parts(&self, variable: &Variable) -> Result<Vec<Part>> {
        match self.cells.get(&variable.path) {
            Some(Cells::Numbers(parts)) => Ok(parts.clone()),
            _ => self.first().parts(variable),
        }
    }

    fn text(&self, variable: &Variable) -> Result<Arc<dyn TextSource>> {
        match self.cells.get(&variable.path) {
            Some(Cells::Text(text)) => Ok(text.clone()),
            _ => self.first().text(variable),
        }
    }

    fn objects(&self, variable: &Variable) -> Result<Option<Objects>> {
        if self.cells.contains_key(&variable.path) { Ok(None) } else { self.first().objects(variable) }
    }

    fn zarr(&self) -> Option<&Origin> {
        self.first().zarr()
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
