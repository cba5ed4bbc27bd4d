//! What is done to each input on its own: a new axis, a time from its name, attributes of the first, and unpacking.

use std::collections::HashSet;
use std::sync::Arc;

use itertools::Itertools;

use super::Inputs;
use super::dimension::{Dimension, is_scalar_named};
use super::named_time::set_time_from_name;
use crate::convention::{DOMAIN_ATTRIBUTE, Provenance, Variable};
use crate::engine::job::Job;
use crate::engine::pipeline;
use crate::error::{Result, bail};
use crate::format::Dataset;
use crate::geometry::Region;
use crate::source::Restyled;
use crate::store::tidy;
use crate::view::changes::{Cells, Changes};
use crate::view::markers::declaring;
use crate::view::text::StackedText;
use crate::view::unpack::unpacking;

impl Inputs<'_> {
    /// Each with the dimension and its coordinate. One that cannot have them is left out, as a fault.
    pub(super) fn prepared(self, dimension: &Dimension, cube: Option<&Dataset>) -> Result<Self> {
        if !dimension.is_new && self.options.from_name.is_none() {
            return Ok(self);
        }
        let mut moving = if dimension.is_new { self.scalars_that_differ()? } else { HashSet::new() };
        let has_dimension = |array: &&Variable| !array.axes_of(&dimension.name).is_empty();
        moving.extend(cube.iter().flat_map(|cube| &cube.arrays).filter(has_dimension).map(|array| array.path.clone()));
        let outcomes = self.outcomes(0, |position| self.with_dimension(position, dimension, &moving))?;
        let mut prepared = self.at([]);
        for (position, outcome) in outcomes.into_iter().enumerate() {
            let rank = self.ranks[position];
            match outcome {
                Ok(dataset) => {
                    prepared.datasets.push(Arc::new(dataset));
                    prepared.ranks.push(rank);
                }
                Err(error) => self.faults.note_own(rank, error.within(&self.datasets[position].shown)),
            }
        }
        if prepared.datasets.is_empty() {
            self.faults.require_none()?;
        }
        Ok(prepared)
    }

    /// The paths of those that some input gives another cell or other units. What cannot be read is for the join to say.
    fn scalars_that_differ(&self) -> Result<HashSet<String>> {
        let mut paths = HashSet::new();
        for scalar in self.all_arrays().iter().filter(|array| array.shape.is_empty()) {
            let having = self.having(&scalar.path);
            let variables = having.variables(&scalar.path);
            let read = |position: usize| {
                let cell = only_cell(self.job, &having.datasets[position], variables[position])?;
                Ok((cell, variables[position].text("units")))
            };
            if !having.outcomes(0, read)?.iter().flatten().all_equal() {
                paths.insert(scalar.path.clone());
            }
        }
        Ok(paths)
    }

    /// `moving` are the paths of the listed coordinates that get a new axis too.
    fn with_dimension(&self, position: usize, dimension: &Dimension, moving: &HashSet<String>) -> Result<Dataset> {
        let dataset = &self.datasets[position];
        let name = &dimension.name;
        let mut changes = Changes::to(dataset)?;
        if dimension.is_new {
            let staying = supporting_paths(dataset, name, moving)?;
            for variable in &dataset.arrays {
                if !staying.contains(&variable.path) && !self.takes_first(&variable.path) {
                    stack(self.job, dataset, variable, name, &mut changes)
                        .map_err(|error| error.in_array(&variable.path))?;
                }
            }
        }
        match &self.options.from_name {
            Some(format) => set_time_from_name(self.job, dataset, format, name, &mut changes)?,
            None if !dimension.has_scalar || dataset.arrays.iter().any(|array| is_scalar_named(array, name)) => {}
            None => bail!(Refused, "it has no scalar coordinate {name}"),
        }
        Ok(changes.over(self.job, [dataset.clone()]))
    }

    /// Whether an array without the dimension is the first input's, whatever the others hold.
    pub(super) fn takes_first(&self, path: &str) -> bool {
        self.options.take_first.iter().any(|name| tidy(name) == path)
    }

    /// With the attributes that are taken from the first input and the markers that are given, and then unpacked.
    pub(super) fn adjusted(&self) -> Result<Self> {
        let arrays = self.all_arrays();
        let mut taken = Vec::new();
        for name in self.options.take_first.iter().filter(|name| !arrays.iter().any(|it| it.path == tidy(name))) {
            // An attribute's name may have a colon too.
            let mut splits = name.match_indices(':').map(|(colon, _)| (tidy(&name[..colon]), &name[colon + 1..]));
            let found =
                splits.find_map(|(path, attribute)| Some((arrays.iter().find(|it| it.path == path)?, attribute)));
            match found {
                Some(found) => taken.push(found),
                None => self.job.meter.warn(format!("there is no array {name:?} to take from the first input")),
            }
        }
        if taken.is_empty() && self.options.unpack.is_none() && self.options.missing.is_empty() {
            return Ok(self.clone());
        }
        let datasets = self.each(0, |position| {
            let mut dataset = self.datasets[position].clone();
            if let Some(changes) = declaring(self.job, &dataset, &self.options.missing)? {
                dataset = Arc::new(changes.over(self.job, [dataset]));
            }
            if self.grows() && position == 0 {
                return Ok(dataset);
            }
            for &(first, attribute) in &taken {
                if let Some(changes) = taking(self.job, &dataset, first, attribute)? {
                    dataset = Arc::new(changes.over(self.job, [dataset]));
                }
            }
            Ok(match unpacking(self.job, &dataset, self.options.unpack)? {
                Some(changes) => Arc::new(changes.over(self.job, [dataset])),
                None => dataset,
            })
        })?;
        Ok(Self { datasets, ..self.clone() })
    }
}

