//! Comparing arrays whose cells cannot be decoded, by their layout and their stored bytes.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::engine::job::Job;
use crate::error::Result;
use crate::format::Dataset;
use crate::format::zarr::{Hierarchy, Node, list_keys};
use crate::store::{Span, Stamp};

const STEP_BYTES: u64 = 4 << 20;

/// Why they cannot be called the same, if they cannot.
pub(super) fn difference(job: &Job<'_>, sides: &[Dataset; 2], path: &str) -> Result<Option<&'static str>> {
    let (first, second) = (sides[0].format.as_zarr()?, sides[1].format.as_zarr()?);
    let (Some(a), Some(b)) = (first.node(path)?, second.node(path)?) else {
        return Ok(Some("its cells cannot be read"));
    };
    if a.layout() != b.layout() {
        return Ok(Some("its type, chunks, codecs or fill value differ"));
    }
    job.on_workers(job.workers_for(sides.iter().map(|side| side.access), 0), || {
        let keys = |side: &Hierarchy, node: &Node| {
            let keys = Mutex::new(BTreeMap::<String, Option<Stamp>>::new());
            list_keys(&*side.store, node, &|key, stamp| {
                keys.lock().insert(key.to_owned(), stamp);
                job.proceed()
            })?;
            Result::<_>::Ok(keys.into_inner())
        };
        let (ours, theirs) = (keys(&first, &a)?, keys(&second, &b)?);
        for key in itertools::Itertools::unique(ours.keys().chain(theirs.keys())) {
            let open = |side: &Hierarchy, keys: &BTreeMap<_, Option<Stamp>>| match keys.get(key) {
                Some(stamp) => side
                    .store
                    .open(key, stamp.clone())
                    .map(|object| object.map(Span::whole))
                    .map_err(|error| error.at(key)),
                None => Ok(None),
            };
            let is_same = match (open(&first, &ours)?, open(&second, &theirs)?) {
                (Some(a), Some(b)) => same_bytes(&a, &b).map_err(|error| error.at(key))?,
                (a, b) => a.is_none() && b.is_none(),
            };
            if !is_same {
                return Ok(Some("its stored bytes differ"));
            }
            job.proceed()?;
        }
        Ok(None)
    })
}

fn same_bytes(a: &Span, b: &Span) -> Result<bool> {
    for start in (0..a.len().max(b.len())).step_by(STEP_BYTES as usize) {
        let part = |span: &Span| span.part(start..span.len().min(start + STEP_BYTES))?.to_vec();
        if a.len() != b.len() || part(a)? != part(b)? {
            return Ok(false);
        }
    }
    Ok(true)
}
