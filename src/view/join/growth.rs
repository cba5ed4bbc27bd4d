//! A cube with the steps of some inputs added, and which of its steps that changes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::arrays::Joined;
use super::cube::{Cube, Unfinished};
use super::cube_text::with_text_like;
use super::late::Late;
use super::layout::Layout;
use super::numbers::unpacked_like_the_first;
use super::repeats::Repeats;
use super::roles::{Placing, Role};
use super::{Inputs, Mode, dimension};
use crate::convention::Variable;
use crate::engine::Selection;
use crate::engine::coordinates::{Coordinates, require_dimension};
use crate::engine::job::Job;
use crate::error::{Reason, Result, bail, error};
use crate::format::Dataset;
use crate::geometry::Runs;
use crate::source::Source;
use crate::store::Location;
use crate::view::changes::Changes;
use crate::view::runs::StepRun;
use crate::view::{Overlap, Request, cut};

/// What happens to one array that has the dimension.
pub(crate) struct Growth {
    pub axis: usize,
    /// The path of the array that tells its steps apart, which may be itself.
    pub coordinate: Option<String>,
    pub old_length: u64,
    /// The old steps that an input has too.
    pub repeated: Runs,
    /// Those of them that were blank, and get late data.
    pub filled: Runs,
    /// The steps that are new, filled or replaced.
    pub changed: Runs,
}

pub(crate) struct Grown {
    pub dataset: Dataset,
    pub dimension: String,
    /// By path.
    pub growths: BTreeMap<String, Growth>,
}

/// What is to be added to a cube.
pub(crate) struct Addition<'a> {
    pub inputs: &'a [Location],
    pub request: Request<'a>,
    /// The part of each input to take.
    pub selection: &'a Selection,
    pub max_gap: Option<Duration>,
}

/// The inputs are cut, merged, and held to the cube as to a first input. `unfinished` is what killed runs recorded.
pub(crate) fn grow(
    job: &Job<'_>,
    dataset: Dataset,
    unfinished: &BTreeMap<String, Unfinished>,
    addition: &Addition<'_>,
) -> Result<Grown> {
    let Addition { request, selection, max_gap, .. } = *addition;
    request.options.check()?;
    let options = request.options.clone().merge(true);
    let mut cube = Cube { unfinished, unexplained: HashMap::new(), max_gap };
    let opened = Inputs::open(job, addition.inputs, Request { options: &options, ..request })?;
    let dimension = dimension::find(&opened).map_err(|error| opened.faults.refusal_with(error))?;
    require_dimension(&dimension.name, &dataset.arrays).map_err(|error| error.during(&dataset.shown))?;
    let dataset = cube.settle(job, dataset, &dimension.name)?;

    let prepared = opened.prepared(&dimension, Some(&dataset))?;
    let faults = prepared.faults.clone();
    let inputs = prepared.after(dataset, selection, &dimension.name);
    let joined = inputs.and_then(|inputs| Inputs { mode: Mode::Append(&cube), ..inputs }.join(&dimension));
    let Joined { dataset, growths } = joined.map_err(|error| faults.refusal_with(error))?;
    faults.require_none()?;
    Ok(Grown { dataset, dimension: dimension.name, growths })
}

/// One array of the cube, with the inputs that have it.
pub(super) struct Growing<'a> {
    pub inputs: &'a Inputs<'a>,
    pub cube: &'a Cube<'a>,
    pub variable: &'a Variable,
    pub placing: Placing<'a>,
    /// One for each input, unless it is text.
    pub sources: &'a [Arc<dyn Source>],
    /// The arrays that have been joined before it.
    pub others: &'a BTreeMap<String, Growth>,
}

