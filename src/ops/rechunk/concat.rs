//! Joining stores or files along a dimension.

use std::collections::HashMap;
use std::sync::Arc;

use itertools::{EitherOrBoth, Itertools};
use rayon::prelude::*;

use super::agreement::{require_same_meaning, require_same_reading};
use super::companions::open_with_companions;
use super::conversion::{Content, Conversion};
use super::times::restate;
use super::{RechunkOptions, RechunkReport, attributes};
use crate::buffer::zeroed;
use crate::convention::{Coordinate, Variable};
use crate::engine::coordinates::require_dimension;
use crate::engine::job::Job;
use crate::engine::retile::Layer;
use crate::engine::{Scanner, coordinates, gather};
use crate::error::{Error, Result, bail, error};
use crate::format::Dataset;
use crate::format::zarr::{Hierarchy, Node, Opaque, widest_type};
use crate::geometry::{Region, slabs};
use crate::limits;
use crate::source::Source;
use crate::store::Location;

/// All of them, open, and with the same arrays.
pub(super) struct Inputs<'a> {
    pub job: &'a Job<'a>,
    locations: Vec<Location>,
    datasets: Vec<Dataset>,
    /// Their metadata as Zarr's, which only text and images need.
    hierarchies: once_cell::sync::OnceCell<Vec<Hierarchy>>,
}

impl<'a> Inputs<'a> {
    fn open(job: &'a Job<'a>, locations: Vec<Location>, arrays: &[String]) -> Result<Self> {
        let Some(first) = locations.first() else { bail!(InvalidArgument, "there is no input to join") };
        let (first, paths) = open_with_companions(job, first, arrays)?;
        let ticker = job.ticker("", locations.len() as u64);
        let open = |location: &Location| ticker.advance(1).and_then(|()| job.open(location, &paths));
        let others: Vec<_> =
            job.on_workers(job.workers_for([first.access], 0), || Ok(locations[1..].par_iter().map(open).collect()))?;
        let datasets = [Ok(first)].into_iter().chain(others).try_collect()?;
        let inputs = Self { job, locations, datasets, hierarchies: Default::default() };
        inputs.each(|dataset, _| {
            dataset.errors.first().cloned().map_or(Ok(()), Err)?;
            let both = inputs.datasets[0].arrays.iter().merge_join_by(&dataset.arrays, |a, b| a.path.cmp(&b.path));
            match both.into_iter().find(|found| !found.is_both()) {
                Some(EitherOrBoth::Left(array)) => {
                    bail!(Refused, "it lacks the array {:?}, which the first input has", array.path)
                }
                Some(EitherOrBoth::Right(array)) => {
                    bail!(Refused, "it has the array {:?}, which the first input lacks", array.path)
                }
                _ => Ok(()),
            }
        })?;
        Ok(inputs)
    }

