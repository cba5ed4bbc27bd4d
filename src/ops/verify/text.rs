//! Verifying the arrays of text, bytes and records. No rule applies to them.

use itertools::Itertools;

use super::report::{ArrayVerified, DamagedChunk};
use crate::convention::Variable;
use crate::engine::job::{Job, side_by_side};
use crate::engine::selection::Regions;
use crate::error::Result;
use crate::format::Dataset;
use crate::limits;

pub(super) fn check(job: &Job<'_>, dataset: &Dataset, variable: &Variable, regions: &Regions) -> Result<ArrayVerified> {
    let region = regions.of(variable)?;
    let text = dataset.format.text(variable)?;
    let description = text.description();
    let pieces = &description.pieces;
    limits::TEXT_CELLS.check(region.cells())?;
    let indices = pieces.touching(&region).indices().collect_vec();
    let check_piece = |index: &Vec<u64>| {
        job.proceed()?;
        match pieces.region(index).intersection(&region).map_or(Ok(false), |cells| text.check(&cells)) {
            Err(error) if error.ends_job() || error.is_callers => Err(error),
            outcome => Ok(outcome),
        }
    };
    let workers = job.workers_for([description.access], description.working_bytes());
    let outcomes = job.on_workers(workers, || side_by_side(&indices, check_piece))?;

    let path = variable.path.clone();
    let mut verified = ArrayVerified { path, checked: 0, has_checksum: text.has_checksum(), damaged: Vec::new() };
    for (index, outcome) in indices.into_iter().zip(outcomes) {
        verified.checked += u64::from(!matches!(outcome, Ok(false)));
        if let Err(error) = outcome {
            let key = error.key().unwrap_or(&variable.path).to_owned();
            verified.damaged.push(DamagedChunk { key, index: Some(index), reason: error.cause().to_owned() });
        }
    }
    Ok(verified)
}