impl Growing<'_> {
    /// Lays the steps that the inputs offer over the cube's, as far as they are taken.
    pub fn take(&self, offered: &Layout) -> Result<(Layout, Growth)> {
        let Self { inputs, variable, sources, .. } = *self;
        let Placing { axis, role, coordinate, steps } = self.placing;
        let coordinate = coordinate.map(|coordinate| coordinate.path.clone());
        let old_length = variable.shape[axis];
        let given = offered.given();
        self.require_explained(&given)?;
        let repeated: Runs = given.within(&(0..old_length)).collect();
        let mut filled = Runs::default();
        let mut changed = Runs::default();
        match (role, inputs.options.overlap) {
            (Role::Coordinate, _) => {}
            (_, Some(Overlap::Last)) => changed = repeated.clone(),
            _ => {
                let half_filled = self.half_filled(offered)?;
                filled = Late { inputs, path: &variable.path, axis }.steps(offered, &repeated, &half_filled)?;
                if role == Role::Bounds {
                    // A step that was made has made-up bounds, which give way to those that come with its data.
                    let alike = self.others.values().filter(|other| other.coordinate == coordinate);
                    for steps in alike.flat_map(|other| other.filled.iter()) {
                        filled.extend(repeated.within(&steps));
                    }
                }
                let is_listed_time = role == Role::Listed && variable.shape.len() == 1 && variable.clock().is_some();
                if is_listed_time
                    && inputs.options.overlap.is_none()
                    && let Some(steps) = steps
                {
                    Repeats { inputs, path: &variable.path, axis, steps, sources }.require_the_cubes_times(&filled)?;
                }
                changed = filled.clone();
            }
        }
        changed.insert(old_length..offered.length);

        let kept =
            changed.gaps(&(0..old_length)).into_iter().map(|steps| StepRun { origin: 0, to: steps.start, from: steps });
        let mut runs: Vec<StepRun> = kept.chain(offered.within(&changed)).collect();
        runs.sort_by_key(|run| run.to);
        let growth = Growth { axis, coordinate, old_length, repeated, filled, changed };
        Ok((Layout { length: offered.length, runs }, growth))
    }

    /// The steps that a killed run has begun to fill, as long as they hold nothing but what the inputs give.
    fn half_filled(&self, offered: &Layout) -> Result<Runs> {
        let Self { inputs, variable, .. } = *self;
        let Placing { axis, role, steps, .. } = self.placing;
        let record = self.cube.unfinished.get(&variable.path).filter(|record| record.axis == axis);
        let recorded = record.map(|record| record.filling.clone()).unwrap_or_default();
        if recorded.is_empty() || role == Role::Bounds {
            return Ok(recorded);
        }
        let Some(steps) = steps else { return Ok(recorded) };
        let mut sources = self.sources.to_vec();
        if inputs.options.unpack.is_some() && !sources.is_empty() {
            sources = unpacked_like_the_first(sources, &inputs.job.opener.pool)?;
        }
        let repeats = Repeats { inputs, path: &variable.path, axis, steps, sources: &sources };
        let rewritten = repeats.with_other_cells(offered, &recorded)?;
        match (rewritten.iter().next(), inputs.options.overlap) {
            (Some(first), None) => {
                let step = steps.say_place(first.start);
                Err(error!(
                    Refused,
                    "a killed run began to fill the step {step}, which now has other cells than the input"
                )
                .suggest("overlap", Some("first"), "keeps the cube's")
                .suggest("overlap", Some("last"), "takes the input's"))
            }
            _ => Ok(recorded.without(&rewritten)),
        }
    }

    /// Steps past the coordinate's end are somebody's data, unless the inputs give this array those very steps.
    fn require_explained(&self, given: &Runs) -> Result<()> {
        let length = self.variable.shape[self.placing.axis];
        match (self.cube.unexplained.get(&self.variable.path), self.placing.coordinate) {
            (Some(&stored), Some(coordinate)) if !given.covers(&(length..stored)) => bail!(
                Refused,
                "it has {stored} steps where {} has {length}, and the inputs do not give it the others, which would be \
                 lost; give it a coordinate or a dimension of its own",
                coordinate.path
            ),
            _ => Ok(()),
        }
    }
}

/// The cube was most likely made with a selection, which its inputs need too.
fn require_no_larger(input: &Dataset, cube: &Dataset, dimension: &str) -> Result<()> {
    for own in input.arrays.iter().filter(|array| array.is_coordinate() && array.name != dimension) {
        let Some(cubes) = cube.array(&own.path).filter(|cubes| cubes.is_coordinate()) else { continue };
        if own.shape[0] > cubes.shape[0] {
            let error =
                error!(Refused, "its {} has {} values, but the cube's has {}", own.path, own.shape[0], cubes.shape[0]);
            return Err(error.suggest("sel", Some("..."), "cuts the inputs to the cube's region"));
        }
    }
    Ok(())
}

impl Inputs<'_> {
    /// The cube, and then each input cut to the selection. One whose steps all lie outside that is left out.
    fn after(self, cube: Dataset, selection: &Selection, dimension: &str) -> Result<Self> {
        let of_steps = selection.only(dimension);
        let taken = self.each(0, |position| {
            let mut input = self.datasets[position].clone();
            if let Err(error) = of_steps.regions(&Coordinates::new(self.job, &input))
                && error.reason == Some(Reason::NoValueSelected)
            {
                return Ok(None);
            }
            let extra = input.arrays.iter().map(|array| &array.path).filter(|path| cube.array(path).is_none());
            if let Some(path) = extra.clone().next() {
                let error = error!(Refused, "it has the array {path:?}, which the cube lacks");
                return Err(super::arrays::suggest_dropping(error, extra));
            }
            if !selection.is_all() {
                let whole = Changes::to(&input)?.over(self.job, [input]);
                input = Arc::new(cut(self.job, whole, selection)?);
            }
            require_no_larger(&input, &cube, dimension)?;
            with_text_like(self.job, &cube, input).map(Some)
        })?;
        let names = self.names.iter().cloned().chain([cube.shown.as_str().into()]).collect();
        let mut datasets = vec![Arc::new(cube)];
        let mut ranks = vec![self.names.len()];
        for (dataset, &rank) in taken.into_iter().zip(&self.ranks) {
            if let Some(dataset) = dataset {
                datasets.push(dataset);
                ranks.push(rank);
            }
        }
        Ok(Self { datasets, ranks, names, ..self })
    }
}