    pub fn on_workers<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        self.job.on_workers(self.job.workers_for([self.datasets[0].access], 0), work)
    }

    /// Names the input.
    pub fn blame(&self, position: usize, error: Error) -> Error {
        if error.ends_job() { error } else { error.during(&self.locations[position]) }
    }

    /// The error is that of the earliest input, whichever thread is first.
    fn each<T: Send>(&self, work: impl Fn(&Dataset, usize) -> Result<T> + Sync) -> Result<Vec<T>> {
        let one = |(position, dataset)| {
            self.job.proceed().and_then(|()| work(dataset, position)).map_err(|error| self.blame(position, error))
        };
        let outcomes: Vec<_> = self.on_workers(|| Ok(self.datasets.par_iter().enumerate().map(one).collect()))?;
        outcomes.into_iter().collect()
    }

    fn variables(&self, path: &str) -> Vec<&Variable> {
        let position = self.datasets[0].arrays.partition_point(|array| array.path.as_str() < path);
        self.datasets.iter().map(|dataset| &dataset.arrays[position]).collect()
    }

    pub fn sources(&self, path: &str) -> Result<Vec<Arc<dyn Source>>> {
        let variables = self.variables(path);
        self.each(|dataset, position| dataset.format.open(variables[position]))
    }

    pub fn hierarchies(&self) -> Result<&Vec<Hierarchy>> {
        self.hierarchies.get_or_try_init(|| self.each(|dataset, _| dataset.format.as_zarr()))
    }

    /// The node and all cells of an array of text or records, in each input.
    fn opaque(&self, path: &str) -> Result<(Vec<Arc<Node>>, Vec<Opaque>)> {
        let hierarchies = self.hierarchies()?;
        let variables = self.variables(path);
        let parts = self.each(|_, position| {
            let node =
                hierarchies[position].node(path)?.ok_or_else(|| error!(Unsupported, "its cells cannot be read"))?;
            let cells = Opaque::read(&*hierarchies[position].store, &node, &Region::whole(&variables[position].shape))?;
            Ok((node, cells))
        })?;
        Ok(parts.into_iter().unzip())
    }

    /// Where each input's cells start, given that they agree on the other axes.
    fn offsets(&self, path: &str, axis: Option<usize>) -> Result<Vec<Vec<u64>>> {
        let (variables, mut start) = (self.variables(path), 0);
        let outline = |variable: &Variable| {
            let lengths = variable.shape.iter().enumerate().map(|(own, &length)| (Some(own) != axis).then_some(length));
            (lengths.collect_vec(), variable.axis_names(), variable.reason_to_skip.is_some())
        };
        let place = |(position, variable): (usize, &&Variable)| {
            if outline(variable) != outline(variables[0]) {
                let say = |it: &Variable| {
                    format!(
                        "{:?} ({}{})",
                        it.shape,
                        it.dimensions().join(", "),
                        if it.reason_to_skip.is_some() { "; not numeric" } else { "" }
                    )
                };
                let error = error!(
                    Refused,
                    "the inputs disagree on the shape, the dimensions or the type: this has {}, and the first has {}",
                    say(variable),
                    say(variables[0])
                );
                return Err(self.blame(position, error));
            }
            let mut offset = vec![0; variable.shape.len()];
            if let Some(axis) = axis {
                (offset[axis], start) = (start, limits::CELLS.check(start + variable.shape[axis])?);
            }
            Ok(offset)
        };
        variables.iter().enumerate().map(place).collect()
    }

    /// For an array without the dimension, of which the output has the first input's.
    fn require_equal(&self, variable: &Variable, max_mem: u64) -> Result<()> {
        let differs = || {
            error!(Refused, "its cells differ from the first input's, and it does not have the dimension to join along")
        };
        if variable.reason_to_skip.is_some() {
            let (_, cells) = self.opaque(&variable.path)?;
            return cells
                .iter()
                .position(|part| *part != cells[0])
                .map_or(Ok(()), |position| Err(self.blame(position, differs())));
        }
        let parts = self.sources(&variable.path)?;
        self.each(|_, position| require_same_reading(&*parts[0], &*parts[position]))?;
        let (cell_bytes, workers) = (parts[0].data_type.size(), self.job.workers_for([parts[0].access], 0) as u64);
        for slab in slabs(&variable.shape, (max_mem / (4 * workers * cell_bytes as u64)).max(1)) {
            let read = |position: usize| {
                let mut cells = zeroed(slab.cells() as usize * cell_bytes)?;
                gather::to_host(self.job, &parts[position], &slab, &mut cells).map(|()| cells)
            };
            let expected = read(0).map_err(|error| self.blame(0, error))?;
            self.each(
                |_, position| if position == 0 || read(position)? == expected { Ok(()) } else { Err(differs()) },
            )?;
        }
        Ok(())
    }

    fn warn_unless_rising(&self, parts: &[Arc<dyn Source>]) -> Result<()> {
        let read = self.each(|_, position| coordinates::read(self.job, &parts[position]))?;
        let joined = Coordinate {
            scale: read[0].scale.clone(),
            cells: read.iter().flat_map(|part| &part.cells).copied().collect(),
        };
        let length = (joined.cells.len() / joined.scale.cell_bytes()) as u64;
        if let Some(index) = (1..length).find(|&index| joined.value(index).minus(joined.value(index - 1)) <= 0.0) {
            let (name, before, after) = (&joined.scale.name, joined.say(index - 1), joined.say(index));
            self.job.meter.warn(format!(
                "{name} does not rise: {after} follows {before} at index {index}; are the inputs in order?"
            ));
        }
        Ok(())
    }

    fn join_opaque(&self, node: &mut Node, axis: usize) -> Result<Opaque> {
        let (nodes, mut cells) = self.opaque(&node.path)?;
        // A file's text is bytes only where it is not UTF-8, which may be so in some of the files.
        if !self.datasets[0].format.is_zarr() && Opaque::make_all_bytes(&mut cells, node) {
            return Opaque::join(cells, axis);
        }
        let type_field = node.type_field();
        match (
            widest_type(&nodes.iter().map(Arc::as_ref).collect_vec()),
            nodes.iter().position(|other| other.type_json() != node.type_json()),
        ) {
            (Some(widest), _) if widest.format == node.format => node.document[type_field] = widest.type_json().clone(),
            (_, Some(position)) => {
                let (found, expected) = (nodes[position].type_json(), node.type_json());
                return Err(self.blame(
                    position,
                    error!(Refused, "the inputs disagree on the type: this has {found}, and the first has {expected}"),
                ));
            }
            _ => {}
        }
        Opaque::join(cells, axis)
    }
}

