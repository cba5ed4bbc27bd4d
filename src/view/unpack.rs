//! A dataset with the physical values of its packed arrays.

use super::changes::Changes;
use crate::convention::{Clock, Variable};
use crate::element::DataType;
use crate::engine::job::Job;
use crate::error::Result;
use crate::format::Dataset;
use crate::source::Unpacked;

/// Times stay as they are, since a float would round them.
pub(super) fn may_be_unpacked(variable: &Variable) -> bool {
    let is_time = variable.text("units").and_then(|units| Clock::parse(units, variable.text("calendar"))).is_some();
    variable.reason_to_skip.is_none() && !is_time
}

/// Without a `target` type it stays as it is.
pub(super) fn unpack(job: &Job<'_>, dataset: Dataset, target: Option<DataType>) -> Result<Dataset> {
    Ok(match unpacking(job, &dataset, target)? {
        Some(changes) => changes.over(job, [dataset]),
        None => dataset,
    })
}

/// `None` if there is nothing to unpack.
pub(super) fn unpacking(job: &Job<'_>, dataset: &Dataset, target: Option<DataType>) -> Result<Option<Changes>> {
    let is_packed = |variable: &&Variable| variable.packing().is_some() && may_be_unpacked(variable);
    let Some(target) = target.filter(|_| dataset.arrays.iter().any(|variable| is_packed(&variable))) else {
        return Ok(None);
    };
    let mut changes = Changes::to(dataset)?;
    for variable in dataset.arrays.iter().filter(is_packed) {
        let unpacked = dataset.format.open(variable).and_then(|stored| Unpacked::of(stored, target, &job.opener.pool));
        changes.put(&unpacked.map_err(|error| error.in_array(&variable.path))?);
    }
    Ok(Some(changes))
}
