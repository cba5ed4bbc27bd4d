//! A range of longitudes that reaches past the seam of a global axis, as -10 to 30 does on 0 to 360.

use std::collections::HashSet;
use std::sync::Arc;

use itertools::Itertools;

use super::attributes;
use super::changes::{Cells, Changes};
use super::runs::{StepRun, push_step};
use super::text::{PartedText, TextPart};
use crate::convention::{Coordinate, DOMAIN_ATTRIBUTE, Holds, VALID_ATTRIBUTES, Variable};
use crate::element::{Bits, DataType, Scalar};
use crate::engine::Selection;
use crate::engine::coordinates::{Along, Coordinates};
use crate::engine::job::Job;
use crate::error::{Result, bail, error};
use crate::format::Dataset;
use crate::geometry::{ChunkGrid, Region};
use crate::source::text::TextDescription;
use crate::source::{Mapped, Part, Source};

const TURN: f64 = 360.0;
/// How far a float32 may miss a longitude, in degrees.
const ROUNDING: f64 = TURN * f32::EPSILON as f64;

/// The columns that a range takes from a global axis.
struct Columns {
    dimension: String,
    /// The coordinate's path.
    path: String,
    /// The length of the whole axis.
    axis_length: u64,
    /// The `origin` of each is its place in `shifts`.
    runs: Vec<StepRun>,
    /// The whole turns, in degrees, that bring a run into the range.
    shifts: Vec<f64>,
    count: u64,
    /// How many columns lie between the axis's first and the range's first, which may be before it.
    lead: f64,
}

/// Cuts the dataset to such a range if the selection has one. Returns it with what is left to select.
pub(crate) fn across_the_seam(job: &Job<'_>, dataset: Dataset, selection: &Selection) -> Result<(Dataset, Selection)> {
    let coordinates = Coordinates::new(job, &dataset);
    for (dimension, ends) in selection.closed_ranges() {
        let Some(columns) = Columns::find(&coordinates, dimension, ends)? else { continue };
        let changes = columns.cut(job, &coordinates)?;
        let [low, high] = ends;
        job.meter.warn(format!(
            "{dimension}={low}..{high} reaches past the seam of the axis, so longitudes are moved by 360 into that range"
        ));
        drop(coordinates);
        let asked_for: HashSet<String> = dataset.arrays.iter().map(|array| array.path.clone()).collect();
        let mut cut = changes.over(job, [dataset]);
        cut.arrays.retain(|array| asked_for.contains(&array.path));
        return Ok((cut, selection.without(dimension)));
    }
    drop(coordinates);
    Ok((dataset, selection.clone()))
}

/// The values of an axis that goes once round the Earth, without a last one that repeats the first.
fn global_values(coordinate: &Coordinate, length: u64) -> Option<Vec<f64>> {
    let mut values = (0..length).map(|index| coordinate.value(index).as_f64()).collect_vec();
    let steps = values.iter().tuple_windows().map(|(before, after)| after - before).collect_vec();
    let is_ordered = steps.iter().all(|&step| step > 0.0) || steps.iter().all(|&step| step < 0.0);
    let widest = steps.iter().map(|step| step.abs()).reduce(f64::max)?;
    let seam = TURN - (values[values.len() - 1] - values[0]).abs();
    if seam.abs() <= ROUNDING {
        values.pop();
    }
    (is_ordered && (-ROUNDING..1.5 * widest).contains(&seam)).then_some(values)
}

impl Columns {
    /// `None` unless the range needs a column from the other side of the seam.
    fn find(coordinates: &Coordinates<'_>, dimension: &str, ends: [f64; 2]) -> Result<Option<Self>> {
        let with_axis = |array| Some((array, Along::all_named(array, dimension).pop()?));
        let Some((array, along)) = coordinates.dataset.arrays.iter().find_map(with_axis) else { return Ok(None) };
        let Some(source) = coordinates.source(array, &along)? else { return Ok(None) };
        if !crate::engine::coordinates::scale(&*source)?.is_longitude {
            return Ok(None);
        }
        let axis_length = source.shape()[0];
        let all = coordinates.all(array, &along)?;
        let Some(values) = all.and_then(|all| global_values(&all, axis_length)) else { return Ok(None) };
        let [first, last] = [values[0], values[values.len() - 1]];
        let is_falling = first > last;
        let [low, high] = [ends[0].min(ends[1]), ends[0].max(ends[1])];
        // The search refuses that one, and says why.
        let is_ambiguous = ends[0] - ends[1] > TURN / 2.0;
        if is_ambiguous || low <= first.min(last) + ROUNDING && first.max(last) - ROUNDING <= high {
            return Ok(None);
        }

        let shift_of = |index: usize| TURN * ((low - ROUNDING - values[index]) / TURN).ceil();
        let moved = |index: usize| values[index] + shift_of(index);
        let mut taken = (0..values.len()).filter(|&index| moved(index) <= high + ROUNDING).collect_vec();
        if taken.iter().all(|&index| shift_of(index) == 0.0) {
            return Ok(None);
        }
        taken.sort_by(|&first, &second| moved(first).total_cmp(&moved(second)));
        if is_falling {
            taken.reverse();
        }
        let shifts = taken.iter().map(|&index| shift_of(index)).dedup().collect_vec();
        let mut runs = Vec::new();
        for (to, &index) in (0..).zip(&taken) {
            let origin = usize::from(shift_of(index) != shifts[0]);
            push_step(&mut runs, origin, index as u64, to);
        }
        let turns = if is_falling { -shifts[0] } else { shifts[0] } / TURN;
        Ok(Some(Self {
            dimension: dimension.to_owned(),
            path: source.variable.path.clone(),
            axis_length,
            runs,
            shifts,
            count: taken.len() as u64,
            lead: taken[0] as f64 + turns * values.len() as f64,
        }))
    }

