//! What becomes of the coordinates and bounds along the dimensions of a reduction.

use std::collections::HashSet;
use std::sync::Arc;

use itertools::{Itertools, izip};

use super::over::{Becomes, Coarse};
use crate::convention::{Clock, Declaration, FillRole, Instant, Provenance, Variable};
use crate::element::{Bits, Class, DataType, EmptyRule, Scalar};
use crate::engine::coordinates;
use crate::engine::job::Job;
use crate::error::{Result, bail};
use crate::format::Dataset;
use crate::geometry::{ChunkGrid, Strided};
use crate::source::{Description, MadeUp, Source};
use crate::store::{join, split};

/// The attributes of a time that still hold for the starts of its periods.
const KEPT_OF_A_TIME: [&str; 5] = ["units", "calendar", "standard_name", "long_name", "axis"];
const BOUNDS_DIMENSION: &str = "bnds";

/// Where a short last window lies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LastWindow {
    /// In the middle of its cells.
    AtItsCells,
    /// Where it would if it were whole, so that an even grid stays even.
    OnTheGrid,
}

pub(super) struct Support<'a> {
    job: &'a Job<'a>,
    dataset: &'a Dataset,
    /// The paths of the arrays that hold bounds.
    bounds: HashSet<String>,
    last_window: LastWindow,
}

fn made(variable: Variable, data_type: DataType, fill: Option<Bits>, cells: &[Bits]) -> Result<Arc<dyn Source>> {
    let shape = variable.shape.clone();
    let edges = shape.iter().map(|&length| length.max(1)).collect_vec();
    let model = Description::plain(variable, data_type, fill, ChunkGrid::regular(&shape, &edges)?);
    if cells.is_empty() {
        MadeUp::constant(&model, &shape, model.absent_value())
    } else {
        MadeUp::listing(&model, &shape, cells)
    }
}

/// An array that no input has.
fn new_variable(path: String, dimensions: &[&str], shape: Vec<u64>) -> Variable {
    let names = dimensions.iter().map(|&name| Some(name.to_owned())).collect();
    let name = split(&path).1.to_owned();
    let fill_role = FillRole::NoMarker;
    Declaration {
        path,
        name,
        shape,
        dimension_names: Some(names),
        fill_role,
        provenance: Provenance::Remade,
        ..Declaration::default()
    }
    .into()
}

impl<'a> Support<'a> {
    pub fn new(job: &'a Job<'a>, dataset: &'a Dataset, last_window: LastWindow) -> Result<Self> {
        let mut bounds = HashSet::new();
        for variable in &dataset.arrays {
            bounds.extend(dataset.bounds_of(variable)?.into_iter().map(|found| found.path.clone()));
        }
        Ok(Self { job, dataset, bounds, last_window })
    }

    /// What takes the place of an array that says where or when others are. It may be nothing.
    pub fn reduced(&self, variable: &Variable, axes: &[Coarse]) -> Result<Vec<Arc<dyn Source>>> {
        match axes {
            [Coarse { becomes: Becomes::Periods { time, clock, edges }, .. }] if *time == variable.path => {
                return self.periods(variable, *clock, edges);
            }
            [Coarse { becomes: Becomes::Cycle { time, name, numbers }, .. }] if *time == variable.path => {
                let cycle = new_variable(join(split(time).0, name), &[name], vec![numbers.len() as u64]);
                let cells = numbers.iter().map(|&number| number.into()).collect_vec();
                return Ok(vec![made(cycle, DataType::Int64, Some(0), &cells)?]);
            }
            _ => {}
        }
        let Some(windows) = axes.iter().map(Coarse::window).collect::<Option<Vec<_>>>() else { return Ok(Vec::new()) };
        let source = self.dataset.format.open(variable)?;
        if self.bounds.contains(&variable.path) {
            return Ok(Vec::from_iter(self.outer_bounds(&source, &windows)?));
        }
        if source.data_type.class() == Class::Complex {
            Ok(Vec::new())
        } else {
            Ok(vec![self.means(&source, &windows)?])
        }
    }