impl Scanner {
    /// Joins stores or files along a dimension, in the order given, straight into the chunks that `options` asks for.
    ///
    /// An array without the dimension must be equal in all inputs. CF times and their bounds are put in common units, exactly.
    /// Other metadata is the first input's. An input with `*` that names nothing is a pattern, whose matches are sorted by name.
    ///
    /// ```no_run
    /// use chunkscan::{Backend, RechunkOptions, Scanner};
    ///
    /// let options = RechunkOptions::new("time=-1,lat=32,lon=32".parse()?);
    /// Scanner::new(Backend::Auto)?.concat(["days/*.nc"], "time", "cube.zarr", &options)?;
    /// # Ok::<(), chunkscan::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`Self::rechunk`], if `options` has a selection, and if the inputs disagree, which is found before anything is written.
    pub fn concat(
        &self,
        inputs: impl IntoIterator<Item = impl Into<Location>>,
        dimension: &str,
        output: impl Into<Location>,
        options: &RechunkOptions,
    ) -> Result<RechunkReport> {
        if !options.selection.is_all() {
            bail!(InvalidArgument, "a concat takes its inputs whole; cut its output with rechunk");
        }
        let job = Job::new(self, &options.hooks);
        let locations =
            inputs.into_iter().map(|input| input.into().expanded(&job.opener)).flatten_ok().try_collect()?;
        let inputs = Inputs::open(&job, locations, &options.arrays)?;
        let first = &inputs.datasets[0];
        require_dimension(dimension, &first.arrays)?;
        let mut conversion = Conversion::new(&job, first, options)?;
        let mut restated = HashMap::new();
        for time in first.arrays.iter().filter(|array| !array.axes_of(dimension).is_empty()) {
            let bounds = time
                .text("bounds")
                .or(time.text("climatology"))
                .map(|name| first.named_by(time, name))
                .transpose()?
                .flatten();
            let bounds = bounds.filter(|bounds| !bounds.axes_of(dimension).is_empty());
            if !restated.contains_key(&time.path) {
                restated.extend(restate(&inputs, time, bounds.as_ref())?.into_iter().map(|it| (it.path.clone(), it)));
            }
        }
        for variable in &first.arrays {
            let mut add = || {
                let axis = variable
                    .axes_of(dimension)
                    .into_iter()
                    .at_most_one()
                    .map_err(|_| error!(Unsupported, "it has the dimension {dimension} twice"))?;
                let (offsets, mut node) = (inputs.offsets(&variable.path, axis)?, conversion.node(variable)?);
                let source = conversion.source_to_rewrite(variable, axis.is_some())?;
                let Some(axis) = axis else {
                    inputs.require_equal(variable, options.max_mem)?;
                    return conversion.add(
                        node,
                        source.map_or_else(Content::Verbatim, |array| Content::Layers(vec![Layer::whole(&array)])),
                    );
                };
                let placed = inputs.variables(&variable.path).into_iter().zip(offsets.iter().cloned()).collect_vec();
                attributes::after_concat(&job, &conversion.template.groups, &mut node, &placed)?;
                attributes::warn_of_joined_image(&inputs, &conversion.template.groups, &node, axis)?;
                if let Err(reason) = source {
                    let cells = inputs.join_opaque(&mut node, axis)?;
                    return conversion.add(node, Content::Opaque(cells, reason));
                }
                let parts = match restated.remove(&variable.path) {
                    Some(times) => {
                        node.attributes
                            .get_mut("units")
                            .into_iter()
                            .for_each(|units| *units = times.units.as_str().into());
                        times.parts
                    }
                    None => inputs.sources(&variable.path)?,
                };
                inputs.each(|_, position| require_same_meaning(&*parts[0], &*parts[position]))?;
                let layers =
                    parts.iter().zip(offsets).map(|(part, offset)| Layer { offset, ..Layer::whole(part) }).collect();
                if !variable.is_coordinate() {
                    return conversion.add(node, Content::Layers(layers));
                }
                inputs.warn_unless_rising(&parts)?;
                conversion.add(node, Content::JoinedCoordinate(layers))
            };
            add().map_err(|error| error.in_array(&variable.path))?;
        }
        let require_unchanged = || inputs.each(|dataset, _| dataset.format.require_unchanged()).map(drop);
        conversion.write(&output.into(), &inputs.locations.iter().collect_vec(), require_unchanged)
    }
}
