//! Copying objects as they are.

use crate::engine::job::Job;
use crate::engine::retile::{Written, ZarrOutput};
use crate::engine::share::Share;
use crate::error::{Result, bail};
use crate::format::zarr::{Node, list_keys};
use crate::store::{Span, Stamp, Store};

pub(super) fn copy_array(job: &Job<'_>, source: &dyn Store, node: &Node, output: &ZarrOutput) -> Result<()> {
    let workers = job.workers_for([source.access(), output.store.access()], 0);
    let copy = |share: Share| {
        let visit = |key: &str, stamp| {
            job.proceed()?;
            if share.holds(crc32c::crc32c(key.as_bytes()).into()) {
                copy_object(source, key, stamp, &*output.store)
            } else {
                Ok(())
            }
        };
        job.on_workers(workers, || list_keys(source, node, &visit)).map(|()| Written(0))
    };
    job.shared(&node.path, output.unpublished.as_deref(), copy).map(drop)
}

pub(super) fn copy_object(source: &dyn Store, key: &str, stamp: Option<Stamp>, target: &dyn Store) -> Result<()> {
    let copy = || match source.open(key, stamp)? {
        Some(object) => {
            let mut draft = target.writable()?.draft(key, None)?;
            Span::whole(object).copy_to(&mut draft)?;
            draft.commit().map(drop)
        }
        None if source.access().lists => bail!(Io, "the object vanished after it was listed"),
        None => Ok(()),
    };
    copy().map_err(|error| error.at(key))
}