    /// The starts, and their bounds.
    fn periods(&self, time: &Variable, clock: Clock, edges: &[Instant]) -> Result<Vec<Arc<dyn Source>>> {
        let own = self.dataset.format.open(time)?;
        let own_units = time.text("units").filter(|_| own.data_type.class() != Class::Time && time.packing().is_none());
        let in_own_units = own_units.into_iter().cartesian_product([own.data_type, DataType::Float64]);
        let as_before = in_own_units.map(|(units, data_type)| (units.to_owned(), clock, data_type));
        let mut ways = as_before.chain(clock.finer_units().map(|(units, finer)| (units, finer, DataType::Int64)));
        let exactly = |(units, clock, data_type): (String, Clock, DataType)| {
            let cell = |&edge: &Instant| clock.exact_value(edge, data_type)?.to_bits(data_type);
            Some((units, data_type, edges.iter().map(cell).collect::<Option<Vec<_>>>()?))
        };
        let Some((units, data_type, cells)) = ways.find_map(exactly) else {
            bail!(Refused, "no number in the units of {} can hold the start of each period", time.path);
        };

        let count = edges.len().saturating_sub(1);
        let dimension = time.name_of(0).unwrap_or(&time.name);
        let mut starts = new_variable(time.path.clone(), &[dimension], vec![count as u64]);
        starts.attributes = time.attributes.clone();
        starts.attributes.retain(|name, _| KEPT_OF_A_TIME.contains(&name.as_str()));
        starts.attributes.insert("units".into(), units.into());
        if own.data_type.class() == Class::Time {
            starts.attributes.insert("calendar".into(), "proleptic_gregorian".into());
        }
        let old_bounds = self.dataset.bounds_of(time)?.into_iter().find(|bounds| bounds.shape.len() == 2);
        let name = old_bounds.as_ref().map_or_else(|| format!("{}_bnds", time.name), |bounds| bounds.name.clone());
        let ends = old_bounds.as_ref().and_then(|bounds| bounds.name_of(1)).unwrap_or(BOUNDS_DIMENSION);
        let bounds = new_variable(join(split(&time.path).0, &name), &[dimension, ends], vec![count as u64, 2]);
        starts.attributes.insert("bounds".into(), name.into());
        let pairs = cells.iter().tuple_windows().flat_map(|(&start, &end)| [start, end]).collect_vec();
        Ok(vec![made(starts, data_type, Some(0), &cells[..count])?, made(bounds, data_type, Some(0), &pairs)?])
    }

    fn read(&self, source: &Arc<dyn Source>) -> Result<Vec<u8>> {
        self.job.require_room(source.chunks.cells().saturating_mul(source.data_type.size() as u64))?;
        Ok(coordinates::read(self.job, source)?.cells)
    }

    /// With another shape, and the same type, codecs and meaning.
    fn like(source: &Description, shape: &[u64], cells: &[Bits]) -> Result<Arc<dyn Source>> {
        let variable = source.variable.clone().with_shape(shape);
        if cells.is_empty() {
            made(variable, source.data_type, source.fill, cells)
        } else {
            MadeUp::listing(source, shape, cells)
        }
    }

    /// The first bound of each window's first step, and the second of its last. The corners of a grid's cells have no such rule.
    fn outer_bounds(&self, source: &Arc<dyn Source>, windows: &[u64]) -> Result<Option<Arc<dyn Source>>> {
        let (&[length, 2], &[window, 1]) = (source.shape(), windows) else { return Ok(None) };
        let bytes = self.read(source)?;
        let size = source.data_type.size();
        let bound = |step: u64, side: u64| DataType::bits_in(&bytes[(2 * step + side) as usize * size..][..size]);
        let number = |bits: Bits| Scalar::from_bits(bits, source.data_type).as_f64();
        let mut cells = Vec::new();
        for first in (0..length).step_by(window as usize) {
            let last = first.saturating_add(window).min(length) - 1;
            // Where the bounds of a step run against the axis, the last step has the window's first one.
            let along_the_axis = number(bound(last, 0)) - number(bound(first, 0));
            let runs_against = along_the_axis * (number(bound(first, 1)) - number(bound(first, 0))) < 0.0;
            cells.extend(if runs_against {
                [bound(last, 0), bound(first, 1)]
            } else {
                [bound(first, 0), bound(last, 1)]
            });
        }
        Self::like(source, &[cells.len() as u64 / 2, 2], &cells).map(Some)
    }

