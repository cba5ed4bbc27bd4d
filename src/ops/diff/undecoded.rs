//! Comparing arrays that are not numbers, or whose codec chunkscan lacks.

use std::collections::BTreeMap;

use itertools::Itertools;
use parking_lot::Mutex;

use crate::convention::Variable;
use crate::engine::job::Job;
use crate::error::{ErrorKind, Result};
use crate::format::{Dataset, Objects};
use crate::geometry::Region;
use crate::limits;
use crate::store::{Span, Stamp};

const STEP_BYTES: u64 = 4 << 20;

pub(super) enum Outcome {
    Same,
    /// In what.
    Differs(String),
    /// Why not.
    NotCompared(&'static str),
}

/// Equal stored bytes settle it. Failing that, text is read and compared within `region`.
pub(super) fn compare(job: &Job<'_>, sides: &[Dataset; 2], arrays: [&Variable; 2], region: &Region) -> Result<Outcome> {
    let is_whole = arrays.iter().all(|array| *region == Region::whole(&array.shape));
    let is_text = arrays.iter().all(|array| !array.is_numeric());
    let objects = [sides[0].format.objects(arrays[0])?, sides[1].format.objects(arrays[1])?];
    let by_bytes = || match &objects {
        [Some(first), Some(second)] => compare_objects(job, [first, second]),
        _ => Ok(Outcome::NotCompared("its cells cannot be read")),
    };
    let of_bytes = if is_whole || !is_text { Some(by_bytes()?) } else { None };
    match of_bytes {
        Some(outcome) if !is_text || matches!(outcome, Outcome::Same) => Ok(outcome),
        _ => match compare_text(job, sides, arrays, region) {
            Err(error) if error.kind() == ErrorKind::Unsupported => of_bytes.map_or_else(by_bytes, Ok),
            outcome => outcome,
        },
    }
}

fn compare_text(job: &Job<'_>, sides: &[Dataset; 2], arrays: [&Variable; 2], region: &Region) -> Result<Outcome> {
    let first = sides[0].format.text(arrays[0])?;
    let second = sides[1].format.text(arrays[1])?;
    let [ours, theirs] = [first.description(), second.description()];
    if ours.kind != theirs.kind {
        let [ours, theirs] = [ours.type_name(), theirs.type_name()];
        return Ok(Outcome::Differs(format!("the type is {ours} in the first and {theirs} in the second")));
    }
    limits::TEXT_CELLS.check(region.cells())?;
    job.require_room(ours.working_bytes().max(theirs.working_bytes()))?;
    for piece in ours.pieces.batches(region, 1) {
        job.proceed()?;
        if !first.read(&piece)?.cells().eq(second.read(&piece)?.cells()) {
            return Ok(Outcome::Differs(format!("its cells differ within {piece}")));
        }
    }
    Ok(Outcome::Same)
}

type Listing = BTreeMap<String, Option<Stamp>>;

fn compare_objects(job: &Job<'_>, sides: [&Objects; 2]) -> Result<Outcome> {
    if !sides[0].are_laid_out_like(sides[1]) {
        return Ok(Outcome::NotCompared("its type, chunks, codecs or fill value differ"));
    }
    job.on_workers(job.workers_for(sides.map(|side| side.store.access()), 0), || {
        let listings = [list(job, sides[0])?, list(job, sides[1])?];
        for key in listings.iter().flat_map(Listing::keys).unique() {
            job.proceed()?;
            if !is_same_object(sides, &listings, key).map_err(|error| error.at(key))? {
                return Ok(Outcome::NotCompared("its stored bytes differ"));
            }
        }
        Ok(Outcome::Same)
    })
}

fn list(job: &Job<'_>, objects: &Objects) -> Result<Listing> {
    let listing = Mutex::new(Listing::new());
    objects.list(&|key, stamp| {
        listing.lock().insert(key.to_owned(), stamp);
        job.proceed()
    })?;
    Ok(listing.into_inner())
}

fn is_same_object(sides: [&Objects; 2], listings: &[Listing; 2], key: &str) -> Result<bool> {
    let open = |side: usize| match listings[side].get(key) {
        Some(stamp) => sides[side].store.open(key, stamp.clone()),
        None => Ok(None),
    };
    match [open(0)?, open(1)?] {
        [Some(first), Some(second)] => have_same_bytes(&Span::whole(first), &Span::whole(second)),
        [first, second] => Ok(first.is_none() && second.is_none()),
    }
}

fn have_same_bytes(first: &Span, second: &Span) -> Result<bool> {
    if first.len() != second.len() {
        return Ok(false);
    }
    for start in (0..first.len()).step_by(STEP_BYTES as usize) {
        let range = start..first.len().min(start + STEP_BYTES);
        if first.part(range.clone())?.to_vec()? != second.part(range)?.to_vec()? {
            return Ok(false);
        }
    }
    Ok(true)
}