/// `None` if the input has the attribute of `first` already.
fn taking(job: &Job<'_>, dataset: &Dataset, first: &Variable, attribute: &str) -> Result<Option<Changes>> {
    let wanted = first.attributes.get(attribute);
    let differs = |own: &&Variable| own.attributes.get(attribute) != wanted && own.is_numeric();
    let Some(own) = dataset.array(&first.path).filter(differs) else { return Ok(None) };
    let mut variable = own.clone();
    match wanted {
        Some(value) => variable.attributes.insert(attribute.to_owned(), value.clone()),
        None => variable.attributes.shift_remove(attribute),
    };
    let mut changes = Changes::to(dataset)?;
    changes.put(&Restyled::of(dataset.format.open(own)?, &variable, &job.opener.pool));
    Ok(Some(changes))
}

fn only_cell(job: &Job<'_>, dataset: &Dataset, scalar: &Variable) -> Result<Vec<u8>> {
    let whole = Region::whole(&[]);
    if !scalar.is_numeric() {
        return Ok(dataset.format.text(scalar)?.read(&whole)?.get(0).to_vec());
    }
    let source = dataset.format.open(scalar)?;
    let mut cell = vec![0; source.data_type.size()];
    pipeline::to_host(job, &source, &whole, &mut cell)?;
    Ok(cell)
}

/// The coordinates that stay as they are, their bounds, and the grid mappings.
fn supporting_paths(dataset: &Dataset, dimension: &str, moving: &HashSet<String>) -> Result<HashSet<String>> {
    let mut paths = HashSet::new();
    for array in &dataset.arrays {
        let mut coordinates = dataset.named_in(array, "coordinates")?;
        coordinates.extend(array.is_coordinate().then(|| array.clone()));
        coordinates.retain(|coordinate| !is_scalar_named(coordinate, dimension) && !moving.contains(&coordinate.path));
        for coordinate in &coordinates {
            paths.insert(coordinate.path.clone());
            paths.extend(dataset.named_in(coordinate, "bounds")?.into_iter().map(|bounds| bounds.path.clone()));
        }
        paths.extend(dataset.grid_mappings(array)?.into_iter().map(|mapping| mapping.path.clone()));
    }
    Ok(paths)
}

/// Gives an array the dimension as a new first axis.
fn stack(job: &Job<'_>, dataset: &Dataset, variable: &Variable, dimension: &str, changes: &mut Changes) -> Result<()> {
    let mut stacked = variable.clone();
    stacked.provenance = Provenance::Remade;
    stacked.shape.insert(0, 1);
    let names = stacked.dimension_names.get_or_insert_with(|| vec![None; variable.shape.len()]);
    names.insert(0, Some(dimension.to_owned()));
    if !stacked.dimension_paths.is_empty() {
        stacked.dimension_paths.insert(0, None);
    }
    if let Some(names) = &mut stacked.phony_names {
        names.insert(0, dimension.to_owned());
    }
    stacked.attributes.shift_remove(DOMAIN_ATTRIBUTE);
    if variable.is_numeric() {
        changes.put(&Restyled::of(dataset.format.open(variable)?, &stacked, &job.opener.pool));
        return Ok(());
    }
    changes
        .cells
        .insert(variable.path.clone(), Cells::Text(Arc::new(StackedText::new(dataset.format.text(variable)?))));
    if let Some(own) = changes.array_mut(&variable.path) {
        *own = stacked;
    }
    Ok(())
}