    fn axis_in(&self, dataset: &Dataset, variable: &Variable) -> Result<Option<usize>> {
        let axis = match variable.axes_of(&self.dimension)[..] {
            [] => return Ok(None),
            [axis] => axis,
            _ => bail!(Unsupported, "it has {} twice, and so cannot be cut across the seam", self.dimension),
        };
        let own = dataset.coordinate_of(variable, axis)?;
        if variable.shape[axis] != self.axis_length || own.is_none_or(|own| own.path != self.path) {
            bail!(Unsupported, "its {} is not {}, and only one axis is cut across the seam", self.dimension, self.path);
        }
        Ok(Some(axis))
    }

    fn cut(&self, job: &Job<'_>, coordinates: &Coordinates<'_>) -> Result<Changes> {
        let dataset = coordinates.dataset;
        let mut longitudes = vec![self.path.clone()];
        let mut changes = Changes::to(dataset)?;
        if let Some(coordinate) = dataset.find(&self.path)? {
            longitudes.extend(dataset.named_in(&coordinate, "bounds")?.into_iter().map(|bounds| bounds.path.clone()));
            // Whoever looks it up must get the longitudes of the cut.
            if let Err(position) = changes.arrays.binary_search_by(|array| array.path.cmp(&self.path)) {
                changes.arrays.insert(position, coordinate);
            }
        }
        for variable in &mut changes.arrays {
            let path = variable.path.clone();
            let in_array = |error: crate::Error| error.in_array(&path);
            let Some(axis) = self.axis_in(dataset, variable).map_err(in_array)? else { continue };
            let holds_longitudes = longitudes.contains(&path);
            let cells = match variable.holds {
                Holds::Other(_) => self.text(dataset, variable, axis),
                Holds::Numbers if holds_longitudes => self.longitudes(job, dataset, variable, axis),
                Holds::Numbers => self.numbers(dataset, variable, axis),
            };
            changes.cells.insert(path.clone(), cells.map_err(in_array)?);
            attributes::warn_of_extents(job, variable, &changes.groups);
            variable.shape[axis] = self.count;
            variable.attributes.shift_remove(DOMAIN_ATTRIBUTE);
            // The old limits would mask the longitudes that were moved.
            variable.attributes.retain(|name, _| !(holds_longitudes && VALID_ATTRIBUTES.contains(&name.as_str())));
        }
        let extent_of = |array: &Variable| {
            let is_cut = |axis| array.axes_of(&self.dimension).contains(&axis);
            Region::new((0..array.shape.len()).map(|axis| 0..if is_cut(axis) { self.count } else { array.shape[axis] }))
        };
        attributes::correct_georeference(job, coordinates, &mut changes, extent_of)?;
        attributes::move_rasters(&mut changes, self.lead);
        Ok(changes)
    }

    fn numbers(&self, dataset: &Dataset, variable: &Variable, axis: usize) -> Result<Cells> {
        let whole = dataset.format.parts(variable)?;
        let mut parts = Vec::new();
        for run in &self.runs {
            let cut = run.cut(&variable.shape, axis);
            for mut part in whole.iter().filter_map(|part| part.within(&cut)) {
                part.offset[axis] += run.to;
                parts.push(part);
            }
        }
        if parts.is_empty() {
            // Another axis has no cell, but a part still says what the cells would be.
            parts.push(Part::new(&whole[0].array, Region::whole(&vec![0; variable.shape.len()])));
        }
        Ok(Cells::Numbers(parts.into()))
    }

    fn longitudes(&self, job: &Job<'_>, dataset: &Dataset, variable: &mut Variable, axis: usize) -> Result<Cells> {
        let mut stored = dataset.format.open(variable)?;
        let is_only_looked_up = dataset.array(&variable.path).is_none();
        if variable.packing().is_some() && is_only_looked_up {
            stored = super::unpack::unpacked(stored, DataType::Float64, &job.opener.pool)?;
            *variable = stored.variable.clone();
        } else if variable.packing().is_some() {
            let error = error!(Unsupported, "packed longitudes cannot be moved across the seam");
            return Err(error.suggest("unpack", Some("float64"), "makes them plain"));
        }
        let data_type = stored.masking().data_type;
        let mut parts = Vec::new();
        for run in &self.runs {
            let shift = self.shifts[run.origin];
            let moved = move |bits: Bits| {
                let value = Scalar::Float(Scalar::from_bits(bits, data_type).as_f64() + shift);
                value.to_bits(data_type).ok_or_else(|| error!(Refused, "{data_type} cannot hold the longitude {value}"))
            };
            let source: Arc<dyn Source> =
                Arc::new(Mapped::new(&stored, &stored, variable, Box::new(moved), &job.meter));
            parts.push(Part::new(&source, run.cut(&variable.shape, axis)).at(run.offset(variable.shape.len(), axis)));
        }
        Ok(Cells::Numbers(parts.into()))
    }

    fn text(&self, dataset: &Dataset, variable: &Variable, axis: usize) -> Result<Cells> {
        let text = dataset.format.text(variable)?;
        let mut shape = variable.shape.clone();
        shape[axis] = self.count;
        let pieces = ChunkGrid::regular(&shape, &text.description().pieces.longest_edges())?;
        let description = TextDescription { pieces, ..text.description().clone() };
        let parts = self.runs.iter().map(|run| TextPart::of(&text, run, &shape, axis)).collect();
        Ok(Cells::Text(Arc::new(PartedText::new(description, parts))))
    }
}