    /// In its own type if that holds them, as it does for floats, and else as float64.
    fn means(&self, source: &Arc<dyn Source>, windows: &[u64]) -> Result<Arc<dyn Source>> {
        let bytes = self.read(source)?;
        let masking = source.masking();
        let judge = masking.judge(EmptyRule::Cf)?;
        let is_longitude = coordinates::scale(&**source)?.is_longitude && source.variable.packing().is_none();
        let size = source.data_type.size();
        let value = |offset: usize| {
            let bits = DataType::bits_in(&bytes[offset * size..][..size]);
            judge.is_valid(bits).then(|| judge.value(bits))
        };

        let shape = source.shape().iter().zip(windows).map(|(length, &window)| length.div_ceil(window)).collect_vec();
        let all = Strided::dense(source.shape());
        let mut means = Vec::new();
        let grid = ChunkGrid::regular(
            source.shape(),
            &izip!(windows, source.shape()).map(|(&window, &length)| window.min(length.max(1))).collect_vec(),
        )?;
        for number in 0..grid.len() {
            let cells = all.window(&grid.region_of(number));
            means.push(Mean::of(cells.offsets().filter_map(value), is_longitude));
        }
        if let (LastWindow::OnTheGrid, &[length @ (2..)], &[window]) = (self.last_window, source.shape(), windows)
            && let [Some(first), Some(second), Some(end)] = [0, 1, length as usize - 1].map(value)
            && let Some(Some(last)) = means.last_mut()
        {
            let step = end.minus(first) / (length - 1) as f64;
            if (second.minus(first) / step - 1.0).abs() < 0.01 {
                last.beyond += step * (length.next_multiple_of(window) - length) as f64 / 2.0;
            }
        }

        let missing = source.own_marker().or(source.not_a_number());
        let in_own_type = |mean: &Option<Mean>| mean.map_or(missing, |mean| mean.to_bits(masking.data_type));
        let keeps_its_codecs = source.chain.is_lossless() || source.data_type.class() == Class::Time;
        if keeps_its_codecs && let Some(cells) = means.iter().map(in_own_type).collect::<Option<Vec<_>>>() {
            return Self::like(source, &shape, &cells);
        }
        let mut variable = source.variable.clone().with_shape(&shape);
        variable.provenance = Provenance::Remade;
        variable.fill_role = FillRole::Usual;
        for name in ["_FillValue", "missing_value", "_Unsigned"] {
            variable.attributes.shift_remove(name);
        }
        let as_float = |mean: &Option<Mean>| mean.map_or(f64::NAN, Mean::as_f64).to_bits().into();
        made(variable, DataType::Float64, Some(f64::NAN.to_bits().into()), &means.iter().map(as_float).collect_vec())
    }
}

/// Counted from the first value, so that a large integer keeps its last digits.
#[derive(Clone, Copy)]
struct Mean {
    first: Scalar,
    beyond: f64,
}

impl Mean {
    /// A longitude is taken the short way round from the first.
    fn of(mut values: impl Iterator<Item = Scalar>, are_longitudes: bool) -> Option<Self> {
        let first = values.next()?;
        let mut previous = 0.0;
        let mut sum = 0.0;
        let mut count = 1.0;
        for value in values {
            let distance = value.minus(first);
            let turns = if are_longitudes { ((distance - previous) / 360.0).round() } else { 0.0 };
            previous = distance - 360.0 * turns;
            sum += previous;
            count += 1.0;
        }
        Some(Self { first, beyond: sum / count })
    }

    fn as_f64(self) -> f64 {
        self.first.as_f64() + self.beyond
    }

    /// `None` if integers cannot hold it. NumPy's times are rounded to their unit.
    fn to_bits(self, data_type: DataType) -> Option<Bits> {
        let Scalar::Int(first) = self.first else { return Scalar::Float(self.as_f64()).to_bits(data_type) };
        let is_held = self.beyond.fract() == 0.0 || data_type.class() == Class::Time;
        Scalar::Int(first + self.beyond.round() as i128).to_bits(data_type).filter(|_| is_held)
    }
}
