//! An input's time from its name.

use std::sync::Arc;

use itertools::Itertools;

use crate::convention::{
    Clock, Declaration, FillRole, Holds, Instant, NameFormat, Provenance, Rounding, TimeCells, Variable,
};
use crate::element::{Bits, DataType};
use crate::engine::job::Job;
use crate::engine::pipeline;
use crate::error::{Result, bail, error};
use crate::format::Dataset;
use crate::geometry::{ChunkGrid, Region};
use crate::source::{Description, MadeUp, Source};
use crate::view::changes::Changes;

const CALENDAR: &str = "proleptic_gregorian";
/// Each with its length in nanoseconds.
const UNITS: [(&str, Instant); 3] = [("seconds", 1_000_000_000), ("microseconds", 1000), ("nanoseconds", 1)];
/// The attributes of a time that say nothing of its numbers.
const KEPT_ATTRIBUTES: [&str; 5] = ["long_name", "standard_name", "axis", "bounds", "climatology"];
/// The bounds of one step have two cells. Far more are not bounds.
const MOST_EDGES: u64 = 1 << 10;

/// An array of times to be made.
struct Times {
    like: Variable,
    instants: Vec<Instant>,
}

/// Makes the coordinate, in place of any that the input has, whose bounds move with it.
///
/// `changes` are to `dataset`, and have given it the dimension.
pub(super) fn set_time_from_name(
    job: &Job<'_>,
    dataset: &Dataset,
    format: &str,
    dimension: &str,
    changes: &mut Changes,
) -> Result<()> {
    let name_format = NameFormat::parse(format)?;
    let name = dataset.shown.rsplit(std::path::is_separator).find(|name| !name.is_empty());
    let instant = name_format.instant_in(name.unwrap_or_default());
    let instant = instant.ok_or_else(|| error!(Refused, "its name holds no date of the form {format}"))?;
    require_one_step(&changes.arrays, dimension)?;

    let is_replaced = |array: &&Variable| array.is_coordinate() && array.name == dimension;
    let mut all = Vec::new();
    for time in changes.arrays.iter().filter(is_replaced) {
        all.push(Times { like: time.clone(), instants: vec![instant] });
        for bounds in dataset.bounds_of(time)? {
            let like = changes.arrays.iter().find(|array| array.path == bounds.path);
            if let Some(like) = like.filter(|like| !like.axes_of(dimension).is_empty()).cloned() {
                let distances = distances_from_time(job, dataset, &time.path, &bounds)?;
                all.push(Times { like, instants: distances.into_iter().map(|distance| instant + distance).collect() });
            }
        }
    }
    if all.is_empty() {
        all.push(Times { like: new_coordinate(dimension), instants: vec![instant] });
    }

    // With a fraction, a name that happens to have none must not give a cube units that cannot hold the next.
    let mut units = UNITS.into_iter().skip(name_format.has_fraction().into());
    let holds_all = |&(_, length): &(&str, Instant)| all.iter().flat_map(|it| &it.instants).all(|it| it % length == 0);
    let unit = units.find(holds_all).unwrap_or(UNITS[2]);
    for times in all {
        changes.put(&times.counted_in(unit)?);
    }
    Ok(())
}

fn require_one_step(arrays: &[Variable], dimension: &str) -> Result<()> {
    for array in arrays {
        if let Some(&axis) = array.axes_of(dimension).iter().find(|&&axis| array.shape[axis] != 1) {
            bail!(Refused, "its name gives one time, but {} has {} steps", array.shown(), array.shape[axis]);
        }
        if array.path.is_empty() {
            bail!(Refused, "it is one array, and only a group can hold a coordinate beside it");
        }
    }
    Ok(())
}

fn new_coordinate(dimension: &str) -> Variable {
    Variable::from(Declaration {
        path: dimension.to_owned(),
        name: dimension.to_owned(),
        shape: vec![1],
        dimension_names: Some(vec![Some(dimension.to_owned())]),
        ..Declaration::default()
    })
}

/// How far each of the input's own bounds lies from its own time.
fn distances_from_time(job: &Job<'_>, dataset: &Dataset, time: &str, bounds: &Variable) -> Result<Vec<Instant>> {
    if let Some(time) = dataset.array(time)
        && let Some([own]) = instants_of(job, dataset, time, time)?.as_deref()
        && let Some(edges) = instants_of(job, dataset, bounds, time)?
    {
        return Ok(edges.into_iter().map(|edge| edge - own).collect());
    }
    let error = error!(Refused, "its own {time} or its bounds hold no dates, so the bounds cannot move with it");
    Err(error.suggest("drop", Some(&bounds.path), "leaves them out"))
}

/// Those of a time or of its bounds, unless one is missing.
fn instants_of(job: &Job<'_>, dataset: &Dataset, array: &Variable, time: &Variable) -> Result<Option<Vec<Instant>>> {
    let whole = Region::whole(&array.shape);
    if !array.is_numeric() || !(1..=MOST_EDGES).contains(&whole.cells()) {
        return Ok(None);
    }
    let source = dataset.format.open(array)?;
    let Some(clock) = Clock::of_numpy(&source.numpy_type).or(array.clock_as_bounds_of(time)) else { return Ok(None) };
    let times = TimeCells::new(clock, array, &source.masking(), true)?.with_rounding(Rounding::Likely);
    let size = source.data_type.size();
    let mut cells = vec![0; whole.cells() as usize * size];
    pipeline::to_host(job, &source, &whole, &mut cells)?;
    cells.chunks(size).map(|cell| times.instant(DataType::bits_in(cell))).collect()
}

impl Times {
    fn counted_in(self, (unit, length): (&str, Instant)) -> Result<Arc<dyn Source>> {
        let mut variable = self.like;
        variable.attributes.retain(|name, _| KEPT_ATTRIBUTES.contains(&name.as_str()));
        variable.attributes.insert("units".into(), format!("{unit} since 1970-01-01").into());
        variable.attributes.insert("calendar".into(), CALENDAR.into());
        variable.fill_role = FillRole::Usual;
        variable.holds = Holds::Numbers;
        variable.provenance = Provenance::Remade;
        let count = |instant: &Instant| i64::try_from(instant / length).map(|count| Bits::from(count.cast_unsigned()));
        let cells: Vec<_> = self
            .instants
            .iter()
            .map(count)
            .try_collect()
            .map_err(|_| error!(Refused, "the date in its name is too far from 1970 to be counted in {unit}"))?;
        let shape = variable.shape.clone();
        let model = Description::plain(variable, DataType::Int64, Some(0), ChunkGrid::regular(&shape, &shape)?);
        MadeUp::listing(&model, &shape, &cells)
    }
}
