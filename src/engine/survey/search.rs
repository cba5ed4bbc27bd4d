//! Whether an array holds a certain cell anywhere.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Finding, Judged, Shortcuts, Subject, Survey, survey};
use crate::element::{Bits, DataType, Judge, Measures, Question};
use crate::engine::executor::Share;
use crate::engine::job::Job;
use crate::error::Result;
use crate::geometry::Region;
use crate::source::Source;

/// By its bits, so the array is not of complex128. An unreadable chunk is an error.
pub(crate) fn holds_cell(job: &Job<'_>, source: &Arc<dyn Source>, cell: Bits) -> Result<bool> {
    job.require_room(source.working_bytes())?;
    let as_bits = match source.data_type.size() {
        1 => DataType::UInt8,
        2 => DataType::UInt16,
        4 => DataType::UInt32,
        _ => DataType::UInt64,
    };
    let judge = Judge::new(as_bits, [cell], source.fill)?;
    let question = Arc::new(Question::new(judge, Measures { count: true, ..Measures::FLAGS }));
    let region = Region::whole(source.shape());
    let surveys = [Survey { subject: Subject::Stored(source.clone()), question, region, shortcuts: Shortcuts::All }];
    let stored_cells = AtomicU64::new(0);
    let other_cells = AtomicU64::new(0);
    let count = |_, judged: Judged| {
        for verdict in judged.all_readable()? {
            stored_cells.fetch_add(surveys[0].clip(verdict.chunk).cells(), Relaxed);
            if let Finding::Measured(summary) = &verdict.finding {
                other_cells.fetch_add(summary.valid, Relaxed);
            }
        }
        Ok(())
    };
    survey(job, &surveys, Share::ALL, &count)?.remove(0)?;
    let may_hold_it = if source.absent_value() == cell { source.chunks.cells() } else { stored_cells.into_inner() };
    Ok(other_cells.into_inner() < may_hold_it)
}
